"""The fusion of experts whose errors are known."""

import itertools
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

import opmix
from framework.models.zero_shot.gate import Gate
from tests.support.fusing import erring, fused
from tests.support.shared import drifting, problem_of_history

GIVEN, STEPS = 10, 6
LINE = opmix.Grid([opmix.Axis("x", 32)])


@pytest.fixture(scope="module")
def base():
    return opmix.load("opmix-base")


@pytest.fixture(params=["rule", "shipped"])
def gate(request, base):
    return Gate.from_json(base.findings.get("gate", {}) if request.param == "shipped" else {})


@pytest.fixture(scope="module")
def truth():
    """(time, point, sample, field)"""
    fields = [[drifting((32,), 60, 2 * sample + field)[:, 0] for field in range(2)] for sample in range(2)]
    return torch.from_numpy(np.array(fields)).permute(2, 3, 0, 1)


@pytest.fixture
def problem(base, truth):
    return problem_of_history(base, truth[:GIVEN].permute(2, 0, 3, 1), LINE)


def growing(size, seed):
    """An error of a fixed smooth shape, which grows by `size` with each lead."""
    shape = torch.from_numpy(drifting((32,), 1, 100 + seed)[0, 0])[:, None, None]
    return lambda time, lead: size * lead * shape / shape.square().mean().sqrt()


def error_of(frames, truth):
    return (frames - truth[GIVEN : GIVEN + len(frames)]).square().mean(1).sqrt()


def test_each_field_follows_the_expert_that_is_far_better_there(problem, truth, gate):
    first, second = torch.tensor([1e-4, 1e-1]), torch.tensor([1e-1, 1e-4])
    experts = {"network": erring(truth, growing(first, 0)), "equation": erring(truth, growing(second, 1))}
    frames, fusions = fused(problem, STEPS, gate, **experts)
    assert (error_of(frames, truth) < 1.2e-4 * torch.arange(1, STEPS + 1)[:, None, None]).all()
    assert (fusions[-1].shares["network"][:, 0] > 0.99).all() and (fusions[-1].shares["equation"][:, 1] > 0.99).all()
    assert list(fusions[0].shares) == ["network", "equation", "mean", "persistence"]
    torch.testing.assert_close(sum(fusions[-1].shares.values()), torch.ones(2, 2))


def test_the_estimate_is_near_the_true_error(problem, truth, gate):
    frames, fusions = fused(problem, STEPS, gate, network=erring(truth, growing(0.02, 0)))
    ratios = torch.stack([fusion.error for fusion in fusions]) / error_of(frames, truth)
    assert ratios.min() > 1 / 3 and ratios.max() < 3
    assert fusions[-1].over_persistence.max() < 0.5


def test_by_the_rule_experts_that_err_alike_in_opposite_ways_cancel(problem, truth):
    experts = {"network": erring(truth, growing(0.02, 0)), "modes": erring(truth, growing(-0.02, 0))}
    frames, _ = fused(problem, STEPS, **experts)
    assert error_of(frames, truth)[-1].max() < 0.1 * 0.02 * STEPS


def test_noise_falls_back_on_its_mean_and_is_not_trusted(base, gate):
    noise = torch.randn(1, GIVEN + STEPS, 1, 32 * 8)
    problem = problem_of_history(base, noise[:, :GIVEN], opmix.Grid([opmix.Axis("x", 32 * 8)]))
    frames, fusions = fused(problem, STEPS, gate)
    assert (problem.physical(frames) - noise[:, GIVEN:]).std() < 1.15  # persistence has 1.41, and the mean 1.05
    assert 0.7 < fusions[-1].error < 1.5


@pytest.mark.parametrize("wild", [torch.nan, torch.inf, 1e30], ids=str)
def test_an_expert_that_blows_up_spoils_neither_the_frames_nor_the_gradient(problem, truth, gate, wild):
    def linear(problem):
        before, last = problem.frames[problem.view.window - 2 : problem.view.window]
        return (last + lead * (last - before) for lead in itertools.count(1))

    def blowing_up(problem):  # in the first sample, from the third lead on
        for lead, frame in enumerate(linear(problem), problem.view.window - GIVEN + 1):
            yield frame * torch.tensor([[wild if lead >= 3 and problem.view.window == GIVEN else 1.0], [1.0]])

    history = problem.frames.clone().requires_grad_()
    frames, fusions = fused(replace(problem, frames=history), STEPS, gate, network=linear, modes=blowing_up)
    assert fusions[1].shares["modes"].min() > 0.01 and not fusions[2].shares["modes"][0].any()
    assert frames.abs().max() < 3 * truth.abs().max() and fusions[-1].error.isfinite().all()
    frames[-1].sum().backward()
    # The last frame is a fixed blend of the last two given ones and of the mean of all.
    shares = fusions[-1].shares
    expected = (STEPS + 1) * (shares["network"] + shares["modes"]) + shares["persistence"] + shares["mean"] / GIVEN
    torch.testing.assert_close(history.grad[-1], expected.expand(32, 2, 2), atol=1e-4, rtol=1e-4)


def test_an_outclassed_expert_is_never_started_and_no_sample_changes_another(base, problem, truth, gate):
    def run(samples):
        started = []

        def rough(problem):
            started.append(problem.view.window)
            return erring(truth[..., samples, :], growing(0.02, 0))(problem)

        exact = erring(truth[..., samples, :], growing(torch.tensor([[1e-5], [0.02]])[samples], 1))
        own = problem_of_history(base, truth[:GIVEN, :, samples].permute(2, 0, 3, 1), LINE)
        return fused(own, STEPS, gate, network=rough, equation=exact)[0], started

    (both, _), (first, started), (second, _) = map(run, (slice(0, 2), slice(0, 1), slice(1, 2)))
    assert started == [GIVEN - 2]
    torch.testing.assert_close(both, torch.cat([first, second], dim=-2), atol=1e-6, rtol=0)


def test_a_bound_counts_only_where_its_expert_has_a_share(problem, truth):
    def bounded(problem):
        for step, frame in enumerate(erring(truth, growing(torch.tensor([[0.1], [1e-3]]), 0))(problem)):
            if problem.on_bound:
                problem.on_bound(step, torch.full((2,), step == 2))
            yield frame

    noted = []
    problem = replace(problem, on_bound=lambda step, acted: noted.append(acted.tolist()))
    fused(problem, 3, network=bounded, equation=erring(truth, growing(0.01, 1)))
    assert noted == [[False, False], [False, False], [False, True]]


def test_the_experts_frames_are_not_kept(problem, truth):
    made, most = [], 0

    def watched(problem):
        nonlocal most
        for frame in erring(truth, growing(0.01, 0))(problem):
            made.append(weakref.ref(frame))
            most = max(most, sum(one() is not None for one in made))
            yield frame

    fused(problem, 20, network=watched)
    assert len(made) == 42 and most <= 4


def test_a_history_that_tests_nothing_is_left_to_the_network(problem, truth, gate):
    frames = problem.frames.clone()
    frames[-1, :, 0] = frames[-2, :, 0]
    experts = {"network": erring(truth, growing(0.1, 0)), "equation": erring(truth, growing(1e-4, 1))}
    fusion = fused(replace(problem, frames=frames), 1, gate, **experts)[1][0]
    assert (fusion.shares["network"][0] == 1).all() and (fusion.shares["network"][1] < 0.01).all()
    assert fusion.error.isnan().tolist() == [[True, True], [False, False]]
    assert fusion.over_persistence.isnan().tolist() == [True, False]


def test_the_shares_depend_on_no_unit_and_no_order_of_fields(base, truth, gate):
    def shares(truth, units):
        problem = problem_of_history(base, truth[:GIVEN].permute(2, 0, 3, 1), LINE)
        experts = {"network": erring(truth, growing(0.1 * units, 0)), "modes": erring(truth, growing(0.15 * units, 1))}
        return torch.stack([*fused(problem, 3, gate, **experts)[1][-1].shares.values()])

    units = torch.tensor([1e6, 1e-6])
    converted = shares((truth.flip(-1) + 3) * units, units).flip(-1)
    torch.testing.assert_close(converted, shares(truth, torch.ones(2)), atol=1e-3, rtol=0)
