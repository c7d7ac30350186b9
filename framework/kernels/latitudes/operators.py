"""The transform along latitude as an operator. Its gradient is the same operator, taken the other way.

Values are (*experts, latitude or degree, order, k). In torch's operations, a batch of experts would copy them twice.
"""

from typing import Any

import torch
from torch import Tensor

from framework.kernels.calling import can_fuse, on_cpu
from framework.kernels.latitudes import compiled
from framework.kernels.latitudes.plain import new_result, plain_along_latitudes
from framework.kernels.operators import define, register_autograd, register_experts, run


def along_latitudes(values: Tensor, table: Tensor, is_analysis: bool) -> Tensor:
    """`plain_along_latitudes`, in one kernel where that can be done."""
    is_fused = can_fuse() and values.dtype == table.dtype and (not on_cpu(table) or compiled.library_for(values, table))
    return (_along_latitudes if is_fused else plain_along_latitudes)(values, table, is_analysis)


ALONG_LATITUDES = define(
    "along_latitudes(Tensor values, Tensor table, bool is_analysis) -> Tensor",
    shapes=new_result,
    flops=lambda values, table, is_analysis: 2 * values.numel() * table.shape[2 if is_analysis else 1],
    in_torch=lambda *arguments: new_result(*arguments).copy_(plain_along_latitudes(*arguments)),
    in_c=compiled.transform,
    in_triton="framework.kernels.latitudes.in_triton:transform",
)


class _AlongLatitudes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, table: Tensor, is_analysis: bool) -> Tensor:
        ctx.table = table
        ctx.is_analysis = is_analysis
        return run(ALONG_LATITUDES, values.contiguous(), table, is_analysis)

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        return along_latitudes(grad_out, ctx.table, not ctx.is_analysis), None, None


_along_latitudes = register_autograd(ALONG_LATITUDES, _AlongLatitudes.apply)
register_experts(ALONG_LATITUDES, plain_along_latitudes, shared=[1])
