"""Polynomials and their gradients as one Triton kernel, which follows a table.

A program writes one output of one sample: a block of its points, or their sum. Neighbouring programs have other outputs
at the same points, so the rows that they share come from the cache. It uses no tensor cores.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from framework.kernels.polynomials import tables

_ABSENT = tl.constexpr(tables.ABSENT)
_SIGN = tl.constexpr(tables.SIGN)
_FIRST_FACTOR = tl.constexpr(tables.FIRST_FACTOR)
_WEIGHT = tl.constexpr(tables.WEIGHT)
_GRADIENT = tl.constexpr(tables.GRADIENT)
_COLUMNS = tl.constexpr(tables.COLUMNS)
# The entries and the points that a program takes at once, for outputs with few entries and with many.
_WIDE_TILE = (2, 512)
_DEEP_TILE = (16, 64)
_REGISTERS = 128  # for a thread. Left to itself, the assembler spills a few in order to use fewer


def polynomials(values: Tensor, weights: Tensor, all_tables: list[Tensor], dtype: torch.dtype) -> Tensor:
    """`plain_polynomials`."""
    return _launch(values, weights, None, all_tables[0], all_tables[1], False, dtype)


def polynomials_backward(
    values: Tensor, weights: Tensor, gradient: Tensor, starts: Tensor, entries: Tensor, sums_points: bool
) -> Tensor:
    """`plain_gradient`."""
    return _launch(values, weights, gradient.contiguous(), starts, entries, sums_points, values.dtype)


def _launch(
    values: Tensor,
    weights: Tensor,
    gradient: Tensor | None,
    starts: Tensor,
    entries: Tensor,
    sums_points: bool,
    dtype: torch.dtype,
) -> Tensor:
    batch, rows, points = values.shape
    outputs = len(starts) - 1
    out = values.new_empty(batch, outputs, 1 if sums_points else points, dtype=dtype)
    tile = _DEEP_TILE if len(entries) >= _DEEP_TILE[0] * outputs else _WIDE_TILE
    blocks = 1 if sums_points else triton.cdiv(points, tile[1])
    operands = values.contiguous(), weights.contiguous(), gradient, starts, entries
    sizes = rows, weights.shape[1], 0 if gradient is None else gradient.shape[1], outputs, blocks, points
    is_wide = gradient is not None and gradient.dtype == torch.float64
    settings = weights.shape[2] == 1, sums_points, tl.float64 if is_wide else tl.float32, *tile
    _sum_of_entries[(batch * blocks * outputs,)](*operands, out, *sizes, *settings, maxnreg=_REGISTERS)
    return out


@triton.jit
def _rows(operand: tl.tensor, column: tl.tensor, is_entry: tl.tensor, point: tl.tensor, points: tl.tensor) -> tl.tensor:
    """(entry, point): the rows of one sample's operand that a column of the table names, and else one."""
    row = tl.load(column, is_entry, _ABSENT)[:, None]
    is_there = (row != _ABSENT) & (point[None, :] < points)
    return tl.load(operand + row.to(tl.int64) * points + point[None, :], is_there, 1.0)


@triton.jit
def _at_points(
    operands: tl.tuple,
    entries: tl.tensor,
    first: tl.tensor,
    stop: tl.tensor,
    point: tl.tensor,
    points: tl.tensor,
    HAS_GRADIENT: tl.constexpr,
    WEIGHTS_ARE_CONSTANT: tl.constexpr,
    ENTRIES: tl.constexpr,
    TYPE: tl.constexpr,
) -> tl.tensor:
    """The sum of the entries from `first` up to `stop`, at some points."""
    values, weights, gradient = operands
    total = tl.zeros((ENTRIES, point.shape[0]), TYPE)
    while first < stop:
        number = first + tl.arange(0, ENTRIES)
        is_entry = number < stop
        entry = entries + number * _COLUMNS
        product = tl.load(entry + _SIGN, is_entry, 0).to(TYPE)[:, None]
        if WEIGHTS_ARE_CONSTANT:
            product *= _rows(weights, entry + _WEIGHT, is_entry, tl.arange(0, 1), 1)
        else:
            product *= _rows(weights, entry + _WEIGHT, is_entry, point, points)
        for column in tl.static_range(_FIRST_FACTOR, _WEIGHT):
            product = product * _rows(values, entry + column, is_entry, point, points)
        if HAS_GRADIENT:
            product *= _rows(gradient, entry + _GRADIENT, is_entry, point, points)
        total += product
        first += ENTRIES
    return tl.sum(total, 0)


@triton.jit(do_not_specialize=["rows", "weight_rows", "gradient_rows", "outputs", "blocks"])
def _sum_of_entries(
    values: tl.tensor,
    weights: tl.tensor,
    gradient: tl.tensor,
    starts: tl.tensor,
    entries: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    weight_rows: tl.tensor,
    gradient_rows: tl.tensor,
    outputs: tl.tensor,
    blocks: tl.tensor,
    points: tl.tensor,
    WEIGHTS_ARE_CONSTANT: tl.constexpr,
    SUMS_POINTS: tl.constexpr,
    TYPE: tl.constexpr,
    ENTRIES: tl.constexpr,
    POINTS: tl.constexpr,
) -> None:
    output = tl.program_id(0) % outputs
    block = tl.program_id(0) // outputs % blocks
    sample = (tl.program_id(0) // outputs // blocks).to(tl.int64)
    HAS_GRADIENT: tl.constexpr = gradient is not None
    values += sample * rows * points
    weights += sample * weight_rows * (1 if WEIGHTS_ARE_CONSTANT else points)
    operands = values, weights, gradient + sample * gradient_rows * points if HAS_GRADIENT else values
    first, stop = tl.load(starts + output), tl.load(starts + output + 1)
    if SUMS_POINTS:
        totals = tl.zeros((POINTS,), TYPE)
        while block * POINTS < points:
            point = block * POINTS + tl.arange(0, POINTS)
            some = _at_points(
                operands, entries, first, stop, point, points, HAS_GRADIENT, WEIGHTS_ARE_CONSTANT, ENTRIES, TYPE
            )
            totals += tl.where(point < points, some, 0.0)
            block += 1
        tl.store(out + sample * outputs + output, tl.sum(totals))
    else:
        point = block * POINTS + tl.arange(0, POINTS)
        some = _at_points(
            operands, entries, first, stop, point, points, HAS_GRADIENT, WEIGHTS_ARE_CONSTANT, ENTRIES, TYPE
        )
        tl.store(out + (sample * outputs + output) * points + point, some, point < points)
