"""Recognise each file by its content, and read it with the module that knows it."""

import copy
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from data_tools.errors import OpmixError
from data_tools.importers.calibration import calibrated
from data_tools.importers.containers.archive import abridged
from data_tools.importers.file import File, reading
from data_tools.importers.formats import grib, named_axes, odim, plain_arrays, py_pde, tiff
from data_tools.importers.formats.cf import is_member, meaning_of
from data_tools.importers.formats.meshes import (
    anemoi,
    comsol,
    exodus,
    gmsh_files,
    meshgraphnets,
    meshio_files,
    openfoam,
    tecplot,
    ugrid,
    vtk_files,
)
from data_tools.importers.formats.piv import piv_files
from data_tools.importers.formats.staggered import model_output
from data_tools.importers.formats.tables import csv_files, parquet
from data_tools.importers.layouts import fno, neuraloperator, pdearena, pdebench, well
from data_tools.importers.options import FIELD, ImportOptions
from data_tools.importers.recording import Recording
from data_tools.importers.scattered import notes_on
from data_tools.importers.statistics_files import statistics_among
from data_tools.importers.unwritten import without_unwritten
from data_tools.notices import Notices

# The first that recognises a file reads it. With --axes, the user has said what the known layouts would.
_LAYOUTS = (well, pdebench, pdearena, fno, neuraloperator)
_FORMATS = (
    openfoam,
    vtk_files,
    grib,
    parquet,
    tiff,
    comsol,
    meshgraphnets,
    gmsh_files,
    piv_files,
    tecplot,
    exodus,
    ugrid,
    anemoi,
    meshio_files,
    py_pde,
    odim,
    model_output,
    named_axes,
    plain_arrays,
    csv_files,
)
_KNOWN = (
    "HDF5, NetCDF, Zarr, GRIB, ODIM_H5, MATLAB, .npy, .npz, .pt, TIFF, CSV, Parquet, PIV vectors as text, VTK's and "
    "meshio's formats, Exodus II, OpenFOAM cases, COMSOL tables and MeshGraphNets records, or an archive of those. "
    "Convert it to one of them; or load it in Python, and call opmix.import_dataset or opmix.write_dataset"
)
_MOST_NAMED = 12


def _unused_texts(file: File, recordings: Sequence[Recording]) -> list[str]:
    """The arrays of a file that hold no numbers, less those that name its fields, its members or its times."""
    archive = file.archive
    clocks = {one.labels.clock for one in recordings if one.labels}
    components = [name for name, labels in archive.labels.items() if meaning_of(archive, name, len(labels)) == FIELD]
    return [
        name for name in archive.not_numbers if name not in components and name not in clocks and not is_member(name)
    ]


def _recognised_by(reader: ModuleType, files: Sequence[File]) -> list[File]:
    recognised = []
    for file in files:
        with reading(file.path):
            recognised += [file] if reader.recognises(file) else []
    return recognised


def _read(reader: ModuleType, file: File, options: ImportOptions, notes: Notices) -> list[Recording]:
    """Read one file. In a general format, its own words say how its values are coded, and which were written."""
    if reader not in (named_axes, plain_arrays):
        return list(reader.read(file, options))
    if absent := file.archive.absent:
        notes.note(f"Listed in {file.path.name} but not there, and left out: {abridged(absent, _MOST_NAMED)}.")
    decoded = copy.copy(file)
    decoded.archive, texts = calibrated(file.archive, options)
    for text in texts:
        notes.note(text)
    return [without_unwritten(one, file.archive.root, options) for one in reader.read(decoded, options)]


def read_files(
    files: Sequence[File], source: Path, options: ImportOptions, notes: Notices
) -> tuple[str, list[Recording]]:
    """Read the files, and return the names of their formats and all their recordings. `source` names them in errors."""
    readers = _FORMATS if options.axes else (*_LAYOUTS, *_FORMATS)
    recordings: list[Recording] = []
    formats = []
    unknown = []
    seen = set()
    statistics = statistics_among(files, options)
    rest = (file for file in files if file not in statistics)
    if statistics and any(_recognised_by(reader, [file]) for file in rest for reader in readers):
        notes.note(f"Statistics, and left out: {abridged([file.path.name for file in statistics], _MOST_NAMED)}.")
        files = [file for file in files if file not in statistics]
    for file in files:
        with reading(file.path):
            reader = next((reader for reader in readers if reader.recognises(file)), None)
            if reader is None or (reader is plain_arrays and not (file.is_named or file.archive.arrays)):
                unknown.append(file)
                continue
            if reader not in (grib, odim):
                own = _read(reader, file, options, notes)
            else:  # what one such file holds depends on the others
                own = [] if reader in seen else reader.read_together(_recognised_by(reader, files), options)
            seen.add(reader)
            recordings += own
            in_container = reader is not meshio_files and file.archive.kind
        if in_container and (others := _unused_texts(file, own)):
            notes.note(f"Not numbers, and left out: {abridged(others, _MOST_NAMED)}.")
        formats.append(f"{reader.NAME} ({file.archive.kind})" if in_container else reader.NAME)
    texts = (File(one.path, True, one.bundles) for one in unknown if one.path.suffix.lower() in (".txt", ".dat"))
    # Beside other data, such tables are more likely logs.
    if not recordings and (tables := {file.path: file for file in texts if csv_files.recognises(file)}):
        return read_files([tables.get(file.path, file) for file in files], source, options, notes)
    for file in unknown:
        if (file.is_named and not (recordings and file.path.suffix in (".json", ".yaml"))) or not file.head:
            cause = f"is in none of the formats that opmix reads: {_KNOWN}" if file.head else "is empty"
            raise OpmixError(f"{file.path} {cause}.")
    if not recordings:
        raise OpmixError(f"{source} holds no file in the formats that opmix reads: {_KNOWN}.")
    if unknown:
        notes.note(f"Not data, and left out: {abridged([file.path.name for file in unknown], _MOST_NAMED)}.")
    for recording in recordings:
        recording.check()
        for text in (*recording.notes, *(notes_on(recording.mesh) if recording.mesh else ())):
            notes.note(text)
    return ", ".join(dict.fromkeys(formats)), recordings
