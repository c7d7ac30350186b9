from dataclasses import dataclass

import numpy as np
import pytest
import torch

from data_tools.solvers.spherical_shallow_water import GRAVITY, RADIUS, SphericalShallowWater
from tests.support.data import generated


def test_solid_body_rotation_is_williamsons_steady_state(tmp_path):
    wind = 40.0

    @dataclass(frozen=True)
    class SolidBody(SphericalShallowWater):
        def draw(self, params, random):
            harmonics = np.zeros((3, self.degrees, self.degrees, 2))
            harmonics[2, 1, 0, 0] = -wind * RADIUS * np.sqrt(4 * np.pi / 3)
            return harmonics

    dataset = generated(SolidBody(18), tmp_path)
    sine = np.cos(dataset.description.domain.colatitudes())[:, None]
    for trajectory in dataset:
        height = -(RADIUS * trajectory.params["rotation"] * wind + wind**2 / 2) * (sine**2 - 1 / 3) / GRAVITY
        assert np.abs(trajectory.fields[:, 0] - height).max() < 0.01  # of some 2,000 metres
        assert np.abs(trajectory.fields[:, 1] - 2 * wind / RADIUS * sine).max() < 1e-5 * wind / RADIUS


def test_it_follows_torch_harmonics_own_solver_and_keeps_its_mass(tmp_path):
    examples = pytest.importorskip("torch_harmonics.examples")
    dataset = generated(SphericalShallowWater(12), tmp_path)
    trajectory = dataset[-1]
    small_steps = 240
    depth = trajectory.params["depth"]
    dt = dataset.description.dt / small_steps
    rotation = trajectory.params["rotation"]
    solver = examples.ShallowWaterSolver(12, 24, dt, 8, 8, "legendre-gauss", omega=rotation, havg=depth)
    frames = torch.from_numpy(trajectory.fields).double()
    start = torch.cat([GRAVITY * (depth + frames[0, :1]), frames[0, 1:]])
    expected = solver.spec2grid(solver.timestep(solver.grid2spec(start), 3 * small_steps))
    expected[0] = expected[0] / GRAVITY - depth
    change = (frames[3] - frames[0]).flatten(1).norm(dim=1)
    assert ((frames[3] - expected).flatten(1).norm(dim=1) < 0.01 * change).all()
    assert np.abs((trajectory.fields[:, 0] * dataset.description.domain.area_shares()).sum((1, 2))).max() < 1e-3
