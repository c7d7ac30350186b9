"""Lay a forecast out as the file with named axes that it starts from: its names, orders, attributes and dates."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from data_tools.dates import is_dated
from data_tools.forecasts.layout import (
    Contents,
    Layout,
    Place,
    Variable,
    add_first_times,
    legal,
    plain_layout,
    time_attrs,
    units_attrs,
)
from data_tools.forecasts.times import as_integers, in_whole_units, like_stored
from data_tools.geometry.domain import Grid, Sphere
from data_tools.importers.assembly.imported import Imported, Segment
from data_tools.importers.containers.archive import Stored
from data_tools.importers.formats.clocks import DAYS_AS_DIGITS, is_timelike
from data_tools.importers.options import FIELD, SAMPLE, TIME
from data_tools.importers.recording import Labels, Recording
from data_tools.units import conversion, digits_of_times, step_unit

_SAME_POINT = 0.05  # of the spacing
# Attributes that say how the source's values were stored, or what range they had.
_OF_STORAGE = re.compile(
    r"_.*|CLASS|NAME|DIMENSION_LABELS|unlimited|scale_factor|add_offset|missing_value|(valid|actual)_(min|max|range)"
    r"|valid_time_(start|stop).*"
)


def layout_like(imported: Imported, chosen: Sequence[int], contents: Contents) -> Layout:
    """The layout of a forecast from the imported trajectories with the numbers `chosen`.

    It follows the source file if that names its axes, and is the plain layout otherwise.
    """
    segments = [imported.items[index] for index in chosen]
    recording = imported.recordings[segments[0].recording]
    contents = contents._replace(times=_times_like(imported, segments, contents))
    if (labels := recording.labels) is None:
        return _plain_layout_like(imported, recording, contents)
    entries, points = points_of_source(imported, segments[0].recording)
    sample = labels.dimensions.get(SAMPLE, "sample")
    time = labels.dimensions.get(TIME) or labels.clock or "time"
    sizes = {dimension: len(some) for dimension, some in points.items()}
    layout = Layout(sample, time, points, sizes, attrs=_kept(labels.attrs))
    if SAMPLE in labels.dimensions or len(chosen) > 1:
        layout.sizes[sample] = len(chosen)
    if len({segment.recording for segment in segments}) == 1:
        entries[sample] = np.array([segment.sample for segment in segments])
    for name, array in labels.coordinates.items():
        dimensions = array.dimensions or ()
        is_dropped = time in dimensions or (sample in dimensions and sample not in entries) or name == labels.clock
        dates_the_one_frame = TIME not in labels.dimensions and is_timelike(name, array)
        if not (is_dropped or dates_the_one_frame):
            layout.put(name, _taken(array, entries))
    if TIME in labels.dimensions or not contents.description.steady or contents.times.shape[1] > 1 or labels.clock:
        _add_times(layout, recording, labels, contents, entries, is_retimed=imported.options.dt is not None)
    _add_fields(layout, recording, labels, contents)
    for dimension in labels.texts.keys() & layout.sizes.keys() - {sample, time, *points}:  # those of components
        layout.put(dimension, Variable((dimension,), np.array(labels.texts[dimension])))
    _add_parameters(layout, contents.params)
    _link_coordinates(layout, labels)
    return layout


def _times_like(imported: Imported, segments: Sequence[Segment], contents: Contents) -> np.ndarray:
    """The forecast's times, by those that the files hold. The importer may have evened those out."""
    rows = []
    for segment, times in zip(segments, contents.times, strict=True):
        if (stored := imported.recordings[segment.recording].times) is None or imported.options.dt is not None:
            return contents.times
        stored = np.atleast_2d(stored)
        rows.append(
            like_stored(np.unique(stored[segment.sample % len(stored)]), times, contents.description.time_units)
        )
    return np.array(rows) if (np.diff(rows) > 0).all() else contents.times


def _plain_layout_like(imported: Imported, recording: Recording, contents: Contents) -> Layout:
    """The plain layout, with the source's own coordinates in place of those that the domain computes."""
    layout = plain_layout(contents)
    if is_dated(units := contents.description.time_units):
        whole, units = in_whole_units(contents.times[0], units)
        layout.put("time", Variable(("time",), whole, {**layout.variables["time"].attrs, "units": units}))
    if recording.mesh is None:
        for axis, name, span in zip(recording.space, layout.space, imported.geometry.points, strict=True):
            computed = layout.variables[name]
            if axis in recording.coordinates and computed.values is not None:
                own = recording.coordinates[axis][list(span)]
                if np.abs(own - computed.values).max() <= _SAME_POINT * np.ptp(computed.values) / len(own):
                    layout.put(name, computed._replace(values=own))
    return layout


def points_of_source(imported: Imported, number: int = 0) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """For each dimension of space: the file's entries that the forecast has, and the domain's point at each."""
    recording = imported.recordings[number]
    assert recording.labels
    domain = imported.geometry.domain
    wrapping = [axis.name for axis in domain.axes if axis.periodic] if isinstance(domain, Grid) else []
    wrapping += list(recording.space)[1:] if isinstance(domain, Sphere) else []
    entries = {}
    points = {}
    for (axis, size), span in zip(recording.space.items(), imported.geometry.points, strict=True):
        count, start = len(span), 0
        if axis in wrapping and abs(span.step) == 1 and not imported.options.region:  # with any halo
            whole = range(size)[:: span.step]
            start, span = whole.index(span.start), whole
        in_file = recording.file_points.get(axis, np.arange(size))[list(span)]
        order = np.argsort(in_file)
        dimension = recording.labels.dimensions[axis]
        entries[dimension] = in_file[order]
        points[dimension] = (order - start) % count
    return entries, points


def _taken(array: Stored, entries: Mapping[str, np.ndarray]) -> Variable:
    """A coordinate of the source, at the entries that the forecast has."""
    values = array.whole() if array.dimensions else array.whole().reshape(())
    for axis, dimension in enumerate(array.dimensions or ()):
        values = values.take(entries[dimension], axis) if dimension in entries else values
    return Variable(array.dimensions or (), _in_type_of(array, values), _kept(array.attrs))


def _in_type_of(array: Stored, values: np.ndarray) -> np.ndarray:
    """The values as integers or in float32, if the array had that type and it can hold them."""
    if _holds_integers(array) and np.array_equal(values, np.round(values)):
        return values.astype(np.int64)
    if array.dtype == np.float32 and len(np.unique(values.astype(np.float32))) == len(np.unique(values)):
        return values.astype(np.float32)
    return values.astype(np.float64)


def _holds_integers(array: Stored) -> bool:
    return array.holds_integers or array.dtype.kind in "biu"


def _going_on_from(array: Stored, values: np.ndarray, units: str) -> np.ndarray:
    """Later values of a coordinate along time, in its type. `units` are theirs."""
    if _holds_integers(array):
        stored = array.whole()
        anchors = stored[np.isfinite(stored)] if units in ("", array.units) else np.zeros(1)
        if (whole := as_integers(anchors, values)) is not None:
            return whole
    return _in_type_of(array, values)


def _kept(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that a forecast inherits: all but those that describe the source's storage."""
    return {name: value for name, value in attrs.items() if not _OF_STORAGE.fullmatch(name)}


def _add_times(
    layout: Layout,
    recording: Recording,
    labels: Labels,
    contents: Contents,
    entries: Mapping[str, np.ndarray],
    is_retimed: bool,
) -> None:
    """Add the forecast's times, and extrapolate the source's other coordinates along time."""
    times = contents.times
    clock = None if is_retimed else labels.coordinates.get(labels.clock)
    if not is_retimed and recording.times is not None:
        stored = np.atleast_2d(recording.times)
        stored = stored[entries.get(layout.sample, np.zeros(1, int)) % len(stored)]
        for name, array in labels.coordinates.items():
            if name != labels.clock and array.dimensions == (layout.time,):
                _carry_on(layout, name, array, stored[0], times[0], recording.time_units)
    if clock is None:
        variable = Variable((layout.time,), times[0], time_attrs(contents.description))
        layout.put("valid_time" if layout.time in layout.variables else layout.time, variable)
    elif layout.sample in (clock.dimensions or ()):
        layout.put(labels.clock, _as_clock(clock, (layout.sample, layout.time), times, contents))
        return
    else:
        layout.put(labels.clock, _as_clock(clock, (layout.time,), times[0], contents))
    add_first_times(layout, contents)


def _as_clock(clock: Stored, dimensions: tuple[str, ...], times: np.ndarray, contents: Contents) -> Variable:
    """The times, written as the source's were."""
    units = contents.description.time_units
    if " since " in clock.units or " since " not in units:
        values = _going_on_from(clock, times, units)
        if _holds_integers(clock) and values.dtype.kind == "f" and is_dated(units):  # as from a file for each frame
            values, units = in_whole_units(times, units)
        return Variable(dimensions, values, _kept(clock.attrs) | units_attrs(units))
    digits = digits_of_times(times.ravel(), units, width=len(str(int(clock.numbers()[0])))).reshape(times.shape)
    values = digits + times % 1 if clock.units.startswith(DAYS_AS_DIGITS) else digits
    return Variable(dimensions, _in_type_of(clock, values), _kept(clock.attrs))


def _carry_on(layout: Layout, name: str, array: Stored, stored: np.ndarray, times: np.ndarray, units: str) -> None:
    """Extrapolate a coordinate, such as a lead or a count of steps, to the forecast's times, if it is linear in time.

    `stored` holds the source's times, and `times` the forecast's.
    """
    values = array.numbers().astype(np.float64)
    stored = stored[: len(values)].astype(np.float64)
    if array.units and units and (convert := conversion(step_unit(units), step_unit(array.units))):
        rate = convert.scale
    elif np.ptp(stored) > 0:
        rate = (values[-1] - values[0]) / (stored[-1] - stored[0])
    else:
        return
    if np.allclose(values - values[0], rate * (stored - stored[0]), rtol=0, atol=1e-4 * np.ptp(values)):
        later = like_stored(values, values[0] + rate * (times - stored[0]), array.units)
        layout.put(name, Variable((layout.time,), _going_on_from(array, later, array.units), _kept(array.attrs)))


def _add_fields(layout: Layout, recording: Recording, labels: Labels, contents: Contents) -> None:
    """Add the variables that held the fields. A component that is not predicted stays missing."""
    by_name = {field.name: field for field in recording.fields if field.name not in contents.description.static}
    stored_as: dict[str, str] = {}
    for name, in_data in contents.fields.items():
        source = by_name.get(in_data)
        array, component, *_ = (source or recording.fields[0]).parts[0]
        # A field that the source lacks, a part of a complex one, or one level's file, gets a variable of its own.
        is_itself = source is not None and array.stored.dtype.kind != "c" and in_data not in labels.apart
        axes = zip(array.stored.dimensions or (), array.axes, array.stored.shape, strict=True)
        sizes = {dimension: size for dimension, axis, size in axes if is_itself or axis != FIELD}
        further = {d: size for d, size in sizes.items() if d not in (layout.sample, layout.time, *layout.space)}
        layout.sizes |= further
        if layout.sample in sizes:  # with one entry, it was not read as a dimension of samples
            layout.sizes.setdefault(layout.sample, 1)
        dimensions = list(sizes)
        for outer in (layout.time, layout.sample):
            if outer in layout.sizes and outer not in dimensions:
                starts_with_sample = dimensions[:1] == [layout.sample]
                dimensions.insert(1 if starts_with_sample else 0, outer)
        attrs = (_kept(array.stored.attrs) if source else {}) | units_attrs(contents.description.units.get(in_data))
        key = array.name if is_itself else name
        if key not in stored_as:
            stored_as[key] = layout.add(legal(key.rpartition("/")[2]), Variable(tuple(dimensions), None, attrs))
        entries = np.unravel_index(component if is_itself else 0, (1, *further.values()))[1:]
        layout.places.append(Place(stored_as[key], dict(zip(further, map(int, entries), strict=True))))


def _add_parameters(layout: Layout, params: Mapping[str, np.ndarray]) -> None:
    """Add the parameters that the forecast was made with, unless the source's coordinates have them already."""
    has_samples = layout.sample in layout.sizes
    for name, values in params.items():
        known = layout.variables.get(name)
        if known and known.values is not None and known.dimensions in ((), (layout.sample,)):
            if np.allclose(known.values, values, rtol=1e-6, atol=0):
                continue
            del layout.variables[name]
        layout.add(name, Variable((layout.sample,), values) if has_samples else Variable((), values.reshape(())))


def _link_coordinates(layout: Layout, labels: Labels) -> None:
    """Make the attributes that name other variables name only those that are there."""
    for name, (dimensions, values, attrs) in layout.variables.items():
        linked = {key: str(attrs.get(key, "")).split() for key in ("bounds", "coordinates", "grid_mapping")}
        if values is None and labels.clock not in dimensions:
            linked["coordinates"].append(labels.clock)
        present = {key: dict.fromkeys(n for n in names if n in layout.variables) for key, names in linked.items()}
        others = {key: value for key, value in attrs.items() if key not in linked}
        links = {key: " ".join(names) for key, names in present.items() if names}
        layout.variables[name] = Variable(dimensions, values, others | links)
