"""A dataset's usual state at each time of the year and of the day."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from data_tools.dates import CYCLES, cycles_in, is_dated, phases_of
from data_tools.format.dataset import Dataset
from data_tools.trajectory import Description, Trajectory
from data_tools.units import months_in

_SMOOTHING_DAYS = 61  # as in WeatherBench 2, with weights that fall linearly from the middle
_MOST_UNSMOOTHED_BINS = 12
_MOST_VALUES = 2**26  # of a climatology; beyond that, the year has fewer bins
# Of a dataset with more values than these, random stretches are read.
_MOST_READ = 2**32
_MOST_READ_FOR_ONE_BIN = 2**24
_VALUES_AT_ONCE = 2**22
_FEWEST_REPEATS = {"year": 2.9, "day": 20}  # of a cycle in the data, to tell it from the weather


def cycles_of(train: Dataset) -> list[str]:
    """The cycles that the data resolve, and go through often enough."""
    description = train.description
    if description.steady or not is_dated(description.time_units):
        return []
    step = cycles_in(description.dt, description.time_units, description.calendar)
    spans = step * sum(entry.frames for entry in train.entries)
    return [
        name
        for name, each, span in zip(CYCLES, step, spans, strict=True)
        if each < 0.51 and span >= _FEWEST_REPEATS[name]
    ]


def bins_of(description: Description, cycles: Collection[str]) -> tuple[int, int]:
    """Into how many parts the year and the day are divided."""
    if not cycles:
        return 1, 1
    years, days = cycles_in(description.dt, description.time_units, description.calendar)
    in_day = min(max(round(1 / days), 1), 24) if "day" in cycles else 1
    months = months_in(description.dt, description.time_units)
    affordable = _MOST_VALUES // (in_day * len(description.fields) * math.prod(description.domain.shape))
    in_year = round(12 / months) if months else min(round(1 / years), 365, max(affordable, 12))
    return max(in_year, 1) if "year" in cycles else 1, in_day


class Persistence(NamedTuple):
    """How a dataset's anomalies behave from one frame to the next."""

    spread: np.ndarray  # (field,): their root mean square
    autocorrelation: np.ndarray  # (field, *space): the share that an AR(1) fit leaves a frame later
    residual_std: np.ndarray  # (field,): the root mean square of that fit's residual


@dataclass(frozen=True, eq=False)
class Climatology:
    """The mean of the training data in each bin of the year and of the day. With no cycles there is one bin."""

    means: np.ndarray  # (bin of the year, bin of the day, field, *space); NaN at a point that never has a value
    offsets: np.ndarray  # (2,): where the frames lie within their bins, in bins

    @classmethod
    def of(cls, train: Dataset, cycles: Collection[str]) -> "Climatology":
        """Read the data once, and average them."""
        description = train.description
        bins = bins_of(description, cycles)
        sums, counts = np.zeros((2, *bins, len(description.fields), *description.domain.shape), np.float32)
        centre = _by_field(train.manifest.statistics["fields"].mean, description)  # or float32 would round the sums
        offsets = None
        for stretch in _stretches(train, _MOST_READ if cycles else _MOST_READ_FOR_ONE_BIN):
            phases = _phases(stretch, description)
            if offsets is None:
                offsets = np.angle(np.exp(2j * np.pi * phases * bins).sum(0)) / (2 * np.pi)
            for place, frame in zip(zip(*_places(phases, bins, offsets), strict=True), stretch.fields, strict=True):
                sums[place] += np.nan_to_num(frame - centre)
                counts[place] += ~np.isnan(frame)
        window = _smoothing_window(bins[0])
        with np.errstate(invalid="ignore"):
            overall = sums.sum((0, 1)) / counts.sum((0, 1))
            sums, counts = (np.tensordot(window, part, 1) for part in (sums, counts))
            return cls(centre + np.where(counts > 0, sums / counts, overall), np.asarray(offsets))

    def at(self, phases: np.ndarray) -> np.ndarray:
        """The usual fields (…, field, *space) at phases (…, 2)."""
        return self.means[_places(phases, self.means.shape[:2], self.offsets)]

    def denoised(self, train: Dataset) -> "Climatology":
        """Shrink each harmonic of the year by the share of its power that the weather in a short record explains.

        A climatology with more than twelve bins in the year is smooth already, and is returned as it is.
        """
        in_year, in_day = self.means.shape[:2]
        repeats = sum(entry.frames for entry in train.entries) / (in_year * in_day)
        if not 1 < in_year <= _MOST_UNSMOOTHED_BINS or repeats < 2:
            return self
        shares = train.description.domain.area_shares()
        harmonics = np.fft.rfft(self.means.astype(float), axis=0)
        power = np.tensordot(np.nan_to_num(np.abs(harmonics) ** 2), shares, shares.ndim).mean(1)  # (harmonic, field)
        noise = in_year * self.persistence(train).spread ** 2 / (repeats - 1)
        gains = np.clip(1 - noise / np.maximum(power, 1e-300), 0, 1)
        harmonics[1:] *= gains[1:].reshape(len(gains) - 1, 1, -1, *[1] * shares.ndim)
        return replace(self, means=np.fft.irfft(harmonics, in_year, axis=0).astype(np.float32))

    def persistence(self, train: Dataset) -> Persistence:
        """Read the data again, and regress each point's anomaly on its last one."""
        description = train.description
        before, both, after, count = np.zeros((4, *self.means.shape[2:]))
        for stretch in _stretches(train, _MOST_READ):
            anomalies = (stretch.fields - self.at(_phases(stretch, description))).astype(float)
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


def _smoothing_window(count: int) -> np.ndarray:
    """The weights (bin, bin) with which each of `count` bins of the year averages its neighbours, round the year."""
    numbers = np.arange(count)
    distances = np.abs((numbers[:, None] - numbers + count // 2) % count - count // 2)
    if count <= _MOST_UNSMOOTHED_BINS:
        return (distances == 0).astype(np.float32)
    return np.maximum(1 - distances * 365 / count / (_SMOOTHING_DAYS // 2), 0).astype(np.float32)


def _places(phases: np.ndarray, bins: tuple[int, ...], offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bin of the year and the bin of the day in which each of the phases (…, 2) lies."""
    places = np.round(phases * bins - offsets).astype(int) % bins
    return places[..., 0], places[..., 1]


def _phases(stretch: Trajectory, description: Description) -> np.ndarray:
    if not is_dated(description.time_units):
        return np.zeros((len(stretch.fields), 2))
    return phases_of(stretch.times, description.time_units, description.calendar)


def _by_field(values: tuple[float, ...], description: Description) -> np.ndarray:
    return np.array(values, np.float32).reshape(-1, *[1] * len(description.domain.shape))


def _stretches(train: Dataset, most_values: int) -> Iterator[Trajectory]:
    """The dataset in stretches of frames; or a fixed random choice of them, with about `most_values` values in all."""
    values = len(train.description.fields) * math.prod(train.description.domain.shape)
    length = max(_VALUES_AT_ONCE // values, 2)
    spans = [
        (index, start, min(start + length, entry.frames))
        for index, entry in enumerate(train.entries)
        for start in range(0, entry.frames, length)
    ]
    most = most_values // (values * min(length, train.entries[0].frames))
    for place in sorted(np.random.default_rng(0).permutation(len(spans))[: max(most, 2)]):
        yield train.read(*spans[place])
