"""The operator for polynomials against written-out products: in torch, in Triton's interpreter and on a GPU."""

import itertools
import math

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from framework.kernels.operators import register_flop_formulas
from framework.kernels.polynomials.operators import POLYNOMIALS, POLYNOMIALS_BACKWARD, evaluate
from framework.kernels.polynomials.tables import Monomial, Polynomials
from tests.support.triton_kernels import assert_fit, compiled_for, interpreted

ROWS, WEIGHTS = 4, 3  # the last of each is never used
FEW = [[Monomial((), 1, 0)], [], [Monomial((0, 0, 2), -1, 1), Monomial((1,), 1, 0), Monomial((2, 1), 1, 1)]]
MANY = [[Monomial(rows, (-1) ** n, n % 2) for n, rows in enumerate([*itertools.product(range(3), repeat=3)] * 2)]]
# The polynomials, the points, those of the weights, and the type of the result: a regression's rows, and a long sum.
CASES = {"rows": (FEW, 531, 531, torch.float64), "sum": (MANY, 67, 1, torch.float32)}
MORE_CASES = {
    "short sums": (FEW, 531, 1, torch.float32),
    "long rows": (MANY, 128, 128, torch.float64),
    "one point": (FEW, 1, 1, torch.float64),
}


def written_out(polynomials, values, weights):
    def product(monomial):
        return monomial.sign * weights[:, monomial.weight] * math.prod(values[:, row] for row in monomial.factors)

    return torch.stack([sum(map(product, one), 0 * values[:, 0]) for one in polynomials], 1)


def operands(points, weighted_points, dtype=torch.float32, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    shapes = (2, ROWS, points), (2, WEIGHTS, weighted_points)
    return [torch.randn(shape, generator=generator).to(device, dtype).requires_grad_() for shape in shapes]


def with_gradients(result, inputs):
    slopes = torch.arange(result.numel(), device=result.device).view_as(result).float().cos()
    return [result, *torch.autograd.grad(result, inputs, slopes.to(result))]


def run(case, device="cpu"):
    polynomials, *points, dtype = case
    inputs = operands(*points, device=device)
    return with_gradients(evaluate(Polynomials(polynomials, ROWS, WEIGHTS), *inputs, dtype), inputs)


def assert_agrees(case, found):
    inputs = operands(*case[1:3], torch.float64)
    assert found[0].dtype == case[3]
    for one, expected in zip(found, with_gradients(written_out(case[0], *inputs), inputs), strict=True):
        assert one.shape == expected.shape and (one.cpu() - expected).abs().max() < 1e-5 * expected.abs().max()


@pytest.mark.parametrize("name", CASES | MORE_CASES)
def test_torch_and_the_interpreted_kernel_agree_with_float64(name):
    case = (CASES | MORE_CASES)[name]
    assert_agrees(case, run(case))
    with interpreted() as launched:
        assert_agrees(case, run(case))
    assert len(launched) == 3


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES | MORE_CASES)
def test_a_gpu_agrees_with_float64_and_repeats_itself(name):
    case = (CASES | MORE_CASES)[name]
    found = run(case, "cuda")
    assert_agrees(case, found)
    assert all(map(torch.equal, found, run(case, "cuda")))


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("name", [*CASES, *(pytest.param(name, marks=pytest.mark.slow) for name in MORE_CASES)])
def test_the_kernel_compiles_with_no_spilled_register(name, architecture):
    with compiled_for(architecture) as kernels:
        run((CASES | MORE_CASES)[name])
    assert_fit(kernels, architecture)


@pytest.mark.parametrize("weighted_points", [1, 2])
def test_it_has_second_derivatives(weighted_points):
    polynomials = Polynomials(FEW, ROWS, WEIGHTS)
    inputs = operands(2, weighted_points, torch.float64)
    assert torch.autograd.gradgradcheck(lambda *inputs: evaluate(polynomials, *inputs), inputs, fast_mode=True)


def test_the_operators_keep_torchs_rules_and_count_their_arithmetic():
    polynomials = Polynomials(FEW, ROWS, WEIGHTS)
    tables = polynomials.tables(torch.device("cpu"))
    values, weights = operands(5, 1)
    torch.library.opcheck(POLYNOMIALS, (values, weights, tables, torch.float64))
    torch.library.opcheck(
        POLYNOMIALS_BACKWARD, (values.detach(), weights.detach(), torch.ones(2, 3, 5), *tables[4:], True)
    )
    register_flop_formulas()
    with FlopCounterMode(display=False) as counter:
        evaluate(polynomials, values, weights)
    assert counter.get_total_flops() == 2 * 4 * 2 * 5  # for 4 monomials, at 5 points of 2 samples


def test_rows_that_are_not_there_are_refused():
    with pytest.raises(ValueError, match="rows below 2"):
        Polynomials(FEW, 2, WEIGHTS)
    with pytest.raises(ValueError, match="do not fit"):
        evaluate(Polynomials(FEW, ROWS + 1, WEIGHTS), *operands(5, 5))
