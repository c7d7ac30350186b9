"""The corpus's flows and conservation laws against closed forms, and what its instruments make of a solution."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from data_tools.errors import OpmixError
from data_tools.loading.source import BatchSettings
from data_tools.solvers.corpus.arrays import HOST
from data_tools.solvers.corpus.box import Box
from data_tools.solvers.corpus.conservation import Gas, LawRequest, ScalarLaw
from data_tools.solvers.corpus.integration import EquationRequest
from data_tools.solvers.corpus.observation import random_view
from data_tools.solvers.corpus.random_equations import RandomEquations
from data_tools.solvers.corpus.random_flows import Flow, RandomFlows
from data_tools.solvers.corpus.random_shocks import RandomShocks
from data_tools.sources.generation import SolvedSource, solve
from tests.support.data import generated


def last_frame(request):
    return request.solve([request], HOST)[0][-1]


def fields_of(family, seed):
    return solve(family, [{}], [np.array([seed, 0])])[0]["fields"]


@pytest.mark.parametrize("dimensions", [2, 3])
def test_taylor_and_greens_vortices_drift_with_the_stream_and_decay(dimensions):
    box = Box(12, ["periodic"] * dimensions)
    k, stream, viscosity, fields = 2 * np.pi / 12, 0.4, 0.05, dimensions + 1

    def exact(time):
        x, y = k * (np.indices(box.shape)[0] - stream * time), k * np.indices(box.shape)[-1]
        size = 0.6 * math.exp(-2 * viscosity * k**2 * time)
        between = [0 * x] * (dimensions - 2)
        dye = np.sin(x) * np.sin(y)  # which is constant along the streamlines
        return np.stack([stream + size * np.sin(x) * np.cos(y), *between, -size * np.cos(x) * np.sin(y), size * dye])

    nothing = np.zeros((fields, *box.shape))
    flow = Flow(box, np.full(fields, viscosity), 0.0, nothing[0], nothing, np.zeros((fields, fields)))
    assert_allclose(last_frame(EquationRequest(flow.equation(0.5), exact(0), 8)), exact(4), atol=1e-4)


def test_an_ideal_gas_reaches_the_exact_states_of_laxs_problem():
    """The states between the waves are those of the exact Riemann solver."""
    gas = Gas(1.4, is_ideal=True)
    x = (np.arange(400) + 0.5) / 400
    start = np.where(x < 0.5, [[0.445], [0.698], [3.528]], [[0.5], [0.0], [0.571]])
    fastest = 0.698 + math.sqrt(1.4 * 3.528 / 0.445)
    found = gas.primitive(last_frame(LawRequest(gas, gas.conserved(start), ["edge"], 4 * fastest, 14)))
    assert_allclose(found[:, [200, 310]], [[0.3446, 1.3041], [1.5287, 1.5287], [2.4661, 2.4661]], rtol=5e-3)
    assert x[found[0] > 0.9].max() == pytest.approx(0.5 + 2.4793 * 0.14, abs=4e-3)


def test_a_standing_wave_of_shallow_water_between_walls_has_its_period():
    water = Gas(2.0, is_ideal=False)
    x, y = np.pi * (np.indices((32, 24)) + 0.5) / np.reshape([32, 24], (2, 1, 1))
    wave = 1e-3 * np.cos(x) * np.cos(y)
    start = water.conserved(np.stack([1 + wave, 0 * x, 0 * x, 0 * x]))
    half_period = 1 / math.hypot(1 / 32, 1 / 24)
    assert_allclose(last_frame(LawRequest(water, start, ["symmetric"] * 2, half_period, 1))[0], 1 - wave, atol=2e-5)


def test_a_shock_of_a_scalar_law_moves_at_rankine_and_hugoniots_speed():
    law = ScalarLaw(np.array([[0.2, 1.0, 0.6]]))
    found = last_frame(LawRequest(law, 1.0 * (np.arange(100) < 20)[None], ["edge"], 1.8, 20))[0]
    assert_allclose(found[:35], 1, atol=1e-3)
    assert_allclose(found[41:], 0, atol=1e-3)
    assert found.sum() == pytest.approx(20 + 20 * (0.2 + 1 / 2 + 0.6 / 3), abs=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_a_coarse_window_of_a_ramp_is_a_steeper_ramp(seed):
    ramps = np.indices((18, 18)).astype(float)
    seen = random_view(2, 18, 4, 3, np.random.default_rng(seed))(ramps)
    assert_allclose(seen - seen[:, :1, :1], 3 * np.indices((4, 4)))


FAMILIES = [
    RandomFlows(12, fields=3, window=True, obstacles=True),
    RandomFlows(8, dimensions=3, fields=1),
    RandomShocks(24, dimensions=1, fields=3, refinement=2),
    RandomShocks(12, fields=1, periodic=True, noisy=1),
    RandomEquations(8, dimensions=3, fields=1, hidden=1, walls=1),
    RandomEquations(16, dimensions=1, window=True, refinement=2, longest_stride=3, static=True, forcing=True),
]


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: f"{family.name}-{family.dimensions}")
def test_a_trajectory_fits_its_description_and_follows_from_its_seed(family):
    description = family.description()
    first, again, other = (fields_of(family, seed) for seed in (1, 1, 2))
    assert first.shape == (21, family.fields, *description.domain.shape) and np.isfinite(first).all()
    assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_a_family_with_gaps_is_stored_and_says_so(tmp_path):
    family = RandomEquations(16, dimensions=1, fields=1, gaps=True)
    dataset = generated(family, tmp_path)
    assert SolvedSource(family, dataset).has_gaps
    assert all(0 < np.isnan(trajectory.fields).mean() < 0.35 for trajectory in dataset)


def test_a_trajectory_serves_as_many_turns_as_it_has_uses(tmp_path):
    family = RandomShocks(16, dimensions=1, fields=1)
    dataset = generated(family, tmp_path)
    source = SolvedSource(family, dataset, uses=3)
    windows = [source.windows(0, turn, BatchSettings(1, 4, 1), history=4, rollout=3) for turn in range(4)]
    keys, starts = (
        [tuple(getattr(one, name) for one in group) for group in windows] for name in ("trajectory", "start")
    )
    assert keys[0] == keys[1] == keys[2] != keys[3] and len(set(starts)) == 4
    source.read(windows[0][0])
    assert_array_equal(source.read(windows[2][0]).fields, SolvedSource(family, dataset).read(windows[2][0]).fields)


@pytest.mark.parametrize(
    ("family", "wrong"),
    [
        (RandomFlows, {"dimensions": 1}),
        (RandomFlows, {"fields": 5}),
        (RandomShocks, {"fields": 5}),
        (RandomShocks, {"noisy": 2}),
    ],
    ids=str,
)
def test_what_it_cannot_draw_is_refused_by_name(family, wrong):
    with pytest.raises(OpmixError, match=next(iter(wrong))):
        family(16, **wrong)
