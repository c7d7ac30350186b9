"""Where on a domain a readout takes its sums, and the gradients that it needs."""

import functools
import itertools
import math

import numpy as np
import torch
from torch import Tensor

from data_tools.geometry.domain import Domain, Grid, Sphere
from data_tools.geometry.mesh import Mesh

_WAVES = {1: 32, 2: 7, 3: 3}  # along each axis, by the dimension
_SHELLS = (1, 2, 4, 8, 16)  # the reach of the weights around a solid, in typical spacings of the training points


class Regions:
    """The weights (weight, point) of the sums over a domain, with its points in a row.

    Axes, places and lengths are those of the `trained` domain, so the sums hardly depend on the resolution.

    Attributes:
        shares: Each point's share of the domain.
        places: (axis, point): from 0 to 1 across the trained domain.
        spacing: The typical distance between the trained points.
    """

    def __init__(self, domain: Domain, trained: Domain) -> None:
        self._domain = domain
        self.shares = domain.area_shares().ravel()
        own, usual = _coordinates(domain), _coordinates(trained)
        by_name = isinstance(domain, Grid) and sorted(domain.axis_names) == sorted(trained.axis_names)
        self._order = [domain.axis_names.index(name) for name in trained.axis_names] if by_name else range(len(own))
        self._along = own
        self._wraps = _wraps(trained)
        if isinstance(trained, Grid):
            starts, lengths = (np.array([getattr(axis, key) for axis in trained.axes]) for key in ("origin", "length"))
        elif isinstance(trained, Sphere):
            starts, lengths = np.zeros(2), np.array([np.pi, 2 * np.pi])
        else:
            starts, lengths = np.min(usual, axis=1), np.ptp(usual, axis=1).clip(1e-30)
        points = own if isinstance(domain, Mesh) else [some.ravel() for some in np.meshgrid(*own, indexing="ij")]
        positions = np.reshape([points[axis] for axis in self._order], (len(own), len(self.shares)))
        self.places = (positions - starts[:, None]) / lengths[:, None]
        if isinstance(trained, Mesh):
            self.spacing = float(np.quantile(np.linalg.norm(trained.edges(), axis=2), 0.25))
        else:
            self.spacing = float(np.prod(lengths) / math.prod(trained.shape)) ** (1 / max(len(own), 1))

    @functools.cached_property
    def waves(self) -> np.ndarray:
        """The longest waves, of which any smooth weight can be made."""
        count = _WAVES.get(len(self.places), 1)
        weights = self.shares[None]
        for places, wraps in zip(self.places, self._wraps, strict=True):
            numbers = np.arange(count)[:, None]
            odd = numbers % 2 * wraps  # a periodic axis has a sine and a cosine of each even number
            weights = (weights[:, None] * np.cos(np.pi * ((numbers + odd) * places - odd / 2))).reshape(-1, len(places))
        return weights.astype(np.float32)

    @functools.cached_property
    def sides(self) -> np.ndarray:
        """The means over each side; and for a mesh, the integrals round its holes, plain and with the normal."""
        if isinstance(self._domain, Mesh):
            return _sides_of_mesh(self._domain)
        ends = [end for places in self.places for end in (places == places.min(), places == places.max())]
        return np.reshape([self.shares * end / (self.shares @ end) for end in ends], (-1, len(self.shares)))

    def around(self, distance: Tensor) -> Tensor:
        """Weights that fade away from a solid, plain and times its normal, from its distance (batch, point).

        They move with the solid. A force on it is a sum of stresses and fluxes under such weights.
        """
        normal = self.gradient(distance[:, None])
        directions = torch.cat(
            [torch.ones_like(distance[:, None]), normal / (normal.norm(dim=1, keepdim=True) + 1e-6 * self.spacing)], 1
        )
        reaches = distance.new_tensor(_SHELLS)[:, None] * self.spacing
        shells = (-(distance[:, None] / reaches).square()).clamp_min(-30).exp() * (distance[:, None] >= 0)
        return (shells[:, :, None] * directions[:, None]).flatten(1, 2) * distance.new_tensor(self.shares)

    def gradient(self, values: Tensor) -> Tensor:
        """The change over one `spacing` along each axis, of values (…, channel, point): (…, channel × axis, point)."""
        if isinstance(self._domain, Mesh):
            rows, columns, factors = self._mesh_gradient
            neighbours = values.index_select(-1, torch.as_tensor(columns, device=values.device))
            terms = neighbours.unsqueeze(-2) * values.new_tensor(factors)
            blank = terms.new_zeros(*terms.shape[:-1], values.shape[-1])
            return blank.scatter_add(-1, torch.as_tensor(rows, device=values.device).expand_as(terms), terms).flatten(
                -3, -2
            )
        shaped = values.unflatten(-1, self._domain.shape)
        slopes = [self._slope(shaped, axis, wraps) for axis, wraps in zip(self._order, self._wraps, strict=True)]
        return torch.stack([slope.flatten(values.ndim - 1) for slope in slopes], -2).flatten(-3, -2)

    def _slope(self, values: Tensor, axis: int, wraps: bool) -> Tensor:
        """Central differences along one axis of a grid or a sphere, which are one-sided at its ends."""
        points = self._along[axis]
        numbers = np.arange(len(points))
        ahead, behind = (
            (numbers + step) % len(points) if wraps else (numbers + step).clip(0, numbers[-1]) for step in (1, -1)
        )
        gaps = 2 * np.gradient(points) if wraps else points[ahead] - points[behind]
        dim = axis - len(self._along)
        after, before = (
            values.index_select(dim, torch.as_tensor(some, device=values.device)) for some in (ahead, behind)
        )
        return (after - before) * values.new_tensor(self.spacing / gaps).view(-1, *[1] * (-dim - 1))

    @functools.cached_property
    def _mesh_gradient(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean gradient of the cells at each point, as a sparse matrix: rows, columns and factors (axis, entry)."""
        from scipy import sparse

        from data_tools.geometry.finite_elements import by_cell, cell_gradients

        mesh = self._domain
        assert isinstance(mesh, Mesh)
        sizes = by_cell(mesh, np.broadcast_to(mesh.cell_sizes[:, None], mesh.cells.shape)).T
        means = sparse.diags_array(self.spacing / sizes.sum(1).clip(1e-300)) @ sizes
        rows, columns = (sizes @ sizes.T).nonzero()
        factors = [(means @ gradient).tocsr()[rows, columns] for gradient in cell_gradients(mesh)]
        return rows.astype(np.int64), columns.astype(np.int64), np.array(factors)


@functools.lru_cache(maxsize=4)
def regions_of(domain: Domain, trained: Domain) -> Regions:
    """The regions of a domain, which are kept for the next batch."""
    return Regions(domain, trained)


def _coordinates(domain: Domain) -> list[np.ndarray]:
    """The points along each axis of a grid or a sphere; and of a mesh, each coordinate of all its points."""
    if isinstance(domain, Grid):
        return [axis.points() for axis in domain.axes]
    return [domain.colatitudes(), domain.longitudes()] if isinstance(domain, Sphere) else list(domain.positions.T)


def _wraps(domain: Domain) -> list[bool]:
    if isinstance(domain, Grid):
        return [axis.periodic for axis in domain.axes]
    return [False, True] if isinstance(domain, Sphere) else [False] * domain.positions.shape[1]


def _sides_of_mesh(mesh: Mesh) -> np.ndarray:
    """The outer edge, by the way that it faces; and then the edges of the holes, such as an airfoil."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    count, dimension = mesh.positions.shape
    corners = mesh.cells.shape[1]
    others = [[other for other in range(corners) if other != corner] for corner in range(corners)]
    faces = np.sort(mesh.cells[:, others], axis=2).reshape(-1, corners - 1)
    _, firsts, uses = np.unique(faces, axis=0, return_index=True, return_counts=True)
    lone = firsts[uses == 1]
    weights = np.zeros((3 * dimension + 1, count))
    if not lone.size:  # a closed surface
        return weights
    cells, opposite = np.divmod(lone, corners)
    slopes = np.linalg.pinv(mesh.edges()[cells]).swapaxes(1, 2)  # of each corner's hat function, but the first's
    slopes = np.concatenate([-slopes.sum(1, keepdims=True), slopes], axis=1)
    # The outward normal times the face's area, shared among its corners.
    normals = -slopes[np.arange(len(lone)), opposite] * mesh.cell_sizes[cells, None]
    faces = faces[lone]
    links = sparse.coo_array((np.ones(faces.size), (faces[:, 0].repeat(corners - 1), faces.ravel())), (count, count))
    parts = connected_components(links, directed=False)[1][faces[:, 0]]
    is_outer = (parts == parts[mesh.positions[faces, 0].min(1).argmin()]) | (corners == 2)
    outer = [(sign * normal).clip(0) * is_outer for normal, sign in itertools.product(normals.T, (-1, 1))]
    inner = [values * ~is_outer for values in (np.linalg.norm(normals, axis=1), *normals.T)]
    for row, values in zip(weights, outer + inner, strict=True):
        np.add.at(row, faces, values[:, None])
    return weights
