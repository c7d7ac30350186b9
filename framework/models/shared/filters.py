"""The linear operators on one token's signals, from which the candidate terms are made."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from framework.bases.on_device import constant_like
from framework.models.shared.transitions import Signals

Name = tuple[str, int]  # of a filter: its group, and its place there


class Filter(NamedTuple):
    """A mix of the `Signals`, with the gain x^power · exp(−rate · x), where x is the eigenvalue over the sample's."""

    mix: Mapping[str, float]
    power: int = 0
    rate: float = 0.0

    @property
    def is_pointwise(self) -> bool:
        """Whether its gain is one for all modes. It then passes on even what the modes of a basis cannot hold."""
        return not (self.power or self.rate)


def _bank(mix: Mapping[str, float], *gains: tuple[int, float]) -> list[Filter]:
    return [Filter(mix, *gain) for gain in gains]


_STATE = {"state": 1}
_ESTIMATE = {"estimate": 1}
_CHANGE = {"change": 1}
_ACCELERATION = {"change": 1, "earlier_change": -1}
# The middles of the step and of the one before. The difference of a term at the two is free of any steady forcing.
MIDPOINTS = ({"state": 1, "estimate": 0.5}, {"state": 1, "change": -0.5})
_SAME = (0, 0.0)
_LAPLACIAN = (1, 0.01)
_BIHARMONIC = (2, 0.03)
_POTENTIAL = (-1, 1e-3)

# Groups that are used as they are, and then groups whose gradient is used.
PLAIN = {
    "linear": _bank(_STATE, _SAME, _LAPLACIAN, _BIHARMONIC, (0, 0.2), (0, 0.7), (0, 2.5))
    + _bank(_ESTIMATE, _SAME, _LAPLACIAN, _BIHARMONIC, (0, 0.5))
    + _bank(_CHANGE, _SAME, _LAPLACIAN, (0, 0.3))
    + _bank(_ACCELERATION, _SAME, _LAPLACIAN),
    "factors": [Filter(mix, *_SAME) for mix in MIDPOINTS],
    "laplacians": [Filter(mix, *_LAPLACIAN) for mix in MIDPOINTS],
    "walls": _bank({"state_at_walls": 1}, _SAME, _LAPLACIAN, (0, 0.03), (0, 0.3))
    + _bank({"walls": 1}, _SAME, (0, 0.1)),
}
DIFFERENTIATED = {
    "drifts": _bank(_STATE, _LAPLACIAN, (0, 0.3)) + _bank(_ESTIMATE, _SAME, _LAPLACIAN) + _bank(_CHANGE, _LAPLACIAN),
    "factors": [Filter(mix, *_SAME) for mix in MIDPOINTS],
    "potentials": [Filter(mix, *_POTENTIAL) for mix in MIDPOINTS],
}


class Filters(nn.Module):
    """Learns the mixes and the rates of named groups of filters, starting from the given ones."""

    def __init__(self, groups: Mapping[str, Sequence[Filter]]) -> None:
        super().__init__()
        self.by_name = {(kind, place): one for kind, group in groups.items() for place, one in enumerate(group)}
        self.mix = nn.Parameter(torch.empty(len(Signals._fields), len(self.by_name)))
        self.log_rate = nn.Parameter(torch.empty(len(self.by_name)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Start from the filters as they were given: the parameters hold only the departures from them."""
        nn.init.zeros_(self.mix)
        nn.init.zeros_(self.log_rate)

    def forward(self, relative_eigenvalues: Tensor, names: Sequence[Name]) -> tuple[Tensor, Tensor]:
        """The mixes (signal, filter) and the gains (mode, batch, filter) of some filters, at x (mode, batch)."""
        x = relative_eigenvalues[..., None]
        filters = [self.by_name[name] for name in names]
        numbers = constant_like(x, [list(self.by_name).index(name) for name in names], torch.long)
        mixes = constant_like(x, [[one.mix.get(signal, 0) for one in filters] for signal in Signals._fields])
        # The regression is blind to a term's scale, so the weight of a mix's first signal is not learned.
        is_free = (mixes != 0).cumsum(0) > 1
        mixes = mixes * (1 + self.mix.index_select(1, numbers) * is_free)

        powers, rates = constant_like(x, [(one.power, one.rate) for one in filters]).T
        rates = rates * (3 * self.log_rate.index_select(0, numbers)).exp()
        # The floor keeps gains from turning denormal, which is very slow on a CPU.
        damping = (x * -rates).clamp_min(-20).exp()
        # No derivative or potential has a mean, which is the mode at x = 0.
        power_law = torch.where(x > 0, x, 1) ** powers * ((x > 0) | (powers == 0))
        return mixes, power_law * damping
