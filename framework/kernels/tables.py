"""Products of a small table with wide values. BLAS libraries are tuned for square shapes, and are slow at these."""

import ctypes
import math
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from framework.kernels.calling import as_struct, build, can_fuse, suits_kernels

_STRIP = 32  # floats
_LARGEST_TABLE = 2**16  # entries: it is read again for each strip, so it must stay in cache
_FEWEST_PRODUCTS = 2**21  # below it, the call costs what the kernel saves
_THIN = 16  # columns: for fewer, one product of all the batch is quicker than packing the table for each
_ROUNDING = 2e-7
_folded_tables = WeakIdKeyDictionary()


def contract(table: Tensor, values: Tensor) -> Tensor:
    """Multiply a table (i, j) with values (batch, j, k) into (batch, i, k). torch.matmul would copy the values."""
    if can_fuse() and _is_suited(table, values) and (library := build("tables", WIDTH=_STRIP)):
        return _Contraction.apply(values.contiguous(), table, library)
    if len(values) == 1:
        return torch.mm(table, values.squeeze(0)).unsqueeze(0)
    # In an exported graph the number of columns is not known, since it grows with the batch.
    if (
        values.device.type == "cpu"
        and not torch.compiler.is_exporting()
        and values.shape[2] < _THIN <= min(table.shape)
    ):
        product = torch.mm(table, values.transpose(0, 1).flatten(1))
        return product.view(len(table), len(values), values.shape[2]).transpose(0, 1).contiguous()
    return torch.bmm(table.expand(len(values), -1, -1), values)


def along_lines(table: Tensor, values: Tensor) -> Tensor:
    """Apply a table (i, j) along the last axis of space: (…, j, batch, channel) gives (…, i, batch, channel)."""
    *outer, length, batch, channels = values.shape
    return contract(table, values.reshape(math.prod(outer), length, -1)).view(*outer, len(table), batch, channels)


def _is_suited(table: Tensor, values: Tensor) -> bool:
    pays = table.numel() <= _LARGEST_TABLE and len(table) * values.numel() >= _FEWEST_PRODUCTS
    fits = values.shape[1] == table.shape[1] and values.shape[2] % _STRIP == 0
    return pays and fits and not table.requires_grad and suits_kernels(table, values)


class _Contraction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, table: Tensor, library: ctypes.CDLL) -> Tensor:
        ctx.table = table
        is_transposed = not table.is_contiguous()
        stored = table.T.contiguous() if is_transposed else table
        batches, _, columns = values.shape
        threads = torch.get_num_threads()
        out = values.new_empty(batches, len(table), columns)
        scratch = values.new_empty(threads, table.shape[1], _STRIP)
        sizes = (batches, *table.shape, columns // _STRIP, threads)
        library.transform(as_struct(*sizes, is_transposed, stored, values, out, scratch))
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        return contract(ctx.table.T, grad_out), None, None


def along_latitudes(table: Tensor, values: Tensor, is_analysis: bool) -> Tensor:
    """Apply a table (order, latitude, degree), which is zero at the degrees below each order, along latitude.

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
