"""The histories on which the gate learns: solutions of the corpus, as an observer might have them."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from data_tools.geometry.domain import Domain, Grid
from data_tools.loading.source import WeightedRoundRobin
from data_tools.seeding import random_for
from data_tools.solvers.family import Environment, Family
from data_tools.sources.generation import solve
from data_tools.trajectory import Description
from framework.training.gate import weather
from framework.training.gate.weather import log_uniform

_STRIDES = (1, 1, 1, 1, 2, 2, 3, 5)
_MOST_FRAMES = 100  # that a solver is asked for
_USUAL_GIVEN = 10
_LEADS = (10, 36)
_ENVIRONMENTS = 16
_VALUES_IN_A_DRAW = 2400  # of one frame of all its samples
_MOST_SAMPLES = 12
_SEARCH_COST = 4  # a draw that is searched has so many times fewer samples
_WITH_WEATHER = 0.35  # the share of the draws
_AT_A_POINT = 0.08
_SEARCHED, _SEARCHED_WITH_WEATHER = 0.65, 0.2


class WeightedFamily(NamedTuple):
    """An endless family of the corpus, and how often training draws it."""

    family: Family
    weight: float


@dataclass(frozen=True, eq=False)
class Observed:
    """One history of `given` frames, and the frames after it."""

    domain: Domain
    given: int
    fields: np.ndarray  # (time, field, *space)
    static: np.ndarray  # (field, *space)
    forcing: np.ndarray  # (time, field, *space)

    def description(self) -> Description:
        """That of a family with such trajectories."""
        counts = {"u": self.fields.shape[1], "s": len(self.static), "f": self.forcing.shape[1]}
        fields, static, forcing = (tuple(f"{kind}{n}" for n in range(count)) for kind, count in counts.items())
        return Description("draw", self.domain, fields, 1.0, self.given, static=static, forcing=forcing)

    def at(self, points: tuple[slice | int, ...], domain: Domain) -> "Observed":
        """The same, at some points alone."""
        parts = (values[(..., *points)] for values in (self.fields, self.static, self.forcing))
        return Observed(domain, self.given, *parts)


class Draw(NamedTuple):
    """A batch of trajectories of one shape."""

    samples: Sequence[Observed]
    is_searched: bool  # for an equation, which costs more than all the other experts


class Draws:
    """Draws without end, each of which depends on the seed and its number alone."""

    def __init__(self, corpus: Sequence[WeightedFamily], seed: int) -> None:
        self._families = [one.family for one in corpus]
        self._turns = WeightedRoundRobin([one.weight for one in corpus])
        self._seed = seed

    def __getitem__(self, number: int) -> Draw:
        family = self._families[self._turns[number][0]]
        description = family.description()
        keys = (self._seed, "gate", number)
        random = random_for(*keys, "kind")
        has_weather = random.random() < _WITH_WEATHER
        is_searched = random.random() < (_SEARCHED_WITH_WEATHER if has_weather else _SEARCHED)
        # On small frames a batch costs little more than one sample, but each sample has a search of its own.
        values = math.prod(description.domain.shape) * len(description.fields)
        count = min(_VALUES_IN_A_DRAW // values, _MOST_SAMPLES) // (_SEARCH_COST if is_searched else 1)
        numbers = range(1 if description.has_own_meshes else max(count, 1))
        samples = [_observed(family, has_weather, random_for(*keys), random_for(*keys, sample)) for sample in numbers]
        return Draw(samples, is_searched)


def _observed(family: Family, has_weather: bool, shared: Generator, own: Generator) -> Observed:
    """A new trajectory, perhaps with fields hidden, weather or noise. `shared` decides all that shapes its arrays."""
    seen = _solved(family, shared, own)
    if (fields := seen.fields.shape[1]) > 1 and shared.random() < 0.15:
        seen = replace(seen, fields=seen.fields[:, own.permutation(fields)[: shared.integers(1, fields)]])
    if isinstance(grid := seen.domain, Grid) and grid.shape:
        seen = _with_weather(seen, own) if has_weather else seen
        seen = _partly_seen(seen, grid, 0.6 if has_weather else 0.0, shared, own)
    if own.random() < (0.4 if has_weather else 0.08):
        noise = log_uniform(own, 3e-3, 1.5) * _change(seen.fields) * own.standard_normal(seen.fields.shape)
        seen = replace(seen, fields=seen.fields + noise)
    return seen


def _solved(family: Family, shared: Generator, own: Generator) -> Observed:
    """A new trajectory, with a random length of history, number of leads and stride."""
    given = _USUAL_GIVEN if shared.random() < 0.6 else int(shared.integers(4, 21))
    count = given + round(log_uniform(shared, *_LEADS))
    stride = min(int(own.choice(_STRIDES)), _MOST_FRAMES // count)
    if any(setting.name == "frames" for setting in dataclasses.fields(family)):
        frames = max((count - 1) * stride + 1, family.description().given_frames + 1)
        family = replace(family, frames=frames)  # type: ignore[call-arg]
    params = family.parameters(Environment(int(own.integers(_ENVIRONMENTS)), _ENVIRONMENTS, False), own, own)
    (arrays,) = solve(family, [params], [family.draw(params, own)])
    solved = arrays["fields"]
    times = slice(None, None, max(min(stride, (len(solved) - 1) // (count - 1)), 1))
    fields, forcing = (frames[times][:count] for frames in (solved, arrays.get("forcing", solved[:, :0])))
    domain = arrays.get("mesh") or family.description().domain
    return Observed(domain, min(given, len(fields) - 1), fields, arrays.get("static", solved[0, :0]), forcing)


def _with_weather(seen: Observed, random: Generator) -> Observed:
    """The trajectory with eddies, a cycle or a fixed pattern added, which may drown its equation."""
    frames, fields, *_ = seen.fields.shape
    space = seen.domain.shape
    eddies, cycle = (make(frames, fields, space, random) for make in (weather.drifting_eddies, weather.cycle))
    eddies, cycle = eddies / _change(eddies), cycle / _change(cycle)
    if random.random() < 0.4:
        added = log_uniform(random, 3, 1000) * (cycle + log_uniform(random, 1e-3, 1) * eddies)
    else:
        added = log_uniform(random, 0.2, 50) * eddies
    values = seen.fields / _change(seen.fields) + added
    fixed = random.uniform(0, 4) * (random.random() < 0.6) * weather.pattern(fields, space, random)
    return replace(seen, fields=values / _size(values) + fixed)


def _partly_seen(seen: Observed, grid: Grid, windows: float, shared: Generator, own: Generator) -> Observed:
    """The trajectory at one point, in a window, with walls of an untold kind, or as it is. `windows` is a chance."""
    chance = shared.random()
    if chance < _AT_A_POINT:
        measured = np.argwhere(~np.isnan(seen.fields[: seen.given]).all(0).any(0))
        return seen.at(tuple(own.choice(measured).tolist()), Grid(()))
    if chance < _AT_A_POINT + windows:
        sizes = [round(size * shared.uniform(0.6, 0.85)) for size in grid.shape]
        axes = (axis.with_boundary("open").resized(size) for axis, size in zip(grid.axes, sizes, strict=True))
        return seen.at(tuple(map(slice, sizes)), Grid(tuple(axes)))
    if shared.random() < 0.5:
        axes = (axis if axis.periodic else axis.with_boundary("open") for axis in grid.axes)
        return replace(seen, domain=Grid(tuple(axes)))
    return seen


def _size(frames: np.ndarray) -> np.ndarray:
    """The root mean square of each field of (time, field, *space), in a shape that broadcasts against it."""
    return np.sqrt(np.nanmean(frames**2, axis=(0, *range(2, frames.ndim)), keepdims=True))


def _change(frames: np.ndarray) -> np.ndarray:
    return _size(np.diff(frames, axis=0))
