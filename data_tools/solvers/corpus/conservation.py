"""Conservation laws u_t + div f(u) = 0, and their solver by finite volumes.

States are (field, …, *space). In the solver, the last axis before space is the batch's.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from data_tools.solvers.corpus.arrays import Array, Arrays, library, summed

_COURANT = 0.8
_MOST_STEPS = 200  # in a frame; only a state that has broken down asks for more


@dataclass(frozen=True, eq=False)
class ScalarLaw:
    """One field, whose waves move along each axis at a speed that is a quadratic of it."""

    weights: Array  # (axis, 3): of 1, u and u²

    @property
    def kind(self) -> Hashable:
        """Laws of one kind differ only in their numbers."""
        return "scalar"

    @staticmethod
    def stacked(laws: Sequence[Any], arrays: Arrays, dimensions: int) -> "ScalarLaw":
        """One law for a batch that has these."""
        weights = np.stack([law.weights for law in laws], axis=-1)
        return ScalarLaw(arrays.put(weights.reshape(weights.shape + (1,) * dimensions)))

    def flux(self, state: Array, axis: int) -> tuple[Array, Callable[[], Array]]:
        """The flux along an axis, and what gives a bound on the speed between this state and zero."""
        a, b, c = self.weights[axis]
        flux = state * (a + state * (b / 2 + state * (c / 3)))
        return flux, lambda: abs(a) + abs(b * state[0]) + abs(c) * state[0] ** 2


@dataclass(frozen=True, eq=False)
class Gas:
    """The density, the momentum's components, and an ideal gas's energy or else the mass of a dye.

    A gas that is not ideal has the pressure density^gamma / gamma. With gamma = 2 it is shallow water.
    """

    gamma: Array
    is_ideal: bool

    @property
    def kind(self) -> Hashable:
        """Laws of one kind differ only in their numbers."""
        return "gas", self.is_ideal

    @staticmethod
    def stacked(laws: Sequence[Any], arrays: Arrays, dimensions: int) -> "Gas":
        """One law for a batch that has these."""
        return replace(laws[0], gamma=arrays.put(np.reshape([law.gamma for law in laws], (-1, *[1] * dimensions))))

    def conserved(self, primitive: np.ndarray) -> np.ndarray:
        """The state, from the density, the velocity, and the pressure or else the dye's concentration."""
        density, velocity, last = primitive[0], primitive[1:-1], primitive[-1]
        last = last / (self.gamma - 1) + density * (velocity**2).sum(0) / 2 if self.is_ideal else density * last
        return np.concatenate([[density], density * velocity, [last]])

    def primitive(self, state: np.ndarray) -> np.ndarray:
        """The inverse of `conserved`."""
        last = self._pressure(state) if self.is_ideal else state[-1] / state[0]
        return np.concatenate([state[:1], state[1:-1] / state[0], [last]])

    def flux(self, state: Array, axis: int) -> tuple[Array, Callable[[], Array]]:
        """The flux along an axis, and what gives the speed of sound plus that of the gas."""
        velocity, pressure = state[1 + axis] / state[0], self._pressure(state)
        flux = state * velocity
        flux[1 + axis] += pressure
        if self.is_ideal:
            flux[-1] += pressure * velocity
        return flux, lambda: abs(velocity) + library(state).sqrt(self.gamma * pressure / state[0])

    def _pressure(self, state: Array) -> Array:
        if self.is_ideal:
            return (self.gamma - 1) * (state[-1] - summed(state[1:-1] ** 2, 0) / (2 * state[0]))
        return state[0] ** self.gamma / self.gamma


Law = ScalarLaw | Gas


@dataclass(frozen=True, eq=False)
class LawRequest:
    """Asks for `frames` states after `unseen` others, so far apart that the start's fastest wave crosses `cells`.

    The `ends` of each axis are a mode of `np.pad`: "wrap", "edge" for an outflow, or "symmetric" for a gas's walls.
    """

    law: Law
    start: np.ndarray
    ends: Sequence[Any]
    cells: float
    frames: int
    unseen: int = 0

    @property
    def kind(self) -> Hashable:
        """Laws of one kind on one grid can share a batch."""
        return self.law.kind, self.start.shape

    @staticmethod
    def solve(requests: Sequence["LawRequest"], arrays: Arrays) -> list[np.ndarray | None]:
        """The states (time, field, *space) of each of a batch, or None for one that breaks down."""
        batch = _Batch(requests, arrays)
        fastest = batch.fastest()
        durations = np.array([request.cells for request in requests]) / np.maximum(fastest, 1e-6)
        counts = np.array([request.unseen + request.frames for request in requests])
        is_sound = np.ones(len(requests), bool)
        states = []
        for frame in range(counts.max()):
            needed = durations * (batch.fastest() if frame else fastest) / _COURANT
            is_sound &= (needed < _MOST_STEPS) | (frame >= counts)
            steps = np.where(is_sound & (frame < counts), np.maximum(np.ceil(needed), 1), 0).astype(int)
            if not steps.any():
                break
            batch.advance(durations, steps)
            states.append(batch.state)
        if not is_sound.any():
            return [None] * len(requests)
        solved = np.moveaxis(arrays.get(library(batch.state).stack(states)), 2, 0)
        rows = zip(requests, solved, is_sound, strict=True)
        return [own[one.unseen :][: one.frames] if sound else None for one, own, sound in rows]


class _Batch:
    """Laws of one kind, and their `state` (field, batch, *space)."""

    def __init__(self, requests: Sequence[LawRequest], arrays: Arrays) -> None:
        self.state = arrays.put(np.stack([request.start for request in requests], axis=1))
        fields, *shape = requests[0].start.shape
        self._arrays = arrays
        self._axes = range(len(shape))
        self._law = requests[0].law.stacked([request.law for request in requests], arrays, len(shape))
        self._taken = np.zeros(len(requests), int)  # steps, of each sample
        self._samples = arrays.put(np.arange(len(requests))[:, None])
        # For each axis: the cells that the two ghost cells at each end copy, and the signs that they give them.
        self._ghosts = []
        for axis, size in enumerate(shape):
            ends = [request.ends[axis] for request in requests]
            sources = np.stack([np.pad(np.arange(size), 2, end)[[0, 1, -2, -1]] for end in ends])
            signs = np.ones((fields, len(ends), *[1] * len(shape)))
            signs[1 + axis : 2 + axis, np.equal(ends, "symmetric")] = -1
            self._ghosts.append((arrays.put(sources), arrays.put(signs)))

    def fastest(self) -> np.ndarray:
        """The speed of each sample's fastest wave, on the host."""
        xp = library(self.state)
        speeds = xp.stack([self._law.flux(self.state, axis)[1]() for axis in self._axes])
        return self._arrays.get(xp.amax(speeds, (0, *range(2, speeds.ndim)))).astype(float)

    def advance(self, durations: np.ndarray, steps: np.ndarray) -> None:
        """Take each sample through its duration, in its own number of steps.

        A sample's steps take the axes forwards and backwards in turn, which makes the splitting of second order. So
        one that is due to go backwards sits out the batch's first turn.
        """
        first = self._taken % 2 * (len(self._axes) > 1)
        turns = np.arange((first + steps).max())[:, None]
        moves = (first <= turns) & (turns < first + steps)
        for_space = (len(steps), *[1] * len(self._axes))
        half_steps = self._arrays.put((durations / np.maximum(steps, 1) / 2).reshape(for_space))
        masks = self._arrays.put(moves.reshape(-1, *for_space))
        for turn in np.flatnonzero(moves.any(1)).tolist():
            state = self.state
            for axis in reversed(self._axes) if turn % 2 else self._axes:
                state = self._sweep(state.swapaxes(2, 2 + axis), axis, half_steps).swapaxes(2, 2 + axis)
            self.state = state if moves[turn].all() else library(state).where(masks[turn], state, self.state)
        self._taken += steps

    def _sweep(self, state: Array, axis: int, half_step: Array) -> Array:
        """A MUSCL-Hancock step with van Leer's limiter and Rusanov's flux, along the first axis of space.

        That is the law's `axis`.
        """
        xp, law = library(state), self._law
        sources, signs = self._ghosts[axis]
        ghosts = state[:, self._samples, sources] * signs
        # NumPy's concatenation would keep the layout of a transposed state, whose slices are slow.
        padded = self._arrays.empty(*state.shape[:2], state.shape[2] + 4, *state.shape[3:])
        padded[:, :, :2], padded[:, :, 2:-2], padded[:, :, -2:] = ghosts[:, :, :2], state, ghosts[:, :, 2:]
        jumps = padded[:, :, 1:] - padded[:, :, :-1]
        before, after = jumps[:, :, :-1], jumps[:, :, 1:]
        half_slope = (before * after).clip(0) * xp.sign(after) / (abs(before + after) + 1e-20)
        centre = padded[:, :, 1:-1]
        faces = xp.stack([centre - half_slope, centre + half_slope], 1)
        flux, _ = law.flux(faces, axis)
        faces += half_step * (flux[:, :1] - flux[:, 1:])
        flux, fastest_waves = law.flux(faces, axis)
        speed = fastest_waves()
        spreading = xp.maximum(speed[1, :, :-1], speed[0, :, 1:]) * (faces[:, 0, :, 1:] - faces[:, 1, :, :-1])
        twice_through = flux[:, 1, :, :-1] + flux[:, 0, :, 1:] - spreading
        return padded[:, :, 2:-2] - half_step * (twice_through[:, :, 1:] - twice_through[:, :, :-1])
