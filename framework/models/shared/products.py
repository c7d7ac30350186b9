"""Multiply out the catalogue's forms, for each field with each token.

Each product is a monomial of the field's own factors, times one of the token's. So a weighted sum of all the forms is
one product of matrices, and no tensor that has every field, token and point is needed for it.
"""

import functools
import operator
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from framework.bases.on_device import table_like
from framework.models.terms import OTHER, OWN, Factor, Form, Product, fitted_forms

Monomial = tuple[Factor, ...]  # of one token, whose channel is written as `OTHER`
Factors = Mapping[Factor, Tensor]  # each (batch, token, midpoint, point)


class Products:
    """Some of the network's forms. First come those of a token `alone`, and then those `paired` with the own field.

    Attributes:
        names: Each form's kind, and its number among the forms of that kind.
    """

    def __init__(self, directions: int, only_linear: bool) -> None:
        named = {(kind, n): form for kind, forms in fitted_forms(directions).items() for n, form in enumerate(forms)}
        if only_linear:
            named = {name: form for name, form in named.items() if len(form.factors) == 1}
        self.names = sorted(named, key=lambda name: _is_paired(named[name]))
        self.forms = [named[name] for name in self.names]
        self.alone = sum(not _is_paired(form) for form in self.forms)
        self._own, self._other = (
            list(dict.fromkeys(_part(product, channel) for form in self.forms for product in form.products))
            for channel in (OWN, OTHER)
        )
        # For each product of each form: the places of its two monomials, and its sign.
        self._pairs = [
            [
                (self._own.index(_part(one, OWN)), self._other.index(_part(one, OTHER)), one.sign)
                for one in form.products
            ]
            for form in self.forms
        ]

    def _signs(self) -> np.ndarray:
        """(form, own monomial, other monomial): the sign with which each form has each product."""
        table = np.zeros((len(self.forms), len(self._own), len(self._other)))
        for signs, pairs in zip(table, self._pairs, strict=True):
            for own, other, sign in pairs:
                signs[own, other] = sign
        return table

    def rows(self, factors: Factors, fields: int) -> tuple[list[Tensor], list[Tensor]]:
        """The forms alone, each (batch, token × midpoint, point), and the paired ones, each (batch, field, …)."""
        own = [values[:, :fields, None] for values in _values(self._own, factors)]
        other = [values[:, None] for values in _values(self._other, factors)]
        rows = []
        for pairs in self._pairs:
            parts = []
            for first, second, sign in pairs:
                part = own[first] * other[second] if self._own[first] else other[second]
                parts.append(part if sign > 0 else -part)
            rows.append((functools.reduce(operator.add, parts) if parts else 0 * own[0] * other[0]).flatten(2, 3))
        return [row[:, 0] for row in rows[: self.alone]], rows[self.alone :]

    def monomials(self, factors: Factors, fields: int) -> tuple[Tensor, Tensor]:
        """Those of the fields and those of all tokens, each (batch, field or token, midpoint, monomial, point)."""
        of_fields = {factor: values[:, :fields] for factor, values in factors.items()}
        return torch.stack(_values(self._own, of_fields), 3), torch.stack(_values(self._other, factors), 3)

    def combined(self, factors: Factors, coefficients: Tensor) -> Tensor:
        """The sum (batch, field, point) of the forms, with coefficients (batch, field, form, token, midpoint)."""
        fields = coefficients.shape[1]
        own, other = (values.transpose(1, 2) for values in self.monomials(factors, fields))
        weights = torch.einsum("bfktm,kij->bmfitj", coefficients, table_like(coefficients, Products._signs, self))
        sums = weights.flatten(4).flatten(2, 3) @ other.flatten(2, 3)
        return (own * sums.unflatten(2, (fields, -1))).sum((1, 3))


products_for = functools.cache(Products)


def _is_paired(form: Form) -> bool:
    """Whether it reads the own field. A dot product with no directions counts, and is zero."""
    return not form.factors or any(factor.channel == OWN for factor in form.factors)


def _part(product: Product, channel: int) -> Monomial:
    return tuple(factor._replace(channel=OTHER) for factor in product.factors if factor.channel == channel)


def _values(monomials: Sequence[Monomial], factors: Factors) -> list[Tensor]:
    plain = factors[Factor(OTHER)]
    one = plain.new_ones(()).expand_as(plain)
    return [functools.reduce(operator.mul, (factors[factor] for factor in some)) if some else one for some in monomials]
