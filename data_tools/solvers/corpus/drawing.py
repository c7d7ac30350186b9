"""Put random terms together into an equation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from data_tools.solvers.corpus import explicit_terms as terms
from data_tools.solvers.corpus.draws import Draws
from data_tools.solvers.corpus.equation import CorpusEquation
from data_tools.solvers.corpus.linear_terms import random_linear_part


class DrawnEquation(NamedTuple):
    """An equation, and the patterns that its varying coefficients and its moving source follow if it has them."""

    equation: CorpusEquation
    fixed_pattern: np.ndarray  # (*space)
    moving_pattern: Callable[[float], np.ndarray]  # from a time to (*space)


def draw_equation(draws: Draws, needs_fixed_pattern: bool, needs_moving_pattern: bool) -> DrawnEquation:
    """Draw an equation with a few of the kinds of term. The two flags make sure that a term follows that pattern."""
    is_planar = draws.box.dimensions == 2
    steepening_chances = ((terms.self_advection, 0.25), (terms.nonlinear_flux, 0.15), (terms.squared_gradient, 0.06))
    steepening = [kind(draws) for kind, chance in steepening_chances if draws.happens(chance)]
    chances = (
        (terms.reaction, 0.5),
        (terms.saturating_reaction, 0.1),
        (terms.nonlocal_advection, 0.25 if is_planar else 0.06),
        (terms.gradient_coupling, 0.15 if draws.fields > 1 else 0),
    )
    chosen = steepening + [kind(draws) for kind, chance in chances if draws.happens(chance)]
    if draws.happens(0.06):
        chosen.append(terms.varying_diffusion(draws, None))
    fixed, first, second = draws.patterns(3)
    if needs_fixed_pattern or draws.happens(0.1):
        kinds = (terms.varying_diffusion, terms.varying_velocity, terms.varying_growth)
        chosen.append(kinds[draws.random.integers(len(kinds))](draws, fixed))
    if draws.happens(0.4 if needs_fixed_pattern else 0.18):
        chosen.append(terms.source(draws, lambda _: fixed))
    frequencies = (draws.rate(), draws.rate())

    def moving(time: float) -> np.ndarray:
        return np.float32(np.cos(frequencies[0] * time)) * first + np.float32(np.sin(frequencies[1] * time)) * second

    if needs_moving_pattern or draws.happens(0.04):
        chosen.append(terms.source(draws, moving))
    # Enough to spread a shock over a few cells. Without it, only dispersion can keep a front from breaking.
    shock_viscosity = 0.04 * sum(term.fastest_rate for term in steepening) * draws.happens(0.75)
    return DrawnEquation(CorpusEquation(draws.box, random_linear_part(draws, shock_viscosity), chosen), fixed, moving)
