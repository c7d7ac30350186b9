"""The calculus of an even grid whose ends each have a condition of their own for each field.

A field is continued past a wall by reflection: evenly if nothing flows through it, and oddly if it holds the field at
zero. Past an open end it is continued smoothly, as far as an even wall some cells away. Lengths are in cells here.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from data_tools.geometry.domain import Grid
from data_tools.geometry.waves import wave_table
from framework.bases.basis import as_table
from framework.bases.calculus import AxisMatrices, Calculus, SeparableCalculus, length_unit

OPEN = 8.5  # the distance that stands for an open end
_FADING = 0.6  # of the slope, in each cell past an open end


class End(NamedTuple):
    """How the fields behave at one end of a bounded axis."""

    distance: float  # from the outermost point to the wall: 0, 0.5 or 1; or `OPEN`
    odd: tuple[int, ...] = ()  # the channels that the wall holds at a fixed value


Ends = tuple[End, End] | None  # None for a periodic axis


class Resolution(NamedTuple):
    """How finely one axis is solved, in shares of what the given points resolve."""

    modes: float = 1.0
    points: float = 1.0  # at which products are taken
    factors: float = math.inf  # higher modes take no part in products
    results: float = math.inf  # higher modes are cut from products


class ReflectedCalculus(SeparableCalculus):
    """The calculus of one channel, from which `of` leads to those of the others.

    With `has_differences`, derivatives are central differences, as they are in many solvers.
    """

    def __init__(
        self, grid: Grid, ends: Sequence[Ends], resolutions: Sequence[Resolution], has_differences: bool, channel: int
    ) -> None:
        self._choices = grid, tuple(ends), tuple(resolutions), has_differences
        self._by_channel: dict[int, Calculus] = {channel: self}
        spacings = [axis.spacing / length_unit(grid) for axis in grid.axes]
        axes = [
            _axis_matrices(axis.size, spacing, _for_channel(pair, channel), resolution, has_differences)
            for axis, spacing, pair, resolution in zip(grid.axes, spacings, ends, resolutions, strict=True)
        ]
        super().__init__(axes, spacings, torch.empty(0, dtype=torch.float32))
        self._fineness = super().fineness()
        if has_differences:
            pairs = list(zip(self.wavenumbers, spacings, strict=True))
            self.eigenvalues = sum(((2 / h * (k * h / 2).sin()).square() for k, h in pairs), 0 * self.eigenvalues)
            self.wavenumbers = [(k * h).sin() / h for k, h in pairs]

    def of(self, channel: int) -> Calculus:
        """The calculus of another channel. It is this very one if the walls treat the two alike."""
        if channel not in self._by_channel:
            ends = self._choices[1]
            alike = (
                calculus
                for other, calculus in self._by_channel.items()
                if all(_for_channel(pair, other) == _for_channel(pair, channel) for pair in ends)
            )
            self._by_channel[channel] = next(alike, None) or ReflectedCalculus(*self._choices, channel)
        return self._by_channel[channel]

    def fineness(self) -> Tensor:
        """Each mode's largest wavenumber along an axis, over the highest that the given points resolve."""
        return self._fineness


def _for_channel(ends: Ends, channel: int) -> tuple[tuple[float, bool], ...]:
    return tuple((end.distance, channel in end.odd) for end in ends or ())


@functools.lru_cache(maxsize=32)
@torch.inference_mode(False)
def _axis_matrices(
    size: int, spacing: float, ends: tuple[tuple[float, bool], ...], resolution: Resolution, has_differences: bool
) -> AxisMatrices:
    """The matrices of an axis with `ends`, each a distance and whether the field is odd there. With none it wraps."""
    if ends:
        (first, starts_odd), (last, ends_odd) = ends
        length = size - 1 + first + last
        half_waves = np.arange(math.floor(resolution.modes * length + 1e-6) + 1) + 0.5 * (starts_odd != ends_odd)
        is_sine = np.full(len(half_waves), starts_odd)
        lattice = np.arange(first % 1, length + 0.1)
        lattice_weights = np.where((lattice == 0) | (lattice == length), 0.5, 1.0)
    else:
        first, length = 0.0, float(size)
        half_waves = np.tile(2 * np.arange(math.floor(resolution.modes * size / 2 + 1e-6) + 1), 2)
        is_sine = np.arange(len(half_waves)) >= len(half_waves) // 2
        lattice, lattice_weights = np.arange(length), np.ones(size)
    wavenumbers = half_waves * math.pi / length
    factors = np.where(is_sine, -1j, 1) * np.where(half_waves > 0, math.sqrt(2), 1)

    def waves(points: np.ndarray, weights: np.ndarray, highest: float) -> tuple[np.ndarray, ...]:
        """The values and the slopes (point, mode) of the waves up to a share `highest`, and the two inverses."""
        table = wave_table(points, wavenumbers, factors=factors * (half_waves <= highest * length + 1e-6))
        slopes = -(np.sin(wavenumbers) if has_differences else wavenumbers) * table.imag / spacing
        squares = weights @ table.real**2
        inverse = weights / np.where(squares > 1e-6, squares, np.inf)[:, None]
        # A derivative is taken by parts, so nothing flows through an even wall.
        return table.real, slopes, table.real.T * inverse, -slopes.T * inverse

    points, weights = lattice, lattice_weights
    if resolution.points != 1:
        count = math.ceil(resolution.points * length - 1e-6)
        points, weights = (np.arange(count) + 0.5 * bool(ends)) * length / count, np.ones(count)
    tables = [
        wavenumbers / spacing,
        wave_table(first + np.arange(size), wavenumbers, factors=factors).real,
        _with_continuation(waves(lattice, lattice_weights, 1.0)[2], math.floor(first), size),
        *waves(points, weights, min(resolution.factors, resolution.points))[:2],
        *waves(points, weights, min(resolution.results, resolution.points))[2:],
    ]
    like = torch.empty(0, dtype=torch.float32)
    k, synthesis, analysis, values, slopes, inverse, inverse_slopes = (as_table(table, like) for table in tables)
    return AxisMatrices(k, synthesis, analysis, (values, slopes), (inverse, inverse_slopes))


def _with_continuation(analysis: np.ndarray, before: int, size: int) -> np.ndarray:
    """From an analysis of all the points between the walls to that of the `size` given ones, after `before` others."""
    given = analysis[:, before : before + size].copy()
    outside = analysis[:, :before][:, ::-1], analysis[:, before + size :]
    for beyond, inwards in zip(outside, (given, given[:, ::-1]), strict=True):
        if beyond.shape[1] > 1:  # a single one lies on an odd wall, and is zero
            inwards[:, :3] += beyond @ _continuation(beyond.shape[1])
    return given


def _continuation(count: int) -> np.ndarray:
    """(count, 3): the values past an end, from the three outermost. Slope and bend go on at first, and then fade."""
    outermost, second, third = np.eye(3)
    slopes = [second - third, outermost - second]
    for _ in range(count):
        slopes.append(2 * _FADING * slopes[-1] - _FADING**2 * slopes[-2])
    return outermost + np.cumsum(slopes[2:], axis=0)
