"""Fit harmonics of the year and of the day at each point, by least squares, from frames that come a few at a time."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

_VALUES_AT_ONCE = 2**22
_LEAST_RIDGE = 1e-4  # in frames: it only settles harmonics that the frames cannot tell apart
_RIDGE_FOR_A_GAP = 1e-3  # keeps the fit bounded in a season that a point never shows
_LEAST_LEVERAGE = 0.1  # in frames: halves that share no season say nothing of the weather
_ROUNDS = 12  # of estimating the power of each harmonic


@dataclass(frozen=True)
class Harmonics:
    """The products of the first waves of the year with those of the day. A cycle's are 1, cos θ, sin θ, cos 2θ, …"""

    waves: tuple[int, int]  # how many, of the year and of the day

    def __len__(self) -> int:
        return math.prod(self.waves)

    def at(self, phases: np.ndarray) -> np.ndarray:
        """Their values (…, harmonic) at phases (…, 2)."""
        year, day = (_waves(phases[..., cycle], count) for cycle, count in enumerate(self.waves))
        return (year[..., :, None] * day[..., None, :]).reshape(*phases.shape[:-1], -1)

    @cached_property
    def orders(self) -> np.ndarray:
        """(harmonic, 2): how often each goes round in a year and in a day."""
        return (np.array(list(np.ndindex(self.waves))) + 1) // 2

    @cached_property
    def products(self) -> "Harmonics":
        """The harmonics of which any product of two of these is a sum."""
        return Harmonics((4 * (self.waves[0] // 2) + 1, 4 * (self.waves[1] // 2) + 1))

    def gram(self, sums: np.ndarray) -> np.ndarray:
        """The Gram matrices (point, harmonic, harmonic) of frames over which the `products` have these sums."""
        by_cycle = sums.reshape(-1, *self.products.waves).astype(float)
        grams = np.einsum("pab,aij,bkl->pikjl", by_cycle, *self._product_rules, optimize=True)
        return grams.reshape(-1, len(self), len(self))

    @cached_property
    def _product_rules(self) -> list[np.ndarray]:
        """For each cycle, (wave of the products, wave, wave): how much of the first is in the product of the others."""
        rules = []
        for count, wider in zip(self.waves, self.products.waves, strict=True):
            phases = np.arange(wider) / wider
            waves = _waves(phases, count)
            rules.append(np.einsum("at,ti,tj->aij", np.linalg.inv(_waves(phases, wider)), waves, waves))
        return rules


class NormalEquations:
    """The sums over frames from which the harmonics of some points follow. A missing value adds nothing to them.

    All points share one Gram matrix, less what their own gaps would have added.
    """

    def __init__(self, harmonics: Harmonics, points: int, dtype: type[np.floating] = np.float32) -> None:
        self.harmonics = harmonics
        self.projections = np.zeros((points, len(harmonics)), dtype)
        self._frames = np.zeros(len(harmonics.products))  # the sums of the products over all frames
        self._gaps: np.ndarray | None = None  # (point, product): the same over the frames that a point lacks

    def add(self, values: np.ndarray, waves: np.ndarray, products: np.ndarray) -> None:
        """Take the next frames, (frame, point), with the harmonics and their products at each."""
        self._frames += products.sum(0)
        waves = waves.astype(self.projections.dtype)
        for block in _blocks(len(self.projections), len(self._frames)):
            missing = np.isnan(values[:, block])
            self.projections[block] += np.where(missing, 0, values[:, block]).T @ waves
            if len(lacking := np.flatnonzero(missing.any(0))):
                if self._gaps is None:  # in float64, since it is subtracted from a sum that may be nearly the same
                    self._gaps = np.zeros((len(self.projections), len(self._frames)))
                self._gaps[block.start + lacking] += missing[:, lacking].T @ products

    def __add__(self, other: "NormalEquations") -> "NormalEquations":
        both = copy.copy(self)
        both.projections = self.projections + other.projections
        both._frames = self._frames + other._frames
        both._gaps = sum((part._gaps for part in (self, other) if part._gaps is not None), np.zeros(self._gaps_shape))
        return both

    def grams(self, is_shared: bool) -> np.ndarray:
        """Each point's Gram matrix; or, if no point has a gap and `is_shared` says so, one for all."""
        gaps = np.zeros(self._gaps_shape) if self._gaps is None else self._gaps
        return self.harmonics.gram(self._frames - (gaps[:1] if is_shared else gaps))

    @property
    def has_gaps(self) -> bool:
        """Whether any value was missing."""
        return self._gaps is not None and bool(self._gaps[:, 0].any())

    def solve(self, ridges: np.ndarray) -> np.ndarray:
        """Turn the projections into the coefficients, in place, with a penalty on each harmonic's square.

        A point that never has a value gets NaN.
        """
        size = len(self.harmonics)
        inverse = np.linalg.inv(self.harmonics.gram(self._frames)[0] + np.diag(ridges))
        gaps = np.zeros(len(self.projections)) if self._gaps is None else self._gaps[:, 0]
        is_empty = gaps == self._frames[0]
        partial = np.flatnonzero((gaps > 0) & ~is_empty)
        whole = np.flatnonzero(gaps == 0)
        for points in (whole[block] for block in _blocks(len(whole), size)):
            self.projections[points] = self.projections[points] @ inverse
        for points in (partial[block] for block in _blocks(len(partial), size**2)):
            assert self._gaps is not None
            grams = self.harmonics.gram(self._frames - self._gaps[points])
            grams[:, range(1, size), range(1, size)] += np.maximum(ridges[1:], _RIDGE_FOR_A_GAP * gaps[points, None])
            self.projections[points] = np.linalg.solve(grams, self.projections[points, :, None])[..., 0]
        self.projections[is_empty] = np.nan
        return self.projections

    @property
    def _gaps_shape(self) -> tuple[int, int]:
        return len(self.projections), len(self._frames)


def ridges_between(half: NormalEquations, other: NormalEquations) -> np.ndarray:
    """The penalty on each harmonic that keeps the weather of a short record out of the fit: noise over signal.

    The halves hold alternate years of the same points. What they disagree on is weather, whatever its spectrum. Each
    harmonic's own power is then that of the greatest evidence, by MacKay's iteration. The mean has no penalty.
    """
    whole = half + other
    orders = whole.harmonics.orders
    own, grams = (equations.grams(is_shared=not whole.has_gaps) for equations in (half, whole))
    identity = np.eye(len(orders))

    def fit(ridges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inverses = np.linalg.inv(grams + identity * np.maximum(ridges, _LEAST_RIDGE))
        return (inverses @ whole.projections[..., None])[..., 0], inverses

    def pooled(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """For each harmonic but the mean, the mean of values (point, harmonic) over the points and its group."""
        alike = (groups[1:, None] == groups[1:]).all(-1)
        return np.maximum(alike @ values.mean(0)[1:] / alike.sum(1), 1e-100)

    ridges = np.zeros(len(orders))
    coefficients, inverses = fit(ridges)
    residuals = half.projections - (own @ coefficients[..., None])[..., 0]
    leverage = np.diagonal(own - own @ inverses @ own, axis1=1, axis2=2)  # a residual's variance, over the noise's
    noise = pooled(residuals**2, orders[:, 1:]) / np.maximum(pooled(leverage, orders[:, 1:]), _LEAST_LEVERAGE)
    for _ in range(_ROUNDS):
        determined = 1 - np.maximum(ridges, _LEAST_RIDGE) * np.diagonal(inverses, axis1=1, axis2=2)
        ridges[1:] = np.clip(noise * pooled(determined, orders) / pooled(coefficients**2, orders), _LEAST_RIDGE, 1e12)
        coefficients, inverses = fit(ridges)
    return ridges


def _waves(phases: np.ndarray, count: int) -> np.ndarray:
    numbers = np.arange(count)
    angles = 2 * np.pi * phases[..., None] * ((numbers + 1) // 2)
    return np.where((numbers % 2 == 0) & (numbers > 0), np.sin(angles), np.cos(angles))


def _blocks(points: int, values_of_each: int) -> Iterator[slice]:
    length = max(_VALUES_AT_ONCE // values_of_each, 1)
    return (slice(first, first + length) for first in range(0, points, length))
