"""The Laplace-Beltrami eigenvectors of a mesh, as a basis."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from data_tools.geometry.finite_elements import MOST_MODES, by_cell, cell_gradients, eigenmodes
from data_tools.geometry.mesh import Mesh, Meshes
from framework.bases.basis import Basis, Kind, Lines, as_table, derivative_axes, low_pass

_VECTORS_PER_MODE = 4


class MeshBasis(Basis):
    """The lowest eigenvectors of a mesh's Laplacian. `modes=m` keeps the first 4 m, and at most 256."""

    def __init__(self, mesh: Mesh, modes: Sequence[int], like: Tensor, coarse: Mesh) -> None:
        self.kind = self.kind_of(mesh, modes)
        self._mesh = mesh
        shares = mesh.area_shares()
        trained = mesh if isinstance(coarse, Meshes) else coarse
        count = min(self.kind.modes, int(np.count_nonzero(shares)), int(np.count_nonzero(trained.area_shares())))
        self._values, self._vectors = _stand_ins(mesh, count) if like.is_meta else eigenmodes(mesh, count)
        self.lines: Lines = Lines(as_table(self._vectors.T * shares, like), as_table(self._vectors, like))
        self.has_mode = np.arange(self.kind.modes) < count
        self.mode_numbers = torch.arange(count, device=like.device)
        # Meshes of different shapes are all measured by one, so that a length is the same on each.
        frame = coarse if isinstance(coarse, Meshes) else mesh
        self._extent = np.ptp(frame.positions, axis=0).max() / np.pi
        highest = self._values[-1] if frame is mesh or like.is_meta else _highest_eigenvalue(frame, self.kind.modes)
        self._unit = np.sqrt(highest) / 4 or 1.0  # the wavenumber by which derivatives are filtered and scaled
        self.eigenvalues = as_table(self._values * self._extent**2, like)
        self.multiplicities = torch.ones_like(self.eigenvalues)
        self.area_shares = as_table(shares, like)
        self.coordinates = as_table(mesh.centred_positions(frame), like)

    @staticmethod
    def kind_of(mesh: Mesh, modes: Sequence[int]) -> Kind:
        """The kind, which all meshes of one dimension share."""
        count = min(_VECTORS_PER_MODE * modes[0], MOST_MODES)
        dimensions = mesh.positions.shape[1]
        return Kind(
            f"mesh_{dimensions}d",
            count,
            complex=False,
            coordinates=dimensions,
            wraps=None,
            has_fixed_modes=not isinstance(mesh, Meshes),
        )

    @staticmethod
    def direction_names(mesh: Mesh) -> Sequence[str]:
        """x, y and z, as far as the mesh has dimensions."""
        return "xyz"[: mesh.positions.shape[1]]

    def finish_analysis(self, values: Tensor) -> Tensor:
        """Give each mode its one part: `lines` has done the whole transform."""
        return values.unsqueeze(1)

    def begin_synthesis(self, coefficients: Tensor) -> Tensor:
        """Drop the axis of parts: `lines` does the whole transform."""
        return coefficients.squeeze(1)

    def derivatives(self, field: Tensor) -> Tensor:
        """The low-passed first and second derivatives, from the slopes within the cells."""
        coefficients = self.analyse(field).flatten(1)
        return torch.cat([(table @ coefficients).view(field.shape) for table in self._derivative_tables], dim=-1)

    def gradient(self, coefficients: Tensor) -> Tensor:
        """The first derivatives along x, y and z, from the slopes within the cells."""
        unfiltered = self._unfiltering * coefficients.flatten(1)
        tables = self._derivative_tables[: self.kind.coordinates]
        return torch.stack([(table @ unfiltered).view(-1, *coefficients.shape[-2:]) for table in tables], dim=-2)

    @functools.cached_property
    @torch.inference_mode(False)
    def _unfiltering(self) -> Tensor:
        """The factors (mode, 1) that undo the filter and the unit of a derivative."""
        gains = self._unit * self._extent / low_pass(np.sqrt(self._values) / self._unit)
        return as_table(gains[:, None], self.eigenvalues)

    @functools.cached_property
    @torch.inference_mode(False)
    def _derivative_tables(self) -> list[Tensor]:
        """For each derivative, its value for every eigenvector, as (point, mode)."""
        mesh = self._mesh
        unit = self._unit
        weights = by_cell(mesh, np.broadcast_to(mesh.cell_sizes[:, None], mesh.cells.shape)).T
        to_points = sparse.diags_array(1 / np.maximum(weights.sum(1), 1e-300)) @ weights
        tables: dict[tuple[int, ...], np.ndarray] = {(): self._vectors * low_pass(np.sqrt(self._values) / unit)}
        averaged = to_points @ by_cell(mesh, np.full(mesh.cells.shape, 1 / mesh.cells.shape[1]))
        gradients = cell_gradients(mesh)
        for axes in derivative_axes(len(gradients)):
            slopes = to_points @ (gradients[axes[-1]] @ tables[axes[:-1]]) / unit
            # Irregular cells leave noise from point to point, which a second derivative would amplify.
            tables[axes] = averaged @ (averaged @ slopes)
        return [as_table(table, self.eigenvalues) for axes, table in tables.items() if axes]


@functools.lru_cache(maxsize=16)
def _highest_eigenvalue(mesh: Mesh, modes: int) -> float:
    count = min(modes, int(np.count_nonzero(mesh.area_shares())))
    return float(eigenmodes(mesh, count).values[-1])


def _stand_ins(mesh: Mesh, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Placeholder eigenvalues and eigenvectors for a dry run, which needs only their shapes."""
    return np.arange(count, dtype=float), np.zeros((*mesh.shape, count), np.float32)
