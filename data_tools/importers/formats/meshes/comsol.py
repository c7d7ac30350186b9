"""COMSOL's spreadsheet export: a row for each point, and a column for each expression, time and parameter value."""

import io
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import Stored
from data_tools.importers.file import File
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import FIELD, POINT, TIME, ImportOptions
from data_tools.importers.recording import Field, Part, Recording, group_by
from data_tools.importers.scattered import mesh_of

NAME = "COMSOL table"
_NUMBER = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
_SETTING = re.compile(rf"([\w.]+)=({_NUMBER})(?: ([^\s,\"]+))?")  # as in t=0.1 or L=2 mm
_TIME = re.compile(r"t|[Tt]ime|Zeit|Temps|Tiempo|Tempo")


class _Column(NamedTuple):
    name: str
    unit: str
    time: float
    time_unit: str
    sweep: tuple[tuple[str, float], ...]


def recognises(file: File) -> bool:
    """Whether the file's header has COMSOL's line "% Dimension"."""
    return any(re.match(r"%\s*Dimension\W+[123]", line) for line in file.head_text[:4096].splitlines())


def read(file: File, options: ImportOptions) -> list[Recording]:
    """A recording on a mesh of the table's points for each set of parameter values."""
    path = file.path
    lines = io.StringIO(file.text(), newline=None).readlines()
    header = [line.strip().lstrip("% ") for line in lines if line.startswith("%")]
    if layouts := {"Grid", "Coordinates"} & {line.strip(" ,") for line in header}:
        layout = "Grid" if "Grid" in layouts else "Sectionwise"
        raise OpmixError(f"{path} has COMSOL's data format {layout}. Export it with the format Spreadsheet, or as VTU.")
    facts = {fact[1]: int(fact[2]) for line in header if (fact := re.match(r"(Dimension|Nodes)\W+(\d+)", line))}
    dimension = facts["Dimension"]
    columns = _columns(re.split(r"[\s,;]+", header[-1], maxsplit=dimension)[-1])
    table = _table(path, lines)
    if table.shape[1] != (width := dimension + len(columns)):
        raise OpmixError(f"{path}: its lines have {table.shape[1]} values, and its header names {width}.")
    if len(table) != (nodes := facts.get("Nodes", len(table))):
        fault = "is cut short" if len(table) < nodes else "has too many lines"
        raise OpmixError(f"{path} {fault}: its header promises {nodes} points, and it has {len(table)}.")
    mesh = mesh_of(table[:, :dimension].real, None)
    names = {column.name: column.unit for column in columns}
    recordings = []
    for sweep, places in group_by(range(len(columns)), lambda place: columns[place].sweep).items():
        found = {(columns[place].time, columns[place].name): dimension + place for place in places}
        times = sorted({time for time, _ in found})
        if not len(places) == len(found) == len(times) * len(names):
            fault = f"does not have each of {', '.join(names)} exactly once for every time and parameter value"
            raise OpmixError(f"{path} {fault}. Export each expression once, from one solution.")
        values = table.T[np.array([[found[time, name] for name in names] for time in times])]
        array = Labelled(path, "the table", Stored.of(values), (TIME, FIELD, POINT))
        fields = [Field(name, (Part(array, at),), units=unit) for at, (name, unit) in enumerate(names.items())]
        recording = Recording(path, fields, mesh=mesh, times=np.array(times), time_units=columns[0].time_unit)
        recording.params = {name: np.array([value]) for name, value in sweep}
        recordings.append(recording)
    return recordings


def _table(path: Path, lines: list[str]) -> np.ndarray:
    """The numbers in the lines, (point, column). COMSOL writes complex ones as 1+2i."""
    if not any(line.strip() and not line.startswith("%") for line in lines):
        raise OpmixError(f"{path} has a header, but no rows. Is it cut short?")
    is_complex = any("i" in line for line in lines if not line.startswith("%"))
    unread = iter(lines)
    rows = (line.replace(",", " ").replace(";", " ").replace("i", "j") for line in unread)
    try:
        return np.loadtxt(rows, complex if is_complex else float, comments="%", ndmin=2)
    except ValueError as error:
        line = len(lines) - len(list(unread))
        raise OpmixError(f"{path}: line {line} is no row of the table: {str(error).partition(' at row')[0]}.") from None


def _columns(titles: str) -> list[_Column]:
    """The columns that some titles name, such as "T (K) @ 3: t=0.1 s, k=2"."""
    first, *pieces = titles.split("@")
    if not pieces:
        return [_column(title, "") for title in re.split(r"\s{2,}|[\t;]|,(?![^(]*\))|(?<=\)) (?![-+*/(])", titles)]
    # One space may part a title from the next, as it does a value from its unit. Only the last shows if there is one.
    unit = r" [^\s,\"]+" if re.search(rf"={_NUMBER} \S", pieces[-1].strip(' ,;"')) else ""
    between = re.compile(rf"(.*=\s*{_NUMBER}{unit})[\s,;\"]*(.*)|\s*(\d+)(.*)")
    columns = []
    for piece in pieces:
        found = between.fullmatch(piece)
        settings, following = (found[1] or f"solution={found[3]}", found[2] or found[4] or "") if found else ("", piece)
        columns.append(_column(first, settings))
        first = following
    return columns


def _column(title: str, settings: str) -> _Column:
    name, *unit = re.split(r"\s+\(((?:[^()]|\([^()]*\))*)\)$", title.strip(' ,;"\t'))
    found = _SETTING.findall(settings)
    time, time_unit = next(((value, unit) for key, value, unit in found if _TIME.fullmatch(key)), ("0", ""))
    sweep = tuple((key, float(value)) for key, value, _ in found if not _TIME.fullmatch(key))
    return _Column(name, unit[0] if unit else "", float(time), time_unit, sweep)
