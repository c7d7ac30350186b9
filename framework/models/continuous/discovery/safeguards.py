"""Where a search starts, and what keeps its result from running wild."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from data_tools.format.dataset import Dataset
from framework.bases.calculus import all_modes
from framework.models.continuous.discovery.skill import with_errors
from framework.models.continuous.discovery.transitions import SampledTransitions, Work
from framework.models.continuous.equation import MOST_SUBSTEPS, MOST_TERMS, SYMBOLS, Equation, Term
from framework.models.terms import Factor, Form, Product
from framework.models.view import FamilyView

_EMPTY = 1e-12  # of the power: modes with less hold only rounding
_UNTRUSTED = 1e-5  # of the power above the noise: modes with less may not grow
_ROLLOUTS = 4  # of the test for bounds
_FEWEST_ROLLOUTS = 2
_FRAMES = 40  # of each of those
_STIFF = 30.0  # the decay in a frame of the data's typical wave
_AS_GOOD = 1.2  # a factor on the error
_TOO_LARGE = 3.0  # times the largest value in the data


def empty_equation(data: SampledTransitions) -> Equation:
    """An equation with no terms, on the modes that the data have.

    A bounded axis takes sines if those need fewer short waves than cosines.
    """
    frames = data.frames
    equation = Equation(discretisation=all_modes(data.view.domain))
    for axis in range(len(equation.discretisation.modes)):
        chosen = equation.discretisation
        sines = tuple(has or place == axis for place, has in enumerate(chosen.sines))
        pair = (equation, replace(equation, discretisation=replace(chosen, sines=sines)))
        equation = min(pair, key=lambda one: float(_power_beyond(data, one, axis)[chosen.modes[axis] // 2]))
        chosen = equation.discretisation
        beyond = _power_beyond(data, equation, axis)
        highest = max(int((beyond > _EMPTY * beyond[0]).sum()) - 1, 1)
        # Smooth data keep room for the short waves that other data may have.
        if highest >= chosen.modes[axis] * 0.6:
            modes = tuple(highest if place == axis else count for place, count in enumerate(chosen.modes))
            equation = replace(equation, discretisation=replace(chosen, modes=modes, product_modes=modes))
    calculus = data.calculus(equation)
    coefficients = calculus.analyse(frames)
    before, after = (frames - calculus.synthesise(coefficients)).reshape(*frames.shape[:2], -1)[:2]
    squares = before.square().sum(1)
    is_real = squares > 1e-11 * frames[0].reshape(len(before), -1).square().sum(1)
    memory = ((before * after).sum(1) / squares.clamp_min(1e-30)).clamp(0, 1) * is_real
    limit = growth_limit(calculus.eigenvalues.expand(calculus.shape), coefficients)
    return replace(equation, memory=tuple(memory.tolist()), growth_limit=limit)


def stiff_equation(data: SampledTransitions, empty: Equation) -> Equation:
    """An equation of fast diffusion that each input drives, as a second start for the search.

    The regression alone cannot find a field that follows its inputs.
    """
    calculus = data.calculus(empty)
    power = calculus.analyse(data.frames[0]).square().transpose(0, 1).sum(0)
    rates = [_STIFF * float(own.sum() / (own * calculus.eigenvalues).sum().clamp_min(1e-30)) for own in power]
    sources = [Form("products", (Product((Factor(channel),)),)) for channel in range(len(rates), len(data.scales))]
    terms = [Term(field, Form("laplacian", power=1), value=rate) for field, rate in enumerate(rates)]
    terms += [Term(field, source, value=1.0) for field in range(len(rates)) for source in sources]
    return replace(empty, terms=tuple(terms[:MOST_TERMS]))


def _power_beyond(data: SampledTransitions, equation: Equation, axis: int) -> Tensor:
    """For each wavenumber along an axis, the power of the frames in it and in all higher ones."""
    calculus = data.calculus(equation)
    power = calculus.analyse(data.frames).double().square().movedim(3 + axis, 0).flatten(1).sum(1)
    wavenumbers = calculus.wavenumbers[axis].flatten()
    numbers = (wavenumbers / wavenumbers[wavenumbers > 0].min()).round().long()
    by_number = power.new_zeros(equation.discretisation.modes[axis] + 1).index_add(0, numbers, power)
    return by_number.flip(0).cumsum(0).flip(0)


def growth_limit(eigenvalues: Tensor, coefficients: Tensor) -> float:
    """The eigenvalue beyond which the data hold too little power for a mode to be allowed to grow."""
    ordered, places = eigenvalues.flatten().sort()
    power = coefficients.double().square().mean((0, 1, 2)).flatten()[places]
    noise = power[-max(len(power) // 8, 1) :].mean() * (len(power) > 8)
    beyond = (power - 2 * noise).clamp_min(0)[1:].flip(0).cumsum(0).flip(0)
    return float(ordered[int((beyond > _UNTRUSTED * beyond[:1].sum()).sum())]) * 1.001 + 1e-3


def bounded(
    view: FamilyView, dataset: Dataset, found: Sequence[Equation], is_doubtful: bool, effort: float
) -> Equation:
    """The last of some equations that stays bounded on long rollouts, with padding, substeps or damping if need be.

    If it `is_doubtful`, it is tried on more trajectories. A variant that also stays bounded with halved and doubled
    parameters is then preferred. An `effort` below 1 takes that share of the trajectories.
    """
    steps = min(min(entry.frames for entry in dataset.entries) - 1, _FRAMES)
    count = max(round(_ROLLOUTS * (4 if is_doubtful else 1) * min(effort, 1)), _FEWEST_ROLLOUTS)
    data = SampledTransitions.read(view, dataset, count, steps, Work())
    largest = _TOO_LARGE * data.frames.abs().transpose(0, 1).flatten(1).amax(1).clamp_min(1)

    @functools.cache
    def stays_bounded(equation: Equation, factor: float = 1.0) -> bool:
        forecasts = replace(data, params=factor * data.params).forecasts(equation)[0]
        return bool((forecasts.abs().transpose(0, 1).flatten(1).amax(1) <= largest).all())

    last = found[-1]
    padded = replace(last, discretisation=replace(last.discretisation, is_padded=bool(last.discretisation.modes)))
    finer = replace(padded, order=4, substeps=min(2 * last.substeps, MOST_SUBSTEPS))
    # Aliasing blows up on trajectories too rare for this test, so an inexact equation keeps it only for a clear gain.
    may_alias = is_doubtful and padded != last
    if may_alias and max(with_errors(data, padded).misfit) < _AS_GOOD * max(with_errors(data, last).misfit):
        last = padded
    trials = [last, padded, finer]
    for rate in (3.0, 30.0) if view.domain.shape else ():
        damping = tuple(Term(field, Form("damping", power=2), value=rate) for field in range(len(largest)))
        trials.append(replace(finer, terms=(*last.terms, *damping)[:MOST_TERMS]))
    factors = (1.0, 0.5, 2.0) if is_doubtful and any(term.monomial.power for term in last.terms) else (1.0,)
    sturdy = (one for one in trials[:4] if all(stays_bounded(one, factor) for factor in factors))
    linear = replace(last, terms=tuple(term for term in last.terms if term.form.kind in SYMBOLS))
    earlier = found[-2:0:-1]  # the newest first, without the empty one
    return next(itertools.chain(sturdy, filter(stays_bounded, [*trials, *earlier, linear])), found[0])
