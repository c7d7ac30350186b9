"""Products of a small table with wide values. BLAS libraries are tuned for square shapes, and are slow at these."""

import ctypes
import math
from typing import Any

import torch
from torch import Tensor

from framework.kernels.calling import as_struct, build, can_fuse, is_watched, on_cpu, suits_kernels

_STRIP = 32  # floats
_LARGEST_TABLE = 2**16  # entries: it is read again for each strip, so it must stay in cache
_FEWEST_PRODUCTS = 2**21  # below it, the call costs what the kernel saves
_THIN = 16  # columns: for fewer, one product of all the batch is quicker than packing the table for each


def contract(table: Tensor, values: Tensor) -> Tensor:
    """Multiply a table (i, j) with values (batch, j, k) into (batch, i, k). torch.matmul would copy the values."""
    if can_fuse() and _is_suited(table, values) and not is_watched() and (library := build("tables", WIDTH=_STRIP)):
        return _Contraction.apply(values.contiguous(), table, library)
    # Under vmap, mm would copy the values to fold the experts into its columns.
    if len(values) == 1 and on_cpu(values):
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


def contract_each(tables: Tensor, values: Tensor) -> Tensor:
    """`contract` for a stack of tables (n, i, j) and values (n, batch, j, k) at once, into (n, batch, i, k)."""
    return torch.einsum("nij,nbjk->nbik", tables, values)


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
