"""Say what a table's columns of numbers are: time series, the points of an axis, or values at given positions."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import Stored
from data_tools.importers.options import FIELD, MEANINGS, NOT_SPACE, POINT, SAMPLE, TIME, ImportOptions
from data_tools.importers.recording import Field, Labelled, Part, Recording, fields_of
from data_tools.importers.scattered import lattice_of, mesh_of, mesh_on_globe

CLOCK = re.compile(r"(?i)(t|time|times|timestamp|date|datetime|step|frame|year|month|day|hour)s?(\W.*|_\w{1,7})?")
_POSITION = re.compile(
    r"(?i)(?:(x|y|z|lat|latitude|lon|longitude)(?:[-_]?coord(?:inate)?)?|points[:_]([012]))(?: ?[(\[](.*)[)\]])?"
)
_UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
_MOST_GAPS = 4  # values of a long table's fields, for each of its rows


def recordings_of(table: Recording, columns: Mapping[str, Any], options: ImportOptions) -> list[Recording]:
    """The trajectories in a table, whose `columns` are pandas' series of numbers, of dates or of anything else."""
    labels = [name for name, cells in columns.items() if labels_trajectories(name, cells)][:1]
    columns_of_data = {name: cells for name, cells in columns.items() if name not in labels}
    numeric = [name for name, cells in columns_of_data.items() if cells.dtype.kind in "biuf"]
    numbers = {name: columns[name].to_numpy(float, na_value=np.nan) for name in numeric}
    if clock := [name for name, cells in columns_of_data.items() if cells.dtype.kind == "M"][:1]:
        table.times, table.time_units = _dated(seconds_of(columns[clock[0]]))
    elif clock := [name for name in numbers if CLOCK.fullmatch(name) and not options.names(name)]:
        clock = sorted(clock, key=lambda name: not (np.diff(numbers[name]) > 0).all())[:1]
        table.times = numbers[clock[0]]
    for name in (name for name in columns_of_data if name not in clock):
        if name not in numbers:
            table.notes.append(f"The column {name} holds no numbers, and is left out.")
        elif name == "column_0" and (np.diff(numbers[name]) == 1).all():
            table.notes.append(f"The column {name} counts the rows, and is left out.")
        else:
            table.fields.append(_column(table.path, name, numbers[name]))
    return _arranged(table, (labels[0], columns[labels[0]].astype(str).to_numpy(str)) if labels else None, options)


def seconds_of(dates: Any) -> np.ndarray:
    """A series of dates in seconds since 1970. They are in UTC unless they name a zone."""
    return (dates.to_numpy("datetime64[us]") - np.datetime64("1970")) / np.timedelta64(1, "s")


def _dated(seconds: np.ndarray) -> tuple[np.ndarray, str]:
    """Seconds since 1970 as times and their CF units: the largest unit that is no longer than a step."""
    step = abs(np.median(np.diff(seconds))) if len(seconds) > 1 else 0
    unit = next((unit for unit, size in _UNITS.items() if step >= size), "seconds")
    return seconds / _UNITS[unit], f"{unit} since 1970-01-01"


def _column(path: Path, name: str, values: np.ndarray) -> Field:
    """A field with one value for each row."""
    array = Labelled(path, name, replace(Stored.of(values), marks_missing=True), [TIME])
    return Field(name, (Part(array),), is_anonymous=bool(re.fullmatch(r"column_\d+", name)))


def labels_trajectories(name: str, cells: Any) -> bool:
    """Whether a column, such as run, tells trajectories apart."""
    is_named_so = (MEANINGS.get(name.lower()) == SAMPLE and len(name) > 1) or name.lower() == "id"
    return is_named_so and cells.nunique(dropna=False) <= len(cells) / 2


def _arranged(table: Recording, label: tuple[str, np.ndarray] | None, options: ImportOptions) -> list[Recording]:
    """The trajectories in a recording that has a field for each column. `label` is a column that tells them apart."""
    if not table.fields:
        raise OpmixError(f"{table.path} has no column of numbers beside its times.")
    if label and label[0].lower() == "id" and _is_long(table, options):
        counts_points = len(np.unique(label[1])) == len(np.unique(_places(table, options), axis=0))
        label = None if counts_points else label
    if label is None and _is_long(table, options):
        label = _sweep(table, options)
    if label is None:
        return [_trajectory(table, options)]
    table.notes.append(f"The column {label[0]} tells the trajectories apart.")
    _, firsts, owners = np.unique(label[1], return_index=True, return_inverse=True)
    rows = np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1])
    parts = [_select_rows(table, rows[owner]) for owner in np.argsort(firsts)]
    if _is_long(parts[0], options):
        parts = _with_parameters(parts, options)
    return [_trajectory(part, options) for part in parts]


def _values(field: Field) -> np.ndarray:
    return field.parts[0].array.stored.whole()


def _select_rows(whole: Recording, rows: np.ndarray) -> Recording:
    fields = [_column(whole.path, field.name, _values(field)[rows]) for field in whole.fields]
    times, lines = (None if values is None else values[rows] for values in (whole.times, whole.lines))
    return replace(whole, fields=fields, times=times, lines=lines)


def _trajectory(table: Recording, options: ImportOptions) -> Recording:
    if _is_long(table, options):
        return _pivoted(table, options)
    if options.axes not in (None, (TIME,), (TIME, FIELD)):
        return _as_matrix(table, options.axes or ())
    if table.times is None and {"x", "y"} <= _positions(table, options).keys() and not options.axes:
        found = f"{table.path} has columns x and y but no time, and its rows fill no grid."
        raise OpmixError(f"{found} Give --axes time if it is a time series, or --axes point if they are points.")
    return table


def _as_matrix(table: Recording, axes: tuple[str, ...]) -> Recording:
    """The rows and the columns as the two axes of one array."""
    if len(axes) != 2 or POINT in axes or (table.times is not None and axes[0] != TIME):
        rows = "the rows" if table.times is None else "time, which the rows are,"
        raise OpmixError(f"{table.path} is a table, so --axes must name {rows} and then the columns: time,x.")
    values = np.stack([_values(field) for field in table.fields], axis=1)
    array = Labelled(table.path, "the table", replace(Stored.of(values), marks_missing=True), axes)
    return replace(table, fields=fields_of(array, name="u"), lines=table.lines if axes[0] == TIME else None)


def _positions(table: Recording, options: ImportOptions) -> dict[str, Field]:
    """The columns that may say where each row lies, by their axis."""
    found = {}
    for field in table.fields:
        if (name := _POSITION.fullmatch(field.name)) and not options.names(field.name):
            axis = name[1].lower() if name[1] else "xyz"[int(name[2])]
            found[MEANINGS.get(axis, axis)] = replace(field, units=name[3] or "")
    return dict(sorted(found.items()))


def _places(table: Recording, options: ImportOptions) -> np.ndarray:
    """Each row's position, of shape (row, axis)."""
    return np.stack([_values(field) for field in _positions(table, options).values()], axis=1)


def _is_long(table: Recording, options: ImportOptions) -> bool:
    """Whether each row is one point at one time, so that the times and the positions both repeat."""
    positions = _positions(table, options)
    if not positions or len(positions) == len(table.fields) or set(options.axes or [POINT]) <= set(NOT_SPACE):
        return False
    places = _places(table, options)
    if table.times is None:
        is_grid = len(positions) > 1 and np.isfinite(places).all() and lattice_of(places) is not None
        return is_grid or POINT in (options.axes or ())
    times = len(np.unique(table.times))
    points = len(np.unique(places, axis=0))
    return points > 1 and 2 * times <= len(places) and times * points <= _MOST_GAPS * len(places)


def _sweep(table: Recording, options: ImportOptions) -> tuple[str, np.ndarray] | None:
    """The columns of parameters that tell apart the rows of one time and place, if there are such rows."""
    keys = np.column_stack([_places(table, options), *([] if table.times is None else [table.times])])
    repeats = int(np.unique(keys, axis=0, return_counts=True)[1].max())
    positions = {field.name for field in _positions(table, options).values()}
    few = {
        f.name: _values(f)
        for f in table.fields
        if f.name not in positions and 1 < len(np.unique(_values(f))) <= repeats
    }
    if not few or len(few) + len(positions) == len(table.fields):
        return None
    runs = np.unique(np.column_stack(list(few.values())), axis=0, return_inverse=True)[1].ravel()
    return (" with ".join(few), runs) if runs.max() + 1 == repeats else None


def _with_parameters(parts: list[Recording], options: ImportOptions) -> list[Recording]:
    """Make parameters of the columns that have one value in each trajectory, and not the same in all."""
    names = []
    for fields in zip(*(part.fields for part in parts), strict=True):
        columns = list(map(_values, fields))
        is_steady = all(np.ptp(values) == 0 for values in columns) and len({values[0] for values in columns}) > 1
        if is_steady and not options.names(fields[0].name):
            names.append(fields[0].name)
    return [
        replace(
            part,
            fields=[field for field in part.fields if field.name not in names],
            params={field.name: _values(field)[:1] for field in part.fields if field.name in names},
        )
        for part in parts
    ]


def _pivoted(table: Recording, options: ImportOptions) -> Recording:
    """A long table's fields, (time, *space). A point that has no row at some time is missing there."""
    path = table.path
    positions = _positions(table, options)
    places = _places(table, options)
    stamps = np.zeros(len(places)) if table.times is None else table.times
    if not (is_placed := np.isfinite(places).all(1) & np.isfinite(stamps)).all():
        raise OpmixError(f"{path}: {_row(table, np.argmin(is_placed))} lacks its time or its position. Delete it.")
    times, frame_of_row = np.unique(stamps, return_inverse=True)
    points, point_of_row = np.unique(places, axis=0, return_inverse=True)
    keys, kept = np.unique(frame_of_row * len(points) + point_of_row.ravel(), return_index=True)
    if len(kept) < len(places) and not options.drop_repeats:
        row = _row(table, np.setdiff1d(np.arange(len(places)), kept)[0])
        raise OpmixError(f"{path}: {row} repeats a time and a position. Give --drop-repeats to keep the first of each.")
    result = replace(
        table, fields=[], times=None if table.times is None else times, lines=None, is_frame=len(times) == 1
    )
    lattice = None if POINT in (options.axes or ()) else lattice_of(points, list(positions))
    if lattice is not None:
        result.coordinates = lattice.coordinates
        result.axis_units = {axis: positions[axis].units for axis in lattice.coordinates if positions[axis].units}
    elif list(positions) == ["latitude", "longitude"]:
        result.mesh = mesh_on_globe(*points.T)
    else:
        result.mesh = mesh_of(points, None)
    axes = (TIME, *(lattice.coordinates if lattice else [POINT]))
    taken = [field.name for field in positions.values()]
    for field in (field for field in table.fields if field.name not in taken):
        values = np.full((len(times), len(points)), np.nan)
        values.flat[keys] = _values(field)[kept]
        stored = replace(Stored.of(values[:, lattice.numbers] if lattice else values), marks_missing=True)
        result.fields += fields_of(Labelled(path, field.name, stored, axes))
    result.notes.append(f"The columns {', '.join(taken)} are taken as each row's position.")
    return result


def _row(table: Recording, row: int | np.integer) -> str:
    return f"row {row}" if table.lines is None else f"line {table.lines[row]}"
