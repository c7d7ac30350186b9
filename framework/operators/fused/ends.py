"""The layer's ends with hand-written gradients, which keep one field for the backward pass."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from framework.compiled.layer_ends import kernels_for
from framework.operators.fused import tiled
from framework.operators.fused.plain import plain_entry, plain_exit


def _through_plain(plain: Callable[..., Any], arguments: Sequence[Any], gradients: Sequence[Tensor]) -> tuple[Any, ...]:
    """The gradients as a graph, to be differentiated again."""
    # Fresh views, so that an argument that was computed from another counts as independent of it.
    arguments = [a.view_as(a) if isinstance(a, Tensor) and a.requires_grad else a for a in arguments]
    wanted = [a for a in arguments if isinstance(a, Tensor) and a.requires_grad]
    outputs = plain(*arguments)
    pairs = [
        pair
        for pair in zip(outputs if isinstance(outputs, tuple) else [outputs], gradients, strict=True)
        if pair[0].requires_grad
    ]
    found = iter(torch.autograd.grad([o for o, _ in pairs], wanted, [g for _, g in pairs], create_graph=True))
    return tuple(next(found) if isinstance(a, Tensor) and a.requires_grad else None for a in arguments)


class Entry(torch.autograd.Function):
    """See `plain_entry`. It hands v on for `Exit` alone, whose gradient of it is then added to in place."""

    @staticmethod
    def forward(context: Any, v: Tensor, table: Tensor, norm: bool, *maps: Tensor) -> tuple[Tensor, Tensor]:
        context.save_for_backward(v, table, *maps)
        context.norm, context.worker = norm, kernels_for(v, table, 1, *maps) or tiled
        return v.view_as(v), context.worker.enter(v, table, norm, maps)

    @staticmethod
    def backward(context: Any, to_v: Tensor, to_lines: Tensor) -> tuple[Any, ...]:
        v, table, *maps = context.saved_tensors
        if torch.is_grad_enabled():
            return _through_plain(plain_entry, (v, table, context.norm, *maps), (to_v, to_lines))
        to_v, learns = to_v.contiguous(), any(context.needs_input_grad[3:])
        to_maps = context.worker.enter_backward(v, table, context.norm, maps, to_v, to_lines.contiguous(), learns)
        return to_v, None, None, *to_maps


class Exit(torch.autograd.Function):
    """See `plain_exit`."""

    @staticmethod
    def forward(
        context: Any, v: Tensor, lines: Tensor, table: Tensor, weight: Tensor, bias: Tensor, residual: bool
    ) -> Tensor:
        context.residual, context.worker = residual, kernels_for(v, table, 0, lines, weight, bias) or tiled
        is_training = any(context.needs_input_grad)
        out, kept = context.worker.leave(v, lines.contiguous(), table, weight, bias, residual, is_training)
        context.save_for_backward(v, lines, table, weight, bias, kept)
        return out

    @staticmethod
    def backward(context: Any, to_out: Tensor) -> tuple[Any, ...]:
        v, lines, table, weight, bias, kept = context.saved_tensors
        if torch.is_grad_enabled():
            return _through_plain(plain_exit, (v, lines, table, weight, bias, context.residual), [to_out])
        to_v, to_lines, *to_linear = context.worker.leave_backward(
            v, kept, table, weight, context.residual, to_out.contiguous(), any(context.needs_input_grad[3:])
        )
        return to_v, to_lines, None, *to_linear, None
