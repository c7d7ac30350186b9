"""The one rule that judges boundaries, on solutions whose boundaries are known."""

import numpy as np
import pytest

from data_tools.geometry.boundaries import Ends, judged_boundary

T = np.arange(10)[:, None]
SOLUTIONS = {
    "periodic": lambda x, k, phase: np.sin(2 * np.pi * k * (x - 0.02 * T) + phase),
    "zero_value": lambda x, k, phase: np.sin(np.pi * k * x) * np.cos(0.1 * k * T + phase) + x,
    "open": lambda x, k, phase: np.cos(np.pi * k * x) * np.cos(0.1 * k * T + phase),
}


@pytest.mark.parametrize("boundary", SOLUTIONS)
@pytest.mark.parametrize("size", [32, 200])
@pytest.mark.parametrize("has_end_points", [False, True])
def test_the_boundary_of_a_solution_is_found_in_any_units(boundary, size, has_end_points):
    x = np.linspace(0, 1, size) if has_end_points else (np.arange(size) + 0.5) / size
    random = np.random.default_rng(size)
    for _ in range(10):
        values = sum(SOLUTIONS[boundary](x, k, random.uniform(0, 6)) / k for k in range(1, 6))
        for stored in (values, 1e-8 * values, (280 + 10 * values).astype(np.float32)):
            assert judged_boundary([Ends(stored[None])]) == boundary


def test_noise_and_gaps_do_not_hide_a_period():
    random = np.random.default_rng(0)
    found = []
    for _ in range(100):
        values = SOLUTIONS["periodic"](np.arange(64) / 64, 2, random.uniform(0, 6)) + random.normal(0, 0.1, (10, 64))
        found.append(judged_boundary([Ends(np.where(random.random((10, 64)) < 0.05, np.nan, values)[None])]))
    assert found.count("periodic") >= 95


def test_ends_that_are_missing_show_no_period():
    values = np.random.default_rng(0).standard_normal((1, 4, 20, 20))
    bordered = np.pad(values, [(0, 0), (0, 0), (0, 0), (2, 3)], constant_values=np.nan)
    values[..., :10, 0] = values[..., 10:, -1] = np.nan  # no line has both its ends
    for ends in (Ends(bordered), Ends(values)):
        assert judged_boundary([ends]) == "open" and not ends.repeat


def test_a_tail_that_reaches_no_end_is_no_wall():
    pulse = np.exp(-(((np.arange(64) - 20 - T) / 3) ** 2))
    assert judged_boundary([Ends(pulse[None])], may_wrap=False) == "open"
