"""Which basis serves which domain. Each is built once for a grid, shared, and never saved."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from data_tools.domain import Domain, Grid, Sphere
from data_tools.mesh import Mesh
from framework.bases.basis import Basis, Kind
from framework.bases.grid import GridBasis
from framework.bases.mesh import MeshBasis
from framework.bases.sphere import SphereBasis
from framework.bases.waves import method

_BASES: dict[type, Any] = {Grid: GridBasis, Sphere: SphereBasis, Mesh: MeshBasis}


def basis_for(domain: Domain, modes: int | Sequence[int] | None, like: Tensor, coarse: Domain | None = None) -> Basis:
    """The basis with `modes` on each axis, or with all that the grid has, on the device and in the type of `like`.

    `coarse` is the domain that a model was trained on. Modes that it lacks have untrained weights, and are left out.
    """
    return _build(domain, _per_axis(domain, modes), like.device, like.dtype, coarse or domain, method.get())


def kind_of(domain: Domain, modes: int | Sequence[int]) -> Kind:
    return _BASES[type(domain)].kind_of(domain, _per_axis(domain, modes))


def mode_names(domain: Domain, modes: int) -> Sequence[Hashable]:
    """For each mode of the kind, a name that does not depend on `modes`."""
    return _BASES[type(domain)].mode_names(domain, _per_axis(domain, modes))


def direction_names(domain: Domain) -> Sequence[str]:
    """Along which `Basis.derivatives` differentiates."""
    return _BASES[type(domain)].direction_names(domain)


def coordinate_count(domain: Domain) -> int:
    return _BASES[type(domain)].coordinates_of(domain).shape[-1]


def as_periodic(domain: Domain) -> Domain:
    """The domain as a plain FNO sees it."""
    if isinstance(domain, Grid):
        return Grid(tuple(replace(axis, boundary="periodic") for axis in domain.axes))
    return domain


def _per_axis(domain: Domain, modes: int | Sequence[int] | None) -> tuple[int, ...]:
    if modes is None:
        return domain.shape
    return (modes,) * len(domain.shape) if isinstance(modes, int) else tuple(modes)


@functools.lru_cache(maxsize=64)
@torch.inference_mode(False)  # or a basis first built for inference could never be trained with
def _build(
    domain: Domain,
    modes: tuple[int, ...],
    device: torch.device,
    dtype: torch.dtype,
    coarse: Domain,
    chosen_method: str | None,
) -> Basis:
    return _BASES[type(domain)](domain, modes, torch.empty(0, device=device, dtype=dtype), coarse)
