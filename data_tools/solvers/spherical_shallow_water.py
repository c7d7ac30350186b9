"""Rotating shallow water on an Earth-sized sphere, by the spectral transform method."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from data_tools.errors import require_at_most
from data_tools.geometry.domain import Sphere
from data_tools.solvers.family import GIVEN_FRAMES, BatchParams, Family, Params, Range, Solution
from data_tools.solvers.numerics import record, runge_kutta
from data_tools.solvers.spherical_harmonics import MOST_DEGREES, SphericalHarmonics
from data_tools.trajectory import Description

DT = 3600.0
FRAMES = 21
RADIUS = 6.37122e6
GRAVITY = 9.80616
EARTH_ROTATION = 7.292e-5
INITIAL_RMS = (120.0, 3.0, 25.0)  # of the height, the divergent wind and the rotational wind
PEAK_DEGREE = 4
DAMPING_TIME = 2 * 3600.0  # of the wind's last degree, under ∇⁸
FASTEST_WAVE = 500.0
_ROTATIONS = Range([(0.75 * EARTH_ROTATION, 1.25 * EARTH_ROTATION)], [(1.25 * EARTH_ROTATION, 1.75 * EARTH_ROTATION)])


@dataclass(frozen=True)
class SphericalShallowWater(Family):
    """Waves and vortices on a rotating planet, at a range of rotation rates and depths, in SI units."""

    ranges: ClassVar = {"rotation": _ROTATIONS, "depth": Range([(8e3, 12e3)], [(12e3, 14e3)])}

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_most(3 * MOST_DEGREES // 2, f"{type(self).__name__}: ", self, "resolution")

    @property
    def sphere(self) -> Sphere:
        """The grid: `resolution` Gauss latitudes by twice as many longitudes."""
        return Sphere(self.resolution, 2 * self.resolution)

    @property
    def degrees(self) -> int:
        """The number of harmonic degrees: as many as leave products free of aliasing."""
        return 2 * self.resolution // 3

    def description(self) -> Description:
        """Height, vorticity and divergence on the sphere, a frame for each hour."""
        fields = ("height", "vorticity", "divergence")
        name = "spherical_shallow_water"
        symmetries = ("longitude=longitude+s", "latitude=-latitude, vorticity=-vorticity")
        return Description(name, self.sphere, fields, DT, GIVEN_FRAMES, tuple(self.ranges), symmetries=symmetries)

    def draw(self, params: Params, random: np.random.Generator) -> np.ndarray:
        """(3, degree, order, 2): harmonics of the unbalanced height, the velocity potential and the stream function."""
        degree = np.arange(self.degrees)[:, None]
        harmonics = np.tril(random.standard_normal((3, self.degrees, self.degrees, 2)) @ np.array([1, 1j])) / 2**0.5
        harmonics[..., 0] = harmonics[..., 0].real * 2**0.5
        power = degree**2 / (1 + (degree / PEAK_DEGREE) ** 2) ** 3
        harmonics *= np.sqrt(4 * np.pi * power / power.sum() / (2 * degree + 1))
        harmonics *= np.reshape(INITIAL_RMS, (3, 1, 1))
        harmonics[1:] *= RADIUS / np.sqrt(np.maximum(degree * (degree + 1), 1))
        return np.stack([harmonics.real, harmonics.imag], axis=-1)

    def solve(self, drawn: Tensor, params: BatchParams) -> Solution:
        """Add the height that balances the rotational wind, and integrate the harmonics by Runge-Kutta."""
        flow = _Flow(self.sphere, self.degrees, params["rotation"], params["depth"])
        state = torch.view_as_complex(drawn).clone()
        state[:, 0] += flow.balanced_height(state[:, 2])
        is_wind = drawn.new_tensor([0, 1, 1]).view(3, 1, 1)
        damping = is_wind * (flow.laplacian / flow.laplacian[-1]) ** 4 / DAMPING_TIME
        steps = math.ceil(DT * FASTEST_WAVE * self.degrees / RADIUS / 0.8)
        step = runge_kutta(flow.tendency, DT / steps, damping)
        return Solution(record(state, step, frames=FRAMES, substeps=steps, observe=flow.fields))


class _Flow:
    """The shallow-water equations in spherical harmonics.

    The state is (batch, 3, degree, order): height above the mean depth, velocity potential χ, stream function ψ.
    """

    def __init__(self, sphere: Sphere, degrees: int, rotation: Tensor, depth: Tensor) -> None:
        self._harmonics = SphericalHarmonics(sphere, degrees, depth.device)
        degree = torch.arange(degrees).to(depth)[:, None]
        self.laplacian = -degree * (degree + 1) / RADIUS**2
        sine_of_latitude = torch.from_numpy(np.cos(sphere.colatitudes())).to(depth)[:, None]
        self._coriolis = 2 * rotation.view(-1, 1, 1) * sine_of_latitude
        self._depth = depth.view(-1, 1, 1)

    def tendency(self, state: Tensor) -> Tensor:
        """The rate at which the state changes."""
        harmonics = self._harmonics
        wind = harmonics.synthesise_vector(state[:, 1:] / RADIUS)
        south, east = wind.unbind(1)
        height, vorticity = harmonics.synthesise(torch.stack([state[:, 0], self.laplacian * state[:, 2]], 1)).unbind(1)
        deflection = (vorticity + self._coriolis)[:, None] * torch.stack([east, -south], dim=1)
        transport = (self._depth + height)[:, None] * wind
        potentials = harmonics.analyse_vector(torch.stack([deflection, transport])) * RADIUS
        bernoulli = GRAVITY * state[:, 0] + harmonics.analyse((south**2 + east**2) / 2)
        tendency = [-self.laplacian * potentials[1, :, 0], potentials[0, :, 0] - bernoulli, potentials[0, :, 1]]
        return torch.stack(tendency, dim=1) * (self.laplacian != 0)

    def balanced_height(self, stream_function: Tensor) -> Tensor:
        """The height under which a purely rotational wind starts to make no divergence."""
        nothing = torch.zeros_like(stream_function)
        return self.tendency(torch.stack([nothing, nothing, stream_function], dim=1))[:, 1] / GRAVITY

    def fields(self, state: Tensor) -> Tensor:
        """The height, vorticity and divergence on the grid, (batch, 3, latitude, longitude)."""
        height, potential, stream_function = state.unbind(1)
        coefficients = [height, self.laplacian * stream_function, self.laplacian * potential]
        return self._harmonics.synthesise(torch.stack(coefficients, dim=1))
