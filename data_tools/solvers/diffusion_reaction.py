"""FitzHugh-Nagumo between zero-flux walls: u_t = Du Δu + u − u³ − k − v, v_t = Dv Δv + u − v."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from data_tools.geometry.domain import Axis, Grid
from data_tools.solvers.family import GIVEN_FRAMES, SQUARE, BatchParams, Family, Params, Range, Solution
from data_tools.solvers.numerics import record, runge_kutta
from data_tools.trajectory import Description

SIDE = 2.0
DT = 1.0
BLOCKS = 6
BLOCK_SIDE = 6 / 64
PDEBENCH_DT = 0.05
PDEBENCH_COEFFICIENTS = {"Du": 1e-3, "Dv": 5e-3, "k": 5e-3}


@dataclass(frozen=True)
class DiffusionReaction(Family):
    """Patterns of an activator u and an inhibitor v that grow from a few square blocks."""

    frames: int = 21

    ranges: ClassVar = {
        "Du": Range([(1e-3, 2e-3)], [(2e-3, 3e-3)]),
        "Dv": Range([(5e-3, 1e-2)], [(1e-2, 1.5e-2)]),
        "k": Range([(5e-3, 1e-2)], [(1e-2, 1.5e-2)]),
    }
    least_settings: ClassVar = {"frames": GIVEN_FRAMES + 1}

    def description(self) -> Description:
        """The fields u and v on a square with zero-flux walls."""
        domain = Grid(tuple(Axis(name, self.resolution, SIDE, "zero_flux") for name in "xy"))
        parameters = tuple(self.ranges)
        return Description("diffusion_reaction", domain, ("u", "v"), DT, GIVEN_FRAMES, parameters, symmetries=SQUARE)

    def draw(self, params: Params, random: np.random.Generator) -> np.ndarray:
        """(2, x, y): a uniform state, but for BLOCKS squares at random places."""
        u = np.full((self.resolution, self.resolution), 0.95)
        cells = round(BLOCK_SIDE * self.resolution)
        for x, y in random.integers(self.resolution - cells + 1, size=(BLOCKS, 2)):
            u[x : x + cells, y : y + cells] = 0
        return np.stack([u, 1 - u])

    def solve(self, drawn: Tensor, params: BatchParams) -> Solution:
        """Integrate with a step that is stable for the largest diffusivity of any split."""
        return Solution(react(drawn, params, DT, self.frames, self.ranges["Dv"].outside[-1][1]))


def react(start: Tensor, params: BatchParams, dt: float, frames: int, max_dv: float, min_steps: int = 20) -> Tensor:
    """Solve by finite differences and Runge-Kutta, from (batch, 2, x, y) to (batch, frames, 2, x, y).

    The step follows from `max_dv`, a bound on Dv, so that it does not depend on the batch.
    """
    size = start.shape[-1]
    spacing = SIDE / size
    diffusivity = torch.stack([params["Du"], params["Dv"]], dim=1)[..., None, None].float() / spacing**2
    k = params["k"][:, None, None].float()
    across_faces = torch.eye(size, device=start.device).diff(dim=0)
    second_difference = -across_faces.T @ across_faces

    def tendency(state: Tensor) -> Tensor:
        u, v = state.unbind(1)
        excess = u - v
        reaction = torch.stack([excess - u**3 - k, excess], dim=1)
        return reaction.addcmul_(diffusivity, second_difference @ state + state @ second_difference)

    steps = max(min_steps, math.ceil(dt * 8 * max_dv / spacing**2 / 2))
    step = runge_kutta(tendency, dt / steps)
    return record(start.float(), step, frames=frames, substeps=steps)


@dataclass(frozen=True)
class PdebenchDiffusionReaction(Family):
    """The system as PDEBench poses it: patterns that grow from white noise, with fixed coefficients."""

    frames: int = 101
    least_settings: ClassVar = {"frames": 2}

    def description(self) -> Description:
        """The fields u and v on [−1, 1]², of which one frame is given."""
        domain = Grid(tuple(Axis(name, self.resolution, SIDE, "zero_flux", -SIDE / 2) for name in "xy"))
        return Description("pdebench_diffusion_reaction", domain, ("u", "v"), PDEBENCH_DT, 1, symmetries=SQUARE)

    def draw(self, params: Params, random: np.random.Generator) -> np.ndarray:
        """(2, x, y): standard normal noise."""
        return random.standard_normal((2, self.resolution, self.resolution))

    def solve(self, drawn: Tensor, params: BatchParams) -> Solution:
        """Integrate as DiffusionReaction does, with the fixed coefficients."""
        coefficients = {name: drawn.new_full((len(drawn),), value) for name, value in PDEBENCH_COEFFICIENTS.items()}
        return Solution(react(drawn, coefficients, PDEBENCH_DT, self.frames, PDEBENCH_COEFFICIENTS["Dv"], min_steps=6))
