"""The shared mixture reads an equation from a history, whatever the fields, their units and their domain."""

import warnings

import numpy as np
import pytest
import torch

from data_tools.errors import OpmixError
from framework.inference.familiarity import UnfamiliarInputWarning
from framework.models.shared import terms
from opmix import Axis, Grid, Mesh, Sphere
from tests.support.models import randomised
from tests.support.shared import drifting, over_persistence, shared_model

pytestmark = pytest.mark.filterwarnings("error::framework.inference.familiarity.UnfamiliarInputWarning")
GIVEN = 10


@pytest.fixture(scope="module")
def untrained(toys):
    return shared_model(toys).requires_grad_(False)


@pytest.fixture(scope="module")
def model(toys):
    return shared_model(toys, stir=0.02, limits={"refiner": 8, "reweights": True}).requires_grad_(False)


def batch_of(*trajectories):
    return torch.from_numpy(np.stack(trajectories)).float()


def coupled(shape=(24,), frames=GIVEN, seed=0):
    """Three fields that drift at speeds of their own, and then are mixed."""
    fields = np.concatenate([drifting(shape, frames, seed + n, speed=0.006 * (n + 1)) for n in range(3)], axis=1)
    return batch_of(fields + 0.3 * np.roll(fields, 1, axis=1))


def assert_same_change(found, expected, history, share=0.01):
    """The forecasts differ by a small share of the change that they predict."""
    assert (found - expected).norm() < share * (expected - history[:, -1:]).norm()


def test_no_weight_belongs_to_a_family(model):
    assert {role.family for role in model.weight_roles().values()} == {None}


@pytest.mark.parametrize("shape", [(32,), (16, 12), (8, 9, 10)], ids=str)
def test_it_finds_advection_and_diffusion_in_any_dimension(shape, untrained):
    frames = batch_of(drifting(shape, GIVEN + 5))
    assert over_persistence(untrained.rollout(frames[:, :GIVEN], 5), frames, GIVEN) < 0.05


def test_it_finds_a_nonlinear_reaction(untrained):
    start = 0.25 + 0.2 * np.tanh(drifting((40,), 1)[0])
    frames = batch_of(1 / (1 + (1 / start - 1) * np.exp(-0.2 * np.arange(GIVEN + 5))[:, None, None]))
    assert over_persistence(untrained.rollout(frames[:, :GIVEN], 5), frames, GIVEN) < 0.05


@pytest.mark.parametrize(("boundary", "wave"), [("zero_flux", np.cos), ("zero_value", np.sin)])
def test_it_finds_a_standing_wave_between_walls(boundary, wave, untrained):
    axis = Axis("x", 32, boundary=boundary)
    k = np.pi * np.arange(1, 7)[:, None]
    shapes = np.random.default_rng(0).normal(size=k.shape) * wave(k * axis.points()) / k
    phases = 0.03 * k.T * np.arange(GIVEN + 5)[:, None]
    frames = batch_of(np.stack([5 + np.cos(phases) @ shapes, -np.sin(phases) @ (k * shapes)], axis=1))
    assert over_persistence(untrained.rollout(frames[:, :GIVEN], 5, domain=Grid([axis])), frames, GIVEN) < 0.1


def test_it_finds_diffusion_on_the_sphere(untrained):
    sphere = Sphere(12, 24)
    colatitude, longitude = np.meshgrid(sphere.colatitudes(), np.arange(24) * np.pi / 12, indexing="ij")
    x = np.sin(colatitude) * np.cos(longitude)
    y = np.sin(colatitude) * np.sin(longitude)
    z = np.cos(colatitude)
    decays = np.exp(-0.01 * np.array([2, 6, 12]) * np.arange(GIVEN + 5)[:, None])
    frames = batch_of(np.tensordot(decays, [z, 2 * x * y, 5 * x * y * z], 1)[:, None])
    assert over_persistence(untrained.rollout(frames[:, :GIVEN], 5, domain=sphere), frames, GIVEN) < 0.05


def test_it_finds_diffusion_on_a_mesh(untrained):
    points = np.stack(np.meshgrid(*[np.linspace(0, 1, 14)] * 2), -1).reshape(-1, 2)
    numbers = np.array([(1, 0), (1, 2), (0, 3)])
    decays = np.exp(-0.015 * (numbers**2).sum(1) * np.arange(GIVEN + 5)[:, None])
    frames = batch_of((decays @ np.cos(np.pi * numbers[:, None] * points).prod(-1))[:, None])
    assert over_persistence(untrained.rollout(frames[:, :GIVEN], 5, domain=Mesh(points)), frames, GIVEN) < 0.05


def test_it_follows_a_forcing_that_nothing_else_could_predict(untrained):
    forcing = np.stack([drifting((32,), 1, seed)[0] for seed in range(GIVEN + 5)])
    frames = batch_of(0.1 * np.cumsum((forcing + np.roll(forcing, 1, 0)) / 2, 0))
    forecast = untrained.rollout(frames[:, :GIVEN], 5, forcing=batch_of(forcing))
    assert over_persistence(forecast, frames, GIVEN) < 0.05


def test_swapping_the_fields_swaps_the_forecast(model):
    history = coupled()
    assert_same_change(model.rollout(history[:, :, [2, 0, 1]], 4)[:, :, [1, 2, 0]], model.rollout(history, 4), history)


def test_rescaling_the_fields_rescales_the_forecast(model):
    history = coupled()
    scale = torch.tensor([[1e-20], [3.0], [1e20]])
    offset = torch.tensor([[0.0], [100.0], [-1e20]])
    rescaled = (model.rollout(history * scale + offset, 4) - offset) / scale
    assert_same_change(rescaled, model.rollout(history, 4), history)


def test_the_unit_of_length_does_not_matter(model):
    history = coupled((12, 8))
    metres, miles = (Grid([Axis("x", 12, 3 * unit), Axis("y", 8, unit)]) for unit in (1609.0, 1.0))
    assert_same_change(model.rollout(history, 3, domain=metres), model.rollout(history, 3, domain=miles), history)


def test_a_sample_does_not_depend_on_the_others_in_its_batch(model):
    history = torch.cat([coupled(seed=0), 1e3 * coupled(seed=5)])
    assert_same_change(model.rollout(history, 4)[:1], model.rollout(history[:1], 4), history[:1])


def test_a_large_grid_is_fitted_in_pieces_to_the_same_forecast(model, monkeypatch):
    history = coupled()
    whole = model.rollout(history, 3)
    monkeypatch.setattr(terms, "_VALUES_AT_ONCE", 2**14)
    assert_same_change(model.rollout(history, 3), whole, history)


def test_it_reads_every_frame_of_the_history(model):
    history = coupled(frames=14).requires_grad_()
    model.rollout(history, 1).square().sum().backward()
    assert history.grad.isfinite().all() and history.grad.flatten(2).any(2).all()


@pytest.mark.parametrize("given", [1, 2])
def test_it_takes_so_few_frames_and_says_that_they_are_too_few(given, model):
    with pytest.warns(UnfamiliarInputWarning, match="fewer than 3 frames"):
        forecast = model.rollout(coupled(frames=given), 3)
    assert forecast.shape == (1, 3, 3, 24) and forecast.isfinite().all()


@pytest.mark.parametrize("value", [0.0, 273.15])
def test_a_constant_field_stays_constant_and_spoils_no_other(value, model):
    frames = batch_of(drifting((24,), GIVEN + 4))
    frames = torch.cat([frames, torch.full_like(frames, value)], dim=2)
    forecast = model.rollout(frames[:, :GIVEN], 4)
    torch.testing.assert_close(forecast[:, :, 1], frames[:, GIVEN:, 1])
    assert over_persistence(forecast, frames, GIVEN) < 0.1


def test_points_with_no_value_stay_so_and_the_others_are_forecast(untrained):
    decay = 0.9 ** np.arange(GIVEN + 4)[:, None, None, None]
    frames = batch_of(280 + decay * drifting((12, 10), 1))
    land = torch.arange(120).view(12, 10) % 7 == 0
    forecast = untrained.rollout(frames[:, :GIVEN].masked_fill(land, torch.nan), 4)
    assert forecast[..., land].isnan().all()
    assert over_persistence(forecast[..., ~land], frames[..., ~land], GIVEN) < 0.05


def test_the_self_check_is_the_error_on_the_last_frame_over_that_of_persistence(model):
    history = batch_of(drifting((24,), 6))
    expected = over_persistence(model.rollout(history[:, :-1], 1), history, 5)
    assert float(model.self_check(history)) == pytest.approx(expected, rel=1e-2)


def test_it_warns_when_the_last_frame_is_not_what_it_would_have_forecast(model):
    history = batch_of(drifting((24,), GIVEN))
    history[:, -1] = history[:, -3]
    with pytest.warns(UnfamiliarInputWarning, match="good for 0 frames; then no better than persistence"):
        model.rollout(history, 1)


def test_a_long_forecast_of_noise_stays_bounded(model):
    with warnings.catch_warnings(action="ignore"):
        assert model.rollout(torch.randn(2, GIVEN, 2, 16), 150).abs().max() < 20


def test_a_grid_is_judged_periodic_only_where_the_fields_wrap(model):
    history = batch_of(drifting((24, 32), GIVEN)[..., :20])
    channel = Grid([Axis("x", 24, 24.0), Axis("y", 20, 20.0, "open")])
    torch.testing.assert_close(model.rollout(history, 2), model.rollout(history, 2, domain=channel))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"history": torch.zeros(5, 8)}, r"\(batch, time, field, \*space\)"),
        ({"history": torch.zeros(1, 4, 600, 8)}, "each of 600 fields needs at least .* Use fewer fields"),
        ({"history": None}, "history is None"),
        ({"static": torch.zeros(1, 2, 9)}, r"static has shape \(1, 2, 9\)"),
        ({"forcing": torch.zeros(1, 4, 1, 8)}, r"need \(1, 5, 1, 8\)"),
        ({"domain": Sphere(4, 8)}, "history has shape"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message, model):
    with pytest.raises(OpmixError, match=message):
        model.rollout(**{"history": torch.zeros(1, 4, 1, 8), "steps": 1} | arguments)


def test_a_kernel_that_belongs_to_one_grid_is_refused(toys):
    with pytest.raises(OpmixError, match="backbone=smooth"):
        shared_model(toys, kernel="dense")


def test_a_model_of_its_own_families_cannot_check_itself(toys):
    with pytest.raises(OpmixError, match="recipe=shared"):
        randomised(toys).self_check(torch.zeros(1, 3, 2, 4), family="line")
