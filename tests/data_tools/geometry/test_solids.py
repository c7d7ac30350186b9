import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from data_tools.geometry.solids import forms_bodies
from opmix import Axis, Grid, Mesh, OpmixError, Sphere, solid_distance

UNEVEN = Axis("y", 30, 2.0, "wall", nodes=tuple(1 - np.cos(np.linspace(0.2, 2.9, 30))))


def test_in_one_dimension_the_distance_is_to_the_faces_and_goes_round():
    mask = [1, 1, 0, 0, 0, 0, 0, 0]
    assert_allclose(solid_distance(mask, Grid([Axis("x", 8, 16.0)])), [-1, -1, 1, 3, 5, 5, 3, 1])
    assert_allclose(solid_distance(mask, Grid([Axis("x", 8, 16.0, "wall")])), [-3, -1, 1, 3, 5, 7, 9, 11])
    uneven = Grid([Axis("x", 4, 10.0, nodes=(1, 2, 4, 9))])
    assert_allclose(solid_distance([0, 0, 0.2, 0.7], uneven), [1, 2, 2.5, -1])


@pytest.mark.parametrize("count", [2, 3])
def test_the_distance_to_a_ball_across_a_period_is_right_to_half_a_cell(count):
    grid = Grid([Axis("x", 40, 3.0, origin=-1), UNEVEN, Axis("z", 12, 1.6, "inflow:outflow")][:count])
    x, *others = grid.points()
    exact = np.sqrt(((x - 1.9 + 1.5) % 3 - 1.5) ** 2 + sum((one - 0.9) ** 2 for one in others)) - 0.55
    found = solid_distance(exact < 0, grid)
    assert_array_equal(found < 0, exact < 0)
    assert abs(found - exact).max() <= max(np.diff(axis.points()).max() for axis in grid.axes) / 2


def test_on_a_mesh_and_on_the_sphere():
    points = np.stack(Grid([Axis(name, 20, boundary="open") for name in "xy"]).points(), -1).reshape(-1, 2)
    exact = np.linalg.norm(points - 0.4, axis=1) - 0.2
    assert_allclose(solid_distance(exact < 0, Mesh(points)), exact, atol=0.036)
    sphere = Sphere(12, 24, "cell-centred")
    exact = np.broadcast_to(sphere.colatitudes()[:, None] - np.pi / 4, sphere.shape)
    assert_allclose(solid_distance(exact < 0, sphere), exact, atol=1e-6)


def test_with_no_solid_all_points_are_as_far_as_can_be():
    assert_allclose(solid_distance(np.zeros((4, 4)), Grid([Axis("x", 4, 3.0), Axis("y", 4, 4.0)])), 5)


@pytest.mark.parametrize(("mask", "said"), [([0, 1], "shape"), ([1, 1, 1], "whole domain"), ([-1, 0, 1], "d < 0")])
def test_what_is_no_mask_is_refused(mask, said):
    with pytest.raises(OpmixError, match=said):
        solid_distance(mask, Grid([Axis("x", 3)]))


def test_a_thin_plate_is_a_body_and_dead_pixels_are_none():
    grid = Grid([Axis("x", 40), Axis("y", 40)])
    plate = np.zeros(grid.shape, bool)
    plate[10:18, 7] = True
    assert forms_bodies(plate, grid)
    assert not any(forms_bodies(np.random.default_rng(0).random(grid.shape) < p, grid) for p in (0.002, 0.1, 0.6))
