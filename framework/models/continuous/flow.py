"""Integrate an equation for one batch. States are coefficients (field, batch, *modes), in the equation's units."""

import functools
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from framework.bases.calculus import Calculus
from framework.bases.on_device import constant_like
from framework.models.continuous.equation import SYMBOLS, Equation, Monomial
from framework.models.continuous.integrator import Etdrk, Symbol
from framework.models.terms import Factor, Form

# A state that has blown up is held at one of these coefficients, so that it stays finite.
_LARGEST_IN_FITTING = 1e3
_LARGEST_IN_A_FORECAST = 1e18
_EXACT = 0.01  # a misfit below which an equation holds also for modes that the data lacked
_GROWTH = Form("laplacian", power=0)  # the field itself
_FUNCTIONS = {"sin": torch.sin, "cos": torch.cos, "abs": torch.abs}


def monomials_of(params: Tensor, monomials: Sequence[Monomial]) -> Tensor:
    """Evaluate monomials at params (batch, parameter), as (batch, monomial)."""
    columns = [params[:, parameter] ** power for parameter, power in monomials]
    return torch.stack(columns, dim=1) if columns else params[:, :0]


def is_odd(form: Form) -> bool:
    """Whether a form is part of the imaginary part of the symbol."""
    return form.kind == "dispersion" or (form.kind == "derivative" and form.power % 2 == 1)


def symbol_of(form: Form, calculus: Calculus) -> Tensor:
    """The factor on each mode of one of `SYMBOLS`. For an odd derivative, it is to be applied after `times_i`."""
    if form.kind == "laplacian":
        return (-calculus.eigenvalues) ** form.power
    if form.kind == "fractional":
        return -(calculus.eigenvalues**form.power)
    if form.kind == "dispersion":
        return calculus.wavenumbers[-1] * calculus.eigenvalues**form.power
    if form.kind == "derivative":
        chosen = calculus.wavenumbers if form.along is None else [calculus.wavenumbers[form.along]]
        return (-1) ** (form.power // 2) * functools.reduce(torch.add, (k**form.power for k in chosen))
    if form.kind == "differences":
        pairs = zip(calculus.wavenumbers, calculus.spacings, strict=True)
        return -functools.reduce(torch.add, ((2 / h * (k * h / 2).sin()).square() for k, h in pairs))
    return -(calculus.fineness() - form.power / 6).clamp_min(0).square()


class FactorValues:
    """The factors of one state and its inputs at the points, each computed when it is first asked for."""

    def __init__(self, calculus: Calculus, channels: Sequence[Tensor], scales: Sequence[float]) -> None:
        self._calculus = calculus
        self._channels = channels
        self._scales = scales
        self._known: dict[Factor, Tensor] = {}

    def sum_of(self, form: Form) -> Tensor:
        """The sum of a form's products."""
        total = None
        for factors, sign in form.products:
            product = functools.reduce(torch.mul, map(self.of, factors))
            total = product if total is None else total.add(product, alpha=sign)  # the first has the sign +
        assert total is not None
        return total

    def coefficients_of(self, form: Form, values: Tensor, field: int = 0) -> Tensor:
        """The coefficients of a form in a field's rate, from the sum of its products."""
        coefficients = self._calculus.of(field).from_points(values, form.along)
        if form.kind == "mean":
            return coefficients * (self._calculus.eigenvalues < 1e-6)
        return coefficients * (-self._calculus.eigenvalues) ** form.power if form.power else coefficients

    def of(self, factor: Factor) -> Tensor:
        """The values of one factor."""
        if factor not in self._known:
            if factor.function:  # of the physical value, as in the sine of an angle
                physical = self.of(Factor(factor.channel)) * self._scales[factor.channel]
                self._known[factor] = _FUNCTIONS[factor.function](physical)
                return self._known[factor]
            coefficients = self._channels[factor.channel]
            eigenvalues = self._calculus.eigenvalues
            if factor.laplacians > 0:
                coefficients = coefficients * -eigenvalues
            elif factor.laplacians:
                coefficients = coefficients * ((eigenvalues > 1e-6) / -eigenvalues.clamp_min(1e-6))
            self._known[factor] = self._calculus.of(factor.channel).at_points(coefficients, factor.along)
        return self._known[factor]


class Flow:
    """Integrates an equation, with `values` (batch, term) for its terms and `params` (batch, parameter).

    `scales` are the physical sizes of the channels, of which the first `fields` are the state's.
    Unless it `is_forecast`, the equation is being fitted, and is kept near the data.
    """

    def __init__(
        self,
        equation: Equation,
        calculus: Calculus,
        values: Tensor,
        params: Tensor,
        scales: Sequence[float],
        fields: int,
        is_forecast: bool = False,
    ) -> None:
        self._is_forecast = is_forecast
        self.equation = equation
        self.calculus = calculus
        self._scales = scales
        self._by_sample = (-1, *[1] * len(calculus.shape))
        weights = values * monomials_of(params, [term.monomial for term in equation.terms])
        by_form: list[dict[Form, Tensor]] = [{} for _ in range(fields)]
        for place, term in enumerate(equation.terms):
            by_form[term.field][term.form] = by_form[term.field].get(term.form, 0) + weights[:, place]
        zero = params.new_zeros(params.shape[0], *calculus.shape)
        self.symbol = self._symbol(by_form, zero)
        self._sources = [self._source(field, own, zero) for field, own in enumerate(by_form)]
        # Products that end in the same way share one transform.
        self._groups: list[dict[Form, list[tuple[Form, Tensor]]]] = [{} for _ in range(fields)]
        for groups, own in zip(self._groups, by_form, strict=True):
            for form, weight in own.items():
                if form.products:
                    groups.setdefault(form._replace(products=()), []).append((form, weight))
        self.reads_inputs = any(factor.channel >= fields for term in equation.terms for factor in term.form.factors)
        self._usual_stepper: Etdrk | None = None

    def _symbol(self, by_form: Sequence[dict[Form, Tensor]], zero: Tensor) -> Symbol:
        def part(is_imaginary: bool) -> Tensor:
            sums = []
            for own in by_form:
                forms = [form for form in own if form.kind in SYMBOLS and is_odd(form) == is_imaginary]
                sums.append(
                    sum((own[form].view(self._by_sample) * symbol_of(form, self.calculus) for form in forms), zero)
                )
            return torch.stack(sums)

        real = part(False)
        # Modes in which the data had no power may not grow; or, by an exact equation, no quicker than a constant does.
        fastest = torch.zeros_like(real)
        if self._is_forecast and max(self.equation.misfit) < _EXACT:
            rates = [zero + own[_GROWTH].view(self._by_sample) if _GROWTH in own else zero for own in by_form]
            fastest = torch.stack(rates).clamp_min(0)
        real = real.where((self.calculus.eigenvalues <= self.equation.growth_limit) | (real <= fastest), fastest)
        return Symbol(real, part(True) if any(is_odd(term.form) for term in self.equation.terms) else None)

    def _source(self, field: int, own: dict[Form, Tensor], zero: Tensor) -> Tensor:
        if not (forms := [form for form in own if form.kind == "source"]):
            return zero
        modes = constant_like(zero, [form.power for form in forms], torch.long)
        patterns = (modes[:, None] == torch.arange(math.prod(self.calculus.shape), device=zero.device)).to(zero)
        return (torch.stack([own[form] for form in forms], dim=1) @ patterns).view_as(zero)

    def rate(self, state: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        """The rate of a state without the part of the linear symbol: its sources and its products."""
        rates = self.rates(state, inputs)
        return torch.stack(rates) if len(rates) > 1 else rates[0][None]

    def rates(self, state: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
        """That `rate`, field by field."""
        factors = FactorValues(self.calculus, [*state.unbind(), *inputs], self._scales)
        rates = []
        for field, (rate, groups) in enumerate(zip(self._sources, self._groups, strict=True)):
            for ending, members in groups.items():
                total = None
                for form, weight in members:
                    values = factors.sum_of(form)
                    weight = weight.view(-1, *[1] * (values.ndim - 1))
                    total = values * weight if total is None else torch.addcmul(total, values, weight)
                assert total is not None
                rate = rate + factors.coefficients_of(ending, total, field)
            rates.append(rate)
        return rates

    def path(
        self, state: Tensor, inputs: Tensor | None, interval: Tensor | None = None, substeps: int | None = None
    ) -> Iterator[Tensor]:
        """Yield the state after each substep of one frame.

        Args:
            state: At the start.
            inputs: Those at the start and at the end, (2, channel, batch, *modes), if the equation `reads_inputs`.
            interval: (batch,): the frame's length, if it is not 1. A longer one takes more substeps.
            substeps: For a frame of length 1, in place of the equation's.
        """
        largest = _LARGEST_IN_A_FORECAST if self._is_forecast else _LARGEST_IN_FITTING
        usual = substeps or self.equation.substeps
        counts: Tensor | int = usual
        if interval is not None:
            counts = (interval * usual - 1e-3).ceil().clamp_min(1).view(self._by_sample)
        stepper = self._usual_stepper if interval is None and not substeps else None
        if stepper is None:
            length = 1.0 if interval is None else interval.view(self._by_sample)
            stepper = Etdrk(self.symbol, length / counts, self.equation.order, self.calculus.times_i)
            if interval is None and not substeps:
                self._usual_stepper = stepper
        for substep in range(counts if isinstance(counts, int) else int(counts.max())):

            def rate(now: Tensor, share: float, substep: int = substep) -> Tensor:
                if inputs is None:
                    return self.rate(now, ())
                return self.rate(now, inputs[0].lerp(inputs[1], (substep + share) / counts).unbind())

            after = stepper(state, rate).nan_to_num(largest).clamp(-largest, largest)
            state = after if isinstance(counts, int) else after.where(substep < counts, state)
            yield state

    def advance(
        self, frame: Tensor, inputs: Tensor | None, interval: Tensor | None = None, substeps: int | None = None
    ) -> Tensor:
        """The frame (field, batch, *space) after this one. The rest is as for `path`, but `inputs` are at points."""
        start = self.calculus.analyse(frame)
        coefficients = self.calculus.analyse(inputs) if inputs is not None and self.reads_inputs else None
        end = functools.reduce(lambda _, state: state, self.path(start, coefficients, interval, substeps))
        if not any(self.equation.memory):
            return self.calculus.synthesise(end)
        memory = constant_like(frame, self.equation.memory).view(-1, *[1] * (frame.ndim - 1))
        if interval is not None:
            memory = memory ** interval.view(-1, *[1] * (frame.ndim - 2))
        return self.calculus.synthesise(end) + memory * (frame - self.calculus.synthesise(start))
