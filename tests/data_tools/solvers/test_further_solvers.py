"""The families beyond the main job's, each against a truth of its own, on what its shard holds."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import linalg, ndimage, sparse, special
from scipy.sparse.linalg import spsolve

from data_tools.solvers.airfoil_plume import AirfoilPlume
from data_tools.solvers.burgers import Burgers1d
from data_tools.solvers.compressible import GAMMA, Compressible
from data_tools.solvers.conduction import Darcy
from data_tools.solvers.diffusion_reaction import PdebenchDiffusionReaction
from data_tools.solvers.navier_stokes import FixedViscosity
from data_tools.solvers.pendulum import Pendulum
from tests.support.data import generated
from tests.support.integrating import integrated, relative_error


@dataclass(frozen=True)
class OneSine(Burgers1d):
    def draw(self, params, random):
        size = self.resolution * self.refinement
        return np.sin(2 * np.pi * (np.arange(size) + 0.5) / size)[None]


def test_burgers_converges_to_cole_and_hopfs_solution_through_the_shock(tmp_path):
    def error(size):
        dataset = generated(OneSine(size, frames=31, refinement=1), tmp_path / str(size))
        trajectory = dataset[0]
        diffusivity = 1e-3 / np.pi
        time, x = trajectory.times[-1], dataset.description.domain.axes[0].points()[:, None]
        y = x + np.linspace(-0.6, 0.6, 4001)
        exponent = (x - y) ** 2 / (2 * time) + (1 - np.cos(2 * np.pi * y)) / (2 * np.pi)
        exact = (special.softmax(-exponent / (2 * diffusivity), axis=1) * (x - y) / time).sum(1)
        return np.abs(trajectory.fields[-1, 0] - exact).mean()

    coarse, fine = error(128), error(512)
    assert fine < 1e-3 and fine < coarse / 3


def test_burgers_diffuses_at_nu_over_pi_and_has_no_ood_split(tmp_path):
    @dataclass(frozen=True)
    class Faint(OneSine):
        def draw(self, params, random):
            return 1e-3 * super().draw(params, random)

    dataset = generated(Faint(64, nu=0.1, frames=21), tmp_path)
    amplitudes = np.linalg.norm(dataset[0].fields[:, 0], axis=1)
    assert_allclose(amplitudes / amplitudes[0], np.exp(-0.1 / np.pi * 4 * np.pi**2 * dataset[0].times), rtol=1e-3)
    assert list(dataset.manifest.splits) == ["train", "val", "id"]


def test_pdebench_diffusion_reaction_matches_an_adaptive_integrator(tmp_path):
    trajectory = generated(PdebenchDiffusionReaction(32, frames=21), tmp_path)[0]

    def tendency(_, state):
        u, v = state
        lap_u, lap_v = [ndimage.laplace(field, mode="nearest") * 16**2 for field in state]
        return [1e-3 * lap_u + u - u**3 - 5e-3 - v, 5e-3 * lap_v + u - v]

    assert trajectory.times[-1] == pytest.approx(1) and trajectory.fields[0].std() == pytest.approx(1, abs=0.05)
    assert relative_error(trajectory.fields, integrated(tendency, trajectory.fields[0], trajectory.times)) < 1e-4


@pytest.mark.parametrize(("nu", "name"), [(1e-3, "1e-3"), (1e-4, "1e-4"), (1e-5, "1e-5"), (2.5e-3, "2p5e-3")])
def test_a_fixed_viscosity_gives_the_forced_shear_flows_closed_form(tmp_path, nu, name):
    @dataclass(frozen=True)
    class Shear(FixedViscosity):
        def draw(self, params, random):
            x = np.arange(self.resolution * self.refinement) / (self.resolution * self.refinement)
            return 0.05 * np.sin(4 * np.pi * (x[:, None] + x))[None]

    dataset = generated(Shear(16, nu, frames=4, refinement=2), tmp_path)
    phase = 2 * np.pi * sum(dataset.description.domain.points())
    times = dataset[0].times[:, None, None]
    rate = 8 * np.pi**2 * nu
    forced = 0.1 * (np.sin(phase) + np.cos(phase)) * -np.expm1(-rate * times) / rate
    assert_allclose(dataset[0].fields[:, 0], forced + 0.05 * np.sin(2 * phase) * np.exp(-4 * rate * times), atol=5e-6)
    assert dataset.description.family == f"navier_stokes_{name}"


def test_darcy_converges_to_the_series_for_a_uniform_medium(tmp_path):
    class Uniform(Darcy):
        def draw(self, params, random):
            return np.full((1, self.resolution, self.resolution), 3.0)

    def error(size):
        dataset = generated(Uniform(size), tmp_path / str(size))
        odd = np.arange(1, 400, 2)
        sines = np.sin(np.pi * np.outer(dataset.description.domain.axes[0].points(), odd)) / odd
        return relative_error(
            dataset[0].fields[0, 0], sines @ (16 / np.pi**4 / (odd[:, None] ** 2 + odd**2)) @ sines.T / 3
        )

    assert error(32) < 3e-3 and error(32) == pytest.approx(error(16) / 4, rel=0.1)


def test_darcy_matches_a_sparse_solve_and_samples_one_medium_at_any_resolution(tmp_path):
    size = 12
    trajectory = generated(Darcy(size), tmp_path / "coarse")[0]
    a = trajectory.static[0].astype(float)
    matrix = sparse.lil_array((size**2, size**2))
    for i, j in np.ndindex(size, size):
        for k, m in ((i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)):
            inside = 0 <= k < size and 0 <= m < size
            conductance = size**2 * (2 / (1 / a[i, j] + 1 / a[k, m]) if inside else 2 * a[i, j])
            matrix[i * size + j, i * size + j] += conductance
            if inside:
                matrix[i * size + j, k * size + m] -= conductance
    assert_allclose(trajectory.fields.ravel(), spsolve(matrix.tocsr(), np.ones(size**2)), rtol=1e-6)
    assert set(a.ravel()) == {3, 12}
    assert (generated(Darcy(3 * size), tmp_path / "fine")[0].static[0, 1::3, 1::3] == a).all()


def test_the_pendulum_matches_an_adaptive_integrator(tmp_path):
    class Released(Pendulum):
        def draw(self, params, random):
            return np.array([1.5, 0.25])

    trajectory = generated(Released(), tmp_path)[-1]
    p = trajectory.params

    def tendency(time, state):
        torque = p["drive"] * np.cos(p["drive_frequency"] * time)
        return [state[1], torque - p["damping"] * state[1] - p["frequency"] ** 2 * np.sin(state[0])]

    assert p["frequency"] > 1 and trajectory.times[-1] == 25
    assert_allclose(
        trajectory.fields[:, 0], integrated(tendency, np.array([1.5, 0.25]), trajectory.times)[:, 0], atol=1e-5
    )
    assert_allclose(trajectory.forcing[:, 0], p["drive"] * np.cos(p["drive_frequency"] * trajectory.times), atol=1e-7)


def solved(family, start, **params):
    columns = {name: torch.tensor([value], dtype=torch.float64) for name, value in params.items()}
    return family.solve(torch.from_numpy(start)[None], columns)


def test_compressible_flow_converges_to_oblique_viscous_sound_and_shear_waves():
    """The linearised equations, for the wave vector 2π (1, 1, 1), in a fluid that drifts."""
    shear = 4e-3
    bulk = 8e-3
    drift = np.array([0.3, -0.1, 0.2])
    amplitude = 1e-3
    k = 2 * np.pi * np.ones(3)
    system = -1j * (k @ drift) * np.eye(5)
    system[0, 1:4], system[4, 1:4], system[1:4, 4] = -1j * k, -1j * k, -1j * k
    system[1:4, 1:4] -= shear * (k @ k) * np.eye(3) + (bulk + shear / 3) * np.outer(k, k)
    rest = np.array([1, *drift, 1 / GAMMA])
    wave = amplitude * np.array([0, 1.0, -0.5, 0.4, 0])

    def error(size):
        phase = np.exp(1j * np.tensordot(k, Compressible(size).description().domain.points(), 1))
        start = rest[:, None, None, None] + np.multiply.outer(wave, phase).real
        found = solved(Compressible(size, frames=11), start, shear_viscosity=shear, bulk_viscosity=bulk).fields[0, -1]
        exact = np.multiply.outer(linalg.expm(0.5 * system) @ wave, phase).real
        return relative_error(found.numpy() - rest[:, None, None, None], exact)

    coarse, fine = error(12), error(24)
    assert fine < 0.08 and fine < coarse / 3


def test_compressible_flow_at_mach_one_conserves_and_makes_entropy(tmp_path):
    for trajectory in generated(Compressible(8), tmp_path):
        density, *velocity, pressure = trajectory.fields.astype(float).swapaxes(0, 1)
        energy = pressure / (GAMMA - 1) + density * np.square(velocity).sum(0) / 2
        totals = np.mean([density, *(density * velocity), energy], axis=(2, 3, 4))
        assert_allclose(totals, np.broadcast_to([[1], [0], [0], [0], [0.9 + 0.5]], totals.shape), atol=2e-5)
        assert (np.diff((density * np.log(pressure / density**GAMMA)).mean((1, 2, 3))) > 0).all()


def test_a_plume_along_a_flat_plate_converges_to_the_drifting_gaussian():
    def error(resolution):
        family = AirfoilPlume(resolution, thickness=0.0)
        x, y = family.mesh.positions.T

        def gaussian(time):
            variance = 0.36 + 2 * 0.05 * time
            return 0.36 / variance * np.exp(-((x + 2.5 - time) ** 2 + y**2) / (2 * variance))

        found = solved(family, gaussian(0)[None], attack=0.0, diffusivity=0.05).fields[0, 20, 0].numpy()
        return relative_error(*(np.sqrt(family.mesh.area_shares()) * values for values in (found, gaussian(4))))

    coarse, fine = error(24), error(48)
    assert fine < 0.02 and fine < coarse / 3


def test_the_flow_round_the_airfoil_is_joukowskis_and_carries_all_the_tracer(tmp_path):
    dataset = generated(AirfoilPlume(48), tmp_path)
    trajectory = dataset[-1]
    mesh = dataset.description.domain
    z = mesh.positions @ [1, 1j]
    angle = np.radians(trajectory.params["attack"])
    away = (np.abs(z.imag) > 0.5) & (np.abs(z) < 4)
    circle = (z + np.sqrt(z - 2) * np.sqrt(z + 2))[away] / 2
    s = circle + 0.1
    slope = np.exp(-1j * angle) - 1.21 * np.exp(1j * angle) / s**2 + 2.2j * np.sin(angle) / s
    assert angle > 0.1 and relative_error(([1, -1j] @ trajectory.static)[away], slope / (1 - circle**-2)) < 0.01
    amounts = trajectory.fields[:, 0] @ mesh.area_shares()
    assert_allclose(amounts[:18], amounts[0], rtol=5e-3)
    assert (trajectory.fields[:, 0] @ (mesh.area_shares() * z.real) / amounts)[[0, -1]].tolist() == pytest.approx(
        [-2.7, 2.2], abs=0.8
    )
