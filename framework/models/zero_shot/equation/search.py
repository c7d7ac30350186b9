"""Search for the equation of a record, within a counted amount of work."""

import itertools
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from framework.models.continuous.discovery.refinement import Linearisation
from framework.models.continuous.discovery.safeguards import growth_limit
from framework.models.continuous.discovery.transitions import Work
from framework.models.continuous.equation import CLEAR_MISFIT, SYMBOLS, Equation, Form, Term
from framework.models.zero_shot.equation.misfit import EXACT, HistoryMisfit
from framework.models.zero_shot.equation.numerics import (
    finer_numerics,
    first_numerics,
    other_ends,
    other_numerics,
    with_gains,
)
from framework.models.zero_shot.equation.patterns import PatternFit, penalty_of_patterns, with_source
from framework.models.zero_shot.equation.proposals import FRACTIONAL, Scores, TermRegression, library, shortlist
from framework.models.zero_shot.equation.record import Record
from framework.models.zero_shot.equation.rollout import rollout
from framework.models.zero_shot.equation.states import DOUBTFUL, States, estimated
from framework.models.zero_shot.equation.system import Numerics, System, Weighting
from framework.models.zero_shot.equation.text import lines_of_system

logger = logging.getLogger(__name__)

_WORK = 1.2e10  # for an effort of 1 and up to _USUAL_VALUES in a frame: about three seconds of one core
_USUAL_VALUES = 2 * 64**2
_FIRST_ROUNDS, _MOST_ROUNDS = 4, 8
_MOST_SUBSTEPS = 96
_SPARSITIES = (0.6, 0.15, 0.03)  # what a plain term must gain. High ones help while the path is poor.
_GOOD_ENOUGH = 1.5 * EXACT
_WEIGHTINGS = (Weighting(), Weighting(False, 0.0), Weighting(False, 0.5))
_FOUND = 0.2
_NEAR_NOISE = 1.1
_POOR = 0.05
_INEXACT = 5e-4  # a misfit from which a pattern or a hidden field is looked for
# The rest are in the logarithm of the squared error.
_WORTH_A_ROUND = 0.25
_PENALTY_OF_A_TERM = 0.04
_WORTH_OTHER_NUMERICS = 0.2
_WORTH_HIDDEN_FIELDS = 1.5
_CLEARLY_BETTER = 0.5
_TESTED_FRAMES = 10
_LARGEST = 2.5  # times the history's, of any value in those frames
_MOST_TESTS = 4
_KEPT_FITS = 16
_POWER_STEP = 0.02


class Fit(NamedTuple):
    """A system, and how it follows its record."""

    system: System
    states: States
    is_settled: bool = False  # a further round has gained little

    @classmethod
    def of(cls, system: System) -> "Fit":
        """Test a system on all the frames of its record."""
        states = estimated(system)
        return cls(system.with_equation(replace(system.equation, misfit=tuple(states.misfit.tolist()))), states)

    @property
    def misfit(self) -> float:
        """The root mean square over the fields."""
        return float(self.states.misfit.square().mean().sqrt())

    @property
    def cost(self) -> float:
        """The logarithm of the squared misfit, and what the system's parts must gain, for a field on average."""
        system = self.system
        penalties = _PENALTY_OF_A_TERM * len(system.equation.terms) / system.record.given + penalty_of_patterns(system)
        penalties += _WORTH_HIDDEN_FIELDS * bool(system.record.rate_scales)
        return float((self.states.misfit.square() + EXACT**2).log().mean()) + penalties


@torch.no_grad()
def search(record: Record, effort: float, scores: Scores | None = None) -> Fit:
    """Find the system that follows a record best. The result depends on the arguments alone.

    It first tries constant coefficients and the given fields alone. While that leaves a misfit, it goes on to other
    discretisations, to patterns in space, and to an equation of second order in time, which stands for hidden fields.
    The first round tries only the forms that have good `scores`, or none.
    """
    size = record.frames[0].numel() / _USUAL_VALUES
    searching = _Search(effort * _WORK * max(size, size**0.25), scores)
    best, *others = searching.first_fits(record)
    best = searching.extended(best)
    for other in others:
        if (best.misfit > _INEXACT or best.system.record.rate_scales) and searching.goes_on(best):
            best = _better(best, searching.extended(other))
    return searching.bounded(searching.with_noise_filtered(best))


@torch.no_grad()
def refitted(system: System) -> System:
    """The system with the values that fit its record best, for a record that has gained frames."""
    fit = Fit.of(system)
    if fit.misfit < _INEXACT or not system.equation.terms:
        return system
    patterns = PatternFit(system, fit.states)
    equation = Linearisation(patterns.misfit, system.equation).fitted(system.equation)
    return _better(fit, Fit.of(patterns.absorbed(equation))).system


class _Search:
    """The steps of a search, which share one allowance of work."""

    def __init__(self, allowance: float, scores: Scores | None) -> None:
        self._scores = scores
        self._allowance = allowance
        self._fits: list[Fit] = []  # the best of all the rounds
        self._work = Work()
        self._work_of_a_round = 0.0

    def goes_on(self, fit: Fit, share: float = 1.0) -> bool:
        """Whether a fit could be better, and less than a `share` of the work is done."""
        least = (_NEAR_NOISE * fit.system.record.misfit_of_noise * (fit.system.gains is None)).clamp_min(_GOOD_ENOUGH)
        return (
            bool((fit.states.misfit > least).any())
            and self._work.done + self._work_of_a_round / 2 < share * self._allowance
        )

    def first_fits(self, record: Record) -> list[Fit]:
        """The best fits of first and of second order in time that are worth going on from, the better one first."""
        first = self.converged(self.start(record, _WEIGHTINGS[0]), rounds=_FIRST_ROUNDS)
        second = []
        if first.misfit > 10 * _INEXACT and len(record.frames) > 4 and record.fields <= 3 and self.goes_on(first, 0.5):
            second.append(self.converged(self.start(record.with_rates(), _WEIGHTINGS[1]), rounds=2))
        for weighting in _WEIGHTINGS[1:] if record.view.domain.shape else ():
            if min(fit.misfit for fit in (first, *second)) > _FOUND and self.goes_on(first, 0.4):
                first = _better(first, self.converged(self.start(record, weighting), rounds=_FIRST_ROUNDS))
        # A forcing or a varying coefficient may yet mend the first, and any smooth history suits the second a little.
        second = [fit for fit in second if fit.cost < first.cost + 1]
        return [*second, first] if second and second[0].cost < first.cost - _CLEARLY_BETTER else [first, *second]

    def extended(self, fit: Fit) -> Fit:
        """The best that more rounds, other numerics and patterns make of a fit."""
        return self.with_patterns(self.with_other_numerics(fit if fit.is_settled else self.converged(fit)))

    def start(self, record: Record, weighting: Weighting) -> Fit:
        """A system with no terms."""
        numerics, has_source = first_numerics(record)
        limit = growth_limit(
            numerics.calculus.eigenvalues.expand(numerics.calculus.shape), numerics.analyse(record.frames)
        )
        system = System(record, Equation(growth_limit=limit), numerics, self._work, weighting)
        return Fit.of(with_source(system) if has_source and len(record.frames) > 4 else system)

    def converged(self, best: Fit, rounds: int = _MOST_ROUNDS, patience: int = 0) -> Fit:
        """The best fit of rounds that go on while they gain enough, or for `patience` rounds more."""
        fit = best
        for _ in range(rounds):
            if not self.goes_on(best):
                break
            fit = self._improved(fit)
            self._log("round", fit)
            patience -= fit.cost > best.cost - _WORTH_A_ROUND
            best = _better(best, fit)
            if patience < 0:
                return best._replace(is_settled=True)
        return best

    def with_other_numerics(self, best: Fit) -> Fit:
        """Try what the data's own solver may have done, and then more modes, for as long as that gains."""
        if not best.system.equation.terms or best.misfit > CLEAR_MISFIT:
            return best
        if self.goes_on(best, 0.6):
            best = self._with_best_of(best, other_ends(best.system.numerics, best.system.record))
        if self.goes_on(best, 0.6) and best.misfit < _FOUND:
            best = self._with_best_of(best, other_numerics(best.system.numerics))
        while self.goes_on(best, 0.8):
            finer = self._with_best_of(best, finer_numerics(best.system.numerics, best.system.record))
            if finer is best:
                break
            best = finer
        return best

    def _with_best_of(self, best: Fit, choices: Iterable[Numerics]) -> Fit:
        trials = []
        for numerics in choices:
            trials.append(Fit.of(best.system.with_numerics(numerics)))
            if self._work_of_a_round < self._allowance / 50 and self.goes_on(best, 0.4):
                trials[-1] = self._improved(trials[-1])
            self._log(f"numerics {numerics.resolutions[0]} {numerics.has_differences}", trials[-1])
            if not self.goes_on(best, 0.7):
                break
        if not trials:
            return best
        trial = min(trials, key=lambda one: one.cost)
        if trial.cost > best.cost + 1.5:
            return best
        trial = self.converged(trial, rounds=1)
        return self.converged(trial) if trial.cost < best.cost - _WORTH_OTHER_NUMERICS else best

    def with_patterns(self, best: Fit) -> Fit:
        """Add a forcing, or coefficients that vary in space, for as long as that gains."""
        while best.system.numerics.domain.shape and best.misfit > _INEXACT and self.goes_on(best, 0.8):
            patterns = PatternFit(best.system, best.states, fewest=6)
            extended = patterns.best_extension(TermRegression(patterns.misfit, library(best.system, takes_rare=False)))
            if extended is None:
                break
            trial = self._improved(self._improved(Fit.of(extended)))
            self._log("pattern", trial)
            trial = self.converged(trial, patience=1) if trial.cost < best.cost + 2 else trial
            if trial.cost >= best.cost:
                break
            best = trial
        return best

    def bounded(self, best: Fit) -> Fit:
        """The fit, unless it is doubtful and soon blows up; and then the best one with fewer terms that does not."""
        if best.misfit < DOUBTFUL:
            return best
        fit: Fit | None = best
        for _ in range(_MOST_TESTS):
            if fit is None or _stays_bounded(fit.system):
                return fit or best
            terms = len(fit.system.equation.terms)
            fit = next((one for one in self._fits if len(one.system.equation.terms) < terms), None)
        return best

    def with_noise_filtered(self, best: Fit) -> Fit:
        """Start each transition from a filtered state, if the frames are noisy."""
        if (
            best.misfit < _INEXACT
            or not best.system.equation.terms
            or (filtered := with_gains(best.system, best.states)) is None
        ):
            return best
        return _better(best, self.converged(Fit.of(filtered), rounds=2))

    def _improved(self, fit: Fit) -> Fit:
        """One round: propose terms, and fit the most promising through the integrator."""
        system, done = fit.system, self._work.done
        patterns = PatternFit(system, fit.states)
        misfit = patterns.misfit
        equation = system.equation
        before = misfit.cost(equation)
        forms = library(system, takes_rare=True)
        if self._scores:
            forms, self._scores = shortlist(forms, self._scores(forms)), None
        proposals = TermRegression(misfit, forms).proposals(_SPARSITIES)
        trials: Sequence[Equation] = []
        for share in (1.0, 0.4):  # the regression is linear, and may overshoot
            trials = self._stable(misfit, [_between(equation, one, share) for one in proposals if one.terms])
            if any(misfit.cost(trial) < before + 1 for trial in trials):
                break
        starts = sorted(trials, key=lambda trial: misfit.cost(trial) + _PENALTY_OF_A_TERM * len(trial.terms))[:1]
        if fit.misfit > _POOR:
            starts = [_with_diffusion(start, system.record) for start in starts]
        best = equation
        for start in (*starts, equation):
            if start.terms and misfit.cost(start) < before + 2 and misfit.cost(best) > before - _WORTH_A_ROUND:
                best = min(best, self._fitted(misfit, start), key=misfit.cost)
        fit = Fit.of(patterns.absorbed(best))
        self._work_of_a_round = self._work.done - done
        self._fits = sorted([*self._fits, fit], key=lambda one: one.cost)[:_KEPT_FITS]
        return fit

    def _stable(self, misfit: HistoryMisfit, trials: list[Equation]) -> list[Equation]:
        """The trials with more substeps, added for as long as a forecast is far worse than persistence."""
        stable = []
        substeps = 1
        for trial in trials:
            trial = replace(trial, substeps=max(trial.substeps, substeps))
            most = self._most_substeps(misfit, trial)
            most = most if not stable else min(most, 3 * trial.substeps)
            while (is_unstable := misfit.residual(trial).square().sum() > 2 * misfit.change) and trial.substeps < most:
                trial = replace(trial, substeps=min(3 * trial.substeps, most))
            substeps = substeps if is_unstable else trial.substeps
            stable.append(trial)
        return stable

    def _most_substeps(self, misfit: HistoryMisfit, equation: Equation) -> int:
        """As many as leave the work for a few rounds."""
        for_a_substep = misfit.system.with_equation(equation).cost(len(misfit.times), substeps=1)
        return int(np.clip(self._allowance / 3 / (len(equation.terms) + 12) / for_a_substep, 4, _MOST_SUBSTEPS))

    def _fitted(self, misfit: HistoryMisfit, equation: Equation) -> Equation:
        """The equation with the values and the substeps that fit best, less needless terms."""
        most = self._most_substeps(misfit, equation)
        equation = _with_one_power(misfit.integrated(equation, EXACT, most))
        if any(term.form.kind in FRACTIONAL for term in equation.terms):
            pairs = _with_pairs_of_powers(equation)
            equation = min(equation, _with_one_power(Linearisation(misfit, pairs).fitted(pairs)), key=misfit.cost)
        linearisation = Linearisation(misfit, equation)
        fitted = linearisation.fitted(equation)
        if misfit.cost(fitted) < misfit.cost(equation) - 1:
            fitted = linearisation.fitted(misfit.integrated(fitted, EXACT, most))
        return linearisation.pruned(fitted)

    def _log(self, step: str, fit: Fit) -> None:
        equation = fit.system.equation
        facts = step, len(equation.terms), equation.substeps, fit.misfit, fit.cost, self._work.done / self._allowance
        logger.debug("After %s: %d terms, %d substeps, misfit %.2g, cost %.2f, work %.2f", *facts)
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug("  %s", "; ".join(lines_of_system(fit.system)))


def _better(fit: Fit, other: Fit) -> Fit:
    return other if other.cost < fit.cost else fit


def _stays_bounded(system: System) -> bool:
    """Whether some frames after the record, under its last inputs, stay about as large as it was or was growing."""
    record = system.record
    frames = record.frames[:, : record.given]
    mean = frames.transpose(0, 1).flatten(1).mean(1).view(-1, *[1] * (frames.ndim - 2))
    sizes = (frames - mean).abs().flatten(2).amax(2)
    limit = _LARGEST * sizes.amax(0) * (sizes[-1] / sizes[:-1].amax(0).clamp_min(1e-30)).clamp(1, 2) ** _TESTED_FRAMES
    later = itertools.islice(rollout(system, lambda _: record.inputs[[-1, -1]]), _TESTED_FRAMES)
    return all(((frame - mean).abs().flatten(1).amax(1) <= limit + 1e-5).all() for frame in later)


def _between(old: Equation, new: Equation, share: float) -> Equation:
    """The new equation's terms, with values that are `share` of the way from the old one's."""
    values = {term.key: term.value for term in old.terms}
    return new.with_values([share * term.value + (1 - share) * values.get(term.key, 0.0) for term in new.terms])


def _with_diffusion(equation: Equation, record: Record) -> Equation:
    """The equation with a diffusion of zero for each field that has none. A poor path hides that from a regression."""
    if not (record.view.domain.shape and equation.terms):
        return equation
    diffusion = Form("laplacian", power=1)
    lacking = set(record.searched) - {term.field for term in equation.terms if term.form.kind in SYMBOLS}
    return replace(
        equation, terms=(*equation.terms, *(Term(field, diffusion, effect=1e3) for field in sorted(lacking)))
    )


def _with_pairs_of_powers(equation: Equation) -> Equation:
    """Each fractional term as two, whose powers lie on either side. Their values then tell the best power."""
    terms: list[Term] = []
    for term in equation.terms:
        if term.form.kind not in FRACTIONAL:
            terms.append(term)
            continue
        forms = (term.form._replace(power=term.form.power + step) for step in (-_POWER_STEP, _POWER_STEP))
        terms += [term._replace(form=form, value=term.value / 2) for form in forms]
    return replace(equation, terms=tuple(terms))


def _with_one_power(equation: Equation) -> Equation:
    """The equation with each field's fractional terms of one kind as one, if their powers are near each other."""
    terms: list[Term] = []
    for term in equation.terms:
        last = terms[-1] if terms else term
        is_alike = (
            terms and term.form.kind in FRACTIONAL and (last.field, last.form.kind) == (term.field, term.form.kind)
        )
        if is_alike and abs(term.form.power - last.form.power) < 0.26 and (value := last.value + term.value):
            step = np.clip(term.value / value * (term.form.power - last.form.power), -0.15, 0.3)
            terms[-1] = last._replace(form=last.form._replace(power=max(last.form.power + step, 0.05)), value=value)
        else:
            terms.append(term)
    return replace(equation, terms=tuple(terms))
