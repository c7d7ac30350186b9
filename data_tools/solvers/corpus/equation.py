"""An equation u_t = L u + Σ terms, and its solver."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from data_tools.solvers.corpus.box import Box

_STABLE_STEP = 2.4  # step × rate, a little below the limit of the fourth-order Runge-Kutta method


class State:
    """The fields at one time. What several terms need of them is computed once."""

    def __init__(self, box: Box, coefficients: np.ndarray, time: float) -> None:
        self.box = box
        self.coefficients = coefficients
        self.time = time

    @functools.cached_property
    def values(self) -> np.ndarray:
        """The fields at the points, (field, *space)."""
        return self.box.values(self.coefficients)

    @functools.cached_property
    def gradient(self) -> np.ndarray:
        """The fields' derivatives at the points, (axis, field, *space)."""
        return self.box.gradient(self.coefficients)


class ExplicitTerm(NamedTuple):
    """One term of an equation that is stepped explicitly."""

    evaluate: Callable[[State], np.ndarray]  # a source (field, *space), or a flux (axis, field, *space)
    fastest_rate: float  # at which it changes any mode, in a frame; this limits the step
    is_flux: bool = False  # the term is then minus its divergence


@dataclass(frozen=True, eq=False)
class CorpusEquation:
    """The equation u_t = L u + Σ terms, in a box.

    `linear` is L, as one matrix for each mode: (field, field, *modes). It is integrated exactly.
    """

    box: Box
    linear: np.ndarray
    terms: Sequence[ExplicitTerm]

    def frames(self, start: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the fields (field, *space) at the times 1, 2, 3 and so on, from those at time 0."""
        substeps = max(math.ceil(sum(term.fastest_rate for term in self.terms) / _STABLE_STEP), 2)
        step = 1 / substeps
        half_step = self._propagator(step / 2)
        u = self.box.coefficients(start).astype(np.complex64)
        taken = 0
        while True:
            u = self._runge_kutta(u, taken * step, step, half_step) if self.terms else half_step(half_step(u))
            taken += 1
            if taken % substeps == 0:
                yield self.box.values(u)

    def _runge_kutta(
        self, u: np.ndarray, time: float, step: float, half_step: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """One fourth-order step with an integrating factor."""
        midway = half_step(u)
        k1 = half_step(self._rate(u, time))
        k2 = self._rate(midway + step / 2 * k1, time + step / 2)
        k3 = self._rate(midway + step / 2 * k2, time + step / 2)
        k4 = self._rate(half_step(midway + step * k3), time + step)
        return half_step(midway + step / 6 * (k1 + 2 * (k2 + k3))) + step / 6 * k4

    def _rate(self, coefficients: np.ndarray, time: float) -> np.ndarray:
        state = State(self.box, coefficients, time)
        rate = np.zeros_like(coefficients)
        if sources := [term.evaluate(state) for term in self.terms if not term.is_flux]:
            rate += self.box.coefficients(functools.reduce(np.add, sources))
        if fluxes := [term.evaluate(state) for term in self.terms if term.is_flux]:
            rate -= self.box.divergence(functools.reduce(np.add, fluxes))
        return rate

    def _propagator(self, duration: float) -> Callable[[np.ndarray], np.ndarray]:
        """The function that multiplies coefficients by exp(L × duration)."""
        matrices = torch.from_numpy(self.linear * duration).movedim((0, 1), (-2, -1)).contiguous()
        exponential = torch.linalg.matrix_exp(matrices).movedim((-2, -1), (0, 1)).numpy()
        # Tiny factors would turn coefficients denormal, which is very slow.
        factors = np.where(abs(exponential) < 1e-12, 0, exponential).astype(np.complex64, order="C")
        return lambda coefficients: (factors * coefficients).sum(1)
