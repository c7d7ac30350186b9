"""A forecast is labelled as its source. An untrained model repeats the last frame, so its values are known too."""

import shutil

import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal

from launchers.cli import main
from tests.support.importing import WHOLE, noise
from tests.support.labelled import HOURS, opened, plane, saved
from tests.support.models import save, untrained


@pytest.fixture
def forecast(imported, tmp_path):
    def run(*sources, reading=(), options=(), out="forecast.nc", **decoding):
        imported(*sources, *WHOLE, *reading, "--given-frames", 2)
        shutil.rmtree(tmp_path / "model", ignore_errors=True)
        save(untrained(tmp_path, families=["out"]), tmp_path / "model")
        arguments = [tmp_path / "model", *sources, *reading, *options, "--steps", 3, "--out", tmp_path / out]
        assert main(["predict", *map(str, arguments)]) == 0
        return opened(tmp_path / out, **decoding)

    return run


def assert_goes_on(found, whole, time, given, atol=1e-5):
    """The forecast has the later coordinates of `whole`, and the values of its last given frame."""
    later = whole.isel({time: slice(given, given + 3)})
    xarray.align(found, later, join="exact")
    for name, truth in later.data_vars.items():
        assert (found[name].dims, found[name].shape, found[name].attrs) == (truth.dims, truth.shape, truth.attrs)
        assert_allclose(found[name], whole[name].isel({time: [given - 1] * 3}), atol=atol, rtol=1e-5)
    for name, truth in later.coords.items():
        assert found[name].attrs == truth.attrs
        assert_array_equal(found[name], truth)


def random_times(random):
    if random.random() < 0.25:
        series = [0.1 * np.arange(11), np.linspace(0, 1, 11), (0.05 * np.arange(11)).astype("f4"), np.arange(5, 60, 5)]
        return series[random.integers(len(series))]
    calendar = random.choice(["standard", "noleap", "360_day", "julian"])
    frequency = random.choice(["6h", "D", "30D", "MS", "ME", "YS", "QS", "10min"])
    start = f"{random.integers(1950, 2030)}-{random.integers(1, 13):02d}-01"
    return xarray.date_range(start, periods=11, freq=str(frequency), calendar=str(calendar))


def random_space(random):
    kind = random.integers(3)
    if kind == 0:
        return {"x": (np.arange(5) * 2.5, "km"), "y": (np.arange(4, dtype="f4") / 10, "m")}
    names = [("lat", "lon"), ("latitude", "longitude")][random.integers(2)]
    if kind == 1:
        axes = (np.linspace(-90, 90, 5), np.arange(0, 360, 45) - random.choice([0, 180]))
    else:
        axes = (np.arange(40.0, 44), np.array([0, 2, 4, 354, 356, 358]) if random.random() < 0.5 else np.arange(-3, 3))
    return dict(zip(names, zip(axes, ("degrees_north", "degrees_east"), strict=True), strict=True))


def random_dataset(random):
    time = str(random.choice(["time", "valid_time", "t"]))
    coordinates = {time: random_times(random)}
    for name, (values, units) in random_space(random).items():
        coordinates[name] = (name, values[:: random.choice([1, -1])], {"units": units})
    if "x" not in coordinates and random.random() < 0.4:
        coordinates["level"] = ("level", [850, 500], {"units": "hPa"})
    if random.random() < 0.4:
        coordinates["member"] = [3, 7]
    dataset = xarray.Dataset(coords=coordinates, attrs={"title": "made up", "source": "a solver"})
    order = [str(name) for name in random.permutation(list(coordinates))]
    for name, units in (("t2m", "K"), ("u", "m s-1")):
        values = random.standard_normal([dataset.sizes[axis] for axis in order])
        dataset[name] = (order, values, {"units": units, "long_name": f"the {name}"})
    return dataset, time


@pytest.mark.parametrize("seed", [*range(20), *(pytest.param(n, marks=pytest.mark.slow) for n in range(20, 60))])
def test_import_then_predict_gives_back_the_coordinates_of_a_random_dataset(forecast, tmp_path, seed):
    random = np.random.default_rng(seed)
    whole, time = random_dataset(random)
    suffix, out = random.choice([".nc", ".zarr"]), random.choice(["forecast.nc", "forecast.zarr", "forecast.h5"])
    packing = {"dtype": "int16", "scale_factor": 1e-3, "add_offset": 1.0, "_FillValue": -32768}
    chunks = {"chunksizes" if suffix == ".nc" else "chunks": tuple(random.integers(1, 3, whole.u.ndim).tolist())}
    encoding = chunks | (packing if random.random() < 0.5 else {})
    spans = [[slice(8)], [slice(3), slice(3, 8)]][random.integers(2)]
    groups = [[["t2m", "u"]], [["t2m"], ["u"]]][random.integers(2)]
    parts = [whole[names].isel({time: span}) for names in groups for span in spans]
    sources = [
        saved(part, tmp_path / f"in/{number}{suffix}", encoding=dict.fromkeys(part.data_vars, encoding))
        for number, part in enumerate(parts)
    ]
    found = forecast(*sources, out=str(out))
    assert_goes_on(found, whole, time, 8, atol=1e-3)
    assert found.attrs.items() >= whole.attrs.items()


def test_a_forecast_from_within_a_file_has_that_files_own_times(forecast, tmp_path):
    whole = plane(frames=9, samples=3, time_attrs={}).assign_coords(time=np.arange(9) / 3 + 1e-4 * noise(9))
    whole = whole.assign_coords(nu=("sample", [0.1, 0.2, 0.3]))
    found = forecast(saved(whole, tmp_path / "a.nc"), options=["--start", 4, "--trajectories", "1:"])
    assert_goes_on(found, whole.isel(sample=[1, 2]), "time", 4)


def test_monthly_means_keep_to_the_middles_of_their_months(forecast, tmp_path):
    starts = xarray.date_range("2019-10-01", periods=10, freq="MS")
    whole = plane(frames=9).assign_coords(time=starts[:-1] + (starts[1:] - starts[:-1]) / 2)
    assert_goes_on(forecast(saved(whole.isel(time=slice(6)), tmp_path / "a.nc")), whole, "time", 6)


def test_dates_that_are_integers_stay_so(forecast, tmp_path):
    dates = [20200701, 20200801, 20200901, 20201001, 20201101, 20201201, 20210101, 20210201]
    whole = plane(frames=8).assign_coords(time=dates).rename(time="date")
    assert_goes_on(forecast(saved(whole.isel(date=slice(5)), tmp_path / "a.nc")), whole, "date", 5)


def test_a_lead_goes_on_with_the_valid_time_from_each_start(forecast, tmp_path):
    whole = plane(frames=8, samples=2).rename(time="step", sample="time")
    starts = ("time", xarray.date_range("2021-03-01", periods=2), {"standard_name": "forecast_reference_time"})
    whole = whole.assign_coords(time=starts, step=np.arange(8) * np.timedelta64(6, "h").astype("m8[ns]"))
    whole = whole.assign_coords(valid_time=whole.time.drop_attrs() + whole.step)
    found = forecast(saved(whole.isel(step=slice(5)), tmp_path / "a.nc"), decode_timedelta=True)
    assert_goes_on(found, whole, "step", 5)


def test_an_end_point_that_repeats_the_first_is_put_back(forecast, tmp_path):
    x = np.linspace(0, 2 * np.pi, 17)
    whole = xarray.Dataset({"u": (("t", "x"), np.sin(x + np.arange(8)[:, None]))}, {"t": np.arange(8), "x": x})
    assert_goes_on(forecast(saved(whole.isel(t=slice(5)), tmp_path / "a.nc")), whole, "t", 5)


def test_a_part_of_a_file_keeps_the_files_names(forecast, tmp_path):
    whole = plane(frames=8, u="m", v="m").isel(y=slice(None, None, -1))
    reading = ["--fields", "height=v", "--region", "x=0.2:0.6,y=0.5:"]
    found = forecast(saved(whole.isel(time=slice(5)), tmp_path / "a.nc"), reading=reading, decode_times=False)
    assert list(found.data_vars) == ["v", "v_error", "good_for"]
    assert_goes_on(found, whole[["v"]].isel(x=[1, 2, 3], y=[0, 1, 2]), "time", 5)


def test_each_of_several_files_is_a_sample_with_its_own_start(forecast, tmp_path):
    runs = [plane().assign_coords(time=("time", start + np.arange(6.0), HOURS), nu=start) for start in (10.0, 50.0)]
    found = forecast(*(saved(run, tmp_path / f"{n}.nc") for n, run in enumerate(runs)), decode_times=False)
    assert found.u.dims == ("sample", "time", "x", "y")
    assert [found[name].values.tolist() for name in ("time", "first_time", "nu")] == [[16, 17, 18], [16, 56], [10, 50]]


@pytest.mark.parametrize("out", ["forecast.zarr", "forecast.nc"])
def test_only_an_earlier_forecast_is_replaced(forecast, tmp_path, capsys, out):
    source = saved(plane().assign_attrs(source="a solver"), tmp_path / f"a{out[8:]}")
    assert forecast(source, out=out).identical(forecast(source, out=out))
    assert main(["predict", *map(str, [tmp_path / "model", source, "--steps", 1, "--out", source])]) == 1
    assert "is an input" in capsys.readouterr().err and opened(source).sizes["time"] == 6


def test_files_of_different_levels_give_a_variable_for_each(forecast, tmp_path):
    runs = {500: plane(), 850: 2 * plane()}
    files = [saved(run.assign_coords(level=level), tmp_path / f"{level}.nc") for level, run in runs.items()]
    found = forecast(*files)
    assert "level" not in found.coords
    for level, run in runs.items():
        assert_allclose(found[f"u_{level}"][0], run.u[-1], atol=1e-5)


def test_a_forecast_from_one_lead_is_not_dated_twice(forecast, imported, tmp_path):
    found = forecast(
        saved(plane().assign_coords(lead_time=((), 12, {"units": "hours"})), tmp_path / "a.nc"), decode_cf=False
    )
    assert_array_equal(found.time, [3, 3.5, 4])
    assert_array_equal(imported(tmp_path / "forecast.nc", *WHOLE)[0].times, [15, 15.5, 16])


def test_members_and_starts_keep_their_labels(forecast, tmp_path):
    run = plane(step=6, time_attrs={"units": "hours"}).rename(time="step")
    starts = xarray.DataArray([1.0, 2], {"time": ("time", [0, 12], HOURS)})
    source = run * starts * xarray.DataArray([1.0, 3, 5], {"number": [0, 1, 2]})
    found = forecast(saved(source, tmp_path / "a.nc"), decode_cf=False)
    (along,) = found.number.dims
    for at in range(6):
        one = found.isel({along: at})
        assert_allclose(one.u.isel(step=0), source.u.sel(number=int(one.number), time=int(one.time))[-1], atol=1e-4)
