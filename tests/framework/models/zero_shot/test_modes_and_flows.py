"""The experts that need no equation continue histories whose futures are known, and take any data."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial import Delaunay

import opmix
from framework.models.zero_shot.experts import LISTED
from opmix import Axis, Grid, Mesh, Sphere
from tests.support.models import problem_of

NAMES = ("modes", "cycle", "waves", "transport", "advection")


@pytest.fixture(scope="module")
def model():
    return opmix.load("opmix-base").requires_grad_(False)


def grid(*sizes, boundary="periodic"):
    return Grid(tuple(Axis(name, size, size, boundary) for name, size in zip("xyz", sizes, strict=False)))


def times_and_points(frames, *sizes):
    return np.indices((frames, *sizes)).astype(float)


def forecast(model, name, history, steps, domain):
    """From (batch, time, field, *space) to (batch, step, field, *space)."""
    problem = problem_of(model, history, steps, domain=domain)
    assert LISTED[name].applies(problem)
    return problem.physical(torch.stack([*itertools.islice(LISTED[name].expert(problem), steps)]))


def over_persistence(model, name, frames, domain, given=10, noise=0.0):
    """The error on one field (time, *space), which is given with some noise."""
    history = frames[:given] + noise * np.random.default_rng(0).standard_normal(frames[:given].shape)
    found = forecast(model, name, history[None, :, None].astype(np.float32), len(frames) - given, domain)
    return np.linalg.norm(found[0, :, 0].numpy() - frames[given:]) / np.linalg.norm(history[-1] - frames[given:])


def test_modes_continue_a_damped_spring_from_its_position_alone(model):
    t = np.arange(40.0)
    assert over_persistence(model, "modes", 3 + np.exp(-0.03 * t) * np.cos(0.6 * t), Grid(())) < 1e-3


def test_modes_continue_diffusion(model):
    t, x = times_and_points(30, 64)
    k = 2 * np.pi / 64 * np.arange(1, 13)[:, None, None]
    assert over_persistence(model, "modes", (np.exp(-0.3 * k * k * t) * np.sin(k * x + 7 * k)).sum(0), grid(64)) < 0.01


def test_no_mode_blows_up(model):
    history = (1.5 ** np.arange(10.0)).reshape(1, 10, 1)
    assert forecast(model, "modes", history, 200, Grid(())).max() < 10 * history.max()


@pytest.mark.parametrize(("given", "bound"), [(10, 0.1), (20, 0.01)])
def test_a_cycle_is_found_in_part_of_a_period(model, given, bound):
    t, x, y = times_and_points(given + 30, 40, 12)
    phase = 2 * np.pi * (x / 21 - t / 16.4)
    street = np.exp(-(((y - 5.5 - 2 * np.sin(phase)) / 3) ** 2)) * np.tanh(x / 10)
    assert over_persistence(model, "cycle", street, grid(40, 12, boundary="open"), given) < bound


def test_waves_go_on_with_their_velocity_hidden(model):
    t, x, y = times_and_points(21, 32, 32)
    k = 2 * np.pi * np.fft.fftfreq(32)
    drop = np.fft.fft2(np.exp(-((x[0] - 15) ** 2 + (y[0] - 17) ** 2) / 8))
    ring = np.fft.ifft2(drop * np.cos(0.6 * np.hypot(k[:, None], k) * t)).real
    assert over_persistence(model, "waves", ring, grid(32, 32)) < 0.1


def test_waves_average_noise_away(model):
    _, x, y = times_and_points(15, 32, 32)
    # The mean of ten frames has 1/√10 of one frame's noise.
    assert over_persistence(model, "waves", np.sin(x / 3) * y / 16, grid(32, 32, boundary="open"), noise=0.3) < 0.36


def test_transport_solves_a_riemann_problem_of_burgers(model):
    t, x = times_and_points(30, 200)
    fan, shock = np.clip((x - 60) / (t + 2), -1, 2), (1 + np.tanh(x - 150 - 0.7 * t)) / 2
    assert over_persistence(model, "transport", fan - 2.6 * shock, grid(200, boundary="open")) < 0.05


@pytest.mark.parametrize("name", ["transport", "advection"])
@pytest.mark.parametrize("sizes", [(48,), (24, 20), (12, 12, 12)])
def test_a_pattern_drifts_round_a_periodic_domain(model, name, sizes):
    t, *points = times_and_points(16, *sizes)
    phases = [
        2 * np.pi * (x - speed * t) / size for x, speed, size in zip(points, (1.3, -0.6, 0.4), sizes, strict=False)
    ]
    assert over_persistence(model, name, np.exp(sum(map(np.sin, phases)) / 2), grid(*sizes)) < 0.05


def test_advection_follows_a_shear(model):
    t, x, y = times_and_points(18, 32, 32)
    k = 2 * np.pi / 32
    dye = np.sin(2 * k * (x - t * (1 + 0.4 * np.sin(k * y))) + np.cos(k * y))
    assert over_persistence(model, "advection", dye, grid(32, 32)) < 0.03


def test_advection_leaves_terrain_where_it_is(model):
    t, x = times_and_points(18, 60)
    frames = 3 * np.sin(2 * np.pi * x / 20) + np.sin(2 * np.pi * (x - 1.2 * t) / 12)
    assert over_persistence(model, "advection", frames, grid(60)) < 0.1


def wandering(*shape):
    return np.random.default_rng(1).standard_normal(shape).cumsum(1).cumsum(-1).astype(np.float32)


def scattered():
    positions = np.random.default_rng(2).random((40, 2))
    return Mesh(positions, Delaunay(positions).simplices)


@pytest.mark.parametrize(
    "domain", [Grid(()), grid(2), grid(3, 2, 5, boundary="zero_value"), Sphere(6, 12), scattered()], ids=str
)
def test_odd_data_give_finite_forecasts(model, domain):
    history = wandering(1, 3, 3, *domain.shape)
    history[:, :, 0], history[:, :, 1] = 0, 280
    if domain.shape:
        history[..., 0] = np.nan
    problem = problem_of(model, history, 3, domain=domain)
    for name in filter(lambda name: LISTED[name].applies(problem), NAMES):
        found = forecast(model, name, history, 3, domain)
        assert found.isfinite().all(), name
        np.testing.assert_allclose(found[:, :, 1], 280, rtol=1e-5, err_msg=name)


@pytest.mark.parametrize("name", NAMES)
def test_units_order_and_other_samples_change_nothing(model, name):
    history = wandering(2, 8, 2, 12, 9).astype(float)
    expected = forecast(model, name, history, 3, grid(12, 9, boundary="open"))[:1]
    turned = (5 + 40 * history[:1, :, ::-1]).swapaxes(-1, -2).copy()
    found = (forecast(model, name, turned, 3, grid(9, 12, boundary="open")) - 5) / 40
    torch.testing.assert_close(found.flip(2).mT, expected, rtol=0, atol=2e-3 * history.std())


@pytest.mark.parametrize("name", NAMES)
def test_the_gradient_is_that_of_a_linear_forecast(model, name):
    problem = problem_of(model, wandering(1, 8, 1, 16), 1, domain=grid(16))
    frames = (problem.frames - problem.frames.mean(1, keepdim=True)).requires_grad_()
    value = next(LISTED[name].expert(replace(problem, frames=frames)))[5].sum()
    (gradient,) = torch.autograd.grad(value, frames)
    # With its estimates held fixed, a forecast is linear in frames of mean zero.
    torch.testing.assert_close((gradient * frames).sum(), value, rtol=0, atol=1e-4)
