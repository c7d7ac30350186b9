import math

import numpy as np
import pytest
import torch

from framework.models.mixture.masks import similarity
from framework.training.losses import TERMS, group_losses, losses_over_persistence, sample_losses
from framework.training.settings import ObjectiveSettings
from opmix import Axis, Grid, Sphere


def test_losses_equal_their_fft_formulas():
    prediction, truth = torch.randn(2, 3, 8, 7, 4, 2, dtype=torch.float64)
    domain = Grid((Axis("x", 8), Axis("y", 7)))
    std = torch.tensor([2.0, 0.1], dtype=torch.float64)
    squared = (np.fft.fftfreq(8, 1 / 8)[:, None] ** 2 + np.fft.fftfreq(7, 1 / 7) ** 2)[:, :, None, None]

    def norm(frames, weight):
        return (weight * np.abs(np.fft.fft2(frames, axes=(1, 2), norm="forward")) ** 2).sum((1, 2)).mean(-1).T

    error = (prediction - truth).numpy()
    absolute = [norm(error * std.numpy(), weight) for weight in (1, squared)]
    relative = [np.sqrt(norm(error, weight) / (norm(truth.numpy(), weight) + 1e-2)) for weight in (1, 1 + squared)]
    np.testing.assert_allclose(sample_losses(prediction, truth, domain, std, relative=False), np.stack(absolute, -1))
    np.testing.assert_allclose(sample_losses(prediction, truth, domain, std, relative=True), np.stack(relative, -1))


def test_a_risk_over_persistence_is_the_logarithm_of_their_ratio_in_any_units():
    truth = torch.randn(1, 8, 3, 2, dtype=torch.float64)
    last_given = torch.randn(8, 3, 2, dtype=torch.float64)
    shares = torch.tensor([0.5, 0.125], dtype=torch.float64)  # of persistence's error, in each field
    prediction = truth + shares * (last_given - truth)
    units = torch.tensor([1e3, 1.0])
    by_sample = losses_over_persistence(units * prediction, units * truth, units * last_given, Grid([Axis("x", 8)]))
    assert by_sample.shape == (3, 1, 2)
    np.testing.assert_allclose(by_sample, math.log(0.25 / 3e-3), rtol=1e-4)


@pytest.mark.parametrize(("share", "expected"), [(0.25, 0.5), (1.0, 1.0), (math.e**2, 2.0)])
def test_with_a_power_it_is_that_power_of_the_ratio_and_beyond_one_its_logarithm(share, expected):
    truth, last_given = torch.randn(2, 1, 8, 1, 1, dtype=torch.float64)
    prediction = truth + share * (last_given - truth)
    found = losses_over_persistence(prediction, truth, last_given[0], Grid([Axis("x", 8)]), power=0.5)
    np.testing.assert_allclose(found, 2 * (expected - math.sqrt(3e-3)), rtol=1e-4)


def test_losses_on_the_sphere_are_weighted_by_area_and_degree():
    sphere = Sphere(9, 12, "equiangular")
    z = torch.from_numpy(np.cos(sphere.colatitudes())).view(1, 9, 1, 1, 1).expand(1, 9, 12, 1, 1)
    assert sample_losses(z, 0 * z, sphere, torch.ones(1), False).flatten().tolist() == pytest.approx([1 / 3, 2 / 4 / 3])


def test_an_exact_prediction_of_nothing_has_a_finite_gradient():
    prediction = torch.zeros(1, 4, 1, 1, requires_grad=True)
    sample_losses(prediction, prediction.detach(), Grid((Axis("x", 4),)), torch.ones(1), True).sum().backward()
    assert prediction.grad.isfinite().all()


@pytest.mark.parametrize(("kind", "compared"), [("both", [2, 4, 5, 9]), ("parameters", [3, 7]), ("steps", [3.5, 6.5])])
def test_the_four_terms_by_hand(kind, compared):
    prediction = torch.tensor([[1.0, 2], [5, 9], [3, 6]])
    penalty = similarity(torch.tensor([[1.0, 0, 1], [0, 1, 1]]))
    settings = ObjectiveSettings(invariance=0.3, environments=kind)
    terms = group_losses(torch.stack([prediction, 10 * prediction], -1), [7, 2, 7], penalty, settings, progress=0.5)
    variance = np.var(compared, ddof=1)
    diversity = (2 + 2 * math.exp(-2)) / 4
    loss = 5 + 0.15 * variance + 0.1 * 50 + 1e-3 * diversity
    expected = {"loss": loss, "prediction": 5, "invariance": variance, "frequency": 50, "diversity": diversity}
    assert dict(zip(TERMS, terms.tolist(), strict=True)) == pytest.approx(expected)


def test_one_environment_has_no_variance():
    terms = group_losses(torch.rand(3, 1, 2), [0, 0, 0], 0.0, ObjectiveSettings(), progress=1.0)
    assert terms[TERMS.index("invariance")] == 0


def test_the_invariance_weight_waits_ramps_and_holds():
    weights = [ObjectiveSettings().invariance_at(progress) for progress in (0, 0.35, 0.5, 0.65, 1)]
    assert weights == pytest.approx([0, 0, 5e-4, 1e-3, 1e-3])
