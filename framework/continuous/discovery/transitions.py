"""A few short stretches of a train split, in an equation's units, and an equation's errors on them."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from data_tools.format.dataset import Dataset
from data_tools.loading.batches import Batch
from data_tools.seeding import random_for
from framework.continuous.calculus import Calculus, calculus_for
from framework.continuous.equation import Equation
from framework.continuous.flow import Flow
from framework.continuous.units import Units
from framework.forecasting.problem import Problem
from framework.forecasting.view import FamilyView

_VALUES_AT_ONCE = 2**16  # which stay in the cache


@dataclass(eq=False)
class Work:
    """A count of the values that have been through a transform. It stands in for a clock, and so repeats exactly."""

    done: float = 0.0


@dataclass(frozen=True, eq=False)
class SampledTransitions:
    """Stretches of trajectories, all of one length. A missing value is NaN, except in the first frame."""

    view: FamilyView
    frames: Tensor  # (time, field, sample, *space)
    params: Tensor  # (sample, parameter)
    inputs: Tensor | None  # (time − 1, 2, channel, sample, *space)
    intervals: Tensor | None  # (time − 1, sample), unless they are all 1
    scales: list[float]
    work: Work

    @classmethod
    def read(cls, view: FamilyView, dataset: Dataset, count: int, steps: int, work: Work) -> "SampledTransitions":
        """Read up to `count` stretches of `steps` transitions, from all over the trajectories and their times."""
        random = random_for("transitions", count, steps)
        start_counts = np.array([entry.frames - steps for entry in dataset.entries])
        total = int(start_counts.sum())
        count = min(count, total)
        # Evenly through the trajectories, which are stored by environment.
        trajectories = np.searchsorted(start_counts.cumsum(), (np.arange(count) + 0.5) * total / count)
        windows = []
        for index, taken in zip(*np.unique(trajectories, return_counts=True), strict=True):
            starts = random.choice(start_counts[index], min(taken, start_counts[index]), replace=False).tolist()
            windows += [dataset.read(int(index), start, start + steps + 1, remember=True) for start in sorted(starts)]
        problem = Problem.of_batch(view.with_window(1), Batch.of(windows, dataset.description))
        units = Units(view)
        inputs = [one for step in range(steps) if (one := units.inputs(problem, step)) is not None]
        frames = torch.stack([units.state(frame) for frame in problem.frames])
        stacked = torch.stack(inputs) if inputs else None
        return cls(view, frames, problem.params, stacked, problem.intervals, units.scales, work)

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
        """The work of one forecast of all the stretches."""
        transforms = len({factor for term in equation.terms for factor in term.form.factors}) + 3 * self.frames.shape[1]
        points = math.prod(self.frames.shape[3:])
        for_each = points * (1 + max(self.frames.shape[3:], default=0) / 128) + 16
        samples = (len(self.frames) - 1) * len(self.params)
        return (1 + equation.substeps * equation.order) * (transforms + len(equation.terms) / 4) * samples * for_each

    def defects(self, equation: Equation, variants: np.ndarray | None = None) -> Tensor:
        """The coefficients of the truth less the `forecasts`."""
        return self.calculus(equation).analyse((self.frames[1:] - self.forecasts(equation, variants)).nan_to_num(0))
