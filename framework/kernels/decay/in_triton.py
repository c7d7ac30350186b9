"""The decay of modes and its gradient as Triton kernels. A row is one part of one mode.

A program takes a block of the columns of one expert: one tile of its rows, or in the backward pass a share of them.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from framework.kernels.decay.plain import LEAST_EXPONENT

_LEAST_EXPONENT = tl.constexpr(LEAST_EXPONENT)
_ROWS = tl.constexpr(8)
_COLUMNS = tl.constexpr(128)
_REGISTERS = 128  # for a thread. Left to itself, the assembler spills a few in order to use fewer
_kernel = triton.jit(do_not_specialize=["rows", "modes", "shares"])


def decay(coefficients: Tensor, eigenvalues: Tensor, rates: Tensor, dtype: torch.dtype) -> Tensor:
    """`plain_decay`."""
    out = coefficients.new_empty(coefficients.shape, dtype=dtype)
    tiles = triton.cdiv(coefficients.shape[-3:-1].numel(), _ROWS.value)
    _launch(_decay, coefficients, eigenvalues, rates, tiles, out)
    return out


def decay_backward(
    coefficients: Tensor, eigenvalues: Tensor, rates: Tensor, gradient: Tensor, shares: int
) -> tuple[Tensor, Tensor]:
    """`plain_gradients`."""
    of_coefficients = coefficients.new_empty(coefficients.shape)
    of_rates = coefficients.new_empty(*rates.shape[:-1], shares, rates.shape[-1])
    _launch(_decay_backward, coefficients, eigenvalues, rates, shares, gradient.contiguous(), of_coefficients, of_rates)
    return of_coefficients, of_rates


def _launch(
    kernel: triton.JITFunction, coefficients: Tensor, eigenvalues: Tensor, rates: Tensor, shares: int, *others: Tensor
) -> None:
    by_expert = coefficients.reshape(-1, *coefficients.shape[-3:])
    experts, parts, modes, columns = by_expert.shape
    grid = (shares * triton.cdiv(columns, _COLUMNS.value), experts)
    operands = by_expert, eigenvalues.contiguous(), rates.contiguous(), *others
    kernel[grid](*operands, parts * modes, modes, shares, columns, by_expert.stride(), maxnreg=_REGISTERS)


@triton.jit
def _locate(rates: tl.tensor, columns: tl.tensor) -> tl.tuple:
    """This program's expert, its share, its columns (1, column), and their rates."""
    expert = tl.program_id(1).to(tl.int64)
    blocks = (columns + _COLUMNS - 1) // _COLUMNS
    column = (tl.program_id(0) % blocks * _COLUMNS + tl.arange(0, _COLUMNS))[None, :]
    return expert, tl.program_id(0) // blocks, column, tl.load(rates + expert * columns + column, column < columns, 0.0)


@triton.jit
def _tile(
    coefficients: tl.tensor,
    expert: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    is_inside: tl.tensor,
    modes: tl.tensor,
    strides: tl.tuple,
) -> tl.tensor:
    """The coefficients at some rows (row, 1) and columns."""
    part, mode = (row // modes).to(tl.int64), (row % modes).to(tl.int64)
    places = expert * strides[0] + part * strides[1] + mode * strides[2] + column.to(tl.int64) * strides[3]
    return tl.load(coefficients + places, is_inside, 0.0).to(tl.float32)


@triton.jit
def _gain(exponent: tl.tensor) -> tl.tensor:
    return tl.exp(tl.where(exponent < _LEAST_EXPONENT, _LEAST_EXPONENT, exponent))  # tl.maximum would hide a NaN


@_kernel
def _decay(
    coefficients: tl.tensor,
    eigenvalues: tl.tensor,
    rates: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    modes: tl.tensor,
    shares: tl.tensor,
    columns: tl.tensor,
    strides: tl.tuple,
) -> None:
    expert, share, column, rate = _locate(rates, columns)
    row = (share * _ROWS + tl.arange(0, _ROWS))[:, None]
    is_inside = (row < rows) & (column < columns)
    gain = _gain(-tl.load(eigenvalues + row % modes) * rate)
    tile = _tile(coefficients, expert, row, column, is_inside, modes, strides)
    tl.store(out + (expert * rows + row) * columns + column, tile * gain, is_inside)


@_kernel
def _decay_backward(
    coefficients: tl.tensor,
    eigenvalues: tl.tensor,
    rates: tl.tensor,
    gradient: tl.tensor,
    of_coefficients: tl.tensor,
    of_rates: tl.tensor,
    rows: tl.tensor,
    modes: tl.tensor,
    shares: tl.tensor,
    columns: tl.tensor,
    strides: tl.tuple,
) -> None:
    expert, share, column, rate = _locate(rates, columns)
    total = tl.zeros((_ROWS, _COLUMNS), tl.float32)
    first = share * _ROWS
    while first < rows:
        row = (first + tl.arange(0, _ROWS))[:, None]
        is_inside = (row < rows) & (column < columns)
        places = (expert * rows + row) * columns + column
        eigenvalue = tl.load(eigenvalues + row % modes)
        exponent = -eigenvalue * rate
        of_tile = tl.load(gradient + places, is_inside, 0.0).to(tl.float32) * _gain(exponent)
        tl.store(of_coefficients + places, of_tile, is_inside)
        tile = _tile(coefficients, expert, row, column, is_inside, modes, strides)
        total += of_tile * tile * tl.where(exponent < _LEAST_EXPONENT, 0.0, -eigenvalue)
        first += shares * _ROWS
    tl.store(of_rates + (expert * shares + share) * columns + column, tl.sum(total, 0)[None, :], column < columns)
