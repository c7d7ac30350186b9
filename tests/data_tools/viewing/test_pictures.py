"""Which way up a grid is drawn."""

import numpy as np
import pytest

from data_tools.geometry.domain import Axis, Grid
from data_tools.viewing.pictures import as_pixels


@pytest.mark.parametrize("order", ["xy", "yx"])
def test_x_runs_to_the_right_and_y_upwards(order):
    grid = Grid(tuple(Axis(name, {"x": 8, "y": 4}[name]) for name in order))
    points = dict(zip(order, grid.points(), strict=True))
    assert (np.diff(as_pixels(points["x"], grid), axis=1) > 0).all()
    assert (np.diff(as_pixels(points["y"], grid), axis=0) < 0).all()
