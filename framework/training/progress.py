"""How far a training run has come, and whether it is over: by its steps, its minutes, its patience or a callback."""

import math
from dataclasses import dataclass, field
from typing import Any

from framework.training.settings import TrainSettings


@dataclass
class TrainingProgress:
    """What a checkpoint keeps of a run beside its tensors. It is the same on every rank."""

    seconds: float = 0.0  # of training, if there is a budget
    validations: list[tuple[int, float | None]] = field(default_factory=list)  # steps done, and the VRMSE if finite
    is_over: bool = False  # before its last step
    callbacks: dict[str, Any] = field(default_factory=dict)  # the state of those that have one; on the main rank

    def schedule_step(self, step: int, settings: TrainSettings) -> int:
        """The step of the schedules that `step` takes: itself, or a later one if more of the budget is spent."""
        spent = self.seconds / (60 * settings.minutes) if settings.minutes else 0
        return min(max(step, math.floor(spent * settings.steps)), settings.steps - 1)

    def note_validation(self, done: int, vrmse: float) -> None:
        """Take the error on `val` after `done` steps."""
        self.validations.append((done, vrmse if math.isfinite(vrmse) else None))

    def has_lost_patience(self, settings: TrainSettings) -> bool:
        """Whether `train.patience` validations have gone by since the best."""
        errors = [math.inf if vrmse is None else vrmse for _, vrmse in self.validations]
        return bool(settings.patience and errors and len(errors) - 1 - errors.index(min(errors)) >= settings.patience)
