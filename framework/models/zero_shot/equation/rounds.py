"""One round of the search: propose terms by regression, and fit the most promising through the integrator."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from framework.models.continuous.discovery.refinement import Linearisation
from framework.models.continuous.equation import SYMBOLS, Equation, Term
from framework.models.terms import Form
from framework.models.zero_shot.equation.fit import PENALTY_OF_A_TERM, Fit
from framework.models.zero_shot.equation.misfit import EXACT, HistoryMisfit
from framework.models.zero_shot.equation.patterns import PatternFit
from framework.models.zero_shot.equation.powers import with_fitted_powers
from framework.models.zero_shot.equation.proposals import TermRegression
from framework.models.zero_shot.equation.record import Record

_FEWEST_SUBSTEPS, _MOST_SUBSTEPS = 4, 96  # between which the allowance sets the limit
_FORECASTS_OF_A_ROUND = 12  # besides one for each term
_POOR = 0.05  # a misfit from which the path may hide a diffusion
_PLAIN = (Form("laplacian"), Form("laplacian", power=1))
_FAINT = 0.03  # of the largest term's part in the change
_EFFECT_OF_DIFFUSION = 1e3  # a guess, by which its first step is small
# The rest are in the logarithm of the squared error.
WORTH_A_ROUND = 0.25
_SPARSITIES = (0.6, 0.15, 0.03)  # what a plain term must gain. High ones help while the path is poor.
_OVERSHOT, _HOPELESS = 1.0, 2.0  # by which a proposal is worse than the present equation


def improved(fit: Fit, forms: Sequence[Form], most_work: float) -> Fit:
    """The fit after one round on some forms. Substeps are limited so that it takes about `most_work` at the most."""
    patterns = PatternFit(fit.system, fit.states)
    misfit, present = patterns.misfit, fit.system.equation
    before = misfit.cost(present)
    proposals = [proposal for proposal in TermRegression(misfit, forms).proposals(_SPARSITIES) if proposal.terms]
    for share in (1.0, 0.4):  # the regression is linear, and may overshoot
        trials = _stable(misfit, [present.towards(proposal, share) for proposal in proposals], most_work)
        if any(misfit.cost(trial) < before + _OVERSHOT for trial in trials):
            break
    starts = sorted(trials, key=lambda trial: misfit.cost(trial) + PENALTY_OF_A_TERM * len(trial.terms))[:1]
    if fit.misfit > _POOR:
        starts = [_with_diffusion(start, fit.system.record) for start in starts]
    best = present
    for start in (*starts, present):
        if start.terms and misfit.cost(start) < before + _HOPELESS and misfit.cost(best) > before - WORTH_A_ROUND:
            best = min(best, _fitted(misfit, start, most_work), key=misfit.cost)
    return Fit.of(patterns.absorbed(best))


def with_fitted_values(fit: Fit) -> Fit:
    """The fit after its values and its patterns alone are fitted again."""
    patterns = PatternFit(fit.system, fit.states)
    equation = with_fitted_powers(patterns.misfit, fit.system.equation)
    return Fit.of(patterns.absorbed(Linearisation(patterns.misfit, equation).fitted(equation)))


def without_faint_terms(equation: Equation, spares_plain: bool = False) -> Equation:
    """The equation without the terms that add little to the change. It may spare sources, growth and diffusion."""
    parts = [abs(term.value) * term.effect for term in equation.terms]
    kept = (
        term
        for term, part in zip(equation.terms, parts, strict=True)
        if part >= _FAINT * max(parts) or (spares_plain and (term.form.kind == "source" or term.form in _PLAIN))
    )
    return replace(equation, terms=tuple(kept))


def _stable(misfit: HistoryMisfit, trials: Sequence[Equation], most_work: float) -> list[Equation]:
    """The trials with more substeps, added for as long as a forecast is far worse than persistence."""
    stable: list[Equation] = []
    substeps = 1
    for trial in trials:
        trial = replace(trial, substeps=max(trial.substeps, substeps))
        most = _most_substeps(misfit, trial, most_work)
        most = min(most, 3 * trial.substeps) if stable else most  # the sparsest has shown about how many it takes
        while (is_unstable := misfit.residual(trial).square().sum() > 2 * misfit.change) and trial.substeps < most:
            trial = replace(trial, substeps=min(3 * trial.substeps, most))
        substeps = substeps if is_unstable else trial.substeps
        stable.append(trial)
    return stable


def _most_substeps(misfit: HistoryMisfit, equation: Equation, most_work: float) -> int:
    for_a_substep = misfit.system.with_equation(equation).cost(len(misfit.times), substeps=1)
    affordable = most_work / (len(equation.terms) + _FORECASTS_OF_A_ROUND) / for_a_substep
    return int(np.clip(affordable, _FEWEST_SUBSTEPS, _MOST_SUBSTEPS))


def _fitted(misfit: HistoryMisfit, equation: Equation, most_work: float) -> Equation:
    """The equation with the values and the substeps that fit best, less needless terms."""
    most = _most_substeps(misfit, equation, most_work)
    equation = with_fitted_powers(misfit, _with_enough_substeps(misfit, equation, most))
    linearisation = Linearisation(misfit, equation)
    fitted = linearisation.fitted(equation)
    if misfit.cost(fitted) < misfit.cost(equation) - 1:  # so that the integrator's error may now matter
        fitted = linearisation.fitted(_with_enough_substeps(misfit, fitted, most))
    return linearisation.pruned(fitted)


def _with_enough_substeps(misfit: HistoryMisfit, equation: Equation, most: int) -> Equation:
    """The equation with so many substeps that their error is small beside its own, as that of half as many tells."""
    for _ in range(3):
        count = equation.substeps
        other = count // 2 if count > 1 and (count > 3 or count >= most) else 2 * count
        own, others = (misfit.residual(replace(equation, substeps=some)) for some in (count, other))
        gap, square = float((own - others).square().sum()), float(own.square().sum())
        error = gap if other > count else gap / 50  # a fourth order would give 225, and stiffness less
        allowed = max(0.02 * min(square, misfit.change), EXACT**2 * misfit.change)
        is_unstable = float(others.square().sum()) > 4 * max(square, misfit.change)
        wanted = math.ceil(count * min((error / allowed) ** (1 / 8), 1.5 if is_unstable else 3))
        equation = replace(equation, substeps=int(np.clip(wanted, max(count // 2, 1), max(most, count))))
        if equation.substeps < 2 * count:
            break
    return equation


def _with_diffusion(equation: Equation, record: Record) -> Equation:
    """The equation with a diffusion of zero for each field that has no linear term of its own, to be fitted."""
    if not record.view.domain.shape:
        return equation
    lacking = set(record.searched) - {term.field for term in equation.terms if term.form.kind in SYMBOLS}
    added = (Term(field, Form("laplacian", power=1), effect=_EFFECT_OF_DIFFUSION) for field in sorted(lacking))
    return replace(equation, terms=(*equation.terms, *added))
