"""The transform along latitude, run by legendre.c."""

import ctypes
import math

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from framework.kernels.calling import as_struct, build, suits_kernels
from framework.kernels.latitudes.plain import new_result

_STRIP = 32  # floats
_ROUNDING = 2e-7
_folded_tables = WeakIdKeyDictionary()


def library_for(values: Tensor, table: Tensor) -> ctypes.CDLL | None:
    """The C kernel for these operands, or None if there is none."""
    fits = values.ndim == 3 and values.shape[2] % _STRIP == 0 and len(table) == table.shape[2]
    return build("legendre", WIDTH=_STRIP) if fits and suits_kernels(table, values) else None


def transform(values: Tensor, table: Tensor, is_analysis: bool) -> Tensor:
    """`opmix::along_latitudes`, or NotImplemented where torch's operations must do."""
    if (library := library_for(values, table)) is None:
        return NotImplemented
    out = new_result(values, table, is_analysis)
    values = values.contiguous()
    degrees, latitudes = table.shape[:2]
    threads = torch.get_num_threads()
    if (folded := _folded_tables.get(table)) is None:
        folded = _folded_tables[table] = fold(table)
    scratch = values.new_empty(threads, latitudes + 1 + degrees, _STRIP)
    sizes = (degrees, latitudes, values.shape[2] // _STRIP, threads)
    library.transform(as_struct(*sizes, is_analysis, folded.shape[1], folded, values, out, scratch))
    return out


def fold(table: Tensor) -> Tensor:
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
