"""The formulas of the random equations' explicit terms, on a batch. `terms` draws their coefficients."""

from data_tools.solvers.corpus.arrays import Array, library, summed
from data_tools.solvers.corpus.equation import State, formula


@formula("source", offset="f", linear="ff", gains="fn", products="nn", is_cubic="n", saturation="f")
def polynomial(
    state: State, offset: Array, linear: Array, gains: Array, products: Array, is_cubic: Array, saturation: Array
) -> Array:
    """A polynomial whose monomials are each the first two, or all three, of the fields that `products` names."""
    u = state.values
    first, second, third = (state.pick(u, numbers) for numbers in products)
    monomials = first * second * (1 + is_cubic * (third - 1))
    return offset + summed(linear * u, 1) + summed(gains * monomials, 1) - saturation * u * u * u


@formula("source", outer="f", inner="ff")
def sine_of_mix(state: State, outer: Array, inner: Array) -> Array:
    """The sine of a mix of the fields."""
    return outer * library(inner).sin(summed(inner * state.values, 1))


@formula("source", outer="f", inner="ff")
def tanh_of_mix(state: State, outer: Array, inner: Array) -> Array:
    """The hyperbolic tangent of a mix of the fields."""
    return outer * library(inner).tanh(summed(inner * state.values, 1))


@formula("source", outer="f", inner="ff")
def bump_of_mix(state: State, outer: Array, inner: Array) -> Array:
    """1 / (1 + m²) of a mix m of the fields."""
    mixed = summed(inner * state.values, 1)
    return outer / (1 + mixed * mixed)


@formula("source", gains="f")
def squared_slope(state: State, gains: Array) -> Array:
    """The square of each field's own gradient."""
    return gains * summed(state.gradient * state.gradient, 0)


@formula("source", growth="f", saturation="")
def cubic_growth(state: State, growth: Array, saturation: Array) -> Array:
    """Linear growth, which a cube bounds."""
    return (growth - saturation * state.values * state.values) * state.values


@formula("source", values="f")
def fixed_source(state: State, values: Array) -> Array:
    """A source that never changes."""
    return values


@formula("source", gains="f", patterns="n", frequencies="n")
def moving_source(state: State, gains: Array, patterns: Array, frequencies: Array) -> Array:
    """A source in the shape of `moving_pattern`."""
    return gains * moving_pattern(patterns, frequencies * state.time)


def moving_pattern(patterns: Array, phases: Array) -> Array:
    """Two patterns, of which one follows the cosine of its phase, and the other the sine of its own."""
    xp = library(patterns)
    return xp.cos(phases[0]) * patterns[0] + xp.sin(phases[1]) * patterns[1]


@formula("velocity", gains="a", carriers="a")
def velocity_of_fields(state: State, gains: Array, carriers: Array) -> Array:
    """A velocity whose components are among the fields."""
    return gains * state.pick(state.values, carriers)


@formula("velocity", values="a")
def fixed_velocity(state: State, values: Array) -> Array:
    """A velocity that never changes."""
    return values


@formula("velocity", kernel="", origin="")
def turned_gradient(state: State, kernel: Array, origin: Array) -> Array:
    """The velocity on a plane whose stream function is one field, times `kernel` in the spectrum."""
    slopes = state.box.gradient(kernel * state.pick(state.coefficients, origin))
    return library(slopes).stack([slopes[1], -slopes[0]])


@formula("flux", kernel="", origin="")
def potential_flux(state: State, kernel: Array, origin: Array) -> Array:
    """The fields, carried up the gradient of one of them times `kernel` in the spectrum."""
    return state.box.gradient(kernel * state.pick(state.coefficients, origin))[:, None] * state.values


@formula("flux", gains="af", partners="af")
def product_flux(state: State, gains: Array, partners: Array) -> Array:
    """Each field times another."""
    return gains * state.values * state.pick(state.values, partners)


@formula("flux", gains="af", partners="af")
def bounded_flux(state: State, gains: Array, partners: Array) -> Array:
    """Each field times u² / (1 + u²) of another."""
    squares = state.pick(state.values, partners) ** 2
    return gains * state.values * (squares / (1 + squares))


@formula("flux", gains="aff")
def linear_flux(state: State, gains: Array) -> Array:
    """A mix of the fields."""
    return summed(gains * state.values, 2)


@formula("flux", gains="")
def gradient_flux(state: State, gains: Array) -> Array:
    """Each field's gradient, times minus a diffusivity."""
    return gains * state.gradient


@formula("flux", gains="")
def nonlinear_gradient_flux(state: State, gains: Array) -> Array:
    """Each field's gradient, times minus a diffusivity that grows with the field."""
    return gains * (1 + 0.9 * library(gains).tanh(state.values)) * state.gradient
