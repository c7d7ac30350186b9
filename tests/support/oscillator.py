"""A surrogate whose long runs are known exactly: each point circles at a `speed`, and is drawn to a `radius`."""

import numpy as np
import torch

import opmix
from framework.inference.quantities import add_readout
from framework.models.settings import FamilySpec
from framework.saving.starts import add_starts
from tests.support.models import model_settings, save

GRID = opmix.Grid([opmix.Axis("y", 8, 2.0, "wall"), opmix.Axis("x", 16, 4.0, "inflow:outflow")])
DT = 0.5


class Oscillator(opmix.Forecaster):
    """a + ib turns by speed × DT in a frame, and the logarithm of its size goes a `pull` of the way to the radius."""

    def __init__(self, settings, families, pull=0.2):
        super().__init__(settings, families)
        self.pull = pull
        self.unused = torch.nn.Linear(1, 1)

    def next_frame(self, problem, frames, step, context):
        radius, speed = (problem.params * problem.view.typical_params).T
        state = torch.complex(*problem.view.fields.restore(frames[-1]).unbind(-1))
        state = state * torch.polar((radius / state.abs().clamp_min(1e-12)) ** self.pull, speed * DT)
        return problem.view.fields(torch.view_as_real(state))


def block(row, column, size=2):
    solid = np.zeros(GRID.shape, bool)
    solid[row : row + size, column : column + size] = True
    return solid


def write_oscillations(folder, has_solid=True):
    """Radii of 1 to 2, and speeds of 0.5 to 1. With a solid there is a quantity too: lift = 3 + 2a."""
    trajectories = []
    for number, (radius, speed) in enumerate([(1, 0.5), (2, 1), (1, 1), (2, 0.5), (1.5, 0.75), (1.2, 0.6)]):
        state = radius * np.exp(1j * (speed * DT * np.arange(12) + number))
        fields = np.stack([state.real, state.imag], 1)[..., None, None] + np.zeros(GRID.shape)
        extras = {"solid": block(2 + number % 3, 3 + number), "quantities": 3 + 2 * state.real[:, None]}
        trajectories.append(opmix.Trajectory(fields, {"radius": radius, "speed": speed}, **extras if has_solid else {}))
    names = {"fields": ["a", "b"], "parameters": ["radius", "speed"]}
    names |= {"solid": True, "quantities": ["lift"]} if has_solid else {}
    opmix.write_dataset(folder, {"train": trajectories}, family="rings", domain=GRID, dt=DT, given_frames=2, **names)
    return opmix.open_dataset(folder, "train")


def save_oscillator(folder, train, pull=0.2):
    settings = model_settings(forecaster={"_target_": f"{__name__}.Oscillator", "pull": pull})
    save(Oscillator(settings, [FamilySpec.of(train.manifest, "sum")]), folder)
    add_readout(folder, train)
    add_starts(folder, train)
    return folder
