"""Put the recordings of several files in the first one's terms: its order and direction of axes, and its units."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from data_tools.errors import OpmixError
from data_tools.geometry.mesh import Mesh
from data_tools.geometry.renumbering import matching_order
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import MEANINGS, POINT, ImportOptions
from data_tools.importers.recording import Field, Recording
from data_tools.notices import Notices
from data_tools.units import NO_CONVERSION, conversion, converted_times, same_calendar, step_unit

APART = "Import them apart."
_EVEN = 0.02  # of a step


def harmonised(recordings: Sequence[Recording], options: ImportOptions, notes: Notices) -> list[Recording]:
    """The recordings, each with the first one's order of axes and points, and its units for times and fields."""
    recordings = [_with_longitudes_in_a_row(recording, options, notes) for recording in recordings]
    first = recordings[0]
    timed = next((recording for recording in recordings if recording.times is not None), first)
    references: dict[str, tuple[Field, Recording]] = {}  # by name, the first field that has units, and its recording
    for recording in recordings:
        references |= {f.name: (f, recording) for f in recording.fields if f.units and f.name not in references}
    results = []
    for recording in recordings:
        recording = _in_times_of(timed, _on_axes_of(first, on_points_of(first.mesh, recording, notes), notes), options)
        fields = []
        for field in recording.fields:
            reference, source = references.get(field.name, (field, recording))
            fields.append(_in_units_of(reference, source, field, options, notes))
        results.append(replace(recording, fields=fields))
    return results


def require_same_space(first: Recording, other: Recording) -> None:
    """Refuse two recordings whose shapes, meshes or coordinates differ."""
    if list(first.space.values()) != list(other.space.values()):
        raise OpmixError(f"{other.path} has the axes {other.space}, but {first.path} has {first.space}. {APART}")
    if first.mesh != other.mesh:
        has_moved = first.mesh and other.mesh and np.array_equal(first.mesh.cells, other.mesh.cells)
        found = "has moved the points of" if has_moved else "has another mesh than"
        raise OpmixError(f"{other.path} {found} {first.path}, and the two must share one mesh. {APART}")
    for axis, values in first.coordinates.items():
        theirs = other.coordinates.get(axis, values)
        if np.abs(values - theirs).max() > 0.02 * np.ptp(values) / len(values):
            raise OpmixError(f"{other.path} has other values of {axis} than {first.path}. {APART}")


def on_points_of(mesh: Mesh | None, recording: Recording, notes: Notices) -> Recording:
    """The recording on `mesh`, if its own mesh has the same points in any order; and else as it is."""
    if mesh is None or (own := recording.mesh) is None or own == mesh:
        return recording
    if (order := matching_order(own.positions, mesh.positions, [own.cells], [mesh.cells])) is None:
        return recording
    if (np.diff(order) != 1).any():
        notes.note("Some files number their points in another order, and their values go by the points' positions.")
        recording = replace(reordered(recording, POINT, order, order), coordinates=recording.coordinates)
    return replace(recording, mesh=mesh)


def reordered(recording: Recording, axis: str, order: np.ndarray, coordinates: np.ndarray) -> Recording:
    """The recording with the points of one axis in another order, in which they have these coordinates."""

    def taken(array: Labelled) -> Labelled:
        if axis not in array.axes or array.size(axis) == 1:
            return array
        return Labelled(
            array.path, array.name, array.stored.taken(array.axes.index(axis), order), array.axes, array.space
        )

    file_points = recording.file_points | {axis: recording.file_points.get(axis, np.arange(order.max() + 1))[order]}
    coordinates_by_axis = recording.coordinates | {axis: coordinates}
    return replace(recording.with_arrays(taken), coordinates=coordinates_by_axis, file_points=file_points)


def _with_longitudes_in_a_row(recording: Recording, options: ImportOptions, notes: Notices) -> Recording:
    """Join the two halves of a region that lies across the meridian at which the file's longitudes start."""
    stored = recording.coordinates.get("longitude")
    if stored is None or len(stored) < 3 or not np.isfinite(stored).all():
        return recording
    unwrapped = np.unwrap(stored.astype(float), period=360)
    asked = [span for name, span in options.region.items() if MEANINGS.get(name, name) == "longitude"]
    if asked and np.isfinite(asked[0]).all():
        west, east = asked[0]
        row, order = np.unique(west + (unwrapped - west) % 360, return_index=True)
        is_inside = row <= (east if west <= east else east + 360)
        if is_inside.sum() >= 2 and is_inside.sum() > np.sum((west <= unwrapped) & (unwrapped <= east)):
            return reordered(recording, "longitude", order, row)
    circle, order = np.unique(unwrapped % 360, return_index=True)
    start = int(np.argmax(np.diff(circle, append=circle[0] + 360))) + 1
    row = np.concatenate([circle[start:] - 360, circle[:start]])
    if _is_even(unwrapped) or len(row) < len(stored) or not _is_even(row):
        return recording
    notes.note("The longitudes lie on both sides of the meridian at which they start, and are put in one row.")
    return reordered(recording, "longitude", np.roll(order, -start), row)


def _is_even(coordinates: np.ndarray) -> bool:
    steps = np.diff(coordinates)
    return bool(np.ptp(steps) <= 2 * _EVEN * abs(np.median(steps)))


def _on_axes_of(first: Recording, other: Recording, notes: Notices) -> Recording:
    """`other`, with the order of axes, the units of coordinates and the order of points that `first` has."""
    space = list(first.space)
    if list(other.space) != space and sorted(other.space) == sorted(space):
        notes.note(f"{other.path.name} has its axes in another order, and is transposed to {', '.join(space)}.")
        other = other.transposed(space)
    for axis, wanted in first.coordinates.items():
        if axis not in other.coordinates:
            continue
        units = [recording.axis_units.get(axis, "") for recording in (other, first)]
        if (convert := conversion(*units)) is None:
            raise OpmixError(f"{other.path} has {axis} in {units[0]}, and {first.path} in {units[1]}. {APART}")
        values = other.coordinates[axis] if convert == NO_CONVERSION else convert(other.coordinates[axis])
        other = replace(other, coordinates=other.coordinates | {axis: values}, axis_units=first.axis_units)
        if len(values) == len(wanted) and (order := _matching_order(axis, values, wanted)) is not None:
            notes.note(f"{other.path.name} has the points of {axis} in another order, and is put in the first's.")
            other = reordered(other, axis, order, wanted)
    return other


def _matching_order(axis: str, values: np.ndarray, wanted: np.ndarray) -> np.ndarray | None:
    """The order that makes `values` into `wanted`; None if they are so already, or if no order does."""
    slack = _EVEN * np.ptp(wanted) / len(wanted)
    if np.abs(values - wanted).max() <= slack:
        return None
    if axis == "longitude":
        values, wanted = (values + slack) % 360, (wanted + slack) % 360
    order = np.argsort(values)[np.argsort(np.argsort(wanted))]
    return order if np.abs(values[order] - wanted).max() <= slack else None


def _in_times_of(first: Recording, other: Recording, options: ImportOptions) -> Recording:
    """`other`, with its times in the units of `first`. A file for each year may count from its own start."""
    if other.times is None:
        return other
    is_dated = " since " in other.time_units
    if is_dated and options.dt is None and not same_calendar(first.calendar, other.calendar):
        raise OpmixError(f"{other.path} has the calendar {other.calendar}, and {first.path} {first.calendar}. {APART}")
    if first.time_units == other.time_units:
        return other
    try:
        times = converted_times(other.times, other.time_units, first.time_units, other.calendar)
        starts = other.starts
        starts = (
            starts if starts is None else converted_times(starts, other.time_units, first.time_units, other.calendar)
        )
        convert = conversion(step_unit(other.time_units), step_unit(first.time_units))
        lead = other.lead * convert.scale if other.lead and convert else other.lead
        return replace(other, times=times, starts=starts, lead=lead, time_units=first.time_units)
    except ValueError:
        has_same_steps = conversion(step_unit(other.time_units), step_unit(first.time_units)) == NO_CONVERSION
        if options.join == "samples" and (has_same_steps or options.dt):
            return other
        difference = f"{other.path} counts time in {other.time_units!r}, and {first.path} in {first.time_units!r}"
        raise OpmixError(f"{difference}. {APART} Or give --join samples with --dt.") from None


def _in_units_of(first: Field, source: Recording, other: Field, options: ImportOptions, notes: Notices) -> Field:
    """`other` in the units of `first`, which is a field of `source`. A field that will not be used stays as it is."""
    is_used = options.names(other.name) or (other.role != "spare" and options.fields is None)
    if other.units == first.units or not is_used:
        return other
    path = other.parts[0].array.path
    if (convert := conversion(other.units, first.units)) is None:
        found = f"{path} has {other.name} in {other.units}, and {source.path} in {first.units}, which do not convert."
        raise OpmixError(f"{found} {APART}")
    if not other.units:
        notes.warn(f"some files give no units for {other.name}, which is taken to be in {first.units}.")
    elif convert != NO_CONVERSION:
        notes.note(f"{other.name} is converted from {other.units} to {first.units}.")
    return replace(other, units=first.units, parts=tuple(part._replace(convert=convert) for part in other.parts))
