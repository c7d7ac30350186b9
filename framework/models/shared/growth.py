"""Let the growth that a history clearly shows go on, beyond the range in which the network can be trusted.

Products of fields, and the experts' terms, hold only for values like those that they were fitted to. Linear terms hold
for any. So where the linear terms alone explain a history as well as all the terms do, they take over the forecast.
Where they do not, the network's bounds still follow a steady drift of the mean, and report what they cut.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, distributed, nn

from framework.bases.basis import Basis
from framework.bases.grid import PinnedGridBasis
from framework.bases.on_device import constant_like
from framework.bases.tracing import may_hold
from framework.models.shared.library import ScaledLibrary
from framework.models.shared.limiter import band_power, cut_by_band
from framework.models.shared.regression import Fit, Target
from framework.models.shared.scales import area_mean, mean_square
from framework.models.shared.transitions import Transitions

FEWEST_FRAMES = 5  # that show a trend
_LEAST_GROWTH = 1.15  # of a field's size over the history
_LEAST_PACE = 0.85  # of its growth in the second half of the history, over that in the first
_MOST_WOBBLE = 0.03  # of a steadily drifting mean about its line, over its drift in the history

# These three are shares of the mean square change in a frame.
_EXACT = 1e-6  # what rounding leaves unexplained
_MOST_UNEXPLAINED = 0.05
_FAINT = 1e-6  # the change that any band may have
_AS_WELL = 2.25  # a fit that leaves at most so many times as much unexplained as another is as good
_RAMP_GAIN = 1.1  # unlike an earlier change, time explains none of the noise, so a small gain from it counts
_MOST_SPEEDUP = 4.0  # of the change in a band, over the trend of the history's
_LARGEST_LOG_POWER = 60.0  # of a change: the squares of a far larger field would leave the range of float32
_BARRED = 100.0  # a logarithm of a penalty that keeps a term out of a fit

# A bound has acted if it takes away so much of a change. The limiter often takes less, and improves a forecast by it.
_MATERIAL_OF_CHANGE = 0.5
_MATERIAL_OF_STATE = 0.1  # or so much of a state that the terms read


class Change(NamedTuple):
    """A forecast's change in one frame, after its bounds."""

    values: Tensor  # (*space, batch, field), standardised
    cut: Tensor  # (batch, field): what the bounds took away, over the least that is material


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
        line = means[0] + drift * torch.arange(len(means), device=means.device)[:, None, None]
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

    library: ScaledLibrary
    fitted_steps: int
    coefficients: Tensor  # (batch, field, linear term)
    holds: Tensor  # (batch, field)
    # (batch, field): whether they replace the network from the start, and not only where a bound would cut it. Terms
    # that read earlier changes never do, since they fit any smooth history for a while, as a polynomial does.
    leads: Tensor
    bands: Tensor  # as in `Envelope`
    log_power: Tensor  # (batch, field, band): of the largest change in the history
    rate: Tensor  # (batch, field, band): by which that logarithm has been growing in a frame

    @classmethod
    def of(
        cls,
        library: ScaledLibrary,
        regression: nn.Module,
        steps: Transitions,
        target: Target,
        passes: list[Fit],
        history: Tensor,
        trend: Trend,
        bands: Tensor,
        is_reweighted: bool,
    ) -> "LinearFit | None":
        """Fit the first pass's linear terms alone. It is None if it is known that they hold for no field.

        `passes` are the fits of all the terms to the same steps of the standardised `history`.
        """
        if not is_needed(trend.is_growing | (passes[-1].unexplained < _EXACT)):
            return None
        terms = library.terms(replace(steps, is_linear=True), steps.no_change(), None)
        penalties = library.expectations(terms)
        barred = _BARRED * constant_like(penalties, terms.outside_linear_sets())[:, None, None]
        gram = terms.gram_matrix(target.changes, target.weights).expand(len(barred), -1, -1, -1, -1)
        by_set = regression(gram, penalties + barred, target.steps, target.log_waves)
        has_few_points = target.changes.shape[-1] < passes[-1].coefficients.shape[-1]
        coefficients, holds, leads = _simplest(by_set, passes, trend.is_growing, has_few_points)
        if is_reweighted:  # such passes fit a clean history to below rounding, which the linear terms need not match
            holds = holds | (trend.is_growing & (by_set.unexplained.amin(0) < _AS_WELL**2 * _EXACT))
        if not is_needed(holds):
            return None
        return cls(library, target.steps, coefficients, holds, leads, bands, *_pace(history, bands, steps.basis))

    def change(self, steps: Transitions, step: int) -> Change:
        """The change in one step of a forecast, less any part of it that far outruns the trend of the history."""
        basis = steps.basis
        steps = replace(steps, is_linear=True, first=self.fitted_steps + step)
        terms = self.library.terms(steps, steps.no_change(), None)
        change = steps.changes(terms.combined(self.coefficients))
        allowed = self.log_power + self.rate * (step + 1) + 2 * (_MOST_SPEEDUP * steps.drive()).log()[:, None, None]
        excess = (band_power(change, self.bands, basis)[:, 0] + 1e-20).log() - allowed.clamp_max(_LARGEST_LOG_POWER)
        change = change[..., 0, :, :]
        cut = cut_by_band(basis.analyse(change), -excess.relu() / 2, self.bands, basis)
        return Change(change - cut, cut_of_change(cut, change, steps).maximum(cut_of_state(steps)))


def cut_of_change(cut: Tensor, change: Tensor, steps: Transitions) -> Tensor:
    """`Change.cut` for what is taken from a change (*space, batch, field). A slow one counts as the history's."""
    return _share(cut, change, steps.scales.change[:, : steps.fields], steps.basis) / _MATERIAL_OF_CHANGE


def cut_of_state(steps: Transitions) -> Tensor:
    """`Change.cut`, as (batch, 1), for what is clamped off the state. Each field's terms read every token."""
    tokens = steps.tokens[..., -1, :, :]
    shares = _share(tokens - steps.within_reach(tokens), tokens, 1.0, steps.basis)
    return shares.amax(-1, keepdim=True) / _MATERIAL_OF_STATE


def is_needed(condition: Tensor) -> bool:
    """Whether to do the work for the fields where a condition holds. Skipping it changes no result."""
    has_peers = distributed.is_initialized() and distributed.get_world_size() > 1  # which must call the same modules
    return has_peers or may_hold(condition)


def _share(part: Tensor, whole: Tensor, usual: Tensor | float, basis: Basis) -> Tensor:
    """The root mean square of a part (*space, batch, token), over the larger of the whole's and the usual one."""
    return (mean_square(part, basis) / mean_square(whole, basis).clamp_min(usual**2)).detach().sqrt()


def _simplest(
    by_set: Fit, passes: list[Fit], is_growing: Tensor, has_few_points: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The coefficients, `holds` and `leads` of the simplest fit that is enough, among one for each of `LINEAR_SETS`.

    With fewer points than terms, the largest set and the later passes explain even noise, and so are not compared.
    """
    plain, ramped, with_change, _ = by_set.unexplained
    least = (by_set.unexplained[:-1] if has_few_points else by_set.unexplained).amin(0)
    needs_no_past = ramped < _AS_WELL * least
    needs_ramp = plain > (_AS_WELL if has_few_points else _RAMP_GAIN) * ramped + _EXACT
    chosen = torch.where(needs_no_past, needs_ramp.long(), 2 + (with_change > _AS_WELL * least).long())
    coefficients = by_set.coefficients.gather(0, chosen[None, ..., None].expand_as(by_set.coefficients[:1]))[0]
    of_all_terms = passes[0 if has_few_points else -1].unexplained
    is_as_good = (least < _AS_WELL * of_all_terms) | (needs_no_past & has_few_points)
    is_clear = (least < _EXACT) | (is_growing & (least < _MOST_UNEXPLAINED))
    holds = (plain < _EXACT) | (is_as_good & is_clear)
    return coefficients, holds, holds & is_as_good & needs_no_past


def _pace(history: Tensor, bands: Tensor, basis: Basis) -> tuple[Tensor, Tensor]:
    """The `log_power` and the `rate` of a `LinearFit`."""

    def log_power(changes: Tensor) -> Tensor:
        power = band_power(changes, bands, basis)
        return (power + _FAINT * power.sum(-1, keepdim=True) + 1e-20).log()

    half = (history.shape[-3] - 1) // 2
    halves = log_power(_halfway_frames(history, dim=-3).diff(dim=-3))
    overall = halves.logsumexp((2, 3), keepdim=True)  # which grows steadily even if the fields oscillate
    rate = torch.maximum(halves.diff(dim=1), overall.diff(dim=1))[:, 0].relu() / half
    return log_power(history.diff(dim=-3)).amax(1), rate


def _halfway_frames(values: Tensor, dim: int) -> Tensor:
    """The first, the middle and the last along an axis of time. Of an even number, the oldest is left out."""
    half = (values.shape[dim] - 1) // 2
    return torch.stack([values.select(dim, -1 - ago) for ago in (2 * half, half, 0)], dim)
