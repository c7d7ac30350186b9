"""The expert that continues the history's linear modes: a dynamic mode decomposition with time delays."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from framework.models.problem import Problem
from framework.models.zero_shot.bands import shells
from framework.models.zero_shot.history import History

_MOST_FRAMES = 32
_HELD_BACK = 2
_ORDERS = (0.25, 0.5, 0.75, 1.0)  # of the recurrences, over the highest that the history allows
_RIDGES = (1e-10, 1e-7, 1e-5, 1e-3, 1e-1)


def applies(problem: Problem) -> bool:
    """Whether there are frames enough for one change to be fitted to another."""
    return problem.view.window >= 3


def linear_modes(problem: Problem) -> Iterator[Tensor]:
    """Continue the changes in each shell of wavenumbers by linear recurrences, which all its waves and fields share."""
    history = History.of(problem, _MOST_FRAMES)
    changes = history.values.diff(dim=1)
    bands = shells(changes, history.weights, problem)
    products = bands.products.mean(2).flatten(0, 1)
    series = max(math.prod(changes.shape[2:]) // len(bands.products), 1)
    shares = _shares(products, series)
    frame = history.values[:, -1]
    for coefficients in _continued(_recurrences(products, series)):
        frame = frame + bands.combined((shares[:, None] @ coefficients).unflatten(0, (-1, len(frame))))
        yield history.frame(frame)


def _shares(products: Tensor, series: int) -> Tensor:
    """(batch, recurrence): each one's share of the forecast, from its error on the frames that are held back."""
    count = products.shape[-1]
    held_back = min(_HELD_BACK, max(count - 2, 0))
    given = count - held_back
    errors = products.new_zeros(len(products), len(_ORDERS) * len(_RIDGES))
    missed = products.new_zeros(*errors.shape, count)
    coming = _continued(_recurrences(products[:, :given, :given], series))
    for number in range(given, count):
        missed[..., :given] += next(coming)
        missed[..., number] -= 1
        errors += (missed @ products * missed).sum(-1)
    return (-2 * errors.clamp_min(1e-30).log()).softmax(-1)


def _recurrences(products: Tensor, series: int) -> Tensor:
    """(batch, recurrence, time): the weights of the newest changes in the next, for each order and ridge."""
    count = products.shape[-1]
    recurrences = products.new_zeros(len(products), len(_ORDERS), len(_RIDGES), count)
    if count < 2:
        return recurrences.flatten(1, 2)
    highest = min(count - 1, max(count * series // (series + 1), 1))  # with as many equations as unknowns
    for number, share in enumerate(_ORDERS):
        order = math.ceil(share * highest)
        moments = products.unfold(1, order + 1, 1).unfold(2, order + 1, 1).diagonal(dim1=1, dim2=2).sum(-1)
        moments = moments / moments.diagonal(dim1=-2, dim2=-1).mean(-1).clamp_min(1e-300)[:, None, None]
        ridges = products.new_tensor(_RIDGES)[:, None, None] * torch.eye(order).to(products)
        fitted = torch.linalg.solve_ex(moments[:, None, :-1, :-1] + ridges, moments[:, None, :-1, -1:]).result
        recurrences[:, number, :, -order:] = _without_growth(fitted[..., 0])
    return recurrences.flatten(1, 2)


def _without_growth(recurrence: Tensor) -> Tensor:
    """The recurrence (…, order) with each mode that grows made to decay as quickly instead."""
    order = recurrence.shape[-1]
    companion = torch.eye(order).to(recurrence).roll(1, 1).repeat(*recurrence.shape[:-1], 1, 1)
    companion[..., -1, :] = recurrence.nan_to_num(0, 0, 0)
    roots = torch.linalg.eigvals(companion)
    roots = roots / roots.abs().clamp_min(1) ** 2
    polynomial = torch.ones_like(roots[..., :1])
    for root in roots.split(1, -1):
        zero = torch.zeros_like(root)
        polynomial = torch.cat([zero, polynomial], -1) - root * torch.cat([polynomial, zero], -1)
    return -polynomial[..., :-1].real


def _continued(recurrences: Tensor) -> Iterator[Tensor]:
    """Each coming change, as weights (batch, recurrence, time) of the given ones."""
    weights = recurrences
    while True:
        yield weights
        weights = functional.pad(weights[..., :-1], (1, 0)) + weights[..., -1:] * recurrences
