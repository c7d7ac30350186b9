"""Fourier modes along periodic axes and cosines along bounded ones, in any dimension, as real GEMMs.

Analysis starts at the last axis, so that the work on the whole field is a batch of GEMMs, one for each row, that stay
in cache. One wide GEMM along the first axis measured three times slower on a CPU.
"""

import copy
import functools
import itertools
import math
from collections.abc import Hashable, Sequence

import numpy as np
import torch
from torch import Tensor

from data_tools.domain import Axis, Grid
from framework.bases.basis import Basis, Kind, Transform, as_table, contract, derivative_axes, low_pass


class _Waves:
    """The functions along one axis. Fields are real, so the last periodic axis needs no negative wavenumbers."""

    def __init__(self, axis: Axis, modes: int, already_complex: bool, trained: Axis) -> None:
        self.axis, self.modes, coarse_size = axis, modes, trained.size
        self.positions = (np.arange(axis.size) + (0 if axis.periodic else 0.5)) / axis.size
        self.weights = np.full(axis.size, 1 / axis.size)
        if not axis.periodic and axis != trained and trained.covers(axis):
            # Every second point of a grid is not at the centres of cells twice as wide. The functions stay in place.
            self.positions = (axis.points() - trained.origin) / trained.length
            self.weights = np.diff([0, *((self.positions[1:] + self.positions[:-1]) / 2).clip(0, 1), 1])
        self.parts_in, self.parts_out = 1 + already_complex, 1 + (already_complex or axis.periodic)
        if axis.periodic:
            numbers = np.arange(-(modes // 2) if already_complex else 0, modes // 2 + 1)
            self.on_grid = 2 * np.abs(numbers) <= min(axis.size, coarse_size)
        else:
            numbers = np.arange(modes)
            self.on_grid = numbers < min(axis.size, coarse_size)
        self.all_numbers, self.numbers = numbers, numbers[self.on_grid]
        self.half_waves = self.numbers * (2 if axis.periodic else 1)
        self.multiplicities = np.ones(len(self.numbers))
        if axis.periodic:
            mirrored = (self.numbers > 0) & (not already_complex)
            nyquist = 2 * np.abs(self.numbers) == axis.size  # +n/2 and −n/2 are one wave on the grid
            self.multiplicities = (1 + mirrored) / (1 + nyquist)

    def analysis(self) -> np.ndarray:
        """(part × mode, point × part)"""
        return _as_real(self._values(0).conj().T * self.weights, self.parts_out, self.parts_in)

    def synthesis(self, derivative: int | None = None) -> np.ndarray:
        """(point × part, part × mode). With `derivative`, of that order of the low-passed field."""
        values = self._values(derivative or 0) * self.multiplicities
        if derivative is not None:
            values = values * low_pass(self.half_waves / (self.modes / 4))
        return _as_real(values.conj().T, self.parts_out, self.parts_in).T

    def _values(self, derivative: int) -> np.ndarray:
        """(point, mode)"""
        waves = np.exp(1j * np.pi * np.outer(self.positions, self.half_waves))
        waves = waves * (1j * self.half_waves / (self.modes / 4)) ** derivative
        return waves if self.axis.periodic else waves.real * np.where(self.numbers, math.sqrt(2), 1)


def _as_real(matrix: np.ndarray, parts_out: int, parts_in: int) -> np.ndarray:
    """A complex (row, column) as (part × row, column × part); where there is one part, it is the real one."""
    blocks = np.array([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]])[:parts_out, :parts_in]
    return blocks.transpose(0, 2, 3, 1).reshape(parts_out * len(matrix), -1)


def _waves_of(grid: Grid, modes: Sequence[int], coarse: Grid) -> list[_Waves]:
    return [
        _Waves(axis, count, any(later.periodic for later in grid.axes[index + 1 :]), coarse.axes[index])
        for index, (axis, count) in enumerate(zip(grid.axes, modes, strict=True))
    ]


def _outer(operation: np.ufunc, vectors: Sequence[np.ndarray]) -> np.ndarray:
    return functools.reduce(operation.outer, vectors, np.array(operation.identity)).reshape(-1)


class GridBasis(Basis):
    """`modes=m` keeps wavenumbers up to m // 2 on a periodic axis, and m cosines on a bounded one."""

    def __init__(self, grid: Grid, modes: Sequence[int], like: Tensor, coarse: Grid) -> None:
        self._waves = waves = _waves_of(grid, modes, coarse)
        self._shape, self.kind = grid.shape, self.kind_of(grid, modes)
        self._analyses = [as_table(axis.analysis(), like) for axis in waves]
        self._syntheses = [as_table(axis.synthesis(), like) for axis in waves]
        longest = max((axis.length for axis in coarse.axes), default=1)
        squares = [(own.half_waves * longest / axis.length) ** 2 for own, axis in zip(waves, coarse.axes, strict=True)]
        self.eigenvalues = as_table(_outer(np.add, squares), like)
        self.multiplicities = as_table(_outer(np.multiply, [axis.multiplicities for axis in waves]), like)
        self.has_mode = _outer(np.logical_and, [axis.on_grid for axis in waves])
        self.mode_numbers = torch.from_numpy(np.flatnonzero(self.has_mode)).to(like.device)
        self.area_shares = as_table(grid.area_shares(), like)
        self.coordinates = as_table(self.coordinates_of(grid, coarse), like)

    @staticmethod
    def kind_of(grid: Grid, modes: Sequence[int]) -> Kind:
        name = "_".join("fourier" if axis.periodic else "cosine" for axis in grid.axes) or "point"
        return Kind(name, math.prod(len(axis.on_grid) for axis in _waves_of(grid, modes, grid)), "fourier" in name)

    @staticmethod
    def mode_names(grid: Grid, modes: Sequence[int]) -> Sequence[Hashable]:
        return list(itertools.product(*(axis.all_numbers.tolist() for axis in _waves_of(grid, modes, grid))))

    @staticmethod
    def direction_names(grid: Grid) -> Sequence[str]:
        return grid.axis_names

    @staticmethod
    def coordinates_of(grid: Grid, coarse: Grid | None = None) -> np.ndarray:
        channels = []
        for axis, points in zip((coarse or grid).axes, grid.points(), strict=True):
            share = (points - axis.origin) / axis.length
            channels += [np.cos(2 * np.pi * share), np.sin(2 * np.pi * share)] if axis.periodic else [2 * share - 1]
        return np.stack(channels, axis=-1) if channels else np.empty(0)

    def analyse(self, field: Tensor) -> Tensor:
        values = field
        for axis, table in reversed(list(enumerate(self._analyses))):
            values = contract(table, values.reshape(math.prod(self._shape[:axis]), table.shape[1], -1))
        return values.view(-1, len(self.mode_numbers), *field.shape[-2:]).transpose(0, 1)

    def synthesise(self, coefficients: Tensor) -> Tensor:
        return self._expand(coefficients, self._syntheses)

    def derivatives(self, field: Tensor) -> Tensor:
        coefficients = self.analyse(field)
        choices = [
            [orders[axes.count(axis)] for axis, orders in enumerate(self._smooth_syntheses)]
            for axes in derivative_axes(len(self._shape))
        ]
        return torch.cat([self._expand(coefficients, tables) for tables in choices] or [field[..., :0]], dim=-1)

    def slab(self, rows: slice) -> Transform:
        if not self._shape:
            return self
        slab, parts = copy.copy(self), self._waves[0].parts_in
        own = slice(parts * rows.start, parts * rows.stop)
        slab._analyses = [self._analyses[0][:, own].contiguous(), *self._analyses[1:]]
        slab._syntheses = [self._syntheses[0][own], *self._syntheses[1:]]
        slab._shape = (rows.stop - rows.start, *self._shape[1:])
        return slab

    @functools.cached_property
    @torch.inference_mode(False)
    def _smooth_syntheses(self) -> list[list[Tensor]]:
        """On first use: the full bases of losses and metrics, which are the largest, never differentiate."""
        return [[as_table(axis.synthesis(order), self.eigenvalues) for order in range(3)] for axis in self._waves]

    def _expand(self, coefficients: Tensor, tables: Sequence[Tensor]) -> Tensor:
        values = coefficients.transpose(0, 1)
        for axis, table in enumerate(tables):
            values = contract(table, values.reshape(math.prod(self._shape[:axis]), table.shape[1], -1))
        return values.view(*self._shape, *coefficients.shape[-2:])
