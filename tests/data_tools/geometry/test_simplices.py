"""Cells of any shape are cut into simplices that fill them, and their centres are joined within them."""

import itertools

import numpy as np
import pytest
from vtkmodules import vtkCommonDataModel

from data_tools.geometry.renumbering import matching_order
from data_tools.geometry.simplices import Cells
from data_tools.importers.scattered import mesh_at_centres, mesh_of_cells
from opmix import Mesh
from tests.support.meshes import in_3d, lattice, plate, renumbered

POLYGONS = {
    "dart": ([(0, 0), (2, 1), (4, 0), (2, 3)], 4),
    "comb": ([(0, 0), (5, 0), (5, 3), (4, 3), (4, 1), (3, 1), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3)], 11),
    "with a hanging node": ([(0, 0), (1, 0), (2, 0), (2, 2), (0, 2)], 4),
}


@pytest.mark.parametrize("name", POLYGONS)
def test_a_polygon_is_filled_from_any_corner_and_in_any_plane(name):
    corners, area = POLYGONS[name]
    flat = np.array(corners, float)
    tilted = in_3d(flat) @ np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3))).Q
    for points, start, sense in itertools.product((flat, tilted), range(len(flat)), (1, -1)):
        cell = np.roll(np.arange(len(flat)), start)[None, ::sense]
        mesh = mesh_of_cells(points, [Cells("quad" if len(flat) == 4 else "polygon", cell)])
        assert mesh.cell_sizes.sum() == pytest.approx(area)


@pytest.mark.parametrize(
    ("kind", "shape", "corners", "size"),
    [
        ("CubicLine", "line", 2, 2),
        ("QuadraticTriangle", "triangle", 3, 1 / 2),
        ("BiQuadraticTriangle", "triangle", 3, 1 / 2),
        ("QuadraticQuad", "quad", 4, 1),
        ("BiQuadraticQuad", "quad", 4, 1),
        ("QuadraticTetra", "tetra", 4, 1 / 6),
        ("QuadraticWedge", "wedge", 6, 1 / 2),
        ("QuadraticPyramid", "pyramid", 5, 1 / 3),
        ("QuadraticHexahedron", "hexahedron", 8, 1),
        ("TriQuadraticHexahedron", "hexahedron", 8, 1),
    ],
)
def test_a_cell_of_a_higher_order_joins_all_its_points_in_any_order(kind, shape, corners, size):
    points = np.reshape(getattr(vtkCommonDataModel, f"vtk{kind}")().GetParametricCoords(), (-1, 3))
    if shape == "pyramid":  # whose parameters fill a cube
        points[:, :2] *= 1 - points[:, 2:]
    order = np.r_[:corners, np.random.default_rng(0).permutation(np.arange(corners, len(points)))]
    mesh = mesh_of_cells(points, [Cells(shape, order[None])])
    assert mesh.cell_sizes.sum() == pytest.approx(size) and mesh.area_shares().min() > 0


def centres_mesh(points, shape, cells):
    return mesh_at_centres(points, [Cells(shape, cells)], [Cells(shape, cells)], None)


def extruded(points, quads, layers):
    stacked = np.concatenate([np.insert(points, 2, z, axis=1) for z in range(layers + 1)])
    return stacked, np.concatenate([np.hstack([quads, quads + len(points)]) + z * len(points) for z in range(layers)])


def test_centres_are_joined_around_a_hole():
    points, quads = plate(np.random.default_rng(0))
    exact = 5 * 5 - 3 * 3 + 4 / 2  # between the centres, less the hole, whose four corners are cut
    tilted = in_3d(points) @ np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3))).Q
    assert centres_mesh(points, "quad", quads).cell_sizes.sum() == pytest.approx(exact)
    assert centres_mesh(tilted, "quad", quads).cell_sizes.sum() == pytest.approx(exact)
    for layers, depth in ((1, 1), (3, 2)):
        solid, bricks = extruded(points, quads, layers)
        assert centres_mesh(solid, "hexahedron", bricks).cell_sizes.sum() == pytest.approx(exact * depth)


def test_the_centres_of_a_convex_mesh_keep_all_of_delaunays_cells():
    for points in (np.random.default_rng(0).random((80, 3)), lattice(np.arange(9.0), np.geomspace(1e-4, 1, 12))):
        cells = Mesh(points).cells
        shape = "triangle" if points.shape[1] == 2 else "tetra"
        assert centres_mesh(points, shape, cells) == Mesh(points[cells].mean(1))


def test_no_centre_of_a_thin_boundary_layer_is_lost():
    radius, angle = lattice(1 + np.r_[0, np.geomspace(1e-9, 50, 40)], np.arange(32) * np.pi / 16).T
    ring, place = lattice(np.arange(40), np.arange(32)).T
    quads = 32 * (ring[:, None] + [0, 1, 1, 0]) + (place[:, None] + [0, 0, 1, 1]) % 32
    mesh = centres_mesh(np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1), "quad", quads)
    squares = np.sum(mesh.positions**2, axis=1)
    assert mesh.cell_sizes.sum() == pytest.approx(16 * np.sin(np.pi / 16) * np.ptp(squares))
    assert len(np.unique(mesh.cells)) == len(quads)


def test_points_that_coincide_are_matched_by_their_cells():
    points, quads = plate()
    apart, cells = points[quads].reshape(-1, 2), np.arange(quads.size).reshape(-1, 4)
    order = np.random.default_rng(0).permutation(len(apart))
    found = matching_order(apart[order], apart, [np.argsort(order)[cells][::-1]], [cells])
    assert (order[found] == np.arange(len(apart))).all()
    moved, moved_cells = renumbered(points + 1e-3 * np.sin(points), quads, np.random.default_rng(0))
    assert matching_order(moved, points, [moved_cells], [quads]) is None
