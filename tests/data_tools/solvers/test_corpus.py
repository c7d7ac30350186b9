"""The corpus's calculus against closed forms, and what it promises of every trajectory."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from data_tools.errors import OpmixError
from data_tools.loading.source import BatchSettings
from data_tools.solvers.corpus.box import Box
from data_tools.solvers.corpus.random_equations import RandomEquations
from data_tools.sources.generation import SolvedSource
from tests.support.data import generated

SIZE = 32
K = 6 * np.pi / SIZE
CELLS = np.arange(SIZE)
# Along an axis of each kind: a function that meets its condition, and the derivative.
WAVES = {
    "periodic": (np.sin(K * CELLS + 1), K * np.cos(K * CELLS + 1)),
    "zero_flux": (np.cos(K * (CELLS + 0.5)), -K * np.sin(K * (CELLS + 0.5))),
    "zero_value": (np.sin(K * (CELLS + 0.5)), K * np.cos(K * (CELLS + 0.5))),
}


@pytest.mark.parametrize("boundaries", list(itertools.product(WAVES, repeat=2)), ids=str)
def test_a_box_differentiates_a_wave(boundaries):
    box = Box(SIZE, boundaries)
    (f, df), (g, dg) = (WAVES[name] for name in boundaries)
    coefficients = box.coefficients(np.outer(f, g))
    assert_allclose(box.values(coefficients), np.outer(f, g), atol=1e-5)
    assert_allclose(box.gradient(coefficients), [np.outer(df, g), np.outer(f, dg)], atol=1e-5)
    assert_allclose(box.values(box.divergence(box.gradient(coefficients))), -2 * K**2 * np.outer(f, g), atol=1e-5)


SHAPES = [
    {"dimensions": 1, "fields": 4},
    {"dimensions": 1, "fields": 2, "walls": 1, "boundary": "zero_value"},
    {"dimensions": 2, "fields": 1, "walls": 1, "static": True, "forcing": True},
]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_every_trajectory_is_finite_in_motion_and_its_own(shape, tmp_path):
    dataset = generated(RandomEquations(16, **shape), tmp_path, environments=4, trajectories=3)
    space = (16,) * shape["dimensions"]
    for trajectory in dataset:
        assert trajectory.fields.shape == (21, shape["fields"], *space)
        assert np.isfinite(trajectory.fields).all()
        assert np.abs(trajectory.fields[-1] - trajectory.fields[-2]).reshape(shape["fields"], -1).max(1).min() > 1e-3
        if shape.get("forcing"):
            assert trajectory.static.shape == (1, *space) and trajectory.forcing.shape == (21, 1, *space)
    assert len({trajectory.fields.tobytes() for trajectory in dataset}) == len(dataset)


def test_the_source_gives_new_equations_that_depend_on_the_seed_and_the_turn_alone(tmp_path):
    family = RandomEquations(16, dimensions=1)
    dataset = generated(family, tmp_path)

    def group(source, seed, turn):
        windows = source.windows(seed, turn, BatchSettings(1, 2, 2), history=4, rollout=3)
        return np.stack([source.read(window).fields for window in windows])

    source = SolvedSource(family, dataset)
    groups = [group(source, seed, turn) for seed in (0, 1) for turn in (0, 1, 10**9)]
    assert groups[0].shape == (4, 7, 2, 16)
    assert len({window.tobytes() for some in groups for window in some}) == 4 * len(groups)
    assert_array_equal(group(SolvedSource(family, dataset), 1, 10**9), groups[-1])


@pytest.mark.parametrize("wrong", [{"dimensions": 4}, {"fields": 0}, {"walls": 3}, {"boundary": "sticky"}], ids=str)
def test_a_shape_that_it_cannot_draw_is_refused_by_name(wrong):
    with pytest.raises(OpmixError, match=next(iter(wrong))):
        RandomEquations(16, **wrong)
