"""The functions of tiled.py for float32 on a CPU, run by kernels.c."""

import ctypes
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from framework.operators.fused.building import build
from framework.operators.fused.plain import EPSILON

_NARROWEST_VECTOR = 4  # floats
_TILE_FLOATS, _FEWEST_POINTS, _MOST_POINTS = 2048, 32, 64
_WORKING_TILES = 4  # the most that a kernel holds beside the factors
_is_allowed: ContextVar[bool] = ContextVar("is_allowed", default=True)


@contextmanager
def without_kernels() -> Iterator[None]:
    token = _is_allowed.set(False)
    try:
        yield
    finally:
        _is_allowed.reset(token)


def kernels_for(v: Tensor, *operands: Tensor) -> "Kernels | None":
    """v: (*space, batch, width). None where torch's operations must do, or would use more of the threads."""
    width, units = v.shape[-1], math.prod(v.shape[:-3]) * v.shape[-2]
    if not (_is_allowed.get() and all(map(_is_readable, (v, *operands)))):
        return None
    if width % _NARROWEST_VECTOR or 2 * units < torch.get_num_threads():
        return None
    tile = min(max(_TILE_FLOATS // width, _FEWEST_POINTS), _MOST_POINTS)
    library = build(WIDTH=width, TILE=tile, EPSILON=EPSILON)
    return None if library is None else Kernels(library, width, tile)


def _is_readable(values: Tensor) -> bool:
    has_memory = type(values) in (Tensor, torch.nn.Parameter) and values.numel() > 0  # a subclass may have none
    return has_memory and values.is_cpu and values.dtype == torch.float32


def _words(*values: Tensor | int | None) -> ctypes.Array[ctypes.c_int64]:
    """A C struct of pointers and 64-bit integers. The tensors must outlive the call."""
    return (ctypes.c_int64 * len(values))(*(v.data_ptr() if isinstance(v, Tensor) else int(v or 0) for v in values))


class Kernels:
    def __init__(self, library: ctypes.CDLL, width: int, tile: int) -> None:
        self._library, self._width, self._tile = library, width, tile

    def enter(self, v: Tensor, table: Tensor, norm: bool, maps: Sequence[Tensor]) -> Tensor:
        lines = v.new_empty(*v.shape[:-3], len(table), *v.shape[-2:])
        self._run("enter", v, table.T, len(maps) // 2, len(maps) // 2, norm, self._packed(maps), lines)
        return lines

    def enter_backward(
        self, v: Tensor, table: Tensor, norm: bool, maps: Sequence[Tensor], to_v: Tensor, to_lines: Tensor, learns: bool
    ) -> Sequence[Tensor | None]:
        count = len(maps) // 2
        weights, sums = torch.cat([*maps[::2]]) if maps else None, self._sums(v, count) if learns else None
        self._run("enter_backward", v, table.T, count, count, norm, self._packed(maps), to_lines, weights, to_v, sums)
        return self._unpacked(sums, count)

    def leave(
        self, v: Tensor, lines: Tensor, table: Tensor, weight: Tensor, bias: Tensor, residual: bool, is_training: bool
    ) -> tuple[Tensor, Tensor | None]:
        out, slopes = v.new_empty(v.shape), v.new_empty(v.shape) if is_training else None
        self._run("leave", v, table, 0, residual, self._packed([weight, bias]), slopes, lines, out)
        return out, slopes

    def leave_backward(
        self, v: Tensor, kept: Tensor, table: Tensor, weight: Tensor, residual: bool, to_out: Tensor, learns: bool
    ) -> Sequence[Tensor | None]:
        to_v, to_lines = v.new_empty(v.shape), v.new_empty(*v.shape[:-3], table.shape[1], *v.shape[-2:])
        sums = self._sums(v, 1) if learns else None
        self._run("leave_backward", v, table, 0, residual, weight, kept, to_lines, to_out, to_v, sums)
        return to_v, to_lines, *self._unpacked(sums, 1)

    def _packed(self, maps: Sequence[Tensor]) -> Tensor | None:
        """As an array of the kernels' Linear."""
        if any(part.shape != (self._width,) * (2 - index % 2) for index, part in enumerate(maps)):
            raise RuntimeError(f"A field of width {self._width} met weights of shape {tuple(maps[0].shape)}.")
        return torch.cat([part.T if part.ndim == 2 else part[None] for part in maps]) if maps else None

    def _sums(self, v: Tensor, count: int) -> Tensor:
        return v.new_zeros(torch.get_num_threads(), count, self._width + 1, self._width)

    @staticmethod
    def _unpacked(sums: Tensor | None, count: int) -> Sequence[Tensor | None]:
        if sums is None:
            return [None] * (2 * count)
        return [part for linear in sums.sum(0) for part in (linear[:-1], linear[-1])]

    def _run(self, name: str, v: Tensor, table: Tensor, factors: int, *arguments: Tensor | int | None) -> None:
        """table: (point, coefficient)"""
        points, samples, (length, coefficients), threads = *v.shape[-3:-1], table.shape, torch.get_num_threads()
        if length != points:
            raise RuntimeError(f"A field with {points} points on its last axis met a basis with {length}.")
        scratch = v.new_empty(threads, coefficients + (_WORKING_TILES + factors) * self._tile, self._width)
        table = table.contiguous()
        held = [each.contiguous() if isinstance(each, Tensor) else each for each in (v, *arguments)]
        job = _words(math.prod(v.shape[:-3]), points, samples, coefficients, threads, table, scratch, scratch.shape[1])
        getattr(self._library, name)(job, *map(ctypes.c_int64, _words(*held)))
