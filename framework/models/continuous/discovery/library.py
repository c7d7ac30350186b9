"""The forms that an equation may have. They follow from the geometry and the number of channels alone."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from data_tools.geometry.domain import Grid
from framework.bases.selection import direction_names
from framework.models.continuous.equation import Factor, Form, Monomial, Product
from framework.models.view import FamilyView

_MOST_PRODUCTS = 400
_MOST_PARAMETERS = 16
_MOST_PARAMETERS_WITH_POWERS = 3


def symbol_forms(view: FamilyView) -> list[Form]:
    """The parts of a linear symbol. Odd derivatives are among them only along a periodic last axis."""
    domain = view.domain
    if not domain.shape:
        return [Form("laplacian")]
    forms = [Form("laplacian", power=power) for power in range(4)] + [Form("damping", power=n) for n in (2, 4)]
    if isinstance(domain, Grid):
        last = len(domain.axes) - 1
        forms += [Form("differences")]
        forms += [Form("derivative", along=last, power=power) for power in (1, 3, 5) if domain.axes[last].periodic]
        if last:
            forms += [Form("derivative", power=4), *(Form("derivative", along=n, power=2) for n in range(last + 1))]
    return forms


def product_forms(view: FamilyView, order: int) -> list[Form]:
    """Products of up to `order` factors. With many channels, the rarer kinds are left out."""
    forms: list[Form] = []
    for factors, kind in _kinds(view):
        more = list(itertools.islice(kind, _MOST_PRODUCTS + 1)) if factors <= order else []
        if len(forms) + len(more) <= _MOST_PRODUCTS:
            forms += more
    return forms


def _kinds(view: FamilyView) -> Iterator[tuple[int, Iterable[Form]]]:
    """Each kind of form, the commonest first, after its number of factors."""
    description = view.description
    fields = range(len(description.fields))
    channels = range(len(description.fields + description.static + description.forcing))
    directions = range(len(direction_names(view.domain)))
    values = [Factor(channel) for channel in channels]
    slopes = [Factor(channel, along) for channel in channels for along in directions]
    laplacians = [Factor(field, laplacians=1) for field in fields if directions]
    velocities = [Factor(field, along, -1) for field in fields for along in directions]
    moments = view.spec.statistics["fields"]
    # Over a smaller spread a polynomial does as well as a sine, and over a larger one nothing does.
    angles = [field for field in fields if 0.5 < moments.std[field] < 50]
    signed = [field for field in fields if moments.min[field] < 0 < moments.max[field]]
    outer = directions if isinstance(view.domain, Grid) else ()

    def among(factors: Sequence[Factor], count: int) -> Iterator[Form]:
        return map(_product, itertools.combinations_with_replacement(factors, count))

    def between(*groups: Sequence[Factor]) -> Iterator[Form]:
        return map(_product, itertools.product(*groups))

    def dot(first: int, second: int, laplacians: int = 0) -> Form:
        return Form("products", tuple(Product((Factor(first, n, laplacians), Factor(second, n))) for n in directions))

    def cross(first: int, second: int) -> Form:
        pairs = ((Factor(first, n, -1), Factor(second, 1 - n)) for n in range(2))
        return Form("products", tuple(map(Product, pairs, (1, -1))))

    # The comments give an example of each kind, for channels u and v.
    yield 1, between(values)  # u
    yield 1, between([*slopes, *laplacians, *velocities])  # ∂x u, Δu, ∂x Δ⁻¹u
    yield 1, between([Factor(field, along, 1) for field in fields for along in directions])  # ∂x Δu
    yield 2, among(values, 2)  # u v
    yield 2, between(values, slopes)  # u ∂x v
    yield 2, (cross(*pair) for pair in itertools.product(fields, channels) if len(directions) == 2)  # ∇Δ⁻¹u × ∇v
    yield 2, (form._replace(along=along) for along in outer for form in among(values, 2))  # ∂x(u v)
    yield 2, (dot(*pair) for pair in itertools.combinations_with_replacement(channels, 2) if directions)  # ∇u · ∇v
    yield 2, (dot(field, field)._replace(kind="mean") for field in fields if directions)  # mean(|∇u|²)
    yield 3, among(values[: len(fields)], 3)  # u² v
    yield 2, between([Factor(field, function=name) for field in angles for name in ("sin", "cos")])  # sin(u)
    yield 2, (_product((Factor(field), Factor(field, function="abs"))) for field in signed)  # u |u|
    yield 2, between(values, laplacians)  # u Δv
    yield 3, (_power(field, n)._replace(power=1) for field in fields for n in (2, 3) if directions)  # Δ(u³)
    yield 2, (_power(field, 2)._replace(power=n) for field in fields for n in (2, 3) if directions)  # Δ²(u²)
    yield 3, (_power(field, n) for field in fields for n in (4, 5))  # u⁴
    yield 3, (_power(field, 3)._replace(along=along) for field in fields for along in outer)  # ∂x(u³)
    yield 2, (dot(*pair, -1) for pair in itertools.product(fields, fields) if directions)  # ∇Δ⁻¹u · ∇v
    yield 2, among(slopes if len(directions) > 1 else [], 2)  # ∂x u ∂y v


def repeats_of_symbol(view: FamilyView, field: int) -> set[Form]:
    """Products that the symbol of a field's own rate holds already. They would be stepped explicitly, and be stiff."""
    factors = [Factor(field), Factor(field, laplacians=1)]
    if isinstance(domain := view.domain, Grid) and domain.axes and domain.axes[-1].periodic:
        last = len(domain.axes) - 1
        factors += [Factor(field, last)]
        if last == 0:  # on a line, ∂x Δ is the third derivative
            factors += [Factor(field, last, 1)]
    return {_product((factor,)) for factor in factors}


def is_common(form: Form) -> bool:
    """Whether a form is linear, a polynomial of up to third degree, or a transport. Most equations have no others."""
    factors = form.products[0].factors if form.products else ()
    if any(factor.function for factor in factors) or len(factors) > 3 or form.kind == "differences":
        return False
    if len(factors) < 2:
        return not any(factor.laplacians < 0 for factor in factors)
    is_bracket = form.products[-1].sign < 0
    inner_derivatives = sum((factor.along is not None) + 2 * abs(factor.laplacians) for factor in factors)
    outer_derivatives = (form.along is not None) + 2 * form.power
    return is_bracket or inner_derivatives + outer_derivatives < 2


def _product(factors: Sequence[Factor]) -> Form:
    return Form("products", (Product(tuple(factors)),))


def _power(field: int, exponent: int) -> Form:
    return _product((Factor(field),) * exponent)


def monomials(view: FamilyView) -> list[Monomial]:
    """The powers of the parameters that may multiply a form: one, and each parameter that varies.

    With few parameters there is also the square of each, and its inverse if it has one sign.
    """
    found = [Monomial()]
    if moments := view.spec.statistics.get("parameters"):
        ranges = list(enumerate(zip(moments.min, moments.max, strict=True)))
        varying = [(number, low * high > 0) for number, (low, high) in ranges if low < high][:_MOST_PARAMETERS]
        for number, has_one_sign in varying:
            powers = [1]
            if len(varying) <= _MOST_PARAMETERS_WITH_POWERS:
                powers += [2, -1] if has_one_sign else [2]
            found += [Monomial(number, power) for power in powers]
    return found
