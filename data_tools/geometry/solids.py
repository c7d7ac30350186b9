"""Solids: the points of a domain that hold no fluid. Fields are NaN there, and an input is the signed distance."""

import hashlib
import itertools
import threading
from collections.abc import Sequence
from typing import Any

import cachetools
import numpy as np
from numpy.typing import ArrayLike

from data_tools.errors import OpmixError
from data_tools.geometry.domain import Axis, Domain, Grid, Sphere
from data_tools.geometry.mesh import Mesh

SOLID_DISTANCE = "solid_distance"  # the name of that input
LEAST_FRACTION = 0.5  # of a cell, from which on it is solid
_LEAST_COHESION = 0.3  # scattered points have 0, pairs in a plane 1/4, a thin plate 1/2, and a large body 1
_CACHED_BYTES = 2**27


def solid_distance(solid: ArrayLike, domain: Domain) -> np.ndarray:
    """The signed distance from each point to the surface of a solid, which is negative inside it.

    The surface lies halfway between each solid point and its neighbours that are not solid. The distance goes round
    periodic axes. With no solid, it is the domain's diagonal everywhere.

    Args:
        solid: In the domain's shape: a mask, or the solid's fraction of each cell. From one half on, a point is solid.
        domain: The `Grid`, `Sphere` or `Mesh` of those points.

    Returns:
        In the same shape, in float32, and in the domain's units of length; on the sphere, in radians.

    Raises:
        OpmixError: The mask does not fit the domain, has a negative value, or leaves no point outside the solid.
    """
    is_solid = solid_points(solid)
    if not domain.shape or is_solid.shape != domain.shape:
        raise OpmixError(f"The solid has shape {is_solid.shape}, which does not lie on the {domain}.")
    if is_solid.all():
        raise OpmixError("The solid fills the whole domain. Its mask must be true, or 1, only inside it.")
    return _signed_distance(is_solid, domain).copy()


def solid_points(solid: ArrayLike) -> np.ndarray:
    """Which points a mask or a fraction marks as solid. NaN marks none."""
    values = np.asarray(solid)
    if values.dtype.kind not in "fiub":
        raise OpmixError(f"The solid holds {values.dtype} values, and must be a mask or a fraction.")
    if (values < -0.01).any():  # a solver's fraction may undershoot a little
        raise OpmixError("The solid has negative values, so it is no mask or fraction. Of a distance d, give d < 0.")
    return values >= LEAST_FRACTION


def without_distance(names: Sequence[str]) -> tuple[str, ...]:
    """The names of some static inputs, but for the solid's distance."""
    return tuple(name for name in names if name != SOLID_DISTANCE)


def inside_solid(static: Any, names: Sequence[str]) -> np.ndarray | bool:
    """Which points are solid, by the static inputs (field, *space) of these names; False if they have no distance."""
    return SOLID_DISTANCE in names and np.asarray(static[names.index(SOLID_DISTANCE)]) < 0


def forms_bodies(is_marked: np.ndarray, domain: Domain) -> bool:
    """Whether the marked points cling together as those of a solid do, and are not scattered like dead pixels."""
    if is_marked.all() or not is_marked.any():
        return False
    ends = [is_marked.ravel()[points] for points in _neighbours(domain)]
    beside_another = 2 * (ends[0] & ends[1]).sum() / max(ends[0].sum() + ends[1].sum(), 1)
    by_chance = is_marked.mean()
    return bool((beside_another - by_chance) / (1 - by_chance) >= _LEAST_COHESION)


def diagonal(domain: Domain) -> float:
    """A distance that no two points of a domain exceed."""
    if isinstance(domain, Grid):
        return float(np.linalg.norm([max(axis.length, np.ptp(axis.points())) for axis in domain.axes]))
    return np.pi if isinstance(domain, Sphere) else float(np.linalg.norm(np.ptp(domain.positions, axis=0)))


def faces_along(axis: Axis) -> np.ndarray:
    """The position halfway from each point to the next. Only a periodic axis has one after its last point."""
    points = axis.points()
    points = np.append(points, points[0] + axis.length) if axis.periodic else points
    return (points[:-1] + points[1:]) / 2


def _key(is_solid: np.ndarray, domain: Domain) -> tuple[bytes, Domain]:
    return hashlib.sha256(np.packbits(is_solid).tobytes()).digest(), domain


@cachetools.cached(cachetools.LRUCache(_CACHED_BYTES, lambda values: values.nbytes + 1024), _key, threading.Lock())
def _signed_distance(is_solid: np.ndarray, domain: Domain) -> np.ndarray:
    """Cached, since many trajectories share a solid, and each is read many times."""
    from scipy.spatial import KDTree

    flat = is_solid.ravel()
    first, second = _neighbours(domain)
    crosses = flat[first] != flat[second]
    distances = np.full(flat.shape, diagonal(domain))
    if crosses.any():
        positions, periods = _positions(domain)
        start = positions[first[crosses]]
        step = positions[second[crosses]] - start
        surface = start + np.where((periods > 0) & (step < 0), step + periods, step) / 2
        if isinstance(domain, Sphere):
            surface /= np.linalg.norm(surface, axis=1, keepdims=True)
        tree = KDTree(surface, 64, compact_nodes=False, boxsize=periods if periods.any() else None)
        distances = tree.query(positions)[0]
        distances = 2 * np.arcsin(np.minimum(distances / 2, 1)) if isinstance(domain, Sphere) else distances
    # Never zero, or the sign would be lost where points coincide.
    distances = np.maximum(distances, 1e-9 * diagonal(domain))
    return np.where(flat, -distances, distances).astype(np.float32).reshape(is_solid.shape)


def _positions(domain: Domain) -> tuple[np.ndarray, np.ndarray]:
    """The points (point, dimension), and each dimension's period or else 0. A grid's first point is at zero."""
    if isinstance(domain, Mesh):
        return domain.positions, np.zeros(1)
    if isinstance(domain, Sphere):
        down, east = np.meshgrid(domain.colatitudes(), domain.longitudes(), indexing="ij")
        vectors = np.sin(down) * np.cos(east), np.sin(down) * np.sin(east), np.cos(down)
        return np.stack(vectors, -1).reshape(-1, 3), np.zeros(1)
    if short := [axis.name for axis in domain.axes if axis.periodic and np.ptp(axis.points()) >= axis.length]:
        raise OpmixError(f"The nodes of the periodic axis {short[0]} must span less than its length.")
    points = np.stack(domain.points(), -1).reshape(-1, len(domain.axes))
    return points - points[0], np.array([axis.length * axis.periodic for axis in domain.axes])


def _neighbours(domain: Domain) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the two points of each pair of neighbours. On a grid, the second is the next along its axis."""
    if isinstance(domain, Mesh):
        pairs = list(itertools.combinations(domain.cells.T, 2))
    else:
        wraps = [axis.periodic for axis in domain.axes] if isinstance(domain, Grid) else [False, True]
        numbers = np.arange(np.prod(domain.shape), dtype=np.int32).reshape(domain.shape)
        pairs = []
        for place, is_periodic in enumerate(wraps):
            lines = np.moveaxis(numbers, place, 0)
            pairs.append((lines, np.roll(lines, -1, 0)) if is_periodic else (lines[:-1], lines[1:]))
    first, second = (np.concatenate([points.ravel() for points in ends]) for ends in zip(*pairs, strict=True))
    return first, second
