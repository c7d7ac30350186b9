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


def error_power(fields: Tensor, domain: Domain) -> Tensor:
    """The power in the bins of `frmse`: those of `quadrant_power` on a grid, and else those of the eigenbasis."""
    return quadrant_power(fields) if isinstance(domain, Grid) and domain.axes else eigenbasis_power(fields, domain)


def quadrant_power(fields: Tensor) -> Tensor:
    """The power on a grid, from the FFT's positive quadrant, in the radial bins that fit in it."""
    halves = [size // 2 for size in fields.shape[3:]]
    spectrum = torch.fft.rfftn(fields, dim=tuple(range(3, fields.ndim)), norm="forward")
    quadrant = spectrum[(..., *(slice(half) for half in halves))]
    squares = [torch.arange(half).to(fields).square() for half in halves]
    radius = functools.reduce(lambda total, axis: total[..., None] + axis, squares).sqrt()
    return _binned(quadrant.abs().square().flatten(3), radius.flatten())[..., : min(halves)]


def without_gaps(fields: Tensor, missing: Tensor, domain: Domain) -> Tensor:
    """Fields with no gaps, which have the mean and the variance of the values that are not `missing`."""
    shares = torch.from_numpy(domain.area_shares()).to(fields)

    def integral(values: Tensor) -> Tensor:
        return torch.tensordot(values, shares, shares.ndim).view(*fields.shape[:3], *[1] * shares.ndim)

    known = integral((~missing).to(fields))
    mean = integral(fields.masked_fill(missing, 0)) / known
    return mean + (fields - mean).masked_fill_(missing, 0) / known.sqrt()


def _binned(power: Tensor, wavenumbers: Tensor) -> Tensor:
    bins = (wavenumbers + 1e-9).long()
    count = 1 if bins.is_meta else int(bins.max()) + 1  # a dry run has no values
    return power.new_zeros(*power.shape[:-1], count).index_add_(-1, bins, power)
