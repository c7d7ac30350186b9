"""Keep the memory of a rollout from growing with its length."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from framework.models.problem import Problem

_VALUES_AT_ONCE = 2**18  # of the predicted frames that wait to be scored or written
_MOST_FORCING_HELD = 2**22  # values
ReadForcing = Callable[[int, int], np.ndarray]  # from a frame up to another, as (batch, time, field, *space)


def frames_at_once(values_in_a_frame: int) -> int:
    """How many predicted frames are scored or written together."""
    return max(_VALUES_AT_ONCE // max(values_in_a_frame, 1), 1)


def with_forcing_from(problem: Problem, frames: int, read: ReadForcing) -> Problem:
    """The problem with the forcing of `frames` frames. If that is large, it is read as the model indexes it."""
    if not problem.view.description.forcing:
        return replace(problem, forcing=problem.forcing.new_empty(frames, *problem.forcing.shape[1:]))
    forcing = _StreamedForcing(problem, frames, read)
    is_small = frames * problem.forcing[0].numel() <= _MOST_FORCING_HELD
    return replace(problem, forcing=forcing[:] if is_small else cast(Tensor, forcing))


class _StreamedForcing:
    """Stands for a Problem's forcing, and holds only the frames round those that were last asked for."""

    def __init__(self, problem: Problem, frames: int, read: ReadForcing) -> None:
        self.shape = torch.Size([frames, *problem.forcing.shape[1:]])
        self._view = problem.view
        self._filled = problem.filled_input
        self._read = read
        self._held = problem.forcing[:0]
        self._first = 0

    def repeated(self, copies: int) -> "_StreamedForcing":
        """The same forcing for an ensemble, whose batch is so many `copies` of this one."""
        repeated = copy.copy(self)
        repeated.shape = torch.Size([*self.shape[:-2], copies * self.shape[-2], self.shape[-1]])
        repeated._held = torch.cat([self._held] * copies, dim=-2)
        return repeated

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, frames: int | slice) -> Tensor:
        if isinstance(frames, int):
            return self[frames : frames + 1 or None][0]
        start, stop, step = frames.indices(len(self))
        if start < self._first or stop > self._first + len(self._held):
            end = min(stop + frames_at_once(self.shape[1:].numel()), len(self))
            physical = torch.from_numpy(self._read(start, end)).to(self._held.device).movedim((0, 2), (-2, -1))
            filled = self._filled(self._view.forcing(physical))
            self._held = torch.cat([filled] * (self.shape[-2] // filled.shape[-2]), dim=-2)  # for an ensemble
            self._first = start
        return self._held[start - self._first : stop - self._first : step]
