"""Account for each line of a table: as a row of data, as the header, or in a note."""

import io
import re
from pathlib import Path

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import abridged
from data_tools.importers.formats.tables.cells import DATE, EMPTY, NUMBER, TEXT, kinds_of
from data_tools.importers.formats.tables.headers import (
    as_header,
    column_names,
    count_headings,
    header_among,
    with_whole_names,
)
from data_tools.importers.formats.tables.rows import (
    DELIMITERS,
    Row,
    delimiter_of,
    padded,
    rows_of,
    typed_columns,
    usual_kinds,
)
from data_tools.importers.formats.tables.table import Table
from data_tools.importers.options import ImportOptions

_COMMENT = re.compile(r"\s*(#(?!N/A|[A-Z/0]+[!?]|#+[,;\t]\s*[-\d])|%|//)")  # but no error of a spreadsheet
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|mean|average|median|min(imum)?|max(imum)?|std|count)\W*")
_MOST_NAMED = 8


def table_of_text(path: Path, text: str, options: ImportOptions) -> tuple[Table, str]:
    """The cells of the rows of data, under the names of their columns, and the delimiter.

    Each other line that holds anything is the header, or is named in a note.
    """
    lines = io.StringIO(text, newline=None).readlines()
    if "\0" in text:
        line = next(number for number, line in enumerate(lines, 1) if "\0" in line)
        raise OpmixError(f"{path}: line {line} has a NUL, which is no text. Delete it, or save the file as UTF-8.")
    comments = {number: line for number, line in enumerate(lines, 1) if _COMMENT.match(line)}
    for number in comments:
        lines[number - 1] = "\n"
    delimiter = delimiter_of([line for line in lines if line.strip()], options)
    rows = rows_of(path, lines, delimiter)
    kinds = usual_kinds(rows)
    if not np.isin(kinds, (NUMBER, DATE)).any():
        raise OpmixError(f"{path} has no rows of numbers, so it is no time series.")
    start = count_headings(rows, kinds)
    headings, rows = rows[:start], rows[start:]
    repeated = {row.cells for row in headings}
    data = [row for row in rows if row.cells not in repeated]
    while len(data) > 1 and _is_footer(data[-1], kinds):
        data.pop()
    if delimiter == " ":
        headings = [with_whole_names(row, lines[row.line - 1], len(kinds)) for row in headings]
    above = [number for number in comments if number < rows[0].line]
    if above and (commented := as_header(above[-1], comments[above[-1]], delimiter, len(kinds))):
        headings = sorted([*headings, commented])
    header = header_among(headings, data, kinds, delimiter)
    names = column_names(path, header, data, kinds, delimiter, options)
    _require_whole(path, data, kinds, len(names))
    cells = padded(data, len(names))
    table = Table(path, dict(zip(names, cells.T, strict=True)), np.array([row.line for row in data]))
    # With no times to show it, an empty line may be a row whose values are all missing.
    empty = [
        line
        for line in np.setdiff1d(range(data[0].line, data[-1].line), table.rows).tolist()
        if _is_empty(lines[line - 1])
    ]
    if others := {*comments, *empty, *(row.line for row in headings + rows)} - {header.line, *table.rows.tolist()}:
        listed = abridged([f"line {number}" for number in sorted(others)], _MOST_NAMED)
        table.notes.append(f"No rows of data, and left out: {listed}.")
    if header.cells and NUMBER in kinds_of(np.array(header.cells, object)):
        table.notes.append(f"The names of the columns are taken from line {header.line}, though it holds numbers.")
    return table, delimiter


def _is_empty(line: str) -> bool:
    return not line.strip(DELIMITERS + '"\n')


def _is_footer(row: Row, kinds: np.ndarray) -> bool:
    """Whether a last row is a remark: it starts with words, and has no value where the rows have theirs."""
    if sum(map(bool, row.cells)) >= len(typed_columns(kinds)) and len(row.cells) >= len(kinds):
        return False
    found = kinds_of(padded([row], len(kinds))[0])
    return found[0] == TEXT and not (found == kinds)[typed_columns(kinds)].any()


def _require_whole(path: Path, data: list[Row], kinds: np.ndarray, width: int) -> None:
    """Refuse a row with too few cells or too many, and a last row of totals."""
    fewest = typed_columns(kinds)[-1] + 1
    filled = width if width > len(kinds) else np.flatnonzero(kinds != EMPTY)[-1] + 1
    for line, cells in data:
        if len(cells) < fewest or (len(cells) > width and any(cells[filled:])):
            raise OpmixError(f"{path}: line {line} has {len(cells)} values, not {width}. Mend it, or delete it.")
    line, cells = data[-1]
    for place, cell in enumerate(cells[: len(kinds)]):
        is_total = kinds[place] in (TEXT, EMPTY) and _TOTAL.fullmatch(cell)
        if is_total and not any(row.cells[place : place + 1] == (cell,) for row in data[:-1]):
            raise OpmixError(f"{path}: line {line}, {cell}, sums up the rows above it. Delete it.")
