"""Whatever meshio reads: a file for each frame, such as Gmsh's, or an XDMF time series."""

import contextlib
import copy
import functools
import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from data_tools.importers.file import File, require_extra
from data_tools.importers.formats.meshes.frames import Cells, MeshFrame, recording_of
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Recording

NAME = "meshio's formats"
_SIGNATURES = {
    "vtk": rb"# vtk DataFile",
    "vtu": rb"(<\?xml[^>]*>)?\s*(<!--.*?-->\s*)*<VTKFile[^>]*UnstructuredGrid",
    "xdmf": rb"(<[?!][^>]*>\s*)*<Xdmf",
    "gmsh": rb"\$MeshFormat",
    "su2": rb"(%[^\n]*\n\s*)*NDIME\s*=",
    "ply": rb"ply\r?\n",
    "tecplot": rb"(?i:TITLE|VARIABLES)\s*=",
}


def recognises(file: File) -> bool:
    """Whether meshio has a reader for the file."""
    return bool(_formats(file))


def _formats(file: File) -> list[str]:
    """meshio's names for the file's format: by its content, or by its suffix for formats with no signature."""
    if signed := [name for name, signature in _SIGNATURES.items() if re.match(signature, file.head[:4096], re.DOTALL)]:
        return signed
    import meshio

    by_suffix = meshio.extension_to_filetypes.get(file.path.suffix.lower(), ())
    return [name for name in by_suffix if name not in (*_SIGNATURES, "svg")]


def read(file: File, options: ImportOptions) -> list[Recording]:
    """One recording; or for a time series, one of each collection of frames."""
    path = file.path
    kinds = tuple(_formats(file))
    if kinds == ("xdmf",) and (b"Temporal" in file.head or b"TimeSeries" in file.head):
        return _series(path, options)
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
    cell_data = {name: np.concatenate(parts) for name, parts in on_cells.items()}
    return MeshFrame(time, on_points, cell_data, points, [Cells(block.type, block.data) for block in blocks])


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
    times = (float(np.ravel(mesh.field_data[name])[0]) for name in ("TimeValue", "TIME") if name in mesh.field_data)
    return _frame(next(times, None), mesh.points, mesh.cells, mesh.point_data, mesh.cell_data)


def _series(path: Path, options: ImportOptions) -> list[Recording]:
    """A recording for each collection of an XDMF time series that lies on the main mesh.

    FEniCS writes a collection for each function, and meshio's reader by itself takes only the last.
    """
    from meshio.xdmf import TimeSeriesReader

    whole = TimeSeriesReader(path)
    points, cells = whole.read_points_cells()

    def recording_of_collection(grids: list[Any]) -> Recording:
        reader = copy.copy(whole)
        reader.collection = grids

        @functools.lru_cache(maxsize=1)
        def frame_at(index: int) -> MeshFrame:
            time, on_points, on_cells = reader.read_data(index)
            return _frame(time, points, cells, on_points, on_cells)

        recording = recording_of(path, len(grids), frame_at, options)
        recording.times = np.array([float(grid.find("Time").get("Value")) for grid in grids])
        return recording

    collections = [list(grid) for grid in whole.domain if grid.get("CollectionType") == "Temporal"]
    recordings = list(map(recording_of_collection, collections))
    # A function on the cells has other points than one on the nodes, and a dataset has one set of points.
    asked = [one for one in recordings if any(options.names(field.parts[0].array.name) for field in one.fields)]
    main = (asked or [one for one in recordings if not one.notes] or recordings)[0]
    for other in (other for other in recordings if other.mesh != main.mesh):
        name = other.fields[0].parts[0].array.name
        main.notes.append(f"{name} is on other points than the rest, and is left out (--fields {name}).")
    return [one for one in recordings if one.mesh == main.mesh]
