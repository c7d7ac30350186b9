"""Each basis's gradient against that of a known function, and the sines that stand between fixed walls."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from framework.bases.grid import PinnedGridBasis
from framework.bases.selection import basis_for
from opmix import Axis, Grid, Mesh, Sphere

LIKE = torch.zeros((), dtype=torch.float64)


def as_field(values):
    return torch.from_numpy(values)[..., None, None]


def gradient(basis, values):
    return np.moveaxis(basis.gradient(basis.analyse(as_field(values)))[..., 0, :, 0].numpy(), -1, 0)


def basis_of(domain):
    return basis_for(domain, domain.shape, LIKE, own=PinnedGridBasis if PinnedGridBasis.serves(domain) else None)


@pytest.mark.parametrize(
    ("boundary", "half_waves", "phase"), [("periodic", 8, 0.3), ("zero_flux", 7, 0), ("zero_value", 7, -np.pi / 2)]
)
def test_on_a_grid_it_is_in_half_waves_across_the_longest_side(boundary, half_waves, phase):
    grid = Grid([Axis("x", 11, 1.0, boundary), Axis("y", 8, 2.0)])
    x, y = np.meshgrid(*(axis.points() for axis in grid.axes), indexing="ij")
    along_x = np.pi * half_waves * x + phase
    along_y = 3 * np.pi * y
    expected = [-np.pi * half_waves * np.sin(along_x) * np.sin(along_y), 3 * np.pi * np.cos(along_x) * np.cos(along_y)]
    assert_allclose(gradient(basis_of(grid), np.cos(along_x) * np.sin(along_y)) * np.pi / 2, expected, atol=1e-9)


def test_on_the_sphere_it_points_south_and_east():
    sphere = Sphere(12, 24)
    colatitude, longitude = np.meshgrid(sphere.colatitudes(), np.arange(24) * np.pi / 12, indexing="ij")
    found = gradient(basis_for(sphere, (12, 12), LIKE), np.sin(colatitude) * np.cos(longitude))
    assert_allclose(found, [np.cos(colatitude) * np.cos(longitude), -np.sin(longitude)], atol=1e-6)


def test_on_a_mesh_its_mean_square_is_the_eigenvalue():
    points = np.stack(np.meshgrid(*[np.linspace(0, 1, 24)] * 2), -1).reshape(-1, 2)
    basis = basis_for(Mesh(points), (8,), LIKE)
    values = np.cos(np.pi * points[:, 0])
    along_x, along_y = gradient(basis, values)
    assert np.corrcoef(along_x, -np.sin(np.pi * points[:, 0]))[0, 1] > 0.99
    assert np.abs(along_y).max() < 0.1 * np.abs(along_x).max()
    shares = basis.area_shares.numpy()
    assert shares @ along_x**2 / (shares @ values**2) == pytest.approx(float(basis.eigenvalues[1]), rel=0.05)


def test_the_sines_hold_every_field_and_its_power():
    basis = basis_of(Grid([Axis("x", 7, boundary="zero_value"), Axis("y", 5, boundary="zero_flux")]))
    field = torch.randn(7, 5, 2, 3, dtype=torch.float64)
    coefficients = basis.analyse(field)
    torch.testing.assert_close(basis.synthesise(coefficients), field)
    power = torch.tensordot(basis.multiplicities, coefficients.square().sum(1), 1)
    torch.testing.assert_close(power, field.square().mean((0, 1)))


def test_the_value_at_fixed_walls_is_found():
    axis = Axis("x", 40, boundary="zero_value")
    values = 273.0 + np.sin(np.pi * axis.points()) + np.sin(4 * np.pi * axis.points())
    assert float(basis_of(Grid([axis])).wall_value(as_field(values))) == pytest.approx(273, abs=1e-4)


def test_walls_are_the_outer_cells_of_the_bounded_axes():
    assert basis_of(Grid([Axis("x", 4)])).walls() is None
    walls = basis_of(Grid([Axis("x", 4, boundary="open"), Axis("y", 2)])).walls()
    assert walls.tolist() == [[1, 1], [0, 0], [0, 0], [1, 1]]
