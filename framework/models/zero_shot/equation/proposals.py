"""Propose an equation's terms by sparse regression on the library, as the integral form of SINDy does."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from data_tools.geometry.domain import Grid
from framework.models.continuous.discovery.library import is_common, product_forms, repeats_of_symbol, symbol_forms
from framework.models.continuous.discovery.misfit import intricacy
from framework.models.continuous.discovery.selection import Selection
from framework.models.continuous.equation import MOST_TERMS, Equation, Monomial, Term
from framework.models.terms import Factor, Form, Product
from framework.models.zero_shot.equation.misfit import HistoryMisfit
from framework.models.zero_shot.equation.powers import FRACTIONAL
from framework.models.zero_shot.equation.states import DOUBTFUL
from framework.models.zero_shot.equation.subsets import by_beam_search, by_elimination
from framework.models.zero_shot.equation.system import CONSTANT, System

Scores = Callable[[Sequence[Form]], Tensor]  # the network's, (sample, field, form); NaN for a form that it lacks
_PROPOSED = 16  # forms for each field
_POWERS = (0.15, 0.3, 0.45, 0.6, 0.75, 0.9, 1.15, 1.3, 1.5, 1.7)  # of the Laplacian, from which a fit goes on
_MOST_TERMS_OF_A_FIELD = 12
_SPARE_TERMS = 36  # which are added to those that are proposed: damping, varying coefficients and pairs of powers
_SOURCES = 8  # candidate modes
_RARE = 2.0  # a factor on the penalty of a form that few equations have
_BARRED = 1e6
_DOUBT = 0.5
_MOVES_THE_MEAN = 0.01  # of a form's effect
_WORK_OF_A_SELECTION = 1.5e7


def library(system: System, takes_rare: bool) -> list[Form]:
    """The forms that a system's terms may have: all of them, or only the common ones."""
    view = system.record.view
    forms = [*symbol_forms(view), *product_forms(view, order=3)]
    if view.domain.shape:
        forms += [Form("fractional", power=power) for power in _POWERS]
        forms += [Form("damping", power=power) for power in (1, 3)]
    if isinstance(view.domain, Grid) and view.domain.axes and view.domain.axes[-1].periodic:
        forms += [Form("dispersion", power=power) for power in (0.25, 0.5, 0.75)]
    if view.domain.shape:  # a hidden partner that diffuses or disperses leaves a fourth derivative
        forms += [
            Form("products", (Product((Factor(field),)),), power=2) for field in range(system.record.searched.start)
        ]
    if system.numerics.has_differences:  # then the Laplacian is the same
        forms = [form for form in forms if form.kind != "differences"]
    return [form for form in forms if takes_rare or not is_rare(form)]


def shortlist(forms: Sequence[Form], scores: Tensor) -> list[Form]:
    """The forms that the network proposes by their `scores` (sample, field, form), and common ones that it lacks."""
    scores = scores.mean(0)
    ranks = scores.nan_to_num(0).argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    is_proposed, is_unknown = ((ranks < _PROPOSED) & (scores > 0)).any(0), scores.isnan().all(0)
    return [
        form
        for form, proposed, unknown in zip(forms, is_proposed.tolist(), is_unknown.tolist(), strict=True)
        if proposed or ((unknown or len(form.factors) < 2) and not is_rare(form))
    ]


def is_rare(form: Form) -> bool:
    """Whether few equations have a form."""
    return form.kind in FRACTIONAL or not is_common(form)


class TermRegression:
    """What each of some forms would add to the transitions, if the system's path stayed as it is."""

    def __init__(self, misfit: HistoryMisfit, forms: Sequence[Form]) -> None:
        self.misfit = misfit
        system = misfit.system
        defects = misfit.defects(system.equation)[0]
        sources = [] if system.source else [CONSTANT, *_steady_modes(misfit, defects)]
        self._forms = list(dict.fromkeys([*forms, *sources, *(term.form for term in system.equation.terms)]))
        self._present: dict[int, list[int]] = {}
        self._rows: dict[int, Tensor] = {}  # (form and then the target, sample, mode)
        fields = system.record.searched
        for field, effects in zip(fields, misfit.effects(self._forms, fields), strict=True):
            terms = [term for term in system.equation.terms if term.field == field]
            self._present[field] = places = [self._forms.index(term.form) for term in terms]
            explained = torch.tensordot(effects.new_tensor([term.value for term in terms]), effects[places], 1)
            self._rows[field] = torch.cat([effects, (defects[field] + explained)[None]])
        is_rare_form = np.array([is_rare(form) for form in self._forms])
        self._intricacies = np.array([intricacy(form) for form in self._forms]) * np.where(is_rare_form, _RARE, 1)
        self._is_common = ~is_rare_form
        self._most = max(min(_MOST_TERMS_OF_A_FIELD, (MOST_TERMS - _SPARE_TERMS) // len(fields)), 1)

    def proposals(self, sparsities: Sequence[float]) -> list[Equation]:
        """An equation for each of some penalties of a plain term, without repeats."""
        by_sparsity: list[list[Term]] = [[] for _ in sparsities]
        for field in self._rows:
            for terms, (selection, chosen) in zip(by_sparsity, self._selections(field, sparsities), strict=True):
                values = zip(chosen, selection.values(chosen).tolist(), selection.norms[chosen].tolist(), strict=True)
                terms += [Term(field, self._forms[place], Monomial(), *numbers) for place, *numbers in values]
        equation = self.misfit.system.equation
        return list(dict.fromkeys(replace(equation, terms=tuple(terms)) for terms in by_sparsity))

    def cost(self, field: int, sparsity: float) -> float:
        """The logarithm of the squared error that one field's best terms leave, with their penalties."""
        ((selection, chosen),) = self._selections(field, [sparsity], is_thorough=False)
        return selection.cost(chosen)

    def _selections(
        self, field: int, sparsities: Sequence[float], is_thorough: bool = True
    ) -> Iterator[tuple[Selection, list[int]]]:
        """For each sparsity, the regression of one field and its best columns."""
        misfit = self.misfit
        gram = self._gram(field)
        repeats = repeats_of_symbol(misfit.system.record.view, field)
        is_allowed = np.array([form not in repeats for form in self._forms]) & (gram.diagonal()[:-1] > 0)
        doubts = self._doubts(field)
        starts = [[], self._present[field]]
        starts += by_elimination(gram, is_allowed & self._is_common & (doubts == 0), self._intricacies, self._most)
        if is_thorough:
            starts += by_beam_search(gram, is_allowed, max(sparsities) * self._intricacies + doubts, self._most)
        for sparsity in sparsities:
            penalties = np.where(is_allowed, (sparsity + misfit.chance) * self._intricacies + doubts, _BARRED)
            selection = Selection(gram[:-1, :-1], gram[:-1, -1], gram[-1, -1], penalties, misfit.floors[field])
            chosen = min(starts, key=selection.cost)
            starts.append(sorted(selection.best([chosen], self._most) if is_thorough else chosen))
            misfit.system.work.done += _WORK_OF_A_SELECTION
            yield selection, starts[-1]

    def _doubts(self, field: int) -> np.ndarray:
        """Further penalties: on forms that would move a conserved mean, and on rare ones in a poor fit."""
        misfit = self.misfit
        doubts = _DOUBT * ~self._is_common * float(misfit.states.misfit.max() > DOUBTFUL)
        if misfit.system.record.conserves(field):
            effects = (self._rows[field][:-1] / misfit.weights[0, field]).square()
            doubts += 2 * _DOUBT * (effects[..., 0].sum(1) > _MOVES_THE_MEAN**2 * effects.sum((1, 2))).numpy()
        return doubts

    def _gram(self, field: int) -> np.ndarray:
        whole = self._rows[field].flatten(1)
        rows = self.misfit.projected(self._rows[field], field).flatten(1)
        # All that a projection leaves of some columns is rounding.
        rows = (rows * (rows.norm(dim=1) > 1e-5 * whole.norm(dim=1))[:, None]).double()
        self.misfit.system.work.done += rows.numel() * (8 + len(rows) / 6)
        return (rows @ rows.T).numpy()


def _steady_modes(misfit: HistoryMisfit, defects: Tensor) -> list[Form]:
    """The modes in which the errors of all the transitions agree the most, as those of a missing source would."""
    if not misfit.system.numerics.domain.shape:
        return []
    weights = misfit.weights[0]
    agreement = ((defects * weights).sum(1).square() / weights.square().sum(1).clamp_min(1e-30)).amax(0)
    places = misfit.modes[agreement.topk(min(_SOURCES, len(agreement))).indices]
    return [misfit.system.numerics.source_form(place) for place in sorted(places.tolist()) if place]
