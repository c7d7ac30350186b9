"""Whatever meshio reads: a file for each frame, an XDMF time series, or the steps of a MED file."""

import contextlib
import copy
import functools
import io
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from data_tools.errors import OpmixError
from data_tools.geometry.simplices import Cells
from data_tools.importers.file import File, require_extra
from data_tools.importers.formats.meshes.frames import recording_of, with_static
from data_tools.importers.formats.meshes.mesh_frame import MeshFrame
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Recording

NAME = "meshio's formats"
_SIGNATURES = {
    "vtk": rb"# vtk DataFile",
    "vtu": rb"(<\?xml[^>]*>)?\s*(<!--.*?-->\s*)*<VTKFile[^>]*UnstructuredGrid",
    "xdmf": rb"(<[?!][^>]*>\s*)*<Xdmf",
    "su2": rb"(%[^\n]*\n\s*)*NDIME\s*=",
    "ply": rb"ply\r?\n",
}
_NOT_READ = ("svg", "exodus", "gmsh", "tecplot")  # meshio takes only one time of the last three
_BEYOND_MESHIO = re.compile(rb"""Type\s*=\s*["'](Spatial|[23]D(?:CoRect|Rect|S)Mesh)""", re.IGNORECASE)
_TIMES = ("TimeValue", "TIME")
_MED_LABEL = 16  # characters
_MED_TAGS = ("point_tags", "cell_tags")


def recognises(file: File) -> bool:
    """Whether meshio has a reader for the file."""
    return bool(_formats(file))


def _formats(file: File) -> list[str]:
    """meshio's names for the file's format: by its content, or by its suffix for formats with no signature."""
    if signed := [name for name, signature in _SIGNATURES.items() if re.match(signature, file.head[:4096], re.DOTALL)]:
        return signed
    import meshio

    by_suffix = meshio.extension_to_filetypes.get(file.path.suffix.lower(), ())
    return [name for name in by_suffix if name not in (*_SIGNATURES, *_NOT_READ)]


def read(file: File, options: ImportOptions) -> list[Recording]:
    """One recording; or for a time series, one of each collection of frames."""
    path = file.path
    kinds = tuple(_formats(file))
    if kinds == ("xdmf",):
        content = path.read_bytes()
        if found := _BEYOND_MESHIO.search(content):
            problem = (
                f"{path} has a grid of the kind {found[1].decode()}, and opmix reads only single unstructured ones."
            )
            raise OpmixError(f"{problem} Name its HDF5 files in its place, or save it from ParaView as .pvd.")
        if b"Temporal" in content:
            return _series(path, options)
    if kinds == ("med",):
        return [_med_recording(path, options)]
    frame_at = functools.partial(_single, path, path.stat().st_mtime_ns, kinds)
    try:
        time = frame_at(0).time
    except Exception:
        if kinds[0] in ("vtk", "vtu"):  # of which meshio knows only some versions
            require_extra(path, "vtkmodules", "vtk")
        raise
    recording = recording_of(path, 1, frame_at, options)
    recording.times = None if time is None else np.array([time])
    return [recording]


def _frame(time: float | None, points: np.ndarray, blocks: list[Any], on_points: Any, on_cells: Any) -> MeshFrame:
    cells = [Cells(shape_called(block.type), _points_of(block)) for block in blocks]
    cell_data = {}
    for name, parts in on_cells.items():  # None stands for a block on which MED has no such field
        example = next(part for part in parts if part is not None)
        gaps = (np.full((len(block.points), *np.shape(example)[1:]), np.nan) for block in cells)
        cell_data[name] = np.concatenate([gap if part is None else part for part, gap in zip(parts, gaps, strict=True)])
    return MeshFrame(time, on_points, cell_data, points, cells)


def shape_called(kind: str) -> str:
    """The shape of meshio's kind of cell, such as triangle6 or VTK_LAGRANGE_QUADRILATERAL."""
    shape = kind.lower().removeprefix("vtk_lagrange_").rstrip("0123456789")
    return {"curve": "line", "quadrilateral": "quad", "tetrahedron": "tetra"}.get(shape, shape)


def _points_of(block: Any) -> np.ndarray:
    """The points of each of a block's cells. meshio gives a polyhedron as a list of its faces."""
    is_polyhedron = block.type.startswith("polyhedron")
    return np.array([np.unique(np.concatenate(faces)) for faces in block.data]) if is_polyhedron else block.data


@functools.lru_cache(maxsize=2)
def _single(path: Path, modified: int, kinds: tuple[str, ...], index: int) -> MeshFrame:
    """The one frame of a file, by the first of meshio's readers that takes it. `modified` only keys the cache."""
    import meshio

    # meshio.read prints its errors, and ends the process.
    readers = [meshio._helpers.reader_map[kind] for kind in kinds]
    with contextlib.redirect_stderr(io.StringIO()):
        for reader in readers[:-1]:
            with contextlib.suppress(meshio.ReadError):
                mesh = reader(str(path))
                break
        else:
            mesh = readers[-1](str(path))
    clock = next((name for name in _TIMES if name in mesh.field_data), None)
    time = float(np.ravel(mesh.field_data.pop(clock))[0]) if clock else None
    frame = _frame(time, mesh.points, mesh.cells, mesh.point_data, mesh.cell_data)
    is_vtk = kinds[0] in ("vtk", "vtu")  # other formats keep the names of their groups there
    return replace(frame, constants={name: np.asarray(row) for name, row in mesh.field_data.items() if is_vtk})


def _med_recording(path: Path, options: ImportOptions) -> Recording:
    """A recording of the steps of a MED file. meshio gives each step of a field as an array, and rounds its time."""
    import h5py

    whole = _single(path, path.stat().st_mtime_ns, ("med",), 0)
    steps: dict[tuple[float, str], dict[str, str]] = {}  # by time and number: each field, and meshio's name for it
    static = {}
    components = {}
    with h5py.File(path, "r", locking=False) as file:
        for name, field in file.get("CHA", {}).items():
            labels = field.attrs.get("NOM", b"").decode()
            components[name] = [labels[at : at + _MED_LABEL].strip() for at in range(0, len(labels), _MED_LABEL)]
            if len(field) == 1:
                static[name] = name
                continue
            for number, key in enumerate(sorted(field)):
                time = field[key].attrs["PDT"]
                steps.setdefault((float(time), key), {})[name] = f"{name}[{number}] - {time:g}"
    keys = sorted(steps)

    def frame_at(index: int) -> MeshFrame:
        names = static | (steps[keys[index]] if keys else {})
        on_points, on_cells = (
            {name: data[own] for name, own in names.items() if own in data}
            | {n: data[n] for n in _MED_TAGS if n in data}
            for data in (whole.point_data, whole.cell_data)
        )
        return replace(whole, point_data=on_points, cell_data=on_cells, components=components)

    recording = recording_of(path, max(len(keys), 1), frame_at, options)
    if len({time for time, _ in keys}) > 1:
        recording.times = np.array([time for time, _ in keys])
    return with_static(recording, static) if keys else recording


def _series(path: Path, options: ImportOptions) -> list[Recording]:
    """A recording for each collection of an XDMF time series that lies on the main mesh.

    FEniCS writes a collection for each function, and meshio's reader by itself takes only the last. It also takes the
    first frame's mesh for all.
    """
    from meshio.xdmf import TimeSeriesReader

    whole = TimeSeriesReader(path)

    @functools.lru_cache(maxsize=2)
    def mesh_in(geometry: Any, topology: Any) -> tuple[np.ndarray, list[Any]]:
        reader = copy.copy(whole)
        reader.mesh_grid = [geometry, topology]
        return reader.read_points_cells()

    def recording_of_collection(grids: list[Any]) -> Recording:
        reader = copy.copy(whole)
        reader.collection = grids

        @functools.lru_cache(maxsize=1)
        def frame_at(index: int) -> MeshFrame:
            holders = (grids[index], grids[0], whole.mesh_grid)  # a frame may only refer to the mesh of another
            points, reader.cells = mesh_in(*(_first_in(holders, tag) for tag in ("Geometry", "Topology")))
            time, on_points, on_cells = reader.read_data(index)
            return _frame(time, points, reader.cells, on_points, on_cells)

        recording = recording_of(path, len(grids), frame_at, options)
        recording.times = np.array([float(grid.find("Time").get("Value")) for grid in grids])
        return recording

    collections = [list(grid) for grid in whole.domain if grid.get("CollectionType") == "Temporal"]
    recordings = list(map(recording_of_collection, collections))
    # A function on the cells has other points than one on the nodes, and a dataset has one set of points.
    asked = [one for one in recordings if any(options.names(field.array_name) for field in one.fields)]
    pairs = zip(recordings, collections, strict=True)
    on_nodes = [one for one, grids in pairs if grids[0].find("Attribute[@Center='Node']") is not None]
    main = (asked or on_nodes or recordings)[0]
    for other in (other for other in recordings if other.mesh != main.mesh):
        for name in dict.fromkeys(field.array_name for field in other.fields):
            main.notes.append(f"{name} is on other points than the rest, and is left out (--fields {name}).")
    still = (grid for grid in whole.domain if grid.get("CollectionType") != "Temporal")
    if names := [attribute.get("Name") for grid in still for attribute in grid.iter("Attribute")]:
        main.notes.append(f"Outside the time series, and left out: {', '.join(names)}.")
    return [one for one in recordings if one.mesh == main.mesh]


def _first_in(grids: Sequence[Any], tag: str) -> Any:
    return next(element for grid in grids for element in grid.findall(tag))
