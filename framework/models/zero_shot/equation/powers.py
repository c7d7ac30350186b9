"""Fit the power of a fractional operator, by fitting its value beside that of a slightly higher power."""

from dataclasses import replace

import numpy as np

from framework.models.continuous.discovery.misfit import Objective
from framework.models.continuous.discovery.refinement import Linearisation
from framework.models.continuous.equation import Equation, Term

FRACTIONAL = ("fractional", "dispersion")
_STEP = 0.04
_SHARE = 0.01  # of the value, with which the second term starts
_NEIGHBOURS = 0.26  # powers that lie closer stand for one between them
_MOST_STEPS = 3
_WORTH_A_STEP = 0.5  # in the logarithm of the squared error
_LEAST_POWER = 0.05


def with_fitted_powers(misfit: Objective, equation: Equation) -> Equation:
    """The equation with powers that fit better, if it has fractional terms."""
    equation = _merged(equation)
    for _ in range(_MOST_STEPS if any(term.form.kind in FRACTIONAL for term in equation.terms) else 0):
        pairs = replace(equation, terms=tuple(one for term in equation.terms for one in _split(term)))
        fitted = _merged(Linearisation(misfit, pairs).fitted(pairs))
        gain = misfit.cost(equation) - misfit.cost(fitted)
        equation = fitted if gain > 0 else equation
        if gain < _WORTH_A_STEP:
            break
    return equation


def _split(term: Term) -> list[Term]:
    if term.form.kind not in FRACTIONAL:
        return [term]
    higher = term.form._replace(power=term.form.power + _STEP)
    return [term._replace(value=(1 - _SHARE) * term.value), term._replace(form=higher, value=_SHARE * term.value)]


def _merged(equation: Equation) -> Equation:
    """The equation with neighbouring fractional terms as one, whose power is their mean by their values."""
    terms: list[Term] = []
    for term in equation.terms:
        if terms and _are_neighbours(last := terms[-1], term):
            value = last.value + term.value
            step = np.clip(term.value / value * (term.form.power - last.form.power), -_NEIGHBOURS / 2, _NEIGHBOURS)
            form = last.form._replace(power=max(last.form.power + float(step), _LEAST_POWER))
            terms[-1] = last._replace(form=form, value=value)
        else:
            terms.append(term)
    return replace(equation, terms=tuple(terms))


def _are_neighbours(term: Term, other: Term) -> bool:
    is_alike = term.form.kind in FRACTIONAL and (term.field, term.form.kind) == (other.field, other.form.kind)
    return is_alike and abs(term.form.power - other.form.power) < _NEIGHBOURS and term.value != -other.value
