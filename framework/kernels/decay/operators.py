"""The decay of modes as an operator, with its gradient. plain.py says what it computes."""

import math
from typing import Any

import torch
from torch import Tensor

from framework.kernels.calling import can_fuse_gradient, differentiate_plainly
from framework.kernels.decay.plain import plain_decay, plain_gradients
from framework.kernels.operators import below_autograd, define, register_autograd, register_experts

_TRITON = "framework.kernels.decay.in_triton"
_ROWS_IN_A_SHARE = 128  # of the rates' gradient, which a GPU's programs cannot add into one row in a fixed order


def decayed(coefficients: Tensor, eigenvalues: Tensor, rates: Tensor, dtype: torch.dtype) -> Tensor:
    """Coefficients (part, mode, batch, channel) times exp(−eigenvalue × rate), contiguous and as `dtype`.

    The rates are (batch, channel) or (channel,). It takes no trace, and no function transform but vmap.
    """
    columns = coefficients.shape[-2:]
    return _decay(coefficients.flatten(-2), eigenvalues, rates.expand(columns).flatten(), dtype).unflatten(-1, columns)


def _gradient_shapes(
    coefficients: Tensor, eigenvalues: Tensor, rates: Tensor, gradient: Tensor, shares: int
) -> tuple[Tensor, Tensor]:
    return coefficients.new_empty(coefficients.shape), coefficients.new_empty(
        *rates.shape[:-1], shares, rates.shape[-1]
    )


DECAY = define(
    "decay(Tensor coefficients, Tensor eigenvalues, Tensor rates, ScalarType dtype) -> Tensor",
    shapes=lambda coefficients, eigenvalues, rates, dtype: coefficients.new_empty(coefficients.shape, dtype=dtype),
    flops=lambda *arguments: 0,  # it multiplies no matrices
    in_torch=plain_decay,
    in_triton=f"{_TRITON}:decay",
)
DECAY_BACKWARD = define(
    "decay_backward(Tensor coefficients, Tensor eigenvalues, Tensor rates, Tensor gradient, int shares) "
    "-> (Tensor of_coefficients, Tensor shares)",
    shapes=_gradient_shapes,
    flops=lambda *arguments: 0,
    in_torch=plain_gradients,
    in_triton=f"{_TRITON}:decay_backward",
    comparable=lambda result: (result[0], result[1].sum(-2)),
)


class _Decay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, coefficients: Tensor, eigenvalues: Tensor, rates: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.save_for_backward(coefficients, eigenvalues, rates)
        with below_autograd():
            return DECAY(coefficients, eigenvalues, rates, dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        coefficients, eigenvalues, rates = ctx.saved_tensors
        if not can_fuse_gradient() or ctx.needs_input_grad[1]:
            return differentiate_plainly(plain_decay, (coefficients, eigenvalues, rates, gradient.dtype), [gradient])
        count = max(math.ceil(coefficients.shape[-3] * coefficients.shape[-2] / _ROWS_IN_A_SHARE), 1)
        of_coefficients, shares = DECAY_BACKWARD(coefficients, eigenvalues, rates, gradient.contiguous(), count)
        return of_coefficients, None, shares.sum(-2) if count > 1 else shares.squeeze(-2), None


_decay = register_autograd(DECAY, _Decay.apply)
register_experts(DECAY, plain_decay, shared=[1])
