"""The learning rate of each step, under a built-in schedule or a user's."""

import inspect
import math
import warnings

import torch
from torch.optim.lr_scheduler import ReduceLROnPlateau

from data_tools.errors import OpmixError
from data_tools.registry import users_callable, users_target
from framework.training.progress import TrainingProgress
from framework.training.settings import TrainSettings

_SETTING = "train.schedule"


class Schedule:
    """Gives the learning rate of each step, by `train.schedule`.

    A user's schedule is a function `factor(step, steps)`, or a torch scheduler. A resumed run replays the scheduler,
    and so need not store it.
    """

    def __init__(self, settings: TrainSettings) -> None:
        self._settings = settings
        self._replayed = 0  # steps; or validations, for a scheduler that follows those
        if isinstance(settings.schedule, dict):  # only then: a process's first optimiser imports torch._dynamo
            self._stand_in = torch.optim.SGD([torch.zeros(1)], settings.learning_rate)
            self._is_scheduler = inspect.isclass(users_target(_SETTING, settings.schedule))
            self._own = users_callable(_SETTING, settings.schedule, self._stand_in)

    def rate_at(self, step: int, progress: TrainingProgress) -> float:
        """The learning rate of a step. Steps must be asked for in rising order."""
        settings = self._settings
        if not isinstance(settings.schedule, dict):
            return settings.learning_rate_at(step)
        try:
            rate = self._replay(step, progress) if self._is_scheduler else self._of_function(step)
        except (TypeError, ValueError) as error:
            raise OpmixError(f"{_SETTING} failed at step {step}: {error}.") from error
        if not 0 <= rate < math.inf:
            raise OpmixError(f"{_SETTING} gave the learning rate {rate} at step {step}.")
        return rate

    def _of_function(self, step: int) -> float:
        return self._settings.learning_rate * float(self._own(step, self._settings.steps))

    def _replay(self, step: int, progress: TrainingProgress) -> float:
        """Advance the torch scheduler to this step, and return the rate that it has set."""
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # the stand-in takes no steps
            if isinstance(self._own, ReduceLROnPlateau):
                for _, vrmse in progress.validations[self._replayed :]:
                    self._own.step(math.inf if vrmse is None else vrmse)
                    self._replayed += 1
            else:
                while self._replayed < step:
                    self._own.step()
                    self._replayed += 1
        return float(self._stand_in.param_groups[0]["lr"])
