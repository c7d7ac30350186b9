"""Say where an input lies outside a family's training data, where a neural operator is wrong with no other sign."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from data_tools.format.statistics import FrameMoments, Moments
from data_tools.geometry.domain import Domain
from data_tools.geometry.solids import SOLID_DISTANCE, diagonal
from data_tools.notices import Notice
from framework.models.settings import FamilySpec

if TYPE_CHECKING:
    from torch import Tensor

UNFAMILIAR = "unfamiliar"  # the kind of its notices
# New draws from the training distribution fall a little outside the range that a finite sample had.
_PARAMETER_MARGIN = 0.1  # of the range, or of its end's own size if that is smaller
# A few environments span less than their distribution, so the errors on `val` are taken to hold somewhat further.
_VAL_MARGIN = 0.3
_VALUE_MARGIN = 0.25  # of the range
_SPREAD_FACTOR = 2.0


class UnfamiliarInputWarning(UserWarning):
    """A forecast should not be trusted: its input is unlike the training data, or its estimated error is large.

    Attributes:
        notice: The same as `forecast` gives it, with its `kind`.
    """

    def __init__(self, notice: Notice) -> None:
        super().__init__(notice)
        self.notice = notice

    def __str__(self) -> str:
        return self.notice.text


class _Comparison(NamedTuple):
    """One quantity of each channel. A range is (2, channel), or (2, sample, channel) in the input."""

    what: str
    found: np.ndarray
    trained: np.ndarray
    allowed: np.ndarray


def unfamiliar(spec: FamilySpec, inputs: Mapping[str, "Tensor"], domain: Domain) -> tuple[np.ndarray, list[Notice]]:
    """The samples (batch,) too far from training for its errors to hold; and a warning for each channel outside it.

    inputs, by group and in physical units: (batch, parameter), or else (batch, time, field, *space). NaN is left out.
    """
    is_outside = np.zeros(len(next(iter(inputs.values()))), bool)
    notices: dict[tuple[str, int], Notice] = {}
    for group, values in inputs.items():
        comparisons = (
            _comparisons(spec, group, values.detach().double().cpu().numpy(), domain) if values.numel() else ()
        )
        for what, found, trained, allowed in comparisons:
            below, above = found[0] < allowed[0], found[1] > allowed[1]
            near = _parameter_range(trained, _VAL_MARGIN) if group == "parameters" else allowed
            is_outside |= ((found[0] < near[0]) | (found[1] > near[1])).any(1)
            for channel in np.flatnonzero((below | above).any(0)).tolist():
                value = np.nanmin(found[0, :, channel]) if below[:, channel].any() else np.nanmax(found[1, :, channel])
                name = getattr(spec.description, group)[channel]
                known = "{} was trained on {:.3g} to {:.3g}".format(spec.description.family, *trained[:, channel])
                text = f"{what} {name} is {value:.3g}, but {known}. The prediction may be far off."
                notices.setdefault((group, channel), Notice.warning(UNFAMILIAR, text))
    if (lacks_solid := _lacks_solid(spec, inputs.get("static"))).any():
        lack = f"{spec.description.family} was always trained with a solid, and the input has none"
        text = f"{lack}. Mark it with NaN, or give its mask with solid= or --solid."
        return is_outside | lacks_solid, [Notice.warning(UNFAMILIAR, text), *notices.values()]
    return is_outside, list(notices.values())


def _lacks_solid(spec: FamilySpec, static: "Tensor | None") -> np.ndarray:
    """Whether each sample has no solid, though every trajectory of training had one."""
    description = spec.description
    if static is None or not description.has_solid:
        return np.zeros(1, bool)
    place = description.static.index(SOLID_DISTANCE)
    had_always = spec.statistics["static"].max[place] < 0.999 * diagonal(description.domain)
    return had_always & (static[:, 0, place].flatten(1) >= 0).all(1).cpu().numpy()


def _comparisons(spec: FamilySpec, group: str, values: np.ndarray, domain: Domain) -> Iterator[_Comparison]:
    trained = _range_of(spec.statistics[group])
    if group == "parameters":
        yield _Comparison(
            "The parameter", np.stack([values, values]), trained, _parameter_range(trained, _PARAMETER_MARGIN)
        )
        return
    frames = FrameMoments.of(values.reshape(-1, *values.shape[2:]), domain.area_shares())

    def over_time(lowest: np.ndarray, highest: np.ndarray) -> np.ndarray:
        lowest, highest = (some.reshape(values.shape[:3]) for some in (lowest, highest))
        return np.stack([np.fmin.reduce(lowest, axis=1), np.fmax.reduce(highest, axis=1)])

    margins = _VALUE_MARGIN * (trained[1] - trained[0])
    yield _Comparison("A value of", over_time(frames.min, frames.max), trained, _widened(trained, margins))
    if group == "fields" and "frame_means" in spec.statistics and domain.shape:
        means, spreads = (_range_of(spec.statistics[name]) for name in ("frame_means", "frame_spreads"))
        margins = _VALUE_MARGIN * (means[1] - means[0] + spec.statistics[group].std)
        yield _Comparison("The mean of", over_time(frames.mean, frames.mean), means, _widened(means, margins))
        found = np.sqrt(over_time(frames.variance, frames.variance))
        allowed = spreads * [[1 / _SPREAD_FACTOR], [_SPREAD_FACTOR]]
        yield _Comparison("The standard deviation of", found, spreads, _widened(allowed, 1e-6 * abs(trained).max(0)))


def _parameter_range(trained: np.ndarray, margin: float) -> np.ndarray:
    return _widened(trained, margin * np.minimum(trained[1] - trained[0], abs(trained)))


def _range_of(moments: Moments) -> np.ndarray:
    return np.array([moments.min, moments.max])


def _widened(ends: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """A range (2, channel) with margins, and with room for rounding."""
    return ends + np.array([[-1], [1]]) * (margins + 1e-6 * abs(ends))
