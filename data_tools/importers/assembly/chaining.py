"""Join recordings of the same fields in time, where they are the parts of one run."""

import filecmp
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.assembly.file_names import telling_words
from data_tools.importers.assembly.harmonising import require_same_space
from data_tools.importers.assembly.repeats import NEAR, are_equal, is_near, same_time_slack
from data_tools.importers.assembly.run_marks import MEMBER, START, is_stated, marks_of
from data_tools.importers.file import natural_order
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Field, Recording, group_by, split_named
from data_tools.notices import Notices

_Chain = list[Recording]  # in which each continues the one before


def chained(recordings: list[Recording], options: ImportOptions, notes: Notices) -> list[Recording]:
    """Join those recordings that continue each other, and have the same marks."""
    if len(recordings) == 1 or options.join == "samples":
        return recordings
    is_forced = options.join == "time"
    marks = _telling_marks(recordings, options, notes)
    places = {recording: place for place, recording in enumerate(recordings)}
    chains = []
    for some in group_by(recordings, lambda one: is_forced or (one.run, one.split)).values():
        is_one_run = is_forced or some[0].run is not None
        runs = group_by(some, marks.__getitem__).values()
        found = [chain for run in runs for chain in _chains(run, is_one_run, options)]
        if len(runs) > 1:
            by_time = len({_start(one) for one in some} - {None}) == len(some)
            found.sort(key=lambda chain: _start(chain[0]) or 0.0 if by_time else min(map(places.__getitem__, chain)))
        chains += found
    field = recordings[0].fields[0]
    if len(chains) < len(recordings):
        notes.note(f"{len(recordings)} files follow each other in time, as {len(chains)} run(s) (--join).")
    elif options.join is None and field.is_anonymous and field.array_name == recordings[0].path.stem:
        _require_numbered(recordings)
    return [concatenated(chain, options, notes) for chain in chains]


def _telling_marks(recordings: Sequence[Recording], options: ImportOptions, notes: Notices) -> dict[Recording, tuple]:
    """For each recording, the values of the marks that tell the runs apart.

    A number that changes with every frame is a result, and no parameter.
    """
    marks = [marks_of(one, options) for one in recordings]
    are_frames = all(one.frames == 1 for one in recordings)
    telling = []
    for name in dict.fromkeys(name for some in marks for name in some):
        counts = Counter(some[name] for some in marks if name in some)
        if len(counts) == 1:
            continue
        first = next(one for one, some in zip(recordings, marks, strict=True) if name in some)
        is_certain = name in (MEMBER, START, *first.stated) or is_stated(name, options) or min(counts.values()) > 1
        is_likely = not are_frames or (name in first.params and first.run is None)
        if is_certain or (is_likely and options.join != "time"):
            telling.append(name)
        elif is_likely:
            notes.warn(f"the files differ in {name}, and are joined as --join time says.")
    numbers = [name for name in telling if name not in (MEMBER, START, *recordings[0].stated)]
    if numbers and len({_start(one) for one in recordings} - {None}) == len(recordings):
        notes.note(f"Files that differ in {', '.join(numbers)} are not one run (--param {numbers[0]}=none).")
    return {one: tuple(map(some.get, telling)) for one, some in zip(recordings, marks, strict=True)}


def _start(recording: Recording) -> float | None:
    """The earliest time of a recording's first trajectory."""
    return None if recording.times is None else float(_times(recording).min())


def _times(recording: Recording) -> np.ndarray:
    assert recording.times is not None
    return np.atleast_2d(recording.times)[0]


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


def _chains(recordings: list[Recording], is_one_run: bool, options: ImportOptions) -> list[_Chain]:
    """Sort recordings whose marks are the same into chains."""
    starts = {_start(one) for one in recordings} - {None}
    if len(starts) == len(recordings):
        return _chains_by_times(recordings, is_one_run, options)
    if len(starts) > 1:
        folders = group_by(recordings, lambda one: one.path.parent).values()
        are_timed = all(one.times is not None for one in recordings)
        if are_timed and len(runs := _runs_by_names(recordings)) > 1:
            return [chain for run in runs for chain in _chains(run, is_one_run, options)]
        if len(folders) > 1 and not is_one_run:  # each folder may hold the parts of a run
            return [chain for folder in folders for chain in _chains(folder, False, options)]
        if are_timed and (copies := _copies(recordings, len(starts))):
            # A copy of several frames is later known by its content, and noted.
            chains = _chains([one for one in recordings if one not in copies], is_one_run, options)
            return chains + [[one] for one in recordings if one in copies and one.frames > 1]
    if is_one_run:
        return [sorted(recordings, key=lambda one: natural_order(one.path))]
    return [[one] for one in recordings]


def _runs_by_names(recordings: list[Recording]) -> list[list[Recording]]:
    """Group files such as run2_part1.nc by the words of their paths that do not go with their times.

    There is one group unless all the groups start at the same time.
    """
    words = telling_words([one.path for one in recordings])
    starts = list(map(_start, recordings))
    if len(set(map(len, words))) > 1:
        return [recordings]
    of_runs = [row for row in zip(*words, strict=True) if len(set(zip(starts, row, strict=True))) > len(set(starts))]
    runs = list(group_by(range(len(recordings)), lambda at: tuple(row[at] for row in of_runs)).values())
    start_alike = len({min(starts[at] or 0.0 for at in run) for run in runs}) == 1
    return [[recordings[at] for at in run] for run in runs] if start_alike else [recordings]


def _copies(recordings: list[Recording], starts: int) -> set[Recording]:
    """The files that are copies of others, if it is only because of those that there are so few starting times."""
    alike = group_by(recordings, lambda one: None if one.times is None else one.times.tobytes()).values()
    pairs = [(first.path, other) for first, *others in alike for other in others]
    are_copies = (path != one.path and filecmp.cmp(path, one.path, shallow=False) for path, one in pairs)
    return {one for _, one in pairs} if len(alike) == starts and all(are_copies) else set()


def _chains_by_times(recordings: list[Recording], is_one_run: bool, options: ImportOptions) -> list[_Chain]:
    first, *others = sorted(recordings, key=lambda one: _start(one) or 0.0)
    chains = [[first]]
    furthest = first  # of the last chain: a restart may have ended before the run that it restarted
    for later in others:
        if is_one_run or _continues(furthest, later, options):
            chains[-1].append(later)
            furthest = max(later, furthest, key=lambda one: _times(one).max())
        else:
            chains.append([furthest := later])
    return chains


def _continues(earlier: Recording, later: Recording, options: ImportOptions) -> bool:
    """Whether a recording that starts later goes on from another: a step after its end, or as a restart."""
    if earlier.samples != later.samples or earlier.params.keys() != later.params.keys():
        return False
    before, after = _times(earlier), _times(later)
    steps = np.abs(np.concatenate([np.diff(before), np.diff(after)]))
    if not steps.size:
        return True
    slack = same_time_slack(before, after)
    if (gap := after.min() - before.max()) > slack:
        return bool(gap <= 1.5 * np.median(steps)) and _move_together(earlier, later)
    if gap >= -slack and (options.drop_repeats or earlier.frames == 1):
        return True
    common = [(int(np.argmin(np.abs(before - time))), time) for time in (after.min(), min(after.max(), before.max()))]
    pairs = [(at, int(np.argmin(np.abs(after - time)))) for at, time in common]
    if earlier.space != later.space or any(abs(before[ours] - after[theirs]) > slack for ours, theirs in pairs):
        return gap >= -slack
    field = max(earlier.fields, key=lambda one: (one.role == "field", one.frames))
    (other,) = (one for one in later.fields if one.name == field.name)
    if gap >= -slack:  # one frame in common, which is refused later if it is near and no nearer
        return is_near(field, pairs[0][0], other, pairs[0][1], 0.5)
    compared = pairs[:1] if options.drop_repeats else pairs  # or a branch of the run would be taken for it
    return all(is_near(field, ours, other, theirs, NEAR) for ours, theirs in compared)


def _move_together(earlier: Recording, later: Recording) -> bool:
    """Whether all the trajectories of two recordings are as far apart in time as the first are."""
    assert earlier.times is not None and later.times is not None
    gaps = np.atleast_2d(later.times)[:, 0] - np.atleast_2d(earlier.times)[:, 0]
    return bool(np.ptp(gaps) <= same_time_slack(_times(earlier), _times(later)))


def concatenated(chain: _Chain, options: ImportOptions, notes: Notices) -> Recording:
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
    fields = [_one_after_another([own[field.name] for own in by_name], chain, notes) for field in first.fields]
    joined = replace(first, fields=fields, times=None, lines=None)
    joined.params, joined.scalars, joined.attributes = (
        _unchanging([getattr(one, kind) for one in chain], options, notes if kind != "attributes" else None)
        for kind in ("params", "scalars", "attributes")
    )
    known = [np.atleast_2d(one.times) for one in chain if one.times is not None]
    if len(known) < len(chain) or joined.frames == 1:
        return joined
    if len({times[0, 0] for times in known}) == 1 or (known[1][0, 0] == known[0][0, 0] and first.frames > 1):
        # Each part counts from zero.
        return replace(joined, dt=float(np.mean(np.diff(known[0]))) if first.frames > 1 else None)
    rows = max(map(len, known))
    times = np.concatenate([np.broadcast_to(some, (rows, some.shape[1])) for some in known], axis=1)
    return replace(joined, times=times if rows > 1 else times[0])


def _one_after_another(pieces: Sequence[Field], chain: _Chain, notes: Notices) -> Field:
    """A field with the frames of its pieces. A static one stays so, unless it differs between them."""
    first = pieces[0]
    if first.frames == chain[0].frames and (first.role != "input" or any(piece.frames > 1 for piece in pieces)):
        return replace(first, parts=tuple(part for piece in pieces for part in piece.parts))
    if are_equal(pieces):
        return first
    if chain[0].frames > 1:
        notes.note(f"{first.name} differs between the parts of a run, so it varies in time.")
    counts = [one.frames // piece.frames for one, piece in zip(chain, pieces, strict=True)]
    return replace(
        first, parts=tuple(part for piece, n in zip(pieces, counts, strict=True) for part in piece.parts * n)
    )


def _unchanging(
    numbers: Sequence[dict[str, np.ndarray]], options: ImportOptions, notes: Notices | None
) -> dict[str, np.ndarray]:
    """Those numbers that all the parts of a run agree on, or that --param deals with."""
    first, *others = numbers
    kept = {
        name: values
        for name, values in first.items()
        if name in options.param or all(np.allclose(values, own.get(name, np.nan), rtol=1e-6, atol=0) for own in others)
    }
    if notes is not None and (left := sorted({name for own in numbers for name in own} - kept.keys())):
        notes.note(f"Left out, as they differ between the parts of a run: {', '.join(left)}.")
    return kept
