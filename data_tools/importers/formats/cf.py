"""What named axes mean, and where each frame's time is, by the CF conventions as far as a file follows them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import Archive, Stored
from data_tools.importers.options import FIELD, MEANINGS, POINT, SAMPLE, TIME, UNUSED, ImportOptions
from data_tools.units import conversion, step_unit, times_of_digits

_LEVEL = re.compile(r"p?lev(el)?s?|.*_levels?|depth|height|altitude|z(_t)?|sigma|isobaric.*|pressure", re.IGNORECASE)
_COMPONENTS = re.compile(r"n?_?(comp(onent)?s?|vec(tor)?|tensor|directions?|dims?|dimensions?)(_[a-z]|_?[12])?")
_MOST_COMPONENTS = 9
GEOGRAPHIC = {"latitude": ("lat", r"degrees?_?n(orth)?"), "longitude": ("lon", r"degrees?_?e(ast)?")}
_LEAD = re.compile(r"step|lead(_?time)?|forecast_?(period|time|hour|step)|prediction_timedelta|fhr", re.IGNORECASE)
_REFERENCE = re.compile(r"(forecast_)?ref(erence)?_?time|init(_?time)?|base_?time", re.IGNORECASE)
_PLAIN_NAMES = ("time", "t", "valid_time", "times", "sim_time")
DAYS_AS_DIGITS = "day as %Y%m%d"  # CDO's units, in which a fraction of the day may follow


def sized(array: Stored) -> list[tuple[str, int]]:
    """The name and the length of each of an array's dimensions."""
    return list(zip(array.dimensions or (), array.shape, strict=False))


def meanings_of(path: Path, archive: Archive, main: str, options: ImportOptions) -> dict[str, str]:
    """What each dimension of the main array means: by --axes, or else by its name and its coordinate."""
    sizes = sized(archive.arrays[main])
    if options.axes is not None:
        named = sizes if len(options.axes) == len(sizes) else [(axis, size) for axis, size in sizes if size > 1]
        if len(named) != len(options.axes):
            raise OpmixError(f"--axes names {len(options.axes)} axes, but {path}: {main} has {dict(sizes)}.")
        return {axis: meaning for (axis, _), meaning in zip(named, options.axes, strict=True)}
    meanings = {axis: meaning_of(archive, axis, size) for axis, size in sizes}
    on_globe = "latitude" in meanings.values() or POINT in meanings.values()
    for axis, size in sizes:
        if size == 1 and meanings[axis] != TIME:
            meanings[axis] = UNUSED
        elif on_globe and _LEVEL.fullmatch(axis):
            meanings[axis] = FIELD
    meanings |= _of_forecasts(archive, {axis: size for axis, size in sizes if meanings[axis] == TIME})
    unlimited = archive.root.get("unlimited", ())
    if TIME not in meanings.values():  # only records can be appended, and they are nearly always times
        meanings |= {axis: TIME for axis, _ in sizes[:1] if not meanings[axis] and axis in unlimited}
    clear = [meaning for meaning in meanings.values() if meaning not in (FIELD, UNUSED)]
    if not all(clear) or len(set(clear)) < len(clear):
        guess = ",".join(meanings[axis] or axis for axis, size in sizes if size > 1)
        remedy = f"Give --axes {guess}, with sample, time, field or point in place of each that is no axis of space."
        raise OpmixError(f"{path}: {main} has the axes {dict(sizes)}, and not all of them say what they are. {remedy}")
    return meanings


def _of_forecasts(archive: Archive, times: dict[str, int]) -> dict[str, str]:
    """The changed meanings where the axes of time, with their sizes in `times`, are a forecast's start and its lead.

    The lead is the time, and each start is a trajectory. With only one lead, the start is the time.
    """
    leads = [axis for axis in times if is_lead(axis, coordinate(archive, axis))]
    if len(times) != 2 or len(leads) != 1:
        return {}
    (start,) = times.keys() - leads
    if times[leads[0]] == 1:
        return {leads[0]: UNUSED}
    return {start: SAMPLE if times[start] > 1 else UNUSED}


def meaning_of(archive: Archive, dimension: str, size: int) -> str:
    """What one dimension means, by its name and its coordinate. Empty if nothing tells."""
    if dimension in archive.meanings:
        return archive.meanings[dimension]
    if found := [name for name in GEOGRAPHIC if geographic(archive, dimension, name) is not None]:
        return found[0] if len(found) == 1 else POINT
    name = dimension.lower()
    values = coordinate(archive, dimension)
    attrs = values.attrs if values else {}
    is_time = " since " in str(attrs.get("units")) or attrs.get("axis") == "T" or is_lead(name, values)
    if is_time or re.search("time|month|day|year|date", name):
        return TIME
    if letter := re.fullmatch(r"n?_?([xyz])(?:[_-].*)?", name) or re.fullmatch("([XYZ])", str(attrs.get("axis"))):
        return letter[1].lower()
    if _COMPONENTS.fullmatch(name) and size <= _MOST_COMPONENTS:
        return FIELD
    return MEANINGS.get(name, "") if len(name) > 1 or name in ("t", "b") else ""


def coordinate(archive: Archive, dimension: str) -> Stored | None:
    """The array of a dimension's own name."""
    matching = (array for name, array in archive.arrays.items() if name.rpartition("/")[2] == dimension)
    return next((array for array in matching if array.ndim == 1), None)


def geographic(archive: Archive, dimension: str, name: str) -> np.ndarray | None:
    """The latitudes or longitudes along a dimension, in degrees. They need not have the dimension's name."""
    short, units = GEOGRAPHIC[name]
    for path, array in sorted(archive.arrays.items(), key=lambda item: item[0].lower() not in (name, short)):
        unit = str(array.attrs.get("units", "")).lower()
        is_named = re.fullmatch(rf"(\w?|\w+_)({short}|{name})s?", path.rpartition("/")[2].lower())
        is_marked = array.attrs.get("standard_name") == name or re.fullmatch(units, unit)
        if array.dimensions == (dimension,) and (is_named or is_marked):
            return np.degrees(array.numbers()) if unit.startswith("rad") else array.numbers()
    return None


class FrameTimes(NamedTuple):
    """The times of some frames."""

    name: str  # of the array that holds them; empty if they are a reference time plus a lead
    times: np.ndarray  # (time,) or (sample, time)
    units: str
    calendar: str


def is_lead(name: str, array: Stored | None) -> bool:
    """Whether an axis or an array counts the time since a forecast began."""
    attrs = array.attrs if array else {}
    is_named = attrs.get("standard_name") == "forecast_period" or bool(_LEAD.fullmatch(name))
    return is_named and " since " not in str(attrs.get("units"))


def is_timelike(name: str, array: Stored) -> bool:
    """Whether an array holds dates, or a forecast's lead."""
    return _is_dated(array) or name in _PLAIN_NAMES or (is_lead(name, array) and "units" in array.attrs)


def find_clock(archive: Archive, time: str | None, sample: str | None) -> FrameTimes | None:
    """The times along the dimension `time`, which may differ along `sample`. With no `time`, that of the one frame."""
    along = {name: array for name, array in archive.arrays.items() if _lies_along(array, time, sample)}
    own = [name for name in along if name.rpartition("/")[2] == time]
    dated = [name for name in [*own, *along] if _is_dated(along[name])]
    valid = [name for name in dated if name == "valid_time" or along[name].attrs.get("standard_name") == "time"]
    preferred = [name for name in dated if name in own] + valid + dated
    if current := [name for name in preferred if not _is_reference(name, along[name])]:
        return _clock(current[0], along[current[0]], time)
    if forecast := _reference_plus_lead(archive, along, time, sample):
        return forecast
    others = dated + own + [name for name in _PLAIN_NAMES if name in along]
    return _clock(others[0], along[others[0]], time) if others else None


def _lies_along(array: Stored, time: str | None, sample: str | None) -> bool:
    if array.dimensions is None and array.ndim:
        return False
    long = [name for name, size in zip(array.dimensions or (), array.shape, strict=True) if size > 1 or name == time]
    return long in ([time], [sample, time]) if time else not long


def _is_dated(array: Stored) -> bool:
    return " since " in str(array.attrs.get("units"))


def _is_reference(name: str, array: Stored) -> bool:
    return array.attrs.get("standard_name") == "forecast_reference_time" or bool(_REFERENCE.fullmatch(name))


def _clock(name: str, array: Stored, time: str | None) -> FrameTimes:
    """The times in one array. Dates that are written as digits, such as 20240301, become a count since 1970."""
    times = array.numbers()
    frames = array.shape[array.dimensions.index(time)] if array.dimensions and time else 1
    units = str(array.attrs.get("units", ""))
    if not _is_dated(array) and np.isfinite(times).all():
        days, fractions = np.divmod(times, 1)
        # Six digits may as well count a solver's steps.
        may_be_dates = times.min() >= 1e7 or re.search("date|month|yyyy", name + units, re.IGNORECASE)
        is_whole = units.startswith(DAYS_AS_DIGITS) or not fractions.any()
        is_duration = bool(units) and conversion(units, "seconds") is not None
        if may_be_dates and is_whole and not is_duration and (dates := times_of_digits(days.astype(np.int64))):
            times, units = dates
            times = times + fractions
    times = times if len(times) == frames else times.reshape(-1, frames)
    return FrameTimes(name, times, units, str(array.attrs.get("calendar", "standard")))


def _reference_plus_lead(
    archive: Archive, along: Mapping[str, Stored], time: str | None, sample: str | None
) -> FrameTimes | None:
    """The times at which a forecast is valid, if the archive has its starts and its leads."""
    starts = [
        array
        for array in archive.arrays.values()
        if _is_dated(array) and (array.size == 1 or array.dimensions == (sample,))
    ]
    leads = [array for name, array in along.items() if is_lead(name, array) and "units" in array.attrs]
    if not (starts and leads):
        return None
    lead_unit = str(leads[0].attrs["units"])
    start_units = str(starts[0].attrs["units"])
    if (convert := conversion(step_unit(start_units), lead_unit)) is None:
        return None
    times = convert(starts[0].numbers())[:, None] + leads[0].numbers()
    units = f"{lead_unit} since {start_units.partition(' since ')[2]}"
    calendar = str(starts[0].attrs.get("calendar", "standard"))
    return FrameTimes("", times[0] if len(times) == 1 else times, units, calendar)
