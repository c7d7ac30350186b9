"""The product by mode and its gradients as Triton kernels. A program makes one block of one mode's result.

A mode's coefficients are a matrix whose rows are its parts and samples. Names in capitals are constants of a compiled
kernel, and `S` is its `Settings`.
"""

import math
from dataclasses import dataclass
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from framework.kernels.modes.plain import laid_out, new_results
from framework.kernels.proving import allows_tf32
from framework.kernels.triton_parts import ALL_REGISTERS, block_for, dot, load_block, store_block

_kernel = triton.jit(do_not_specialize=["modes", "parts", "batch", "orders"])


@dataclass(frozen=True)
class Settings:
    """The constants for which a kernel is compiled."""

    WIDTH: int
    BLOCKS: int  # of WIDTH rows in a weight: two if it is complex
    ROWS: int  # of a block of coefficients
    CHANNELS: int  # of a block
    DEPTH: int  # that one product sums over
    TF32: bool


def forward(coefficients: Tensor, weight: Tensor) -> Tensor:
    """`opmix::by_mode`."""
    coefficients = laid_out(coefficients)
    out, _ = new_results(coefficients, weight)
    grid, options = _launch_for(weight, False, coefficients)
    by_mode[grid](coefficients, weight.contiguous(), out, **options)
    return out


def backward(coefficients: Tensor, weight: Tensor, grad_out: Tensor, learns: bool) -> tuple[Tensor, Tensor]:
    """`opmix::by_mode_backward`."""
    if grad_out.shape != coefficients.shape:
        return NotImplemented
    coefficients, grad_out = laid_out(coefficients), laid_out(grad_out)
    gradients = new_results(coefficients, weight, learns)
    grid, options = _launch_for(weight, learns, coefficients, grad_out)
    by_mode_backward[grid](coefficients, weight.contiguous(), grad_out, *gradients, LEARNS=learns, **options)
    return gradients


def _launch_for(weight: Tensor, learns: bool, *operands: Tensor) -> tuple[tuple[int, int], dict[str, Any]]:
    """The grid and the common arguments. Bit n of `orders` is set if operand n has its parts outermost."""
    *experts, modes, parts, batch, width = operands[0].shape
    channels = block_for(width, 64)
    tf32 = allows_tf32()
    settings = Settings(width, weight.shape[-2] // width, 64, channels, min(channels, 32 if tf32 else 16), tf32)
    columns = triton.cdiv(width, channels)
    tasks = triton.cdiv(parts * batch, settings.ROWS) + learns * settings.BLOCKS * columns
    orders = sum((not some.is_contiguous()) << place for place, some in enumerate(operands))
    sizes = {"modes": modes, "parts": parts, "batch": batch, "orders": orders}
    return (math.prod(experts) * modes * tasks, columns), sizes | {
        "S": settings,
        "num_warps": 4 if tf32 else 8,
        "num_stages": 2,
        "maxnreg": ALL_REGISTERS,
    }


@triton.jit
def _offsets(matrix, rows, modes, parts, batch, parts_first, S: tl.constexpr):
    """Where these rows of a mode's coefficients start. `matrix` numbers the modes of all the experts."""
    part = rows // batch
    by_part = ((matrix // modes).to(tl.int64) * parts + part) * modes + matrix % modes
    return (tl.where(parts_first != 0, by_part, matrix.to(tl.int64) * parts + part) * batch + rows % batch) * S.WIDTH


@triton.jit
def _load_rows(values, matrix, rows, channels, sign, modes, parts, batch, parts_first, S: tl.constexpr):
    """A block of a mode's coefficients; or if `sign` is not zero, of their product with `sign` × i."""
    is_real = rows < batch
    read = tl.where(sign == 0, rows, tl.where(is_real, rows + batch, rows - batch))
    places = values + _offsets(matrix, read, modes, parts, batch, parts_first, S)[:, None] + channels[None, :]
    block = tl.load(places, (rows < parts * batch)[:, None] & (channels < S.WIDTH)[None, :], 0.0)
    return tl.where((tl.where(is_real, sign, -sign) > 0)[:, None], -block, block)


@triton.jit
def _multiply(
    values, weight, out, matrix, tile, modes, parts, batch, reads_by_part, writes_by_part,
    IS_ADJOINT: tl.constexpr, S: tl.constexpr,
):  # fmt: skip
    """A tile of a mode's rows times its matrix, or times the conjugate transpose of that."""
    rows = tile * S.ROWS + tl.arange(0, S.ROWS)
    channel = tl.program_id(1) * S.CHANNELS
    by_row: tl.constexpr = 1 if IS_ADJOINT else S.WIDTH
    by_column: tl.constexpr = S.WIDTH if IS_ADJOINT else 1
    total = tl.full((S.ROWS, S.CHANNELS), 0.0, tl.float32)
    for block in tl.static_range(tl.constexpr(S.BLOCKS)):
        square = (
            weight + (matrix.to(tl.int64) * S.BLOCKS + block) * S.WIDTH * S.WIDTH + channel.to(tl.int64) * by_column
        )
        for first in range(0, S.WIDTH, S.DEPTH):
            inputs = first + tl.arange(0, S.DEPTH)
            sign = -block if IS_ADJOINT else block
            some = _load_rows(values, matrix, rows, inputs, sign, modes, parts, batch, reads_by_part, S)
            corner = square + tl.cast(first, tl.int64) * by_row
            part = load_block(corner, S.WIDTH - first, S.WIDTH - channel, by_row, by_column, S.DEPTH, S.CHANNELS)
            total = dot(some, part, total, S.TF32)
    channels = channel + tl.arange(0, S.CHANNELS)
    places = out + _offsets(matrix, rows, modes, parts, batch, writes_by_part, S)[:, None] + channels[None, :]
    tl.store(places, total, (rows < parts * batch)[:, None] & (channels < S.WIDTH)[None, :])


@_kernel
def by_mode(coefficients, weight, out, modes, parts, batch, orders, S: tl.constexpr):
    """Multiply a tile of a mode's coefficients by its matrix."""
    tiles = tl.cdiv(parts * batch, S.ROWS)
    matrix = tl.program_id(0) // tiles
    _multiply(
        coefficients, weight, out, matrix, tl.program_id(0) % tiles, modes, parts, batch, orders, orders, False, S
    )


@_kernel
def by_mode_backward(
    coefficients, weight, grad_out, grad_coefficients, grad_weight, modes, parts, batch, orders,
    LEARNS: tl.constexpr, S: tl.constexpr,
):  # fmt: skip
    """Make a block of the gradient of a mode's coefficients, or of its matrix. Neighbours share what they read."""
    tiles = tl.cdiv(parts * batch, S.ROWS)
    columns: tl.constexpr = (S.WIDTH + S.CHANNELS - 1) // S.CHANNELS
    tasks = tiles + (S.BLOCKS * columns if LEARNS else 0)
    matrix = tl.program_id(0) // tasks
    task = tl.program_id(0) % tasks
    if task < tiles:
        _multiply(
            grad_out, weight, grad_coefficients, matrix, task, modes, parts, batch, orders & 2, orders & 1, True, S
        )
    else:
        block = (task - tiles) // columns
        first = (task - tiles) % columns * S.CHANNELS
        channel = tl.program_id(1) * S.CHANNELS
        span = tl.arange(0, S.CHANNELS)
        total = tl.full((S.CHANNELS, S.CHANNELS), 0.0, tl.float32)
        for start in range(0, parts * batch, S.DEPTH):
            rows = start + tl.arange(0, S.DEPTH)
            some = _load_rows(coefficients, matrix, rows, first + span, block, modes, parts, batch, orders & 1, S)
            incoming = _load_rows(grad_out, matrix, rows, channel + span, 0, modes, parts, batch, orders & 2, S)
            total = dot(tl.trans(some), incoming, total, S.TF32)
        corner = grad_weight + ((matrix.to(tl.int64) * S.BLOCKS + block) * S.WIDTH + first) * S.WIDTH + channel
        store_block(corner, total, S.WIDTH - first, S.WIDTH - channel, S.WIDTH)
