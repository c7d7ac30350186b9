"""Say where an input lies outside a family's training data, where a neural operator is wrong with no other sign."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from data_tools.format.statistics import FrameMoments, Moments
from data_tools.geometry.domain import Domain
from framework.models.settings import FamilySpec

if TYPE_CHECKING:
    from torch import Tensor

# New draws from the training distribution fall a little outside the range that a finite sample had.
_PARAMETER_MARGIN = 0.1  # of the range, or of its end's own size if that is smaller
_VALUE_MARGIN = 0.25  # of the range
_SPREAD_FACTOR = 2.0
Ends = tuple[float, float]  # of a range


class UnfamiliarInputWarning(UserWarning):
    """An input's parameters or statistics lie outside those of the training data, or a self-check has failed."""


def unfamiliar(spec: FamilySpec, inputs: Mapping[str, "Tensor"], domain: Domain) -> Iterator[str]:
    """A message for each channel of `inputs` that lies outside its range in training.

    inputs, by group and in physical units: (batch, parameter), or else (batch, time, field, *space).
    """
    for group, values in inputs.items():
        reported = set()
        array = values.detach().double().cpu().numpy()
        if not array.size:
            continue
        for channel, what, found, trained, allowed in _comparisons(spec, group, array, domain):
            if channel not in reported and (found[0] < allowed[0] or found[1] > allowed[1]):
                reported.add(channel)
                name = getattr(spec.description, group)[channel]
                value = found[0] if found[0] < allowed[0] else found[1]
                known = f"{spec.description.family} was trained on {trained[0]:.3g} to {trained[1]:.3g}"
                yield f"{what} {name} is {value:.3g}, but {known}. The prediction may be far off."


def _comparisons(
    spec: FamilySpec, group: str, values: np.ndarray, domain: Domain
) -> Iterator[tuple[int, str, Ends, Ends, Ends]]:
    """Yield a channel, the name of a quantity, and three ranges of it: in the input, in training, and allowed."""
    trained = spec.statistics[group]
    if group == "parameters":
        for channel, found, (low, high) in _ranges(Moments.of_numbers(values), trained):
            below, above = (_PARAMETER_MARGIN * min(high - low, abs(end)) + 1e-6 * abs(end) for end in (low, high))
            yield channel, "The parameter", found, (low, high), (low - below, high + above)
        return
    frames = FrameMoments.of(values.reshape(-1, *values.shape[2:]), domain.area_shares())
    for channel, found, (low, high) in _ranges(frames.pooled(), trained):
        margin = _VALUE_MARGIN * (high - low) + 1e-6 * max(abs(low), abs(high))
        yield channel, "A value of", found, (low, high), (low - margin, high + margin)
    if group == "fields" and "frame_means" in spec.statistics and domain.shape:
        for channel, found, (low, high) in _ranges(Moments.of_numbers(frames.mean), spec.statistics["frame_means"]):
            margin = _VALUE_MARGIN * (high - low + trained.std[channel]) + 1e-6 * max(abs(low), abs(high))
            yield channel, "The mean of", found, (low, high), (low - margin, high + margin)
        spreads = Moments.of_numbers(np.sqrt(frames.variance))
        for channel, found, (low, high) in _ranges(spreads, spec.statistics["frame_spreads"]):
            allowed = (low / _SPREAD_FACTOR, high * _SPREAD_FACTOR)
            yield channel, "The standard deviation of", found, (low, high), allowed


def _ranges(found: Moments, trained: Moments) -> Iterator[tuple[int, Ends, Ends]]:
    for channel, count in enumerate(found.count):
        if count:
            yield channel, (found.min[channel], found.max[channel]), (trained.min[channel], trained.max[channel])
