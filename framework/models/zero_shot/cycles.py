"""The expert that takes the history for a part of one cycle: a mean, and the harmonics of one frequency."""

import math
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from framework.models.problem import Problem
from framework.models.zero_shot.bands import shells
from framework.models.zero_shot.history import History
from framework.models.zero_shot.kriging import Covariance, kriged, steady_and_noisy

_MOST_FRAMES = 32
_HARMONICS = 8
_LONGEST = 2.5  # period, over the length of the history
_SCANNED = 64  # frequencies
_SCAN_NOISE = 1e-3  # which widens the likelihood's peak, so that the scan cannot step over it
_ZOOMS = 4
_STRONGEST = 12  # the bands and fields that settle the frequency
_ROUNDS = 10  # of each fit in the search


def applies(problem: Problem) -> bool:
    """Whether there are frames enough for a frequency."""
    return problem.view.window >= 3


def cycle(problem: Problem) -> Iterator[Tensor]:
    """Krige each shell of wavenumbers of each field in time, with the harmonics of one frequency for its covariance."""
    history = History.of(problem, _MOST_FRAMES)
    bands = shells(history.values, history.weights, problem)
    frequency = _likeliest_frequency(bands.products.transpose(0, 1).flatten(1, 2))
    yield from map(history.frame, kriged(bands, partial(_parts, frequency)))


def _likeliest_frequency(products: Tensor) -> Tensor:
    """(batch, 1): in radians a frame, from the products (batch, band, time, time) of all the fields' bands."""
    frames = products.shape[-1]
    lowest = 2 * math.pi / (_LONGEST * frames)
    step = math.log(math.pi / lowest) / (_SCANNED - 1)
    candidates = lowest * (step * torch.arange(_SCANNED).to(products)).exp()
    power = (products.diagonal(dim1=-2, dim2=-1).mean(-1) - products.mean((-2, -1))).clamp_min(0)
    noise = _SCAN_NOISE * power.sum(1).view(-1, 1, 1, 1) * torch.eye(frames).to(products)
    deviance = Covariance.fitted(products.sum(1, keepdim=True) + noise, partial(_parts, candidates), _ROUNDS).deviance
    frequency = candidates[deviance.argmin(1, keepdim=True)]

    # A band holds fewer harmonics than the whole does, so it tells more of their frequency.
    power, strongest = power.topk(min(_STRONGEST, power.shape[1]))
    products = products.take_along_dim(strongest[..., None, None], 1)
    for zoom in range(_ZOOMS):
        candidates = frequency * (step / 2 / 3**zoom * torch.arange(-3, 4).to(products)).exp()
        deviance = Covariance.fitted(products[:, None], partial(_parts, candidates[..., None]), _ROUNDS).deviance
        frequency = candidates.gather(1, (deviance * power[:, None]).sum(-1).argmin(1, keepdim=True))
    return frequency


def _parts(frequency: Tensor, lags: Tensor) -> Tensor:
    """(…, part, lag): correlations that each hold all the harmonics up to one, so that none outweighs a lower one."""
    numbers = torch.arange(1, _HARMONICS + 1).to(lags)[:, None]
    harmonics = (numbers * frequency[..., None, None] * lags).cos().cumsum(-2) / numbers
    return torch.cat([steady_and_noisy(lags).expand(*frequency.shape, -1, -1), harmonics], -2)
