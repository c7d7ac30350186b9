"""Judge where the walls of a grid lie, and which fields they hold, by how smoothly a reflection continues the data."""

import math

import numpy as np

from data_tools.geometry.domain import Grid
from data_tools.geometry.sides import HOLDING_VALUES
from framework.bases.reflected_calculus import OPEN, End, Ends

_NEAR = 9  # points of an end that are looked at
_FRAMES = 5  # the last ones: a start need not meet the walls' conditions
_ROUNDING = 3e-8  # of a field's largest value
_JUMP = 20.0  # across a period's ends, over the step beside them
_DISTANCES = (0.5, 0.0, 1.0)  # from the outermost point to a wall, the commonest first
_KINK = 0.3  # of the slope near an end: a reflection that bends as much shows no wall
_ROUGHER = 3.0  # nor does it unless it is so many times rougher than the field inside
_FAINT = 0.01  # of the changes elsewhere: an end that they have not reached
_QUIET = 1e-4  # of the slope elsewhere: a roughness that is as good as none
_CLEARLY = 1.0  # in the logarithm of the roughness, by which a rarer kind of wall must be smoother


def without_false_periods(frames: np.ndarray, grid: Grid) -> Grid:
    """The grid with ends in place of each period across which frames (time, field, trajectory, *space) jump.

    An axis looks periodic until something reaches its ends, but the faint tails that have reached them do not meet.
    """
    axes = []
    for place, axis in enumerate(grid.axes):
        if axis.periodic and axis.size >= _NEAR:
            before, last, first, after = np.moveaxis(frames, 3 + place, 0)[[-2, -1, 0, 1]].astype(float)
            rounding = _ROUNDING * np.abs(frames).max((0, *range(2, frames.ndim)), keepdims=True)[..., 0]
            jump = np.abs(first - last)
            beside = np.minimum(np.abs(after - first), np.abs(last - before)) + rounding
            is_clear = jump > _JUMP * rounding
            if is_clear.sum() > 2 and np.median(jump[is_clear] / beside[is_clear]) > _JUMP:
                axis = axis.with_boundary("open")
        axes.append(axis)
    return Grid(tuple(axes))


def judged_ends(frames: np.ndarray, grid: Grid, may_be_open: bool = True) -> tuple[tuple[Ends, ...], bool]:
    """The ends of each axis, from frames (time, field, trajectory, *space).

    The flag says whether some wall holds a value or a flux other than zero, which acts as a steady source beside it.
    """
    judged: list[Ends] = []
    has_source = False
    for place, axis in enumerate(grid.axes):
        low, high = (End(0.5, tuple(range(frames.shape[1])) if side in HOLDING_VALUES else ()) for side in axis.sides)
        if axis.periodic or axis.size < _NEAR:
            judged.append(None if axis.periodic else (low, high))
            continue
        lines = np.moveaxis(frames, (1, 3 + place), (0, -1))
        sides = lines, lines[..., ::-1]
        changes = (np.diff(side[:, -_FRAMES:], axis=1) for side in sides)
        seen = [_judged_end(some, may_be_open) if _is_reached(some) else None for some in changes]
        # Faint tails say nothing of a wall. It is then as the axis states, or else like the other end.
        other = next((end for end in seen if end and axis.boundary in ("open", "wall")), None)
        first, last = (end or other or told for end, told in zip(seen, (low, high), strict=True))
        # All the fields must have the same wavenumbers: whole half waves, or odd quarters.
        if len(set(first.odd) ^ set(last.odd)) not in (0, len(lines)):
            first = last = End(OPEN)
        judged.append((first, last))
        for end, side in zip((first, last), sides, strict=True):
            has_source |= end.distance != OPEN and any(
                _is_offset(line, end.distance, field in end.odd) for field, line in enumerate(side)
            )
    return tuple(judged), has_source


def _is_reached(changes: np.ndarray) -> bool:
    """Whether any of the changes (field, time, …, point), or their slopes, are more than faint at the first points."""
    return any(_size(some[..., :3]) > _FAINT * _size(some) for own in changes for some in (own, np.diff(own)))


def _judged_end(changes: np.ndarray, may_be_open: bool) -> End:
    """The end at the start of the last axis of changes (field, time, …, point), which no steady value affects."""
    candidates = []
    for rarity, distance in enumerate(_DISTANCES):
        score = _CLEARLY * bool(rarity)
        odd = []
        is_wall = True
        for field, change in enumerate(changes):
            quiet = _QUIET * _size(np.diff(change)) + 1e-30
            even_bend, odd_bend = (_roughness(change, distance, is_odd) + quiet for is_odd in (False, True))
            if distance == 1 or odd_bend < even_bend / math.exp(_CLEARLY / 2):
                odd.append(field)
            bend = odd_bend if field in odd else even_bend
            score += 2 * math.log(bend) / len(changes)
            near = change[..., :_NEAR]
            is_wall &= bend < 2 * quiet + _ROUGHER * _inner_roughness(near) + _KINK * _size(np.diff(near[..., :4])) / 4
        if is_wall or not may_be_open:
            candidates.append((score, End(distance, tuple(odd))))
    return min(candidates)[1] if candidates else End(OPEN)


def _is_offset(frames: np.ndarray, distance: float, is_odd: bool) -> bool:
    """Whether the frames' mean breaks with a wall's condition, which their changes meet."""
    mean = frames.mean(0)
    inside = _inner_roughness(frames[..., :_NEAR]) + _roughness(frames - mean, distance, is_odd)
    slope = _size(np.diff(frames[..., :4])) * (1 if is_odd else 0.1) + _QUIET * _size(np.diff(frames))
    return _roughness(mean, distance, is_odd) > _ROUGHER * inside + _KINK * slope


def _roughness(values: np.ndarray, distance: float, is_odd: bool) -> float:
    """The size of the fourth differences across a wall, over that which white noise of size one has there."""
    rows = np.eye(4)
    mirrored = {0.0: rows[[2, 1]], 0.5: rows[[1, 0]], 1.0: np.stack([rows[0], 0 * rows[0]])}[distance]
    stencils = np.diff(np.concatenate([-mirrored if is_odd else mirrored, rows]), 4, axis=0)
    return _size(values[..., :4] @ stencils.T) / (2 * _size(stencils))


def _inner_roughness(values: np.ndarray) -> float:
    """The same for the fourth differences that reach no wall."""
    return _size(np.diff(values, 4)) / math.sqrt(70)


def _size(values: np.ndarray) -> float:
    return math.sqrt(np.square(values, dtype=float).mean())
