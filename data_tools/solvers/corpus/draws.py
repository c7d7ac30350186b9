"""The scales of one random equation, and the random numbers that its terms are made from."""

import math
from dataclasses import dataclass

import numpy as np

from data_tools.solvers.corpus.equation import Box

_SLOWEST_PACE = 0.05
_FASTEST_PACE = 1.8
_HIGHEST_WAVENUMBER = {1: 0.55, 2: 0.85}  # by dimension
_MOST_CELLS_IN_A_FRAME = {1: 3.0, 2: 1.6}  # the highest speed by dimension, which bounds the solver's cost


def log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    """A number between `low` and `high` whose logarithm is uniform."""
    return math.exp(random.uniform(math.log(low), math.log(high)))


@dataclass(frozen=True, eq=False)
class Draws:
    """Random numbers on the scales of one equation, whose fields are of size one.

    Every term changes a wave of `wavenumber` at a rate near `pace`, so that no term of an equation is negligible.
    """

    box: Box
    fields: int
    random: np.random.Generator
    wavenumber: float
    pace: float

    @classmethod
    def of_new_equation(cls, box: Box, fields: int, random: np.random.Generator) -> "Draws":
        """Draw the scales: from one wave across the box to a few cells, and from close frames to distant ones."""
        longest_wave = 2 * math.pi / box.size * (1.5 if box.dimensions == 1 else 1)
        wavenumber = log_uniform(random, longest_wave, max(_HIGHEST_WAVENUMBER[box.dimensions], longest_wave))
        return cls(box, fields, random, wavenumber, log_uniform(random, _SLOWEST_PACE, _FASTEST_PACE))

    def happens(self, chance: float) -> bool:
        """True with this probability."""
        return bool(self.random.random() < chance)

    def rate(self, least: float = 0.3, most: float = 1.5) -> float:
        """A positive rate, between these multiples of the pace."""
        return self.pace * log_uniform(self.random, least, most)

    def speed(self) -> float:
        """A positive speed, in cells a frame."""
        return min(self.rate() / self.wavenumber, _MOST_CELLS_IN_A_FRAME[self.box.dimensions])

    def weights(self, *shape: int, density: float = 1.0) -> np.ndarray:
        """Signed weights of at most one, (*shape, 1, …) with a 1 for each axis of space. Not all of them are zero."""
        is_kept = self.random.random(shape) < density
        is_kept.flat[self.random.integers(is_kept.size)] = True
        weights = self.random.choice((-1, 1), shape) * self.random.uniform(0.3, 1, shape) * is_kept
        return weights.reshape(shape + (1,) * self.box.dimensions).astype(np.float32)

    def patterns(self, count: int) -> np.ndarray:
        """Smooth fields of size one, (count, *space), such as a coefficient that varies or the shape of a source."""
        return self.box.random_fields(count, self.wavenumber * self.random.uniform(0.5, 1.2), self.random)

    def initial_state(self) -> np.ndarray:
        """(field, *space): smooth waves, sharp fronts or separate bumps, of any amplitude and mean."""
        fields = self.box.random_fields(self.fields, self.wavenumber, self.random)
        shapes = (fields, np.tanh(2.5 * fields), 1.5 * np.tanh(np.maximum(fields - 0.3, 0) ** 2))
        state = shapes[self.random.choice(3, p=(0.6, 0.2, 0.2))] * log_uniform(self.random, 0.25, 1.1)
        if "zero_value" not in self.box.boundaries and self.happens(0.4):
            state = state + 0.7 * self.weights(self.fields)
        return state
