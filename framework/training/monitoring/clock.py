"""How long training has left. A step costs about as much as the frames that it predicts."""

import math
import time

from framework.training.settings import TrainSettings

_MEMORY = 0.995  # the share of the recent timings that is kept from one step to the next


class Clock:
    """Times the steps. `long_step_frames` is what a step predicts, on average, once rollouts have begun."""

    def __init__(self, settings: TrainSettings, long_step_frames: float) -> None:
        self._settings = settings
        self._long_step_frames = long_step_frames
        self._recent_seconds = self._recent_frames = 0.0
        self._last = time.perf_counter()

    def tick(self, steps_done: int, seconds_spent: float = 0.0) -> dict[str, float]:
        """The seconds since the last tick, and those that the run has left, as entries of the log."""
        seconds = time.perf_counter() - self._last
        self._last += seconds
        frames_left = self._frames_after(steps_done)
        self._recent_seconds = _MEMORY * self._recent_seconds + seconds
        self._recent_frames = _MEMORY * self._recent_frames + self._frames_after(steps_done - 1) - frames_left
        seconds_left = round(frames_left * self._recent_seconds / self._recent_frames)
        if self._settings.minutes:
            seconds_left = min(seconds_left, max(round(60 * self._settings.minutes - seconds_spent), 0))
        return {"seconds": round(seconds, 5), "seconds_left": seconds_left}

    def _frames_after(self, steps_done: int) -> float:
        short_steps = max(math.ceil(self._settings.rollout_start * self._settings.steps) - steps_done, 0)
        return short_steps + (self._settings.steps - steps_done - short_steps) * self._long_step_frames
