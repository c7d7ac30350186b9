import numpy as np
import pytest
import torch

from data_tools.solvers.spherical_harmonics import SphericalHarmonics
from data_tools.solvers.spherical_shallow_water import SphericalShallowWater
from opmix import OpmixError, Sphere

CPU = torch.device("cpu")


@pytest.mark.parametrize(("nlat", "nlon", "degrees"), [(12, 24, 8), (9, 19, 9)])
def test_the_transforms_equal_torch_harmonics(nlat, nlon, degrees):
    reference = pytest.importorskip("torch_harmonics")
    options = (nlat, nlon, degrees, degrees, "legendre-gauss")
    harmonics = SphericalHarmonics(Sphere(nlat, nlon), degrees, CPU)
    field = torch.randn(3, 2, nlat, nlon, dtype=torch.float64)
    coefficients = reference.RealSHT(*options)(field)
    handedness = torch.tensor([1, -1]).view(2, 1, 1)  # its second vector harmonic is −r×∇Y
    torch.testing.assert_close(harmonics.analyse(field), coefficients)
    torch.testing.assert_close(harmonics.synthesise(coefficients), reference.InverseRealSHT(*options)(coefficients))
    torch.testing.assert_close(harmonics.analyse_vector(field), reference.RealVectorSHT(*options)(field) * handedness)
    wind = reference.InverseRealVectorSHT(*options)(coefficients * handedness)
    torch.testing.assert_close(harmonics.synthesise_vector(coefficients), wind)


def test_a_wind_in_closed_form_has_its_potential_and_stream_function():
    sphere = Sphere(7, 14)
    theta, phi = np.meshgrid(sphere.colatitudes(), sphere.longitudes(), indexing="ij")
    potentials = torch.tensor(np.stack([np.sin(theta) * np.cos(phi), np.sin(theta) ** 2 * np.sin(2 * phi)]))
    south = np.cos(theta) * np.cos(phi) - 2 * np.sin(theta) * np.cos(2 * phi)
    east = -np.sin(phi) + np.sin(2 * theta) * np.sin(2 * phi)
    wind = torch.tensor(np.stack([south, east]))
    harmonics = SphericalHarmonics(sphere, 5, CPU)
    exactly = {"rtol": 0, "atol": 1e-12}
    torch.testing.assert_close(harmonics.synthesise_vector(harmonics.analyse(potentials)), wind, **exactly)
    torch.testing.assert_close(harmonics.synthesise(harmonics.analyse_vector(wind)), potentials, **exactly)


def test_more_degrees_than_the_tables_can_hold_are_refused():
    with pytest.raises(OpmixError, match="resolution=1024 is past the limit of 960"):
        SphericalShallowWater(1024)
