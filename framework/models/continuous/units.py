"""Move between a model's standardised frames and an equation's units and layout."""

import math

import torch
from torch import Tensor

from framework.bases.on_device import constant_like
from framework.models.problem import Problem
from framework.models.view import FamilyView, Standardiser

_GROUPS = ("fields", "static", "forcing")


def scales_of(view: FamilyView) -> list[float]:
    """The root mean square of each field and input. Nothing is shifted, so that a product stays one term."""
    groups = [view.spec.statistics[group] for group in _GROUPS if getattr(view.description, group)]
    return [math.hypot(*pair) or 1.0 for moments in groups for pair in zip(moments.mean, moments.std, strict=True)]


class Units:
    """Converts one family's frames and inputs. `largest` is each field's largest standardised size in training."""

    def __init__(self, view: FamilyView) -> None:
        self._view = view
        self.scales = scales_of(view)
        counts = [len(getattr(view.description, group)) for group in _GROUPS]
        self._sizes = constant_like(view.increment, self.scales).split(counts)
        moments = view.spec.statistics["fields"]
        ends = zip(moments.min, moments.max, moments.mean, moments.std, strict=True)
        self.largest = [max(high - mean, mean - low, std) / std if std else 1.0 for low, high, mean, std in ends]

    def state(self, frames: Tensor) -> Tensor:
        """From standardised (*space, batch, field) to (field, batch, *space)."""
        return _channels_first(frames, self._view.fields, self._sizes[0])

    def standardised(self, state: Tensor) -> Tensor:
        """The inverse of `state`."""
        return self._view.fields(state.movedim((0, 1), (-1, -2)) * self._sizes[0]).contiguous()

    def inputs(self, problem: Problem, frame: int) -> Tensor | None:
        """The static fields and the forcing at a frame and at the next, (2, channel, batch, *space); or None."""
        view = self._view
        if not (view.description.static or view.description.forcing):
            return None
        static = _channels_first(problem.static, view.static, self._sizes[1])
        if not view.description.forcing:
            return torch.stack([static, static])
        forcing = [_channels_first(problem.forcing[frame + end], view.forcing, self._sizes[2]) for end in range(2)]
        return torch.stack([torch.cat([static, one]) for one in forcing])


def _channels_first(values: Tensor, standardiser: Standardiser, sizes: Tensor) -> Tensor:
    return (standardiser.restore(values) / sizes).movedim((-1, -2), (0, 1)).contiguous()
