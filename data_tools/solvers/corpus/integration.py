"""Integrate a batch of equations with a spectral method. Each has its own terms, step and number of frames."""

import functools
import math
import operator
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from data_tools.solvers.corpus.arrays import Array, Arrays, library, summed
from data_tools.solvers.corpus.box import Box
from data_tools.solvers.corpus.equation import CorpusEquation, Formula, State

# The steps after which the samples that have ended or blown up leave the batch. That reads the device.
_LEG_ON_THE_HOST = 8
_LEG_ON_A_DEVICE = 64


@dataclass(frozen=True, eq=False)
class EquationRequest:
    """Asks for an equation's `frames` frames after `unseen` others. Frames lie at the times 1, 2, 3 and so on.

    The solution has broken down if a value in any of them, seen or not, reaches `bound`.
    """

    equation: CorpusEquation
    start: np.ndarray
    frames: int
    unseen: int = 0
    bound: float = math.inf

    @property
    def kind(self) -> Hashable:
        """Equations in one box can share a batch."""
        return self.equation.box.size, self.equation.box.boundaries, self.equation.is_incompressible

    @staticmethod
    def solve(requests: Sequence["EquationRequest"], arrays: Arrays) -> list[np.ndarray | None]:
        """The frames (time, field, *space) of each of a batch, or None for one that breaks down."""
        batch = _Batch(requests, arrays)
        substeps, frames, unseen, bounds = np.array(
            [(one.equation.substeps, one.frames, one.unseen, one.bound) for one in requests]
        ).T
        last_steps = substeps * (unseen + frames)
        spare = int(frames.max())  # a row for the samples that are not at a wanted frame when others are
        kept = arrays.empty(len(requests), spare + 1, len(batch.state.coefficients), *batch.box.shape)
        is_sound = np.ones(len(requests), bool)
        running = np.arange(len(requests))
        while running.size:
            last = min(
                batch.steps + (_LEG_ON_THE_HOST if arrays.is_host else _LEG_ON_A_DEVICE), last_steps[running].max()
            )
            steps = np.arange(batch.steps + 1, last + 1)[:, None]
            ends_frame = (steps % substeps[running] == 0) & (steps <= last_steps[running])
            rows = steps // substeps[running] - unseen[running] - 1
            peaks = batch.run_leg(ends_frame.any(1), kept, running, np.where(ends_frame & (rows >= 0), rows, spare))
            is_sound[running] = ((peaks < bounds[running]) | ~ends_frame).all(0)
            goes_on = is_sound[running] & (last_steps[running] > last)
            running = running[goes_on]
            if running.size and not goes_on.all():
                batch.keep(np.flatnonzero(goes_on))
        solved = zip(requests, arrays.get(kept), is_sound, strict=True)
        return [rows[: one.frames, : len(one.start)] if sound else None for one, rows, sound in solved]


class _Batch:
    """Equations in one box, and their state. One that has fewer fields than the others gains some that stay zero."""

    def __init__(self, requests: Sequence[EquationRequest], arrays: Arrays) -> None:
        equations = [request.equation for request in requests]
        box = equations[0].box
        fields = max(len(request.start) for request in requests)

        def stacked(values: Sequence[Any], axes: str) -> Array:
            return arrays.put(_stacked(values, axes, fields, box.dimensions))

        self.box = Box(box.size, box.boundaries, arrays)
        self.steps = 0
        self._arrays = arrays
        self._samples = arrays.put(np.arange(len(requests)))
        self._step = stacked([1 / equation.substeps for equation in equations], "")
        self._fractions = stacked([np.array([1, 1 / 2, 1 / 6], complex) / one.substeps for one in equations], "n")
        self._propagators = stacked([_exponential(one.linear / (2 * one.substeps)) for one in equations], "ff")
        terms = [{term.formula: term.coefficients for term in equation.terms} for equation in equations]
        # In a fixed order, so that the rounding of their sum does not depend on the batch.
        formulas = sorted({formula for own in terms for formula in own}, key=lambda formula: formula.evaluate.__name__)
        self._users = {formula: np.array([formula in own for own in terms]) for formula in formulas}
        self._terms: dict[Formula, Mapping[str, Array]] = {
            formula: {
                name: stacked([own[formula][name] if formula in own else None for own in terms], axes)
                for name, axes in formula.axes.items()
            }
            for formula in formulas
        }
        self._pressure = _Pressure(box, fields, arrays) if equations[0].is_incompressible else None
        start = self.box.coefficients(stacked([request.start for request in requests], "f"))
        self.state = self._state(self._pressure.project(start) if self._pressure else start, 0)

    def keep(self, places: np.ndarray) -> None:
        """Go on with only these samples, and only the kinds of term that they have."""
        index = (..., self._arrays.put(places), *[slice(None)] * self.box.dimensions)
        self._samples = self._samples[: len(places)]
        self._step, self._fractions = self._step[index], self._fractions[index]
        self._propagators = self._propagators[index]
        self._users = {formula: users[places] for formula, users in self._users.items() if users[places].any()}
        self._terms = {
            formula: {name: values[index] for name, values in self._terms[formula].items()} for formula in self._users
        }
        self.state = self._state(self.state.coefficients[index], 0)

    def run_leg(self, is_watched: np.ndarray, kept: Array, numbers: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Take a step for each of `is_watched`, and return the fields' largest size after each, (step, batch).

        Only after a watched step is that measured, and are the fields written to `kept[numbers, rows[step]]`.
        """
        numbers, rows = self._arrays.put(numbers), self._arrays.put(rows.astype(int))
        xp = library(kept)
        measured = []
        for step, watched in enumerate(is_watched):
            self._advance()
            if watched:
                values = self.state.values
                kept[numbers, rows[step]] = values.swapaxes(0, 1)
                measured.append(xp.amax(abs(values), (0, *range(2, values.ndim))))
        peaks = np.zeros((len(is_watched), len(numbers)))
        if measured:
            peaks[is_watched] = self._arrays.get(xp.stack(measured))
        return peaks

    def _advance(self) -> None:
        """One step of RK4 with an integrating factor."""
        half_step = self._half_step
        midway = half_step(self.state.coefficients)
        if self._terms:
            whole, half, sixth = self._fractions
            k1 = half_step(self._rate(self.state))
            k2 = self._rate(self._state(midway + half * k1, 0.5))
            k3 = self._rate(self._state(midway + half * k2, 0.5))
            k4 = self._rate(self._state(half_step(midway + whole * k3), 1))
            self.state = self._state(half_step(midway + sixth * (k1 + 2 * (k2 + k3))) + sixth * k4, 1)
        else:
            self.state = self._state(half_step(midway), 1)
        self.steps += 1

    def _state(self, coefficients: Array, steps_ahead: float) -> State:
        return State(self.box, coefficients, self._samples, self.steps + steps_ahead, self._step)

    def _half_step(self, coefficients: Array) -> Array:
        return summed(self._propagators * coefficients, 1)

    def _rate(self, state: State) -> Array:
        parts: dict[str, list[Array]] = {"source": [], "flux": [], "velocity": []}
        for formula, coefficients in self._terms.items():
            parts[formula.role].append(formula.evaluate(state, **coefficients))
        sources, fluxes, velocities = parts.values()
        if velocities:
            sources.append(-summed(_total(velocities)[:, None] * state.gradient, 0))
        if not fluxes:
            rate = self.box.coefficients(_total(sources))
        elif not sources:
            rate = -self.box.divergence(_total(fluxes))
        else:
            rate = self.box.coefficients(_total(sources)) - self.box.divergence(_total(fluxes))
        return self._pressure.project(rate) * self._pressure.may_change if self._pressure else rate


class _Pressure:
    """What keeps a flow in a periodic box incompressible. Its first fields are the velocity.

    `may_change` is zero for the velocity's mean, and one for all other coefficients.
    """

    def __init__(self, box: Box, fields: int, arrays: Arrays) -> None:
        directions = np.zeros((fields, 1, *box.wavenumber.shape), complex)
        directions[: box.dimensions, 0] = box.wavevector / np.maximum(box.wavenumber, 1e-9)
        may_change = np.ones_like(directions)
        may_change[: box.dimensions, 0, box.wavenumber == 0] = 0
        self._directions, self.may_change = arrays.put(directions), arrays.put(may_change)

    def project(self, coefficients: Array) -> Array:
        """Take the divergence out of the velocity."""
        return coefficients - self._directions * (self._directions * coefficients).sum(0)


def _total(parts: Sequence[Array]) -> Array:
    return functools.reduce(operator.add, parts)


def _stacked(samples: Sequence[Any], axes: str, fields: int, dimensions: int) -> np.ndarray:
    """One coefficient of all the samples, (*axes, batch, *space). What a sample lacks is zero, and so is None."""
    given = {number: np.asarray(values) for number, values in enumerate(samples) if values is not None}
    given = {n: one.reshape(one.shape + (1,) * (len(axes) + dimensions - one.ndim)) for n, one in given.items()}
    largest = [max(sizes) for sizes in zip(*(values.shape for values in given.values()), strict=True)]
    leading = [fields if letter == "f" else size for letter, size in zip(axes, largest, strict=False)]
    stacked = np.zeros(
        (*leading, len(samples), *largest[len(axes) :]), np.result_type(*{v.dtype for v in given.values()})
    )
    for number, values in given.items():
        place: Any = (*map(slice, values.shape[: len(axes)]), number)
        stacked[place] = values
    return stacked


def _exponential(matrices: np.ndarray) -> np.ndarray:
    """The exponential of each mode's matrix, (field, field, *modes)."""
    is_diagonal = np.eye(len(matrices), dtype=bool)
    if matrices[~is_diagonal].any():
        by_mode = torch.from_numpy(matrices).movedim((0, 1), (-2, -1)).contiguous()
        exponential = torch.linalg.matrix_exp(by_mode).movedim((-2, -1), (0, 1)).numpy()
    else:
        exponential = np.zeros_like(matrices)
        exponential[is_diagonal] = np.exp(matrices[is_diagonal])
    # Tiny factors would turn coefficients denormal, which is very slow.
    return np.where(abs(exponential) < 1e-12, 0, exponential)
