"""Say which of a token's rows of values are linear terms and which are factors, and what each term multiplies."""

import functools
import itertools
from typing import NamedTuple

from framework.kernels.polynomials.tables import Monomial, Polynomial, Polynomials
from framework.models.shared.filters import MIDPOINTS
from framework.models.shared.products import products_for
from framework.models.shared.regression import Label
from framework.models.terms import OTHER, OWN, Factor, Form

_LAPLACIANS_IN = {"factors": 0, "laplacians": 1, "potentials": -1}  # the groups of filters that are factors of products


class Row(NamedTuple):
    """What one row of a token's values is."""

    kind: str
    channel: int  # which of the kind's filters, midpoints or experts' outputs
    along: int | None = None  # the direction of a derivative, or the number of a pair of directions


class Layout:
    """The rows of each token's values, and the forms that are made of them.

    Attributes:
        constants: How many terms belong to no token: one, and a ramp in time if all the terms are linear.
        linear: The rows that are terms as they are.
        places_among_linear: For each row, its place among those; or their number, if it is a factor.
        factors: The rows of each factor, one for each midpoint.
    """

    def __init__(self, rows: tuple[Row, ...], directions: int, only_linear: bool) -> None:
        self.rows = rows
        self.products = products_for(directions, only_linear)
        self.constants = 1 + only_linear
        self.linear = tuple(place for place, row in enumerate(rows) if row.kind not in _LAPLACIANS_IN)
        among_linear = {place: number for number, place in enumerate(self.linear)}
        self.places_among_linear = tuple(among_linear.get(place, len(self.linear)) for place in range(len(rows)))
        self.factors: dict[Factor, list[int]] = {}
        for place, (kind, _, along) in enumerate(rows):
            if kind in _LAPLACIANS_IN:
                self.factors.setdefault(Factor(OTHER, along, _LAPLACIANS_IN[kind]), []).append(place)


layout_for = functools.cache(Layout)


@functools.cache
def labels_of(layout: Layout, tokens: int) -> tuple[Label, ...]:
    """What each term of an equation that reads so many tokens is."""
    labels = [Label("constant", 0, copy) for copy in range(layout.constants)]
    linear = [layout.rows[place] for place in layout.linear]
    labels += [Label(kind, channel, along or 0, token) for token in range(tokens) for kind, channel, along in linear]
    of_products = itertools.product(layout.products.names, range(tokens), range(len(MIDPOINTS)))
    return (*labels, *(Label(kind, midpoint, copy, token) for (kind, copy), token, midpoint in of_products))


@functools.cache
def sums_of(layout: Layout, tokens: int, fields: int) -> Polynomials:
    """Each field's sum of its terms, in all the tokens' rows. The weights are the coefficients, (field × term)."""
    sums = []
    for field in range(fields):
        terms = _terms(layout, tokens, field)
        weighted = (_weighted(term, number) for number, term in enumerate(terms, field * len(terms)))
        sums.append([monomial for term in weighted for monomial in term])
    return Polynomials(sums, tokens * len(layout.rows), fields * len(labels_of(layout, tokens)))


@functools.cache
def rows_of(layout: Layout, tokens: int, fields: int, weightings: int) -> tuple[Polynomials, Polynomials]:
    """The regression's rows: (weighting × term) of those that the fields share, and (field × term) of their own.

    There is one weighting, or one for each field. The weights are the roots of those, and then the weighted targets.
    """
    count = 1 + tokens * (len(layout.linear) + layout.products.alone * len(MIDPOINTS))
    shared = [_weighted(term, weight) for weight in range(weightings) for term in _terms(layout, tokens, 0)[:count]]
    own = []
    for field in range(fields):
        own += [_weighted(term, field % weightings) for term in _terms(layout, tokens, field)[count:]]
        own.append([Monomial((), weight=weightings + field)])
    sizes = tokens * len(layout.rows), weightings + fields
    return Polynomials(shared, *sizes), Polynomials(own, *sizes)


def _terms(layout: Layout, tokens: int, field: int) -> list[Polynomial]:
    """The terms of a field's equation in the order of their labels, with no ramp."""

    def multiplied(form: Form, token: int, midpoint: int) -> Polynomial:
        firsts = {OWN: field * len(layout.rows), OTHER: token * len(layout.rows)}

        def row_of(factor: Factor) -> int:
            return firsts[factor.channel] + layout.factors[factor._replace(channel=OTHER)][midpoint]

        return [Monomial(tuple(map(row_of, factors)), sign) for factors, sign in form.products]

    linear = ([Monomial((token * len(layout.rows) + row,))] for token in range(tokens) for row in layout.linear)
    forms = itertools.product(layout.products.forms, range(tokens), range(len(MIDPOINTS)))
    return [[Monomial(())], *linear, *itertools.starmap(multiplied, forms)]


def _weighted(term: Polynomial, weight: int) -> Polynomial:
    return [monomial._replace(weight=weight) for monomial in term]
