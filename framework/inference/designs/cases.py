"""The table of a sweep: a row for each case, with its parameters, and perhaps the file of its geometry."""

import io
import re
from collections.abc import Collection
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.formats.tables import cells
from data_tools.importers.formats.tables.rows import Row, delimiter_of, padded, rows_of
from data_tools.importers.formats.tables.table import Table
from data_tools.importers.options import ImportOptions
from data_tools.importers.text import decoded
from data_tools.notices import Notice

_GEOMETRY = re.compile(r"(?i)(geometry|solid|mask|mesh)([ _]?(file|path))?")
_UNIT = re.compile(r"\s*[(\[].*[)\]]$")
_MOST_BYTES = 2**26


class Case(NamedTuple):
    """One row."""

    place: str  # in words for a message
    cells: dict[str, str | float]  # by the columns' titles
    params: dict[str, float]  # those whose cells are not empty
    geometry: Path | None


def read_cases(path: Path, parameters: Collection[str], options: ImportOptions) -> tuple[list[Case], list[Notice]]:
    """The cases in a table as text. The first line that names a parameter or the geometry is its header."""
    table, delimiter = _table(path, parameters, options)
    meanings = {title: meaning for title in table.columns if (meaning := _meaning(title, parameters))}
    if len(set(meanings.values())) < len(meanings):
        raise OpmixError(f"{path} has two columns for one thing, among {', '.join(meanings)}. Delete one.")
    titles = [title for title, meaning in meanings.items() if meaning in parameters]
    decimal = options.decimal or cells.decimal_mark(table, titles, delimiter)
    numbers = {title: cells.numbers(table, title, decimal).astype(float) for title in titles}
    files = next((table.columns[title] for title in meanings if title not in titles), [""] * len(table))
    cases = []
    for row, file in enumerate(files):
        own = {title: float(values[row]) for title, values in numbers.items() if not np.isnan(values[row])}
        place = f"{path}, {table.place(row)}"
        shown = {title: own.get(title, texts[row]) for title, texts in table.columns.items()}
        params = {meanings[title]: value for title, value in own.items()}
        cases.append(Case(place, shown, params, _geometry_file(file, path.parent, place) if file else None))
    others = [title for title in table.columns if title not in meanings]
    unread = [title for title in others if (cells.kinds_of(table.columns[title]) == cells.NUMBER).all()]
    text = f"{', '.join(unread)} in {path} is copied, and changes nothing. The model's parameters are: "
    return cases, [Notice.warning("cases", f"{text}{', '.join(parameters) or 'none'}.")] if unread else []


def _table(path: Path, parameters: Collection[str], options: ImportOptions) -> tuple[Table, str]:
    if not path.is_file():
        raise OpmixError(f"There is no file {path}.")
    if path.stat().st_size > _MOST_BYTES:
        raise OpmixError(f"{path} is past the limit of {_MOST_BYTES // 2**20} MiB for a table of cases. Divide it.")
    content = path.read_bytes()
    if "\0" in decoded(content):
        raise OpmixError(f"{path} is no table as text. Save it as CSV.")
    lines = io.StringIO(decoded(content, path), newline=None).readlines()
    start, titles, delimiter = _header(path, lines, parameters)
    kept = ["\n" if at <= start or _is_comment(line, delimiter) else line for at, line in enumerate(lines)]
    rows = rows_of(path, kept, delimiter)
    if not rows:
        raise OpmixError(f"{path} has a header, and no case below it.")
    if long := next((row for row in rows if any(row.cells[len(titles) :])), None):
        raise OpmixError(f"{path}: line {long.line} has {len(long.cells)} values, not {len(titles)}. Mend it.")
    columns = zip(titles, padded(rows, len(titles)).T, strict=True)
    named = [(title or f"column_{at}", texts) for at, (title, texts) in enumerate(columns) if title or any(texts)]
    if len(dict(named)) < len(named):
        raise OpmixError(f"{path} has two columns of one name. Give each its own.")
    return Table(path, dict(named), np.array([row.line for row in rows])), delimiter


def _header(path: Path, lines: list[str], parameters: Collection[str]) -> tuple[int, tuple[str, ...], str]:
    """The header's index among the lines, its titles and the delimiter. A comment is one only if no other line is."""
    for at in sorted(range(len(lines)), key=lambda at: lines[at].lstrip().startswith("#")):
        line = lines[at].strip("#\n ")
        is_one_title = _meaning(line.strip('"'), parameters)
        delimiter = "\t" if is_one_title or not line else delimiter_of([line], ImportOptions())
        rows = rows_of(path, [line], delimiter) if line.count('"') % 2 == 0 else []
        titles = next(iter(rows), Row(0, ())).cells
        known = [title for title in titles if _meaning(title, parameters)]
        if known and (delimiter != " " or 2 * len(known) >= len(titles)):  # a title may name a parameter too
            return at, titles, delimiter
    wanted = ", ".join([*parameters, "geometry"])
    raise OpmixError(f"{path} has no header that names any of the columns which this model reads: {wanted}.")


def _is_comment(line: str, delimiter: str) -> bool:
    """Whether a line is a remark, and no row whose label or whose spreadsheet's error starts with #."""
    return line.lstrip().startswith("#") and not re.match(
        r"\s*#(N/A|[A-Z/0]+[!?]|\d+\s*" + re.escape(delimiter) + ")", line
    )


def _meaning(title: str, parameters: Collection[str]) -> str | None:
    """The parameter that a column's title names, in any case and with any unit; or that it names the geometry."""
    for name in (title, _UNIT.sub("", title)):
        alike = [name] if name in parameters else [one for one in parameters if one.casefold() == name.casefold()]
        if len(alike) == 1:
            return alike[0]
    return "the geometry" if _GEOMETRY.fullmatch(title) else None


def _geometry_file(cell: str, folder: Path, place: str) -> Path:
    """The file that a cell names: from the table's folder, or else from the working directory."""
    names = dict.fromkeys([Path(cell).expanduser(), Path(PureWindowsPath(cell).as_posix())])
    if found := next((base / name for base in (folder, Path()) for name in names if (base / name).exists()), None):
        return found
    raise OpmixError(f"{place}: there is no file {folder / cell}.")
