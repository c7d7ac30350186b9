"""Match two numberings of the same points, as when a solver restarts with another partition."""

from collections.abc import Sequence

import numpy as np

_ROUNDING = 1e-6  # of the extent
_SAME_PLACE = 0.02  # of the distance to the next point


def matching_order(
    given: np.ndarray,
    wanted: np.ndarray,
    given_cells: Sequence[np.ndarray] = (),
    wanted_cells: Sequence[np.ndarray] = (),
) -> np.ndarray | None:
    """The order that makes the positions `given` into those `wanted`; None if they are not the same points.

    Points that coincide, as on the two sides of a crack, are told apart by their cells: blocks of (cell, point).
    """
    rounding = _ROUNDING * np.ptp(wanted, axis=0).max()
    if given.shape != wanted.shape or np.abs(given.mean(0, dtype=float) - wanted.mean(0, dtype=float)).max() > rounding:
        return None
    if np.array_equal(given, wanted) and all(map(np.array_equal, given_cells, wanted_cells)):
        return np.arange(len(given))
    order = _nearest(given, wanted, rounding)
    if order is None and given_cells:
        order = _nearest(_drawn_in(given, given_cells), _drawn_in(wanted, wanted_cells), rounding)
    return order


def _nearest(given: np.ndarray, wanted: np.ndarray, rounding: float) -> np.ndarray | None:
    from scipy.spatial import KDTree

    distances, nearest = KDTree(given).query(wanted, k=2)
    is_clear = (distances[:, 0] <= rounding) & (distances[:, 0] < _SAME_PLACE * distances[:, 1])
    return nearest[:, 0] if is_clear.all() and np.bincount(nearest[:, 0]).max() == 1 else None


def _drawn_in(positions: np.ndarray, blocks: Sequence[np.ndarray]) -> np.ndarray:
    """Each point, moved a part of the way to the centres of its cells."""
    pulls = np.zeros(positions.shape)
    counts = np.zeros(len(positions))
    for cells in blocks:
        np.add.at(pulls, cells, positions[cells].mean(1, keepdims=True, dtype=float) - positions[cells])
        np.add.at(counts, cells, 1)
    return positions + pulls / (4 * counts.clip(1)[:, None])
