"""The layer's two ends as operators, with their gradients. plain.py says what they compute.

Weights may have leading axes of experts, which then lead the fields too. Weights are rounded to a 16-bit field's type.
A backward operator gives their gradients as `shares` rows that sum to them, since a GPU's programs cannot add into one
row in a fixed order. With no shares, it leaves them out.
"""

from typing import Any

import torch
from torch import Tensor

from framework.kernels.calling import can_fuse, can_fuse_gradient, differentiate_plainly, on_cpu
from framework.kernels.layer_ends import compiled, tiled
from framework.kernels.layer_ends.plain import Maps, plain_enter, plain_leave
from framework.kernels.layer_ends.sizes import Sizes, gradients_in, new_shares
from framework.kernels.operators import LIBRARY, define, register_autograd, register_experts, run

_TRITON = "framework.kernels.layer_ends.launching"


def enter(v: Tensor, table: Tensor | None, norm: bool, maps: Maps) -> tuple[Tensor, Tensor]:
    """`plain_enter`, fused where it can be. It hands v on for `leave` alone, to whose gradient it adds in place."""
    if table is None or not can_fuse():
        return plain_enter(v, table, norm, *maps)
    if torch.is_grad_enabled():
        return _enter_and_hand_on(v, table, norm, maps)
    return v, _enter(v, table, norm, maps)


def leave(v: Tensor, lines: Tensor, table: Tensor | None, weight: Tensor, bias: Tensor, residual: bool) -> Tensor:
    """`plain_leave`, fused where it can be."""
    if table is None or not can_fuse():
        return plain_leave(v, lines, table, weight, bias, residual)
    # A CPU keeps a field for the GELU's gradient. A GPU computes it again sooner than it could write and read it.
    keeps = on_cpu(v) and torch.is_grad_enabled() and any(one.requires_grad for one in (v, lines, weight, bias))
    return _leave(v, lines, table, weight, bias, residual, keeps)[0]


def _entering(v: Tensor, table: Tensor, maps: Maps) -> Sizes:
    return Sizes.of(v, table.shape[::-1], maps)


def _leaving(v: Tensor, table: Tensor, weight: Tensor, bias: Tensor) -> Sizes:
    return Sizes.of(v, table.shape, (weight, bias))


def _leave_shapes(
    v: Tensor, lines: Tensor, table: Tensor, weight: Tensor, bias: Tensor, residual: bool, keeps: bool
) -> tuple[Tensor, Tensor]:
    *points, width = _leaving(v, table, weight, bias).of_output(v)
    return v.new_empty(*points, width), v.new_empty(*points, width if keeps else 0)


def _leave_backward_shapes(
    v: Tensor, lines: Tensor, table: Tensor, weight: Tensor, bias: Tensor, *others: Any
) -> tuple[Tensor, Tensor, Tensor]:
    return v.new_empty(v.shape), table.new_empty(lines.shape), new_shares(v, (weight, bias), others[-1])


ENTER = define(
    "layer_enter(Tensor v, Tensor table, bool norm, Tensor[] maps) -> Tensor",
    shapes=lambda v, table, norm, maps: table.new_empty(_entering(v, table, maps).of_lines(v)),
    flops=lambda v, table, norm, maps: _entering(v, table, maps).flops(len(maps) // 2, 1),
    in_torch=tiled.enter,
    in_c=compiled.enter,
    in_triton=f"{_TRITON}:enter",
)
ENTER_BACKWARD = define(
    "layer_enter_backward(Tensor v, Tensor table, bool norm, Tensor[] maps, Tensor grad_lines, Tensor(a!) grad_v, "
    "int shares) -> Tensor",
    shapes=lambda v, table, norm, maps, grad_lines, grad_v, shares: new_shares(v, maps, shares),
    flops=lambda v, table, norm, maps, *rest: _entering(v, table, maps).flops(len(maps) // (1 if rest[-1] else 2), 1),
    in_torch=tiled.enter_backward,
    in_c=compiled.enter_backward,
    in_triton=f"{_TRITON}:enter_backward",
    comparable=lambda shares: shares.sum(0),
)
LEAVE = define(
    "layer_leave(Tensor v, Tensor lines, Tensor table, Tensor weight, Tensor bias, bool residual, bool keeps) "
    "-> (Tensor out, Tensor kept)",
    shapes=_leave_shapes,
    flops=lambda v, lines, table, weight, bias, *_: _leaving(v, table, weight, bias).flops(1, 1),
    in_torch=tiled.leave,
    in_c=compiled.leave,
    in_triton=f"{_TRITON}:leave",
)
LEAVE_BACKWARD = define(
    "layer_leave_backward(Tensor v, Tensor lines, Tensor table, Tensor weight, Tensor bias, bool residual, "
    "Tensor? kept, Tensor grad_out, int shares) -> (Tensor grad_v, Tensor grad_lines, Tensor shares)",
    shapes=_leave_backward_shapes,
    flops=lambda v, lines, table, weight, bias, *rest: _leaving(v, table, weight, bias).flops(2 if rest[-1] else 1, 1),
    in_torch=tiled.leave_backward,
    in_c=compiled.leave_backward,
    in_triton=f"{_TRITON}:leave_backward",
    comparable=lambda results: (*results[:2], results[2].sum(0)),
)


def _count_shares(v: Tensor, table_shape: torch.Size, maps: Maps, learns: bool) -> int:
    if not learns or on_cpu(v):
        return int(learns)
    return Sizes.of(v, table_shape, maps).shares(len(maps) // 2)


class _Enter(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, v: Tensor, table: Tensor, norm: bool, *maps: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(v, *maps)
        ctx.table = table  # a checkpoint would hand a saved one back as another object, for C to fold anew
        ctx.norm = norm
        return v.view_as(v), run(ENTER, v.contiguous(), table, norm, maps)

    @staticmethod
    def backward(ctx: Any, grad_v: Tensor, grad_lines: Tensor) -> tuple[Any, ...]:
        v, *maps = ctx.saved_tensors
        if not can_fuse_gradient():
            return differentiate_plainly(plain_enter, (v, ctx.table, ctx.norm, *maps), (grad_v, grad_lines))
        grad_v = grad_v.contiguous()
        count = _count_shares(v, ctx.table.shape[::-1], maps, any(ctx.needs_input_grad[3:]))
        shares = run(ENTER_BACKWARD, v.contiguous(), ctx.table, ctx.norm, maps, grad_lines.contiguous(), grad_v, count)
        return grad_v, None, None, *gradients_in(shares, maps)


class _Leave(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, v: Tensor, lines: Tensor, table: Tensor, weight: Tensor, bias: Tensor, residual: bool, keeps: bool
    ) -> tuple[Tensor, Tensor]:
        out, kept = run(LEAVE, v.contiguous(), lines.contiguous(), table, weight, bias, residual, keeps)
        ctx.save_for_backward(v, lines, weight, bias, kept if keeps else None)
        ctx.mark_non_differentiable(kept)
        ctx.set_materialize_grads(False)  # or `kept` would be given a field of zeros
        ctx.table = table
        ctx.residual = residual
        ctx.threads = torch.get_num_threads()
        return out, kept

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor | None, _: None) -> tuple[Any, ...]:
        if grad_out is None:
            return (None,) * 7
        v, lines, weight, bias, kept = ctx.saved_tensors
        operands = (ctx.table, weight, bias, ctx.residual)
        if not can_fuse_gradient():
            return *differentiate_plainly(plain_leave, (v, lines, *operands), [grad_out]), None
        if ctx.threads != torch.get_num_threads():  # they choose between C and torch, which keep different fields
            kept = None
        count = _count_shares(v, ctx.table.shape, (weight, bias), any(ctx.needs_input_grad[3:]))
        grad_v, grad_lines, shares = run(
            LEAVE_BACKWARD, v.contiguous(), lines.contiguous(), *operands, kept, grad_out.contiguous(), count
        )
        return grad_v, grad_lines, None, *gradients_in(shares, (weight, bias)), None, None


def _plain_enter(v: Tensor, table: Tensor, norm: bool, maps: Maps) -> tuple[Tensor, Tensor]:
    return plain_enter(v, table, norm, *maps)


def _plain_leave(*arguments: Any) -> tuple[Tensor, Tensor]:
    out = plain_leave(*arguments[:-1])
    return out, out.detach()[..., :0]


# Only autograd sees this one. It is `layer_enter`, and hands v on, which an operator with kernels may not do.
LIBRARY.define("layer_enter_and_hand_on(Tensor(a) v, Tensor table, bool norm, Tensor[] maps) -> (Tensor(a), Tensor)")
_HAND_ON = torch.ops.opmix.layer_enter_and_hand_on.default
_enter_and_hand_on = register_autograd(_HAND_ON, lambda v, table, norm, maps: _Enter.apply(v, table, norm, *maps))
_enter = register_autograd(ENTER, lambda v, table, norm, maps: _Enter.apply(v, table, norm, *maps)[1])
_leave = register_autograd(LEAVE, _Leave.apply)
register_experts(_HAND_ON, _plain_enter, shared=[1])
register_experts(ENTER, lambda *arguments: _plain_enter(*arguments)[1], shared=[1])
register_experts(LEAVE, _plain_leave, shared=[2])
