"""A time series as CSV: a row for each time, and a column for each field."""

import csv
import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers import text
from data_tools.importers.containers.archive import Stored
from data_tools.importers.file import File
from data_tools.importers.options import MEANINGS, SAMPLE, TIME, ImportOptions
from data_tools.importers.recording import Field, Labelled, Part, Recording

NAME = "CSV time series"
_DELIMITERS = "\t;|, "
_JUDGED_ROWS = 200
_CLOCK = re.compile(
    r"(t|time|times|timestamp|date|datetime|step|frame|year|month|day|hour)s?(\W.*|_\w{1,7})?", re.IGNORECASE
)
_UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}


class _Row(NamedTuple):
    line: int
    cells: list[str]


def recognises(file: File) -> bool:
    head = file.head.replace(b"\0", b"") if file.head.startswith((b"\xff\xfe", b"\xfe\xff")) else file.head
    rows = [re.split(rb'[,;|"\s]+', line) for line in head.splitlines()]
    with_numbers = sum(any(text.is_number(cell.decode("latin-1")) for cell in row) for row in rows)
    is_table = file.is_named or file.path.suffix.lower() in (".csv", ".tsv")
    return is_table and not re.search(rb"[\x00-\x08]|\A\s*[<{\[]", head) and with_numbers >= max(3, len(rows) / 3)


def read(file: File, options: ImportOptions) -> list[Recording]:
    path = file.path
    names, kinds, rows = _columns(path, _rows(text.decoded(path)))
    decimal = options.decimal or text.decimal_mark(cell for row in rows for cell in row.cells)
    if decimal is None:
        line, cell = next(
            (row.line, cell) for row in rows for cell in row.cells if "," in cell and text.is_number(cell)
        )
        raise OpmixError(
            f"{path}: in {cell} on line {line}, the comma may or may not be a decimal mark. "
            "Give --decimal , or --decimal ."
        )

    def numbers(column: int) -> np.ndarray:
        return _converted(path, rows, [column], names, "number", lambda cell: text.as_number(cell, decimal))

    recording = Recording(path, [], lines=np.array([row.line for row in rows]))
    free = [column for column, kind in enumerate(kinds) if kind]
    recording.notes += [
        f"The column {name} is empty, and is left out."
        for column, name in enumerate(names)
        if not kinds[column] and name != f"column_{column}"
    ]
    labels = [
        c for c in free if (MEANINGS.get(names[c].lower()) == SAMPLE and len(names[c]) > 1) or names[c].lower() == "id"
    ]
    labels = [column for column in labels if len({row.cells[column] for row in rows}) <= len(rows) / 2][:1]
    if clock := [column for column in free if kinds[column] == "date"]:
        has_hours = len(clock) > 1 and re.fullmatch(r"\d\d?:[\d:.]+ ?([ap]m)?", rows[0].cells[clock[1]], re.IGNORECASE)
        clock = clock[: 2 if has_hours else 1]
        recording.times, recording.time_units = _dates(path, rows, clock, names, options)
    elif clock := [
        c for c in free if kinds[c] == "number" and _CLOCK.fullmatch(names[c]) and not options.names(names[c])
    ]:
        clock = sorted(clock, key=lambda column: not (np.diff(numbers(column)) > 0).all())[:1]
        recording.times = numbers(clock[0])
    for column in free:
        if column in clock + labels:
            continue
        values = numbers(column) if kinds[column] == "number" else None
        if values is None or (not column and names[0] == "column_0" and (np.diff(values) == 1).all()):
            recording.notes.append(
                f"The column {names[column]} {'is text' if values is None else 'counts the rows'}, and is left out."
            )
        else:
            array = Labelled(path, names[column], replace(Stored.of(values), marks_missing=True), [TIME])
            recording.fields.append(
                Field(names[column], (Part(array),), is_anonymous=names[column] == f"column_{column}")
            )
    if not recording.fields:
        raise OpmixError(f"{path} has no column of numbers beside its times.")
    if {"x", "y"} <= {name.lower() for name in names} and not clock:
        raise OpmixError(f"{path} has columns x and y but no time, so it is no time series. If it is, add a column t.")
    return (
        _by_trajectory(recording, [row.cells[labels[0]] for row in rows], names[labels[0]]) if labels else [recording]
    )


def _rows(content: str) -> list[_Row]:
    """Those that hold something, cut by the delimiter that gives most rows one width."""

    def cut(delimiter: str, most: int | None = None) -> list[_Row]:
        lines = (line.strip() + "\n" if delimiter == " " else line for line in io.StringIO(content, newline=None))
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = (_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        return list(itertools.islice((row for row in rows if any(row.cells)), most))

    def fit(delimiter: str) -> float:
        rows = cut(delimiter, _JUDGED_ROWS)
        width, count = Counter(len(row.cells) for row in rows).most_common(1)[0]
        return (width > 1) * round(count / len(rows) + 0.2)

    delimiter = max(_DELIMITERS, key=fit)
    # In a single column, a space is part of a date.
    return cut(delimiter if fit(delimiter) else "\t")


def _columns(path: Path, rows: list[_Row]) -> tuple[list[str], list[str], list[_Row]]:
    """Each column's name and kind ("number", "date", "text", or empty), and the rows of data."""
    header = [row for row in rows if row.cells[0].startswith("#") and row.cells[0].lower() not in text.MISSING]
    rows = [row for row in rows if not (row.cells[0].startswith("#") and row.cells[0].lower() not in text.MISSING)]
    judged = rows[len(rows) // 2 :: max(len(rows) // _JUDGED_ROWS, 1)]
    width = max(len(row.cells) for row in judged)
    kinds = []
    for cells in itertools.zip_longest(*(row.cells for row in judged), fillvalue=""):
        counts = Counter(map(_kind, cells))
        kinds.append(max(counts, key=lambda kind: (bool(kind), counts[kind])))
    typed = [column for column, kind in enumerate(kinds) if kind in ("number", "date")]

    def fitting(row: _Row) -> list[bool]:
        return [column < len(row.cells) and _kind(row.cells[column]) == kinds[column] for column in typed]

    first = next((i for i, row in enumerate(rows) if 2 * sum(fitting(row)) > len(typed) and fitting(row)[0]), None)
    if first is None:
        raise OpmixError(f"{path} has no rows of numbers, so it is no time series.")
    while first and fitting(rows[first - 1])[0]:  # rows of data with gaps or faults
        first -= 1
    above = rows[:first] or [_Row(row.line, " ".join(row.cells).lstrip("# ").split()) for row in header[-1:]]
    # Of a row of names and one of units below it, the names.
    titles = max(
        above[-2:],
        key=lambda row: len({*row.cells} - {""}) + all(row.cells[c : c + 1] != [""] for c in typed),
        default=_Row(0, []),
    )
    names = [
        name or f"column_{c}" for c, name in itertools.zip_longest(range(width), titles.cells[:width], fillvalue="")
    ]
    data = [row for row in rows[first:] if row.cells != titles.cells]
    for row in data:
        if len(row.cells) <= max(typed) or any(row.cells[width:]):
            raise OpmixError(
                f"{path}: line {row.line} has {len(row.cells)} values, not {width}. Mend it, or delete it."
            )
        row.cells.extend([""] * (width - len(row.cells)))
    used = [name for name, kind in zip(names, kinds, strict=True) if kind]
    if twice := [name for name in used if used.count(name) > 1]:
        raise OpmixError(f"{path} has two columns called {twice[0]}. Give each its own name.")
    return names, [kind or _late_kind(data, column) for column, kind in enumerate(kinds)], data


def _kind(cell: str) -> str:
    if cell.lower() in text.MISSING:
        return ""
    return "number" if text.is_number(cell) else "date" if text.is_date(cell) else "text"


def _late_kind(rows: list[_Row], column: int) -> str:
    """Of a column that is empty in the rows that were judged."""
    return next(filter(None, (_kind(row.cells[column]) for row in rows)), "")


def _converted(
    path: Path, rows: list[_Row], columns: list[int], names: list[str], kind: str, convert: Callable[[str], float]
) -> np.ndarray:
    values = np.empty(len(rows))
    for index, row in enumerate(rows):
        cell = " ".join(row.cells[column] for column in columns)
        try:
            values[index] = convert(cell)
        except (ValueError, OverflowError):
            raise OpmixError(
                f"{path}: {names[columns[0]]} on line {row.line} is {cell!r}, which is no {kind}. "
                "Mend it, or delete the line."
            ) from None
    return values


def _dates(
    path: Path, rows: list[_Row], columns: list[int], names: list[str], options: ImportOptions
) -> tuple[np.ndarray, str]:
    """Day first or month first, whichever makes the steps even."""
    readings = [
        _converted(path, rows, columns, names, "date", functools.partial(text.as_seconds, day_first=first))
        for first in (False, True)
    ]
    seconds, other = sorted(readings, key=text.unevenness)
    both_fit = text.unevenness(other) == 0 and not np.allclose(np.diff(seconds), np.diff(other))
    if both_fit and options.dt is None:
        raise OpmixError(
            f"{path}: dates such as {rows[1].cells[columns[0]]} on line {rows[1].line} may have the day first or "
            "the month. Write them as YYYY-MM-DD, or give the time step with --dt."
        )
    step = abs(np.median(np.diff(seconds)))
    unit = next((unit for unit, size in _UNITS.items() if step >= size), "seconds")
    return seconds / _UNITS[unit], f"{unit} since 1970-01-01"


def _by_trajectory(whole: Recording, labels: list[str], column: str) -> list[Recording]:
    members: dict[str, list[int]] = {}
    for row, label in enumerate(labels):
        members.setdefault(label, []).append(row)
    recordings, notes = [], [*whole.notes, f"The column {column} tells the trajectories apart."]
    for rows in members.values():
        fields = []
        for field in whole.fields:
            stored = replace(Stored.of(field.parts[0].array.stored.whole()[rows]), marks_missing=True)
            fields.append(replace(field, parts=(Part(Labelled(whole.path, field.name, stored, [TIME])),)))
        times, lines = (None if values is None else values[rows] for values in (whole.times, whole.lines))
        recordings.append(replace(whole, fields=fields, times=times, lines=lines, notes=notes, params={}))
    return recordings
