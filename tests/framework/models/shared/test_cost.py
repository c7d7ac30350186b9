"""The network's cost is in proportion to the points and the fields, and its limits change little else."""

import numpy as np
import pytest
import torch

from data_tools.errors import OpmixError
from framework.models.shared import model as network
from framework.models.shared.sampling import Sampler, at_points
from framework.training.counting import CostCounter
from opmix import Axis, Grid
from tests.support.shared import drifting, over_persistence, problem_of_history, shared_model

GIVEN = 8


def posed(model, history):
    return problem_of_history(
        model, history, Grid([Axis(*axis) for axis in zip("xy", history.shape[3:], strict=False)])
    )


def forecast(model, frames, steps=3):
    problem = posed(model, frames[:, :GIVEN])
    return problem.physical(model(problem, steps).frames)


def counted(model, fields, points):
    with torch.no_grad():
        problem = posed(model, torch.randn(1, 4, fields, points, generator=torch.Generator().manual_seed(0)))
        with CostCounter("cpu") as counter:
            model(problem, 1)
    return np.array([counter.flops, counter.moved, counter.peak])


def ring(fields):
    """(1, time, field, point): u_i' = 0.2 (u_{i+1} − u_{i−1}), solved exactly, from independent random states."""
    rates = 0.2 * (torch.eye(fields).roll(1, 1) - torch.eye(fields).roll(-1, 1))
    start = torch.randn(fields, 96, generator=torch.Generator().manual_seed(0))
    return torch.stack([torch.matrix_exp(rates * time) @ start for time in range(GIVEN + 3)])[None]


def test_work_and_memory_are_in_proportion_to_the_fields(toys):
    limited, unlimited = shared_model(toys, limits={"partners": 1}), shared_model(toys)
    assert (counted(limited, 12, 128) < 4.4 * counted(limited, 3, 128)).all()
    assert counted(unlimited, 4, 128)[0] > 3 * counted(unlimited, 2, 128)[0]


def test_further_points_cost_alike_and_add_nothing_to_the_regression(toys):
    limited, unlimited = shared_model(toys, limits={"points": 256}), shared_model(toys)
    few, more, most = (counted(limited, 2, points)[0] for points in (256, 512, 768))
    assert most - more == pytest.approx(more - few, rel=0.05)
    fits = limited.prepare(posed(limited, ring(2)[:, :4])).fits
    gram_matrices = 2 * 256 * sum(len(fit.labels) ** 2 for fit in fits)  # at the least, for 256 points in two steps
    assert more - few < (counted(unlimited, 2, 512) - counted(unlimited, 2, 256))[0] - gram_matrices


def test_within_its_limits_a_model_forecasts_as_one_without_any(toys):
    frames = ring(3)[..., :32]
    limited = shared_model(toys, stir=0.02, limits={"points": 256, "partners": 2})
    assert forecast(limited, frames, 1).equal(forecast(shared_model(toys, stir=0.02), frames, 1))


def test_a_sum_over_the_sample_estimates_that_over_all_points_for_any_wave():
    x = torch.arange(4096) / 4096
    waves = 1 + torch.cos(2 * torch.pi * torch.arange(1, 2049, 1)[:, None] * x)[None]
    target = (x < 0.02).float()[None, None]
    weights = (x < 0.9).float()[None, None] / (0.9 * 4096)
    points, sampled = Sampler(1024, seed=0)(target, weights)
    assert points.max() < 0.9 * 4096 and (points < 0.02 * 4096).sum() == target.sum()
    assert ((at_points(waves, points) * sampled).sum(-1) - (waves * weights).sum(-1)).abs().max() < 0.15


def test_a_sample_of_the_points_finds_advection_and_diffusion_whatever_else_is_in_the_batch(toys):
    model = shared_model(toys, limits={"points": 512}).requires_grad_(False)
    frames = torch.from_numpy(np.stack([drifting((24, 24), GIVEN + 3, seed) for seed in range(2)]))
    both = forecast(model, frames)
    assert over_persistence(both, frames, GIVEN) < 0.05
    assert (forecast(model, frames[1:]) - both[1:]).norm() < 0.01 * (both[1:] - frames[1:, GIVEN - 1]).norm()


def test_each_field_of_a_ring_has_its_two_neighbours_among_its_partners(toys):
    model = shared_model(toys, limits={"partners": 4}).requires_grad_(False)
    frames = ring(12)
    partners = model.prepare(posed(model, frames[:, :GIVEN])).partners[0].tolist()
    for field, (own, *others) in enumerate(partners):
        assert own == field and {(field - 1) % 12, (field + 1) % 12} < {*others}
    assert over_persistence(forecast(model, frames), frames, GIVEN) < 0.05


def test_recomputing_in_pieces_gives_the_same_gradients_in_less_memory(toys, monkeypatch):
    model = shared_model(toys, stir=0.02, limits={"points": 256, "partners": 1}, width=64).double()
    frames = ring(3).double()

    def gradients_and_peak():
        with CostCounter("cpu") as counter:
            gradients = torch.autograd.grad(forecast(model, frames, 1).square().sum(), list(model.experts.parameters()))
        return torch.cat([gradient.flatten() for gradient in gradients]), counter.peak

    expected, whole = gradients_and_peak()
    monkeypatch.setattr(network, "_MOST_KEPT_OF_TERMS", 0)
    monkeypatch.setattr(network, "_MOST_KEPT_OF_EXPERTS", 2**15)
    found, peak = gradients_and_peak()
    assert (found - expected).norm() < 1e-6 * expected.norm()
    assert peak < 0.6 * whole


@pytest.mark.parametrize("limits", [{"points": 10}, {"partners": -1}, {"partners": 2.5}])
def test_a_wrong_limit_is_named(limits, toys):
    with pytest.raises(OpmixError, match=f"model.forecaster.{next(iter(limits))}="):
        shared_model(toys, limits=limits)
