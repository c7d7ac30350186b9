"""Find what several files repeat: the frames that a restart has written again, and static fields."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from data_tools.format.shared_frames import canonical, digest_each
from data_tools.importers.recording import Field, Recording
from data_tools.notices import Notices

_FEWEST_VALUES = 4  # that do not agree by chance
# Of what a step changes. A restart on other processors, or a download that is packed anew, differs by far less.
NEAR = 0.1
_SAME_TIME = 0.01  # of a step


def is_near(field: Field, frame: int, other: Field, other_frame: int, share: float = NEAR) -> bool:
    """Whether two frames differ by at most this share of what a step of the first field changes there."""
    first = max(frame - 1, 0)
    pair = field.read(0, range(first, first + 2)).astype(float)
    (theirs,) = other.read(0, range(other_frame, other_frame + 1))
    if not (distances := np.abs(pair[frame - first] - theirs)).size or np.isnan(distances).all():
        return False
    is_telling = distances.size >= _FEWEST_VALUES or share > NEAR
    return bool(np.nansum(distances) <= is_telling * share * np.nansum(np.abs(pair[1] - pair[0])))


def are_equal(static: Sequence[Field]) -> bool:
    """Whether several files have the same values of a static field, as far as packing them into integers allows."""
    first, *others = static
    for sample in range(max(field.parts[0].array.samples for field in static)):
        ours = first.read(sample, range(1)).astype(float)
        rounding = 1e-4 * float(np.nan_to_num(np.fmax.reduce(ours, None) - np.fmin.reduce(ours, None)))
        for theirs in (other.read(sample, range(1)) for other in others):
            if ours.shape != theirs.shape or not np.allclose(ours, theirs, 1e-6, rounding, equal_nan=True):
                return False
    return True


def same_time_slack(*series: np.ndarray) -> float:
    """How far apart two times of these series may be, and still be one."""
    steps = [np.median(gaps[gaps > 0]) for times in series if ((gaps := np.abs(np.diff(times))) > 0).any()]
    rounding = max(float(np.spacing(np.abs(times).max())) for times in series)
    step = float(min(steps, default=np.inf))
    return max(_SAME_TIME * step, min(rounding, 0.4 * step)) if steps else 2 * rounding


def unrepeated_frames(recording: Recording, notes: Notices) -> np.ndarray:
    """The recording's frames, less those that a restart has written again with the same values, or nearly."""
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
    """Where the times go back, or a file starts at the last time of another, like frames of one time count once."""
    frames = np.arange(contents.recording.frames)
    first = first_of_each_time(times.reshape(-1, len(frames))[0])
    repeats = frames[first != frames]
    originals = first[repeats]
    locate = contents.fields[0].locate
    pairs = list(zip(repeats, originals, strict=True))
    if not all(first[one - 1] != first[one] or locate(one)[0] is not locate(other)[0] for one, other in pairs):
        return frames
    differing = [(one, other) for one, other in pairs if contents.digest(one) != contents.digest(other)]
    predicted = [field for field in contents.fields if field.role == "field"] or contents.fields
    are_near = all(is_near(field, other, field, one) for one, other in differing for field in predicted)
    return np.delete(frames, repeats) if are_near else frames


def first_of_each_time(times: np.ndarray) -> np.ndarray:
    """For each frame, the first that has its time. A restart may round its times in another way."""
    order = np.argsort(times, kind="stable")
    is_new = ~(np.diff(times[order], prepend=-np.inf) <= same_time_slack(times) / 100)
    first = np.empty(len(times), int)
    first[order] = np.minimum.reduceat(order, np.flatnonzero(is_new))[np.cumsum(is_new) - 1]
    return first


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
