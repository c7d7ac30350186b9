"""Move the flow round one solid to another solid, so that a new design starts near its own flow."""

import numpy as np

from data_tools.geometry.domain import Axis, Domain, Grid
from data_tools.geometry.resampling import filled


def moved_to(frames: np.ndarray, old: np.ndarray, new: np.ndarray, domain: Domain) -> np.ndarray:
    """Frames (time, field, *space) round the solid `old`, fitted to the solid `new`. Both are masks.

    On a grid the flow follows the body: it is rolled along a periodic axis, and stretched along any other, so that
    it stays as it was at the sides. Points that were solid get the nearest values, and those that now are get NaN.
    """
    if np.array_equal(old, new):
        return frames
    other_gaps = np.isnan(frames) & ~old
    frames = filled(frames, domain)
    if isinstance(domain, Grid) and (places := _places_in_old(old, new, domain)):
        frames = _interpolated(frames, places)
    return np.where(new | other_gaps, np.nan, frames).astype(np.float32)


def _places_in_old(old: np.ndarray, new: np.ndarray, grid: Grid) -> list[np.ndarray]:
    """For each axis, where each point comes from. It is empty unless that brings the solids closer."""
    bodies = _unshared(old, new), _unshared(new, old)
    if not (bodies[0].any() and bodies[1].any()):
        return []
    places = []
    for number, axis in enumerate(grid.axes):
        before, after = (np.moveaxis(body, number, 0).reshape(axis.size, -1).sum(1) for body in bodies)
        places.append(_along(axis, before, after))
    is_closer = ((_interpolated(old.astype(float), places) >= 0.5) != new).sum() < (old != new).sum()
    return places if is_closer else []


def _unshared(solid: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The bodies of a solid that the other does not have too, as it has the walls of a channel."""
    from scipy.ndimage import label

    own, theirs = label(solid)[0], label(other)[0]
    differing = np.unique(own[solid & ~other])
    within_larger = np.unique(own[solid & np.isin(theirs, np.unique(theirs[other & ~solid]))])
    return np.isin(own, np.union1d(differing, within_larger))


def _along(axis: Axis, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Where each point of an axis comes from, by the count of the bodies' points at each, `before` and `after`."""
    points = np.arange(axis.size)
    if axis.periodic:
        overlaps = np.fft.irfft(np.fft.rfft(after) * np.fft.rfft(before).conj(), axis.size)
        return (points - overlaps.round().argmax()) % axis.size
    old, new = (np.flatnonzero(counts)[[0, -1]] + [-0.5, 0.5] for counts in (before, after))
    is_inner = (np.minimum(old, new) > 0) & (np.maximum(old, new) < axis.size - 1)
    # The flow beside the body goes with it unstretched: for the body's width, or halfway to the side.
    room = np.array([min(old[0], new[0]), axis.size - 1 - max(old[1], new[1])])
    beside = np.minimum(room / 2, np.ptp(new)) * [-1, 1]
    old, new = (np.sort([0, *ends[is_inner], *(ends + beside)[is_inner], axis.size - 1]) for ends in (old, new))
    return np.interp(points, new, old)


def _interpolated(values: np.ndarray, places: list[np.ndarray]) -> np.ndarray:
    """Values (…, *space) at some places between their points, along each axis in turn."""
    for number, place in enumerate(places, -len(places)):
        share = (place % 1).reshape(-1, *[1] * (-number - 1))
        below, above = (values.take(index.astype(int), number) for index in (np.floor(place), np.ceil(place)))
        values = below + share * (above - below)
    return values
