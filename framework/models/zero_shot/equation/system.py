"""An equation with all else that it takes to integrate it: a discretisation, and patterns that vary in space."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from data_tools.geometry.domain import Domain, Grid
from framework.bases.calculus import Calculus, all_modes, calculus_for
from framework.bases.reflected_calculus import OPEN, Ends, ReflectedCalculus, Resolution
from framework.models.continuous.discovery.transitions import Work
from framework.models.continuous.equation import MOST_SUBSTEPS, Equation, Term
from framework.models.continuous.flow import Flow
from framework.models.terms import Factor, Form, Product
from framework.models.zero_shot.equation.record import Record

# What a coefficient multiplies, each with the direction along which that product is differentiated.
Products = tuple[tuple[Factor, int | None], ...]
CONSTANT = Form("source")  # any other source is one mode, whose number `source_form` gives
_DIGIT = 2**14  # more than twice the modes along any axis
_UNTRUSTED_POINTS = 6  # at an open end, through which what is unknown flows in
_OVERHEAD = 6000  # values that take as long as the call of one operation on them


@dataclass(frozen=True)
class Numerics:
    """How an equation is discretised in space. Only an even grid has choices: any other domain has no `ends`."""

    domain: Domain
    ends: tuple[Ends, ...] | None = None
    resolutions: tuple[Resolution, ...] = ()
    has_differences: bool = False
    is_smooth: bool = False  # the modes end where the data's power fades, and not at a cut or at the grid's limit

    @functools.cached_property
    def calculus(self) -> Calculus:
        """The transforms and the derivatives."""
        if self.ends is not None and isinstance(self.domain, Grid):
            return ReflectedCalculus(self.domain, self.ends, self.resolutions, self.has_differences, channel=0)
        return calculus_for(self.domain, self.domain, all_modes(self.domain), torch.empty(0, dtype=torch.float32))

    @property
    def is_refined(self) -> bool:
        """Whether it has modes that the given points cannot tell from others."""
        return any(resolution.modes > 1 for resolution in self.resolutions)

    @functools.cached_property
    def trust(self) -> Tensor | None:
        """(*space): how much the error at each point counts, which is less near an open end. None if all count."""
        trust = torch.ones(self.domain.shape)
        for place, ends in enumerate(self.ends or ()):
            size = self.domain.shape[place]
            rising = ((torch.arange(size) - 1) / min(_UNTRUSTED_POINTS, size / 5)).clamp(0, 1)
            rising = (rising * math.pi / 2).sin().square().view(-1, *[1] * (trust.ndim - place - 1))
            for end, taper in zip(ends or (), (rising, rising.flip(0)), strict=False):
                trust = trust * taper if end.distance == OPEN else trust
        return None if (trust == 1).all() else trust

    def analyse(self, values: Tensor, first: int = 0) -> Tensor:
        """The coefficients of (…, channel, sample, *space), whose first channel has the number `first`."""
        return self._transformed("analyse", values, len(self.domain.shape), self.calculus.shape, first)

    def synthesise(self, coefficients: Tensor) -> Tensor:
        """The values at the given points of coefficients (…, field, sample, *modes)."""
        return self._transformed("synthesise", coefficients, len(self.calculus.shape), self.domain.shape, 0)

    def _transformed(self, transform: str, values: Tensor, axes: int, shape: Sequence[int], first: int) -> Tensor:
        place = values.ndim - axes - 2
        calculi = [self.calculus.of(first + channel) for channel in range(values.shape[place])]
        if len(set(calculi)) == 1:
            return getattr(calculi[0], transform)(values)
        parts = [getattr(one, transform)(own) for one, own in zip(calculi, values.unbind(place), strict=True)]
        return torch.stack(parts, place) if parts else values.new_zeros(*values.shape[: place + 2], *shape)

    def source_form(self, place: int) -> Form:
        """The source that is the mode at one place among the coefficients. Its number holds at any resolution."""
        indices = np.unravel_index(place, self.calculus.shape)
        number = 0
        for index, count, ends in zip(indices, self.calculus.shape, self.ends or (), strict=False):
            is_sine, index = (0, index) if ends else divmod(index, count // 2)
            number = _DIGIT * number + 2 * int(index) + int(is_sine)
        return Form("source", power=1 + (place if self.ends is None else number))

    def source(self, form: Form, field: int) -> Tensor:
        """The coefficients (*modes) of a source in a field's rate. A mode that is not resolved has none."""
        if form == CONSTANT:
            return self.calculus.of(field).analyse(torch.ones(1, *self.domain.shape))[0]
        coefficients = torch.zeros(self.calculus.shape)
        number = int(form.power) - 1
        if self.ends is None:
            coefficients.view(-1)[number] = 1
            return coefficients
        indices: list[int] = []
        for count, ends in reversed(list(zip(self.calculus.shape, self.ends, strict=True))):
            number, digit = divmod(number, _DIGIT)
            index, is_sine = divmod(digit, 2)
            if index >= (count if ends else count // 2):
                return coefficients
            indices.insert(0, index + is_sine * (count // 2))
        coefficients[tuple(indices)] = 1
        return coefficients


class Weighting(NamedTuple):
    """How the bands of modes count in a fit. Where frames are far apart, each way has its own false minima."""

    long_waves_first: bool  # no band counts for more than those of longer waves
    whitening: float  # the power of its squared error by which a band is divided: 0.5 makes all count alike


class Source(NamedTuple):
    """A forcing that was not given, with any pattern in space. It is steady, or also oscillates at one `frequency`."""

    patterns: Tensor  # (shape, field, 1, *space): what each of the `shapes` in time multiplies
    frequency: float = 0.0  # in radians a frame

    def shapes(self, times: Tensor) -> Tensor:
        """(…, shape): one; and the cosine and the sine, if it oscillates."""
        phases = self.frequency * times
        return torch.stack([torch.ones_like(phases), phases.cos(), phases.sin()][: len(self.patterns)], dim=-1)


class Varying(NamedTuple):
    """A coefficient that varies in space about zero, in the rate of one `field`."""

    field: int
    products: Products

    def terms(self, channel: int) -> list[Term]:
        """Its terms, if its pattern is the channel of this number."""
        forms = (Form("products", (Product((Factor(channel), factor)),), along) for factor, along in self.products)
        return [Term(self.field, form, value=1.0) for form in forms]


@dataclass(frozen=True, eq=False)
class System:
    """An equation for a record. Its channels are the fields, the record's inputs, and then the `patterns`."""

    record: Record
    equation: Equation
    numerics: Numerics
    work: Work  # which all the systems of one search share
    weighting: Weighting
    varying: tuple[Varying, ...] = ()
    patterns: Tensor | None = None  # (varying, 1, *space)
    source: Source | None = None
    gains: Tensor | None = None  # (field, 1, *modes): how far a noisy frame corrects the state; None for all the way

    def with_equation(self, equation: Equation) -> "System":
        """The same system with other terms, values or substeps."""
        return replace(self, equation=equation)

    @property
    def is_empty(self) -> bool:
        """Whether nothing has been found yet."""
        return not (self.equation.terms or self.varying)

    @property
    def varying_terms(self) -> list[Term]:
        """The terms whose coefficients vary in space. They are not among the equation's."""
        first = self.record.fields + self.record.inputs.shape[1]
        return [term for channel, one in enumerate(self.varying, first) for term in one.terms(channel)]

    def drivers(self, inputs: Tensor, frame: int) -> Tensor:
        """The coefficients of all that drives the fields: the inputs, the `patterns` and the `source`.

        `inputs` are (time, channel, trajectory, *space), from the `frame` of this number on. So is the result.
        """
        first = self.record.fields
        if self.patterns is not None:
            inputs = torch.cat([inputs, self.patterns.expand(len(inputs), -1, *inputs.shape[2:])], dim=1)
        drivers = self.numerics.analyse(inputs, first)
        if self.source is None:
            return drivers
        times = (frame + torch.arange(len(inputs))).float()[:, None].expand(-1, inputs.shape[2])
        patterns = self.numerics.analyse(self.source.patterns)[:, :, 0]
        return torch.cat([drivers, torch.einsum("tsj,jf...->tfs...", self.source.shapes(times), patterns)], dim=1)

    def with_numerics(self, numerics: Numerics) -> "System":
        """The same system on other modes, with as many more substeps as its derivatives then need."""
        pairs = zip(numerics.resolutions, self.numerics.resolutions, strict=True)
        finer = max((new.modes / old.modes for new, old in pairs), default=1)
        order = max((_explicit_order(term) for term in (*self.equation.terms, *self.varying_terms)), default=0)
        if self.record.is_second_order:  # a wave's frequency is the root of its stiffness
            order /= 2
        substeps = min(math.ceil(self.equation.substeps * finer**order - 0.01), MOST_SUBSTEPS)
        return replace(self, numerics=numerics, equation=replace(self.equation, substeps=substeps))

    def record_drivers(self) -> Tensor:
        """The `drivers` at all the record's frames."""
        return self.drivers(self.record.inputs, 0)

    def flow(self, values: Tensor | None = None, is_forecast: bool = False) -> "DrivenFlow":
        """The equation's flow with `values` (batch, term), or with its own for a batch of any size."""
        own = torch.tensor([[term.value for term in self.equation.terms]], dtype=torch.float32)
        return DrivenFlow(self, own if values is None else values, is_forecast)

    def cost(self, samples: int, substeps: int | None = None) -> float:
        """The work of one step from one frame to the next, for a batch of so many samples."""
        terms = [term for term in (*self.equation.terms, *self.varying_terms) if term.form.products]
        forms = [term.form for term in terms]
        endings = {(term.field, term.form.along, term.form.power) for term in terms}
        transforms = len({factor for form in forms for factor in form.factors}) + len(endings)
        operations = sum(len(form.factors) for form in forms) + 3 * self.record.fields
        stages = 4 * (substeps or self.equation.substeps)
        return stages * self.cost_of(transforms, operations, samples) + self.cost_of(0, 200, 1)

    def cost_of(self, transforms: float, operations: float, samples: int) -> float:
        """The work of some transforms and some operations at each point."""
        shape: Sequence[float] = self.numerics.domain.shape
        if resolutions := self.numerics.resolutions:
            shape = [size * one.points for size, one in zip(shape, resolutions, strict=True)]
        values = samples * math.prod(shape)
        columns = min(sum(shape), sum(self.numerics.calculus.shape) * 1.5)  # of the matrices, which a mesh has few of
        by_transform = len(shape) * 2 * _OVERHEAD + values * (2 + columns / 10)
        return transforms * by_transform + operations * (_OVERHEAD + values)


def _explicit_order(term: Term) -> float:
    """The order of the derivative that limits a term's step. In a product, whose effect is local, it counts half."""
    form = term.form
    inner = max(((factor.along is not None) + 2 * factor.laplacians for factor in form.factors), default=0)
    if not form.products:
        return 0
    order = inner + (form.along is not None) + 2 * form.power
    return order if len(form.factors) == 1 else min(order, 2) / 2


class DrivenFlow(Flow):
    """The flow of a system, whose inputs are its `drivers`."""

    def __init__(self, system: System, values: Tensor, is_forecast: bool) -> None:
        self._system = system
        record = system.record
        calculus = system.numerics.calculus
        no_params = values.new_ones(len(values), 1)
        varying = system.varying_terms
        equation = replace(system.equation, terms=(*system.equation.terms, *varying))
        values = functional.pad(values, (0, len(varying)), value=1)
        super().__init__(equation, calculus, values, no_params, record.scales, record.fields, is_forecast)

    def _source(self, field: int, own: dict[Form, Tensor], zero: Tensor) -> Tensor:
        numerics = self._system.numerics
        forms = [form for form in own if form.kind == "source"]
        return sum((own[form].view(self._by_sample) * numerics.source(form, field) for form in forms), zero)

    def rates(self, state: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The rate of each field by the terms, with any rates that are fields, and with the system's source."""
        record = self._system.record
        rates = [rate.expand_as(state[0]) for rate in super().rates(state, inputs)]
        for field, scale in enumerate(record.rate_scales):
            rates[field] = scale * state[record.given + field]
        if self._system.source is not None:
            rates = [rate + source for rate, source in zip(rates, inputs[-len(rates) :], strict=True)]
        return rates

    def steps(self, state: Tensor, drivers: Tensor, substeps: int | None = None) -> Iterator[Tensor]:
        """The state after each substep of a frame. `drivers` are those at its start and at its end."""
        self._system.work.done += self._system.cost(state.shape[1], substeps)
        return self.path(state, drivers if drivers.shape[1] else None, substeps=substeps)

    def stepped(self, state: Tensor, drivers: Tensor, substeps: int | None = None) -> Tensor:
        """The state (field, batch, *modes) one frame later."""
        return functools.reduce(lambda _, later: later, self.steps(state, drivers, substeps))
