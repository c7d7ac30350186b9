"""What named axes mean, by the CF conventions as far as a file follows them."""

import re
from pathlib import Path

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import Archive, Stored
from data_tools.importers.options import FIELD, MEANINGS, POINT, SAMPLE, TIME, UNUSED, ImportOptions

_LEVEL = re.compile(r"p?lev(el)?s?|.*_levels?|depth|height|altitude|z(_t)?|sigma|isobaric.*|pressure", re.IGNORECASE)
_COMPONENTS = re.compile(r"n?_?(comp(onent)?s?|vec(tor)?|tensor|directions?|dims?|dimensions?)(_[a-z]|_?[12])?")
_MOST_COMPONENTS = 9
_SURELY_A_LEVEL = re.compile(r"p?lev(el)?s?|.*_levels?|isobaric.*", re.IGNORECASE)  # and no parameter, nor an axis
_MEMBER = re.compile(r"(ens(emble)?_?)?(member|mem|number)(_?(id|index))?|ens(emble)?\d?|realization(_index)?", re.I)
GEOGRAPHIC = {"latitude": ("lat", r"degrees?_?n(orth)?"), "longitude": ("lon", r"degrees?_?e(ast)?")}
_LEAD = re.compile(r"step|lead(_?time)?|forecast_?(period|time|hour|step)|prediction_timedelta|fhr", re.IGNORECASE)


def sized(array: Stored) -> list[tuple[str, int]]:
    """The name and the length of each of an array's dimensions."""
    return list(zip(array.dimensions or (), array.shape, strict=False))


def is_own_axis(name: str, array: Stored) -> bool:
    """Whether an array is the coordinate of the dimension that has its name."""
    return array.dimensions == (name.rpartition("/")[2],)


def linked_to(array: Stored) -> set[str]:
    """The names of an array's dimensions and further coordinates."""
    return {*(array.dimensions or ()), *str(array.attrs.get("coordinates", "")).split()}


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
        elif (on_globe and _LEVEL.fullmatch(axis)) or (not meanings[axis] and _holds_levels(archive, axis, on_globe)):
            meanings[axis] = FIELD
    meanings |= _of_forecasts(archive, {axis: size for axis, size in sizes if meanings[axis] == TIME})
    unlimited = archive.root.get("unlimited", ())
    if TIME not in meanings.values():  # only records can be appended, and they are nearly always times
        meanings |= {axis: TIME for axis, _ in sizes[:1] if not meanings[axis] and axis in unlimited}
    clear = [meaning for meaning in meanings.values() if meaning not in (FIELD, UNUSED, SAMPLE)]
    if not all(clear) or len(set(clear)) < len(clear):
        long = {axis: meanings[axis] for axis, size in sizes if size > 1}
        guess = ",".join(_advised(axis, long) for axis in long)
        remedy = f"Give --axes {guess}, with sample, time, field or point in place of each that is no axis of space."
        raise OpmixError(f"{path}: {main} has the axes {dict(sizes)}, and not all of them say what they are. {remedy}")
    return meanings


def _advised(axis: str, meanings: dict[str, str]) -> str:
    """A word for an axis that --axes accepts beside those for the others. Of two axes of time, the first is samples."""
    meaning = meanings[axis]
    twins = [other for other in meanings if meanings[other] == meaning]
    if meaning in (FIELD, SAMPLE) or (meaning and axis == twins[-1]):
        return meaning
    word = re.sub(r"\W", "_", axis.lower())
    return SAMPLE if meaning == TIME else f"{word}_" if MEANINGS.get(word, word) in meanings.values() else word


def _holds_levels(archive: Archive, dimension: str, on_globe: bool) -> bool:
    attrs = array.attrs if (array := coordinate(archive, dimension)) else {}
    return bool(_SURELY_A_LEVEL.fullmatch(dimension)) or (on_globe and "positive" in attrs)


def is_level(name: str, array: Stored, on_globe: bool) -> bool:
    """Whether a coordinate says how high or how deep the values lie."""
    is_vertical = array.attrs.get("axis") == "Z" or "positive" in array.attrs or bool(_LEVEL.fullmatch(name))
    return bool(_SURELY_A_LEVEL.fullmatch(name)) or (on_globe and is_vertical)


def is_member(name: str, array: Stored | None = None) -> bool:
    """Whether an axis or a coordinate tells the members of an ensemble apart."""
    return bool(_MEMBER.fullmatch(name)) or (array is not None and array.attrs.get("standard_name") == "realization")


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
    if is_member(name, values):
        return SAMPLE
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


def is_lead(name: str, array: Stored | None) -> bool:
    """Whether an axis or an array counts the time since a forecast began."""
    attrs = array.attrs if array else {}
    is_named = attrs.get("standard_name") == "forecast_period" or bool(_LEAD.fullmatch(name))
    return is_named and " since " not in str(attrs.get("units"))
