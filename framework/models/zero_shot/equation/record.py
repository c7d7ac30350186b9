"""Histories that obey one equation, in that equation's units and layout."""

import functools
import math
from dataclasses import astuple, dataclass, replace

import numpy as np
import torch
from torch import Tensor

from data_tools.format.statistics import Moments
from data_tools.geometry.domain import Grid
from framework.bases.selection import area_shares_of
from framework.models.continuous.units import scales_of
from framework.models.settings import FamilySpec, ModelSettings
from framework.models.view import FamilyView

_DIFFERENCE_FRAMES = 5
_CONSERVED = 1e-3  # the change in the mean, over that at a point
_MEDIAN_SQUARE = 0.455  # of a standard normal number


@dataclass(frozen=True, eq=False)
class Record:
    """The frames of some trajectories, each channel over its root mean square. All lies on the CPU, in float32.

    A record `with_rates` has twice the fields: each one that was given, and then the rate at which each changes.
    """

    view: FamilyView  # names the channels, and has their statistics
    frames: Tensor  # (time, field, trajectory, *space)
    inputs: Tensor  # (time, channel, trajectory, *space): the static fields, and then the forcing
    measured: Tensor | None  # like the given fields of `frames`; None if all values are
    rate_scales: tuple[float, ...] = ()  # by given field: its change in a frame for a unit of its rate

    @functools.cached_property
    def scales(self) -> list[float]:
        """The physical size of a unit of each field and input."""
        return scales_of(self.view)

    @property
    def fields(self) -> int:
        """How many fields the equation has."""
        return self.frames.shape[1]

    @property
    def given(self) -> int:
        """How many of them were given."""
        return self.fields - len(self.rate_scales)

    @property
    def is_second_order(self) -> bool:
        """Whether the rates are fields."""
        return bool(self.rate_scales)

    @property
    def searched(self) -> range:
        """The fields whose terms are to be found: the rates, if there are any."""
        return range(len(self.rate_scales), self.fields)

    @functools.cached_property
    def noise(self) -> Tensor:
        """(given field,): the variance of any white noise, from differences in time and space that motion lacks."""
        frames = self.frames.detach()[:, : self.given].double()
        if len(frames) < 4 or not isinstance(self.view.domain, Grid) or max(frames.shape[3:], default=0) < 16:
            return torch.zeros(self.given)
        # All three are the same for noise. A median passes over fronts.
        slow, coarse, fine = (_median_square(frames, *orders) for orders in ((1, 6), (3, 2), (3, 6)))
        is_white = (slow < 1.6 * fine) & (coarse < 3 * fine)
        return (fine * is_white / _MEDIAN_SQUARE).float()

    @functools.cached_property
    def misfit_of_noise(self) -> Tensor:
        """(given field,): about the misfit that the `noise` leaves to the right equation."""
        changes = self.frames.detach()[:, : self.given].diff(dim=0).transpose(0, 1).flatten(1).square().mean(1)
        return (1.3 * self.noise / changes.clamp_min(1e-30)).sqrt()

    def conserves(self, field: int) -> bool:
        """Whether a field's mean over space stays as it is; for a rate, whether that of its field does."""
        changes = self.frames.detach()[:, field % self.given].diff(dim=0)
        shares = area_shares_of(self.view.domain, changes)
        drifts, squares = (torch.tensordot(some, shares, shares.ndim) for some in (changes, changes.square()))
        return bool(drifts.square().mean() < _CONSERVED**2 * squares.mean())

    def with_rates(self) -> "Record":
        """The record for an equation of second order in time, as the given fields obey if others are hidden."""
        description = self.view.description
        rates = _rates(self.frames)
        sizes = _sizes(rates.detach())
        physical = rates.detach().double() * by_field(rates, np.array(self.scales[: self.fields]) / description.dt)
        moments = self.view.spec.statistics["fields"], moments_of(physical)
        joined = Moments(*(own + rate for own, rate in zip(*map(astuple, moments), strict=True)))
        names = (*description.fields, *(f"∂t {name}" for name in description.fields))
        statistics = {**self.view.spec.statistics, "fields": joined, "increments": joined}
        view = FamilyView(FamilySpec(replace(description, fields=names), statistics), ModelSettings())
        return replace(self, view=view).with_frames(self.frames, self.inputs, self.measured, tuple(sizes))

    def with_frames(
        self, frames: Tensor, inputs: Tensor, measured: Tensor | None, rate_scales: tuple[float, ...]
    ) -> "Record":
        """A record in the same units, of other given frames. Any rates are estimated by differences."""
        if rate_scales:
            frames = torch.cat([frames, _rates(frames) / by_field(frames, np.array(rate_scales)).float()], dim=1)
        return Record(self.view, frames, inputs, measured, rate_scales)


def by_field(like: Tensor, values: np.ndarray) -> Tensor:
    """One value for each field, in a shape that broadcasts over `like` (time, field, …)."""
    return torch.from_numpy(values).view(-1, *[1] * (like.ndim - 2))


def moments_of(values: Tensor) -> Moments:
    """The moments of each field of values (time, field, …)."""
    return Moments.of_numbers(values.movedim(1, -1).flatten(0, -2).numpy())


def _median_square(frames: Tensor, in_time: int, in_space: int) -> Tensor:
    """(field,): that of differences of some orders in time and along the longest axis, over their gain on noise."""
    differences = frames.diff(in_time, dim=0).diff(in_space, dim=3 + int(np.argmax(frames.shape[3:])))
    gain = math.comb(2 * in_time, in_time) * math.comb(2 * in_space, in_space)
    return differences.square().transpose(0, 1).flatten(1).median(1).values / gain


def _sizes(values: Tensor) -> list[float]:
    return [size or 1.0 for size in values.transpose(0, 1).flatten(1).double().square().mean(1).sqrt().tolist()]


def _rates(frames: Tensor) -> Tensor:
    """The rate at each frame, by the polynomial through those nearest to it."""
    return torch.tensordot(interpolation_in_time(len(frames), np.arange(len(frames)), derivative=True), frames, 1)


def interpolation_in_time(count: int, times: np.ndarray, derivative: bool = False) -> Tensor:
    """The weights (time, frame) that give, at some times, the polynomial through the nearest of `count` frames."""
    nearest = min(_DIFFERENCE_FRAMES, count)
    weights = np.zeros((len(times), count))
    for row, time in zip(weights, times, strict=True):
        first = int(np.clip(np.floor(time + 0.5) - nearest // 2, 0, count - nearest))
        powers = np.vander(np.arange(first, first + nearest) - time, increasing=True)
        row[first : first + nearest] = np.linalg.inv(powers)[int(derivative)]
    return torch.from_numpy(weights).float()
