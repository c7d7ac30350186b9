"""Times are found wherever a tool puts them."""

import meshio
import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.importing import WHOLE, hdf5, noise, npz
from tests.support.labelled import plane, saved

FRAMES = noise(12, 4)


def vtu(path, values):
    path.parent.mkdir(exist_ok=True)
    points = [[0.0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]]
    meshio.write_points_cells(path, points, [("triangle", [[0, 1, 2], [1, 2, 3]])], point_data={"u": values})
    return path


def pvd(folder, times):
    names = [vtu(folder / f"u{number}.vtu", values).name for number, values in enumerate(FRAMES)]
    entries = "".join(f'<DataSet timestep="{time}" file="{name}"/>' for time, name in zip(times, names, strict=True))
    (folder / "u.pvd").write_text(f'<VTKFile type="Collection"><Collection>{entries}</Collection></VTKFile>')
    return folder


def assert_one_run(dataset, step):
    assert len(dataset) == 1 and dataset.description.dt == pytest.approx(step) and not dataset.description.parameters
    assert_array_equal(dataset[0].fields.reshape(FRAMES.shape), FRAMES)


@pytest.mark.parametrize("pattern", ["u_{:g}", "u_t={:.2f}", "{:.3e}", "flow_time{:g}s"])
def test_in_the_names_of_files(imported, tmp_path, pattern):
    for number, values in enumerate(FRAMES):
        vtu(tmp_path / f"in/{pattern.format(number / 4)}.vtu", values)
    assert_one_run(imported(tmp_path / "in", *WHOLE), 0.25)


def test_in_a_pvd_file(imported, tmp_path):
    assert_one_run(imported(pvd(tmp_path / "even", np.arange(12) / 8), *WHOLE), 0.125)
    assert "uneven time steps" in imported.refusal(pvd(tmp_path / "uneven", np.arange(12) ** 2 / 100))


def test_in_a_number_that_each_file_holds(imported, tmp_path):
    (tmp_path / "in").mkdir()
    for number, values in enumerate(FRAMES):
        npz(tmp_path / f"in/snap_{11 - number}.npz", u=values, t=0.05 * number, iteration=7 * number)
    assert_one_run(imported(tmp_path / "in", *WHOLE, "--axes", "x", "--periodic", "none"), 0.05)


@pytest.mark.parametrize("options", [[], ["--join", "time"]])
def test_in_an_attribute_of_each_group(imported, tmp_path, options):
    arrays = {f"step_{number}/u": values.reshape(2, 2) for number, values in enumerate(FRAMES)}
    path = hdf5(tmp_path / "a.h5", arrays, {f"step_{number}": {"time": 0.05 * number} for number in range(12)})
    assert_one_run(imported(path, *WHOLE, "--axes", "x,y", *options), 0.05)


def test_in_an_auxiliary_coordinate(imported, tmp_path):
    attrs = {"standard_name": "time", "units": "seconds since 2000-01-01", "calendar": "360_day"}
    for number, values in enumerate(FRAMES):
        times = {"time_counter": [0.0], "time_centered": ("time_counter", [(15 + 30 * number) * 86400.0], attrs)}
        saved(xarray.Dataset({"tos": (("time_counter", "x"), values[None])}, times), tmp_path / f"in/{number}.nc")
    dataset = imported(tmp_path / "in", *WHOLE, "--periodic", "none")
    assert_one_run(dataset, 30 * 86400)
    assert dataset.description.calendar == "360_day"


def test_in_float32_seconds_that_are_rounded(imported, tmp_path):
    times = (1_262_304_000 + 300 * np.arange(12)).astype("f4")
    source = plane(frames=12).assign_coords(time=("time", times, {"units": "seconds since 1980-01-01"}))
    for name in ("a.nc", "a.zarr"):
        dataset = imported(saved(source, tmp_path / name), *WHOLE)
        assert (dataset.description.dt, len(dataset[0].fields)) == (300, 12)


@pytest.mark.parametrize("digits", ["%Y%m%d", "%Y%m"])
def test_as_integer_dates(imported, tmp_path, digits):
    months = xarray.date_range("2020-07-01", periods=12, freq="MS")
    source = plane(frames=12).assign_coords(time=months.strftime(digits).astype(int)).rename(time="date")
    dataset = imported(saved(source, tmp_path / "a.nc"), *WHOLE)
    assert dataset.description.time_units == "days since 1970-01-01"
    assert_array_equal(dataset[0].times.astype("M8[D]"), months)


def test_as_months_in_a_file_that_does_not_say_that_it_is_netcdf(imported, tmp_path):
    days = [0, 31, 62, 92, 123, 153, 184, 215, 243]
    arrays = {"index": noise(9), "time": days}
    path = hdf5(tmp_path / "a.nc", arrays, {"time": {"units": "days since 2020-07-01"}})
    assert_array_equal(imported(path, *WHOLE)[0].times, days)


def test_as_a_reference_time_and_a_lead(imported, tmp_path):
    source = plane(samples=2, step=6, time_attrs={"units": "hours"}).rename(time="step", sample="reftime")
    source = source.assign_coords(reftime=("reftime", [1, 2], {"units": "days since 2020-01-01"}))
    dataset = imported(saved(source, tmp_path / "a.nc"), *WHOLE)
    assert dataset.description.time_units == "hours since 2020-01-01"
    assert_allclose([trajectory.times for trajectory in dataset], [24 + 6 * np.arange(6), 48 + 6 * np.arange(6)])


def test_era5s_two_versions_are_merged(imported, tmp_path):
    whole = plane()
    versions = xarray.concat([whole.where(whole.time < 2), whole.where(whole.time >= 2)], "expver")
    path = saved(versions.assign_coords(expver=[1, 5]).transpose("time", ...), tmp_path / "a.nc")
    assert_array_equal(imported(path, *WHOLE)[0].fields[:, 0], whole.u)


@pytest.mark.parametrize("lacking", range(24, 36))
def test_a_missing_frame_may_fall_anywhere_among_the_splits(imported, tmp_path, lacking):
    (tmp_path / "a.csv").write_text("t,u\n" + "".join(f"{t},{t % 7}\n" for t in range(40) if t != lacking))
    for trajectory in imported(tmp_path / "a.csv", "--allow-missing"):
        times = np.asarray(trajectory.times)
        assert_array_equal(trajectory.fields[:, 0], np.where(times == lacking, np.nan, times % 7))


def test_uneven_times_are_kept_if_asked_for(imported, tmp_path):
    times = np.arange(12) ** 2 / 100
    dataset = imported(pvd(tmp_path / "uneven", times), "--uneven", "--split=train=1")
    assert dataset[0].times == pytest.approx(times)
