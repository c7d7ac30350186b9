import numpy as np
import pytest
import torch

from data_tools.loading.batches import Batch
from framework.models.frames import Frames
from framework.models.problem import Problem
from framework.training.losses import Objective
from framework.training.settings import ObjectiveSettings
from opmix import Axis, Grid, OpmixError, Sphere, open_dataset
from tests.support.models import untrained
from tests.support.own_code import largest_error, named, wrong_shape


def frames_on(domain, values):
    values = torch.from_numpy(values)[None, None, None]
    return Frames(values, values, values, {}, values, values, None, domain)


def test_derivatives_on_a_grid_are_in_its_own_lengths():
    grid = Grid((Axis("x", 16, 3.0), Axis("y", 9, 2.0, "zero_flux")))
    x, y = grid.points()
    k = 2 * np.pi / 3
    frames = frames_on(grid, np.sin(k * x) * y**2)
    assert frames.derivative(frames.truth, "x", "y")[0, 0, 0] == pytest.approx(2 * k * np.cos(k * x) * y, abs=1e-9)
    with pytest.raises(OpmixError, match="axis=z"):
        frames.derivative(frames.truth, "z")


def test_derivatives_and_means_on_the_sphere():
    sphere = Sphere(12, 24)
    theta, phi = np.meshgrid(sphere.colatitudes(), sphere.longitudes(), indexing="ij")
    frames = frames_on(sphere, np.sin(theta) * np.cos(phi))
    assert frames.derivative(frames.truth, "south")[0, 0, 0] == pytest.approx(np.cos(theta) * np.cos(phi), abs=1e-6)
    assert frames.derivative(frames.truth, "east")[0, 0, 0] == pytest.approx(-np.sin(phi), abs=1e-6)
    assert frames.mean(frames.truth**2).item() == pytest.approx(1 / 3)


@pytest.fixture
def losses(toys):
    dataset = open_dataset(toys / "torus", "id")
    problem = Problem.of_batch(untrained(toys).view("torus"), Batch.of(list(dataset), dataset.description))
    errors = torch.arange(1.0, 6).view(5, 1) * torch.tensor([0.1, 0.3])  # (sample, field), in physical units
    prediction = problem.frames[2:] + errors / problem.view.fields.std
    return lambda **settings: Objective(ObjectiveSettings(relative=False, **settings)).losses(problem, prediction)[:, 0]


def test_a_term_sees_physical_units_and_each_sample_alone(losses):
    found = losses(terms={"most": named(largest_error), "elsewhere": named(largest_error, families=["box"])})
    assert found[:, 2:] == pytest.approx(np.outer(range(1, 6), [0.3, 0]), abs=1e-5)
    with pytest.raises(OpmixError, match=r"objective.terms.mine returned the shape \(99,\)"):
        losses(terms={"mine": named(wrong_shape)})


def test_field_weights_make_a_weighted_mean(losses):
    assert losses(field_weights={"torus/a": 3})[0, 0].item() == pytest.approx((3 * 0.1**2 + 0.3**2) / 4, rel=1e-4)
