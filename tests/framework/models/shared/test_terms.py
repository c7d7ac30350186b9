"""What a GPU does with the shared model's terms and its solve is what plain operations do."""

from dataclasses import replace

import pytest
import torch

from framework.kernels.calling import cpu_paths_on, without_kernels
from framework.models.shared.filters import MIDPOINTS
from framework.models.shared.layout import Row, layout_for
from framework.models.shared.regression import solve
from framework.models.shared.sampling import Sampler
from framework.models.shared.terms import Terms
from framework.training.counting import CostCounter
from opmix import Axis, Grid
from tests.support.shared import drifting, problem_of_history, shared_model

FIELDS, TOKENS, POINTS = 2, 3, 7
MOST_KERNELS = 3900  # a bound to lower, and never to raise


def random(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize(
    ("directions", "weightings", "partners"), [(0, 1, None), (2, 1, None), (3, FIELDS, None), (1, 1, [[0, 2], [1, 0]])]
)
def test_the_operators_give_the_plain_inner_products_and_sums_and_their_gradients(directions, weightings, partners):
    factors = [(kind, None) for kind in ("factors", "laplacians")]
    factors += [(kind, along) for kind in ("factors", "potentials") for along in range(directions)]
    rows = [Row("linear", 0), *(Row(kind, n, along) for kind, along in factors for n in range(len(MIDPOINTS)))]
    layout = layout_for((*rows, Row("experts", 0)), directions, False)
    partners = partners and torch.tensor([partners] * 2)
    terms = Terms(random(2, TOKENS, len(layout.rows), POINTS), None, layout, FIELDS, partners, Sampler(None, 0))
    given = terms.values, random(2, FIELDS, POINTS), random(2, weightings, POINTS), random(2, FIELDS, len(terms.labels))

    def outcome(dtype):
        values, target, weights, coefficients = inputs = [one.to(dtype, copy=True).requires_grad_() for one in given]
        own = replace(terms, values=values)
        with CostCounter("cpu") as counter:
            gram, total = own.gram_matrix(target, weights), own.combined(coefficients)
        losses = ((one * random(*one.shape)).sum() for one in (gram, total))
        gradients = [one for loss in losses for one in torch.autograd.grad(loss, inputs, materialize_grads=True)]
        return [gram, total, *gradients], counter.kernels

    with cpu_paths_on():
        found, fused_kernels = outcome(torch.float32)
    expected, plain_kernels = outcome(torch.float64)
    assert fused_kernels < plain_kernels / 2
    for one, other in zip(found, expected, strict=True):
        assert (one - other).norm() <= 1e-6 * other.norm()


def test_the_solve_and_its_first_two_derivatives_are_right():
    rows, right = random(2, 3, 4).double().requires_grad_(), random(2, 3).double().requires_grad_()
    torch.testing.assert_close(solve(rows @ rows.mT, right), torch.linalg.solve(rows @ rows.mT, right))
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda rows, right: solve(rows @ rows.mT, right), (rows, right), fast_mode=True)


def test_a_gpus_path_gives_the_plain_forecast_and_gradient_in_few_kernels(toys):
    model = shared_model(toys, stir=0.02, limits={"points": 256, "refiner": 4, "reweights": True})
    frames = torch.from_numpy(drifting((9, 10), 7))[None] + 0.1 * random(1, 7, 2, 9, 10)
    problem = problem_of_history(model, frames, Grid([Axis("x", 9), Axis("y", 10, boundary="zero_flux")]))

    def outcome():
        change = model(problem, 2).frames - problem.persistence()
        return change, torch.cat([one.flatten() for one in torch.autograd.grad(change.norm(), [*model.parameters()])])

    with without_kernels():
        expected = outcome()
    with cpu_paths_on(), CostCounter("cpu") as counter:
        found = outcome()
    assert all((one - other).norm() < 1e-4 * other.norm() for one, other in zip(found, expected, strict=True))
    assert counter.kernels <= MOST_KERNELS
