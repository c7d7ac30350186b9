"""The ends' operators, run by layer_ends.c. Each returns NotImplemented where torch's operations must do."""

import ctypes
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from framework.kernels.calling import NARROWEST_VECTOR, as_arguments, as_struct, build, suits_kernels
from framework.kernels.layer_ends.plain import EPSILON, Maps
from framework.kernels.layer_ends.sizes import Sizes, new_shares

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


def enter(v: Tensor, table: Tensor, norm: bool, maps: Maps) -> Tensor:
    """`opmix::layer_enter`."""
    if (kernels := kernels_for(v, table, 1, maps)) is None:
        return NotImplemented
    lines = v.new_empty(kernels.sizes.of_lines(v))
    kernels.run("enter", v, maps, norm, lines)
    return lines


def enter_backward(
    v: Tensor, table: Tensor, norm: bool, maps: Maps, grad_lines: Tensor, grad_v: Tensor, shares: int
) -> Tensor:
    """`opmix::layer_enter_backward`."""
    if (kernels := kernels_for(v, table, 1, maps, grad_lines, grad_v)) is None:
        return NotImplemented
    kernels.sizes.check(v, grad_lines, grad_v=grad_v)
    sums = new_shares(v, maps, shares)
    kernels.run("enter_backward", v, maps, norm, grad_lines, grad_v, shares, sums)
    return sums


def leave(
    v: Tensor, lines: Tensor, table: Tensor, weight: Tensor, bias: Tensor, residual: bool, keeps: bool
) -> tuple[Tensor, Tensor]:
    """`opmix::layer_leave`. What it keeps is the GELU's slopes, tile after tile."""
    if (kernels := kernels_for(v, table, 0, (weight, bias), lines)) is None:
        return NotImplemented
    kernels.sizes.check(v, lines, residual)
    *points, width = kernels.sizes.of_output(v)
    out = v.new_empty(*points, width)
    slopes = v.new_empty(*points, width if keeps else 0)
    kernels.run("leave", v, (weight, bias), residual, slopes if keeps else None, lines, out)
    return out, slopes


def leave_backward(
    v: Tensor,
    lines: Tensor,
    table: Tensor,
    weight: Tensor,
    bias: Tensor,
    residual: bool,
    kept: Tensor | None,
    grad_out: Tensor,
    shares: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """`opmix::layer_leave_backward`."""
    if kept is None or kept.shape != grad_out.shape:
        return NotImplemented
    if (kernels := kernels_for(v, table, 0, (weight, bias), lines, kept, grad_out)) is None:
        return NotImplemented
    kernels.sizes.check(v, lines, residual, grad_out)
    grad_v = v.new_empty(v.shape)
    grad_lines = v.new_empty(lines.shape)
    sums = new_shares(v, (weight, bias), shares)
    kernels.run("leave_backward", v, (weight, bias), residual, kept, grad_lines, grad_out, grad_v, shares, sums)
    return grad_v, grad_lines, sums


def kernels_for(v: Tensor, table: Tensor, points_axis: int, maps: Maps, *others: Tensor) -> "Kernels | None":
    """The C kernels for a field v (*space, batch, inputs), a table with points on `points_axis`, and some maps.

    It is None where torch's operations must do, or would use more of the threads.
    """
    if not suits_kernels(v, table, *maps, *others) or (maps and maps[0].ndim > 2):
        return None
    sizes = Sizes.of(v, table.shape[::-1] if points_axis else table.shape, maps)
    if sizes.width % NARROWEST_VECTOR or 2 * sizes.lines * sizes.batch < torch.get_num_threads():
        return None
    if (library := build("layer_ends", WIDTH=sizes.width, INPUTS=sizes.inputs, TILE=_TILE, EPSILON=EPSILON)) is None:
        return None
    if (folding := _foldings.get(table)) is None:
        folding = _foldings[table] = fold(table.movedim(points_axis, 0))
    return Kernels(library, sizes, folding)


class Kernels(NamedTuple):
    """The C kernels for operands of some sizes, and one table, which they hold folded."""

    library: ctypes.CDLL
    sizes: Sizes
    folding: Folding

    def run(self, name: str, v: Tensor, maps: Maps, *arguments: Tensor | int | None) -> None:
        """Call the C function `name` on v, the maps and the arguments. There, the gradient of x is named to_x."""
        sizes, folding = self.sizes, self.folding
        threads = torch.get_num_threads()
        count = len(maps) // 2
        whole_line = sizes.length + folding.folds * folding.orbits if folding.folds > 1 else 0
        rows = sizes.modes + whole_line + (_WORKING_TILES + count) * _TILE
        # After the threads' rows come the maps as the kernels read them, and each thread's sums of their gradients.
        scratch = v.new_empty(threads * rows + (1 + threads) * count * (sizes.inputs + 1), sizes.width)
        parts = [part.contiguous() for part in maps]
        held = [each if each is None or isinstance(each, int) else each.contiguous() for each in (v, count, *arguments)]
        job = as_struct(sizes.lines, sizes.length, sizes.batch, sizes.modes, threads, scratch, rows, *folding)
        getattr(self.library, name)(job, as_struct(*parts), *as_arguments(*held))
