"""The spectral transforms of a line, a square or a cube, periodic or with walls."""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from data_tools.geometry.waves import wave_table
from data_tools.solvers.corpus.arrays import HOST, Array, Arrays, as_complex, as_pairs, library


class _AxisTables(NamedTuple):
    """The waves along one axis. Syntheses are (point, mode), and analyses (mode, point)."""

    wavenumbers: np.ndarray
    synthesis: np.ndarray
    slope: np.ndarray
    analysis: np.ndarray
    divergence: np.ndarray


@functools.cache
def _tables(size: int, boundary: str, is_halved: bool, is_last: bool) -> _AxisTables:
    """The transform matrices of one axis: Fourier modes if it is periodic, and cosines or sines between walls.

    With `is_halved`, a periodic axis leaves out the negative wavenumbers, which a real field does not need.
    With `is_last`, the matrices are real: they take the lines of values from the right, and coefficients `as_pairs`.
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
    syntheses = [np.asarray(table * counts, complex) for table in (waves, slopes)]
    analyses = [np.asarray(table.conj().T / size, complex) for table in (waves, -slopes)]
    if is_last:
        syntheses = [as_pairs(matrix.conj()).T for matrix in syntheses]
        analyses = [as_pairs(matrix.T) for matrix in analyses]
    return _AxisTables(wavenumbers, *map(HOST.put, syntheses + analyses))


class Box:
    """Transforms between values (…, *space) and coefficients (…, *modes), in one to three dimensions.

    The transforms take and give the `arrays` of one device. The attributes, and `random_fields`, are NumPy's.

    Attributes:
        wavevector: Each mode's wavenumber along each axis, in radians a cell, of shape (axis, *modes).
        wavenumber: Its length, of shape (*modes).
        periodic_axes: The numbers of the axes that have no walls.
    """

    def __init__(self, size: int, boundaries: Sequence[str], arrays: Arrays = HOST) -> None:
        self.size = size
        self.boundaries = tuple(boundaries)
        self.dimensions = len(boundaries)
        self.shape = (size,) * self.dimensions
        self.periodic_axes = [axis for axis, boundary in enumerate(boundaries) if boundary == "periodic"]
        axes = [
            _tables(size, name, axis in self.periodic_axes[-1:], axis == self.dimensions - 1)
            for axis, name in enumerate(boundaries)
        ]
        self.wavevector = np.stack(np.meshgrid(*(axis.wavenumbers for axis in axes), indexing="ij"))
        self.wavenumber = np.linalg.norm(self.wavevector, axis=0)
        axes = [_AxisTables(axis.wavenumbers, *map(arrays.put, axis[1:])) for axis in axes]
        self._syntheses = [axis.synthesis for axis in axes]
        self._analyses = [axis.analysis for axis in axes]
        # For each direction, a matrix for each axis: one that differentiates along that direction, and plain ones.
        self._gradients: list[list[Array]] = []
        self._divergences: list[list[Array]] = []
        numbered = list(enumerate(axes))
        for direction in range(self.dimensions):
            self._gradients.append([axis.slope if at == direction else axis.synthesis for at, axis in numbered])
            self._divergences.append([axis.divergence if at == direction else axis.analysis for at, axis in numbered])

    def values(self, coefficients: Array) -> Array:
        """Sum the modes at the points."""
        return _synthesise(self._syntheses, coefficients)

    def coefficients(self, values: Array) -> Array:
        """Project values onto the modes."""
        return _analyse(self._analyses, values)

    def gradient(self, coefficients: Array) -> Array:
        """The derivatives at the points, (axis, …, *space)."""
        slopes = [_synthesise(matrices, coefficients) for matrices in self._gradients]
        return library(coefficients).stack(slopes) if len(slopes) > 1 else slopes[0][None]

    def divergence(self, flux: Array) -> Array:
        """The coefficients of the divergence of a flux (axis, …, *space)."""
        return functools.reduce(operator.add, map(_analyse, self._divergences, flux))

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


def _synthesise(matrices: Sequence[Array], coefficients: Array) -> Array:
    return _along_last(matrices, as_pairs(_along_others(matrices, coefficients)))


def _analyse(matrices: Sequence[Array], values: Array) -> Array:
    return _along_others(matrices, as_complex(_along_last(matrices, values)))


def _along_last(matrices: Sequence[Array], values: Array) -> Array:
    if len(matrices) == 1:  # line by line, or NumPy's rounding would depend on the size of the batch
        return (values[..., None, :] @ matrices[0])[..., 0, :]
    return values @ matrices[-1]


def _along_others(matrices: Sequence[Array], values: Array) -> Array:
    if len(matrices) > 1:
        values = matrices[-2] @ values
    if len(matrices) > 2:
        planes = matrices[0] @ values.reshape(*values.shape[:-2], -1)
        values = planes.reshape(*planes.shape[:-1], *values.shape[-2:])
    return values
