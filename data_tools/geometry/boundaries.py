"""Judge the boundary of an axis from the values near its ends. Importing and forecasting share this one rule."""

import math
from collections.abc import Sequence

import numpy as np

_SEAM_POINTS = 4  # on each side
_ROUGHEST_SEAM = 4.0  # the mean square bend across a periodic axis's ends, over that beside them
_FAINT_BEND = 0.3  # of the usual bend along the axis: a kink below that shows no wall
_LOOSEST_WALL = 0.25  # the change at a wall that holds a field, over its difference from one point to the next
_QUIET = 1e-3  # that difference at an end which the field's changes have not reached, over its size elsewhere
_MIRRORED = 0.01  # the difference from a field's mirror image, over that from one point to the next
_MOST_TRIED = 8  # periods
# From the three points nearest to a wall to the value on it. The first lies on the wall, or half a cell or a whole
# one from it. The values between are a parabola, or a cubic that is odd about the wall.
_TO_THE_WALL = np.array([[8, 0, 0], [15, -10, 3], [10, -5, 1], [3, -3, 1], [5, -4, 1]]) / [[8], [8], [6], [1], [2]]
# On the four outermost points, these vanish for a quartic that is even about the first, or about half a cell beyond it.
_ABOUT_THE_END, _ABOUT_THE_FACE = np.array([[10, -15, 6, -1], [5, -9, 5, -1]])


class Ends:
    """What one field's values near the two ends of an axis suggest.

    Attributes:
        are_flat: Each end has one value throughout.
        repeat: The last point is a copy of the first.
        wrap: The field runs on across the ends as smoothly as beside them.
        are_telling: The field varies enough at the ends for `wrap` to be evidence of a period. One that is its
            own mirror image does not, since its ends agree between walls too.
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
        unseen = size - 1 - places[-1] + places[0]  # the points past those ends, as in a border of missing values
        can_be_compared = bool(np.isfinite(first - last).any())
        agree = across <= rounding < beside and can_be_compared and not unseen
        inside = values[..., places[0] : places[-1] + 1]
        is_mirrored = agree and _is_mirrored(inside)
        self.repeat = agree and not (is_mirrored and _turns_beyond_its_end(inside))
        self.are_telling = beside > rounding and can_be_compared and unseen < 2 and not (self.are_flat or is_mirrored)
        chance = 12 / math.sqrt(first.size)  # by which noise widens the jump, in a short history
        is_smooth = across <= (2 + chance) * beside + rounding and _bends_alike(values, places, rounding)
        self.wrap = is_smooth or (agree and not self.are_flat)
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


def halo_width(fields: Sequence[np.ndarray], is_periodic: bool = False) -> int:
    """How many of the last points of fields (…, point) are copies of the first ones, if two or more are; else 0.

    That is the width of a periodic axis's halos at both ends together. Ends that are flat prove nothing. Unless the
    axis `is_periodic` for certain, nor do those of a standing wave between walls, or of a short pattern that recurs.
    """
    lines = [values.reshape(-1, values.shape[-1]) for values in fields]
    if not lines or (size := lines[0].shape[1]) < 5:
        return 0
    periods = _likely_periods(lines)
    period = next((p for p in periods[::-1][:_MOST_TRIED] if p > size / 2 and _recur(lines, p)), size)
    if period == size or not any(_slopes(some[:, :2]) and _slopes(some[:, -2:]) for some in lines):
        return 0
    width = size - period
    divisors = [p for p in periods if p < period and period % p == 0]
    pattern = next((p for p in divisors[:_MOST_TRIED] if _recur(lines, p)), math.inf)
    if is_periodic:
        return width if width < pattern else 0
    is_standing = all(_is_reflected(some, period) and _is_reflected(some[:, ::-1], period) for some in lines)
    return width if width <= pattern / 2 and not is_standing else 0


def period_of(fields: Sequence[np.ndarray], is_periodic: bool = False) -> int | None:
    """After how many points fields (sample, time, …, point) repeat; None if they seem not to, and are not known to."""
    size = fields[0].shape[-1]
    if halo := halo_width(fields, is_periodic):
        return size - halo
    ends = [Ends(values) for values in fields]
    return size - repeats_first_point(ends) if is_periodic or judged_boundary(ends) == "periodic" else None


def _likely_periods(lines: Sequence[np.ndarray]) -> list[int]:
    """The rising periods that the line with the steepest start allows, so that few are tried on all the values."""
    slopes = [np.nan_to_num(np.abs(some[:, 1].astype(float) - some[:, 0]), posinf=0) for some in lines]
    steepest = max(range(len(lines)), key=lambda at: slopes[at].max())
    line = lines[steepest][slopes[steepest].argmax()].astype(float)
    slack = 0.01 * slopes[steepest].max()
    return (2 + np.flatnonzero((np.abs(line[2:-1] - line[0]) < slack) & (np.abs(line[3:] - line[1]) < slack))).tolist()


def _recur(lines: Sequence[np.ndarray], period: int) -> bool:
    return all(_are_copies(some[:, :-period], some[:, period:]) for some in lines)


def _is_reflected(lines: np.ndarray, period: int) -> bool:
    """Whether lines with this period are even or odd about their first point, or about the face before it."""
    count = min(_SEAM_POINTS, period - 1)
    before = lines[:, period - count : period][:, ::-1].astype(float)
    slack = _MIRRORED**2 * _mean_square(np.diff(before))
    insides = (lines[:, start : start + count] for start in (0, 1))
    return any(min(_mean_square(before - some), _mean_square(np.diff(before + some))) <= slack for some in insides)


def _are_copies(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two sets of lines (…, point) differ by no more than rounding, and have the same gaps."""
    rounding = 1e-6 * _mean_square(np.diff(one.astype(float))) + _rounding(one.dtype) * _mean_square(one)
    return np.array_equal(np.isnan(one), np.isnan(other)) and _mean_square(one.astype(float) - other) <= rounding


def _slopes(pairs: np.ndarray) -> bool:
    """Whether pairs of neighbours (…, 2) differ by much more than rounding."""
    return _mean_square(np.diff(pairs.astype(float))) > 100 * _rounding(pairs.dtype) * _mean_square(pairs)


def _is_mirrored(values: np.ndarray) -> bool:
    """Whether the field is its own mirror image, to within the errors that a solver gathers."""
    values = values.astype(float)
    return _mean_square(values - values[..., ::-1]) <= _MIRRORED**2 * _mean_square(np.diff(values))


def _turns_beyond_its_end(values: np.ndarray) -> bool:
    """Whether a mirrored field is even about the face of its first cell, so that its two end points are neighbours."""
    if values.shape[-1] < len(_ABOUT_THE_END):
        return False
    outermost = values[..., : len(_ABOUT_THE_END)].astype(float)
    return _mean_square(outermost @ _ABOUT_THE_FACE) < 0.05 * _mean_square(outermost @ _ABOUT_THE_END)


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
