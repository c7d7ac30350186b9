"""Kriging in time: the best linear forecast of many series that share one covariance, which is fitted to them."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from framework.models.zero_shot.bands import Bands

Parts = Callable[[Tensor], Tensor]  # from lags (lag,) to the correlations (…, part, lag) of a covariance's parts

_ROUGH = (1.5, 4.0, 12.0, 40.0)  # the memories, in frames, of the parts that wander
_SMOOTH = (1.5, 3.0, 6.0, 12.0, 24.0)  # and of those that change smoothly
_NUGGET = 1e-11  # of the mean square, which keeps a covariance invertible
_LONGEST_STEP = 10  # the factor on a variance in one round; a longer one may lose a part that is needed
_ROUNDS = 24  # of the fit


def steady_and_noisy(lags: Tensor) -> Tensor:
    """(part, lag): the correlations of a value that never changes, and of white noise."""
    return torch.stack([torch.ones_like(lags), (lags == 0).to(lags)])


def forgetting(lags: Tensor) -> Tensor:
    """(part, lag): those two, and the correlations of rough and of smooth series with memories of several lengths."""
    rough, smooth = (lags / lags.new_tensor(memories)[:, None] for memories in (_ROUGH, _SMOOTH))
    return torch.cat([steady_and_noisy(lags), (-rough).exp(), (-smooth.square() / 2).exp()])


@dataclass(frozen=True, eq=False)
class Covariance:
    """A stationary covariance in time, as a sum of parts."""

    parts: Parts
    variances: Tensor  # (…, 1, part)
    inverse: Tensor  # (…, time, time)
    deviance: Tensor  # (…): −2 log likelihood of one series, but for a constant

    @classmethod
    def fitted(cls, products: Tensor, parts: Parts, rounds: int) -> "Covariance":
        """The likeliest for series with these mean products (…, time, time), by MacKay's fixed-point iteration."""
        frames = products.shape[-1]
        times = torch.arange(frames, device=products.device)
        identity = torch.eye(frames).to(products)
        size = products.diagonal(dim1=-2, dim2=-1).mean(-1)[..., None, None]
        products = products / size.clamp_min(1e-300) + _NUGGET * identity
        correlations = parts(times.to(products))
        toeplitz = identity[:, (times[:, None] - times).abs().flatten()]  # from a value for each lag to a flat matrix
        variances = torch.ones_like(correlations.mT[..., :1, :]) / correlations.shape[-2]
        for number in range(rounds + 1):
            matrix = (variances @ correlations @ toeplitz).squeeze(-2).unflatten(-1, (frames, frames))
            matrix = matrix + _NUGGET * identity
            inverse = torch.linalg.inv_ex(matrix).inverse
            whitened = inverse @ products
            if number < rounds:
                both = torch.stack(torch.broadcast_tensors(whitened @ inverse, inverse), -3).flatten(-2)
                found, expected = (both @ toeplitz.T @ correlations.mT).clamp_min(1e-12).split(1, -2)
                variances = (variances * (found / expected).clamp(1 / _LONGEST_STEP, _LONGEST_STEP)).clamp_max(1e3)
        deviance = torch.linalg.slogdet(matrix).logabsdet + whitened.diagonal(dim1=-2, dim2=-1).sum(-1)
        return cls(parts, variances, inverse, deviance.nan_to_num(math.inf))

    def coefficients(self, lead: float) -> Tensor:
        """(…, time): each frame's weight in the forecast of the frame so far after the last."""
        lags = lead + torch.arange(self.inverse.shape[-1]).flip(0).to(self.inverse)
        return (self.variances @ self.parts(lags) @ self.inverse).squeeze(-2)


def kriged(bands: Bands, parts: Parts, rounds: int = _ROUNDS, reach: float = math.inf) -> Iterator[Tensor]:
    """The frames (batch, field, *space) that follow. They come to rest as the leads approach the `reach`."""
    covariance = Covariance.fitted(bands.products, parts, rounds)
    for lead in itertools.count(1):
        yield bands.combined(covariance.coefficients(lead if math.isinf(reach) else reach * math.tanh(lead / reach)))
