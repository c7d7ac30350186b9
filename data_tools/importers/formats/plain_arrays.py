"""Arrays with no known layout. Their axes are told by --axes, or by the lengths of coordinates such as t and x."""

import itertools
import re
from pathlib import Path

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import Archive, Stored, abridged
from data_tools.importers.file import File, natural_order
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import FIELD, NOT_SPACE, POINT, SAMPLE, TIME, UNUSED, ImportOptions, is_among
from data_tools.importers.recording import Recording, fields_of, main_array_name, numbers_among, split_named
from data_tools.importers.scattered import CELLS, POSITIONS, mesh_of_arrays

NAME = "plain arrays"
_COORDINATES = {
    TIME: "t|tt|ts|time|times|tspan",
    "latitude": "lat|lats|latitude",
    "longitude": "lon|lons|longitude",
    **{axis: f"{axis}|{axis}{axis}|{axis}s" for axis in "xyz"},
}
_NO_PARAMETERS = re.compile(r"d[txyz]|n_?[txyz]?|seed|.*version|_.*", re.IGNORECASE)
_MOST_FIELDS = 4  # an axis of unknown meaning that is this short may well hold fields
_LARGEST_MESHGRID = 2**24


def recognises(file: File) -> bool:
    """Whether the file is any container of named arrays."""
    return bool(file.archive.kind)


def read(file: File, options: ImportOptions) -> list[Recording]:
    """One recording; or one for each group, if the groups hold arrays of the same names."""
    archive = file.archive
    groups = {name: g for name, g in archive.groups().items() if any(len(a.long_axes) > 1 for a in g.arrays.values())}
    if len(groups) < 2 or len({frozenset(group.arrays) for group in groups.values()}) > 1:
        return [_recording(file, archive, options)]
    # Groups that are alike are trajectories, or splits. What lies outside them is common to all.
    common = {name: array for name, array in archive.arrays.items() if name.partition("/")[0] not in groups}
    recordings = []
    for name in sorted(groups, key=natural_order):
        merged = Archive(archive.kind, common | groups[name].arrays, {"": {**archive.root, **groups[name].root}})
        recordings.append(_recording(file, merged, options))
        recordings[-1].split = split_named(name)
        recordings[-1].notes.append("The groups are alike, and each is read as a file of its own would be (--join).")
    return recordings


def _recording(file: File, archive: Archive, options: ImportOptions) -> Recording:
    path = file.path
    arrays = _by_short_name(archive)
    found = {name: pair for name in arrays if (pair := _coordinate(name, arrays[name])) and not options.names(name)}
    coordinates = dict(found.values())
    mesh_names = POSITIONS + CELLS if POINT in (options.axes or ()) else ()
    rest = {name: array for name, array in arrays.items() if name not in found and name not in mesh_names}
    main = main_array_name(path, archive, {name: array for name, array in rest.items() if array.long_axes}, options)
    recording = Recording(path, [])
    if options.axes:
        axes = given_axes(path, main, rest[main], options)
    else:
        axes = _infer_axes(path, main, rest[main], coordinates, recording.notes)
    space = [axis for axis in axes if axis not in NOT_SPACE]
    space = sorted(space) if sorted(space) == ["latitude", "longitude"] else space
    labelled = Labelled(path, main, rest[main], axes, space)
    for name, array in rest.items():
        fitted = axes if array.shape == rest[main].shape else _axes_like(array, labelled)
        if fitted is not None and not (is_among(name, options.quantities) and _axes_in_time(array, labelled)):
            is_trajectory = TIME in fitted and (SAMPLE in fitted or SAMPLE not in axes)
            role = "field" if is_trajectory or array.shape == rest[main].shape else "spare"
            is_bare = name == path.stem and len(arrays) == 1 and not options.names(name) and options.join != "fields"
            recording.fields += fields_of(Labelled(path, name, array, fitted, space), role, name="u" if is_bare else "")
        elif array.long_axes in ((), (labelled.samples,)) and array.dtype.kind != "c":
            recording.params[name] = array.numbers()
        elif along_time := _axes_in_time(array, labelled):
            recording.fields += fields_of(Labelled(path, name, array, along_time, space), "spare")
        else:
            recording.notes.append(f"{name} {array.shape} does not fit the axes of {main}, and is left out (--fields).")
    numbers = numbers_among(archive.root) | recording.params
    recording.params = {name: values for name, values in numbers.items() if not _NO_PARAMETERS.fullmatch(name)}
    recording.times = coordinates.get(TIME) if TIME in axes else None
    units = {found[name][0]: arrays[name].units for name in found if arrays[name].units}
    recording.time_units = units.get(TIME, "") if TIME in axes else ""
    recording.axis_units = {axis: unit for axis, unit in units.items() if axis in space}
    steps = set()
    if len(numbers.get("dt", ())) == 1:
        steps.add("dt")
        recording.dt = float(str(numbers["dt"][0]))
    if POINT in space:
        recording.mesh = mesh_of_arrays(path, archive, labelled.size(POINT))
    for axis in space:
        if axis in coordinates:
            recording.coordinates[axis] = coordinates[axis]
        elif len(numbers.get(f"d{axis}", ())) == 1:
            recording.coordinates[axis] = np.arange(labelled.size(axis)) * float(str(numbers[f"d{axis}"][0]))
            steps.add(f"d{axis}")
    recording.attributes = {name: values for name, values in numbers.items() if name.lower() == "seed"}
    taken = {axis: name for name, (axis, _) in found.items() if axis in axes}.values()
    unused = [name for name in found if name not in taken and name not in mesh_names]
    unused += [name for name in numbers if name in arrays and name not in (*recording.params, *steps)]
    if unused:
        recording.notes.append(f"No field, parameter or axis of {main}, and left out: {abridged(unused, 12)}.")
    return recording


def _by_short_name(archive: Archive) -> dict[str, Stored]:
    """The arrays, named without their groups where that leaves the names different."""
    short = {name.rpartition("/")[2]: array for name, array in archive.arrays.items()}
    return short if len(short) == len(archive.arrays) else archive.arrays


def _coordinate(name: str, array: Stored) -> tuple[str, np.ndarray] | None:
    """The axis that an array is the coordinate of, and its values: a vector, or one that meshgrid repeated."""
    core = re.sub(r"^(grid|coords?)[_-]|[_-]?(grid|coords?|coordinates?|star)$", "", name.rpartition("/")[2].lower())
    axis = next((axis for axis, names in _COORDINATES.items() if re.fullmatch(names, core)), None)
    if axis is None or not array.long_axes or array.size > _LARGEST_MESHGRID:
        return None
    values = array.numbers().reshape(array.long_axes)
    varying = [along for along in range(values.ndim) if np.ptp(values, axis=along).any()]
    if len(varying) != 1:
        return None
    return axis, np.moveaxis(values, varying[0], -1).reshape(-1, values.shape[varying[0]])[0]


def given_axes(path: Path, name: str, array: Stored, options: ImportOptions) -> list[str]:
    """The meaning of each of an array's axes by --axes, which need not name those of length one."""
    axes = list(options.axes or ())
    if len(axes) not in (array.ndim, len(array.long_axes)):
        if options.inputs and name in options.inputs.values() and len(axes) == array.ndim + 1 and TIME in axes:
            return [axis for axis in axes if axis != TIME]
        if name in (options.solid, options.fluid):  # in a file of its own: for all trajectories, or for each
            for left_out in (NOT_SPACE, (TIME, FIELD)):
                if len(own := [axis for axis in axes if axis not in left_out]) == array.ndim:
                    return own
        raise OpmixError(f"--axes names {len(axes)} axes, but {path}: {name} has shape {array.shape}.")
    axes = axes if len(axes) == array.ndim else _with_unused(array, axes)
    sized = zip(axes, array.shape, strict=True)
    return [UNUSED if size == 1 and axis not in (SAMPLE, TIME, FIELD) else axis for axis, size in sized]


def _with_unused(array: Stored, long_axes: list[str]) -> list[str]:
    remaining = iter(long_axes)
    return [next(remaining) if size > 1 else UNUSED for size in array.shape]


def _infer_axes(path: Path, name: str, array: Stored, coords: dict[str, np.ndarray], notes: list[str]) -> list[str]:
    """The axes, where the coordinates' lengths leave one reading."""
    sizes = array.long_axes
    axes = [""] * len(sizes)
    for size in set(sizes):
        places = [place for place, other in enumerate(sizes) if other == size]
        fitting = sorted(axis for axis, values in coords.items() if len(values) == size)
        are_alike = TIME not in fitting and all(np.array_equal(coords[axis], coords[fitting[0]]) for axis in fitting)
        if len(places) == len(fitting) and (len(places) == 1 or are_alike):
            for place, axis in zip(places, fitting, strict=True):
                axes[place] = axis
            if len(places) > 1:
                notes.append(f"{' and '.join(fitting)} are equal, and are taken to come in that order (--axes).")
    if TIME in axes and not axes[0] and all(axes[1:]) and len(axes) > 2 and sizes[0] > _MOST_FIELDS:
        axes[0] = SAMPLE
        notes.append(f"The first axis of {name} has no coordinate, and is taken to count trajectories (--axes).")
    if all(axes):
        return _with_unused(array, axes)
    if len(sizes) == 1:
        remedy = "it needs an axis of time and one of space. If it is a time series, give --axes time."
        raise OpmixError(f"{path} holds only a vector, {name} {array.shape}, which is no trajectory: {remedy}")
    remedy = f"Name them, as in --axes {_example_axes(sizes, axes)}, from sample, time, field, x, y, z and point."
    raise OpmixError(f"{path}: the order of the axes of {name} {sizes} is ambiguous. {remedy}")


def _example_axes(sizes: tuple[int, ...], known: list[str]) -> str:
    """A likely value of --axes, for a message."""
    axes = list(known)
    short = [place for place, size in enumerate(sizes) if size <= _MOST_FIELDS and not axes[place] and place]
    if short and len(sizes) > 2:
        axes[short[-1]] = FIELD
    has_samples = axes.count("") > 2 or (TIME in axes and not axes[0])
    spare = [axis for axis in (SAMPLE, TIME, *"xyz") if axis not in axes and (has_samples or axis != SAMPLE)]
    return ",".join(axis or (spare.pop(0) if spare else FIELD) for axis in axes)


def _axes_like(array: Stored, main: Labelled) -> list[str] | None:
    """An array's axes: the main array's, or those less some of sample, time and field if just one choice fits."""
    if array.shape == main.stored.shape:
        return list(main.axes)
    sized = [(axis, size) for axis, size in zip(main.axes, main.stored.shape, strict=True) if size > 1]
    subsets = itertools.combinations(sized, len(array.long_axes))
    same_shape = [[axis for axis, _ in kept] for kept in subsets if tuple(n for _, n in kept) == array.long_axes]
    fitting = [axes for axes in same_shape if set(axes) >= (set(main.space) or {TIME})]
    return _with_unused(array, fitting[0]) if len(fitting) == 1 else None


def _axes_in_time(array: Stored, main: Labelled) -> list[str] | None:
    """The axes of an array that has a number for each of the main array's frames, such as a drag; or else None."""
    outer = [axis for axis in main.axes if axis in (SAMPLE, TIME) and main.size(axis) > 1]
    fitting = [axes for axes in (outer, [TIME]) if array.long_axes == tuple(map(main.size, axes))]
    return _with_unused(array, fitting[0]) if fitting and TIME in outer else None
