"""A periodic axis keeps one period, whatever halo its file has; and nothing else is taken for a halo."""

import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose

import opmix
from launchers.cli import main
from tests.support.importing import WHOLE, boundaries, npy, stacked
from tests.support.models import randomised, save

T = np.arange(6)[:, None] / 10


def wave(x, y=0.0, t=T):
    """Periodic in x and in y, with periods of one."""
    return np.sin(2 * np.pi * (x - t) + 1) * (2 + np.cos(2 * np.pi * y + 2)) + np.cos(4 * np.pi * (x + y + t))


def line(path, x, values):
    xarray.Dataset({"u": (("time", "x"), values)}, {"time": T[:, 0], "x": x}).to_netcdf(path)
    return path


@pytest.mark.parametrize("seed", [0, 1, 2, 3, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 40))])
def test_halos_of_any_width_are_left_out(tmp_path, imported, seed):
    random = np.random.default_rng(seed)
    sizes = {"x": 12, "y": 16}
    halos = {name: random.integers(0, 4, 2) for name in sizes}
    points = {name: (np.arange(-a, sizes[name] + b) + seed % 2 / 2) / sizes[name] for name, (a, b) in halos.items()}
    values = wave(points["x"][:, None], points["y"], T[..., None]).astype(random.choice(["f4", "f8"]))
    data = xarray.Dataset({"u": (("time", "x", "y"), values)}, {"time": T[:, 0], **points})
    data = data.isel({name: slice(None, None, random.choice([1, -1])) for name in sizes})
    data.transpose(*random.permutation(["time", "x", "y"])).to_netcdf(tmp_path / "a.nc")
    dataset = imported(tmp_path / "a.nc", *WHOLE, *["--periodic=x,y"] * (seed % 3 == 0))
    domain = dataset.description.domain
    for axis in domain.axes:
        assert (axis.size, axis.boundary, axis.length) == (sizes[axis.name], "periodic", pytest.approx(1))
        assert (f"{axis.name} has a halo" in imported.notes) == (sum(halos[axis.name]) > 1)
        assert sum(halos[axis.name]) < 2 or 0 <= axis.origin + 1e-9 < axis.spacing
    found = dict(zip(domain.axis_names, domain.points(), strict=True))
    assert_allclose(stacked(dataset)[0, :, 0], wave(found["x"], found["y"], T[..., None]), atol=1e-6)


def test_a_halo_is_found_with_no_coordinates_and_kept_if_the_axis_is_said_not_to_wrap(tmp_path, imported):
    path = npy(tmp_path / "a.npy", wave(np.arange(-2, 14) / 12))
    assert_allclose(stacked(imported(path, "--axes=time,x", *WHOLE))[0, :, 0], wave(np.arange(12) / 12), atol=1e-6)
    assert "2 point(s) at its start and 2 point(s) at its end" in imported.notes
    assert imported(path, "--axes=time,x", "--periodic=none", *WHOLE).description.domain.shape == (16,)


def test_a_halo_may_have_the_coordinates_of_what_it_copies(tmp_path, imported):
    x = np.arange(-2, 13) % 12 / 12
    dataset = imported(line(tmp_path / "a.nc", x, wave(x)), *WHOLE)
    assert boundaries(dataset) == ["periodic"] and "x has a halo" in imported.notes
    assert_allclose(stacked(dataset)[0, :, 0], wave(np.arange(12) / 12), atol=1e-6)


def test_a_halo_gives_the_period_of_an_uneven_axis(tmp_path, imported):
    even = np.arange(-1, 17) / 16
    x = even + 0.08 * np.sin(2 * np.pi * even)
    (axis,) = imported(line(tmp_path / "a.nc", x, wave(x)), *WHOLE).description.domain.axes
    assert axis.periodic and axis.length == pytest.approx(1) and axis.nodes == pytest.approx(x[1:-1])


@pytest.mark.parametrize("is_filled", [True, False])
@pytest.mark.parametrize("latitudes", [np.arange(-75, 90, 30), np.arange(10, 40, 10)])
def test_longitudes_go_once_round_the_globe(tmp_path, imported, latitudes, is_filled):
    longitudes = (np.arange(-1, 13) * 30 + 15) % 360
    values = wave(longitudes / 360, latitudes[:, None] / 500, T[..., None])
    values[..., [0, -1]] *= is_filled
    coordinates = {"time": T[:, 0], "lat": latitudes, "lon": longitudes}
    xarray.Dataset({"u": (list(coordinates), values)}, coordinates).to_netcdf(tmp_path / "a.nc")
    dataset = imported(tmp_path / "a.nc", *WHOLE)
    domain = dataset.description.domain
    if isinstance(domain, opmix.Sphere):
        y, x = 90 - np.degrees(domain.colatitudes())[:, None], np.degrees(domain.longitudes())
    else:
        y, x = domain.points()
    assert domain.shape[1] == 12 and "longitude has a halo" in imported.notes
    assert_allclose(stacked(dataset)[0, :, 0], wave(x / 360, y / 500, T[..., None]), atol=1e-6)


SHAPES = {
    "cosine": lambda x: np.cos(2 * np.pi * x),
    "three half cosines": lambda x: 2 + np.cos(3 * np.pi * x),
    "three half sines": lambda x: np.sin(3 * np.pi * x),
    "parabola": lambda x: 1 + x * (1 - x),
    "pulse": lambda x: np.maximum(0.04 - (x - 0.4) ** 2, 0),
    "two pulses": lambda x: np.maximum(0.01 - (np.abs(x - 0.5) - 1 / 3) ** 2, 0),
    "flat": np.ones_like,
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("x", [np.linspace(0, 1, 25), (np.arange(24) + 0.5) / 24], ids=["nodes", "centres"])
def test_a_symmetric_or_flat_field_keeps_all_its_points(tmp_path, imported, shape, x):
    dataset = imported(line(tmp_path / "a.nc", x, SHAPES[shape](x) * np.exp(-T)), *WHOLE)
    assert dataset.description.domain.shape == x.shape and boundaries(dataset) != ["periodic"]


@pytest.mark.parametrize(("size", "kept"), [(30, 30), (31, 30), (27, 27)])
def test_a_short_wave_is_no_halo(tmp_path, imported, size, kept):
    x = np.arange(size) / 10
    assert imported(line(tmp_path / "a.nc", x, wave(x)), *WHOLE).description.domain.shape == (kept,)


@pytest.mark.parametrize("x", [np.linspace(0, 1, 25), (np.arange(24) + 0.5) / 24, np.arange(-1, 25) / 24])
def test_a_symmetric_field_that_is_said_to_be_periodic_has_one_period(tmp_path, imported, x):
    path = line(tmp_path / "a.nc", x, np.exp(np.cos(2 * np.pi * x) - T))
    assert imported(path, "--periodic=x", *WHOLE).description.domain.shape == (24,)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::opmix.UnfamiliarInputWarning")
def test_a_forecast_has_its_sources_halo(toys, tmp_path):
    save(model := randomised(toys, families=["torus"]), tmp_path / "model")
    x, y = model.view().domain.axes
    points = {"x": x.origin + np.arange(-1, x.size + 1) * x.spacing, "y": y.points()}
    inner = 3 + 0.1 * np.random.default_rng(0).standard_normal((2, 3, x.size, y.size))
    haloed = np.pad(inner, [(0, 0), (0, 0), (1, 1), (0, 0)], "wrap")
    fields = {name: (("time", "x", "y"), values) for name, values in zip("ab", haloed, strict=True)}
    xarray.Dataset(fields | {"rate": 0.2}, points).to_netcdf(tmp_path / "in.nc")
    assert not main(
        ["predict", *map(str, [tmp_path / "model", tmp_path / "in.nc", "--steps=2", "--out", tmp_path / "o.nc"])]
    )
    expected = model.rollout(inner.swapaxes(0, 1)[None], 2, params={"rate": 0.2}).detach()[0, :, 0]
    found = xarray.load_dataset(tmp_path / "o.nc").a
    assert_allclose(found, np.pad(expected, [(0, 0), (1, 1), (0, 0)], "wrap"), atol=1e-5)
    assert_allclose(found.x, points["x"])
