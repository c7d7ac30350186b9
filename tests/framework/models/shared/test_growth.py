"""The network of opmix-base lets the growth that a history shows go on, and says where a bound cuts a forecast."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import opmix
from opmix import Axis, Grid, Sphere
from tests.support.shared import drifting, over_persistence, problem_of_history

GIVEN = 10
LINE = Grid([Axis("x", 32)])
TIME = np.arange(40.0)[:, None, None]
WAVES = drifting((32,), len(TIME), seed=3).astype(float)  # they drift and diffuse
NOISE = np.random.default_rng(0).normal(size=WAVES.shape)


@pytest.fixture(scope="module")
def model():
    return opmix.load("opmix-base").requires_grad_(False)


def forecast(model, trajectories, domain, forcing=None):
    """Each trajectory's error over that of persistence, and whether a bound was reported for it."""
    frames = torch.tensor(np.stack(trajectories)).float()
    reports = []
    problem = problem_of_history(model, frames[:, :GIVEN], domain, forcing)
    problem = replace(problem, effort=0, on_bound=lambda _, acted: reports.append(acted))
    predicted = problem.predicted(model(problem, frames.shape[1] - GIVEN).frames)
    errors = [over_persistence(one[None], truth[None], GIVEN) for one, truth in zip(predicted, frames, strict=True)]
    return errors, torch.stack(reports).any(0).tolist()


def assert_goes_on(model, trajectories, domain, most=0.02, forcing=None):
    errors, reported = forecast(model, trajectories, domain, forcing)
    assert max(errors) < most and not any(reported), (errors, reported)


def test_heating_cooling_and_exponential_growth_go_on(model):
    trends = [20 + 0.7 * TIME, -0.7 * TIME, 0.03 * TIME**2, 9 * np.exp(-0.05 * TIME)]
    growths = [300 + np.exp(rate * TIME) * WAVES for rate in (0.07, 0.15, 0.25)]
    assert_goes_on(model, [WAVES + trend for trend in trends] + growths, LINE)


def test_growth_goes_on_through_a_little_noise(model):
    truths = [0.7 * TIME + WAVES, np.exp(0.12 * TIME) * WAVES]
    assert_goes_on(model, [truth + 0.005 * NOISE for truth in truths], LINE, most=0.1)


def test_one_field_grows_beside_others_that_do_not(model):
    fields = [np.exp(0.12 * TIME) * WAVES, WAVES[:1].repeat(len(TIME), 0), drifting((32,), len(TIME), seed=4)]
    assert_goes_on(model, [np.concatenate(fields, axis=1)], LINE)


def test_growth_goes_on_in_a_plane_and_on_the_sphere(model):
    sphere = Sphere(8, 16)
    colatitude, longitude = np.meshgrid(sphere.colatitudes(), sphere.longitudes(), indexing="ij")
    harmonics = np.cos(colatitude) + np.sin(colatitude) ** 2 * np.sin(2 * longitude)
    plane = Grid([Axis("x", 8), Axis("y", 12)])
    time = TIME[..., None]
    for domain, pattern in ((sphere, harmonics), (plane, drifting(plane.shape, 1, seed=1)[0])):
        assert_goes_on(model, [0.4 * time + 0.98**time * pattern, 1.1**time * pattern], domain)


def test_with_no_space_axes_an_oscillator_keeps_its_amplitude_and_growth_goes_on(model):
    time = TIME[:, 0]
    turning = np.concatenate([np.sin(0.15 * time), np.cos(0.15 * time)], axis=1)
    falling = np.concatenate([100 - 0.05 * time**2, -0.1 * time], axis=1)
    assert_goes_on(model, [turning, 1.06**time * turning, falling], Grid([]))


def test_a_field_follows_a_forcing_far_beyond_that_of_its_history(model):
    forcing = (1 + 0.3 * TIME) * (1 + WAVES[:1]) + np.sin(TIME) * drifting((32,), 1, seed=4)
    field = 0.1 * np.cumsum((forcing + np.roll(forcing, 1, 0)) / 2 * (TIME > 0), 0)
    assert_goes_on(model, [field], LINE, forcing=torch.tensor(forcing[None]).float())


def test_a_forcing_whose_effect_the_history_cannot_show_is_not_followed_and_is_reported(model):
    heater = np.ones_like(WAVES) * (TIME < 20)
    field = WAVES + 0.3 * np.minimum(TIME, 19.5)
    (error,), reported = forecast(model, [field], LINE, forcing=torch.tensor(heater[None]).float())
    assert error < 2 and reported == [True]


def test_the_bounds_follow_the_steady_heating_of_a_nonlinear_flow(model):
    # Burgers' equation with a uniform source: a solution by the Cole-Hopf transform, in a frame that accelerates.
    heating, viscosity, time = 30.0, 0.02, 0.004 * TIME
    phase = 2 * np.pi * (LINE.axes[0].points() - heating * time**2 / 2)
    decay = 0.8 * np.exp(-viscosity * (2 * np.pi) ** 2 * time)
    velocity = heating * time + 4 * np.pi * viscosity * decay * np.sin(phase) / (1 + decay * np.cos(phase))
    (error,), _ = forecast(model, [velocity], LINE)
    assert error < 0.15


def test_a_bound_is_reported_for_the_sample_that_it_cuts_and_no_other(model):
    seed = 0.01 * WAVES[:1] * np.exp(0.2 * TIME)
    saturating = seed / np.sqrt(1 + seed**2)  # of u' = 0.2 (u − u³): it grows far beyond its history, and not linearly
    assert forecast(model, [WAVES, saturating, WAVES + TIME], LINE)[1] == [False, True, False]


def test_a_growing_sample_changes_no_other_in_its_batch(model):
    trajectories = [WAVES + 0.05 * NOISE, np.tanh(WAVES * 1.05**TIME), WAVES * 1.2**TIME]
    history = torch.tensor(np.stack(trajectories)[:, :GIVEN]).float()
    together = model.rollout(history, 6, domain=LINE, effort=0)
    for sample, found in zip(history, together, strict=True):
        alone = model.rollout(sample[None], 6, domain=LINE, effort=0)[0]
        assert (found - alone).norm() < 1e-3 * (alone - sample[-1]).norm()


def test_a_forecast_of_growth_has_the_gradient_of_a_linear_equation(model):
    history = torch.tensor((np.exp(0.15 * TIME) * WAVES)[None, :GIVEN]).float()
    scale = torch.ones((), requires_grad=True)
    size = model.rollout(scale * history, 15, domain=LINE, effort=0).norm()
    assert float(torch.autograd.grad(size, scale)[0]) == pytest.approx(float(size.detach()), rel=0.02)
