"""Cut cells of any shape into the lines, triangles or tetrahedra that a mesh has."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_SQUARE = [[0, 0], [1, 0], [1, 1], [0, 1]]
_TRIANGLE = [[0, 0], [1, 0], [0, 1]]
_COMPARED = 64  # cells of a higher order, from which the order of their points is learnt


class _Shape(NamedTuple):
    corners: list[list[int]]  # of a cell of unit size
    simplices: list[list[int]]


_SHAPES = {
    "line": _Shape([[0], [1]], [[0, 1]]),
    "triangle": _Shape(_TRIANGLE, [[0, 1, 2]]),
    "quad": _Shape(_SQUARE, [[0, 1, 2], [0, 2, 3]]),
    "tetra": _Shape([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]], [[0, 1, 2, 3]]),
    "pyramid": _Shape([*([*corner, 0] for corner in _SQUARE), [0, 0, 1]], [[0, 1, 2, 4], [0, 2, 3, 4]]),
    "wedge": _Shape([[*corner, z] for z in (0, 1) for corner in _TRIANGLE], [[0, 1, 2, 3], [1, 2, 3, 4], [2, 3, 4, 5]]),
    "hexahedron": _Shape(
        [[*corner, z] for z in (0, 1) for corner in _SQUARE],
        [[0, 1, 2, 6], [0, 2, 3, 6], [0, 3, 7, 6], [0, 7, 4, 6], [0, 4, 5, 6], [0, 5, 1, 6]],
    ),
    "pixel": _Shape([[x, y] for y, x in np.ndindex(2, 2)], [[0, 1, 3], [0, 3, 2]]),
    "voxel": _Shape(
        [[x, y, z] for z, y, x in np.ndindex(2, 2, 2)],
        [[0, 1, 3, 7], [0, 3, 2, 7], [0, 2, 6, 7], [0, 6, 4, 7], [0, 4, 5, 7], [0, 5, 1, 7]],
    ),
}
_DIMENSIONS = {"polyline": 1, "polygon": 2, "strip": 2, "polyhedron": 3}
_DIMENSIONS |= {name: len(shape.corners[0]) for name, shape in _SHAPES.items()}


class Cells(NamedTuple):
    """Consecutive cells of one shape. Those of a higher order have their corners first, and then their other points."""

    shape: str  # one of _SHAPES; or polyline, polygon, strip or polyhedron
    points: np.ndarray  # (cell, point)

    @property
    def dimension(self) -> int:
        """1 for a line, 2 for a surface and 3 for a volume; 0 for anything else, such as a vertex."""
        return _DIMENSIONS.get(self.shape, 0)


def by_size(shape: str, sizes: np.ndarray, points: np.ndarray) -> tuple[list[Cells], np.ndarray]:
    """Sort cells with `sizes` points each, which follow each other in `points`, into a block for each size.

    Also returns the number that each of the sorted cells had.
    """
    starts = np.cumsum(sizes) - sizes
    blocks = [Cells(shape, points[starts[sizes == size, None] + np.arange(size)]) for size in np.unique(sizes)]
    return blocks, np.argsort(sizes, kind="stable")


def simplices_of(positions: np.ndarray, blocks: Sequence[Cells]) -> np.ndarray | None:
    """The cells of the highest dimension, cut into simplices. None if there are none, or if some are polyhedra."""
    dimension = max((block.dimension for block in blocks), default=0)
    highest = [block for block in blocks if block.dimension == dimension]
    if not dimension or any(block.shape == "polyhedron" for block in highest):
        return None
    # Mixed cells may come in very many short blocks, which are cut together and then put back in their order.
    alike: dict[tuple[str, int], list[int]] = {}
    for place, block in enumerate(highest):
        alike.setdefault((block.shape, block.points.shape[1]), []).append(place)
    pieces: dict[int, np.ndarray] = {}
    for (shape, _), places in alike.items():
        parts = [highest[place].points for place in places]
        cut = _cut(positions, shape, np.concatenate(parts).astype(np.int64))
        pieces.update(
            zip(places, np.split(cut, np.cumsum([len(part) for part in parts[:-1]], dtype=int), 1), strict=True)
        )
    return np.concatenate([pieces[place].reshape(-1, dimension + 1) for place in range(len(highest))])


def _cut(positions: np.ndarray, shape: str, cells: np.ndarray) -> np.ndarray:
    """The simplices of cells of one shape and size: (simplex, cell, corner)."""
    size = cells.shape[1]
    if shape == "polygon" or (shape, size) == ("quad", 4):
        return triangles_of(positions, cells)
    if shape in ("polyline", "strip"):
        corners = _DIMENSIONS[shape] + 1
        simplices = np.arange(size - corners + 1)[:, None] + np.arange(corners)
    elif size == len(_SHAPES[shape].corners):
        simplices = np.array(_SHAPES[shape].simplices)
    else:
        simplices = _of_higher_order(_SHAPES[shape], positions[cells[:: max(len(cells) // _COMPARED, 1)]])
    return cells[:, simplices].swapaxes(0, 1)


def triangles_of(positions: np.ndarray, polygons: np.ndarray) -> np.ndarray:
    """Cut polygons (polygon, corner), which may be concave, by clipping their ears: (triangle, polygon, corner)."""
    polygons = polygons.copy()
    triangles = np.empty((max(polygons.shape[1] - 2, 0), len(polygons), 3), np.int64)
    for triangle in triangles[:-1]:
        waiting = np.arange(len(polygons))
        for _ in range(polygons.shape[1]):
            waiting = waiting[~_is_ear(positions[polygons[waiting]])]
            if not waiting.size:
                break
            polygons[waiting] = np.roll(polygons[waiting], -1, axis=1)
        triangle[:] = polygons[:, :3]
        polygons = np.delete(polygons, 1, axis=1)
    if len(triangles):
        triangles[-1] = polygons
    return triangles


def _is_ear(corners: np.ndarray) -> np.ndarray:
    """Whether the first three of each polygon's corners (polygon, corner, axis) turn as it does, and hold no other."""
    corners = corners.astype(float) - corners[:, :1]
    if corners.shape[2] == 3:  # seen along the axis that is nearest to its normal
        normal = np.cross(corners[:, 1:-1], corners[:, 2:]).sum(1)
        corners = np.take_along_axis(corners, (np.abs(normal).argmax(1)[:, None, None] + np.array([1, 2])) % 3, 2)
    places = corners[..., 0] + 1j * corners[..., -1]

    def turn(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (first.conj() * second).imag

    sense = np.sign(turn(places[:, 1:-1], places[:, 2:]).sum(1, keepdims=True))
    tip, last, others = places[:, 1:2], places[:, 2:3], places[:, 3:]
    sides = (turn(tip, others), turn(last - tip, others - tip), turn(others, last))
    holds = np.logical_and.reduce([sense * side >= 0 for side in sides]) & (others != 0) & (others != last)
    return (sense * turn(tip, last) > 0)[:, 0] & ~holds.any(1)


def _of_higher_order(shape: _Shape, cells: np.ndarray) -> np.ndarray:
    """The simplices that join all the points of cells like these, (cell, point, axis).

    Each format orders those points in its own way. So each goes to the nearest place of an even lattice in the cell.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial import Delaunay

    count = len(shape.corners)
    if cells.shape[1] < count:
        raise ValueError(f"a cell has {cells.shape[1]} points, and its shape has {count} corners")
    lattices = (_lattice(shape, order) for order in itertools.count(2))
    weights = next(lattice for lattice in lattices if len(lattice) >= cells.shape[1] - count)
    distances = np.linalg.norm(cells[:, count:, None] - (weights @ cells[:, :count])[:, None], axis=3)
    _, chosen = linear_sum_assignment((distances / distances.max((1, 2), keepdims=True).clip(1e-300)).sum(0))
    places = np.concatenate([shape.corners, weights[chosen] @ shape.corners])
    if places.shape[1] == 1:
        order = np.argsort(places[:, 0])
        return np.stack([order[:-1], order[1:]], axis=1)
    simplices = Delaunay(places).simplices
    return simplices[np.abs(np.linalg.det(places[simplices[:, 1:]] - places[simplices[:, :1]])) > 1e-9]


def _lattice(shape: _Shape, order: int) -> np.ndarray:
    """The places between the corners of a cell whose edges have `order` parts, as weights (place, corner)."""
    picks = [pick for one in shape.simplices for pick in itertools.combinations_with_replacement(one, order)]
    counts = np.unique([np.bincount(pick, minlength=len(shape.corners)) for pick in picks], axis=0)
    return counts[counts.max(1) < order] / order
