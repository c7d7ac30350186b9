"""A family in which every trajectory solves an equation of its own."""

import itertools
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from data_tools.errors import OpmixError, require_at_most, require_choice
from data_tools.geometry.domain import Axis, Grid
from data_tools.solvers.corpus.equation import Box
from data_tools.solvers.corpus.terms import Draws, draw_equation, log_uniform
from data_tools.solvers.family import GIVEN_FRAMES, BatchParams, Family, Params, Solution
from data_tools.trajectory import Description

_BLOWN_UP = 12.0  # in a field that started near one
_LEAST_CHANGE = 2e-3  # in the last frame, over the field's spread. Less would be mostly rounding.
_ROUGHEST = 0.9  # the root mean square of the difference between neighbours, over the field's spread
_MOST_ATTEMPTS = 200
_CONDITIONS = {"zero_flux": ["zero_flux"], "zero_value": ["zero_value"], "open": ["zero_flux", "zero_value"]}


@dataclass(frozen=True)
class RandomEquations(Family):
    """Random equations for `fields` fields, on a line or a square with `walls` along so many of its axes.

    With `static`, a model is shown the pattern that a coefficient follows, and with `forcing` a moving source.
    """

    name: str = "random_equations"
    dimensions: int = 2
    fields: int = 2
    walls: int = 0
    boundary: str = "open"  # at the walls; "open" leaves each equation its own condition
    static: bool = False
    forcing: bool = False
    given_frames: int = GIVEN_FRAMES
    frames: int = 21

    is_endless: ClassVar = True
    least_settings: ClassVar = {"dimensions": 1, "fields": 1, "given_frames": 1, "walls": 0}

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_most(2, "RandomEquations: ", self, "dimensions")
        require_at_most(8, "RandomEquations: ", self, "fields")
        require_at_most(self.dimensions, "RandomEquations: ", self, "walls")
        require_choice("RandomEquations: boundary", self.boundary, _CONDITIONS)
        self.require_frames(self.frames, self.given_frames)

    def description(self) -> Description:
        """Fields u0, u1 and so on. The axes with walls come first."""
        boundaries = [self.boundary] * self.walls + ["periodic"] * (self.dimensions - self.walls)
        domain = Grid(tuple(Axis("xy"[n], self.resolution, boundary=kind) for n, kind in enumerate(boundaries)))
        fields = tuple(f"u{number}" for number in range(self.fields))
        static = ("pattern",) if self.static else ()
        forcing = ("source",) if self.forcing else ()
        return Description(self.name, domain, fields, 1.0, self.given_frames, static=static, forcing=forcing)

    def draw(self, params: Params, random: np.random.Generator) -> np.ndarray:
        """The seed from which the equation and its initial state follow."""
        return random.integers(2**32, size=2)

    def solve(self, drawn: Tensor, params: BatchParams) -> Solution:
        """Solve each seed's equation, on the CPU."""
        solutions = [self._first_useful(np.random.default_rng(seed)) for seed in drawn.long().tolist()]
        fields, static, forcing = (torch.from_numpy(np.stack(part)) for part in zip(*solutions, strict=True))
        return Solution(fields, static if self.static else None, forcing if self.forcing else None)

    def _first_useful(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The frames, static field and forcing of the first equation that stays bounded, resolved and in motion."""
        for _ in range(_MOST_ATTEMPTS):
            walls = random.choice(_CONDITIONS[self.boundary], self.walls).tolist()
            box = Box(self.resolution, walls + ["periodic"] * (self.dimensions - self.walls))
            hidden_fields = int(random.random() < 0.12)
            draws = Draws.of_new_equation(box, self.fields + hidden_fields, random)
            drawn = draw_equation(draws, self.static, self.forcing)
            unseen = int(log_uniform(random, 1, 20)) - 1  # frames of spin-up, which are left out
            with np.errstate(over="ignore", invalid="ignore"):
                bounded = itertools.takewhile(_is_bounded, drawn.equation.frames(draws.initial_state()))
                frames = [frame[: self.fields] for frame in itertools.islice(bounded, unseen, unseen + self.frames)]
            if len(frames) == self.frames and _is_useful(fields := _standardised(np.stack(frames))):
                forcing = np.stack([drawn.moving_pattern(unseen + 1 + frame) for frame in range(self.frames)])
                return _observed(fields, random), drawn.fixed_pattern[None], forcing[:, None]
        raise OpmixError(f"{self.name}: no random equation was usable. Raise the resolution, or ask for fewer frames.")


def _is_bounded(frame: np.ndarray) -> bool:
    return bool(abs(frame).max() < _BLOWN_UP)


def _root_mean_square(frames: np.ndarray) -> np.ndarray:
    """The root mean square of each field of (time, field, *space). The other axes are kept, with a length of one."""
    return np.sqrt(np.mean(frames**2, axis=(0, *range(2, frames.ndim)), keepdims=True))


def _standardised(frames: np.ndarray) -> np.ndarray:
    centred = frames - frames.mean((0, *range(2, frames.ndim)), keepdims=True)
    return centred / np.maximum(_root_mean_square(centred), 1e-2)


def _is_useful(frames: np.ndarray) -> bool:
    last_change = _root_mean_square(frames[-1:] - frames[-2:-1])
    return last_change.min() > _LEAST_CHANGE and _root_mean_square(np.diff(frames)).max() < _ROUGHEST


def _observed(frames: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The frames, sometimes with noise that is smaller than the change between them."""
    if random.random() > 0.12:
        return frames
    noise = log_uniform(random, 3e-3, 0.3) * _root_mean_square(np.diff(frames, axis=0))
    return frames + noise * random.standard_normal(frames.shape, np.float32)
