"""Where a time lies within the year and within the day."""

import contextlib
import functools
from typing import Any

import numpy as np

from data_tools.errors import OpmixError
from data_tools.units import conversion, step_unit

CYCLES = ("year", "day")
# By the first three letters of a calendar's name: 360_day, 365_day, noleap, 366_day, all_leap and julian.
_DAYS_IN_A_YEAR = {"360": 360, "365": 365, "nol": 365, "366": 366, "all": 366, "jul": 365.25}


@functools.cache
def is_dated(time_units: str) -> bool:
    """Whether times in these units are dates."""
    return " since " in time_units and conversion(step_unit(time_units), "days") is not None


def cycles_in(duration: Any, time_units: str, calendar: str) -> np.ndarray:
    """Durations as (…, 2): in years and in days."""
    days = np.asarray(duration, np.float64) * _unit_and_origin(time_units, calendar)[0]
    return np.stack([days / _DAYS_IN_A_YEAR.get(calendar[:3].lower(), 365.2425), days], axis=-1)


def phases_of(times: Any, time_units: str, calendar: str) -> np.ndarray:
    """Dates as (…, 2): the shares of the year and of the day that have passed. Leap years are evened out."""
    unit, origin = _unit_and_origin(time_units, calendar)
    return cycles_in(np.asarray(times, np.float64) + origin / unit, time_units, calendar) % 1


def phases_of_dates(dates: Any, time_units: str, calendar: str) -> np.ndarray:
    """As `phases_of`, for dates in any form: numbers in `time_units`, text, or dates of NumPy, Python or cftime."""
    import cftime

    dates = np.atleast_1d(dates)
    if dates.dtype.kind in "fiu":
        return phases_of(dates, time_units, calendar)
    try:
        if dates.dtype.kind in "MU":
            dates = dates.astype("datetime64[s]").astype(object)
        days = cftime.date2num(list(dates), "days since 2000-01-01", getattr(dates[0], "calendar", None) or "standard")
    except (ValueError, TypeError, AttributeError):
        raise OpmixError(f"time={dates[0]!r} is no date. Give one such as '2024-03-01', or a number.") from None
    return phases_of(days, "days since 2000-01-01", getattr(dates[0], "calendar", ""))


@functools.cache
def _unit_and_origin(time_units: str, calendar: str) -> tuple[float, float]:
    """The unit of time in days, and the days from a new year's midnight to the time zero."""
    import cftime

    to_days = conversion(step_unit(time_units), "days")
    origin = 0.0  # for a count from a date that no calendar has, such as 0000-00-00
    with contextlib.suppress(ValueError):
        date = cftime.num2date(0, f"days since {time_units.partition(' since ')[2]}", calendar or "standard")
        origin = float(cftime.date2num(date, "days since 2000-01-01", calendar or "standard"))
    return to_days.scale if to_days else 1.0, origin
