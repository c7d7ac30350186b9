"""Linear finite elements on a mesh, and its Laplacian's lowest eigenvectors, with lumped mass and zero-flux edges."""

import contextlib
import functools
import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock
from scipy import linalg, sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import eigsh, splu

from data_tools.files import atomically, cache_folder
from data_tools.geometry.mesh import Mesh

MOST_MODES = 256
_SPARE_VECTORS = 8  # beyond the last that is kept, so that a set of equal eigenvalues is found whole
_SOLVED_DENSELY = 600  # points
_LARGE = 20_000  # points
_BLOCK = 16  # vectors
_TOLERANCE = 1e-6  # of a residual, relative to its eigenvalue


def by_cell(mesh: Mesh, values: np.ndarray) -> sparse.csr_array:
    """Spread values at the cells' corners, (cell, corner), into a sparse matrix (cell, point)."""
    rows = np.arange(len(mesh.cells)).repeat(mesh.cells.shape[1])
    return sparse.csr_array((values.ravel(), (rows, mesh.cells.ravel())), shape=(len(mesh.cells), *mesh.shape))


def cell_gradients(mesh: Mesh) -> list[sparse.csr_array]:
    """For each direction, the matrix (cell, point) that takes values at the points to their slope in each cell."""
    along_edges = np.linalg.pinv(mesh.edges()) * (mesh.cell_sizes > 0)[:, None, None]
    corners = np.concatenate([-along_edges.sum(2, keepdims=True), along_edges], axis=2)
    return [by_cell(mesh, corners[:, direction]) for direction in range(corners.shape[1])]


class Eigenmodes(NamedTuple):
    """Rising eigenvalues, and their vectors (point, mode) with a mean square of one. A point in no cell has zeros."""

    values: np.ndarray
    vectors: np.ndarray


def eigenmodes(mesh: Mesh, count: int) -> Eigenmodes:
    """The first `count` modes. Those of a large mesh are solved once, and kept in the user's cache."""
    if mesh.stored_modes is None and np.count_nonzero(mesh.area_shares()) < _LARGE:
        return _solved(mesh, count)
    # These hold up to MOST_MODES, as the loss needs. A model takes the first of them.
    values, vectors = mesh.stored_modes or _of_large_mesh(mesh)
    return Eigenmodes(values[:count], vectors[:, :count])


@functools.lru_cache(maxsize=2)
def _of_large_mesh(mesh: Mesh) -> Eigenmodes:
    """The first MOST_MODES modes, read from the user's cache, or else solved and put there."""
    with contextlib.ExitStack() as stack:
        path: Path | None = None
        with contextlib.suppress(OSError, RuntimeError):  # no home, or one that is read-only
            stack.enter_context(FileLock(cache_folder() / "meshes" / f".{mesh.digest}.lock"))  # so one rank solves it
            path = cache_folder() / "meshes" / f"{mesh.digest}.npz"
        with contextlib.suppress(Exception), np.load(path or "", allow_pickle=False) as stored:  # absent, or damaged
            return Eigenmodes(stored["values"], stored["vectors"])
        values, vectors = _solved(mesh, MOST_MODES)
        modes = Eigenmodes(values, vectors.astype(np.float32))
        if path:
            with contextlib.suppress(OSError), atomically(path) as draft, draft.open("wb") as file:
                np.savez(file, **modes._asdict())
        return modes


def _solved(mesh: Mesh, count: int) -> Eigenmodes:
    """Assemble the Laplacian, and find its first `count` modes with the solver that suits the mesh's size."""
    shares = mesh.area_shares()
    cell_shares = sparse.diags_array(mesh.cell_sizes / mesh.cell_sizes.sum())
    used = np.flatnonzero(shares)
    scale = sparse.diags_array(shares[used] ** -0.5)
    slopes = [gradient[:, used] @ scale for gradient in cell_gradients(mesh)]
    laplacian = sum((slope.T @ cell_shares @ slope for slope in slopes[1:]), slopes[0].T @ cell_shares @ slopes[0])
    first = 1 / np.ptp(mesh.positions, axis=0).max() ** 2  # of the order of the first eigenvalue above zero
    wanted = min(count + _SPARE_VECTORS, len(used))
    if len(used) <= _SOLVED_DENSELY:
        values, solved = linalg.eigh(laplacian.toarray(), subset_by_index=(0, wanted - 1))
    elif len(used) < _LARGE:
        values, solved = _arpack(laplacian, wanted, first)
    else:
        values, solved = _block_lanczos(laplacian.tocsr(), wanted, first)
    # A solver may return any basis for a repeated eigenvalue, but a model learns a weight for each mode.
    # So take the basis that diagonalises a function with none of the mesh's symmetries.
    coordinates = mesh.centred_positions()[used]
    lopsided = np.exp(coordinates @ np.array([1.0, 0.61, 0.37])[: coordinates.shape[1]])
    ends = [0, *np.flatnonzero(np.diff(values) > 1e-6 * (values[1:] + first)) + 1, wanted]
    for equal in itertools.starmap(slice, itertools.pairwise(ends)):
        if equal.stop - equal.start > 1:
            solved[:, equal] = solved[:, equal] @ np.linalg.eigh(solved[:, equal].T * lopsided @ solved[:, equal])[1]
    vectors = np.zeros((len(shares), count))
    vectors[used] = scale @ solved[:, :count]
    return Eigenmodes(np.where(values > 1e-9 * first, values, 0)[:count], vectors)


def _block_lanczos(laplacian: sparse.csr_array, count: int, shift: float) -> tuple[np.ndarray, np.ndarray]:
    """The lowest eigenpairs, as the highest of (laplacian + shift)⁻¹.

    ARPACK takes one vector at a time, and so reads all the earlier ones from memory for each. This takes a block.
    """
    order = reverse_cuthill_mckee(laplacian, symmetric_mode=True)  # SuperLU's own ordering is slow on scattered numbers
    shifted = (laplacian + shift * sparse.eye_array(len(order)))[order][:, order].tocsc()
    factors = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    most = _BLOCK * (8 * count // _BLOCK + 32)
    krylov = np.empty((most + _BLOCK, len(order)))  # whose rows take memory only as they are filled
    projected = np.zeros((most + _BLOCK, most))
    krylov[:_BLOCK] = _orthonormal(np.random.default_rng(0).standard_normal((_BLOCK, len(order))))[0]
    for end in range(_BLOCK, most + 1, _BLOCK):
        newest = slice(end - _BLOCK, end)
        block = factors.solve(krylov[newest].T).T
        # Orthogonalise against the last two blocks, and then against all of them to remove rounding errors.
        for earlier in (slice(max(end - 2 * _BLOCK, 0), end), slice(end)):
            overlaps = block @ krylov[earlier].T
            block -= overlaps @ krylov[earlier]
            projected[earlier, newest] += overlaps.T
        krylov[end : end + _BLOCK], projected[end : end + _BLOCK, newest] = _orthonormal(block)
        if end >= 2 * count and end % (2 * _BLOCK) == 0:
            values, vectors = linalg.eigh(projected[:end, :end], subset_by_index=(end - count, end - 1))
            residuals = np.linalg.norm(projected[end : end + _BLOCK, newest] @ vectors[newest], axis=0)
            if (residuals <= _TOLERANCE * values).all():
                return 1 / values[::-1] - shift, (krylov[:end].T @ vectors[:, ::-1])[np.argsort(order)]
    # ARPACK restarts, and so goes on where the blocks have no more room.
    return _arpack(laplacian, count, shift)


def _arpack(laplacian: sparse.csr_array, count: int, shift: float) -> tuple[np.ndarray, np.ndarray]:
    """The lowest eigenpairs, in rising order, by ARPACK."""
    start = np.random.default_rng(0).random(laplacian.shape[0])
    values, vectors = eigsh(laplacian.tocsc(), count, sigma=-shift, v0=start)
    return np.sort(values), vectors[:, np.argsort(values)]


def _orthonormal(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Q and R, with orthonormal rows in Q, such that rows = Rᵀ Q."""
    q, r = linalg.qr(rows.T, mode="economic", check_finite=False)
    return q.T, r
