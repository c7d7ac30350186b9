"""Alternate between proposing terms and fitting them, until the equation no longer improves."""

import logging
import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from data_tools.format.dataset import Dataset
from data_tools.format.statistics import lacks_values
from framework.models.continuous.discovery.misfit import EXACT_WITH_GAPS, Misfit
from framework.models.continuous.discovery.refinement import (
    Linearisation,
    coarser_schemes,
    other_discretisations,
    with_substeps,
    without_needless_terms,
)
from framework.models.continuous.discovery.regression import propose
from framework.models.continuous.discovery.safeguards import bounded, empty_equation, stiff_equation
from framework.models.continuous.discovery.skill import only_skilful, with_errors
from framework.models.continuous.discovery.transitions import SampledTransitions, Work
from framework.models.continuous.equation import MOST_SUBSTEPS, Equation
from framework.models.continuous.flow import monomials_of
from framework.models.view import FamilyView

logger = logging.getLogger(__name__)

_VALUES = 2**16  # in one frame of all the transitions
_FEWEST_TRANSITIONS = 6
_MOST_TRANSITIONS = 512
_LONGEST_SEGMENT = 4
_MOST_ROUNDS = 12
_MOST_ESTIMATES = 4  # of the gaps, in a round
_WORK = 4e10  # for an effort of 1: a few minutes of one core
_WORTH_A_ROUND = 0.08  # in the logarithm of the squared error
_WORTH_A_CHANGE = 0.1  # of the discretisation or the scheme, in the same units
_PENALTY_OF_FITTING = 0.04  # for each term, in the same units
_POOR = 0.3  # of the change in a frame: an error that leaves much to the experts
_LOOSE = 0.01  # of the change in a frame: an error that is noise or a missing term, and not rounding


@torch.no_grad()
def discover(
    view: FamilyView, dataset: Dataset, order: int, tolerance: float, effort: float, earlier: Equation | None = None
) -> Equation:
    """Find the equation of a train split. A field for which there is none gets no terms.

    The result depends on the arguments alone.

    Args:
        view: The family, as the model sees it.
        dataset: Its train split.
        order: The most factors in a product.
        tolerance: The integrator's error that is always enough, over the change in a frame.
        effort: A factor on the work after which no further round begins.
        earlier: An equation to start from, if it fits at all.
    """
    values = math.prod(view.domain.shape) * len(view.description.fields)
    count = min(max(_VALUES // values, _FEWEST_TRANSITIONS), _MOST_TRANSITIONS)
    steps = min(_LONGEST_SEGMENT, min(entry.frames for entry in dataset.entries) - 1)
    segments = SampledTransitions.read(view, dataset, count, 1, Work())
    search = _Search(segments, order, tolerance, effort * _WORK)
    found = [empty_equation(segments)]
    if earlier and sum(with_errors(segments, earlier).misfit) < sum(with_errors(segments, found[0]).misfit):
        found.append(earlier)
    for number in range(_MOST_ROUNDS):
        equation, gain = search.improved(found[-1])
        if not number and segments.inputs is not None and view.domain.shape:
            misfit_at_start = Misfit(segments, found[0])
            driven = search.fitted(misfit_at_start, stiff_equation(segments, found[0]))
            equation = min(equation, driven, key=misfit_at_start.cost)
            gain = misfit_at_start.cost(found[0]) - misfit_at_start.cost(equation)
        equation, gain_in_gaps = search.with_gaps_estimated(equation)
        gain += gain_in_gaps
        segments = search.data
        if gain < _WORTH_A_ROUND:
            equation, gain = search.with_other_numerics(equation)
        found.append(equation)
        misfit = max(with_errors(segments, equation).misfit)
        logger.debug(
            "Round %d: %d terms, %d×%d stages, misfit %.2g, gain %.2g, work %.2g",
            number + 1,
            len(equation.terms),
            equation.substeps,
            equation.order,
            misfit,
            gain,
            segments.work.done,
        )
        if gain < _WORTH_A_ROUND or segments.work.done > effort * _WORK:
            break
    if segments.measured is not None and equation.terms:  # some may have made up for the first estimates
        equation = without_needless_terms(Misfit(segments, equation), equation)
        found.append(equation)
    if misfit > _POOR:  # then a source stands for the mean of what is missed, which the experts learn better
        equation = _without(equation, "source")
        found.append(equation)
    equation = bounded(view, dataset, found, is_doubtful=misfit > _LOOSE, effort=effort)
    found.append(equation)
    if misfit > _LOOSE and steps > 1 and equation.terms:  # over several frames the signal grows, and noise does not
        longer = SampledTransitions.read(view, dataset, max(count // 2, _FEWEST_TRANSITIONS), steps, segments.work)
        if longer.cost(equation) * len(equation.terms) < effort * _WORK:
            refitted = Linearisation(Misfit(longer.estimated_by(equation), equation), equation).fitted(equation)
            equation = bounded(view, dataset, [*found, refitted], is_doubtful=True, effort=effort)
    if earlier:
        equation = _with_monomials_of(earlier, equation, segments.params)
    has_lost_values = lacks_values(dataset.manifest.statistics, sum(entry.frames for entry in dataset.entries))
    equation = replace(equation, keeps_values=has_lost_values or segments.measured is not None)
    return only_skilful(segments, dataset, equation)


def _without(equation: Equation, kind: str) -> Equation:
    """The equation without the terms whose form is of this kind."""
    return replace(equation, terms=tuple(term for term in equation.terms if term.form.kind != kind))


def _with_monomials_of(earlier: Equation, equation: Equation, params: Tensor) -> Equation:
    """Give terms the earlier equation's dependence on a parameter, which data at one value of it cannot show."""
    terms = []
    for term in equation.terms:
        known = [one.monomial for one in earlier.terms if (one.field, one.form) == (term.field, term.form)]
        factors = monomials_of(params, known)
        is_told = len(known) == 1 and not term.monomial.power and (factors == factors[0]).all() and factors.all()
        terms.append(term._replace(monomial=known[0], value=term.value / float(factors[0])) if is_told else term)
    return replace(equation, terms=tuple(terms))


class _Search:
    """Improves an equation on single transitions, one round at a time."""

    def __init__(self, data: SampledTransitions, order: int, tolerance: float, work: float) -> None:
        self.data = data
        self._order = order
        self._tolerance = tolerance
        self._work = work

    def improved(self, equation: Equation) -> tuple[Equation, float]:
        """A better equation, or the same, and by how much its cost is lower."""
        misfit = Misfit(self.data, equation)
        before = misfit.cost(equation)
        proposals = propose(misfit, equation, self._order)
        for share in (1.0, 0.5, 0.2):  # the regression is linear, and may overshoot
            trials = [equation.towards(proposal, share) for proposal in proposals]
            trials = [self._stable(misfit, trial) for trial in trials if trial.terms]
            if any(misfit.cost(trial) < before + 1 for trial in trials):
                break
        starts = [self._most_promising(misfit, trials)] if trials else []
        best = equation
        for start in (*starts, equation):
            if start.terms and misfit.cost(start) < before + 1 and misfit.cost(best) > before - _WORTH_A_ROUND:
                best = min(best, self.fitted(misfit, start), key=misfit.cost)
        return best, before - misfit.cost(best)

    def with_gaps_estimated(self, equation: Equation) -> tuple[Equation, float]:
        """Estimate the data's gaps with the equation and fit it again, in turns. Returns the same as `improved`."""
        total = 0.0
        for _ in range(_MOST_ESTIMATES if self.data.measured is not None and equation.terms else 0):
            if max(before := with_errors(self.data, equation).misfit) < EXACT_WITH_GAPS:
                break
            self.data = self.data.estimated_by(equation)
            linearisation = Linearisation(Misfit(self.data, equation), equation)
            equation = linearisation.pruned(linearisation.fitted(equation))
            errors = np.hypot([before, with_errors(self.data, equation).misfit], EXACT_WITH_GAPS)
            gain = 2 * float(np.log(errors[0] / errors[1]).mean())
            total += max(gain, 0)
            if gain < _WORTH_A_ROUND or not equation.terms:
                break
        return equation, total

    def with_other_numerics(self, equation: Equation) -> tuple[Equation, float]:
        """Like `improved`, but from other discretisations and schemes, for which some terms may have stood in."""
        misfit = Misfit(self.data, equation)
        if not equation.terms or misfit.residual(equation).square().sum() < 100 * misfit.floor:
            return equation, 0.0
        plain = _without(equation, "damping")
        starts = [plain, *other_discretisations(misfit, plain)]
        starts += [other for start in starts for other in self._other_schemes(misfit, start)[:1]]
        best = equation
        for start in sorted(starts, key=misfit.cost):
            is_open = self.data.work.done < self._work / 4 and start != equation
            if is_open and (proposals := [one for one in propose(misfit, start, self._order) if one.terms]):
                best = min(best, self.fitted(misfit, self._most_promising(misfit, proposals)), key=misfit.cost)
            if misfit.cost(best) < misfit.cost(equation) - 1:
                break
        gain = misfit.cost(equation) - misfit.cost(best)
        return (best, gain) if gain > _WORTH_A_CHANGE else (equation, 0.0)

    @staticmethod
    def _most_promising(misfit: Misfit, trials: list[Equation]) -> Equation:
        """The trial to fit. It favours few terms, with which fitting is cheaper and gains more."""
        return min(trials, key=lambda trial: misfit.cost(trial) + _PENALTY_OF_FITTING * len(trial.terms))

    def _stable(self, misfit: Misfit, equation: Equation) -> Equation:
        """The equation with more substeps, added for as long as its forecast is far worse than persistence."""
        most = self._most_substeps(equation)
        while misfit.residual(equation).square().sum() > 2 * misfit.change and equation.substeps < most:
            equation = replace(equation, order=4, substeps=min(3 * equation.substeps, most))
        return equation

    def _most_substeps(self, equation: Equation) -> int:
        for_a_substep = self.data.cost(replace(equation, order=4, substeps=1)) * (len(equation.terms) + 20)
        return int(np.clip(self._work / 2 / for_a_substep, 4, MOST_SUBSTEPS))

    def _with_substeps(self, misfit: Misfit, equation: Equation) -> Equation:
        if equation.order == 2:  # which was chosen for how well it fits
            return equation
        return with_substeps(misfit, equation, self._tolerance, self._most_substeps(equation))

    def fitted(self, misfit: Misfit, equation: Equation) -> Equation:
        """The equation with the values, the discretisation and the scheme that fit best, less needless terms."""
        equation = self._with_substeps(misfit, equation)
        linearisation = Linearisation(misfit, equation)
        equation = linearisation.fitted(equation)
        for others in (partial(other_discretisations, misfit), partial(self._other_schemes, misfit)):
            cost = misfit.cost(equation)
            fitted = [
                linearisation.fitted(other)
                for other in sorted(others(equation), key=misfit.cost)[:2]
                if misfit.cost(other) < cost + 4
            ]
            if fitted and misfit.cost(best := min(fitted, key=misfit.cost)) < cost - _WORTH_A_CHANGE:
                equation = best
        return linearisation.pruned(linearisation.fitted(self._with_substeps(misfit, equation)))

    def _other_schemes(self, misfit: Misfit, equation: Equation) -> list[Equation]:
        fourth = [] if equation.order == 4 else [self._with_substeps(misfit, replace(equation, order=4))]
        return [*coarser_schemes(equation), *fourth]
