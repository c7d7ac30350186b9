"""What tells one run from another: its member, its forecast's start, and the numbers that may be its parameters."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from data_tools.importers.containers.archive import Stored
from data_tools.importers.formats.cf import is_member
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import SAMPLE, TIME, ImportOptions
from data_tools.importers.recording import Recording, group_by
from data_tools.notices import Notices

MEMBER = "their member"
START = "the forecast's start"
# Words in the names of numbers that a program keeps about a file, and that rightly differ between the parts of a run.
_BOOKKEEPING = re.compile(
    r"t\d?|n?time\w*|dt|n?(time)?steps?|it|n?iter\w*|cycles?|n?frames?|snapshot|index|count\w*|n?rec\w*|restart\w*|parts?"
    r"|segment|chunk|set|writes?|file\w*|job\w*|wall\w*|cpu|elapsed|n?procs?|n?ranks?|threads|version|checksum|size"
    r"|\w*date|jul\w*|year|yr|month|day|doy|hour|gmt|start\w*|end|first|last|creat\w*|valid|missing"
    r"|min(imum)?|max(imum)?|mean|actual|cfl|expver"
)


def marks_of(recording: Recording, options: ImportOptions, has_attributes: bool = True) -> dict[str, tuple[str, ...]]:
    """The values, by name, that may tell a recording's trajectories from others."""
    marks: dict[str, tuple[str, ...]] = {MEMBER: _one_or_each(recording.members)} if recording.members else {}
    if recording.starts is not None:
        marks[START] = _one_or_each([f"{start:.12g}" for start in recording.starts])
    numbers = (recording.attributes if has_attributes else {}) | recording.scalars | recording.params
    for name, values in numbers.items():
        is_dropped = options.param.get(name, ()) is None or (MEMBER in marks and is_member(name))
        if not is_dropped and (is_stated(name, options) or name in recording.params or not _is_bookkeeping(name)):
            marks[name] = _one_or_each(np.asarray(values, np.float32).astype(str).tolist())
    return marks


def is_stated(name: str, options: ImportOptions) -> bool:
    """Whether --param says that the files' number of this name is a parameter."""
    return name in options.param.values()


def _is_bookkeeping(name: str) -> bool:
    return any(map(_BOOKKEEPING.fullmatch, re.findall(r"[a-z]+\d?", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())))


def _one_or_each(values: Sequence[str]) -> tuple[str, ...]:
    return tuple(values[:1] if len(set(values)) == 1 else values)


def with_runs_marked(recordings: Sequence[Recording], options: ImportOptions, notes: Notices) -> list[Recording]:
    """The recordings in a form in which equal marks mean one run.

    Those of several trajectories are taken apart if the files group them in different ways.
    """
    recordings = _with_parameters_of_files(recordings, options)
    recordings = _with_leads_apart(recordings)
    starts_count = _starts_tell_runs_apart(recordings, options)
    has_forecasts = any(one.starts is not None and len(set(one.starts)) > 1 for one in recordings)
    if (has_forecasts and not starts_count) or _are_grouped_differently(recordings, options):
        recordings = [single for one in recordings for single in _singles(one, options)]
    if not starts_count:
        return [replace(one, starts=None) for one in recordings]
    if len({one.path for one in recordings}) > 1:
        notes.note("Each start of a forecast is a trajectory (--join time makes one of those that do not overlap).")
    return list(recordings)


def _with_parameters_of_files(recordings: Sequence[Recording], options: ImportOptions) -> Sequence[Recording]:
    """Where --param has a value for each of some like files, they get those now, so that none joins another's run."""
    is_plain = len({(one.samples, *(field.name for field in one.fields)) for one in recordings}) == 1
    given = {name: values for name, values in options.param.items() if isinstance(values, tuple)}
    given = {name: values for name, values in given.items() if len(values) == len(recordings) > 1}
    if not (given and is_plain and recordings[0].samples == 1):
        return recordings
    return [
        replace(
            one,
            params=one.params | {name: np.array(values[at : at + 1]) for name, values in given.items()},
            stated=frozenset(given),
        )
        for at, one in enumerate(recordings)
    ]


def _with_leads_apart(recordings: Sequence[Recording]) -> Sequence[Recording]:
    """Where each file has one of a field's leads, for many starts, a recording for each of those starts."""
    leads = {(field.name, f"{one.lead:.9g}") for one in recordings if one.lead is not None for field in one.fields}
    counts = Counter(name for name, _ in leads)
    results = []
    for one in recordings:
        if one.lead is None or one.times is None or all(counts[field.name] == 1 for field in one.fields):
            results.append(one)
            continue
        for frame in range(one.frames):
            single = _entry(one, TIME, frame)
            single.times = one.times[..., frame : frame + 1]
            single.starts = single.times.ravel().astype(float) - one.lead
            results.append(single)
    return results


def _starts_tell_runs_apart(recordings: Sequence[Recording], options: ImportOptions) -> bool:
    """Whether there are several forecasts of several frames, which are not just the pieces of one record.

    They are such pieces if they do not overlap, and lie beside analyses, as ERA5's rain does, or --join time says so.
    """
    times: dict[tuple[str, float | None], set[float]] = {}  # of each field and start
    for one in recordings:
        if one.times is not None:
            rows = np.atleast_2d(one.times).tolist()
            starts = [None] if one.starts is None else one.starts.tolist()
            for at in range(max(len(rows), len(starts))):
                for field in one.fields:
                    if field.role == "field" and field.frames == one.frames:
                        times.setdefault((field.name, starts[at % len(starts)]), set()).update(rows[at % len(rows)])
    is_serial = options.join == "time"
    has_forecasts = overlap = False
    for keys in group_by(times, lambda key: key[0]).values():
        frames = Counter(time for key in keys for time in times[key])
        if len(keys) > 1 and any(len(times[key]) > 1 and key[1] is not None for key in keys):
            has_forecasts = True
            overlap |= max(frames.values()) > 1
        else:
            is_serial |= len(frames) > 1
    return has_forecasts and (overlap or not is_serial)


def _are_grouped_differently(recordings: Sequence[Recording], options: ImportOptions) -> bool:
    """Whether recordings of several trajectories cannot be joined whole, since they order or date them differently."""
    kinds = {tuple(field.name for field in one.fields) for one in recordings}
    clocks = {one.times.tobytes() for one in recordings if one.times is not None}
    if max(one.samples for one in recordings) == 1 or (len(kinds) == 1 and len(clocks) <= 1):
        return False
    marks = [marks_of(one, options, has_attributes=False) for one in recordings]
    for name in {name for some in marks for name in some}:
        groupings = {some[name] for some in marks if name in some}
        if max(Counter(value for values in groupings for value in set(values)).values()) > 1:
            return True
    return len(kinds) > 1 < len(clocks) and any(one.times is not None and one.times.ndim > 1 for one in recordings)


def _singles(recording: Recording, options: ImportOptions) -> list[Recording]:
    """A recording for each trajectory, if their marks tell them apart."""
    count = recording.samples
    each = [values for values in marks_of(recording, options).values() if len(values) == count]
    if count == 1 or len(set(zip(*each, strict=True))) < count:
        return [recording]
    return [_single(recording, sample) for sample in range(count)]


def _single(recording: Recording, sample: int) -> Recording:
    def own(values: np.ndarray) -> np.ndarray:
        return values[sample : sample + 1] if len(values) > 1 else values

    single = _entry(recording, SAMPLE, sample)
    single.params, single.scalars, single.attributes = (
        {name: own(values) for name, values in numbers.items()}
        for numbers in (recording.params, recording.scalars, recording.attributes)
    )
    single.members = recording.members[sample : sample + 1] if len(recording.members) > 1 else recording.members
    single.starts = None if recording.starts is None else own(recording.starts)
    single.times = None if recording.times is None else own(np.atleast_2d(recording.times))[0]
    single.published_test = range(int(sample in recording.published_test))
    return single


def _entry(recording: Recording, axis: str, at: int) -> Recording:
    """The recording with its arrays, and the coordinates that label them, cut to one sample or to one time."""

    def cut(array: Labelled) -> Labelled:
        if array.size(axis) == 1:
            return array
        stored = array.stored.cut(array.axes.index(axis), at, at + 1)
        return Labelled(array.path, array.name, stored, array.axes, array.space)

    def cut_coordinate(array: Stored, dimension: str | None) -> Stored:
        names = array.dimensions or ()
        return array.cut(names.index(dimension), at, at + 1) if dimension in names else array

    entry = recording.with_arrays(cut)
    for place, field in enumerate(entry.fields):
        parts = tuple(part._replace(quantities=part.quantities and cut(part.quantities)) for part in field.parts)
        entry.fields[place] = replace(field, parts=parts)
    if labels := recording.labels:
        along = labels.dimensions.get(axis)
        coordinates = {name: cut_coordinate(array, along) for name, array in labels.coordinates.items()}
        entry.labels = replace(labels, coordinates=coordinates)
    return entry
