"""The weights of the regression's points, the refiner, and the gradient between the steps of a rollout."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from data_tools.errors import OpmixError
from framework.models.problem import Supervision
from launchers.config.composition import compose
from opmix import Axis, Grid
from tests.support.shared import drifting, over_persistence, problem_of_history, shared_model

GIVEN = 10
LINE = Grid([Axis("x", 48)])
BOTH = {"refiner": 8, "reweights": True}


def forecast(model, frames, steps=4):
    problem = problem_of_history(model, frames[:, :GIVEN], LINE)
    return problem.physical(model(problem, steps).frames)


def with_refiner_stirred(model):
    generator = torch.Generator().manual_seed(0)
    for weight in model.refiner.parameters():
        weight.data += 0.1 * torch.randn(weight.shape, generator=generator)
    return model


@pytest.fixture(scope="module")
def clean():
    return torch.from_numpy(drifting((48,), GIVEN + 4))[None]


@pytest.fixture(scope="module")
def noisy(clean):
    return clean + 0.1 * torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def test_untrained_they_leave_a_forecast_as_it_is(toys, noisy):
    plain, refined = (forecast(shared_model(toys, limits=parts), noisy) for parts in (None, BOTH))
    assert (refined - plain).norm() < 1e-3 * (plain - noisy[:, GIVEN - 1 : GIVEN]).norm()


@torch.no_grad()
def test_the_refiner_acts_only_as_far_as_the_history_was_unexplained(toys, clean, noisy):
    plain, refined = shared_model(toys), with_refiner_stirred(shared_model(toys, limits=BOTH))
    moved = [(forecast(refined, frames) - forecast(plain, frames)).norm() for frames in (clean, noisy)]
    assert moved[0] < 0.05 * moved[1]
    assert over_persistence(forecast(refined, clean), clean, GIVEN) < 0.05


@torch.no_grad()
def test_weights_that_fall_with_the_misfit_keep_a_faulty_sensor_out_of_the_fit(toys, clean):
    faulty = clean.clone()
    faulty[:, :6, :, 20] += torch.from_numpy(np.random.default_rng(0).standard_normal((1, 6, 1)))
    plain, robust = shared_model(toys), shared_model(toys, limits={"reweights": True})
    for one in robust.row_weights[1:]:
        one.linear.weight[0, 0] = -1
    for model in (plain, robust):  # or the damping would hide the fit
        model.damping.linear.bias -= 20
    errors = [over_persistence(forecast(model, faulty), clean, GIVEN) for model in (plain, robust)]
    assert errors[1] < 0.7 * errors[0]


def test_every_weight_has_a_finite_gradient_with_gaps(toys, noisy):
    model = shared_model(toys, stir=0.02, limits=BOTH)
    problem = problem_of_history(model, noisy[:, :GIVEN], LINE)
    measured = torch.rand(problem.frames.shape, generator=torch.Generator().manual_seed(0)) > 0.2
    model(replace(problem, measured=measured), 2).frames.square().sum().backward()
    gradients = [weight.grad for part in (model.row_weights, model.refiner) for weight in part.parameters()]
    assert all(gradient.isfinite().all() for gradient in gradients) and sum(map(torch.norm, gradients)) > 0


@pytest.mark.parametrize("share", [0.0, 0.5, 1.0])
def test_a_share_of_the_gradient_goes_through_each_step(share, toys, clean, monkeypatch):
    model = shared_model(toys)
    gain = torch.tensor(2.0, requires_grad=True)
    monkeypatch.setattr(model, "next_frame", lambda problem, frames, *_: gain * frames[-1])
    problem = problem_of_history(model, clean[:, :GIVEN], LINE)
    problem = replace(problem, frames=torch.ones_like(problem.frames), lesson=Supervision(clean, [0], 0.0, share))
    last = list(model.frames_after(problem, 3, None))[-1].mean()
    assert last == 8 and torch.autograd.grad(last, gain)[0] == pytest.approx(4 * (1 + share + share**2))


def test_a_refiner_of_no_width_is_refused(toys):
    with pytest.raises(OpmixError, match="refiner=-1"):
        shared_model(toys, limits={"refiner": -1})


def test_a_checkpoint_can_be_given_both_and_keeps_its_own_width():
    parts = ["model.forecaster.refiner=4", "model.forecaster.reweights=false"]
    model = compose(["recipe=shared", "cluster=local", "checkpoint=opmix-base", *parts]).model
    assert (model.width, model.forecaster["refiner"], model.forecaster["reweights"]) == (32, 4, False)
