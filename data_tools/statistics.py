"""Means and spreads that are gathered piece by piece without losing precision."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Moments:
    """Per channel, over `count` frames."""

    count: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    min: tuple[float, ...]
    max: tuple[float, ...]

    @classmethod
    def of(cls, frames: np.ndarray, area_shares: np.ndarray) -> "Moments":
        """frames: (time, channel, *space); area_shares: (*space)."""
        values = np.asarray(frames, dtype=np.float64).reshape(len(frames), -1, area_shares.size)
        shares = area_shares.reshape(-1)
        # Measured from one of its own values, a constant channel has a spread of exactly zero.
        offsets = values - values[:1, :, :1]
        mean = (offsets @ shares).mean(axis=0)
        variance = ((offsets - mean[:, None]) ** 2 @ shares).mean(axis=0)
        return cls._from(len(values), values[0, :, 0] + mean, variance, values.min((0, 2)), values.max((0, 2)))

    def merged(self, other: "Moments") -> "Moments":
        share = other.count / (self.count + other.count)
        gap = np.subtract(other.mean, self.mean)
        variance = (1 - share) * np.square(self.std) + share * np.square(other.std) + share * (1 - share) * gap**2
        low, high = np.minimum(self.min, other.min), np.maximum(self.max, other.max)
        return self._from(self.count + other.count, self.mean + share * gap, variance, low, high)

    @classmethod
    def _from(cls, count: int, mean: np.ndarray, variance: np.ndarray, low: np.ndarray, high: np.ndarray) -> "Moments":
        return cls(count, *(tuple(values.tolist()) for values in (mean, np.sqrt(variance), low, high)))


# By group: "fields", "increments" (from frame to frame), and where a family has them "static", "forcing", "parameters".
Statistics = Mapping[str, Moments]


def merge_statistics(parts: Iterable[Statistics]) -> Statistics:
    total: dict[str, Moments] = {}
    for part in parts:
        for group, moments in part.items():
            total[group] = total[group].merged(moments) if group in total else moments
    return total


def statistics_to_json(statistics: Statistics) -> dict[str, Any]:
    return {group: vars(moments) for group, moments in statistics.items()}


def statistics_from_json(content: Mapping[str, Any]) -> Statistics:
    return {
        group: Moments(moments["count"], *(tuple(moments[key]) for key in ("mean", "std", "min", "max")))
        for group, moments in content.items()
    }
