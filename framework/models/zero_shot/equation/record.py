"""Histories that obey one equation, in that equation's units and layout."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from data_tools.format.statistics import Moments
from data_tools.geometry.domain import Grid
from framework.bases.selection import area_shares_of
from framework.models.continuous.units import scales_of
from framework.models.problem import Problem
from framework.models.settings import FamilySpec, ModelSettings
from framework.models.view import FamilyView, Standardiser
from framework.models.zero_shot.equation.ends import without_false_periods

_GROUPS = ("fields", "static", "forcing")
_LARGEST_MEAN = 25.0  # over the spread. Beyond it, a field's powers are too alike, so the mean is taken out.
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
    def searched(self) -> range:
        """The fields whose terms are to be found: the rates, if there are any."""
        return range(len(self.rate_scales), self.fields)

    @functools.cached_property
    def noise(self) -> Tensor:
        """(given field,): the variance of any white noise, from differences in time and space that motion lacks."""
        frames = self.frames.detach()[:, : self.given].double()
        if len(frames) < 4 or not isinstance(self.view.domain, Grid) or max(frames.shape[3:], default=0) < 16:
            return torch.zeros(self.given)
        axis = 3 + int(np.argmax(frames.shape[3:]))
        # Each is the same for noise: the median, which passes over fronts, of a squared difference over its gain.
        slow, coarse, fine = (
            (frames.diff(in_time, dim=0).diff(in_space, dim=axis).square() / gain)
            .transpose(0, 1)
            .flatten(1)
            .median(1)
            .values
            for in_time, in_space, gain in ((1, 6, 2 * 924), (3, 2, 20 * 6), (3, 6, 20 * 924))
        )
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
        physical = rates.detach().double() * _by_field(rates, np.array(self.scales[: self.fields]) / description.dt)
        moments = self.view.spec.statistics["fields"], _moments(physical)
        joined = Moments(*(own + rate for own, rate in zip(*map(_parts, moments), strict=True)))
        names = (*description.fields, *(f"∂t {name}" for name in description.fields))
        statistics = {**self.view.spec.statistics, "fields": joined, "increments": joined}
        view = FamilyView(FamilySpec(replace(description, fields=names), statistics), ModelSettings())
        return replace(self, view=view).with_frames(self.frames, self.inputs, self.measured, tuple(sizes))

    def with_frames(
        self, frames: Tensor, inputs: Tensor, measured: Tensor | None, rate_scales: tuple[float, ...]
    ) -> "Record":
        """A record in the same units, of other given frames. Any rates are estimated by differences."""
        if rate_scales:
            frames = torch.cat([frames, _rates(frames) / _by_field(frames, np.array(rate_scales)).float()], dim=1)
        return Record(self.view, frames, inputs, measured, rate_scales)


class Conversion:
    """Converts between some samples of a problem, which are standardised, and the units of their equation."""

    def __init__(self, problem: Problem, samples: slice) -> None:
        self._samples = samples
        self._view = view = problem.view
        description = replace(view.description, domain=problem.domain, parameters=(), symmetries=(), units={})
        if "dt" in (names := view.description.parameters):  # each trajectory has a step of its own
            own = (problem.params * view.typical_params)[samples, names.index("dt")]
            description = replace(description, dt=float(own.mean()))
        statistics = {}
        self._maps: dict[str, tuple[Tensor, Tensor]] = {}
        for group, values in zip(_GROUPS, _groups(problem, 0, view.window), strict=True):
            if not (names := getattr(description, group)):
                continue
            mean, std = self._scaler(getattr(view, group), len(problem.params))
            physical = _fields_first(values[..., samples, :].detach().cpu().double() * std + mean)
            moments = _moments(physical)
            centres = np.array([_centre(*pair) for pair in zip(moments.mean, moments.std, strict=True)])
            statistics[group] = moments = _moments(physical - _by_field(physical, centres))
            sizes = torch.from_numpy(np.hypot(moments.mean, moments.std))
            sizes = sizes.where(sizes > 0, 1)
            self._maps[group] = std / sizes, (mean - torch.from_numpy(centres)) / sizes
            names = [f"({name} {-by:+g})" if by else name for name, by in zip(names, centres, strict=True)]
            description = replace(description, **{group: tuple(names)})
        if isinstance(grid := description.domain, Grid):
            history = _fields_first(problem.frames[: view.window, ..., samples, :].detach().cpu().float())
            description = replace(description, domain=without_false_periods(history.numpy(), grid))
        spec = FamilySpec(description, statistics | {"increments": statistics["fields"]})
        self._equation_view = FamilyView(spec, ModelSettings())

    def record(self, problem: Problem) -> Record:
        """The history of a problem with the same standardisation, which may have more frames or fewer."""
        window = problem.view.window
        frames = self._converted("fields", problem.frames[:window])
        measured = None if problem.measured is None else _fields_first(problem.measured[..., self._samples, :].cpu())
        measured = None if measured is None or measured.all() else measured
        return Record(self._equation_view, frames, self.inputs(problem, 0, window), measured)

    def inputs(self, problem: Problem, start: int, stop: int) -> Tensor:
        """The static fields and the forcing of some frames, (time, channel, trajectory, *space)."""
        _, static, forcing = _groups(problem, start, stop)
        parts = [self._converted(*pair) for pair in (("static", static), ("forcing", forcing))]
        return torch.cat([part.expand(stop - start, *part.shape[1:]) for part in parts], dim=1)

    def standardised(self, frame: Tensor) -> Tensor:
        """From (field, trajectory, *space) to the problem's (*space, sample, field), on the CPU."""
        factor, shift = self._maps["fields"]
        return (frame.movedim((0, 1), (-1, -2)).double() - shift) / factor

    def _converted(self, group: str, values: Tensor) -> Tensor:
        factor, shift = self._maps.get(group, (1.0, 0.0))
        return _fields_first(values[..., self._samples, :].cpu().double() * factor + shift).float()

    def _scaler(self, scaler: Standardiser, batch: int) -> list[Tensor]:
        return [some.cpu().double().expand(batch, -1)[self._samples] for some in (scaler.mean, scaler.std)]


def _groups(problem: Problem, start: int, stop: int) -> tuple[Tensor, Tensor, Tensor]:
    static = problem.static[None]
    forcing = problem.forcing[start:stop] if problem.view.description.forcing else static[..., :0]
    return problem.frames[start:stop], static, forcing


def _centre(mean: float, std: float) -> float:
    """What is taken out of a channel: nothing, or its mean to a tenth of its spread, which is short to print."""
    return round(mean, 1 - int(np.floor(np.log10(std)))) if 0 < _LARGEST_MEAN * std < abs(mean) else 0.0


def _fields_first(values: Tensor) -> Tensor:
    """From (time, *space, sample, field) to (time, field, sample, *space)."""
    return values.movedim((-1, -2), (1, 2)).contiguous()


def _by_field(like: Tensor, values: np.ndarray) -> Tensor:
    return torch.from_numpy(values).view(-1, *[1] * (like.ndim - 2))


def _moments(values: Tensor) -> Moments:
    return Moments.of_numbers(values.movedim(1, -1).flatten(0, -2).numpy())


def _parts(moments: Moments) -> tuple[tuple[float, ...], ...]:
    return tuple(vars(moments).values())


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
