"""The modes that neuraloperator's spectral convolution keeps."""

import functools
import math

import numpy as np
import torch
from torch import Tensor

from data_tools.geometry.domain import Axis
from framework.bases.basis import Kind
from framework.bases.grid import GridBasis
from framework.bases.waves import Gemm, Waves


def converted_kind(stored: tuple[int, ...]) -> Kind:
    """The kind for weights with so many modes along each axis."""
    return Kind("converted", math.prod(stored), complex=True, coordinates=0, wraps=(True,) * len(stored))


class _ChosenWaves(Waves):
    """The Fourier modes with the given wavenumbers, on a periodic axis of `size` points."""

    def __init__(self, size: int, numbers: np.ndarray, is_last: bool) -> None:
        axis = Axis("x", size)
        super().__init__(axis, size, not is_last, axis)
        self.numbers = numbers
        self.half_waves = 2 * numbers
        self.multiplicities = 1 + (is_last & (2 * numbers % size > 0))


class _ShiftingGemm(Gemm):
    """A transform that analyses with one set of waves, and synthesises with another."""

    def __init__(self, analysed: Waves, synthesised: Waves, like: Tensor) -> None:
        super().__init__(analysed, like)
        self._onto = Gemm(synthesised, like)

    def synthesise(self, values: Tensor, derivative: int | None = None) -> Tensor:
        return self._onto.synthesise(values)


class ConvertedBasis(GridBasis):
    """`used` of the `stored` modes along each axis, or fewer on a coarse grid. It only analyses and synthesises.

    With `shifts_odd`, an axis of odd size other than the last moves each wave down by one, as neuraloperator 2.0 does.
    """

    def __init__(
        self, shape: tuple[int, ...], used: tuple[int, ...], stored: tuple[int, ...], shifts_odd: bool, like: Tensor
    ) -> None:
        self._shape = shape
        self._waves = []
        self._transforms = []
        self.kind = converted_kind(stored)
        places = []
        for axis, size in enumerate(shape):
            is_last = axis == len(shape) - 1
            count = min(used[axis], size // 2 + 1 if is_last else size)
            places.append(np.arange(count) + (0 if is_last else (stored[axis] - count) // 2))
            numbers = np.arange(count) - (0 if is_last else count // 2)
            waves = _ChosenWaves(size, numbers, is_last)
            self._waves.append(waves)
            if shifts_odd and size % 2 and not is_last:
                self._transforms.append(_ShiftingGemm(waves, _ChosenWaves(size, numbers - 1, is_last=False), like))
            else:
                self._transforms.append(Gemm(waves, like))
        self.mode_numbers = torch.from_numpy(np.ravel_multi_index(np.ix_(*places), stored).ravel()).to(like.device)
        self.eigenvalues = like.new_zeros(len(self.mode_numbers))


@functools.lru_cache(maxsize=16)
@torch.inference_mode(False)
def converted_basis(
    shape: tuple[int, ...],
    used: tuple[int, ...],
    stored: tuple[int, ...],
    shifts_odd: bool,
    device: torch.device,
    dtype: torch.dtype,
) -> ConvertedBasis:
    """The basis of a grid, built once."""
    return ConvertedBasis(shape, used, stored, shifts_odd, torch.empty(0, device=device, dtype=dtype))
