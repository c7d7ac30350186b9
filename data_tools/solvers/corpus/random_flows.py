"""A family of random incompressible flows with a dye: past obstacles, from an inlet, stirred, sheared or buoyant.

Velocities are in units of the typical speed. Obstacles and the inlet draw the fields towards their own values, which is
Brinkman's penalty, so the box itself is periodic.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from data_tools.errors import require_at_most
from data_tools.seeding import log_uniform
from data_tools.solvers.corpus.arrays import Array
from data_tools.solvers.corpus.batching import Solving
from data_tools.solvers.corpus.box import Box
from data_tools.solvers.corpus.corpus_family import BLOWN_UP, CorpusFamily, Simulation
from data_tools.solvers.corpus.equation import CorpusEquation, State, formula
from data_tools.solvers.corpus.integration import EquationRequest
from data_tools.solvers.corpus.terms import Draws

# These are rates in the time in which the flow crosses a cell.
_SOLID_RATE = 2.0
_INLET_RATE = 0.8
_FASTEST_RATE = 5.0
_SPIN_UP_CELLS = 4.8  # crossed in one frame of the spin-up, which then takes a whole number of steps
_INLET_CELLS = 4


@formula("flux", speed="")
def _advection(state: State, speed: Array) -> Array:
    return (speed * state.values[: state.box.dimensions, None]) * state.values


@formula("source", source="f", holding="", coupling="ff")
def _forces(state: State, source: Array, holding: Array, coupling: Array) -> Array:
    return source - holding * state.values + (coupling * state.values).sum(1)


@dataclass(frozen=True, eq=False)
class Flow:
    """The coefficients of a flow. Its fields are the velocity's components, and then the dye."""

    box: Box
    diffusivities: np.ndarray  # (field,)
    drag: float  # on all but the mean
    holding: np.ndarray  # (*space): the rate at which the fields decay there
    source: np.ndarray  # (field, *space)
    coupling: np.ndarray  # (field, field): how each drives each, as buoyancy and a background gradient of the dye do

    def equation(self, speed: float) -> CorpusEquation:
        """The equation whose frames are so far apart that a speed of one crosses `speed` cells."""
        box, dimensions = self.box, self.box.dimensions
        too_short = 4 * ((box.wavevector / 2.5) ** 12).sum(0)
        decay = np.multiply.outer(self.diffusivities, box.wavenumber**2) + self.drag * (box.wavenumber > 0) + too_short
        linear = np.einsum("ij,i...->ij...", -speed * np.eye(dimensions + 1), decay).astype(complex)
        forces = _forces.term(
            0, source=speed * self.source, holding=speed * self.holding, coupling=speed * self.coupling
        )
        terms = [_advection.term(speed * _FASTEST_RATE, speed=speed), forces]
        return CorpusEquation(box, linear, terms, is_incompressible=True)


@dataclass(frozen=True)
class RandomFlows(CorpusFamily):
    """Random flows, of which some of the velocity's components, the dye and the vorticity are recorded."""

    name: str = "random_flows"
    obstacles: bool = False  # in a stream from an inlet

    most_in_train: ClassVar = 8
    least_settings: ClassVar = {**CorpusFamily.least_settings, "dimensions": 2}

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_most(self.dimensions + 2, "RandomFlows: ", self, "fields")

    def simulation(self, size: int, frames: int, random: np.random.Generator) -> Solving[Simulation | None]:
        """Draw a flow, let it develop, and choose what is recorded of it."""
        box = Box(size, self.boundaries())
        longest_wave = 2 * math.pi / size
        wavenumber = log_uniform(random, longest_wave, max(0.55, longest_wave))
        draws = Draws(box, box.dimensions + 1, random, wavenumber, pace=wavenumber)
        flow, start, is_fluid = _past_obstacles(draws) if self.obstacles else _stirred(draws)
        cells = size * random.uniform(0.3, 1.8) if self.obstacles else log_uniform(random, 1, 10) / wavenumber
        developed = yield EquationRequest(
            flow.equation(_SPIN_UP_CELLS), start, 1, int(cells / _SPIN_UP_CELLS), BLOWN_UP
        )
        if developed is None:
            return None
        speed = log_uniform(random, 0.2, 2.0) * math.sqrt(self.refinement)
        recorded = self._recorded(random)
        solved = yield EquationRequest(flow.equation(speed), developed[0], frames)
        if solved is None:
            return None
        if box.dimensions + 1 in recorded:
            slopes = box.gradient(box.coefficients(solved[:, :2]))
            solved = np.concatenate([solved, slopes[0, :, 1:] - slopes[1, :, :1]], axis=1)
        return Simulation(solved[:, recorded] * is_fluid)

    def _recorded(self, random: np.random.Generator) -> list[int]:
        """The numbers of the recorded fields, among the velocity's components, the dye and the vorticity."""
        dye, vorticity = self.dimensions, self.dimensions + 1
        scalars = [vorticity, dye] if random.random() < 0.6 else [dye, vorticity]
        velocity = random.permutation(self.dimensions).tolist()
        has_velocity = random.random() < (0.75 if self.fields >= self.dimensions else 0.2)
        return (velocity + scalars if has_velocity else scalars + velocity)[: self.fields]


def _stirred(draws: Draws) -> tuple[Flow, np.ndarray, np.ndarray]:
    """Eddies or shear layers that decay, or that a force or buoyancy keeps up. Returns the start and the fluid too."""
    box, dimensions = draws.box, draws.box.dimensions
    start = draws.patterns(draws.fields)
    if draws.happens(0.4):
        start[-1] = np.tanh(2.5 * start[-1])
    if draws.happens(0.25):
        across = 2 * np.pi * np.indices(box.shape)[-1] / box.size
        start[:dimensions] *= 0.2
        start[0] += np.tanh(log_uniform(draws.random, 1, 4) * np.sin(across))
    if draws.happens(0.4):
        start[:dimensions] = 0.6 * start[:dimensions] + draws.weights(dimensions, density=0.6)
    source = draws.rate(0.05, 0.4) * draws.patterns(draws.fields) * draws.weights(draws.fields) * draws.happens(0.6)
    coupling = np.zeros((draws.fields, draws.fields))
    if draws.happens(0.3):
        coupling[0, -1] = draws.rate(0.1, 0.6)
    if draws.happens(0.4):
        coupling[-1, 0] = draws.rate(0.1, 0.6) * (-1 if draws.happens(0.7) else 0.1)
    viscosity, diffusivity = (draws.rate(2e-3, 0.1) / draws.wavenumber**2 for _ in range(2))
    diffusivities = np.array([viscosity] * dimensions + [diffusivity])
    flow = Flow(box, diffusivities, draws.rate(0.01, 0.15), np.zeros(box.shape), source, coupling)
    return flow, 0.8 * start, np.ones(box.shape, np.float32)


def _past_obstacles(draws: Draws) -> tuple[Flow, np.ndarray, np.ndarray]:
    """A stream from an inlet, past one to three blunt bodies that give off dye. Returns the start and the fluid too."""
    box, dimensions, random = draws.box, draws.box.dimensions, draws.random
    points = np.indices(box.shape)
    along = int(random.integers(dimensions))
    stream = np.zeros(draws.fields)
    stream[:dimensions] = 0.2 * random.uniform(-1, 1, dimensions) * draws.happens(0.5)
    stream[along] = random.choice((-1, 1))
    downstream = points[along] if stream[along] > 0 else box.size - 1 - points[along]
    is_solid = np.zeros(box.shape, bool)
    for _ in range(random.choice((1, 2, 3), p=(0.6, 0.25, 0.15))):
        offsets = points - box.size * random.uniform(0.3, 0.7, (dimensions, *[1] * dimensions))
        offsets[along] = downstream - box.size * random.uniform(0.22, 0.45)
        radii = box.size * log_uniform(random, 0.05, 0.11) * random.uniform(0.7, 1.3, offsets.shape[:1])
        is_solid |= (abs(offsets.T / radii).T ** random.choice((1.3, 2, 6), p=(0.2, 0.55, 0.25))).sum(0) < 1
    inlet = _INLET_RATE * (downstream < _INLET_CELLS)
    uniform = np.multiply.outer(stream, np.ones(box.shape))
    source = inlet * (uniform + 0.3 * draws.patterns(draws.fields) * draws.happens(0.4))
    source[-1] += _SOLID_RATE * is_solid
    diffusivities = log_uniform(random, 0.008, 0.08) * np.array([1] * dimensions + [log_uniform(random, 0.5, 3)])
    flow = Flow(box, diffusivities, 0.0, inlet + _SOLID_RATE * is_solid, source, np.zeros((draws.fields,) * 2))
    return flow, uniform + 0.35 * draws.patterns(draws.fields), (~is_solid).astype(np.float32)
