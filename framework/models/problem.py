"""A batch of one family as a model works on it: standardised, and laid out (…, *space, batch, channel)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from data_tools.geometry.domain import Domain, Grid
from data_tools.geometry.solids import SOLID_DISTANCE
from data_tools.loading.batches import Batch
from framework.bases.on_device import constant_like
from framework.bases.selection import resized
from framework.models.gaps import interpolated, nearest_in_time, or_training_mean
from framework.models.solids import extended_into
from framework.models.view import FamilyView


@dataclass(frozen=True, eq=False)
class Supervision:
    """What a model is told only in training, for a curriculum or a loss of its own."""

    truth: Tensor  # (time, *space, batch, field): the frames to predict
    environments: Sequence[int]  # of each sample
    progress: float  # the share of training that is done
    through_steps: float = 1.0  # the share of a step's gradient that goes back into the frame before it


class Fusion(NamedTuple):
    """How a mixture made one predicted frame from its experts' forecasts, and how good it expects that frame to be."""

    shares: Mapping[str, Tensor]  # by expert, (batch, field); they sum to one
    error: Tensor  # (batch, field): the root mean square over space, in standardised units; NaN if it is unknown
    over_persistence: Tensor  # (batch,): that over persistence's estimated error
    equations: Sequence[Sequence[str]]  # for each sample, the lines of the equation that was found, if any was


@dataclass(frozen=True, eq=False)
class Problem:
    """A batch of initial-value problems of one family, standardised by its `view`."""

    view: FamilyView
    domain: Domain
    frames: Tensor  # (time, *space, batch, field): the view's window, then any targets
    params: Tensor  # (batch, parameter), each over its typical value; one column of ones if there is none
    static: Tensor  # (*space, batch, field)
    forcing: Tensor  # (time, *space, batch, field), from the first frame to the last that is predicted
    known: Tensor | None = None  # (*space, batch, field): where some given frame has a value; None for everywhere
    phases: Tensor | None = None  # (batch, 2): the shares of the year and of the day at the last given frame, if known
    intervals: Tensor | None = None  # (time − 1, batch): from each frame to the next, over `dt`, unless all are 1
    lesson: Supervision | None = None
    # Disturbs an ensemble's members. It takes the number of a step, the frame before, and the predicted frame.
    disturb: Callable[[int, Tensor, Tensor], Tensor] | None = None
    measured: Tensor | None = None  # (window, *space, batch, field): where the given frames are data; None for all
    # A model calls this in each step in which it may bound a forecast, with (batch,): whether a bound acted.
    on_bound: Callable[[int, Tensor], None] | None = None
    has_gaps_in_targets: bool = False  # known on the host, so that the loss need not wait for the device
    effort: float | None = None  # a factor on the work of a model that searches as it forecasts; None for its own
    same_equation: bool = False  # whether all the samples are known to obey one equation, with the same coefficients
    copies: int = 1  # an ensemble repeats its samples so many times, one whole batch after another
    on_fusion: Callable[[int, Fusion], None] | None = None  # a mixture of forecasts calls this in each step

    @classmethod
    def of_batch(cls, view: FamilyView, batch: Batch, domain: Domain | None = None) -> "Problem":
        """Standardise a batch and move it to the model's device. By default it lies on the domain of training."""
        *arrays, intervals = vars(batch).values()
        *tensors, phases = (torch.from_numpy(array).to(view.increment, non_blocking=True) for array in arrays)
        inputs = batch.fields[:, : view.window], batch.static, batch.forcing
        domain = resized(view.domain, batch.fields.shape[3:]) if domain is None else view.seen_as(domain)
        problem = cls.of_tensors(view, tensors, domain, has_gaps=any(np.isnan(values).any() for values in inputs))
        has_gaps_in_targets = problem.known is not None or bool(np.isnan(batch.fields[:, view.window :]).any())
        problem = replace(problem.with_intervals(intervals), has_gaps_in_targets=has_gaps_in_targets)
        return replace(problem, phases=phases[:, view.window - 1]) if phases.numel() else problem

    def with_intervals(self, intervals: np.ndarray) -> "Problem":
        """The problem with these times between its frames, (batch, time − 1), over the family's `dt`."""
        is_even = (intervals == 1).all()
        return replace(self, intervals=None if is_even else torch.from_numpy(intervals.T.copy()).to(self.params))

    @classmethod
    def of_tensors(cls, view: FamilyView, tensors: Sequence[Tensor], domain: Domain, has_gaps: bool) -> "Problem":
        """Standardise the first four tensors of a Batch. Targets keep their NaN, and all other gaps are filled."""
        fields, params, static, forcing = tensors
        is_fluid = None
        if view.description.has_solid:  # whatever the fields hold inside it, nothing is read, scored or forecast there
            is_fluid = ~(static[:, view.description.static.index(SOLID_DISTANCE), None] < 0)
            fields = fields.where(is_fluid[:, None], torch.nan)
        frames = view.fields(fields.movedim((0, 2), (-2, -1)).contiguous())
        params = params / view.typical_params if params.shape[1] else params.new_ones(params.shape[0], 1)
        static = view.static(static.movedim((0, 1), (-2, -1)))
        forcing = view.forcing(forcing.movedim((0, 2), (-2, -1)))
        problem = cls(view, domain, frames, params, static, forcing)
        if not has_gaps and is_fluid is None:
            return problem
        problem = replace(problem, static=problem.filled_input(static[None])[0], forcing=problem.filled_input(forcing))
        if view.window:
            return problem._with_filled_history()
        if is_fluid is None:
            return problem
        return replace(problem, known=is_fluid.movedim((0, 1), (-2, -1)).expand(frames.shape[1:]).contiguous())

    @property
    def solid(self) -> Tensor | None:
        """(*space, batch, 1): the points with no value at all, if the family has solids."""
        return None if self.known is None or not self.view.description.has_solid else ~self.known.any(-1, keepdim=True)

    def filled_input(self, values: Tensor) -> Tensor:
        """Standardised static fields or forcing, (time, *space, batch, field), with their gaps filled."""
        return interpolated(values, self.domain) if self.view.interpolates_gaps else or_training_mean(values)

    def _with_filled_history(self) -> "Problem":
        history, targets = self.frames[: self.view.window], self.frames[self.view.window :]
        measured = ~history.isnan()
        problem = replace(self, known=measured.any(0), measured=measured)
        if self.view.interpolates_gaps and problem.solid is not None and isinstance(self.domain, Grid):
            history = extended_into(history, problem.solid, self.domain)
        filled = self.filled_input(history if self.view.interpolates_gaps else nearest_in_time(history))
        return replace(problem, frames=torch.cat([filled, targets]))

    def without_last_frame(self) -> "Problem":
        """The problem of forecasting the last given frame. Nothing of that frame is left in the gaps of the others."""
        window = self.view.window - 1
        earlier = replace(self, view=self.view.with_window(window), frames=self.frames[:window])
        if self.measured is None:
            return earlier
        return replace(earlier, frames=earlier.frames.where(self.measured[:window], torch.nan))._with_filled_history()

    def targets(self) -> Tensor:
        """The frames to predict. They are NaN where they are missing, and at the points that are not forecast."""
        return self.with_gaps(self.frames[self.view.window :])

    def persistence(self) -> Tensor:
        """The last given frame, (*space, batch, field); for a steady family, the training mean."""
        if self.view.window:
            return self.frames[self.view.window - 1]
        return self.frames.new_zeros(self.frames.shape[1:])

    def physical(self, frames: Tensor) -> Tensor:
        """Turn standardised (time, *space, batch, field) into physical (batch, time, field, *space)."""
        return self.view.fields.restore(frames).movedim((-2, -1), (0, 2)).contiguous()

    def predicted(self, frames: Tensor) -> Tensor:
        """Like `physical`, for predicted frames. It keeps rounding from taking a `model.positive` field below zero."""
        physical = self.physical(frames)
        if not any(self.view.positive):
            return physical
        floors = constant_like(physical, [0.0 if is_positive else -torch.inf for is_positive in self.view.positive])
        return physical.clamp_min(floors.view(-1, *[1] * len(self.domain.shape)))

    def with_gaps(self, frames: Tensor) -> Tensor:
        """Put NaN back into standardised frames, at the points where no given frame had a value."""
        return frames if self.known is None else frames.where(self.known, torch.nan)
