"""The expert that finds an equation in one history, against solutions in closed form and from SciPy."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp
from scipy.linalg import expm

from data_tools.trajectory import Description
from framework.inference.inputs import Inputs, pose
from framework.models.second_start import earlier_start
from framework.models.settings import ModelSettings
from framework.models.view import FamilyView, unscaled_spec
from framework.models.zero_shot.equation.expert import EquationExpert
from opmix import Axis, Grid, Mesh
from tests.support import equations

GIVEN, STEPS = 10, 8
FRAMES = np.arange(GIVEN + STEPS)
SIZE = 48
X = 2 * np.pi * np.arange(SIZE) / SIZE
K = np.arange(SIZE // 2 + 1)
RING = Grid([Axis("x", SIZE, 2 * np.pi)])


def posed(fields, domain, given=GIVEN, dt=1.0, forcing=None):
    fields = torch.as_tensor(fields).float()
    description = Description("toy", domain, tuple("uvw"[: fields.shape[2]]), dt, given)
    description = description if forcing is None else replace(description, forcing=("q",))
    view = FamilyView(unscaled_spec(description), ModelSettings(window=32), takes_any_family=True)
    view.is_foreign = True
    forcing = fields.detach()[:, :, :0] if forcing is None else torch.as_tensor(forcing).float()
    inputs = Inputs(view, domain, fields[:, :given], torch.zeros(len(fields), 0), fields.detach()[:, 0, :0], forcing)
    return pose(inputs, STEPS)


def forecast(problem, effort=1.0):
    expert = EquationExpert(problem, earlier_start(problem), effort)
    return problem.physical(torch.stack(list(itertools.islice(expert.latest(), STEPS)))), expert


def error_and_text(truth, domain, history=None, **options):
    """The error over persistence's, and the equation, for one trajectory (time, field, *space)."""
    frames, expert = forecast(posed((truth if history is None else history)[None], domain, **options))
    error = np.linalg.norm(frames[0].numpy() - truth[GIVEN:]) / np.linalg.norm(truth[GIVEN - 1] - truth[GIVEN:])
    return error, "\n".join(expert.lines[0])


def waves(seed, highest=6):
    return np.fft.irfft(np.random.default_rng(seed).standard_normal((highest + 1, 2)) @ [1, 1j], SIZE) * SIZE / 8


def by_modes(symbol, seed=0):
    return np.fft.irfft(np.fft.rfft(waves(seed)) * np.exp(FRAMES[:, None] * symbol))[:, None]


def slope(u):
    return np.fft.irfft(1j * K * np.fft.rfft(u))


def integrated(rate, start, dt):
    times = dt * FRAMES
    return solve_ivp(rate, times[[0, -1]], start, t_eval=times, rtol=1e-9, atol=1e-11).y.T


def burgers(seed=0, size=64):
    return equations.burgers(np.random.default_rng(seed), 0.3, 0.1 * FRAMES, size), Grid([Axis("x", size, 2 * np.pi)])


def test_burgers_equation_is_printed_in_physical_units():
    error, text = error_and_text(*burgers(), dt=0.1)
    assert error < 1e-3
    assert text.startswith("∂t u = 0.3 Δu − 1 u ∂x u ")


def test_a_fractional_power_is_fitted():
    error, text = error_and_text(by_modes(-0.02 * K**1.4), RING)
    assert error < 1e-3
    assert text.startswith("∂t u = − 0.02 (−Δ)^0.7 u ")


def test_a_drift_of_many_cells_in_a_frame_is_found():
    assert error_and_text(by_modes(-0.9j * K - 0.002 * K**2), RING)[0] < 1e-3


def test_a_hidden_velocity_gives_an_equation_of_second_order():
    frequencies = np.sqrt(0.04 * K**2 + 0.09)
    truth = (by_modes(1j * frequencies, 1) + by_modes(-1j * frequencies, 2)) / 2
    error, text = error_and_text(truth, RING)
    assert error < 2e-3
    values = re.match(r"∂t² u = − (\S+) u \+ (\S+) Δu  ", text).groups()
    assert list(map(float, values)) == pytest.approx([0.09, 0.04], rel=1e-3)


@pytest.mark.parametrize("frequency", [0.0, 0.7])
def test_a_forcing_that_was_not_given_is_found(frequency):
    pattern = 0.1 * waves(1, highest=12)
    rate = lambda t, u: 0.02 * slope(slope(u)) - 0.05 * u**3 + pattern * np.cos(frequency * t + 0.5)  # noqa: E731
    error, text = error_and_text(integrated(rate, waves(2), 1.0)[:, None], RING)
    assert error < 0.01
    assert ("f(x, t)" if frequency else "f(x)") in text


def test_a_given_forcing_is_followed_into_the_future():
    amounts = np.random.default_rng(0).standard_normal(len(FRAMES))
    rate = lambda t, u: 0.02 * slope(slope(u)) + 0.3 * np.interp(t, FRAMES, amounts) * waves(1)  # noqa: E731
    forcing = (amounts[:, None] * waves(1))[None, :, None]
    error, text = error_and_text(integrated(rate, waves(2), 1.0)[:, None], RING, forcing=forcing)
    assert error < 1e-3
    assert "0.3 q" in text


def test_a_speed_that_varies_in_space_is_found():
    speed = 0.1 + 0.04 * np.sin(X) + 0.02 * np.cos(2 * X)
    error, text = error_and_text(integrated(lambda t, u: -speed * slope(u), waves(3, 4), 1.0)[:, None], RING)
    assert error < 0.01
    assert "a1(x)" in text


@pytest.mark.parametrize(
    ("first", "last", "values"),
    [
        ((-1, 1), (-1, 1), (0, 0)),  # no flux, half a cell from the outermost points
        ((-2, 2), (-2, 2), (0, 0)),  # no flux, on them
        ((-2, 1), (-2, 1), (0, 0)),  # zero, a cell from them
        ((-3, 1), (-1, 1), (0, 0)),  # zero at one end only
        ((0, 0), (0, 0), (2, -1)),  # other fixed values, on them
    ],
)
def test_walls_are_found_where_finite_differences_put_them(first, last, values):
    bend = np.diff(np.eye(SIZE + 2), 2, axis=0)[:, 1:-1]
    bend[0, :2], bend[-1, :-3:-1] = first, last
    start = waves(4, 8) * np.sin(np.linspace(0, np.pi, SIZE)) + np.linspace(*values, SIZE)
    truth = np.stack([expm(0.5 * bend * (frame + 2)) @ start for frame in FRAMES])[:, None]
    assert error_and_text(truth, Grid([Axis("x", SIZE, boundary="open")]))[0] < 0.01


def test_a_wall_may_hold_one_field_and_not_another():
    x, k = (np.arange(SIZE) + 0.5) * np.pi / SIZE, np.arange(1, 7)[:, None, None]
    phases = 0.15 * k * FRAMES[:, None] + k**2
    truth = np.stack([(np.cos(k * x) * np.cos(phases) / k).sum(0), (np.sin(k * x) * np.sin(phases) / k).sum(0)], 1)
    assert error_and_text(truth, Grid([Axis("x", SIZE, boundary="open")]))[0] < 1e-3


def test_ends_that_nothing_has_reached_are_not_joined():
    x = np.arange(SIZE)
    bend = np.diff(np.eye(SIZE + 2), 2, axis=0)[:, 1:-1]
    bend[0, 0] = bend[-1, -1] = -1
    truth = integrated(lambda t, u: 0.5 * bend @ u + 0.8 * u * (1 - u), np.exp(-((x - 17.0) ** 2) / 8), 0.7)[:, None]
    assert truth[-1, 0, 0] > 0.3 > 100 * truth[-1, 0, -1]
    assert error_and_text(truth, Grid([Axis("x", SIZE)]))[0] < 0.01


@pytest.mark.parametrize(("boundary", "corner"), [("zero_value", -3), ("zero_flux", -1)])
def test_a_wall_that_nothing_has_reached_is_as_the_axis_states(boundary, corner):
    bend = np.diff(np.eye(SIZE + 2), 2, axis=0)[:, 1:-1]
    bend[0, 0] = bend[-1, -1] = corner
    start = np.exp(-((np.arange(SIZE) - 21.0) ** 2) / 8)
    truth = integrated(lambda t, u: 0.5 * bend @ u + u * (1 - u), start, 0.9)[:, None]
    assert truth[GIVEN - 3, 0, 0] < 1e-3 < 0.3 < truth[-1, 0, 1]
    assert error_and_text(truth, Grid([Axis("x", SIZE, boundary=boundary)]))[0] < 0.01


def test_waves_finer_than_the_given_points_are_recovered():
    truth, _ = burgers(size=64)
    coarse = truth[..., ::4]
    assert error_and_text(coarse, Grid([Axis("x", 16, 2 * np.pi)]))[0] < 2e-3


def test_noise_and_gaps_leave_the_equation():
    truth, domain = burgers()
    random = np.random.default_rng(0)
    history = truth + 1e-3 * random.standard_normal(truth.shape)
    history[random.random(truth.shape) < 0.05] = np.nan
    error, text = error_and_text(truth, domain, history)
    assert error < 0.05
    assert "Δu" in text


def test_an_ordinary_differential_equation_is_found():
    truth = integrated(lambda t, y: [y[1], (1 - y[0] ** 2) * y[1] - y[0]], [1.0, 1.0], 0.25)
    assert error_and_text(truth, Grid(()))[0] < 1e-3


@pytest.mark.parametrize("name", ["drift", "globe"])
def test_diffusion_is_found_in_a_volume_and_on_a_sphere(name):
    truth = getattr(equations, name)(np.random.default_rng(0), 0.1, 0.1 * FRAMES)
    assert error_and_text(truth, equations.DOMAINS[name])[0] < 0.01


def test_decay_is_found_on_a_mesh():
    points = np.random.default_rng(0).random((150, 2))
    truth = np.exp(-0.1 * FRAMES)[:, None, None] * np.cos(np.pi * points[:, 0])
    assert error_and_text(truth, Mesh(points))[0] < 0.1


def test_a_front_that_grows_too_steep_for_the_grid_stays_near_the_truth():
    size, times = 64, 0.09 * FRAMES[:, None]
    x = 2 * np.pi * np.arange(size) / size
    # Hopf's formula for the entropy solution from sin(x), whose shock forms at t = 1.
    feet = np.linspace(-1, 2 * np.pi + 1, 40_001)[:, None]
    starts = [feet[((x - feet) ** 2 / (2 * t + 1e-12) - np.cos(feet)).argmin(0), 0] for t in times]
    truth = np.sin(starts)[:, None]
    truth[..., size // 2] = 0
    assert error_and_text(truth, Grid([Axis("x", size)]))[0] < 0.5


def test_an_equation_that_overflows_ends_in_nan():
    truth = by_modes(0.6 - 0.01 * K**2)
    problem = posed(truth[None], RING)
    frames = list(itertools.islice(EquationExpert(problem, earlier_start(problem), 1.0).latest(), 200))
    assert frames[20].isfinite().all() and frames[-1].isnan().all()


def test_trajectories_that_share_an_equation_are_searched_together():
    rate = lambda t, y: [y[0] * (1 - y[1]), y[1] * (y[0] - 1)]  # noqa: E731
    truth = np.stack([integrated(rate, start, 0.2) for start in np.random.default_rng(0).uniform(0.5, 2, (12, 2))])
    problem = posed(truth, Grid(()), given=4)
    together, expert = forecast(replace(problem, same_equation=True))
    alone, _ = forecast(problem)
    errors = [np.abs(frames.nan_to_num().numpy() - truth[:, 4 : 4 + STEPS]).max() for frames in (together, alone)]
    assert errors[0] < 1e-3 < 0.1 < errors[1]
    assert expert.lines[0] == expert.lines[-1]


def test_a_forecast_repeats_exactly_and_ignores_its_batch():
    (one, domain), (other, _) = burgers(0), burgers(1)
    alone, _ = forecast(posed(one[None], domain))
    beside, _ = forecast(posed(np.stack([other, one]), domain))
    assert torch.equal(alone[0], beside[1])


def test_the_gradient_is_that_of_the_equation():
    truth = torch.from_numpy(by_modes(-0.01 * K**2 - 0.1j * K)[None]).float().requires_grad_()
    frames, _ = forecast(posed(truth, RING))
    (gradient,) = torch.autograd.grad((frames[0, -1, 0] * torch.from_numpy(np.cos(2 * X))).sum(), truth)
    expected = np.exp(-0.04 * STEPS) * np.cos(2 * (X + 0.1 * STEPS))
    np.testing.assert_allclose(gradient[0, GIVEN - 1, 0], expected, atol=2e-3)


def test_fields_that_are_constant_or_far_from_zero_hide_nothing():
    moving = by_modes(-0.01 * K**2 - 0.1j * K)
    truth = np.concatenate([300 + moving, 0 * moving, np.broadcast_to(waves(5), moving.shape)], axis=1)
    error, text = error_and_text(truth, RING)
    assert error < 2e-3
    assert text.startswith("∂t u = 0.01 Δu − 0.1 ∂x u ")


@pytest.mark.parametrize("shape", [(), (5,), (32,), (3, 12)])
@pytest.mark.parametrize("given", [3, GIVEN])
def test_noise_and_stillness_raise_nothing(shape, given):
    noise = np.random.default_rng(0).standard_normal((len(FRAMES), 1, *shape))
    domain = Grid([Axis(name, size, boundary="open") for name, size in zip("xy", shape, strict=False)])
    frames, expert = forecast(posed(np.stack([noise, 0 * noise + 2]), domain, given), effort=0.2)
    assert not expert.is_found[1]
    assert (frames[1] == 2).all()
