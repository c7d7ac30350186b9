"""What the papers' layers promise."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from framework.bases.selection import basis_for
from framework.layers.spectral import SpectralLayer
from opmix import Axis, Grid, SpectralOperator, Sphere

DOUBLE = torch.empty(0, dtype=torch.float64)


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("shape", [(13,), (9, 10), (5, 6, 7)])
def test_translations_of_the_torus_commute_with_the_operator(shape, order):
    operator = SpectralOperator(2, 1, width=8, modes=(4,) * len(shape), layers=2, order=order, norm=True)
    x = torch.randn(2, 2, *shape)
    shift = ((3, -2, 1)[: len(shape)], (2, 3, 4)[: len(shape)])
    torch.testing.assert_close(operator(x.roll(*shift)), operator(x).roll(*shift))


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("grid", ["legendre-gauss", "equiangular"])
def test_any_rotation_of_the_sphere_commutes_with_the_operator(order, grid):
    """The output is read against test functions that turn with the input, so nothing is interpolated."""
    sphere = Sphere(48, 96, grid)
    operator = SpectralOperator(1, 1, width=6, modes=(5, 5), layers=2, order=order, sphere=grid).double()
    basis = basis_for(sphere, 5, DOUBLE)
    inputs, probes = torch.randn(2, 3, 4, dtype=torch.float64)

    def readings(rotation):
        points = basis.coordinates @ torch.from_numpy(rotation.as_matrix())
        output = operator((points @ inputs).sin().sum(-1)[None, None])[0, 0]
        return torch.einsum(
            "xy,xy,xyp->p", output - (output * basis.area_shares).sum(), basis.area_shares, (points @ probes).exp()
        )

    still = readings(Rotation.identity())
    assert still.abs().min() > 1e-4
    torch.testing.assert_close(readings(Rotation.from_euler("zyz", [0.4, 1.1, -2.0])), still, rtol=0, atol=1e-9)


def test_order_two_is_exactly_u_times_its_slope_and_no_order_one_layer_is():
    """Before its activation, from the one channel u: the product is u², and the kernel ∂/2."""
    grid = Grid([Axis("x", 32)])
    wavenumbers = 2 * np.pi * torch.arange(9, dtype=torch.float64)
    basis = basis_for(grid, 16, DOUBLE)
    x = torch.from_numpy(grid.axes[0].points())[:, None]
    a, b = torch.randn(2, 4, 400, dtype=torch.float64) / 10
    phases = x * wavenumbers[1:5]
    u = phases.cos() @ a + phases.sin() @ b
    target = u * ((phases.cos() * wavenumbers[1:5]) @ b - (phases.sin() * wavenumbers[1:5]) @ a)

    layer = SpectralLayer(1, [basis.kind], order=2).double().requires_grad_(False)
    lift = 100.0
    for linear in layer.factors.maps:
        linear.weight.fill_(1)
        linear.bias.zero_()
    layer.skip.weight.zero_(), layer.skip.bias.fill_(lift)  # where GELU is the identity
    layer.dense["fourier"].weight[..., 0] = torch.stack([0 * wavenumbers, wavenumbers / 2], dim=1)
    torch.testing.assert_close(layer(u[..., None], basis)[..., 0] - lift, target, rtol=0, atol=1e-12)

    # Before its activation, order 1 is affine in u, and the best of all affine maps explains next to nothing.
    design = torch.cat([a, b, torch.ones_like(a[:1])]).T
    assert (design @ torch.linalg.lstsq(design, target.T).solution - target.T).norm() > 0.95 * target.norm()
    # With it, the best that training finds at eight times the width is still far from exact.
    plain = SpectralOperator(1, 1, width=8, modes=(16,), layers=1).double()
    optimiser = torch.optim.Adam(plain.parameters(), 2e-2)
    for _ in range(200):
        optimiser.zero_grad()
        (error := (plain(u.T[:64, None])[:, 0] - target.T[:64]).norm() / target.T[:64].norm()).backward()
        optimiser.step()
    assert error > 1e-2
