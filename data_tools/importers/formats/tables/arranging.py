"""Say what a table's columns of numbers are: time series, the points of an axis, or values at given positions."""

import re
from dataclasses import replace

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import Stored
from data_tools.importers.formats.tables.cells import NUMBER, kinds_of
from data_tools.importers.formats.tables.clocks import require_no_clock_change, take_clock, unnamed_coordinate
from data_tools.importers.formats.tables.keys import Keys, codes_of, find_keys, position_columns
from data_tools.importers.formats.tables.pivoting import pivoted
from data_tools.importers.formats.tables.table import UNNAMED, Table, is_asked_for
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import FIELD, POINT, SAMPLE, TIME, ImportOptions
from data_tools.importers.recording import Field, Part, Recording, fields_of


def recordings_of(table: Table, options: ImportOptions) -> list[Recording]:
    """A recording for each trajectory in a table. Each column is used, or named in a note."""
    if table.times is None:
        take_clock(table, options)
    _drop_row_numbers(table, options)
    keys = find_keys(table, options)
    is_matrix = not keys.positions and options.axes not in (None, (TIME,), (TIME, FIELD))
    _drop_unused(table, keys, is_matrix)
    labels = {*keys.runs, *keys.parameters, *keys.of_fields}
    if not set(table.numeric) - labels - table.spare:
        raise OpmixError(" ".join([f"{table.path} has no column of numbers beside its times.", *table.notes]))
    parts = _trajectories(table, keys)
    parameters = keys.parameters + (_steady_columns(parts, keys, options) if keys.positions else [])
    recordings = []
    for part in parts:
        member = " ".join(str(part.columns.pop(name)[0]) for name in keys.runs)
        params = {name: part.columns.pop(name)[:1].astype(float) for name in parameters}
        if keys.positions or keys.of_fields:
            recording = pivoted(part, keys, options)
        else:
            recording = _matrix(part, options) if is_matrix else _series(part, options)
        recordings.append(replace(recording, params=params, members=(member,) if keys.runs else ()))
    return [replace(one, notes=list(dict.fromkeys(table.notes))) for one in recordings[:1]] + recordings[1:]


def _drop_row_numbers(table: Table, options: ImportOptions) -> None:
    """Leave out a first column that numbers the rows, as pandas and R write one."""
    name = next(iter(table.columns), "")
    is_unnamed = name in ("column_0", "Unnamed: 0")
    if (
        not (is_unnamed or name.lower() in ("index", "id", "row", "record"))
        or name not in table.numeric
        or is_asked_for(name, options)
    ):
        return
    values = table.columns[name]
    has_header = not all(map(UNNAMED.fullmatch, table.columns))
    is_whole = np.isfinite(values).all() and not (values % 1).any()
    if (np.diff(values) == 1).all() or (has_header and is_unnamed and is_whole and not unnamed_coordinate(table)):
        table.notes.append(f"The column {name} counts the rows, and is left out.")
        del table.columns[name]


def _drop_unused(table: Table, keys: Keys, is_matrix: bool) -> None:
    """Leave out the columns that hold no numbers and are no keys. Within a matrix, an empty one is a masked point."""
    filled = [name for name in table.numeric if not np.isnan(table.columns[name]).all()]
    names = list(table.columns)
    inner = names[names.index(filled[0]) : names.index(filled[-1])] if filled and is_matrix else []
    kept = {*filled, *(set(inner) & set(table.numeric)), *keys.runs, *keys.of_fields, keys.unit}
    for name in (name for name in names if name not in kept):
        values = table.columns.pop(name)
        if values.dtype.kind != "f":
            table.notes.append(f"The column {name} {_content(values)}, and is left out.")
        elif not UNNAMED.fullmatch(name):
            table.notes.append(f"The column {name} is empty, and is left out.")


def _content(values: np.ndarray) -> str:
    """What a column holds in place of numbers, in words for a note."""
    some = values[:: max(len(values) // 20, 1)].astype(str).astype(object)
    kinds = kinds_of(some)
    if NUMBER in kinds and (kinds > NUMBER).any():
        return f"holds more text than numbers, such as {some[np.argmax(kinds > NUMBER)]!r}"
    return "holds text" if NUMBER in kinds else "holds no numbers"


def _trajectories(table: Table, keys: Keys) -> list[Table]:
    """The rows of each trajectory, in the order in which they first come."""
    names = keys.runs + keys.parameters
    if not names:
        return [table]
    table.notes.append(f"The column {' with '.join(names)} tells the trajectories apart.")
    owners = codes_of(len(table), *(table.columns[name] for name in names))
    return list(map(table.select, np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1])))


def _steady_columns(parts: list[Table], keys: Keys, options: ImportOptions) -> list[str]:
    """The further columns that have one value in each trajectory, and not the same in all."""
    taken = {*keys.runs, *keys.parameters, *keys.of_fields, *keys.positions.values()}
    return [
        name
        for name in parts[0].numeric
        if name not in taken
        and not is_asked_for(name, options)
        and all(np.ptp(part.columns[name]) == 0 for part in parts)
        and len({part.columns[name][0] for part in parts}) > 1
    ]


def _in_order(table: Table, options: ImportOptions) -> Table:
    """The rows by their times. Times that repeat or only fall are left for the checks that all formats get."""
    if table.times is None or options.dt is not None:
        return table
    order = np.argsort(table.times)
    steps = np.diff(table.times)
    if (steps < 0).any() and (steps > 0).any() and np.diff(table.times[order]).all() and not table.is_cyclic:
        table.notes.append("The rows are not in the order of their times, and are sorted.")
        table = table.select(order)
    require_no_clock_change(table, options)
    return table


def _array(table: Table, name: str, values: np.ndarray, axes: tuple[str, ...]) -> Labelled:
    return Labelled(table.path, name, replace(Stored.of(values.astype(float)), marks_missing=True), axes)


def _recording(table: Table, fields: list[Field]) -> Recording:
    """A recording with a frame for each row."""
    lines = table.rows if table.is_text else None
    return Recording(table.path, fields, times=table.times, time_units=table.time_units, lines=lines)


def _series(table: Table, options: ImportOptions) -> Recording:
    """Each column as a field with no space."""
    if table.times is None and {"x", "y"} <= position_columns(table, options).keys() and not options.axes:
        found = f"{table.path} has columns x and y but no time, and its rows fill no grid."
        raise OpmixError(f"{found} Give --axes time if it is a time series, or --axes point if they are points.")
    table = _in_order(table, options)
    fields = []
    for name, values in table.columns.items():
        part = Part(_array(table, name, values, (TIME,)))
        role = "spare" if name in table.spare else "field"
        fields.append(Field(name, (part,), role, is_anonymous=bool(UNNAMED.fullmatch(name))))
    return _recording(table, fields)


def _matrix(table: Table, options: ImportOptions) -> Recording:
    """The rows and the columns as the two axes of one array. A header of numbers has the columns' coordinates."""
    axes = options.axes or ()
    if len(axes) != 2 or POINT in axes or (table.times is not None and axes[0] != TIME):
        rows = "the rows" if table.times is None else "time, which the rows are,"
        raise OpmixError(f"{table.path} is a table, so --axes must name {rows} and then the columns: time,x.")
    table = _in_order(table, options)
    along = {}
    if name := position_columns(table, options).get(axes[0]) or unnamed_coordinate(table):
        table = table.select(np.argsort(table.columns[name], kind="stable"))
        along[axes[0]] = table.columns.pop(name).astype(float)
    names = [name for name in table.columns if name not in table.spare]
    if left := sorted(table.spare):
        table.notes.append(f"Left out, as they repeat the time: {', '.join(left)}.")
    if axes[1] not in (SAMPLE, FIELD) and (numbers := _numbers_in(names)) is not None:
        table.notes.append(f"The header is taken as the values of {axes[1]}.")
        names = [names[at] for at in np.argsort(numbers)]
        along[axes[1]] = np.sort(numbers)
    values = np.stack([table.columns[name] for name in names], axis=1)
    recording = _recording(table, fields_of(_array(table, "the table", values, axes), name="u"))
    recording.lines = recording.lines if axes[0] == TIME else None
    recording.times = along.pop(TIME, recording.times)
    recording.coordinates = along
    return recording


def _numbers_in(names: list[str]) -> np.ndarray | None:
    """The numbers that name the columns, as in 0.25 or x=0.25; None if they do not, or only count them."""
    import pandas

    numbers = pandas.to_numeric([re.sub(r"^\w+ ?= ?", "", name).replace(",", ".") for name in names], errors="coerce")
    counts = numbers[0] in (0, 1) and (np.diff(numbers) == 1).all()
    return numbers.astype(float) if np.isfinite(numbers).all() and not counts else None
