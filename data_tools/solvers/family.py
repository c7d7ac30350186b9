"""What a PDE family must provide to be generated."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from data_tools.errors import OpmixError, require_at_least
from data_tools.trajectory import Description

GIVEN_FRAMES = 10
SQUARE = ("x=-x", "y=-y", "x=y, y=x")  # its symmetries, for scalar fields

Intervals = Sequence[tuple[float, float]]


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
        """Environments take a range's intervals in turn: this one's ends, and its place among how many there."""
        intervals = allowed.outside if self.ood else allowed.inside
        place, which = divmod(self.index, len(intervals))
        return *intervals[which], place, len(range(which, self.count, len(intervals)))


class Solution(NamedTuple):
    fields: Tensor  # (batch, time, field, *space)
    static: Tensor | None = None  # (batch, field, *space)
    forcing: Tensor | None = None  # (batch, time, field, *space)


@dataclass(frozen=True)
class Family(ABC):
    """A trajectory's solution must not depend on the others in its batch."""

    resolution: int = 64

    ranges: ClassVar[Mapping[str, Range]] = {}  # with none, there is no `ood` split
    # Raise this when a change alters the solutions: datasets made before are then no longer reused.
    revision: ClassVar[int] = 1

    def __post_init__(self) -> None:
        require_at_least(8, f"{type(self).__name__}: ", self, "resolution")

    def require_frames(self, frames: int, given: int = GIVEN_FRAMES) -> None:
        if frames <= given:
            raise OpmixError(f"{type(self).__name__}: frames={frames} leaves none to predict after the {given} given.")

    @abstractmethod
    def description(self) -> Description: ...

    def parameters(
        self, environment: Environment, shared: np.random.Generator, own: np.random.Generator
    ) -> dict[str, float]:
        """One trajectory's parameters. `shared` starts alike throughout its environment; `own` does not."""
        return {name: shared.uniform(*environment.interval(allowed)[:2]) for name, allowed in self.ranges.items()}

    @abstractmethod
    def draw(self, params: Mapping[str, float], random: np.random.Generator) -> np.ndarray:
        """All that is random in one trajectory, usually its initial state."""

    @abstractmethod
    def solve(self, drawn: Tensor, params: Mapping[str, Tensor]) -> Solution:
        """drawn: float64 draws stacked on a first axis; params: (batch,) each, on the same device."""
