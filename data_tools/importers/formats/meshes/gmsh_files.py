"""Gmsh's .msh files, versions 2 and 4, as text or binary, with every step of their views."""

import functools
import io
import itertools
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from data_tools.errors import OpmixError
from data_tools.geometry.simplices import Cells
from data_tools.importers.file import File
from data_tools.importers.formats.meshes.frames import recording_of, with_static
from data_tools.importers.formats.meshes.mesh_frame import MeshFrame
from data_tools.importers.formats.meshes.meshio_files import shape_called
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Recording, group_by

NAME = "Gmsh"
_START = re.compile(rb"(\$Comments.*?\$EndComments\s+)*\$MeshFormat\s+(\d(?:\.\d)?)\s+([01])\s+(\d)", re.DOTALL)
_SECTION = re.compile(rb"^\$(\w+)\r?\n", re.MULTILINE)
_LINEAR = {"vertex": 1, "line": 2, "triangle": 3, "quad": 4, "tetra": 4, "pyramid": 5, "wedge": 6, "hexahedron": 8}
_INT, _SIZE, _REAL = "<i4", "<u8", "<f8"


class _Numbers:
    """Reads a section's numbers in turn, from text or from bytes."""

    def __init__(self, content: bytes, is_binary: bool) -> None:
        self._content: Any = content if is_binary else np.fromstring(content, sep=" ")
        self.is_binary = is_binary
        self._at = 0

    def rows(self, count: int, *columns: tuple[str, int]) -> list[np.ndarray]:
        """`count` rows, each with some numbers of each type. Returns an array (row, number) for each type."""
        if self.is_binary:
            record = np.dtype([(str(place), kind, (width,)) for place, (kind, width) in enumerate(columns)])
            records = np.frombuffer(self._content, record, count, self._at)
            self._at += records.nbytes
            parts = [records[str(place)] for place in range(len(columns))]
        else:
            ends = np.cumsum([width for _, width in columns])
            table = self._content[self._at : self._at + count * ends[-1]].reshape(count, ends[-1])
            self._at += table.size
            parts = np.split(table, ends[:-1], axis=1)
        return [
            part.astype(float if kind == _REAL else np.int64) for part, (kind, _) in zip(parts, columns, strict=True)
        ]

    def row(self, kind: str, count: int) -> list[int]:
        """The next few integers."""
        return self.rows(1, (kind, count))[0][0].tolist()


class _Step(NamedTuple):
    """One step of a view, or one partition's part of that."""

    name: str
    number: int
    time: float
    is_on_cells: bool
    tags: np.ndarray  # of its nodes or elements
    values: np.ndarray  # (tag, component)


class _Content(NamedTuple):
    mesh: MeshFrame
    node_tags: np.ndarray
    cell_tags: np.ndarray
    steps: list[_Step]


def recognises(file: File) -> bool:
    """Whether the file starts with Gmsh's section $MeshFormat."""
    return bool(_START.match(file.head))


def read(file: File, options: ImportOptions) -> list[Recording]:
    """One recording, with a field for each view. A view with one step, beside others with more, is a static input."""
    content = functools.partial(_content, file.path, file.path.stat().st_mtime_ns)
    views = group_by(content().steps, lambda step: step.name)
    keys = {name: list(dict.fromkeys((step.time, step.number) for step in steps)) for name, steps in views.items()}
    static = [name for name in views if len(keys[name]) == 1]
    frames = sorted({key for name in views if name not in static for key in keys[name]})

    def frame_at(index: int) -> MeshFrame:
        mesh, node_tags, cell_tags, steps = content()
        steps = [step for step in steps if step.name in static or (step.time, step.number) == frames[index]]
        data: tuple[dict[str, np.ndarray], ...] = ({}, {})
        is_partial = False
        for (name, is_on_cells), parts in group_by(steps, lambda step: (step.name, step.is_on_cells)).items():
            tags = cell_tags if is_on_cells else node_tags
            places = _places(tags, np.concatenate([part.tags for part in parts]))
            data[is_on_cells][name] = np.full((len(tags), parts[0].values.shape[1]), np.nan)
            data[is_on_cells][name][places] = np.concatenate([part.values for part in parts])
            is_partial |= len(places) < len(tags)
        return MeshFrame(None, data[0], data[1], mesh.points, mesh.cells, notes=mesh.notes, marks_missing=is_partial)

    recording = recording_of(file.path, max(len(frames), 1), frame_at, options)
    if not frames:  # Gmsh writes 0 where it knows no time, so this counts only if the files differ in it
        recording.attributes["time"] = np.array([max(step.time for step in content().steps)])
    elif any(time for time, _ in frames):
        recording.times = np.array([time for time, _ in frames])
    return [with_static(recording, static) if frames else recording]


def _places(tags: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where among `tags` each of those `wanted` is."""
    order = np.argsort(tags, kind="stable")
    places = order[np.searchsorted(tags, wanted, sorter=order).clip(max=len(tags) - 1)]
    if (tags[places] != wanted).any():
        raise ValueError(f"it refers to the node or element {wanted[tags[places] != wanted][0]}, which it lacks")
    return places


@functools.lru_cache(maxsize=2)
def _content(path: Path, modified: int) -> _Content:
    """All that a file holds. `modified` only keys the cache."""
    content = path.read_bytes()
    start = _START.match(content)
    assert start
    version, is_binary = float(start[2]), start[3] == b"1"
    sections = []
    position = 0
    while found := _SECTION.search(content, position):
        if (position := content.find(b"$End" + found[1], found.end())) < 0:
            raise ValueError(f"its section ${found[1].decode()} has no end")
        sections.append((found[1].decode(), content[found.end() : position]))
        position += 1
    bodies = dict(sections)
    if "Nodes" not in bodies or "Elements" not in bodies:
        raise OpmixError(
            f"{path} has no nodes or no elements. Save its views with their mesh (PostProcessing.SaveMesh)."
        )
    node_tags, points = _nodes(bodies["Nodes"], version, is_binary)
    blocks = _elements(bodies["Elements"], version, is_binary)
    nodes = _places(node_tags, np.concatenate([cells.points.ravel() for _, cells in blocks]))
    parts = np.split(nodes, np.cumsum([cells.points.size for _, cells in blocks[:-1]], dtype=int))
    cells = [Cells(old.shape, new.reshape(old.points.shape)) for (_, old), new in zip(blocks, parts, strict=True)]
    steps = [_step(body, kind, is_binary) for kind, body in sections if kind in ("NodeData", "ElementData")]
    others = dict.fromkeys(_header(body)[0][0].strip('"') for kind, body in sections if kind == "ElementNodeData")
    notes = [f"On the nodes of each element apart, and left out: {', '.join(others)}."] if others else []
    if others and not steps:
        found_only = f"{path} has only views with values on the nodes of each element apart: {', '.join(others)}."
        raise OpmixError(f"{found_only} Save them as node data (PostProcessing.ForceNodeData).")
    mesh = MeshFrame(None, {}, {}, points, cells, notes=notes)
    return _Content(mesh, node_tags, np.concatenate([tags for tags, _ in blocks]), steps)


def _nodes(body: bytes, version: float, is_binary: bool) -> tuple[np.ndarray, np.ndarray]:
    """The nodes' tags and positions."""
    if version < 4:
        count, _, rest = body.partition(b"\n")
        tags, points = _Numbers(rest, is_binary).rows(int(count), (_INT, 1), (_REAL, 3))
        return tags.ravel(), points
    numbers = _Numbers(body, is_binary)
    parts = []
    for _ in range(numbers.row(_SIZE, 4 if version > 4 else 2)[0]):
        first, second, is_parametric = numbers.row(_INT, 3)
        (size,) = numbers.row(_SIZE, 1)
        width = 3 + is_parametric * (first if version > 4 else second)  # the entity's dimension
        if version > 4:
            parts.append([*numbers.rows(size, (_SIZE, 1)), *numbers.rows(size, (_REAL, width))])
        else:
            parts.append(numbers.rows(size, (_INT, 1), (_REAL, width)))
    return np.concatenate([tags.ravel() for tags, _ in parts]), np.concatenate([points[:, :3] for _, points in parts])


def _elements(body: bytes, version: float, is_binary: bool) -> list[tuple[np.ndarray, Cells]]:
    """Blocks of elements, with their tags. Their points are nodes' tags."""
    tables = []  # each kind's number, and rows that start with the element's tag and end with its nodes
    if version >= 4:
        numbers = _Numbers(body, is_binary)
        for _ in range(numbers.row(_SIZE, 4 if version > 4 else 2)[0]):
            kind, size = numbers.row(_INT, 3)[2], numbers.row(_SIZE, 1)[0]
            tables.append((kind, numbers.rows(size, (_SIZE if version > 4 else _INT, 1 + _kind(kind)[1]))[0]))
    elif is_binary:
        count, _, rest = body.partition(b"\n")
        integers = np.frombuffer(rest, _INT, len(rest) // 4)
        at, left = 0, int(count)
        while left > 0:
            kind, size, labels = integers[at : at + 3].tolist()
            width = 1 + labels + _kind(kind)[1]
            tables.append((kind, integers[at + 3 : at + 3 + size * width].reshape(size, width)))
            at, left = at + 3 + size * width, left - max(size, 1)
    else:
        rows = [line.split() for line in body.strip().splitlines()[1:]]
        runs = itertools.groupby(rows, lambda row: (int(row[1]), len(row)))
        tables = [(kind, np.array(list(run), np.int64)) for (kind, _), run in runs]
    blocks = []
    for kind, run in itertools.groupby(tables, lambda table: table[0]):
        shape, size = _kind(kind)
        parts = [table for _, table in run]
        tags = np.concatenate([table[:, 0] for table in parts])
        blocks.append((tags, Cells(shape, np.concatenate([table[:, -size:] for table in parts]))))
    return blocks


@functools.cache
def _kind(number: int) -> tuple[str, int]:
    """The shape of one of Gmsh's kinds of element, and the number of its nodes."""
    from meshio.gmsh import gmsh_to_meshio_type

    name = gmsh_to_meshio_type[number]
    shape = shape_called(name)
    return shape, int(name.removeprefix(shape) or _LINEAR[shape])


def _header(body: bytes) -> tuple[list[str], list[str], list[str], bytes]:
    """The tags of a step, which are texts, reals and integers; and what follows them."""
    stream = io.BytesIO(body)
    texts, reals, integers = (
        [stream.readline().decode(errors="replace").strip() for _ in range(min(int(stream.readline()), len(body)))]
        for _ in range(3)
    )
    return texts or ["u"], reals or ["0"], integers, stream.read()


def _step(body: bytes, kind: str, is_binary: bool) -> _Step:
    texts, reals, integers, rest = _header(body)
    number, components, count = map(int, integers[:3])
    tags, values = _Numbers(rest, is_binary).rows(count, (_INT, 1), (_REAL, components))
    return _Step(texts[0].replace('"', ""), number, float(reals[0]), kind == "ElementData", tags.ravel(), values)
