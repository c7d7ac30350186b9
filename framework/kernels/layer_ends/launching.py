"""Start the Triton kernels of the layer's ends. Their settings follow from shapes and types alone: nothing is tuned."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from framework.kernels.layer_ends import in_triton
from framework.kernels.layer_ends.plain import Maps
from framework.kernels.layer_ends.sizes import Sizes, new_shares
from framework.kernels.proving import allows_tf32
from framework.kernels.triton_parts import block_for

_WIDEST_BLOCK = 64
_MOST_MAPS_HELD = 3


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


def _options(sizes: Sizes, v: Tensor, maps: int) -> dict[str, Any]:
    """The arguments that all the kernels have. They are chosen so that ptxas spills no register: see the tests."""
    tf32 = allows_tf32()
    channels, breadth = (block_for(size, _WIDEST_BLOCK) for size in (sizes.width, sizes.inputs))
    holds_sums = max(sizes.width, sizes.inputs) <= _WIDEST_BLOCK and maps <= _MOST_MAPS_HELD
    tile, depth, modes = (64, breadth, 32) if tf32 else (32, 16, 16)
    settings = Settings(sizes.width, sizes.inputs, tile, channels, breadth, depth, modes, holds_sums, tf32)
    counts = {name: getattr(sizes, name) for name in ("jobs", "segments", "length", "batch", "modes")}
    return counts | {"S": settings, "num_warps": 8, "num_stages": 1}


def enter(v: Tensor, table: Tensor, norm: bool, maps: Maps) -> Tensor:
    """`opmix::layer_enter`."""
    sizes = Sizes.of(v, table.shape[::-1], maps)
    lines = v.new_empty(sizes.segments, *sizes.of_lines(v), dtype=torch.float32)
    in_triton.enter[sizes.jobs, sizes.experts](
        *_contiguous(v, table),
        _contiguous(*maps),
        lines,
        NORM=norm and bool(maps),
        **_options(sizes, v, len(maps) // 2),
    )
    return _joined(lines, table)


def enter_backward(
    v: Tensor, table: Tensor, norm: bool, maps: Maps, grad_lines: Tensor, grad_v: Tensor, shares: int
) -> Tensor:
    """`opmix::layer_enter_backward`."""
    sizes = Sizes.of(v, table.shape[::-1], maps)
    sizes.check(v, grad_lines, grad_v=grad_v)
    sums = _room_for(shares, sizes, v, maps)
    operands = (*_contiguous(v, table), _contiguous(*maps), grad_lines.contiguous(), grad_v, sums)
    in_triton.enter_backward[min(shares, sizes.jobs) or sizes.jobs, sizes.experts](
        *operands, NORM=norm and bool(maps), LEARNS=sums.numel() > 0, **_options(sizes, v, len(maps) // 2)
    )
    return sums


def leave(
    v: Tensor, lines: Tensor, table: Tensor, weight: Tensor, bias: Tensor, residual: bool, keeps: bool
) -> tuple[Tensor, Tensor]:
    """`opmix::layer_leave`. It keeps no field, so it leaves a call that `keeps` one to torch."""
    if keeps:
        return NotImplemented
    sizes = Sizes.of(v, table.shape, (weight, bias))
    sizes.check(v, lines, residual)
    out = v.new_empty(sizes.of_output(v))
    in_triton.leave[sizes.jobs, sizes.experts](
        *_contiguous(v, lines, table), _contiguous(weight, bias), out, RESIDUAL=residual, **_options(sizes, v, 1)
    )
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
    grad_v = v.new_empty(v.shape)
    grad_lines = v.new_empty(sizes.segments, *lines.shape, dtype=torch.float32)
    sums = _room_for(shares, sizes, v, (weight, bias))
    operands = (*_contiguous(v, lines, table), _contiguous(weight, bias), grad_out.contiguous())
    in_triton.leave_backward[min(shares, sizes.jobs) or sizes.jobs, sizes.experts](
        *operands, grad_v, grad_lines, sums, RESIDUAL=residual, LEARNS=shares > 0, **_options(sizes, v, 1)
    )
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
