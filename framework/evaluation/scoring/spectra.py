"""Power by wavenumber, of fields laid out (batch, time, field, *space)."""

import functools

import torch
from torch import Tensor
from torch.nn import functional

from data_tools.geometry.domain import Domain, Grid, Sphere
from data_tools.geometry.mesh import Mesh
from framework.bases.selection import full_spectrum

_BINS_OF_OWN_MESHES = 8


def eigenbasis_power(fields: Tensor, domain: Domain) -> Tensor:
    """The mean square by whole waves across a grid, or by degree on the sphere: (batch, time, field, wavenumber)."""
    basis = full_spectrum(domain, like=fields)
    columns = fields.flatten(0, 2).movedim(0, -1).unsqueeze(-1)
    power = basis.power(columns).squeeze(-1).T * basis.multiplicities
    wavenumbers = basis.eigenvalues.sqrt() / (1 if isinstance(domain, Sphere) else 2)
    binned = _binned(power, wavenumbers)
    if isinstance(domain, Mesh) and domain.stored_modes is not None:  # to be averaged with those of other meshes
        binned = functional.pad(binned, (0, _BINS_OF_OWN_MESHES - binned.shape[-1]))
    return binned.unflatten(0, fields.shape[:3])


def pdebench_power(fields: Tensor, domain: Domain) -> Tensor:
    """The power as PDEBench's fRMSE defines it: from the FFT's positive quadrant, in the radial bins that fit in it."""
    if not isinstance(domain, Grid) or not domain.axes:
        return eigenbasis_power(fields, domain)
    halves = [size // 2 for size in domain.shape]
    spectrum = torch.fft.rfftn(fields, dim=tuple(range(3, fields.ndim)), norm="forward")
    quadrant = spectrum[(..., *(slice(half) for half in halves))]
    squares = [torch.arange(half).to(fields).square() for half in halves]
    radius = functools.reduce(lambda total, axis: total[..., None] + axis, squares).sqrt()
    return _binned(quadrant.abs().square().flatten(3), radius.flatten())[..., : min(halves)]


def _binned(power: Tensor, wavenumbers: Tensor) -> Tensor:
    bins = (wavenumbers + 1e-9).long()
    count = 1 if bins.is_meta else int(bins.max()) + 1  # a dry run has no values
    return power.new_zeros(*power.shape[:-1], count).index_add_(-1, bins, power)
