"""The candidate terms of each field's equation: linear operators, their products, and the experts' outputs.

A term with a direction is repeated for each direction, and all its copies share one weight. So do the terms of all the
other tokens. That is why the same weights serve any number of fields, in any order and in any dimension.
"""

import functools
from collections.abc import Collection, Iterator, Mapping

import torch
from torch import Tensor, nn

from data_tools.memory import require_memory
from framework.models.shared.filters import DIFFERENTIATED, MIDPOINTS, PLAIN, Filters
from framework.models.shared.regression import gram_matrix
from framework.models.shared.transitions import Transitions

Groups = Mapping[str, Tensor]  # each (batch, token, direction, channel, point × time)
_VALUES_AT_ONCE = 2**25
_GRAM_BYTES = 40
# The sets of linear terms that are fitted. Each has those of the state, and what it names of the time and the past.
LINEAR_SETS = ((), ("time",), ("change",), ("change", "earlier_change"))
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


class Terms:
    """The terms of a batch of transitions. Those of a large grid are multiplied out for some points at a time.

    Given `times`, (point × time,), there are only the linear terms, and a ramp in time as a copy of the constant.
    """

    def __init__(self, plain: Groups, slopes: Groups, fields: int, times: Tensor | None) -> None:
        self._times = times
        self._plain = plain
        self._slopes = slopes
        self._fields = fields
        batch, _, _, _, points = plain["factors"].shape
        self.shapes = {name: values.shape[2:5] for name, values in self._kinds(slice(1)).items()}
        count = sum(shape.numel() for shape in self.shapes.values())
        # Each field's Gram matrix has a row and a column for each term, and the regression holds several like it.
        work = f"Fitting {count:,} terms to each of {fields} fields"
        require_memory(_GRAM_BYTES * fields * count**2, work, "Use fewer fields.")
        size = points if torch.compiler.is_exporting() else max(_VALUES_AT_ONCE // (batch * fields * count), 1)
        self._chunks = [slice(first, first + size) for first in range(0, points, size)]

    def gram_matrix(self, target: Tensor, weights: Tensor) -> Tensor:
        """The weighted inner products of the terms and, last, a target (batch, field, point × time)."""
        parts = (gram_matrix(terms, target[..., some], weights[..., some]) for some, terms in self._matrices())
        return functools.reduce(torch.add, parts)

    def combined(self, coefficients: Tensor) -> Tensor:
        """The sum (batch, field, point × time) of the terms, with coefficients (batch, field, term)."""
        return torch.cat([coefficients[..., None, :] @ terms for _, terms in self._matrices()], dim=-1)[..., 0, :]

    def outside_linear_sets(self) -> list[list[bool]]:
        """For each of `LINEAR_SETS`, which terms it lacks. All the terms must be linear."""
        filters = PLAIN | {"drifts": DIFFERENTIATED["drifts"], "slope": DIFFERENTIATED["factors"]}
        signals: list[Collection[str]] = []
        for name, (tokens, copies, _) in self.shapes.items():
            of_channels: list[Collection[str]] = [one.mix for one in filters[name]] if name in filters else [()]
            signals += [(), ("time",)] if name == "constant" else of_channels * tokens * copies
        optional = ("time", "change", "earlier_change")
        return [[any(one in read and one not in kept for one in optional) for read in signals] for kept in LINEAR_SETS]

    def _matrices(self) -> Iterator[tuple[slice, Tensor]]:
        for some in self._chunks:
            yield some, self._whole if len(self._chunks) == 1 else self._matrix(some)

    @functools.cached_property
    def _whole(self) -> Tensor:
        return self._matrix(slice(None))

    def _matrix(self, points: slice) -> Tensor:
        """All the terms at some points, (batch, field, term, point)."""
        kinds = self._kinds(points).values()
        return torch.cat([values.flatten(2, 4).expand(-1, self._fields, -1, -1) for values in kinds], dim=2)

    def _kinds(self, points: slice) -> dict[str, Tensor]:
        """Each kind of term, (batch, field or 1, token, copy, channel, point), for the fields' equations."""
        plain = {name: values[:, None, ..., points] for name, values in self._plain.items()}
        slopes = {name: values[:, None, ..., points] for name, values in self._slopes.items()}
        u = plain.pop("factors")
        laplacian = plain.pop("laplacians")
        slope = slopes.pop("factors")
        velocity = slopes.pop("potentials")
        constant = torch.ones_like(u[:, :, :1, :, :1])
        if self._times is not None:
            with_ramp = torch.cat([constant, constant * self._times[points]], dim=3)
            return plain | slopes | {"constant": with_ramp, "slope": slope}
        own, own_laplacian, own_slope = (each[:, :, : self._fields].transpose(1, 2) for each in (u, laplacian, slope))
        square = u * u
        product = own * u
        products = {
            "constant": constant,
            "slope": slope,
            "square": square,
            "cube": square * u,
            "self advection": u * slope,
            "product": product,
            "squared first": own * product,
            "squared second": product * u,
            "advection": u * own_slope,
            "compression": own * slope,
            "potential advection": (velocity[:, :, :, None] * own_slope[:, :, :, :, None]).flatten(3, 4),
            "gradient product": (slope * own_slope).sum(3, keepdim=True),
            "diffusion": u * own_laplacian,
            "cross diffusion": own * laplacian,
        }
        return plain | slopes | products


class TermLibrary(nn.Module):
    """Makes one pass's terms. Of the `expert_terms`, the first `expert_fluxes` are also differentiated."""

    def __init__(self, expert_terms: int, expert_fluxes: int) -> None:
        super().__init__()
        self.plain = Filters(PLAIN)
        self.differentiated = Filters(DIFFERENTIATED)
        self._expert_fluxes = expert_fluxes
        sizes = {"constant": 1, "curvature": 1, "experts": expert_terms, "fluxes": expert_fluxes}
        sizes |= {"linear": len(PLAIN["linear"]), "walls": len(PLAIN["walls"]), "drifts": len(DIFFERENTIATED["drifts"])}
        self.expectations = Expectations(sizes | dict.fromkeys(_PRODUCTS, len(MIDPOINTS)))

    def terms(self, steps: Transitions, estimate: Tensor, learned: Tensor | None) -> Terms:
        """The terms of some steps. `learned` holds the experts' terms, (*space, time, batch, token, channel)."""
        basis = steps.basis
        signals = torch.stack(steps.signals(estimate), dim=-1)
        learned = signals[..., :0] if learned is None else learned
        fluxes = learned[..., : self._expert_fluxes]
        leading = signals.shape[-4:-1]
        spectrum = basis.analyse(torch.cat([signals, fluxes], -1).flatten(-4, -2)).unflatten(2, leading)
        spectrum, flux_spectrum = spectrum.split([signals.shape[-1], fluxes.shape[-1]], -1)
        relative = basis.eigenvalues[:, None] / steps.scales.eigenvalue

        mixes, gains = self.plain(relative)
        pointwise = self.plain.is_pointwise(like=gains)
        filtered = spectrum @ mixes * (gains - pointwise)[:, None, None, :, None]
        plain = basis.synthesise(filtered.flatten(2, 4)).unflatten(-2, leading) + signals @ (mixes * pointwise)
        plain = torch.cat([plain, learned], -1)[..., None, :]
        plain_groups = _grouped(plain, self.plain.sizes | {"experts": learned.shape[-1]})
        if basis.walls() is None:
            del plain_groups["walls"]

        mixes, gains = self.differentiated(relative)
        length = steps.scales.eigenvalue.rsqrt()[:, None, None]
        filtered = torch.cat([spectrum @ mixes * gains[:, None, None, :, None], flux_spectrum], -1)
        slopes = basis.gradient((filtered * length).flatten(2, 4)).unflatten(-3, leading)
        slope_groups = _grouped(slopes, self.differentiated.sizes | {"fluxes": fluxes.shape[-1]})
        if slopes.shape[-2] > 1:  # on a line, the Laplacian is the only second derivative
            midway = slopes[..., self.differentiated.sizes["drifts"]] * length
            second = basis.gradient(basis.analyse(midway.flatten(-4, -2))).unflatten(-3, leading)
            slope_groups |= _grouped(second.flatten(-2)[..., None], {"curvature": 1})
        return Terms(plain_groups, slope_groups, steps.fields, steps.times() if steps.is_linear else None)


class Expectations(nn.Module):
    """A learned prior: the penalty on each kind of term, for a field in its own equation and for any other token."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        super().__init__()
        self._sizes = sizes
        self.log_penalty = nn.Parameter(torch.empty(sum(sizes.values()), 2))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Start by expecting all kinds of term alike."""
        nn.init.zeros_(self.log_penalty)

    def forward(self, shapes: Mapping[str, torch.Size], fields: int) -> Tensor:
        """The logarithm of each term's penalty, (field, term), from `Terms.shapes`."""
        by_kind = dict(zip(self._sizes, self.log_penalty.split(list(self._sizes.values())), strict=True))
        penalties = []
        for name, (tokens, copies, size) in shapes.items():
            is_other = 1 - torch.eye(fields, tokens, device=self.log_penalty.device, dtype=torch.long)
            is_other = is_other * (name != "constant")  # which belongs to no token
            penalties.append(by_kind[name].T[is_other, None].expand(fields, tokens, copies, size).flatten(1))
        return torch.cat(penalties, dim=1)


def _grouped(values: Tensor, sizes: Mapping[str, int]) -> dict[str, Tensor]:
    """Split the channels of (*space, time, batch, token, direction, channel) into `Groups`. Empty ones are left out."""
    points_last = values.flatten(0, -5).permute(1, 2, 3, 4, 0).contiguous()
    groups = zip(sizes.items(), points_last.split(list(sizes.values()), dim=3), strict=True)
    return {name: group for (name, size), group in groups if size}
