import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.spatial import ConvexHull

from framework.bases.basis import low_pass
from framework.bases.selection import basis_for
from opmix import Mesh, OpmixError

DOUBLE = torch.empty(0, dtype=torch.float64)


def rectangle(columns, rows, width=1.0):
    return np.stack(np.meshgrid(np.linspace(0, width, columns), np.linspace(0, 1, rows)), -1).reshape(-1, 2)


@pytest.mark.parametrize("size", [(28, 21), (46, 31)])  # solved densely, and by iteration
def test_a_rectangle_has_the_cosines_eigenvalues(size):
    basis = basis_for(Mesh(rectangle(*size, width=1.5)), 4, DOUBLE)
    exact = sorted(i**2 + (1.5 * j) ** 2 for i in range(9) for j in range(9))[:16]
    assert_allclose(basis.eigenvalues, exact, rtol=0.04, atol=1e-9)


def test_derivatives_are_those_of_the_low_passed_field():
    mesh = Mesh(rectangle(46, 31, width=1.5))
    basis = basis_for(mesh, 4, DOUBLE)
    x, y = np.pi * mesh.positions.T / [[1.5], [1]]
    unit = float(basis.eigenvalues[-1]) ** 0.5 / 4
    c = np.cos
    s = np.sin
    a = 1 / unit
    b = 1.5 / unit
    expected = [-a * s(x) * c(y), -b * c(x) * s(y), -a * a * c(x) * c(y), a * b * s(x) * s(y), -b * b * c(x) * c(y)]
    found = basis.derivatives(torch.from_numpy(c(x) * c(y)).view(-1, 1, 1))[:, 0].T
    inner = (np.minimum(x, y) > 0.5) & (np.maximum(x, y) < np.pi - 0.5)
    assert_allclose(found[:, inner], low_pass(np.hypot(a, b)) * np.array(expected)[:, inner], atol=0.06)


def test_a_surface_has_the_spheres_eigenvalues():
    z = np.linspace(-1, 1, 802)[1:-1]
    angle = np.arange(800) * np.pi * (3 - 5**0.5)
    points = np.stack([np.sqrt(1 - z**2) * np.cos(angle), np.sqrt(1 - z**2) * np.sin(angle), z], axis=1)
    basis = basis_for(Mesh(points, ConvexHull(points).simplices), 4, DOUBLE)
    assert_allclose(basis.eigenvalues * (np.pi / 2) ** 2, np.repeat([0, 2, 6, 12], [1, 3, 5, 7]), rtol=0.03, atol=1e-9)


def test_modes_are_orthonormal_and_slabs_add_up():
    basis = basis_for(Mesh(np.random.default_rng(0).random((60, 3))), 5, DOUBLE)
    coefficients = torch.randn(20, 1, 2, 3, dtype=torch.float64)
    field = basis.synthesise(coefficients)
    torch.testing.assert_close(basis.analyse(field), coefficients)
    torch.testing.assert_close(
        sum(basis.slab(rows).analyse(field[rows]) for rows in (slice(7), slice(7, 60))), coefficients
    )


def test_each_mode_is_the_same_however_the_points_are_numbered():
    """A regular polygon's eigenvalues come in equal pairs."""
    angles = 2 * np.pi * np.arange(24) / 24
    order = np.random.default_rng(0).permutation(24)
    points, lines = np.stack([np.cos(angles), np.sin(angles)], 1), np.stack([np.arange(24), np.arange(1, 25) % 24], 1)
    meshes = Mesh(points, lines), Mesh(points[order], np.argsort(order)[lines])
    one, other = (basis_for(mesh, 2, DOUBLE).synthesise(torch.eye(8).double().view(8, 1, 1, 8)) for mesh in meshes)
    torch.testing.assert_close(one[order].abs(), other.abs())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0, 0], [1, 1], [2, 2]],), "do not span"),
        ((rectangle(2, 2), [[0, 1, 4]]), "outside 0 to 3"),
        (([1, 2],), "shape"),
    ],
)
def test_a_bad_mesh_is_refused(arguments, message):
    with pytest.raises(OpmixError, match=message):
        Mesh(*arguments)
