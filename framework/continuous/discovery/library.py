"""The forms that an equation may have. They follow from the geometry and the number of channels alone."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from data_tools.geometry.domain import Grid
from framework.bases.selection import direction_names
from framework.continuous.equation import Factor, Form, Monomial, Product
from framework.forecasting.view import FamilyView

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
    angles = [
        field for field in fields if 0.5 < moments.std[field] < 50
    ]  # or a polynomial does as well, or nothing does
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

    yield 1, between(values)
    yield 1, between([*slopes, *laplacians, *velocities])
    yield 1, between([Factor(field, along, 1) for field in fields for along in directions])
    yield 2, among(values, 2)
    yield 2, between(values, slopes)
    yield 2, (cross(*pair) for pair in itertools.product(fields, channels) if len(directions) == 2)
    yield 2, (form._replace(along=along) for along in outer for form in among(values, 2))
    yield 2, (dot(*pair) for pair in itertools.combinations_with_replacement(channels, 2) if directions)
    yield 2, (dot(field, field)._replace(kind="mean") for field in fields if directions)
    yield 3, among(values[: len(fields)], 3)
    yield 2, between([Factor(field, function=name) for field in angles for name in ("sin", "cos")])
    yield (
        2,
        (
            _product((Factor(field), Factor(field, function="abs")))
            for field in fields
            if moments.min[field] < 0 < moments.max[field]
        ),
    )
    yield 2, between(values, laplacians)
    yield 3, (_product((Factor(field),) * n)._replace(power=1) for field in fields for n in (2, 3) if directions)
    yield 2, (_product((Factor(field),) * 2)._replace(power=n) for field in fields for n in (2, 3) if directions)
    yield 3, (_product((Factor(field),) * n) for field in fields for n in (4, 5))
    yield 3, (_product((Factor(field),) * 3)._replace(along=along) for field in fields for along in outer)
    yield 2, (dot(*pair, -1) for pair in itertools.product(fields, fields) if directions)
    yield 2, among(slopes if len(directions) > 1 else [], 2)


def repeats_of_symbol(view: FamilyView, field: int) -> set[Form]:
    """Products that the symbol of a field's own rate holds already. They would be stepped explicitly, and be stiff."""
    factors = [Factor(field), Factor(field, laplacians=1)]
    if isinstance(domain := view.domain, Grid) and domain.axes and domain.axes[-1].periodic:
        last = len(domain.axes) - 1
        factors += [Factor(field, last)] + [Factor(field, last, 1)] * (last == 0)
    return {_product((factor,)) for factor in factors}


def is_common(form: Form) -> bool:
    """Whether a form is linear, a polynomial of up to third degree, or a transport. Most equations have no others."""
    factors = form.products[0].factors if form.products else ()
    if any(factor.function for factor in factors) or len(factors) > 3 or form.kind == "differences":
        return False
    if len(factors) < 2:
        return not any(factor.laplacians < 0 for factor in factors)
    is_bracket = form.products[-1].sign < 0
    derivatives = (
        sum((f.along is not None) + 2 * abs(f.laplacians) for f in factors) + (form.along is not None) + 2 * form.power
    )
    return is_bracket or derivatives < 2


def _product(factors: Sequence[Factor]) -> Form:
    return Form("products", (Product(tuple(factors)),))


def monomials(view: FamilyView) -> list[Monomial]:
    """One, and each parameter that varies. With few parameters, also its square, and its inverse if it has one sign."""
    found = [Monomial()]
    if moments := view.spec.statistics.get("parameters"):
        ranges = list(enumerate(zip(moments.min, moments.max, strict=True)))
        varying = [(number, low * high > 0) for number, (low, high) in ranges if low < high][:_MOST_PARAMETERS]
        for number, has_one_sign in varying:
            powers = (1, 2, *[-1] * has_one_sign) if len(varying) <= _MOST_PARAMETERS_WITH_POWERS else (1,)
            found += [Monomial(number, power) for power in powers]
    return found
