"""Burgers' equation: u_t = −u·∇u + ν Δu on a periodic square, and PDEBench's u_t + (u² / 2)_x = ν/π u_xx on a line."""

import functools
import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from torch import Tensor
from torch.nn import functional

from data_tools.geometry.domain import Axis, Grid
from data_tools.geometry.waves import positions_of, wave_table
from data_tools.solvers.family import GIVEN_FRAMES, BatchParams, Family, Params, Range, Solution
from data_tools.solvers.numerics import Torus, heun, outflow, pad_periodic, record
from data_tools.trajectory import Description

SIDE = 4.0
DT = 0.05
FRAMES = 21
INITIAL_MODES = 4
DRIFT = 0.5
SYMMETRIES = ("x=x+s", "y=y+s", "x=-x, u=-u", "y=-y, v=-v", "x=y, y=x, u=v, v=u")
DT_1D = 0.01
WAVES = 2
HIGHEST_WAVE = 4
COURANT = 0.45


@dataclass(frozen=True)
class Burgers(Family):
    """A two-dimensional velocity that steepens into fronts, at a range of viscosities."""

    refinement: int = 3  # solved on a grid this much finer than the stored one

    ranges: ClassVar = {"nu": Range([(5e-3, 5e-2)], [(2.5e-3, 4e-3), (6e-2, 1e-1)])}
    least_settings: ClassVar = {"refinement": 2}

    def description(self) -> Description:
        """The velocity (u, v) on a periodic square."""
        domain = Grid(tuple(Axis(name, self.resolution, SIDE) for name in "xy"))
        return Description("burgers", domain, ("u", "v"), DT, GIVEN_FRAMES, ("nu",), symmetries=SYMMETRIES)

    def draw(self, params: Params, random: np.random.Generator) -> np.ndarray:
        """(2, x, y) on the finer grid: long random waves, and a uniform drift."""
        modes = np.arange(-INITIAL_MODES, INITIAL_MODES + 1)
        cosines, sines = random.standard_normal((2, 2, len(modes), len(modes)))

        def waves(size: int) -> np.ndarray:
            along_axis = wave_table(positions_of(size, is_periodic=True), modes, unit=2 * np.pi)
            return (along_axis @ (cosines - 1j * sines) @ along_axis.T).real

        # The peak is found on one fixed grid, so that every resolution starts from the same function.
        peak = np.abs(waves(64)).max(axis=(1, 2), keepdims=True)
        return waves(self.resolution * self.refinement) / peak + random.uniform(-DRIFT, DRIFT, (2, 1, 1))

    def solve(self, drawn: Tensor, params: BatchParams) -> Solution:
        """Integrate pseudo-spectrally on the finer grid, and keep every `refinement`-th point."""
        size = self.resolution * self.refinement
        torus = Torus(drawn.float(), SIDE)
        d_dx, d_dy = 1j * torus.wavevector

        def tendency(spectrum: Tensor) -> Tensor:
            u, v = torus.values(spectrum).split(1, dim=1)
            return -torus.spectrum((u * torus.values(d_dx * spectrum)).addcmul_(v, torus.values(d_dy * spectrum)))

        # Fronts can be thinner than a cell, and would ring without the subgrid viscosity.
        viscosity = params["nu"].float().view(-1, 1, 1, 1) + torus.subgrid_viscosity(speed=0.5)
        decay_rate = viscosity * torus.squared_wavenumber
        fastest = 2 * (1 + DRIFT) * 2 * math.pi / SIDE * size / 3
        steps = math.ceil(DT * fastest / 2.5)
        fields = torus.integrate(decay_rate, tendency, dt=DT, frames=FRAMES, substeps=steps, stride=self.refinement)
        return Solution(fields)


@dataclass(frozen=True)
class Burgers1d(Family):
    """Sine waves on a line that steepen into shocks, at one viscosity."""

    nu: float = 1e-3
    frames: int = 201
    refinement: int = 2  # solved on a grid this much finer than the stored one
    least_settings: ClassVar = {"refinement": 1, "nu": 0, "frames": 2}

    def description(self) -> Description:
        """The field u at the cell centres, of which one frame is given."""
        domain = Grid((Axis("x", self.resolution, origin=0.5 / self.resolution),))
        return Description("burgers_1d", domain, ("u",), DT_1D, 1, symmetries=("x=x+s", "x=-x, u=-u"))

    def draw(self, params: Params, random: np.random.Generator) -> np.ndarray:
        """(1, x) on the finer grid: a sum of sines with random wavenumbers, amplitudes and phases."""
        size = self.resolution * self.refinement
        numbers = random.integers(1, HIGHEST_WAVE + 1, WAVES)
        amplitudes, turns = random.random((2, WAVES))
        waves = np.sin(2 * np.pi * (np.outer((np.arange(size) + 0.5) / size, numbers) + turns))
        return (waves @ amplitudes)[None]

    def solve(self, drawn: Tensor, params: BatchParams) -> Solution:
        """Integrate by finite volumes on the finer grid, and average over the stored cells."""
        size = drawn.shape[-1]
        diffusivity = self.nu / math.pi
        steps = math.ceil(DT_1D * (WAVES * size + diffusivity * size**2) / COURANT)

        def euler(u: Tensor) -> Tensor:
            padded = pad_periodic(u, -1)
            advection = outflow(padded, -1, lambda side: (side, side * side / 2, side.abs()))
            return u + DT_1D / steps * size * (diffusivity * size * padded[..., 1:-1].diff(2) - advection)

        observe = functools.partial(functional.avg_pool1d, kernel_size=self.refinement)
        return Solution(record(drawn.float(), heun(euler), frames=self.frames, substeps=steps, observe=observe))
