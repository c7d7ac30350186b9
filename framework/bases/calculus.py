"""Exact derivatives and products in an eigenbasis of the Laplacian.

An integrator calls these hundreds of times a frame on a few channels, so space comes last here: fields are
(…, *space), and coefficients (…, *modes). The squares of the coefficients sum to the field's mean square.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from data_tools.geometry.domain import Axis, Domain, Grid, Sphere
from data_tools.geometry.mesh import Mesh
from data_tools.geometry.waves import wave_table
from framework.bases.basis import as_table
from framework.bases.selection import basis_for
from framework.bases.tracing import built_outside_graph

_MOST_REAL_MODES = {1: 1024, 2: 256, 3: 96}  # along an axis, by dimension
_MODES_OFF_A_GRID = 64
_MESH_TOLERANCE = 0.1  # by which two meshes of one region may differ in extent


@dataclass(frozen=True)
class Discretisation:
    """The modes on which an equation is solved, and the points at which its products are taken."""

    modes: tuple[int, ...] = ()  # along each axis: the highest wavenumber that is kept
    product_modes: tuple[int, ...] = ()  # the highest that takes part in products
    sines: tuple[bool, ...] = ()  # whether a bounded axis has sines in place of cosines
    is_padded: bool = False  # products are taken on half as many points again, so that they do not alias
    cuts_results: bool = True  # to `product_modes` too, and not only the factors


class Calculus(ABC):
    """The transforms, derivatives and eigenvalues with which an equation is evaluated on one domain.

    Attributes:
        eigenvalues: Those of −Δ, in a shape that broadcasts over the modes.
        shape: The shape of one field's coefficients.
        wavenumbers: The modes' wavenumbers along each axis of a grid.
        spacings: The size of a cell along each axis of a grid: that of training, unless the equation is solved finer.
        refinement: The most by which those are smaller than in training.
    """

    eigenvalues: Tensor
    shape: tuple[int, ...]
    wavenumbers: Sequence[Tensor] = ()
    spacings: Sequence[float] = ()
    refinement: float = 1.0

    @abstractmethod
    def analyse(self, field: Tensor) -> Tensor:
        """From the given points to coefficients."""

    @abstractmethod
    def synthesise(self, coefficients: Tensor) -> Tensor:
        """From coefficients to the given points."""

    @abstractmethod
    def at_points(self, coefficients: Tensor, along: int | None) -> Tensor:
        """A field, or its derivative along one direction, at the points where products are taken."""

    @abstractmethod
    def from_points(self, values: Tensor, along: int | None) -> Tensor:
        """The coefficients of values at those points, or of their derivative."""

    def of(self, channel: int) -> "Calculus":
        """The calculus of one channel. All have the same modes, but a wall may hold one field and not another."""
        return self

    def times_i(self, coefficients: Tensor) -> Tensor:
        """Multiply by i: shift each wave along the last axis, which must be periodic, by a quarter of its period."""
        raise NotImplementedError

    def fineness(self) -> Tensor:
        """Each mode's wavenumber over the highest."""
        return (self.eigenvalues / self.eigenvalues.max().clamp_min(1e-30)).sqrt()


def length_unit(domain: Domain) -> float:
    """The length in which the longest half wave has the wavenumber one."""
    if isinstance(domain, Sphere):
        return 1.0
    extents = np.ptp(domain.positions, axis=0) if isinstance(domain, Mesh) else [axis.length for axis in domain.axes]
    return float(max(extents, default=math.pi)) / math.pi


def has_other_size(given: Domain, trained: Domain) -> bool:
    """Whether a domain is longer or shorter than that of training, and is not merely sampled otherwise."""
    if isinstance(given, Grid) and isinstance(trained, Grid):
        return any(map(has_other_length, given.axes, trained.axes))
    return not math.isclose(length_unit(given), length_unit(trained), rel_tol=_MESH_TOLERANCE)


def has_other_length(given: Axis, trained: Axis) -> bool:
    """Whether two axes differ in length by more than their ways to place points on one interval explain."""
    return abs(given.length - trained.length) > max(given.spacing, trained.spacing) and not trained.covers(given)


def all_modes(domain: Domain) -> Discretisation:
    """The discretisation with every mode of a grid, up to a limit. Other domains have no choices."""
    if not isinstance(domain, Grid):
        return Discretisation()
    highest = []
    for axis in domain.axes:
        size = axis.size if axis.nodes is None else int(axis.length / np.diff(axis.points()).max())
        highest.append(max(min(size, _MOST_REAL_MODES.get(len(domain.axes), 16)) // (1 + axis.periodic), 1))
    return Discretisation(tuple(highest), tuple(highest), (False,) * len(highest))


class AxisMatrices(NamedTuple):
    """The matrices of one axis. Those for products are pairs: for the values, and for the derivative."""

    wavenumbers: Tensor
    synthesis: Tensor
    analysis: Tensor
    to_points: tuple[Tensor, Tensor]
    from_points: tuple[Tensor, Tensor]


class SeparableCalculus(Calculus):
    """The calculus of a grid, with matrices for each axis. A periodic axis has its cosines, and then its sines."""

    def __init__(self, axes: Sequence[AxisMatrices], spacings: Sequence[float], like: Tensor) -> None:
        self._axes = axes
        self.spacings = spacings
        self.shape = tuple(len(axis.wavenumbers) for axis in self._axes)
        later = reversed(range(len(self.shape)))
        self.wavenumbers = [axis.wavenumbers.view(-1, *[1] * n) for axis, n in zip(self._axes, later, strict=True)]
        self.eigenvalues = sum((k.square() for k in self.wavenumbers), like.new_zeros(()))
        half = self.shape[-1] // 2 if self.shape else 0
        self._signs = as_table(np.repeat([1.0, -1.0], half), like)

    def analyse(self, field: Tensor) -> Tensor:
        """From the given points to coefficients."""
        return _along_axes([axis.analysis for axis in self._axes], field)

    def synthesise(self, coefficients: Tensor) -> Tensor:
        """From coefficients to the given points."""
        return _along_axes([axis.synthesis for axis in self._axes], coefficients)

    def at_points(self, coefficients: Tensor, along: int | None) -> Tensor:
        """A field or its derivative on the training grid, or on a padded one."""
        return _along_axes([axis.to_points[n == along] for n, axis in enumerate(self._axes)], coefficients)

    def from_points(self, values: Tensor, along: int | None) -> Tensor:
        """The coefficients of values on that grid. A derivative is taken by parts, so nothing flows through a wall."""
        return _along_axes([axis.from_points[n == along] for n, axis in enumerate(self._axes)], values)

    def times_i(self, coefficients: Tensor) -> Tensor:
        """Multiply by i: swap the cosines and the sines of the last axis, and change the sign of one of them."""
        return coefficients.roll(self.shape[-1] // 2, -1) * self._signs

    def fineness(self) -> Tensor:
        """Each mode's largest wavenumber along an axis, over the highest that the training grid has."""
        shares = (k / (math.pi / spacing) for k, spacing in zip(self.wavenumbers, self.spacings, strict=True))
        return functools.reduce(torch.maximum, shares, torch.zeros_like(self.eigenvalues))


class GridCalculus(SeparableCalculus):
    """The calculus of an equation that was found on one grid, for fields that are given on another."""

    def __init__(self, given: Grid, trained: Grid, chosen: Discretisation, like: Tensor) -> None:
        unit = length_unit(trained)
        axes = []
        spacings = []
        choices = zip(given.axes, trained.axes, chosen.modes, chosen.product_modes, chosen.sines, strict=True)
        for axis, as_trained, highest, in_products, has_sines in choices:
            solved = _solved_axis(axis, as_trained)
            highest, in_products = (max(n * solved.size // as_trained.size, 1) for n in (highest, in_products))
            axes.append(_axis_matrices(axis, solved, highest, in_products, has_sines, chosen, unit, like))
            spacings.append(min(solved.spacing, as_trained.spacing) / unit)
            self.refinement = max(self.refinement, as_trained.spacing / solved.spacing)
        super().__init__(axes, spacings, like)


def _solved_axis(given: Axis, trained: Axis) -> Axis:
    """The axis on which an equation is solved: that of training, or one like it with the given length.

    That has the cells of training, as far as its number of points then lies between the trained and the given one.
    """
    if not has_other_length(given, trained):
        return trained
    _, size, _ = sorted((round(trained.size * given.length / trained.length), given.size, trained.size))
    return replace(trained, size=size, length=given.length, origin=given.origin, nodes=None)


def _axis_matrices(
    given: Axis,
    solved: Axis,
    highest: int,
    in_products: int,
    has_sines: bool,
    chosen: Discretisation,
    unit: float,
    like: Tensor,
) -> AxisMatrices:
    if solved.periodic:
        numbers = np.tile(np.arange(highest + 1), 2)
        is_sine = np.arange(len(numbers)) > highest
    else:
        numbers = np.arange(1, highest + 1) if has_sines else np.arange(min(highest + 1, solved.size))
        is_sine = np.full(len(numbers), has_sines)
    half_waves = numbers * (1 + solved.periodic)
    wavenumbers = half_waves * math.pi / solved.length * unit

    def waves(axis: Axis, is_kept: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The waves and their slopes as (point, mode), and the inverse of the first."""
        places = (axis.points() - solved.origin) / solved.length
        amplitudes = np.where(numbers, math.sqrt(2), 1.0 - is_sine) * (is_kept & (half_waves <= axis.size))
        table = wave_table(places, half_waves, unit=np.pi, factors=np.where(is_sine, -1j, 1) * amplitudes)
        roots = np.sqrt(axis.shares())
        inverse = np.linalg.pinv(table.real * roots[:, None], 0.03) * roots
        return table.real, -wavenumbers * table.imag, inverse

    values, _, inverse = waves(given, numbers >= 0)
    synthesis, analysis = as_table(values, like), as_table(inverse, like)
    # Products are taken on the solved axis, or on a coarser one if the waves are long. Padding adds half again.
    size = solved.size if half_waves.max() >= solved.size // 2 else 2 * int(half_waves.max()) + 2
    if chosen.is_padded:
        size = 3 * size // 2
    points = Axis("x", size, solved.length, solved.boundary, solved.origin)
    values, slopes, inverse = waves(points, numbers <= in_products)
    to_points = as_table(values, like), as_table(slopes, like)
    if not chosen.cuts_results:
        _, slopes, inverse = waves(points, numbers >= 0)
    from_points = as_table(inverse, like), as_table(-slopes.T / points.size, like)
    return AxisMatrices(as_table(wavenumbers, like), synthesis, analysis, to_points, from_points)


def _along_axes(tables: Sequence[Tensor], values: Tensor) -> Tensor:
    """Apply one matrix along each of the last axes."""
    if tables:
        values = values @ tables[-1].T
    for later, table in enumerate(reversed(tables[:-1]), 1):
        inner = values.shape[-later:]
        rows = values.reshape(-1, table.shape[1], math.prod(inner))
        values = torch.bmm(table.expand(rows.shape[0], -1, -1), rows).view(*values.shape[: -later - 1], -1, *inner)
    return values


class BasisCalculus(Calculus):
    """The calculus of a sphere or a mesh, from its `Basis`. The modes are (mode, part)."""

    def __init__(self, given: Domain, trained: Domain, like: Tensor) -> None:
        self._basis = basis_for(given, _MODES_OFF_A_GRID, like, trained)
        self._axes = len(given.shape)
        self._shrinkage = length_unit(trained) / length_unit(given)  # a mesh's basis measures by its own extent
        self.eigenvalues = self._basis.eigenvalues[:, None] * self._shrinkage**2
        self.shape = tuple(self._basis.analyse(like.new_zeros(*given.shape, 1, 1)).shape[:2])
        self._basis.gradient(like.new_zeros(*self.shape, 1, 1))  # builds its tables before any tracing

    def analyse(self, field: Tensor) -> Tensor:
        """From the given points to coefficients."""
        columns = field.reshape(-1, *field.shape[-self._axes :]).movedim(0, -1)[..., None].contiguous()
        return self._basis.analyse(columns)[..., 0].movedim(-1, 0).reshape(*field.shape[: -self._axes], *self.shape)

    def synthesise(self, coefficients: Tensor) -> Tensor:
        """From coefficients to the given points."""
        return self.at_points(coefficients, None)

    def at_points(self, coefficients: Tensor, along: int | None) -> Tensor:
        """A field or its derivative at the given points."""
        columns = coefficients.reshape(-1, *self.shape).movedim(0, -1)[..., None].contiguous()
        if along is None:
            values = self._basis.synthesise(columns)
        else:
            values = self._basis.gradient(columns)[..., along, :] * self._shrinkage
        return values[..., 0].movedim(-1, 0).reshape(*coefficients.shape[:-2], *values.shape[:-2])

    def from_points(self, values: Tensor, along: int | None) -> Tensor:
        """The coefficients of values at the given points. The library has no derivative of a product here."""
        return self.analyse(values)


def calculus_for(given: Domain, trained: Domain, chosen: Discretisation, like: Tensor) -> Calculus:
    """The calculus of an equation that was found on the domain `trained`, for fields that are `given` on another."""
    if torch.compiler.is_dynamo_compiling():
        choices = chosen.modes, chosen.product_modes, chosen.sines, chosen.is_padded, chosen.cuts_results
        return built_outside_graph(_build, (given, trained), choices, like.device, like.dtype)
    return _build(given, trained, tuple(vars(chosen).values()), like.device, like.dtype)


@functools.lru_cache(maxsize=32)
@torch.inference_mode(False)
def _build(
    given: Domain, trained: Domain, choices: Sequence[Any], device: torch.device, dtype: torch.dtype
) -> Calculus:
    like = torch.empty(0, device=device, dtype=dtype)
    if isinstance(given, Grid) and isinstance(trained, Grid):
        return GridCalculus(given, trained, Discretisation(*choices), like)
    return BasisCalculus(given, trained, like)
