"""Arrays whose axes have names, as in NetCDF, Zarr, and HDF5 with dimension scales. CF's conventions are followed."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from data_tools.importers.containers.archive import Archive, Stored, abridged
from data_tools.importers.file import File
from data_tools.importers.formats.cf import (
    GEOGRAPHIC,
    coordinate,
    geographic,
    is_level,
    is_member,
    is_own_axis,
    linked_to,
    meaning_of,
    meanings_of,
    sized,
)
from data_tools.importers.formats.clocks import find_clock, find_starts, is_timelike, with_dates_as_numbers
from data_tools.importers.formats.components import labelled_fields, texts_along
from data_tools.importers.formats.regrouping import groups_apart, with_samples_stacked, with_versions_merged
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import (
    FIELD,
    MEANINGS,
    NOT_SPACE,
    POINT,
    SAMPLE,
    TIME,
    UNUSED,
    ImportOptions,
    is_among,
)
from data_tools.importers.recording import Labels, Recording, group_by, main_array_name, numbers_among
from data_tools.importers.scattered import mesh_of_arrays, mesh_on_globe

NAME = "arrays with named axes"
_POSITIONS = {"cells", *"xyz", "lat", "lon", "latitude", "longitude", "time"}
_MEMBER_ATTRIBUTES = ("variant_label", "realization_index", "realization", "ensemble_member", "member")
_MOST_NAMED = 12
_COMPONENTS = re.compile(r"(?i)comp(onent)?s?|dir(ection)?|dim(ension)?|axis|xyz?|vector")


def recognises(file: File) -> bool:
    """Whether the file is NetCDF, or has an array with named axes that is no coordinate."""
    is_named = any(array.dimensions and not is_own_axis(name, array) for name, array in file.archive.arrays.items())
    return is_named or file.archive.kind in ("NetCDF", "xarray")


def read(file: File, options: ImportOptions) -> list[Recording]:
    """The recordings of a file, or of each of its groups if those have coordinates of their own."""
    return [one for archive in groups_apart(file.archive) for one in recordings_of(file.path, archive, options)]


def recording_of(path: Path, archive: Archive, options: ImportOptions) -> Recording:
    """The first of `recordings_of`, with a note on the rest."""
    first, *others = recordings_of(path, archive, options)
    if names := [field.name for other in others for field in other.fields]:
        first.notes.append(f"On another axis of time, and left out: {abridged(names, _MOST_NAMED)}.")
    return first


def recordings_of(path: Path, archive: Archive, options: ImportOptions) -> list[Recording]:
    """A recording of the arrays that share the main array's axes, and one for those on each other axis of time."""
    notes: list[str] = []
    archive = with_dates_as_numbers(with_versions_merged(archive, options, notes))
    # The estimates of error in a forecast's file are no data.
    archive = replace(archive, arrays={name: a for name, a in archive.arrays.items() if "estimate_of" not in a.attrs})
    helpers = _helpers(archive)
    candidates = {name: a for name, a in archive.arrays.items() if a.dimensions and a.long_axes and name not in helpers}
    flags = {name for array in candidates.values() for name in str(array.attrs.get("ancillary_variables", "")).split()}
    mains = {name: array for name, array in candidates.items() if name not in flags or options.names(name)}
    main = main_array_name(path, archive, mains or candidates, options)
    archive, meanings = with_samples_stacked(archive, meanings_of(path, archive, main, options))
    reading = _Reading(path, archive, meanings, helpers, options)
    times = {name: time for name in candidates if (time := reading.other_time(name))}
    kinds = {
        name: "main" if name == main else "helper" if name in helpers else "spare" if name in flags else ""
        for name, array in archive.arrays.items()
        if name not in times and (name in candidates or not is_timelike(name, array))
    }
    recordings = [reading.recording(kinds)]
    recordings[0].notes += notes
    for time, names in group_by(times, times.__getitem__).items():
        own = {axis: meaning for axis, meaning in meanings.items() if meaning != TIME} | {time: TIME}
        recordings.append(_Reading(path, archive, own, helpers, options).recording(dict.fromkeys(names, "spare")))
    return recordings


def _helpers(archive: Archive) -> set[str]:
    """The names of the arrays that are no fields: coordinates, their bounds, and a mesh's cells."""
    helpers: set[str] = set()
    for name, array in archive.arrays.items():
        helpers.update(linked_to(array), *(str(array.attrs.get(key, "")).split() for key in ("bounds", "grid_mapping")))
        if re.search(r"_(bnds|bounds?)$", name) or is_own_axis(name, array):
            helpers.add(name)
    letters = {name: archive.arrays[name] for name in "xyz" if name in archive.arrays}
    is_curved = any(len(array.long_axes) > 1 for name, array in letters.items() if name != "z")
    fields = set()  # such as ERA5's z, and the x, y and z of a system in time
    for name, array in letters.items():
        is_series = array.ndim == 1 and any(meaning_of(archive, *pair) == TIME for pair in sized(array))
        is_height = name == "z" and len(array.long_axes) > 1 and not is_curved
        if array.ndim > 2 or (name not in helpers and (is_series or is_height)):
            fields.add(name)
    return (helpers | _POSITIONS) - fields


class _Reading:
    """Makes a recording of those arrays of an archive whose dimensions have these `meanings`."""

    def __init__(
        self, path: Path, archive: Archive, meanings: dict[str, str], helpers: set[str], options: ImportOptions
    ) -> None:
        self.path = path
        self.archive = archive
        self.meanings = meanings
        self.helpers = helpers
        self.options = options
        self.dimensions = {meaning: axis for axis, meaning in meanings.items() if meaning not in (FIELD, UNUSED)}
        space = [meaning for meaning in meanings.values() if meaning not in NOT_SPACE]
        self.space = sorted(space) if sorted(space) == ["latitude", "longitude"] else space
        on_globe = "latitude" in space or POINT in space
        singles = {name: array for name, array in archive.arrays.items() if array.size == 1 and name in helpers}
        self.levels = {name: array for name, array in singles.items() if is_level(name, array, on_globe)}

    def other_time(self, name: str) -> str:
        """The dimension along which an array has times of its own, if it lies on the fields' points."""
        sizes = [(axis, size) for axis, size in sized(self.archive.arrays[name]) if size > 1]
        shared = [self.meanings[axis] for axis, _ in sizes if axis in self.meanings]
        others = [(axis, size) for axis, size in sizes if axis not in self.meanings]
        times = [axis for axis, size in others if meaning_of(self.archive, axis, size) == TIME]
        fits = TIME in self.dimensions and TIME not in shared and (set(self.space) <= set(shared) or len(others) == 1)
        return times[0] if fits and len(times) == 1 and find_clock(self.archive, times[0], None) else ""

    def recording(self, kinds: dict[str, str]) -> Recording:
        """A recording of some arrays. The kind of each is "main", "helper", "spare" or else empty."""
        archive = self.archive
        recording = Recording(self.path, [], attributes=numbers_among(archive.root), members=self._members())
        clock = find_clock(archive, self.dimensions.get(TIME), self.dimensions.get(SAMPLE))
        clock_name = clock.name if clock else ""
        if clock:
            recording.times, recording.time_units, recording.calendar = clock.times, clock.units, clock.calendar
            recording.starts = find_starts(archive, clock, self.dimensions.get(SAMPLE))
            recording.lead = clock.lead
            recording.notes += filter(None, [clock.note])
        unused = [name for name, kind in kinds.items() if name != clock_name and not self._take(recording, name, kind)]
        for meaning in self.space:
            _read_positions(recording, archive, meaning, self.dimensions[meaning])
        if unused := [name for name in unused if not self._gives_positions(name)]:
            recording.notes.append(f"Coordinates that are not used: {abridged(unused, _MOST_NAMED)}.")
        recording.labels = self._labels(recording, clock_name)
        return recording

    def _members(self) -> tuple[str, ...]:
        """The label of each sample; or the file's own in an ensemble, if it has one sample."""
        archive = self.archive
        along = self.dimensions.get(SAMPLE, "")
        for name, array in archive.arrays.items():
            lies_along = array.dimensions == (along,) if array.size > 1 else not along
            if lies_along and name in self.helpers and (is_member(name, array) or MEANINGS.get(name.lower()) == SAMPLE):
                return tuple(f"{number:.12g}" for number in array.numbers())
        for name, texts in archive.labels.items():
            if archive.label_axes.get(name, name) == along if len(texts) > 1 else is_member(name):
                return tuple(texts)
        return tuple(str(archive.root[name]) for name in _MEMBER_ATTRIBUTES if name in archive.root and not along)[:1]

    def _take(self, recording: Recording, name: str, kind: str) -> bool:
        """Add an array to a recording as fields or as a number, or note that it is left out. False for a coordinate."""
        array = self.archive.arrays[name]
        if array.dimensions is None and array.long_axes:
            recording.notes.append(f"{name} {array.shape} has no names for its axes, and is left out.")
            return True
        axes = [self.meanings.get(axis, UNUSED if size == 1 else "") for axis, size in sized(array)]
        used = [axis for axis in axes if axis != UNUSED]
        covers_space = set(self.space) <= set(axes)
        if array.dtype.kind != "c" and (used == [SAMPLE] or not used) and kind != "main":
            return self._take_number(recording, name, is_parameter=bool(used) and not kind)
        if kind == "helper" and (array.ndim == 1 or not covers_space or not all(axes)):
            return False
        if covers_space or all(axes) or self._is_vector_in_time(name, axes):
            pairs = zip(sized(array), axes, strict=True)
            further = {meaning_of(self.archive, *pair) for pair, axis in pairs if not axis}
            has_all = covers_space and all(axis in axes for axis in (TIME, SAMPLE) if axis in self.dimensions)
            role = "field" if kind == "main" or (has_all and further <= {FIELD} and not kind) else "spare"
            labelled = Labelled(self.path, name, array, [axis or FIELD for axis in axes], self.space)
            level = self._level_of(array) if role == "field" else ""
            recording.fields += labelled_fields(self.archive, labelled, role, level)
        else:
            recording.notes.append(f"{name} {array.dimensions} is on other axes, and is left out (--fields {name}).")
        return True

    def _is_vector_in_time(self, name: str, axes: list[str]) -> bool:
        """Whether an array is a time series with components along an axis that the fields lack, such as a force."""
        further = [
            dimension for (dimension, _), axis in zip(sized(self.archive.arrays[name]), axes, strict=True) if not axis
        ]
        has_components = all(map(_COMPONENTS.fullmatch, further)) or is_among(name, self.options.quantities)
        return TIME in axes and not set(self.space) & set(axes) and has_components

    def _take_number(self, recording: Recording, name: str, is_parameter: bool) -> bool:
        """Add an array with one value, or one for each sample. False if it only describes the grid or the samples."""
        array = self.archive.arrays[name]
        is_axis = is_own_axis(name, array)
        if (is_axis and MEANINGS.get(name.lower()) == SAMPLE) or "grid_mapping_name" in array.attrs:
            return False
        numbers = array.numbers()
        counts = is_axis and len(numbers) > 1 and numbers[0] in (0, 1) and (np.diff(numbers) == 1).all()
        if counts or is_member(name, array) or (name in self.levels and self.options.join != "samples"):
            recording.attributes[name] = numbers  # a parameter only if --param asks for it
        elif is_parameter:
            recording.params[name] = numbers
        else:
            recording.scalars[name] = numbers
        return True

    def _level_of(self, array: Stored) -> str:
        """The one level at which an array lies, by a scalar coordinate or an axis of length one."""
        return "_".join(f"{level.numbers()[0]:g}" for name, level in self.levels.items() if name in linked_to(array))

    def _gives_positions(self, name: str) -> bool:
        """Whether an array is an axis's own coordinate, or places the points."""
        array = self.archive.arrays[name]
        return is_own_axis(name, array) or (name.lower() in _POSITIONS and (array.ndim == 1 or POINT in self.space))

    def _labels(self, recording: Recording, clock: str) -> Labels:
        archive = self.archive
        fields = {field.array_name for field in recording.fields if field.role == "field"}
        coordinates = {
            name.rpartition("/")[2]: array
            for name, array in archive.arrays.items()
            if name in self.helpers or (name not in fields and (not array.long_axes or name == clock))
        }
        texts = {axis: texts_along(archive, axis) for axis in archive.label_axes.values() if axis}
        texts = {axis: some for axis, some in texts.items() if some and axis not in coordinates}
        return Labels(self.dimensions, coordinates, clock.rpartition("/")[2], archive.root, texts)


def _read_positions(recording: Recording, archive: Archive, meaning: str, dimension: str) -> None:
    """Give a recording the mesh or the coordinates of one axis of space."""
    if meaning == POINT and archive.mesh:
        recording.mesh = archive.mesh
    elif meaning == POINT:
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
