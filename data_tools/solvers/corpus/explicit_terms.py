"""Random terms that are nonlinear, or whose coefficients vary."""

from collections.abc import Callable

import numpy as np

from data_tools.solvers.corpus.draws import Draws
from data_tools.solvers.corpus.equation import ExplicitTerm, State

_PEAK = 2.2  # of a field of size one
_FASTEST_WAVE = 2.6  # the highest wavenumber that is not strongly damped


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

    def evaluate(state: State) -> np.ndarray:
        u = state.values
        first, second, third = u[products]
        monomials = first * second * (1 + is_cubic * (third - 1))
        return rate * (offset + (linear * u).sum(1) + (gains * monomials).sum(1) - saturation * u * u * u)

    return ExplicitTerm(evaluate, 8 * rate)


def saturating_reaction(draws: Draws) -> ExplicitTerm:
    """A bounded function of a mix of the fields, which no polynomial is."""
    shapes = (np.sin, np.tanh, lambda mixed: 1 / (1 + mixed * mixed))
    shape = shapes[draws.random.integers(len(shapes))]
    inner = 2.5 * draws.weights(draws.fields, draws.fields, density=0.6)
    outer = draws.rate() * draws.weights(draws.fields)
    return ExplicitTerm(lambda state: outer * shape((inner * state.values).sum(1)), 3 * float(abs(outer).max()))


def self_advection(draws: Draws) -> ExplicitTerm:
    """The fields are carried by a velocity whose components are among them. This steepens them into shocks."""
    dimensions = draws.box.dimensions
    carriers = (draws.random.integers(draws.fields) + np.arange(dimensions)) % draws.fields
    speed = draws.speed()
    gains = speed * (draws.weights(dimensions) if draws.happens(0.5) else 1)
    return _transport(lambda state: gains * state.values[carriers], speed, is_flux=False)


def nonlinear_flux(draws: Draws) -> ExplicitTerm:
    """Each field is conserved, and its flux is a product of two fields, or of one and a bounded function."""
    partners = draws.random.integers(draws.fields, size=(draws.box.dimensions, draws.fields))
    speed = draws.speed()
    gains = speed / 2 * draws.weights(draws.box.dimensions, draws.fields, density=0.8)
    shape = np.positive if draws.happens(0.7) else lambda u: 2 * u * u / (1 + u * u)
    rate = speed * _PEAK * _FASTEST_WAVE
    return ExplicitTerm(lambda state: gains * state.values * shape(state.values[partners]), rate, is_flux=True)


def nonlocal_advection(draws: Draws) -> ExplicitTerm:
    """The fields are carried by the gradient of one field's potential, which in two dimensions is usually turned."""
    box = draws.box
    speed = draws.speed()
    relative = np.where(box.wavenumber > 0, box.wavenumber / draws.wavenumber, np.inf)
    kernel = relative ** -draws.random.choice((1, 2), p=(0.25, 0.75))
    kernel = (kernel * speed / draws.wavenumber * draws.random.choice((-1, 1))).astype(np.float32)
    origin = draws.random.integers(draws.fields)
    is_turned = box.dimensions == 2 and draws.happens(0.85)

    def velocity(state: State) -> np.ndarray:
        slopes = box.gradient(kernel * state.coefficients[origin])
        return np.stack([slopes[1], -slopes[0]]) if is_turned else slopes / 2

    return _transport(velocity, speed, is_flux=not is_turned)


def squared_gradient(draws: Draws) -> ExplicitTerm:
    """Each field grows with the square of its slope, as a moving surface does."""
    speed = draws.speed()
    gains = speed / draws.wavenumber / 3 * draws.weights(draws.fields, density=0.7)
    return ExplicitTerm(lambda state: gains * (state.gradient**2).sum(0), speed * _PEAK * _FASTEST_WAVE)


def gradient_coupling(draws: Draws) -> ExplicitTerm:
    """One field drives others by its gradient, and they drive it by their divergence, as in sound."""
    speed = draws.speed()
    first, *others = draws.random.permutation(draws.fields)
    coupling = np.zeros((draws.box.dimensions, draws.fields, draws.fields), np.float32)
    for axis, other in enumerate(others[: draws.box.dimensions]):
        coupling[axis, first, other] = coupling[axis, other, first] = speed
    gains = coupling.reshape(coupling.shape + (1,) * draws.box.dimensions)
    return ExplicitTerm(lambda state: (gains * state.values).sum(2), 2 * speed * _FASTEST_WAVE, is_flux=True)


def varying_diffusion(draws: Draws, pattern: np.ndarray | None) -> ExplicitTerm:
    """Diffusion whose strength follows a pattern in space, or with none the field itself."""
    diffusivity = min(draws.rate(0.1, 0.8) / draws.wavenumber**2, 0.8 / draws.box.dimensions)

    def flux(state: State) -> np.ndarray:
        return -diffusivity * (1 + 0.9 * np.tanh(state.values if pattern is None else pattern)) * state.gradient

    return ExplicitTerm(flux, 1.9 * diffusivity * draws.box.dimensions * np.pi**2, is_flux=True)


def varying_velocity(draws: Draws, pattern: np.ndarray) -> ExplicitTerm:
    """Advection by a fixed flow, whose speed along each axis follows a pattern."""
    speed = draws.speed()
    dimensions = draws.box.dimensions
    velocity = speed * (draws.weights(dimensions) * pattern / 2 + draws.weights(dimensions) / 2)
    return _transport(lambda _: velocity, speed * 0.7, is_flux=False)


def varying_growth(draws: Draws, pattern: np.ndarray) -> ExplicitTerm:
    """Growth and decay at a rate that follows a pattern."""
    rate = draws.rate(0.15, 0.7)
    growth = rate * draws.weights(draws.fields, density=0.7) * np.tanh(pattern)
    return ExplicitTerm(lambda state: (growth - 0.2 * rate * state.values**2) * state.values, 4 * rate)


def source(draws: Draws, pattern: Callable[[float], np.ndarray]) -> ExplicitTerm:
    """A forcing that does not depend on the fields. `pattern` gives its shape at a time."""
    gains = draws.rate(0.15, 0.8) * draws.weights(draws.fields, density=0.6)
    return ExplicitTerm(lambda state: gains * pattern(state.time), draws.pace)


def _transport(velocity: Callable[[State], np.ndarray], speed: float, is_flux: bool) -> ExplicitTerm:
    """Advection by a velocity (axis, *space). As a flux, it conserves what it carries."""
    rate = speed * _PEAK * _FASTEST_WAVE
    if is_flux:
        return ExplicitTerm(lambda state: velocity(state)[:, None] * state.values, rate, is_flux=True)
    return ExplicitTerm(lambda state: -(velocity(state)[:, None] * state.gradient).sum(0), rate)
