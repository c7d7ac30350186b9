"""The functions of operators/fused/tiled.py, run by layer_ends.c."""

import ctypes
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from framework.compiled.building import build
from framework.compiled.calling import suits_kernels, words
from framework.compiled.folding import Folding, folded

EPSILON = 1e-6  # added to a factor's mean square
_NARROWEST_VECTOR = 4  # floats
_TILE = 64  # points
_WORKING_TILES = 4  # the most that a kernel holds beside the factors
_foldings = WeakIdKeyDictionary()


def kernels_for(v: Tensor, table: Tensor, points_axis: int, *operands: Tensor) -> "Kernels | None":
    """v: (*space, batch, width). None where torch's operations must do, or would use more of the threads."""
    width, units = v.shape[-1], math.prod(v.shape[:-3]) * v.shape[-2]
    if not suits_kernels(v, table, *operands) or width % _NARROWEST_VECTOR or 2 * units < torch.get_num_threads():
        return None
    if table.shape[points_axis] != v.shape[-3]:
        raise RuntimeError(f"A field with {v.shape[-3]} points in a line met a basis with {table.shape[points_axis]}.")
    if (library := build("layer_ends", WIDTH=width, TILE=_TILE, EPSILON=EPSILON)) is None:
        return None
    if table not in _foldings:
        _foldings[table] = folded(table.movedim(points_axis, 0))
    return Kernels(library, width, _foldings[table])


class Kernels:
    """For one table, which it holds folded."""

    def __init__(self, library: ctypes.CDLL, width: int, folding: Folding) -> None:
        self._library, self._width, self._folding = library, width, folding

    def enter(self, v: Tensor, table: Tensor, norm: bool, maps: Sequence[Tensor]) -> Tensor:
        lines = v.new_empty(*v.shape[:-3], len(table), *v.shape[-2:])
        self._run("enter", v, len(maps) // 2, len(maps) // 2, norm, self._packed(maps), lines)
        return lines

    def enter_backward(
        self, v: Tensor, table: Tensor, norm: bool, maps: Sequence[Tensor], to_v: Tensor, to_lines: Tensor, learns: bool
    ) -> Sequence[Tensor | None]:
        count = len(maps) // 2
        weights, sums = torch.cat([*maps[::2]]) if maps else None, self._sums(v, count) if learns else None
        self._run("enter_backward", v, count, count, norm, self._packed(maps), to_lines, weights, to_v, sums)
        return self._unpacked(sums, count)

    def leave(
        self, v: Tensor, lines: Tensor, table: Tensor, weight: Tensor, bias: Tensor, residual: bool, is_training: bool
    ) -> tuple[Tensor, Tensor | None]:
        out, slopes = v.new_empty(v.shape), v.new_empty(v.shape) if is_training else None
        self._run("leave", v, 0, residual, self._packed([weight, bias]), slopes, lines, out)
        return out, slopes

    def leave_backward(
        self, v: Tensor, kept: Tensor, table: Tensor, weight: Tensor, residual: bool, to_out: Tensor, learns: bool
    ) -> Sequence[Tensor | None]:
        to_v, to_lines = v.new_empty(v.shape), v.new_empty(*v.shape[:-3], table.shape[1], *v.shape[-2:])
        sums = self._sums(v, 1) if learns else None
        self._run("leave_backward", v, 0, residual, weight, kept, to_lines, to_out, to_v, sums)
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

    def _run(self, name: str, v: Tensor, factors: int, *arguments: Tensor | int | None) -> None:
        points, samples, folding, threads = *v.shape[-3:-1], self._folding, torch.get_num_threads()
        whole_line = points + folding.folds * folding.orbits if folding.folds > 1 else 0
        rows = len(folding.order) + whole_line + (_WORKING_TILES + factors) * _TILE
        scratch = v.new_empty(threads, rows, self._width)
        held = [each.contiguous() if isinstance(each, Tensor) else each for each in (v, *arguments)]
        job = words(math.prod(v.shape[:-3]), points, samples, len(folding.order), threads, scratch, rows, *folding)
        getattr(self._library, name)(job, *map(ctypes.c_int64, words(*held)))
