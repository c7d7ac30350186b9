"""PDEBench, The Well, PDEArena, the FNO paper's files and neuraloperator's. Every axis has a length of its own."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from opmix import Sphere, open_dataset
from tests.support.importing import WHOLE, boundaries, hdf5, matlab_73, noise, stacked
from tests.support.layouts import well

N, T, X, Y, Z = 4, 5, 6, 7, 8


def centres(size, length=1.0):
    return ((np.arange(size) + 0.5) * length / size).astype(np.float32)


def coordinates(*sizes, frames=T):
    times = {"t-coordinate": np.arange(frames + 1, dtype=np.float32) * np.float32(0.01)}
    return {f"{axis}-coordinate": centres(size, 2) for axis, size in zip("xyz", sizes, strict=False)} | times


def test_pdebench_in_one_dimension_with_a_file_for_each_viscosity(tmp_path, imported):
    values = noise(3, 10, T, X)
    for nu, tensor in zip((0.01, 0.1, 1.0), values, strict=True):
        hdf5(tmp_path / f"nu{nu}.hdf5", {"tensor": tensor, **coordinates(X)}, {"/": {"Nu": np.float32(nu)}})
    dataset = imported(*sorted(tmp_path.iterdir()), "--ood", "Nu>0.5")
    assert imported.sizes() == {"train": 16, "val": 2, "id": 2, "ood": 10}
    assert (dataset.description.dt, boundaries(dataset)) == (0.01, ["periodic"])
    assert_allclose(dataset.description.domain.points()[0], centres(X, 2), atol=1e-6)
    held_out = open_dataset(imported.out, "id")
    assert [(t.params, t.environment) for t in held_out] == [({"Nu": 0.01}, 0), ({"Nu": 0.1}, 1)]
    assert_array_equal(stacked(held_out)[:, :, 0], values[:2, 0])
    assert_array_equal(stacked(open_dataset(imported.out, "ood"))[:, :, 0], values[2])


@pytest.mark.parametrize("space", [(X,), (X, Y), (X, Y, Z)])
def test_pdebench_compressible_flow(tmp_path, imported, space):
    names = ("density", "pressure", "Vx", "Vy", "Vz")[: 2 + len(space)]
    values = noise(N, T, 2 + len(space), *space)
    arrays = {name: values[:, :, at] for at, name in enumerate(names)} | coordinates(*space) | {"extra": [1, 2]}
    dataset = imported(hdf5(tmp_path / "CFD_trans.hdf5", arrays, {"/": {"eta": 0.1, "zeta": "1E-3"}}), *WHOLE)
    assert_array_equal(stacked(dataset), values)
    assert (dataset.description.fields, dataset[0].params) == (names, {"eta": 0.1, "zeta": 1e-3})
    assert boundaries(dataset) == ["open"] * len(space)


def test_pdebench_shock_tube_has_no_axis_of_samples(tmp_path, imported):
    values = noise(12, 3, X)
    arrays = dict(zip(("density", "pressure", "Vx"), values.swapaxes(0, 1), strict=True)) | coordinates(X, frames=12)
    assert_array_equal(stacked(imported(hdf5(tmp_path / "Sod1.hdf5", arrays), *WHOLE)), values[None])


def test_pdebench_darcy_is_steady(tmp_path, imported):
    nu, solution = noise(N, X, Y), noise(N, 1, X, Y)
    dataset = imported(
        hdf5(tmp_path / "a.h5", {"nu": nu, "tensor": solution, **coordinates(X, Y)}, {"/": {"beta": 1.0}})
    )
    assert dataset.description.steady and dataset.description.static == ("nu",)
    assert_array_equal(stacked(dataset)[:, 0], solution)
    assert_array_equal(stacked(dataset, "static")[:, 0], nu)


@pytest.mark.parametrize(
    ("shape", "sizes", "axes", "fields"),
    [
        ((T, Y, X, 2), (X, Y), "yx", ("u", "v")),
        ((T, X, X, 2), (X, X), "yx", ("u", "v")),
        ((T, X, Y, 1), (X, Y), "xy", ("depth",)),
    ],
)
def test_pdebench_with_a_group_for_each_trajectory(tmp_path, imported, shape, sizes, axes, fields):
    values = noise(N, *shape)
    arrays = {}
    attrs = {}
    for number, data in enumerate(values):
        grid = {"x": centres(sizes[0]), "y": centres(sizes[1], 3), "t": np.linspace(0, 1, T)}
        arrays |= {f"{number:04d}/data": data} | {f"{number:04d}/grid/{axis}": v for axis, v in grid.items()}
        attrs[f"{number:04d}"] = {"config": f"sim:\n  Du: 1E-3\n  dam_radius: 0.{number + 3}\n  seed: {number}\n"}
    dataset = imported(hdf5(tmp_path / "a.h5", arrays, attrs), *WHOLE)
    assert_array_equal(stacked(dataset), np.moveaxis(values, -1, 2))
    about = dataset.description
    assert (about.fields, about.domain.axis_names, about.dt) == (fields, tuple(axes), 0.25)
    assert about.domain.axes[axes.index("y")].length == pytest.approx(3)
    assert dataset[2].params == {"Du": 1e-3, "dam_radius": 0.5}


def test_pdebench_incompressible_flow_ends_at_its_last_written_frame(tmp_path, imported):
    values, force = noise(N, 9, X, Y, 3), noise(N, X, Y, 2)
    values[:, T:] = 0
    arrays = {"velocity": values[..., :2], "particles": values[..., 2:], "force": force, "t": np.zeros((N, 9))}
    config = "NU: 1E-2\nDT: 5E-5\nframe_int: 100\ndomain_size: [1, 2]"
    dataset = imported(hdf5(tmp_path / "a.h5", arrays, {"/": {"config": config, "latestIndex": T - 1}}), *WHOLE)
    assert_array_equal(stacked(dataset), np.moveaxis(values[:, :T], -1, 2))
    assert_array_equal(stacked(dataset, "static"), np.moveaxis(force, -1, 1))
    assert (dataset.description.dt, dataset[0].params) == (pytest.approx(0.005), {"NU": 0.01})
    assert dataset.description.domain.axes[1].length == pytest.approx(2)


def test_a_layout_whose_coordinates_do_not_fit_is_refused(tmp_path, imported):
    path = hdf5(tmp_path / "a.h5", {"tensor": noise(N, T, X), **coordinates(X + 1)})
    assert "7 values of x, but its fields have 6" in imported.refusal(path)


@pytest.mark.parametrize("tensor_axes", [(2, 2), (4,)])
def test_the_well_goes_by_its_flags_and_its_lists_of_names(tmp_path, imported, tensor_axes):
    values = noise(N, T, 8, X, Y)
    bed = noise(X, Y)
    layers = noise(N, Y)
    full = [True, True]
    last = np.moveaxis(values, 2, -1)
    fields = {
        "pressure": (0, last[..., 0], True, True, full),
        "density": (0, last[..., 1], True, True, full),
        "bed": (0, bed, False, False, full),
        "dropped": (0, layers, True, False, [False, True]),
        "kept": (0, layers[:, None], True, False, [False, True]),
        "velocity": (1, last[..., 2:4], True, True, full),
        "stress": (2, last[..., 4:].reshape(N, T, X, Y, *tensor_axes), True, True, full),
    }
    chebyshev = -np.cos(np.pi * (np.arange(Y) + 0.5) / Y)
    scalars = {"scalars/a": 0.25, "scalars/b": np.arange(N) // 2, "scalars/heat": np.arange(T)}
    flags = {
        "scalars": {"field_names": ["a", "b", "heat"]},
        "scalars/heat": {"time_varying": True, "sample_varying": False},
        "boundary_conditions/first": {"bc_type": "PERIODIC", "associated_dims": "x"},
        "boundary_conditions/second": {"bc_type": "wall", "associated_dims": ["y"]},
    }
    root = {"simulation_parameters": ["Ra"], "Ra": 1e6, "n_trajectories": N}
    for split, offset in (("train", 2), ("valid", 1), ("test", 0)):
        fields["pressure"] = (0, last[..., 0] + offset, True, True, full)
        well(
            tmp_path / split / "a.hdf5",
            {"x": centres(X), "y": chebyshev},
            fields,
            np.arange(T) / 4,
            root,
            (scalars, flags),
        )
    (tmp_path / "stats.yaml").write_text("mean: {}")
    about = imported(tmp_path).description
    assert imported.sizes() == {"train": N, "val": N, "id": N} and "stats.yaml" in imported.notes
    dataset = open_dataset(imported.out, "id")
    assert about.fields[:4] == ("pressure", "density", "velocity_x", "velocity_y") and about.fields[5] == "stress_xy"
    assert_array_equal(stacked(dataset), values)
    assert_array_equal(dataset[1].static, np.broadcast_arrays(bed, layers[1], layers[1]))
    assert_array_equal(dataset[1].forcing[:, 0, 2, 3], np.arange(T))
    assert dataset[3].params == {"Ra": 1e6, "a": 0.25, "b": 1}
    assert boundaries(dataset) == ["periodic", "zero_flux"] and "y is unevenly spaced" in imported.notes
    assert_allclose(about.domain.axes[1].points(), chebyshev)


def test_planetswe_is_a_sphere_whose_parts_stay_together(tmp_path, imported):
    heights = noise(3, 2 * T, X, 12)
    gauss = np.arccos(np.polynomial.legendre.leggauss(X)[0])  # from the south
    for run, part in np.ndindex(3, 2):
        fields = {"height": (0, heights[None, run, part * T : (part + 1) * T], True, True, [True, True])}
        dimensions = {"theta": gauss, "phi": np.arange(12) * np.pi / 6}
        well(
            tmp_path / f"planetswe_IC{run:02d}_s{part + 1}.hdf5",
            dimensions,
            fields,
            np.arange(T),
            {"grid_type": "equiangular"},
        )
    dataset = imported(tmp_path)
    assert dataset.description.domain == Sphere(X, 12, "cell-centred")
    assert imported.sizes() == {"train": 1, "val": 1, "id": 1}
    assert_array_equal(stacked(dataset)[:, :, 0], heights[:, :, ::-1])


def test_pdearena_smoke_takes_its_step_from_dt_and_its_split_from_the_group(tmp_path, imported):
    values = noise(N, T, 3, X, Y).astype(float)
    arrays = dict(zip(("u", "vx", "vy"), np.moveaxis(values, 2, 0), strict=True))
    rows = {"t": np.linspace(18, 102, T), "x": np.linspace(0, 32, X), "y": np.linspace(0, 16, Y)}
    arrays |= {name: np.tile(row, (N, 1)) for name, row in rows.items()} | {
        "dt": [1.5] * N,
        "buo_y": [0.2, 0.3, 0.4, 0.5],
    }
    files = [
        hdf5(tmp_path / f"{n}.h5", {f"{group}/{k}": v for k, v in (arrays | {"u": arrays["u"] + (1 - n)}).items()})
        for n, group in enumerate(("train", "test"))
    ]
    about = imported(*files).description
    assert imported.sizes() == {"train": 3, "val": 1, "id": N}
    assert_array_equal(stacked(open_dataset(imported.out, "id")), values)
    assert (about.dt, about.parameters, [axis.length for axis in about.domain.axes]) == (
        1.5,
        ("buo_y",),
        pytest.approx([32, 16]),
    )


def test_pdearena_maxwell(tmp_path, imported):
    values = noise(N, T, X, Y, Z, 6)
    dataset = imported(
        hdf5(tmp_path / "a.h5", {"train/d_field": values[..., :3], "train/h_field": values[..., 3:]}), *WHOLE
    )
    assert_array_equal(stacked(dataset), np.moveaxis(values, -1, 2))


def test_pdearena_steps_that_differ_become_a_parameter(tmp_path, imported):
    values = noise(N, T, X)
    steps = [0.1, 0.2, 0.3, 0.4]
    arrays = {"train/pde_5-6": values, "train/dt": steps, "train/dx": [1, 2, 3, 4], "train/v": [0.5] * N}
    dataset = imported(hdf5(tmp_path / "a.h5", arrays), *WHOLE)
    assert_array_equal(stacked(dataset)[:, :, 0], values)
    assert dataset[2].params == {"dt": 0.3, "dx": 3, "v": 0.5} and dataset[2].times[1] == pytest.approx(0.3)


def matlab_5(path, **arrays):
    savemat(path, arrays, do_compression=True)
    return path


@pytest.mark.parametrize("matlab", [matlab_5, matlab_73])
class TestTheFnoPapersFiles:
    def test_navier_stokes_has_time_last_and_its_first_frame_apart(self, tmp_path, imported, matlab):
        w = noise(N, X, Y, 1 + T)
        path = matlab(tmp_path / "ns.mat", a=w[..., 0], u=w[..., 1:], t=2.0 * np.arange(1, T + 1))
        dataset = imported(path, "--param", "nu=1e-3", *WHOLE)
        assert_array_equal(stacked(dataset)[:, :, 0], np.moveaxis(w, -1, 1))
        assert (dataset[0].times[0], dataset.description.dt, dataset[0].params) == (0, 2, {"nu": 1e-3})

    def test_burgers(self, tmp_path, imported, matlab):
        u = noise(N, T, X)
        pairs = imported(matlab(tmp_path / "a.mat", a=u[:, 0], u=u[:, 1], a_x=u[:, 2]))
        assert_array_equal(stacked(pairs)[:, :, 0], u[:, :2])
        output = np.concatenate([0 * u[:, :1], u[:, 1:]], axis=1)
        assert_array_equal(stacked(imported(matlab(tmp_path / "b.mat", input=u[:, 0], output=output)))[:, :, 0], u)

    def test_darcy_with_a_stride(self, tmp_path, imported, matlab):
        coeff, sol = noise(2, N, 9, 13)
        dataset = imported(matlab(tmp_path / "a.mat", coeff=coeff, sol=sol), "--stride", "2")
        assert_array_equal(stacked(dataset)[:, 0, 0], sol[:, ::2, ::2])
        assert_array_equal(stacked(dataset, "static")[:, 0], coeff[:, ::2, ::2])
        assert_allclose(dataset.description.domain.axes[0].points(), np.linspace(0, 1, 5), atol=1e-12)

    @pytest.mark.parametrize(("imaginary", "fields"), [(1e-12, ("usol",)), (0.5, ("usol_real", "usol_imag"))])
    def test_a_pinn_file_with_space_first_and_complex_values(self, tmp_path, imported, matlab, imaginary, fields):
        parts = noise(2, X, 20).astype(float) * [[[1]], [[imaginary]]]
        path = matlab(tmp_path / "a.mat", usol=parts[0] + 1j * parts[1], x=centres(X), t=np.arange(20) / 10)
        dataset = imported(path, *WHOLE)
        assert dataset.description.fields == fields
        assert_array_equal(dataset[0].fields, parts[: len(fields)].transpose(2, 0, 1))


def saved(path, **content):
    torch.save(content, path)
    return path


@pytest.mark.parametrize("y_starts_with_x", [True, False])
def test_pt_series_have_their_first_frame_once(tmp_path, imported, y_starts_with_x):
    series = torch.randn(10, 5, 6, 7)
    nu = torch.linspace(0.25, 2.5, 10)[:, None]
    path = saved(tmp_path / "flow.pt", x=series[:, 0], y=series if y_starts_with_x else series[:, 1:], nu=nu)
    dataset = imported(path, "--periodic", "y", "--dt", "0.25", "--split", "train=0.8,id=0.2")
    assert_array_equal(stacked(dataset)[:, :, 0], series)
    assert [trajectory.params["nu"] for trajectory in dataset] == nu.flatten().tolist()
    assert (boundaries(dataset), dataset.description.dt) == (["open", "periodic"], 0.25)
    assert imported.sizes() == {"train": 8, "id": 2}


def test_pt_pairs_with_channels_need_their_axes_named(tmp_path, imported):
    x, y = torch.randn(2, N, 2, X, Y)
    path = saved(tmp_path / "a.pt", x=x, y=y)
    options = imported.refusal(path).rpartition("as in ")[2].rstrip(".").split()
    dataset = imported(path, *options)
    assert_array_equal(stacked(dataset)[:, 0], y)
    assert_array_equal(stacked(dataset, "static"), x)


def test_a_lone_test_file_is_all_held_out_unless_told_otherwise(tmp_path, imported):
    path = saved(tmp_path / "flow_test_8.pt", x=torch.randn(10, 8), y=torch.randn(10, 8))
    imported(path)
    assert imported.sizes() == {"id": 10}
    imported(path, "--split", "train=0.9,val=0.1")
    assert imported.sizes() == {"train": 9, "val": 1}
