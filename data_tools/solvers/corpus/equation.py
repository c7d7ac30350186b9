"""An equation u_t = L u + Σ terms. A term is a formula and its coefficients, so that equations can share a batch."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from data_tools.solvers.corpus.arrays import Array
from data_tools.solvers.corpus.box import Box

_STABLE_STEP = 2.4  # step × rate, a little below the limit of the fourth-order Runge-Kutta method
Role = Literal["source", "flux", "velocity"]


class State:
    """The fields of a batch at one time. What several terms need of them is computed once.

    The batch's axis comes just before those of space, so a formula can take it for one more of them.
    """

    def __init__(self, box: Box, coefficients: Array, samples: Array, steps: float, step: Array) -> None:
        self.box = box
        self.coefficients = coefficients
        self._samples = samples  # 0, 1, 2 and so on
        self._steps = steps
        self._step = step

    @property
    def time(self) -> Array:
        """Each sample's own time, (batch, 1, …)."""
        return self._steps * self._step

    @functools.cached_property
    def values(self) -> Array:
        """The fields at the points, (field, batch, *space)."""
        return self.box.values(self.coefficients)

    @functools.cached_property
    def gradient(self) -> Array:
        """The fields' derivatives at the points, (axis, field, batch, *space)."""
        return self.box.gradient(self.coefficients)

    def pick(self, fields: Array, numbers: Array) -> Array:
        """From `fields` (field, batch, …), those that the coefficient `numbers` names for each sample."""
        if len(fields) == 1:
            return fields[0]  # which broadcasts as the picked ones would
        return fields[numbers.reshape(numbers.shape[: -self.box.dimensions]), self._samples]


@dataclass(frozen=True, eq=False)
class Formula:
    """A kind of term that is stepped explicitly: `evaluate(state, **coefficients)`. It is zero if they all are.

    By its `role`, it gives a source (field, batch, *space); a flux (axis, field, batch, *space), minus whose divergence
    is the term; or a velocity (axis, batch, *space) that advects all the fields.

    `axes` has a letter for each axis of each coefficient: "f" for fields, "a" for the axes of space, and "n" for any
    other. The axes of space may follow those. `evaluate` is given them in any case, after one for the batch.
    """

    evaluate: Callable[..., Array]
    role: Role
    axes: Mapping[str, str]

    def term(self, fastest_rate: float, **coefficients: Any) -> "ExplicitTerm":
        """The term of one equation."""
        return ExplicitTerm(self, fastest_rate, coefficients)


def formula(role: Role, **axes: str) -> Callable[[Callable[..., Array]], Formula]:
    """Decorate a function as a `Formula`."""
    return lambda evaluate: Formula(evaluate, role, axes)


class ExplicitTerm(NamedTuple):
    """One term of an equation that is stepped explicitly."""

    formula: Formula
    fastest_rate: float  # at which it changes any mode, in a frame; this limits the step
    coefficients: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class CorpusEquation:
    """The equation u_t = L u + Σ terms, in a box. No two terms have the same formula.

    `linear` is L, as one matrix for each mode: (field, field, *modes). It is integrated exactly.
    """

    box: Box
    linear: np.ndarray
    terms: Sequence[ExplicitTerm]
    is_incompressible: bool = False  # the first fields are a velocity, whose mean a pump keeps as it is

    @property
    def substeps(self) -> int:
        """The steps in one frame."""
        return max(math.ceil(sum(term.fastest_rate for term in self.terms) / _STABLE_STEP), 2)
