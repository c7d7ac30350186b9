"""The corpus's families: each trajectory has an equation of its own, and is recorded as by an instrument."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from data_tools.errors import OpmixError, require_at_most
from data_tools.geometry.domain import Axis, Grid
from data_tools.solvers.corpus import observation
from data_tools.solvers.corpus.arrays import HOST, Arrays
from data_tools.solvers.corpus.batching import Solving, run_together
from data_tools.solvers.family import GIVEN_FRAMES, BatchParams, Family, Params, Solution
from data_tools.trajectory import Description

BLOWN_UP = 12.0  # in a field that started near one
_LEAST_CHANGE = 2e-3  # in the last frame, over the field's spread. Less would be mostly rounding.
_ROUGHEST = 0.9  # the root mean square of the difference between neighbours, over the field's spread
_MOST_ATTEMPTS = 200
_FEWEST_POINTS_ON_A_DEVICE = 2**16  # over a batch. A CPU solves fewer in the time that launching the kernels takes.
_AROUND_A_WINDOW = 1.5  # the width of the solver's domain, over the window's


class Simulation(NamedTuple):
    """One equation's solution on the solver's grid, and the inputs of it that a model is shown."""

    frames: np.ndarray  # (time, field, *space), of size near one
    static: np.ndarray | None = None  # (*space)
    forcing: Callable[[int], np.ndarray] | None = None  # from a frame's number to (*space)


@dataclass(frozen=True)
class CorpusFamily(Family):
    """Random equations in one to three dimensions, of which `fields` fields are recorded."""

    name: str = "corpus"
    dimensions: int = 2
    fields: int = 2
    given_frames: int = GIVEN_FRAMES
    frames: int = 21
    window: bool = False  # the grid covers only a part of the solver's domain, so its edges are open
    refinement: int = 1  # the solver's grid is so many times finer
    longest_stride: int = 1  # each trajectory keeps one in 1 to so many of the solver's frames
    noisy: float = 0.12  # the share of the trajectories that have noise
    gaps: bool = False  # some values of each trajectory are missing

    is_endless: ClassVar = True
    trains_in_batches: ClassVar = True
    least_settings: ClassVar = {
        **dict.fromkeys(("dimensions", "fields", "given_frames", "refinement", "longest_stride"), 1),
        "noisy": 0,
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        for setting, most in {"dimensions": 3, "fields": 8, "noisy": 1}.items():
            require_at_most(most, f"{type(self).__name__}: ", self, setting)
        self.require_frames(self.frames, self.given_frames)

    @abstractmethod
    def simulation(self, size: int, frames: int, random: np.random.Generator) -> Solving[Simulation | None]:
        """Draw an equation on `size` points along each axis, and ask for its solution. None if that breaks down."""

    def boundaries(self) -> list[str]:
        """The boundary of each axis of the solver's domain."""
        return ["periodic"] * self.dimensions

    @property
    def has_gaps(self) -> bool:
        """Whether NaN in a solution is a missing value."""
        return self.gaps

    def description(self) -> Description:
        """Fields u0, u1 and so on."""
        boundaries = ["open"] * self.dimensions if self.window else self.boundaries()
        domain = Grid(tuple(Axis("xyz"[n], self.resolution, boundary=kind) for n, kind in enumerate(boundaries)))
        return Description(self.name, domain, tuple(f"u{n}" for n in range(self.fields)), 1.0, self.given_frames)

    def draw(self, params: Params, random: np.random.Generator) -> np.ndarray:
        """The seed from which the equation and its initial state follow."""
        return random.integers(2**32, size=2)

    def solve(self, drawn: Tensor, params: BatchParams) -> Solution:
        """Solve each seed's equation, on the device of `drawn` unless the batch is small. The result is on the host."""
        is_small = len(drawn) * self.resolution**self.dimensions < _FEWEST_POINTS_ON_A_DEVICE
        tasks = [self._first_useful(np.random.default_rng(seed)) for seed in drawn.long().tolist()]
        with np.errstate(all="ignore"):
            solutions = run_together(tasks, HOST if is_small else Arrays(drawn.device))
        parts = {name: torch.from_numpy(np.stack([one[name] for one in solutions])) for name in solutions[0]}
        return Solution(parts["fields"], parts.get("static"), parts.get("forcing"))

    def _first_useful(self, random: np.random.Generator) -> Solving[dict[str, np.ndarray]]:
        """The arrays of the first simulation that stays bounded, resolved and in motion."""
        size = round(self.resolution * (_AROUND_A_WINDOW if self.window else 1)) * self.refinement
        for _ in range(_MOST_ATTEMPTS):
            stride = int(random.integers(self.longest_stride)) + 1 if self.longest_stride > 1 else 1
            simulation = yield from self.simulation(size, (self.frames - 1) * stride + 1, random)
            if simulation is None or not abs(simulation.frames).max() < BLOWN_UP:
                continue
            seen = observation.random_view(self.dimensions, size, self.resolution, self.refinement, random)
            if not _is_useful(fields := _standardised(seen(simulation.frames[::stride]))):
                continue
            if random.random() <= self.noisy:
                fields = observation.with_noise(fields, random)
            arrays = {"fields": observation.with_gaps(fields, random) if self.gaps else fields}
            if simulation.static is not None:
                arrays["static"] = seen(simulation.static[None])
            if simulation.forcing:
                arrays["forcing"] = seen(
                    np.stack([simulation.forcing(n * stride) for n in range(self.frames)])[:, None]
                )
            return arrays
        raise OpmixError(f"{self.name}: no random equation was usable. Raise the resolution, or ask for fewer frames.")


def _standardised(frames: np.ndarray) -> np.ndarray:
    centred = frames - frames.mean((0, *range(2, frames.ndim)), keepdims=True)
    return centred / np.maximum(observation.root_mean_square(centred), 1e-2)


def _is_useful(frames: np.ndarray) -> bool:
    last_change = observation.root_mean_square(frames[-1:] - frames[-2:-1])
    return last_change.min() > _LEAST_CHANGE and observation.root_mean_square(np.diff(frames)).max() < _ROUGHEST
