"""The functions along one axis of a grid, and their transform: as a GEMM, or as an FFT where that is quicker.

Both act on (outer, point × part, inner) and (outer, part × mode, inner). Parts are real and imaginary.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

from data_tools.geometry.domain import Axis
from data_tools.geometry.waves import positions_of, wave_table
from framework.bases.basis import as_table, low_pass
from framework.bases.uneven import AxisTakenAsEven, Sampling, is_fitted
from framework.kernels.tables import contract

# An FFT with the copies around it costs about as much, for each point, as a GEMM of this many rows for each factor of
# two in the axis's length. `opmix bench transforms` measures both.
_ROWS_PER_OCTAVE = {"cpu": 17, "other": 256}
_LARGEST_TABLE = 2**24  # entries
forced_method: ContextVar[str | None] = ContextVar("forced_method", default=None)


@contextmanager
def transforms_by(chosen: str | None) -> Iterator[None]:
    """Make the bases that are asked for within the block use "gemm" or "fft" on every axis that can.

    With None, each axis takes whichever the cost rule expects to be quicker. With "cpu", it takes what that
    rule gives a CPU, whatever the device: a dry run's tensors have none.
    """
    token = forced_method.set(chosen)
    try:
        yield
    finally:
        forced_method.reset(token)


class Waves:
    """The Fourier modes of a periodic axis, or the cosines of a bounded one.

    Fields are real, so the last periodic axis needs no negative wavenumbers. The axes before it get values that are
    `already_complex`.

    Attributes:
        all_numbers: The wavenumbers that the kind has weights for.
        on_grid: Whether both this axis and the `trained` one resolve each of those.
        numbers: The wavenumbers that they resolve.
        half_waves: The same, counted in half waves along the axis.
    """

    _FIRST = 0  # the half waves of the first function of a bounded axis

    def __init__(self, axis: Axis, modes: int, already_complex: bool, trained: Axis) -> None:
        self.axis = axis
        self.boundary = "periodic" if axis.periodic else "zero_flux"  # that the functions meet
        self.modes = modes
        self.parts_in = 2 if already_complex else 1
        self.parts_out = 2 if already_complex or axis.periodic else 1
        self.positions = positions_of(axis.size, axis.periodic)
        self.weights = np.full(axis.size, 1 / axis.size)
        size = min(axis.size, trained.size)
        self._sampling = None
        are_even = axis.nodes is None and trained.nodes is None
        self.is_shifted = are_even and not axis.periodic and axis != trained and trained.covers(axis)
        if (is_fitted(axis) or is_fitted(trained)) and not isinstance(trained, AxisTakenAsEven):
            self._sampling = Sampling.of(axis, trained)
            self.positions = self._sampling.positions
            highest = min(self._sampling.highest, Sampling.of(trained, trained).highest)
            size = highest if axis.periodic else highest + 1 - self._FIRST
        elif self.is_shifted:
            # Every second point of a grid is not at the centres of cells twice as wide. The functions stay in place.
            self.positions = (axis.points() - trained.origin) / trained.length
            self.weights = np.diff([0, *((self.positions[1:] + self.positions[:-1]) / 2).clip(0, 1), 1])
        if axis.periodic:
            self.all_numbers = np.arange(-(modes // 2) if already_complex else 0, modes // 2 + 1)
            self.on_grid = 2 * np.abs(self.all_numbers) <= size
        else:
            self.all_numbers = np.arange(modes)
            self.on_grid = self.all_numbers < size
        self.numbers = self.all_numbers[self.on_grid]
        self.half_waves = self.numbers * (2 if axis.periodic else 1)
        mirrored = (self.numbers > 0) & (not already_complex)
        nyquist = 2 * np.abs(self.numbers) == axis.size  # +n/2 and −n/2 are one wave on the grid
        self.multiplicities = (1 + mirrored) / (1 + nyquist) if axis.periodic else np.ones(len(self.numbers))

    def amplitudes(self, derivative: int | None = None) -> np.ndarray:
        """Each mode's factor (mode,) in the table of waves.

        With `derivative`, it gives the derivative of that order of the low-passed field.
        """
        amplitudes = np.where(self.axis.periodic | (self.numbers == 0), 1, math.sqrt(2)).astype(complex)
        relative = self.half_waves / (self.modes / 4)
        return amplitudes if derivative is None else amplitudes * (1j * relative) ** derivative * low_pass(relative)

    def table(self, points: slice, derivative: int | None = None) -> np.ndarray:
        """The waves or their derivatives at some of the points, as (point, mode)."""
        return wave_table(self.positions[points], self.half_waves, self.boundary, np.pi, self.amplitudes(derivative))

    def analysis(self, points: slice) -> np.ndarray:
        """What some of the points add to each coefficient, as (mode, point)."""
        if self._sampling:
            return self._sampling.analysis(self.half_waves, self.boundary)[:, points]
        return self.table(points).conj().T * self.weights[points]

    def transform(self, like: Tensor, chosen: str | None) -> "Gemm | Fft":
        """Build the transform that is `chosen`, "gemm" or "fft", or else the one that should be quicker."""
        if self._sampling or self.is_shifted:
            return Gemm(self, like)
        if chosen in (None, "cpu"):
            rows = self.parts_out * len(self.numbers)
            size = self.axis.size
            # FFTs are quick if the size has no prime factor above 13. It then divides a power of those primes' product.
            has_small_factors = pow(2 * 3 * 5 * 7 * 11 * 13, size.bit_length(), size) == 0
            octaves = math.log2(size) * (1 if self.axis.periodic else 2) * (1 if has_small_factors else 3)
            per_octave = _ROWS_PER_OCTAVE["cpu" if "cpu" in (chosen, like.device.type) else "other"]
            chosen = "fft" if rows > per_octave * octaves or rows * size > _LARGEST_TABLE else "gemm"
        return Fft(self, like) if chosen == "fft" else Gemm(self, like)


class Sines(Waves):
    """The first `modes` sines of a bounded axis."""

    _FIRST = 1

    def __init__(self, axis: Axis, modes: int, already_complex: bool, trained: Axis) -> None:
        super().__init__(axis, modes, already_complex, trained)
        self.boundary = "zero_value"
        self.half_waves = self.numbers + 1
        self.multiplicities = np.where(self.half_waves == axis.size, 0.5, 1.0)  # the last one alternates in sign

    def amplitudes(self, derivative: int | None = None) -> np.ndarray:
        """Each mode's factor (mode,) on its sine, of which even the first has a mean square of a half."""
        return np.where(self.numbers == 0, math.sqrt(2), 1) * super().amplitudes(derivative)

    def transform(self, like: Tensor, chosen: str | None) -> "Gemm":
        """Build the transform, which for sines is always a GEMM."""
        return Gemm(self, like)


class Gemm:
    """The transform along one axis, or along some of its `points`, as a product with a table."""

    def __init__(self, waves: Waves, like: Tensor, points: slice = slice(None)) -> None:
        self._waves = waves
        self._like = like
        self._points = points
        self.analysis = as_table(self._as_real(waves.analysis(points)), like)
        self._syntheses: dict[int | None, Tensor] = {}
        self.synthesis = self.synthesis_of(None)

    def analyse(self, values: Tensor) -> Tensor:
        """From (outer, point × part, inner) to the coefficients (outer, part × mode, inner)."""
        return contract(self.analysis, values)

    def synthesise(self, values: Tensor, derivative: int | None = None) -> Tensor:
        """From coefficients back to the points, or to the low-passed field's derivative of that order."""
        return contract(self.synthesis_of(derivative), values)

    def synthesis_of(self, derivative: int | None) -> Tensor:
        """The table, built on first use: the largest bases, those of losses and metrics, never differentiate."""
        if derivative not in self._syntheses:
            values = self._waves.table(self._points, derivative) * self._waves.multiplicities
            with torch.inference_mode(False):
                self._syntheses[derivative] = as_table(self._as_real(values.conj().T).T, self._like)
        return self._syntheses[derivative]

    def _as_real(self, matrix: np.ndarray) -> np.ndarray:
        """A complex (row, column) as (part × row, column × part); where there is one part, it is the real one."""
        blocks = np.array([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]])
        blocks = blocks[: self._waves.parts_out, : self._waves.parts_in]
        return blocks.transpose(0, 2, 3, 1).reshape(len(blocks) * len(matrix), -1)


class Fft:
    """The transform along one axis by FFTs. Cosines are the real parts of the waves on an axis twice as long."""

    def __init__(self, waves: Waves, like: Tensor) -> None:
        self._waves = waves
        self._like = like
        self._size = waves.axis.size
        self._bins = torch.from_numpy(waves.numbers % self._size).to(like.device)
        self._known_factors: dict[int | None, Tensor] = {}

    def analyse(self, values: Tensor) -> Tensor:
        """From (outer, point × part, inner) to the coefficients (outer, part × mode, inner)."""
        count = len(self._bins)
        parts = values.unflatten(1, (self._size, -1)).permute(0, 2, 3, 1)  # (outer, part, inner, point)
        if not self._waves.axis.periodic:
            spectrum = torch.fft.rfft(parts, 2 * self._size)[..., :count]
            result = (spectrum * (self._factors(None) * torch.where(self._bins > 0, 2, 1)).conj()).real / self._size
        else:
            if self._waves.parts_in == 1:
                spectrum = torch.fft.rfft(parts[:, 0], norm="forward")[..., :count]
            else:
                spectrum = torch.fft.fft(torch.complex(*parts.unbind(1)), norm="forward").index_select(-1, self._bins)
            result = torch.view_as_real(spectrum).movedim(-1, 1)
        return result.transpose(2, 3).reshape(len(values), -1, values.shape[2])

    def synthesise(self, values: Tensor, derivative: int | None = None) -> Tensor:
        """From coefficients back to the points, or to the low-passed field's derivative of that order."""
        factors = self._factors(derivative)
        parts = values.unflatten(1, (self._waves.parts_out, -1)).transpose(2, 3)  # (outer, part, inner, mode)
        if not self._waves.axis.periodic:
            result = torch.fft.irfft(parts * factors, 2 * self._size, norm="forward")[..., : self._size]
        elif self._waves.parts_in == 1:
            spectrum = torch.complex(*parts.unbind(1)) * factors
            # Libraries differ in what they make of an imaginary part where a real field has none.
            spectrum = torch.complex(spectrum.real, spectrum.imag * (2 * self._bins % self._size > 0))
            result = torch.fft.irfft(spectrum, self._size, norm="forward").unsqueeze(1)
        else:
            spectrum = torch.complex(*parts.unbind(1)) * factors
            spectrum = spectrum.new_zeros(*spectrum.shape[:-1], self._size).index_add(-1, self._bins, spectrum)
            result = torch.view_as_real(torch.fft.ifft(spectrum, norm="forward")).movedim(-1, 1)
        return result.permute(0, 3, 1, 2).reshape(len(values), -1, values.shape[2])

    def _factors(self, derivative: int | None) -> Tensor:
        if derivative not in self._known_factors:
            self._known_factors[derivative] = self._factors_of(derivative)
        return self._known_factors[derivative]

    @torch.inference_mode(False)
    def _factors_of(self, derivative: int | None) -> Tensor:
        """The factors (mode,) on the coefficients before the inverse FFT, which doubles the mirrored modes."""
        factors = self._waves.amplitudes(derivative)
        if not self._waves.axis.periodic:
            factors *= np.exp(0.5j * np.pi * self._waves.numbers / self._size) / np.where(self._waves.numbers, 2, 1)
        elif self._waves.parts_in == 2:
            factors *= self._waves.multiplicities
        return torch.complex(as_table(factors.real, self._like), as_table(factors.imag, self._like))
