"""COMSOL's spreadsheet export: a row for each point, and a column for each expression, time and parameter value."""

import re

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import Stored
from data_tools.importers.file import File
from data_tools.importers.options import FIELD, POINT, SAMPLE, TIME, ImportOptions
from data_tools.importers.recording import Field, Labelled, Part, Recording
from data_tools.importers.scattered import mesh_of

NAME = "COMSOL table"
_SETTING = r"(\w+)=([-+]?[\d.]+(?:[eE][-+]?\d+)?)"
_COLUMN = re.compile(rf"([^@]+?)\s*@\s*(?:\d+:\s*)?((?:{_SETTING}(?:,\s*(?=\w+=))?)+)")


def recognises(file: File) -> bool:
    """Whether the file's header has COMSOL's line "% Dimension"."""
    return any(re.match(r"%\s*Dimension\W+[123]", line) for line in file.head_text[:4096].splitlines())


def read(file: File, options: ImportOptions) -> list[Recording]:
    """One recording on a mesh of the table's points, with a trajectory for each set of parameter values."""
    path = file.path
    lines = file.text().splitlines()
    header = [line.lstrip("% ") for line in lines if line.startswith("%")]
    facts = {fact[1]: int(fact[2]) for line in header if (fact := re.match(r"(Dimension|Nodes)\W+(\d+)", line))}
    *_, titles = re.split(r"[\s,;]+", header[-1], maxsplit=facts["Dimension"])
    columns = [(found[1], dict(re.findall(_SETTING, found[2]))) for found in _COLUMN.finditer(titles)]
    columns = columns or [(title, {}) for title in re.split(r"\s{2,}|[\t,;]", titles.strip())]
    rows = [re.sub(r"i\b", "j", line.replace(",", " ").replace(";", " ")) for line in lines if not line.startswith("%")]
    table = np.loadtxt(rows, complex if any("j" in row for row in rows) else float, ndmin=2)
    if table.shape[1] != (width := facts["Dimension"] + len(columns)):
        raise OpmixError(f"{path}: its lines have {table.shape[1]} values, and its header names {width}.")
    if len(table) != facts.get("Nodes", len(table)):
        raise OpmixError(f"{path} is cut short: its header promises {facts['Nodes']} points, and it has {len(table)}.")
    keys = [_column_key(title, settings) for title, settings in columns]
    sweeps, times, names = (list(dict.fromkeys(part)) for part in zip(*keys, strict=True))
    places = {key: place for place, key in enumerate(keys, facts["Dimension"])}
    if not len(keys) == len(places) == len(sweeps) * len(times) * len(names):
        raise OpmixError(f"{path} does not have each of {names} exactly once for every time and parameter value.")
    values = table.T[np.array([[[places[sweep, time, name] for name in names] for time in times] for sweep in sweeps])]
    array = Labelled(path, "the table", Stored.of(values), (SAMPLE, TIME, FIELD, POINT))
    units = {name: _unit(title) for (_, _, name), (title, _) in zip(keys, columns, strict=True)}
    fields = [Field(name, (Part(array, at),), units=units[name]) for at, name in enumerate(names)]
    recording = Recording(path, fields, times=np.array(times))
    recording.mesh = mesh_of(table[:, : facts["Dimension"]].real, None)
    recording.params = {name: np.array([dict(sweep)[name] for sweep in sweeps]) for name, _ in sweeps[0]}
    recording.notes.append("The table has no cells, so its points are joined by Delaunay's rule, across any hole.")
    return [recording]


def _column_key(title: str, settings: dict[str, str]) -> tuple[tuple[tuple[str, float], ...], float, str]:
    """A column's swept parameters, its time, and its name without the unit."""
    sweep = tuple((name, float(value)) for name, value in settings.items() if name != "t")
    return sweep, float(settings.get("t", 0)), re.sub(r"\s+\(.*\)$", "", title.strip(' ,;"\t'))


def _unit(title: str) -> str:
    found = re.search(r"\s\((.*)\)$", title.strip(' ,;"\t'))
    return found[1] if found else ""
