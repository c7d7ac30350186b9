"""Estimate a rollout's error without the truth, from a second rollout that starts a few frames earlier.

docs/explanation/error-estimate.md explains the rule, and how its constants were chosen.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from data_tools.dates import cycles_in
from framework.bases.selection import area_shares_of
from framework.models.problem import Problem

FEWEST_FRAMES = 3  # two show a change, and the third tests it
_HELD_BACK = 2
_FASTEST_GROWTH = 4  # of an error from the first lead to the second, in a history with no break
_REVISION_SHARE = 0.5  # of a squared revision, which spans two leads, that counts towards one
_REVISION_MEMORY = 0.8  # the share of the earlier revisions that still counts a lead later
_CAUTION = 0.3  # the share that is added to a zero-shot error over persistence's, from _CAUTIOUS_FROM leads on
_CAUTIOUS_FROM = 10
_ROUNDING = 1e-5  # of a field's size: a smaller spread says nothing of its units


class LeadError(NamedTuple):
    """The estimated error of one predicted frame. It is NaN if it is unknown, and infinite if the frame diverged."""

    error: Tensor  # (batch, field): the root mean square over space, by area, in standardised units
    over_persistence: Tensor  # (batch,): that over persistence's estimated error at this lead; zero-shot, with a margin


class Motion:
    """How the given frames of a problem moved. It is the yardstick of every rollout from them.

    Attributes:
        reach: (lag, batch, field): the furthest that the fields moved in the last so many frames, from one on.
        spread: (batch, field): their standard deviation, in which fields of any units can be added; or infinity.
        is_tested: (batch, field): whether the last given frame tests a forecast.
    """

    def __init__(self, problem: Problem) -> None:
        history = problem.frames[: problem.view.window]
        distances = torch.stack([distance(problem, frame, history[-1]) for frame in history[:-1]])
        self.reach = distances.flip(0).cummax(0).values
        self.spread = _spread(problem, history)
        self.is_tested = _is_tested(problem)
        self._exponent = growth_exponent(self.reach).clamp(0, 1)

    def reach_at(self, lead: int) -> Tensor:
        """(batch, field): how far the history's own motion would take the fields in so many frames."""
        lags = len(self.reach)
        return self.reach[lead - 1] if lead <= lags else self.reach[-1] * (lead / lags) ** self._exponent


class GrowingError:
    """The rule by which an error grows from the `tested` errors, (held-back frame, …), of an earlier start.

    A *revision* is the distance between the two starts' forecasts of one frame. It is the error which two more leads
    add, so the squares of the revisions are summed.

    Attributes:
        by_revisions: The newest error as the revisions alone would have it, with no allowance for a bias.
    """

    def __init__(self, tested: Tensor) -> None:
        # A last frame that breaks with those before it spoils the very first lead.
        self._tested = torch.cat([tested[:1].maximum(tested[-1:] - _FASTEST_GROWTH * tested[:1]), tested[1:]])
        self._squared_revisions = torch.zeros_like(tested[0])
        self.by_revisions = self._tested[0]

    def after(self, step: int, revision: Tensor | None) -> Tensor:
        """The error of each step in turn, given the newest revision if there is one."""
        if revision is not None:
            self._squared_revisions = _REVISION_MEMORY * self._squared_revisions + _REVISION_SHARE * revision.square()
        tested = self._tested[: step + 1]
        self.by_revisions = error = (tested[-1].square() + self._squared_revisions).sqrt()
        # Two rollouts with the same bias agree. It shows only in how the error grew on the held-back frames.
        return error.maximum(tested[-1] * ((step + 1) / len(tested)) ** growth_exponent(tested).clamp(0, 1))


class SecondStart:
    """Follows one rollout, and keeps a `second`, which is that of `earlier_start(problem)`, at the same lead.

    On the held-back frames the second's errors are known. After them, it is compared with the first rollout's frame of
    the same time.
    """

    def __init__(self, problem: Problem, second: Iterator[Tensor]) -> None:
        self._problem = problem
        self._motion = Motion(problem)
        self._second = second
        self._held = held_back(problem)
        self._references = deque[Tensor]()  # the first rollout's frames that the second has yet to reach
        tested = [_error_on_given(problem, next(second), frame) for frame in range(-self._held, 0)]
        self._growing = GrowingError(torch.stack(tested))
        self._squared_moves = torch.zeros_like(self._motion.spread)

    def estimate(self, step: int, frame: Tensor) -> LeadError:
        """The error of the first rollout's frame of each step in turn. It steps the second rollout."""
        problem, motion = self._problem, self._motion
        self._references.append(frame)
        revision = distance(problem, next(self._second), self._references.popleft()) if step >= self._held else None
        moved = distance(problem, frame, problem.persistence())
        self._squared_moves = self._squared_moves + moved.square()
        # A cycle that returns to its start would otherwise make persistence look unbeatable for a moment.
        moved = moved.maximum((self._squared_moves / (step + 1)).sqrt())
        error = self._growing.after(step, revision)
        # However far the second rollout strays, the first is no worse than one that is unrelated to the truth.
        error = error.fmin(moved.hypot(motion.reach[-1])).where(motion.is_tested, torch.nan)
        # A forecast that runs away says nothing of persistence's error, so the history's own motion limits that.
        persistence = moved.minimum(motion.reach_at(step + 1)).where(motion.is_tested, torch.nan)
        caution = 1 + _CAUTION * min(step / _CAUTIOUS_FROM, 1)  # the first lead was tested, and later ones were not
        return LeadError(error, caution * error_ratio(error / motion.spread, persistence / motion.spread))


def held_back(problem: Problem) -> int:
    """How many of the given frames a second start leaves out. The history must have FEWEST_FRAMES."""
    return min(_HELD_BACK, problem.view.window + 1 - FEWEST_FRAMES)


def earlier_start(problem: Problem) -> Problem:
    """The problem without its held-back frames. Forcing and intervals count from the first frame, so they stay."""
    held = held_back(problem)
    earlier = replace(problem, on_bound=None, on_fusion=None, disturb=None)
    for _ in range(held):
        earlier = earlier.without_last_frame()
    if problem.phases is None:
        return earlier
    description = problem.view.description
    cycles = problem.phases.new_tensor(cycles_in(description.dt, description.time_units, description.calendar))
    elapsed = torch.stack([interval(problem, earlier.view.window - 1 + gap) for gap in range(held)]).sum(0)
    return replace(earlier, phases=(problem.phases - elapsed[:, None] * cycles) % 1)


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


def interval(problem: Problem, frame: int) -> Tensor:
    """(batch,): the time from the frame of this number to the next, over the family's `dt`."""
    if problem.intervals is None:
        return torch.ones_like(problem.params[:, 0])
    return problem.intervals[min(frame, len(problem.intervals) - 1)]


def growth_exponent(by_lead: Tensor) -> Tensor:
    """The power of the lead by which values (lead, …) grow over the last half of the leads; 1 if they do not say."""
    half = max(len(by_lead) // 2, 1)
    return ((by_lead[-1] / by_lead[half - 1]).log() / math.log(len(by_lead) / half)).nan_to_num(1)


def error_ratio(error: Tensor, persistence: Tensor) -> Tensor:
    """From two (batch, field) to (batch,), over the fields whose errors are known. Where neither errs, they tie."""
    is_known = ~error.isnan()
    ratio = error.nansum(1) / persistence.where(is_known, 0).sum(1)
    return ratio.nan_to_num(1, torch.inf).where(is_known.any(1), torch.nan)


def _is_tested(problem: Problem) -> Tensor:
    """(batch, field): whether the last given frame tests a forecast. One that is missing or repeated does not."""
    window = problem.view.window
    measured = None if problem.measured is None else problem.measured[-1]
    last_change = distance(problem, problem.frames[window - 1], problem.frames[window - 2], measured)
    is_tested = (last_change > 0).any(1, keepdim=True) & ~last_change.isnan()
    if problem.measured is None:
        return is_tested
    frames_with_values = problem.measured.reshape(window, -1, *is_tested.shape).any(1).sum(0)
    return is_tested & (frames_with_values >= FEWEST_FRAMES)


def _spread(problem: Problem, history: Tensor) -> Tensor:
    """(batch, field): the standard deviation over space and time, in which fields of any units can be added."""
    shares = area_shares_of(problem.domain, history)
    centre = torch.tensordot(shares, history.mean(0), shares.ndim)
    spread = torch.stack([distance(problem, frame, centre) for frame in history]).square().mean(0).sqrt()
    spread = spread.maximum(_ROUNDING * centre.abs())
    return spread.where(spread > 0, torch.inf)


def _error_on_given(problem: Problem, forecast: Tensor, frame: int) -> Tensor:
    """(batch, field): the error of a forecast of the given frame of this number, which counts from the end."""
    given = problem.frames[problem.view.window + frame]
    error = distance(problem, forecast, given)
    if problem.measured is None:
        return error
    where_measured = distance(problem, forecast, given, problem.measured[frame])
    return error.where(where_measured.isnan(), where_measured)  # filled values count only where there are no others
