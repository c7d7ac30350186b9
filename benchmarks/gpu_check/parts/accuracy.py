"""The error of the spectral layer in each precision, against its plain formula in float64."""

import copy

import torch
from torch import Tensor

from benchmarks.gpu_check.parts.machine import device_for, report_kernels
from benchmarks.gpu_check.table import BF16
from benchmarks.gpu_check.turn import Turn
from data_tools.geometry.domain import Axis, Grid
from framework.bases.precision import allow_tf32
from framework.bases.selection import basis_for
from framework.kernels.calling import without_kernels
from framework.layers.spectral import SpectralLayer

_CHECKS = {"bf16": BF16, "tf32": "the same in TF32", "float32": "the same in float32"}


def measure(turn: Turn) -> None:
    """Report the worst relative error among the results and the gradients of layers of orders 1 and 2."""
    torch.manual_seed(0)
    device = device_for(turn)
    side, batch, width, modes = (8, 2, 6, 4) if turn.is_rehearsal else (64, 16, 64, 16)
    grid = Grid((Axis("x", side), Axis("y", side)))
    v, probe = torch.randn(2, side, side, batch, width, device=device)
    kind = basis_for(grid, modes, v).kind
    layers = {order: SpectralLayer(width, [kind], order=order, norm=order > 1).to(device) for order in (1, 2)}
    for precision, check in _CHECKS.items():
        allow_tf32(precision != "float32")
        errors = {}
        for order, layer in layers.items():
            with without_kernels():
                exact = _outcome(copy.deepcopy(layer).double(), grid, modes, v.double(), probe, is_bf16=False)
            found = _outcome(layer, grid, modes, v, probe, is_bf16=precision == "bf16")
            for name, truth in exact.items():
                error = ((found[name] - truth).norm() / truth.norm()).nan_to_num(torch.inf, torch.inf)
                errors[f"{name} at order {order}"] = error.item()
        worst = max(errors, key=errors.__getitem__)
        turn.report(check, f"{errors[worst]:.1e} of float64, in {worst}", errors[worst])
    report_kernels(turn)


def _outcome(
    layer: SpectralLayer, grid: Grid, modes: int, v: Tensor, probe: Tensor, is_bf16: bool
) -> dict[str, Tensor]:
    """The layer's result, and the gradients of its product with `probe`."""
    inputs = {"the input": v.clone().requires_grad_(), **dict(layer.named_parameters())}
    basis = basis_for(grid, modes, v)
    with torch.autocast(v.device.type, torch.bfloat16, enabled=is_bf16):
        result = layer(inputs["the input"], basis)
    gradients = torch.autograd.grad((result * probe).sum(), list(inputs.values()))
    named = {f"the gradient of {name}": gradient for name, gradient in zip(inputs, gradients, strict=True)}
    return {"the result": result.detach(), **named}
