"""What the baselines have in common: those that step through time, and those that predict many frames at once."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from data_tools.errors import OpmixError
from data_tools.geometry.domain import Grid
from framework.bases.basis import Basis
from framework.bases.selection import basis_for, kind_of
from framework.models.model import Model
from framework.models.problem import Problem
from framework.models.settings import FamilySpec, ModelSettings

_MOST_LAYERS = 256
_LONGEST_HORIZON = 4096


class SteppingForecaster(Model):
    """A model of one family, which predicts the change to the newest frame.

    Attributes:
        grid_dimensions: The numbers of axes that its grids may have, or None if it takes any domain.
        channels: The number of `features`.
    """

    grid_dimensions: ClassVar[tuple[int, ...] | None] = None

    def __init__(self, settings: ModelSettings, families: Sequence[FamilySpec], layers: int) -> None:
        super().__init__(settings, families)
        name = type(self).__name__
        view = self.views[0]
        description = view.description
        if len(families) > 1:
            raise OpmixError(
                f"{name} learns one family, and the run has {len(families)}. Choose with data.only=[NAME]."
            )
        if description.steady:
            raise OpmixError(f"{name} steps through time, and {description.family} is steady.")
        allowed = self.grid_dimensions
        if allowed and not (isinstance(view.domain, Grid) and len(view.domain.shape) in allowed):
            needed = f"a grid of {' or '.join(map(str, allowed))} dimension(s)"
            raise OpmixError(f"{name} needs {needed}, and {description.family} lies on a {description.domain}.")
        require_size("layers", layers, _MOST_LAYERS)
        self.kind = kind_of(view.domain, settings.modes)
        self.fields = len(description.fields)
        drivers = len(description.static) + 2 * len(description.forcing)
        self.channels = self.kind.coordinates + view.window * self.fields + drivers

    def basis(self, problem: Problem) -> Basis:
        """The basis of the problem's domain."""
        return basis_for(problem.domain, self.settings.modes, problem.frames, problem.view.domain)

    def features(self, problem: Problem, frames: Sequence[Tensor], step: int) -> Tensor:
        """(*space, batch, channel): the newest frame, the changes before it, the coordinates and the inputs."""
        now = problem.view.window - 1 + step
        changes = [(frames[n] - frames[n - 1]) / problem.view.increment for n in range(1, len(frames))]
        coordinates = self.basis(problem).coordinates.unsqueeze(-2)
        coordinates = coordinates.expand(*frames[-1].shape[:-1], self.kind.coordinates)
        forcing = problem.forcing[now : now + 2] if problem.view.description.forcing else ()
        return torch.cat([frames[-1], *changes, coordinates, problem.static, *forcing], dim=-1)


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


def require_size(name: str, size: int, most: int, least: int = 1) -> None:
    """Refuse a value of `model.forecaster.NAME` that is not between `least` and `most`."""
    if not least <= size <= most:
        raise OpmixError(f"model.forecaster.{name}={size} is out of range. Use {least} to {most:,}.")
