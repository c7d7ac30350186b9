"""opmix-base reads its equation from measured values, and says when a gap leaves it nothing to check."""

import numpy as np
import pytest
import torch

import opmix
from framework.inference.streaming import with_forcing_from
from opmix import UnfamiliarInputWarning
from tests.support.gaps import LINE, plume, with_gaps
from tests.support.models import problem_of
from tests.support.shared import drifting

FRAMES = 280 + drifting((64,), 15)


@pytest.fixture(scope="module")
def model():
    return opmix.load("opmix-base").requires_grad_(False)


@pytest.mark.parametrize("pattern", ["pixels", "dead pixels", "clouds"])
def test_a_tenth_of_the_pixels_may_be_lost(model, pattern):
    history = with_gaps(FRAMES[:10], pattern, np.random.default_rng(0))[None]
    errors = model.rollout(history, 5)[0].numpy() - FRAMES[10:]
    assert np.sqrt(np.nanmean(errors**2)) < 0.01 * (FRAMES[10:] - FRAMES[9]).std()
    assert model.self_check(history) < 0.01


def test_the_last_frame_does_not_help_to_forecast_itself(model):
    history = torch.from_numpy(with_gaps(FRAMES[:10], "pixels", np.random.default_rng(0)))[None]
    other = torch.cat([history[:, :-1], history[:, -1:] + 1], dim=1)
    first, second = (problem_of(model, some) for some in (history, other))
    assert (first.physical(first.frames[:-1]) - second.physical(second.frames[:-1])).abs().max() > 0.01
    earlier = [one.physical(one.without_last_frame().frames) for one in (first, second)]
    torch.testing.assert_close(*earlier, rtol=0, atol=1e-4)


@pytest.mark.parametrize("flaw", ["last lost", "last repeated", "one frame"])
def test_a_self_check_with_nothing_to_test_is_nan_and_warns(model, flaw):
    history = FRAMES[None, :10].copy()
    history[:, slice(9) if flaw == "one frame" else 9] = history[:, 8] if flaw == "last repeated" else np.nan
    assert model.self_check(history).isnan().all()
    with pytest.warns(UnfamiliarInputWarning, match="this history, the model cannot check itself"):
        model.rollout(history, 1)


def test_gaps_in_the_inputs_are_filled_alike_when_they_are_held_and_when_they_are_streamed(model):
    random = np.random.default_rng(1)
    exact = {"fields": plume(random), "static": 50 + plume(random)[-1], "forcing": 300 + plume(random, 16)[8:]}
    given = {name: with_gaps(values, "pixels", np.random.default_rng(2))[None] for name, values in exact.items()}
    problem = problem_of(model, given["fields"][:, :3], 5, given["static"], given["forcing"], LINE)
    streamed = with_forcing_from(problem, 8, lambda start, stop: given["forcing"][:, start:stop])
    assert problem.view.static.restore(problem.static).flatten() == pytest.approx(exact["static"].flatten(), abs=0.02)
    for one in (problem, streamed):
        assert one.view.forcing.restore(one.forcing).flatten() == pytest.approx(exact["forcing"].flatten(), abs=0.02)
