"""A product with one table for each order, which is zero at the degrees below that order."""

import ctypes
import math
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from framework.kernels.calling import as_struct, build, can_fuse, suits_kernels

_STRIP = 32  # floats
_ROUNDING = 2e-7
_folded_tables = WeakIdKeyDictionary()


def along_latitudes(table: Tensor, values: Tensor, is_analysis: bool) -> Tensor:
    """Apply a table (order, latitude, degree) along latitude, in C where that can be done.

    An analysis takes (latitude, order, k) to (degree, order, k), and a synthesis goes the other way.
    """
    orders, latitudes, degrees = table.shape
    fits = values.shape[:2] == (latitudes if is_analysis else degrees, orders) and orders == degrees
    is_suited = can_fuse() and fits and suits_kernels(table, values) and values.shape[2] % _STRIP == 0
    if is_suited and (library := build("legendre", WIDTH=_STRIP)):
        return _Legendre.apply(values.contiguous(), table, is_analysis, library)
    return torch.bmm(table.mT if is_analysis else table, values.transpose(0, 1)).transpose(0, 1)


def _fold(table: Tensor) -> Tensor:
    """The table as the kernel reads it: (order, fold, latitude, every fold-th degree from the order on).

    It has two folds, and only the northern latitudes, if the southern ones mirror those.
    """
    degrees, latitudes, _ = table.shape
    signs = (-1.0) ** torch.arange(degrees, device="cpu")
    by_order = [table[order, :, order:] for order in range(degrees)]
    mirrors = (
        (one.flip(0) - one * signs[: one.shape[1]]).abs().max() <= _ROUNDING * one.abs().max() for one in by_order
    )
    folds = 2 if all(mirrors) else 1
    kept = math.ceil(latitudes / folds)
    folded = table.new_zeros(degrees, folds, kept, math.ceil(degrees / folds))
    for order, one in enumerate(by_order):
        for fold in range(folds):
            part = one[:kept, fold::folds]
            folded[order, fold, :, : part.shape[1]] = part
    return folded


class _Legendre(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, table: Tensor, is_analysis: bool, library: ctypes.CDLL) -> Tensor:
        ctx.table = table
        ctx.is_analysis = is_analysis
        degrees, latitudes = table.shape[:2]
        threads = torch.get_num_threads()
        strips = values.shape[2] // _STRIP
        if table not in _folded_tables:
            _folded_tables[table] = _fold(table)
        folded = _folded_tables[table]
        out = values.new_empty(degrees if is_analysis else latitudes, *values.shape[1:])
        scratch = values.new_empty(threads, latitudes + 1 + degrees, _STRIP)
        sizes = (degrees, latitudes, strips, threads)
        library.transform(as_struct(*sizes, is_analysis, folded.shape[1], folded, values, out, scratch))
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        return along_latitudes(ctx.table, grad_out, not ctx.is_analysis), None, None, None
