"""A family of random conservation laws, whose jumps become shocks, fans and contacts."""

import math
from dataclasses import dataclass

import numpy as np

from data_tools.errors import require_at_most
from data_tools.seeding import log_uniform
from data_tools.solvers.corpus.batching import Solving
from data_tools.solvers.corpus.box import Box
from data_tools.solvers.corpus.conservation import Gas, LawRequest, ScalarLaw
from data_tools.solvers.corpus.corpus_family import CorpusFamily, Simulation


@dataclass(frozen=True)
class RandomShocks(CorpusFamily):
    """Gases with random laws of pressure, of which some fields are recorded; or, for one field, a random flux."""

    name: str = "random_shocks"
    periodic: bool = False  # or else the ends of each axis let waves out, or reflect them

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_most(self.dimensions + 2, "RandomShocks: ", self, "fields")

    def boundaries(self) -> list[str]:
        """A model is not told what the ends do."""
        return ["periodic" if self.periodic else "open"] * self.dimensions

    def simulation(self, size: int, frames: int, random: np.random.Generator) -> Solving[Simulation | None]:
        """Draw a law, its ends and its start, and choose what is recorded of it."""
        dimensions = self.dimensions
        ends = ["wrap" if self.periodic else str(random.choice(("edge", "symmetric"))) for _ in range(dimensions)]
        box = Box(size, ["periodic" if self.periodic else "zero_flux"] * dimensions)
        shapes = _random_shapes(box, dimensions + 2, self.refinement, random)
        cells = log_uniform(random, 0.3, 2.5 if dimensions == 1 else 1.5) * self.refinement
        unseen = int(log_uniform(random, 1, 15)) - 1
        if self.fields == 1 and random.random() < 0.25:
            weights = random.uniform(-1, 1, (dimensions, 3)) * (random.random(3) < (0.5, 1, 0.4))
            ends = [end.replace("symmetric", "edge") for end in ends]
            start = shapes[:1] + random.uniform(-0.5, 0.5)
            solved = yield LawRequest(ScalarLaw(weights), start, ends, cells, frames, unseen)
            return None if solved is None else Simulation(solved)
        is_ideal = random.random() < 0.5
        gas = Gas(random.uniform(1.1, 2) if is_ideal else random.uniform(1, 3), is_ideal)
        strength = log_uniform(random, 0.1, 1.1)
        density = np.exp(strength * shapes[0])
        velocity = strength * (shapes[1:-1] + random.uniform(-1, 1)) * 0.6 * (random.random() < 0.5)
        last = density ** random.uniform(0, 1.5) * np.exp(strength * shapes[-1] / 2) if is_ideal else shapes[-1]
        start = gas.conserved(np.concatenate([[density], velocity, [last]]))
        recorded = random.permutation(dimensions + 2)
        if random.random() < 0.6:  # the density first, as most instruments have it
            recorded = np.arange(dimensions + 2)
        seen = gas.primitive if random.random() < 0.7 else np.asarray
        solved = yield LawRequest(gas, start, ends, cells, frames, unseen)
        if solved is None:
            return None
        return Simulation(seen(solved.swapaxes(0, 1))[recorded[: self.fields]].swapaxes(0, 1))


def _random_shapes(box: Box, count: int, refinement: int, random: np.random.Generator) -> np.ndarray:
    """Fields (count, *space) of size near one: smooth waves, patches with sharp edges, or a few bodies on a level."""
    longest_wave = 2 * math.pi / box.size
    wavenumber = log_uniform(random, 0.6 * longest_wave, max(0.4 / refinement, longest_wave))
    kind = random.choice(("waves", "patches", "bodies"), p=(0.25, 0.35, 0.4))
    if kind == "waves":
        return 0.6 * box.random_fields(count, wavenumber, random)
    if kind == "patches":
        regions = np.digitize(box.random_fields(1, wavenumber, random)[0], np.sort(random.uniform(-1, 1, 2)))
        return random.uniform(-1, 1, (count, 3))[:, regions]
    shapes = np.zeros((count, *box.shape))
    points = np.moveaxis(np.indices(box.shape), 0, -1)
    for _ in range(random.integers(1, 4)):
        centre = box.size * random.uniform(0.15, 0.85, box.dimensions)
        distance = np.linalg.norm(points - centre, random.choice((2, 2, 6)), axis=-1)
        inside = (box.size * log_uniform(random, 0.05, 0.3) - distance) / log_uniform(random, 0.3, 3)
        shapes += np.multiply.outer(random.uniform(-0.7, 1, count), (1 + np.tanh(inside)) / 2)
    return shapes
