"""However a hypercube of members, levels, fields and times is cut into files, its import is the same."""

import bz2
import gzip
import itertools
import lzma

import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal

import opmix
from tests.support.importing import WHOLE, noise, npz, stacked
from tests.support.labelled import plane, saved

PLAIN = (*WHOLE, "--periodic", "none")
START = np.datetime64("2020-01-01", "ns")
HOUR = np.timedelta64(1, "h")


def ensemble(members=2, levels=(500, 850), frames=4):
    coordinates = {
        "realization": np.arange(1, members + 1),
        "time": START + 6 * HOUR * np.arange(frames),
        "level": list(levels),
        "lat": [40.0, 41, 42],
        "lon": [10.0, 11, 12, 13],
    }
    values = noise(2, *map(len, coordinates.values()))
    return xarray.Dataset({"t": (tuple(coordinates), values[0]), "q": (tuple(coordinates), values[1])}, coordinates)


def tiles(cube, random, depth):
    """Cut a dataset in two along some axis, and each half again along an axis of its own."""
    axes = [axis for axis in ("realization", "time", "level") if cube.sizes.get(axis, 1) > 1]
    axes += ["variable"] * (len(cube.data_vars) > 1)
    if not (depth and axes):
        return [cube]
    axis = random.choice(axes)
    if axis == "variable":
        halves = [cube[[name]] for name in cube.data_vars]
    else:
        cut = random.integers(1, cube.sizes[axis])
        halves = [cube.isel({axis: span}) for span in (slice(cut), slice(cut, None))]
    return [tile for half in halves for tile in tiles(half, random, depth - random.integers(1, min(depth, 2) + 1))]


def disguised(tile, random):
    """The same values by their coordinates, with the axes in any order and direction, and single ones as scalars."""
    for axis, size in dict(tile.sizes).items():
        if random.random() < 0.5:
            tile = tile.isel({axis: 0 if size == 1 else slice(None, None, -1)})
    return tile.transpose(*random.permutation(list(tile.sizes)))


def assert_holds(dataset, cube):
    names = dataset.description.fields
    assert sorted(names) == sorted(f"{name}_{level}" for name in cube.data_vars for level in cube.level.values)
    expected = np.stack([cube[name[0]].sel(level=int(name[2:])) for name in names], 2)
    found = stacked(dataset)
    assert_array_equal(found[np.argsort(found[:, 0, 0, 0, 0])], expected[np.argsort(expected[:, 0, 0, 0, 0])])
    assert not dataset.description.parameters
    for trajectory in dataset:
        times = xarray.Dataset({"t": ("t", trajectory.times, {"units": dataset.description.time_units})})
        assert np.abs(xarray.decode_cf(times).t.values - cube.time.values).max() < np.timedelta64(1, "ms")


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(n, marks=pytest.mark.slow) for n in range(8, 120))])
def test_any_cutting_into_files_gives_the_same_dataset(imported, tmp_path, seed):
    random = np.random.default_rng(seed)
    cube = ensemble(members=3, levels=(250, 500, 850), frames=5)
    pieces = tiles(cube, random, depth=4)
    for name, tile in zip(random.permutation(len(pieces)), pieces, strict=True):
        saved(disguised(tile, random), tmp_path / f"in/{name}.{'zarr' if random.random() < 0.1 else 'nc'}")
    assert_holds(imported(tmp_path / "in", *WHOLE), cube)


@pytest.mark.parametrize("join", [(), ("--join", "time"), ("--join", "fields")])
def test_a_file_for_each_member_level_and_time(imported, tmp_path, join):
    cube = ensemble(frames=3)[["t"]]
    for number, at in enumerate(itertools.product(range(3), range(2), range(2))):
        saved(cube.isel(dict(zip(("time", "level", "realization"), at, strict=True))), tmp_path / f"in/{number}.nc")
    assert_holds(imported(tmp_path / "in", *WHOLE, *join), cube)


def test_each_file_may_be_compressed_on_its_own(imported, tmp_path):
    cube = ensemble(frames=3)
    (tmp_path / "in").mkdir()
    for frame, library in enumerate((bz2, gzip, lzma)):
        content = saved(cube.isel(time=[frame]), tmp_path / "plain.nc").read_bytes()
        (tmp_path / f"in/{frame}.nc.{library.__name__}").write_bytes(library.compress(content))
    assert_holds(imported(tmp_path / "in", *WHOLE), cube)


def test_levels_are_trajectories_if_that_is_asked_for(imported, tmp_path):
    cube = ensemble(members=1)[["t"]]
    files = [saved(cube.sel(level=level), tmp_path / f"{level}.nc") for level in (500, 850)]
    assert [one.params for one in imported(*files, *WHOLE, "--join", "samples")] == [{"level": 500}, {"level": 850}]


def test_join_fields_names_like_arrays_after_their_files(imported, tmp_path):
    files = [saved(sign * plane(), tmp_path / f"out_{name}.nc") for sign, name in ((1, "salt"), (-1, "heat"))]
    dataset = imported(*files, *PLAIN, "--join", "fields")
    assert dataset.description.fields == ("u_salt", "u_heat")
    assert_array_equal(dataset[0].fields[:, 1], -plane().u)


def halves(run):
    return run.isel(time=slice(4)), run.isel(time=slice(4, None))


@pytest.mark.parametrize(
    "marked",
    [
        lambda part, value: part.assign(nu=value / 10),
        lambda part, value: part.assign_coords(nu=value / 10),
        lambda part, value: part.assign_attrs(nu=value / 10),
        lambda part, value: part.assign_attrs(nu=value),
        lambda part, value: part.assign_attrs(variant_label=f"r{value}i1p1f1"),
        lambda part, value: part.assign_coords(member=f"m{value}"),
    ],
)
def test_files_that_differ_in_a_parameter_or_a_member_are_never_one_run(imported, tmp_path, marked):
    files = [saved(marked(part, at + 1), tmp_path / f"{at}.nc") for at, part in enumerate(halves(plane(frames=8)))]
    assert_array_equal(stacked(imported(*files, *PLAIN))[:, :, 0], plane(frames=8).u.values.reshape(2, 4, 5, 4))
    if "nu" in imported.notes:
        assert "(--param nu=none)" in imported.notes
        assert_array_equal(imported(*files, *PLAIN, "--param", "nu=none")[0].fields[:, 0], plane(frames=8).u)


def test_a_value_of_param_for_each_file_keeps_them_apart(imported, tmp_path):
    files = [saved(part, tmp_path / f"{at}.nc") for at, part in enumerate(halves(plane(frames=8)))]
    assert [one.params for one in imported(*files, *PLAIN, "--param", "nu=1,2")] == [{"nu": 1}, {"nu": 2}]


def test_numbers_that_only_keep_the_books_part_no_run(imported, tmp_path):
    run = plane(frames=8)
    for at, part in enumerate(halves(run)):
        saved(part.assign(iteration=400 * at).assign_attrs(wall_time=at + 0.5, year=at), tmp_path / f"parts/{at}.nc")
    for at in range(8):
        saved(run.isel(time=at).assign(energy=at / 7), tmp_path / f"frames/{at}.nc")
    for folder, number in (("parts", "iteration"), ("frames", "energy")):
        assert_array_equal(stacked(imported(tmp_path / folder, *PLAIN))[:, :, 0], [run.u])
        assert number in imported.notes


def test_runs_in_parts_are_told_apart_by_their_names(imported, tmp_path):
    runs = plane(frames=8, samples=2)
    for run, (at, part) in itertools.product(range(2), enumerate(halves(runs))):
        saved(part.isel(sample=run), tmp_path / f"in/part{at}_run{run}.nc")
    assert_array_equal(stacked(imported(tmp_path / "in", *PLAIN))[:, :, 0], runs.u)


@pytest.mark.parametrize("by", ["name", "folder", "parameter"])
def test_the_files_of_each_field_find_their_partners_in_any_order(imported, tmp_path, by):
    runs = plane(samples=3, u="", v="")
    files = []
    for name, order in (("u", (0, 1, 2)), ("v", (2, 0, 1))):
        for place, run in enumerate(order):
            path = {"name": f"{name}_{'abc'[run]}", "folder": f"{run}/{name}", "parameter": f"{name}{place}"}[by]
            part = runs[[name]].isel(sample=run)
            files.append(saved(part.assign(nu=run + 0.5) if by == "parameter" else part, tmp_path / f"{path}.nc"))
    assert_array_equal(stacked(imported(*files, *PLAIN)), np.stack([runs.u, runs.v], 2))


def forecasts(starts=(0, 12), members=2):
    cube = ensemble(members, (500,), 4).isel(level=0, drop=True)[["t"]].rename(time="step")
    cube = cube.assign_coords(step=6 * HOUR * np.arange(4))
    return xarray.concat([cube + hour for hour in starts], "time").assign_coords(time=START + HOUR * np.array(starts))


@pytest.mark.parametrize("cut", [(), ("step",), ("time", "step"), ("realization", "time")])
def test_each_member_and_start_of_a_forecast_is_a_trajectory(imported, tmp_path, cut):
    cube = forecasts()
    for number, at in enumerate(itertools.product(*(range(cube.sizes[axis]) for axis in cut))):
        saved(cube.isel(dict(zip(cut, at, strict=True))), tmp_path / f"in/{number}.nc")
    dataset = imported(tmp_path / "in", *WHOLE)
    assert len(dataset) == 4 and not dataset.description.parameters
    for one in dataset:
        times = xarray.Dataset({"t": ("t", one.times, {"units": dataset.description.time_units})})
        dates = xarray.decode_cf(times).t.values
        assert_array_equal(dates - dates[0], cube.step)
        assert any(np.array_equal(one.fields[:, 0], member) for member in cube.t.sel(time=dates[0]))


def test_short_forecasts_beside_analyses_are_one_record(imported, tmp_path):
    rain = forecasts(starts=(0, 24), members=1).rename(t="tp")
    analyses = ensemble(1, (500,), 8).isel(level=0, drop=True)[["t"]]
    (one,) = imported(saved(analyses, tmp_path / "t.nc"), saved(rain, tmp_path / "tp.nc"), *WHOLE)
    assert_array_equal(one.fields, np.stack([analyses.t[0], rain.tp.values.reshape(8, 3, 4)], 1))


def wave(first, last, error=0.0):
    run = plane(frames=30).isel(time=slice(first, last))
    return run.assign(u=np.sin(run.time / 2 + 5 * run.x + run.y).astype("f4") + error)


@pytest.mark.parametrize("within_one_file", [False, True])
def test_restarts_that_differ_by_rounding_are_one_run(imported, tmp_path, within_one_file):
    parts = [wave(0, 13), wave(8, 11, 1e-5), wave(9, 21, 1e-4), wave(19, 30, -1e-4)]
    for number, part in enumerate([xarray.concat(parts, "time")] if within_one_file else parts):
        saved(part, tmp_path / f"in/{number}.nc")
    (one,) = imported(tmp_path / "in", *PLAIN)
    assert_allclose(one.fields[:, 0], wave(0, 30).u, atol=1.1e-4)
    assert "repeat those before a restart" in imported.notes


def test_a_branch_is_no_restart(imported, tmp_path):
    branch = wave(5, 20)
    branch["u"] = branch.u + (branch.time - branch.time[0]).astype("f4")
    files = saved(wave(0, 13), tmp_path / "a.nc"), saved(branch, tmp_path / "b.nc")
    assert [len(one.fields) for one in imported(*files, *PLAIN)] == [13, 15]


def forced(forcing_times, units="hours since 2020-01-01"):
    """The forcing is linear in time, so that interpolating it is exact."""
    hours = np.array(forcing_times) * (24 if units.startswith("days") else 1)
    f = (("frc_time", "x", "y"), hours[:, None, None] * noise(5, 4))
    return plane().assign(f=f).assign_coords(frc_time=("frc_time", forcing_times, {"units": units}))


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize(
    "source",
    [forced(np.arange(-2, 9) / 2), forced([-0.3, 0.9, 2.1, 3.3]), forced([0.125, 0], "days since 2020-01-01")],
    ids=["longer", "coarser", "other units"],
)
def test_forcing_is_aligned_by_time(imported, tmp_path, source, apart):
    parts = [source[["u"]], source[["f"]].rename(frc_time="time")] if apart else [source]
    files = [saved(part, tmp_path / f"{number}.nc") for number, part in enumerate(parts)]
    dataset = imported(*files, *PLAIN, "--inputs", "f")
    assert (dataset.description.forcing, dataset.description.static) == (("f",), ())
    assert_allclose(dataset[0].forcing[:, 0], source.time.values[:, None, None] * noise(5, 4), atol=1e-6)
    assert_array_equal(dataset[0].fields[:, 0], source.u)


def test_forcing_is_not_made_up_outside_its_times_or_across_a_hole(imported, tmp_path):
    path = saved(forced([0.5, 1, 2, 2.5]), tmp_path / "a.nc")
    assert "along frc_time) lacks 2 of the 6 times" in imported.refusal(path, "--inputs", "f")
    (one,) = imported(path, *PLAIN, "--inputs", "f", "--allow-missing")
    assert np.isnan(one.forcing[:, 0, 0, 0]).tolist() == [True, False, False, True, False, False]


def test_a_field_that_lacks_times_is_named_and_each_remedy_works(imported, tmp_path):
    run = plane(frames=8, u="", rain="")
    files = saved(run[["u"]], tmp_path / "a.nc"), saved(run[["rain"]].isel(time=slice(1, None, 2)), tmp_path / "b.nc")
    refusal = imported.refusal(*files)
    assert all(words in refusal for words in ("rain (in b.nc", "--allow-missing", "--frames 1:8:2", "--fields"))
    masked = run.rain.where(run.time % 1 > 0)
    assert_array_equal(imported(*files, *PLAIN, "--allow-missing")[0].fields, np.stack([run.u, masked], 1))
    assert_array_equal(imported(*files, *PLAIN, "--frames", "1:8:2")[0].fields, np.stack([run.u, run.rain], 1)[1::2])
    assert imported(*files, *PLAIN, "--fields", "u").description.fields == ("u",) and "rain" in imported.notes


def test_a_static_field_and_forcing_serve_every_member(imported, tmp_path):
    cube = ensemble(levels=(500,)).isel(level=0, drop=True)
    for member in range(2):
        saved(cube[["t"]].isel(realization=member), tmp_path / f"in/t{member}.nc")
    saved(cube[["q"]].isel(realization=0, drop=True), tmp_path / "in/q.nc")
    saved(xarray.Dataset({"z": cube.q.isel(realization=1, time=0, drop=True)}), tmp_path / "in/surface.nc")
    dataset = imported(tmp_path / "in", *WHOLE, "--inputs", "z,q")
    assert_array_equal(stacked(dataset, "static")[:, 0], [cube.q[1, 0]] * 2)
    assert_array_equal(stacked(dataset, "forcing")[:, :, 0], [cube.q[0]] * 2)


def test_an_input_that_differs_between_parts_is_not_taken_from_the_first(imported, tmp_path):
    depths = noise(2, 5, 4)
    parts = [part.assign(h=(("x", "y"), h)) for part, h in zip(halves(plane(frames=8)), depths, strict=True)]
    files = [saved(part, tmp_path / f"{at}.nc") for at, part in enumerate(parts)]
    assert_array_equal(imported(*files, *PLAIN, "--inputs", "h")[0].forcing[:, 0], depths.repeat(4, 0))


def test_several_axes_may_hold_samples(imported, tmp_path):
    values = noise(2, 6, 3, 5)
    dataset = imported(npz(tmp_path / "a.npz", u=values), *PLAIN, "--axes", "sample,time,sample,x")
    assert_array_equal(stacked(dataset)[:, :, 0], values.swapaxes(1, 2).reshape(6, 6, 5))


@pytest.mark.parametrize(
    "change",
    [
        lambda part: part.assign(t=(part.t.astype(float) - 273.15).assign_attrs(units="degC")),
        lambda part: part.assign_coords(lon=(part.lon + 180) % 360 - 180).sortby("lon"),
        lambda part: part[["q", "t"]].isel(level=[1, 0]).transpose("lon", "lat", ...),
    ],
    ids=["units", "longitudes", "order"],
)
@pytest.mark.parametrize("latitudes", [[90.0, 0, -90], [40.0, 41, 42]], ids=["sphere", "band"])
def test_appending_converts_as_a_first_import_does(tmp_path, change, latitudes):
    cube = ensemble(members=1, frames=12).assign_coords(lat=latitudes, lon=np.arange(4) * 90.0)
    cube.t.attrs["units"] = "K"
    first = saved(cube.isel(time=slice(6)), tmp_path / "a.nc")
    days = {"time": {"units": "days since 1999-12-31", "dtype": "f8", "calendar": "standard"}}
    later = saved(change(cube.isel(time=slice(6, None))), tmp_path / "b.nc", encoding=days)
    opmix.import_dataset(first, tmp_path / "parts", split="train=1")
    opmix.import_dataset(later, tmp_path / "parts", append=True)
    opmix.import_dataset([first, later], tmp_path / "whole", split="train=1")
    parts, (whole,) = (list(opmix.open_dataset(tmp_path / name)) for name in ("parts", "whole"))
    assert_allclose(np.concatenate([one.fields for one in parts]), whole.fields, atol=1e-6)
    assert_array_equal(np.concatenate([one.times for one in parts]), 6 * np.arange(12))


def test_another_level_is_not_appended(tmp_path):
    cube = ensemble(members=1)
    opmix.import_dataset(cube.sel(level=500), tmp_path / "out", split="train=1")
    with pytest.raises(opmix.OpmixError, match=r"at level 850, and .* has it at 500"):
        opmix.import_dataset(cube.sel(level=850), tmp_path / "out", append=True)
