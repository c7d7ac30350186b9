"""Find the time of each row among a table's columns."""

import re

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.formats.tables.table import CLOCK, POSITION, UNNAMED, Table, is_asked_for
from data_tools.importers.options import TIME, ImportOptions
from data_tools.importers.scattered import lattice_of
from data_tools.units import times_of_digits

_UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
_PARTS = {
    "year": ("year", "yr", "yyyy"),
    "month": ("month", "mon", "mo"),
    "day": ("day", "dy", "dd"),
    "hour": ("hour", "hr", "hh"),
    "minute": ("minute", "min", "mn"),
    "second": ("second", "sec", "ss"),
}
_T = re.compile(r"T(\W.*)?|[Tt]_(?!([mnu]?s|sec|min|h|days?)$)\w+")
_COUNT = re.compile(r"(?i)(step|frame)s?")
_FINEST = 1e-4  # of a step, to which float64 must tell the times
_SERIAL_DAYS = (25569, 55153)  # 1970 to 2050, as a spreadsheet counts
_HOUR = 3600


def take_clock(table: Table, options: ImportOptions) -> None:
    """Move the table's times from its columns to `times`, if it has any."""
    dated = [name for name, values in table.columns.items() if values.dtype.kind == "M"]
    lasting = [name for name, values in table.columns.items() if values.dtype.kind == "m"]
    free = [name for name in table.numeric if not is_asked_for(name, options)]
    parts = {part: name for name in free for part, words in _PARTS.items() if name.lower() in words}
    counts = _counts_of_time(table, free, options)
    has_calendar = {"year", "month"} <= parts.keys()
    if dated:
        _set_dates(table, _with_time_of_day(table, table.columns.pop(main_dates(table, dated)), lasting, parts))
    elif lasting:
        table.times, table.time_units = table.columns.pop(lasting[0]) / np.timedelta64(1, "s"), "seconds"
    elif has_calendar and all(name in parts.values() or not _rises(table.columns[name]) for name in counts):
        _set_dates(table, _assembled(table, parts))
    elif counts:
        _set_counts(table, counts[0], options)
    if table.times is None:
        return
    if options.dt is None and (lacking := ~np.isfinite(table.times)).any():
        raise OpmixError(f"{table.path}: {table.place(np.argmax(lacking))} lacks its time. Mend it, or delete it.")
    for name in (name for name in counts if name in table.columns and not _T.fullmatch(name)):
        counts_frames = _COUNT.fullmatch(name) and len(np.unique(table.columns[name])) == len(np.unique(table.times))
        if counts_frames or (has_calendar and name in parts.values()) or _keeps_pace(table.columns[name], table.times):
            table.spare.add(name)


def main_dates(table: Table, names: list[str]) -> str:
    """Of some columns of dates, the one with each row's time: a forecast's valid time, or the first that changes."""
    return min(
        names, key=lambda name: ("valid" not in name.lower(), (table.columns[name] == table.columns[name][0]).all())
    )


def _counts_of_time(table: Table, free: list[str], options: ImportOptions) -> list[str]:
    """The columns of numbers that may be the time, the likeliest first: one that rises, and no mere count of steps."""
    names = [name for name in free if CLOCK.fullmatch(name) and not _is_temperature(table, name)]
    if not names and (options.axes or [TIME])[0] == TIME and (index := unnamed_coordinate(table)) in free:
        table.notes.append("The first column has no name, and is taken as the time.")
        return [index]

    def rank(name: str) -> tuple[bool, ...]:
        values = table.columns[name]
        return bool(_T.fullmatch(name)), not _rises(values), np.ptp(values) == 0, bool(_COUNT.fullmatch(name))

    return sorted(names, key=rank)


def unnamed_coordinate(table: Table) -> str:
    """A first column that alone has no name, as the index of a pandas frame, if it rises and is no count of rows."""
    first, *others = table.columns
    if first not in table.numeric or not UNNAMED.fullmatch(first) or all(map(UNNAMED.fullmatch, others)):
        return ""
    values = table.columns[first]
    steps = np.unique(np.diff(values))
    is_coordinate = _rises(values) and ((values % 1).any() or (len(steps) == 1 and steps[0] > 1))
    return first if is_coordinate and not any(map(POSITION.fullmatch, others)) else ""


def _is_temperature(table: Table, name: str) -> bool:
    """Whether a column such as T or t_air is a field: by its units, or because its values behave as no times do."""
    if not _T.fullmatch(name):
        return False
    values = table.columns[name]
    distinct, counts = np.unique(values, return_counts=True)
    places = np.array([table.columns[other] for other in table.numeric if POSITION.fullmatch(other)], float)
    has_row_for_each_point = len(places) > 1 and np.isfinite(places).all() and lattice_of(places.T) is not None
    if re.search(r"°|deg|\b[KCF]\b", name) or (has_row_for_each_point and len(distinct) > 1):
        return True
    steps = np.diff(distinct)
    is_even = not steps.size or steps.max() < 3 * steps.min()
    recurs_evenly = is_even and counts.min() > 1 and 2 * counts.min() >= counts.max()
    is_in_order = (values[1:] >= values[:-1]).all() or _rises(values[::-1])
    return not (recurs_evenly or (is_in_order and (is_even or len(table.numeric) > len(places) + 1)))


def _rises(values: np.ndarray) -> bool:
    return bool((values[1:] > values[:-1]).all())


def _keeps_pace(values: np.ndarray, times: np.ndarray) -> bool:
    """Whether a column is the time over again, in other units."""
    is_varied = len(times) > 2 and np.isfinite([values, times]).all() and np.ptp(values) > 0 and np.ptp(times) > 0
    return bool(is_varied and np.corrcoef(values, times)[0, 1] > 1 - 1e-9)


def _with_time_of_day(table: Table, dates: np.ndarray, lasting: list[str], parts: dict[str, str]) -> np.ndarray:
    """Dates at midnight, plus the columns that have the time of day."""
    if (dates != dates.astype("datetime64[D]")).any() or len(np.unique(dates)) == len(dates):
        return dates
    if lasting:
        return dates + table.columns.pop(lasting[0])
    for part in ("hour", "minute", "second"):
        if part not in parts:
            break
        dates = dates + (table.columns.pop(parts[part]) * _UNITS[f"{part}s"] * 1e6).round().astype("timedelta64[us]")
    return dates


def _assembled(table: Table, parts: dict[str, str]) -> np.ndarray:
    """The dates whose year, month and so on have a column each."""
    import pandas

    used = {}
    for part in _PARTS:
        if part not in parts:
            break
        used[part] = table.columns.pop(parts[part])
    table.notes.append(f"Each row's date is put together from {', '.join(parts[part] for part in used)}.")
    dates = pandas.to_datetime(pandas.DataFrame({"day": 1} | used), errors="coerce").to_numpy()
    if np.isnat(dates).any():
        row = np.argmax(np.isnat(dates))
        found = ", ".join(f"{part} {values[row]:g}" for part, values in used.items())
        remedy = "Mend it; or for another calendar, count the time in a column t"
        raise OpmixError(f"{table.path}: {table.place(row)} has {found}, which is no date. {remedy}.")
    return dates


def _set_dates(table: Table, dates: np.ndarray) -> None:
    """Count dates in the largest unit that is no longer than a step; from 1970, unless that would blur the steps."""
    known = np.unique(dates[~np.isnat(dates)])
    second = np.timedelta64(1, "s")
    step = np.median(np.diff(known) / second) if len(known) > 1 else 0
    unit = next((unit for unit, size in _UNITS.items() if step >= size), "seconds")
    origin = np.datetime64("1970-01-01")
    if step and np.spacing(abs((known[-1] - origin) / second)) > _FINEST * step:
        origin = known[0].astype("datetime64[s]")
    table.times = (dates - origin) / second / _UNITS[unit]
    table.time_units = f"{unit} since {str(origin).replace('T', ' ')}"


def _set_counts(table: Table, name: str, options: ImportOptions) -> None:
    """Take a column of numbers as the times. They are dates if they spell those, or are a spreadsheet's days."""
    values = table.columns.pop(name)
    distinct, rows = np.unique(values, return_inverse=True)
    says_date = bool(re.search("(?i)date|month", name))
    is_whole = np.isfinite(distinct).all() and not (distinct % 1).any() and distinct[-1] < 1e14
    is_serial = _SERIAL_DAYS[0] <= distinct[0] and distinct[-1] < _SERIAL_DAYS[1]
    table.times = values.astype(float)
    table.is_cyclic = name.lower().startswith(("month", "day", "hour"))
    if is_whole and (says_date or distinct[0] >= 1e7) and (dates := times_of_digits(distinct.astype(np.int64))):
        table.times, table.time_units, table.is_cyclic = dates[0][rows], dates[1], False
    elif is_serial and says_date:
        table.notes.append(f"The numbers in {name} are read as a spreadsheet's dates, the days since 1899-12-30.")
        seconds = (values - _SERIAL_DAYS[0]) * _UNITS["days"]
        is_rounded = len(distinct) < 2 or np.diff(distinct).min() * _UNITS["days"] > 30
        _set_dates(table, (1000 * seconds.round(0 if is_rounded else 3)).round().astype("datetime64[ms]"))
    elif is_serial and name.lower().startswith("time") and options.dt is None:
        table.notes.append(f"{name} is read as plain numbers. If they are a spreadsheet's dates, call the column date.")
    elif distinct[-1] > 2**53 and np.spacing(float(distinct[-1])) > _FINEST * np.diff(distinct).min(initial=2**62):
        table.times = (values - distinct[0]).astype(float)
        table.notes.append(f"{name} has too many digits, and is counted from {distinct[0]}.")


def require_no_clock_change(table: Table, options: ImportOptions, is_series: bool = True) -> None:
    """Refuse local times whose only uneven steps are those of daylight saving: an hour, early on a Sunday.

    Only in a series does --dt take the rows as they come.
    """
    if options.dt or options.allow_missing or options.drop_repeats or options.uneven or options.frames != slice(None):
        return
    unit, _, origin = table.time_units.partition(" since ")
    if table.times is None or origin != "1970-01-01" or len(table) < 3:
        return
    seconds = table.times * _UNITS[unit]
    steps = np.diff(seconds).round(3)
    odd = np.flatnonzero(steps != np.median(steps))
    days, into_day = np.divmod(seconds[odd], _UNITS["days"])
    months = days.astype("datetime64[D]").astype("datetime64[M]").astype(int) % 12 + 1
    is_change = (days % 7 == 3) & (into_day <= 4 * _HOUR) & np.isin(months, (3, 4, 9, 10, 11))
    if odd.size and (is_change & (np.abs(steps[odd] - np.median(steps)) == _HOUR)).all():
        found = f"the clock shifts by an hour from {table.place(odd[0])} to {table.place(odd[0] + 1)}"
        remedy = f"Give --dt {np.median(steps) / _UNITS[unit]:g}, or write" if is_series else "Write"
        remedy += " the times in UTC or with their offsets"
        other = "If the rows are truly missing or repeated, give --allow-missing or --drop-repeats."
        raise OpmixError(f"{table.path}: {found}, as it does for daylight saving. {remedy}. {other}")
