"""A gap changes a loss only by being left out."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from data_tools.loading.batches import Batch
from framework.models.frames import Frames
from framework.models.problem import Problem
from framework.training.losses import Objective, group_losses, losses_over_persistence, sample_losses
from framework.training.settings import ObjectiveSettings
from opmix import Axis, Grid, open_dataset
from tests.support.models import untrained
from tests.support.own_code import named, slope_error

SQUARE = Grid((Axis("x", 32), Axis("y", 32)))
RISKS = {
    "relative": lambda prediction, truth: sample_losses(prediction, truth, SQUARE, torch.ones(1), True),
    "absolute": lambda prediction, truth: sample_losses(prediction, truth, SQUARE, torch.ones(1), False),
    "over persistence": lambda prediction, truth: losses_over_persistence(
        prediction, truth, 0 * truth.nansum(0), SQUARE
    ),
}


def smooth_frames():
    """A prediction and a truth, (step, x, y, sample, field), of long waves about levels that are not zero."""
    x, y = (torch.from_numpy(2 * np.pi * points)[None, ..., None, None] for points in SQUARE.points())
    truth = (2 + (x + y).sin()).repeat(2, 1, 1, 1, 1)
    return truth + 0.3 + 0.1 * (x - y).cos(), truth


@pytest.mark.parametrize("by_sample", RISKS.values(), ids=RISKS)
def test_lost_pixels_add_no_short_waves_and_what_is_predicted_there_does_not_matter(by_sample):
    prediction, truth = smooth_frames()
    lost = torch.from_numpy(np.random.default_rng(0).random(truth.shape) < 0.05)
    wild = prediction.masked_fill(lost, 1e3).requires_grad_()
    found = by_sample(wild, truth.masked_fill(lost, torch.nan))
    torch.testing.assert_close(found, by_sample(prediction, truth), rtol=0.07, atol=0)
    (gradient,) = torch.autograd.grad(found.sum(), wild)
    assert gradient.isfinite().all() and ((gradient == 0) == lost).all()


def test_a_lost_frame_does_not_lower_the_error_of_persistence():
    prediction, truth = smooth_frames()
    by_sample = RISKS["over persistence"]
    torch.testing.assert_close(
        by_sample(prediction, truth.index_fill(0, torch.tensor(1), torch.nan))[:, 0], by_sample(prediction, truth)[:, 0]
    )


@pytest.mark.parametrize("compared", ["parameters", "steps", "both"])
def test_samples_and_steps_with_no_truth_are_as_if_they_were_not_there(compared):
    settings = ObjectiveSettings(environments=compared)
    by_sample = torch.rand(5, 3, 2, generator=torch.Generator().manual_seed(0))
    has_truth = torch.outer(torch.tensor([1.0, 1, 1, 0, 0]), torch.tensor([1.0, 1, 0]))
    found = group_losses(by_sample, [0, 0, 1, 1, 2], 0.0, settings, 1.0, has_truth)
    torch.testing.assert_close(found, group_losses(by_sample[:3, :2], [0, 0, 1], 0.0, settings, 1.0))


def test_a_gap_does_not_spread_through_a_derivative():
    x, y = (2 * np.pi * points for points in SQUARE.points())
    lost = np.random.default_rng(0).random(x.shape) < 0.1
    values = torch.from_numpy(np.where(lost, np.nan, np.sin(x + y)))[None, None, None]
    slopes = Frames(values, values, values, {}, values, values, None, SQUARE).derivative(values, "x")
    np.testing.assert_allclose(slopes[0, 0, 0], np.where(lost, np.nan, 2 * np.pi * np.cos(x + y)), atol=0.05)


def test_a_users_term_counts_the_measured_values_and_has_a_finite_gradient(toys):
    dataset = open_dataset(toys / "line", "id")
    batch = Batch.of(list(dataset), dataset.description)
    whole = np.full_like(batch.fields, 3)
    gappy = whole.copy()
    gappy[:, 2:, :, 3] = np.nan
    view = untrained(toys).view("line")
    exact, problem = (Problem.of_batch(view, replace(batch, fields=fields)) for fields in (whole, gappy))
    prediction = (exact.targets() + 0.5 / view.fields.std).requires_grad_()
    term = Objective(ObjectiveSettings(terms={"slopes": named(slope_error)})).losses(problem, prediction)[..., 2]
    assert term.detach() == pytest.approx(0.25, rel=1e-3)
    assert torch.autograd.grad(term.sum(), prediction)[0].isfinite().all()
