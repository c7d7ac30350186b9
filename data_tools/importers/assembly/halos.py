"""Choose one period among the points of a periodic axis whose ends repeat each other."""

import numpy as np


def without_halo(span: range, width: int, coordinates: np.ndarray | None) -> range:
    """The points of `span` that make one period, where its last `width` points are its first ones again.

    The period starts at zero if that lies in the overlap. Otherwise the halo is taken to be as wide at both ends.
    """
    start = width // 2
    if coordinates is not None and width > 1:
        rising = coordinates[list(span[: width + 2])]
        steps = np.diff(rising)
        from_zero = np.flatnonzero((-0.02 * steps <= rising[:-1]) & (rising[:-1] < 0.98 * steps))
        start = int(from_zero[0]) if len(from_zero) else start
    return span[start : start + len(span) - width]


def wrapped_span(coordinates: np.ndarray) -> range | None:
    """One period, in rising order, of an axis whose halo has the coordinates of the points that it copies."""
    period = len(np.unique(coordinates))
    if not 3 <= period < len(coordinates) or not np.array_equal(coordinates[period:], coordinates[:-period]):
        return None
    for indices in (range(len(coordinates)), range(len(coordinates))[::-1]):
        start = int(np.argmin(coordinates[list(indices)]))
        span = indices[start : start + period]
        if len(span) == period and (np.diff(coordinates[list(span)]) > 0).all():
            return span
    return None


def halo_note(name: str, kept: range, size: int) -> str:
    """Say which of an axis's `size` points are left out."""
    ends = {"start": min(kept), "end": size - 1 - max(kept)}
    found = " and ".join(f"{count} point(s) at its {end}" for end, count in ends.items() if count)
    return f"{name} has a halo of {found}, which repeat the other end, and are left out."
