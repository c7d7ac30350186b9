"""Calls of the spectral layer's operators on seeded operands, with what the plain formulas give in float64."""

from typing import NamedTuple

import torch

from framework.kernels.calling import without_kernels
from framework.kernels.latitudes.operators import along_latitudes
from framework.kernels.layer_ends.operators import enter, leave
from framework.kernels.modes.operators import by_mode

# The type of the fields, and whether TF32 is allowed.
PRECISIONS = {
    "float32": (torch.float32, False),
    "tf32": (torch.float32, True),
    "bfloat16": (torch.bfloat16, True),
    "float16": (torch.float16, False),
}


class Ends(NamedTuple):
    """The two ends, one after the other. The field has the type under test, and all else is float32, as in autocast."""

    width: int
    order: int
    norm: bool = False
    residual: bool = False
    length: int = 37
    modes: int = 19
    lines: int = 1
    batch: int = 2
    inputs: int = 0  # if they are not `width`
    experts: int = 0
    learns: bool = True

    def operands(self, dtype):
        inputs = self.inputs or self.width
        experts = [self.experts] * bool(self.experts)
        v = torch.randn(*experts, self.lines, self.length, self.batch, inputs).to(dtype)
        shapes = [(*experts, self.width, inputs), (*experts, self.width)] * (1 + self.order * (self.order > 1))
        maps = [torch.randn(shape).div(inputs**0.5).to(dtype).float().requires_grad_(self.learns) for shape in shapes]
        analysis = torch.randn(self.modes, self.length) / self.length**0.5
        return analysis, torch.randn(self.length, self.modes) / self.modes**0.5, v.requires_grad_(), *maps

    def __call__(self, analysis, synthesis, *operands):
        def ends(v, weight, bias, *maps):
            v, lines = enter(v, analysis, self.norm, maps)
            return leave(v, lines, synthesis, weight, bias, self.residual)

        return (torch.vmap(ends) if self.experts else ends)(*operands)


class Modes(NamedTuple):
    width: int
    is_complex: bool = True
    parts: int = 2
    batch: int = 3
    modes: int = 2
    experts: int = 0
    parts_first: bool = True
    learns: bool = True

    def operands(self, dtype):
        experts = [self.experts] * bool(self.experts)
        coefficients = torch.randn(*experts, self.parts, self.modes, self.batch, self.width).to(dtype).transpose(-4, -3)
        weight = torch.randn(*experts, self.modes, (1 + self.is_complex) * self.width, self.width).to(dtype)
        coefficients = coefficients if self.parts_first else coefficients.contiguous()
        return coefficients.requires_grad_(), weight.requires_grad_(self.learns)

    def __call__(self, *operands):
        return (torch.vmap(by_mode) if self.experts else by_mode)(*operands)


class Latitudes(NamedTuple):
    latitudes: int
    degrees: int
    columns: int
    experts: int = 0
    orders: int = 0  # if they are not `degrees`

    def operands(self, dtype):
        orders = self.orders or self.degrees
        is_present = torch.arange(self.degrees) >= torch.arange(orders)[:, None, None]
        values = torch.randn(*[self.experts] * bool(self.experts), self.latitudes, orders, self.columns)
        return values.to(dtype).requires_grad_(), (torch.randn(orders, self.latitudes, self.degrees) * is_present).to(
            dtype
        )

    def __call__(self, values, table):
        def analyse(values):
            return along_latitudes(values, table, True)

        return (torch.vmap(analyse) if self.experts else analyse)(values)


def results(case, dtype=torch.float32, device="cpu", in_float64=False):
    """The case's output and all its gradients."""
    torch.manual_seed(0)
    given = case.operands(dtype)
    given = [
        one.detach().to(device, torch.float64 if in_float64 else None).requires_grad_(one.requires_grad)
        for one in given
    ]
    out = case(*given)
    incoming = torch.randn(out.shape).to(dtype).to(out)
    return out.detach(), *torch.autograd.grad(out, [one for one in given if one.requires_grad], incoming)


def error_of(found, case, dtype=torch.float32):
    """The largest error of some `results`, each relative to its norm."""
    with without_kernels():
        expected = results(case, dtype, in_float64=True)
    errors = [(own.cpu() - truth).norm() / truth.norm() for own, truth in zip(found, expected, strict=True)]
    return torch.stack(errors).max().item()
