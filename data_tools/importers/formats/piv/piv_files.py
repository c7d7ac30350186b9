"""The text files of DaVis, Insight, OpenPIV, PIVlab and DynamicStudio: tables, some under Tecplot's header."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.file import File
from data_tools.importers.formats.meshes import tecplot
from data_tools.importers.formats.piv.runs import run_of
from data_tools.importers.formats.piv.vectors import Rules, as_vectors
from data_tools.importers.formats.tables.arranging import recordings_of
from data_tools.importers.formats.tables.csv_files import parsed_table
from data_tools.importers.formats.tables.table import UNNAMED, Table
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Recording

NAME = "PIV vectors"
_SUFFIXES = (".txt", ".dat", ".vec")
_DAVIS = re.compile(r'#DaVis\b.*?\b([23])[DC]\W?vector([^"\r\n]*)(.*)')  # the sizes, and names and units in quotes
_DANTEC = re.compile(r"\s*>>\*HEADER\*<<(?s:.*?)>>\*DATA\*<<")
_HEADER = re.compile(r'(?im)^[# "]*x\b.*[\s,;"]y\b.*[\s,;"](u|vx)\b.*[\s,;"](v|vy)\b.*')
_OF_DAVIS = re.compile(r'x \[mm\].*Velocity u \[|TITLE *= *"B\d{4}')
_OF_OPENPIV = re.compile(r"#\s*x\s+y\s+u\s+v\s.*(flags|mask|noise)")
_MARKS = re.compile(r"(?i)\b(isvalid|chc|vector type|isnan|dynamicstudio)\b")
_OPENPIV_RULES: Rules = {"flags": lambda codes: codes == 1, "mask": lambda codes: codes != 0}
_DANTEC_RULES: Rules = dict.fromkeys(
    ("status", "status[-]"), lambda codes: np.array([code not in (0, 16, "Valid", "Substituted") for code in codes])
)


def recognises(file: File) -> bool:
    """Whether the file has the header of one of the programs, or is a .txt, .dat or .vec file of x, y, u and v."""
    head = file.head_text[:4096]
    if tecplot.recognises(file):
        return _has_marks(head) and not re.search(r"(?i)= *FE|CELLCENTERED|PASSIVEVAR", head)
    if _DAVIS.match(head) or _DANTEC.match(head):
        return True
    has_suffix = file.path.suffix.lower() in _SUFFIXES
    if header := _HEADER.search(head):
        return has_suffix or _has_marks(header[0])
    return has_suffix and _is_bare_grid(file.head_text)


def _has_marks(header: str) -> bool:
    """Whether a header is one of the programs', and not just any solver's."""
    return bool(_MARKS.search(header) or _OF_DAVIS.search(header) or _OF_OPENPIV.match(header))


def _is_bare_grid(head: str) -> bool:
    """Whether text starts as OpenPIV's did before it had a header: five or six numbers, x and y on a square grid."""
    try:
        rows = np.array([line.split() for line in head.splitlines()[:-1] if line], float)
    except ValueError:
        return False
    if rows.ndim != 2 or rows.shape[1] not in (5, 6) or (width := np.argmax(rows[:, 1] != rows[0, 1])) < 2:
        return False
    across, down = np.abs([rows[1, 0] - rows[0, 0], rows[width, 1] - rows[0, 1]])
    return bool((rows[width:, 0] == rows[:-width, 0]).all() and np.isclose(across, down, rtol=0.01))


def read(file: File, options: ImportOptions) -> list[Recording]:
    """The file's frames, on the grid of their positions. A camera's window is open, however alike its edges are."""
    path = file.path
    head = file.head_text[:4096]
    header = _HEADER.search(head)
    if tecplot.recognises(file):
        tables = [as_vectors(table, options, _DANTEC_RULES, bool(_OF_DAVIS.search(head))) for table in _of_zones(path)]
    elif dantec := _DANTEC.match(head):
        tables = [_of_dantec(path, file.text(), dantec, options)]
    elif davis := _DAVIS.match(head):
        tables = [_of_davis(parsed_table(path, file.text()[davis.end() :], options), davis, options)]
    elif header and _has_marks(header[0]):
        rules = _OPENPIV_RULES if _OF_OPENPIV.match(header[0]) else {}
        tables = [as_vectors(parsed_table(path, file.text(), options), options, rules, bool(_OF_DAVIS.search(head)))]
    elif header or options.axes:
        return _in_run(recordings_of(parsed_table(path, file.text(), options), options))
    else:
        tables = [_of_bare_grid(parsed_table(path, file.text(), options), options)]
    recordings = _in_run([recording for table in tables for recording in recordings_of(table, options)])
    return [replace(one, boundaries=dict.fromkeys(one.coordinates, "open")) for one in recordings]


def _in_run(recordings: list[Recording]) -> list[Recording]:
    """One file's recordings, with the run of each that is a single frame."""
    path = recordings[0].path
    run = run_of(path) or (str(path) if len(recordings) > 1 else None)
    return [replace(one, run=run) if one.is_frame else one for one in recordings]


def _of_zones(path: Path) -> list[Table]:
    """A table for each of Tecplot's zones, at its time if that is more than a placeholder."""
    names, zones = tecplot.zones_of(path)
    tables = []
    for zone in zones:
        columns = {name: values for name, values in zip(names, zone.columns, strict=True) if values is not None}
        table = Table(path, columns, np.arange(len(columns[names[0]])), is_text=False)
        if zone.time is not None and len({other.time for other in zones}) == len(zones):
            table.times = np.full(len(table), zone.time)
        tables.append(table)
    if not tables:
        raise OpmixError(f"{path} names its variables, but has no zone of values. Is it cut short?")
    return tables


def _of_dantec(path: Path, text: str, header: re.Match[str], options: ImportOptions) -> Table:
    """The table under DynamicStudio's header, at the time that it gives."""
    table = parsed_table(path, "\n" * header[0].count("\n") + text[header.end() :], options)
    if stamp := re.search(r"TimeStamp:(?:#\d+, )?(\d+(?:[.,]\d+)?)", header[0]):
        table.times, table.time_units = np.full(len(table), float(stamp[1].replace(",", "."))), "seconds"
    return as_vectors(table, options, _DANTEC_RULES)


def _of_davis(table: Table, header: re.Match[str], options: ImportOptions) -> Table:
    """A table under DaVis's first line, which has the grid's size and the units."""
    sizes = [int(size) for size in re.findall(r"\d+", header[2])][1:3]  # after the size of a window
    if len(sizes) == 2 and len(table) < sizes[0] * sizes[1]:
        found = f"its header promises {sizes[0]}×{sizes[1]} vectors, and it has {len(table)}"
        raise OpmixError(f"{table.path} is cut short: {found}. Export it again, with all its vectors.")
    if all(map(UNNAMED.fullmatch, table.columns)):
        components = "uvw"[: int(header[1])]
        axes = "xyz" if len(table.columns) == 6 else "xy"
        units = re.findall(r'"([^"]*)"', header[3])[1::2] or [""]
        names = [f"{axis} [{units[0]}]" for axis in axes] + [f"{name} [{units[-1]}]" for name in components]
        names += ["isValid"] * (
            len(table.columns) == len(names) + 1 and set(table.columns[f"column_{len(names)}"]) <= {0, 1}
        )
        table.columns = dict(zip([*names, *list(table.columns)[len(names) :]], table.columns.values(), strict=False))
    return as_vectors(table, options, {}, zeros_are_invalid=True)


def _of_bare_grid(table: Table, options: ImportOptions) -> Table:
    """A table with no header. After x, y, u and v, a column of only zeros and ones is a mask."""
    *_, fifth, last = values = list(table.columns.values())
    names = ["flags" if set(fifth) <= {0, 1} else "sig2noise"][: len(values) - 5]
    names = [*"xyuv", *names, "mask" if set(last) <= {0, 1} else f"column_{len(values) - 1}"]
    table.columns = dict(zip(names, values, strict=True))
    table.notes.append(f"The columns have no names, and are taken as OpenPIV's: {', '.join(names)} (--axes time).")
    return as_vectors(table, options, _OPENPIV_RULES)
