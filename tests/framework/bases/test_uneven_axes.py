"""Stretched axes are transformed at their true points; a model that was trained otherwise keeps its transforms."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import fft

import opmix
from data_tools.format.statistics import Moments
from framework.bases.grid import PinnedGridBasis
from framework.bases.selection import basis_for
from framework.bases.uneven import taken_as_even
from framework.inference.exporting.one_step import OneStep
from framework.inference.forecaster import as_forecaster
from framework.layers.initialisation import initialise
from framework.models.mixture.model import Mixture
from framework.models.settings import FamilySpec
from opmix import Axis, Description, Grid
from tests.support.models import model_settings, save

pytestmark = pytest.mark.filterwarnings("ignore::opmix.UnfamiliarInputWarning")
LIKE = torch.zeros((), dtype=torch.float64)
STRETCHINGS = {
    "chebyshev": lambda s: (1 - np.cos(np.pi * s)) / 2,
    "tanh": lambda s: 0.5 + np.tanh(2 * (2 * s - 1)) / np.tanh(2) / 2,
    "layer": lambda s: (20**s - 1) / 19,
    "random": lambda s: s + np.random.default_rng(0).uniform(-0.45, 0.45, len(s)) / len(s),
}
# Each is a sum of waves that meet the boundary, with its derivative.
FUNCTIONS = {
    "periodic": lambda x: (1 + np.sin(4 * np.pi * x + 1), 4 * np.pi * np.cos(4 * np.pi * x + 1)),
    "zero_flux": lambda x: (1 + np.cos(3 * np.pi * x), -3 * np.pi * np.sin(3 * np.pi * x)),
    "zero_value": lambda x: (np.sin(3 * np.pi * x), 3 * np.pi * np.cos(3 * np.pi * x)),
}


def stretched(name, size, boundary="zero_flux"):
    return Axis("x", size, 1.0, boundary, 0.0, tuple(STRETCHINGS[name]((np.arange(size) + 0.5) / size)))


def as_field(values):
    return torch.from_numpy(values)[..., None, None]


@pytest.mark.parametrize("boundary", FUNCTIONS)
@pytest.mark.parametrize("name", STRETCHINGS)
@pytest.mark.parametrize("is_last", [False, True])
def test_a_function_has_the_coefficients_and_the_slopes_that_it_has_on_even_points(name, boundary, is_last):
    found = []
    for axis in (Axis("x", 16, 1.0, boundary), stretched(name, 48, boundary)):
        grid = Grid([Axis("y", 6), axis] if is_last else [axis, Axis("y", 6)])
        x, y = grid.points()[:: -1 if is_last else 1]
        values, slopes = (part * (2 + np.sin(2 * np.pi * y)) for part in FUNCTIONS[boundary](x))
        basis = basis_for(grid, 6, LIKE, own=PinnedGridBasis)
        found.append(coefficients := basis.analyse(as_field(values)))
        assert_allclose(basis.synthesise(coefficients), as_field(values), atol=1e-10)
        assert_allclose(np.pi * basis.gradient(coefficients)[..., 0, int(is_last), 0], slopes, atol=1e-9)
        halves = [slice(0, 3), slice(3, grid.shape[0])]
        assert_allclose(
            sum(basis.slab(rows).analyse(as_field(values[rows])) for rows in halves), coefficients, atol=1e-12
        )
    assert_allclose(*found, atol=1e-10)


@pytest.mark.parametrize("name", STRETCHINGS)
def test_a_function_that_is_no_sum_of_waves_has_nearly_its_integrals(name):
    axis = stretched(name, 96)
    found = basis_for(Grid([axis]), 8, LIKE).analyse(as_field(np.exp(axis.points()))).flatten()
    k = np.arange(8)
    assert_allclose(found, np.where(k, np.sqrt(2), 1) * (np.e * (-1.0) ** k - 1) / (1 + (np.pi * k) ** 2), atol=2e-4)


@pytest.mark.parametrize("boundary", FUNCTIONS)
@pytest.mark.parametrize("name", STRETCHINGS)
@pytest.mark.parametrize("size", [3, 8, 200])
def test_no_noise_is_amplified_where_the_gaps_are_coarse(name, boundary, size):
    basis = basis_for(Grid([stretched(name, size, boundary)]), None, LIKE, own=PinnedGridBasis)
    assert basis.analyse(torch.eye(size).double()[..., None]).abs().sum(2).max() < 2


def test_nodes_that_do_not_fill_the_stated_length_give_their_own():
    nodes = np.array(stretched("tanh", 32).nodes)
    values = as_field(np.cos(3 * nodes))
    axes = [Axis("x", 32, boundary="open", nodes=scale * nodes + 5) for scale in (0.01, 300)]
    small, large = (basis_for(Grid([axis]), 6, LIKE).analyse(values) for axis in axes)
    assert len(small) == 6
    assert_allclose(small, large, atol=1e-8)


def model_on(axis):
    moments = Moments(*((value,) for value in (1.0, 0.0, 1.0, -1.0, 1.0)))
    spec = FamilySpec(Description("line", Grid([axis]), ("u",), 1.0, 2), {"fields": moments, "increments": moments})
    model = as_forecaster(Mixture(model_settings(), [spec]))
    initialise(model, 0)
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn(weight.shape)
    return model.requires_grad_(False)


def history_on(axis):
    return torch.tensor(np.cos(np.pi * np.outer([1, 2], axis.points())), dtype=torch.float32)[None, :, None]


@pytest.mark.parametrize("other", [stretched("layer", 64), stretched("tanh", 90), Axis("x", 64, boundary="zero_flux")])
def test_a_model_of_one_stretching_forecasts_on_another(other):
    model = model_on(trained := stretched("chebyshev", 64))
    expected = model.rollout(history_on(trained), 1)[0, 0, 0] - history_on(trained)[0, -1, 0]
    found = model.rollout(history_on(other), 1, domain=Grid([other]))[0, 0, 0] - history_on(other)[0, -1, 0]
    assert_allclose(found, np.interp(other.points(), trained.points(), expected), atol=0.01 * np.ptp(expected.numpy()))


@pytest.mark.slow
def test_an_export_on_uneven_points_gives_the_models_step():
    model = model_on(axis := stretched("tanh", 24))
    history = history_on(axis)
    exported = torch.export.export(OneStep(model, "line", Grid([axis])), (history,))
    assert_allclose(exported.module()(history), model.rollout(history, 1)[:, 0], atol=1e-5)


def test_a_stored_model_that_took_its_nodes_as_even_still_does(tmp_path):
    save(model := model_on(axis := stretched("chebyshev", 24)), tmp_path / "model")
    assert opmix.load(tmp_path / "model").rollout(history_on(axis), 1).equal(model.rollout(history_on(axis), 1))
    content = json.loads((tmp_path / "model/model.json").read_text())
    del content["families"][0]["transforms_at_nodes"]
    (tmp_path / "model/model.json").write_text(json.dumps(content))
    save(opmix.load(tmp_path / "model"), tmp_path / "again")
    old = opmix.load(tmp_path / "again")
    assert not old.rollout(history_on(axis), 1).allclose(model.rollout(history_on(axis), 1), atol=1e-3)
    values = np.random.default_rng(0).standard_normal(24)
    for domain in (old.view().domain, old.view().seen_as(Grid([stretched("tanh", 24)]))):
        found = basis_for(domain, 24, LIKE, old.view().domain).analyse(as_field(values)).flatten()
        assert_allclose(found, fft.dct(values, norm="ortho") / np.sqrt(24), atol=1e-12)
    resumed = replace(old.view().spec, takes_nodes_as_even=False).with_transforms_of(list(old.families.values()))
    assert resumed.takes_nodes_as_even and taken_as_even(resumed.description.domain) == old.view().domain
