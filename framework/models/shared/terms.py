"""The candidate terms of each field's equation: linear operators, the catalogue's products, and the experts' outputs.

A term with a direction is repeated for each direction, and all its copies share one weight. So do the terms of all the
other tokens. That is why the same weights serve any number of fields, in any order and in any dimension.
"""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from data_tools.memory import require_memory
from framework.bases.on_device import constant_like
from framework.bases.tracing import can_read_values
from framework.models.shared.filters import DIFFERENTIATED, MIDPOINTS, PLAIN, Filters, Name
from framework.models.shared.products import Factors, Products, products_for
from framework.models.shared.regression import Label, gram_matrix
from framework.models.shared.sampling import Sampler, at_points
from framework.models.shared.transitions import MOST_LAGS, Signals, Transitions
from framework.models.terms import OTHER, Factor

_VALUES_AT_ONCE = 2**25
_VALUES_IN_CACHE = 2**18
_FEWEST_POINTS_AT_ONCE = 1024
_GRAM_BYTES = 40
# The sets of linear terms that are fitted. Each has those of the state, and what it names of the time and the past.
LINEAR_SETS = ((), ("time",), ("change",), ("change", "earlier_change"))
# The catalogue's kinds, in the order of their stored weights.
_PRODUCTS = (
    "slope",
    "square",
    "cube",
    "self advection",
    "product",
    "squared first",
    "squared second",
    "advection",
    "compression",
    "potential advection",
    "gradient product",
    "diffusion",
    "cross diffusion",
)
_LAPLACIANS_IN = {"factors": 0, "laplacians": 1, "potentials": -1}  # the groups of filters that are factors of products


class _Group(NamedTuple):
    """Some channels of one kind."""

    kind: str
    channels: Sequence[int]
    values: Tensor  # (batch, token, copy, channel, point × time)


@dataclass(frozen=True, eq=False)
class Terms:
    """The terms of a batch of transitions: the constants, each token's linear terms, and each form for each token."""

    constants: Tensor  # (batch, 1, point × time); or two of them, with a ramp in time
    linear: Tensor  # (batch, token, term, point × time)
    linear_labels: Sequence[Label]
    factors: Factors
    products: Products
    fields: int
    partners: Tensor | None  # as in `Transitions`
    sampler: Sampler  # of the points that are fitted

    @functools.cached_property
    def labels(self) -> list[Label]:
        """What each term is. With `partners`, a token is numbered by its place among those."""
        tokens = range(self.linear.shape[1] if self.partners is None else self.partners.shape[-1])
        labels = [Label("constant", 0, copy) for copy in range(self.constants.shape[1])]
        labels += [Label(*label[:3], token) for token in tokens for label in self.linear_labels]
        of_products = itertools.product(self.products.names, tokens, range(len(MIDPOINTS)))
        return labels + [Label(kind, midpoint, copy, token) for (kind, copy), token, midpoint in of_products]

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
        parts = zip(terms._pieces(size), target.split(size, -1), weights.split(size, -1), strict=True)
        return gram_matrix((*terms._rows(target), weights) for terms, target, weights in parts).view(shape)

    def combined(self, coefficients: Tensor) -> Tensor:
        """The sum (batch, field, point × time) of the terms, with coefficients (batch, field, term)."""
        if self.partners is not None:
            is_whole = torch.compiler.is_exporting()
            pieces = self._pieces(
                self.linear.shape[-1] if is_whole else max(_VALUES_AT_ONCE // coefficients.numel(), 1)
            )
            sums = [terms.combined(coefficients.flatten(0, 1)[:, None]) for terms in pieces]
            return torch.cat(sums, -1).view(*coefficients.shape[:2], -1)
        _, tokens, count, _ = self.linear.shape
        forms = (len(self.products.forms), tokens, len(MIDPOINTS))
        sizes = [self.constants.shape[1], tokens * count, math.prod(forms)]
        of_constants, of_linear, of_products = coefficients.split(sizes, -1)
        total = of_constants @ self.constants + of_linear @ self.linear.flatten(1, 2)
        return total + self.products.combined(self.factors, of_products.unflatten(-1, forms)) if sizes[-1] else total

    def likeness(self, target: Tensor, weights: Tensor) -> Tensor:
        """The largest share of each field's target that any one term of each token explains, (batch, field, token)."""
        terms, target, weights = self._sampled(target, weights)
        own, other = (values[:, :, 0] for values in self.products.monomials(terms.factors, self.fields))
        weights = weights[:, :, None]
        target = target[:, :, None] * torch.rsqrt((target[:, :, None].square() * weights).sum(-1, keepdim=True) + 1e-30)

        def best(own: Tensor, other: Tensor) -> Tensor:
            products = torch.einsum("bfin,btjn->bftij", own * target * weights, other)
            squares = torch.einsum("bfin,btjn->bftij", own.square() * weights, other.square())
            return (products.square() / (squares + 1e-12)).amax((-2, -1))

        return best(torch.ones_like(target), terms.linear).maximum(best(own, other))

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

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> "Terms":
        factors = {factor: function(values) for factor, values in self.factors.items()}
        return replace(self, constants=function(self.constants), linear=function(self.linear), factors=factors)

    def _sampled(self, target: Tensor, weights: Tensor) -> tuple["Terms", Tensor, Tensor]:
        """The terms, the target and its weights at the points that are fitted."""
        points, weights = self.sampler(target, weights)
        if points is None:
            return self, target, weights
        return self._mapped(lambda values: at_points(values, points)), at_points(target, points), weights

    def _pieces(self, size: int) -> Iterator["Terms"]:
        """The terms at so many points at a time. With `partners`, each field is a sample of its own in them."""
        parts = (values.split(size, -1) for values in (self.constants, self.linear, *self.factors.values()))
        for constants, linear, *rest in zip(*parts, strict=True):
            if self.partners is not None:
                samples = torch.arange(linear.shape[0], device=linear.device)[:, None, None]
                linear, *rest = (values[samples, self.partners].flatten(0, 1) for values in (linear, *rest))
                constants = constants.repeat_interleave(self.fields, 0)
            factors = dict(zip(self.factors, rest, strict=True))
            fields = self.fields if self.partners is None else 1
            yield replace(self, constants=constants, linear=linear, factors=factors, fields=fields, partners=None)

    def _rows(self, target: Tensor) -> tuple[Tensor, Tensor]:
        """The terms that all fields share, (batch, term, point), and each field's own with its target."""
        alone, paired = self.products.rows(self.factors, self.fields)
        shared = torch.cat([self.constants, self.linear.flatten(1, 2), *alone], 1)
        return shared, torch.cat([*paired, target[:, :, None]], 2)


class TermLibrary(nn.Module):
    """Makes one pass's terms. Of the `expert_terms`, the first `expert_fluxes` are also differentiated."""

    def __init__(self, expert_terms: int, expert_fluxes: int, sampler: Sampler) -> None:
        super().__init__()
        self._sampler = sampler
        self.plain = Filters(PLAIN)
        self.differentiated = Filters(DIFFERENTIATED)
        self._expert_fluxes = expert_fluxes
        sizes = {"constant": 1, "curvature": 1, "experts": expert_terms, "fluxes": expert_fluxes}
        sizes |= {"linear": len(PLAIN["linear"]), "walls": len(PLAIN["walls"]), "drifts": len(DIFFERENTIATED["drifts"])}
        self.expectations = Expectations(sizes | dict.fromkeys(_PRODUCTS, len(MIDPOINTS)))

    def terms(self, steps: Transitions, estimate: Tensor, learned: Tensor | None) -> Terms:
        """The terms of some steps. `learned` holds the experts' terms, (*space, time, batch, token, channel)."""
        signals = torch.stack(steps.signals(estimate), dim=-1)
        learned = signals[..., :0] if learned is None else learned
        fluxes = learned[..., : self._expert_fluxes]
        leading = signals.shape[-4:-1]
        spectrum = steps.basis.analyse(torch.cat([signals, fluxes], -1).flatten(-4, -2)).unflatten(2, leading)
        spectrum, flux_spectrum = spectrum.split([signals.shape[-1], fluxes.shape[-1]], -1)
        spectrum = spectrum.contiguous()  # so that mixing its signals is one product of matrices
        plain = self._plain_groups(steps, signals, spectrum)
        plain += _grouped(learned[..., None, :], [("experts", n) for n in range(learned.shape[-1])])
        slopes = self._slope_groups(steps, spectrum, flux_spectrum)

        factors = {}
        for is_slope, groups in enumerate((plain, slopes)):
            for kind, _, values in (group for group in groups if group.kind in _LAPLACIANS_IN):
                for along, one in enumerate(values.contiguous().unbind(2)):
                    factors[Factor(OTHER, along if is_slope else None, _LAPLACIANS_IN[kind])] = one
        linear = [group for group in plain + slopes if group.kind not in _LAPLACIANS_IN]
        labels = [
            Label(kind, channel, copy)
            for kind, channels, values in linear
            for copy in range(values.shape[2])
            for channel in channels
        ]
        values = torch.cat([copy for group in linear for copy in group.values.unbind(2)], 2).contiguous()
        constants = values.new_ones(1, values.shape[-1])
        if steps.is_linear:
            constants = torch.cat([constants, steps.times()[None]])
        products = products_for(slopes[0].values.shape[2], steps.is_linear)
        constants = constants.expand(values.shape[0], -1, -1)  # `len` would fix the batch in an exported graph
        sampler = replace(self._sampler, walls=steps.at_walls())
        return Terms(constants, values, labels, factors, products, steps.fields, steps.partners, sampler)

    def _plain_groups(self, steps: Transitions, signals: Tensor, spectrum: Tensor) -> list[_Group]:
        """The filters that are used as they are. The pointwise ones need no transform."""
        basis = steps.basis
        has_walls = basis.walls() is not None
        filters = {name: one for name, one in self.plain.by_name.items() if has_walls or name[0] != "walls"}
        pointwise = [name for name, one in filters.items() if one.is_pointwise]
        spectral = [name for name, one in filters.items() if not one.is_pointwise]
        mixes, gains = self.plain(basis.eigenvalues[:, None] / steps.scales.eigenvalue, pointwise + spectral)
        if steps.lags < MOST_LAGS:
            # The earlier change then repeats the later one, so its weight only scales a term. The regression is blind
            # to that, and all that is left of the weight's gradient is magnified rounding.
            is_earlier = constant_like(mixes, [[name == "earlier_change"] for name in Signals._fields], torch.bool)
            mixes = mixes.detach().where(is_earlier, mixes)
        at_points, in_spectrum = mixes.split([len(pointwise), len(spectral)], 1)
        filtered = spectrum @ in_spectrum * gains[:, None, None, :, None, len(pointwise) :]
        filtered = basis.synthesise(filtered.flatten(2, 4)).unflatten(-2, signals.shape[-4:-1])
        return _grouped((signals @ at_points)[..., None, :], pointwise) + _grouped(filtered[..., None, :], spectral)

    def _slope_groups(self, steps: Transitions, spectrum: Tensor, flux_spectrum: Tensor) -> list[_Group]:
        """The gradients of the filters and of the experts' fluxes, and the second derivatives of the state."""
        basis = steps.basis
        leading = spectrum.shape[2:5]
        names = list(self.differentiated.by_name)
        mixes, gains = self.differentiated(basis.eigenvalues[:, None] / steps.scales.eigenvalue, names)
        length = steps.scales.eigenvalue.rsqrt()[:, None, None]
        filtered = torch.cat([spectrum @ mixes * gains[:, None, None, :, None], flux_spectrum], -1)
        slopes = basis.gradient((filtered * length).flatten(2, 4)).unflatten(-3, leading)
        groups = _grouped(slopes, names + [("fluxes", n) for n in range(flux_spectrum.shape[-1])])
        if slopes.shape[-2] > 1:  # on a line, the Laplacian is the only second derivative
            midway = slopes[..., names.index(("factors", 0))] * length
            second = basis.gradient(basis.analyse(midway.flatten(-4, -2))).unflatten(-3, leading)
            groups += _grouped(second.flatten(-2)[..., None], [("curvature", 0)])
        return groups


class Expectations(nn.Module):
    """A learned prior: the penalty on each kind of term, for a field in its own equation and for any other token."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        super().__init__()
        self._first_rows = dict(zip(sizes, itertools.accumulate(sizes.values(), initial=0), strict=False))
        self.log_penalty = nn.Parameter(torch.empty(sum(sizes.values()), 2))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Start by expecting all kinds of term alike."""
        nn.init.zeros_(self.log_penalty)

    def forward(self, terms: Terms) -> Tensor:
        """The logarithm of each term's penalty, (field or 1, term)."""
        fields = terms.fields if terms.partners is None else 1
        places = [
            (self._first_rows[kind] + channel, -1 if token is None else token)
            for kind, channel, _, token in terms.labels
        ]
        rows, tokens = constant_like(self.log_penalty, places, torch.long).T
        is_other = (tokens >= 0) & (tokens != torch.arange(fields, device=tokens.device)[:, None])
        own, other = self.log_penalty.index_select(0, rows).T
        return other.where(is_other, own)


def _grouped(values: Tensor, names: Sequence[Name]) -> list[_Group]:
    """Split the named channels of (*space, time, batch, token, copy, channel), in which each kind is one run."""
    kinds: dict[str, list[int]] = {}
    for kind, channel in names:
        kinds.setdefault(kind, []).append(channel)
    points_last = values.flatten(0, -5).permute(1, 2, 3, 4, 0)
    parts = points_last.split([len(channels) for channels in kinds.values()], 3) if kinds else ()
    return [_Group(kind, channels, part) for (kind, channels), part in zip(kinds.items(), parts, strict=True)]


def _points_at_once(values: Tensor, count: int) -> int:
    """At how many points to multiply out so many terms for each of some values (batch, field, point)."""
    if torch.compiler.is_exporting():  # whose batch size is not known
        return values.shape[-1]
    rows = count * values.shape[:2].numel()
    size = max(_VALUES_AT_ONCE // rows, 1)
    if values.device.type == "cpu" and can_read_values():
        return min(size, max(_VALUES_IN_CACHE // rows, _FEWEST_POINTS_AT_ONCE))
    return size
