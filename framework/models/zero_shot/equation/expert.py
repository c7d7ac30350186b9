"""Forecast each sample by the equation that is found in its own history."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from data_tools.geometry.domain import Grid
from framework.models.problem import Problem
from framework.models.second_start import FEWEST_FRAMES
from framework.models.terms import Form
from framework.models.zero_shot.equation.conversion import Conversion
from framework.models.zero_shot.equation.proposals import Scores
from framework.models.zero_shot.equation.rollout import rollout, stepped_once
from framework.models.zero_shot.equation.search import refitted, search
from framework.models.zero_shot.equation.system import System
from framework.models.zero_shot.equation.text import lines_of_system

# From a standardised frame and its number to its change in the next step; zero unless the equation is of first order.
Change = Callable[[Tensor, int], Tensor]
_MOST_CHANNELS = 12
_LONGEST_AXIS = 8192  # points, for each of which the matrices have a row
_USELESS = 0.95  # a misfit that persistence nearly has


class EquationExpert:
    """Searches the `earlier` problem, which lacks the last frames, and then fits the values to all of `problem`.

    `effort` is a factor on the work, and the network has `proposed` the forms that are tried first.

    Attributes:
        is_found: (batch,): whether a sample has an equation. The forecast of any other is persistence.
        is_first_order: (batch,): whether it has one of first order in time.
        misfit: (batch, field): the error after one frame in the search, over the change in that frame.
        lines: For each sample, its equation as text.
    """

    def __init__(self, problem: Problem, earlier: Problem, effort: float, proposed: Scores | None = None) -> None:
        self._problem, self._earlier = problem, earlier
        batch = len(problem.params)
        groups = [slice(0, batch)] if problem.same_equation else [slice(one, one + 1) for one in range(batch)]
        self._conversions = [Conversion(problem, samples) for samples in groups]
        self._earlier_systems: list[System | None] = []
        self._latest_systems: list[System | None] = []
        misfits = []
        with torch.no_grad():
            for conversion, samples in zip(self._conversions, groups, strict=True):
                scores = proposed and partial(_of_samples, proposed, samples)
                system, states, _ = search(conversion.record(earlier), effort, scores)
                misfits.append(states.misfit)
                is_found = not system.is_empty and states.misfit.min() < _USELESS
                self._earlier_systems.append(system if is_found else None)
                self._latest_systems.append(refitted(_on(system, conversion, problem)) if is_found else None)
        each = batch // len(groups)
        self.lines = [
            [] if system is None else list(map(conversion.without_needless_centres, lines_of_system(system)))
            for system, conversion in zip(self._latest_systems, self._conversions, strict=True)
            for _ in range(each)
        ]
        self.is_found = torch.tensor(list(map(bool, self.lines)), device=problem.params.device)
        orders = [system is not None and not system.record.is_second_order for system in self._latest_systems]
        self.is_first_order = self.is_found.new_tensor(orders).repeat_interleave(each)
        self.misfit = torch.stack(misfits).repeat_interleave(each, 0).to(problem.params)

    @staticmethod
    def applies(problem: Problem) -> bool:
        """Whether an equation can be searched for."""
        description = problem.view.description
        channels = len(description.fields + description.static + description.forcing)
        is_small = not isinstance(problem.domain, Grid) or max(problem.domain.shape, default=0) <= _LONGEST_AXIS
        return problem.view.window >= FEWEST_FRAMES and channels <= _MOST_CHANNELS and is_small

    def latest(self) -> Iterator[Tensor]:
        """The standardised frames after all those that are given."""
        return self._frames(self._problem, self._latest_systems)

    def earlier(self) -> Iterator[Tensor]:
        """The standardised frames after those of the search."""
        return self._frames(self._earlier, self._earlier_systems)

    def latest_change(self) -> Change:
        """The change in a step by the equations of `latest`."""
        return self._change(self._latest_systems)

    def earlier_change(self) -> Change:
        """The change in a step by the equations of `earlier`."""
        return self._change(self._earlier_systems)

    def _change(self, systems: list[System | None]) -> Change:
        def of_group(system: System | None, conversion: Conversion, frame: Tensor, number: int) -> Tensor:
            if system is None or system.record.is_second_order:
                return torch.zeros_like(frame[..., conversion.samples, :])
            values = conversion.converted(frame)
            later = stepped_once(system, values, conversion.inputs(self._problem, number, number + 2), number)
            return (conversion.standardised(later) - conversion.standardised(values)).to(frame)

        pairs = list(zip(systems, self._conversions, strict=True))
        return lambda frame, number: torch.cat([of_group(*pair, frame, number) for pair in pairs], dim=-2)

    def _frames(self, problem: Problem, systems: list[System | None]) -> Iterator[Tensor]:
        last = problem.persistence()
        rollouts = [
            itertools.repeat(own) if system is None else _rollout(system, conversion, problem)
            for system, conversion, own in zip(systems, self._conversions, last.chunk(len(systems), -2), strict=True)
        ]
        for parts in zip(*rollouts, strict=True):
            yield torch.cat([part.to(last) for part in parts], dim=-2)


def _on(system: System, conversion: Conversion, problem: Problem) -> System:
    """The system with the history of a problem for its record."""
    record = conversion.record(problem)
    record = system.record.with_frames(record.frames, record.inputs, record.measured, system.record.rate_scales)
    return replace(system, record=record)


def _rollout(system: System, conversion: Conversion, problem: Problem) -> Iterator[Tensor]:
    frames = rollout(_on(system, conversion, problem), lambda frame: conversion.inputs(problem, frame, frame + 2))
    return map(conversion.standardised, frames)


def _of_samples(scores: Scores, samples: slice, forms: Sequence[Form]) -> Tensor:
    return scores(forms)[samples]
