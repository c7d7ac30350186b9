"""Forced incompressible flow on the unit torus, in vorticity form: ω_t = −u·∇ω + ν Δω + f."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from data_tools.geometry.domain import Axis, Grid
from data_tools.solvers.family import GIVEN_FRAMES, BatchParams, Environment, Family, Params, Range, Solution
from data_tools.solvers.numerics import Torus
from data_tools.trajectory import Description

DT = 50 / 30
PAPER_RESOLUTION = 64
STEP_PER_SPACING = 1.28  # 0.02 at 64×64; twice that diverges


@dataclass(frozen=True)
class NavierStokes(Family):
    """Forced two-dimensional flow, with a viscosity for each environment."""

    frames: int = 31
    # A factor on the start. The iMOOE paper's generator has 1/√2, since it keeps the real part of complex noise.
    amplitude: float = 1.0

    ranges: ClassVar = {"nu": Range([(1e-5, 1e-3)], [(5e-6, 8e-6), (1.2e-3, 2e-3)])}
    least_settings: ClassVar = {"frames": GIVEN_FRAMES + 1}

    def description(self) -> Description:
        """The vorticity on the unit torus."""
        domain = Grid(tuple(Axis(name, self.resolution) for name in "xy"))
        symmetries = forced_symmetries(self.resolution)
        return Description("navier_stokes", domain, ("vorticity",), DT, GIVEN_FRAMES, ("nu",), symmetries=symmetries)

    def parameters(self, environment: Environment, shared: Generator, own: Generator) -> dict[str, float]:
        """The environment's viscosity. The environments' values are evenly spaced, not drawn."""
        low, high, place, count = environment.interval(self.ranges["nu"])
        return {"nu": float(np.linspace(low, high, count)[place])}

    def draw(self, params: Params, random: Generator) -> np.ndarray:
        """(1, x, y): a random vorticity."""
        return self.amplitude * random_vorticity(self.resolution, random)

    def solve(self, drawn: Tensor, params: BatchParams) -> Solution:
        """Integrate pseudo-spectrally on the stored grid."""
        return Solution(integrate_vorticity(drawn, params["nu"], DT, self.frames))


def forced_symmetries(size: int) -> tuple[str, ...]:
    """The symmetries of the torus that keep the forcing, and whose shifts are whole cells."""
    by_divisor = {1: "x=x+s, y=y-s", 2: "x=y+0.5, y=x, vorticity=-vorticity", 4: "x=-x+0.25, y=-y"}
    return tuple(symmetry for divisor, symmetry in by_divisor.items() if size % divisor == 0)


def random_vorticity(size: int, random: Generator) -> np.ndarray:
    """(1, size, size): a periodic Gaussian field of zero mean, with covariance ∝ (−Δ + 49)^−2.5."""
    modes = np.fft.fftfreq(size, 1 / size)
    amplitude = math.sqrt(2) * 7**1.5 * (4 * np.pi**2 * (modes[:, None] ** 2 + modes**2) + 49) ** -1.25
    amplitude[0, 0] = 0
    return np.fft.ifft2(size * amplitude * np.fft.fft2(random.standard_normal((size, size)))).real[None]


def integrate_vorticity(start: Tensor, nu: Tensor, dt: float, frames: int, stride: int = 1) -> Tensor:
    """Solve from a vorticity (batch, 1, x, y) to (batch, frames, 1, x, y), keeping every `stride`-th point."""
    size = start.shape[-1]
    torus = Torus(start.float(), 1.0)
    phase = 2 * math.pi * torch.arange(size, device=start.device) / size
    forcing = torus.spectrum(0.1 * (torch.sin(phase[:, None] + phase) + torch.cos(phase[:, None] + phase)))
    d_dx, d_dy = 1j * torus.wavevector
    to_velocity = torch.stack([d_dy, -d_dx]) / torus.squared_wavenumber.clamp_min(1)
    # In two dimensions u·∇ω = (∂xx − ∂yy)(uv) + ∂xy(v² − u²), which needs four transforms and not five.
    advection = torch.stack([d_dx * d_dx - d_dy * d_dy, d_dx * d_dy])

    def tendency(vorticity: Tensor) -> Tensor:
        u, v = torus.values(to_velocity * vorticity).unbind(1)
        shear, strain = (advection * torus.spectrum(torch.stack([u * v, v * v - u * u], dim=1))).split(1, dim=1)
        return forcing - shear - strain

    steps = math.ceil(dt * size / STEP_PER_SPACING)
    viscosity = nu.float().view(-1, 1, 1, 1)
    if size < PAPER_RESOLUTION:  # or the cascade piles up at the cut-off, and ends as noise
        viscosity = viscosity + torus.subgrid_viscosity(speed=0.025)
    decay_rate = viscosity * torus.squared_wavenumber
    return torus.integrate(decay_rate, tendency, dt=dt, frames=frames, substeps=steps, stride=stride)


@dataclass(frozen=True)
class FixedViscosity(Family):
    """The FNO and HO-FNO papers' flow: one viscosity, after which it is named, as in navier_stokes_1e-4."""

    nu: float = 1e-3
    frames: int = 51
    refinement: int = 4  # solved on a grid this much finer than the stored one
    least_settings: ClassVar = {"refinement": 1, "nu": 0, "frames": 2}

    def description(self) -> Description:
        """The vorticity on the unit torus, of which one frame is given."""
        name = "navier_stokes_" + np.format_float_scientific(self.nu, trim="-", exp_digits=1).replace(".", "p")
        domain = Grid(tuple(Axis(axis, self.resolution) for axis in "xy"))
        return Description(name, domain, ("vorticity",), 1.0, 1, symmetries=forced_symmetries(self.resolution))

    def draw(self, params: Params, random: np.random.Generator) -> np.ndarray:
        """(1, x, y): a random vorticity on the finer grid."""
        return random_vorticity(self.resolution * self.refinement, random)

    def solve(self, drawn: Tensor, params: BatchParams) -> Solution:
        """Integrate on the finer grid, and keep every `refinement`-th point."""
        return Solution(integrate_vorticity(drawn, drawn.new_full((1,), self.nu), 1.0, self.frames, self.refinement))
