"""A table as text, with any usual delimiter, decimal mark and form of dates."""

import re
from pathlib import Path

import numpy as np

from data_tools.importers.file import File
from data_tools.importers.formats.tables import cells
from data_tools.importers.formats.tables.arranging import recordings_of
from data_tools.importers.formats.tables.clocks import main_dates
from data_tools.importers.formats.tables.lines import table_of_text
from data_tools.importers.formats.tables.rows import JUDGED_ROWS
from data_tools.importers.formats.tables.table import CLOCK, Table, labels_trajectories
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Recording

NAME = "CSV"
_HAS_NUMBER = re.compile(r'(^|[,;|"\s])[-+−]?\.?\d[\d.\'’]*([eEdD][-+]?\d+)?($|[,;|"\s])')
_DATELIKE = re.compile(r"\d\D+\d+\D+\d|\d:\d\d|\d\W+\w{3,}\W+\d{4}")


def recognises(file: File) -> bool:
    """Whether the file is text with numbers in many of its lines. In a folder, it must end in .csv or .tsv."""
    has_suffix = file.path.suffix.lower() in (".csv", ".tsv")
    if not (file.is_named or has_suffix) or re.match(r"\s*([<{]|\Z)", file.head_text):
        return False
    if file.is_named and has_suffix:  # whatever is wrong with it, `read` can say what
        return True
    lines = [line for line in file.head_text.splitlines() if line.strip()]
    with_numbers = sum(bool(_HAS_NUMBER.search(line)) for line in lines)
    return not re.search(r"[\x00-\x08]|\A\s*\[", file.head_text) and with_numbers >= max(3, len(lines) / 3)


def read(file: File, options: ImportOptions) -> list[Recording]:
    """A recording for each trajectory in the table."""
    return recordings_of(parsed_table(file.path, file.text(), options), options)


def parsed_table(path: Path, text: str, options: ImportOptions) -> Table:
    """The table in some text, with its columns of numbers and of dates parsed."""
    table, delimiter = table_of_text(path, text, options)
    kinds = _kinds(table)
    numeric = [name for name, kind in kinds.items() if kind in (cells.NUMBER, cells.EMPTY)]
    numeric = [name for name in numeric if not labels_trajectories(name, table.columns[name])]
    dated = [name for name, kind in kinds.items() if kind == cells.DATE]
    if not dated and options.dt is None and not any(map(CLOCK.fullmatch, numeric)):
        # Dates in a form that pandas does not know must not leave the table without its times.
        dated = [name for name in kinds if CLOCK.fullmatch(name) and _DATELIKE.search(table.columns[name][-1])]
    if dated:
        parse_dates(table, dated, options.dt)
    decimal = options.decimal or cells.decimal_mark(table, numeric, delimiter)
    for name in numeric:
        table.columns[name] = cells.numbers(table, name, decimal)
    return table


def _kinds(table: Table) -> dict[str, int]:
    """The kind of each column, by cells from all along it that are not empty."""
    everything = np.array(list(table.columns.values()), object)
    judged = cells.kinds_of(everything[:, :: max(len(table) // JUDGED_ROWS, 1)])
    kinds = {}
    for name, found in zip(table.columns, judged, strict=True):
        if not found.any():
            found = cells.kinds_of(np.array(list(dict.fromkeys(table.columns[name]))[:JUDGED_ROWS], object))
        counts = np.bincount(found, minlength=cells.FIGURES + 1).astype(float)
        counts[cells.EMPTY] = 0.5
        if counts[cells.NUMBER] > counts[cells.DATE]:  # the figures among numbers are faults, which must be named
            counts[cells.NUMBER] += counts[cells.FIGURES]
        kinds[name] = int(counts.argmax())
    return kinds


def parse_dates(table: Table, names: list[str], dt: float | None) -> None:
    """Parse the main one of some columns of dates. One with the time of day is added to one with the day."""
    clocks = [name for name in names if cells.is_time_of_day(table.columns[name][-1])]
    name = main_dates(table, [name for name in names if name not in clocks] or clocks)
    if clocks and name not in clocks and ":" not in table.columns[name][-1]:
        since_midnight = cells.dates(table, clocks[0], dt) - np.datetime64("1970")
        table.columns[name] = cells.dates(table, name, dt) + since_midnight
        del table.columns[clocks[0]]
    else:
        table.columns[name] = cells.dates(table, name, dt)
        table.is_cyclic = name in clocks
