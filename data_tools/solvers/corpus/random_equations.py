"""A family in which every trajectory solves a sum of random terms."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from data_tools.errors import require_at_most, require_choice
from data_tools.seeding import log_uniform
from data_tools.solvers.corpus.batching import Solving
from data_tools.solvers.corpus.box import Box
from data_tools.solvers.corpus.corpus_family import BLOWN_UP, CorpusFamily, Simulation
from data_tools.solvers.corpus.integration import EquationRequest
from data_tools.solvers.corpus.terms import Draws, draw_equation
from data_tools.trajectory import Description

_CONDITIONS = {"zero_flux": ["zero_flux"], "zero_value": ["zero_value"], "open": ["zero_flux", "zero_value"]}


@dataclass(frozen=True)
class RandomEquations(CorpusFamily):
    """Random equations in a box with `walls` along so many of its axes.

    With `static`, a model is shown the pattern that a coefficient follows, and with `forcing` a moving source.
    """

    name: str = "random_equations"
    walls: int = 0
    boundary: str = "open"  # at the walls; "open" leaves each equation its own condition
    static: bool = False
    forcing: bool = False
    hidden: int = 0  # fields that every equation has besides those that are recorded; some have one more

    least_settings: ClassVar = {**CorpusFamily.least_settings, "walls": 0, "hidden": 0}

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_most(self.dimensions, "RandomEquations: ", self, "walls")
        require_at_most(8, "RandomEquations: ", self, "hidden")
        require_choice("RandomEquations: boundary", self.boundary, _CONDITIONS)

    def boundaries(self) -> list[str]:
        """The axes with walls come first."""
        return [self.boundary] * self.walls + ["periodic"] * (self.dimensions - self.walls)

    def description(self) -> Description:
        """The fields, and the inputs that are shown."""
        static = ("pattern",) if self.static else ()
        return replace(super().description(), static=static, forcing=("source",) if self.forcing else ())

    def simulation(self, size: int, frames: int, random: np.random.Generator) -> Solving[Simulation | None]:
        """Draw the walls' conditions, the terms and the start."""
        walls = random.choice(_CONDITIONS[self.boundary], self.walls).tolist()
        box = Box(size, walls + ["periodic"] * (self.dimensions - self.walls))
        hidden = self.hidden + int(random.random() < 0.12)
        draws = Draws.of_new_equation(box, self.fields + hidden, random)
        drawn = draw_equation(draws, self.static, self.forcing)
        unseen = int(log_uniform(random, 1, 20)) - 1  # frames of spin-up, which are left out
        solved = yield EquationRequest(drawn.equation, draws.initial_state(), frames, unseen, BLOWN_UP)
        if solved is None:
            return None
        return Simulation(
            solved[:, : self.fields],
            drawn.fixed_pattern if self.static else None,
            (lambda frame: drawn.moving_pattern(unseen + 1 + frame)) if self.forcing else None,
        )
