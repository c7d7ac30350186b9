"""Carry values from the points of one domain to those of another."""

import numpy as np

from data_tools.geometry.domain import Domain, Grid, Sphere


def positions_of(domain: Domain) -> np.ndarray:
    """Where a domain's points lie, as (point, dimension). Those of a sphere are unit vectors."""
    if isinstance(domain, Grid):
        return np.stack(domain.points(), -1).reshape(-1, len(domain.axes))
    if isinstance(domain, Sphere):
        down, east = np.meshgrid(domain.colatitudes(), domain.longitudes(), indexing="ij")
        return np.stack([np.sin(down) * np.cos(east), np.sin(down) * np.sin(east), np.cos(down)], -1).reshape(-1, 3)
    return domain.positions


def resampled(values: np.ndarray, source: Domain, target: Domain) -> np.ndarray:
    """Values (…, *space) on another domain: the mean of those that are nearest to each point, or else the nearest."""
    from scipy.spatial import KDTree

    if source == target:
        return values
    old, new = positions_of(source), positions_of(target)
    rows = values.reshape(-1, len(old))
    owners = KDTree(new).query(old)[1]
    counts = np.bincount(owners, minlength=len(new))
    sums = np.array([np.bincount(owners, row, len(new)) for row in rows]).reshape(len(rows), len(new))
    found = sums / np.maximum(counts, 1)
    found[:, counts == 0] = rows[:, KDTree(old).query(new[counts == 0])[1]]
    return found.astype(np.float32).reshape(*values.shape[: values.ndim - len(source.shape)], *target.shape)


def filled(values: np.ndarray, domain: Domain) -> np.ndarray:
    """Values (…, *space) in which each NaN has the nearest value. An array with no value at all stays as it is."""
    from scipy.spatial import KDTree

    if not (domain.shape and np.isnan(values).any()):
        return values
    positions = positions_of(domain)
    rows = values.reshape(-1, len(positions)).copy()
    nearest: dict[bytes, np.ndarray] = {}  # most rows have the same gaps
    for row in rows:
        if (is_gap := np.isnan(row)).any() and not is_gap.all():
            if (key := np.packbits(is_gap).tobytes()) not in nearest:
                nearest[key] = np.flatnonzero(~is_gap)[KDTree(positions[~is_gap]).query(positions[is_gap])[1]]
            row[is_gap] = row[nearest[key]]
    return rows.reshape(values.shape)
