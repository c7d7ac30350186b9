"""Join the centres of a mesh's cells into a mesh of their own, which has the same holes and bays."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from data_tools.geometry.holes import sparing_every_point
from data_tools.geometry.mesh import Mesh, delaunay
from data_tools.geometry.simplices import Cells, by_size, triangles_of

_FLAT = 1e-6  # of the extent: the centres of one layer of cells lie in a plane only to within rounding
_AT_ONCE = 2**14  # simplices
_PROBED = (1 / 3, 1 / 2, 2 / 3)  # places along an edge
_ON_FACE = 1e-6  # of a simplex's height


def centres_of(positions: np.ndarray, blocks: Sequence[Cells]) -> np.ndarray:
    """The mean of each cell's points."""
    return np.concatenate([positions[block.points].mean(1) for block in blocks])


def long_axes(positions: np.ndarray) -> np.ndarray:
    """Whether the positions differ along each axis by more than rounding."""
    extents = np.ptp(positions, axis=0)
    return extents > _FLAT * extents.max()


def mesh_of_centres(centres: np.ndarray, blocks: Sequence[Cells], positions: np.ndarray, domain: np.ndarray) -> Mesh:
    """A mesh of the centres of some cells, whose points lie at `positions`, within the simplices of `domain`."""
    from scipy import sparse

    sizes = np.concatenate([np.full(len(block.points), block.points.shape[1]) for block in blocks])
    points = np.concatenate([block.points.ravel() for block in blocks])
    has = sparse.csr_array(
        (np.ones(len(points), bool), points, np.r_[0, np.cumsum(sizes)]), (len(sizes), len(positions))
    )
    places = centres[:, long_axes(centres)]
    if places.shape[1] < 2:
        return Mesh(places)
    spread = np.linalg.svd(places - places.mean(0, dtype=float), compute_uv=False)
    dimension = min(domain.shape[1] - 1, int(np.sum(spread > _FLAT * spread[0])))
    if dimension < 2 and (touching := sparse.triu(has @ has.T, 1).tocoo()).nnz:
        return Mesh(places, np.stack([touching.row, touching.col], axis=1))
    if dimension == 2 < places.shape[1] and len(dual := _around_points(places, has)):
        return Mesh(places, dual)
    joined = delaunay(places.astype(float))
    simplices = joined.simplices
    # Qhull passes over the centres of a very thin boundary layer.
    if dimension == 2 and len(joined.coplanar) and len(dual := _around_points(places, has)):
        return Mesh(places, dual)
    axes = long_axes(positions)
    centres, positions = (points[:, axes].astype(float) for points in (centres, positions))
    if not _is_convex(positions, domain):
        simplices = simplices[~_leaves_domain(centres, simplices, has, positions, domain)]
    return Mesh(places, simplices)


def _is_convex(positions: np.ndarray, simplices: np.ndarray) -> bool:
    """Whether the simplices fill the convex hull of their points."""
    from scipy.spatial import ConvexHull

    dimension = positions.shape[1]
    if simplices.shape[1] != dimension + 1:
        return False
    size = np.abs(np.linalg.det(positions[simplices[:, 1:]] - positions[simplices[:, :1]])).sum() / math.factorial(
        dimension
    )
    return math.isclose(size, ConvexHull(positions).volume, rel_tol=1e-11)


def _around_points(centres: np.ndarray, has: Any) -> np.ndarray:
    """The triangles of a surface's dual: each of its points has a ring of cells, whose centres make a polygon."""
    around = has.T.tocsr()
    around.sum_duplicates()
    triangles = [np.empty((0, 3), int)]
    for _, rings in by_size("polygon", np.diff(around.indptr), around.indices)[0]:
        if rings.shape[1] >= 3:
            rings = np.unique(rings, axis=0)  # one layer of solid cells has each ring on both its sides
            offsets = centres[rings] - centres[rings].mean(1, keepdims=True, dtype=float)
            in_plane = np.linalg.svd(offsets, full_matrices=False).U
            rings = np.take_along_axis(rings, np.arctan2(in_plane[..., 1], in_plane[..., 0]).argsort(1), 1)
            triangles.append(triangles_of(centres, rings).reshape(-1, 3))
    return np.concatenate(triangles)


def _leaves_domain(
    centres: np.ndarray, simplices: np.ndarray, has: Any, positions: np.ndarray, domain: np.ndarray
) -> np.ndarray:
    """Whether each simplex joins cells that do not touch, with its middle or a part of an edge outside the domain."""
    touch = has @ has.T
    touch.sort_indices()
    pairs = list(itertools.combinations(range(simplices.shape[1]), 2))
    all_touch = np.logical_and.reduce([touch[simplices[:, one], simplices[:, other]] for one, other in pairs])
    is_outside = np.zeros(len(simplices), bool)
    if all_touch.all():
        return is_outside
    corners = centres[simplices[~all_touch]]
    on_edges = (part * corners[:, one] + (1 - part) * corners[:, other] for one, other in pairs for part in _PROBED)
    probes = np.concatenate([corners.mean(1), *on_edges])
    is_inside = _lie_within(probes, positions, domain)
    is_outside[~all_touch] = ~is_inside.reshape(-1, len(corners)).all(0)
    return sparing_every_point(simplices, is_outside, np.ptp(centres[simplices], axis=1).max(1))


def _lie_within(probes: np.ndarray, positions: np.ndarray, simplices: np.ndarray) -> np.ndarray:
    """Whether each probe lies within one of the simplices."""
    from scipy.spatial import KDTree

    tree = KDTree(probes)
    is_inside = np.zeros(len(probes), bool)
    for start in range(0, len(simplices), _AT_ONCE):
        corners = positions[simplices[start : start + _AT_ONCE]]
        low, high = corners.min(1), corners.max(1)
        near = tree.query_ball_point((low + high) / 2, (high - low).max(1) * (0.5 + _ON_FACE), p=np.inf)
        counts = np.fromiter(map(len, near), int)
        corners, counts = corners[counts > 0], counts[counts > 0]
        found = np.fromiter(itertools.chain.from_iterable(near), int)
        cells = np.arange(len(corners)).repeat(counts)
        inverses = np.linalg.pinv(corners[:, 1:] - corners[:, :1])
        shares = np.einsum("pd,pde->pe", probes[found] - corners[cells, 0], inverses[cells])
        is_within = (shares.min(1) >= -_ON_FACE) & (shares.sum(1) <= 1 + _ON_FACE)
        is_inside[found[is_within]] = True
    return is_inside
