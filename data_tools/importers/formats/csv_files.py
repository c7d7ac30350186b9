"""A table as text, with any usual delimiter, decimal mark and form of dates."""

import csv
import functools
import io
import itertools
import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.file import File
from data_tools.importers.formats.tables import labels_trajectories, recordings_of, seconds_of
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Recording

NAME = "CSV"
_DELIMITERS = "\t;|, "
_JUDGED_ROWS = 200
_MISSING = {"", "na", "n/a", "#n/a", "nan", "-nan", "+nan", "null", "none", "-", "--", "?"}
_DOTTED_DATE = r"(\d\d?\.\d\d?\.(\d\d|\d{4})|\d{4}\.\d\d?\.\d\d?)$"
_NUMBER = re.compile(rf"(?!{_DOTTED_DATE})[-+−]?(\d[\d.,'’\s]*|[.,]\d+)([eE][-+]?\d+)?")
_DATE = re.compile(r".*(\d[-/.:]\d+[-/.:]\d|\d:\d\d|^\d{4}-\d\d$|\d[- ]\w{3,9}[- ]\d|[A-Za-z]{3,9}[- ]\d\d?,? ?\d\d).*")
_TIME_OF_DAY = re.compile(r"(?i)\d\d?:[\d:.]+ ?([ap]m)?")


class _Row(NamedTuple):
    line: int
    cells: list[str]


def recognises(file: File) -> bool:
    """Whether the file is text with numbers in many of its lines. In a folder, it must end in .csv or .tsv."""
    if not (file.is_named or file.path.suffix.lower() in (".csv", ".tsv")):
        return False
    rows = [re.split(r'[,;|"\s]+', line) for line in file.head_text.splitlines()]
    with_numbers = sum(any(map(_NUMBER.fullmatch, row)) for row in rows)
    return not re.search(r"[\x00-\x08]|\A\s*[<{\[]", file.head_text) and with_numbers >= max(3, len(rows) / 3)


def read(file: File, options: ImportOptions) -> list[Recording]:
    """A recording for each trajectory in the table."""
    import pandas

    path = file.path
    names, kinds, rows = _columns(path, _rows(file.text()))
    recording = Recording(path, [], lines=np.array([row.line for row in rows]))
    decimal = options.decimal or _decimal_mark(path, rows)
    columns = {}
    for place, (name, kind) in enumerate(zip(names, kinds, strict=True)):
        cells = pandas.Series([row.cells[place] for row in rows], recording.lines, object, name)
        if kind:
            is_parsed = kind == "number" and not labels_trajectories(name, cells)
            columns[name] = _numbers(path, cells, decimal) if is_parsed else cells
        elif name != f"column_{place}":
            recording.notes.append(f"The column {name} is empty, and is left out.")
    if dates := [name for name, kind in zip(names, kinds, strict=True) if kind == "date"]:
        cells = columns[dates[0]]
        if len(dates) > 1 and _TIME_OF_DAY.fullmatch(columns[dates[1]].iloc[0]):
            cells = cells.str.cat(columns.pop(dates[1]), " ")
        columns[dates[0]] = _dates(path, cells, options.dt)
    return recordings_of(recording, columns, options)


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
    return row.cells[0].startswith("#") and row.cells[0].lower() not in _MISSING  # such as #N/A


def _kind(cell: str) -> str:
    if cell.lower() in _MISSING:
        return ""
    return "number" if _NUMBER.fullmatch(cell) else "date" if _DATE.fullmatch(cell) else "text"


def _decimal_mark(path: Path, rows: list[_Row]) -> str:
    """The decimal mark that the cells use: "," or ".". It is refused if every comma could as well group thousands."""
    doubt = ""
    for line, cell in ((row.line, cell) for row in rows for cell in row.cells):
        if "," in cell and _NUMBER.fullmatch(cell):
            if "." in cell or cell.count(",") > 1:
                return "," if cell.rindex(",") > cell.rfind(".") >= 0 else "."
            if not re.fullmatch(r"[-+−]?[1-9]\d{0,2},\d{3}", cell):
                return ","
            doubt = doubt or f"in {cell} on line {line}, the comma may or may not be a decimal mark."
        elif doubt and re.fullmatch(r"[-+−]?\d*\.(\d{1,2}|\d{4,})", cell):
            return "."
    if doubt:
        raise OpmixError(f"{path}: {doubt} Give --decimal , or --decimal .")
    return "."


def _numbers(path: Path, cells: Any, decimal: str) -> Any:
    """A series of cells as numbers, with NaN where one marks a missing value."""
    import pandas

    if decimal == "." and pandas.to_numeric(cells, errors="coerce").notna().all():
        return cells.astype(float)  # to_numeric may round the last bit wrongly
    grouping = "." if decimal == "," else ","
    text = cells.str.normalize("NFKC").str.replace("−", "-")
    is_grouped = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([{grouping}'’\s]\d{{3}})+([{decimal}]\d*([eE].*)?)?")
    text[is_grouped] = text[is_grouped].str.replace(rf"[{grouping}'’\s]", "", regex=True)
    text = text.str.translate(str.maketrans(",.", ".,")) if decimal == "," else text
    is_number = pandas.to_numeric(text, errors="coerce").notna()
    _require_none(path, cells[~is_number & ~cells.str.lower().isin(_MISSING)], "number")
    return text.where(is_number).astype(float)


def _dates(path: Path, cells: Any, dt: float | None) -> Any:
    """A series of cells as dates. They are read day first or month first, whichever makes the steps even."""
    import pandas

    text = cells.mask(cells.str.fullmatch(_TIME_OF_DAY), "1970-01-01 " + cells)  # or pandas would take today
    parsed = functools.partial(pandas.to_datetime, errors="coerce", utc=True, format="mixed")
    month_first = parsed(text)
    _require_none(path, cells[month_first.isna()], "date")
    may_swap = ~text.str.match(r"\d{4}")  # YYYY-DD-MM is nobody's order
    day_first = month_first.mask(may_swap, parsed(text.where(may_swap), dayfirst=True))
    dates, other = sorted([month_first, day_first], key=_count_uneven_steps)
    if dt is None and not _count_uneven_steps(other) and not dates.diff().equals(other.diff()):
        doubt = f"dates such as {cells.iloc[1]} on line {cells.index[1]} may have the day first or the month"
        raise OpmixError(f"{path}: {doubt}. Write them as YYYY-MM-DD, or give the time step with --dt.")
    return dates


def _count_uneven_steps(dates: Any) -> int:
    """Count the steps that differ from the median by more than the lengths of months do. Repeated times are skipped."""
    steps = np.diff(seconds_of(dates.drop_duplicates()))
    return int(np.sum(np.abs(steps - np.median(steps)) > 0.11 * abs(np.median(steps)))) if steps.size else 0


def _require_none(path: Path, unreadable: Any, kind: str) -> None:
    """Refuse a column's `unreadable` cells, which are indexed by their lines."""
    if len(unreadable):
        problem = f"{unreadable.name} on line {unreadable.index[0]} is {unreadable.iloc[0]!r}, which is no {kind}."
        raise OpmixError(f"{path}: {problem} Mend it, or delete the line.")
