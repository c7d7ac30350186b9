"""Find the rows above a table's data, and among them the names of its columns."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.formats.tables.cells import DATE, EMPTY, NUMBER, TEXT, kinds_of
from data_tools.importers.formats.tables.rows import Row, padded, reader_of, typed_columns
from data_tools.importers.formats.tables.table import CLOCK, POSITION
from data_tools.importers.options import ImportOptions


def count_headings(rows: list[Row], kinds: np.ndarray) -> int:
    """How many rows lie above the data.

    They end with the last that has more words than values, so a fault in a cell does not make a heading of its row.
    """
    typed = typed_columns(kinds)
    count = 0
    for number, (row, found) in enumerate(zip(rows, _kinds_from_top(rows, len(kinds)), strict=True)):
        cells = padded([row], len(kinds))[0, typed]
        fits = found[typed] == kinds[typed]
        words = np.sum(found[typed] == TEXT)
        if fits[0] and (2 * fits.sum() > len(typed) or (fits.sum() > 1 and not words)):
            break
        starts_as_data = fits[0] or (count > 0 and re.match(r"\d{3}|\d+[-/.:]\d", cells[0]) and len(row.cells) > 1)
        is_units = number == count > 0 and set(cells) <= {"", "-", "1"}
        if not starts_as_data and (words > np.sum(fits & (cells != "1")) or len(row.cells) <= typed[0] or is_units):
            count = number + 1
    count = min(count, len(rows) - 1)
    has_header = any(len({*row.cells} - {""}) >= max(len(typed) - 1, 2) for row in rows[:count])
    return count + _names_by_numbers(rows[count : count + 9], kinds, has_header)


def _kinds_from_top(rows: list[Row], width: int) -> Iterator[np.ndarray]:
    """The kinds of each row's cells, some only as far down as they are asked for."""
    start = 0
    while block := rows[start : 2 * start + 4]:
        yield from kinds_of(padded(block, width))
        start += len(block)


def _names_by_numbers(rows: list[Row], kinds: np.ndarray, has_header: bool) -> bool:
    """Whether the first of some rows is a header that holds numbers: "time,0.1,0.2", ",10,20" or pandas' "0,1,2"."""
    if len(rows) < 3:
        return False
    first, *names = padded(rows[:1], len(kinds))[0, typed_columns(kinds)]
    if CLOCK.fullmatch(first) or POSITION.fullmatch(first):
        return True
    if has_header or len({*names} - {""}) < len(names):
        return False
    if first == "0":
        counts_columns = len(names) > 1 and rows[0].cells == tuple(map(str, range(len(kinds))))
        return counts_columns and not all(map(str.isdigit, rows[1].cells + rows[2].cells))
    if first:
        return bool(kinds_of(np.array([first], object))[0] == TEXT and not re.search(r"[#\d]", first))
    column = [row.cells[0] for row in rows[1:]]
    return (kinds[0] == DATE or _are_in_order(column)) and (all(map(str.isdigit, names)) or _are_in_order(names))


def _are_in_order(cells: list[str]) -> bool:
    """Whether there are three numbers or more, which only rise or only fall, as coordinates do."""
    import pandas

    steps = np.diff(pandas.to_numeric([cell.replace(",", ".") for cell in cells], errors="coerce"))
    return len(steps) > 1 and bool((steps > 0).all() or (steps < 0).all())


def as_header(line: int, text: str, delimiter: str, width: int) -> Row | None:
    """A comment or a heading as a row, if it can be cut into a name for each column."""
    text = text.strip().lstrip("#%/").strip(" ")
    by_delimiter = [cell.strip() for cell in next(reader_of([text.removeprefix("\t")], delimiter), [])]
    for cells in (
        _with_units_attached(by_delimiter) if delimiter == " " else by_delimiter,
        re.split(r"\s{2,}|\t", text.strip()),
        _with_units_attached(text.split()),
    ):
        if len(cells) == width and NUMBER not in kinds_of(np.array(cells[:2], object)):
            return Row(line, tuple(cells))
    return None


def with_whole_names(row: Row, text: str, width: int) -> Row:
    """A heading that was cut at its spaces, with its names put together again as far as its `text` shows them."""
    return as_header(row.line, text, " ", width) or Row(row.line, _with_units_attached(row.cells))


def _with_units_attached(words: Sequence[str]) -> tuple[str, ...]:
    """Names that were cut at their spaces, with each unit in brackets put back: x [mm]."""
    return tuple(re.sub(r"\n(?=[(\[])", " ", "\n".join(words)).split("\n"))


def header_among(headings: list[Row], data: list[Row], kinds: np.ndarray, delimiter: str) -> Row:
    """The heading that names the columns, rather than their groups or their units; an empty row if none does."""

    def score(row: Row) -> tuple[bool, int]:
        cells = padded([row], len(kinds))[0]
        has_axis = any(CLOCK.fullmatch(cell) or POSITION.fullmatch(cell) for cell in cells if not cell.endswith(":"))
        names = {cell for cell in cells if cell and not cell.endswith(":")}
        is_whole = all(cells[typed_columns(kinds)][1:])
        return has_axis and is_whole and DATE not in kinds_of(cells), len(names) + is_whole

    # One name above cells such as 1,5 may head a column with decimal commas.
    may_be_one = delimiter == "," and all(re.fullmatch(r"-?\d+,\d+", ",".join(row.cells)) for row in data[:20])

    def may_name(row: Row) -> bool:
        """A title has one cell; or, where spaces cut it, as many as it has words."""
        is_prose = delimiter == " " and abs(len(row.cells) - len(kinds)) > 1 and not score(row)[0]
        has_several = sum(map(bool, row.cells)) >= min(len(typed_columns(kinds)), 2) - (not row.cells[0])
        return may_be_one or (has_several and not is_prose and (len(row.cells) > 1 or len(kinds) == 1))

    near = list(filter(may_name, headings[-3:]))
    if len(near) == 3 and not score(near[0])[0]:
        near = near[1:]
    return max(near, key=score, default=Row(0, ()))


def column_names(
    path: Path, header: Row, data: list[Row], kinds: np.ndarray, delimiter: str, options: ImportOptions
) -> list[str]:
    """A name for each column. A header that does not fit the columns of numbers is refused."""
    titles = list(header.cells)
    if titles and len(titles) == len(kinds) - 1 and kinds[-1] != EMPTY:
        dates = np.flatnonzero(kinds == DATE).tolist()
        counts_rows = all(row.cells[0] == str(number) for number, row in enumerate(data[:9], 1))
        if len(dates) > 1 and dates[1] == dates[0] + 1:  # a space cut the date from its time
            titles.insert(dates[1], "")
        elif counts_rows and (dates == [1] or not CLOCK.fullmatch(titles[0])):
            titles.insert(0, "")  # R gives the column of row numbers no place in the header
    has_too_many = delimiter == " " and len(titles) > max(len(row.cells) for row in data)
    if titles and (len(titles) <= typed_columns(kinds)[-1] or has_too_many) and len(options.axes or ()) != 2:
        found = f"line {header.line} names {len(titles)} column(s), and the rows have {len(kinds)}."
        remedy = "Give --decimal , if that is their decimal mark" if len(titles) == 1 else "Give each column one name"
        raise OpmixError(f"{path}: {found} {remedy}, or delete the line.")
    titles += [""] * (len(kinds) - len(titles))
    names = [title or f"column_{place}" for place, title in enumerate(titles)]
    firsts: dict[str, int] = {}
    for place, name in enumerate(names):
        if firsts.setdefault(name, place) != place:
            if len(options.axes or ()) != 2 and place < len(kinds) and kinds[place] != EMPTY:
                raise OpmixError(f"{path} has two columns called {name}. Give each its own name.")
            names[place] = f"column_{place}"
    return names
