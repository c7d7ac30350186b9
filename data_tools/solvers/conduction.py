"""Conduction on the unit square, with u = 0 at the walls.

Heat:   u_t = ∇·(a ∇u) + A sin(m1 π x) sin(m2 π y) sin(m3 π t), from u = 0
Darcy:  −∇·(a ∇u) = 1
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from data_tools.geometry.domain import Axis, Grid
from data_tools.geometry.waves import positions_of, wave_table
from data_tools.solvers.family import GIVEN_FRAMES, SQUARE, BatchParams, Family, Params, Range, Solution
from data_tools.trajectory import Description

DT = 0.25
FRAMES = 21
AMPLITUDE = 200.0
LOG_CONDUCTIVITY_STD = 0.5
CONDUCTIVITY_MODES = 16
EIGENMODES = 24
LOW, HIGH = 3.0, 12.0  # the two permeabilities
PERMEABILITY_MODES = 64


class Conduction:
    """The matrix of −∇·(a ∇) by finite volumes. It is block tridiagonal, with one block for each grid row."""

    def __init__(self, conductivity: Tensor) -> None:
        size = conductivity.shape[-1]
        between_rows = _conductances(conductivity.mT).mT * size**2
        within_rows = _conductances(conductivity) * size**2
        diagonal = between_rows[:, 1:] + between_rows[:, :-1] + within_rows[..., 1:] + within_rows[..., :-1]
        self._couplings = between_rows.unbind(1)
        self._inverses: list[Tensor] = []
        for row in range(size):
            inner = within_rows[:, row, 1:-1]
            block = diagonal[:, row].diag_embed() - inner.diag_embed(1) - inner.diag_embed(-1)
            if row:
                block -= self._couplings[row][:, :, None] * self._inverses[-1] * self._couplings[row][:, None]
            self._inverses.append(torch.linalg.inv(block))

    def solve(self, right_side: Tensor) -> Tensor:
        """The u for which −∇·(a ∇u) equals `right_side`, by block elimination. Both are (batch, x, y)."""

        def divide(row: int, values: Tensor) -> Tensor:
            return (self._inverses[row] @ values[..., None])[..., 0]

        rows = [divide(0, right_side[:, 0])]
        for row in range(1, right_side.shape[1]):
            rows.append(divide(row, right_side[:, row] + self._couplings[row] * rows[-1]))
        for row in reversed(range(len(rows) - 1)):
            rows[row] = rows[row] + divide(row, self._couplings[row + 1] * rows[row + 1])
        return torch.stack(rows, dim=1)


def cosine_field(size: int, count: int, shift: int, random: np.random.Generator, std: float = 0) -> np.ndarray:
    """A draw from N(0, (−Δ + shift)^−2) at the cell centres, (size, size), scaled to `std` if that is given.

    It has `count` cosines along each axis and no mean, so every size samples the same field.
    """
    modes = np.arange(count)
    cosines = wave_table(positions_of(size, False), modes, "zero_flux", np.pi, np.where(modes, math.sqrt(2), 1))
    amplitude = 1 / (np.pi**2 * (modes[:, None] ** 2 + modes**2) + shift)
    amplitude[0, 0] = 0
    if std:
        amplitude *= std / np.linalg.norm(amplitude)
    return cosines @ (amplitude * random.standard_normal(amplitude.shape)) @ cosines.T


def _conductances(conductivity: Tensor) -> Tensor:
    """At each face along the last axis: half a cell's resistance on either side, and none beyond a wall."""
    resistance = functional.pad(0.5 / conductivity, (1, 1))
    return 1 / (resistance[..., 1:] + resistance[..., :-1])


@dataclass(frozen=True)
class Heat(Family):
    """A plate of random conductivity under an oscillating source."""

    ranges: ClassVar = {
        "m1": Range([(1, 2)], [(2, 3)]),
        "m2": Range([(5, 10)], [(10, 15)]),
        "m3": Range([(1, 2)], [(2, 3)]),
    }

    def description(self) -> Description:
        """The temperature, with the conductivity as a static field and the source as its forcing."""
        domain = Grid(tuple(Axis(name, self.resolution, 1.0, "zero_value") for name in "xy"))
        # The parameters only name the source, which is an input itself and moves with the rest.
        symmetries = (*SQUARE, "temperature=-temperature, source=-source")
        return Description(
            family="heat",
            domain=domain,
            fields=("temperature",),
            dt=DT,
            given_frames=GIVEN_FRAMES,
            parameters=tuple(self.ranges),
            static=("conductivity",),
            forcing=("source",),
            symmetries=symmetries,
        )

    def draw(self, params: Params, random: np.random.Generator) -> np.ndarray:
        """The conductivity a, (1, x, y): the exponential of a smooth random field."""
        return np.exp(cosine_field(self.resolution, CONDUCTIVITY_MODES, 49, random, LOG_CONDUCTIVITY_STD))[None]

    def solve(self, drawn: Tensor, params: BatchParams) -> Solution:
        """Sum the exact responses of the modes that the source excites, with no time steps."""
        x = torch.from_numpy(positions_of(self.resolution, is_periodic=False)).to(drawn.device)
        m1, m2, frequency = (math.pi * params[name].view(-1, 1, 1) for name in ("m1", "m2", "m3"))
        pattern = AMPLITUDE * torch.sin(m1 * x[:, None]) * torch.sin(m2 * x)
        rates, modes = _modes_excited_by(Conduction(drawn[:, 0]), pattern)
        times = DT * torch.arange(FRAMES).to(drawn)[:, None]
        phase = frequency * times
        # Each mode obeys c' = −rate · c + sin(frequency · t), which has this closed form.
        response = rates * phase.sin() + frequency * (torch.exp(-rates * times) - phase.cos())
        loads = (modes @ pattern.flatten(1)[..., None]).mT
        fields = (response / (rates**2 + frequency**2) * loads) @ modes
        forcing = (phase.sin()[..., None] * pattern[:, None])[:, :, None]
        return Solution(fields.view_as(forcing), static=drawn, forcing=forcing)


def _modes_excited_by(conduction: Conduction, pattern: Tensor) -> tuple[Tensor, Tensor]:
    """Decay rates (batch, 1, mode) and orthonormal modes (batch, mode, point), by Lanczos on the inverse matrix."""
    basis = pattern.new_zeros(len(pattern), EIGENMODES, pattern[0].numel())
    images = torch.empty_like(basis)
    vector = pattern.flatten(1)[:, None]
    for index in range(EIGENMODES):
        for _ in range(2):  # once does not keep the basis orthogonal in floating point
            vector = functional.normalize(vector - vector @ basis.mT @ basis, dim=-1, eps=1e-300)
        basis[:, index] = vector[:, 0]
        vector = conduction.solve(vector.view_as(pattern)).flatten(1)[:, None]
        images[:, index] = vector[:, 0]
    lifetimes, mixtures = torch.linalg.eigh(basis @ images.mT)
    return 1 / lifetimes[:, None], mixtures.mT @ basis


@dataclass(frozen=True)
class Darcy(Family):
    """A steady problem: from a permeability of two values to the pressure."""

    def description(self) -> Description:
        """The pressure, with the permeability as a static field and no frames given."""
        domain = Grid(tuple(Axis(name, self.resolution, 1.0, "zero_value") for name in "xy"))
        return Description("darcy", domain, ("pressure",), 1.0, 0, static=("permeability",), symmetries=SQUARE)

    def draw(self, params: Params, random: np.random.Generator) -> np.ndarray:
        """The permeability, (1, x, y): high where a field from N(0, (−Δ + 9)^−2) is positive."""
        return np.where(cosine_field(self.resolution, PERMEABILITY_MODES, 9, random) > 0, HIGH, LOW)[None]

    def solve(self, drawn: Tensor, params: BatchParams) -> Solution:
        """Solve the finite-volume system directly."""
        pressure = Conduction(drawn[:, 0]).solve(torch.ones_like(drawn[:, 0]))
        return Solution(pressure[:, None, None], static=drawn)
