"""Models of a time series that predict many frames at once."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from data_tools.errors import OpmixError
from framework.models.baselines.limits import require_size
from framework.models.model import Model
from framework.models.problem import Problem
from framework.models.settings import FamilySpec, ModelSettings

_LONGEST_HORIZON = 4096


class DirectForecaster(Model):
    """Predicts `horizon` frames of one family of plain vectors in one pass. A longer rollout goes on from those."""

    def __init__(self, settings: ModelSettings, families: Sequence[FamilySpec], horizon: int) -> None:
        super().__init__(settings, families)
        name = type(self).__name__
        description = families[0].description
        if len(families) > 1 or description.domain.shape or description.steady:
            found = "several families" if len(families) > 1 else f"{description.family}, on a {description.domain}"
            raise OpmixError(f"{name} takes one time series with no space, and not {found}.")
        require_size("horizon", horizon, _LONGEST_HORIZON)
        self.horizon = horizon

    @abstractmethod
    def ahead(self, history: Tensor) -> Tensor:
        """Predict (batch, horizon, field) from a history (batch, window, field), in one pass."""

    def prepare(self, problem: Problem) -> list[Tensor]:
        """The frames of the first pass. Those of each later pass take their place."""
        return list(self.ahead(problem.frames[: problem.view.window].transpose(0, 1)).unbind(1))

    def next_frame(self, problem: Problem, frames: Sequence[Tensor], step: int, context: list[Tensor]) -> Tensor:
        """One frame of the newest pass."""
        if step and not step % self.horizon:
            context[:] = self.ahead(torch.stack(list(frames), dim=1)).unbind(1)
        return context[step % self.horizon]
