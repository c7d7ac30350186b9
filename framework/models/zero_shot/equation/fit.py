"""A system beside its errors on its record, and the cost by which any two such are compared."""

from dataclasses import replace
from typing import NamedTuple

from framework.models.zero_shot.equation.misfit import EXACT
from framework.models.zero_shot.equation.patterns import penalty_of_patterns
from framework.models.zero_shot.equation.states import States, estimated
from framework.models.zero_shot.equation.system import System

# What each must gain, in the logarithm of the squared error.
PENALTY_OF_A_TERM = 0.04
_PENALTY_OF_SECOND_ORDER = 1.5


class Fit(NamedTuple):
    """A system, and how it follows its record."""

    system: System
    states: States
    is_settled: bool = False  # a further round has gained little

    @classmethod
    def of(cls, system: System) -> "Fit":
        """Test a system on all the frames of its record."""
        states = estimated(system)
        return cls(system.with_equation(replace(system.equation, misfit=tuple(states.misfit.tolist()))), states)

    @property
    def misfit(self) -> float:
        """The root mean square over the fields."""
        return float(self.states.misfit.square().mean().sqrt())

    @property
    def cost(self) -> float:
        """The logarithm of the squared misfit, and what the system's parts must gain, for a field on average."""
        system = self.system
        penalties = PENALTY_OF_A_TERM * len(system.equation.terms) / system.record.given + penalty_of_patterns(system)
        penalties += _PENALTY_OF_SECOND_ORDER * system.record.is_second_order
        return float((self.states.misfit.square() + EXACT**2).log().mean()) + penalties


def better(fit: Fit, other: Fit) -> Fit:
    """The fit of the lower cost; the first, if they tie."""
    return other if other.cost < fit.cost else fit
