"""Arrays whose axes have names, as in NetCDF, Zarr, and HDF5 with dimension scales. CF's conventions are followed."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from data_tools.importers.containers.archive import Archive
from data_tools.importers.file import File
from data_tools.importers.formats.cf import (
    GEOGRAPHIC,
    coordinate,
    find_clock,
    geographic,
    is_timelike,
    meaning_of,
    meanings_of,
    sized,
)
from data_tools.importers.options import FIELD, MEANINGS, NOT_SPACE, POINT, SAMPLE, TIME, UNUSED, ImportOptions
from data_tools.importers.recording import Field, Labelled, Labels, Recording, fields_of, main_array_name, numbers_among
from data_tools.importers.scattered import mesh_of_arrays, mesh_on_globe

NAME = "arrays with named axes"
_POSITIONS = {"cells", *"xyz", "lat", "lon", "latitude", "longitude", "time"}
_VERSIONS = "expver"  # ERA5's axis of final and of preliminary data, of which each time has one


def recognises(file: File) -> bool:
    """Whether the file is NetCDF, or has an array with named axes that is no coordinate."""
    arrays = file.archive.arrays.items()
    is_named = any(a.dimensions and (a.ndim > 1 or a.dimensions[0] != name.rpartition("/")[2]) for name, a in arrays)
    return is_named or file.archive.kind in ("NetCDF", "xarray")


def read(file: File, options: ImportOptions) -> list[Recording]:
    """One recording of the arrays that share the main array's axes of space."""
    return [recording_of(file.path, file.archive, options)]


def recording_of(path: Path, archive: Archive, options: ImportOptions) -> Recording:
    """Make a recording of the arrays in an archive that share the main array's axes of space."""
    recording = Recording(path, [])
    archive = _with_versions_merged(archive, options, recording.notes)
    # The estimates of error in a forecast's file are no data.
    archive = replace(archive, arrays={name: a for name, a in archive.arrays.items() if "estimate_of" not in a.attrs})
    helpers = _helpers(archive)
    candidates = {name: a for name, a in archive.arrays.items() if a.dimensions and a.long_axes and name not in helpers}
    main = main_array_name(path, archive, candidates, options)
    meanings = meanings_of(path, archive, main, options)
    dimensions = {meaning: dimension for dimension, meaning in meanings.items() if meaning not in (FIELD, UNUSED)}
    space = [meaning for meaning in meanings.values() if meaning not in NOT_SPACE]
    space = sorted(space) if sorted(space) == ["latitude", "longitude"] else space
    clock = find_clock(archive, dimensions.get(TIME), dimensions.get(SAMPLE))
    if clock:
        recording.times, recording.time_units, recording.calendar = clock.times, clock.units, clock.calendar
    recording.attributes = numbers_among(archive.root)
    for name, array in archive.arrays.items():
        if (is_timelike(name, array) and name not in candidates) or (clock and name == clock.name):
            continue
        kind = "main" if name == main else "helper" if name in helpers else ""
        _take(recording, archive, name, meanings, space, kind)
    for meaning in space:
        _read_positions(recording, archive, meaning, dimensions[meaning])
    fields = {field.parts[0].array.name for field in recording.fields if field.role == "field"}
    coordinates = {
        name.rpartition("/")[2]: array
        for name, array in archive.arrays.items()
        if name in helpers or (name not in fields and (not array.long_axes or (clock and name == clock.name)))
    }
    recording.labels = Labels(
        dimensions, coordinates, clock.name.rpartition("/")[2] if clock else "", archive.root, archive.labels
    )
    return recording


def _with_versions_merged(archive: Archive, options: ImportOptions, notes: list[str]) -> Archive:
    """The archive without ERA5's axis of versions, unless --axes gives that axis a meaning."""
    split = {name: a for name, a in archive.arrays.items() if _VERSIONS in (a.dimensions or ()) and a.ndim > 1}
    if not split or len(options.axes or ()) == max(array.ndim for array in split.values()):
        return archive
    notes.append(f"Each value is taken from the first entry of {_VERSIONS} that has one.")
    merged = {name: array.first_present((array.dimensions or ()).index(_VERSIONS)) for name, array in split.items()}
    return replace(archive, arrays={name: a for name, a in (archive.arrays | merged).items() if name != _VERSIONS})


def _helpers(archive: Archive) -> set[str]:
    """The names of the arrays that are no fields: coordinates, their bounds, and a mesh's cells."""
    helpers = set(_POSITIONS)
    for name, array in archive.arrays.items():
        helpers.update(array.dimensions or ())
        helpers.update(*(str(array.attrs.get(key, "")).split() for key in ("bounds", "coordinates", "grid_mapping")))
        if re.search(r"_(bnds|bounds?)$", name) or array.dimensions == (name.rpartition("/")[2],):
            helpers.add(name)
    fields = {name for name in "xyz" if name in archive.arrays and archive.arrays[name].ndim > 2}  # such as ERA5's z
    return helpers - fields


def _take(
    recording: Recording, archive: Archive, name: str, meanings: dict[str, str], space: list[str], kind: str
) -> None:
    """Add an array to a recording as fields or as a parameter, or note that it is left out.

    `kind` is "main" for the main array, "helper" for one of the `_helpers`, and else empty.
    """
    array = archive.arrays[name]
    if array.dimensions is None and array.long_axes:
        recording.notes.append(f"{name} {array.shape} has no names for its axes, and is left out.")
        return
    axes = [meanings.get(axis, UNUSED if size == 1 else "") for axis, size in sized(array)]
    used = [axis for axis in axes if axis != UNUSED]
    is_own_axis = array.dimensions == (name.rpartition("/")[2],)
    if array.dtype.kind != "c" and (used == [SAMPLE] or not used) and kind != "main":
        if (is_own_axis and MEANINGS.get(name.lower()) == SAMPLE) or (not used and "grid_mapping_name" in array.attrs):
            return
        numbers = array.numbers()
        if is_own_axis and used and numbers[0] in (0, 1) and (np.diff(numbers) == 1).all():
            recording.attributes[name] = numbers  # it may only count the trajectories
        elif used and not kind:
            recording.params[name] = numbers
        else:
            recording.scalars[name] = numbers
    elif kind == "helper" and (array.ndim == 1 or not set(space) <= set(axes) or not all(axes)):
        return  # it describes an axis
    elif set(space) <= set(axes) or all(axes):
        further = [meaning_of(archive, *pair) for pair, axis in zip(sized(array), axes, strict=True) if not axis]
        has_all = set(space) <= set(axes) and all(axis in axes for axis in (TIME, SAMPLE) if axis in meanings.values())
        role = "field" if kind == "main" or (has_all and set(further) <= {FIELD} and not kind) else "spare"
        axes = [axis or FIELD for axis in axes]
        labelled = Labelled(recording.path, name, array, axes, space)
        recording.fields += _labelled_fields(archive, labelled, role)
    else:
        recording.notes.append(f"{name} {array.dimensions} is on other axes, and is left out (--fields {name}).")


def _read_positions(recording: Recording, archive: Archive, meaning: str, dimension: str) -> None:
    """Give a recording the mesh or the coordinates of one axis of space."""
    if meaning == POINT:
        latitudes, longitudes = (geographic(archive, dimension, name) for name in GEOGRAPHIC)
        if latitudes is not None and longitudes is not None:
            recording.mesh = mesh_on_globe(latitudes, longitudes)
        else:
            recording.mesh = mesh_of_arrays(recording.path, archive, recording.space[POINT])
    elif meaning in GEOGRAPHIC and (degrees := geographic(archive, dimension, meaning)) is not None:
        recording.coordinates[meaning] = degrees
    elif values := coordinate(archive, dimension):
        recording.coordinates[meaning] = values.numbers()
        if "boundary" in values.attrs:
            recording.boundaries[meaning] = str(values.attrs["boundary"])
        if values.units:
            recording.axis_units[meaning] = values.units


def _labelled_fields(archive: Archive, array: Labelled, role: str) -> list[Field]:
    """The fields of an array. One axis of components gives them its labels, as in t_500, vel_x or plain u10."""
    if array.axes.count(FIELD) != 1 or not array.stored.dimensions:
        return fields_of(array, role)
    dimension = array.stored.dimensions[array.axes.index(FIELD)]
    levels = coordinate(archive, dimension)
    texts = archive.labels.get(dimension, [])
    labels = texts if levels is None else [f"{level:g}" for level in np.ravel(levels.numbers())]
    if not len(set(labels)) == len(labels) == array.components or not all(labels):
        return fields_of(array, role)
    fields = fields_of(array, role, labels)
    is_alone = sum(dimension in (other.dimensions or ()) for other in archive.arrays.values()) == 1
    are_names = texts and is_alone and not set(texts) <= set("xyz")
    return [replace(field, name=text) for field, text in zip(fields, texts, strict=True)] if are_names else fields
