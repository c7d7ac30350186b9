"""Find the Delaunay simplices of some points that span a hole or a bay of their domain.

Each simplex has an empty ball through its corners. A hole shows as a ball that is much larger than those on the far
side of the same points. Stretched and graded cells have balls of like size on both sides, and so are no holes.
"""

import itertools

import numpy as np

_LEAST_RATIO = 1.7  # of a hole's radius to that of the balls around it. One point that a square grid lacks makes 1.41.
# Random points leave gaps by chance, and wider ones in a plane. The ratio grows with this power of their disorder.
_CHANCE = {2: 5.5, 3: 2.5}
_TIE = 1e-3  # of a squared radius


def spans_hole(positions: np.ndarray, simplices: np.ndarray, neighbours: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Whether each simplex lies outside the domain that the points fill. No point loses all its simplices.

    `neighbours` has the simplex opposite each corner, or −1, and `centres` the centre of each simplex's ball.
    """
    radii = np.linalg.norm(centres - positions[simplices[:, 0]], axis=1)
    own = _far_side_radii(positions, simplices, centres, radii)
    usual = _usual_radii(simplices, own)
    least_hole = _LEAST_RATIO * np.maximum(own, usual)[simplices].max(1)
    is_large = radii > least_hole
    is_outside = np.zeros(len(simplices), bool)
    # A sliver along a convex edge has a large ball too, but no part of it is far from the points.
    is_outside[is_large] = _widest_gaps(positions, simplices[is_large], centres[is_large]) > least_hole[is_large]
    newest = np.flatnonzero(is_outside)
    while newest.size:
        holes, corners = np.nonzero(neighbours[newest] >= 0)
        holes, beside = newest[holes], neighbours[newest[holes], corners]
        # A simplex in a corner of the hole is small, but the centre of its ball lies across the face that they share.
        apart = np.sum((centres[holes] - centres[beside]) ** 2, axis=1)
        leans_in = radii[holes] ** 2 - apart >= (1 - _TIE) * radii[beside] ** 2
        leans_in &= radii[beside] >= (1 - _TIE) * usual[simplices[beside]].min(1)
        newest = np.unique(beside[(leans_in | is_large[beside]) & ~is_outside[beside]])
        is_outside[newest] = True
    return sparing_every_point(simplices, is_outside, radii)


def sparing_every_point(simplices: np.ndarray, is_outside: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`is_outside`, less the smallest simplex of each point that would have none, and so no weight in any mean."""
    is_joined = np.bincount(simplices[~is_outside].ravel(), minlength=simplices.max() + 1) > 0
    outside = np.flatnonzero(is_outside)
    outside = outside[np.argsort(sizes[outside])]
    points, first = np.unique(simplices[outside], return_index=True)
    spared = outside[first[~is_joined[points]] // simplices.shape[1]]
    return is_outside & ~np.isin(np.arange(len(simplices)), spared)


def _far_side_radii(positions: np.ndarray, simplices: np.ndarray, centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """The radius of each point's largest ball among those that face away from its largest, and so from a hole."""
    points = simplices.ravel()
    sizes = radii.repeat(simplices.shape[1])
    offsets = (centres[:, None] - positions[simplices]).reshape(len(points), -1)
    largest = np.zeros(len(positions))
    np.maximum.at(largest, points, sizes)
    is_largest = sizes == largest[points]
    outwards = np.zeros_like(positions)
    outwards[points[is_largest]] = offsets[is_largest]
    faces_away = np.einsum("ij,ij->i", offsets, outwards[points]) < 0
    found = np.full(len(positions), radii.max())
    np.minimum.at(found, points, sizes)  # for a point on the outer edge, which may have no such ball
    np.maximum.at(found, points[faces_away], sizes[faces_away])
    return found


def _usual_radii(simplices: np.ndarray, own: np.ndarray) -> np.ndarray:
    """The mean of the points' `own` radii around each, made larger by as much as they scatter there."""
    from scipy import sparse

    starts = np.arange(0, simplices.size + 1, simplices.shape[1])
    corners = sparse.csr_array((np.ones(simplices.size), simplices.ravel(), starts), (len(simplices), len(own)))
    weights = np.maximum(corners.sum(0), 1) * simplices.shape[1]

    def smoothed(values: np.ndarray, steps: int) -> np.ndarray:
        for _ in range(steps):
            values = corners.T @ (corners @ values) / weights
        return values

    logarithms = np.log(own)
    disorder = smoothed(np.abs(logarithms - smoothed(logarithms, 1)), 8)
    return np.exp(smoothed(logarithms, 4) + _CHANCE[simplices.shape[1] - 1] * disorder)


def _widest_gaps(positions: np.ndarray, simplices: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """How far each simplex reaches from all points: at its middle, at those of its edges, or near its ball's centre."""
    from scipy.spatial import KDTree

    if not len(simplices):
        return np.zeros(0)
    corners = positions[simplices]
    shares = ((centres[:, None] - corners[:, :1]) @ np.linalg.pinv(corners[:, 1:] - corners[:, :1]))[:, 0]
    shares = np.column_stack([1 - shares.sum(1), shares]).clip(0)
    probes = [corners.mean(1), np.einsum("sc,scd->sd", shares / shares.sum(1, keepdims=True), corners)]
    probes += [corners[:, pair].mean(1) for pair in itertools.combinations(range(simplices.shape[1]), 2)]
    return KDTree(positions).query(np.stack(probes))[0].max(0)
