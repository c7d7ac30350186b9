"""The climatology, against the cycles that a record was made of."""

import tracemalloc

import numpy as np
import pytest
from scipy.signal import lfilter

import opmix
from data_tools.dates import phases_of
from data_tools.loading import climatology
from data_tools.loading.climatology import Climatology, cycles_of, misses_the_seasons

UNITS, CALENDAR = "days since 2000-01-01", "360_day"
POINTS = 60


def cycles_at(days, points=POINTS):
    """A year with two harmonics, and a day that is stronger in summer. Daily frames see one hour of it."""
    year, day = 2 * np.pi * days[:, None] / 360, 2 * np.pi * days[:, None]
    first, second, third = np.random.default_rng(1).standard_normal((3, points))
    return 280 + 5 * first * np.sin(year + 1) + second * np.cos(2 * year) + third * np.cos(day) * (2 + np.cos(year))


def weather(frames, memory=0.0, seed=0):
    noise = np.random.default_rng(seed).standard_normal((frames, POINTS))
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, axis=0)


def stored(folder, values, dt):
    about = {"domain": opmix.Grid((opmix.Axis("x", values.shape[1]),)), "time_units": UNITS, "calendar": CALENDAR}
    splits = {"train": [opmix.Trajectory(values[:, None])]}
    opmix.write_dataset(folder / "d", splits, family="d", fields=["t"], dt=dt, allow_missing=True, **about)
    return opmix.open_dataset(folder / "d")


def errors_of(train, days):
    found = Climatology.of(train, cycles_of(train, for_scores=True))
    return found.at(phases_of(days, UNITS, CALENDAR))[:, 0] - cycles_at(days)


def test_cycles_with_no_weather_are_found_exactly(tmp_path):
    days = np.arange(0, 800, 0.25)
    assert np.abs(errors_of(stored(tmp_path, cycles_at(days), 0.25), days + 800)).max() < 1e-3


def test_every_frame_counts_however_few_fit_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(climatology, "_VALUES_AT_ONCE", 1)
    values = 280 + weather(200)
    values[::3, :5] = values[:, 5] = np.nan
    found = Climatology.of(stored(tmp_path, values, 1.0), []).at(np.zeros(2))[0]
    np.testing.assert_allclose(found, np.ma.masked_invalid(values).mean(0).filled(np.nan), atol=1e-4)


def test_a_forecast_with_no_skill_has_no_correlation(tmp_path, monkeypatch):
    monkeypatch.setattr(climatology, "_VALUES_AT_ONCE", 50 * POINTS)
    days = np.arange(0, 3 * 360, 0.25)
    errors = errors_of(stored(tmp_path, cycles_at(days) + weather(len(days)), 0.25), days)
    forecast, truth = (weather(len(days), seed=seed) - errors for seed in (1, 2))
    assert abs(np.mean(forecast * truth) / (forecast.std() * truth.std())) < 0.01


@pytest.mark.parametrize(("years", "dt", "memory", "most"), [(4, 30.0, 0.0, 0.13), (2, 1.0, 0.8, 0.09)])
def test_a_short_record_keeps_only_the_harmonics_that_it_shows(tmp_path, years, dt, memory, most):
    """Five harmonics are signal. Least squares for all would err by 12 / 48, and by 13 × 9 / 720."""
    days = np.arange(0, years * 360, dt)
    train = stored(tmp_path, cycles_at(days) + weather(len(days), memory), dt)
    assert np.square(errors_of(train, days)).mean() < most


def test_missing_values_are_left_out_though_they_favour_a_season(tmp_path):
    days = np.arange(0, 3 * 360, 1.0)
    values = cycles_at(days)
    values[np.random.default_rng(0).random(values.shape) < np.where(days % 360 < 180, 0.7, 0.1)[:, None]] = np.nan
    values[:, 0] = np.nan
    errors = errors_of(stored(tmp_path, values, 1.0), days)
    assert np.isnan(errors[:, 0]).all() and np.abs(errors[:, 1:]).max() < 0.1


def test_a_season_that_is_never_seen_gets_no_wild_values(tmp_path):
    days = np.arange(0, 4 * 360, 1.0)
    values = cycles_at(days) + weather(len(days), 0.8)
    values[days % 360 < 120, ::2] = np.nan
    assert np.abs(errors_of(stored(tmp_path, values, 1.0), days)).max() < 2.5


def test_anomalies_fade_as_they_were_made_to(tmp_path, monkeypatch):
    monkeypatch.setattr(climatology, "_VALUES_AT_ONCE", 20 * POINTS)
    days = np.arange(0, 4 * 360, 1.0)
    train = stored(tmp_path, cycles_at(days) + weather(len(days), 0.6), 1.0)
    spread, memory, residual = Climatology.of(train, ["year"]).persistence(train)
    np.testing.assert_allclose([spread[0], memory.mean(), residual[0]], [1, 0.6, 0.8], atol=0.02)


def test_memory_does_not_grow_with_the_record(tmp_path, monkeypatch):
    monkeypatch.setattr(climatology, "_VALUES_AT_ONCE", 2**15)
    peaks = []
    for years in (2, 8):
        train = stored(tmp_path / str(years), cycles_at(np.arange(0, years * 360, 1.0), 1000), 1.0)
        tracemalloc.start()
        Climatology.of(train, ["year"])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize(("days", "cycles", "misses"), [(10, [], False), (200, [], True), (400, ["year"], False)])
def test_scores_allow_for_the_seasons_once_a_year_is_seen(tmp_path, days, cycles, misses):
    train = stored(tmp_path, weather(days), 1.0)
    assert (cycles_of(train, for_scores=True), misses_the_seasons(train), cycles_of(train)) == (cycles, misses, [])
