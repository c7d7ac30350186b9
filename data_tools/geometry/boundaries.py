"""Judge the boundary of an axis from the values near its ends. Importing and forecasting share this one rule."""

import math
from collections.abc import Sequence

import numpy as np

_SEAM_POINTS = 4  # on each side
_ROUGHEST_SEAM = 4.0  # the mean square bend across a periodic axis's ends, over that beside them
_FAINT_BEND = 0.3  # of the usual bend along the axis: a kink below that shows no wall
_LOOSEST_WALL = 0.25  # the change at a wall that holds a field, over its difference from one point to the next
_QUIET = 1e-3  # that difference at an end which the field's changes have not reached, over its size elsewhere
# From the three points nearest to a wall to the value on it. The first lies on the wall, or half a cell or a whole
# one from it. The values between are a parabola, or a cubic that is odd about the wall.
_TO_THE_WALL = np.array([[8, 0, 0], [15, -10, 3], [10, -5, 1], [3, -3, 1], [5, -4, 1]]) / [[8], [8], [6], [1], [2]]


class Ends:
    """What one field's values near the two ends of an axis suggest.

    Attributes:
        are_flat: Each end has one value throughout.
        repeat: The last point is a copy of the first.
        wrap: The field runs on across the ends as smoothly as beside them.
        are_telling: The field varies enough at the ends for `wrap` to be evidence of a period.
        held: For each end that the field's changes reach, whether a wall holds it at a fixed value.
    """

    def __init__(self, values: np.ndarray) -> None:
        """Look at values (sample, time, …, point). The ends are the outermost points that have values."""
        values = np.where(np.isinf(values), np.nan, values)
        size = values.shape[-1]
        places = np.flatnonzero(np.isfinite(values).reshape(-1, size).any(0))
        places = places if len(places) > 1 else np.arange(size)
        first, after, before, last = np.moveaxis(values[..., places[[0, 1, -2, -1]]].astype(float), -1, 0)
        beside = (_mean_square(after - first) + _mean_square(last - before)) / 2
        across = _mean_square(first - last) / (size - places[-1] + places[0]) ** 2
        rounding = 1e-6 * beside + _rounding(values.dtype) * _mean_square(first)
        # Rounding errors that are equal bit for bit were copied, even where the field has a node at its ends.
        is_copy = np.array_equal(first, last, equal_nan=True) and np.unique(first).size > 2
        self.are_flat = max(_variance(first), _variance(last)) <= rounding and not is_copy
        self.repeat = across <= rounding < beside
        self.are_telling = beside > rounding and not self.are_flat
        chance = 12 / math.sqrt(first.size)  # by which noise widens the jump, in a short history
        is_smooth = across <= (2 + chance) * beside + rounding and _bends_alike(values, places, rounding)
        self.wrap = is_smooth or (self.repeat and not self.are_flat)
        self.held = _held(values[..., places]) if len(places) >= _TO_THE_WALL.shape[1] else []


def judged_boundary(fields: Sequence[Ends], may_wrap: bool = True) -> str:
    """The boundary that the ends of some fields suggest: "periodic", "zero_value" or "open".

    `may_wrap` is false for an uneven axis, such as Chebyshev's, whose points crowd towards walls.
    """
    if may_wrap and all(ends.wrap for ends in fields) and any(ends.are_telling for ends in fields):
        return "periodic"
    held = [is_held for ends in fields for is_held in ends.held]
    return "zero_value" if held and all(held) else "open"


def repeats_first_point(fields: Sequence[Ends]) -> bool:
    """Whether the last point of a periodic axis is its first one again, in every field that varies there."""
    return any(ends.repeat for ends in fields) and all(ends.repeat or not ends.are_telling for ends in fields)


def _bends_alike(values: np.ndarray, places: np.ndarray, rounding: float) -> bool:
    """Whether the field bends no more across the ends than near them, which it does between two walls."""
    turns = np.arange(-_SEAM_POINTS, _SEAM_POINTS)
    nearest = places[turns % len(places)]
    positions = nearest + values.shape[-1] * (turns // len(places))
    slopes = np.diff(values[..., nearest].astype(float)) / np.diff(positions)
    bends = np.diff(slopes) * 2 / (positions[2:] - positions[:-2])
    elsewhere = _mean_square(np.diff(values, 2))
    squares = [_mean_square(bend) for bend in np.moveaxis(bends, -1, 0)]
    across = sum(squares[_SEAM_POINTS - 2 : _SEAM_POINTS])
    beside = (sum(squares) - across) / (_SEAM_POINTS - 2)
    return across <= _ROUGHEST_SEAM * beside + _FAINT_BEND**2 * elsewhere + 100 * rounding


def _held(values: np.ndarray) -> list[bool]:
    """For each end that the field's changes reach, whether they vanish at a wall. A single frame must vanish itself."""
    changes = np.diff(values, axis=1) if values.shape[1] > 1 else values
    typical = _mean_square(np.diff(changes))
    held = []
    for end in (changes[..., :3].astype(float), changes[..., :-4:-1].astype(float)):
        beside = _mean_square(end[..., 1] - end[..., 0])
        if max(beside, _mean_square(end[..., 0])) > _QUIET**2 * typical:
            held.append(min(_mean_square(end @ weights) for weights in _TO_THE_WALL) < _LOOSEST_WALL**2 * beside)
    return [any(held)] if held and values.shape[1] == 1 else held  # a steady field may be rough at the other wall


def _rounding(dtype: np.dtype) -> float:
    """The square of the relative rounding error of a type's values, with some room."""
    return 1e-28 if dtype == np.float64 else 1e-14


def _mean_square(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)]
    return float(np.mean(np.square(finite, dtype=float))) if finite.size else 0.0


def _variance(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)]
    return float(np.var(finite)) if finite.size else 0.0
