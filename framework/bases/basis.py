"""What every basis offers.

A field is (*space, batch, channel), so that a transform along an axis and a pointwise map are both plain GEMMs.
Coefficients are (mode, part, batch, channel). The parts of a mode share one weight: they are its real and imaginary
part, or on the sphere all the orders of one degree.
"""

import copy
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from data_tools.errors import OpmixError


@dataclass(frozen=True)
class Kind:
    """Bases of one kind share spectral weights, whatever their resolution."""

    name: str
    modes: int
    complex: bool
    coordinates: int  # channels of Transform.coordinates
    wraps: tuple[bool, ...] | None  # whether each axis of a field is periodic; None if its points lie on no grid


class Lines(NamedTuple):
    """The transform along the last axis of space: the only part that touches every point."""

    analysis: Tensor  # (coefficient, point)
    synthesis: Tensor  # (point, coefficient)


class Transform(ABC):
    """To coefficients and back: all that a spectral layer needs.

    Each way has two stages, so that a layer can fuse the one on whole lines with its pointwise work. Between them,
    values are (*space without its last axis, coefficient, batch, channel). With no `lines`, they are the field itself.
    """

    kind: Kind
    mode_numbers: Tensor  # (mode,), rising: which of its kind's modes this grid has
    eigenvalues: Tensor  # (mode,): squared wavenumbers, counted in half waves across the domain
    lines: Lines | None
    coordinates: Tensor  # (*space, coordinate), between −1 and 1; a periodic axis has a cosine and a sine
    area_shares: Tensor  # (*space): of the whole domain

    @abstractmethod
    def finish_analysis(self, values: Tensor) -> Tensor: ...

    @abstractmethod
    def begin_synthesis(self, coefficients: Tensor) -> Tensor: ...

    def analyse(self, field: Tensor) -> Tensor:
        return self.finish_analysis(field if self.lines is None else along_lines(self.lines.analysis, field))

    def synthesise(self, coefficients: Tensor) -> Tensor:
        values = self.begin_synthesis(coefficients)
        return values if self.lines is None else along_lines(self.lines.synthesis, values)

    # A rank may hold only a slab of the points. With these, a backbone can mix points in ways of its own.

    def total(self, partial: Tensor) -> Tensor:
        """From a sum over this slab's points to the sum over all."""
        return partial

    def whole(self, field: Tensor) -> Tensor:
        """From this slab of a field to all of it."""
        return field

    def own(self, whole: Tensor) -> Tensor:
        """From all of a field to this slab of it."""
        return whole


class Basis(Transform):
    """Built as `Basis(domain, modes, like, coarse)`, with a count of modes for each axis.

    Its tables take the device and the type of `like`. It leaves out the modes that the domain `coarse` lacks.
    """

    has_mode: np.ndarray  # (kind.modes,): the same as mode_numbers, on the host
    multiplicities: Tensor  # (mode,): weighted by these, squared coefficients sum to the field's mean square

    @staticmethod
    def serves(domain: Any) -> bool:
        """Asked of a user's own basis. A domain that it does not serve takes opmix's."""
        return True

    @staticmethod
    @abstractmethod
    def kind_of(domain: Any, modes: Sequence[int]) -> Kind: ...

    @classmethod
    def mode_names(cls, domain: Any, modes: Sequence[int]) -> Sequence[Hashable]:
        """For each mode of the kind, a name that does not depend on `modes`."""
        return range(cls.kind_of(domain, modes).modes)

    @staticmethod
    def direction_names(domain: Any) -> Sequence[str]:
        """Along which `derivatives` differentiates."""
        return domain.axis_names

    @abstractmethod
    def derivatives(self, field: Tensor) -> Tensor:
        """(*space, batch, derivative × channel): first and second derivatives of the smoothly low-passed field.

        Raw derivatives would give a model a pointwise path that acts like an unstable explicit scheme.
        Lengths are measured so that a wave at a quarter of the kept modes has wavenumber one.
        """

    def slab(self, rows: slice) -> Transform:
        """The transform of some rows of the first axis. Analyses of all slabs sum to the whole field's."""
        if self.area_shares.ndim != 1 or self.lines is None:
            if rows == slice(0, len(self.area_shares)):
                return self
            raise OpmixError(f"{type(self).__name__} needs a slab() of its own to run with placement.space above 1.")
        slab = copy.copy(self)
        slab.lines = Lines(self.lines.analysis[:, rows].contiguous(), self.lines.synthesis[rows])
        return slab


def low_pass(relative_wavenumber: np.ndarray) -> np.ndarray:
    """The gain before differentiating, for wavenumbers in the unit of `Basis.derivatives`."""
    return np.exp(-((relative_wavenumber / 2) ** 2))


def derivative_axes(dimensions: int) -> list[tuple[int, ...]]:
    """The axes of each derivative, in the order that every basis gives them."""
    return [axes for order in (1, 2) for axes in itertools.combinations_with_replacement(range(dimensions), order)]


def contract(table: Tensor, values: Tensor) -> Tensor:
    """(i, j) with (batch, j, k) gives (batch, i, k). torch.matmul would transpose and copy `values` to do this."""
    if len(values) == 1:
        return torch.mm(table, values.squeeze(0)).unsqueeze(0)
    return torch.bmm(table.expand(len(values), -1, -1), values)


def along_lines(table: Tensor, values: Tensor) -> Tensor:
    """(i, j) with (…, j, batch, channel) gives (…, i, batch, channel)."""
    *outer, length, batch, channels = values.shape
    return contract(table, values.reshape(math.prod(outer), length, -1)).view(*outer, len(table), batch, channels)


def as_table(values: np.ndarray, like: Tensor) -> Tensor:
    # Rounding leaves 1e-17 where a sine is zero; products with such values turn denormal, which is very slow.
    cleaned = np.where(np.abs(values) < 1e-14, 0.0, values)
    return torch.from_numpy(np.asarray(cleaned, order="C")).to(like)
