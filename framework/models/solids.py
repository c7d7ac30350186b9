"""Continue frames into a solid, so that a model which differentiates them meets no jump at its surface."""

import torch
from torch import Tensor

from data_tools.geometry.domain import Grid

_SWEEPS = 8  # each reaches one cell further in


def extended_into(frames: Tensor, solid: Tensor, grid: Grid) -> Tensor:
    """Frames (time, *space, batch, channel) with values at the `solid` points, (*space, batch, 1).

    Near the surface each is the mean of its neighbours, and deep inside that of the frame. The work is fixed, so an
    exported graph does the same. A channel with no value in a frame stays NaN.
    """
    is_known = ~frames.isnan()
    values, weights = frames.masked_fill(~is_known, 0), is_known.to(frames)
    space = tuple(range(1, frames.ndim - 2))
    count = weights.sum(space, keepdim=True)
    mean = (values.sum(space, keepdim=True) / count.clamp_min(1)).masked_fill(count == 0, torch.nan)
    for _ in range(_SWEEPS):
        total, known = _sum_of_neighbours(values, grid), _sum_of_neighbours(weights, grid)
        values = (total / known.clamp_min(1)).where(solid, values)
        weights = known.clamp_max(1).where(solid, weights)
    return values.where(weights > 0, mean).where(solid, frames)


def _sum_of_neighbours(values: Tensor, grid: Grid) -> Tensor:
    """The sum over each point and those beside it. At a wall, the last point stands in for the one beyond."""
    total = values
    for dim, axis in enumerate(grid.axes, 1):
        first, last = values.narrow(dim, 0, 1), values.narrow(dim, axis.size - 1, 1)
        padded = torch.cat([last, values, first] if axis.periodic else [first, values, last], dim)
        total = total + padded.narrow(dim, 0, axis.size) + padded.narrow(dim, 2, axis.size)
    return total
