"""Measure each sample's own units from its history, so that the model is blind to the user's."""

from typing import NamedTuple

import torch
from torch import Tensor

from framework.bases.basis import Basis
from framework.bases.grid import PinnedGridBasis

_ROUNDING = 1e-6  # of float32
_USUAL_CHANGE = 0.1  # of a field's spread in one frame, where one frame is all there is
_MOST_USUAL_CHANGES = 8


class Scales(NamedTuple):
    """The units of a batch. All but the last are (batch, token), and those after `spread` are in units of it."""

    centre: Tensor  # the mean, or the value at the walls if those hold it fixed
    spread: Tensor  # the root mean square about the centre
    change: Tensor  # the root mean square of the change in one frame
    largest_change: Tensor
    largest_value: Tensor
    eigenvalue: Tensor  # (batch,): the squared wavenumber about which the power lies

    @classmethod
    def of(cls, history: Tensor, weights: Tensor, change_weights: Tensor, basis: Basis) -> "Scales":
        """Measure tokens (*space, time, batch, token), whose values and changes have weights.

        Those have the same axes, and may have one time for all.
        """
        axes = tuple(range(history.ndim - 2))

        def average(values: Tensor, weights: Tensor = weights) -> Tensor:
            repeats = values.shape[-3] // weights.shape[-3]
            return (values * weights).sum(axes) / (weights.sum(axes) * repeats).clamp_min(_ROUNDING)

        def root_mean_square(values: Tensor, weights: Tensor = weights) -> Tensor:
            return (average(values.square(), weights) + _ROUNDING**2).sqrt()

        magnitude = history.detach().abs().amax(axes)
        magnitude = magnitude.where(magnitude > 0, 1)
        history = history / magnitude  # or squares could leave the range of float32
        centre = average(history)
        if isinstance(basis, PinnedGridBasis):
            centre = centre + basis.wall_value((history - centre).mean(-3))
        spread = root_mean_square(history - centre)
        values = (history - centre) / spread
        largest_value = (values * (weights > 0)).abs().amax(axes)
        if history.shape[-3] == 1:
            change = _USUAL_CHANGE * root_mean_square(values)
            largest_change = _MOST_USUAL_CHANGES * _USUAL_CHANGE * (largest_value - average(values).abs())
            newest = values
        else:
            changes = values.diff(dim=-3)
            change = root_mean_square(changes, change_weights)
            largest_change = (changes * (change_weights > 0)).abs().amax(axes)
            newest = torch.cat([values[..., -1:, :, :], changes[..., -1:, :, :] / change], dim=-3)
        eigenvalue = _typical_eigenvalue(newest, basis)
        return cls(centre * magnitude, spread * magnitude, change, largest_change, largest_value, eigenvalue)

    def standardised(self, tokens: Tensor) -> Tensor:
        """Tokens (…, batch, token) about their centres, in units of their spreads."""
        return (tokens - self.centre) / self.spread


def area_mean(values: Tensor, basis: Basis) -> Tensor:
    """From (*space, …) to (…), weighted by area."""
    return torch.tensordot(basis.area_shares, values, basis.area_shares.ndim)


def mean_square(values: Tensor, basis: Basis) -> Tensor:
    """The `area_mean` of the squares."""
    return area_mean(values.square(), basis)


def _typical_eigenvalue(frames: Tensor, basis: Basis) -> Tensor:
    """The geometric mean of the eigenvalues above zero, weighted by the power of (*space, time, batch, token)."""
    coefficients = basis.analyse(frames.movedim(-3, -2).flatten(-2))
    power = coefficients.square().sum((1, 3)) * (basis.multiplicities * (basis.eigenvalues > 0))[:, None]
    return (basis.eigenvalues.clamp_min(1).log() @ power / (power.sum(0) + _ROUNDING)).exp()
