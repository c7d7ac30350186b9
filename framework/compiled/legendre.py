"""A product with one table for each order, which is zero at the degrees below that order."""

import ctypes
from typing import Any

import torch
from torch import Tensor

from framework.compiled.building import build
from framework.compiled.calling import can_fuse, suits_kernels, words

_STRIP = 32  # floats


def along_latitudes(table: Tensor, values: Tensor, is_analysis: bool) -> Tensor:
    """table: (order, latitude, degree). An analysis takes (latitude, order, k) to (degree, order, k)."""
    orders, latitudes, degrees = table.shape
    fits = values.shape[:2] == (latitudes if is_analysis else degrees, orders) and orders == degrees
    is_suited = can_fuse(values) and fits and suits_kernels(table, values) and values.shape[2] % _STRIP == 0
    if is_suited and (library := build("legendre", WIDTH=_STRIP)):
        return _Transform.apply(values, table.contiguous(), is_analysis, library)
    return torch.bmm(table.mT if is_analysis else table, values.transpose(0, 1)).transpose(0, 1)


class _Transform(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, table: Tensor, is_analysis: bool, library: ctypes.CDLL) -> Tensor:
        context.table, context.is_analysis = table, is_analysis
        (degrees, latitudes), threads, values = table.shape[:2], torch.get_num_threads(), values.contiguous()
        out = values.new_empty(degrees if is_analysis else latitudes, *values.shape[1:])
        scratch, strips = values.new_empty(threads, latitudes + degrees, _STRIP), values.shape[2] // _STRIP
        library.transform(words(degrees, latitudes, strips, threads, is_analysis, table, values, out, scratch))
        return out

    @staticmethod
    def backward(context: Any, to_out: Tensor) -> tuple[Tensor | None, ...]:
        return along_latitudes(context.table, to_out, not context.is_analysis), None, None, None
