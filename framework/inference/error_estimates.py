"""Estimate a forecast's error at each lead, and for how many frames it beats persistence.

A model that was trained on the family has its errors on `val`. Any other forecasts a second time, from an earlier
start. docs/explanation/error-estimate.md explains both ways, and how the constants were chosen.
"""

import itertools
import math
import sys
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from data_tools.dates import cycles_in
from framework.bases.selection import area_shares_of
from framework.models.calibration import Calibration, ValErrors
from framework.models.model import Model
from framework.models.problem import Problem

_TRUSTED_BELOW = 0.8  # of persistence's error, which leaves room for the estimate's own
_FEWEST_FRAMES = 3  # two show a change, and the third tests it
_HELD_BACK = 2
_FASTEST_GROWTH = 4  # of an error from the first lead to the second, in a history with no break
_REVISION_SHARE = 0.5  # of a squared revision, which spans two leads, that counts towards one
_REVISION_MEMORY = 0.8  # the share of the earlier revisions that still counts a lead later
_CAUTION = 0.3  # the share that is added to a zero-shot error over persistence's, from _CAUTIOUS_FROM leads on
_CAUTIOUS_FROM = 10
_ROUNDING = 1e-5  # of a field's size: a smaller spread says nothing of its units
_UNRELATED = math.sqrt(2)  # the distance between two unrelated states, over their spread


class LeadError(NamedTuple):
    """The estimated error of one predicted frame. It is NaN if it is unknown, and infinite if the frame diverged."""

    error: Tensor  # (batch, field): the root mean square over space, by area, in standardised units
    over_persistence: Tensor  # (batch,): that over persistence's estimated error at this lead; zero-shot, with a margin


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
    if takes_fewer_frames and problem.view.window >= _FEWEST_FRAMES:
        return _FromSecondStart(model, problem)
    return _Unknown()


def good_for(over_persistence: Tensor) -> Tensor:
    """From (batch, step) to (batch,): the leading frames that can be trusted to beat persistence; 0 if unknown."""
    return (over_persistence < _TRUSTED_BELOW).long().cumprod(1).sum(1)


class _Unknown(Estimator):
    def estimate(self, step: int, frame: Tensor) -> LeadError:
        """NaN."""
        error = frame.new_full(frame.shape[-2:], torch.nan)
        return LeadError(error, error[:, 0])


class _FromSecondStart(Estimator):
    """Rolls the model out again, without the last given frames, and keeps that rollout at the same lead as the first.

    On the held-back frames its errors are known. After them, it is compared with the first rollout's frame of the same
    time. That *revision* is the error which two more leads add, so the squares of the revisions are summed.
    """

    def __init__(self, model: Model, problem: Problem) -> None:
        super().__init__()
        self._problem = problem
        history = problem.frames[: problem.view.window]
        self._held = min(_HELD_BACK, len(history) + 1 - _FEWEST_FRAMES)
        earlier = _earlier_start(problem, self._held)
        self._second = model.frames_after(earlier, sys.maxsize, model.prepare(earlier))
        self._references = deque[Tensor]()  # the first rollout's frames that the second has yet to reach
        # (lag, batch, field): the furthest that the fields moved in the last so many frames, from one on.
        distances = torch.stack([distance(problem, frame, history[-1]) for frame in history[:-1]])
        self._reach = distances.flip(0).cummax(0).values
        self._reach_exponent = _exponent(self._reach).clamp(0, 1)
        self._is_tested = _is_tested(problem)
        self._units = _spread(problem, history)
        tested = torch.stack([self._error_on_given(frame) for frame in range(-self._held, 0)])
        # A last frame that breaks with those before it spoils the very first lead.
        self._tested_errors = torch.cat([tested[:1].maximum(tested[-1:] - _FASTEST_GROWTH * tested[:1]), tested[1:]])
        self._squared_revisions = self._squared_moves = torch.zeros_like(self._units)

    def estimate(self, step: int, frame: Tensor) -> LeadError:
        """Step the second rollout, and add what it shows to the evidence."""
        self._compare(step, frame)
        moved = distance(self._problem, frame, self._problem.persistence())
        self._squared_moves = self._squared_moves + moved.square()
        # A cycle that returns to its start would otherwise make persistence look unbeatable for a moment.
        moved = moved.maximum((self._squared_moves / (step + 1)).sqrt())
        tested = self._tested_errors[: step + 1]
        error = (tested[-1].square() + self._squared_revisions).sqrt()
        # Two rollouts with the same bias agree. It shows only in how the error grew on the held-back frames.
        error = error.maximum(tested[-1] * ((step + 1) / len(tested)) ** _exponent(tested).clamp(0, 1))
        # However far the second rollout strays, the first is no worse than one that is unrelated to the truth.
        error = error.fmin(moved.hypot(self._reach[-1])).where(self._is_tested, torch.nan)
        # A forecast that runs away says nothing of persistence's error, so the history's own motion limits that.
        persistence = moved.minimum(self._reach_at(step + 1)).where(self._is_tested, torch.nan)
        caution = 1 + _CAUTION * min(step / _CAUTIOUS_FROM, 1)  # the first lead was tested, and later ones were not
        return LeadError(error, caution * _ratio(error / self._units, persistence / self._units))

    def _compare(self, step: int, frame: Tensor) -> None:
        self._references.append(frame)
        if step >= self._held:
            revision = distance(self._problem, next(self._second), self._references.popleft())
            self._squared_revisions = _REVISION_MEMORY * self._squared_revisions + _REVISION_SHARE * revision.square()

    def _error_on_given(self, frame: int) -> Tensor:
        """Step the second rollout to a held-back `frame`, counted from the end, and measure its error."""
        problem = self._problem
        second, given = next(self._second), problem.frames[problem.view.window + frame]
        error = distance(problem, second, given)
        if problem.measured is None:
            return error
        where_measured = distance(problem, second, given, problem.measured[frame])
        return error.where(where_measured.isnan(), where_measured)  # filled values count only where there are no others

    def _reach_at(self, lead: int) -> Tensor:
        lags = len(self._reach)
        return self._reach[lead - 1] if lead <= lags else self._reach[-1] * (lead / lags) ** self._reach_exponent


def _earlier_start(problem: Problem, held: int) -> Problem:
    """The problem without its last `held` frames. Forcing and intervals count from the first frame, so they stay."""
    earlier = replace(problem, on_bound=None, disturb=None)
    for _ in range(held):
        earlier = earlier.without_last_frame()
    if problem.phases is None:
        return earlier
    description = problem.view.description
    cycles = problem.phases.new_tensor(cycles_in(description.dt, description.time_units, description.calendar))
    elapsed = torch.stack([_interval(problem, earlier.view.window - 1 + gap) for gap in range(held)]).sum(0)
    return replace(earlier, phases=(problem.phases - elapsed[:, None] * cycles) % 1)


def _is_tested(problem: Problem) -> Tensor:
    """(batch, field): whether the last given frame tests a forecast. One that is missing or repeated does not."""
    window = problem.view.window
    measured = None if problem.measured is None else problem.measured[-1]
    last_change = distance(problem, problem.frames[window - 1], problem.frames[window - 2], measured)
    is_tested = (last_change > 0).any(1, keepdim=True) & ~last_change.isnan()
    if problem.measured is None:
        return is_tested
    frames_with_values = problem.measured.reshape(window, -1, *is_tested.shape).any(1).sum(0)
    return is_tested & (frames_with_values >= _FEWEST_FRAMES)


def _spread(problem: Problem, history: Tensor) -> Tensor:
    """(batch, field): the standard deviation over space and time, in which fields of any units can be added."""
    shares = area_shares_of(problem.domain, history)
    centre = torch.tensordot(shares, history.mean(0), shares.ndim)
    spread = torch.stack([distance(problem, frame, centre) for frame in history]).square().mean(0).sqrt()
    spread = spread.maximum(_ROUNDING * centre.abs())
    return spread.where(spread > 0, torch.inf)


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
        self._leads = self._leads + _interval(self._problem, self._problem.view.window - 1 + step)[:, None]
        persistence = _at_leads(self._persistence, self._leads, exponents=(0, 1), ceiling=_UNRELATED)
        error = _at_leads(self._errors, self._leads, exponents=(0.5, 2), ceiling=_UNRELATED * persistence.clamp_max(1))
        slowest, typical, fastest = self._val.paces
        if typical:
            persistence = persistence * self._pace / typical
            error = error * self._pace.clamp_min(slowest) / typical
            error = error.maximum((error * (self._pace / fastest).square()).minimum(persistence))
        return LeadError(error, _ratio(error, persistence))


def _at_leads(by_lead: Tensor, leads: Tensor, exponents: tuple[float, float], ceiling: Tensor | float) -> Tensor:
    """Interpolate (lead, field) at leads (batch, 1). Past the last, it grows by a power law up to `ceiling`."""
    count = len(by_lead)
    lower = leads[:, 0].floor().clamp(0, count - 1).long()
    within = (by_lead[lower - 1] * (lower[:, None] > 0)).lerp(by_lead[lower], leads - lower[:, None])
    beyond = by_lead[-1] * (leads / count) ** _exponent(by_lead).clamp(*exponents)
    return within.where(leads <= count, beyond.clamp_max(ceiling).maximum(by_lead[-1]))


def _exponent(by_lead: Tensor) -> Tensor:
    """The power of the lead by which values (lead, …) grow over the last half of the leads; 1 if they do not say."""
    half = max(len(by_lead) // 2, 1)
    return ((by_lead[-1] / by_lead[half - 1]).log() / math.log(len(by_lead) / half)).nan_to_num(1)


def _ratio(error: Tensor, persistence: Tensor) -> Tensor:
    """From two (batch, field) to (batch,), over the fields whose errors are known. Where neither errs, they tie."""
    is_known = ~error.isnan()
    ratio = error.nansum(1) / persistence.where(is_known, 0).sum(1)
    return ratio.nan_to_num(1, torch.inf).where(is_known.any(1), torch.nan)


def pace_of(problem: Problem, first: Tensor) -> Tensor:
    """(batch,): the root mean square change in a step, over the last given frames and the `first` predicted one."""
    window = problem.view.window
    frames = [*problem.frames[max(window - _FEWEST_FRAMES, 0) : max(window - 1, 0)], problem.persistence(), first]
    start = window + 1 - len(frames)
    rates = [
        distance(problem, after, before) / _interval(problem, start + place)[:, None]
        for place, (before, after) in enumerate(itertools.pairwise(frames))
    ]
    return torch.stack(rates).square().nanmean((0, 2)).sqrt()


def distance(problem: Problem, frame: Tensor, other: Tensor, counted: Tensor | None = None) -> Tensor:
    """(batch, field): the root mean square difference of two frames, by area. NaN in them counts as infinite.

    It is over the points that are `counted`, by default those that are forecast, and is NaN if there are none.
    """
    squares = (frame - other).double().square().nan_to_num(torch.inf, torch.inf)  # float32 would overflow in some units
    shares = area_shares_of(problem.domain, squares)
    counted = problem.known if counted is None else counted
    if counted is None:
        return torch.tensordot(shares, squares, shares.ndim).sqrt()
    total, area = (torch.tensordot(shares, some, shares.ndim) for some in (squares.where(counted, 0), counted.double()))
    return (total / area).sqrt()


def _interval(problem: Problem, frame: int) -> Tensor:
    """(batch,): the time from the frame of this number to the next, over the family's `dt`."""
    if problem.intervals is None:
        return torch.ones_like(problem.params[:, 0])
    return problem.intervals[min(frame, len(problem.intervals) - 1)]
