"""The zero-shot mixture, with its real experts."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import opmix
from data_tools.errors import OpmixError
from framework.inference import streaming
from framework.models.problem import Supervision
from framework.models.zero_shot import model as zero_shot
from opmix import Axis, Grid, Mesh, Sphere
from tests.support.fusing import zero_shot_model
from tests.support.shared import drifting, over_persistence, problem_of_history, shared_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
GIVEN = 8
LINE = Grid([Axis("x", 24)])
BRIEF = 0.01  # an effort


@pytest.fixture(scope="module")
def model(toys):
    return zero_shot_model(toys)


@pytest.fixture
def no_search(monkeypatch):
    monkeypatch.setattr(zero_shot.EquationExpert, "applies", lambda problem: False)


@pytest.fixture(scope="module")
def noisy():
    """Two samples on which several experts have shares."""
    frames = np.stack([drifting((24,), GIVEN + 4, seed, speed=0.02) for seed in range(2)])
    return torch.from_numpy(frames + 0.1 * np.random.default_rng(0).standard_normal(frames.shape, np.float32))


def test_it_is_the_network_alone_at_no_effort_in_training_and_with_two_frames(toys, model, noisy):
    shared = shared_model(toys, stir=0.02).requires_grad_(False)
    problem = problem_of_history(model, noisy[:, :GIVEN], LINE)
    lesson = Supervision(problem.frames[:2], [0, 1], 0.0)
    cases = [(model, replace(problem, effort=0)), (model, replace(problem, lesson=lesson))]
    cases += [(zero_shot_model(toys).train(), problem), (model, problem_of_history(model, noisy[:, :2], LINE))]
    for mixture, posed in cases:
        assert torch.equal(mixture(posed, 2).frames, shared(posed, 2).frames)


def test_a_frame_is_the_sum_of_the_experts_forecasts_by_their_shares(model, noisy, no_search):
    problem = problem_of_history(model, noisy[:, :GIVEN], LINE)
    fusions = []
    frames = model(replace(problem, on_fusion=lambda step, fusion: fusions.append(fusion)), 3).frames
    own = model.expert_forecasts(problem, 3)
    assert sum(share.min() > 0.01 for share in fusions[-1].shares.values()) > 1
    torch.testing.assert_close(frames[-1], sum(share * own[name][-1] for name, share in fusions[-1].shares.items()))
    assert torch.equal(model(problem, 2).frames, frames[:2])


def test_the_equation_carries_a_forecast_that_the_network_cannot_make(model):
    x, time = np.arange(48) * 2 * np.pi / 48, 0.15 * np.arange(GIVEN + 10)[:, None]
    first, second = (size * np.exp(-0.3 * k**2 * time) for k, size in ((1, 0.6), (2, 0.2)))
    heat = 1 + first * np.cos(x) + second * np.sin(2 * x)  # by Cole and Hopf, Burgers' equation follows
    velocity = -0.6 * (2 * second * np.cos(2 * x) - first * np.sin(x)) / heat
    frames = torch.from_numpy(velocity[None, :, None]).float()
    problem = problem_of_history(model, frames[:, :GIVEN], Grid([Axis("x", 48)]))
    fusions = []
    forecast = model(replace(problem, on_fusion=lambda step, fusion: fusions.append(fusion)), 10).frames
    assert over_persistence(problem.physical(forecast), frames, GIVEN) < 2e-3
    assert fusions[-1].shares["equation"] > 0.9 and len(fusions[-1].equations[0]) == 1


def test_a_rollout_is_differentiable_in_its_history(model, noisy, no_search):
    history = noisy[:, :GIVEN].clone().requires_grad_()
    model.rollout(history, 2, domain=LINE)[0].sum().backward()
    assert history.grad.isfinite().all() and not history.grad[1].any()
    assert history.grad[0].sum() == pytest.approx(2 * 24, rel=0.3)  # an offset goes into each of the frames


def test_members_spread_as_far_as_the_error_and_repeat_no_experts_work(model, noisy, no_search, monkeypatch):
    batches = []
    prepare = zero_shot.SharedMixture.prepare
    counting = lambda self, problem: batches.append(len(problem.params)) or prepare(self, problem)  # noqa: E731
    monkeypatch.setattr(zero_shot.SharedMixture, "prepare", counting)
    plain = model.forecast(noisy[:, :GIVEN], 3, domain=LINE)
    members = model.forecast(noisy[:, :GIVEN], 3, domain=LINE, members=8).frames
    assert batches == [2] * 4
    spread = (members - plain.frames).square().mean((0, -1)).sqrt()
    torch.testing.assert_close(spread, plain.error, rtol=0.25, atol=0)


def test_the_fused_frames_keep_the_constraints(toys, noisy, no_search):
    model = zero_shot_model(toys, conserve=["u0"], positive=["u0"])
    history = noisy[:, :GIVEN].clamp_min(0)
    problem = problem_of_history(model, history, LINE)
    frames = problem.physical(model(problem, 2).frames)
    assert frames.min() >= 0
    torch.testing.assert_close(frames.mean(-1), history[:, -1:].mean(-1).expand(2, 2, 1))


def test_forcing_gives_an_ensemble_the_same_forecast_when_it_is_streamed(model, noisy, monkeypatch):
    forcing = noisy.flip(0)
    problem = replace(problem_of_history(model, noisy[:, :GIVEN], LINE, forcing), effort=BRIEF)
    monkeypatch.setattr(streaming, "_MOST_FORCING_HELD", 0)
    monkeypatch.setattr(streaming, "_VALUES_AT_ONCE", 1)
    streamed = streaming.with_forcing_from(problem, GIVEN + 4, lambda start, stop: forcing[:, start:stop].numpy())
    twice = {name: torch.cat([getattr(problem, name)] * 2, dim=-2) for name in ("frames", "params", "static")}
    doubled = replace(streamed, forcing=streamed.forcing.repeated(2), copies=2, **twice)
    torch.testing.assert_close(model(doubled, 3).frames, model(problem, 3).frames.repeat(1, 1, 2, 1))


def decaying(kind):
    """A domain, and (1, time, 2, *space): one field that decays, and one that is constant."""
    random = np.random.default_rng(0)
    if kind == "mesh":
        positions = random.random((60, 2))
        domain, shape = Mesh(positions), np.cos(3 * positions[:, 0]) + positions[:, 1]
    elif kind == "sphere":
        domain, shape = Sphere(8, 16), np.sin(np.linspace(0.2, 2.9, 8))[:, None] * np.cos(np.arange(16) * np.pi / 8)
    else:
        domain, shape = (Grid([]), np.float64(1)) if kind == "ode" else (LINE, drifting((24,), 1)[0, 0])
    values = np.multiply.outer(np.exp(-0.1 * np.arange(GIVEN + 3)), shape)
    return domain, torch.from_numpy(np.stack([values, np.full_like(values, 2.5)], axis=1)[None]).float()


@pytest.mark.parametrize("kind", ["ode", "sphere", "mesh", "gaps"])
def test_it_forecasts_on_any_domain_and_around_gaps(model, kind):
    domain, frames = decaying(kind)
    history = frames[:, :GIVEN].clone()
    if kind == "gaps":
        history[..., 3:5] = history[:, -1, :, 10] = history[:, 2, :, 15:18] = torch.nan
    forecast = model.forecast(history, 3, domain=domain, effort=BRIEF)
    is_land = history.isnan().all(1, keepdim=True).expand_as(forecast.frames)
    assert torch.equal(forecast.frames.isnan(), is_land)
    assert over_persistence(forecast.frames.where(~is_land, frames[:, GIVEN:]), frames, GIVEN) < 0.2
    assert (forecast.frames[:, :, 1].nan_to_num(2.5) - 2.5).abs().max() < 1e-5
    assert forecast.good_for == 3


def test_a_damaged_gate_is_refused(model, tmp_path):
    opmix.save(model, tmp_path / "model")
    path = tmp_path / "model/model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"findings": {"gate": {"lift.bias": [1.0]}}}))
    with pytest.raises(OpmixError, match=r"damaged.*lift\.bias"):
        opmix.load(tmp_path / "model")
