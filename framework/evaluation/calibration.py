"""Find how to disturb an ensemble's members, so that on `val` they lie as far from the control as the truth."""

import torch
from torch import Tensor

from framework.evaluation.evaluation_set import EvaluationSet, RolloutStart
from framework.evaluation.rollouts import start_of
from framework.inference.ensembles import Disturbance, with_members
from framework.inference.predictor import Predict
from framework.models.calibration import Calibration
from framework.models.problem import Problem

_LOCALITIES = (0.0, 0.5, 0.9)
_MOST_ROLLOUTS = 16
_FEWEST_ROLLOUTS = 8  # with fewer, each rollout gets several members


class _Calibrating(Disturbance):
    """Sets each lead's gain and noise as the rollouts reach it, so one pass is enough."""

    def __init__(self, problem: Problem, split: EvaluationSet, starts: list[RolloutStart], members: int) -> None:
        super().__init__(problem, Calibration([], [], [], []), range(members), starts)
        self._split = split
        self._starts = starts

    def differences(self, step: int, control: Tensor, grown: Tensor, change: Tensor) -> Tensor:
        """Choose this lead's gain and noise so that the spread matches the control's error, and apply them."""
        view = self._split.view
        stored = torch.from_numpy(self._split.batch(self._starts, view.window + step, view.window + step + 1).fields)
        error = view.fields(stored.to(control).movedim((0, 1, 2), (-2, -3, -1))) - control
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


@torch.no_grad()
def calibrate(predict: Predict, split: EvaluationSet) -> Calibration:
    """Calibrate an ensemble on rollouts from all over a split. Every rank does the same, with the same result."""
    count = min(len(split.starts), split.most_at_once(copies=2), _MOST_ROLLOUTS)
    if split.dataset.description.has_own_meshes:  # one batch has one mesh
        count = 1
    starts = [split.starts[index * len(split.starts) // count] for index in range(count)]
    members = max(min(_FEWEST_ROLLOUTS, split.most_at_once(copies=2)) // count, 1)
    problem, _ = start_of(split, starts)
    calibrating = _Calibrating(problem, split, starts, members)
    predict(with_members(problem, calibrating), split.steps, each=lambda frame: None)
    return calibrating.calibration
