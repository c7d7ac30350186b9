"""A table as text, with any usual delimiter, decimal mark and form of dates."""

import csv
import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers import text
from data_tools.importers.file import File
from data_tools.importers.formats import tables as table
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Recording

NAME = "CSV"
_DELIMITERS = "\t;|, "
_JUDGED_ROWS = 200


class _Row(NamedTuple):
    line: int
    cells: list[str]


def recognises(file: File) -> bool:
    """Whether the file is text with numbers in many of its lines. In a folder, it must end in .csv or .tsv."""
    if not (file.is_named or file.path.suffix.lower() in (".csv", ".tsv")):
        return False
    rows = [re.split(r'[,;|"\s]+', line) for line in file.head_text.splitlines()]
    with_numbers = sum(any(map(text.is_number, row)) for row in rows)
    return not re.search(r"[\x00-\x08]|\A\s*[<{\[]", file.head_text) and with_numbers >= max(3, len(rows) / 3)


def read(file: File, options: ImportOptions) -> list[Recording]:
    """A recording for each trajectory in the table."""
    path = file.path
    names, kinds, rows = _columns(path, _rows(text.read_text(path)))
    decimal = options.decimal or text.decimal_mark(cell for row in rows for cell in row.cells)
    if decimal is None:
        line, cell = next((n, cell) for n, cells in rows for cell in cells if "," in cell and text.is_number(cell))
        problem = f"in {cell} on line {line}, the comma may or may not be a decimal mark."
        raise OpmixError(f"{path}: {problem} Give --decimal , or --decimal .")

    def numbers(column: int) -> np.ndarray:
        parse = functools.partial(text.parse_number, decimal=decimal)
        return _parse_column(path, rows, [column], names[column], "number", parse)

    recording = Recording(path, [], lines=np.array([row.line for row in rows]))
    filled = [column for column, kind in enumerate(kinds) if kind]
    empty = [name for column, name in enumerate(names) if not kinds[column] and name != f"column_{column}"]
    recording.notes += [f"The column {name} is empty, and is left out." for name in empty]
    labels = [column for column in filled if table.labels_trajectories(names[column], _cells(rows, column))][:1]
    numeric = [column for column in filled if kinds[column] == "number"]
    if clock := [column for column in filled if kinds[column] == "date"]:
        has_hours = len(clock) > 1 and re.fullmatch(r"\d\d?:[\d:.]+ ?([ap]m)?", rows[0].cells[clock[1]], re.IGNORECASE)
        clock = clock[: 2 if has_hours else 1]
        recording.times, recording.time_units = _dates(path, rows, clock, names[clock[0]], options.dt)
    elif clock := [at for at in numeric if table.CLOCK.fullmatch(names[at]) and not options.names(names[at])]:
        clock = sorted(clock, key=lambda column: not (np.diff(numbers(column)) > 0).all())[:1]
        recording.times = numbers(clock[0])
    for column in (column for column in filled if column not in clock + labels):
        name = names[column]
        values = numbers(column) if column in numeric else None
        if values is None:
            recording.notes.append(f"The column {name} is text, and is left out.")
        elif column == 0 and name == "column_0" and (np.diff(values) == 1).all():
            recording.notes.append(f"The column {name} counts the rows, and is left out.")
        else:
            recording.fields.append(table.column(path, name, values, is_anonymous=name == f"column_{column}"))
    return table.arranged(recording, (names[labels[0]], _cells(rows, labels[0])) if labels else None, options)


def _cells(rows: list[_Row], column: int) -> np.ndarray:
    return np.array([row.cells[column] for row in rows], object)


def _rows(content: str) -> list[_Row]:
    """The rows that hold something, cut by the delimiter that gives most rows one width."""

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
    comments = [row for row in rows if _is_comment(row)]
    rows = [row for row in rows if not _is_comment(row)]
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
    above = rows[:first] or [_Row(row.line, " ".join(row.cells).lstrip("# ").split()) for row in comments[-1:]]

    def naming_score(row: _Row) -> int:
        return len({*row.cells} - {""}) + all(row.cells[c : c + 1] != [""] for c in typed)

    titles = max(above[-2:], key=naming_score, default=_Row(0, [])).cells  # the names, not the units below them
    names = [name or f"column_{c}" for c, name in itertools.zip_longest(range(width), titles[:width], fillvalue="")]
    data = [row for row in rows[first:] if row.cells != titles]
    for row in data:
        if len(row.cells) <= max(typed) or any(row.cells[width:]):
            problem = f"line {row.line} has {len(row.cells)} values, not {width}."
            raise OpmixError(f"{path}: {problem} Mend it, or delete it.")
        row.cells.extend([""] * (width - len(row.cells)))
    used = [name for name, kind in zip(names, kinds, strict=True) if kind]
    if twice := [name for name in used if used.count(name) > 1]:
        raise OpmixError(f"{path} has two columns called {twice[0]}. Give each its own name.")
    # A column that is empty in the judged rows has the kind of its first cell that is not.
    kinds = [kind or next(filter(None, (_kind(row.cells[c]) for row in data)), "") for c, kind in enumerate(kinds)]
    return names, kinds, data


def _is_comment(row: _Row) -> bool:
    return row.cells[0].startswith("#") and row.cells[0].lower() not in text.MISSING  # such as #N/A


def _kind(cell: str) -> str:
    if cell.lower() in text.MISSING:
        return ""
    return "number" if text.is_number(cell) else "date" if text.is_date(cell) else "text"


def _parse_column(
    path: Path, rows: list[_Row], columns: list[int], name: str, kind: str, convert: Callable[[str], float]
) -> np.ndarray:
    values = np.empty(len(rows))
    for index, row in enumerate(rows):
        cell = " ".join(row.cells[column] for column in columns)
        try:
            values[index] = convert(cell)
        except (ValueError, OverflowError):
            problem = f"{name} on line {row.line} is {cell!r}, which is no {kind}."
            raise OpmixError(f"{path}: {problem} Mend it, or delete the line.") from None
    return values


def _dates(path: Path, rows: list[_Row], columns: list[int], name: str, dt: float | None) -> tuple[np.ndarray, str]:
    """The times and their CF units. Dates are read day first or month first, whichever makes the steps even."""
    parsers = [functools.partial(text.parse_date, day_first=day_first) for day_first in (False, True)]
    readings = [_parse_column(path, rows, columns, name, "date", parse) for parse in parsers]
    seconds, other = sorted(readings, key=text.count_uneven_steps)
    both_fit = text.count_uneven_steps(other) == 0 and not np.allclose(np.diff(seconds), np.diff(other))
    if both_fit and dt is None:
        doubt = f"dates such as {rows[1].cells[columns[0]]} on line {rows[1].line} may have the day first or the month"
        raise OpmixError(f"{path}: {doubt}. Write them as YYYY-MM-DD, or give the time step with --dt.")
    return table.dated(seconds)
