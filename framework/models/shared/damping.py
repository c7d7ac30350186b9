"""Hold back a forecast whose equation was not found, or that grows rougher or quicker than its history."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from framework.bases.basis import Basis
from framework.bases.on_device import constant_like
from framework.models.mixture.fusion import ZeroLinear
from framework.models.shared.scales import Scales, mean_square

_SHORT = 4.0  # the eigenvalue, over the sample's own, from which a wave counts as short
_HIDDEN = 16
_TINY = 1e-8
# The logits of the three shares at the start, each linear in: one, and the logarithms of the unexplained share, the
# speed-up, the roughening, the change in a frame and the number of the step.
_STARTING_RULE = ((-1.0, 0.8, 1.0, 0.0, 0.0, 0.0), (-1.0, 0.8, 0.0, 1.0, 0.5, 0.0), (-1.0, 0.8, 0.0, 0.5, 0.5, 0.0))


class Reference(NamedTuple):
    """What a forecast is compared with. The last three are (batch, field)."""

    mean: Tensor  # (*space, batch, field): of the history over time, standardised
    roughness: Tensor  # the mean square of the short waves in the last given frame
    change: Tensor
    unexplained: Tensor  # the share of the history's changes that the regression left

    @classmethod
    def of(cls, history: Tensor, unexplained: Tensor, scales: Scales, basis: Basis) -> "Reference":
        """Measure standardised fields (*space, time, batch, field)."""
        roughness = mean_square(_short_waves(history[..., -1, :, :], scales, basis), basis)
        return cls(history.mean(-3), roughness, scales.change[:, : history.shape[-1]], unexplained)


class Damping(nn.Module):
    """Learns three shares to take away: of the change, of the short waves, and of the departure from the mean.

    All three vanish with the unexplained share, so a forecast whose equation was found is left as it is.
    """

    def __init__(self) -> None:
        super().__init__()
        features = len(_STARTING_RULE[0])
        shares = len(_STARTING_RULE)
        self.linear = ZeroLinear(features, shares)
        self.network = nn.Sequential(nn.Linear(features, _HIDDEN), nn.GELU(), ZeroLinear(_HIDDEN, shares))

    def forward(
        self, state: Tensor, change: Tensor, step: int, reference: Reference, scales: Scales, basis: Basis
    ) -> Tensor:
        """The damped change of a standardised state. All three are (*space, batch, field)."""
        short_waves = _short_waves(state + change, scales, basis)
        usual = reference.change.square()
        ratios = [
            reference.unexplained,
            mean_square(change, basis) / usual,
            mean_square(short_waves, basis) / reference.roughness.add(usual, alpha=1e-4),
            usual,
            torch.full_like(usual, step + 1),
        ]
        features = functional.pad((torch.stack(ratios, -1) + _TINY).log(), (1, 0), value=1.0)
        rule = constant_like(features, _STARTING_RULE)
        logits = features @ rule.T + self.linear(features) + 4 * self.network(features / 4)
        slowing, smoothing, relaxing = logits.sigmoid().unbind(-1)
        damped = (1 - slowing) * (change - smoothing * short_waves)
        return damped - relaxing * (state + damped - reference.mean)


def _short_waves(state: Tensor, scales: Scales, basis: Basis) -> Tensor:
    x = basis.eigenvalues[:, None] / scales.eigenvalue / _SHORT
    return basis.synthesise(basis.analyse(state) * (x * x / (1 + x * x))[:, None, :, None])
