"""Let the growth that a history clearly shows go on, beyond the range in which the network can be trusted.

Products of fields, and the experts' terms, hold only for values like those that they were fitted to. Linear terms hold
for any. So where the linear terms alone explain a history as well as all the terms do, they take over the forecast.
Where they do not, the network's bounds still follow a steady drift of the mean.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from framework.bases.basis import Basis
from framework.bases.grid import PinnedGridBasis
from framework.models.shared.limiter import band_power, cut_by_band
from framework.models.shared.regression import Fit
from framework.models.shared.scales import area_mean

FEWEST_FRAMES = 5  # that show a trend
_LEAST_GROWTH = 1.15  # of a field's size over the history
_LEAST_PACE = 0.85  # of its growth in the second half of the history, over that in the first
_MOST_WOBBLE = 0.03  # of a steadily drifting mean about its line, over its drift in the history

# These three are shares of the mean square change in a frame.
EXACT = 1e-6  # what rounding leaves unexplained
_MOST_UNEXPLAINED = 0.05
_FAINT = 1e-6  # the change that any band may have
_AS_WELL = 2.25  # a fit that leaves at most so many times as much unexplained as another is as good
_RAMP_GAIN = 1.1  # unlike an earlier change, time explains none of the noise, so a small gain from it counts
_MOST_SPEEDUP = 4.0  # of the change in a band, over the trend of the history's
_LARGEST_LOG_POWER = 60.0  # of a change: the squares of a far larger field would leave the range of float32


class Trend(NamedTuple):
    """How each field has been moving. Each is (batch, field)."""

    is_growing: Tensor  # it moves away from its first mean, and does not slow down
    last_mean: Tensor
    drift: Tensor  # of the mean in a frame, if the field grows and that drift is steady; and else zero

    @classmethod
    def of(cls, history: Tensor, basis: Basis) -> "Trend":
        """Measure standardised fields (*space, time, batch, field), which have at least `FEWEST_FRAMES`."""
        means = area_mean(history, basis)
        sizes = area_mean((history - means[0]).detach().square(), basis).sqrt()
        first, middle, last = _halfway_frames(sizes, dim=0)
        is_growing = (last > _LEAST_GROWTH * first) & (last - middle > _LEAST_PACE * (middle - first).abs())
        steps = len(means) - 1
        drift = (means[-1] - means[0]) / steps
        line = means[0] + drift * torch.arange(len(means)).to(means)[:, None, None]
        is_steady = (means - line).abs().amax(0) < _MOST_WOBBLE * steps * drift.abs()
        is_free = not isinstance(basis, PinnedGridBasis)  # walls of fixed value let no field rise as a whole
        return cls(is_growing, means[-1], drift * (is_growing & is_steady) * is_free)

    def shift(self, state: Tensor, step: int, basis: Basis) -> Tensor:
        """How far the mean of a state (*space, batch, field) has followed the drift, (batch, field)."""
        furthest = 2 * (step + 1) * self.drift
        return (area_mean(state, basis) - self.last_mean).clamp(furthest.clamp_max(0), furthest.clamp_min(0))


@dataclass(frozen=True, eq=False)
class LinearFit:
    """The linear terms' weights, which fields they hold for, and how quickly they may change those."""

    coefficients: Tensor  # (batch, field, linear term)
    holds: Tensor  # (batch, field)
    # (batch, field). One that reads earlier changes also fits any smooth history for a while, as a polynomial does.
    # It takes over only where a bound would cut the network's forecast. One that reads none does so from the start.
    leads: Tensor
    bands: Tensor  # as in `Envelope`
    log_power: Tensor  # (batch, field, band): of the largest change in the history
    rate: Tensor  # (batch, field, band): by which that logarithm has been growing in a frame

    @classmethod
    def of(
        cls, fits: Fit, rival: Tensor, has_few_points: bool, history: Tensor, trend: Trend, bands: Tensor, basis: Basis
    ) -> "LinearFit":
        """Choose the simplest fit that is enough for each field of a standardised `history`.

        Args:
            fits: One for each of `terms.LINEAR_SETS`, stacked on a first axis.
            rival: (batch, field): what all the terms left unexplained.
            has_few_points: Whether there are more terms than values to fit. All the terms then explain even noise.
            history: (*space, time, batch, field).
            trend: That of the history.
            bands: As in `Envelope`.
            basis: That of the domain.
        """
        plain, ramped, with_change, _ = fits.unexplained
        least = (fits.unexplained[:-1] if has_few_points else fits.unexplained).amin(0)
        leads = ramped < _AS_WELL * least
        needs_ramp = plain > (_AS_WELL if has_few_points else _RAMP_GAIN) * ramped + EXACT
        chosen = torch.where(leads, needs_ramp.long(), 2 + (with_change > _AS_WELL * least).long())
        coefficients = fits.coefficients.gather(0, chosen[None, ..., None].expand_as(fits.coefficients[:1]))[0]
        is_as_good = (least < _AS_WELL * rival) | (leads & has_few_points)
        is_clear = (least < EXACT) | (trend.is_growing & (least < _MOST_UNEXPLAINED))
        holds = (plain < EXACT) | (is_as_good & is_clear)

        def log_power(changes: Tensor) -> Tensor:
            power = band_power(changes, bands, basis)
            return (power + _FAINT * power.sum(-1, keepdim=True) + 1e-20).log()

        half = (history.shape[-3] - 1) // 2
        halves = log_power(_halfway_frames(history, dim=-3).diff(dim=-3))
        overall = halves.logsumexp((2, 3), keepdim=True)  # which grows steadily even if the fields oscillate
        rate = torch.maximum(halves.diff(dim=1), overall.diff(dim=1))[:, 0].relu() / half
        return cls(
            coefficients, holds, holds & is_as_good & leads, bands, log_power(history.diff(dim=-3)).amax(1), rate
        )

    def excess(self, change: Tensor, step: int, drive: Tensor, basis: Basis) -> Tensor:
        """What to take away from a standardised change (*space, batch, field) that far outruns the history's trend.

        `drive` (batch,) is the forcing's size over its largest in the history, and at least one.
        """
        allowed = self.log_power + self.rate * (step + 1) + 2 * (_MOST_SPEEDUP * drive).log()[:, None, None]
        power = band_power(change[..., None, :, :], self.bands, basis)[:, 0]
        log_gains = (allowed.clamp_max(_LARGEST_LOG_POWER) - (power + 1e-20).log()).clamp_max(0) / 2
        return cut_by_band(basis.analyse(change), log_gains, self.bands, basis)


def _halfway_frames(values: Tensor, dim: int) -> Tensor:
    """The first, the middle and the last along an axis of time. Of an even number, the oldest is left out."""
    half = (values.shape[dim] - 1) // 2
    return torch.stack([values.select(dim, -1 - ago) for ago in (2 * half, half, 0)], dim)
