"""Hold a field's mean, or keep it from going below zero, whatever the model."""

import torch
from torch import Tensor

from framework.bases.on_device import constant_like
from framework.bases.selection import area_shares_of
from framework.models.problem import Problem


class Constraints:
    """Projects each frame of one rollout onto `model.conserve` and `model.positive`."""

    def __init__(self, problem: Problem) -> None:
        view = problem.view
        first = problem.persistence()
        self._conserved = constant_like(first, view.conserved, torch.bool)
        self._positive = constant_like(first, view.positive, torch.bool)
        self._zero = -view.fields.mean / view.fields.std
        self._known = torch.ones_like(first) if problem.known is None else problem.known.to(first)
        self._shares = area_shares_of(problem.domain, first)[..., None, None] * self._known
        self._mean = self._mean_of(first)  # of the start, so that rounding does not add up
        if problem.measured is not None:  # then of the newest frame that owes the least to filled values
            means = torch.stack([self._mean_of(frame) for frame in problem.frames[: view.window]])
            counts = torch.stack([mask.reshape(-1, *first.shape[-2:]).sum(0) for mask in problem.measured])
            newness = torch.arange(view.window, device=first.device)[:, None, None]
            self._mean = means.gather(0, (counts * view.window + newness).argmax(0, keepdim=True))[0]

    def __call__(self, frame: Tensor) -> Tensor:
        """Shift the conserved fields of a standardised frame to their means, and cut the positive ones at zero.

        A field that is both is then scaled, so that it keeps its mean.
        """
        frame = frame.where(~self._conserved, frame + (self._mean - self._mean_of(frame)) * self._known)
        above = (frame - self._zero).clamp_min(0)
        gain = (self._mean - self._zero).clamp_min(0) / self._mean_of(above).clamp_min(1e-20)
        return frame.where(~self._positive, self._zero + above * gain.where(self._conserved, 1))

    def _mean_of(self, frame: Tensor) -> Tensor:
        """The mean over the known points, weighted by area: (batch, field)."""
        total, area = (part.reshape(-1, *frame.shape[-2:]).sum(0) for part in (frame * self._shares, self._shares))
        return total / area.clamp_min(1e-20)
