"""Leave out the frames and the trajectories for which a file only has room, such as the padding of ARCO-ERA5."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from data_tools.importers.containers.archive import BLOCK_BYTES, Stored
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import SAMPLE, TIME, ImportOptions
from data_tools.importers.recording import Recording
from data_tools.units import converted_times

_Box = dict[str, range]  # the entries that are kept, of the samples and of the frames
_DATE = len("2020-01-31")


def without_unwritten(recording: Recording, attrs: Mapping[str, Any], options: ImportOptions) -> Recording:
    """The recording from its first to its last frame and sample with data. `attrs` are those of its file."""
    arrays = list(dict.fromkeys(field.parts[0].array for field in recording.fields))
    if not ("valid_time_start" in attrs or "valid_time_stop" in attrs or any(one.stored.chunks for one in arrays)):
        return recording
    recording.check()
    whole = {SAMPLE: range(recording.samples), TIME: range(recording.frames)}
    box = whole | {TIME: _stated_frames(recording, attrs)}
    filled = dict(box)
    for axis in (SAMPLE, TIME):
        filled[axis] = _filled([one for one in arrays if one.size(axis) > 1], axis, filled)
    for axis in (SAMPLE, TIME):
        along = [one for one in arrays if one.size(axis) > 1]
        if filled[axis] == box[axis] or all(np.isnan(one.stored.chunks.blank) for one in along if one.stored.chunks):
            box[axis] = filled[axis]
        elif not any(_has_gaps(one, filled) for one in along):  # or else the writer omits chunks of zeros
            box[axis] = range(box[axis].start, filled[axis].stop)  # a run may start at rest
    for array in arrays:
        if array.stored.chunks and not np.isnan(blank := array.stored.chunks.blank) and _has_gaps(array, box):
            found = f"Some chunks of {array.name} were never written, and are read as {blank:g}."
            recording.notes.append(f"{found} If they are missing, give --fill-value={blank:g}.")
    asked = whole[TIME][options.frames]
    if asked and asked[0] in box[TIME] and asked[-1] in box[TIME]:  # by the file's own numbers
        box[TIME] = whole[TIME]
    for axis, name in ((SAMPLE, "trajectories"), (TIME, "frames")):
        if (kept := box[axis]) != whole[axis]:
            found = f"Only the {name} {kept[0]} to {kept[-1]} of its {len(whole[axis])} hold data"
            recording.notes.append(f"{recording.path.name}: {found}. The others were never written, and are left out.")
            recording = _cut(recording, axis, kept)
    return recording


def _stated_frames(recording: Recording, attrs: Mapping[str, Any]) -> range:
    """The frames within the dates that ARCO-ERA5's attributes call valid, with those of its preliminary ERA5T.

    A date counts only if the frame beyond it is blank, since attributes outlast the joining of files.
    """
    every = range(recording.frames)
    if recording.times is None or recording.times.ndim > 1:
        return every
    first, last = attrs.get("valid_time_start"), attrs.get("valid_time_stop_era5t", attrs.get("valid_time_stop"))
    is_valid = np.ones(len(every), bool)
    try:
        if first:
            is_valid &= recording.times >= _time_of(recording, str(first), 0)
        if last:  # a day's date includes all of that day
            is_valid &= recording.times < _time_of(recording, str(last), 86400 if len(str(last)) <= _DATE else 1)
    except ValueError:
        return every
    if not len(valid := np.flatnonzero(is_valid)):
        return every
    field = max(recording.fields, key=lambda one: one.frames)

    def is_blank(frame: int) -> bool:
        return frame in every and len(np.unique(field.read(0, range(frame, frame + 1)))) == 1

    start, stop = int(valid[0]), int(valid[-1]) + 1
    return range(start if is_blank(start - 1) else 0, stop if is_blank(stop) else len(every))


def _time_of(recording: Recording, date: str, seconds: int) -> float:
    """The recording's time so many seconds after a date."""
    units = f"seconds since {date}"
    return float(converted_times(np.array([seconds]), units, recording.time_units, recording.calendar)[0])


def _filled(arrays: list[Labelled], axis: str, box: _Box) -> range:
    """The box's entries on one axis, from the first to the last at which any of the arrays is not blank."""
    span = box[axis]
    if not all(array.stored.chunks for array in arrays):
        return span
    before = after = len(span)
    for array in arrays:
        before = _blank_entries(array, axis, span[:before], box)
        after = _blank_entries(array, axis, span[::-1][:after], box)
    return span[before : len(span) - after] or span


def _blank_entries(array: Labelled, axis: str, entries: range, box: _Box) -> int:
    """How many of these entries, from the first on, hold nothing but what an unwritten chunk does."""
    stored = array.stored
    assert stored.chunks
    place = array.axes.index(axis)
    most = max(BLOCK_BYTES * stored.shape[place] // (stored.size * stored.dtype.itemsize), 1)
    count = 0
    while some := entries[count : count + min(count + 1, most)]:
        low = min(some[0], some[-1])
        part = _within(array, box | {axis: range(low, low + len(some))})
        is_blank = np.ones(len(some), bool)
        for key in part.blocks(place):
            values = np.moveaxis(part.read(key), place, 0).reshape(len(some), -1)
            is_blank &= (np.isnan(values) if np.isnan(stored.chunks.blank) else values == stored.chunks.blank).all(1)
            if not is_blank[:: some.step][0]:
                break
        if not is_blank.all():
            return count + int(np.argmin(is_blank[:: some.step]))
        count += len(some)
    return count


def _within(array: Labelled, box: _Box) -> Stored:
    stored = array.stored
    for axis, span in box.items():
        if array.size(axis) > 1:
            stored = stored.cut(array.axes.index(axis), span.start, span.stop)
    return stored


def _has_gaps(array: Labelled, box: _Box) -> bool:
    """Whether an array has fewer chunks than the box takes."""
    if (chunks := array.stored.chunks) is None or len(chunks.shape) != len(array.axes):
        return chunks is not None
    sized = zip(array.axes, array.stored.shape, strict=True)
    spans = [box[axis] if axis in box and size > 1 else range(size) for axis, size in sized]
    counts = (span[-1] // step - span[0] // step + 1 for span, step in zip(spans, chunks.shape, strict=True))
    return chunks.written < math.prod(counts)


def _cut(recording: Recording, axis: str, kept: range) -> Recording:
    """The recording with only some of its samples, or of its frames."""
    span = slice(kept.start, kept.stop)

    def each(values: Any) -> Any:
        """Of values for each sample, those that are kept. One value stands for all."""
        return values[span] if values is not None and len(values) > 1 else values

    cut = recording.with_arrays(
        lambda one: Labelled(one.path, one.name, _within(one, {axis: kept}), one.axes, one.space)
    )
    if axis == SAMPLE:
        cut.members, cut.starts = each(cut.members), each(cut.starts)
        cut.params, cut.scalars, cut.attributes = (
            {name: each(values) for name, values in numbers.items()}
            for numbers in (cut.params, cut.scalars, cut.attributes)
        )
    if cut.times is not None:
        cut.times = cut.times[..., span] if axis == TIME else each(cut.times) if cut.times.ndim > 1 else cut.times
    if cut.labels and (dimension := cut.labels.dimensions.get(axis)):
        along = {
            name: array.cut(array.dimensions.index(dimension), kept.start, kept.stop)
            for name, array in cut.labels.coordinates.items()
            if array.dimensions and dimension in array.dimensions
        }
        texts = {name: labels[span] if name == dimension else labels for name, labels in cut.labels.texts.items()}
        cut.labels = replace(cut.labels, coordinates={**cut.labels.coordinates, **along}, texts=texts)
    return cut
