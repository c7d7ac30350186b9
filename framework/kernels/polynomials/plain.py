"""Polynomials in ordinary operations: the definition, and the path for second derivatives."""

import torch
from torch import Tensor
from torch.nn import functional

from framework.kernels.polynomials.tables import ABSENT, FIRST_FACTOR, GRADIENT, OUTPUT, SIGN, WEIGHT

_VALUES_AT_ONCE = 2**25


def plain_polynomials(values: Tensor, weights: Tensor, tables: list[Tensor], dtype: torch.dtype) -> Tensor:
    """The polynomials (batch, polynomial, point), multiplied out in the type of the values and stored as `dtype`."""
    return _sum_of_entries(values, weights, None, *tables[:2]).to(dtype)


def plain_gradient(
    values: Tensor, weights: Tensor, gradient: Tensor, starts: Tensor, entries: Tensor, sums_points: bool
) -> Tensor:
    """The gradient of the values or of the weights, whichever the table is for, from that of the polynomials.

    It is summed in float64 if that gradient is: the terms of a regression nearly cancel.
    """
    by_point = _sum_of_entries(values, weights, gradient, starts, entries)
    return (by_point.sum(-1, keepdim=True) if sums_points else by_point).to(values.dtype)


def _sum_of_entries(
    values: Tensor, weights: Tensor, gradient: Tensor | None, starts: Tensor, entries: Tensor
) -> Tensor:
    batch, _, points = values.shape
    dtype = values.dtype if gradient is None else torch.promote_types(values.dtype, gradient.dtype)
    columns = {WEIGHT: _after_ones(weights)} | dict.fromkeys(range(FIRST_FACTOR, WEIGHT), _after_ones(values))
    if gradient is not None:
        columns[GRADIENT] = _after_ones(gradient)
    total = values.new_zeros(batch, len(starts) - 1, points, dtype=dtype)
    for some in entries.split(max(_VALUES_AT_ONCE // max(batch * points, 1), 1)):
        products = some[:, SIGN, None].to(dtype)
        for column, operand in columns.items():
            products = products * operand.index_select(1, some[:, column] - ABSENT)
        total.index_add_(1, some[:, OUTPUT], products)
    return total


def _after_ones(operand: Tensor) -> Tensor:
    """The operand after a row of ones, which stands for an absent factor."""
    return functional.pad(operand, (0, 0, 1, 0), value=1.0)
