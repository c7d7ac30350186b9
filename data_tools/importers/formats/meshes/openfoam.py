"""An OpenFOAM case, whole or decomposed, through VTK's reader."""

import functools
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.file import File, is_openfoam_case, require_extra
from data_tools.importers.formats.meshes.frames import recording_of
from data_tools.importers.formats.meshes.mesh_frame import MeshFrame
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Recording

NAME = "OpenFOAM"
_WITH_UNITS = re.compile(r"(.*?)(?: \[(.*)\])?")


def recognises(file: File) -> bool:
    """Whether this is the folder of a case, or a .foam file in it."""
    return is_openfoam_case(_case(file))


def _case(file: File) -> Path:
    return file.path.parent if file.path.suffix in (".foam", ".OpenFOAM") else file.path


def read(file: File, options: ImportOptions) -> list[Recording]:
    """One recording of the fields in the cells, at every time that was written."""
    case = _case(file).resolve()
    # A case that ran in parallel keeps its later times only in the processors' folders, until it is reconstructed.
    folder = max((case, case / "processor0"), key=lambda one: len(_time_folders(one)))
    if not (folder / "constant/polyMesh").is_dir():
        found = f"{file.path} has OpenFOAM's fields, but not their mesh, constant/polyMesh."
        raise OpmixError(f"{found} Copy the whole case, or run foamToVTK in it and import the folder VTK.")
    require_extra(file.path, "vtkmodules", "vtk")
    from data_tools.importers.formats.meshes.vtk_objects import errors_raised, frame_of

    with errors_raised():
        reader = _reader(case, is_decomposed=folder != case)
    times = [reader.GetTimeValues().GetValue(at) for at in range(reader.GetTimeValues().GetNumberOfTuples())]
    units = {}

    @functools.lru_cache(maxsize=1)
    def frame_at(index: int) -> MeshFrame:
        with errors_raised():
            reader.UpdateTimeStep(times[index])
        frame = frame_of([reader.GetOutput()])
        names = {title: found for title in frame.cell_data if (found := _WITH_UNITS.fullmatch(title))}
        units.update({found[1]: found[2] for found in names.values() if found[2] and found[2] != "-"})
        cell_data = {names[title][1]: frame.cell_data[title] for title in names}
        return replace(frame, point_data={}, cell_data=cell_data, constants={}, components={})

    last = frame_at(len(times) - 1).cell_data.keys()
    recording = recording_of(file.path, len(times), frame_at, options, prefers_grid=True)
    recording.fields = [replace(field, units=units.get(field.array_name, "")) for field in recording.fields]
    recording.times = np.array(times)
    recording.time_units = "seconds"
    written = {path.name.removesuffix(".gz") for path in _time_folders(folder)[-1].iterdir() if path.is_file()}
    if others := sorted(written - last):
        recording.notes.append(f"Not on the cells, and left out: {', '.join(others)}.")
    return [recording]


def _time_folders(case: Path) -> list[Path]:
    folders = [path for path in case.glob("[0-9]*") if re.fullmatch(r"\d+(\.\d+)?(e[-+]?\d+)?", path.name)]
    return sorted(folders, key=lambda path: float(path.name))


def _reader(case: Path, is_decomposed: bool) -> Any:
    from vtkmodules.vtkIOParallel import vtkPOpenFOAMReader

    reader = vtkPOpenFOAMReader()
    reader.SetCaseType(reader.DECOMPOSED_CASE if is_decomposed else reader.RECONSTRUCTED_CASE)
    reader.SetFileName(str(case / "case.foam"))  # only its folder is used
    reader.CreateCellToPointOff()
    reader.AddDimensionsToArrayNamesOn()
    reader.UpdateInformation()
    reader.EnableAllCellArrays()
    return reader
