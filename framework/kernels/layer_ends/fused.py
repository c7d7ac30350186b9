"""The layer's ends with hand-written gradients, which keep one field for the backward pass."""

from typing import Any

import torch
from torch import Tensor

from framework.kernels.calling import differentiate_plainly
from framework.kernels.layer_ends import tiled
from framework.kernels.layer_ends.compiled import kernels_for
from framework.kernels.layer_ends.plain import plain_enter, plain_leave


class FusedEnter(torch.autograd.Function):
    """`plain_enter`, fused. It hands v on for `FusedLeave` alone, whose gradient of v it then adds to in place."""

    @staticmethod
    def forward(ctx: Any, v: Tensor, table: Tensor, norm: bool, *maps: Tensor) -> tuple[Tensor, Tensor]:
        """Return v, and the product of its factors analysed along lines. The factors are not kept."""
        ctx.save_for_backward(v, table, *maps)
        ctx.norm = norm
        width = len(maps[0]) if maps else v.shape[-1]
        ctx.worker = kernels_for(v, width, table, 1, *maps) or tiled
        return v.view_as(v), ctx.worker.enter(v, table, norm, maps)

    @staticmethod
    def backward(ctx: Any, grad_v: Tensor, grad_lines: Tensor) -> tuple[Any, ...]:
        """Compute the factors again, and from them the gradients of v and the maps."""
        v, table, *maps = ctx.saved_tensors
        if torch.is_grad_enabled():
            return differentiate_plainly(plain_enter, (v, table, ctx.norm, *maps), (grad_v, grad_lines))
        grad_v = grad_v.contiguous()
        learns = any(ctx.needs_input_grad[3:])
        grad_maps = ctx.worker.enter_backward(v, table, ctx.norm, maps, grad_v, grad_lines.contiguous(), learns)
        return grad_v, None, None, *grad_maps


class FusedLeave(torch.autograd.Function):
    """`plain_leave`, fused."""

    @staticmethod
    def forward(
        ctx: Any, v: Tensor, lines: Tensor, table: Tensor, weight: Tensor, bias: Tensor, residual: bool
    ) -> Tensor:
        """Return the layer's output, and keep one field for the GELU's gradient."""
        ctx.residual = residual
        ctx.worker = kernels_for(v, len(weight), table, 0, lines, weight, bias) or tiled
        is_training = any(ctx.needs_input_grad)
        out, kept = ctx.worker.leave(v, lines.contiguous(), table, weight, bias, residual, is_training)
        ctx.save_for_backward(v, lines, table, weight, bias, kept)
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Any, ...]:
        """Compute the gradients of v, the lines, the weight and the bias."""
        v, lines, table, weight, bias, kept = ctx.saved_tensors
        if torch.is_grad_enabled():
            return differentiate_plainly(plain_leave, (v, lines, table, weight, bias, ctx.residual), [grad_out])
        learns = any(ctx.needs_input_grad[3:])
        gradients = ctx.worker.leave_backward(v, kept, table, weight, ctx.residual, grad_out.contiguous(), learns)
        return *gradients[:2], None, *gradients[2:], None  # the table and `residual` have none
