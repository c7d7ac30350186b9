"""Read the output of a circulation model: its archive is made a plain one, which is then read by its named axes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import Archive
from data_tools.importers.file import File
from data_tools.importers.formats.cf import GEOGRAPHIC, coordinate, meaning_of
from data_tools.importers.formats.named_axes import recordings_of
from data_tools.importers.formats.regrouping import groups_apart
from data_tools.importers.formats.staggered.cells import Cells
from data_tools.importers.formats.staggered.hidden_points import hints_of_ghosts, marked_ghosts, without_ghosts
from data_tools.importers.formats.staggered.places import CENTRE, Place, dimensions_of, gridded, is_mask, places_in
from data_tools.importers.formats.staggered.positions import (
    Coordinates,
    curvilinear_grids,
    is_position,
    straight_axes,
    unit_vectors,
    y_and_x,
)
from data_tools.importers.formats.staggered.wrf import with_wrf_times
from data_tools.importers.options import FIELD, ImportOptions
from data_tools.importers.recording import Recording, main_array_name

NAME = "a model's grid"
_AXES = ("x", "y", "z", *GEOGRAPHIC)
_LAYERS = re.compile(r".*(soil|snow|layer|level|_cat|bed|tracer).*", re.IGNORECASE)
_MITGCM_HEADER = re.compile(rb"\bnDims\s*=\s*\[.*\bdimList\s*=.*\bdataprec\s*=", re.DOTALL)
_MOVED = 0.1  # of the distance between the points that are compared


def recognises(file: File) -> bool:
    """Whether the file has a staggered or a curvilinear grid, or marks ghost points."""
    archive = file.archive
    if not archive.kind:
        return _is_raw_mitgcm(file)
    has_ghosts = marked_ghosts(archive, {}) or hints_of_ghosts(archive)
    return bool(has_ghosts or places_in(file.path, archive) or curvilinear_grids(archive))


def _is_raw_mitgcm(file: File) -> bool:
    """Whether it is a part of MITgcm's binary output. Beside its NetCDF files, such parts are passed over."""
    header = file.path.with_suffix(".meta")
    is_part = file.path.suffix in (".meta", ".data") and header.is_file() and _MITGCM_HEADER.search(File(header).head)
    return bool(is_part) and (file.is_named or not any(header.parent.rglob("*.nc")))


def read(file: File, options: ImportOptions) -> list[Recording]:
    """The file's recordings, in each of which all the arrays lie on the same points."""
    if not file.archive.kind:
        found = f"{file.path} is MITgcm's raw output, which does not say where on its staggered grid the values lie."
        remedy = "Open the run with xmitgcm.open_mdsdataset, and give that to opmix.import_dataset."
        raise OpmixError(f"{found} {remedy}")
    file.archive = with_wrf_times(file.archive)  # in place, so that no note calls their text left out
    return [one for archive in groups_apart(file.archive) for one in _recordings(file.path, archive, options)]


def _recordings(path: Path, archive: Archive, options: ImportOptions) -> list[Recording]:
    places = places_in(path, archive)
    ghosts = marked_ghosts(archive, places)
    cells = Cells(without_ghosts(archive, ghosts), places, options)
    archive = cells.centred()
    straight = _straight_axes(archive, cells, options)
    meanings = _meanings(archive, places) | {dimension: found.meaning for dimension, found in straight.items()}
    archive = replace(archive, meanings=meanings)
    recordings = recordings_of(path, archive, _with_main_array(path, archive, cells, options))
    _require_asked_arrays(recordings, archive, places, options)
    recordings[0].notes += cells.notes + _ghost_notes(archive, ghosts)
    spare = _describing_arrays(archive, cells)
    for recording in recordings:
        axes = _axes_of(recording)
        for dimension in axes.keys() & cells.seams.keys():
            axis, seam = axes[dimension], cells.seams[dimension]
            seam.name = axis
            recording.boundaries |= {axis: "periodic"} if seam.is_stated else {}
            recording.faces |= {axis: side} if (side := places[dimension].side) else {}
        _add_positions(recording, archive, axes, straight)
        recording.fields = [replace(f, role="spare") if f.array_name in spare else f for f in recording.fields]
    return recordings


def _describing_arrays(archive: Archive, cells: Cells) -> set[str]:
    """The arrays that are no fields unless they are asked for. In a file that only holds the grid, that is all."""
    describing = {name for name, array in archive.arrays.items() if is_mask(name) or is_position(name, array)}
    return set(archive.arrays) if cells.is_only_a_grid else describing if cells.data else set()


def _axes_of(recording: Recording) -> dict[str, str]:
    """The axis of space that each of the file's dimensions has become."""
    assert recording.labels
    return {recording.labels.dimensions[axis]: axis for axis in recording.space}


def _meanings(archive: Archive, places: Mapping[str, Place]) -> dict[str, str]:
    """What the dimensions mean, where CF's conventions do not say it."""
    sizes = dimensions_of(gridded(archive))
    usual = {name: meaning_of(archive, name, size) for name, size in sizes.items()}
    meanings = {name: FIELD for name in sizes if places and _LAYERS.fullmatch(name) and name not in places}
    meanings |= {name: place.axis for name, place in places.items() if place.axis in _AXES}
    for grid in curvilinear_grids(archive):
        if not any(usual[name] or name in meanings for name in grid.dimensions):
            meanings |= dict(zip(y_and_x(archive, grid), "yx", strict=True))
    return {name: meaning for name, meaning in meanings.items() if not usual.get(name)}


def _straight_axes(archive: Archive, cells: Cells, options: ImportOptions) -> dict[str, Coordinates]:
    """The coordinates that the file gives to horizontal dimensions of which neither CF nor --axes says anything."""
    y, x = cells.dimensions.get("y"), cells.dimensions.get("x")
    sizes = dimensions_of(archive.arrays)
    if y not in sizes or x not in sizes or options.axes:
        return {}
    if any(coordinate(archive, name) or meaning_of(archive, name, sizes[name]) for name in (y, x)):
        return {}
    return straight_axes(archive, y, x, sizes)


def _with_main_array(path: Path, archive: Archive, cells: Cells, options: ImportOptions) -> ImportOptions:
    """The options with a field that has times as the main array, where a larger static one would be taken."""
    arrays = gridded(archive)
    timed = {name: arrays[name] for name in cells.timed}
    if options.fields or not timed or main_array_name(path, archive, arrays, options) in timed:
        return options
    main = main_array_name(path, archive, timed, options)
    return replace(options, fields={main: main})


def _require_asked_arrays(
    recordings: Sequence[Recording], archive: Archive, places: Mapping[str, Place], options: ImportOptions
) -> None:
    """Refuse an array that an option names, and that could not be put on the points of the others."""
    taken = {field.array_name for recording in recordings for field in recording.fields}
    recording = recordings[0]
    for name in (*(options.fields or {}).values(), *(options.inputs or {}).values()):
        if name in gridded(archive) and name not in taken:
            own = dimensions_of({name: archive.arrays[name]})
            others = {dimension: recording.space[axis] for dimension, axis in _axes_of(recording).items()}
            is_staggered = any(places[d].side != CENTRE for d in own.keys() ^ others.keys() if d in places)
            cause = "staggered points that are not the faces of the same cells" if is_staggered else "other axes"
            found = f"{recording.path}: {name} {own} and the other fields {others} lie on {cause}."
            raise OpmixError(f"{found} Import it by itself, with --fields {name}.")


def _ghost_notes(archive: Archive, ghosts: Mapping[str, tuple[int, int]]) -> list[str]:
    if ghosts:
        found = ", ".join(f"{name} {start} and {end}" for name, (start, end) in ghosts.items())
        return [f"The file marks a halo of ghost points at the two ends of some axes, which is left out: {found}."]
    if hints := hints_of_ghosts(archive):
        found = f"The attribute {hints[0]} speaks of ghost points, but not of where they lie."
        return [f"{found} Only a periodic halo is found by its values: cut any other with --region."]
    return []


def _add_positions(
    recording: Recording, archive: Archive, axes: Mapping[str, str], straight: Mapping[str, Coordinates]
) -> None:
    """Give a recording the `straight` coordinates, and the positions of a curvilinear grid. `axes` is by dimension."""
    for dimension in straight.keys() & axes.keys():
        _, recording.coordinates[axes[dimension]], units, source = straight[dimension]
        recording.axis_units |= {axes[dimension]: units} if units else {}
        recording.notes.append(f"The coordinates of the horizontal axes follow from {source}.")
    grid = next((grid for grid in curvilinear_grids(archive) if set(grid.dimensions) <= axes.keys()), None)
    if grid is None:
        return
    dimensions = tuple(sorted(grid.dimensions, key=axes.__getitem__))
    names = f"{grid.latitudes} and {grid.longitudes}"
    recording.positions = first = unit_vectors(archive, grid, dimensions)
    if not any(found.meaning in GEOGRAPHIC for found in straight.values()):
        recording.notes.append(
            f"The grid is curvilinear, with positions in {names}. It is read as a plane on its own axes."
        )
    if len(archive.arrays[grid.latitudes].long_axes) > 2:
        moves = np.linalg.norm(unit_vectors(archive, grid, dimensions, entry=-1) - first, axis=-1)
        if np.nanmedian(moves) > _MOVED * np.nanmedian(np.linalg.norm(np.diff(first, axis=0), axis=-1)):
            remedy = f"--inputs {grid.latitudes},{grid.longitudes}"
            recording.notes.append(f"The grid moves: {names} change in time, and the values move with it ({remedy}).")
