"""Kriging in time: the best linear forecast of many series that share one covariance, which is fitted to them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

_ROUGH = (1.5, 4.0, 12.0, 40.0)  # the memories, in frames, of the parts that wander
_SMOOTH = (1.5, 3.0, 6.0, 12.0, 24.0)  # and of those that change smoothly
_HARMONICS = 8
_COHERENCE = (0.5, 2.0)  # the periods for which the cycles that fade stay in step
_NUGGET = 1e-11  # of the mean square, which keeps a covariance invertible
_ROUNDS = 30
_FREQUENCIES = 48
_ZOOMS = 5
_LONGEST = 2.5


@dataclass(frozen=True, eq=False)
class Covariance:
    """A stationary covariance in time. It is a sum of parts: steady, noisy, fading, and perhaps in a cycle."""

    frequency: Tensor | None  # (…): of the cycle, in radians a frame
    variances: Tensor  # (…, part)
    inverse: Tensor  # (…, time, time)
    deviance: Tensor  # (…): −2 log likelihood of one series, but for a constant

    @classmethod
    def fitted(cls, products: Tensor, frequency: Tensor | None = None, rounds: int = _ROUNDS) -> "Covariance":
        """The likeliest covariance of series with these mean products (…, time, time), by minorising and maximising."""
        frames = products.shape[-1]
        times = torch.arange(frames, device=products.device)
        nugget = _NUGGET * torch.eye(frames).to(products)
        size = products.diagonal(dim1=-2, dim2=-1).mean(-1)[..., None, None]
        products = products / size.clamp_min(1e-300) + nugget
        parts = _parts(times.to(products), frequency)  # (…, part, lag)
        lags = (times[:, None] - times).abs().flatten()
        spread = torch.eye(frames).to(products)[:, lags]  # from a value for each lag to a flat matrix
        variances = torch.ones_like(parts[..., 0]) / parts.shape[-2]
        for number in range(rounds + 1):
            matrix = (variances[..., None, :] @ parts @ spread).squeeze(-2).unflatten(-1, (frames, frames)) + nugget
            inverse = torch.linalg.inv_ex(matrix).inverse
            whitened = inverse @ products
            if number < rounds:
                both = torch.stack(torch.broadcast_tensors(whitened @ inverse, inverse), -3).flatten(-2)
                found, expected = (both @ spread.T @ parts.mT).clamp_min(1e-12).unbind(-2)
                variances = variances * (found / expected) ** POWER
        deviance = torch.linalg.slogdet(matrix).logabsdet + whitened.diagonal(dim1=-2, dim2=-1).sum(-1)
        return cls(frequency, variances, inverse, deviance)

    def coefficients(self, lead: int) -> Tensor:
        """(…, time): each frame's weight in the forecast of the frame so far after the last."""
        lags = lead + torch.arange(self.inverse.shape[-1]).flip(0).to(self.inverse)
        return (self.variances[..., None, :] @ _parts(lags, self.frequency) @ self.inverse).squeeze(-2)


POWER = 0.75


def likeliest_frequency(products: Tensor) -> Tensor:
    """(batch,): the frequency of the cycle that best explains series with the mean products (batch, time, time)."""
    lowest = 2 * math.pi / (_LONGEST * products.shape[-1])
    candidates = (
        torch.linspace(math.log(lowest), math.log(math.pi), _FREQUENCIES).to(products).expand(len(products), -1)
    )
    step = math.log(math.pi / lowest) / (_FREQUENCIES - 1)
    for _ in range(_ZOOMS):
        deviance = Covariance.fitted(products[:, None], candidates.exp()).deviance
        best = candidates.gather(1, deviance.nan_to_num(math.inf).argmin(1, keepdim=True))
        step /= 4
        candidates = best + step * torch.arange(-3, 4).to(best)
    return best[:, 0].exp()


def _parts(lags: Tensor, frequency: Tensor | None) -> Tensor:
    """(…, part, lag): each part's correlation at these lags."""
    rough, smooth = (lags / lags.new_tensor(memories)[:, None] for memories in (_ROUGH, _SMOOTH))
    parts = torch.cat(
        [torch.ones_like(lags)[None], (lags == 0).to(lags)[None], (-rough).exp(), (-smooth.square() / 2).exp()]
    )
    if frequency is None:
        return parts
    phases = frequency[..., None, None] * lags
    numbers = torch.arange(1, _HARMONICS + 1).to(lags)[:, None]
    # Each part holds all the harmonics up to some number, so that none is stronger than those below it.
    cycles = (numbers * phases).cos().cumsum(-2) / numbers
    fading = phases.cos() * (-phases / (2 * math.pi * lags.new_tensor(_COHERENCE)[:, None])).exp()
    return torch.cat([parts.expand(*frequency.shape, -1, -1), cycles, fading], -2)
