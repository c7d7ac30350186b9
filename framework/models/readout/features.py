"""The sums over space from which a readout makes its quantities. Each is a local value under some weights."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from data_tools.geometry.domain import Domain
from data_tools.geometry.solids import SOLID_DISTANCE
from data_tools.trajectory import Description
from framework.models.readout.regions import regions_of

_MOST_CROSSED = 9  # channels whose products are all taken; more are only squared


class Block(NamedTuple):
    """Some features that a readout takes all together, or not at all."""

    local: str  # "one", "values", "products", "slopes", "slope_products", "rates", "extremes" or "shape"
    region: str  # "domain", "sides", "waves" or "solid"
    power: int = 0  # of the parameters, each of which multiplies all the sums; 0 leaves them as they are


class Scales(NamedTuple):
    """What brings a readout's inputs near to one."""

    means: Sequence[float]  # of the fields, the forcing and the static fields
    spreads: Sequence[float]
    params: Sequence[float]  # typical values


class Snapshots(NamedTuple):
    """Frames and all else that a readout reads, in physical units. NaN marks a missing value."""

    domain: Domain
    frames: Tensor  # (batch, time, field, *space)
    before: Tensor  # the frame before each
    intervals: Tensor  # (batch, time): the time since then, over the family's `dt`
    forcing: Tensor  # (batch, time, field, *space)
    static: Tensor  # (batch, field, *space)
    params: Tensor  # (batch, parameter)


class Features:
    """Computes blocks of features of some snapshots, each (batch, time, feature). Shared parts are computed once."""

    def __init__(self, snapshots: Snapshots, description: Description, scales: Scales) -> None:
        self._given = snapshots
        self._description = description
        self._scales = scales
        self._regions = regions_of(snapshots.domain, description.domain)
        self._points = len(self._regions.shares)
        self._sums: dict[tuple[str, str], Tensor] = {}

    def __call__(self, block: Block) -> Tensor:
        """The features of one block."""
        if block[:2] not in self._sums:
            self._sums[block[:2]] = self._summed(block.local, block.region)
        sums = self._sums[block[:2]]
        if not block.power:
            return sums
        factors = (self._given.params / sums.new_tensor(self._scales.params)) ** block.power
        return (sums[..., None] * factors[:, None, None]).flatten(2)

    def _summed(self, local: str, region: str) -> Tensor:
        batch, times = self._given.frames.shape[:2]
        if local == "one":
            return self._given.frames.new_ones(batch, times, 1)
        if local == "shape":
            return self._shape()[:, None].expand(-1, times, -1)
        if local == "extremes":
            return torch.cat([self._fields.amax(3), self._fields.amin(3)], 2)
        values = getattr(self, f"_{local}")
        if region == "solid":
            return (values.flatten(1, 2) @ self._around.mT).reshape(batch, times, -1)
        weights = self._regions.shares[None] if region == "domain" else getattr(self._regions, region)
        return (values @ values.new_tensor(weights).T).flatten(2)

    def _standardised(self, values: Tensor, channels: slice) -> Tensor:
        """Values (batch, time, channel, *space) with their points in a row, and with 0 for those that are missing."""
        means, spreads = (values.new_tensor(some[channels])[:, None] for some in self._scales[:2])
        values = values.reshape(*values.shape[:3], self._points)
        return (values.where(~values.isnan(), means) - means) / spreads

    @functools.cached_property
    def _fields(self) -> Tensor:
        return self._standardised(self._given.frames, slice(len(self._description.fields)))

    @functools.cached_property
    def _channels(self) -> Tensor:
        """The fields, the forcing and the static fields, but for a solid's distance."""
        description, given = self._description, self._given
        first = len(description.fields)
        channels = [self._fields]
        if description.forcing:
            channels.append(self._standardised(given.forcing, slice(first, first + len(description.forcing))))
        if kept := [place for place, name in enumerate(description.static) if name != SOLID_DISTANCE]:
            static = self._standardised(given.static[:, None], slice(first + len(description.forcing), None))
            channels.append(static[:, :, kept].expand(-1, given.frames.shape[1], -1, -1))
        return torch.cat(channels, 2)

    @functools.cached_property
    def _values(self) -> Tensor:
        return torch.cat([torch.ones_like(self._channels[:, :, :1]), self._channels], 2)

    @functools.cached_property
    def _products(self) -> Tensor:
        return _in_pairs(self._channels)

    @functools.cached_property
    def _slopes(self) -> Tensor:
        return self._regions.gradient(self._fields)

    @functools.cached_property
    def _slope_products(self) -> Tensor:
        return _in_pairs(self._slopes)

    @functools.cached_property
    def _rates(self) -> Tensor:
        given = self._given
        before = given.before.where(~(given.before.isnan() | given.frames.isnan()), given.frames)
        change = self._fields - self._standardised(before, slice(len(self._description.fields)))
        return change / given.intervals[:, :, None, None]

    @functools.cached_property
    def _distance(self) -> Tensor:
        distance = self._given.static[:, self._description.static.index(SOLID_DISTANCE)]
        return distance.reshape(-1, self._points).nan_to_num(1e6 * self._regions.spacing)

    @functools.cached_property
    def _around(self) -> Tensor:
        return self._regions.around(self._distance)

    def _shape(self) -> Tensor:
        """The solid's size, its centre and the squares of that, and its spread along each axis: (batch, feature)."""
        distance = self._distance
        inside = (0.5 - distance / self._regions.spacing).clamp(0, 1) * distance.new_tensor(self._regions.shares)
        size = inside.sum(1, keepdim=True)
        places = distance.new_tensor(self._regions.places - 0.5)
        centre, second = ((inside @ some.T) / (size + 1e-12) for some in (places, places.square()))
        return torch.cat([size, centre, centre.square(), second - centre.square()], 1)


def _in_pairs(values: Tensor) -> Tensor:
    """The products of each two channels of (batch, time, channel, point), or only their squares if they are many."""
    if (count := values.shape[2]) > _MOST_CROSSED:
        return values.square()
    return torch.cat([values[:, :, first : first + 1] * values[:, :, first:] for first in range(count)], 2)
