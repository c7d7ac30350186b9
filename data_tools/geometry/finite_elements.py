"""Linear finite elements on a mesh, as sparse matrices."""

import numpy as np
from scipy import sparse

from data_tools.geometry.mesh import Mesh


def by_cell(mesh: Mesh, values: np.ndarray) -> sparse.csr_array:
    """Spread values at the cells' corners, (cell, corner), into a sparse matrix (cell, point)."""
    rows = np.arange(len(mesh.cells)).repeat(mesh.cells.shape[1])
    return sparse.csr_array((values.ravel(), (rows, mesh.cells.ravel())), shape=(len(mesh.cells), *mesh.shape))


def cell_gradients(mesh: Mesh) -> list[sparse.csr_array]:
    """For each direction, the matrix (cell, point) that takes values at the points to their slope in each cell."""
    along_edges = np.linalg.pinv(mesh.edges()) * (mesh.cell_sizes > 0)[:, None, None]
    corners = np.concatenate([-along_edges.sum(2, keepdims=True), along_edges], axis=2)
    return [by_cell(mesh, corners[:, direction]) for direction in range(corners.shape[1])]
