"""A few short stretches of a train split, in an equation's units, and an equation's errors on them."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from data_tools.format.dataset import Dataset
from data_tools.loading.batches import Batch
from framework.bases.calculus import Calculus, calculus_for
from framework.models.continuous.assimilation import assimilated
from framework.models.continuous.discovery.stretches import read_stretches
from framework.models.continuous.equation import Equation
from framework.models.continuous.flow import Flow
from framework.models.continuous.units import Units
from framework.models.gaps import measured_changes
from framework.models.problem import Problem
from framework.models.view import FamilyView

_VALUES_AT_ONCE = 2**16  # which stay in the cache
_ESTIMATING_ROUNDS = 2  # few, since the equation is then fitted again
_ESTIMATED_FRAMES = 5  # at the start of a stretch: later ones say little of the first


@dataclass(eq=False)
class Work:
    """A count of the values that have been through a transform. It stands in for a clock, and so repeats exactly."""

    done: float = 0.0


@dataclass(frozen=True, eq=False)
class SampledTransitions:
    """Stretches of trajectories, all of one length. Their gaps hold estimates, to which nothing is fitted."""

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
        """Read up to `count` stretches of `steps` transitions, from all over the trajectories and their times."""
        batch = Batch.of(read_stretches(dataset, count, steps), dataset.description)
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
        """The same stretches, with an equation's estimates in their gaps."""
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
        """The work of one forecast of all the stretches."""
        transforms = len({factor for term in equation.terms for factor in term.form.factors}) + 3 * self.frames.shape[1]
        points = math.prod(self.frames.shape[3:])
        for_each = points * (1 + max(self.frames.shape[3:], default=0) / 128) + 16
        samples = (len(self.frames) - 1) * len(self.params)
        return (1 + equation.substeps * equation.order) * (transforms + len(equation.terms) / 4) * samples * for_each

    def defects(self, equation: Equation, variants: np.ndarray | None = None) -> Tensor:
        """The coefficients of the truth less the `forecasts`, at the points that count."""
        defects = self.frames[1:] - self.forecasts(equation, variants)
        return self.calculus(equation).analyse(defects if self.counted is None else defects * self.counted)


def _has_inputs(batch: Batch) -> Tensor:
    """(time − 1, 1, sample, *space): where the inputs of each step were measured, of those that ever are."""
    static = np.broadcast_to(batch.static[:, None], (*batch.fields.shape[:2], *batch.static.shape[1:]))
    missing = torch.from_numpy(np.isnan(np.concatenate([static, batch.forcing], axis=2))).movedim(0, 2)
    lacks_any = missing[:, ~missing.transpose(0, 1).flatten(1).all(1)].any(1, keepdim=True)
    return ~(lacks_any[1:] | lacks_any[:-1])
