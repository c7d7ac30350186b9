"""Estimate a forecast's error at each lead, and for how many frames it beats persistence."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from framework.bases.selection import area_shares_of
from framework.models.calibration import Calibration
from framework.models.model import Model
from framework.models.problem import Problem

_TRUSTED_BELOW = 0.6
_FEWEST_FRAMES = 3
_HELD_BACK = 2


class LeadError(NamedTuple):
    """The estimated error of one predicted frame. NaN means that it is unknown."""

    error: Tensor  # (batch, field): the root mean square over space, by area, in standardised units
    over_persistence: Tensor  # (batch,): that over persistence's estimated error at this lead


class Estimator(ABC):
    """Follows one rollout. Call it for each step, in order, with the undisturbed frame (*space, batch, field).

    A second call with the same step returns the same result.
    """

    def __init__(self) -> None:
        self._last: tuple[int, LeadError] | None = None

    @torch.no_grad()
    def __call__(self, step: int, frame: Tensor) -> LeadError:
        """The estimated error of the frame that was predicted in `step`, counted from zero."""
        if self._last is None or self._last[0] != step:
            self._last = step, self._estimate(step, frame.detach())
        return self._last[1]

    @abstractmethod
    def _estimate(self, step: int, frame: Tensor) -> LeadError: ...


class _Unknown(Estimator):
    def _estimate(self, step: int, frame: Tensor) -> LeadError:
        error = frame.new_full(frame.shape[-2:], torch.nan)
        return LeadError(error, error[:, 0])


class _Disagreement(Estimator):
    def __init__(self, model: Model, problem: Problem) -> None:
        super().__init__()
        self._problem = problem
        self._shares = area_shares_of(problem.domain, problem.frames)
        held = min(_HELD_BACK, problem.view.window - 2)
        with torch.no_grad():
            earlier = replace(problem, on_bound=None, disturb=None, lesson=None)
            for _ in range(held):
                earlier = earlier.without_last_frame()
            self._second = model.frames_after(earlier, 2**62, model.prepare(earlier))
            for _ in range(held):
                next(self._second)

    def _estimate(self, step: int, frame: Tensor) -> LeadError:
        error, moved = (
            torch.tensordot(self._shares, (frame - other).square(), self._shares.ndim).sqrt()
            for other in (next(self._second), self._problem.persistence())
        )
        error = error.nan_to_num(torch.inf, torch.inf)
        return LeadError(error, error.sum(1) / moved.nan_to_num(1, 1).sum(1))


def estimator_for(model: Model, problem: Problem, calibration: Calibration | None) -> Estimator:
    """The estimator for a model's rollout of a problem. `calibration` is its family's, if it was trained on that."""
    if (model.takes_any_family or model.takes_any_step) and problem.view.window >= _FEWEST_FRAMES:
        return _Disagreement(model, problem)
    return _Unknown()


def good_for(over_persistence: Tensor) -> Tensor:
    """From (batch, step) to (batch,): the leading frames that can be trusted to beat persistence; 0 if unknown."""
    return (over_persistence < _TRUSTED_BELOW).long().cumprod(1).sum(1)
