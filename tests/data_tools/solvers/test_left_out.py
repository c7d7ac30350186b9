"""The left-out equations, each against SciPy's integrator on the textbook's form, or against a closed form."""

import numpy as np
import pytest
from scipy import ndimage

from data_tools.solvers import FAMILIES
from data_tools.solvers.family import Environment
from data_tools.sources.generation import solve
from tests.support.integrating import integrated, relative_error


def solved(name, resolution, seed=0):
    """The frames of one trajectory, their times, the parameters, and the first axis."""
    family = FAMILIES.build("solver", {"_target_": name, "resolution": resolution, "frames": 11})
    random = np.random.default_rng(seed)
    params = family.parameters(Environment(0, 1, ood=False), random, random)
    (arrays,) = solve(family, [params], [family.draw(params, random)])
    description = family.description()
    return arrays["fields"], description.dt * np.arange(11), params, description.domain.axes[0]


def derivative(u, length, order, axis=-1):
    k = 2 * np.pi * np.fft.fftfreq(u.shape[axis], length / u.shape[axis])
    return np.moveaxis(np.fft.ifft((1j * k) ** order * np.fft.fft(np.moveaxis(u, axis, -1))).real, -1, axis)


def laplacian(u, length):
    return derivative(u, length, 2, -1) + derivative(u, length, 2, -2)


def allen_cahn(u, epsilon):
    return epsilon**2 * laplacian(u, 1) + u - u**3


def swift_hohenberg(u, r):
    once = u + laplacian(u, 8 * np.pi)
    return r * u - once - laplacian(once, 8 * np.pi) - u**3


def gray_scott(fields, feed):
    u, v = fields
    return [
        2e-5 * laplacian(u, 0.4) - u * v**2 + feed * (1 - u),
        1e-5 * laplacian(v, 0.4) + u * v**2 - (feed + 0.06) * v,
    ]


def fisher_kpp(u, diffusivity):
    return diffusivity * ndimage.laplace(u[0], mode="nearest") * u.shape[-1] ** 2 + u * (1 - u)


def korteweg_de_vries(u, beta):
    return -u * derivative(u, 64, 1) - beta * derivative(u, 64, 3)


def kuramoto_sivashinsky(u, nu):
    return -u * derivative(u, 64, 1) - derivative(u, 64, 2) - nu * derivative(u, 64, 4)


def kolmogorov(vorticity, nu):
    size = vorticity.shape[-1]
    k = np.fft.fftfreq(size, 1 / size)
    stream = np.fft.ifft2(np.fft.fft2(vorticity) / np.maximum(k[:, None] ** 2 + k**2, 1)).real
    (stream_x, slope_x), (stream_y, slope_y) = (
        derivative(np.stack([stream, vorticity]), 2 * np.pi, 1, a) for a in (-2, -1)
    )
    forcing = -4 * np.cos(4 * 2 * np.pi * np.arange(size) / size)
    return stream_x * slope_y - stream_y * slope_x + nu * laplacian(vorticity, 2 * np.pi) - vorticity / 10 + forcing


@pytest.mark.parametrize(
    ("tendency", "resolution", "frames"),
    [
        (allen_cahn, 64, 11),
        (swift_hohenberg, 32, 3),
        (gray_scott, 64, 6),
        (fisher_kpp, 96, 11),
        (korteweg_de_vries, 128, 3),
        (kuramoto_sivashinsky, 128, 3),
        (kolmogorov, 96, 2),
    ],
)
def test_a_solver_follows_its_equation(tendency, resolution, frames):
    fields, times, params, _ = solved(tendency.__name__, resolution)
    expected = integrated(lambda _, u: tendency(u, **params), fields[0], times[:frames])
    assert relative_error(fields[:frames] - fields[0], expected - fields[0]) < 0.02


def test_the_string_follows_dalembert():
    fields, times, params, axis = solved("wave", 256)
    x = axis.points()

    def odd_extension(at):
        return np.interp(at, np.r_[-x[::-1], x], np.r_[-fields[0, 0, ::-1], fields[0, 0]], period=2)

    def displacement(time):
        return (odd_extension(x - params["c"] * time[:, None]) + odd_extension(x + params["c"] * time[:, None])) / 2

    assert relative_error(fields[:, 0], displacement(times)) < 2e-3
    assert relative_error(fields[:, 1], (displacement(times + 1 / 256) - displacement(times - 1 / 256)) * 128) < 0.02


@pytest.mark.parametrize(("name", "coarse", "fine"), [("allen_cahn", 32, 64), ("fisher_kpp", 32, 96)])
def test_a_coarse_dataset_holds_the_fine_solution_at_its_own_points(name, coarse, fine):
    few, _, _, few_points = solved(name, coarse)
    many, _, _, many_points = solved(name, fine)
    places = np.abs(many_points.points() - few_points.points()[:, None]).argmin(1)
    np.testing.assert_allclose(many_points.points()[places], few_points.points(), atol=1e-12)
    np.testing.assert_allclose(few, many[..., places[:, None], places], atol=1e-12)
