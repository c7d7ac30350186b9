"""Conjugate gradients on the normal equations, for each sample of a batch apart. Tensors are (…, batch, channel).

SciPy's and torch's solvers take a batch as one problem, so a sample's result would depend on the others.
"""

from collections.abc import Callable

import torch
from torch import Tensor


def sum_by_sample(values: Tensor) -> Tensor:
    """The sum over all axes but the batch, (batch, 1)."""
    return values.reshape(-1, *values.shape[-2:]).sum((0, 2))[:, None]


def conjugate_gradients(times: Callable[[Tensor], Tensor], right: Tensor, tolerance: float, most_steps: int) -> Tensor:
    """Solve `times`(x) = `right`, for a symmetric map that is not negative, until the residual falls by `tolerance`."""
    solution = torch.zeros_like(right)
    residual = direction = right
    square = sum_by_sample(residual.square())
    enough = tolerance**2 * square
    for _ in range(most_steps):
        if not (is_open := square > enough).any():
            break
        image = times(direction)
        curvature = sum_by_sample(direction * image)
        is_open &= curvature > 0
        length = (square / curvature).where(is_open, 0)
        solution = solution + length * direction
        residual = (residual - length * image).where(is_open, 0)
        before, square = square, sum_by_sample(residual.square())
        direction = residual + (square / before).where(is_open, 0) * direction
    return solution
