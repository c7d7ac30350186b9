"""Weigh the errors of equations on a few of a record's transitions, and estimate what further terms would change."""

import copy
import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from framework.bases.calculus import Calculus
from framework.models.continuous.discovery.misfit import Objective
from framework.models.continuous.equation import SYMBOLS, Equation
from framework.models.continuous.flow import FactorValues, is_odd, symbol_of
from framework.models.continuous.integrator import Symbol, phi_functions
from framework.models.terms import Form
from framework.models.zero_shot.equation.bands import band_numbers, band_sums
from framework.models.zero_shot.equation.record import interpolation_in_time
from framework.models.zero_shot.equation.states import States
from framework.models.zero_shot.equation.system import System

EXACT = 2e-5  # of the change in a frame: an error that is as good as none
_ROUNDING = 1e-7
_FAINT = 3e-3  # of the largest squared error of a mode: whitening lifts no fainter one
_VALUES = 12_000  # in one frame of all the transitions that are fitted
_MOST_TRANSITIONS = 64
_MOST_MODES = 4500  # of a field, whose errors are counted: the longest waves
_VALUES_OF_A_VARIANT = 6000  # from which variants of an equation are no quicker side by side
_MOST_PANELS = 4


class HistoryMisfit(Objective):
    """The weighted errors on some transitions, less all that the `nuisance` of a pattern or a source could explain.

    Bands of modes that the system cannot predict count for little, so a chaotic flow is fitted from its long waves on.
    Transitions and fields count inversely to their errors. Rows are (field, sample, mode).

    Attributes:
        times: (sample,): the frame at which each transition starts.
        floors: By field, a squared error that is as good as none.
        by_sample: (field, sample): the factor in the `weights` that all modes share.
        modes: Which of the modes have rows.
    """

    def __init__(self, system: System, states: States, fewest: int = 2) -> None:
        super().__init__()
        self.system = system
        self.states = states
        calculus = system.numerics.calculus
        self._frames, self._trajectories = _chosen_transitions(system, states, fewest)
        self.times = self._frames.float()
        self._starts = self._at(states.coefficients)
        self._drivers = torch.stack([self._at(states.drivers, later) for later in (0, 1)])
        self._counted = None if states.counted is None else self._at(states.counted)
        fineness = calculus.fineness().expand(calculus.shape).flatten()
        self.modes = fineness.argsort(stable=True)[: min(int((fineness <= 1.001).sum()), _MOST_MODES)]
        seen = states.values - states.remainder
        self._targets = self._analysed(self._at(seen, 1))
        self._weigh(self._analysed(self._at(states.errors), is_counted=True), self._analysed(self._at(seen)), seen)
        self.time_shapes: Tensor | None = None  # (field, sample, shape): orthonormal, and free in every mode
        self.nuisance: dict[int, Tensor] = {}  # by field, orthonormal columns (row, column)

    def following(self, system: System) -> "HistoryMisfit":
        """The same weights and transitions, for a system with other values in its patterns."""
        other = copy.copy(self)
        other.system, other._known = system, {}
        other._drivers = torch.stack([self._at(system.record_drivers(), later) for later in (0, 1)])
        return other

    def _at(self, values: Tensor, later: int = 0) -> Tensor:
        """From (time, channel, trajectory, …) to (channel, sample, …), at the transitions' starts or `later`."""
        return values[self._frames + later, :, self._trajectories].transpose(0, 1).contiguous()

    def _analysed(self, values: Tensor, is_counted: bool = False) -> Tensor:
        """The rows of values (…, field, sample, *space)."""
        coefficients = self.system.numerics.analyse(
            values if self._counted is None or is_counted else values * self._counted
        )
        return self._selected(coefficients)

    def _selected(self, coefficients: Tensor) -> Tensor:
        leading = coefficients.shape[: coefficients.ndim - len(self.system.numerics.calculus.shape)]
        return coefficients.reshape(*leading, -1)[..., self.modes]

    def _rows(self, coefficients: Tensor, field: int | None = None) -> Tensor:
        """What the data can show of coefficients (…, field, sample, *modes), or of one field's (…, sample, *modes)."""
        numerics = self.system.numerics
        if self._counted is None and not numerics.is_refined:
            return self._selected(coefficients)
        if field is None:
            return self._analysed(numerics.synthesise(coefficients))
        calculus = numerics.calculus.of(field)
        values = calculus.synthesise(coefficients)
        return self._selected(calculus.analyse(values if self._counted is None else values * self._counted[field]))

    def _weigh(self, errors: Tensor, starts: Tensor, seen: Tensor) -> None:
        record, numerics = self.system.record, self.system.numerics
        changes = self._targets - starts
        if record.is_second_order:  # whose errors are those of forecasts that know less than these starts do
            errors = self._targets - self._rows(self.forecasts(self.system.equation)[0])
        bands = band_numbers(numerics.calculus)[self.modes]
        varying = self._selected(numerics.analyse(seen - seen.mean(0))).square().mean((0, 2))
        error, signal = (band_sums(some, bands) for some in (errors.square().mean(1), varying))
        # To put power where the data have none is a fault, and no limit of what can be predicted.
        is_fault = (error > 16 * signal) | (signal < 1e-8 * signal.amax(1, keepdim=True))
        skill = (1 / (1 + 4 * error / signal.clamp_min(1e-30))).masked_fill(is_fault, 1)
        in_a_mode = error / band_sums(torch.ones_like(varying), bands).clamp_min(1)
        weighting = self.system.weighting
        by_band = skill.cumprod(1) if weighting.long_waves_first else skill
        by_band = (
            by_band * (in_a_mode / in_a_mode.amax(1, keepdim=True).clamp_min(1e-30) + _FAINT) ** -weighting.whitening
        )
        by_mode = (by_band / by_band.amax(1, keepdim=True)).clamp_min(1e-4)[:, None, bands]
        changes, states, squares = (
            some.double().square().sum(-1, keepdim=True) for some in (changes * by_mode, starts, errors * by_mode)
        )
        floors = (EXACT**2 * changes + _ROUNDING**2 * states).mean(1, keepdim=True) + _ROUNDING**2 / 100
        by_sample = 1 / (squares + floors + (squares + floors).median(1, keepdim=True).values)
        by_sample[: record.searched.start] = 0
        self.by_sample = by_sample.sqrt()[..., 0].float()
        self.weights = (by_mode * self.by_sample[..., None])[None]
        self.floors = (floors * by_sample).sum((1, 2)).tolist()
        self.floor, self.change, self.state = (float((some * by_sample).sum()) for some in (floors, changes, states))
        # Errors that lie in a few modes are easily fitted by chance.
        weighted = (errors * self.weights[0])[record.searched.start :].double().square().flatten(1) + 1e-100
        rows = (3 * weighted.sum(1).square() / weighted.square().sum(1)).clamp_max(weighted.shape[1])
        self.chance = 8 / float(rows.mean())

    def forecasts(self, equation: Equation, variants: np.ndarray | None = None) -> Tensor:
        """The states at the transitions' ends, (variant, field, sample, *modes)."""
        system = self.system.with_equation(equation)
        if variants is None:
            return system.flow().stepped(self._starts, self._drivers)[None]
        values = torch.from_numpy(variants).float()
        if self._starts.numel() >= _VALUES_OF_A_VARIANT:
            return torch.stack([system.flow(row[None]).stepped(self._starts, self._drivers) for row in values])
        samples = len(self.times)
        starts, drivers = torch.cat([self._starts] * len(values), 1), torch.cat([self._drivers] * len(values), 2)
        ends = system.flow(values.repeat_interleave(samples, 0)).stepped(starts, drivers)
        return ends.unflatten(1, (-1, samples)).transpose(0, 1)

    def defects(self, equation: Equation, variants: np.ndarray | None = None) -> Tensor:
        """The weighted errors (variant, field, sample, mode), with nothing taken out."""
        return (self._targets - self._rows(self.forecasts(equation, variants))) * self.weights

    def residuals(self, equation: Equation, variants: np.ndarray | None = None) -> Tensor:
        """The weighted errors, (variant, row)."""
        defects = self.defects(equation, variants)
        return torch.cat([self.projected(own, field).flatten(1) for field, own in enumerate(defects.unbind(1))], dim=1)

    def projected(self, rows: Tensor, field: int) -> Tensor:
        """One field's rows (…, sample, mode), less what a source and the nuisance explain of them."""
        if self.time_shapes is not None:
            rows = rows - self.time_shapes[field] @ (self.time_shapes[field].T @ rows)
        if (columns := self.nuisance.get(field)) is not None:
            flat = rows.flatten(-2)
            rows = (flat - (flat @ columns) @ columns.T).view_as(rows)
        return rows

    @functools.cached_property
    def _path(self) -> tuple[Tensor, Tensor, Symbol]:
        """Nodes along the transitions: the states and the drivers (channel, node × sample, *modes), and the weights.

        The path is that of the equation so far, bent so as to end on the truth. With none, it is a polynomial in time.
        """
        system, states = self.system, self.states
        samples = len(self.times)
        panels = int(np.clip(4 * _VALUES // self._starts.numel(), 1, _MOST_PANELS))
        panels = min(panels, math.ceil(system.equation.substeps / 2) + (self._starts.numel() < _VALUES // 4))
        shares = np.linspace(0, 1, 2 * panels + 1)
        along = torch.from_numpy(shares).float().view(-1, *[1] * self._starts.ndim)
        flow = system.flow()
        if not system.is_empty:
            each = math.ceil(system.equation.substeps / (2 * panels))
            later = list(flow.steps(self._starts, self._drivers, 2 * panels * each))[each - 1 :: each]
            path = torch.stack([self._starts, *later])
            path = path + along * (self._at(states.coefficients, 1) - path[-1])
        else:
            times = (self._frames.numpy() + shares[:, None]).flatten()
            weights = interpolation_in_time(len(states.coefficients), times).unflatten(0, (-1, samples))
            path = torch.einsum("nst,tfs...->nfs...", weights, states.coefficients[:, :, self._trajectories])
        drivers = self._drivers[0] + along * (self._drivers[1] - self._drivers[0])
        return (
            path.transpose(0, 1).flatten(1, 2),
            drivers.transpose(0, 1).flatten(1, 2),
            _quadrature(flow.symbol, panels),
        )

    @property
    def nodes(self) -> int:
        """At how many times along each transition a rate is taken."""
        return len(self._path[2].real)

    @functools.cached_property
    def factors(self) -> FactorValues:
        """The factors along the path."""
        states, drivers, _ = self._path
        return FactorValues(self.system.numerics.calculus, [*states, *drivers], self.system.record.scales)

    def effects(self, forms: Sequence[Form], fields: Sequence[int]) -> list[Tensor]:
        """For each field, the weighted rows (form, sample, mode) that a unit of each form in its rate would add."""
        numerics = self.system.numerics
        calculus = numerics.calculus
        states = self._path[0]
        columns: list[list[Tensor]] = [[] for _ in fields]
        for form in forms:
            by_calculus: dict[Calculus, Tensor] = {}
            for own, field in zip(columns, fields, strict=True):
                if form.kind in SYMBOLS:
                    rate = symbol_of(form, calculus) * (
                        calculus.times_i(states[field]) if is_odd(form) else states[field]
                    )
                elif form.kind == "source":
                    rate = numerics.source(form, field).expand_as(states[field])
                elif (rate := by_calculus.get(calculus.of(field))) is None:  # type: ignore[assignment]
                    rate = self.factors.coefficients_of(form, self.factors.sum_of(form), field)
                    by_calculus[calculus.of(field)] = rate
                own.append(self.effect_of(rate, field))
        self.system.work.done += len(forms) * self.system.cost_of(1, 2 + 5 * len(fields), states.shape[1])
        return [torch.stack(own) for own in columns]

    def effect_of(self, rate: Tensor, field: int) -> Tensor:
        """The weighted rows (…, sample, mode) that a rate (…, node × sample, *modes) along the path adds to a field."""
        calculus = self.system.numerics.calculus
        real, imaginary = self._path[2]
        place = rate.ndim - len(calculus.shape) - 1
        weights = Symbol(real[:, field], None if imaginary is None else imaginary[:, field])
        total = weights.applied(rate.unflatten(place, (len(real), -1)), calculus.times_i).sum(place)
        return (self._rows(total, field) * self.weights[0, field]).nan_to_num(0, 0, 0)


def _chosen_transitions(system: System, states: States, fewest: int) -> tuple[Tensor, Tensor]:
    """The frames and the trajectories of as many transitions as are affordable, from all over the record."""
    steps, _, trajectories = states.errors.shape[:3]
    # A filter knows little of the first states.
    first = min(2, steps // 3) if system.numerics.is_refined or system.gains is not None else 0
    total = (steps - first) * trajectories
    count = min(max(_VALUES // states.coefficients[0, :, 0].numel(), fewest), _MOST_TRANSITIONS, total)
    places = torch.linspace(total - 1, 0, count).round().long().flip(0)
    return first + places % (steps - first), places // (steps - first)


def _quadrature(symbol: Symbol, panels: int) -> Symbol:
    """The weights (node, field, 1, *modes) of a rate that is a parabola in each panel, under a linear symbol."""
    h = 1 / panels
    decay, first, second, third = phi_functions(symbol.scaled(h), 3)
    shares = (
        first.plus(second, -3).plus(third, 4),
        second.scaled(4.0).plus(third, -8),
        second.scaled(-1.0).plus(third, 4),
    )
    start, middle, end = (share.scaled(h) for share in shares)
    weights = [start, middle, end]
    for _ in range(panels - 1):
        *earlier, last = (weight.times(decay) for weight in weights)
        weights = [*earlier, last.plus(start, 1), middle, end]
    real, imaginary = zip(*weights, strict=True)
    return Symbol(torch.stack(real), None if symbol.imaginary is None else torch.stack(imaginary))
