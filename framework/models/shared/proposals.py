"""Tell the search which forms the network's regression has used, so that it can try those first."""

import functools
import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from framework.models.shared.filters import DIFFERENTIATED, PLAIN
from framework.models.shared.model import Identified
from framework.models.shared.regression import Label
from framework.models.terms import OTHER, OWN, Factor, Form, fitted_forms

Key = frozenset[tuple[Factor, int]]  # a product, whatever the order of its factors: each of those, with its exponent


def form_scores(identified: Identified, forms: Sequence[Form], directions: int) -> Tensor:
    """How much each form adds to each field's change by the network's fits, (batch, field, form), on the CPU.

    A score is the root mean square of the form's part, over that of the change. Parts may cancel, so it can exceed one.
    The network reads fields about their means, so a product with a mean also stands for the forms of lower degree.
    It is NaN where the network has no such term.
    """
    batch, fields = identified.reference.unexplained.shape
    scores = torch.empty(batch, fields, len(forms))
    squares = [fit.contributions.square().tolist() for fit in identified.fits]
    expanded = [list(_expanded(form)) for form in forms]
    for sample, field in itertools.product(range(batch), range(fields)):
        partners = None if identified.partners is None else identified.partners[sample, field].tolist()
        by_product: defaultdict[Key, float] = defaultdict(float)
        for of_pass, fit in zip(squares, identified.fits, strict=True):
            for square, label in zip(of_pass[sample][field], fit.labels, strict=True):
                if label.token is not None:
                    token = label.token if partners is None else partners[label.token]
                    for key in _products_in(label, field, token, directions):
                        by_product[key] += square
        found = ([by_product[key] for key in keys if key in by_product] for keys in expanded)
        scores[sample, field] = torch.tensor([statistics.fmean(some) if some else math.nan for some in found]).sqrt()
    return scores


def _products_in(label: Label, field: int, token: int, directions: int) -> Iterator[Key]:
    """The products that one term of a field's equation stands for."""
    if label.kind == "linear":
        yield _key([Factor(token, None, PLAIN["linear"][label.channel].power)])
    elif label.kind == "drifts":
        yield _key([Factor(token, label.copy, DIFFERENTIATED["drifts"][label.channel].power)])
    elif forms := _fitted_forms(directions).get(label.kind):
        channels = {OWN: field, OTHER: token}
        for product in forms[label.copy].products:
            yield _key([factor._replace(channel=channels[factor.channel]) for factor in product.factors])


_fitted_forms = functools.cache(fitted_forms)


def _expanded(form: Form) -> Iterator[Key]:
    """A form's products, with an outer derivative taken by the product rule. Other outer operators give none."""
    if form.kind != "products" or form.power:
        return
    for factors, _ in form.products:
        if form.along is None:
            yield _key(factors)
        else:
            for n, factor in enumerate(factors):
                yield _key([*factors[:n], factor._replace(along=form.along), *factors[n + 1 :]])


def _key(factors: Sequence[Factor]) -> Key:
    return frozenset((factor, factors.count(factor)) for factor in factors)
