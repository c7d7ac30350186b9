"""The damped, driven pendulum: θ'' + damping θ' + frequency² sin θ = drive cos(drive_frequency t)."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from data_tools.geometry.domain import Grid
from data_tools.solvers.family import GIVEN_FRAMES, BatchParams, Family, Params, Range, Solution
from data_tools.solvers.numerics import record, runge_kutta
from data_tools.trajectory import Description

DT = 0.5
FRAMES = 51
STEPS_PER_FRAME = 10
LARGEST_START = (math.pi / 12, 1.0)  # the angle, and its rate


@dataclass(frozen=True)
class Pendulum(Family):
    """A time series with no space: a pendulum's angle under a periodic torque."""

    ranges: ClassVar = {
        "damping": Range([(0.1, 0.2)], [(0.2, 0.3)]),
        "frequency": Range([(0.5, 1.0)], [(1.0, 1.5)]),
        "drive_frequency": Range([(0.3, 0.6)], [(0.6, 0.9)]),
        "drive": Range([(0.1, 0.2)], [(0.2, 0.3)]),
    }

    def description(self) -> Description:
        """The angle, with the torque as its forcing."""
        return Description("pendulum", Grid(()), ("angle",), DT, GIVEN_FRAMES, tuple(self.ranges), forcing=("torque",))

    def draw(self, params: Params, random: np.random.Generator) -> np.ndarray:
        """(2,): the initial angle and its rate."""
        return random.random(2) * LARGEST_START

    def solve(self, drawn: Tensor, params: BatchParams) -> Solution:
        """Integrate by Runge-Kutta, with time as a third component of the state."""

        def torque(time: Tensor) -> Tensor:
            return params["drive"] * torch.cos(params["drive_frequency"] * time)

        def tendency(state: Tensor) -> Tensor:
            angle, rate, time = state.unbind(1)
            acceleration = torque(time) - params["damping"] * rate - params["frequency"] ** 2 * angle.sin()
            return torch.stack([rate, acceleration, torch.ones_like(time)], dim=1)

        start = functional.pad(drawn, (0, 1))
        step = runge_kutta(tendency, DT / STEPS_PER_FRAME)
        states = record(start, step, frames=FRAMES, substeps=STEPS_PER_FRAME)
        return Solution(states[..., :1], forcing=torque(states[..., 2].T).T[..., None])
