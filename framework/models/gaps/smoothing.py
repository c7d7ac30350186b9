"""Weigh the waves of frames (time, *space, batch, channel), and continue frames smoothly across their gaps."""

import torch
from torch import Tensor

from data_tools.geometry.domain import Domain, Sphere
from framework.bases.selection import area_shares_of, basis_for
from framework.models.gaps.least_squares import conjugate_gradients

_MOST_SPHERE_DEGREES = 128
_MOST_STEPS = 60
_TOLERANCE = 1e-4


class Modes:
    """A domain's modes, for frames of the type of `like`. On a mesh or a large sphere they miss some detail."""

    def __init__(self, domain: Domain, like: Tensor) -> None:
        is_large = isinstance(domain, Sphere) and domain.exact_degrees > _MOST_SPHERE_DEGREES
        self.basis = basis_for(domain, _MOST_SPHERE_DEGREES if is_large else None, like)
        self.shares = area_shares_of(domain, like)[..., None, None]
        # Each mode's wavenumber over the highest.
        self.fineness = (self.basis.eigenvalues / self.basis.eigenvalues.max().clamp_min(1e-30)).sqrt()

    def analyse(self, frames: Tensor) -> Tensor:
        """The coefficients, (mode, part, time, batch, channel)."""
        return self.basis.analyse(frames.movedim(0, -3).flatten(-3, -2)).unflatten(-2, (len(frames), -1))

    def synthesise(self, coefficients: Tensor) -> Tensor:
        """The inverse of `analyse`."""
        columns = self.basis.synthesise(coefficients.flatten(-3, -2))
        return columns.unflatten(-2, (coefficients.shape[-3], -1)).movedim(-3, 0)

    def weighted(self, frames: Tensor, inside: Tensor, outside: Tensor | float) -> Tensor:
        """Half the gradient of a weighted mean square: by (mode, batch, channel) inside the modes, and outside them."""
        gains = (inside - outside)[:, None, None]
        return self.shares * (outside * frames + self.synthesise(gains * self.analyse(frames)))


def smoothest(frames: Tensor, missing: Tensor, domain: Domain, order: int) -> Tensor:
    """The frames with those values where they are `missing` that give their derivatives of an `order` the least square.

    What the frames hold there must be finite, and is the first guess. Gradients pass through the other values.
    """
    with torch.no_grad():
        guess = frames.double()
        modes = Modes(domain, guess)
        weights = modes.fineness[:, None, None] ** (2 * order)

        def slope(values: Tensor) -> Tensor:
            return missing * modes.weighted(values, weights, 1.0)

        level = guess.flatten(0, -3).mean(0)  # or a large offset would bend the frames at a wall that holds them at 0
        guess = guess + conjugate_gradients(slope, -slope(guess - level), _TOLERANCE, _MOST_STEPS)
    return guess.to(frames).where(missing, frames)
