"""Polynomials as an operator, with their gradients. plain.py says what they compute."""

from typing import Any

import torch
from torch import Tensor

from framework.kernels.calling import can_fuse_gradient, differentiate_plainly
from framework.kernels.operators import below_autograd, define, register_autograd
from framework.kernels.polynomials.plain import plain_gradient, plain_polynomials
from framework.kernels.polynomials.tables import Polynomials

_TRITON = "framework.kernels.polynomials.in_triton"


def evaluate(polynomials: Polynomials, values: Tensor, weights: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """The polynomials (batch, polynomial, point) in values (batch, row, point), with weights (batch, row, point or 1).

    They are multiplied out in the type of the values, and stored as `dtype`. It takes no trace or function transform.
    """
    batch, rows, points = values.shape
    if (rows, weights.shape[1]) != polynomials.rows or len(weights) != batch or weights.shape[2] not in (1, points):
        found = f"Values {tuple(values.shape)} and weights {tuple(weights.shape)}"
        raise ValueError(f"{found} do not fit each other, or polynomials in {polynomials.rows} rows of them.")
    return _polynomials(values, weights, polynomials.tables(values.device), dtype or values.dtype)


def _shape_of(values: Tensor, starts: Tensor, sums_points: bool = False) -> tuple[int, int, int]:
    return values.shape[0], starts.shape[0] - 1, 1 if sums_points else values.shape[2]


def _flops(values: Tensor, entries: Tensor) -> int:
    """One multiplication and addition for each monomial, as a product of matrices would take to sum them."""
    return 2 * values.shape[0] * entries.shape[0] * values.shape[2]


POLYNOMIALS = define(
    "polynomials(Tensor values, Tensor weights, Tensor[] tables, ScalarType dtype) -> Tensor",
    shapes=lambda values, weights, tables, dtype: values.new_empty(_shape_of(values, tables[0]), dtype=dtype),
    flops=lambda values, weights, tables, dtype: _flops(values, tables[1]),
    in_torch=plain_polynomials,
    in_triton=f"{_TRITON}:polynomials",
)
POLYNOMIALS_BACKWARD = define(
    "polynomials_backward(Tensor values, Tensor weights, Tensor gradient, Tensor starts, Tensor entries, "
    "bool sums_points) -> Tensor",
    shapes=lambda values, weights, gradient, starts, entries, sums: values.new_empty(_shape_of(values, starts, sums)),
    flops=lambda values, weights, gradient, starts, entries, sums: _flops(values, entries),
    in_torch=plain_gradient,
    in_triton=f"{_TRITON}:polynomials_backward",
)


class _Polynomials(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, weights: Tensor, tables: list[Tensor], dtype: torch.dtype) -> Tensor:
        ctx.save_for_backward(values, weights)
        ctx.tables = tables
        with below_autograd():
            return POLYNOMIALS(values.contiguous(), weights.contiguous(), tables, dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, weights = ctx.saved_tensors
        if not can_fuse_gradient():
            return differentiate_plainly(plain_polynomials, (values, weights, ctx.tables, gradient.dtype), [gradient])
        operands = values.contiguous(), weights.contiguous(), gradient.contiguous()
        of_values = of_weights = None
        if ctx.needs_input_grad[0]:
            of_values = POLYNOMIALS_BACKWARD(*operands, *ctx.tables[2:4], False)
        if ctx.needs_input_grad[1]:
            of_weights = POLYNOMIALS_BACKWARD(*operands, *ctx.tables[4:], weights.shape[2] == 1)
        return of_values, of_weights, None, None


_polynomials = register_autograd(POLYNOMIALS, _Polynomials.apply)
