"""What a PDE family must provide to be generated."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator
from torch import Tensor

from data_tools.errors import OpmixError, require_at_least
from data_tools.geometry.mesh import Mesh
from data_tools.trajectory import Description

GIVEN_FRAMES = 10
SQUARE = ("x=-x", "y=-y", "x=y, y=x")  # the symmetries of scalar fields on a square

Intervals = Sequence[tuple[float, float]]
Params = Mapping[str, float]  # of one trajectory
BatchParams = Mapping[str, Tensor]  # (batch,) each


class Range(NamedTuple):
    """Where a parameter lies in and out of distribution."""

    inside: Intervals
    outside: Intervals


@dataclass(frozen=True)
class Environment:
    """Number `index` of a split's `count` environments."""

    index: int
    count: int
    ood: bool

    def interval(self, allowed: Range) -> tuple[float, float, int, int]:
        """The ends of this environment's interval, its place among those that share it, and their number.

        Environments take a range's intervals in turn.
        """
        intervals = allowed.outside if self.ood else allowed.inside
        place, which = divmod(self.index, len(intervals))
        return *intervals[which], place, len(range(which, self.count, len(intervals)))


class Solution(NamedTuple):
    """What a solver returns for a batch: the fields to predict, and any inputs that go with them."""

    fields: Tensor  # (batch, time, field, *space)
    static: Tensor | None = None  # (batch, field, *space)
    forcing: Tensor | None = None  # (batch, time, field, *space)
    mesh: Mesh | None = None  # in a family with one for each trajectory, which is then solved alone


@dataclass(frozen=True)
class Family(ABC):
    """A PDE with its parameter ranges, random initial states and solver. Its dataclass fields are its settings.

    A trajectory's solution must not depend on the others in its batch.
    """

    resolution: int = 64

    ranges: ClassVar[Mapping[str, Range]] = {}  # with none, there is no `ood` split
    untold: ClassVar[tuple[str, ...]] = ()  # parameters that shape a trajectory, and are not stored for a model to read
    least_settings: ClassVar[Mapping[str, float]] = {}  # lower values are refused
    # Raise this when a change alters the solutions: datasets made before are then no longer reused.
    revision: ClassVar[int] = 1
    is_endless: ClassVar[bool] = False  # training solves new trajectories as it goes, and reads none from the shards
    trains_in_batches: ClassVar[bool] = False  # and solves them in batches, on the rank's GPU if it has one
    most_in_train: ClassVar[int | None] = None  # trajectories; an endless family's train split gives only statistics

    def __post_init__(self) -> None:
        for setting, least in {"resolution": 8, **self.least_settings}.items():
            require_at_least(least, f"{type(self).__name__}: ", self, setting)

    @property
    def has_gaps(self) -> bool:
        """Whether NaN in a solution is a missing value, and no sign that the solver has diverged."""
        return False

    def require_frames(self, frames: int, given: int = GIVEN_FRAMES) -> None:
        """Refuse a number of frames that leaves none to predict after those that a model is given."""
        if frames <= given:
            raise OpmixError(f"{type(self).__name__}: frames={frames} leaves none to predict after the {given} given.")

    @abstractmethod
    def description(self) -> Description:
        """The domain, names and time step that all the family's trajectories share."""

    def parameters(self, environment: Environment, shared: Generator, own: Generator) -> dict[str, float]:
        """Draw one trajectory's parameters; by default uniformly, and alike throughout its environment.

        The generator `shared` starts alike for all trajectories of the environment; `own` is this trajectory's alone.
        """
        return {name: shared.uniform(*environment.interval(allowed)[:2]) for name, allowed in self.ranges.items()}

    @abstractmethod
    def draw(self, params: Params, random: Generator) -> np.ndarray:
        """All that is random in one trajectory, usually its initial state."""

    @abstractmethod
    def solve(self, drawn: Tensor, params: BatchParams) -> Solution:
        """Solve a batch. drawn: float64 draws stacked on a first axis; params: (batch,) each, on the same device."""
