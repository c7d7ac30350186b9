"""A few short segments of a train split, in an equation's units, and an equation's errors on them."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from data_tools.format.dataset import Dataset
from data_tools.loading.batches import Batch
from data_tools.seeding import random_for
from data_tools.trajectory import Trajectory
from framework.bases.calculus import Calculus, calculus_for
from framework.models.continuous.assimilation import assimilated
from framework.models.continuous.equation import Equation
from framework.models.continuous.flow import Flow
from framework.models.continuous.units import Units
from framework.models.gaps import measured_changes
from framework.models.problem import Problem
from framework.models.view import FamilyView

_VALUES_AT_ONCE = 2**16  # which stay in the cache
_ESTIMATING_ROUNDS = 2  # few, since the equation is then fitted again
_ESTIMATED_FRAMES = 5  # at the start of a segment: later ones say little of the first
_REACH = 16  # frames on each side of a lost one, in which a segment may start in its place
_LEAST_SHARE = 0.25  # of a field's values in its fullest frame nearby: a frame with fewer is lost


@dataclass(eq=False)
class Work:
    """A count of the values that have been through a transform. It stands in for a clock, and so repeats exactly."""

    done: float = 0.0


@dataclass(frozen=True, eq=False)
class SampledTransitions:
    """Segments of trajectories, all of one length. Their gaps hold estimates, to which nothing is fitted."""

    view: FamilyView
    frames: Tensor  # (time, field, sample, *space)
    params: Tensor  # (sample, parameter)
    inputs: Tensor | None  # (time − 1, 2, channel, sample, *space)
    intervals: Tensor | None  # (time − 1, sample), unless they are all 1
    scales: list[float]
    work: Work
    measured: Tensor | None = None  # like `frames`; None if all are
    counted: Tensor | None = None  # like `frames[1:]`: where a forecast is compared with them; None for everywhere

    @classmethod
    def read(cls, view: FamilyView, dataset: Dataset, count: int, steps: int, work: Work) -> "SampledTransitions":
        """Read up to `count` segments of `steps` transitions, from all over the trajectories and their times."""
        batch = Batch.of(_read_segments(dataset, count, steps), dataset.description)
        problem = Problem.of_batch(view.with_window(steps + 1), batch)
        units = Units(view)
        inputs = [one for step in range(steps) if (one := units.inputs(problem, step)) is not None]
        frames = torch.stack([units.state(frame) for frame in problem.frames])
        stacked = torch.stack(inputs) if inputs else None
        data = cls(view, frames, problem.params, stacked, problem.intervals, units.scales, work)
        if (measured := problem.measured) is None:
            return data
        counted = torch.cat([measured_changes(measured[[0, lead]]) for lead in range(1, steps + 1)])
        measured, counted = (mask.movedim((-1, -2), (1, 2)) for mask in (measured, counted))
        return replace(data, measured=measured, counted=counted & _has_inputs(batch))

    def estimated_by(self, equation: Equation) -> "SampledTransitions":
        """The same segments, with an equation's estimates in their gaps."""
        if self.measured is None or not equation.terms:
            return self
        frames, measured = (some[:_ESTIMATED_FRAMES] for some in (self.frames, self.measured))
        inputs, intervals = (
            None if some is None else some[: len(frames) - 1] for some in (self.inputs, self.intervals)
        )
        frames = assimilated(
            frames, measured, equation, self.view, self.view.domain, self.params, inputs, intervals, _ESTIMATING_ROUNDS
        )
        return replace(self, frames=torch.cat([frames, self.frames[len(frames) :]]))

    def calculus(self, equation: Equation) -> Calculus:
        """An equation's calculus on the domain of training."""
        return calculus_for(self.view.domain, self.view.domain, equation.discretisation, self.frames)

    def flow(self, equation: Equation, values: Tensor, params: Tensor) -> Flow:
        """An equation with values (batch, term), for samples with these parameters."""
        return Flow(equation, self.calculus(equation), values, params, self.scales, self.frames.shape[1])

    def forecasts(self, equation: Equation, variants: np.ndarray | None = None) -> Tensor:
        """Rollouts (variant, time, field, sample, *space), for each row of values in `variants`, or for its own."""
        rows = np.array([[term.value for term in equation.terms]]) if variants is None else variants
        values = torch.from_numpy(rows).to(self.frames)
        steps, _, samples = self.frames[1:].shape[:3]
        pairs = torch.cartesian_prod(torch.arange(len(values)), torch.arange(samples))
        parts = []
        for some in pairs.split(max(_VALUES_AT_ONCE // self.frames[0, :, 0].numel(), 1)):
            variant, sample = some.unbind(1)
            flow = self.flow(equation, values[variant], self.params[sample])
            frames = [self.frames[0][:, sample]]
            for step in range(steps):
                inputs = None if self.inputs is None else self.inputs[step][:, :, sample]
                interval = None if self.intervals is None else self.intervals[step, sample]
                frames.append(flow.advance(frames[-1], inputs, interval))
            parts.append(torch.stack(frames[1:]))
        self.work.done += len(values) * self.cost(equation)
        return torch.cat(parts, dim=2).unflatten(2, (len(values), samples)).movedim(2, 0)

    def cost(self, equation: Equation) -> float:
        """The work of one forecast of all the segments."""
        transforms = len({factor for term in equation.terms for factor in term.form.factors}) + 3 * self.frames.shape[1]
        points = math.prod(self.frames.shape[3:])
        for_each = points * (1 + max(self.frames.shape[3:], default=0) / 128) + 16
        samples = (len(self.frames) - 1) * len(self.params)
        return (1 + equation.substeps * equation.order) * (transforms + len(equation.terms) / 4) * samples * for_each

    def defects(self, equation: Equation, variants: np.ndarray | None = None) -> Tensor:
        """The coefficients of the truth less the `forecasts`, at the points that count."""
        defects = self.frames[1:] - self.forecasts(equation, variants)
        return self.calculus(equation).analyse(defects if self.counted is None else defects * self.counted)


def _read_segments(dataset: Dataset, count: int, steps: int) -> list[Trajectory]:
    """Up to `count` segments of `steps` transitions, from all over the trajectories and their times.

    One that would start on a lost frame is moved. A single transition also ends on a frame that is not lost.
    """
    random = random_for("transitions", count, steps)
    start_counts = np.array([entry.frames - steps for entry in dataset.entries])
    total = int(start_counts.sum())
    count = min(count, total)
    # Evenly through the trajectories, which are stored by environment.
    trajectories = np.searchsorted(start_counts.cumsum(), (np.arange(count) + 0.5) * total / count)
    drawn = {}
    for index, taken in zip(*np.unique(trajectories, return_counts=True), strict=True):
        for start in sorted(random.choice(start_counts[index], min(taken, start_counts[index]), replace=False)):
            drawn[int(index), int(start)] = dataset.read(int(index), start, start + steps + 1, remember=True)
    segments = {}
    for (index, start), segment in drawn.items():
        if not np.isnan(segment.fields[:2]).any():
            segments[index, start] = segment
        elif moved := _moved(dataset, index, start, steps):
            segments[index, moved[0]] = moved[1]
    return list((segments or drawn).values())


def _moved(dataset: Dataset, index: int, start: int, steps: int) -> tuple[int, Trajectory] | None:
    """The nearest start that is not lost, and its segment. Frames past the trajectory's end are missing."""
    first = max(start - _REACH, 0)
    nearby = dataset.read(index, first, min(start + steps + 1 + _REACH, dataset.entries[index].frames), remember=True)
    counts = (~np.isnan(nearby.fields)).reshape(*nearby.fields.shape[:2], -1).sum(2)
    whole = np.flatnonzero((counts > _LEAST_SHARE * counts.max(0)).all(1))
    if len(whole) < 2:
        return None
    # Over lost frames the forcing is known only at the ends, so the shortest transitions come first.
    place = min(range(len(whole) - 1), key=lambda n: (whole[n + 1] - whole[n], abs(first + whole[n] - start)))
    wanted = whole[place : place + 2] if steps == 1 else whole[place] + np.arange(steps + 1)
    frames = wanted.clip(max=len(counts) - 1)
    fields = nearby.fields[frames]
    fields[wanted > frames] = np.nan
    times = dataset.description.dt * frames if nearby.times is None else nearby.times[frames]
    forcing = None if nearby.forcing is None else nearby.forcing[frames]
    return first + int(whole[place]), replace(nearby, fields=fields, times=times, forcing=forcing)


def _has_inputs(batch: Batch) -> Tensor:
    """(time − 1, 1, sample, *space): where the inputs of each step were measured, of those that ever are."""
    static = np.broadcast_to(batch.static[:, None], (*batch.fields.shape[:2], *batch.static.shape[1:]))
    missing = torch.from_numpy(np.isnan(np.concatenate([static, batch.forcing], axis=2))).movedim(0, 2)
    lacks_any = missing[:, ~missing.transpose(0, 1).flatten(1).all(1)].any(1, keepdim=True)
    return ~(lacks_any[1:] | lacks_any[:-1])
