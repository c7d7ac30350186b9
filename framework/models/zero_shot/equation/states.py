"""Estimate the state at each frame, where the data show only a part of it, and test a system on those frames."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from framework.models.terms import Factor, Product
from framework.models.zero_shot.equation.bands import band_numbers, band_sums
from framework.models.zero_shot.equation.system import System

DOUBTFUL = 0.02  # a misfit from which some term is likely to be wrong or missing
_SHOOTINGS = 4
_ROUNDING = 2e-7  # of float32, after a few transforms
_VALUES_AT_ONCE = 2**16


class States(NamedTuple):
    """The states at a record's frames, and a system's errors in forecasting each from those before."""

    coefficients: Tensor  # (time, field, trajectory, *modes)
    drivers: Tensor  # (time, channel, trajectory, *modes)
    values: Tensor  # (time, field, trajectory, *space): the frames, with any rates as they were estimated
    remainder: Tensor  # (field, trajectory, *space): the steady part of what the modes do not hold
    counted: Tensor | None  # (time − 1, field, trajectory, *space): the weight of each error; None if all are one
    errors: Tensor  # of that shape, weighted
    misfit: Tensor  # (given field,): a typical error, over the change in a frame


def estimated(system: System) -> States:
    """The states with which the system follows its record most closely.

    Gaps, noise and modes finer than the grid are filtered: each state is the forecast from the one before, corrected by
    the frame. Rates are found by shooting from each frame to the next.
    """
    record, numerics = system.record, system.numerics
    values = record.frames
    drivers = system.record_drivers()
    states = numerics.analyse(values)
    remainder = (values - numerics.synthesise(states)).mean(0)
    if system.is_empty:
        forecasts = states[:-1]
    elif record.is_second_order:
        states, forecasts = _shot(system, states, drivers)
        values = torch.cat([values[:, : record.given], (numerics.synthesise(states) + remainder)[:, record.given :]], 1)
    elif numerics.is_refined or system.gains is not None or record.measured is not None:
        states, forecasts = _filtered(system, states[0], values - remainder, drivers)
    else:
        forecasts = _stepped(system, states, drivers)
    counted = _measured(system)
    if numerics.trust is not None:
        counted = numerics.trust.expand_as(values[1:]) * (1 if counted is None else counted)
    errors = (values[1:] - remainder - numerics.synthesise(forecasts)).detach().nan_to_num(1e3)
    changes = values.diff(dim=0).detach()
    misfit = _misfit(errors, changes, values, counted)
    if numerics.trust is not None:  # the errors at an open end are not fitted, but they do spoil a forecast
        misfit = (misfit * _misfit(errors, changes, values, _measured(system))).sqrt()
    errors = errors if counted is None else errors * counted
    return States(states, drivers, values, remainder, counted, errors, misfit[: record.given])


def with_gains(system: System, states: States) -> System | None:
    """The system with the gains of a Kalman filter for each band of modes, if the frames have white noise."""
    numerics, record = system.numerics, system.record
    calculus = numerics.calculus
    if record.is_second_order or not system.equation.terms or not record.noise.any():
        return None
    is_seen = calculus.fineness().expand(calculus.shape).flatten() <= 1
    noise = record.noise / math.prod(numerics.domain.shape)  # in each mode
    bands = band_numbers(calculus)
    errors = numerics.analyse(states.errors).flatten(3).square().mean((0, 2)) * is_seen
    innovations = band_sums(errors, bands) / band_sums(is_seen[None].float(), bands).clamp_min(1)
    # What is left of an error between two noisy frames is the equation's own.
    own = (innovations / noise[:, None].clamp_min(1e-30) - 2).clamp(0.01, 1e6)
    spread = own / 2 + (own.square() / 4 + own).sqrt()  # of the forecast in the steady state, over the noise
    return replace(system, gains=(spread / (1 + spread))[:, bands].view(-1, 1, *calculus.shape))


def _measured(system: System) -> Tensor | None:
    """One where a transition ends on a measured value, and else zero."""
    record = system.record
    if record.measured is None:
        return None
    return torch.cat([record.measured[1:].float()] * (record.fields // record.given), dim=1)


def _misfit(errors: Tensor, changes: Tensor, values: Tensor, counted: Tensor | None) -> Tensor:
    """The geometric mean over the steps, so that a first one whose start is poorly known does not decide it."""
    if counted is not None:
        errors, changes = errors * counted, changes * counted
    error, change, size = (
        some.detach().reshape(*some.shape[:3], -1).double().square().mean(-1) for some in (errors, changes, values[1:])
    )
    floor = _ROUNDING**2 * size + 1e-30
    # A field that changes by no more than rounding is forecast exactly by any error as small.
    ratios = (error + floor) / (change + 1e8 * floor * (change < 100 * floor))
    return (ratios.log().where(change > 0, torch.nan).nanmean((0, 2)) / 2).exp().nan_to_num(0)


def _stepped(system: System, states: Tensor, drivers: Tensor) -> Tensor:
    """The forecast from each of the states but the last."""
    flow = system.flow()
    parts = []
    at_once = max(_VALUES_AT_ONCE // states[0].numel(), 1)
    for first in range(0, len(states) - 1, at_once):
        last = min(first + at_once, len(states) - 1)
        ends = torch.stack([_as_batch(drivers[first:last]), _as_batch(drivers[first + 1 : last + 1])])
        later = flow.stepped(_as_batch(states[first:last]), ends)
        parts.append(later.unflatten(1, (last - first, -1)).transpose(0, 1))
    return torch.cat(parts)


def _as_batch(values: Tensor) -> Tensor:
    """From (time, channel, trajectory, …) to (channel, time × trajectory, …)."""
    return values.transpose(0, 1).flatten(1, 2)


def _filtered(system: System, first: Tensor, values: Tensor, drivers: Tensor) -> tuple[Tensor, Tensor]:
    """The states and the forecasts of a sweep through the frames, as in continuous data assimilation."""
    numerics, measured = system.numerics, system.record.measured
    flow = system.flow()
    states, forecasts = [first], []
    for frame in range(1, len(values)):
        forecasts.append(flow.stepped(states[-1], drivers[frame - 1 : frame + 1]))
        innovation = values[frame] - numerics.synthesise(forecasts[-1])
        if measured is not None:  # a point that is never measured keeps its filled value
            innovation = innovation * (measured[frame] | ~measured.any(0))
        correction = numerics.analyse(innovation)
        if system.gains is not None:  # no gain is below that of a mean of the frames so far
            correction = correction * system.gains.clamp_min(1 / (frame + 1))
        state = forecasts[-1] + correction
        # What was carried past an open end is not corrected, and would stray.
        states.append(state if numerics.trust is None else numerics.analyse(numerics.synthesise(state)))
    return torch.stack(states), torch.stack(forecasts)


def _shot(system: System, states: Tensor, drivers: Tensor) -> tuple[Tensor, Tensor]:
    """States whose rates lead to the next frame and from the one before, and forecasts that know only the past."""
    given = system.record.given
    scales = torch.tensor(system.record.rate_scales).view(-1, *[1] * (states.ndim - 2))
    fields, rates = states.split(given, dim=1)
    leaving = rates[:-1]
    at_start, at_end = _rates_for_a_miss(system)
    best = math.inf
    for _ in range(_SHOOTINGS):
        ends = _stepped(system, torch.cat([fields, torch.cat([leaving, rates[-1:]])], dim=1), drivers)
        miss = (fields[1:] - ends[:, :given]) / scales
        if not (size := float(miss.detach().square().mean())) < best:
            break
        best = size
        leaving, arriving = leaving + miss * at_start, ends[:, given:] + miss * at_end
        rates = torch.cat([leaving[:1], (leaving[1:] + arriving[:-1]) / 2, arriving[-1:]])
    known = torch.cat([leaving[:1], arriving]) if best < math.inf else rates
    forecasts = _stepped(system, torch.cat([fields, known], dim=1), drivers)
    # The first step has no past, so its error is taken for that of the second.
    first = states[1:2] + (forecasts - states[1:])[1:2] if len(forecasts) > 1 else states[:1]
    return torch.cat([fields, rates], dim=1), torch.cat([first, forecasts[1:]])


def _rates_for_a_miss(system: System) -> tuple[Tensor, Tensor]:
    """By how much each mode's rate must rise, at the start and at the end of a step, for its field to gain a unit.

    Each mode is taken for a damped oscillator, by the linear terms of its own field and rate.
    """
    record, eigenvalues = system.record, system.numerics.calculus.eigenvalues
    damping = system.flow().symbol.real[record.given :].double()
    stiffness = torch.zeros_like(damping)
    for field, (_, products, along, power), _, value, _ in system.equation.terms:
        own = field - record.given
        for laplacians in (0, 1):
            if products == (Product((Factor(own, laplacians=laplacians),)),) and along is None:
                stiffness[own] += value * record.rate_scales[own] * (-eigenvalues) ** (laplacians + power)
    root = (damping.square() / 4 + stiffness + 1e-12j).sqrt()
    slow, fast = damping / 2 + root, damping / 2 - root
    slow_gain, fast_gain = (torch.complex(rate.real.clamp_max(3), rate.imag).exp() for rate in (slow, fast))
    to_field = ((slow_gain - fast_gain) / (slow - fast)).real
    to_rate = ((slow * slow_gain - fast * fast_gain) / (slow - fast)).real
    # A mode that swings through half a period in a frame shows nothing of its rate.
    inverse = to_field / (to_field.square() + (0.05 / (1 + damping.abs())).square())
    return inverse.float(), (to_rate * inverse).float()
