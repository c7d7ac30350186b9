"""Tecplot's text files. Zones of one solution time are the pieces of a frame."""

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_tools.errors import OpmixError
from data_tools.geometry.simplices import Cells
from data_tools.importers.file import File
from data_tools.importers.formats.meshes.frames import recording_of
from data_tools.importers.formats.meshes.mesh_frame import MeshFrame
from data_tools.importers.formats.meshes.pieces import joined
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Recording, group_by
from data_tools.memory import require_memory

NAME = "Tecplot"
_START = re.compile(rb"\s*(#[^\n]*\n\s*)*(TITLE|VARIABLES|FILETYPE)\s*=", re.IGNORECASE)
_QUOTED = r'"[^"\n]*"'
_RECORD = re.compile(r"^[ \t]*(ZONE|TEXT|GEOMETRY|DATASETAUXDATA|VARAUXDATA|CUSTOMLABELS)\b", re.I | re.MULTILINE)
_SETTING = re.compile(rf"[\s,]*(?:AUXDATA\s+)?([A-Z][\w.]*)\s*=\s*({_QUOTED}|\([^)]*\)|[^\s,]+)", re.IGNORECASE)
_POSITION = re.compile(r"(?:coordinate_?)?([xyz])(?:[\s_]*[(\[].*|[\s_]+[mc]?m)?", re.IGNORECASE)
_SHAPES = {
    "LINESEG": ("line", 2),
    "TRIANGLE": ("triangle", 3),
    "QUADRILATERAL": ("quad", 4),
    "TETRAHEDRON": ("tetra", 4),
    "BRICK": ("hexahedron", 8),
}
# The corners of a cell of an ordered zone, as steps along its axes.
_CORNERS = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 0, 1), (1, 0, 1), (1, 1, 1), (0, 1, 1)]


class Zone(NamedTuple):
    """The values and the cells of one part of a file."""

    time: float | None
    columns: list[np.ndarray | None]  # the values of each variable; None if it is passive
    on_cells: set[int]  # the numbers of the variables that are
    cells: Cells
    is_ordered: bool


def recognises(file: File) -> bool:
    """Whether the file starts as Tecplot's text does."""
    return bool(_START.match(file.head[:4096]))


def read(file: File, options: ImportOptions) -> list[Recording]:
    """One recording, with a frame for each solution time; or, with no times, for each zone if all lie in one place."""
    frames = functools.partial(_frames, file.path, file.path.stat().st_mtime_ns)
    first, is_ordered = frames()
    recording = recording_of(file.path, len(first), lambda index: frames()[0][index], options, prefers_grid=is_ordered)
    if len(first) == 1 and first[0].time is not None:  # 0 may stand for no time, so it counts if the files differ in it
        recording.attributes["time"] = np.array([first[0].time])
    elif first[0].time is not None:
        recording.times = np.array([frame.time for frame in first])
    return [recording]


@functools.lru_cache(maxsize=2)
def _frames(path: Path, modified: int) -> tuple[list[MeshFrame], bool]:
    """A file's frames, and whether all its zones are ordered. `modified` only keys the cache."""
    titles, zones = zones_of(path)
    names = ["_".join(title.split()) for title in titles]
    axes = {
        found[1].lower(): place
        for place, name in reversed(list(enumerate(names)))
        if (found := _POSITION.fullmatch(name))
    }
    if not axes or not zones:
        found_names = ", ".join(names) or "none"
        raise OpmixError(f"{path} needs a ZONE, and variables called X, Y or Z for its points. It has: {found_names}.")
    pieces = [_frame(zone, names, [axes[axis] for axis in sorted(axes)]) for zone in zones]
    is_ordered = all(zone.is_ordered for zone in zones)
    if any(piece.time for piece in pieces):
        still = [piece for piece in pieces if piece.time is None]  # Tecplot shows these at every time
        timed = group_by((piece for piece in pieces if piece.time is not None), lambda piece: piece.time or 0.0)
        groups = [timed[time] + still for time in sorted(timed)]
    else:
        places = [piece.points.tobytes() for piece in pieces]
        count = (places[1:] + places[:1]).index(places[0]) + 1  # of zones, until the first comes again
        groups = [pieces[at : at + count] for at in range(0, len(pieces), count)]
        if len(groups) > 1:
            groups[0][0] = replace(
                pieces[0],
                time=None,
                notes=["The zones have no times, and repeat their points: they are taken as frames."],
            )
    for group in groups:
        if len({piece.points.tobytes() for piece in group}) < len(group):
            raise OpmixError(f"{path} has two zones of one time on the same points. Give each its own SOLUTIONTIME.")
    return [joined(group) if len(group) > 1 else group[0] for group in groups], is_ordered


def zones_of(path: Path) -> tuple[list[str], list[Zone]]:
    """The names of a file's variables, and its zones."""
    text = re.sub(r"(?m)^[ \t]*#.*\n", "", File(path).text())
    # Only a record's first word is sure to start a line, and others may follow the variables on theirs.
    start = re.sub(r"(?i)(?<=[\s\",])(?=(ZONE|DATASETAUXDATA)\s+\w+\s*=)", "\n", text[:4096])
    head, *records = _RECORD.split(start + text[4096:])
    listed = re.search(r"VARIABLES\s*=(.*)", head, re.IGNORECASE | re.DOTALL)
    names = [name.strip("\"'") for name in re.findall(rf"{_QUOTED}|'.*?'|[^\s,]+", listed[1] if listed else "")]
    zones: list[Zone] = []
    for kind, body in zip(records[::2], records[1::2], strict=True):
        if kind.upper() == "ZONE":
            zones.append(_zone(path, body, len(names), zones))
    return names, zones


def _frame(zone: Zone, names: Sequence[str], axes: Sequence[int]) -> MeshFrame:
    data: tuple[dict[str, np.ndarray], ...] = ({}, {})
    for place, (name, values) in enumerate(zip(names, zone.columns, strict=True)):
        if place not in axes and values is not None:
            data[place in zone.on_cells][name] = values
    points = np.stack([values for place in axes if (values := zone.columns[place]) is not None], axis=1)
    return MeshFrame(zone.time, data[0], data[1], points, [zone.cells])


def _zone(path: Path, body: str, variables: int, earlier: Sequence[Zone]) -> Zone:
    """Read a zone, which may share variables and cells with `earlier` ones."""
    settings = {}
    start = 0
    while found := _SETTING.match(body, start):
        settings[found[1].upper()] = found[2].strip('"').upper()
        start = found.end()
    numbers = _numbers(body[start:])
    packing = settings.get("DATAPACKING", settings.get("F", ""))
    kind = settings.get("ET", settings.get("ZONETYPE", "TRIANGLE" if packing.startswith("FE") else "ORDERED"))
    is_ordered = kind == "ORDERED"
    if not is_ordered and kind.removeprefix("FE") not in _SHAPES:
        raise OpmixError(f"{path} has a zone of type {kind}, which opmix does not read. Export it for VTK, as .vtu.")
    if is_ordered:
        sizes = [int(settings.get(axis, 1)) for axis in "IJK"] if "I" in settings else [len(numbers) // variables]
        points, count = math.prod(sizes), math.prod(max(size - 1, 1) for size in sizes)
    else:
        points, count = (int(settings.get(name, settings.get(name[0], 0))) for name in ("NODES", "ELEMENTS"))
    on_cells = {place for place, where in _listed(settings.get("VARLOCATION", "")).items() if where == "CELLCENTERED"}
    shared = _listed(settings.get("VARSHARELIST", ""))
    copied = re.findall(r"\w+", settings.get("D", ""))  # the older form
    shared |= {int(word) - 1: "" for word in copied if word.isdigit()}
    passive = _listed(settings.get("PASSIVEVARLIST", ""))
    own = [place for place in range(variables) if place not in shared and place not in passive]
    ends = np.cumsum([0, *(count if place in on_cells else points for place in own)])
    shares_cells = "CONNECTIVITYSHAREZONE" in settings or "FECONNECT" in copied
    shape, corners = ("", 0) if is_ordered or shares_cells else _SHAPES[kind.removeprefix("FE")]
    if len(numbers) < (needed := ends[-1] + count * corners) or (
        len(numbers) > needed and "FACENEIGHBORCONNECTIONS" not in settings
    ):
        raise OpmixError(f"{path}: zone {len(earlier) + 1} promises {needed} numbers, and has {len(numbers)}.")
    # With no word on it, old files are in the order of points and Tecplot 360 takes blocks: a line's length tells.
    first_line = body[start:].lstrip(" \t\r\n,").partition("\n")[0]
    by_points = packing.endswith("POINT") or (not packing and not on_cells and len(_numbers(first_line)) == len(own))
    rows = numbers[: ends[-1]].reshape(points, -1).T if by_points else np.split(numbers[: ends[-1]], ends[1:-1])
    columns: list[np.ndarray | None] = [None] * variables
    for place, values in zip(own, rows, strict=False):
        columns[place] = values
    for place, source in shared.items():
        columns[place] = earlier[int(source or 0) - 1].columns[place]
        on_cells |= {place} & earlier[int(source or 0) - 1].on_cells
    if is_ordered:
        cells = _ordered_cells(sizes)
    elif shares_cells:
        cells = earlier[int(settings.get("CONNECTIVITYSHAREZONE", 0)) - 1].cells
    else:
        cells = Cells(shape, numbers[ends[-1] : needed].astype(np.int64).reshape(count, corners) - 1)
    time = float(settings["SOLUTIONTIME"].replace("D", "E")) if "SOLUTIONTIME" in settings else None
    return Zone(time, columns, on_cells, cells, is_ordered)


def _numbers(text: str) -> np.ndarray:
    """The numbers in some text, in which 3*0.5 stands for three, and Fortran's D may start an exponent."""
    if "*" in text:
        repeats = sum(map(int, re.findall(r"(\d{1,8})\*", text)))
        require_memory(64 * repeats, f"A zone's {repeats:,} repeated numbers", "Save a smaller part.")
        text = re.sub(r"(\d{1,8})\*([^\s,]+)", lambda found: f"{found[2]} " * int(found[1]), text)
    return np.array(text.translate(str.maketrans(",Dd", " ee")).split(), float)


def _listed(text: str) -> dict[int, str]:
    """What a list such as ([1-3,5]=NODAL, [4]) says of each variable, counted from 0."""
    listed: dict[int, str] = {}
    for bracketed, bare, value in re.findall(r"(?:\[([^\]]*)\]|(\d+))\s*(?:=\s*(\w+))?", text):
        for first, last in re.findall(r"(\d{1,4})(?:\s*-\s*(\d{1,4}))?", bracketed or bare):
            listed |= dict.fromkeys(range(int(first) - 1, int(last or first)), value)
    return listed


def _ordered_cells(sizes: Sequence[int]) -> Cells:
    """The cells of an ordered zone, in which I is quickest."""
    long = [size for size in sizes if size > 1]
    numbers = np.arange(math.prod(long)).reshape(long, order="F")
    corners = [
        numbers[tuple(slice(step, size - 1 + step) for step, size in zip(steps, long, strict=False))].ravel("F")
        for steps in _CORNERS[: 2 ** len(long)]
    ]
    return Cells(("vertex", "line", "quad", "hexahedron")[len(long)], np.stack(corners, axis=1))
