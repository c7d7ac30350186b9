"""Make one pass's candidate terms: linear operators, the factors of the catalogue's products, and the experts' outputs.

A term with a direction is repeated for each direction, and all its copies share one weight. So do the terms of all the
other tokens. That is why the same weights serve any number of fields, in any order and in any dimension.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from framework.bases.on_device import constant_like
from framework.models.shared.filters import DIFFERENTIATED, MIDPOINTS, PLAIN, Filters, Name
from framework.models.shared.layout import Row, layout_for
from framework.models.shared.sampling import Sampler
from framework.models.shared.terms import Terms
from framework.models.shared.transitions import MOST_LAGS, Signals, Transitions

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
_Block = tuple[list[Row], Tensor]  # some rows, and their values (*space, time, batch, token, row)


class TermLibrary(nn.Module):
    """The weights of one pass's terms. Of the `expert_terms`, the first `expert_fluxes` are also differentiated."""

    def __init__(self, expert_terms: int, expert_fluxes: int, sampler: Sampler) -> None:
        super().__init__()
        self.sampler = sampler
        self.plain = Filters(PLAIN)
        self.differentiated = Filters(DIFFERENTIATED)
        self.expert_fluxes = expert_fluxes
        sizes = {"constant": 1, "curvature": 1, "experts": expert_terms, "fluxes": expert_fluxes}
        sizes |= {"linear": len(PLAIN["linear"]), "walls": len(PLAIN["walls"]), "drifts": len(DIFFERENTIATED["drifts"])}
        self.expectations = Expectations(sizes | dict.fromkeys(_PRODUCTS, len(MIDPOINTS)))


class ScaledLibrary:
    """A library with its filters at the scales of a `history`. They serve its fit, and every step of its rollout."""

    def __init__(self, library: TermLibrary, history: Transitions) -> None:
        self.expectations = library.expectations
        self._sampler = library.sampler
        self._expert_fluxes = library.expert_fluxes
        basis = history.basis
        relative_eigenvalues = basis.eigenvalues[:, None] / history.scales.eigenvalue
        self._length = history.scales.eigenvalue.rsqrt()[:, None, None]

        has_walls = basis.walls() is not None
        filters = {name: one for name, one in library.plain.by_name.items() if has_walls or name[0] != "walls"}
        self._pointwise = [name for name, one in filters.items() if one.is_pointwise]
        self._spectral = [name for name, one in filters.items() if not one.is_pointwise]
        mixes, gains = library.plain(relative_eigenvalues, self._pointwise + self._spectral)
        if history.lags < MOST_LAGS:
            # The earlier change then repeats the later one, so its weight only scales a term. The regression is blind
            # to that, and all that is left of the weight's gradient is magnified rounding.
            is_earlier = constant_like(mixes, [[name == "earlier_change"] for name in Signals._fields], torch.bool)
            mixes = mixes.detach().where(is_earlier, mixes)
        self._pointwise_mixes, self._spectral_mixes = mixes.split([len(self._pointwise), len(self._spectral)], 1)
        self._spectral_gains = gains[:, None, None, :, None, len(self._pointwise) :]

        self._differentiated = list(library.differentiated.by_name)
        self._slope_mixes, gains = library.differentiated(relative_eigenvalues, self._differentiated)
        self._slope_gains = gains[:, None, None, :, None] * self._length

    def terms(self, steps: Transitions, estimate: Tensor, learned: Tensor | None) -> Terms:
        """The terms of some steps. `learned` holds the experts' terms, (*space, time, batch, token, channel)."""
        signals = torch.stack(steps.signals(estimate), dim=-1)
        analysed = signals if learned is None else torch.cat([signals, learned[..., : self._expert_fluxes]], -1)
        spectrum = steps.basis.analyse(analysed.flatten(-4, -2)).unflatten(2, signals.shape[-4:-1])
        # With the parts outermost, as a grid's transforms have them, mixing the signals is one product of matrices.
        spectrum, fluxes = spectrum.transpose(0, 1), None
        if learned is not None:
            spectrum, fluxes = spectrum.split([signals.shape[-1], self._expert_fluxes], -1)
        spectrum = spectrum.contiguous()
        blocks = self._plain_blocks(steps, signals, spectrum)
        if learned is not None:
            blocks.append((_rows([("experts", n) for n in range(learned.shape[-1])]), learned))
        slope_blocks, directions = self._slope_blocks(steps, spectrum, fluxes)
        blocks += slope_blocks
        layout = layout_for(tuple(row for rows, _ in blocks for row in rows), directions, steps.is_linear)
        values = torch.cat([values.flatten(0, -4).permute(1, 2, 3, 0) for _, values in blocks], 2).contiguous()
        sampler = replace(self._sampler, walls=steps.at_walls)
        times = steps.times().expand_as(values[:, :1, 0]) if steps.is_linear else None
        return Terms(values, times, layout, steps.fields, steps.partners, sampler)

    def _plain_blocks(self, steps: Transitions, signals: Tensor, spectrum: Tensor) -> list[_Block]:
        """The filters that are used as they are. The pointwise ones need no transform."""
        filtered = (spectrum @ self._spectral_mixes).transpose(0, 1) * self._spectral_gains
        filtered = steps.basis.synthesise(filtered.flatten(2, 4)).unflatten(-2, signals.shape[-4:-1])
        return [(_rows(self._pointwise), signals @ self._pointwise_mixes), (_rows(self._spectral), filtered)]

    def _slope_blocks(self, steps: Transitions, spectrum: Tensor, fluxes: Tensor | None) -> tuple[list[_Block], int]:
        """The gradients of the filters and fluxes, and the state's second derivatives; and the number of directions."""
        basis = steps.basis
        leading = spectrum.shape[2:5]
        names = self._differentiated
        filtered = (spectrum @ self._slope_mixes).transpose(0, 1) * self._slope_gains
        if fluxes is not None:
            filtered = torch.cat([filtered.transpose(0, 1), fluxes * self._length], -1).transpose(0, 1)
            names = names + [("fluxes", n) for n in range(fluxes.shape[-1])]
        slopes = basis.gradient(filtered.flatten(2, 4)).unflatten(-3, leading)
        directions = slopes.shape[-2]
        blocks = [([Row(*name, along) for along in range(directions) for name in names], slopes.flatten(-2))]
        if directions > 1:  # on a line, the Laplacian is the only second derivative
            midway = slopes[..., names.index(("factors", 0))] * self._length
            second = basis.gradient(basis.analyse(midway.flatten(-4, -2))).unflatten(-3, leading)
            blocks.append(([Row("curvature", 0, pair) for pair in range(directions**2)], second.flatten(-2)))
        return blocks, directions


def _rows(names: Sequence[Name]) -> list[Row]:
    return [Row(*name) for name in names]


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
