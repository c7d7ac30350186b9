"""Published sets import as they are downloaded, with no options."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import torch
import xarray
import yaml
from numpy.testing import assert_array_equal
from omegaconf import OmegaConf

from launchers.config.catalogue import RECIPES
from tests.support.importing import WHOLE, boundaries, hdf5, matlab_73, noise, npy, npz, stacked
from tests.support.layouts import well

X, Y = np.arange(6) / 6, (np.arange(5) + 0.5) / 5


def nested_tensors(path):
    torch.save({name: {"mean": torch.zeros(6), "std": torch.ones(6)} for name in "uv"}, path)


def pickled(path):
    np.save(path, {"mean": 0.0, "std": 1.0})


STATISTICS = {
    "normstats.pt": nested_tensors,
    "constants.pt": nested_tensors,
    "stats.npy": pickled,
    "global_means.npy": lambda path: npy(path, noise(1, 2, 1, 1)),
    "u_std.npy": lambda path: npy(path, noise(6)),
    "normalize_mean.npz": lambda path: npz(path, u=noise(6)),
    "scales.h5": lambda path: hdf5(path, {"u_min": noise(6), "u_max": noise(6)}),
    "diffs_stddev_by_level.nc": lambda path: xarray.Dataset({"u": ("level", noise(3))}).to_netcdf(path),
    "stats.csv": lambda path: path.write_text("mean,std\n0,1\n2,3\n"),
}


def runs(folder, names):
    folder.mkdir()
    values = noise(len(names), 4, 6)
    for name, run in zip(names, values, strict=True):
        npz(folder / name, u=run, t=np.arange(4), x=X)
    return values


@pytest.mark.parametrize("is_named", [False, True])
def test_statistics_beside_the_data_are_named_as_left_out(tmp_path, imported, is_named):
    values = runs(folder := tmp_path / "set", ["a.npz", "b.npz"])
    for name, write in STATISTICS.items():
        write(folder / name)
    dataset = imported(*(sorted(folder.iterdir()) if is_named else [folder]), *WHOLE)
    assert_array_equal(stacked(dataset)[:, :, 0], values)
    (note,) = (note for note in imported.notes.splitlines() if note.startswith("Statistics"))
    assert all(name in note for name in STATISTICS)


def test_data_whose_names_speak_of_statistics_are_data(tmp_path, imported):
    runs(tmp_path / "timed", ["mean.npz", "sst_std.npz", "other.npz"])
    assert len(imported(tmp_path / "timed", *WHOLE)) == 3
    files = [
        npy(tmp_path / name, run) for name, run in zip(["grid_std.npy", "grid_fine.npy"], noise(2, 4, 6), strict=True)
    ]
    assert len(imported(*files, "--axes", "time,x", "--join", "samples", *WHOLE)) == 2
    (folder := tmp_path / "alone").mkdir()
    (folder / "README.md").write_text("The mean of an ensemble.")
    npy(folder / "mean.npy", noise(4, 6))
    assert len(imported(folder, "--axes", "time,x", *WHOLE)) == 1


def test_pdebench_settings_may_have_any_tag_and_none_is_run(tmp_path, imported):
    config = OmegaConf.to_yaml(OmegaConf.create({"output_path": Path("data/a.h5"), "sim": {"D": 5e-4, "seed": 1}}))
    config += f"hook: !!python/object/apply:os.mkdir [{tmp_path / 'made'}]\n"
    arrays = {"0000/data": noise(4, 6, 1), "0000/grid/x": X, "0000/grid/t": np.arange(4)}
    dataset = imported(hdf5(tmp_path / "a.h5", arrays, {"0000": {"config": config}}), *WHOLE)
    assert dataset[0].params == {"D": 5e-4} and not (tmp_path / "made").exists()


FIRST, LAST = np.arange(5) == 0, np.arange(5) == 4
FLOOR = np.broadcast_to(FIRST, (6, 5))


@pytest.mark.parametrize(
    ("conditions", "kind", "said"),
    [
        ({"y_wall_dirichlet": ("WALL", FIRST | LAST, [])}, "zero_value", "y_wall_dirichlet"),
        ({"y_wall_noslip": ("wall", FIRST | LAST, ["u"])}, "zero_value", "only for u"),
        ({"y_wall_neumann": ("WALL", FIRST | LAST, [])}, "zero_flux", "Neumann"),
        ({"y0_wall": ("WALL", FIRST, []), "yL_wall": ("WALL", LAST, [])}, "zero_flux", "no stated kind"),
        ({"y_open_neumann": ("OPEN", FIRST | LAST, [])}, "open", ""),
        ({"y0_wall": ("WALL", FIRST, []), "yL_open": ("OPEN", LAST, [])}, "wall:open", "differs by end"),
        ({"y0_inflow": ("OPEN", FIRST, []), "yL_outlet": ("OPEN", LAST, [])}, "inflow:outflow", "differs by end"),
        ({"y0_wall": ("WALL", FIRST, [])}, "wall:open", "differs by end"),
        ({"a_noslip": ("WALL", FIRST | LAST, ["u"]), "b_wall": ("WALL", FIRST | LAST, ["T"])}, "open", "by field"),
        (
            {"xy_wall": ("WALL", FLOOR, []), "y_wall_noslip": ("WALL", LAST, [])},
            "wall:zero_value",
            "xy_wall is not just",
        ),
    ],
)
def test_each_wall_of_the_well_has_its_own_kind(tmp_path, imported, conditions, kind, said):
    attrs = {"boundary_conditions/x_periodic": {"bc_type": "PERIODIC", "associated_dims": ["x"]}}
    masks = {}
    for name, (bc_type, mask, fields) in conditions.items():
        masks[f"boundary_conditions/{name}/mask"] = mask
        own = {"bc_type": bc_type, "associated_dims": ["x", "y"][-mask.ndim :], "associated_fields": fields}
        attrs[f"boundary_conditions/{name}"] = own
    fields = {"u": (0, noise(2, 4, 6, 5), True, True, [True, True])}
    path = well(tmp_path / "a.hdf5", {"x": X, "y": Y}, fields, np.arange(4), more=(masks, attrs))
    assert boundaries(imported(path, *WHOLE)) == ["periodic", kind] and said in imported.notes
    if kind == "open":
        assert boundaries(imported(path, *WHOLE, "--boundary", "zero_flux")) == ["periodic", "zero_flux"]


@pytest.mark.slow
def test_planetswe_has_as_many_runs_as_its_recipe_assumes(tmp_path, imported):
    """Its 32 runs for training come in three parts, whose frames lie at the solver's steps nearest to each hour."""
    dimensions = {"theta": np.arccos(np.polynomial.legendre.leggauss(4)[0]), "phi": np.arange(8) * np.pi / 4}
    heights = noise(32, 3, 1, 12, 4, 8)
    for run, part in np.ndindex(32, 3):
        step = 0.009 + run / 5000
        times = np.float32(np.round((12 * part + np.arange(12)) / step) * step)
        fields = {"height": (0, heights[run, part], True, True, [True, True])}
        path = tmp_path / f"train/planetswe_IC{run:02d}_s{part + 1}.hdf5"
        well(path, dimensions, fields, times, {"grid_type": "equiangular"})
    dataset = imported(tmp_path / "train", *WHOLE)
    assert len(dataset) == yaml.safe_load((RECIPES / "recipe/planetswe.yaml").read_text())["assume"]["trajectories"]
    assert_array_equal(stacked(dataset)[:, :, 0], heights.reshape(32, 36, 4, 8)[:, :, ::-1])
    assert dataset.description.dt == pytest.approx(1, abs=1e-3) and not dataset.description.parameters


def the_well(path):
    well(path, {"x": X}, {"u": (0, noise(2, 4, 6), True, True, [True])}, np.arange(4))
    with h5py.File(path, "a") as file:
        file["t0_fields/extra"] = noise(2, 4, 6)


STACKED = {"tensor": noise(2, 4, 6), "x-coordinate": X, "t-coordinate": np.arange(5)}
GROUPED = {"0/data": noise(4, 6, 1), "0/grid/x": X, "0/grid/t": np.arange(4)}
PLAIN = {"u": noise(4, 6), "x": X, "t": np.arange(4.0)}
WITH_MORE = {
    "the Well": (the_well, "extra"),
    "PDEBench": (lambda path: hdf5(path, STACKED | {"extra": noise(2, 4, 6)}), "extra"),
    "PDEBench's group": (lambda path: hdf5(path, GROUPED | {"0/extra": noise(4, 6)}), "extra"),
    "PDEBench's root": (lambda path: hdf5(path, GROUPED | {"extra": noise(4, 6)}), "extra"),
    "PDEArena": (lambda path: hdf5(path, {"train/pde_4-6": noise(2, 4, 6), "train/extra": noise(2)}), "extra"),
    "FNO": (lambda path: scipy.io.savemat(path, {"a": noise(2, 6), "u": -noise(2, 6), "tspan": X}), "tspan"),
    "an axis that is not there": (lambda path: npz(path, **PLAIN, z_grid=Y), "z_grid"),
    "a seed": (lambda path: npz(path, **PLAIN, seed=3), "seed"),
    "MATLAB's text": (lambda path: scipy.io.savemat(path, PLAIN | {"title": "waves"}), "title"),
    "MATLAB 7.3's cell": (lambda path: with_cell(matlab_73(path, **PLAIN)), "names"),
    "a list": (lambda path: torch.save({k: torch.tensor(v) for k, v in PLAIN.items()} | {"log": [1]}, path), "log"),
}


def with_cell(path):
    with h5py.File(path, "a") as file:
        file.create_dataset("names", (2, 1), h5py.ref_dtype).attrs["MATLAB_class"] = np.bytes_("cell")


@pytest.mark.parametrize("kind", WITH_MORE)
def test_an_array_that_is_not_taken_is_named(tmp_path, imported, kind):
    write, name = WITH_MORE[kind]
    write(tmp_path / "a.dat")
    imported(tmp_path / "a.dat", *WHOLE)
    assert any(name in note and "left out" in note for note in imported.notes.splitlines())


def test_walls_within_a_domain_of_the_well_are_a_solid(tmp_path, imported):
    block = np.zeros((6, 5), bool)
    block[2:4, :3] = True
    attrs = {"boundary_conditions/xy_wall": {"bc_type": "WALL", "associated_dims": ["x", "y"]}}
    masks = {"boundary_conditions/xy_wall/mask": block | FLOOR}
    fields = {"u": (0, noise(2, 4, 6, 5), True, True, [True, True])}
    dataset = imported(well(tmp_path / "a.hdf5", {"x": X, "y": Y}, fields, np.arange(4), more=(masks, attrs)), *WHOLE)
    assert_array_equal(stacked(dataset)[:, :, 0], np.where(block, np.nan, noise(2, 4, 6, 5)))
    assert_array_equal(dataset[1].static[0] < 0, block)
