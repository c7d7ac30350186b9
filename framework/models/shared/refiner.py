"""Correct each step of a forecast point by point, as far as the fit left the history unexplained there.

The regression is fitted to single steps of the history. The refiner learns from whole rollouts what that misses: which
waves to let fade, where to go on as before, and how much of the fit's residuals will come again.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from framework.bases.basis import Basis
from framework.bases.on_device import constant_like
from framework.models.mixture.fusion import ZeroLinear
from framework.models.shared.misfit import Misfit, wall_features
from framework.models.shared.scales import Scales, mean_square
from framework.models.shared.transitions import Transitions

_CUTOFFS = (1.0, 6.0)  # the eigenvalues, over the sample's own, that part long, middling and short waves
_BANDS = len(_CUTOFFS) + 1
_MOVING = 6  # signals that change from step to step
_FIXED = 2  # and those that the history fixes
_CANDIDATES = _BANDS * (_MOVING + _FIXED)
_LOCAL = 4  # features of a point besides the candidates
_GLOBAL = 5 + 2 * _BANDS  # features of a field besides the candidates' sizes
_LARGEST_FEATURE = 3.0
_LONGEST_LEAD = 12  # that the network is told, since training shows it no longer rollouts


class Hindsight(NamedTuple):
    """What the refiner keeps of a history and its fit."""

    mean: Tensor  # (*space, batch, field): of the standardised history over time
    residuals: Tensor  # (*space, batch, field, candidate): the last and the mean one by band, over their usual size
    places: Tensor  # (*space, batch, field, _LOCAL): the local misfit on average and in the last step, and the walls
    log_unexplained: Tensor  # (batch, field)
    facts: Tensor  # (batch, field, _GLOBAL − 1): how the fit went, and how quickly the history changed and bent

    @classmethod
    def of(cls, history: Tensor, misfit: Misfit, at_first: Tensor, scales: Scales, basis: Basis) -> "Hindsight":
        """Measure standardised fields (*space, time, batch, field), of which the first pass left `at_first`."""
        residuals, local = misfit.residuals / misfit.unexplained.sqrt(), misfit.log_local
        by_band = _by_band(torch.stack([residuals[..., -1, :, :], residuals.mean(-3)], -1), scales, basis)
        misfits = torch.stack([local.exp().mean(-3).log(), local[..., -1, :, :]], -1) / 2
        places = torch.cat([misfits, wall_features(scales, basis)[..., None, :].expand_as(misfits)], -1)
        usual = scales.change[:, : history.shape[-1]]
        state, before, earlier = _newest_three(history)
        motion = _by_band(
            torch.stack([state - before, state - 2 * before + earlier], -1) / usual[..., None], scales, basis
        )
        squares = torch.stack([misfit.unexplained, at_first, usual.square()], -1)
        length = torch.full_like(usual[..., None], math.log(history.shape[-3] / 10))
        facts = torch.cat([_log_sizes(squares), _log_sizes(mean_square(motion, basis)), length], -1)
        return cls(history.mean(-3), by_band, places, misfit.unexplained.log(), facts)


class Refiner(nn.Module):
    """A pointwise network that weights some candidate corrections: a few signals, each in three bands of wavenumbers.

    No candidate is larger than the history's usual change, and all the weights vanish with the unexplained share.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.of_point = nn.Linear(_CANDIDATES + _LOCAL, width)
        self.of_field = nn.Sequential(nn.Linear(_CANDIDATES + _GLOBAL, width), nn.GELU(), nn.Linear(width, width))
        self.hidden = nn.Linear(width, width)
        self.weights = ZeroLinear(width, _CANDIDATES + 1)

    def forward(
        self, steps: Transitions, change: Tensor, by_later_passes: Tensor, step: int, hindsight: Hindsight
    ) -> Tensor:
        """What to add to the standardised change (*space, batch, field) in a step, given what later passes added."""
        scales, basis = steps.scales, steps.basis
        usual = scales.change[:, : steps.fields]
        state, before, earlier = _newest_three(steps.tokens[..., : steps.fields])
        coming = state + change
        bends = change - (state - before), state - 2 * before + earlier
        signals = torch.stack([change, *bends, by_later_passes, coming - hindsight.mean, coming], -1)
        candidates = torch.cat([_by_band(signals / usual[..., None], scales, basis), hindsight.residuals], -1)
        squares = mean_square(candidates, basis) + 1e-6
        lead = torch.full_like(usual[..., None], math.log(min(step + 1, _LONGEST_LEAD) / 4))
        shapes = _LARGEST_FEATURE * (candidates * (squares.rsqrt() / _LARGEST_FEATURE)).tanh()
        v = self.of_point(torch.cat([shapes, hindsight.places], -1))
        v = functional.gelu(v + self.of_field(torch.cat([_log_sizes(squares), hindsight.facts, lead], -1)))
        v = v + functional.gelu(self.hidden(v))
        weights, log_doubt = self.weights(v).split([_CANDIDATES, 1], -1)
        doubt = (3 * log_doubt[..., 0] + hindsight.places[..., 0] + hindsight.log_unexplained / 2).sigmoid()
        return (weights * candidates * (1 + squares).rsqrt()).sum(-1) * doubt * (usual / 2)


def _newest_three(frames: Tensor) -> list[Tensor]:
    """The last frames of (*space, time, batch, field), newest first. If there are fewer, the oldest is repeated."""
    return [frames[..., max(frames.shape[-3] - ago, 0), :, :] for ago in (1, 2, 3)]


def _log_sizes(mean_squares: Tensor) -> Tensor:
    """A feature near one: the logarithm of mean squares, which are mostly between 1e-6 and 1."""
    return (mean_squares + 1e-7).log().clamp_max(8) / 4 + 1


def _by_band(signals: Tensor, scales: Scales, basis: Basis) -> Tensor:
    """From (*space, batch, field, signal) to (*space, batch, field, band × signal). The bands sum to the signal."""
    x = (basis.eigenvalues[:, None] / scales.eigenvalue)[..., None] / constant_like(signals, _CUTOFFS)
    gains = (-x).clamp_min(-20).exp()[:, None, :, None, :, None]
    spectrum = basis.analyse(signals.flatten(-2)).unflatten(-1, (signals.shape[-2], 1, -1))
    smooth = basis.synthesise((spectrum * gains).flatten(-3)).unflatten(-1, (signals.shape[-2], len(_CUTOFFS), -1))
    long, not_short = smooth.unbind(-2)
    return torch.cat([long, not_short - long, signals - not_short], -1)
