"""The sizes of the ends' operands, and how the gradients of their weights are laid out."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from framework.kernels.layer_ends.plain import Maps

PROGRAMS = 264  # that keep a GPU busy: two for each multiprocessor of an H100
_SHORTEST_SEGMENT = 256  # points
_MOST_ENTRIES_OF_SHARES = 2**26


class Sizes(NamedTuple):
    """An end takes a field (*experts, *space, batch, inputs), and weights (*experts, width, inputs)."""

    experts: int
    lines: int  # of one expert and one sample
    length: int
    batch: int
    inputs: int
    width: int
    modes: int  # the coefficients of a line

    @classmethod
    def of(cls, v: Tensor, table_shape: Sequence[int], maps: Maps) -> "Sizes":
        """Read the sizes off a field, a table (point, coefficient) and some maps, and check that they agree."""
        *outer, length, batch, inputs = v.shape
        points, modes = table_shape
        if points != length:
            raise RuntimeError(f"A field with {length} points in a line met a basis with {points}.")
        *experts, width, _ = maps[0].shape if maps else (inputs, inputs)
        expected = [(*outer[: len(experts)], width, inputs), (*outer[: len(experts)], width)] * (len(maps) // 2)
        if [part.shape for part in maps] != expected:
            raise RuntimeError(f"A field of shape {tuple(v.shape)} met weights of shape {tuple(maps[0].shape)}.")
        return cls(math.prod(experts), math.prod(outer[len(experts) :]), length, batch, inputs, width, modes)

    def check(
        self,
        v: Tensor,
        lines: Tensor,
        residual: bool = False,
        grad_out: Tensor | None = None,
        grad_v: Tensor | None = None,
    ) -> None:
        """Check the other operands of a kernel, which would otherwise read or write beyond them."""
        if residual and self.inputs != self.width:
            raise RuntimeError(f"A field of width {self.inputs} cannot be added to one of width {self.width}.")
        if lines.shape != self.of_lines(v):
            raise RuntimeError(f"A field of shape {tuple(v.shape)} met lines of shape {tuple(lines.shape)}.")
        if grad_out is not None and grad_out.shape != self.of_output(v):
            raise RuntimeError(f"A field of shape {tuple(v.shape)} met a gradient of shape {tuple(grad_out.shape)}.")
        if grad_v is not None and not (grad_v.shape == v.shape and grad_v.is_contiguous()):
            raise RuntimeError(f"A field of shape {tuple(v.shape)} needs a contiguous gradient of that shape.")

    def of_lines(self, v: Tensor) -> tuple[int, ...]:
        """The shape of the coefficients of v's lines."""
        return *v.shape[:-3], self.modes, self.batch, self.width

    def of_output(self, v: Tensor) -> tuple[int, ...]:
        """The shape of the field that a layer makes of v."""
        return *v.shape[:-1], self.width

    def flops(self, maps: int, transforms: int) -> int:
        """The operations in so many products of the field's size with a map, and with the table."""
        points = self.experts * self.lines * self.length * self.batch
        return 2 * points * self.width * (maps * self.inputs + transforms * self.modes)

    @property
    def segments(self) -> int:
        """The parts into which a GPU cuts each line. It is one, unless there are too few lines to keep it busy."""
        wanted = PROGRAMS // max(self.experts * self.lines * self.batch, 1)
        return max(min(wanted, self.length // _SHORTEST_SEGMENT), 1)

    @property
    def jobs(self) -> int:
        """The segments of all the lines and samples of one expert."""
        return self.lines * self.batch * self.segments

    def shares(self, maps: int) -> int:
        """How many programs on a GPU each sum a share of the gradients of so many maps of an expert."""
        affordable = _MOST_ENTRIES_OF_SHARES // (maps * self.width * (self.inputs + 1))
        return max(min(self.jobs, min(PROGRAMS, affordable) // max(self.experts, 1)), 1)


def new_shares(v: Tensor, maps: Maps, count: int) -> Tensor:
    """Room for `count` rows that sum to the maps' gradients. In a row, each weight and bias follows the last, flat."""
    dtype = torch.float64 if v.dtype == torch.float64 else torch.float32
    return v.new_empty(count, sum(part.numel() for part in maps), dtype=dtype)


def gradients_in(shares: Tensor, maps: Maps) -> Sequence[Tensor | None]:
    """The gradient of each weight and bias, or None for each if there are no shares."""
    if not shares.numel():
        return [None] * len(maps)
    total = shares[0] if len(shares) == 1 else shares.sum(0)
    pieces = total.split_with_sizes([part.numel() for part in maps])
    return [piece if part.ndim == 1 else piece.view(part.shape) for piece, part in zip(pieces, maps, strict=True)]
