"""Find and fit what varies in space and was not given: a forcing, and coefficients.

Each has too many values to be fitted through the integrator. So all that they could explain is projected out of the
errors, the terms are fitted to the rest, and the patterns then take up what is left.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from data_tools.geometry.domain import Grid
from framework.bases.selection import direction_names
from framework.models.continuous.equation import Equation
from framework.models.continuous.integrator import Symbol, phi_functions
from framework.models.terms import Factor
from framework.models.zero_shot.equation.misfit import HistoryMisfit
from framework.models.zero_shot.equation.proposals import TermRegression
from framework.models.zero_shot.equation.states import States
from framework.models.zero_shot.equation.system import Products, Source, System, Varying

_MODES_ON_A_LINE, _MODES = 24, 60  # of a coefficient
_FREQUENCIES = np.geomspace(0.3, 2.4, 10)  # in radians a frame. A slower one would fit any smooth error.
_MOST_SHAPES = 3
_SPARE_TRANSITIONS = 3  # beyond those that a source's shapes in time take up
_SPARSITY = 0.15
_MOST_VARYING = 6
_ABSORPTIONS = 4
_RIDGE = 1e-7
# What each must gain, in the logarithm of the squared error.
_WORTH_A_COEFFICIENT, _WORTH_A_SOURCE, _WORTH_A_FREQUENCY = 1.5, 2.0, 4.0


def penalty_of_patterns(system: System) -> float:
    """What a system's patterns must gain, in the logarithm of the squared error of a field on average."""
    penalty = _WORTH_A_COEFFICIENT * len({one.field for one in system.varying}) / len(system.record.searched)
    if system.source:
        penalty += _WORTH_A_SOURCE + _WORTH_A_FREQUENCY * bool(system.source.frequency)
    return penalty


def with_source(system: System, frequency: float = 0.0) -> System:
    """The system with a source that is zero so far, in place of any that it has among its terms."""
    patterns = torch.zeros(_MOST_SHAPES if frequency else 1, system.record.fields, 1, *system.numerics.domain.shape)
    if system.source:
        patterns[0] = system.source.patterns[0]
    terms = tuple(term for term in system.equation.terms if term.form.kind != "source")
    return replace(system, equation=replace(system.equation, terms=terms), source=Source(patterns, frequency))


class PatternFit:
    """A `misfit` that is blind to a system's patterns, and the means to fit those.

    With `has_any_source`, it takes enough transitions to tell any kind of source from the terms.
    """

    def __init__(self, system: System, states: States, has_any_source: bool = False) -> None:
        shapes = _MOST_SHAPES if has_any_source else len(system.source.patterns) if system.source else 0
        self.misfit = misfit = HistoryMisfit(system, states, fewest=shapes + _SPARE_TRANSITIONS if shapes else 2)
        self._columns: dict[int, Tensor] = {}  # by field, (column, sample, mode)
        for field in sorted({one.field for one in system.varying}):
            self._columns[field] = self._columns_of([one for one in system.varying if one.field == field])
        self._oscillating = None
        if system.source and system.source.frequency and system.source.patterns[1:].any():
            self._oscillating = field = int(system.source.patterns[1:].transpose(0, 1).flatten(1).norm(dim=1).argmax())
            self._columns[field] = self._before_own(self._by_frequency(field), field)
        self._project(system.source, self._columns)
        misfit.system.work.done += sum(len(some) * some.numel() for some in self._columns.values())

    def absorbed(self, equation: Equation) -> System:
        """The system with a fitted equation, whose patterns have taken up what they can of its errors."""
        best = system = self.misfit.system.with_equation(equation)
        least = math.inf
        for _ in range(_ABSORPTIONS if system.source or system.varying else 0):
            defects = self.misfit.following(system).defects(equation)[0]
            if not (square := float(defects.square().sum())) < least:
                return best
            best, system = system, self._corrected(system, defects)
            if square > 0.7 * least:
                break
            least = square
        return system

    def _corrected(self, system: System, defects: Tensor) -> System:
        """The system with its patterns changed so as to cancel weighted errors (field, sample, mode)."""
        patterns = None if system.patterns is None else system.patterns.clone()
        shift = 0.0
        for field, columns in self._columns.items():
            values = _least_squares(self._without_source(columns, field), self._without_source(defects[field], field))
            defects[field] -= torch.tensordot(values, columns, 1)
            if field == self._oscillating:
                shift, values = float(values[0].clamp(-0.1, 0.1)), values[1:]
            if patterns is not None and any(own := [one.field == field for one in system.varying]):
                waves = _long_waves(system)
                waves = system.numerics.calculus.of(system.record.fields).synthesise(waves)
                patterns[torch.tensor(own)] += torch.tensordot(values.view(-1, len(waves)), waves, 1)[:, None]
        source = system.source and Source(
            system.source.patterns + self._source_of(defects, system), system.source.frequency + shift
        )
        return replace(system, patterns=patterns, source=source)

    def best_extension(self, regression: TermRegression) -> System | None:
        """The system with the further pattern that promises the most, if any promises enough."""
        system = self.misfit.system
        fields = system.record.searched
        before = {field: regression.cost(field, _SPARSITY) for field in fields}
        gains: list[tuple[float, System]] = []
        frames = len(self.misfit.times.unique())
        sources = [] if system.source else [with_source(system)]
        if not (system.source and system.source.frequency):
            sources += [with_source(system, float(frequency)) for frequency in _FREQUENCIES]
        for trial in sources:
            assert trial.source
            if frames >= len(trial.source.patterns) + _SPARE_TRANSITIONS:
                self._project(trial.source, self._columns)
                gain = sum(before[field] - regression.cost(field, _SPARSITY) for field in fields) / len(fields)
                gains.append((gain - penalty_of_patterns(trial) + penalty_of_patterns(system), trial))
        for more in _candidates(system):
            field = more[0].field
            columns = self._before_own(self._columns_of(more), field)
            self._project(system.source, {field: columns})
            gain = before[field] - regression.cost(field, _SPARSITY) - _WORTH_A_COEFFICIENT * (1 + len(more)) / 2
            gains.append((gain / len(fields), _with_varying(system, more)))
        self._project(system.source, self._columns)
        gain, best = max(gains, key=lambda pair: pair[0], default=(0, None))
        return best if gain > 0 else None

    def _before_own(self, columns: Tensor, field: int) -> Tensor:
        """Some columns, and then any that the field has."""
        return torch.cat([columns, self._columns[field]]) if field in self._columns else columns

    def _project(self, source: Source | None, columns: dict[int, Tensor]) -> None:
        """Make the misfit blind to a source, and to columns by field."""
        misfit = self.misfit
        misfit.time_shapes = None if source is None else torch.linalg.qr(self._shapes(source)).Q
        misfit.nuisance = {field: _orthonormal(self._without_source(some, field)) for field, some in columns.items()}

    def _shapes(self, source: Source) -> Tensor:
        """(field, sample, shape): the source's shapes in the middle of each transition, with its weight."""
        return self.misfit.by_sample[..., None] * source.shapes(self.misfit.times + 0.5)

    def _without_source(self, rows: Tensor, field: int) -> Tensor:
        shapes = self.misfit.time_shapes
        return rows if shapes is None else rows - shapes[field] @ (shapes[field].T @ rows)

    def _columns_of(self, varying: Sequence[Varying]) -> Tensor:
        """What each long wave in each of one field's coefficients would add to its rows."""
        misfit, field = self.misfit, varying[0].field
        system = misfit.system
        calculus = system.numerics.calculus
        waves = calculus.of(system.record.fields).at_points(_long_waves(system), None)[:, None]
        columns = []
        for one in varying:
            factors = [(misfit.factors.of(factor), along) for factor, along in one.products]
            for some in waves.split(max(2**18 // factors[0][0].numel(), 1)):
                rates = [calculus.of(field).from_points(some * values, along) for values, along in factors]
                columns.append(misfit.effect_of(sum(rates[1:], rates[0]), field))
            system.work.done += system.cost_of(len(factors), 5, len(waves) * len(factors[0][0]))
        return torch.cat(columns)

    def _by_frequency(self, field: int) -> Tensor:
        """(1, sample, mode): what a higher frequency of the source would add to a field's rows."""
        system, times = self.misfit.system, self.misfit.times + 0.5
        assert system.source
        _, cosines, sines = system.numerics.analyse(system.source.patterns)[:, field, 0]
        _, cosine, sine = system.source.shapes(times).T
        rate = torch.tensordot(torch.stack([-times * sine, times * cosine], 1), torch.stack([cosines, sines]), 1)
        return self.misfit.effect_of(torch.cat([rate] * self.misfit.nodes), field)[None]

    def _source_of(self, defects: Tensor, system: System) -> Tensor:
        """The patterns (shape, field, 1, *space) of a source that would cause weighted errors (field, sample, mode)."""
        misfit, calculus = self.misfit, system.numerics.calculus
        assert system.source
        by_mode = misfit.weights[0, :, :1] / misfit.by_sample[:, :1, None].clamp_min(1e-30)
        amounts = torch.linalg.pinv(self._shapes(system.source)) @ (defects / by_mode.clamp_min(1e-30))
        effects = amounts.new_zeros(*amounts.shape[:2], math.prod(calculus.shape))
        effects[..., misfit.modes] = amounts / math.cos(system.source.frequency / 2)
        effects = effects.transpose(0, 1).reshape(amounts.shape[1], -1, 1, *calculus.shape)
        symbol = system.flow().symbol
        real, imaginary = phi_functions(symbol, 1)[1]
        square = real.square()
        if imaginary is not None:  # a wave that turns a whole period in a frame shows nothing of its source
            square = square + imaginary.square() + (0.03 * phi_functions(Symbol(symbol.real), 1)[1].real).square()
        inverse = Symbol(real, None if imaginary is None else -imaginary).scaled(1 / square)
        return system.numerics.synthesise(inverse.applied(effects, calculus.times_i))


def _candidates(system: System) -> Iterator[tuple[Varying, ...]]:
    """The coefficients that might vary: of growth, of diffusion, and of transport along all directions at once."""
    record, domain = system.record, system.numerics.domain
    directions = range(len(direction_names(domain)))
    if not directions or len(system.varying) + len(directions) > _MOST_VARYING or not len(_long_waves(system)):
        return
    for field in record.searched:
        driver = field - len(record.rate_scales)  # a rate changes with its field
        kinds: list[list[Products]] = [[((Factor(driver), None),)], [((Factor(driver, laplacians=1), None),)]]
        kinds.append([((Factor(driver, along), None),) for along in directions])
        if isinstance(domain, Grid):
            kinds.append([tuple((Factor(driver, along), along) for along in directions)])
            kinds.append([((Factor(driver), along),) for along in directions])
        for kind in kinds:
            if (more := tuple(Varying(field, products) for products in kind))[0] not in system.varying:
                yield more


def _with_varying(system: System, more: Sequence[Varying]) -> System:
    zeros = torch.zeros(len(more), 1, *system.numerics.domain.shape)
    patterns = zeros if system.patterns is None else torch.cat([system.patterns, zeros])
    return replace(system, varying=(*system.varying, *more), patterns=patterns)


def _long_waves(system: System) -> Tensor:
    """(wave, *modes): the longest modes but the constant, of which a coefficient consists."""
    calculus = system.numerics.calculus
    count = _MODES_ON_A_LINE if len(direction_names(system.numerics.domain)) == 1 else _MODES
    eigenvalues = calculus.eigenvalues.expand(calculus.shape).flatten()
    places = eigenvalues.argsort(stable=True)[: 2 * count]
    waves = torch.zeros(len(places), len(eigenvalues)).scatter_(1, places[:, None], 1).view(-1, *calculus.shape)
    exists = calculus.of(system.record.fields).synthesise(waves).flatten(1).norm(dim=1) > 0
    return waves[exists & (eigenvalues[places] > 1e-6)][: min(count, len(eigenvalues) // 4)]


def _least_squares(columns: Tensor, target: Tensor) -> Tensor:
    """The ridge solution for columns (column, sample, mode), which leaves alone what the data do not show."""
    columns = columns.flatten(1).double()
    gram = columns @ columns.T
    ridge = _RIDGE * gram.diagonal().median() + 1e-30
    return torch.linalg.solve(gram + ridge * torch.eye(len(gram)), columns @ target.flatten().double()).float()


def _orthonormal(columns: Tensor) -> Tensor:
    """(row, column): a basis of what columns (column, sample, mode) can explain under that ridge."""
    columns = columns.flatten(1).double()
    gram = columns @ columns.T
    sizes, directions = torch.linalg.eigh(gram)
    kept = sizes > _RIDGE * gram.diagonal().median() + 1e-30
    return (columns.T @ (directions[:, kept] / sizes[kept].sqrt())).float()
