"""The expert that lets the waves of each length swing and fade, as their own spectrum in time suggests."""

import math
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from framework.models.problem import Problem
from framework.models.zero_shot.bands import shells
from framework.models.zero_shot.history import History
from framework.models.zero_shot.kriging import forgetting, kriged

_MOST_FRAMES = 32
_LINES = 3  # of the spectrum in time, for each frame of the history
_COHERENCE = 2.5  # the time for which a line stays in step, over the length of the history
_ROUNDS = 12  # of the fit: stopping early keeps a spectrum from narrowing onto chance


def applies(problem: Problem) -> bool:
    """Whether there are frames enough for a covariance."""
    return problem.view.window >= 3


def waves(problem: Problem) -> Iterator[Tensor]:
    """Krige each shell of wavenumbers of each field in time."""
    history = History.of(problem, _MOST_FRAMES)
    bands = shells(history.values, history.weights, problem)
    yield from map(history.frame, kriged(bands, partial(_parts, history.values.shape[1]), _ROUNDS))


def _parts(frames: int, lags: Tensor) -> Tensor:
    """(part, lag): the correlations of series that forget, and of narrow lines at all frequencies."""
    count = _LINES * frames
    frequencies = math.pi * torch.arange(1, count + 1).to(lags)[:, None] / count
    lines = (frequencies * lags).cos() * (-(lags / (_COHERENCE * frames)).square()).exp()
    return torch.cat([forgetting(lags), lines])
