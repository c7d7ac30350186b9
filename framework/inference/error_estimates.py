"""Estimate a forecast's error at each lead, and for how many frames it beats persistence.

A model that was trained on the family has its errors on `val`. Any other forecasts a second time, from an earlier
start, unless it is a mixture that has done so itself. docs/explanation/error-estimate.md explains these ways, and how
the constants were chosen.
"""

import itertools
import math
import sys
from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from framework.models.calibration import Calibration, ValErrors
from framework.models.model import Model
from framework.models.problem import Fusion, Problem
from framework.models.second_start import (
    FEWEST_FRAMES,
    LeadError,
    SecondStart,
    distance,
    earlier_start,
    error_ratio,
    growth_exponent,
    interval,
)

_TRUSTED_BELOW = 0.8  # of persistence's error, which leaves room for the estimate's own
_UNRELATED = math.sqrt(2)  # the distance between two unrelated states, over their spread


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
            error, over_persistence = (values.to(frame) for values in self.estimate(step, frame.detach()))
            is_finite = frame.isfinite().reshape(-1, *error.shape).all(0)
            lead = LeadError(error.where(is_finite, torch.inf), over_persistence.where(is_finite.all(1), torch.inf))
            self._last = step, lead
        return self._last[1]

    @abstractmethod
    def estimate(self, step: int, frame: Tensor) -> LeadError:
        """The error of each step's frame in turn, as long as that is finite."""


@torch.no_grad()
def estimator_for(model: Model, problem: Problem, calibration: Calibration | None) -> Estimator:
    """The estimator for a model's rollout of a problem. `calibration` is its family's, if it was trained on that."""
    if calibration and calibration.val_errors:
        return _FromVal(problem, calibration.val_errors)
    takes_fewer_frames = model.takes_any_family or model.takes_any_step
    if takes_fewer_frames and problem.view.window >= FEWEST_FRAMES:
        return _FromSecondStart(model, problem)
    return _Unknown()


def good_for(over_persistence: Tensor) -> Tensor:
    """From (batch, step) to (batch,): the leading frames that can be trusted to beat persistence; 0 if unknown."""
    return (over_persistence < _TRUSTED_BELOW).long().cumprod(1).sum(1)


class FromFusion(Estimator):
    """Takes a mixture's own estimate, once `hear` is its `Problem.on_fusion`.

    Attributes:
        fusion: That of the newest step. It stays None if the network forecasts alone, which then starts a second time.
    """

    def __init__(self, model: Model, problem: Problem) -> None:
        super().__init__()
        self._model = model
        self._problem = problem
        self._of_network: Estimator | None = None
        self.fusion: Fusion | None = None

    def hear(self, step: int, fusion: Fusion) -> None:
        """Keep a step's fusion, which comes before its frame."""
        self.fusion = fusion

    def estimate(self, step: int, frame: Tensor) -> LeadError:
        """What the mixture has just said, if anything."""
        if self.fusion:
            return LeadError(self.fusion.error, self.fusion.over_persistence)
        self._of_network = self._of_network or estimator_for(self._model, replace(self._problem, effort=0.0), None)
        return self._of_network.estimate(step, frame)


class _Unknown(Estimator):
    def estimate(self, step: int, frame: Tensor) -> LeadError:
        """NaN."""
        error = frame.new_full(frame.shape[-2:], torch.nan)
        return LeadError(error, error[:, 0])


class _FromSecondStart(Estimator):
    """Rolls the model out again, without the last given frames, and compares the two rollouts."""

    def __init__(self, model: Model, problem: Problem) -> None:
        super().__init__()
        earlier = earlier_start(problem)
        second = model.frames_after(earlier, sys.maxsize, model.prepare(earlier))
        self._second_start = SecondStart(problem, second)

    def estimate(self, step: int, frame: Tensor) -> LeadError:
        """Step the second rollout, and add what it shows to the evidence."""
        return self._second_start.estimate(step, frame)


class _FromVal(Estimator):
    """Scales the model's errors on `val` by the sample's own pace. A pace unlike any there adds to the error."""

    def __init__(self, problem: Problem, val: ValErrors) -> None:
        super().__init__()
        self._problem = problem
        self._val = val
        self._errors, persistence = (
            torch.from_numpy(np.array(by_lead, float)).to(problem.frames.device)
            for by_lead in (val.errors, val.persistence_errors)
        )
        leads = torch.arange(1, len(persistence) + 1).to(persistence)[:, None]
        self._persistence = persistence.maximum((persistence.square().cumsum(0) / leads).sqrt())  # as for a cycle
        self._leads = self._pace = self._errors.new_zeros(len(problem.params), 1)

    def estimate(self, step: int, frame: Tensor) -> LeadError:
        """Look up the lead, which a model in continuous time counts in steps of training."""
        if not step:
            self._pace = pace_of(self._problem, frame)[:, None]
        self._leads = self._leads + interval(self._problem, self._problem.view.window - 1 + step)[:, None]
        persistence = _at_leads(self._persistence, self._leads, exponents=(0, 1), ceiling=_UNRELATED)
        error = _at_leads(self._errors, self._leads, exponents=(0.5, 2), ceiling=_UNRELATED * persistence.clamp_max(1))
        slowest, typical, fastest = self._val.paces
        if typical:
            persistence = persistence * self._pace / typical
            error = error * self._pace.clamp_min(slowest) / typical
            error = error.maximum((error * (self._pace / fastest).square()).minimum(persistence))
        return LeadError(error, error_ratio(error, persistence))


def _at_leads(by_lead: Tensor, leads: Tensor, exponents: tuple[float, float], ceiling: Tensor | float) -> Tensor:
    """Interpolate (lead, field) at leads (batch, 1). Past the last, it grows by a power law up to `ceiling`."""
    count = len(by_lead)
    lower = leads[:, 0].floor().clamp(0, count - 1).long()
    within = (by_lead[lower - 1] * (lower[:, None] > 0)).lerp(by_lead[lower], leads - lower[:, None])
    beyond = by_lead[-1] * (leads / count) ** growth_exponent(by_lead).clamp(*exponents)
    return within.where(leads <= count, beyond.clamp_max(ceiling).maximum(by_lead[-1]))


def pace_of(problem: Problem, first: Tensor) -> Tensor:
    """(batch,): the root mean square change in a step, over the last given frames and the `first` predicted one."""
    window = problem.view.window
    frames = [*problem.frames[max(window - FEWEST_FRAMES, 0) : max(window - 1, 0)], problem.persistence(), first]
    start = window + 1 - len(frames)
    rates = [
        distance(problem, after, before) / interval(problem, start + place)[:, None]
        for place, (before, after) in enumerate(itertools.pairwise(frames))
    ]
    return torch.stack(rates).square().nanmean((0, 2)).sqrt()
