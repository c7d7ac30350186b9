"""Sines in place of cosines, along the axes at whose walls the fields are held at a fixed value."""

import math

import numpy as np
import torch
from torch import Tensor

from data_tools.geometry.domain import Axis, Domain, Grid
from framework.bases.grid import GridBasis
from framework.bases.waves import Fft, Gemm, Waves


class Sines(Waves):
    """The first `modes` sines of a bounded axis."""

    def __init__(self, axis: Axis, modes: int, already_complex: bool, trained: Axis) -> None:
        super().__init__(axis, modes, already_complex, trained)
        self.half_waves = self.numbers + 1
        self.multiplicities = np.where(self.half_waves == axis.size, 0.5, 1.0)  # the last one alternates in sign

    def amplitudes(self, derivative: int | None = None) -> np.ndarray:
        """Each mode's factor (mode,) on exp(iπ × half waves × position), of which a sine is then the real part."""
        return -1j * np.where(self.numbers == 0, math.sqrt(2), 1) * super().amplitudes(derivative)

    def transform(self, like: Tensor, chosen: str | None) -> Gemm | Fft:
        """Build the transform, which for sines is always a GEMM."""
        return Gemm(self, like)


class PinnedGridBasis(GridBasis):
    """A grid's basis with sines along its `zero_value` axes, so that a wave comes back from their walls upside down."""

    @staticmethod
    def serves(domain: Domain) -> bool:
        """Whether the domain is a grid with such an axis."""
        return isinstance(domain, Grid) and any(axis.boundary == "zero_value" for axis in domain.axes)

    @staticmethod
    def waves_along(axis: Axis) -> type[Waves]:
        """The class of the functions along one axis: sines between walls of zero value."""
        return Sines if axis.boundary == "zero_value" else Waves

    def wall_value(self, field: Tensor) -> Tensor:
        """The value (batch, channel) at which a field (*space, batch, channel) is held, in whatever units it has.

        It is the constant whose removal leaves the smoothest sum of sines.
        """
        constant = self.analyse(torch.ones_like(field[..., :1, :1]))
        weighted = constant * (self.eigenvalues / self.eigenvalues.max()).view(-1, 1, 1, 1) ** 4
        return (weighted * self.analyse(field)).sum((0, 1)) / (weighted * constant).sum()
