"""Compressible Navier-Stokes for an ideal gas in the periodic unit cube, from a random flow at Mach 1."""

import functools
import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from data_tools.geometry.domain import Axis, Grid
from data_tools.geometry.waves import positions_of, wave_table
from data_tools.solvers.family import GIVEN_FRAMES, BatchParams, Family, Params, Range, Solution
from data_tools.solvers.numerics import heun, outflow, pad_periodic, record
from data_tools.trajectory import Description

DT = 0.05
GAMMA = 5 / 3
FIELDS = ("density", "vx", "vy", "vz", "pressure")
HIGHEST_WAVE = 2
MACH = 1.0
SUMMED_SPEEDS = 12.0  # a bound on the three axes' fastest waves together, with room to spare
SYMMETRIES = (
    *(f"{a}={a}+s" for a in "xyz"),
    *(f"{a}=-{a}, v{a}=-v{a}" for a in "xyz"),
    *(f"{a}={b}, {b}={a}, v{a}=v{b}, v{b}=v{a}" for a, b in ("xy", "yz", "xz")),
)
_VISCOSITIES = Range([(1e-5, 1e-3)], [(5e-6, 8e-6), (1.2e-3, 2e-3)])


@dataclass(frozen=True)
class Compressible(Family):
    """A decaying three-dimensional flow of a gas, at a range of shear and bulk viscosities."""

    resolution: int = 32
    frames: int = 21

    ranges: ClassVar = {"shear_viscosity": _VISCOSITIES, "bulk_viscosity": _VISCOSITIES}
    least_settings: ClassVar = {"frames": GIVEN_FRAMES + 1}

    def description(self) -> Description:
        """Density, velocity and pressure at the cell centres of a periodic cube."""
        domain = Grid(tuple(Axis(name, self.resolution, origin=0.5 / self.resolution) for name in "xyz"))
        parameters = tuple(self.ranges)
        return Description("compressible_3d", domain, FIELDS, DT, GIVEN_FRAMES, parameters, symmetries=SYMMETRIES)

    def draw(self, params: Params, random: np.random.Generator) -> np.ndarray:
        """(5, x, y, z): a uniform gas with a speed of sound of one, in long waves of r.m.s. speed MACH."""
        modes = np.arange(-HIGHEST_WAVE, HIGHEST_WAVE + 1)
        squares = functools.reduce(np.add.outer, [modes**2] * 3)
        real, imaginary = random.standard_normal((2, 3, *squares.shape)) * (squares > 0) / np.maximum(squares, 1)
        waves = wave_table(positions_of(self.resolution, is_periodic=False), modes, unit=2 * np.pi)
        velocity = np.einsum("cijk,xi,yj,zk->cxyz", real + 1j * imaginary, waves, waves, waves, optimize=True).real
        velocity *= MACH / np.sqrt(3 * np.mean(velocity**2))
        uniform = np.ones_like(velocity[:1])
        return np.concatenate([uniform, velocity, uniform / GAMMA])

    def solve(self, drawn: Tensor, params: BatchParams) -> Solution:
        """Integrate the conserved quantities by finite volumes and Heun's method."""
        size = self.resolution
        steps = math.ceil(DT * size * SUMMED_SPEEDS)
        shear, bulk = (params[name].float().view(-1, 1, 1, 1, 1) for name in self.ranges)

        def euler(conserved: Tensor) -> Tensor:
            state = _primitive(conserved)
            net = [outflow(pad_periodic(state, 2 + a), 2 + a, functools.partial(_physics, axis=a)) for a in range(3)]
            return conserved + DT / steps * size * (size * _friction(state[:, 1:4], shear, bulk) - sum(net))

        start = _conserved(drawn.float())
        return Solution(record(start, heun(euler), frames=self.frames, substeps=steps, observe=_primitive))


def _conserved(state: Tensor) -> Tensor:
    """From density, velocity and pressure to density, momentum and energy."""
    density, velocity, pressure = state.split([1, 3, 1], dim=1)
    momentum = density * velocity
    return torch.cat([density, momentum, pressure / (GAMMA - 1) + (momentum * velocity).sum(1, keepdim=True) / 2], 1)


def _primitive(conserved: Tensor) -> Tensor:
    """From density, momentum and energy to density, velocity and pressure."""
    density, momentum, energy = conserved.split([1, 3, 1], dim=1)
    velocity = momentum / density
    return torch.cat([density, velocity, (GAMMA - 1) * (energy - (momentum * velocity).sum(1, keepdim=True) / 2)], 1)


def _physics(side: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """From density, velocity and pressure to the conserved quantities, their flux and the fastest wave's speed."""
    density, velocity, pressure = side.split([1, 3, 1], dim=1)
    speed = velocity[:, axis, None]
    conserved = _conserved(side)
    flux = conserved * speed
    flux[:, 1 + axis, None] += pressure
    flux[:, 4:] += pressure * speed
    return conserved, flux, speed.abs() + (GAMMA * pressure / density).sqrt()


def _friction(velocity: Tensor, shear: Tensor, bulk: Tensor) -> Tensor:
    """The divergence of the viscous stress and of its work, on cells of side one. Stresses are taken on the faces."""
    centred = [(velocity.roll(-1, 2 + axis) - velocity.roll(1, 2 + axis)) / 2 for axis in range(3)]
    net = velocity.new_zeros(len(velocity), 4, *velocity.shape[2:])
    for axis, dim in enumerate((2, 3, 4)):
        ahead = velocity.roll(-1, dim)
        slopes = [ahead - velocity if a == axis else (d + d.roll(-1, dim)) / 2 for a, d in enumerate(centred)]
        stress = shear * (slopes[axis] + torch.stack([slope[:, axis] for slope in slopes], dim=1))
        stress[:, axis, None] += (bulk - 2 * shear / 3) * sum(slope[:, a, None] for a, slope in enumerate(slopes))
        flux = torch.cat([stress, (stress * (velocity + ahead)).sum(1, keepdim=True) / 2], dim=1)
        net += flux - flux.roll(1, dim)
    return functional.pad(net, (0, 0, 0, 0, 0, 0, 1, 0))
