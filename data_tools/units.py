"""Units and calendars as the CF conventions write them. UDUNITS and cftime do the arithmetic."""

import re
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from data_tools.errors import OpmixError

_MODERN_CALENDARS = ("", "standard", "gregorian", "proleptic_gregorian")  # which agree from 1582 on
_OTHER_NAMES = {"365_day": "noleap", "366_day": "all_leap"}
_DAYS_IN_A_MONTH = 30.44
_PLACES_IN_A_MONTH = (0.0, 1.0, 0.5)  # monthly dates keep their distance from its start, its end or its middle
_YEAR = 31556925.9747  # seconds; the tropical year, as in UDUNITS
_TIME_UNITS = {
    "nanosecond ns": 1e-9,
    "microsecond us": 1e-6,
    "millisecond msec ms": 1e-3,
    "second sec s": 1.0,
    "minute min": 60.0,
    "hour hr h": 3600.0,
    "day d": 86400.0,
    "week": 604800.0,
    "month": _YEAR / 12,
    "year yr": _YEAR,
}
_SECONDS = {name: seconds for names, seconds in _TIME_UNITS.items() for name in names.split()}


class Conversion(NamedTuple):
    """Takes a value to another unit: times `scale`, plus `offset`."""

    scale: float = 1.0
    offset: float = 0.0

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """The converted values, in float64."""
        return np.asarray(values, np.float64) * self.scale + self.offset

    def then(self, other: "Conversion") -> "Conversion":
        """This conversion, followed by another."""
        return Conversion(self.scale * other.scale, self.offset * other.scale + other.offset)

    def inverse(self) -> "Conversion":
        """The conversion that undoes this one."""
        return Conversion(1 / self.scale, -self.offset / self.scale)


NO_CONVERSION = Conversion()


def conversion(old: str, new: str) -> Conversion | None:
    """How to go from one unit to another; None if there is no way. An unstated unit passes for any."""
    if old == new or not old or not new:
        return NO_CONVERSION
    if find_spec("cf_units") is None:
        return _time_conversion(old, new)
    from cf_units import Unit, suppress_errors

    try:
        with suppress_errors():
            zero, one, far = Unit(old).convert(np.array([0, 1, 2.0**40]), Unit(new))
    except ValueError:
        return None
    scale = (far - zero) / 2**40
    is_linear = np.isfinite([zero, far]).all() and np.isclose(one - zero, scale, rtol=1e-3, atol=0)  # unlike decibels
    return Conversion(float(f"{scale:.14g}"), float(f"{zero:.14g}")) if is_linear else None


def _time_conversion(old: str, new: str) -> Conversion | None:
    """`conversion` where cf-units has no wheel: for the units of time alone, without which no date could be read."""
    before, after = _seconds_in(old), _seconds_in(new)
    if before is None and after is None:
        raise OpmixError(
            f"Converting {old} to {new} needs cf-units, which is not installed. Use one unit for both, or run: "
            "pip install cf-units. On aarch64, where it has no wheel, run: conda install -c conda-forge cf-units"
        )
    return Conversion(float(f"{before / after:.14g}")) if before and after else None


def _seconds_in(unit: str) -> float | None:
    """The length of a unit of time. As in UDUNITS, a name may be plural or in capitals, and a symbol such as s not."""
    name = unit.lower().removesuffix("s")
    return _SECONDS.get(name if len(name) > 2 else unit)


def step_unit(time_units: str) -> str:
    """The unit of a time step: "days" for "days since 1900-01-01"."""
    return time_units.partition(" since")[0].strip()


def same_calendar(one: str, other: str) -> bool:
    """Whether two names mean one calendar."""
    names = {_OTHER_NAMES.get(name.lower(), name.lower()) for name in (one, other)}
    return len(names) == 1 or names <= set(_MODERN_CALENDARS)


def converted_times(times: np.ndarray, old: str, new: str, calendar: str) -> np.ndarray:
    """The times, counted in other units or from another date. Raises ValueError if there is no way."""
    import cftime

    if " since " in old and " since " in new:
        (old, in_old), (new, in_new) = _known_to_cftime(old), _known_to_cftime(new)
        dates = cftime.num2date(times / in_old, old, calendar or "standard")
        return np.asarray(cftime.date2num(dates, new, calendar or "standard"), np.float64) * in_new
    if " since " in old + new or not (old and new) or (convert := conversion(old, new)) is None:
        raise ValueError(f"{old} and {new} do not convert")
    return convert(times)


def _known_to_cftime(time_units: str) -> tuple[str, int]:
    """The units with microseconds in place of nanoseconds, and how many of the given unit make one of those."""
    if _seconds_in(step_unit(time_units)) != 1e-9:
        return time_units, 1
    return f"microseconds since {time_units.partition(' since ')[2]}", 1000


def months_in(step: float, time_units: str) -> int:
    """The whole number of months that a time step is near to, or zero."""
    unit = step_unit(time_units)
    to_days = conversion(unit, "days") if unit and "month" not in unit.lower() else None
    days = step * to_days.scale if to_days else 0
    months = round(days / _DAYS_IN_A_MONTH) if days > 27.99 else 0
    return months if abs(days - _DAYS_IN_A_MONTH * months) <= 2.5 else 0


def times_after(given: np.ndarray, step: float, count: int, time_units: str, calendar: str) -> np.ndarray:
    """The `count` times that follow the `given` ones, `step` apart. Monthly dates go on by the calendar."""
    evenly = given[-1] + step * np.arange(1, count + 1)
    if not (months := months_in(step, time_units)) or " since " not in time_units:
        return evenly
    import cftime

    # Dates are whole milliseconds, which float64 holds exactly, and cftime knows no nanoseconds.
    calendar = calendar or "standard"
    units = f"milliseconds since {time_units.partition(' since ')[2]}"
    to_milliseconds = conversion(step_unit(time_units), "milliseconds") or NO_CONVERSION
    given = np.round(to_milliseconds(given))
    try:
        dates = cftime.num2date(given, units, calendar)
    except ValueError:  # as with a count from the year 0
        return evenly

    def month_starts(numbers: Sequence[int] | np.ndarray) -> np.ndarray:
        starts = [cftime.datetime(int(n) // 12, int(n) % 12 + 1, 1, calendar=calendar) for n in numbers]
        return np.asarray(cftime.date2num(starts, units, calendar), np.float64)

    def marks(numbers: np.ndarray, place: float) -> np.ndarray:
        """The times at the share `place` of the months with these numbers."""
        return (1 - place) * month_starts(numbers) + place * month_starts(numbers + 1)

    numbers = np.array([12 * date.year + date.month - 1 for date in dates])
    distances = {place: given - marks(numbers, place) for place in _PLACES_IN_A_MONTH}
    rounding = 1e-6 * step * to_milliseconds.scale
    place = min(distances, key=lambda at: (round(np.ptp(distances[at]) / rounding), abs(distances[at][-1])))
    is_in_step = (np.diff(numbers) == months).all()
    is_even = len(given) > 1 and np.ptp(np.diff(given)) <= rounding
    if not is_in_step or (is_even and np.ptp(distances[place]) > rounding):  # as in steps of 30 days
        return evenly
    later = marks(numbers[-1] + months * np.arange(1, count + 1), place) + distances[place][-1]
    scale = to_milliseconds.scale
    return later / scale if scale >= 1 else later * round(1 / scale)


def times_of_digits(digits: np.ndarray) -> tuple[np.ndarray, str] | None:
    """Dates written as YYYYMM, YYYYMMDD, YYYYMMDDhh and so on, as times and their units; None if they are no dates."""
    import pandas

    texts = [str(number) for number in np.ravel(digits)]
    width = len(texts[0])
    if not all(re.fullmatch(r"(1[6-9]|2[0-2])\d\d(\d\d){1,5}", text) and len(text) == width for text in texts):
        return None
    dates = pandas.to_datetime(texts, format=_digits_format(width), errors="coerce")
    if dates.isna().any():
        return None
    unit = {6: "days", 8: "days", 10: "hours", 12: "minutes", 14: "seconds"}[width]
    since_1970 = (dates - pandas.Timestamp(0, unit="s")) / pandas.Timedelta(**{unit: 1})
    return since_1970.to_numpy(), f"{unit} since 1970-01-01"


def digits_of_times(times: np.ndarray, time_units: str, width: int) -> np.ndarray:
    """Undo `times_of_digits`, to `width` digits."""
    import cftime

    dates: Any = cftime.num2date(times, time_units, "proleptic_gregorian")
    return np.array([int(date.strftime(_digits_format(width))) for date in dates])


def _digits_format(width: int) -> str:
    return "%Y%m%d%H%M%S"[: width - 2]
