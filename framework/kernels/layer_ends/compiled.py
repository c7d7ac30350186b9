"""The functions of tiled.py, run by layer_ends.c. There, the gradient of x is named to_x."""

import ctypes
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from framework.kernels.calling import NARROWEST_VECTOR, as_struct, build, suits_kernels
from framework.kernels.layer_ends.plain import EPSILON, Maps

_FEWEST_COEFFICIENTS = 16  # below it, the sums and differences cost what they save
_MOST_POINTS = 2048  # a folded line must stay in cache
_ROUNDING = 2e-7
_TILE = 64  # points
_WORKING_TILES = 2  # the most that a kernel holds beside the factors
_foldings = WeakIdKeyDictionary()


class Folding(NamedTuple):
    """A table cut down to one point of each orbit, with the indices that a kernel needs to use it.

    Where each function of a table is even or odd under a mirror, the even ones need only the sums of mirrored points,
    and the odd ones their differences. Sines and cosines have a second such symmetry, the shift by half the line.

    An orbit is the points that the symmetries take into each other. With one fold, each point is its own.
    """

    table: Tensor  # (orbit, coefficient): at each orbit's first member, with the coefficients in `order`
    folds: int
    orbits: int
    members: Tensor  # (orbit, fold)
    order: Tensor  # (coefficient,): by their parities
    bounds: Tensor  # (fold + 1,): where each parity starts in that order
    shares: Tensor  # (orbit,): one over how often each member is listed


def fold(table: Tensor) -> Folding:
    """Find the symmetries of a table (point, coefficient), and fold it by them."""
    values = table.detach().numpy()
    length, count = values.shape
    points = np.arange(length)
    members = points[:, None]
    parities = np.zeros(count, np.int64)
    mirrors = [points[::-1], -points % length, *([(points + length // 2) % length] if length % 2 == 0 else [])]
    tolerance = _ROUNDING * np.abs(values).max(0)
    for mirror in mirrors if count >= _FEWEST_COEFFICIENTS and length <= _MOST_POINTS else ():
        even, odd = (np.abs(values[mirror] - sign * values).max(0) <= tolerance for sign in (1, -1))
        commutes = (mirror[members] == members[mirror]).all()
        if (even | odd).all() and commutes and members.shape[1] < 4:
            parities += members.shape[1] * ~even
            members = np.hstack([members, mirror[members]])
    members = members[members.min(1) == points]
    order = np.argsort(parities, kind="stable")
    bounds = np.searchsorted(parities[order], np.arange(members.shape[1] + 1))
    shares = (1 / (members == members[:, :1]).sum(1)).astype(np.float32)
    arrays = (values[np.ix_(members[:, 0], order)], members, order, bounds, shares)
    folded_table, *indices = (torch.from_numpy(np.ascontiguousarray(array)) for array in arrays)
    return Folding(folded_table, members.shape[1], len(members), *indices)


def kernels_for(v: Tensor, width: int, table: Tensor, points_axis: int, *operands: Tensor) -> "Kernels | None":
    """The C kernels for a field v (*space, batch, inputs), a layer's width, and a table with points on `points_axis`.

    It is None where torch's operations must do, or would use more of the threads.
    """
    *outer, points, batch, inputs = v.shape
    has_work_for_threads = 2 * math.prod(outer) * batch >= torch.get_num_threads()
    if not suits_kernels(v, table, *operands) or width % NARROWEST_VECTOR or not has_work_for_threads:
        return None
    if table.shape[points_axis] != points:
        raise RuntimeError(f"A field with {points} points in a line met a basis with {table.shape[points_axis]}.")
    if (library := build("layer_ends", WIDTH=width, INPUTS=inputs, TILE=_TILE, EPSILON=EPSILON)) is None:
        return None
    if table not in _foldings:
        _foldings[table] = fold(table.movedim(points_axis, 0))
    return Kernels(library, width, inputs, _foldings[table])


class Kernels(NamedTuple):
    """The C kernels for one width, one number of input channels and one table, which they hold folded."""

    library: ctypes.CDLL
    width: int
    inputs: int
    folding: Folding

    def enter(self, v: Tensor, table: Tensor, norm: bool, maps: Maps) -> Tensor:
        """Multiply the factors of v, and analyse the product along its lines."""
        lines = v.new_empty(*v.shape[:-3], len(table), v.shape[-2], self.width)
        self._run("enter", v, len(maps) // 2, len(maps) // 2, norm, self._packed(maps), lines)
        return lines

    def enter_backward(
        self, v: Tensor, table: Tensor, norm: bool, maps: Maps, grad_v: Tensor, grad_lines: Tensor, learns: bool
    ) -> Sequence[Tensor | None]:
        """Add `enter`'s part to `grad_v`, and return the gradients of the maps if any of them `learns`."""
        count = len(maps) // 2
        adjoints = torch.cat([*maps[::2]]) if maps else None
        sums = self._sums(v, count) if learns else None
        self._run("enter_backward", v, count, count, norm, self._packed(maps), grad_lines, adjoints, grad_v, sums)
        return self._unpacked(sums, count)

    def leave(
        self, v: Tensor, lines: Tensor, table: Tensor, weight: Tensor, bias: Tensor, residual: bool, is_training: bool
    ) -> tuple[Tensor, Tensor | None]:
        """The layer's output, and in training the GELU's slopes, which `leave_backward` takes as `kept`."""
        if residual and self.inputs != self.width:
            raise RuntimeError(f"A field of width {self.inputs} cannot be added to one of width {self.width}.")
        out = v.new_empty(*v.shape[:-1], self.width)
        slopes = torch.empty_like(out) if is_training else None
        self._run("leave", v, 0, residual, self._packed([weight, bias]), slopes, lines, out)
        return out, slopes

    def leave_backward(
        self, v: Tensor, kept: Tensor, table: Tensor, weight: Tensor, residual: bool, grad_out: Tensor, learns: bool
    ) -> Sequence[Tensor | None]:
        """The gradients of v and the lines, and of the weight and the bias if either `learns`."""
        grad_v = v.new_empty(v.shape)
        grad_lines = v.new_empty(*v.shape[:-3], table.shape[1], v.shape[-2], self.width)
        sums = self._sums(v, 1) if learns else None
        skip = weight.T  # as a Linear whose bias is not read
        self._run("leave_backward", v, 0, residual, skip, kept, grad_lines, grad_out, weight, grad_v, sums)
        return grad_v, grad_lines, *self._unpacked(sums, 1)

    def _packed(self, maps: Maps) -> Tensor | None:
        """The weights and biases as an array of the kernels' Linear."""
        if any(part.shape != (self.width, self.inputs)[: 2 - index % 2] for index, part in enumerate(maps)):
            raise RuntimeError(f"A field of width {self.inputs} met weights of shape {tuple(maps[0].shape)}.")
        return torch.cat([part.T if part.ndim == 2 else part[None] for part in maps]) if maps else None

    def _sums(self, v: Tensor, count: int) -> Tensor:
        """Zeros in which each thread sums the gradients of `count` maps."""
        return v.new_zeros(torch.get_num_threads(), count, self.inputs + 1, self.width)

    def _unpacked(self, sums: Tensor | None, count: int) -> Sequence[Tensor | None]:
        """The gradients of each weight and bias in turn, summed over the threads."""
        if sums is None:
            return [None] * (2 * count)
        return [part for linear in sums.sum(0) for part in (linear[:-1].T, linear[-1])]

    def _run(self, name: str, v: Tensor, factors: int, *arguments: Tensor | int | None) -> None:
        """Call the C function `name` on v and the arguments, with scratch memory for this many factors."""
        *outer, points, batch, _ = v.shape
        folding = self.folding
        threads = torch.get_num_threads()
        whole_line = points + folding.folds * folding.orbits if folding.folds > 1 else 0
        rows = len(folding.order) + whole_line + (_WORKING_TILES + factors) * _TILE
        scratch = v.new_empty(threads, rows, self.width)
        held = [each.contiguous() if isinstance(each, Tensor) else each for each in (v, *arguments)]
        job = as_struct(math.prod(outer), points, batch, len(folding.order), threads, scratch, rows, *folding)
        getattr(self.library, name)(job, *map(ctypes.c_int64, as_struct(*held)))
