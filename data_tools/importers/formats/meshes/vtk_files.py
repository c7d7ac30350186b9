"""VTK's formats, read by VTK: XML files, serial or parallel, legacy files, VTKHDF, and .pvd or .series lists."""

import functools
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.file import File, is_vtk_series, reading, require_extra
from data_tools.importers.formats.meshes.frames import recording_of
from data_tools.importers.formats.meshes.mesh_frame import MeshFrame, is_mark
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Recording, group_by

NAME = "VTK"
_XML = re.compile(rb"<VTKFile[^>]*\stype\s*=\s*[\"'](\w+)")
_LEGACY = re.compile(rb"# vtk DataFile Version (\d).*?DATASET\s+(\w+)", re.DOTALL | re.IGNORECASE)
_HEADING = re.compile(rb"\s*(?!(nan|inf)\b)[a-z_]", re.IGNORECASE)
_TABLE_OF_COLOURS = re.compile(rb"LOOKUP_TABLE\s+\S+\s+\d")
_HDF = "VTKHDF"
_TIME_VALUES = re.compile(rb'<\w+ [^<>]*\bTimeValues="([^"]*)')
_PARALLEL_GRID = re.compile("P(Image|Rectilinear|Structured)")
_UNSTRUCTURED = ("UnstructuredGrid", "UNSTRUCTURED_GRID")


def _kind(file: File) -> str:
    """The type of data that the file declares; empty if it is not VTK's."""
    if file.head.startswith(b"\x89HDF"):
        return _HDF if _HDF in file.archive.attrs else ""
    if is_vtk_series(file):
        return "Collection"
    found = _LEGACY.match(file.head[:4096]) or (file.head.lstrip()[:1] == b"<" and _XML.search(file.head[:4096]))
    return found.groups()[-1].decode() if found else ""


def recognises(file: File) -> bool:
    """Whether the file is VTK's, and is not left to meshio.

    meshio reads a single unstructured grid where VTK is not installed. It also reads the structured grids of legacy
    files before version 5, as meshes, which --geometry plane turns into grids.
    """
    legacy = _LEGACY.match(file.head[:4096])
    if legacy and legacy[1] < b"5" and _kind(file) not in (*_UNSTRUCTURED, "POLYDATA"):
        return False
    return bool(_kind(file)) and (_kind(file) not in _UNSTRUCTURED or find_spec("vtkmodules") is not None)


def read(file: File, options: ImportOptions) -> list[Recording]:
    """One recording: of all the frames that the file holds, or that it lists."""
    path = file.path
    require_extra(path, "vtkmodules", "vtk")
    if _kind(file) == _HDF or _TIME_VALUES.search(file.head):
        return [_recording_of_steps(file, options)]
    times, files = _listed(file) if _kind(file) == "Collection" else ([], [(path,)])

    def frame_at(index: int) -> MeshFrame:
        return _frame(tuple((piece, piece.stat().st_mtime_ns) for piece in files[index]))

    is_structured = re.search("^P?Structured|^STRUCTURED", _kind(File(files[0][0]))) is not None
    recording = recording_of(path, len(files), frame_at, options, prefers_grid=is_structured)
    if times:
        recording.times = np.array(times)
    elif (time := frame_at(0).time) is not None:
        recording.times = np.array([time])
    return [recording]


def _recording_of_steps(file: File, options: ImportOptions) -> Recording:
    """A recording of all the steps in one file: VTKHDF, or XML with TimeValues."""
    from data_tools.importers.formats.meshes.vtk_objects import errors_raised

    with errors_raised():
        reader = _stepping_reader(file.path, _kind(file))
    times = reader.GetOutputInformation(0).Get(reader.GetExecutive().TIME_STEPS()) or ()
    if listed := _TIME_VALUES.search(file.head):  # VTK's reader only counts them
        times = tuple(map(float, listed[1].split()))
    frame_at = functools.partial(_step, file.path, file.path.stat().st_mtime_ns, _kind(file))
    recording = recording_of(file.path, max(len(times), 1), frame_at, options, _kind(file) == "StructuredGrid")
    times = times or [time for time in [frame_at(0).time] if time is not None]
    recording.times = np.array(times) if times else None
    return recording


def _stepping_reader(path: Path, kind: str) -> Any:
    from vtkmodules import vtkIOHDF, vtkIOXML

    reader = vtkIOHDF.vtkHDFReader() if kind == _HDF else getattr(vtkIOXML, f"vtkXML{kind}Reader")()
    reader.SetFileName(str(path))
    reader.UpdateInformation()
    return reader


@functools.lru_cache(maxsize=2)
def _step(path: Path, modified: int, kind: str, index: int) -> MeshFrame:
    """One step of a file, which is not kept open. `modified` only keys the cache."""
    from data_tools.importers.formats.meshes.vtk_objects import at_step, errors_raised, frame_of

    with errors_raised():
        reader = _stepping_reader(path, kind)
        if kind == _HDF:
            reader.SetStep(index)
        reader.Update()
        return frame_of([reader.GetOutputDataObject(0) if kind == _HDF else at_step(reader, index)])


def _listed(file: File) -> tuple[list[float], list[tuple[Path, ...]]]:
    """The times that a .pvd or .series file lists, and the files of each."""
    path = file.path
    if is_vtk_series(file):
        pairs = [(entry.get("time"), entry["name"]) for entry in json.loads(file.text())["files"]]
    else:
        pairs = [(entry.get("timestep"), entry.attrib["file"]) for entry in ElementTree.parse(path).iter("DataSet")]
    entries = group_by(pairs, lambda pair: float(pair[0] or 0))
    files = [tuple(path.parent / name for _, name in same_time) for same_time in entries.values()]
    if not files:
        raise OpmixError(f"{path} lists no files.")
    if lacking := [piece for pieces in files for piece in pieces if not piece.is_file()]:
        raise OpmixError(f"{path} lists {lacking[0]}, which is not there. Copy it too, or delete its line.")
    return list(entries), files


@functools.lru_cache(maxsize=2)
def _frame(files: Sequence[tuple[Path, int]]) -> MeshFrame:
    """The frame in some files of one time, each with the time at which it was changed."""
    from data_tools.importers.formats.meshes.vtk_objects import frame_of

    objects = [_data_object(path) for path, _ in files]
    frames = [
        frame_of([data], are_parts=_kind(File(path)).startswith("PUn"))
        for data, (path, _) in zip(objects, files, strict=True)
    ]
    first = frames[0]
    if not all(all(map(np.array_equal, (one.points, *one.axes), (first.points, *first.axes))) for one in frames):
        return frame_of(objects)
    # FEniCS writes a file for each function.
    point_data = {name: values for frame in frames for name, values in frame.point_data.items()}
    cell_data = {name: values for frame in frames for name, values in frame.cell_data.items()}
    components = {name: labels for frame in frames for name, labels in frame.components.items()}
    return replace(first, point_data=point_data, cell_data=cell_data, components=components)


def _data_object(path: Path) -> Any:
    from vtkmodules.vtkIOLegacy import vtkDataSetReader
    from vtkmodules.vtkIOXML import vtkXMLGenericDataObjectReader

    from data_tools.importers.formats.meshes.vtk_objects import errors_raised, take_owners_values

    file = File(path)
    if legacy_header := _LEGACY.match(file.head[:4096]):
        reader = vtkDataSetReader()
        for kind in (
            "Scalars",
            "Vectors",
            "Normals",
            "Tensors",
            "TCoords",
            "ColorScalars",
            "Fields",
        ):  # or only the first of each is read
            getattr(reader, f"ReadAll{kind}On")()
    elif _kind(file) == _HDF:
        reader = _stepping_reader(path, _HDF)
    else:
        reader = vtkXMLGenericDataObjectReader()
    with reading(path), errors_raised():
        reader.SetFileName(str(path))
        reader.Update()
    data = reader.GetOutputDataObject(0)
    if legacy_header and legacy_header[0].split(b"\n")[2].strip().upper() == b"ASCII":
        _require_last_array_whole(path, data)
    if _PARALLEL_GRID.match(_kind(file)):
        index = ElementTree.parse(path)
        if any(is_mark(array.get("Name", "")) for array in index.iter("PDataArray")):
            sources = [path.parent / piece.attrib["Source"] for piece in index.iter("Piece") if piece.get("Source")]
            take_owners_values(data, list(map(_data_object, sources)))
    return data


def _require_last_array_whole(path: Path, data: Any) -> None:
    """Refuse a legacy file of text that ends early. VTK says nothing, and gives whatever was in memory for the rest."""
    count = 0
    for line in reversed(path.read_bytes().splitlines()):
        if _HEADING.match(line):
            break
        count += len(line.split())
    groups = (data.GetPointData(), data.GetCellData(), data.GetFieldData())
    sizes = {
        group.GetAbstractArray(at).GetNumberOfValues() for group in groups for at in range(group.GetNumberOfArrays())
    }
    if sizes and count and count not in sizes and not _TABLE_OF_COLOURS.match(line):
        raise OpmixError(f"{path} is cut short: its last array ends after {count} values.")
