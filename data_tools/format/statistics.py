"""Means and spreads that are gathered piece by piece without losing precision. NaN is a missing value."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

_VALUES_AT_ONCE = 2**17  # stays in cache
_FEWEST_IN_FLOAT32 = 2**12  # points
_RUN = 2**14  # points that are summed in float32


class FrameMoments(NamedTuple):
    """The mean, variance and range over space of each frame. Each is (time, channel)."""

    known: np.ndarray  # the share of the domain that has values; where it is zero, the others are NaN
    mean: np.ndarray
    variance: np.ndarray
    min: np.ndarray
    max: np.ndarray

    @classmethod
    def of(cls, frames: np.ndarray, area_shares: np.ndarray, less: np.ndarray | None = None) -> "FrameMoments":
        """Measure frames (time, channel, *space), or their differences from `less`, weighted by area (*space)."""
        rows = frames.reshape(-1, area_shares.size)
        subtracted = None if less is None else less.reshape(rows.shape)
        count = max(_VALUES_AT_ONCE // area_shares.size, 1)
        weights = _Weights(area_shares.ravel())
        blocks = [
            _of_rows(rows[some] if subtracted is None else rows[some] - subtracted[some], weights)
            for some in (slice(first, first + count) for first in range(0, len(rows), count))
        ]
        return cls(*np.concatenate(blocks, axis=1).reshape(5, *frames.shape[:2]))

    def pooled(self) -> "Moments":
        """The moments over all the frames together."""
        known = self.known.sum(0)
        shares = self.known / np.where(known, known, 1)
        anchor = np.fmin.reduce(self.mean)
        mean = anchor + np.nansum(shares * (self.mean - anchor), axis=0)
        variance = np.nansum(shares * (self.variance + (self.mean - mean) ** 2), axis=0)
        return _moments(known, mean, variance, np.fmin.reduce(self.min), np.fmax.reduce(self.max))


class _Weights:
    """Each point's share of the domain."""

    def __init__(self, shares: np.ndarray) -> None:
        self.total = shares.sum()
        self._shares = shares
        self._in_float32 = shares.astype(np.float32)

    def sums(self, rows: np.ndarray) -> np.ndarray:
        """The weighted sum of each row. Those of float32 are summed in runs, and the runs in float64."""
        if rows.dtype != np.float32:
            return rows @ self._shares
        runs = (slice(first, first + _RUN) for first in range(0, len(self._shares), _RUN))
        return sum((rows[:, run] @ self._in_float32[run] for run in runs), np.zeros(len(rows)))


def _of_rows(rows: np.ndarray, weights: _Weights) -> np.ndarray:
    """The five fields of FrameMoments for rows (row, point), as (5, row)."""
    low, high = rows.min(1), rows.max(1)
    has_gaps = np.isnan(low).any()
    if has_gaps:
        low, high = np.fmin.reduce(rows, axis=1), np.fmax.reduce(rows, axis=1)
    extent = np.subtract(high, low, dtype=np.float64)
    # float32 takes a third of the time, and errs by 1e-7 of a frame's range, unless the squares leave its own range.
    in_float32 = rows.shape[1] >= _FEWEST_IN_FLOAT32 and not ((extent > 1e15) | ((extent > 0) & (extent < 1e-10))).any()
    # Measured from one of its own values, a constant channel has a spread of exactly zero.
    offsets = np.subtract(rows, low[:, None], dtype=rows.dtype if in_float32 else np.float64)
    known = np.full(len(rows), weights.total)
    if has_gaps:
        missing = np.isnan(offsets)
        known = weights.sums(~missing)
        offsets[missing] = 0
    divisor = np.where(known > 0, known, np.nan)
    mean = weights.sums(offsets) / divisor
    offsets -= mean[:, None].astype(offsets.dtype)
    if has_gaps:
        offsets[missing] = 0
    variance = weights.sums(np.square(offsets, out=offsets)) / divisor
    return np.array([known, low + mean, variance, low, high])


@dataclass(frozen=True)
class Moments:
    """The mean, spread and range of some values, for each channel. A channel with no values has zeros."""

    count: tuple[float, ...]  # of frames, less their missing shares
    mean: tuple[float, ...]
    std: tuple[float, ...]
    min: tuple[float, ...]
    max: tuple[float, ...]

    @classmethod
    def of_numbers(cls, values: np.ndarray) -> "Moments":
        """Measure plain numbers (sample, channel), which have no extent in space."""
        return FrameMoments.of(values, np.ones(())).pooled()

    def typical(self) -> np.ndarray:
        """A typical value for each channel: the root mean square, with the sign of the mean."""
        return np.copysign(np.hypot(self.mean, self.std), self.mean)

    def merged(self, other: "Moments") -> "Moments":
        """The moments of this one's values and the other's together."""
        count = np.add(self.count, other.count)
        share = other.count / np.where(count, count, 1)
        gap = np.subtract(other.mean, self.mean)
        variance = (1 - share) * np.square(self.std) + share * np.square(other.std) + share * (1 - share) * gap**2
        ends = [np.where(part.count, [part.min, part.max], np.nan) for part in (self, other)]
        return _moments(count, self.mean + share * gap, variance, np.fmin(*ends)[0], np.fmax(*ends)[1])


def _moments(count: np.ndarray, mean: np.ndarray, variance: np.ndarray, low: np.ndarray, high: np.ndarray) -> Moments:
    return Moments(*(tuple(np.nan_to_num(values).tolist()) for values in (count, mean, np.sqrt(variance), low, high)))


# By group: "fields", and their "frame_means" and "frame_spreads" over space; their "increments" from frame to frame
# unless the family is steady; and where it has them "static", "forcing", "parameters" and "quantities".
Statistics = Mapping[str, Moments]


def lacks_values(statistics: Statistics, frames: int) -> bool:
    """Whether any value is missing from the fields of the `frames` frames that these statistics describe."""
    return min(statistics["fields"].count) < (1 - 1e-9) * frames


def merge_statistics(parts: Iterable[Statistics]) -> Statistics:
    """Combine the statistics of separate parts of a dataset, group by group."""
    total: dict[str, Moments] = {}
    for part in parts:
        for group, moments in part.items():
            total[group] = total[group].merged(moments) if group in total else moments
    return total


def statistics_to_json(statistics: Statistics) -> dict[str, Any]:
    """The statistics as a manifest or a saved model stores them."""
    return {group: vars(moments) for group, moments in statistics.items()}


def statistics_from_json(content: Mapping[str, Any]) -> Statistics:
    """Read what `statistics_to_json` gave."""
    statistics = {}
    for group, moments in content.items():
        count = np.broadcast_to(moments["count"], len(moments["mean"])).tolist()  # one number stands for all channels
        statistics[group] = Moments(tuple(count), *(tuple(moments[key]) for key in ("mean", "std", "min", "max")))
    return statistics
