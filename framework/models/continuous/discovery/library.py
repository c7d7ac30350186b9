"""The forms that an equation may have. They follow from the geometry and the number of channels alone."""

import itertools

from data_tools.geometry.domain import Grid
from framework.bases.selection import direction_names
from framework.models.continuous.equation import Monomial
from framework.models.terms import KINDS, Channels, Factor, Form, Space, product_of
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
    """The catalogue's products of up to `order` factors. With many channels, the rarer kinds are left out."""
    directions = range(len(direction_names(view.domain)))
    space = Space(directions, outer=directions if isinstance(view.domain, Grid) else ())
    channels = _channel_sets(view)
    forms: list[Form] = []
    for kind in KINDS:
        if kind.searched is None or kind.degree > order:
            continue
        of_kind = kind.forms(space, *(channels[name] for name in kind.searched))
        more = list(itertools.islice(of_kind if directions else filter(_needs_no_space, of_kind), _MOST_PRODUCTS + 1))
        if len(forms) + len(more) <= _MOST_PRODUCTS:
            forms += more
    return forms


def _channel_sets(view: FamilyView) -> dict[str, Channels]:
    """The sets of a family's channels that `Kind.searched` names."""
    description = view.description
    fields = range(len(description.fields))
    moments = view.spec.statistics["fields"]
    return {
        "fields": fields,
        "channels": range(len(description.fields + description.static + description.forcing)),
        # Over a smaller spread a polynomial does as well as a sine, and over a larger one nothing does.
        "angles": [field for field in fields if 0.5 < moments.std[field] < 50],
        "signed": [field for field in fields if moments.min[field] < 0 < moments.max[field]],
    }


def _needs_no_space(form: Form) -> bool:
    return bool(form.products) and not form.power and not any(factor.laplacians for factor in form.factors)


def repeats_of_symbol(view: FamilyView, field: int) -> set[Form]:
    """Products that the symbol of a field's own rate holds already. They would be stepped explicitly, and be stiff."""
    factors = [Factor(field), Factor(field, laplacians=1)]
    if isinstance(domain := view.domain, Grid) and domain.axes and domain.axes[-1].periodic:
        last = len(domain.axes) - 1
        factors += [Factor(field, last)]
        if last == 0:  # on a line, ∂x Δ is the third derivative
            factors += [Factor(field, last, 1)]
    return {product_of(factor) for factor in factors}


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
