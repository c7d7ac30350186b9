"""The candidate terms of each field's equation, with their inner products and their weighted sums."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from data_tools.memory import require_memory
from framework.bases.on_device import constant_like
from framework.bases.tracing import can_read_values
from framework.kernels.calling import can_fuse, on_cpu
from framework.kernels.polynomials.operators import evaluate
from framework.models.shared.filters import DIFFERENTIATED, MIDPOINTS, PLAIN
from framework.models.shared.layout import Layout, labels_of, rows_of, sums_of
from framework.models.shared.products import Factors
from framework.models.shared.regression import Label, gram_matrix
from framework.models.shared.sampling import Sampler, at_points

_VALUES_AT_ONCE = 2**25
_VALUES_IN_CACHE = 2**18
_FEWEST_POINTS_AT_ONCE = 1024
_GRAM_BYTES = 40
# The sets of linear terms that are fitted. Each has those of the state, and what it names of the time and the past.
LINEAR_SETS = ((), ("time",), ("change",), ("change", "earlier_change"))


@dataclass(frozen=True, eq=False)
class Terms:
    """The terms of a batch of transitions: the constants, each token's linear terms, and each form for each token."""

    values: Tensor  # (batch, token, row, point × time): the linear terms, and the factors of the forms
    times: Tensor | None  # (batch, 1, point × time): a ramp that is a second constant, if all the terms are linear
    layout: Layout
    fields: int
    partners: Tensor | None  # as in `Transitions`
    sampler: Sampler  # of the points that are fitted

    @property
    def labels(self) -> tuple[Label, ...]:
        """What each term is. With `partners`, a token is numbered by its place among those."""
        return labels_of(self.layout, self.values.shape[1] if self.partners is None else self.partners.shape[-1])

    def gram_matrix(self, target: Tensor, weights: Tensor) -> Tensor:
        """The inner products of the terms and, last, a target (batch, field, point × time), at the fitted points.

        The weights are (batch, field or 1, point × time).
        """
        count = len(self.labels)
        # Each field's Gram matrix has a row and a column for each term, and the regression holds several like it.
        work = f"Fitting {count:,} terms to each of {self.fields} fields"
        require_memory(_GRAM_BYTES * self.fields * count**2, work, "Use fewer fields.")
        terms, target, weights = self._sampled(target, weights)
        shape = (*target.shape[:2], count + 1, count + 1)
        size = _points_at_once(target, count)
        if self.partners is not None:
            target, weights = (values.flatten(0, 1)[:, None] for values in (target, weights.expand_as(target)))
        parts = zip(terms._pieces(size), _split(target, size), _split(weights.sqrt(), size), strict=True)
        return gram_matrix(terms._rows(target, roots) for terms, target, roots in parts).view(shape)

    def combined(self, coefficients: Tensor) -> Tensor:
        """The sum (batch, field, point × time) of the terms, with coefficients (batch, field, term)."""
        _, tokens, _, points = self.values.shape
        if self.partners is not None:
            size = points if torch.compiler.is_exporting() else max(_VALUES_AT_ONCE // coefficients.numel(), 1)
            sums = [terms.combined(coefficients.flatten(0, 1)[:, None]) for terms in self._pieces(size)]
            return torch.cat(sums, -1).view(*coefficients.shape[:2], -1)
        if self._is_fused:
            weights = coefficients.flatten(1).unsqueeze(-1)
            return evaluate(sums_of(self.layout, tokens, self.fields), self.values.flatten(1, 2), weights)
        layout = self.layout
        forms = (len(layout.products.forms), tokens, len(MIDPOINTS))
        sizes = [layout.constants, tokens * len(layout.linear), math.prod(forms)]
        of_constants, of_linear, of_products = coefficients.split(sizes, -1)
        # A row that is only a factor takes the coefficient zero, which spares a copy of all the others.
        of_linear = functional.pad(of_linear.unflatten(-1, (tokens, -1)), (0, 1))
        of_rows = of_linear.index_select(-1, constant_like(coefficients, layout.places_among_linear, torch.long))
        total = of_constants @ self._constants() + of_rows.flatten(2) @ self.values.flatten(1, 2)
        if not sizes[-1]:
            return total
        return total + layout.products.combined(self._factors(), of_products.unflatten(-1, forms))

    def likeness(self, target: Tensor, weights: Tensor) -> Tensor:
        """The largest share of each field's target that any one term of each token explains, (batch, field, token)."""
        terms, target, weights = self._sampled(target, weights)
        own, other = (values[:, :, 0] for values in self.layout.products.monomials(terms._factors(), self.fields))
        weights = weights[:, :, None]
        target = target[:, :, None] * torch.rsqrt((target[:, :, None].square() * weights).sum(-1, keepdim=True) + 1e-30)

        def best(own: Tensor, other: Tensor) -> Tensor:
            products = torch.einsum("bfin,btjn->bftij", own * target * weights, other)
            squares = torch.einsum("bfin,btjn->bftij", own.square() * weights, other.square())
            return (products.square() / (squares + 1e-12)).amax((-2, -1))

        return best(torch.ones_like(target), terms._selected(self.layout.linear)).maximum(best(own, other))

    def outside_linear_sets(self) -> list[list[bool]]:
        """For each of `LINEAR_SETS`, which terms it lacks. All the terms must be linear."""
        filters = PLAIN | {"drifts": DIFFERENTIATED["drifts"], "slope": DIFFERENTIATED["factors"]}

        def signals(label: Label) -> Collection[str]:
            if label.kind == "constant":
                return ("time",) if label.copy else ()
            return filters[label.kind][label.channel].mix if label.kind in filters else ()

        optional = ("time", "change", "earlier_change")
        reads = list(map(signals, self.labels))
        return [[any(one in read and one not in kept for one in optional) for read in reads] for kept in LINEAR_SETS]

    @property
    def _is_fused(self) -> bool:
        """Whether one kernel multiplies the terms out. A CPU is quicker with products of matrices."""
        is_suited = self.values.dtype == torch.float32 and self.times is None and not on_cpu(self.values)
        return can_read_values() and can_fuse() and is_suited

    def _constants(self) -> Tensor:
        """(batch, constant, point × time)."""
        ones = self.values.new_ones(()).expand_as(self.values[:, :1, 0])
        return ones if self.times is None else torch.cat([ones, self.times], 1)

    def _selected(self, rows: Sequence[int]) -> Tensor:
        """Some rows of each token."""
        return self.values.index_select(2, constant_like(self.values, rows, torch.long))

    def _factors(self) -> Factors:
        rows = self.layout.factors
        values = self._selected([row for midpoints in rows.values() for row in midpoints])
        return dict(zip(rows, values.split(len(MIDPOINTS), 2), strict=True))

    def _sampled(self, target: Tensor, weights: Tensor) -> tuple["Terms", Tensor, Tensor]:
        """The terms, the target and its weights at the points that are fitted."""
        points, weights = self.sampler(target, weights)
        if points is None:
            return self, target, weights
        times = None if self.times is None else at_points(self.times, points)
        return replace(self, values=at_points(self.values, points), times=times), at_points(target, points), weights

    def _pieces(self, size: int) -> Iterator["Terms"]:
        """The terms at so many points at a time. With `partners`, each field is a sample of its own in them."""
        for number, values in enumerate(_split(self.values, size)):
            times = None if self.times is None else self.times[..., number * size : (number + 1) * size]
            if self.partners is None:
                yield replace(self, values=values, times=times)
                continue
            samples = torch.arange(values.shape[0], device=values.device)[:, None, None]
            times = None if times is None else times.repeat_interleave(self.fields, 0)
            yield Terms(values[samples, self.partners].flatten(0, 1), times, self.layout, 1, None, self.sampler)

    def _rows(self, target: Tensor, roots: Tensor) -> tuple[Tensor, Tensor]:
        """One part for `gram_matrix`, from the `roots` of the weights. Each field's own rows end in its target."""
        if self._is_fused:
            polynomials = rows_of(self.layout, self.values.shape[1], self.fields, roots.shape[1])
            values, weights = self.values.flatten(1, 2), torch.cat([roots, roots * target], 1)
            shared, own = (evaluate(some, values, weights, torch.float64) for some in polynomials)
            return shared.unflatten(1, (roots.shape[1], -1)), own.unflatten(1, (self.fields, -1))
        alone, paired = self.layout.products.rows(self._factors(), self.fields)
        shared = torch.cat([self._constants(), self._selected(self.layout.linear).flatten(1, 2), *alone], 1)
        own = torch.cat([*paired, target[:, :, None]], 2)
        return (shared[:, None] * roots[:, :, None]).double(), (own * roots[:, :, None]).double()


def _split(values: Tensor, size: int) -> Sequence[Tensor]:
    """So many points at a time. The gradient of a split into one piece would be a copy."""
    return [values] if values.shape[-1] <= size else values.split(size, -1)


def _points_at_once(values: Tensor, count: int) -> int:
    """At how many points to multiply out so many terms for each of some values (batch, field, point)."""
    if torch.compiler.is_exporting():  # whose batch size is not known
        return values.shape[-1]
    rows = count * values.shape[:2].numel()
    size = max(_VALUES_AT_ONCE // rows, 1)
    if on_cpu(values) and can_read_values():
        return min(size, max(_VALUES_IN_CACHE // rows, _FEWEST_POINTS_AT_ONCE))
    return size
