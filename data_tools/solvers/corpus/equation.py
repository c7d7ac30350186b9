"""An equation u_t = L u + Σ terms, and its spectral solver on a line, a square or a cube, periodic or with walls."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from data_tools.geometry.waves import wave_table

_STABLE_STEP = 2.4  # step × rate, a little below the limit of the fourth-order Runge-Kutta method


class _AxisTables(NamedTuple):
    """The waves along one axis. Syntheses are (point, mode), and analyses (mode, point)."""

    wavenumbers: np.ndarray
    synthesis: np.ndarray
    slope: np.ndarray
    analysis: np.ndarray
    divergence: np.ndarray


@functools.cache
def _tables(size: int, boundary: str, is_halved: bool) -> _AxisTables:
    """The transform matrices of one axis: Fourier modes if it is periodic, and cosines or sines between walls.

    With `is_halved`, a periodic axis leaves out the negative wavenumbers, which a real field does not need.
    """
    if boundary == "periodic":
        highest = (size - 1) // 2
        wavenumbers = 2 * np.pi / size * np.arange(0 if is_halved else -highest, highest + 1)
        counts = np.where(is_halved & (wavenumbers > 0), 2, 1)
    else:
        wavenumbers = np.pi / size * np.arange(0 if boundary == "zero_flux" else 1, size)
        counts = np.where(wavenumbers > 0, 2, 1)
    cells = np.arange(size) + (0 if boundary == "periodic" else 0.5)
    waves = wave_table(cells, wavenumbers, boundary)
    slopes = wave_table(cells, wavenumbers, boundary, factors=1j * wavenumbers)
    # The divergence is taken by parts, so nothing flows through a wall of zero flux.
    matrices = (waves * counts, slopes * counts, waves.conj().T / size, -slopes.conj().T / size)
    return _AxisTables(wavenumbers, *(np.ascontiguousarray(matrix, np.complex64) for matrix in matrices))


class Box:
    """Transforms between values (…, *space) and coefficients (…, *modes), in one to three dimensions.

    Attributes:
        wavevector: Each mode's wavenumber along each axis, in radians a cell, of shape (axis, *modes).
        wavenumber: Its length, of shape (*modes).
        periodic_axes: The numbers of the axes that have no walls.
    """

    def __init__(self, size: int, boundaries: Sequence[str]) -> None:
        self.size = size
        self.boundaries = tuple(boundaries)
        self.dimensions = len(boundaries)
        self.shape = (size,) * self.dimensions
        self.periodic_axes = [axis for axis, boundary in enumerate(boundaries) if boundary == "periodic"]
        self._axes = [_tables(size, name, axis in self.periodic_axes[-1:]) for axis, name in enumerate(boundaries)]
        # For each direction, a matrix for each axis: one that differentiates along that direction, and plain ones.
        self._gradients: list[list[np.ndarray]] = []
        self._divergences: list[list[np.ndarray]] = []
        numbered = list(enumerate(self._axes))
        for direction in range(self.dimensions):
            self._gradients.append([axis.slope if at == direction else axis.synthesis for at, axis in numbered])
            self._divergences.append([axis.divergence if at == direction else axis.analysis for at, axis in numbered])
        self.wavevector = np.stack(np.meshgrid(*(axis.wavenumbers for axis in self._axes), indexing="ij"))
        self.wavenumber = np.linalg.norm(self.wavevector, axis=0)

    def values(self, coefficients: np.ndarray) -> np.ndarray:
        """Sum the modes at the points."""
        return _transform([axis.synthesis for axis in self._axes], coefficients).real

    def coefficients(self, values: np.ndarray) -> np.ndarray:
        """Project values onto the modes."""
        return _transform([axis.analysis for axis in self._axes], values)

    def gradient(self, coefficients: np.ndarray) -> np.ndarray:
        """The derivatives at the points, (axis, …, *space)."""
        return np.stack([_transform(matrices, coefficients).real for matrices in self._gradients])

    def divergence(self, flux: np.ndarray) -> np.ndarray:
        """The coefficients of the divergence of a flux (axis, …, *space)."""
        return functools.reduce(np.add, map(_transform, self._divergences, flux))

    def without_divergence(self, coefficients: np.ndarray) -> np.ndarray:
        """The coefficients (field, *modes) in a periodic box, with the first fields projected as pressure does it."""
        velocity, others = coefficients[: self.dimensions], coefficients[self.dimensions :]
        return np.concatenate([velocity - self._directions * (self._directions * velocity).sum(0), others])

    @functools.cached_property
    def _directions(self) -> np.ndarray:
        return (self.wavevector / np.maximum(self.wavenumber, 1e-9)).astype(np.float32)

    def random_fields(self, count: int, wavenumber: float, random: np.random.Generator) -> np.ndarray:
        """Gaussian fields (count, *space) with a root mean square of one, most of whose power is below `wavenumber`."""
        relative = self.wavenumber / wavenumber
        spectra = (
            np.exp(-(relative**2) / 3),
            (1 + relative**2) ** -random.uniform(1.0, 2.5) * np.exp(-((self.wavenumber / 2) ** 4)),
            np.exp(-4 * (relative - 1) ** 2) + 1e-6,
        )
        spectrum = spectra[random.choice(3, p=(0.4, 0.45, 0.15))] * (self.wavenumber > 0)
        fields = self.values(self.coefficients(random.standard_normal((count, *self.shape))) * spectrum)
        size = np.sqrt(np.mean(fields**2, axis=tuple(range(1, fields.ndim)), keepdims=True))
        return (fields / size).astype(np.float32)


def _transform(matrices: Sequence[np.ndarray], values: np.ndarray) -> np.ndarray:
    values = values @ matrices[-1].T
    if len(matrices) > 1:
        values = matrices[-2] @ values
    if len(matrices) > 2:
        planes = matrices[0] @ values.reshape(*values.shape[:-2], -1)
        values = planes.reshape(*planes.shape[:-1], *values.shape[-2:])
    return values


class State:
    """The fields at one time. What several terms need of them is computed once."""

    def __init__(self, box: Box, coefficients: np.ndarray, time: float) -> None:
        self.box = box
        self.coefficients = coefficients
        self.time = time

    @functools.cached_property
    def values(self) -> np.ndarray:
        """The fields at the points, (field, *space)."""
        return self.box.values(self.coefficients)

    @functools.cached_property
    def gradient(self) -> np.ndarray:
        """The fields' derivatives at the points, (axis, field, *space)."""
        return self.box.gradient(self.coefficients)


class ExplicitTerm(NamedTuple):
    """One term of an equation that is stepped explicitly."""

    evaluate: Callable[[State], np.ndarray]  # a source (field, *space), or a flux (axis, field, *space)
    fastest_rate: float  # at which it changes any mode, in a frame; this limits the step
    is_flux: bool = False  # the term is then minus its divergence


@dataclass(frozen=True, eq=False)
class CorpusEquation:
    """The equation u_t = L u + Σ terms, in a box.

    `linear` is L, as one matrix for each mode: (field, field, *modes). It is integrated exactly.
    """

    box: Box
    linear: np.ndarray
    terms: Sequence[ExplicitTerm]
    is_incompressible: bool = False  # the first fields are a velocity, whose mean a pump keeps as it is

    def frames(self, start: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the fields (field, *space) at the times 1, 2, 3 and so on, from those at time 0."""
        substeps = max(math.ceil(sum(term.fastest_rate for term in self.terms) / _STABLE_STEP), 2)
        step = 1 / substeps
        half_step = self._propagator(step / 2)
        u = self.box.coefficients(start).astype(np.complex64)
        if self.is_incompressible:
            u = self.box.without_divergence(u)
        taken = 0
        while True:
            u = self._runge_kutta(u, taken * step, step, half_step) if self.terms else half_step(half_step(u))
            taken += 1
            if taken % substeps == 0:
                yield self.box.values(u)

    def _runge_kutta(
        self, u: np.ndarray, time: float, step: float, half_step: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """One step of RK4 with an integrating factor."""
        midway = half_step(u)
        k1 = half_step(self._rate(u, time))
        k2 = self._rate(midway + step / 2 * k1, time + step / 2)
        k3 = self._rate(midway + step / 2 * k2, time + step / 2)
        k4 = self._rate(half_step(midway + step * k3), time + step)
        return half_step(midway + step / 6 * (k1 + 2 * (k2 + k3))) + step / 6 * k4

    def _rate(self, coefficients: np.ndarray, time: float) -> np.ndarray:
        state = State(self.box, coefficients, time)
        rate = np.zeros_like(coefficients)
        if sources := [term.evaluate(state) for term in self.terms if not term.is_flux]:
            rate += self.box.coefficients(functools.reduce(np.add, sources))
        if fluxes := [term.evaluate(state) for term in self.terms if term.is_flux]:
            rate -= self.box.divergence(functools.reduce(np.add, fluxes))
        if self.is_incompressible:
            rate = self.box.without_divergence(rate)
            rate[: self.box.dimensions, self.box.wavenumber == 0] = 0
        return rate

    def _propagator(self, duration: float) -> Callable[[np.ndarray], np.ndarray]:
        """The function that multiplies coefficients by exp(L × duration)."""
        matrices = torch.from_numpy(self.linear * duration).movedim((0, 1), (-2, -1)).contiguous()
        exponential = torch.linalg.matrix_exp(matrices).movedim((-2, -1), (0, 1)).numpy()
        # Tiny factors would turn coefficients denormal, which is very slow.
        factors = np.where(abs(exponential) < 1e-12, 0, exponential).astype(np.complex64, order="C")
        return lambda coefficients: (factors * coefficients).sum(1)
