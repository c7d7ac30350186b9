"""Make a mesh, or a grid, of the points and cells that a file holds."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cachetools
import numpy as np
from xxhash import xxh3_128_digest

from data_tools.errors import OpmixError
from data_tools.geometry.centres import centres_of, long_axes, mesh_of_centres
from data_tools.geometry.holes import spans_hole
from data_tools.geometry.mesh import Mesh, delaunay
from data_tools.geometry.simplices import Cells, simplices_of
from data_tools.importers.containers.archive import Archive

POSITIONS = ("points", "positions", "pos", "coords", "coordinates", "vertices", "nodes", "mesh_pos")
CELLS = ("cells", "triangles", "elements", "faces")
_SURFACE_CELLS = {4: "quad", 6: "triangle", 8: "quad", 9: "quad"}  # by their number of points, if they are no simplices
_SOLID_CELLS = {8: "hexahedron", 10: "tetra", 20: "hexahedron", 27: "hexahedron"}
_MOST_POINTS = 27  # of a cell
_ROUNDING = 1e-6  # of the extent of some points
_WIDE_GAP = 30  # degrees of longitude with no point, which show that the points do not go round the globe


class _WithHoles(Mesh):
    """A mesh of points that came without cells, and that seem to surround a hole or a bay."""

    share_left_out = 0.0  # of their convex hull


def notes_on(mesh: Mesh) -> list[str]:
    """What a user should know of how a file's points were joined."""
    notes = []
    if isinstance(mesh, _WithHoles):
        share = f"{100 * mesh.share_left_out:.2g}% of their convex hull"
        notes.append(f"The points have no cells, and are joined around the holes and bays that they show: {share}.")
    if lone := np.count_nonzero(mesh.area_shares() == 0):
        notes.append(f"{lone} point(s) lie in no cell, and so have no weight in a loss or a metric.")
    return notes


def _content(*parts: np.ndarray | Sequence[Cells] | None) -> tuple[object, ...]:
    """A key for some arrays, or blocks of cells, by all that they hold."""
    key: list[object] = []
    for part in parts:
        if isinstance(part, np.ndarray):
            key.append((part.shape, xxh3_128_digest(part.tobytes())))
        else:
            key.append(None if part is None else tuple((block.shape, _content(block.points)) for block in part))
    return tuple(key)


@cachetools.cached(cachetools.LRUCache(2), key=_content)  # a series has a file for each frame, and one mesh
def mesh_of(positions: np.ndarray, cells: np.ndarray | None) -> Mesh:
    """A mesh of positions (point, axis) and simplices (cell, corner); by default Delaunay's, but not across holes.

    Coordinates that are the same for all points, such as the z of a plane mesh, are left out.
    """
    positions = positions[:, np.ptp(positions, axis=0) != 0].astype(float)
    if cells is not None or positions.shape[1] not in (2, 3) or not np.isfinite(positions).all():
        return Mesh(positions, cells)
    joined = delaunay(positions)
    # Qhull lifts the points onto a paraboloid, where each simplex's plane has a slope that tells its ball's centre.
    centres = joined.equations[:, :-2] / (-2 * joined.paraboloid_scale * joined.equations[:, -2:-1].clip(max=-1e-15))
    return _around_holes(positions, joined.simplices, joined.neighbors, centres)


def _around_holes(positions: np.ndarray, simplices: np.ndarray, neighbours: np.ndarray, centres: np.ndarray) -> Mesh:
    """The mesh of a Delaunay triangulation, without the simplices that span a hole."""
    is_outside = spans_hole(positions, simplices, neighbours, centres)
    if not is_outside.any():
        return Mesh(positions, simplices)
    mesh = _WithHoles(positions, simplices[~is_outside])
    left_out = Mesh(positions, simplices[is_outside]).cell_sizes.sum()
    mesh.share_left_out = left_out / (left_out + mesh.cell_sizes.sum())
    return mesh


@cachetools.cached(cachetools.LRUCache(2), key=_content)
def mesh_of_cells(positions: np.ndarray, blocks: Sequence[Cells]) -> Mesh:
    """A mesh of the points of cells of any shape."""
    return mesh_of(positions, simplices_of(positions, blocks))


@cachetools.cached(cachetools.LRUCache(2), key=_content)
def mesh_at_centres(
    positions: np.ndarray, blocks: Sequence[Cells], parts: Sequence[Cells], centres: np.ndarray | None
) -> Mesh:
    """A mesh for values on `parts`, which are the cells in `blocks` or their edges. `centres` are theirs, if known."""
    centres = centres_of(positions, parts) if centres is None else centres
    if (domain := simplices_of(positions, blocks)) is None:
        return mesh_of(centres[:, long_axes(centres)], None)
    return mesh_of_centres(centres, parts, positions, domain)


def mesh_of_arrays(path: Path, archive: Archive, size: int) -> Mesh:
    """The mesh of `size` points that an archive holds under the usual names, such as x and y, or points."""
    arrays = {name.rpartition("/")[2].lower(): array for name, array in archive.arrays.items()}
    columns = [arrays[axis].numbers() for axis in "xyz" if axis in arrays and arrays[axis].long_axes == (size,)]
    tables = [arrays[name].whole() for name in POSITIONS if name in arrays and arrays[name].ndim == 2]
    tables = [table if len(table) == size else table.T for table in tables if size in table.shape]
    if not tables and not columns:
        raise OpmixError(f"{path} does not say where its {size} points lie. It needs the arrays x and y, or points.")
    positions = tables[0] if tables else np.stack(columns, axis=1)
    name = next((name for name in CELLS if name in arrays and arrays[name].ndim == 2), None)
    if name is None:
        return mesh_of(positions, None)
    cells = arrays[name].whole().astype(int)
    if cells.min() == 1 and cells.max() == size:  # counted as MATLAB does
        cells = cells - 1
    if len(cells) in (2, 3, 4, 6, 8) and cells.shape[1] > _MOST_POINTS:
        cells = cells.T
    is_surface = name in ("faces", "triangles") or np.count_nonzero(np.ptp(positions, axis=0)) == 2
    shape = (_SURFACE_CELLS if is_surface else _SOLID_CELLS).get(cells.shape[1])
    if shape is None or cells.min() < 0 or cells.max() >= size:
        return mesh_of(positions, cells)
    return mesh_of_cells(positions, [Cells(shape, cells)])


def mesh_on_globe(latitudes: np.ndarray, longitudes: np.ndarray) -> Mesh:
    """A mesh of points given in degrees.

    It lies on the unit sphere if they surround its centre, and else on the map of longitude and latitude.
    """
    from scipy.spatial import ConvexHull

    points = on_unit_sphere(latitudes, longitudes)
    hull = ConvexHull(points, qhull_options="QJ")
    if (hull.equations[:, -1] < -0.5).all():
        return _around_holes(points, hull.simplices, hull.neighbors, -hull.equations[:, -1:] * hull.equations[:, :-1])
    return mesh_of(np.stack([in_one_row(longitudes), latitudes], axis=1), None)


def on_unit_sphere(latitudes: np.ndarray, longitudes: np.ndarray) -> np.ndarray:
    """The positions (point, axis) of points given in degrees."""
    north = np.radians(latitudes.astype(float))
    east = np.radians(longitudes.astype(float))
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], axis=1)


def in_one_row(longitudes: np.ndarray) -> np.ndarray:
    """The longitudes of a region, with its halves joined if it lies across the meridian at which they start."""
    rising = np.unique(longitudes)
    gaps = np.diff(rising, append=rising[0] + 360)
    if gaps.max() < 2 * gaps[-1] or gaps.max() < _WIDE_GAP:
        return longitudes
    return np.where(longitudes > rising[gaps.argmax()], longitudes - 360, longitudes)


class Lattice(NamedTuple):
    """Points that fill a rectangular grid."""

    coordinates: dict[str, np.ndarray]  # rising, along each axis on which the points differ
    numbers: np.ndarray  # of the point at each place of the grid


def lattice_of(positions: np.ndarray, names: Sequence[str] = "xyz") -> Lattice | None:
    """The grid that the positions (point, axis) fill, in any order and to within rounding; None if they fill none."""
    rounding = _ROUNDING * np.ptp(positions, axis=0).max()
    coordinates = {}
    indices = []
    for name, values in zip(names, positions.T, strict=False):
        levels = np.unique(values)
        levels = levels[np.diff(levels, prepend=-np.inf) > rounding]
        if len(levels) > 1:
            coordinates[name] = levels
            indices.append(np.searchsorted(levels, values, side="right") - 1)
    shape = tuple(map(len, coordinates.values()))
    if not shape or math.prod(shape) != len(positions):
        return None
    numbers = np.full(shape, -1)
    numbers[tuple(indices)] = np.arange(len(positions))
    return Lattice(coordinates, numbers) if numbers.min() >= 0 else None
