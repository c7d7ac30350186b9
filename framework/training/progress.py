"""How far a training run has come, whether it is over, and how long it has left."""

import math
import time
from dataclasses import dataclass, field
from typing import Any

from framework.training.settings import TrainSettings

_MEMORY = 0.995  # the share of the recent timings that is kept from one step to the next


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


class Clock:
    """Times the steps, each of which costs about as much as the frames that it predicts.

    `long_step_frames` is what a step predicts, on average, once rollouts have begun.
    """

    def __init__(self, settings: TrainSettings, long_step_frames: float) -> None:
        self._settings = settings
        self._long_step_frames = long_step_frames
        self._recent_seconds = self._recent_frames = 0.0
        self._last = time.perf_counter()

    def seconds_since_tick(self) -> float:
        """How long the step now being timed has taken so far."""
        return time.perf_counter() - self._last

    def tick(self, steps_done: int, seconds_spent: float = 0.0) -> dict[str, float]:
        """The seconds since the last tick, and those that the run has left, as entries of the log."""
        seconds = self.seconds_since_tick()
        self._last += seconds
        frames_left = self._frames_after(steps_done)
        self._recent_seconds = _MEMORY * self._recent_seconds + seconds
        self._recent_frames = _MEMORY * self._recent_frames + self._frames_after(steps_done - 1) - frames_left
        seconds_left = round(frames_left * self._recent_seconds / self._recent_frames)
        entries = {"seconds": round(seconds, 5), "seconds_left": seconds_left}
        if self._settings.minutes:
            of_budget = max(round(60 * self._settings.minutes - seconds_spent), 0)
            entries |= {"seconds_left": min(seconds_left, of_budget), "seconds_spent": round(seconds_spent, 3)}
        return entries

    def _frames_after(self, steps_done: int) -> float:
        short_steps = max(math.ceil(self._settings.rollout_start * self._settings.steps) - steps_done, 0)
        return short_steps + (self._settings.steps - steps_done - short_steps) * self._long_step_frames
