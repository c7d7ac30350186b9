"""`forecast - truth` in xarray keeps every frame and every point."""

import numpy as np
import pandas
import pytest
import xarray

import opmix
from launchers.cli import main
from tests.support.importing import WHOLE, noise, npz
from tests.support.labelled import opened, saved
from tests.support.models import save, untrained

GIVEN, STEPS = 12, 9
FRAMES = GIVEN + STEPS
COUNT = np.arange(FRAMES)


@pytest.fixture
def predict(imported, tmp_path):
    """Forecast from some sources, with a model of the data in `like`, or else in the first of them."""

    def run(*sources, options=(), like=None, out="forecast.nc"):
        imported(like or sources[0], *WHOLE, "--given-frames", 2)
        save(untrained(tmp_path, families=["out"]), tmp_path / "model")
        arguments = [tmp_path / "model", *sources, *options, "--steps", STEPS, "--out", tmp_path / out]
        assert main(["predict", *map(str, arguments)]) == 0
        return opened(tmp_path / out, decode_timedelta=True)

    return run


def dates(frequency, calendar="standard", shift="0s"):
    def draw(random):
        start = f"{random.integers(1850, 2100)}-{random.integers(1, 13):02d}-01"
        found = xarray.date_range(start, periods=FRAMES, freq=frequency, calendar=calendar)
        return found.as_unit("ns") + pandas.Timedelta(shift) if calendar == "standard" else found

    return draw


def counted(unit, dtype, origin="1970-01-01"):
    return {"units": f"{unit} since {origin}", "dtype": dtype}


def added_up(random, dtype):
    """With steps whose sums leave their multiples within the given frames. Otherwise nothing tells the two apart."""
    return np.cumsum(np.full(FRAMES, random.choice([0.1, 0.7]), dtype))


NANOSECONDS, DAYS = counted("nanoseconds", "i8"), counted("days", "f8", "1850-01-01")
CLOCKS = {
    "years in ns": (dates("YS"), NANOSECONDS),
    "ends of years in ns": (dates("YE"), NANOSECONDS),
    "every second year": (dates("2YS"), {}),
    "months in ns": (dates("MS", shift="12h"), NANOSECONDS),
    "hours in ns": (dates("7h"), NANOSECONDS),
    "tenths in ns": (dates("100ms"), NANOSECONDS),
    "odd ns": (dates("33333333ns", shift="123456789ns"), NANOSECONDS),
    "years in float seconds": (dates("YS"), counted("seconds", "f8")),
    "tenths in float seconds": (dates("100ms"), counted("seconds", "f8")),
    "milliseconds": (dates("40ms", shift="7ms"), {}),
    "hours in float days": (dates("h"), DAYS),
    "half past in float days": (dates("h", shift="30min"), DAYS),
    "minutes in float days": (dates("10min", shift="1s"), DAYS),
    "years in float days": (dates("YS"), DAYS),
    "hours in float32 days": (dates("8h"), counted("days", "f4", "1850-01-01")),
    "months in float32 hours": (dates("MS"), counted("hours", "f4", "1850-01-01")),
    "noleap years": (dates("YS", "noleap"), {}),
    "360-day hours": (dates("5h", "360_day"), DAYS),
    "julian years": (dates("YS", "julian"), counted("microseconds", "i8")),
    "leads": (lambda random: pandas.timedelta_range(0, periods=FRAMES, freq="100ms"), {}),
    "products": (lambda random: (random.integers(99) + COUNT) * 0.1, {}),
    "quotients": (lambda random: (random.integers(99) + COUNT) / 3, {}),
    "from a start": (lambda random: 1000.3 + COUNT * 0.01, {}),
    "linspace": (lambda random: np.linspace(0, 2 * np.pi, FRAMES), {}),
    "sums": (lambda random: added_up(random, "f8"), {}),
    "float32 sums": (lambda random: added_up(random, "f4"), {}),
    "float32 products": (lambda random: COUNT.astype("f4") * np.float32(0.1), {}),
    "float32 of products": (lambda random: ((random.integers(9999) + COUNT) * 0.1).astype("f4"), {}),
    "coarse float32": (lambda random: (20000 + COUNT * 0.1).astype("f4"), {}),
    "decimal years": (lambda random: 1980 + (COUNT + 0.5) / 12, {}),
}
QUICK = ("years in ns", "odd ns", "half past in float days", "float32 sums")
CASES = [
    pytest.param(clock, seed, marks=() if clock in QUICK and not seed else pytest.mark.slow)
    for clock in CLOCKS
    for seed in range(4)
]


def series(times):
    return xarray.Dataset({"u": (("time", "x"), noise(FRAMES, 6))}, {"time": times, "x": 0.3 + 0.1 * np.arange(6)})


@pytest.mark.parametrize(("clock", "seed"), CASES)
def test_a_forecast_has_the_times_of_the_truth(predict, tmp_path, clock, seed):
    random = np.random.default_rng([seed, list(CLOCKS).index(clock)])
    draw, encoding = CLOCKS[clock]
    whole = series(draw(random))
    suffix = ".zarr" if random.random() < 0.25 else ".nc"

    def written(name, frames):
        return saved(whole.isel(time=frames), tmp_path / f"{name}{suffix}", encoding={"time": encoding})

    truth, given = written("truth", slice(None)), written("given", slice(GIVEN))
    parts = [written("first", slice(4)), written("second", slice(4, GIVEN))]
    sources, options = [([given], []), (parts, []), ([truth], ["--start", GIVEN])][seed and random.integers(3)]
    found = predict(*sources, options=options, like=given)
    assert (found - opened(truth, decode_timedelta=True)).u.shape == (STEPS, 6)


@pytest.mark.parametrize("frequency", ["40ms", *(pytest.param(one, marks=pytest.mark.slow) for one in ("7h", "YS"))])
def test_files_that_each_count_from_their_own_frame_go_on_exactly(predict, tmp_path, frequency):
    whole = series(pandas.date_range("1991", periods=FRAMES, freq=frequency))
    frames = [saved(whole.isel(time=[at]), tmp_path / f"frames/{at}.nc") for at in range(GIVEN)]
    assert (predict(frames[0].parent) - whole).u.shape == (STEPS, 6)


@pytest.mark.parametrize("frequency", ["YS", "100ms"])
def test_a_forecast_from_a_table_has_its_dates(predict, tmp_path, frequency):
    table = pandas.DataFrame(
        {"u": noise(FRAMES)}, pandas.date_range("1991", periods=FRAMES, freq=frequency, name="time")
    )
    table[:GIVEN].to_csv(tmp_path / "given.csv")
    assert (predict(tmp_path / "given.csv") - table.to_xarray()).u.shape == (1, STEPS)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_forecast_from_plain_arrays_has_their_coordinates(predict, tmp_path, dtype):
    whole = series((0.1 * COUNT).astype(dtype))
    whole["x"] = whole.x.astype(dtype)
    given = whole.isel(time=slice(GIVEN), x=slice(None, None, -1))
    found = predict(npz(tmp_path / "given.npz", u=given.u.values, t=given.time.values, x=given.x.values))
    assert (found - whole).u.shape == (1, STEPS, 6)


def test_further_coordinates_along_time_go_on_exactly(predict, tmp_path):
    leads = pandas.timedelta_range(0, periods=FRAMES, freq="100ms")
    whole = series(pandas.Timestamp("2021-03-04") + leads)
    whole = whole.assign_coords(step=("time", leads), phase=("time", COUNT / 3), age=("time", 0.1 * COUNT))
    encoding = {"time": NANOSECONDS, "step": {"units": "nanoseconds"}}
    found = predict(saved(whole.isel(time=slice(GIVEN)), tmp_path / "given.nc", encoding=encoding))
    for name in ("time", "step", "phase", "age"):
        np.testing.assert_array_equal(found[name], whole[name][GIVEN:])


@pytest.mark.parametrize("clock", ["months in ns", "odd ns"])
def test_an_xarray_gives_the_forecast_of_its_file(predict, tmp_path, clock):
    draw, encoding = CLOCKS[clock]
    path = saved(
        series(draw(np.random.default_rng(0)))[{"time": slice(GIVEN)}], tmp_path / "a.nc", encoding={"time": encoding}
    )
    found = predict(path)
    forecast = opmix.load(tmp_path / "model").forecast(opened(path), STEPS)
    np.testing.assert_allclose(forecast.frames[0, :, 0].detach(), found.u, atol=1e-6)
    assert not {"time_step", "uneven"} & {notice.kind for notice in forecast.notices}


@pytest.mark.parametrize(
    ("axis", "labels", "out"),
    [("variable", ["u10m", "v10m", "t2m"], "forecast.nc"), ("component", ["x", "y", "z"], "forecast.h5")],
)
def test_labelled_fields_go_by_name_and_keep_their_labels(predict, tmp_path, axis, labels, out):
    values = noise(GIVEN, 3, 6) + 100 * np.arange(3)[:, None]
    whole = xarray.Dataset({"state": (("time", axis, "x"), values)}, {"time": COUNT[:GIVEN], axis: labels})
    turned = saved(whole.isel({axis: [2, 0, 1]}), tmp_path / "turned.nc")
    found = predict(turned, like=saved(whole, tmp_path / "trained.nc"), out=out)
    assert found[axis].values.tolist() == [labels[at] for at in (2, 0, 1)]
    np.testing.assert_allclose(found.state.sel({axis: labels})[0], values[-1], atol=1e-3)
