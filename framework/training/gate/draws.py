"""The histories on which the gate learns: solutions of the corpus, as an observer might have them."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from data_tools.geometry.domain import Axis, Domain, Grid
from data_tools.loading.source import WeightedRoundRobin
from data_tools.seeding import log_uniform, random_for
from data_tools.solvers.family import Environment, Family
from data_tools.sources.generation import solve
from data_tools.trajectory import Description
from framework.training.gate import motions, weather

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
_SEARCHED, _SEARCHED_WITHOUT_EQUATION = 0.65, 0.2
_MOTION_EVERY = 5  # draws
Keys = tuple[int | str, ...]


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
        earlier_motions, place = divmod(number, _MOTION_EVERY)
        if place == _MOTION_EVERY - 1:
            return _of_motions((self._seed, "motion", earlier_motions))
        turn = number - earlier_motions
        return _of_family(self._families[self._turns[turn][0]], (self._seed, "gate", turn))


def _of_family(family: Family, keys: Keys) -> Draw:
    description = family.description()
    random = random_for(*keys, "kind")
    has_weather = random.random() < _WITH_WEATHER
    is_searched = random.random() < (_SEARCHED_WITHOUT_EQUATION if has_weather else _SEARCHED)
    count = 1 if description.has_own_meshes else _samples(len(description.fields), description.domain, is_searched)
    samples = [_observed(family, has_weather, random_for(*keys), random_for(*keys, n)) for n in range(count)]
    return Draw(samples, is_searched)


def _of_motions(keys: Keys) -> Draw:
    """Fronts or trains of pulses on an open line or plane, some with a little weather or noise."""
    random = random_for(*keys)
    motion = motions.fronts if random.random() < 0.55 else motions.trains
    sizes = random.integers(64, 160, 1) if random.random() < 0.65 else random.integers(20, 33, 2)
    grid = Grid(tuple(Axis(name, size, boundary="open") for name, size in zip("xy", sizes.tolist(), strict=False)))
    given, frames = _lengths(random)
    fields = int(random.choice((1, 1, 2, 3))) if len(sizes) == 1 else 1
    is_searched = random.random() < _SEARCHED_WITHOUT_EQUATION
    samples = []
    for _ in range(_samples(fields, grid, is_searched)):
        values = motion(frames, fields, grid.shape, random)
        for added in (weather.drifting_eddies(frames, fields, grid.shape, random), random.normal(size=values.shape)):
            values += (
                (random.random() < 0.3) * log_uniform(random, 3e-3, 0.5) * added * _change(values) / _change(added)
            )
        samples.append(Observed(grid, given, values, values[0, :0], values[:, :0]))
    return Draw(samples, is_searched)


def _samples(fields: int, domain: Domain, is_searched: bool) -> int:
    """How many a draw has. On small frames a batch costs little more than one, but each has a search of its own."""
    count = min(_VALUES_IN_A_DRAW // (fields * math.prod(domain.shape)), _MOST_SAMPLES)
    return max(count // _SEARCH_COST if is_searched else count, 1)


def _lengths(random: Generator) -> tuple[int, int]:
    """The number of given frames, and of all."""
    given = _USUAL_GIVEN if random.random() < 0.6 else int(random.integers(4, 21))
    return given, given + round(log_uniform(random, *_LEADS))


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
    given, count = _lengths(shared)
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
