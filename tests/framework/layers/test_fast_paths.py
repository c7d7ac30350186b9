"""Every fast path equals the plain formula, in values and in gradients."""

import itertools

import numpy as np
import pytest
import torch

from framework.bases.selection import basis_for
from framework.bases.waves import Fft, Gemm, transforms_by
from framework.kernels.calling import without_kernels
from framework.kernels.layer_ends import tiled
from framework.layers import spectral
from opmix import Axis, Grid, Mesh, SpectralOperator, Sphere

DOUBLE = torch.empty(0, dtype=torch.float64)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
DOMAINS = [
    Grid([Axis("x", 67)]),
    Grid([Axis("x", 7), Axis("y", 6, boundary="open")]),
    Grid([Axis("x", 3), Axis("y", 41)]),
    Grid([Axis("x", 4, boundary="open"), Axis("y", 5), Axis("z", 3)]),
    Sphere(7, 12),
    Mesh(np.random.default_rng(0).random((40, 2))),
]


def values_and_gradients(function, inputs):
    """Of first and of second order."""
    out = function()
    weights = torch.randn(out.shape, dtype=out.dtype, generator=torch.Generator().manual_seed(0)).to(out.device)
    first = torch.autograd.grad((out.square() * weights).sum(), inputs)
    again = torch.autograd.grad((function().square() * weights).sum(), inputs, create_graph=True)
    return out, first, torch.autograd.grad(sum(gradient.square().sum() for gradient in again), inputs)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("domain", DOMAINS, ids=str)
@pytest.mark.parametrize(
    ("order", "norm", "residual"), [(1, False, False), (2, False, True), (2, True, False), (3, True, True)]
)
def test_the_fused_layer_in_tiles_of_any_size(monkeypatch, device, domain, order, norm, residual):
    basis = basis_for(domain, 4, DOUBLE.to(device))
    module = spectral.SpectralLayer(5, [basis.kind], order=order, norm=norm, kernel="both").to(device, torch.float64)
    v = torch.randn(*domain.shape, 5, 2, dtype=torch.float64, device=device).transpose(-1, -2).requires_grad_()
    arguments = (lambda: module(v, basis, None, residual), [v, *module.parameters()])
    with without_kernels():
        expected = values_and_gradients(*arguments)
    for size in (1, 2**20):
        monkeypatch.setattr(tiled, "_TILE_BYTES", size)
        torch.testing.assert_close(values_and_gradients(*arguments), expected, rtol=1e-9, atol=1e-9)
        with torch.no_grad():
            torch.testing.assert_close(arguments[0](), expected[0])
    assert type(arguments[0]().grad_fn).__name__ == "_LeaveBackward"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(8,), (7,), (6, 7), (5, 4), (4, 5, 6)])
@pytest.mark.parametrize("modes", [3, 4, None])
def test_the_fft_equals_the_gemm(device, shape, modes):
    for boundaries in itertools.product(("periodic", "open"), repeat=len(shape)):
        grid = Grid(
            [Axis(name, size, boundary=kind) for name, size, kind in zip("xyz", shape, boundaries, strict=False)]
        )
        field = torch.randn(*shape, 2, 3, dtype=torch.float64, device=device, requires_grad=True)
        results = []
        for method, kind in (("gemm", Gemm), ("fft", Fft)):
            with transforms_by(method):
                basis = basis_for(grid, modes, field)
            assert all(isinstance(transform, kind) for transform in basis._transforms)
            coefficients = basis.analyse(field)
            # Stirred, so that they are no longer those of a real field.
            outputs = [coefficients, basis.synthesise(coefficients.flip(1).sin()), basis.derivatives(field)]
            results.append([*outputs, torch.autograd.grad(sum(out.cos().sum() for out in outputs), field)])
        torch.testing.assert_close(*results)


def test_many_modes_on_a_long_axis_take_the_fft_and_few_the_gemm():
    grid = Grid([Axis("x", 2**16)])
    assert basis_for(grid, None, DOUBLE).lines is None and basis_for(grid, 16, DOUBLE).lines is not None


def test_function_transforms_and_frozen_weights_work():
    operator = SpectralOperator(1, 1, width=4, modes=(4,), layers=2, order=2, norm=True).double()
    x = torch.randn(1, 1, 8).double()
    expected = torch.autograd.functional.jacobian(operator, x)
    operator.requires_grad_(False)
    for jacobian in (
        torch.func.jacrev(operator)(x),
        torch.func.jacfwd(operator)(x),
        torch.autograd.functional.jacobian(operator, x),
    ):
        torch.testing.assert_close(jacobian, expected)
