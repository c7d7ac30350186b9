"""Measure, lead by lead, what the experts' rollouts show of their errors without the truth."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from data_tools.geometry.domain import Grid
from data_tools.geometry.mesh import Mesh
from framework.bases.selection import area_shares_of
from framework.models.problem import Problem
from framework.models.second_start import GrowingError, Motion

_LARGEST = 1e30  # stands for a difference that is not finite, and its square is finite in float64


class Evidence(NamedTuple):
    """All that the gate knows at one lead. Sizes are root mean squares over space, in standardised units and float64.

    A Gram matrix holds the mean products over space of one difference for each expert.
    """

    # (batch, field, expert)
    is_live: Tensor  # whether the expert may have a share
    error: Tensor  # by the rule of the second start
    revised: Tensor  # the same, with no allowance for a bias that both starts have
    pace: Tensor  # the size of its last step
    amplitude: Tensor  # the standard deviation of its frame
    roughness: Tensor  # the size of the differences between neighbouring points
    misfit: Tensor  # of its fit to the history, over the change; 1 if it does not say
    # Gram matrices, (batch, field, expert, expert)
    first_errors: Tensor  # of the earlier starts, on the first held-back frame
    last_errors: Tensor  # and on the last
    moves: Tensor  # from the last given frame
    revisions: Tensor  # from the earlier start's forecast of the same frame
    # (batch, field)
    reach: Tensor  # how far the history's own motion would take the field by this lead
    furthest: Tensor  # from the last given frame, of all the others
    change: Tensor  # from one given frame to the next
    change_roughness: Tensor
    bend: Tensor  # from one such change to the next
    spread: Tensor  # over space and time; infinite for a field that is zero
    rounding: Tensor  # a smaller difference means nothing
    is_tested: Tensor  # whether the held-back frames tested the forecasts
    lead: Tensor
    frames: Tensor  # how many were given
    points: Tensor


class Witness:
    """Follows the rollouts of all the experts. Their frames are stacked, (expert, *space, batch, field).

    `held_back` are the earlier starts' forecasts of the frames that they were not given.
    """

    def __init__(self, problem: Problem, held_back: Sequence[Tensor], misfit: Tensor) -> None:
        self._problem = problem
        self._motion = Motion(problem)
        self._misfit = misfit.double()
        history = problem.frames[: problem.view.window].double()
        self._start = self._before = history[-1]
        self._weights = self._weights_where(problem.known)
        self._tests = [self._errors_on_given(frames, n) for n, frames in enumerate(held_back, -len(held_back))]
        self._growing = GrowingError(torch.stack([sizes_in(gram) for gram in self._tests]))
        changes = history.diff(dim=0)
        self._change, self._change_roughness, self._bend = (
            sizes.square().mean(-1).sqrt()
            for sizes in (self._size(changes), self._roughness(changes), self._size(changes.diff(dim=0)))
        )
        resolution = torch.finfo(problem.frames.dtype).eps
        self._rounding = (resolution * self._size(history).amax(-1)).clamp_min(1 / _LARGEST)

    @property
    def tested_error(self) -> Tensor:
        """(batch, field, expert): the error on the last held-back frame, and at least that of rounding."""
        return sizes_in(self._tests[-1]) + self._rounding[..., None]

    @property
    def is_tested(self) -> Tensor:
        """(batch, field): whether the held-back frames tested the forecasts."""
        return self._motion.is_tested

    @property
    def is_moving(self) -> Tensor:
        """(batch, field): whether the given frames differ by more than rounding."""
        return self._change > self._rounding

    def evidence(self, step: int, latest: Tensor, earlier: Tensor, is_live: Tensor) -> Evidence:
        """The evidence of each step in turn, from the two starts' frames. `is_live` is (batch, expert)."""
        motion = self._motion
        latest = latest.double()
        revisions = self._gram(latest - earlier, self._weights)
        pace = self._size(latest - self._before)
        self._before = latest
        centres = (self._flat(latest) * self._weights).sum(1)
        return Evidence(
            is_live=is_live[:, None].expand_as(pace),
            error=self._growing.after(step, sizes_in(revisions)) + self._rounding[..., None],
            revised=self._growing.by_revisions + self._rounding[..., None],
            pace=pace,
            amplitude=self._size(self._flat(latest) - centres[:, None]),
            roughness=self._roughness(latest),
            misfit=self._misfit,
            first_errors=self._tests[0],
            last_errors=self._tests[-1],
            moves=self._gram(latest - self._start, self._weights),
            revisions=revisions,
            reach=motion.reach_at(step + 1),
            furthest=motion.reach[-1],
            change=self._change,
            change_roughness=self._change_roughness,
            bend=self._bend,
            spread=motion.spread,
            rounding=self._rounding,
            is_tested=motion.is_tested,
            lead=torch.full_like(self._change, step + 1),
            frames=torch.full_like(self._change, self._problem.view.window),
            points=torch.full_like(self._change, math.prod(self._problem.domain.shape)),
        )

    def errors(self, frames: Tensor, truth: Tensor) -> Tensor:
        """The Gram matrix of the errors of the experts' frames. NaN in the truth is left out."""
        return self._gram(frames.double() - truth, self._weights_where(~truth.isnan()))

    def _errors_on_given(self, frames: Tensor, number: int) -> Tensor:
        """The Gram matrix of errors on a given frame, whose `number` counts from the end."""
        problem = self._problem
        weights = self._weights
        if problem.measured is not None:  # filled values count only where there are no others
            where_measured = self._weights_where(problem.measured[number])
            weights = where_measured.where(where_measured.any(0), weights)
        return self._gram(frames.double() - problem.frames[problem.view.window + number], weights)

    def _weights_where(self, counted: Tensor | None) -> Tensor:
        """(point, batch, field): each point's share of the area that is `counted`."""
        weights = area_shares_of(self._problem.domain, self._start)[..., None, None].expand_as(self._start)
        weights = self._flat((weights if counted is None else weights * counted)[None])[0]
        return weights / weights.sum(0).clamp_min(1 / _LARGEST)

    def _gram(self, differences: Tensor, weights: Tensor) -> Tensor:
        scaled = self._flat(differences).nan_to_num(_LARGEST).clamp(-_LARGEST, _LARGEST) * weights.sqrt()
        rows = scaled.permute(2, 3, 0, 1).contiguous()
        return rows @ rows.mT

    def _size(self, values: Tensor) -> Tensor:
        """From (item, *space, batch, field) to (batch, field, item)."""
        return (self._flat(values).square() * self._weights).sum(1).sqrt().movedim(0, -1)

    def _roughness(self, values: Tensor) -> Tensor:
        """Like `_size`, of the differences to both neighbours along each axis. A mesh has no axes."""
        domain = self._problem.domain
        squares = torch.zeros_like(self._weights[0, ..., None]).repeat(1, 1, len(values))
        for axis in range(0 if isinstance(domain, Mesh) else len(domain.shape)):
            is_periodic = domain.axes[axis].periodic if isinstance(domain, Grid) else axis == 1
            first, last = values.narrow(axis + 1, 0, 1), values.narrow(axis + 1, -1, 1)
            before, after = (last, first) if is_periodic else (first, last)
            steps = values.diff(dim=axis + 1, prepend=before, append=after)
            for side in (0, 1):
                squares = squares + self._size(steps.narrow(axis + 1, side, domain.shape[axis])).square()
        return squares.sqrt()

    @staticmethod
    def _flat(values: Tensor) -> Tensor:
        return values.reshape(len(values), -1, *values.shape[-2:])


def sizes_in(gram: Tensor) -> Tensor:
    """(…, expert): the size of each difference in a Gram matrix."""
    return gram.diagonal(dim1=-2, dim2=-1).sqrt()
