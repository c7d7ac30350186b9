"""Heat conduction between cold walls: u_t = ∇·(a ∇u) + A sin(m1 π x) sin(m2 π y) sin(m3 π t), from u = 0."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from data_tools.geometry.domain import Axis, Grid
from data_tools.solvers.family import GIVEN_FRAMES, SQUARE, BatchParams, Family, Params, Range, Solution
from data_tools.solvers.numerics.conduction import Conduction, cosine_field
from data_tools.trajectory import Description

DT = 0.25
FRAMES = 21
AMPLITUDE = 200.0
LOG_CONDUCTIVITY_STD = 0.5
CONDUCTIVITY_MODES = 16
EIGENMODES = 24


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
        x = torch.from_numpy((np.arange(self.resolution) + 0.5) / self.resolution).to(drawn.device)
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
