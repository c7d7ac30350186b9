"""Run one family's part of a training step, and of a validation, on tensors that have only shapes."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from framework.evaluation.scoring.metrics import RolloutErrors
from framework.inference.streaming import frames_at_once
from framework.models.model import Model
from framework.models.problem import Problem
from framework.models.view import FamilyView
from framework.training.estimating.counting import CostCounter, MetaAutocast
from framework.training.objectives.losses import sample_losses

WORK = ("kernels", "flops", "moved")
_FRAMES_FOR_A_LOSS = 10  # that the loss holds for each frame of a rollout: the truth, the error, their spectra


@dataclass(frozen=True)
class MetaSteps:
    """Measures a rank's shard of a model on the meta device. Its collectives add what they would send to `sent`."""

    model: Model
    sent: Counter[str]
    on_cpu: bool
    is_bf16: bool

    def tables(self, view: FamilyView) -> int:
        """Build the bases that a family trains and is scored with, and return the bytes of those that are new."""
        with CostCounter(as_cpu=self.on_cpu) as counter, torch.no_grad():
            self._loss(view, 1, 1)
            self._score(view, 1, 1)
        return counter.live

    def training(self, view: FamilyView, batch: int, steps: int, recompute: bool) -> Counter[str]:
        """What a rollout and its backward pass cost: `WORK`, what is sent by purpose, and the "peak" of memory."""
        one, two = (self._pass(view, batch, count) for count in (1, 2))
        cost = Counter({what: one[what] + (steps - 1) * (two[what] - one[what]) for what in two})
        if recompute:  # one step's activations at a time, and all the work of the forward pass twice
            frame = 4 * view.domain.area_shares().size * batch * len(view.description.fields)
            cost["peak"] = one["peak"] + (steps - 1) * _FRAMES_FOR_A_LOSS * frame
            cost.update({what: cost[f"forward {what}"] for what in two})
        return cost

    def validation(self, view: FamilyView, batch: int, steps: int) -> int:
        """The peak of memory in predicting and scoring a batch."""
        with CostCounter(as_cpu=self.on_cpu) as predicting, torch.no_grad(), self._autocast():
            self.model(_blank_problem(view, batch, steps), 1)
        with CostCounter(as_cpu=self.on_cpu) as scoring, torch.no_grad():
            self._score(view, batch, steps)
        return max(predicting.peak, scoring.peak)

    def _pass(self, view: FamilyView, batch: int, steps: int) -> Counter[str]:
        def so_far() -> Counter[str]:
            return self.sent + Counter({what: getattr(counter, what) for what in WORK})

        self.sent.clear()
        with CostCounter(as_cpu=self.on_cpu) as counter:
            loss = self._loss(view, batch, steps)
            forward = {f"forward {what}": count for what, count in so_far().items()}
            loss.backward()
        return so_far() + Counter(forward | {"peak": counter.peak})

    def _loss(self, view: FamilyView, batch: int, steps: int) -> Tensor:
        problem = _blank_problem(view, batch, steps)
        with self._autocast():
            prediction = self.model(problem, steps).frames
        return sample_losses(prediction, problem.frames[view.window :], view.domain, view.fields.std, True).sum()

    @staticmethod
    def _score(view: FamilyView, batch: int, steps: int) -> None:
        values = batch * math.prod(view.domain.shape) * len(view.description.fields)
        problem = _blank_problem(view, batch, min(steps, frames_at_once(values)))
        frames, prediction = (problem.physical(some) for some in (problem.frames, problem.frames[view.window :]))
        errors = RolloutErrors(view.description.domain, view.fields.std, with_frmse=False)
        errors.add(prediction, frames[:, view.window :])

    def _autocast(self) -> MetaAutocast | nullcontext[None]:
        return MetaAutocast() if self.is_bf16 else nullcontext()


def _blank_problem(view: FamilyView, batch: int, steps: int) -> Problem:
    description = view.description

    def blank(channels: Sequence[str], *leading: int) -> Tensor:
        return torch.empty(*leading, *description.domain.shape, batch, len(channels), device="meta")

    frames, forcing = (blank(channels, view.window + steps) for channels in (description.fields, description.forcing))
    params = torch.empty(batch, max(len(description.parameters), 1), device="meta")
    return Problem(view, view.domain, frames, params, blank(description.static), forcing)
