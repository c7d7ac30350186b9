"""Step all the experts' rollouts of one problem side by side, and drop those that can no longer matter."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from framework.models.problem import Problem
from framework.models.second_start import earlier_start, held_back
from framework.models.zero_shot.evidence import Evidence, Witness
from framework.models.zero_shot.experts import EXPERTS, FALLBACKS, NETWORK

_OUTCLASSED = 100  # an expert whose estimated error is so many times the best one's, in every field, is dropped


@dataclass(frozen=True, eq=False)
class Rollouts:
    """One expert's two rollouts. That from all the frames is started only if it is needed."""

    latest: Callable[[], Iterator[Tensor]]
    earlier: Iterator[Tensor]
    is_offered: Tensor | None = None  # (batch,): the samples for which it has a forecast; None for all
    misfit: Tensor | None = None  # (batch, field): its error in fitting the history, over the change
    lines: Sequence[Sequence[str]] | None = None  # for each sample, its equation


# From an expert's name, the problem and its earlier start, to its rollouts; None if it does not apply.
Start = Callable[[str, Problem, Problem], Rollouts | None]


class Lead(NamedTuple):
    """The experts' forecasts of one frame."""

    frames: Tensor  # (expert, *space, batch, field); those of an expert that is not live are persistence's
    is_bounded: Tensor  # (batch, expert): whether one of its bounds has acted so far
    evidence: Evidence


class Panel(Iterator[Lead]):
    """The experts' forecasts of each frame after a problem's history, in the order of EXPERTS.

    An expert stops being *live* for a sample once it is outclassed or not finite there, by that sample's evidence
    alone. It is stepped as long as it is live for any sample.

    Attributes:
        rollouts: Those of the experts that apply, by their places in EXPERTS.
        witness: Measures the evidence.
    """

    def __init__(self, problem: Problem, start: Start) -> None:
        self._persistence = problem.persistence().detach()
        batch, fields = self._persistence.shape[-2:]
        self._is_live, self._is_bounded = problem.params.new_zeros(2, batch, len(EXPERTS), dtype=torch.bool)
        misfit = problem.params.new_ones(batch, fields, len(EXPERTS))
        detached = replace(problem, frames=problem.frames.detach())
        earlier = earlier_start(detached)
        self.rollouts: dict[int, Rollouts] = {}
        for place, name in enumerate(EXPERTS):
            if rollouts := start(name, self._own_problem(problem, place), earlier):
                self.rollouts[place] = rollouts
                self._is_live[:, place] = True if rollouts.is_offered is None else rollouts.is_offered
                misfit[..., place] = 1 if rollouts.misfit is None else rollouts.misfit.detach()
        self._latest: dict[int, Iterator[Tensor]] = {}
        self._step = 0
        self.witness = Witness(detached, [self._next_earlier() for _ in range(held_back(problem))], misfit)
        self._drop_outclassed(self.witness.tested_error)

    def __next__(self) -> Lead:
        frames = [self._persistence] * len(EXPERTS)
        for place in self._stepped():
            if place not in self._latest:
                self._latest[place] = self.rollouts[place].latest()
            frame = next(self._latest[place])
            if place not in FALLBACKS:
                self._is_live[:, place] &= frame.isfinite().reshape(-1, *frame.shape[-2:]).all(2).all(0)
            if (is_live := self._is_live[:, place, None].clone()).any():  # or its NaN would enter the gradient
                frames[place] = frame.where(is_live, self._persistence)
        latest = torch.stack(frames)
        evidence = self.witness.evidence(self._step, latest.detach(), self._next_earlier(), self._may_share())
        self._drop_outclassed(evidence.error.maximum(self.witness.tested_error))
        self._step += 1
        return Lead(latest, self._is_bounded.clone(), evidence)

    def _own_problem(self, problem: Problem, place: int) -> Problem:
        """The problem for one expert, whose bounds are noted and whose gradient counts only where it is finite."""

        def on_bound(step: int, acted: Tensor) -> None:
            self._is_bounded[:, place] |= acted

        names = ("frames", "static", "forcing")
        guarded: dict[str, Any] = {name: _with_finite_gradient(getattr(problem, name)) for name in names}
        return replace(problem, on_bound=on_bound, on_fusion=None, disturb=None, **guarded)

    def _stepped(self) -> list[int]:
        return [place for place, is_live in enumerate(self._is_live.any(0).tolist()) if is_live]

    @torch.no_grad()
    def _next_earlier(self) -> Tensor:
        frames = [self._persistence] * len(EXPERTS)
        for place in self._stepped():
            frames[place] = next(self.rollouts[place].earlier).where(self._is_live[:, place, None], self._persistence)
        return torch.stack(frames)

    def _may_share(self) -> Tensor:
        """(batch, expert): the live experts; or the network alone, where nothing has tested them."""
        is_untested = ~self.witness.is_tested.any(1) & self._is_live[:, NETWORK]
        is_network = torch.arange(len(EXPERTS), device=is_untested.device) == NETWORK
        return self._is_live & (is_network | ~is_untested[:, None])

    def _drop_outclassed(self, errors: Tensor) -> None:
        """Drop the experts that are far behind by these estimates, (batch, field, expert)."""
        best = errors.where(self._is_live[:, None], torch.inf).amin(-1, keepdim=True)
        # On a constant field all the experts tie, and none is needed.
        is_needed = ((errors < _OUTCLASSED * best) & self.witness.is_moving[..., None]).any(1)
        is_needed[:, FALLBACKS] = True
        is_needed[:, NETWORK] |= ~self.witness.is_tested.any(1)
        self._is_live &= is_needed


def _with_finite_gradient(values: Tensor) -> Tensor:
    """The values, with a gradient of zero wherever a rollout that blew up would make it NaN."""
    if not (isinstance(values, Tensor) and values.requires_grad and torch.is_grad_enabled()):
        return values  # as is forcing that is streamed
    values = values.view_as(values)
    values.register_hook(lambda gradient: gradient.nan_to_num(0, 0, 0))
    return values
