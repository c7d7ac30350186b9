"""The product by mode as an operator, with its gradients. plain.py says what it computes."""

from typing import Any

import torch
from torch import Tensor

from framework.kernels.calling import can_fuse, can_fuse_gradient, differentiate_plainly, on_cpu
from framework.kernels.modes import compiled, plain
from framework.kernels.modes.plain import fits, new_results, plain_by_mode
from framework.kernels.operators import define, register_autograd, register_experts, run

_TRITON = "framework.kernels.modes.in_triton"


def by_mode(coefficients: Tensor, weight: Tensor) -> Tensor:
    """`plain_by_mode`, in one kernel where that can be done. Autocast then leaves it in float32."""
    is_fused = can_fuse() and (compiled.library_for if on_cpu(weight) else fits)(coefficients, weight)
    return (_by_mode if is_fused else plain_by_mode)(coefficients, weight)


def _flops(coefficients: Tensor, weight: Tensor) -> int:
    return 2 * coefficients.numel() * weight.shape[-2]


BY_MODE = define(
    "by_mode(Tensor coefficients, Tensor weight) -> Tensor",
    shapes=lambda coefficients, weight: new_results(coefficients, weight)[0],
    flops=_flops,
    in_torch=plain.forward,
    in_c=compiled.forward,
    in_triton=f"{_TRITON}:forward",
)
BY_MODE_BACKWARD = define(
    "by_mode_backward(Tensor coefficients, Tensor weight, Tensor grad_out, bool learns) -> (Tensor, Tensor)",
    shapes=lambda coefficients, weight, grad_out, learns: new_results(coefficients, weight, learns),
    flops=lambda coefficients, weight, grad_out, learns: (1 + learns) * _flops(coefficients, weight),
    in_torch=plain.backward,
    in_c=compiled.backward,
    in_triton=f"{_TRITON}:backward",
)


class _ByMode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, coefficients: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(coefficients, weight)
        return run(BY_MODE, coefficients, weight)

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        if not can_fuse_gradient():
            return differentiate_plainly(plain_by_mode, ctx.saved_tensors, [grad_out])
        learns = ctx.needs_input_grad[1]
        grad_coefficients, grad_weight = run(BY_MODE_BACKWARD, *ctx.saved_tensors, grad_out, learns)
        return grad_coefficients, grad_weight if learns else None


_by_mode = register_autograd(BY_MODE, _ByMode.apply)
register_experts(BY_MODE, plain_by_mode)
