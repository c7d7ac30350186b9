"""Numbers and dates as people write them in cells. pandas parses them. What is faulty or in doubt is refused."""

import re
from collections.abc import Iterable

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.formats.tables.table import CLOCK, POSITION, Table

EMPTY, NUMBER, DATE, TEXT = range(4)  # the kinds of cells
FIGURES = 4  # digits that make neither a number nor a date, as in (1.5) or <0.1
_MISSING = {"", "na", "n/a", "#n/a", "nan", "-nan", "+nan", "nat", "<na>", "null", "none", "-", "--", "–", "—", "?"}
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_ASCII = _FULL_WIDTH | str.maketrans("−–‐‑dD", "----ee")  # Fortran writes 1.5D+03
_SWAPPED = str.maketrans(",.", ".,")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,'’\s])\d{3}(\1\d{3})*(\.\d*([eE].*)?)?")
_TIME_OF_DAY = re.compile(r"(?i)\d+:\d\d[\d:.,]*( ?[ap]m)?( ?(Z|UTC|[-+]\d\d:?\d\d))?")
_SHORT_DAY = re.compile(r"^(\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d))(?![\d.])(.*)")  # as in 1/2/2020, and the rest
_ORDERS = {"month": ("%m/%d/%Y", "%m/%d/%y"), "day": ("%d/%m/%Y", "%d/%m/%y"), "year": ("%y/%m/%d",)}


def kinds_of(cells: np.ndarray) -> np.ndarray:
    """The kind of each cell in an array of text."""
    flat = cells.ravel()
    kinds = np.where(_are_numbers(flat), NUMBER, TEXT)
    kinds[[at for at in np.flatnonzero(kinds == TEXT) if flat[at].lower() in _MISSING]] = EMPTY
    odd = np.array([at for at in np.flatnonzero(kinds == TEXT) if re.search(r"\d", flat[at])], int)
    kinds[[at for at in odd if not re.search(r"[^\W\d]", flat[at])]] = FIGURES
    if figures := [at for at in odd if not re.search(r"\d[-/:]\d", flat[at])]:
        are_numbers = [_are_numbers(_respelled(flat[figures], decimal)) for decimal in ",."]
        kinds[np.array(figures)[np.any(are_numbers, axis=0)]] = NUMBER
    # pandas would make a date of little more than a digit.
    if odd_ones := [at for at in odd if kinds[at] != NUMBER and re.search(r"\d\D+\d|\d{4}", flat[at])]:
        kinds[np.array(odd_ones)[~np.isnat(_timestamps(flat[odd_ones]))]] = DATE
    return kinds.reshape(cells.shape)


def is_time_of_day(cell: str) -> bool:
    """Whether a cell has hours and minutes, and no day."""
    return bool(_TIME_OF_DAY.fullmatch(cell))


def _are_numbers(cells: np.ndarray) -> np.ndarray:
    import pandas

    return pandas.notna(pandas.to_numeric(cells, errors="coerce"))


def _respelled(cells: Iterable[str], decimal: str) -> np.ndarray:
    """The cells in ASCII, with a decimal point, and with no marks between thousands."""
    texts = (cell.translate(_ASCII).translate(_SWAPPED if decimal == "," else {}) for cell in cells)
    return np.array([re.sub(r"[,'’\s]", "", text) if _GROUPED.fullmatch(text) else text for text in texts], object)


def decimal_mark(table: Table, names: list[str], delimiter: str) -> str:
    """The decimal mark of the named columns: "," or ".". It is refused if each mark could as well group thousands."""
    texts = {name: "\n".join(table.columns[name]) for name in names}
    text = "\n".join(texts.values())
    if "," not in text and delimiter in ", ":
        return "."
    # A stray comma among points is a fault. It must not turn them all into marks between thousands.
    marks = ",." if text.count(",") >= text.count(".") else "." if 8 * text.count(",") < text.count(".") else ".,"
    for mark in marks:
        other = mark.translate(_SWAPPED)
        is_decimal = rf"\{mark}(?!\d{{3}}($|[.,]))\d|(^\D?0?|\d{{4}}|\d[^\d\n\{mark}]\d{{3}})\{mark}\d+$"
        only_groups = rf"\{other}\d{{3}}\{other}\d{{3}}$"
        if re.search(f"{is_decimal}|{only_groups}" if mark in text else only_groups, text, re.MULTILINE):
            return mark
    for name, cells in texts.items():
        # Three decimals in every row are usual, but not beside whole numbers.
        has_commas = bool(re.search(r"(?m),\d{3}$", cells))
        mark = "," if has_commas else "." if re.search(r"(?m)^\D?\d{2,3}$", cells) else ""
        if mark and (found := re.search(rf"(?m)^\D?\d+\{mark}\d{{3}}$", cells)):
            place = table.place(cells.count("\n", 0, found.start() + 1))
            doubt = f"in {found[0].strip()} on {place}, the {'comma' if mark == ',' else 'point'} may or may not be"
            raise OpmixError(f"{table.path}: {doubt} a decimal mark of {name}. Give --decimal , or --decimal .")
    return "."


def numbers(table: Table, name: str, decimal: str) -> np.ndarray:
    """A column of text as numbers, with NaN where a cell marks a missing value. Large integers stay integers."""
    import pandas

    cells = table.columns[name]
    if not any(cells):  # as after a delimiter that ends each line
        return np.full(len(cells), np.nan)
    text = cells if decimal == "." else _respelled(cells, decimal)
    rough = pandas.to_numeric(text, errors="coerce")  # it may round the last bit wrongly
    if rough.dtype.kind in "iu" and np.abs(rough).max() > 2**53:
        return rough
    if (odd := np.flatnonzero(pandas.isna(rough))).size:
        text = text.copy()
        text[odd] = _respelled(cells[odd], decimal)
        lacking = odd[~_are_numbers(text[odd])]
        if faulty := [row for row in lacking if cells[row].lower() not in _MISSING]:
            remedy = "Mend it" + (
                "" if CLOCK.fullmatch(name) or POSITION.fullmatch(name) else ", or empty it to mask it"
            )
            other = decimal.translate(_SWAPPED)
            if _are_numbers(_respelled(cells[faulty[:1]], other)).all():
                remedy += f". Give --decimal {other} if that is the decimal mark of all cells"
            raise table.refusal(name, faulty[0], f"which is no number. {remedy}")
        text[lacking] = "nan"
    return text.astype(float)


def dates(table: Table, name: str, dt: float | None) -> np.ndarray:
    """A column of text as dates, in UTC where they name a zone.

    Of the ways to read a day such as 01/02/03, that is taken which fits all cells, and else which gives even steps.
    """
    import pandas

    rows, distinct = pandas.factorize(table.columns[name])
    readings = _readings(distinct)
    whole = {order: found for order, found in readings.items() if not np.isnat(found).any()}
    if not whole:
        faults = min((np.isnat(found)[rows] for found in readings.values()), key=np.sum)
        remedy = "Write it as YYYY-MM-DD hh:mm:ss, or delete the line"
        raise table.refusal(
            name, np.argmax(faults), f"which is no date{' like the others' * (len(readings) > 1)}. {remedy}"
        )
    first, *others = sorted(whole, key=lambda order: _count_uneven_steps(whole[order]))
    others = [order for order in others if not np.array_equal(whole[order], whole[first])]
    if others and dt is None:
        ours, theirs = whole[first], whole[others[0]]
        if _count_uneven_steps(ours) == _count_uneven_steps(theirs) and (np.diff(ours) != np.diff(theirs)).any():
            doubt = "which may have the day first or the month" + ", or the year" * ("year" in whole)
            remedy = "Write the dates as YYYY-MM-DD, or give the time step with --dt"
            raise table.refusal(name, np.argmax((ours != theirs)[rows]), f"{doubt}. {remedy}")
        table.notes.append(f"The dates are read with the {first} first. If that is wrong, write them as YYYY-MM-DD.")
    return whole[first][rows]


def _readings(cells: np.ndarray) -> dict[str, np.ndarray]:
    """Text as dates, for each part that may come first in them: "month", "day" or "year"."""
    import pandas

    if not any(map(_SHORT_DAY.match, cells)):
        return {"year": _timestamps(cells)}
    days, rests = (part for _, part in pandas.Series(cells, dtype=object).str.extract(_SHORT_DAY).items())
    first = days.dropna().iloc[0]
    orders = ["day", "month"] if "." in first else ["month", "day", *["year"] * ("-" in first)]
    slashed = days.str.replace(r"[-.]", "/", regex=True)
    readings = {}
    for order in orders:
        tried = [pandas.to_datetime(slashed, format=form, errors="coerce") for form in _ORDERS[order]]
        written_out = tried[0].fillna(tried[-1]).dt.strftime("%Y-%m-%d").astype(object) + rests
        readings[order] = _timestamps(written_out.fillna("").where(days.notna(), cells).to_numpy())
    return readings


def _timestamps(cells: np.ndarray) -> np.ndarray:
    """Text as dates, with NaT for what is none. Times of day and durations count from 1970."""
    import pandas

    if re.match(r"\d{4}-", cells[0]):  # most files have ISO's dates, which need nothing that follows
        as_iso = pandas.to_datetime(cells, errors="coerce", utc=True, format="ISO8601")
        if not as_iso.hasnans:
            return as_iso.tz_localize(None).to_numpy()
    # pandas would take GMT+2 to lie west, as POSIX does.
    text = pandas.Series([re.sub(r"(GMT|UTC)(?=[-+])", "", cell) for cell in cells], dtype=object)
    text = text.str.replace(r"^(?=\d+:\d\d\.\d+$)", "0:", regex=True)  # a stopwatch's minutes and seconds
    is_bare = text.str.fullmatch(_TIME_OF_DAY).astype(bool)
    text = text.mask(is_bare, "1970-01-01 " + text).where(text.str.contains(r"\d").astype(bool), "")
    found = pandas.to_datetime(text, errors="coerce", utc=True, format="mixed").dt.tz_localize(None)
    if (is_lasting := found.isna() & (is_bare | text.str.match(r"\d+ days? "))).any():
        lasting = text[is_lasting].str.replace(r"^1970-01-01 (\d+:\d+)$", r"\1:00", regex=True)
        durations = pandas.to_timedelta(lasting.str.removeprefix("1970-01-01 "), errors="coerce")
        found = found.astype("datetime64[us]").fillna(pandas.Timestamp(0) + durations)
    return found.where(found.dt.year > 1).to_numpy()  # the year 1 stands for none


def _count_uneven_steps(dates: np.ndarray) -> int:
    """Count the steps between the sorted dates that differ from the median by more than the lengths of months do."""
    steps = np.diff(np.unique(dates)) / np.timedelta64(1, "s")
    return int(np.sum(np.abs(steps - np.median(steps)) > 0.11 * np.median(steps))) if steps.size else 0
