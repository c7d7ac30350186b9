"""The transforms of scalar and vector fields on a sphere, in complex harmonics and float64."""

import functools

import numpy as np
import torch
from scipy.special import sph_legendre_p_all
from torch import Tensor

from data_tools.geometry.domain import Sphere

MOST_DEGREES = 640  # SciPy's recurrence overflows soon after


class SphericalHarmonics:
    """Orthonormal harmonics on the unit sphere, with the Condon-Shortley phase, for a grid with no row on a pole.

    Coefficients are (…, degree, order), with no negative order. A vector field is (…, 2, latitude, longitude): its
    parts towards the south and the east. Its coefficients (…, 2, degree, order) are those of χ and ψ in ∇χ + r×∇ψ.
    """

    def __init__(self, sphere: Sphere, degrees: int, device: torch.device) -> None:
        self._longitudes = sphere.nlon
        self._degrees = degrees
        self._scalar, self._spin = (table.to(device) for table in _tables(sphere, degrees))
        self._areas = torch.from_numpy(4 * np.pi * sphere.row_shares()[:, None]).to(device)
        degree = torch.arange(degrees, dtype=torch.float64, device=device)[:, None]
        self._squared_slopes = (degree * (degree + 1)).clamp(min=1)  # the integrals of |∇Y|²

    def analyse(self, field: Tensor) -> Tensor:
        """The coefficients of a scalar field (…, latitude, longitude)."""
        return _by_order(self._scalar.mT, self._weighted_waves(field)[..., None, :, :]).squeeze(-3)

    def synthesise(self, coefficients: Tensor) -> Tensor:
        """The scalar field that has these coefficients."""
        return self._from_waves(_by_order(self._scalar, coefficients[..., None, :, :]).squeeze(-3))

    def analyse_vector(self, field: Tensor) -> Tensor:
        """The coefficients of a vector field's potential and stream function."""
        spins = _by_order(self._spin.mT, _as_spins(self._weighted_waves(field)))
        return _as_parts(spins) / self._squared_slopes

    def synthesise_vector(self, coefficients: Tensor) -> Tensor:
        """The vector field whose potential and stream function have these coefficients."""
        return self._from_waves(_as_parts(_by_order(self._spin, _as_spins(coefficients))))

    def _weighted_waves(self, field: Tensor) -> Tensor:
        return torch.fft.rfft(field, norm="forward")[..., : self._degrees] * self._areas

    def _from_waves(self, waves: Tensor) -> Tensor:
        return torch.fft.irfft(waves, self._longitudes, norm="forward")


def _by_order(tables: Tensor, values: Tensor) -> Tensor:
    """Multiply complex values (…, spin, column, order) by real tables (spin, order, row, column)."""
    columns = torch.view_as_real(values.reshape(-1, *values.shape[-3:]).permute(1, 3, 2, 0).contiguous())
    rows = torch.view_as_complex((tables @ columns.flatten(-2)).unflatten(-1, (-1, 2)))
    return rows.permute(3, 0, 2, 1).reshape(*values.shape[:-2], tables.shape[-2], -1)


def _as_spins(parts: Tensor) -> Tensor:
    """a + ib and a − ib, of the parts a and b. Unlike the parts, these two transform apart."""
    first, second = parts.unbind(-3)
    return torch.stack([first.add(second, alpha=1j), first.add(second, alpha=-1j)], dim=-3)


def _as_parts(spins: Tensor) -> Tensor:
    """Undo `_as_spins`."""
    plus, minus = spins.unbind(-3)
    return torch.stack([(plus + minus) * 0.5, (plus - minus) * -0.5j], dim=-3)


@functools.lru_cache(maxsize=1)
def _tables(sphere: Sphere, degrees: int) -> tuple[Tensor, Tensor]:
    """The Legendre functions P, and dP/dθ ∓ order × P / sin θ, each as (spin, order, latitude, degree)."""
    colatitudes = sphere.colatitudes()
    functions = sph_legendre_p_all(degrees - 1, degrees - 1, colatitudes, diff_n=1)[:, :, :degrees]
    value, slope = functions.transpose(0, 2, 3, 1)
    eastward = np.arange(degrees)[:, None, None] * value / np.sin(colatitudes)[:, None]
    scalar, spin = (np.ascontiguousarray(table) for table in ([value], [slope - eastward, slope + eastward]))
    return torch.from_numpy(scalar), torch.from_numpy(spin)
