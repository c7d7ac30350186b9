"""The given frames, as the experts that need no equation read them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from framework.models.problem import Problem

_ROUNDING = 1e-5  # of a field's size: a smaller change counts for less than the other fields' do


@dataclass(frozen=True, eq=False)
class History:
    """The newest given frames, each field less its mean and over the size of its departures from its mean in time."""

    values: Tensor  # (batch, time, field, *space)
    weights: Tensor  # (batch, 1, field, *space): each point's share of the area; zero where nothing is known
    offset: Tensor  # (batch, 1, field, *ones)
    scale: Tensor
    dtype: torch.dtype  # of the problem's frames

    @classmethod
    def of(cls, problem: Problem, most_frames: int) -> "History":
        """The last frames of a problem's window, in float32 or better."""
        frames = problem.frames[: problem.view.window][-most_frames:]
        values = frames.movedim((-2, -1), (0, 2)).to(torch.promote_types(frames.dtype, torch.float32)).contiguous()
        weights = torch.from_numpy(problem.domain.area_shares()).to(values).expand_as(values[:, :1])
        if problem.known is not None:
            weights = weights * problem.known.movedim((-2, -1), (0, 1))[:, None]
        axes = (1, *range(3, values.ndim))
        weights = weights / weights.sum(axes, keepdim=True).clamp_min(1e-30)

        def mean(some: Tensor) -> Tensor:
            return (some * weights).sum(axes, keepdim=True) / len(frames)

        given = values.detach().double()
        offset = mean(given)
        scale = mean((given - given.mean(1, keepdim=True)).square() + (_ROUNDING * given).square()).sqrt().to(values)
        offset, scale = offset.to(values), scale.where(scale > 0, 1)
        return cls((values - offset) / scale, weights, offset, scale, frames.dtype)

    def frame(self, values: Tensor) -> Tensor:
        """From (batch, field, *space) in these units to a frame of the problem, (*space, batch, field)."""
        return (values * self.scale[:, 0] + self.offset[:, 0]).movedim((0, 1), (-2, -1)).to(self.dtype)
