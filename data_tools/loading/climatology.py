"""A dataset's usual state at each time of the year and of the day."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from data_tools.dates import CYCLES, cycles_in, is_dated, phases_of
from data_tools.format.dataset import Dataset
from data_tools.loading.harmonics import Harmonics, NormalEquations, ridges_between
from data_tools.trajectory import Description, Trajectory
from data_tools.units import months_in

_VALUES_AT_ONCE = 2**22
_MOST_FRAMES_AT_ONCE = 1024  # each has hundreds of harmonics
_POINTS_AT_ONCE = 2**14
_MOST_WAVES = 13  # of a cycle: the mean and six harmonics
_MOST_WAVES_OF_THE_DAY_ALONE = 24
_SAMPLED_POINTS = 256  # of a field, at which the weather is told from the cycles
# How often the data must go through a cycle: for a model to learn from it, and for the scores to allow for it.
_FEWEST_REPEATS = {"year": 2.9, "day": 20}
_FEWEST_REPEATS_FOR_SCORES = {"year": 0.99, "day": 1.99}


def cycles_of(train: Dataset, for_scores: bool = False) -> list[str]:
    """The cycles that the data resolve, and go through often enough."""
    fewest = _FEWEST_REPEATS_FOR_SCORES if for_scores else _FEWEST_REPEATS
    return [cycle for cycle, repeats in _repeats(train).items() if repeats >= fewest[cycle]]


def misses_the_seasons(train: Dataset) -> bool:
    """Whether dated data last long enough for the seasons to change, and too short to show them all."""
    return 1 / 12 < _repeats(train).get("year", 0) < _FEWEST_REPEATS_FOR_SCORES["year"]


def _repeats(train: Dataset) -> dict[str, float]:
    """How often the data go through each cycle that they resolve."""
    description = train.description
    if description.steady or not is_dated(description.time_units):
        return {}
    steps = cycles_in(description.dt, description.time_units, description.calendar)
    frames = sum(entry.frames for entry in train.entries)
    return {cycle: step * frames for cycle, step in zip(CYCLES, steps, strict=True) if step < 0.51}


class Persistence(NamedTuple):
    """How a dataset's anomalies behave from one frame to the next."""

    spread: np.ndarray  # (field,): their root mean square
    autocorrelation: np.ndarray  # (field, *space): the share that an AR(1) fit leaves a frame later
    residual_std: np.ndarray  # (field,): the root mean square of that fit's residual


@dataclass(frozen=True, eq=False)
class Climatology:
    """The mean of the training data at each point, with harmonics of the year and of the day."""

    cycles: tuple[str, ...]
    harmonics: Harmonics
    origin: np.ndarray  # (2,): the phases of the first frame, from which those of the harmonics are counted
    months: int  # of a time step, if it goes by the calendar; else zero
    coefficients: list[np.ndarray]  # of each field, (*space, harmonic); NaN at a point that never has a value

    @classmethod
    def of(cls, train: Dataset, cycles: Collection[str]) -> "Climatology":
        """Read every frame once, and fit the values that are there. Memory does not grow with the record."""
        description = train.description
        shape = description.domain.shape
        harmonics = _harmonics_of(train, cycles)
        origin = _phases(train.read(0, 0, 1), description)[0]
        months = months_in(description.dt, description.time_units) if cycles else 0
        centres = train.manifest.statistics["fields"].mean  # taken out, or float32 would round the sums
        points = math.prod(shape)
        sampled = np.random.default_rng(0).choice(points, min(points, _SAMPLED_POINTS), replace=False)
        fits = [NormalEquations(harmonics, points) for _ in centres]
        halves = [[NormalEquations(harmonics, len(sampled), np.float64) for _ in range(2)] for _ in centres]
        done = 0
        # With fewer frames than this at once, adding to the sums would take longer than reading.
        for chunk in _chunks(train, fewest=len(harmonics) // 4 + 1):
            phases = _since(origin, _phases(chunk, description), months)
            is_odd = _is_odd_turn(done + np.arange(len(phases)), description, cycles)
            done += len(phases)
            waves, products = harmonics.at(phases), harmonics.products.at(phases)
            by_half = [(frames, waves[frames], products[frames]) for frames in (is_odd, ~is_odd)]
            for field, centre in enumerate(centres):
                values = chunk.fields[:, field].reshape(-1, points) - np.float32(centre)
                fits[field].add(values, waves, products)
                for half, (frames, *own) in zip(halves[field], by_half, strict=True):
                    half.add(values[:, sampled][frames], *own)
        coefficients = []
        for fit, both_halves, centre in zip(fits, halves, centres, strict=True):
            found = fit.solve(ridges_between(*both_halves) if len(harmonics) > 1 else np.zeros(1))
            found[:, 0] += np.float32(centre)
            coefficients.append(found.reshape(*shape, -1))
        return cls(tuple(cycles), harmonics, origin, months, coefficients)

    def at(self, phases: np.ndarray) -> np.ndarray:
        """The usual fields (…, field, *space) at phases (…, 2)."""
        waves = self.harmonics.at(_since(self.origin, phases, self.months)).reshape(-1, len(self.harmonics))
        space = self.coefficients[0].shape[:-1]
        normals = np.empty((len(waves), len(self.coefficients), math.prod(space)), np.float32)
        for field, coefficients in enumerate(self.coefficients):
            # In float64, so that the result does not depend on how many frames are asked for at once.
            flat = coefficients.reshape(-1, len(self.harmonics))
            for first in range(0, len(flat), _POINTS_AT_ONCE):
                normals[:, field, first : first + _POINTS_AT_ONCE] = waves @ flat[first : first + _POINTS_AT_ONCE].T
        return normals.reshape(*phases.shape[:-1], -1, *space)

    def persistence(self, train: Dataset) -> Persistence:
        """Read the data again, and regress each point's anomaly on its last one."""
        description = train.description
        before, both, after, count = np.zeros((4, len(description.fields), *description.domain.shape))
        for chunk in _chunks(train, fewest=4, overlap=1):
            anomalies = (chunk.fields - self.at(_phases(chunk, description))).astype(float)
            is_known = ~np.isnan(anomalies[:-1] + anomalies[1:])
            earlier, later = (np.where(is_known, part, 0) for part in (anomalies[:-1], anomalies[1:]))
            before += np.square(earlier).sum(0)
            both += (earlier * later).sum(0)
            after += np.square(later).sum(0)
            count += is_known.sum(0)
        autocorrelation = np.clip(both / np.maximum(before, 1e-300), 0, 1)

        def root_mean(sums: np.ndarray) -> np.ndarray:
            total, known = (
                np.tensordot(part, description.domain.area_shares(), part.ndim - 1) for part in (sums, count)
            )
            return np.sqrt(np.maximum(total, 0) / np.maximum(known, 1e-300))

        residual = after - 2 * autocorrelation * both + autocorrelation**2 * before
        return Persistence(root_mean(before), autocorrelation, root_mean(residual))


def _harmonics_of(train: Dataset, cycles: Collection[str]) -> Harmonics:
    """As many waves of each cycle as its frames resolve, up to a limit.

    In under two years the weather cannot be measured, so the year then has only two harmonics.
    """
    repeats = _repeats(train)
    frames = sum(entry.frames for entry in train.entries)
    most = {
        "year": _MOST_WAVES if repeats.get("year", 0) > 1.9 else 5,
        "day": _MOST_WAVES if "year" in cycles else _MOST_WAVES_OF_THE_DAY_ALONE,
    }
    year, day = (
        min(round(frames / repeats[cycle]), most[cycle]) if cycle in cycles and cycle in repeats else 1
        for cycle in CYCLES
    )
    return Harmonics((year, day))


def _since(origin: np.ndarray, phases: np.ndarray, months: int) -> np.ndarray:
    """Phases counted from an origin. For data that step by `months`, each month is a twelfth of the year."""
    phases = phases - origin
    if months:
        phases[..., 0] = np.round(12 * phases[..., 0]) / 12
    return phases


def _is_odd_turn(frames: np.ndarray, description: Description, cycles: Collection[str]) -> np.ndarray:
    """Whether frames, counted through all the trajectories, lie in an odd turn of the longest cycle."""
    if not cycles:
        return np.zeros(len(frames), bool)
    turns = cycles_in(description.dt * (frames + 0.5), description.time_units, description.calendar)
    return turns[:, min(map(CYCLES.index, cycles))] % 2 >= 1


def _phases(chunk: Trajectory, description: Description) -> np.ndarray:
    if not is_dated(description.time_units):
        return np.zeros((len(chunk.fields), 2))
    return phases_of(chunk.times, description.time_units, description.calendar)


def _chunks(train: Dataset, fewest: int, overlap: int = 0) -> Iterator[Trajectory]:
    """All the frames, at least `fewest` at once. Each chunk also has the first `overlap` frames of the next."""
    length = max(_VALUES_AT_ONCE // (len(train.description.fields) * math.prod(train.description.domain.shape)), fewest)
    length = min(length, _MOST_FRAMES_AT_ONCE)
    for index, entry in enumerate(train.entries):
        for start in range(0, entry.frames, length):
            yield train.read(index, start, min(start + length + overlap, entry.frames))
