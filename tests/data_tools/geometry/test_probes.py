"""Probes, on fields that are known functions of their coordinates."""

import numpy as np
import pytest

from data_tools.errors import OpmixError
from data_tools.geometry.domain import Axis, Grid, Sphere
from data_tools.geometry.mesh import Mesh
from data_tools.geometry.probes import Probes, parsed_probes
from data_tools.importers.scattered import mesh_on_globe

PLANE = Grid((Axis("y", 5, 4.0, "open", nodes=(0, 0.5, 1.5, 3, 4)), Axis("x", 16, 8.0, "open")))


def at(domain, point, values):
    return Probes({"a": point}, domain).at(values[None])[0, 0]


def test_a_point_is_x_and_y_however_the_arrays_lie():
    y, x = PLANE.points()
    assert at(PLANE, [6.1, 2.2], 3 * x - y + x * y) == pytest.approx(3 * 6.1 - 2.2 + 6.1 * 2.2)
    mesh = Mesh(np.stack([x.ravel(), y.ravel()], 1))
    assert at(mesh, [6.1, 2.2], (3 * x - y).ravel()) == pytest.approx(3 * 6.1 - 2.2)


def test_periodic_axes_and_longitudes_wrap():
    circle = Grid((Axis("x", 128, 2 * np.pi),))
    assert at(circle, [6.27], np.sin(circle.points()[0])) == pytest.approx(np.sin(6.27), abs=1e-4)
    sphere = Sphere(32, 64)
    polar, east = np.meshgrid(sphere.colatitudes(), sphere.longitudes(), indexing="ij")
    values, expected = np.cos(polar) + np.sin(east), np.sin(np.radians(40)) + np.sin(np.radians(-2))
    assert at(sphere, [40, -2], values) == pytest.approx(expected, abs=2e-3)
    globe = mesh_on_globe(90 - np.degrees(polar.ravel()), np.degrees(east.ravel()))
    assert at(globe, [40, -2], values.ravel()) == pytest.approx(expected, abs=3e-3)


def test_a_point_in_a_solid_has_no_value_and_one_beside_it_has():
    _, x = PLANE.points()
    values = np.where(x < 4, np.nan, x)
    assert np.isnan(at(PLANE, [3.9, 2], values)) and at(PLANE, [4.1, 2], values) == pytest.approx(4.25)


@pytest.mark.parametrize(
    ("domain", "point", "cause"),
    [
        (PLANE, [2, 6], "outside"),
        (PLANE, [2], r"have \(x, y\)"),
        (Sphere(8, 16), [120, 40], "outside"),
        (Mesh([[0, 0], [1, 0], [0, 1]]), [0.6, 0.6], "outside"),
    ],
)
def test_a_point_that_is_not_in_the_domain_is_refused(domain, point, cause):
    with pytest.raises(OpmixError, match=cause):
        Probes({"a": point}, domain)


@pytest.mark.parametrize("texts", [["wake"], ["=1"], ["a=1,b"], ["a=nan"], ["a=1", "a=2"]])
def test_a_malformed_option_is_refused(texts):
    with pytest.raises(OpmixError, match="--probe"):
        parsed_probes(texts)
