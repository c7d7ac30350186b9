"""Conservation laws u_t + div f(u) = 0, and their solver by finite volumes. States are (field, *space)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

_COURANT = 0.8
_MOST_STEPS = 200  # in a frame; only a state that has broken down asks for more


class Law(Protocol):
    """A system of conservation laws."""

    def flux(self, state: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """The flux along an axis, and the speed of the fastest wave at each point."""


@dataclass(frozen=True, eq=False)
class ScalarLaw:
    """One field, whose waves move along each axis at a speed that is a quadratic of it."""

    weights: np.ndarray  # (axis, 3): of 1, u and u²

    def flux(self, state: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """The flux along an axis, and a bound on the speed between this state and zero."""
        a, b, c = self.weights[axis]
        return state * (a + state * (b / 2 + state * (c / 3))), abs(a) + abs(b * state[0]) + abs(c) * state[0] ** 2


@dataclass(frozen=True)
class Gas:
    """The density, the momentum's components, and an ideal gas's energy or else the mass of a dye.

    A gas that is not ideal has the pressure density^gamma / gamma. With gamma = 2 it is shallow water.
    """

    gamma: float
    is_ideal: bool

    def conserved(self, primitive: np.ndarray) -> np.ndarray:
        """The state, from the density, the velocity, and the pressure or else the dye's concentration."""
        density, velocity, last = primitive[0], primitive[1:-1], primitive[-1]
        last = last / (self.gamma - 1) + density * (velocity**2).sum(0) / 2 if self.is_ideal else density * last
        return np.concatenate([[density], density * velocity, [last]])

    def primitive(self, state: np.ndarray) -> np.ndarray:
        """The inverse of `conserved`."""
        last = self._pressure(state) if self.is_ideal else state[-1] / state[0]
        return np.concatenate([state[:1], state[1:-1] / state[0], [last]])

    def flux(self, state: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """The flux along an axis, and the speed of sound plus that of the gas."""
        velocity, pressure = state[1 + axis] / state[0], self._pressure(state)
        flux = state * velocity
        flux[1 + axis] += pressure
        if self.is_ideal:
            flux[-1] += pressure * velocity
        return flux, abs(velocity) + np.sqrt(self.gamma * pressure / state[0])

    def _pressure(self, state: np.ndarray) -> np.ndarray:
        if self.is_ideal:
            return (self.gamma - 1) * (state[-1] - (state[1:-1] ** 2).sum(0) / (2 * state[0]))
        return state[0] ** self.gamma / self.gamma


def solution(law: Law, state: np.ndarray, ends: Sequence[Any], cells: float) -> Iterator[np.ndarray]:
    """Yield states so far apart that the fastest wave of the start crosses `cells`, until the solution breaks down.

    The `ends` of each axis are a mode of `np.pad`: "wrap", "edge" for an outflow, or "symmetric" for a gas's walls.
    """
    axes = list(range(len(ends)))

    def fastest() -> float:
        return float(np.max([law.flux(state, axis)[1].max() for axis in axes]))

    duration = cells / max(fastest(), 1e-6)
    sources = [np.pad(np.arange(size), 2, mode) for size, mode in zip(state.shape[1:], ends, strict=True)]
    while (needed := duration * fastest() / _COURANT) < _MOST_STEPS:
        steps = max(math.ceil(needed), 1)
        for _ in range(steps):
            for axis in axes:
                padded = state.swapaxes(1, 1 + axis).take(sources[axis], 1)
                if ends[axis] == "symmetric":
                    padded[1 + axis, [0, 1, -2, -1]] *= -1
                state = _sweep(law, padded, axis, duration / steps).swapaxes(1, 1 + axis)
            axes.reverse()  # which makes the splitting of second order
        yield state


def _sweep(law: Law, padded: np.ndarray, axis: int, step: float) -> np.ndarray:
    """A MUSCL-Hancock step with van Leer's limiter and Rusanov's flux, along the first axis of space.

    That axis has two cells more at each end, and is the law's `axis`.
    """
    jumps = padded[:, 1:] - padded[:, :-1]
    before, after = jumps[:, :-1], jumps[:, 1:]
    half_slope = np.maximum(before * after, 0) * np.sign(after) / (abs(before + after) + 1e-20)
    faces = np.stack([padded[:, 1:-1] - half_slope, padded[:, 1:-1] + half_slope], axis=1)
    flux, _ = law.flux(faces, axis)
    faces += step / 2 * (flux[:, :1] - flux[:, 1:])
    flux, speed = law.flux(faces, axis)
    spreading = np.maximum(speed[1, :-1], speed[0, 1:]) * (faces[:, 0, 1:] - faces[:, 1, :-1])
    twice_through = flux[:, 1, :-1] + flux[:, 0, 1:] - spreading
    return padded[:, 2:-2] - step / 2 * (twice_through[:, 1:] - twice_through[:, :-1])
