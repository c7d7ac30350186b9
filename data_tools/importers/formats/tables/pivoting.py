"""Put the rows of a long table where their times, positions, variables and levels say."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import Stored
from data_tools.importers.formats.tables.clocks import require_no_clock_change
from data_tools.importers.formats.tables.keys import VALUE, Keys, codes_of
from data_tools.importers.formats.tables.table import POSITION, Table
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import POINT, TIME, ImportOptions
from data_tools.importers.recording import Field, Part, Recording
from data_tools.importers.scattered import lattice_of, mesh_of, mesh_on_globe


def pivoted(table: Table, keys: Keys, options: ImportOptions) -> Recording:
    """A long table's fields, (time, *space). A point that has no row at some time is missing there."""
    places = np.array([table.columns[name] for name in keys.positions.values()], float).reshape(-1, len(table)).T
    stamps = np.zeros(len(table)) if table.times is None else table.times
    if not (is_placed := np.isfinite(places).all(1) & np.isfinite(stamps)).all():
        raise OpmixError(
            f"{table.path}: {table.place(np.argmin(is_placed))} lacks its time or its position. Delete it."
        )
    times, frame_of_row = np.unique(stamps, return_inverse=True)
    points, point_of_row = _distinct(places)
    slots = frame_of_row * len(points) + point_of_row
    recording = Recording(table.path, [], time_units=table.time_units, is_frame=len(times) == 1)
    recording.times = None if table.times is None else times
    numbers = _place(recording, table, keys, points, options)
    axes = (TIME, *(recording.coordinates or [POINT] * bool(keys.positions)))
    kinds = codes_of(len(table), *(table.columns[name] for name in keys.of_fields))
    require_no_clock_change(table.select((point_of_row == 0) & (kinds == 0)), options, is_series=False)
    kept = _unrepeated(table, kinds * len(times) * len(points) + slots, options)
    columns = [name for name in table.columns if name not in (*keys.of_fields, keys.unit, *keys.positions.values())]
    is_alone = len(set(columns) - table.spare) == 1
    for rows in _by_kind(table, keys, kinds, kept):
        for name in columns:
            values = np.full((len(times), len(points)), np.nan)
            values.flat[slots[rows]] = table.columns[name][rows]
            stored = replace(Stored.of(values[:, numbers]), marks_missing=True)
            recording.fields.append(_field(table, keys, name, rows[0], is_alone, stored, axes))
    if keys.of_fields:
        table.notes.append(f"The fields are told apart by {' and '.join(keys.of_fields)}.")
    return recording


def _distinct(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct positions (point, axis) in sorted order, and the number of each row's."""
    codes = np.zeros(len(places), int)
    for values in places.T:
        distinct, own = np.unique(values, return_inverse=True)
        codes = np.unique(codes * len(distinct) + own, return_inverse=True)[1]
    return places[np.unique(codes, return_index=True)[1]], codes


def _place(recording: Recording, table: Table, keys: Keys, points: np.ndarray, options: ImportOptions) -> np.ndarray:
    """Give a recording the grid or the mesh of some points. Returns the number of the point at each place of it."""
    if not keys.positions:
        return np.array(0)
    table.notes.append(f"The columns {', '.join(keys.positions.values())} are taken as each row's position.")
    if POINT not in (options.axes or ()) and (lattice := lattice_of(points, list(keys.positions))):
        recording.coordinates = lattice.coordinates
        for axis in lattice.coordinates:
            name = keys.positions[axis]
            if unit := table.units.get(name) or (found[3] if (found := POSITION.fullmatch(name)) else ""):
                recording.axis_units[axis] = unit
        return lattice.numbers
    is_on_globe = list(keys.positions) == ["latitude", "longitude"]
    recording.mesh = mesh_on_globe(*points.T) if is_on_globe else mesh_of(points, None)
    return np.arange(len(points))


def _unrepeated(table: Table, slots: np.ndarray, options: ImportOptions) -> np.ndarray:
    """The first row for each slot. A second is refused, unless --drop-repeats."""
    kept = np.unique(slots, return_index=True)[1]
    if (repeats := np.delete(np.arange(len(slots)), kept)).size:
        second, first = table.place(repeats[0]), table.place(np.argmax(slots == slots[repeats[0]]))
        if not options.drop_repeats:
            remedy = "Give --drop-repeats to keep the first of each, or tell runs apart by a column called run."
            raise OpmixError(f"{table.path}: {second} repeats a time and a position, those of {first}. {remedy}")
        table.notes.append(f"{table.path.name}: {len(repeats)} repeated row(s) are left out, first at {second}.")
    return kept


def _by_kind(table: Table, keys: Keys, kinds: np.ndarray, kept: np.ndarray) -> Iterator[np.ndarray]:
    """The rows of each variable and level. They are sorted by those, so that the order of the rows does not count."""
    groups = np.split(kept, np.cumsum(np.bincount(kinds[kept]))[:-1])
    yield from sorted(groups, key=lambda rows: [table.columns[name][rows[0]] for name in keys.of_fields])


def _field(
    table: Table, keys: Keys, column: str, row: int, is_alone: bool, stored: Stored, axes: tuple[str, ...]
) -> Field:
    """The field of one column for the variable and the level of one row.

    The labels end its name, as in vel_x or t_500. A variable's name replaces that of a column that `is_alone`.
    """

    def label(name: str) -> str:
        value = table.columns[name][row]
        return value if isinstance(value, str) else f"{value:g}"

    role = "spare" if column in table.spare else "field"
    has_all_values = is_alone and role == "field"
    words = list(map(label, keys.variables))
    components = "" if VALUE.fullmatch(column) else "[xyz]"  # a value z is a height, and a velocity's z a component
    if not (words and has_all_values) or re.fullmatch(rf"{components}|[-\d.]+", words[0]):
        words = [column, *words]
    level = label(keys.level) if keys.level else ""
    if keys.level and (table.columns[keys.level] != table.columns[keys.level][row]).any():
        words, level = [*words, level], ""
    units = label(keys.unit) if keys.unit and has_all_values else table.units.get(column, "")
    part = Part(Labelled(table.path, words[0], stored, axes))
    return Field("_".join(words), (part,), role, units=units, level=level)
