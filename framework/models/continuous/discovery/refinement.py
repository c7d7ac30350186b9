"""Fit an equation's values through its integrator, and choose the integrator."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from data_tools.geometry.domain import Grid
from framework.models.continuous.discovery.misfit import Misfit, Objective
from framework.models.continuous.discovery.selection import Selection
from framework.models.continuous.equation import MOST_SUBSTEPS, Equation

_SUBSTEPS = sorted({size * 2**power for size in (2, 3) for power in range(9) if size * 2**power <= MOST_SUBSTEPS} | {1})
_DAMPINGS = (1e-9, 1e-4, 1e-2, 0.3, 3.0)
_STEPS_WITH_ONE_JACOBIAN = 3
_LEAST_GAIN = 0.003  # of the squared error, for which a step is tried


class Linearisation:
    """The Jacobian of an equation's weighted errors in its values, by differences. It serves for nearby values too."""

    def __init__(self, misfit: Objective, equation: Equation) -> None:
        self._misfit = misfit
        self._places = {term.key: place for place, term in enumerate(equation.terms)}
        values = np.array([term.value for term in equation.terms])
        # Large enough to stand clear of float32's rounding.
        change = max(1e-3 * misfit.change**0.5, 1e-4 * misfit.state**0.5)
        steps = change / np.array([term.effect for term in equation.terms]).clip(1e-30)
        steps = np.minimum(steps, 0.1 * np.abs(values) + 0.01 * steps)
        residuals = misfit.residuals(equation, values + np.vstack([0 * steps, np.diag(steps)])).double()
        self._columns = (residuals[0] - residuals[1:]) / torch.from_numpy(steps)[:, None]
        self._gram = (self._columns @ self._columns.T).numpy()
        self._norms = np.sqrt(self._gram.diagonal().clip(1e-300))

    def fitted(self, equation: Equation) -> Equation:
        """The equation after a few damped Gauss-Newton steps. It may lack some of the terms that were linearised."""
        kept = [self._places[term.key] for term in equation.terms]
        norms = self._norms[kept]
        gram = self._gram[np.ix_(kept, kept)] / norms / norms[:, None]
        terms = (term._replace(effect=float(norm)) for term, norm in zip(equation.terms, norms, strict=True))
        equation = replace(equation, terms=tuple(terms))
        residual = self._misfit.residual(equation)
        for _ in range(_STEPS_WITH_ONE_JACOBIAN):
            before = float(residual @ residual)
            gradient = (self._columns[kept] @ residual).numpy() / norms
            values = np.array([term.value for term in equation.terms])
            for damping in _DAMPINGS:
                step = np.linalg.solve(gram + damping * np.eye(len(kept)), gradient)
                if step @ gradient < _LEAST_GAIN * before:
                    return equation
                trial = equation.with_values(values + step / norms)
                if (left := self._misfit.residual(trial)) @ left < before:
                    equation, residual = trial, left
                    break
            else:
                break
        return equation

    def pruned(self, equation: Equation) -> Equation:
        """The equation without the terms that are not worth their penalty, fitted again."""
        misfit = self._misfit
        present = [self._places[term.key] for term in equation.terms]
        columns = self._columns[present]
        target = misfit.residual(equation) + columns.new_tensor([term.value for term in equation.terms]) @ columns
        penalties = np.array([misfit.penalty(term.form, term.monomial) for term in equation.terms])
        regression = self._gram[np.ix_(present, present)], (columns @ target).numpy(), float(target @ target)
        selection = Selection(*regression, penalties / misfit.weights.shape[1], misfit.floor)
        if len(kept := selection.pruned(range(len(present)))) == len(present):
            return equation
        fewer = replace(equation, terms=tuple(equation.terms[place] for place in kept))
        return min(self.fitted(fewer.with_values(selection.values(kept))), equation, key=misfit.cost)


def without_needless_terms(misfit: Misfit, equation: Equation) -> Equation:
    """Like `Linearisation.pruned`, but it tries the equation without each term, and so finds those that saturate."""
    linearisation = Linearisation(misfit, equation)
    for key in [term.key for term in equation.terms]:
        if terms := tuple(term for term in equation.terms if term.key != key):
            equation = min(equation, linearisation.fitted(replace(equation, terms=terms)), key=misfit.cost)
    return equation


def with_substeps(misfit: Misfit, equation: Equation, tolerance: float, most: int) -> Equation:
    """The fewest substeps whose forecast differs from that of more by well under the equation's own error.

    An error below `tolerance` times the change in a frame is always enough.
    """
    counts = [count for count in _SUBSTEPS if count <= most]
    place = max(sum(count <= equation.substeps for count in counts) - 3, 0)
    coarse = misfit.residual(replace(equation, substeps=counts[place]))
    for count, more in zip(counts[place:], counts[place + 1 :], strict=False):
        fine = misfit.residual(replace(equation, substeps=more))
        allowed = max(0.003 * min(float(fine.square().sum()), misfit.change), tolerance**2 * misfit.change)
        if float((fine - coarse).square().sum()) <= allowed:
            return replace(equation, substeps=count)
        coarse = fine
    return replace(equation, substeps=counts[-1])


def other_discretisations(misfit: Misfit, equation: Equation) -> Iterator[Equation]:
    """The equation with its products aliased, padded, or cut to two thirds or a half of a grid's modes."""
    domain = misfit.data.view.domain
    present = equation.discretisation
    if not (isinstance(domain, Grid) and domain.axes and any(term.form.products for term in equation.terms)):
        return
    sizes = np.array([axis.size * (2 - axis.periodic) for axis in domain.axes])
    two_thirds = [(sizes - 1) // 3, sizes // 3 - 1]  # solvers round the rule in either way
    half = sizes // 4 - 1
    cuts = [tuple(np.clip(cut, 1, present.modes).tolist()) for cut in (*two_thirds, half)]
    unpadded = replace(present, is_padded=False, cuts_results=True)
    choices = [replace(unpadded, product_modes=cut) for cut in (present.modes, *cuts)]
    choices += [replace(unpadded, product_modes=cut, cuts_results=False) for cut in cuts[:2]]
    choices.append(replace(present, product_modes=present.modes, is_padded=True, cuts_results=True))
    yield from (replace(equation, discretisation=one) for one in dict.fromkeys(choices) if one != present)


def coarser_schemes(equation: Equation) -> Iterator[Equation]:
    """The equation with a few steps of second order. Data may have been made with steps as long."""
    for substeps in (1, 2, 4):
        if (2, substeps) != (equation.order, equation.substeps):
            yield replace(equation, order=2, substeps=substeps)
