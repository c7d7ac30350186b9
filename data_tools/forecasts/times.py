"""The times of predicted frames, to the last bit as the tool that wrote the earlier ones would give them.

xarray aligns two arrays only where their times are equal, and 0.1 + 0.2 is not 0.3.
"""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from data_tools.units import conversion, months_in, step_unit, times_after

_SAME = 0.02  # of a step
_DATES_TO_JUDGE = 24
_STEP_ERROR = 1e-11  # of a step that the importer has found
_LARGEST_DENOMINATORS = (10**2, 10**4, 10**6)


def forecast_times(stored: np.ndarray, first: int, count: int, step: float, units: str, calendar: str) -> np.ndarray:
    """The times of `count` frames from frame `first` on, `step` apart, of a trajectory with these `stored` times."""
    if not step:
        return np.full(count, stored[max(first - 1, 0)])
    return like_stored(stored, times_after(stored[:first][-_DATES_TO_JUDGE:], step, count, units, calendar), units)


def like_stored(stored: np.ndarray, times: np.ndarray, units: str) -> np.ndarray:
    """The `times`, each moved onto the `stored` one that it is near, or onto the even series that those begin."""
    stored = stored.astype(np.float64)
    if len(stored) < 2 or not (gap := (stored[-1] - stored[0]) / (len(stored) - 1)):
        return times
    tolerance = _SAME * abs(gap)
    places = np.round((times - stored[0]) / gap).astype(int).clip(0)
    if not months_in(gap, units):  # three years may be equally long, and the fourth is not
        series = _series_begun_by(stored, max(places.max() + 1, len(stored)), units)
        if series is not None:
            return _where_near(series[places], times, tolerance + _rounding(stored))
    return _where_near(_nearest(stored, times), times, tolerance)


def as_integers(stored: np.ndarray, times: np.ndarray) -> np.ndarray | None:
    """The `times` as integers that go on from the `stored` ones; None if they lie between integers.

    float64 holds nanoseconds since 1970 only to 256, so they are counted in the longest steps that fit.
    """
    stored = stored.ravel().astype(np.int64)
    offsets = times - float(stored[0])
    tolerance = 4 * np.spacing(np.abs(times).max()) * (1 + times.shape[-1]) + _STEP_ERROR * np.abs(offsets).max()
    for grain in (int(np.gcd.reduce(np.diff(stored))) or 10**9, 10**9, 10**6, 10**3, 1):
        counts = np.round(offsets / grain)
        if np.abs(counts * grain - offsets).max() <= tolerance:
            exact = stored[0] + counts.astype(np.int64) * grain
            return _where_near(_nearest(stored, exact), exact, tolerance)
    return None


def in_whole_units(times: np.ndarray, units: str) -> tuple[np.ndarray, str]:
    """Dates and their units, counted in shorter ones if they are not whole: xarray reads a fraction a few ns off."""
    for unit in (step_unit(units), "seconds", "milliseconds", "microseconds"):
        convert = conversion(step_unit(units), unit)
        if convert and convert.scale >= 1 and (whole := as_integers(np.zeros(1), convert(times))) is not None:
            return whole, f"{unit} since {units.partition(' since ')[2]}"
    return times, units


def _where_near(exact: np.ndarray, times: np.ndarray, tolerance: float) -> np.ndarray:
    return np.where(np.abs(exact - times) <= tolerance, exact, times)


def _nearest(stored: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For each of the `times`, the `stored` one that is nearest to it."""
    rising = np.sort(stored)
    return rising[np.searchsorted(rising[:-1] + np.diff(rising) / 2, times)]


def _is_single(values: np.ndarray) -> bool:
    """Whether float32 holds these values, and so may be what their file has."""
    return np.array_equal(values, values.astype(np.float32))


def _rounding(stored: np.ndarray) -> float:
    """The most by which their file's type may have moved the times."""
    return float(np.spacing(np.abs(stored).max().astype(np.float32 if _is_single(stored) else np.float64)))


def _series_begun_by(stored: np.ndarray, length: int, units: str) -> np.ndarray | None:
    """The first of the usual series that begins with exactly the `stored` times, if any does."""
    for precision in (np.float64, np.float32)[: 1 + _is_single(stored)]:
        for gap in _likely_gaps(stored):
            for series in _usual_series(stored[0], gap, np.arange(length), units, precision):
                if np.array_equal(series[: len(stored)].astype(precision), stored):
                    return series.astype(precision).astype(np.float64)
    return None


def _likely_gaps(stored: np.ndarray) -> list[Fraction]:
    """The steps that may have given these times, from the roundest on."""
    mean = (stored[-1] - stored[0]) / (len(stored) - 1)
    gaps = [Fraction(f"{mean:.2g}"), *map(Fraction(mean).limit_denominator, _LARGEST_DENOMINATORS)]
    gaps += [Fraction(f"{mean:.6g}"), Fraction(f"{mean:.12g}"), Fraction(stored[1] - stored[0]), Fraction(mean)]
    return [gap for gap in dict.fromkeys(gaps) if gap and abs(float(gap) - mean) <= 2 * _rounding(stored)]


def _usual_series(
    start: float, step: Fraction, numbers: np.ndarray, units: str, precision: type[np.floating]
) -> Iterator[np.ndarray]:
    """Even times from `start` on, in each of the ways in which programs compute them."""
    gap = float(step)

    def ticks(in_a_unit: float) -> np.ndarray:
        return np.round(start * in_a_unit) + numbers * np.round(gap * in_a_unit)

    if " since " in units and (to_seconds := conversion(step_unit(units), "seconds")):
        # Dates are counted in whole ticks, and then divided by the unit. xarray's ticks are nanoseconds.
        for in_a_second in (1, 1e3, 1e6):
            in_a_unit = to_seconds.scale * in_a_second
            yield ticks(in_a_unit) * (1e9 / in_a_second) / (to_seconds.scale * 1e9)
            yield ticks(in_a_unit) / in_a_unit
    yield (np.round(start / gap) + numbers) * gap
    yield float(str(precision(start))) + numbers * gap
    yield ticks(float(step.denominator)) / float(step.denominator)
    yield ticks(2.0 * step.denominator) / (2.0 * step.denominator)  # the middles of periods
    yield np.round(start + numbers * gap, 9 - int(np.log10(abs(gap))))
    yield (np.round(start / gap) + numbers).astype(precision) * precision(gap)
    yield precision(start) + numbers.astype(precision) * precision(gap)
    yield np.cumsum(np.where(numbers, gap, start).astype(precision))
