"""What stands in for a whole basis on a fine sphere or a large mesh gives the same numbers."""

import numpy as np
import pytest
import torch
from scipy.special import sph_harm_y

from data_tools.geometry import finite_elements
from framework.bases.selection import basis_for, full_spectrum
from framework.bases.sphere import SpherePower
from opmix import Mesh, Sphere


@pytest.mark.parametrize("is_kept", [True, False])
@pytest.mark.parametrize("sphere", [Sphere(70, 141), Sphere(81, 160, "equiangular"), Sphere(7, 9, "cell-centred", 30)])
def test_the_power_by_degree_and_its_gradient_are_those_of_the_whole_basis(sphere, is_kept, monkeypatch):
    monkeypatch.setattr("framework.bases.sphere._MOST_BYTES_KEPT", 2**40 * is_kept)
    field = torch.randn(*sphere.shape, 2, 3, dtype=torch.float64, requires_grad=True)
    results = []
    for spectrum in (SpherePower(sphere, (), field, sphere), basis_for(sphere, None, field)):
        power = spectrum.power(field)
        results.append([power, *torch.autograd.grad(spectrum.eigenvalues @ power.flatten(1).sum(1), field)])
    torch.testing.assert_close(*results, rtol=1e-5, atol=1e-6)


def test_a_harmonic_on_a_weather_grid_has_all_its_power_in_its_degree():
    sphere = Sphere(721, 1440, "equiangular")
    wave = sph_harm_y(333, 250, sphere.colatitudes(), 0).real[:, None] * np.cos(250 * sphere.longitudes() + 1)
    field = torch.from_numpy(wave * np.sqrt(8 * np.pi)).float()[..., None, None]
    power = full_spectrum(sphere, field).power(field).flatten()
    torch.testing.assert_close(power, torch.eye(361)[333], rtol=0, atol=1e-5)


def test_a_large_mesh_has_the_same_modes_and_solves_them_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(finite_elements, "MOST_MODES", 40)
    x, y = np.meshgrid(np.linspace(0, 1, 40), np.linspace(0, 1, 40))
    mesh = Mesh(np.stack([x.ravel(), y.ravel()], 1) + np.random.default_rng(0).normal(0, 1e-3, (1600, 2)))
    expected = finite_elements.eigenmodes(mesh, 30)
    monkeypatch.setattr(finite_elements, "_LARGE", 1000)
    found = finite_elements.eigenmodes(mesh, 30)
    np.testing.assert_allclose(found.values, expected.values, rtol=1e-9)
    np.testing.assert_allclose(np.abs(mesh.area_shares() @ (found.vectors * expected.vectors)), 1, atol=1e-5)
    (stored,) = tmp_path.rglob("*.npz")
    for is_damaged in (True, False):
        finite_elements._of_large_mesh.cache_clear()
        if is_damaged:
            stored.write_bytes(stored.read_bytes()[:999])
        else:
            monkeypatch.delattr(finite_elements, "_solved")
        np.testing.assert_array_equal(finite_elements.eigenmodes(mesh, 30).vectors, found.vectors)


def test_modes_that_the_block_solver_leaves_unconverged_are_solved_again(monkeypatch):
    mesh = Mesh(np.random.default_rng(0).random((1600, 2)))
    expected = finite_elements._solved(mesh, 12)
    monkeypatch.setattr(finite_elements, "_LARGE", 1000)
    monkeypatch.setattr(finite_elements, "_TOLERANCE", -1)
    np.testing.assert_array_equal(finite_elements._solved(mesh, 12).vectors, expected.vectors)
