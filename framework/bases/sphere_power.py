"""The power in each degree of a field on a fine sphere, with an eighth of the tables that a whole basis has."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from data_tools.geometry.domain import Sphere
from framework.bases.basis import as_table
from framework.bases.precision import without_autocast

_ORDERS_AT_ONCE = 32
_MOST_DEGREES = 1800  # the recurrence underflows soon after
_MOST_BYTES_KEPT = 2**27  # beyond that, each table is computed again when it is needed


class SpherePower:
    """The part of a full `SphereBasis` that the loss and the metrics use. It takes the same arguments.

    It never synthesises, leaves out the degrees below each order, and folds the south onto the north.
    """

    def __init__(self, sphere: Sphere, modes: Sequence[int], like: Tensor, coarse: Sphere) -> None:
        self._sphere = sphere
        self._degrees = min(sphere.exact_degrees, _MOST_DEGREES)
        degree = np.arange(self._degrees)
        self.eigenvalues = as_table(degree * (degree + 1.0), like)
        self.multiplicities = torch.ones_like(self.eigenvalues)
        self.area_shares = as_table(sphere.area_shares()[:, :1], like).expand(sphere.shape)
        is_kept = self._degrees**2 * sphere.nlat <= _MOST_BYTES_KEPT
        self._table: Any = _kept_table if is_kept else _table

    def power(self, field: Tensor) -> Tensor:
        """The squared coefficients of a field (latitude, longitude, batch, channel), as (degree, batch, channel)."""
        with without_autocast(field):
            waves = torch.view_as_real(torch.fft.rfft(field, dim=1)[:, : self._degrees]).flatten(2).transpose(0, 1)
            power = field.new_zeros(self._degrees + _ORDERS_AT_ONCE + 1, waves.shape[2])
            for first, some in zip(range(0, self._degrees, _ORDERS_AT_ONCE), waves.split(_ORDERS_AT_ONCE), strict=True):
                if some.requires_grad and self._table is _table:  # or the backward pass would keep every table
                    squares = checkpoint(self._squares, some, first, use_reentrant=False)
                else:
                    squares = self._squares(some, first)
                orders = torch.arange(first, first + len(some), device=field.device)
                degrees = orders[:, None] + torch.arange(squares.shape[1], device=field.device)
                power = power.index_add(0, degrees.flatten(), squares.flatten(0, 1))
            return power[: self._degrees].unflatten(1, (*field.shape[2:], 2)).sum(-1)

    def _squares(self, waves: Tensor, first: int) -> Tensor:
        """The squared coefficients (order, degree − order, column) of waves (order, latitude, column).

        The orders start at `first`.
        """
        table = self._table(self._sphere, self._degrees, first, waves.device).to(waves)
        north, south = (half[:, : table.shape[-1]] for half in (waves, waves.flip(1)))
        coefficients = torch.stack([table[0] @ (north + south), table[1] @ (north - south)], dim=2)
        return coefficients.flatten(1, 2).square()


@torch.inference_mode(False)
def _table(sphere: Sphere, degrees: int, first: int, device: torch.device) -> Tensor:
    """Legendre functions times the rows' weights, for a batch of orders from `first` on.

    The axes are ((degree − order) % 2, order, (degree − order) // 2, northern row).
    """
    rows = (sphere.nlat + 1) // 2
    order = np.arange(first, min(first + _ORDERS_AT_ONCE, degrees))[:, None]
    shape = (2, len(order), (degrees - first + 1) // 2, rows)
    if device.type == "meta":
        return torch.empty(shape, device=device)
    table = np.zeros(shape, np.float32)
    colatitudes = sphere.colatitudes()[:rows]
    cosines = np.cos(colatitudes)
    weights = sphere.row_shares()[:rows] / sphere.nlon
    weights[-1] /= 1 + sphere.nlat % 2  # the equator is in both halves
    # Each real harmonic has a mean square of one.
    lowest = np.sqrt(np.cumprod([1, *(1 + 0.5 / np.arange(1, degrees))])[order] * np.where(order, 2, 1))
    now = lowest * np.sin(colatitudes) ** order
    now[now < 1e-290] = 0  # denormal numbers are very slow
    before = np.zeros_like(now)
    gain = np.ones(order.shape)
    for above in range(degrees - first):
        table[above % 2, :, above // 2] = np.where((np.abs(now) > 1e-14) & (order + above < degrees), now * weights, 0)
        degree = order + above + 1
        next_gain = np.sqrt((4 * degree**2 - 1) / (degree**2 - order**2))
        before, now = now, next_gain * (cosines * now - before / gain)
        gain = next_gain
    return torch.from_numpy(table).to(device)


_kept_table = functools.lru_cache(maxsize=64)(_table)
