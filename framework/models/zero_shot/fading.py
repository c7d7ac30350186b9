"""The expert that lets each scale fade or repeat where it stands, as its own history suggests."""

import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from framework.models.problem import Problem
from framework.models.zero_shot.history import History, combined, time_products
from framework.models.zero_shot.kriging import Covariance, likeliest_frequency
from framework.models.zero_shot.lattice import Lattice

_MOST_FRAMES = 32
BANDS = True


def applies(problem: Problem) -> bool:
    """Whether there are frames enough for a covariance."""
    return problem.view.window >= 3


def fading(problem: Problem) -> Iterator[Tensor]:
    """Krige each band of each field in time, with one frequency for all their cycles."""
    history = History.of(problem, _MOST_FRAMES)
    frequency = likeliest_frequency(time_products(history.values, history.weights).mean(1))
    bands = Lattice.of(problem.domain).bands(history.values) if BANDS else [history.values]
    yield from map(history.frame, kriged(bands, history.weights, frequency[:, None]))


def kriged(bands: Sequence[Tensor], weights: Tensor, frequency: Tensor | None = None) -> Iterator[Tensor]:
    """The frames (batch, field, *space) that follow a sum of bands (batch, time, field, *space)."""
    covariance = Covariance.fitted(torch.stack([time_products(band, weights) for band in bands]), frequency)
    for lead in itertools.count(1):
        yield torch.stack([combined(*pair) for pair in zip(bands, covariance.coefficients(lead), strict=True)]).sum(0)
