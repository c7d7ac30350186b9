"""Each message has a mean that says which it is, and a pattern that says where each of its points lies."""

import itertools
import re

import cachetools
import eccodes
import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal

from data_tools.importers import labelled
from launchers.cli import main
from opmix import Mesh, Sphere, import_dataset, open_dataset
from tests.support.grib import (
    LAMBERT,
    LATITUDES,
    LONGITUDES,
    SCANNING,
    encoded,
    keys_of,
    message,
    pattern,
    rectangle,
    scanned,
    written,
)
from tests.support.importing import WHOLE, stacked
from tests.support.labelled import opened
from tests.support.models import save, untrained

SCANNINGS = list(itertools.product((0, 1), repeat=4))
MEMBER = {"productDefinitionTemplateNumber": 1}
NAN = np.nan


def rain(mean, begin, end, **keys):
    return message(mean, productDefinitionTemplateNumber=8, paramId=228228, stepRange=f"{begin}-{end}", **keys)


def on_level(mean, level, kind="isobaricInhPa", **keys):
    return message(mean, **{"shortName": "t", "typeOfLevel": kind, "level": level} | keys)


def series(count=3, **keys):
    return [message(step, step=step, **keys) for step in range(count)]


def means(dataset, group="fields"):
    """By each field's name, the means of its messages as (trajectory, time). All must have the pattern."""
    rest = stacked(dataset, group) - pattern()
    assert_allclose(rest, np.broadcast_to(rest[..., :1, :1], rest.shape), atol=2e-4)
    names = getattr(dataset.description, group)
    return dict(zip(names, np.moveaxis(rest[..., 0, 0].round(2), -1, 0).tolist(), strict=True))


@pytest.fixture
def read(imported, tmp_path):
    return lambda messages, *options: imported(written(tmp_path / "weather", messages), *WHOLE, *options)


@pytest.fixture
def refusal(imported, tmp_path):
    return lambda messages, *options: imported.refusal(written(tmp_path / "weather", messages), *WHOLE, *options)


@pytest.mark.parametrize("edition", [1, 2])
@pytest.mark.parametrize("times", [[{"dataTime": 600 * n} for n in range(3)], [{"step": 6 * n} for n in range(3)]])
def test_analyses_or_one_forecast(read, imported, tmp_path, edition, times):
    names = {"2t": 10, "msl": 20}
    dataset = read(message(names[n] + at, edition, shortName=n, **keys) for n in names for at, keys in enumerate(times))
    assert means(dataset) == {"t2m": [[10, 11, 12]], "msl": [[20, 21, 22]]}
    assert dataset.description.units.items() >= {"t2m": "K", "msl": "Pa"}.items()
    assert dataset.description.time_units == "seconds since 1970-01-01"
    assert_array_equal(dataset[0].times, 1577836800 + 21600 * np.arange(3))
    assert sorted(tmp_path.iterdir()) == [imported.out, tmp_path / "weather"]


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 40))])
def test_any_order_scanning_and_split_into_files_gives_the_same_dataset(imported, tmp_path, seed):
    random = np.random.default_rng(seed)
    members, starts = range(random.integers(1, 3)), range(random.integers(1, 3))
    are_forecasts = len(starts) > 1 or random.random() < 0.5
    apart = random.random(5) < 0.5
    files = {}
    for place in random.permutation(list(itertools.product(members, starts, range(3), (0, 1), (0, 1)))).tolist():
        member, start, step, variable, level = place
        when = {"dataTime": 100 * start, "step": step} if are_forecasts else {"dataTime": 100 * step}
        keys = (
            MEMBER | when | {"number": member, "shortName": "tu"[variable], "scanning": SCANNINGS[random.integers(16)]}
        )
        mean = np.ravel_multi_index(place, (2, 2, 3, 2, 2))
        files.setdefault(str(np.array(place)[apart]), []).append(on_level(mean, (500, 850)[level], **keys))
    for name, messages in zip(
        random.permutation(list("abcdefgh" + "ijklmnopqrstuvwxyz") * 2), files.items(), strict=False
    ):
        written(tmp_path / "in" / f"{name}{messages[0]}.grib", messages[1])
    found = means(imported(tmp_path / "in", *WHOLE))
    truth = np.arange(48).reshape(2, 2, 3, 4)[: len(members), : len(starts)].reshape(-1, 3, 4)
    names = ["t_500", "t_850", "u_500", "u_850"]
    assert {name: sorted(own) for name, own in found.items()} == {
        n: truth[..., at].tolist() for at, n in enumerate(names)
    }


def test_the_writer_of_these_tests_agrees_with_eccodes():
    for scanning in [one for one in SCANNINGS if not one[3]]:
        latitudes, longitudes, values = keys_of(message(0, 2, scanning), "latitudes", "longitudes", "values")
        assert_allclose(values, (latitudes - 40) / 4 + longitudes % 360 / 1024, atol=1e-5)


@pytest.mark.parametrize("edition", [1, 2])
def test_each_message_has_its_own_scanning(read, edition):
    scannings = [one for one in SCANNINGS[::-1] if edition == 2 or not one[3]]
    dataset = read(message(step, edition, one, step=step) for step, one in enumerate(scannings))
    assert means(dataset) == {"t2m": [list(range(len(scannings)))]}
    assert_allclose(dataset.description.domain.axes[1].origin, -2.5)


def test_a_global_grid_may_begin_at_another_meridian(read):
    latitudes, longitudes = np.linspace(-90, 90, 5), np.arange(0.0, 360, 45)
    dataset = read(message(0, axes=(latitudes, longitudes - 180 * step), step=step) for step in range(2))
    assert isinstance(dataset.description.domain, Sphere)
    assert_allclose(dataset[0].fields[:, 0], [pattern(latitudes, longitudes)[::-1]] * 2, atol=1e-4)


def test_a_grid_that_moves_is_refused_and_a_variable_on_another_is_named(read, refusal, imported):
    south = (LATITUDES - 30, LONGITUDES)
    said = refusal([*series(), message(0, axes=south, step=3)])
    assert all(words in said for words in ("t2m", "grid", "latitude 40 to 42", "latitude 10 to 12"))
    both = [*series(), *series(2, axes=south, shortName="msl")]
    assert list(means(read(both))) == ["t2m"] and "left out: msl (--fields msl)" in imported.notes
    assert read(both, "--fields", "msl").description.fields == ("msl",)


PLANES = {
    "lambert": LAMBERT | {"DxInMetres": 1e5, "DyInMetres": 1e5},
    "polar": {"gridType": "polar_stereographic", "LaDInDegrees": 60, "DxInMetres": 1e5, "DyInMetres": 1e5},
    "mercator": {"gridType": "mercator", "LaDInDegrees": 50, "DiInMetres": 1e5, "DjInMetres": 1e5},
}


@pytest.mark.parametrize("projection", PLANES.values(), ids=PLANES)
def test_a_projected_grid_in_any_scanning(read, refusal, projection):
    def from_corner(latitude, longitude, scanning, step):
        grid = projection | {"Nx": 4, "Ny": 3} | dict(zip(SCANNING, scanning, strict=True))
        grid |= {"latitudeOfFirstGridPointInDegrees": latitude, "longitudeOfFirstGridPointInDegrees": longitude}
        return encoded("GRIB2", grid, scanned(step + pattern(), scanning), shortName="2t", step=step)

    latitudes, longitudes = keys_of(from_corner(50, 5, (0, 1, 0, 0), 0), "latitudes", "longitudes")
    corners = [3 * westwards + 8 * (not northwards) for westwards, northwards, *_ in SCANNINGS]
    messages = [from_corner(latitudes[at], longitudes[at], SCANNINGS[n], n) for n, at in enumerate(corners)]
    assert means(read(messages, "--periodic", "none")) == {"t2m": [list(range(16))]}
    assert "on another (" in refusal([*messages, from_corner(50, 5, (0, 0, 0, 0), 16)])


def test_a_rotated_grid_in_any_scanning_has_its_positions(read):
    pole = {"latitudeOfSouthernPoleInDegrees": -40, "longitudeOfSouthernPoleInDegrees": 10}
    messages = [
        encoded("rotated_ll_sfc_grib2", rectangle(one) | pole, scanned(n + pattern(), one), shortName="2t", step=n)
        for n, one in enumerate(SCANNINGS)
    ]
    dataset = read(messages, "--inputs", "latitude", "--periodic", "none")
    assert means(dataset) == {"t2m": [list(range(16))]}
    assert_allclose(dataset[0].static[0].ravel(), keys_of(messages[4], "latitudes")[0], atol=1e-5)


def test_a_reduced_gaussian_grid_is_a_mesh_and_spectral_fields_are_named(read, refusal, imported):
    handle = eccodes.codes_grib_new_from_samples("reduced_gg_pl_32_grib2")
    heights = np.sin(np.radians(eccodes.codes_get_array(handle, "latitudes")))
    spectral = eccodes.codes_get_message(eccodes.codes_grib_new_from_samples("sh_ml_grib2"))
    dataset = read([spectral, encoded("reduced_gg_pl_32_grib2", {}, heights, shortName="q")])
    assert isinstance(dataset.description.domain, Mesh) and "spherical harmonics, and left out: t" in imported.notes
    assert_allclose(dataset[0].fields[0, 0], dataset.description.domain.positions[:, 2], atol=1e-5)
    assert "t is stored as spherical harmonics" in refusal([spectral])


def test_an_unstructured_grid_takes_its_positions_from_further_files(imported, tmp_path):
    latitudes, longitudes = np.random.default_rng(0).uniform(40, 50, (2, 20))
    grid = {"gridDefinitionTemplateNumber": 101}
    frames = [encoded("GRIB2", grid, latitudes + step, shortName="2t", step=step) for step in range(3)]
    files = [written(tmp_path / "icon.grib2", frames)]
    assert "CLAT and CLON" in imported.refusal(*files, *WHOLE)
    for number, values in enumerate((latitudes, longitudes), 1):
        content = encoded("GRIB2", grid, values, parameterCategory=191, parameterNumber=number)
        files.append(written(tmp_path / f"position{number}.grib2", [content]))
    dataset = imported(*files, *WHOLE)
    assert_allclose(dataset.description.domain.positions, np.c_[longitudes, latitudes], atol=1e-4)
    assert_allclose(dataset[0].fields[:, 0], latitudes + np.arange(3)[:, None], atol=1e-4)


@pytest.mark.parametrize("edition", [1, 2])
def test_a_bitmap_masks_and_9999_does_not(read, edition):
    values = np.arange(9994.0, 10006).reshape(3, 4)
    values[0, 1] = NAN
    scanning = (1, 0, 1, 0)
    content = encoded(f"regular_ll_sfc_grib{edition}", rectangle(scanning), scanned(values, scanning), shortName="sp")
    assert_array_equal(read([content])[0].fields[0, 0], values)


def test_a_message_of_several_fields_and_junk_between_messages(read, refusal, imported, tmp_path):
    messages = []
    for step in range(3):
        several = eccodes.codes_grib_multi_new()
        for at, name in enumerate(("10u", "10v")):
            handle = eccodes.codes_new_from_message(message(10 * at + step, shortName=name, step=step))
            eccodes.codes_grib_multi_append(handle, 4, several)
        with (tmp_path / "one").open("wb") as file:
            eccodes.codes_grib_multi_write(several, file)
        messages += [b"\x01\r\r\nHTXA50 ECMF 010000\r\r\n" * 20, (tmp_path / "one").read_bytes(), b"\0" * 7]
    assert means(read(messages)) == {"u10": [[0, 1, 2]], "v10": [[10, 11, 12]]} and "damaged" not in imported.notes
    assert "cut short" in refusal([*messages, message(0)[:-30]])
    read([*messages, message(0)[1:]])
    assert "the rest of a damaged message" in imported.notes


def test_totals_since_the_start_beside_the_last_hours(imported, tmp_path):
    for end in range(1, 5):
        pair = [rain(1, end - 1, end), rain(end, 0, end)]
        written(tmp_path / f"in/f{end}", pair[:: 1 if end < 3 else -1])
    assert means(imported(tmp_path / "in", *WHOLE)) == {"tp_1h": [[1, 1, 1, 1]], "tp": [[1, 2, 3, 4]]}


def test_buckets_that_are_emptied_every_six_hours(read, imported):
    buckets = [rain(end - (end - 1) // 6 * 6, (end - 1) // 6 * 6, end) for end in (3, 6, 9, 12)]
    assert means(read(buckets)) == {"tp": [[3, 6, 3, 6]]} and "different lengths, 3h, 6h" in imported.notes
    totals = [rain(end, 0, end) for end in (3, 6, 9, 12)]
    assert means(read(buckets + totals)) == {"tp_bucket": [[3, 6, 3, 6]], "tp": [[3, 6, 9, 12]]}


def test_periods_of_two_kinds_are_not_one_series(read, refusal):
    messages = [*(rain(1, end - 1, end) for end in (1, 2, 3)), *(rain(end, 0, end) for end in (4, 5))]
    assert re.search("several kinds of period.*--fields tp_1h", refusal(messages))
    assert means(read(messages, "--fields", "tp_1h")) == {"tp_1h": [[1, 1, 1]]}


def layer(mean, top, bottom):
    keys = {"typeOfFirstFixedSurface": 106, "typeOfSecondFixedSurface": 106}
    for end, depth in (("First", top), ("Second", bottom)):
        keys |= {f"scaleFactorOf{end}FixedSurface": 2, f"scaledValueOf{end}FixedSurface": depth}
    return message(mean, shortName="t", **keys)


def derived(mean, template, **keys):
    return message(
        mean, productDefinitionTemplateNumber=template, discipline=0, parameterCategory=0, parameterNumber=0, **keys
    )


def above(mean, limit):
    return derived(mean, 5, probabilityType=1, scaleFactorOfUpperLimit=1, scaledValueOfUpperLimit=limit)


def in_pascals(mean, pressure):
    return derived(
        mean, 0, typeOfFirstFixedSurface=100, scaleFactorOfFirstFixedSurface=0, scaledValueOfFirstFixedSurface=pressure
    )


KINDS = {
    "t_850 t_500 t_hybrid_500 t_hybrid_501": lambda: [
        on_level(0, 850),
        on_level(1, 500),
        on_level(2, 500, "hybrid"),
        on_level(3, 501, "hybrid"),
    ],
    "t_0 t_0.1": lambda: [layer(0, 0, 10), layer(1, 10, 40)],
    "t_0_0.1 t_0_2": lambda: [layer(0, 0, 10), layer(1, 0, 200)],
    "t_1 t_1.5": lambda: [in_pascals(0, 100), in_pascals(1, 150)],
    "t_mean t_spread": lambda: [derived(0, 2, derivedForecast=0), derived(1, 2, derivedForecast=4)],
    "t_percentile10 t_percentile90": lambda: [derived(0, 6, percentileValue=10), derived(1, 6, percentileValue=90)],
    "t_probability_above_0.5 t_probability_above_2": lambda: [above(0, 5), above(1, 20)],
    "unknown_0_0_250 unknown_0_0_251": lambda: [message(n, parameterNumber=250 + n) for n in range(2)],
    "tp_228 tp_228228": lambda: [message(0, 1, paramId=228, stepType="accum", stepRange="0-6"), rain(1, 0, 6)],
    "cfrzr cfrzr_avg": lambda: [
        message(0, parameterCategory=1, parameterNumber=34, step=6),
        message(
            1,
            productDefinitionTemplateNumber=8,
            parameterCategory=1,
            parameterNumber=34,
            stepType="avg",
            stepRange="0-6",
        ),
    ],
}


@pytest.mark.parametrize("names", KINDS)
def test_messages_of_one_name_are_told_apart(read, names):
    assert means(read(KINDS[names]())) == {name: [[at]] for at, name in enumerate(names.split())}


def test_a_series_that_changes_its_edition(read):
    assert means(read(message(n, 1 + n // 2, dataTime=100 * n) for n in range(4))) == {"t2m": [[0, 1, 2, 3]]}


def test_steps_in_minutes_and_in_months(read):
    dataset = read(message(n, stepUnits="m", step=30 * n) for n in range(4))
    assert means(dataset) == {"t2m": [[0, 1, 2, 3]]} and dataset.description.dt == 1800
    dataset = read(message(n, dataDate=20210101, indicatorOfUnitOfTimeRange=3, forecastTime=n) for n in range(3))
    assert_array_equal(dataset[0].times, np.arange("2021-01", "2021-04", dtype="M8[M]").astype("M8[s]").astype(int))


def test_copies_are_left_out_and_contradictions_refused(read, refusal, imported):
    assert means(read([*series(), message(1, step=1, scanning=(1, 1, 0, 0), bitsPerValue=12)])) == {"t2m": [[0, 1, 2]]}
    assert "1 message(s) of t2m repeat earlier ones with the same values" in imported.notes
    twice = [*series(), message(7, step=1, generatingProcessIdentifier=9)]
    assert re.search(
        "t2m comes twice for 2020-01-01 01:00.*generatingProcessIdentifier.*--drop-repeats", refusal(twice)
    )
    assert means(read(twice, "--drop-repeats")) == {"t2m": [[0, 1, 2]]}


@pytest.mark.parametrize("name", ["{run}/f{step}", "f{step}{run}"])
def test_files_with_other_values_at_the_same_times_are_other_runs(imported, tmp_path, name):
    for run, step in itertools.product(range(2), range(3)):
        content = message(10 * run * step + step, dataTime=100 * step)
        written(tmp_path / "in" / name.format(run="ab"[run], step=step), [content])
    assert means(imported(tmp_path / "in", *WHOLE)) == {"t2m": [[0, 1, 2], [0, 11, 22]]}


def test_files_that_lie_apart_in_time_or_name_their_split_stay_apart(imported, tmp_path):
    for name, day in (("train/a", 1), ("train/b", 9), ("test/c", 5)):
        written(tmp_path / "in" / name, [message(day + n, dataDate=20200100 + day, dataTime=100 * n) for n in range(3)])
    imported(tmp_path / "in", "--given-frames", 1)
    assert means(open_dataset(imported.out, "id")) == {"t2m": [[5, 6, 7]]}


def test_each_remedy_for_rain_that_lacks_step_0(read, refusal, imported):
    messages = [*series(4), *(rain(end, 0, end) for end in (1, 2, 3))]
    said = refusal(messages)
    assert all(words in said for words in ("tp at 2020-01-01 00:00", "--allow-missing", "--frames 1:", "--fields t2m"))
    assert_array_equal(means(read(messages, "--allow-missing"))["tp"], [[NAN, 1, 2, 3]])
    assert means(read(messages, "--frames", "1:")) == {"t2m": [[1, 2, 3]], "tp": [[1, 2, 3]]}
    assert means(read(messages, "--fields", "t2m")) == {"t2m": [[0, 1, 2, 3]]} and "left out: tp" in imported.notes


def test_a_field_with_a_longer_step(read, refusal):
    messages = [*series(5), *(message(step, shortName="msl", step=step) for step in (0, 2, 4))]
    assert "--frames 0::2" in refusal(messages)
    assert means(read(messages, "--frames", "0::2")) == {"t2m": [[0, 2, 4]], "msl": [[0, 2, 4]]}


def test_a_message_that_is_missing_from_an_ensemble(read, refusal):
    places = list(itertools.product(range(2), range(2), range(3)))
    messages = [message(10 * m + 5 * s + n, **MEMBER, number=m, dataTime=100 * s, step=n) for m, s, n in places]
    assert "t2m at 2020-01-01 03:00 of member 1, from the start at 2020-01-01 01:00" in refusal(messages[:-1])
    found = means(read(messages[:-1], "--allow-missing"))["t2m"]
    assert_array_equal(found, [[0, 1, 2], [5, 6, 7], [10, 11, 12], [15, 16, NAN]])


def test_a_reanalysis_has_its_accumulations_from_short_forecasts(read):
    hours = range(0, 24, 3)
    analyses = [message(hour, dataTime=100 * hour) for hour in hours]
    accumulations = []
    for hour in hours:
        date, start = (20191231, -6) if hour <= 6 else (20200101, 6 if hour <= 18 else 18)
        accumulations.append(rain(50 + hour, hour - start - 1, hour - start, dataDate=date, dataTime=start % 24 * 100))
    assert means(read(accumulations)) == {"tp": [[50 + hour for hour in hours]]}
    assert means(read(analyses + accumulations)) == {"t2m": [list(hours)], "tp": [[50 + hour for hour in hours]]}


def test_variables_with_no_time_in_common(read, refusal):
    messages = [*series(), *series(shortName="msl", dataDate=20210101)]
    assert re.search("t2m and msl have no time in common.*--fields t2m", refusal(messages))
    assert means(read(messages, "--fields", "t2m")) == {"t2m": [[0, 1, 2]]}


def test_fields_that_come_once_are_static(imported, tmp_path):
    for member in range(2):
        written(
            tmp_path / f"in/{member}", [message(10 * member + n, **MEMBER, number=member, step=n) for n in range(3)]
        )
    written(tmp_path / "in/constants", [message(7, 1, shortName="lsm", dataDate=19790101)])
    dataset = imported(tmp_path / "in", *WHOLE)
    assert means(dataset) == {"t2m": [[0, 1, 2], [10, 11, 12]]} and means(dataset, "static") == {"lsm": [7, 7]}


def test_an_input_is_taken_at_the_times_of_the_fields(read):
    messages = [*(message(n, step=n) for n in (2, 4, 6)), *series(8, shortName="msl")]
    assert means(read(messages, "--inputs", "msl"), "forcing") == {"msl": [[2, 4, 6]]}


def test_levels_that_do_not_fit_the_cache_together_are_read_one_by_one(read, monkeypatch):
    monkeypatch.setattr(labelled, "_blocks", cachetools.LRUCache(1))
    messages = [on_level(10 * level + step, level, "hybrid", step=step) for level in (1, 2) for step in range(2)]
    assert means(read(messages)) == {"t_1": [[10, 11]], "t_2": [[20, 21]]}


def test_axes_can_make_levels_an_axis_of_space(read):
    messages = [on_level(10 * level + step, level, "hybrid", step=step) for level in range(3) for step in range(2)]
    dataset = read(messages, "--axes", "time,z,y,x", "--periodic", "none")
    assert_allclose(dataset[0].fields[1, 0], np.add.outer([1, 11, 21], pattern()), atol=1e-4)


def test_a_forecast_is_labelled_as_its_source(read, tmp_path):
    places = itertools.product(range(2), (500, 850), range(4))
    messages = [on_level(level + 10 * m + n, level, **MEMBER, number=m, step=n) for m, level, n in places]
    read(messages + [message(n, **MEMBER, number=m, step=n) for m in range(2) for n in range(4)], "--given-frames", 2)
    save(untrained(tmp_path, families=["out"]), tmp_path / "model")
    arguments = [tmp_path / "model", tmp_path / "weather", "--steps", 2, "--out", tmp_path / "forecast.nc"]
    assert main(["predict", *map(str, arguments)]) == 0
    forecast = opened(tmp_path / "forecast.nc")
    assert forecast.t.dims == ("number", "step", "isobaricInhPa", "latitude", "longitude")
    assert_array_equal(forecast.valid_time, np.arange("2020-01-01T04", "2020-01-01T06", dtype="M8[h]"))
    last = forecast.t.sel(number=1, isobaricInhPa=500, latitude=LATITUDES, longitude=LONGITUDES)
    assert_allclose(last, [513 + pattern()] * 2, atol=1e-3)  # an untrained model repeats the last frame


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_plain_file_gives_what_its_xarray_from_cfgrib_gives(imported, tmp_path):
    axes = LATITUDES, np.arange(4.0)
    levels = {"shortName": "t", "typeOfLevel": "isobaricInhPa"}
    cases = itertools.product((0, 6, 12), (850, 500))
    path = written(tmp_path / "a.grib", [message(s + at, axes=axes, **levels, level=at, step=s) for s, at in cases])
    import_dataset(xarray.open_dataset(path, engine="cfgrib", indexpath=""), tmp_path / "theirs", split="train=1")
    ours, theirs = imported(path, *WHOLE), open_dataset(tmp_path / "theirs")
    assert (ours.description.fields, ours.description.domain) == (theirs.description.fields, theirs.description.domain)
    assert_array_equal(stacked(ours), stacked(theirs))
