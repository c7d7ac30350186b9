"""A radial dam break over a flat bed with open edges, by second-order finite volumes."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from data_tools.geometry.domain import Axis, Grid
from data_tools.solvers.family import GIVEN_FRAMES, BatchParams, Environment, Family, Params, Range, Solution
from data_tools.solvers.numerics import GHOSTS, heun, outflow, record
from data_tools.trajectory import Description

SIDE = 5.0
DT = 0.05
FRAMES = 21
GRAVITY = 1.0
INNER_DEPTH, OUTER_DEPTH = 2.0, 1.0
FASTEST_WAVE = 1.7
COURANT = 0.4


@dataclass(frozen=True)
class ShallowWater(Family):
    """A round column of water that collapses, at a range of radii."""

    refinement: int = 2  # solved on a grid this much finer than the stored one

    ranges: ClassVar = {"radius": Range([(0.3, 0.63)], [(0.63, 0.7)])}
    least_settings: ClassVar = {"refinement": 1}

    def description(self) -> Description:
        """The depth alone, on a square with open edges."""
        domain = Grid(tuple(Axis(name, self.resolution, SIDE, "open", -SIDE / 2) for name in "xy"))
        return Description("shallow_water", domain, ("depth",), DT, GIVEN_FRAMES, ("radius",))

    def parameters(self, environment: Environment, shared: Generator, own: Generator) -> dict[str, float]:
        """Draw a radius. It fixes the whole trajectory, so an environment is a band of radii, not one."""
        low, high, place, count = environment.interval(self.ranges["radius"])
        return {"radius": low + (high - low) * (place + own.random()) / count}

    def draw(self, params: Params, random: Generator) -> np.ndarray:
        """The initial depth, (1, x, y), averaged over the finer grid's cells. Nothing in it is random."""
        size = self.resolution * self.refinement
        subcells = 4
        axis = Axis("x", size * subcells, SIDE, "open", -SIDE / 2)
        distance = np.hypot(axis.points()[:, None], axis.points())
        inside = np.clip(0.5 + (params["radius"] - distance) / axis.spacing, 0, 1)
        share = inside.reshape(size, subcells, size, subcells).mean(axis=(1, 3))
        return (OUTER_DEPTH + (INNER_DEPTH - OUTER_DEPTH) * share)[None]

    def solve(self, drawn: Tensor, params: BatchParams) -> Solution:
        """Integrate from rest on the finer grid, and average the depth over the stored cells."""
        spacing = SIDE / drawn.shape[-1]
        steps = math.ceil(DT * FASTEST_WAVE / (COURANT * spacing))
        ratio = DT / steps / spacing

        def euler(state: Tensor) -> Tensor:
            return state - ratio * (_outflow(state, axis=0) + _outflow(state, axis=1))

        def observe(state: Tensor) -> Tensor:
            return functional.avg_pool2d(state[:, :1], self.refinement)

        at_rest = torch.cat([drawn, torch.zeros_like(drawn), torch.zeros_like(drawn)], dim=1).float()
        return Solution(record(at_rest, heun(euler), frames=FRAMES, substeps=steps, observe=observe))


def _outflow(state: Tensor, axis: int) -> Tensor:
    """The net flux out of each cell along one axis. state: (batch, [h, hu, hv], x, y)"""

    def physics(side: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        depth = side[:, :1]
        velocity = side[:, 1 + axis, None] / depth
        flux = side * velocity
        flux[:, 1 + axis, None] += GRAVITY / 2 * depth**2
        return side, flux, velocity.abs() + (GRAVITY * depth).sqrt()

    padded = functional.pad(state, (GHOSTS, GHOSTS, 0, 0) if axis else (0, 0, GHOSTS, GHOSTS), mode="replicate")
    return outflow(padded, 2 + axis, physics)
