"""The expert in which the network forecasts what an inexact equation leaves.

The equation's change in each step is given to the network as a further forcing, which its regression weighs beside its
own terms.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from framework.models.problem import Problem
from framework.models.zero_shot.equation.expert import Change, EquationExpert

_MISFITS = (0.01, 0.8)  # below them the equation leaves nothing, and above them it adds nothing
_MOST_FIELDS = 4  # since the network then reads twice as many
_FEWEST_FRAMES = 5
_LARGEST_CHANGE = 10  # times the largest in the history
_KEPT = 8  # of the equation's changes: more than the network reads in a step


def is_offered(equation: EquationExpert, earlier: Problem) -> Tensor:
    """(batch,): the samples whose equation is of first order in time, and explains a part of their changes."""
    misfit = equation.misfit.square().mean(1).sqrt()
    is_small = earlier.frames.shape[-1] <= _MOST_FIELDS and earlier.view.window >= _FEWEST_FRAMES
    return equation.is_first_order & (misfit > _MISFITS[0]) & (misfit < _MISFITS[1]) & is_small


def hybrid(problem: Problem, change: Change, network: Callable[[Problem], Iterator[Tensor]]) -> Iterator[Tensor]:
    """The network's frames after the history, each predicted with the equation's `change` from the frame before."""
    view = problem.view
    history = problem.frames[: view.window]
    changes = {number: change(frame, number) for number, frame in enumerate(history)}
    limit = _LARGEST_CHANGE * history.detach().diff(dim=0).abs().reshape(-1, *history.shape[-2:]).amax(0)
    # No change leads to the first frame, so the network's history starts with the second.
    guided_view = view.with_window(view.window - 1)
    names = (f"change of {name}" for name in view.description.fields)
    guided_view.description = replace(view.description, forcing=(*view.description.forcing, *names))
    forcing = cast(Tensor, _GuidedForcing(problem, changes, limit))
    measured = None if problem.measured is None else problem.measured[1:]
    frames = network(replace(problem, view=guided_view, frames=history[1:], forcing=forcing, measured=measured))
    for number, frame in enumerate(frames, view.window):
        yield frame
        changes[number] = change(frame, number)
        changes.pop(number - _KEPT, None)


class _GuidedForcing:
    """Stands for the forcing from the second frame on: any that was given, and the change that leads to each frame."""

    def __init__(self, problem: Problem, changes: dict[int, Tensor], limit: Tensor) -> None:
        self._problem = problem
        self._changes = changes
        self._limit = limit

    def __getitem__(self, frames: slice) -> Tensor:
        changes = torch.stack([self._changes[number] for number in range(frames.start, frames.stop)])
        changes = changes.nan_to_num(0).clamp(-self._limit, self._limit)
        if not self._problem.view.description.forcing:
            return changes
        return torch.cat([self._problem.forcing[frames.start + 1 : frames.stop + 1], changes], dim=-1)
