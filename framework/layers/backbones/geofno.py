"""Geo-FNO: a learned deformation takes the points onto a torus, on whose regular grid an FNO runs."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from data_tools.geometry.domain import Axis, Grid
from framework.bases.basis import Kind, Transform
from framework.bases.selection import basis_for, kind_of, mode_names
from framework.layers.backbone import Backbone, perceptron
from framework.layers.spectral import DenseKernel

_MARGIN = 0.8  # of the torus that a bounded axis starts on, so that its two ends do not meet


class GeoFno(Backbone):
    """An FNO on a torus, onto which each geometry's points are deformed.

    `modes` counts as on a periodic grid. The first and the last layer's transforms are sums over the points.
    """

    def __init__(self, width: int, kinds: Sequence[Kind], layers: int = 4, modes: int = 12) -> None:
        super().__init__()
        self.require_positive(layers=layers, modes=modes)
        self.require_space(kinds)
        self.skips = nn.ModuleList(nn.Linear(width, width) for _ in range(layers))
        self.tori = nn.ModuleDict({kind.name: _Torus(kind, width, layers, modes) for kind in kinds})

    def forward(self, v: Tensor, basis: Transform, decay: Tensor | None = None) -> Tensor:
        """Take v (*space, batch, width) to its kind's torus, through the layers, and back."""
        return self.tori[basis.kind.name](v.flatten(0, -3), basis, self.skips).reshape(v.shape)


class _Torus(nn.Module):
    def __init__(self, kind: Kind, width: int, layers: int, modes: int) -> None:
        super().__init__()
        self._wraps = kind.wraps or (False,) * kind.coordinates
        self._modes = modes
        # Three points for each two modes, or products on the grid would alias.
        self._grid = Grid(tuple(Axis(str(axis), 3 * (modes // 2) + 2) for axis in range(len(self._wraps))))
        self.deformation = perceptron(kind.coordinates, 32, 32, len(self._wraps))
        latent = kind_of(self._grid, modes)
        self.kernels = nn.ModuleList(DenseKernel(latent, width, is_sharded=False) for _ in range(layers))

    def forward(self, v: Tensor, basis: Transform, skips: nn.ModuleList) -> Tensor:
        latent = basis_for(self._grid, self._modes, like=basis.coordinates)
        wavenumbers = torch.tensor(mode_names(self._grid, self._modes)).to(basis.coordinates)  # (mode, axis)
        phases = self._angles(basis.coordinates.flatten(0, -2)) @ wavenumbers.T
        table = torch.stack([phases.cos(), -phases.sin()], dim=-1)  # (point, mode, part)
        coefficients = basis.total(torch.einsum("pmi,pbc->mibc", table * basis.area_shares.reshape(-1, 1, 1), v))
        *inner, (last_kernel, last_skip) = zip(self.kernels, skips, strict=True)
        field = latent.synthesise(coefficients)
        for kernel, skip in inner:
            field = functional.gelu(skip(field) + latent.synthesise(kernel(coefficients, latent)))
            coefficients = latent.analyse(field)
        mixed = last_kernel(coefficients, latent) * latent.multiplicities.view(-1, 1, 1, 1)
        return functional.gelu(last_skip(v) + torch.einsum("pmi,mibc->pbc", table, mixed))

    def _angles(self, coordinates: Tensor) -> Tensor:
        """The points' deformed places on the torus, as angles (point, axis)."""
        channels = iter(coordinates.unbind(-1))
        angles = []
        for wraps in self._wraps:
            if wraps:  # a periodic axis has two coordinates
                cosine = next(channels)
                sine = next(channels)
                angles.append(torch.atan2(sine, cosine))
            else:
                angles.append(_MARGIN * math.pi * next(channels))
        return torch.stack(angles, dim=-1) + self.deformation(coordinates)
