"""Named equations that are left out of pretraining, to judge it by. They share no code with the corpus."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from data_tools.geometry.domain import Axis, Grid
from data_tools.solvers.family import GIVEN_FRAMES, BatchParams, Family, Params, Range, Solution
from data_tools.solvers.numerics import Step, Torus, record, runge_kutta
from data_tools.trajectory import Description

DRAG = 0.1
FORCED_WAVENUMBER = 4


@dataclass(frozen=True)
class NamedEquation(Family):
    """An equation on a line or a square. It is solved on `points` points a side, which are more than are stored."""

    frames: int = 21

    name: ClassVar[str]
    fields: ClassVar[tuple[str, ...]] = ("u",)
    dimensions: ClassVar[int]
    length: ClassVar[float]
    boundary: ClassVar[str] = "periodic"
    dt: ClassVar[float]
    fewest_points: ClassVar[int]  # that resolve the solution
    least_settings: ClassVar = {"frames": GIVEN_FRAMES + 1}

    def description(self) -> Description:
        """The equation's fields, with the names of its `ranges` as parameters."""
        axes = tuple(Axis(name, self.resolution, self.length, self.boundary) for name in "xy"[: self.dimensions])
        return Description(self.name, Grid(axes), self.fields, self.dt, GIVEN_FRAMES, tuple(self.ranges))

    @property
    def refinement(self) -> int:
        """The solver's points for each stored one. Between walls it is odd, so that cell centres coincide."""
        needed = math.ceil(self.fewest_points / self.resolution)
        return needed if self.boundary == "periodic" else needed | 1

    @property
    def points(self) -> int:
        """The solver's points along a side."""
        return self.resolution * self.refinement

    def stored(self, values: Tensor) -> Tensor:
        """The values (…, *space) at the stored points."""
        first = 0 if self.boundary == "periodic" else self.refinement // 2
        kept = slice(first, None, self.refinement)
        return (values[..., kept] if self.dimensions == 1 else values[..., kept, kept]).clone()

    def positions(self) -> np.ndarray:
        """The solver's points, (axis, *space)."""
        line = Axis("x", self.points, self.length, self.boundary).points()
        return np.stack(np.meshgrid(*[line] * self.dimensions, indexing="ij"))

    def random_bumps(self, count: int, width: float, random: np.random.Generator) -> np.ndarray:
        """(*space): the highest of some Gaussians of height one. `width` is a share of the side."""
        centres = random.uniform(0.25, 0.75, (count, self.dimensions))
        distances = np.linalg.norm(np.moveaxis(self.positions(), 0, -1)[..., None, :] / self.length - centres, axis=-1)
        return np.exp(-((distances / (width * random.uniform(0.8, 1.2, count))) ** 2)).max(-1)


class RandomWaves(NamedTuple):
    """An initial state: a sum of so many `sines`, of up to `highest` waves a side."""

    amplitude: float  # about its root mean square
    sines: int
    highest: int


class PeriodicEquation(NamedEquation):
    """A named equation û_t = tendency(û) − decay_rate û, which is solved pseudo-spectrally."""

    start: ClassVar[RandomWaves]
    substeps: ClassVar[int]
    unseen_frames: ClassVar[int] = 0  # before the first stored one, in which the initial state is forgotten

    @abstractmethod
    def terms(self, torus: Torus, params: BatchParams) -> tuple[Tensor, Step]:
        """The decay rate and the tendency. Each parameter broadcasts over (batch, field, *space)."""

    def draw(self, params: Params, random: np.random.Generator) -> np.ndarray:
        """(1, *space): the random waves of `start`."""
        amplitude, count, highest = self.start
        numbers = random.integers(-highest, highest + 1, (count, self.dimensions))
        numbers[~numbers.any(1)] = 1
        phases = np.moveaxis(self.positions(), 0, -1) @ numbers.T / self.length + random.random(count)
        return amplitude * (np.sin(2 * np.pi * phases) @ random.uniform(0, math.sqrt(6 / count), count))[None]

    def solve(self, drawn: Tensor, params: BatchParams) -> Solution:
        """Integrate the `terms`."""
        torus = Torus(drawn, self.length)
        terms = self.terms(torus, {name: values.view(-1, 1, *[1] * self.dimensions) for name, values in params.items()})
        frames = self.unseen_frames + self.frames
        fields = torus.integrate(*terms, dt=self.dt, frames=frames, substeps=self.substeps, stride=self.refinement)
        return Solution(fields[:, self.unseen_frames :])


class KortewegDeVries(PeriodicEquation):
    """Long waves that break up into solitons: u_t + u u_x + β u_xxx = 0."""

    name = "korteweg_de_vries"
    dimensions = 1
    length = 64.0
    dt = 0.5
    fewest_points = 256
    substeps = 40
    unseen_frames = 16
    start = RandomWaves(amplitude=0.6, sines=8, highest=4)
    ranges: ClassVar = {"beta": Range([(0.7, 1.3)], [(0.5, 0.6), (1.5, 2.0)])}

    def terms(self, torus: Torus, params: BatchParams) -> tuple[Tensor, Step]:
        """Dispersion, and the advection of u by itself."""
        (k,) = torus.wavevector
        dispersion = -1j * params["beta"] * k**3
        return dispersion, lambda u: -0.5j * k * torus.spectrum(torus.values(u) ** 2)


class KuramotoSivashinsky(PeriodicEquation):
    """A chaotic flame front: u_t + u u_x + u_xx + ν u_xxxx = 0."""

    name = "kuramoto_sivashinsky"
    dimensions = 1
    length = 64.0
    dt = 1.0
    fewest_points = 128
    substeps = 20
    unseen_frames = 40
    start = RandomWaves(amplitude=0.5, sines=16, highest=8)
    ranges: ClassVar = {"nu": Range([(0.9, 1.1)], [(0.7, 0.8), (1.2, 1.4)])}

    def terms(self, torus: Torus, params: BatchParams) -> tuple[Tensor, Step]:
        """Long waves grow and short ones decay, and advection couples them."""
        (k,) = torus.wavevector
        decay_rate = params["nu"] * k**4 - k**2
        return decay_rate, lambda u: -0.5j * k * torus.spectrum(torus.values(u) ** 2)


class Wave(NamedEquation):
    """A plucked string with fixed ends: u_tt = c² u_xx. Its fields are the displacement and the velocity."""

    name = "wave"
    fields = ("displacement", "velocity")
    dimensions = 1
    length = 1.0
    boundary = "zero_value"
    dt = 0.04
    fewest_points = 128
    ranges: ClassVar = {"c": Range([(0.8, 1.2)], [(0.5, 0.7), (1.3, 1.6)])}

    def draw(self, params: Params, random: np.random.Generator) -> np.ndarray:
        """(1, x): the displacement at which the string is let go."""
        bumps = [random.uniform(-1, 1) * self.random_bumps(1, 0.07, random) for _ in range(3)]
        return np.sum(bumps, axis=0, keepdims=True)

    def solve(self, drawn: Tensor, params: BatchParams) -> Solution:
        """Sum the string's harmonics, which is exact."""
        k = math.pi / self.length * torch.arange(1, self.points).to(drawn)
        harmonics = torch.sin(k[:, None] * torch.from_numpy(self.positions()).to(drawn))
        amplitudes = drawn @ harmonics.T * 2 / self.points  # (batch, 1, harmonic)
        frequencies = params["c"].view(-1, 1, 1) * k
        phases = frequencies * self.dt * torch.arange(self.frames).to(drawn)[:, None]
        series = torch.stack([amplitudes * phases.cos(), -amplitudes * frequencies * phases.sin()], dim=2)
        return Solution(self.stored(series @ harmonics))


class AllenCahn(PeriodicEquation):
    """Two phases that separate: u_t = ε² Δu + u − u³."""

    name = "allen_cahn"
    dimensions = 2
    length = 1.0
    dt = 0.5
    fewest_points = 64
    substeps = 4
    start = RandomWaves(amplitude=0.3, sines=32, highest=4)
    ranges: ClassVar = {"epsilon": Range([(0.025, 0.035)], [(0.02, 0.023), (0.038, 0.045)])}

    def terms(self, torus: Torus, params: BatchParams) -> tuple[Tensor, Step]:
        """Diffusion and growth, and the cube that bounds them."""
        decay_rate = params["epsilon"] ** 2 * torus.squared_wavenumber - 1
        return decay_rate, lambda u: -torus.spectrum(torus.values(u) ** 3)


class SwiftHohenberg(PeriodicEquation):
    """Convection rolls that grow out of noise: u_t = r u − (1 + Δ)² u − u³."""

    name = "swift_hohenberg"
    dimensions = 2
    length = 8 * math.pi
    dt = 0.5
    fewest_points = 64
    substeps = 10
    start = RandomWaves(amplitude=0.2, sines=64, highest=6)
    ranges: ClassVar = {"r": Range([(0.4, 0.7)], [(0.25, 0.35), (0.8, 1.0)])}

    def terms(self, torus: Torus, params: BatchParams) -> tuple[Tensor, Step]:
        """Growth near the wavenumber one, and the cube that bounds it."""
        decay_rate = (1 - torus.squared_wavenumber) ** 2 - params["r"]
        return decay_rate, lambda u: -torus.spectrum(torus.values(u) ** 3)


class GrayScott(PeriodicEquation):
    """Spots that divide: u_t = 2D Δu − u v² + F (1 − u) and v_t = D Δv + u v² − (F + k) v."""

    name = "gray_scott"
    fields = ("u", "v")
    dimensions = 2
    length = 0.4
    dt = 20.0
    fewest_points = 64
    substeps = 10
    unseen_frames = 2
    ranges: ClassVar = {"feed": Range([(0.028, 0.04)], [(0.022, 0.026), (0.042, 0.046)])}
    diffusivity: ClassVar = 1e-5
    kill: ClassVar = 0.06

    def draw(self, params: Params, random: np.random.Generator) -> np.ndarray:
        """(2, x, y): a few seeds of v, in a bath of u."""
        seeds = self.random_bumps(4, 0.08, random)
        return np.stack([1 - seeds / 2, seeds / 2])

    def terms(self, torus: Torus, params: BatchParams) -> tuple[Tensor, Step]:
        """Diffusion, and the reactions."""
        feed = params["feed"]
        diffusion = self.diffusivity * torus.squared_wavenumber

        def reactions(spectrum: Tensor) -> Tensor:
            u, v = torus.values(spectrum).split(1, dim=1)
            return torus.spectrum(torch.cat([feed * (1 - u) - u * v * v, u * v * v - (feed + self.kill) * v], dim=1))

        return torch.stack([2 * diffusion, diffusion]), reactions


class FisherKpp(NamedEquation):
    """A population that spreads through a walled square: u_t = D Δu + u (1 − u)."""

    name = "fisher_kpp"
    dimensions = 2
    length = 1.0
    boundary = "zero_flux"
    dt = 0.3
    fewest_points = 96
    ranges: ClassVar = {"diffusivity": Range([(5e-4, 1e-3)], [(3e-4, 4e-4), (1.2e-3, 1.6e-3)])}

    def draw(self, params: Params, random: np.random.Generator) -> np.ndarray:
        """(1, x, y): a few colonies."""
        return 0.5 * self.random_bumps(3, 0.08, random)[None]

    def solve(self, drawn: Tensor, params: BatchParams) -> Solution:
        """Integrate by finite differences."""
        cells = (self.points / self.length) ** 2
        exchange = params["diffusivity"].view(-1, 1, 1, 1) * cells
        largest_diffusivity = self.ranges["diffusivity"].outside[-1][1]
        substeps = math.ceil(self.dt * (4 * largest_diffusivity * cells + 4))

        def tendency(u: Tensor) -> Tensor:
            padded = functional.pad(u, (1, 1, 1, 1), mode="replicate")
            return exchange * (padded[..., 1:-1, :].diff(2) + padded[..., 1:-1].diff(2, dim=-2)) + u * (1 - u)

        step = runge_kutta(tendency, self.dt / substeps)
        return Solution(record(drawn, step, frames=self.frames, substeps=substeps, observe=self.stored))


class Kolmogorov(PeriodicEquation):
    """Chaotic flow that a hidden, steady shear drives: ω_t + u·∇ω = ν Δω − ω / 10 − 4 cos 4y."""

    name = "kolmogorov"
    fields = ("vorticity",)
    dimensions = 2
    length = 2 * math.pi
    dt = 0.4
    fewest_points = 64
    substeps = 25
    unseen_frames = 30
    start = RandomWaves(amplitude=2, sines=32, highest=4)
    ranges: ClassVar = {"nu": Range([(0.015, 0.02)], [(0.011, 0.013), (0.023, 0.028)])}

    def terms(self, torus: Torus, params: BatchParams) -> tuple[Tensor, Step]:
        """Viscosity and drag, and the forcing less the advection."""
        kx, ky = torus.wavevector
        squared = torus.squared_wavenumber
        y = torch.from_numpy(self.positions()[1]).to(squared)
        forcing = torus.spectrum(-FORCED_WAVENUMBER * torch.cos(FORCED_WAVENUMBER * y))
        factors = 1j * torch.stack([ky / squared.clamp_min(1), -kx / squared.clamp_min(1), kx, ky])

        def tendency(vorticity: Tensor) -> Tensor:
            u, v, slope_x, slope_y = torus.values(factors * vorticity).split(1, dim=1)
            return forcing - torus.spectrum(u * slope_x + v * slope_y)

        return params["nu"] * squared + DRAG, tendency
