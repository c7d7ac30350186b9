"""Meshes whose areas are known, and values that are a known function of their place."""

import itertools

import numpy as np
from numpy.testing import assert_allclose

from opmix import Grid

PLATE_AREA = 6 * 6 - 2 * 2


def lattice(*axes):
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))


def plate(random=None):
    """The points and the quads of a plate of 6 × 6 with a hole of 2 × 2, both numbered at random if asked."""
    corners = [(x, y) for x, y in itertools.product(range(6), range(6)) if not (2 <= x < 4 and 2 <= y < 4)]
    quads = np.array(corners)[:, None] + [(0, 0), (1, 0), (1, 1), (0, 1)]
    points, cells = np.unique(quads.reshape(-1, 2), axis=0, return_inverse=True)
    return renumbered(points.astype(float), cells.reshape(-1, 4), random)


def renumbered(points, cells, random):
    if random is None:
        return points, cells
    order = random.permutation(len(points))
    return points[order], random.permutation(np.argsort(order)[cells])


def in_3d(points):
    return np.pad(points, ((0, 0), (0, 3 - points.shape[1])))


def truth(places, time):
    return np.sin(places[..., 0]) + places[..., 1] ** 2 / 8 + time


def places_of(domain):
    return np.stack(domain.points(), -1) if isinstance(domain, Grid) else domain.positions


def assert_truth(dataset, times, field=0, factor=1):
    """The first trajectory's field is `truth` at the dataset's own points."""
    places = places_of(dataset.description.domain)
    assert_allclose(dataset[0].fields[:, field], [factor * truth(places, time) for time in times], atol=1e-5)


def area(dataset):
    return dataset.description.domain.cell_sizes.sum()
