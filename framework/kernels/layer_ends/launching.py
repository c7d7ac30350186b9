"""Start the Triton kernels of the layer's ends. Their settings follow from shapes and types alone: nothing is tuned."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from framework.kernels.layer_ends import in_triton
from framework.kernels.layer_ends.plain import Maps
from framework.kernels.layer_ends.sizes import Sizes, new_shares
from framework.kernels.proving import allows_tf32
from framework.kernels.triton_parts import ALL_REGISTERS, SMALLEST_BLOCK, block_for, can_stride

_SMALL, _LARGE = 32, 64  # the sides of blocks
_ALIGNED = 8  # channels: rows of a multiple of this are read 16 bytes at a time, which takes fewer registers


@dataclass(frozen=True)
class Settings:
    """The constants for which a kernel is compiled."""

    WIDTH: int
    INPUTS: int
    TILE: int  # the points of a block
    CHANNELS: int  # the channels of a block of the width
    BREADTH: int  # the channels of a block of the inputs
    DEPTH: int  # the inputs that one product sums over
    MODES: int  # the coefficients in one product with the table
    HOLDS_SUMS: bool  # whether the weights' gradients stay in registers until a program ends
    TF32: bool


def _options(sizes: Sizes, maps: int, is_backward: bool) -> dict[str, Any]:
    """The arguments that all the kernels have. Blocks are as large as they can be while ptxas spills no register."""
    tf32 = allows_tf32()
    # Without tensor cores, or with rows that are read value by value, a product takes many more registers.
    is_roomy = tf32 and sizes.width % _ALIGNED == sizes.inputs % _ALIGNED == 0
    channels = block_for(sizes.width, _LARGE if maps <= 3 else _SMALL)
    breadth = block_for(sizes.inputs, _LARGE if is_roomy or maps < 2 else _SMALL)
    holds_sums = sizes.width <= channels and sizes.inputs <= breadth and maps <= 2
    tile = _LARGE if is_roomy and not is_backward else _SMALL
    modes = _SMALL if tf32 else SMALLEST_BLOCK
    depth = modes if sizes.inputs > _SMALL else SMALLEST_BLOCK
    settings = Settings(sizes.width, sizes.inputs, tile, channels, breadth, depth, modes, holds_sums, tf32)
    warps = 8 if tile == _SMALL and channels == _LARGE else 4
    options = {"S": settings, "num_warps": warps, "num_stages": 1, "maxnreg": ALL_REGISTERS}
    return options | {name: getattr(sizes, name) for name in ("jobs", "segments", "length", "batch", "modes")}


def _is_within_reach(sizes: Sizes) -> bool:
    """Whether 32 bits can number the jobs, and the places within a block."""
    strides = (sizes.batch * sizes.width, sizes.batch * sizes.inputs, sizes.length, sizes.modes)
    return sizes.experts * sizes.jobs < 2**30 and can_stride(*strides)


def enter(v: Tensor, table: Tensor, norm: bool, maps: Maps) -> Tensor:
    """`opmix::layer_enter`."""
    sizes = Sizes.of(v, table.shape[::-1], maps)
    if not _is_within_reach(sizes):
        return NotImplemented
    lines = v.new_empty(sizes.segments, *sizes.of_lines(v), dtype=torch.float32)
    operands = (*_contiguous(v, table), _contiguous(*maps), lines)
    options = _options(sizes, len(maps) // 2, is_backward=False)
    in_triton.enter[sizes.jobs, sizes.experts](*operands, NORM=norm and bool(maps), **options)
    return _joined(lines, table)


def enter_backward(
    v: Tensor, table: Tensor, norm: bool, maps: Maps, grad_lines: Tensor, grad_v: Tensor, shares: int
) -> Tensor:
    """`opmix::layer_enter_backward`."""
    sizes = Sizes.of(v, table.shape[::-1], maps)
    sizes.check(v, grad_lines, grad_v=grad_v)
    if not _is_within_reach(sizes):
        return NotImplemented
    sums = _room_for(shares, sizes, v, maps)
    operands = (*_contiguous(v, table), _contiguous(*maps), grad_lines.contiguous(), grad_v, sums)
    options = _options(sizes, len(maps) // 2, is_backward=True)
    grid = (min(shares, sizes.jobs) or sizes.jobs, sizes.experts)
    in_triton.enter_backward[grid](*operands, NORM=norm and bool(maps), LEARNS=sums.numel() > 0, **options)
    return sums


def leave(
    v: Tensor, lines: Tensor, table: Tensor, weight: Tensor, bias: Tensor, residual: bool, keeps: bool
) -> tuple[Tensor, Tensor]:
    """`opmix::layer_leave`. It keeps no field, so it leaves a call that `keeps` one to torch."""
    sizes = Sizes.of(v, table.shape, (weight, bias))
    sizes.check(v, lines, residual)
    if keeps or not _is_within_reach(sizes):
        return NotImplemented
    out = v.new_empty(sizes.of_output(v))
    operands = (*_contiguous(v, lines, table), _contiguous(weight, bias), out)
    in_triton.leave[sizes.jobs, sizes.experts](*operands, RESIDUAL=residual, **_options(sizes, 1, is_backward=False))
    return out, v.new_empty(*v.shape[:-1], 0)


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
    sizes = Sizes.of(v, table.shape, (weight, bias))
    sizes.check(v, lines, residual, grad_out)
    if not _is_within_reach(sizes):
        return NotImplemented
    grad_v = v.new_empty(v.shape)
    grad_lines = v.new_empty(sizes.segments, *lines.shape, dtype=torch.float32)
    sums = _room_for(shares, sizes, v, (weight, bias))
    operands = (*_contiguous(v, lines, table), _contiguous(weight, bias), grad_out.contiguous())
    options = _options(sizes, 1, is_backward=True)
    grid = (min(shares, sizes.jobs) or sizes.jobs, sizes.experts)
    in_triton.leave_backward[grid](*operands, grad_v, grad_lines, sums, RESIDUAL=residual, LEARNS=shares > 0, **options)
    return grad_v, _joined(grad_lines, table), sums


def _contiguous(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(tensor.contiguous() for tensor in tensors)


def _room_for(shares: int, sizes: Sizes, v: Tensor, maps: Maps) -> Tensor:
    """The rows of the shares. A program writes all of its own, and any that are left with no job are zero."""
    room = new_shares(v, maps, shares)
    return room.zero_() if shares > sizes.jobs else room


def _joined(by_segment: Tensor, table: Tensor) -> Tensor:
    """The sum over the segments of each line. Only a few long lines have several, and so take a second launch."""
    return (by_segment[0] if len(by_segment) == 1 else by_segment.sum(0)).to(table.dtype)
