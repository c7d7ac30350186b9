"""Waves along an axis whose points are unevenly spaced. Their coefficients are fitted by weighted least squares.

The fit is well conditioned for the waves whose half is longer than the widest gap, so only those are kept.
"""

import math
from dataclasses import astuple
from typing import NamedTuple

import numpy as np

from data_tools.geometry.domain import Axis, Domain, Grid
from data_tools.geometry.waves import wave_table

_LARGEST_FIT = 2**22  # entries of the table of waves
_WIDER_AT_AN_END = 1.5  # than a half wave, which does little harm in a single gap
_FEWEST_FITTED = 128  # half waves, if the points resolve so many: those that are left out leak into the others


class AxisTakenAsEven(Axis):
    """An axis whose transforms go by the numbers of its points, and not by its `nodes`."""


def taken_as_even(domain: Domain) -> Domain:
    """The domain, with transforms that have a mode for each point of an uneven axis, as if those were even."""
    if not (isinstance(domain, Grid) and has_uneven_axes(domain)):
        return domain
    return Grid(tuple(AxisTakenAsEven(*astuple(axis)) if axis.nodes else axis for axis in domain.axes))


def has_uneven_axes(domain: Domain) -> bool:
    """Whether the domain is a grid with an axis that has `nodes`."""
    return isinstance(domain, Grid) and any(axis.nodes for axis in domain.axes)


def is_fitted(axis: Axis) -> bool:
    """Whether an axis is uneven, and is transformed at its nodes."""
    return axis.nodes is not None and not isinstance(axis, AxisTakenAsEven)


def interval_of(axis: Axis) -> tuple[float, float]:
    """Where the waves of an axis start, and their length. Those of the axis, unless its nodes do not fill that."""
    if axis.nodes is None:
        return axis.origin, axis.length
    points = axis.points()
    widest = np.diff(points).max()
    before, spare = points[0] - axis.origin, axis.length - np.ptp(points)
    margins = [spare / 2] if axis.periodic else [before, spare - before]
    if all(-1e-6 * widest <= margin <= widest for margin in margins):
        return axis.origin, axis.length
    step = np.ptp(points) / (axis.size - 1)
    return points[0] - step / 2 * (not axis.periodic), step * axis.size


class Sampling(NamedTuple):
    """How the points of an axis sample an interval of length one."""

    positions: np.ndarray
    weights: np.ndarray  # the share of the interval that is nearest to each point
    highest: int  # the most half waves that they resolve

    @classmethod
    def of(cls, axis: Axis, trained: Axis) -> "Sampling":
        """The points of `axis` on the interval of the `trained` one; or on their own, if that is another."""
        start, length = interval_of(trained if trained.covers(axis) else axis)
        positions = (axis.points() - start) / length
        inside = positions % 1 if axis.periodic else positions.clip(0, 1)
        order = np.argsort(inside, kind="stable")
        first, last = inside[order[[0, -1]]]
        beyond = (last - 1, first + 1) if axis.periodic else (-first, 2 - last)  # the neighbours past the two ends
        gaps = np.diff([beyond[0], *inside[order], beyond[1]])
        weights = np.empty(axis.size)
        weights[order] = (gaps[:-1] + gaps[1:]) / 2
        widest = max(gaps[1:-1].max(), gaps[[0, -1]].max() / _WIDER_AT_AN_END)
        affordable = max(_LARGEST_FIT // axis.size, _FEWEST_FITTED)
        return cls(positions, weights, max(min(math.floor(1 / widest + 1e-6) - 1, axis.size - 1, affordable), 1))

    def analysis(self, half_waves: np.ndarray, boundary: str) -> np.ndarray:
        """The matrix (mode, point) that gives the coefficients of waves with a mean square of one."""
        highest = min(self.highest, max(2 * int(np.abs(half_waves).max()), _FEWEST_FITTED))
        if boundary == "periodic":
            fitted = 2 * np.arange(-(highest // 2), highest // 2 + 1)
        else:
            fitted = np.arange(boundary == "zero_value", highest + 1)
        amplitudes = np.where((fitted == 0) | (boundary == "periodic"), 1, math.sqrt(2))
        waves = wave_table(self.positions, fitted, boundary, np.pi, amplitudes)
        weighted = waves.conj().T * self.weights
        return np.linalg.solve(weighted @ waves, weighted)[np.searchsorted(fitted, half_waves)]
