"""The mean and the dominant frequency, against series that are made of known waves."""

import math

import numpy as np
import pytest

from data_tools.series import dominant_frequency, mean_of


@pytest.mark.parametrize(("periods", "count"), [(1.6, 30), (2.3, 30), (3.5, 30), (7.4, 30), (12.2, 400)])
@pytest.mark.parametrize("phase", [0.0, 1.0, 2.5])
def test_a_few_periods_with_a_harmonic_and_noise_give_both_to_a_hundredth(periods, count, phase):
    times = 1e6 + np.linspace(0, 7, count)
    angles = 2 * np.pi * periods / 7 * (times - 1e6) + phase
    values = 3 + np.sin(angles) + 0.3 * np.cos(2 * angles) + np.random.default_rng(0).normal(0, 0.01, count)
    assert dominant_frequency(values, times) == pytest.approx(periods / 7, rel=0.01)
    assert mean_of(values, times) == pytest.approx(3, abs=0.01)


def test_uneven_times_gaps_and_a_drift_do_not_move_the_frequency():
    times = np.sort(np.random.default_rng(1).uniform(0, 10, 80))
    values = np.sin(2 * np.pi * 0.37 * times) + 0.5 * times
    values[20:26] = np.nan
    assert dominant_frequency(values, times) == pytest.approx(0.37, rel=1e-3)


@pytest.mark.parametrize("values", [np.ones(40), np.arange(40.0), np.exp(-np.arange(40) / 15), [1, 2, 1], []])
def test_a_series_that_does_not_oscillate_has_no_frequency_and_its_plain_mean(values):
    assert math.isnan(dominant_frequency(values))
    assert mean_of(values) == pytest.approx(np.mean(values) if len(values) else math.nan, nan_ok=True)
