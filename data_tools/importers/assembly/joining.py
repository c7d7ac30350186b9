"""Join the recordings of several files, by their fields and in time, and find the frames that their parts repeat."""

import filecmp
import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from data_tools.errors import OpmixError
from data_tools.format.shared_frames import canonical, digest_each
from data_tools.importers.assembly.harmonising import APART
from data_tools.importers.file import natural_order
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Field, Recording, group_by, split_named
from data_tools.notices import Notices

_FEWEST_VALUES = 4  # that do not agree by chance


def join_recordings(recordings: Sequence[Recording], options: ImportOptions, notes: Notices) -> list[Recording]:
    """Join recordings in time, and then by their fields, into some that all have the same fields.

    Whatever is not joined is a further trajectory.
    """
    has_named = any(options.names(field.name) for recording in recordings[:64] for field in recording.fields)

    def wanted(recording: Recording) -> frozenset[str]:
        names = [field.name for field in recording.fields if field.role != "spare" or options.names(field.name)]
        named = list(filter(options.names, names)) if options.fields and has_named else []
        return frozenset(named or names)

    alike = group_by(recordings, wanted)
    if options.fields:
        alike = {names: some for names, some in alike.items() if any(map(options.names, names))} or alike
    series = [_join_in_time(some, options, notes) for some in alike.values()]
    if len(series) == 1:
        return series[0]
    share_a_field = len(set().union(*alike)) < sum(map(len, alike))
    differ_in_number = len(set(map(len, series))) > 1
    if share_a_field or differ_in_number:
        groups = zip(alike, series, strict=True)
        held = [f"{len(some)} like {some[0].path.name} with {', '.join(sorted(names))}" for names, some in groups]
        problem = f"The files hold different fields that do not pair up: {'; '.join(held)}."
        raise OpmixError(f"{problem} Choose among them with --fields.")
    notes.note("The files hold different fields of the same trajectories, and are joined.")
    return [_join_fields(partners) for partners in zip(*series, strict=True)]


def _join_fields(partners: Sequence[Recording]) -> Recording:
    """One recording with the fields of all the partners. Those of a single frame become static inputs."""
    first = max(partners, key=lambda recording: recording.frames)
    for other in partners:
        require_same_space(first, other)
        if other.samples not in (1, first.samples) or (other.samples < first.samples and other.frames > 1):
            raise OpmixError(f"{other.path} has {other.samples} trajectories, and {first.path} has {first.samples}.")
        if other.frames not in (1, first.frames):
            raise OpmixError(f"{other.path} has {other.frames} frames, and {first.path} has {first.frames}.")
        if other.frames != first.frames or other.times is None or first.times is None:
            continue
        if (differing := np.flatnonzero(~np.isclose(other.times, first.times, rtol=1e-7, atol=0))).size:
            frame = differing[0] % first.frames
            raise OpmixError(f"{other.path} and {first.path} differ in the time of frame {frame}.")
    fields: dict[str, Field] = {}
    for other in partners:
        for field in other.fields:
            is_static = other.frames < first.frames and field.role == "field"
            fields.setdefault(field.name, replace(field, role="input") if is_static else field)
    params = {name: values for other in partners for name, values in other.params.items()}
    scalars = {name: values for other in partners for name, values in other.scalars.items()}
    labels = first.labels
    for other in partners:  # each field's levels are in its own file
        if labels and other.labels:
            labels = replace(labels, coordinates={**other.labels.coordinates, **labels.coordinates})
    return replace(first, fields=list(fields.values()), params=params, scalars=scalars, labels=labels)


def require_same_space(first: Recording, other: Recording) -> None:
    """Refuse two recordings whose shapes, meshes or coordinates differ."""
    if list(first.space.values()) != list(other.space.values()):
        raise OpmixError(f"{other.path} has the axes {other.space}, but {first.path} has {first.space}. {APART}")
    if first.mesh != other.mesh:
        raise OpmixError(f"{other.path} has another mesh than {first.path}, and the two must share one. {APART}")
    for axis, values in first.coordinates.items():
        theirs = other.coordinates.get(axis, values)
        if np.abs(values - theirs).max() > 0.02 * np.ptp(values) / len(values):
            raise OpmixError(f"{other.path} has other values of {axis} than {first.path}. {APART}")


def _join_in_time(recordings: list[Recording], options: ImportOptions, notes: Notices) -> list[Recording]:
    """Join those recordings that continue each other. All have the same fields."""
    if len(recordings) == 1 or options.join == "samples":
        return recordings
    first = recordings[0]
    is_forced = options.join == "time"
    runs = [recordings] if is_forced else list(group_by(recordings, lambda one: (one.run, one.split)).values())
    chains = [chain for run in runs for chain in _chains(run, is_forced or run[0].run is not None, options)]
    field = first.fields[0]
    if len(chains) < len(recordings):
        notes.note(f"{len(recordings)} files follow each other in time, as {len(chains)} run(s) (--join).")
    elif options.join is None and field.is_anonymous and field.parts[0].array.name == first.path.stem:
        _require_numbered(recordings)
    return list(map(_concatenate, chains))


def _require_numbered(recordings: Sequence[Recording]) -> None:
    """Refuse files of one bare array each whose names differ in more than numbers and splits.

    u.npy and v.npy are likely two fields; run_1.npy and run_2.npy are not. A copy may have any name.
    """

    def words(path: Path) -> tuple[str, ...]:
        found = re.findall(r"[^\W\d_]+", re.sub(r"\de[-+]?\d", "", path.stem))
        return tuple(itertools.filterfalse(split_named, found))

    paths = [recording.path for recording in recordings]
    *odd, usual = sorted(group_by(paths, words).values(), key=len)
    if not all(any(filecmp.cmp(path, other, shallow=False) for other in usual) for path in itertools.chain(*odd)):
        names = [path.stem for path in paths]
        problem = f"{', '.join(names[:4])} may be fields of the same trajectories, more trajectories, or later times."
        raise OpmixError(f"{problem} Give --join fields, --join samples or --join time.")


def _chains(recordings: list[Recording], is_one_run: bool, options: ImportOptions) -> list[list[Recording]]:
    """Sort recordings into lists in which each continues the one before."""
    times = [one.times for one in recordings if one.times is not None and one.times.ndim == 1]
    starts = {float(some[0]) for some in times}
    if len(starts) < len(recordings):  # the times cannot put them in order
        folders = list(group_by(recordings, lambda one: one.path.parent).values())
        if len(starts) > 1 and len(folders) > 1 and not is_one_run:  # each folder may hold the parts of a run
            return [chain for folder in folders for chain in _chains(folder, False, options)]
        if len(starts) > 1 and len(times) == len(recordings) and (copies := _copies(recordings, len(starts))):
            # A copy of several frames is later known by its content, and noted.
            chains = _chains([one for one in recordings if one not in copies], is_one_run, options)
            return chains + [[one] for one in recordings if one in copies and one.frames > 1]
        if is_one_run:
            return [sorted(recordings, key=lambda one: natural_order(one.path))]
        return [[one] for one in recordings]
    dated = sorted(zip(recordings, times, strict=True), key=lambda pair: pair[1][0])
    chains = [[dated[0][0]]]
    for (earlier, before), (later, after) in itertools.pairwise(dated):
        steps = np.concatenate([np.diff(before), np.diff(after)])
        goes_on = not steps.size or 0 <= after[0] - before[-1] <= 1.5 * np.median(steps)
        if goes_on and after[0] == before[-1] and not options.drop_repeats:
            goes_on = _restarts(earlier, later)
        is_alike = earlier.samples == later.samples and earlier.params.keys() == later.params.keys()
        is_alike = is_alike and all(np.array_equal(v, later.params[k]) for k, v in earlier.params.items())
        if not (is_one_run or (goes_on and is_alike)):
            chains.append([])
        chains[-1].append(later)
    return chains


def _restarts(earlier: Recording, later: Recording) -> bool:
    """Whether a recording that starts at another's last time starts near its last frame, and so is no other run."""
    if earlier.frames == 1 or earlier.space != later.space:
        return True
    theirs = {one.name: one for one in later.fields}
    field = max(earlier.fields, key=lambda one: (one.name in theirs, one.role == "field", one.frames))
    before, last = field.read(0, range(field.frames)[-2:]).astype(float)[[0, -1]]
    (first,) = theirs[field.name].read(0, range(1))
    return bool(np.nansum(np.abs(first - last)) <= np.nansum(np.abs(last - before)) / 2)


def _copies(recordings: list[Recording], starts: int) -> set[Recording]:
    """The files that are copies of others, if it is only because of those that there are so few starting times."""
    alike = group_by(recordings, lambda one: None if one.times is None else one.times.tobytes()).values()
    pairs = [(first.path, other) for first, *others in alike for other in others]
    are_copies = (path != one.path and filecmp.cmp(path, one.path, shallow=False) for path, one in pairs)
    return {one for _, one in pairs} if len(alike) == starts and all(are_copies) else set()


def _unchanging(chain: list[Recording], kind: str) -> dict[str, np.ndarray]:
    """Those of the "scalars" or the "attributes" that all the parts of a run agree on."""
    first, *others = (getattr(recording, kind) for recording in chain)
    return {name: values for name, values in first.items() if all(np.array_equal(values, o.get(name)) for o in others)}


def _concatenate(chain: list[Recording]) -> Recording:
    """One recording with the frames of all those in a chain, in its order."""
    first = chain[0]
    if len(chain) == 1:
        return first
    for other in chain:
        require_same_space(first, other)
        if other.samples != first.samples:
            problem = f"{other.path} has {other.samples} trajectories, and {first.path}, before it, {first.samples}."
            raise OpmixError(problem)
    by_name = [{field.name: field for field in other.fields} for other in chain]
    fields = []
    for field in first.fields:
        if field.frames < first.frames or (field.role != "field" and first.frames == 1):
            fields.append(field)  # static
        elif all(field.name in theirs for theirs in by_name):
            fields.append(replace(field, parts=tuple(part for theirs in by_name for part in theirs[field.name].parts)))
    first = replace(first, scalars=_unchanging(chain, "scalars"), attributes=_unchanging(chain, "attributes"))
    known = [np.reshape(one.times, (-1, one.frames))[0] for one in chain if one.times is not None]
    if len(known) < len(chain):
        return replace(first, fields=fields, times=None, lines=None)
    if len({times[0] for times in known}) < len(chain):  # each part counts from zero
        dt = float(np.mean(np.diff(known[0]))) if first.frames > 1 else None
        return replace(first, fields=fields, times=None, dt=dt, lines=None)
    return replace(first, fields=fields, times=np.concatenate(known), lines=None)


def unrepeated_frames(recording: Recording, notes: Notices) -> np.ndarray:
    """The recording's frames, less those that a restart has written again with the same values."""
    contents = _Contents(recording)
    kept = _without_seams(contents) if recording.times is None else _without_repeated_times(contents, recording.times)
    if repeated := np.setdiff1d(np.arange(recording.frames), kept).tolist():
        found = f"{len(repeated)} frame(s) repeat those before a restart"
        notes.note(f"{recording.path.name}: {found}, and are left out, first at {recording.place(repeated[0])}.")
    return kept


class _Contents:
    """Compares the frames of a recording, in all its trajectories."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.fields = [field for field in recording.fields if field.frames == recording.frames]
        self.digest = functools.cache(lambda frame: xxh3_64_intdigest(self.values(frame).data))

    def values(self, frame: int) -> np.ndarray:
        """All the values of a frame, flat."""
        pairs = itertools.product(range(self.recording.samples), self.fields)
        return canonical(np.concatenate([one.read(sample, range(frame, frame + 1)).ravel() for sample, one in pairs]))

    def agree(self, ours: np.ndarray, theirs: np.ndarray) -> bool:
        """Whether two lists of frames have the same values."""
        return all(self.digest(one) == self.digest(other) for one, other in zip(ours, theirs, strict=True))


def _without_repeated_times(contents: _Contents, times: np.ndarray) -> np.ndarray:
    """Where the times go back, or a file starts at the last time of another, equal frames of one time count once."""
    frames = np.arange(contents.recording.frames)
    _, first, kinds = np.unique(times.reshape(-1, len(frames))[0], return_index=True, return_inverse=True)
    repeats = frames[first[kinds] != frames]
    originals = first[kinds][repeats]
    locate = contents.fields[0].locate
    pairs = zip(repeats, originals, strict=True)
    is_restart = all(kinds[one - 1] != kinds[one] or locate(one)[0] is not locate(other)[0] for one, other in pairs)
    return np.delete(frames, repeats) if is_restart and contents.agree(repeats, originals) else frames


def _without_seams(contents: _Contents) -> np.ndarray:
    """With no times, each file, or each folder of single frames, loses the start that it has from those before."""
    recording = contents.recording
    field = contents.fields[0]
    arrays = [part.array for part in field.parts]
    is_one_file = len({array.path for array in arrays}) == 1
    sections = itertools.groupby(arrays, lambda one: one.path if one.frames > 1 or is_one_file else one.path.parent)
    lengths = [sum(array.frames for array in some) for _, some in sections]
    kept, *later = np.split(np.arange(recording.frames), np.cumsum(lengths)[:-1])
    if not later:
        return kept
    probes = digest_each(canonical(field.probe(0, range(recording.frames), list(map(range, recording.space.values())))))
    for section in later:
        starts = np.flatnonzero(probes[kept] == probes[section[0]]).tolist()
        count = next((count for start in starts if (count := _overlap(contents, kept, start, section))), 0)
        kept = np.concatenate([kept, section[count:]])
    return kept


def _overlap(contents: _Contents, kept: np.ndarray, start: int, section: np.ndarray) -> int:
    """How many frames a section has from those that are kept, from `start` on; 0 if they differ, or only rest."""
    count = min(len(kept) - start, len(section))
    if not contents.agree(kept[start : start + count], section[:count]):
        return 0
    around = [*kept[max(start - 1, 0) : start], *section[: count + 1]]
    moves = [contents.digest(one) != contents.digest(other) for one, other in itertools.pairwise(around)]
    values = contents.values(section[count - 1])
    is_telling = len({contents.digest(frame) for frame in section[:count]}) > 1 or (all(moves) and np.ptp(values) != 0)
    return count if is_telling and count * values.size >= _FEWEST_VALUES else 0
