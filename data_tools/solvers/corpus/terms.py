"""The random terms of an equation, and the scales on which they are drawn. Linear terms are integrated exactly."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from data_tools.seeding import log_uniform
from data_tools.solvers.corpus import formulas
from data_tools.solvers.corpus.box import Box
from data_tools.solvers.corpus.equation import CorpusEquation, ExplicitTerm

_SLOWEST_PACE = 0.05
_FASTEST_PACE = 1.8
_HIGHEST_WAVENUMBER = {1: 0.55, 2: 0.85, 3: 0.95}  # by dimension
_MOST_CELLS_IN_A_FRAME = {1: 3.0, 2: 1.6, 3: 1.0}  # the highest speed by dimension, which bounds the solver's cost
_PEAK = 2.2  # of a field of size one
_FASTEST_WAVE = 2.6  # the highest wavenumber that is not strongly damped


@dataclass(frozen=True, eq=False)
class Draws:
    """Random numbers on the scales of one equation, whose fields are of size one.

    Every term changes a wave of `wavenumber` at a rate near `pace`, so that no term of an equation is negligible.
    """

    box: Box
    fields: int
    random: np.random.Generator
    wavenumber: float
    pace: float

    @classmethod
    def of_new_equation(cls, box: Box, fields: int, random: np.random.Generator) -> "Draws":
        """Draw the scales: from one wave across the box to a few cells, and from close frames to distant ones."""
        longest_wave = 2 * math.pi / box.size * (1.5 if box.dimensions == 1 else 1)
        wavenumber = log_uniform(random, longest_wave, max(_HIGHEST_WAVENUMBER[box.dimensions], longest_wave))
        return cls(box, fields, random, wavenumber, log_uniform(random, _SLOWEST_PACE, _FASTEST_PACE))

    def happens(self, chance: float) -> bool:
        """True with this probability."""
        return bool(self.random.random() < chance)

    def rate(self, least: float = 0.3, most: float = 1.5) -> float:
        """A positive rate, between these multiples of the pace."""
        return self.pace * log_uniform(self.random, least, most)

    def speed(self) -> float:
        """A positive speed, in cells a frame."""
        return min(self.rate() / self.wavenumber, _MOST_CELLS_IN_A_FRAME[self.box.dimensions])

    def weights(self, *shape: int, density: float = 1.0) -> np.ndarray:
        """Signed weights of at most one, (*shape, 1, …) with a 1 for each axis of space. Not all of them are zero."""
        is_kept = self.random.random(shape) < density
        is_kept.flat[self.random.integers(is_kept.size)] = True
        weights = self.random.choice((-1, 1), shape) * self.random.uniform(0.3, 1, shape) * is_kept
        return weights.reshape(shape + (1,) * self.box.dimensions).astype(np.float32)

    def patterns(self, count: int) -> np.ndarray:
        """Smooth fields of size one, (count, *space), such as a coefficient that varies or the shape of a source."""
        return self.box.random_fields(count, self.wavenumber * self.random.uniform(0.5, 1.2), self.random)

    def initial_state(self) -> np.ndarray:
        """(field, *space): smooth waves, sharp fronts or separate bumps, of any amplitude and mean."""
        fields = self.box.random_fields(self.fields, self.wavenumber, self.random)
        shapes = (fields, np.tanh(2.5 * fields), 1.5 * np.tanh(np.maximum(fields - 0.3, 0) ** 2))
        state = shapes[self.random.choice(3, p=(0.6, 0.2, 0.2))] * log_uniform(self.random, 0.25, 1.1)
        if "zero_value" not in self.box.boundaries and self.happens(0.4):
            state = state + 0.7 * self.weights(self.fields)
        return state


class DrawnEquation(NamedTuple):
    """An equation, and the patterns that its varying coefficients and its moving source follow if it has them."""

    equation: CorpusEquation
    fixed_pattern: np.ndarray  # (*space)
    moving_pattern: Callable[[float], np.ndarray]  # from a time to (*space)


def draw_equation(draws: Draws, needs_fixed_pattern: bool, needs_moving_pattern: bool) -> DrawnEquation:
    """Draw an equation with a few of the kinds of term. The two flags make sure that a term follows that pattern."""
    is_planar = draws.box.dimensions == 2
    steepening_chances = ((self_advection, 0.25), (nonlinear_flux, 0.15), (squared_gradient, 0.06))
    steepening = [kind(draws) for kind, chance in steepening_chances if draws.happens(chance)]
    chances = (
        (reaction, 0.5),
        (saturating_reaction, 0.1),
        (nonlocal_advection, 0.25 if is_planar else 0.06),
        (gradient_coupling, 0.15 if draws.fields > 1 else 0),
    )
    chosen = steepening + [kind(draws) for kind, chance in chances if draws.happens(chance)]
    if draws.happens(0.06):
        chosen.append(varying_diffusion(draws, None))
    patterns = draws.patterns(3)
    fixed, pair = patterns[0], patterns[1:]
    if needs_fixed_pattern or draws.happens(0.1):
        kinds = (varying_diffusion, varying_velocity, varying_growth)
        chosen.append(kinds[draws.random.integers(len(kinds))](draws, fixed))
    if draws.happens(0.4 if needs_fixed_pattern else 0.18):
        chosen.append(formulas.fixed_source.term(draws.pace, values=_source_gains(draws) * fixed))
    frequencies = np.array([draws.rate(), draws.rate()])

    def moving(time: float) -> np.ndarray:
        return formulas.moving_pattern(pair, frequencies * time).astype(np.float32)

    if needs_moving_pattern or draws.happens(0.04):
        gains = _source_gains(draws)
        chosen.append(formulas.moving_source.term(draws.pace, gains=gains, patterns=pair, frequencies=frequencies))
    # Enough to spread a shock over a few cells. Without it, only dispersion can keep a front from breaking.
    shock_viscosity = 0.04 * sum(term.fastest_rate for term in steepening) * draws.happens(0.75)
    return DrawnEquation(CorpusEquation(draws.box, random_linear_part(draws, shock_viscosity), chosen), fixed, moving)


def reaction(draws: Draws) -> ExplicitTerm:
    """A sparse polynomial of the fields up to the third degree, with cubes that keep them bounded."""
    count = draws.fields
    rate = draws.rate()
    linear = draws.weights(count, count, density=0.7)
    products = draws.random.integers(count, size=(3, 2 * count))
    is_cubic = (draws.weights(2 * count) > 0).astype(np.float32)
    gains = draws.weights(count, 2 * count, density=0.6 / count) * (1 - 0.5 * is_cubic)
    saturation = abs(draws.weights(count)) * draws.random.choice((0.15, 1), p=(0.3, 0.7)).item()
    offset = 0.4 * draws.weights(count) * draws.happens(0.3)
    rates = {"offset": offset, "linear": linear, "gains": gains, "saturation": saturation}
    rates = {name: rate * weights for name, weights in rates.items()}
    return formulas.polynomial.term(8 * rate, products=products, is_cubic=is_cubic, **rates)


def saturating_reaction(draws: Draws) -> ExplicitTerm:
    """A bounded function of a mix of the fields, which no polynomial is."""
    shapes = (formulas.sine_of_mix, formulas.tanh_of_mix, formulas.bump_of_mix)
    shape = shapes[draws.random.integers(len(shapes))]
    inner = 2.5 * draws.weights(draws.fields, draws.fields, density=0.6)
    outer = draws.rate() * draws.weights(draws.fields)
    return shape.term(3 * float(abs(outer).max()), outer=outer, inner=inner)


def self_advection(draws: Draws) -> ExplicitTerm:
    """The fields are advected by a velocity whose components are among them. This steepens them into shocks."""
    dimensions = draws.box.dimensions
    carriers = (draws.random.integers(draws.fields) + np.arange(dimensions)) % draws.fields
    speed = draws.speed()
    gains = speed * (draws.weights(dimensions) if draws.happens(0.5) else np.ones(dimensions))
    return formulas.velocity_of_fields.term(_advective_rate(speed), gains=gains, carriers=carriers)


def nonlinear_flux(draws: Draws) -> ExplicitTerm:
    """Each field is conserved, and its flux is a product of two fields, or of one and a bounded function."""
    partners = draws.random.integers(draws.fields, size=(draws.box.dimensions, draws.fields))
    speed = draws.speed()
    gains = speed / 2 * draws.weights(draws.box.dimensions, draws.fields, density=0.8)
    if draws.happens(0.7):
        return formulas.product_flux.term(_advective_rate(speed), gains=gains, partners=partners)
    return formulas.bounded_flux.term(_advective_rate(speed), gains=2 * gains, partners=partners)


def nonlocal_advection(draws: Draws) -> ExplicitTerm:
    """The fields are advected by the gradient of one field's potential, which in two dimensions is usually turned."""
    box = draws.box
    speed = draws.speed()
    relative = np.where(box.wavenumber > 0, box.wavenumber / draws.wavenumber, np.inf)
    kernel = relative ** -draws.random.choice((1, 2), p=(0.25, 0.75))
    kernel = (kernel * speed / draws.wavenumber * draws.random.choice((-1, 1))).astype(np.float32)
    origin = draws.random.integers(draws.fields)
    if box.dimensions == 2 and draws.happens(0.85):
        return formulas.turned_gradient.term(_advective_rate(speed), kernel=kernel, origin=origin)
    return formulas.potential_flux.term(_advective_rate(speed), kernel=kernel / 2, origin=origin)


def squared_gradient(draws: Draws) -> ExplicitTerm:
    """Each field grows with the square of its slope, as a moving surface does."""
    speed = draws.speed()
    gains = speed / draws.wavenumber / 3 * draws.weights(draws.fields, density=0.7)
    return formulas.squared_slope.term(_advective_rate(speed), gains=gains)


def gradient_coupling(draws: Draws) -> ExplicitTerm:
    """One field drives others by its gradient, and they drive it by their divergence, as in sound."""
    speed = draws.speed()
    first, *others = draws.random.permutation(draws.fields)
    coupling = np.zeros((draws.box.dimensions, draws.fields, draws.fields), np.float32)
    for axis, other in enumerate(others[: draws.box.dimensions]):
        coupling[axis, first, other] = coupling[axis, other, first] = speed
    return formulas.linear_flux.term(2 * speed * _FASTEST_WAVE, gains=coupling)


def varying_diffusion(draws: Draws, pattern: np.ndarray | None) -> ExplicitTerm:
    """Diffusion whose strength follows a pattern in space, or with none the field itself."""
    diffusivity = min(draws.rate(0.1, 0.8) / draws.wavenumber**2, 0.8 / draws.box.dimensions)
    rate = 1.9 * diffusivity * draws.box.dimensions * np.pi**2
    if pattern is None:
        return formulas.nonlinear_gradient_flux.term(rate, gains=-diffusivity)
    return formulas.gradient_flux.term(rate, gains=-diffusivity * (1 + 0.9 * np.tanh(pattern)))


def varying_velocity(draws: Draws, pattern: np.ndarray) -> ExplicitTerm:
    """Advection by a fixed flow, whose speed along each axis follows a pattern."""
    speed = draws.speed()
    dimensions = draws.box.dimensions
    velocity = speed * (draws.weights(dimensions) * pattern / 2 + draws.weights(dimensions) / 2)
    return formulas.fixed_velocity.term(_advective_rate(speed * 0.7), values=velocity)


def varying_growth(draws: Draws, pattern: np.ndarray) -> ExplicitTerm:
    """Growth and decay at a rate that follows a pattern."""
    rate = draws.rate(0.15, 0.7)
    growth = rate * draws.weights(draws.fields, density=0.7) * np.tanh(pattern)
    return formulas.cubic_growth.term(4 * rate, growth=growth, saturation=0.2 * rate)


def _source_gains(draws: Draws) -> np.ndarray:
    """How strongly a forcing that does not depend on the fields drives each of them."""
    return draws.rate(0.15, 0.8) * draws.weights(draws.fields, density=0.6)


def _advective_rate(speed: float) -> float:
    """The fastest rate of a term that carries the fields at about this speed."""
    return speed * _PEAK * _FASTEST_WAVE


def random_linear_part(draws: Draws, least_diffusivity: float) -> np.ndarray:
    """L of u_t = L u, (field, field, *modes). It always damps the waves that are too short for the grid."""
    box = draws.box
    linear = np.zeros((draws.fields, draws.fields, *box.wavenumber.shape), complex)
    shared = _drift(draws) if draws.happens(0.2) else 0
    too_short = -2 * ((box.wavevector / 2.8) ** 12).sum(0) - least_diffusivity * box.wavenumber**2
    is_dissipative = draws.happens(0.8)
    chances = (
        (_dissipation, 0.9 if is_dissipative else 0.0),
        (_instability, 0.15),
        (_drift, 0.12),
        (_dispersion, 0.15),
    )
    for field in range(draws.fields):
        own = [kind(draws) for kind, chance in chances if draws.happens(chance)]
        linear[field, field] = sum(own) + shared + too_short
    if draws.fields > 1 and draws.happens(0.35):
        one, other = draws.random.choice(draws.fields, 2, replace=False)
        linear[one, other], linear[other, one] = _oscillation(draws)
    return linear


def _relative(draws: Draws) -> np.ndarray:
    """Each mode's wavenumber over the equation's own."""
    return draws.box.wavenumber / draws.wavenumber


def _dissipation(draws: Draws) -> np.ndarray:
    """Diffusion, sometimes stronger along one axis, and sometimes of a fractional or a higher order."""
    box = draws.box
    anisotropy = abs(draws.weights(box.dimensions)) if draws.happens(0.12) else 1
    relative = np.linalg.norm(anisotropy * box.wavevector, axis=0) / draws.wavenumber
    order = draws.random.choice((2, 4, draws.random.uniform(0.7, 3)), p=(0.75, 0.13, 0.12))
    return -draws.rate(0.01, 0.6) * relative**order


def _instability(draws: Draws) -> np.ndarray:
    """A band of wavenumbers that grow, between shorter waves that decay and longer ones that may."""
    squared = (_relative(draws) / draws.random.uniform(0.9, 1.6)) ** 2
    return draws.rate(0.15, 0.8) * (1 - log_uniform(draws.random, 0.6, 4) * (squared - 1) ** 2)


def _drift(draws: Draws) -> np.ndarray:
    """Advection at a constant velocity, along the periodic axes."""
    return 1j * draws.rate(0.3, 2) * _along_a_direction(draws)


def _dispersion(draws: Draws) -> np.ndarray:
    """A drift whose speed depends on the wavenumber."""
    power = draws.random.choice((2, draws.random.uniform(0.5, 3)), p=(0.6, 0.4))
    return 1j * draws.rate(0.03, 0.6) * _along_a_direction(draws) * _relative(draws) ** power


def _along_a_direction(draws: Draws) -> np.ndarray:
    box = draws.box
    components = draws.weights(box.dimensions) * box.wavevector / draws.wavenumber
    return components[box.periodic_axes].sum(0)


def _oscillation(draws: Draws) -> tuple[np.ndarray, np.ndarray]:
    """How each of two fields drives the other, so that they carry waves. Their frequency rises with the wavenumber."""
    gap = draws.random.uniform(0, 1) * draws.happens(0.3)
    frequency = (_relative(draws) ** 2 + gap) ** draws.random.choice((0.25, 0.5, 1), p=(0.15, 0.55, 0.3))
    rate = draws.rate()
    if draws.happens(0.5):  # an equation of second order in time: one field is the other's rate of change
        return np.full_like(frequency, rate), -rate * frequency**2
    return rate * frequency, -rate * frequency
