"""opmix-base reads its equation from measured values, and says when a gap leaves it nothing to check."""

import numpy as np
import pytest
import torch

import opmix
from framework.inference.any_family import description_of, unscaled_spec
from framework.inference.arguments import problem_of
from framework.inference.streaming import with_forcing_from
from framework.models.settings import FamilySpec
from opmix import UnfamiliarInputWarning
from tests.support.gaps import LINE, plume, with_gaps, write_with_gaps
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
    view = model.view_of(unscaled_spec(description_of(history, None, None, None, None)))
    other = torch.cat([history[:, :-1], history[:, -1:] + 1], dim=1)
    first, second = (problem_of(view, some, 1, None, None, None, None) for some in (history, other))
    assert not torch.equal(first.frames[:-1], second.frames[:-1])
    assert torch.equal(first.without_last_frame().frames, second.without_last_frame().frames)


@pytest.mark.parametrize("flaw", ["last lost", "last repeated", "one frame"])
def test_a_self_check_with_nothing_to_test_is_nan_and_warns(model, flaw):
    history = FRAMES[None, :10].copy()
    history[:, slice(9) if flaw == "one frame" else 9] = history[:, 8] if flaw == "last repeated" else np.nan
    assert model.self_check(history).isnan().all()
    with pytest.warns(UnfamiliarInputWarning, match="1 of 1 histories, the model cannot check itself"):
        model.rollout(history, 1)


def test_gaps_in_the_inputs_are_filled_alike_in_rollout_and_in_evaluation(model, tmp_path):
    def solve(random):
        return {"fields": plume(random), "static": 50 + plume(random)[-1], "forcing": 300 + plume(random, 16)[8:]}

    dataset = opmix.open_dataset(write_with_gaps(tmp_path / "d", solve, "pixels", static=["s"], forcing=["f"]))
    exact = solve(np.random.default_rng(1))
    given = {name: with_gaps(values, "pixels", np.random.default_rng(2))[None] for name, values in exact.items()}
    history, static, forcing = (torch.from_numpy(values).float() for values in given.values())
    for spec in (unscaled_spec(dataset.description), FamilySpec.of(dataset.manifest)):
        view = model.view_of(spec)
        problem = problem_of(view, history[:, :3], 5, None, static, forcing, LINE)
        streamed = with_forcing_from(problem, 8, lambda start, stop: given["forcing"][:, start:stop])
        assert view.static.restore(problem.static).flatten() == pytest.approx(exact["static"].flatten(), abs=0.02)
        for one in (problem, streamed):
            assert view.forcing.restore(one.forcing).flatten() == pytest.approx(exact["forcing"].flatten(), abs=0.02)
