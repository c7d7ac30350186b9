"""Spectral calculus on a line or a rectangle, each of whose axes is periodic or has walls."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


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
        waves = np.exp(1j * np.outer(np.arange(size), wavenumbers))
        slopes = 1j * wavenumbers * waves
        counts = np.where(is_halved & (wavenumbers > 0), 2, 1)
    else:
        wavenumbers = np.pi / size * np.arange(0 if boundary == "zero_flux" else 1, size)
        phases = np.outer(np.arange(size) + 0.5, wavenumbers) - (0 if boundary == "zero_flux" else np.pi / 2)
        waves = np.cos(phases)
        slopes = -wavenumbers * np.sin(phases)
        counts = np.where(wavenumbers > 0, 2, 1)
    # The divergence is taken by parts, so nothing flows through a wall of zero flux.
    matrices = (waves * counts, slopes * counts, waves.conj().T / size, -slopes.conj().T / size)
    return _AxisTables(wavenumbers, *(np.ascontiguousarray(matrix, np.complex64) for matrix in matrices))


class Box:
    """Transforms between values (…, *space) and coefficients (…, *modes), in one or two dimensions.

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
    return matrices[0] @ values if len(matrices) == 2 else values
