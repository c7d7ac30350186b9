"""`Forecaster.settle`, on models whose long runs are known."""

import math

import numpy as np
import pytest

import opmix
from framework.inference.designs.moving import moved_to
from framework.inference.designs.settling import TOLERANCE
from framework.inference.designs.statistics import change_of, statistics_of
from framework.models.starts import starts_of
from tests.support.models import randomised
from tests.support.oscillator import GRID, block, save_oscillator, write_oscillations

NEW = {"radius": 1.7, "speed": 0.9}


def warned(result):
    return {notice.kind: notice.text for notice in result.notices if notice.is_warning}


def test_a_new_design_settles_on_its_own_cycle(oscillator):
    result = oscillator.settle(NEW, solid=block(3, 5), probes={"far": [3.5, 1]})
    assert result.settled and not warned(result)
    assert result.statistics["lift"] == pytest.approx((3, 2 * 1.7, 0.9 / (2 * math.pi)), rel=0.01)
    assert result.statistics["far_b"] == pytest.approx((0, 1.7, 0.9 / (2 * math.pi)), rel=0.005, abs=0.005)
    assert (np.isnan(result.frames) == block(3, 5)).all()
    assert "radius = 2, speed = 1" in result.notices[0].text


def test_a_slow_approach_is_run_for_longer_or_is_said_not_to_have_settled(tmp_path):
    train = write_oscillations(tmp_path / "data", has_solid=False)
    model = opmix.load(save_oscillator(tmp_path / "model", train, pull=0.005), trust=True)
    short, long = (model.settle(NEW, steps=steps, tolerance=0.02) for steps in (160, 2000))
    assert not short.settled and "not settled in 160 frames" in warned(short)["unsettled"]
    assert long.settled and 160 < len(long.times) < 2000
    assert list(long.statistics) == ["a", "b"] and long.statistics["a"].amplitude == pytest.approx(1.7, rel=0.02)


def test_a_run_that_diverges_keeps_only_the_statistics_from_before(oscillator):
    oscillator.pull = -0.5
    result = oscillator.settle(NEW, solid=block(3, 5))
    assert not result.settled and "diverged" in warned(result) and np.isnan(result.statistics["lift"]).all()
    oscillator.pull = -0.04  # so a start 1% beyond the radius runs away after about 150 frames
    result = oscillator.settle({"radius": 1.98, "speed": 1}, solid=block(3, 4))
    assert not result.settled and "frames 33 to 64" in warned(result)["diverged"]
    assert result.statistics["lift"].frequency == pytest.approx(1 / (2 * math.pi), rel=0.01)


@pytest.mark.parametrize(
    ("params", "solid", "named"),
    [
        ({"radius": 1.5, "speed": 2}, block(3, 5), "speed is 2"),
        (NEW, block(3, 5, size=3), "share of the domain"),
        (NEW, block(3, 12), "centre in x"),
        (NEW, None, "gives no solid"),
    ],
)
def test_a_design_outside_the_training_range_is_warned_of(oscillator, params, solid, named):
    notices = oscillator.settle(params, solid=solid, steps=1).notices
    assert any(named in notice.text and notice.is_warning for notice in notices)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"params": {"radius": 1}}, "needs the parameter.s. speed"),
        ({"params": NEW | {"sped": 1}}, "Did you mean speed"),
        ({"params": {"radius": [1, 2], "speed": 1}}, "one number"),
        ({"params": NEW, "solid": block(3, 5).T}, "not in proportion"),
        ({"params": NEW, "solid": np.ones(GRID.shape)}, "fills the whole domain"),
        ({"params": NEW, "steps": 0}, "steps=0"),
        ({"params": NEW, "probes": {"far": [9, 9]}}, "lies outside"),
    ],
)
def test_a_bad_design_is_refused(oscillator, arguments, named):
    with pytest.raises(opmix.OpmixError, match=named):
        oscillator.settle(**arguments)


def test_a_network_with_forcing_goes_on_from_the_end_of_a_training_trajectory(toys):
    model, train = randomised(toys), opmix.open_dataset(toys / "box", "train")
    model.starts = starts_of({"box": train}, model.settings.window)
    known = train[4]
    result = model.settle(known.params, static=known.static, family="box", steps=3)
    inputs = {
        "params": known.params,
        "static": known.static[None],
        "forcing": known.forcing[None, [-2, -1, -1, -1, -1]],
    }
    expected = model.forecast(known.fields[None, -2:], 3, family="box", **inputs).frames[0]
    np.testing.assert_allclose(result.frames, expected.detach(), rtol=1e-5)
    assert "forcing" in warned(result)["missing_input"]


def test_the_flow_moves_with_its_body_and_stays_at_the_sides():
    grid = opmix.Grid([opmix.Axis("x", 60, 60, "inflow:outflow"), opmix.Axis("y", 30, 30)])
    x, y = grid.points()

    def flow(centre):
        distance = np.hypot(x - centre[0], (y - centre[1] + 15) % 30 - 15)
        return np.where(distance < 3, np.nan, np.exp(-distance / 3))[None, None], distance < 3

    (before, old), (after, new) = flow((20, 10)), flow((24, 29))
    moved = moved_to(before, old, new, grid)
    np.testing.assert_allclose(moved, after, atol=0.03)
    np.testing.assert_allclose(moved[0, 0, 0], np.roll(before[0, 0, 0], 19), rtol=1e-6)


@pytest.mark.parametrize(
    ("series", "has_settled"),
    [
        (lambda t: 300 + np.sin(0.4 * t), True),
        (lambda t: np.sin(0.12 * t), True),
        (lambda t: 2 + np.exp(-t / 8), True),
        (lambda t: 300 + t / 1000, False),
        (lambda t: 0.002 * np.exp(t / 60) * np.sin(0.4 * t), False),
        (lambda t: np.sin(t / 40), False),
    ],
)
def test_only_a_stationary_series_has_settled(series, has_settled):
    assert (change_of(series(np.arange(160)), spread=1) <= TOLERANCE) == has_settled


def test_an_oscillation_that_dies_out_has_no_frequency():
    t = np.arange(160)
    assert math.isnan(statistics_of(1 + np.exp(-t / 20) * np.sin(t), 1, spread=1).frequency)
