"""Points in one to three dimensions, joined by lines, triangles or tetrahedra."""

import functools
import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from data_tools.errors import OpmixError


class Mesh:
    """Points in one to three dimensions, joined by lines, triangles or tetrahedra. Its fields are (…, point).

    Args:
        positions: Where the points lie, of shape (point, dimension).
        cells: The points of each cell, of shape (cell, corner) and counted from 0. By default, the Delaunay cells.

    Attributes:
        shape: The number of points, as a tuple of one.
        axis_names: "point", as a tuple of one.
    """

    axis_names: tuple[str, ...] = ("point",)
    stored_modes: Any = None  # its `Eigenmodes`, if it is a trajectory's own mesh and was read from a dataset

    def __init__(self, positions: ArrayLike, cells: ArrayLike | None = None) -> None:
        self.positions = np.array(positions, dtype=np.float64)
        if self.positions.ndim != 2 or not 1 <= self.positions.shape[1] <= 3 or not np.isfinite(self.positions).all():
            raise OpmixError(f"A mesh needs finite positions of shape (point, 1 to 3), not {self.positions.shape}.")
        self.cells = np.array(_default_cells(self.positions) if cells is None else cells, dtype=np.int64)
        if self.cells.ndim != 2 or not self.cells.size or not 2 <= self.cells.shape[1] <= self.positions.shape[1] + 1:
            raise OpmixError(f"Cells of shape {self.cells.shape} are no lines, triangles or tetrahedra of this mesh.")
        if self.cells.min() < 0 or self.cells.max() >= len(self.positions):
            raise OpmixError(f"A cell names a point outside 0 to {len(self.positions) - 1}.")
        if not self.cell_sizes.any():
            raise OpmixError("The mesh has no extent: all its cells are flat.")
        self.shape: tuple[int, ...] = (len(self.positions),)
        self.digest = hashlib.sha256(self.positions.tobytes() + self.cells.tobytes()).hexdigest()

    def centred_positions(self, like: "Mesh | None" = None) -> np.ndarray:
        """The positions, centred and scaled alike along all axes to lie between −1 and 1.

        Args:
            like: Another mesh, to be moved and scaled as that one would be.

        Returns:
            Of shape (point, dimension).
        """
        frame = (like or self).positions
        return (2 * self.positions - frame.min(0) - frame.max(0)) / np.ptp(frame, axis=0).max()

    def edges(self) -> np.ndarray:
        """The vectors from each cell's first corner to its others, of shape (cell, edge, dimension)."""
        return self.positions[self.cells[:, 1:]] - self.positions[self.cells[:, :1]]

    @functools.cached_property
    def cell_sizes(self) -> np.ndarray:
        """Each cell's length, area or volume, of shape (cell,). It is zero for one that is flat to rounding."""
        edges = self.edges()
        singular = np.linalg.svd(edges, compute_uv=False)
        return singular.prod(1) / math.factorial(edges.shape[1]) * (singular[:, -1] > 1e-9 * singular[:, 0])

    def area_shares(self) -> np.ndarray:
        """Each point's share of the domain, of shape (point,). They sum to one."""
        return self._area_shares.copy()

    @functools.cached_property
    def _area_shares(self) -> np.ndarray:
        sizes = np.bincount(self.cells.ravel(), self.cell_sizes.repeat(self.cells.shape[1]), len(self.positions))
        return sizes / sizes.sum()

    def resized(self, shape: Sequence[int]) -> "Mesh":
        """Check that values of some shape lie on this mesh, which has no other resolution.

        Args:
            shape: The shape of the values in space.

        Returns:
            The mesh itself.

        Raises:
            OpmixError: The shape is not the mesh's.
        """
        if tuple(shape) != self.shape:
            raise OpmixError(f"Values of shape {tuple(shape)} do not lie on a {self}. Give their own mesh as domain=.")
        return self

    def to_json(self) -> dict[str, Any]:
        """The mesh as a manifest stores it."""
        return {"kind": "mesh", "positions": self.positions.tolist(), "cells": self.cells.tolist()}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mesh) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        kind = {2: "lines", 3: "triangles", 4: "tetrahedra"}[self.cells.shape[1]]
        return f"mesh of {len(self.positions)} points in {self.positions.shape[1]}D, with {len(self.cells)} {kind}"


class Meshes(Mesh):
    """The domain of a family whose trajectories each have a mesh of their own.

    It is one of those, and sets the place and the scale by which a model measures all the others.
    """

    def __init__(self, positions: ArrayLike, cells: ArrayLike | None = None) -> None:
        super().__init__(positions, cells)
        self.digest += " and others"

    @classmethod
    def like(cls, mesh: Mesh) -> "Meshes":
        """The domain of a family of which `mesh` is typical."""
        return cls(mesh.positions, mesh.cells)

    def resized(self, shape: Sequence[int]) -> Mesh:
        """Refuse: the number of points does not tell which mesh is meant."""
        raise OpmixError("Each trajectory of this family has a mesh of its own. Give it as domain=.")

    def to_json(self) -> dict[str, Any]:
        """The domain as a manifest stores it."""
        return super().to_json() | {"kind": "meshes"}

    def __repr__(self) -> str:
        return f"mesh for each trajectory, such as a {super().__repr__()}"


def delaunay(positions: np.ndarray) -> Any:
    """SciPy's Delaunay triangulation of points in two or three dimensions."""
    from scipy.spatial import Delaunay, QhullError

    try:
        return Delaunay(positions)
    except QhullError:
        raise OpmixError(f"The points do not span {positions.shape[1]} dimensions, so they need cells.") from None


def _default_cells(positions: np.ndarray) -> np.ndarray:
    if positions.shape[1] > 1:
        return delaunay(positions).simplices
    order = np.argsort(positions[:, 0])
    return np.stack([order[:-1], order[1:]], axis=1)
