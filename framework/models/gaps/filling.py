"""Put finite values in the place of NaN, in standardised frames (time, *space, batch, channel)."""

import itertools

import torch
from torch import Tensor

from data_tools.geometry.domain import Domain
from framework.bases.tracing import can_read_values
from framework.models.gaps.estimation import estimated
from framework.models.gaps.smoothing import smoothest


def nearest_in_time(frames: Tensor) -> Tensor:
    """Fill each gap with the last value before it, or else with the first after it. A point with none stays NaN."""
    filled = list(frames)
    numbers = range(len(frames))
    for source, index in (*itertools.pairwise(numbers), *itertools.pairwise(reversed(numbers))):
        filled[index] = filled[source].where(filled[index].isnan(), filled[index])
    return torch.stack(filled)


def or_training_mean(frames: Tensor) -> Tensor:
    """Fill each gap with zero, which is the mean of the training data."""
    return frames.masked_fill(frames.isnan(), 0) if frames.shape[-1] else frames


def first_guess(frames: Tensor) -> Tensor:
    """Fill each gap with the nearest value in time, or else with the mean of that channel in that sample."""
    nearest = nearest_in_time(frames)
    is_known = ~nearest[0].isnan()
    total, count = (
        some.reshape(-1, *some.shape[-2:]).sum(0) for some in (or_training_mean(nearest[0]), is_known.to(frames))
    )
    return nearest.where(is_known, total / count.clamp_min(1))


def interpolated(frames: Tensor, domain: Domain) -> Tensor:
    """Fill the gaps from the values round them, whatever their units. A traced graph has only the `first_guess`."""
    if not frames.shape[-1]:
        return frames
    if not can_read_values():
        return first_guess(frames)
    measured = ~frames.isnan()
    if measured.all():
        return frames
    never = ~measured.any(0) & measured.flatten(0, -3).any(0)  # in a channel that has some value
    return estimated(smoothest(first_guess(frames), never, domain, order=2), measured, domain)
