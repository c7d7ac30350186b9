"""Each solver against a truth of its own, with the times, grid and parameters that its shard holds."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import ndimage, optimize

from data_tools.solvers.burgers import Burgers
from data_tools.solvers.conduction import Heat
from data_tools.solvers.diffusion_reaction import DiffusionReaction
from data_tools.solvers.navier_stokes import NavierStokes
from data_tools.solvers.shallow_water import ShallowWater
from tests.support.data import generated
from tests.support.integrating import integrated, relative_error


def test_diffusion_reaction_matches_an_adaptive_integrator(tmp_path):
    dataset = generated(DiffusionReaction(32), tmp_path)
    trajectory = dataset[-1]
    spacing = dataset.description.domain.axes[0].spacing
    p = trajectory.params

    def tendency(_, state):
        u, v = state
        lap_u, lap_v = [ndimage.laplace(field, mode="nearest") / spacing**2 for field in state]
        return [p["Du"] * lap_u + u - u**3 - p["k"] - v, p["Dv"] * lap_v + u - v]

    assert spacing == 2 / 32
    assert relative_error(trajectory.fields, integrated(tendency, trajectory.fields[0], trajectory.times)) < 1e-4


def kolmogorov_forcing(dataset):
    phase = 2 * np.pi * sum(dataset.description.domain.points())
    return 0.1 * (np.sin(phase) + np.cos(phase))


def test_navier_stokes_matches_the_closed_form_of_a_shear_flow(tmp_path):
    @dataclass(frozen=True)
    class Shear(NavierStokes):
        def draw(self, params, random):
            x, y = self.description().domain.points()
            return 0.3 * np.sin(4 * np.pi * (x + y))[None]

    dataset = generated(Shear(16), tmp_path)
    forcing = kolmogorov_forcing(dataset)
    for trajectory in dataset:
        # Only early: the flow is unstable, and rounding errors grow in it.
        rate = 8 * np.pi**2 * trajectory.params["nu"]
        t = trajectory.times[:6, None, None]
        exact = forcing * -np.expm1(-rate * t) / rate + trajectory.fields[0, 0] * np.exp(-4 * rate * t)
        assert relative_error(trajectory.fields[:6, 0], exact) < 1e-4


def test_navier_stokes_advects_as_the_plain_vorticity_equation_does(tmp_path):
    @dataclass(frozen=True)
    class TwoWaves(NavierStokes):
        def draw(self, params, random):
            x, y = self.description().domain.points()
            return (0.5 * np.sin(2 * np.pi * x) + 0.4 * np.cos(4 * np.pi * y))[None]

    dataset = generated(TwoWaves(32), tmp_path)
    trajectory = dataset[1]
    forcing = kolmogorov_forcing(dataset)
    k = 2j * np.pi * np.stack(np.meshgrid(*[np.fft.fftfreq(32, 1 / 32)] * 2, indexing="ij"))
    laplacian = (k**2).sum(0)

    def tendency(_, vorticity):
        spectrum = np.fft.fft2(vorticity)
        psi_x, psi_y = np.fft.ifft2(k * spectrum / -np.where(laplacian == 0, 1, laplacian)).real
        w_x, w_y, lap_w = np.fft.ifft2(np.stack([*k, laplacian]) * spectrum).real
        return -psi_y * w_x + psi_x * w_y + trajectory.params["nu"] * lap_w + forcing

    expected = integrated(tendency, trajectory.fields[0, 0], trajectory.times[:4])
    assert relative_error(trajectory.fields[:4, 0], expected) < 1e-3


def cole_hopf(x, y, t, nu):
    """u = −2ν ∇ log φ solves Burgers' equations when φ solves the heat equation."""
    k = 2 * np.pi / 4
    one, two = 0.5 * np.exp(-2 * nu * k**2 * t), 0.3 * np.exp(-5 * nu * k**2 * t)
    phi = 1 + one * np.sin(k * (x + y)) + two * np.sin(k * (2 * x - y))
    first, second = one * k * np.cos(k * (x + y)), two * k * np.cos(k * (2 * x - y))
    return -2 * nu * np.stack([first + 2 * second, first - second]) / phi


def test_burgers_matches_a_drifting_cole_hopf_solution(tmp_path):
    drift = np.array([0.4, -0.2]).reshape(2, 1, 1)

    @dataclass(frozen=True)
    class ColeHopf(Burgers):
        def draw(self, params, random):
            fine = self.description().domain.resized([self.resolution * self.refinement] * 2)
            return drift + cole_hopf(*fine.points(), 0, params["nu"])

    dataset = generated(ColeHopf(32), tmp_path)
    for trajectory in dataset:
        points = np.stack(dataset.description.domain.points())
        exact = np.stack([cole_hopf(*(points - drift * t), t, trajectory.params["nu"]) for t in trajectory.times])
        assert relative_error(trajectory.fields - drift, exact) < 2e-3


def test_burgers_converges_on_its_own_data(tmp_path):
    coarse, default, fine = (
        generated(Burgers(16, refinement), tmp_path / str(refinement))[0] for refinement in (3, 6, 10)
    )
    assert relative_error(default.fields, fine.fields) < min(0.01, relative_error(coarse.fields, fine.fields) / 4)


def test_shallow_water_keeps_its_mass_and_the_squares_symmetries(tmp_path):
    dataset = generated(ShallowWater(32), tmp_path)
    for trajectory in dataset:
        depth = trajectory.fields[:, 0]
        excess = 5**2 * (depth.astype(float).mean((1, 2)) - 1)
        np.testing.assert_allclose(excess, np.pi * trajectory.params["radius"] ** 2, rtol=1e-3)
        np.testing.assert_allclose(depth, depth[:, ::-1].transpose(0, 2, 1), atol=1e-5)


def test_shallow_water_converges_to_stokers_dam_break_across_the_diagonal(tmp_path):
    """Across the diagonal, the cross terms of the momentum flux are as large as the others."""

    @dataclass(frozen=True)
    class Diagonal(ShallowWater):
        def draw(self, params, random):
            size = self.resolution * self.refinement
            return 1.5 - np.sign(np.add.outer(np.arange(size), np.arange(size)) - (size - 1))[None] / 2

    def mismatch(h):
        return 2 * (2**0.5 - h**0.5) - (h - 1) * ((h + 1) / (2 * h)) ** 0.5

    middle = optimize.brentq(mismatch, 1, 2)
    flow = 2 * (2**0.5 - middle**0.5)
    errors = []
    for resolution in (16, 48):
        dataset = generated(Diagonal(resolution), tmp_path / str(resolution))
        x, y = dataset.description.domain.points()
        speed = (x + y) / 2**0.5 / dataset[0].times[-1]
        exact = np.where(speed > middle * flow / (middle - 1), 1, np.clip((2 * 2**0.5 - speed) ** 2 / 9, middle, 2))
        errors.append(np.abs(dataset[0].fields[-1, 0] - exact)[np.abs(x - y) < 1].mean())
    assert errors[1] < min(0.01, errors[0] / 2)


def test_heat_matches_a_stiff_integrator_on_its_stored_conductivity(tmp_path):
    trajectory = generated(Heat(16), tmp_path)[0]
    a = trajectory.static[0].astype(float)
    p = trajectory.params
    x = (np.arange(16) + 0.5) / 16
    pattern = 200 * np.outer(np.sin(p["m1"] * np.pi * x), np.sin(p["m2"] * np.pi * x))

    def along_rows(a, u):
        a, u = np.vstack([a[:1], a, a[-1:]]), np.vstack([-u[:1], u, -u[-1:]])
        return 16**2 * np.diff(2 / (1 / a[1:] + 1 / a[:-1]) * np.diff(u, axis=0), axis=0)

    def tendency(t, u):
        return along_rows(a, u) + along_rows(a.T, u.T).T + pattern * np.sin(p["m3"] * np.pi * t)

    expected = integrated(tendency, np.zeros((16, 16)), trajectory.times, method="LSODA", lband=16, uband=16)
    assert relative_error(trajectory.fields[:, 0], expected) < 1e-5
    source = pattern * np.sin(p["m3"] * np.pi * trajectory.times)[:, None, None]
    np.testing.assert_allclose(trajectory.forcing[:, 0], source, atol=1e-4)


def test_heat_converges_at_second_order_to_the_closed_form(tmp_path):
    @dataclass(frozen=True)
    class Uniform(Heat):
        def parameters(self, environment, shared, own):
            return {"m1": 1, "m2": 3, "m3": 1.3}

        def draw(self, params, random):
            return np.ones((1, self.resolution, self.resolution))

    errors = []
    for resolution in (16, 32):
        dataset = generated(Uniform(resolution), tmp_path / str(resolution))
        x, y = dataset.description.domain.points()
        t = dataset[0].times[:, None, None]
        p = dataset[0].params
        rate, w = np.pi**2 * (p["m1"] ** 2 + p["m2"] ** 2), np.pi * p["m3"]
        amplitude = 200 * (rate * np.sin(w * t) - w * np.cos(w * t) + w * np.exp(-rate * t)) / (rate**2 + w**2)
        exact = amplitude * np.sin(p["m1"] * np.pi * x) * np.sin(p["m2"] * np.pi * y)
        errors.append(relative_error(dataset[0].fields[:, 0], exact))
    assert np.log2(errors[0] / errors[1]) == pytest.approx(2, abs=0.05)
