"""Measure a model's errors on `val`, and find how to disturb an ensemble's members so that its spread matches them."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from framework.evaluation.evaluation_set import EvaluationSet, RolloutStart
from framework.evaluation.rollouts import start_of
from framework.inference.ensembles import Disturbance, with_members
from framework.inference.error_estimates import pace_of
from framework.inference.predictor import Predict
from framework.models.calibration import Calibration, ValErrors
from framework.models.gaps import nearest_in_time
from framework.models.problem import Problem
from framework.models.second_start import distance

_LOCALITIES = (0.0, 0.5, 0.9)
_MOST_ROLLOUTS = 16
_FEWEST_ROLLOUTS = 8  # with fewer, each rollout gets several members
_PACE_MARGIN = 4.0  # over the number of rollouts: how far a new sample's pace may lie outside theirs, as a share
_DIVERGED = 1e30  # stands for an infinite error, which JSON cannot hold


class _Calibrating(Disturbance):
    """Sets each lead's gain and noise, and notes its errors, as the rollouts reach it. So one pass is enough."""

    def __init__(self, problem: Problem, split: EvaluationSet, starts: list[RolloutStart], members: int) -> None:
        super().__init__(problem, Calibration([], [], [], []), range(members), starts)
        self._split = split
        self._starts = starts
        self._problem = problem
        self._errors: list[Tensor] = []
        self._persistence_errors: list[Tensor] = []
        self._truth = self._paces = torch.empty(0)

    def differences(self, step: int, control: Tensor, grown: Tensor, change: Tensor) -> Tensor:
        """Choose this lead's gain and noise so that the spread matches the control's error, and apply them."""
        view = self._split.view
        stored = torch.from_numpy(self._split.batch(self._starts, view.window + step, view.window + step + 1).fields)
        self._truth = view.fields(stored[:, 0].to(control).movedim((0, 1), (-2, -1)))
        error = self._truth.unsqueeze(-3) - control
        is_scored = error.isfinite() & grown.isfinite() & change.isfinite()
        error = error.nan_to_num(0, 0, 0)
        if not step:
            self._choose_pattern(error, change.nan_to_num(0, 0, 0))
        noise = self.noise(change)
        wanted, present, added = (
            self.mean(some.double().where(is_scored, 0).square()).mean((0, 1)) for some in (error, grown, noise)
        )
        gains = (wanted / present).sqrt().nan_to_num(1).clamp_max(1).tolist()
        noises = ((wanted - present).clamp_min(0) / added).sqrt().nan_to_num(0, 0).tolist()
        self.calibration.gains.append(gains)
        self.calibration.noises.append(noises)
        return control.new_tensor(gains) * grown + control.new_tensor(noises) * noise

    def note_errors(self, frame: Tensor) -> None:
        """Measure the control's errors in the newest frame, which by now meets the model's constraints."""
        control = frame[..., : len(self._starts), :]
        if not self._errors:
            self._paces = pace_of(self._problem, control)
        is_scored = ~self._problem.with_gaps(self._truth).isnan()
        for errors, forecast in ((self._errors, control), (self._persistence_errors, self._problem.persistence())):
            errors.append(distance(self._problem, forecast, self._truth, is_scored).clamp_max(_DIVERGED))

    def val_errors(self) -> ValErrors:
        """What the rollouts showed, once they have ended."""
        paces = self._paces.nan_to_num(0, _DIVERGED)
        slowest, typical, fastest = paces.quantile(paces.new_tensor([0, 0.5, 1])).tolist()
        margin = 1 + _PACE_MARGIN / len(paces)
        familiar = [slowest / margin, typical, fastest * margin]
        return ValErrors(_medians(self._errors), _medians(self._persistence_errors), familiar)

    def _choose_pattern(self, error: Tensor, change: Tensor) -> None:
        """Give the noise the mean wavenumber of the first errors, and the sizes under which those are likeliest."""
        power = self.basis.power(error.flatten(-3, -2)).double().sum(1) * self.basis.multiplicities[:, None]
        eigenvalues = self.basis.eigenvalues.double() @ power / power.sum(0)
        self.calibration.eigenvalues.extend(eigenvalues.nan_to_num(1, 1).clamp_min(1).tolist())
        costs = []
        for locality in _LOCALITIES:
            size = self.size(change, locality).double().clamp_min(1e-30)
            costs.append(self.mean((error / size).square()).mean((0, 1)).log() / 2 + self.mean(size.log()).mean((0, 1)))
        self.calibration.locality.extend(_LOCALITIES[best] for best in torch.stack(costs).argmin(0).tolist())


def _medians(errors: list[Tensor]) -> list[list[float | None]]:
    """From (rollout, field) for each lead to the medians over the rollouts. A lead with none takes its neighbour's."""
    medians = nearest_in_time(torch.stack(errors).nanquantile(0.5, dim=1))
    return [[None if math.isnan(error) else error for error in by_field] for by_field in medians.tolist()]


@torch.no_grad()
def calibrate(predict: Predict, split: EvaluationSet) -> Calibration:
    """Calibrate a model on rollouts from all over a split. Every rank does the same, with the same result."""
    count = min(len(split.starts), split.most_at_once(copies=2), _MOST_ROLLOUTS)
    if split.dataset.description.has_own_meshes:  # one batch has one mesh
        count = 1
    starts = [split.starts[index * len(split.starts) // count] for index in range(count)]
    members = max(min(_FEWEST_ROLLOUTS, split.most_at_once(copies=2)) // count, 1)
    problem, _ = start_of(split, starts)
    calibrating = _Calibrating(problem, split, starts, members)
    predict(with_members(problem, calibrating), split.steps, each=calibrating.note_errors)
    return replace(calibrating.calibration, val_errors=calibrating.val_errors())
