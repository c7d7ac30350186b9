"""Cut the lines of a table into rows of cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.formats.tables.cells import DATE, NUMBER, TEXT, kinds_of
from data_tools.importers.options import ImportOptions

JUDGED_ROWS = 100
DELIMITERS = "\t;|, "
_SPACED_COMMAS = re.compile(r"\s*([-+]?\d+(,\d+)?([eE][-+]?\d+)?\s+){2,}")  # as in 1,5 2,5
_Line = TypeVar("_Line")


class Row(NamedTuple):
    """Some cells, and the line on which they start."""

    line: int
    cells: tuple[str, ...]


def delimiter_of(lines: list[str], options: ImportOptions) -> str:
    """The delimiter that gives most lines one width. In a single column, a space is part of a date."""
    some = judged(lines)

    def fit(delimiter: str) -> float:
        widths = Counter(len(next(reader_of([line], delimiter))) for line in some)
        width, count = widths.most_common(1)[0]
        return (width > 1) * round(count / len(some) + 0.2)

    commas_are_decimal = options.decimal == "," or all(_SPACED_COMMAS.fullmatch(line + " ") for line in some)
    delimiters = DELIMITERS.replace(",", "") if commas_are_decimal and '"' not in "".join(some) else DELIMITERS
    return max(["\t", *(mark for mark in delimiters if mark in "".join(some))], key=fit) if some else "\t"


def judged(rows: Sequence[_Line]) -> Sequence[_Line]:
    """Some rows from the second half, where titles are least likely."""
    return rows[len(rows) // 2 :: max(len(rows) // 2 // JUDGED_ROWS, 1)]


def reader_of(lines: Iterable[str], delimiter: str) -> Any:
    """Python's reader of CSV, for which any run of spaces and tabs is one space."""
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def rows_of(path: Path, lines: list[str], delimiter: str) -> list[Row]:
    """The rows that hold something. A quote that is left open would take in the rows below it, and is refused."""
    rows = []
    reader = reader_of(lines, delimiter)
    line = 1
    try:
        for cells in reader:
            held = [cell for cell in cells if re.search(r"\n.*\d", cell)] if reader.line_num > line else ()
            if any(cell.count(delimiter) >= lines[line - 1].count(delimiter) for cell in held):
                raise csv.Error
            if any(stripped := tuple(map(str.strip, cells))):
                rows.append(Row(line, stripped))
            line = reader.line_num + 1
    except csv.Error:
        raise OpmixError(f'{path}: line {line} opens a quote, ", and does not close it. Close it.') from None
    return rows


def padded(rows: Sequence[Row], width: int) -> np.ndarray:
    """The rows' cells as an array, (row, column)."""
    fitted = [row.cells if len(row.cells) == width else (row.cells + ("",) * width)[:width] for row in rows]
    return np.array(fitted, object).reshape(len(rows), width)


def usual_kinds(rows: list[Row]) -> np.ndarray:
    """The commonest kind of cell in each column, among the rows of the commonest width."""
    some = [row for row in judged(rows) if any(map(str.isdigit, "".join(row.cells)))]
    width = Counter(len(row.cells) for row in some).most_common(1)[0][0] if some else 0
    found = kinds_of(padded([row for row in some if len(row.cells) == width], width))
    counts = np.array([np.full(width, 0.5), *((found == kind).sum(0) for kind in (NUMBER, DATE, TEXT))])
    return counts.argmax(0)


def typed_columns(kinds: np.ndarray) -> np.ndarray:
    """The columns of numbers or of dates."""
    return np.flatnonzero(np.isin(kinds, (NUMBER, DATE)))
