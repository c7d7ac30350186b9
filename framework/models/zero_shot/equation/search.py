"""Search for the equation of a record, within a counted amount of work."""

import logging
from collections.abc import Iterable

import torch

from framework.models.continuous.discovery.safeguards import growth_limit
from framework.models.continuous.discovery.transitions import Work
from framework.models.continuous.equation import CLEAR_MISFIT, Equation
from framework.models.zero_shot.equation.fit import Fit, better
from framework.models.zero_shot.equation.misfit import EXACT
from framework.models.zero_shot.equation.numerics import finer_numerics, first_numerics, other_ends, other_numerics
from framework.models.zero_shot.equation.patterns import PatternFit, with_source
from framework.models.zero_shot.equation.proposals import Scores, TermRegression, library, shortlist
from framework.models.zero_shot.equation.record import Record
from framework.models.zero_shot.equation.rollout import stays_bounded
from framework.models.zero_shot.equation.rounds import WORTH_A_ROUND, improved, with_fitted_values, without_faint_terms
from framework.models.zero_shot.equation.states import DOUBTFUL, with_gains
from framework.models.zero_shot.equation.system import Numerics, System, Weighting
from framework.models.zero_shot.equation.text import lines_of_system

logger = logging.getLogger(__name__)

_WORK = 1.2e10  # for an effort of 1 and _USUAL_VALUES in a frame, in the units of `System.cost`
_USUAL_VALUES = 2 * 64**2
_FIRST_ROUNDS, _MOST_ROUNDS = 4, 8
_WEIGHTINGS = (Weighting(True, 0.25), Weighting(False, 0.0), Weighting(False, 0.5))
_FEWEST_FRAMES_FOR_MORE = 5  # than constant coefficients and the first order
_MOST_FIELDS_OF_SECOND_ORDER = 3
_KEPT_FITS, _MOST_TESTS = 16, 4  # of whether a fit stays bounded
# Misfits.
_GOOD_ENOUGH = 1.5 * EXACT
_NEAR_NOISE = 1.1  # times that of the noise, which is good enough too
_INEXACT = 5e-4  # from which a pattern or a hidden field is looked for
_AS_GOOD = 1.2  # a factor
_FOUND = 0.2  # below which the main terms are right
# In the logarithm of the squared error.
_WORTH_OTHER_NUMERICS = 0.2
_PROMISING = 1.5  # by which a change may be worse before its terms are fitted again
_CLEARLY_BETTER = 0.5


@torch.no_grad()
def search(record: Record, effort: float, scores: Scores | None = None) -> Fit:
    """Find the system that follows a record best. The result depends on the arguments alone.

    It first tries constant coefficients, in an equation of first order in time and then of second. While that leaves a
    misfit, it goes on to other discretisations and to patterns in space. `scores` propose the first round's forms.
    """
    size = record.frames[0].numel() / _USUAL_VALUES
    searching = _Search(effort * _WORK * max(size, size**0.25), scores)
    best, *others = searching.first_fits(record)
    best = searching.extended(best)
    for other in others:
        if (best.misfit > _INEXACT or best.system.record.is_second_order) and searching.goes_on(best):
            best = better(best, searching.extended(other))
    return _simplified(best) if best.misfit < _INEXACT else searching.bounded(searching.with_noise_filtered(best))


@torch.no_grad()
def refitted(system: System) -> System:
    """The system with the values that fit its record best, for a record that has gained frames."""
    fit = Fit.of(system)
    return better(fit, with_fitted_values(fit)).system if fit.misfit > _INEXACT and system.equation.terms else system


class _Search:
    """The steps of a search, which share one allowance of work. Each step leaves a share of that to the later ones."""

    def __init__(self, allowance: float, scores: Scores | None) -> None:
        self._scores = scores
        self._allowance = allowance
        self._work = Work()
        self._work_of_a_round = 0.0
        self._fits: list[Fit] = []  # the best of all the rounds

    def goes_on(self, fit: Fit, share: float = 1.0) -> bool:
        """Whether a fit could be better, and a further round would end at about a `share` of the allowance or less."""
        is_filtered = fit.system.gains is not None
        least = (_NEAR_NOISE * fit.system.record.misfit_of_noise * (not is_filtered)).clamp_min(_GOOD_ENOUGH)
        has_room = self._work.done + self._work_of_a_round / 2 < share * self._allowance
        return has_room and bool((fit.states.misfit > least).any())

    def first_fits(self, record: Record) -> list[Fit]:
        """The best fits of first and of second order in time that are worth going on from, the likelier one first."""
        first = self._first_fit(record, _WEIGHTINGS[0], _FIRST_ROUNDS)
        second = []
        may_hide = len(record.frames) >= _FEWEST_FRAMES_FOR_MORE and record.fields <= _MOST_FIELDS_OF_SECOND_ORDER
        if may_hide and first.misfit > 10 * _INEXACT and self.goes_on(first, 0.5):
            second.append(self._first_fit(record.with_rates(), _WEIGHTINGS[1], rounds=2))
        for weighting in _WEIGHTINGS[1:] if record.view.domain.shape else ():
            if min(fit.misfit for fit in (first, *second)) > _FOUND and self.goes_on(first, 0.4):
                first = better(first, self._first_fit(record, weighting, _FIRST_ROUNDS))
        second = [fit for fit in second if fit.cost < first.cost + 2 * _CLEARLY_BETTER]
        leads = second and second[0].cost < first.cost - _CLEARLY_BETTER and _has_restoring_term(second[0].system)
        return [*second, first] if leads else [first, *second]

    def extended(self, fit: Fit) -> Fit:
        """The best that more rounds, other numerics and patterns make of a fit."""
        return self._with_patterns(self._with_other_numerics(fit if fit.is_settled else self._converged(fit)))

    def with_noise_filtered(self, best: Fit) -> Fit:
        """Start each transition from a filtered state, if the frames are noisy."""
        filtered = with_gains(best.system, best.states)
        return best if filtered is None else better(best, self._converged(Fit.of(filtered), rounds=2))

    def bounded(self, best: Fit) -> Fit:
        """The fit, unless it is doubtful and soon blows up; and then the best one with fewer terms that does not."""
        fit: Fit | None = best
        for _ in range(_MOST_TESTS if best.misfit > DOUBTFUL and not best.system.is_empty else 0):
            if fit is None or stays_bounded(fit.system):
                return fit or best
            terms = len(fit.system.equation.terms)
            fit = next((one for one in self._fits if len(one.system.equation.terms) < terms), None)
        return best

    def _first_fit(self, record: Record, weighting: Weighting, rounds: int) -> Fit:
        numerics, has_source = first_numerics(record)
        eigenvalues = numerics.calculus.eigenvalues.expand(numerics.calculus.shape)
        empty = Equation(growth_limit=growth_limit(eigenvalues, numerics.analyse(record.frames)))
        system = System(record, empty, numerics, self._work, weighting)
        has_source &= len(record.frames) >= _FEWEST_FRAMES_FOR_MORE
        return self._converged(Fit.of(with_source(system) if has_source else system), rounds)

    def _converged(self, best: Fit, rounds: int = _MOST_ROUNDS, patience: int = 0) -> Fit:
        """The best fit of rounds that go on while they gain enough, or for `patience` rounds more."""
        fit = best
        for _ in range(rounds):
            if not self.goes_on(best):
                break
            fit = self._improved(fit)
            patience -= fit.cost > best.cost - WORTH_A_ROUND
            best = better(best, fit)
            if patience < 0:
                return best._replace(is_settled=True)
        return best

    def _with_other_numerics(self, best: Fit) -> Fit:
        """Try what the data's own solver may have done, and then more modes, for as long as that gains."""
        record = best.system.record
        if not best.system.equation.terms or best.misfit > CLEAR_MISFIT:
            return best
        best = self._with_best_of(best, other_ends(best.system.numerics, record), share=0.6)
        choices = list(other_numerics(best.system.numerics)) if best.misfit < _FOUND else []
        while True:
            choices += finer_numerics(best.system.numerics, record)
            if (other := self._with_best_of(best, choices, share=0.8)) is best:
                return best
            best, choices = other, []

    def _with_best_of(self, best: Fit, choices: Iterable[Numerics], share: float) -> Fit:
        # Faint terms have stood in for what the old numerics lacked.
        plain = best.system.with_equation(without_faint_terms(best.system.equation, spares_plain=True))
        trials = []
        for numerics in choices if self.goes_on(best, share) else ():
            system = plain.with_numerics(numerics)
            test = system.cost(system.record.frames.shape[2]) * len(system.record.frames)
            if self._work.done + 3 * test > self._allowance or not self.goes_on(best, share):
                break
            trials.append(Fit.of(system))
            if 100 * test < self._allowance:
                trials[-1] = with_fitted_values(trials[-1])
        if not trials or (trial := min(trials, key=lambda one: one.cost)).cost > best.cost + 2 * _PROMISING:
            return best
        trial = self._converged(trial, rounds=1)
        return self._converged(trial) if trial.cost < best.cost - _WORTH_OTHER_NUMERICS else best

    def _with_patterns(self, best: Fit) -> Fit:
        """Add a forcing, or coefficients that vary in space, for as long as that gains."""
        while best.system.numerics.domain.shape and best.misfit > _INEXACT and self.goes_on(best, 0.7):
            patterns = PatternFit(best.system, best.states, has_any_source=True)
            extended = patterns.best_extension(TermRegression(patterns.misfit, library(best.system, takes_rare=False)))
            if extended is None:
                break
            trial = self._improved(Fit.of(extended))
            trial = self._converged(trial, rounds=1)
            if trial.cost < best.cost + _PROMISING:
                trial = self._converged(trial, patience=1)
            if trial.cost >= best.cost:
                break
            best = trial
        return best

    def _improved(self, fit: Fit) -> Fit:
        before = self._work.done
        forms = library(fit.system, takes_rare=True)
        if self._scores:
            forms, self._scores = shortlist(forms, self._scores(forms)), None
        fit = improved(fit, forms, self._allowance / 3)
        self._work_of_a_round = self._work.done - before
        self._fits = sorted([*self._fits, fit], key=lambda one: one.cost)[:_KEPT_FITS]
        if logger.isEnabledFor(logging.DEBUG):
            facts = 100 * self._work.done / self._allowance, fit.cost, fit.system.equation.substeps
            logger.debug("%.0f%% of the work, cost %.2f, %d substeps: %s", *facts, lines_of_system(fit.system))
        return fit


def _simplified(fit: Fit) -> Fit:
    """The fit without its faint terms, if they have only made up for values that were not yet right."""
    if (fewer := without_faint_terms(fit.system.equation)) == fit.system.equation:
        return fit
    simpler = with_fitted_values(fit._replace(system=fit.system.with_equation(fewer)))
    return simpler if simpler.misfit < max(_AS_GOOD * fit.misfit, _GOOD_ENOUGH) else fit


def _has_restoring_term(system: System) -> bool:
    """Whether a term of second order reads no rate. If none does, a steady forcing has been differentiated away."""
    rates = system.record.searched
    forms = (term.form for term in system.equation.terms if term.form.products)
    return any(all(factor.channel not in rates for factor in form.factors) for form in forms)
