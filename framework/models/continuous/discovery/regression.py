"""Propose an equation's terms by sparse regression on a library, as the integral form of SINDy does.

The effect of each form on the next frame is estimated by integrating it along the path that the equation so far
takes, bent so as to end on the truth. With no equation yet, that is a straight line. An equation that is right has
no defect, and so proposes itself.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from framework.models.continuous.discovery.library import (
    is_common,
    monomials,
    product_forms,
    repeats_of_symbol,
    symbol_forms,
)
from framework.models.continuous.discovery.misfit import Misfit
from framework.models.continuous.discovery.selection import Selection
from framework.models.continuous.equation import MOST_TERMS, Equation, Term
from framework.models.continuous.flow import FactorValues, Flow, is_odd, monomials_of, symbol_of
from framework.models.continuous.integrator import Symbol, phi_functions
from framework.models.terms import Form

_MOST_INTERVALS = 8  # of the quadrature along a path
_MOST_TERMS_OF_A_FIELD = 12
# One proposal is made for each: a factor on the penalties, and whether the rarer forms may be chosen. High ones help
# while the path is poor, since further terms then explain only the error of the quadrature.
_SPARSITIES = ((40, False), (8, False), (2, False), (8, True), (1, True))
_BARRED = 1e6  # a factor on a penalty
_SOURCES = 12  # candidates for each field
_VALUES_AT_ONCE = 2**22


def propose(misfit: Misfit, equation: Equation, order: int) -> list[Equation]:
    """Sparse equations about `equation`, the sparsest first, with products of up to `order` factors."""
    data = misfit.data
    fields, samples = data.frames.shape[1:3]
    powers = monomials(data.view)
    defects = data.defects(equation)[0, 0].reshape(fields, samples, -1)
    forms = [*symbol_forms(data.view), *product_forms(data.view, order), *_sources(misfit, defects)]
    forms = list(dict.fromkeys([*forms, *(term.form for term in equation.terms)]))
    powers = list(dict.fromkeys([*powers, *(term.monomial for term in equation.terms)]))
    columns = list(itertools.product(forms, powers))
    places = {column: place for place, column in enumerate(columns)}
    present = torch.zeros(fields, len(columns), dtype=torch.float64)
    for term in equation.terms:
        present[term.field, places[term.form, term.monomial]] = term.value
    monomial_values = monomials_of(data.params, powers)
    grams, moments, totals = _normal_equations(misfit, equation, forms, monomial_values, defects, present)
    penalties = np.array([misfit.penalty(*column) for column in columns])
    most = max(min(_MOST_TERMS_OF_A_FIELD, MOST_TERMS // fields), 1)
    proposals = []
    is_rare = np.array([not is_common(form) for form, _ in columns])
    # Each field's selection starts from its present terms, and from its choice under the sparsity before.
    present_columns = [present[field].nonzero().flatten().tolist() for field in range(fields)]
    last_chosen: list[list[int]] = [[] for _ in range(fields)]
    repeats = [repeats_of_symbol(data.view, field) for field in range(fields)]
    is_repeat = [np.array([form in own for form, _ in columns]) for own in repeats]
    for sparsity, takes_rare in _SPARSITIES:
        terms = []
        for field in range(fields):
            regression = grams[field].numpy(), moments[field].numpy(), float(totals[field])
            by_rarity = np.where(is_repeat[field], _BARRED, np.where(is_rare, 3 if takes_rare else _BARRED, 1))
            selection = Selection(*regression, sparsity * penalties * by_rarity, misfit.floor / fields)
            chosen = sorted(selection.best([present_columns[field], last_chosen[field]], most))
            last_chosen[field] = chosen
            for place, value in zip(chosen, selection.values(chosen), strict=True):
                terms.append(Term(field, *columns[place], float(value), float(selection.norms[place])))
        proposals.append(replace(equation, terms=tuple(terms[:MOST_TERMS])))
    return list(dict.fromkeys(proposals))


def _sources(misfit: Misfit, defects: Tensor) -> list[Form]:
    """The constant, and the modes in which the defects of all samples agree the most."""
    weights = misfit.weights[0].square()
    agreement = (defects * weights).sum(1).square() / weights.sum(1)
    modes = agreement.topk(min(_SOURCES, agreement.shape[1])).indices.flatten().tolist()
    return [Form("source", power=mode) for mode in sorted({0, *modes})]


def _normal_equations(
    misfit: Misfit, equation: Equation, forms: Sequence[Form], powers: Tensor, defects: Tensor, present: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """For each field: the columns' Gram matrix, their products with the target, and the target's square."""
    fields, samples, modes = defects.shape
    count = len(forms) * powers.shape[1]
    grams, moments, totals = (present.new_zeros(fields, *shape) for shape in ((count, count), (count,), ()))
    at_once = max(_VALUES_AT_ONCE // (len(forms) * fields * max(modes, len(forms))), 1)
    for some in torch.arange(samples).split(at_once):
        weights = misfit.weights[0][:, some]
        effects = _effects(misfit, equation, forms, some).reshape(len(forms), fields, len(some), modes)
        effects = (effects * weights).permute(1, 2, 0, 3).double().nan_to_num(0, 0, 0)  # (field, sample, form, mode)
        own = powers[some].double()
        values = torch.einsum("ftm,sm->fst", present.view(fields, len(forms), -1), own)
        target = (defects[:, some] * weights).double() + (values[:, :, None] @ effects)[:, :, 0]
        gram = torch.einsum("smn,fstu->ftmun", own[:, :, None] * own[:, None], effects @ effects.mT)
        grams += gram.reshape(grams.shape)
        moments += torch.einsum("sm,fst->ftm", own, (effects @ target[..., None])[..., 0]).flatten(1)
        totals += target.square().sum((1, 2))
    return grams, moments, totals


def _effects(misfit: Misfit, equation: Equation, forms: Sequence[Form], some: Tensor) -> Tensor:
    """(form, field, sample, *modes): what a unit of each form in a field's rate adds to that field's next frame."""
    data = misfit.data
    values = data.frames.new_tensor([term.value for term in equation.terms]).expand(len(some), -1)
    flow = data.flow(equation, values, data.params[some])
    calculus = flow.calculus
    first = data.frames[0][:, some]
    start = calculus.analyse(first)
    inputs = None if data.inputs is None else calculus.analyse(data.inputs[0][:, :, some])
    interval = None if data.intervals is None else data.intervals[0, some]
    length = 1.0 if interval is None else interval.view(-1, *[1] * len(calculus.shape))
    longest = 1.0 if interval is None else float(interval.max())
    count = min(max(equation.substeps, 4), _MOST_INTERVALS)
    piece = first.new_full((len(some),), 1 / count) * (1 if interval is None else interval)
    path = [start]
    for number in range(count):
        ends = None
        if inputs is not None:
            ends = torch.stack([inputs[0].lerp(inputs[1], (number + end) / count) for end in (0, 1)])
        *_, end = flow.path(path[-1], ends, piece)
        path.append(end)
    defect = calculus.analyse(data.frames[1][:, some] - calculus.synthesise(path[-1]))
    decay, rising, falling = _quadrature(flow, length / count)
    total = start.new_zeros(len(forms), *start.shape)
    for number, state in enumerate(path):
        now = () if inputs is None else inputs[0].lerp(inputs[1], number / count).unbind()
        rates = _rates(flow, forms, state + defect * number / count, now, data.scales)
        if number:
            total = total + rising.applied(rates, calculus.times_i)
        if number < count:
            total = decay.applied(total, calculus.times_i) + falling.applied(rates, calculus.times_i)
    data.work.done += total.numel() * count * 6 * math.ceil(longest)
    return total if data.counted is None else calculus.analyse(calculus.synthesise(total) * data.counted[0][:, some])


def _quadrature(flow: Flow, h: Tensor | float) -> tuple[Symbol, Symbol, Symbol]:
    """The weights, over one interval, of what came before it, and of a rate at its end and at its start."""
    decay, first, second = phi_functions(flow.symbol.scaled(h), 2)
    return decay, second.scaled(h), first.plus(second, -1).scaled(h)


def _rates(
    flow: Flow, forms: Sequence[Form], state: Tensor, inputs: Sequence[Tensor], scales: Sequence[float]
) -> Tensor:
    """The value of each form in each field's rate, at one state: (form, field, sample, *modes)."""
    calculus = flow.calculus
    factors = FactorValues(calculus, [*state.unbind(), *inputs], scales)
    rates = state.new_zeros(len(forms), *state.shape)
    for rate, form in zip(rates, forms, strict=True):
        if form.products:
            rate.copy_(factors.coefficients_of(form, factors.sum_of(form)))
        elif form.kind == "source":
            rate.view(*state.shape[:2], -1)[..., int(form.power)] = 1
        else:
            rate.copy_(symbol_of(form, calculus) * (calculus.times_i(state) if is_odd(form) else state))
    return rates
