"""Where in its domain a history was explained badly, and how much each of its points should count in the regression.

No term explains what comes in at the edge of a window, or happens in a shock. Plain least squares would spread those
errors over the whole fit.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from framework.bases.basis import Basis
from framework.models.mixture.fusion import ZeroLinear
from framework.models.shared.regression import Target
from framework.models.shared.scales import Scales, area_mean
from framework.models.shared.transitions import Transitions, points_last

_SHORTEST_KEPT = 2.0  # the eigenvalue, over the sample's own, beyond which a local mean smooths
_LEAST_LOCAL = 0.02  # of the mean square over the domain
_LEAST_UNEXPLAINED = 1e-7
_FEATURES = 6
_HIDDEN = 16
_MOST_LOG_WEIGHT = 4.0
_NO_WEIGHT = 1e-30  # of a gap: the root of zero would have no gradient


class Misfit(NamedTuple):
    """What a fit left of the history's changes, in units of `scales.change`. Gaps count as explained."""

    residuals: Tensor  # (*space, time, batch, field)
    unexplained: Tensor  # (batch, field): their mean square
    log_local: Tensor  # (*space, time, batch, field): the logarithm of their local mean square, over `unexplained`

    @classmethod
    def of(cls, steps: Transitions, target: Target, estimate: Tensor) -> "Misfit":
        """Compare an estimate of the steps' changes with their target."""
        left = (target.changes - estimate) * (target.weights > 0)
        unexplained = (left.square() * target.weights).sum(-1) + _LEAST_UNEXPLAINED
        residuals = left.movedim(-1, 0).reshape(*steps.driving.shape[:-1], steps.fields)
        local = local_mean((residuals.square() / unexplained).detach(), steps.scales, steps.basis)
        return cls(residuals, unexplained, (local.clamp_min(0) + _LEAST_LOCAL).log())

    @classmethod
    def of_no_fit(cls, history: Tensor) -> "Misfit":
        """For a history of one frame, (*space, 1, batch, field), of which nothing is explained."""
        return cls(torch.zeros_like(history), history.new_ones(history.shape[-2:]), torch.zeros_like(history))


class RowWeights(nn.Module):
    """Learns the weight of each point and step in a regression from the misfit so far: reweighted least squares."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = ZeroLinear(_FEATURES, 1)
        self.network = nn.Sequential(nn.Linear(_FEATURES, _HIDDEN), nn.GELU(), ZeroLinear(_HIDDEN, 1))

    def forward(self, steps: Transitions, target: Target, estimate: Tensor) -> Tensor:
        """The target's weights, shared out anew. Their sum stays as it was, and all fields have the same factors."""
        misfit = Misfit.of(steps, target, estimate.detach())
        local = misfit.log_local
        age = torch.arange(target.steps, 0, -1, device=local.device, dtype=local.dtype).log()[:, None, None]
        walls, near_walls = wall_features(steps.scales, steps.basis)[..., None, :, None, :].unbind(-1)
        features = [local, local.mean(-3, keepdim=True), 1 - age, walls, near_walls, misfit.unexplained.log() / 6 + 1]
        stacked = torch.stack([feature.expand_as(local) for feature in features], -1)
        log_weights = (self.linear(stacked) + self.network(stacked)).mean(-2) / _MOST_LOG_WEIGHT
        weights = target.weights * points_last((_MOST_LOG_WEIGHT * log_weights.tanh()).exp()) + _NO_WEIGHT
        return weights * (target.weights.sum(-1, keepdim=True) / weights.sum(-1, keepdim=True).clamp_min(1e-12))


def local_mean(values: Tensor, scales: Scales, basis: Basis) -> Tensor:
    """Smooth (*space, time, batch, channel) over a fraction of each sample's typical wavelength."""
    mean = area_mean(values, basis)  # a basis of sines has no mode for it
    gains = (-basis.eigenvalues[:, None] / scales.eigenvalue / _SHORTEST_KEPT).clamp_min(-20).exp()
    smooth = basis.synthesise(basis.analyse((values - mean).movedim(-3, -2).flatten(-2)) * gains[:, None, :, None])
    return mean + smooth.unflatten(-1, (values.shape[-3], -1)).movedim(-2, -3)


def wall_features(scales: Scales, basis: Basis) -> Tensor:
    """(*space, batch, 2): whether a point lies next to a wall, and the local mean of that."""
    walls = basis.walls()
    space, batch = basis.area_shares.shape, scales.eigenvalue.shape[0]
    if walls is None:
        return scales.eigenvalue.new_zeros(*space, batch, 2)
    at_walls = walls[..., None, None, None].expand(*space, 1, batch, 1)
    return torch.cat([at_walls, 3 * local_mean(at_walls, scales, basis)], -1)[..., 0, :, :]
