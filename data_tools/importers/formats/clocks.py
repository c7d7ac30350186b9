"""Where each frame's time is in a file with named axes, by the CF conventions as far as it follows them."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from data_tools.importers.containers.archive import Archive, Stored
from data_tools.importers.formats.cf import is_lead, linked_to
from data_tools.units import conversion, converted_times, step_unit, times_of_digits

_REFERENCE = re.compile(r"(forecast_)?ref(erence)?_?time|init(_?time)?|base_?time", re.IGNORECASE)
_PLAIN_NAMES = ("time", "t", "valid_time", "times", "sim_time")
DAYS_AS_DIGITS = "day as %Y%m%d"  # CDO's units, in which a fraction of the day may follow
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T _]\d\d(:\d\d(:\d\d(\.\d+)?)?)?(Z|[-+]\d\d:?\d\d)?)?")


class FrameTimes(NamedTuple):
    """The times of some frames."""

    name: str  # of the array that holds them; empty if they are a reference time plus a lead
    times: np.ndarray  # (time,) or (sample, time)
    units: str
    calendar: str
    note: str = ""
    lead: float | None = None  # in the units of a step, if each frame is a forecast of its own with this lead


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
    current = [name for name in preferred if not _is_reference(name, along[name])]
    has_reference = any(_is_dated(array) and _is_reference(name, array) for name, array in archive.arrays.items())
    are_starts = dated and not (set(valid) & set(current)) and not (current and has_reference)
    if are_starts and (lead := _single_lead(archive, step_unit(along[dated[0]].units))):
        starts = _clock(dated[0], along[dated[0]], time)
        note = f"Each frame's time is its {starts.name} plus the lead {lead.name}"
        note += f", of {lead.value:g} {step_unit(starts.units)}."
        later = starts._replace(name="", times=starts.times.astype(float) + lead.value, note=note)
        return (later if lead.value else starts)._replace(lead=lead.value)
    if current:
        lead = _single_lead(archive, step_unit(along[current[0]].units))
        name = next((name for name in valid if lead and name in current), current[0])  # the axis's own are the starts
        return _clock(name, along[name], time)._replace(lead=lead.value if lead else None)
    if forecast := _reference_plus_lead(archive, along, time, sample):
        return forecast
    others = dated + own + [name for name in _PLAIN_NAMES if name in along]
    return _clock(others[0], along[others[0]], time) if others else None


class _Lead(NamedTuple):
    name: str
    value: float


def _single_lead(archive: Archive, unit: str) -> _Lead | None:
    """The one lead that all of an archive's frames have, in this unit; None if it states none."""
    linked = {name for array in archive.arrays.values() for name in linked_to(array)}
    for name, lead in archive.arrays.items():
        is_coordinate = name.lower() != "step" or name in linked  # and no solver's time step
        is_single = lead.size == 1 and is_lead(name, lead) and lead.units and is_coordinate
        if is_single and (convert := conversion(lead.units, unit)):
            return _Lead(name, float(convert(lead.numbers())[0]))
    return None


def find_starts(archive: Archive, clock: FrameTimes, sample: str | None) -> np.ndarray | None:
    """When the forecast began, in the clock's units: once, or for each sample. None if it is no forecast."""
    if clock.lead is not None and clock.times.shape[-1] == 1:
        return clock.times.ravel().astype(float) - clock.lead
    has_lead = any(is_lead(name, array) and array.units for name, array in archive.arrays.items())
    dated = {name: array for name, array in archive.arrays.items() if _is_dated(array) and name != clock.name}
    for name, array in sorted(dated.items(), key=lambda item: not _is_reference(*item)):
        is_start = _is_reference(name, array) or (has_lead and name == "time")
        if is_start and (array.size == 1 or array.dimensions == (sample,)):
            with contextlib.suppress(ValueError):  # of an origin that is no date
                return converted_times(array.numbers(), array.units, clock.units, clock.calendar)
    return None


def with_dates_as_numbers(archive: Archive) -> Archive:
    """The archive, in which dates that are written as text are a coordinate of time, where there is no other."""
    timed = {array.dimensions for array in archive.arrays.values() if _is_dated(array)}
    arrays = {}
    for name, texts in archive.labels.items():
        along = tuple(filter(None, [archive.label_axes.get(name, name)]))
        if along not in timed and (along or name in _PLAIN_NAMES) and (seconds := _seconds_of(texts)) is not None:
            stored = Stored.of(seconds if along else seconds.reshape(()))
            arrays[name] = replace(stored, attrs={"units": "seconds since 1970-01-01"}, dimensions=along)
    labels = {name: texts for name, texts in archive.labels.items() if name not in arrays}
    return replace(archive, arrays=archive.arrays | arrays, labels=labels)


def _seconds_of(texts: list[str]) -> np.ndarray | None:
    """ISO dates as seconds since 1970; None if any text is no such date."""
    if not all(map(_ISO_DATE.fullmatch, texts)):
        return None
    import pandas

    dates = pandas.to_datetime([text.replace("_", "T") for text in texts], format="ISO8601", utc=True, errors="coerce")
    seconds = (dates - pandas.Timestamp(0, unit="s", tz="UTC")) / pandas.Timedelta(seconds=1)
    return None if dates.isna().any() else seconds.to_numpy()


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
