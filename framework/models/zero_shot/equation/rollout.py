"""Integrate a system past the end of its record."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from framework.models.continuous.equation import MOST_SUBSTEPS, Term
from framework.models.terms import Form
from framework.models.zero_shot.equation.bands import band_numbers, band_sums
from framework.models.zero_shot.equation.numerics import with_room
from framework.models.zero_shot.equation.states import DOUBTFUL, estimated
from framework.models.zero_shot.equation.system import System

_MORE_SUBSTEPS = 1.5  # than the history needed
_MOST_FOR_GROWTH = 3.0  # a further factor on them, for fields that have grown
_RETRIES = 2  # of a frame that blows up, each with three times the substeps
_SPEEDUP = 5.0  # of the change in a frame, over any before: the sign of a blow-up
_ROUNDING = 1e-5
_OVERFLOW = 1e12  # a size whose cube float32 cannot hold
_TESTED_FRAMES = 10
_LARGEST = 2.5  # times the history's, of any value in those frames
_CROWDED, _MORE_CROWDED = 1e-4, 30.0  # the finest modes' share from which they are damped; and that over the history's
_UNDAMPED = 0.3  # of the modes
_VISCOSITY = 2.0  # the decay of the finest mode, over the frequency at which it passes
_ALLOWED_POWER = 3.0  # of a band of a doubtful equation, over its most in the history


def rollout(system: System, inputs: Callable[[int], Tensor]) -> Iterator[Tensor]:
    """The given fields (field, trajectory, *space) after a system's record, on which they depend differentiably.

    `inputs` gives those of the frame of some number and of the next. Once the equation has blown up, all is NaN.
    """
    if system.gains is None:
        system = system.with_numerics(with_room(system.numerics))
    numerics = system.numerics
    states = estimated(system)
    state = states.coefficients[-1]
    stepper = _Stepper(system, states.coefficients.detach())
    limiter = _ShortWaveLimiter(system, states.coefficients) if states.misfit.max() > DOUBTFUL else None
    for frame in itertools.count(len(system.record.frames) - 1):
        if (later := stepper(state, system.drivers(inputs(frame), frame))) is None:
            break
        state = limiter(later) if limiter else later
        values = numerics.synthesise(state)
        yield (values + states.remainder)[: system.record.given]
        state = state if numerics.trust is None else numerics.analyse(values)
    yield from itertools.repeat(torch.full_like(system.record.frames[0, : system.record.given], torch.nan))


def stepped_once(system: System, values: Tensor, inputs: Tensor, frame: int) -> Tensor:
    """Any fields (field, trajectory, *space) one step after the frame of this number, by an equation of first order."""
    state = system.numerics.analyse(values)
    substeps = math.ceil(_MORE_SUBSTEPS * system.equation.substeps)
    later = system.flow(is_forecast=True).stepped(state, system.drivers(inputs, frame), substeps)
    return values + system.numerics.synthesise(later - state)


def stays_bounded(system: System) -> bool:
    """Whether some frames after the record, under its last inputs, stay about as large as it was or was growing."""
    record = system.record
    frames = record.frames[:, : record.given]
    mean = frames.transpose(0, 1).flatten(1).mean(1).view(-1, *[1] * (frames.ndim - 2))
    sizes = (frames - mean).abs().flatten(2).amax(2)
    growth = (sizes[-1] / sizes[:-1].amax(0).clamp_min(_ROUNDING)).clamp(1, 2) ** _TESTED_FRAMES
    limit = _LARGEST * growth * sizes.amax(0) + _ROUNDING
    later = itertools.islice(rollout(system, lambda _: record.inputs[[-1, -1]]), _TESTED_FRAMES)
    return all(((frame - mean).abs().flatten(1).amax(1) <= limit).all() for frame in later)


class _Stepper:
    """Takes a state to the next frame; and again with more substeps or with damping, if it has outgrown those."""

    def __init__(self, system: System, history: Tensor) -> None:
        self._system = system
        self._flow = system.flow(is_forecast=True)
        self._substeps = _MORE_SUBSTEPS * system.equation.substeps
        self._retries = _RETRIES
        self._size, self._change = _largest(history) or 1.0, _largest(history.diff(dim=0))
        calculus = system.numerics.calculus
        self._fineness = calculus.fineness().expand(calculus.shape)
        self._may_damp = bool(calculus.shape) and any(len(term.form.factors) > 1 for term in system.equation.terms)
        self._crowding = max(_CROWDED, _MORE_CROWDED * max(map(self._finest_share, history))) if self._may_damp else 1

    def __call__(self, state: Tensor, drivers: Tensor) -> Tensor | None:
        """The next state, or None if it blows up."""
        if not (size := _largest(state[None])) < _OVERFLOW:
            return None
        growth = min(max(size / self._size, 1), _MOST_FOR_GROWTH)
        doubted = math.inf
        while True:
            later = self._flow.stepped(state, drivers, min(math.ceil(growth * self._substeps), MOST_SUBSTEPS))
            change = _largest((later - state)[None])
            # A change that more substeps leave as it is was no blow-up, such as the answer to a sudden forcing.
            is_confirmed, doubted = abs(change - doubted) < 0.01 * change, change
            if not (is_confirmed or change <= _SPEEDUP * self._change + _ROUNDING * self._size):
                if not self._retries:
                    return None
                self._substeps, self._retries = 3 * self._substeps, self._retries - 1
            elif self._may_damp and self._finest_share(later) > self._crowding:
                self._damp(state)
            else:
                if is_confirmed and self._retries < _RETRIES:
                    self._substeps, self._retries = self._substeps / 3, self._retries + 1
                self._change = max(self._change, change)
                return later

    def _finest_share(self, state: Tensor) -> float:
        """The largest share that the finest third of the modes has in a field's variance."""
        squares = state.detach().double().square() * (self._fineness > 0)
        finest = squares * (self._fineness > 2 / 3 * self._fineness.max())
        return float((finest.flatten(2).sum(2) / squares.flatten(2).sum(2).clamp_min(1e-60)).max())

    def _damp(self, state: Tensor) -> None:
        """Add a spectral viscosity, which drains a front that has grown too steep for the modes."""
        system = self._system
        eigenvalues = system.numerics.calculus.eigenvalues
        speed = self._change / max(_largest((state * eigenvalues.sqrt())[None]), 1e-30)
        highest = float(self._fineness.max())
        rate = _VISCOSITY * speed * float(eigenvalues.max().sqrt()) / ((1 - _UNDAMPED) * highest) ** 2
        damping = (
            Term(field, Form("damping", power=6 * _UNDAMPED * highest), value=rate) for field in range(len(state))
        )
        terms = (*system.equation.terms, *damping)
        self._flow = system.with_equation(replace(system.equation, terms=terms)).flow(is_forecast=True)
        self._may_damp = False


class _ShortWaveLimiter:
    """Keeps each band of modes from growing far beyond its share in the history, as a wrong term may make it do."""

    def __init__(self, system: System, history: Tensor) -> None:
        self._bands = band_numbers(system.numerics.calculus)
        power = torch.stack([self._power(state) for state in history.detach()])
        self._most = power.amax(0) + 1e-6 * power.sum(-1, keepdim=True).amax(0) + 1e-30

    def __call__(self, state: Tensor) -> Tensor:
        """The state (field, trajectory, *modes), with any excess cut. All bands may grow as much as the longer ones."""
        power = self._power(state.detach())
        longer = ((power.cumsum(-1) - power) / (self._most.cumsum(-1) - self._most).clamp_min(1e-30)).clamp_min(1)
        gains = (_ALLOWED_POWER * longer * self._most / power.clamp_min(1e-30)).clamp_max(1).sqrt()
        gains[..., :2] = 1
        return state * gains[..., self._bands].view_as(state)

    def _power(self, state: Tensor) -> Tensor:
        return band_sums(state.reshape(*state.shape[:2], -1).square(), self._bands)


def _largest(values: Tensor) -> float:
    """The largest root mean square of coefficients (time, field, trajectory, *modes)."""
    return float(values.detach().reshape(*values.shape[:3], -1).double().norm(dim=-1).max())
