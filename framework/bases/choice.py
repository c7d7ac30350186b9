"""Which basis serves which domain. Each is built once for a grid, shared, and never saved."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from data_tools.domain import Domain, Grid, Sphere
from framework.bases.basis import Basis, Kind
from framework.bases.grid import GridBasis
from framework.bases.sphere import SphereBasis

_BASES: dict[type, Any] = {Grid: GridBasis, Sphere: SphereBasis}


def basis_for(domain: Domain, modes: int | Sequence[int] | None, like: Tensor) -> Basis:
    """The basis with `modes` on each axis, or with all that the grid has, on the device and in the type of `like`."""
    return _build(domain, _per_axis(domain, modes), like.device, like.dtype)


def kind_of(domain: Domain, modes: int | Sequence[int]) -> Kind:
    return _BASES[type(domain)].kind_of(domain, _per_axis(domain, modes))


def derivative_names(domain: Domain) -> list[str]:
    return _BASES[type(domain)].derivative_names(domain)


def coordinate_count(domain: Domain) -> int:
    return 3 if isinstance(domain, Sphere) else sum(1 + axis.periodic for axis in domain.axes)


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
def _build(domain: Domain, modes: tuple[int, ...], device: torch.device, dtype: torch.dtype) -> Basis:
    return _BASES[type(domain)](domain, modes, torch.empty(0, device=device, dtype=dtype))
