"""Points with no cells are joined around their holes and bays, and a convex cloud stays whole."""

import numpy as np
import pytest

from data_tools.importers.scattered import mesh_of, mesh_on_globe, notes_on
from opmix import Mesh
from tests.support.meshes import lattice

EVEN = np.linspace(0, 1, 11)


def ring(radii, count, span=2 * np.pi):
    """The points, and the area of their polygons."""
    is_closed = span == 2 * np.pi
    radius, angle = lattice(radii, np.linspace(0, span, count, endpoint=not is_closed)).T
    sectors = count - (not is_closed)
    area = sectors / 2 * np.sin(span / sectors) * (radii[-1] ** 2 - radii[0] ** 2)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1), area


def ell(*axes):
    points = lattice(*axes)
    return points[(points[:, :2] < 0.51).any(1)], 0.75


def plate_with_holes():
    """Even points, with a ring of them on the rim of each hole."""
    points, area = lattice(*[np.linspace(0, 1, 31)] * 2), 1
    for centre, radius, count in (((0.3, 0.3), 0.15, 28), ((0.7, 0.65), 0.1, 20)):
        rim = centre + ring([radius], count)[0]
        points = np.concatenate([points[np.linalg.norm(points - centre, axis=1) > radius + 0.02], rim])
        area -= count / 2 * np.sin(2 * np.pi / count) * radius**2
    return points, area


def pipe():
    points, area = ring(np.linspace(0.5, 1, 4), 24)
    return np.concatenate([np.insert(points, 2, z, axis=1) for z in np.linspace(0, 1, 6)]), area


SHAPES = {
    "annulus": ring(np.linspace(0.5, 1, 6), 40),
    "thin annulus": ring(np.linspace(0.5, 1, 3), 24),
    "graded over three decades": ring(np.geomspace(0.01, 10, 40), 36),
    "boundary layer": ring(1 + np.r_[0, np.geomspace(1e-4, 5, 30)], 48),
    "quarter of an annulus": ring(np.linspace(0.5, 1, 8), 16, np.pi / 2),
    "L": ell(EVEN, EVEN),
    "L of stretched cells": ell(np.linspace(0, 1, 41), EVEN),
    "L in 3D": ell(EVEN, EVEN, EVEN[::2]),
    "plate": plate_with_holes(),
    "pipe": pipe(),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_area_is_exact(shape):
    points, area = SHAPES[shape]
    mesh = mesh_of(np.random.default_rng(0).permutation(points), None)
    assert mesh.cell_sizes.sum() == pytest.approx(area, rel=1e-9)
    assert mesh.area_shares().min() > 0 and "holes" in notes_on(mesh)[0]


@pytest.mark.parametrize(("dimension", "count", "radius"), [(2, 2000, 0.25), (3, 2500, 0.35)])
def test_a_hole_among_random_points_is_left_open(dimension, count, radius):
    points = np.random.default_rng(0).random((count, dimension))
    points = points[np.linalg.norm(points - 0.5, axis=1) > radius]
    mesh = mesh_of(points, None)
    assert np.linalg.norm(points[mesh.cells].mean(1) - 0.5, axis=1).min() > 0.85 * radius
    hole = (np.pi * radius**2, 4 / 3 * np.pi * radius**3)[dimension - 2]
    assert mesh.cell_sizes.sum() > Mesh(points).cell_sizes.sum() - hole * 1.2**dimension


def convex_clouds():
    random = np.random.default_rng(0)
    for dimension in (2, 3):
        for count in (5, 12, 40, 150, 700):
            yield random.random((count, dimension))
            yield random.normal(size=(count, dimension))
    yield lattice(EVEN, np.r_[0, np.geomspace(1e-5, 1, 30)])
    yield np.unique(np.concatenate([lattice(EVEN, EVEN), lattice(*[np.linspace(0.3, 0.6, 25)] * 2)]).round(9), axis=0)
    yield np.delete(lattice(EVEN, EVEN), 60, axis=0)  # one station is missing
    yield np.concatenate([ring(np.linspace(0.1, 1, 10), 32)[0], [[0, 0]]])
    yield lattice(EVEN, EVEN) @ [[0.8, 0.6], [-0.6, 0.8]] + 1e3


def test_a_convex_cloud_keeps_all_of_delaunays_cells():
    for points in convex_clouds():
        assert mesh_of(points, None) == Mesh(points)


def test_a_continent_is_a_hole_in_the_globe_and_a_pole_is_none():
    gauss = np.degrees(np.arcsin(np.polynomial.legendre.leggauss(24)[0]))
    north, east = lattice(gauss, np.arange(0, 360, 7.5)).T
    assert len(mesh_on_globe(north, east).cells) == 2 * len(north) - 4
    is_sea = (np.abs(north) > 20) | (np.abs(east - 90) > 30)
    coast = np.radians(np.abs(north)[np.abs(north) > 20].min())
    land = 2 * np.sin(coast) * np.radians(75)
    lost = mesh_on_globe(north, east).cell_sizes.sum() - mesh_on_globe(north[is_sea], east[is_sea]).cell_sizes.sum()
    assert lost == pytest.approx(land, rel=0.02)


@pytest.mark.parametrize("start", [-180, 0])
def test_a_region_across_the_first_meridian_is_in_one_piece(start):
    north, east = lattice(40 + 10 * EVEN, start - 5 + 10 * EVEN).T
    assert mesh_on_globe(north, (east - start) % 360 + start).cell_sizes.sum() == pytest.approx(100)
