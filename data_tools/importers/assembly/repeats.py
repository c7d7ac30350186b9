"""Find the frames that a recording holds twice, because the parts that it was joined from overlap."""

import functools
import itertools

import numpy as np
from xxhash import xxh3_64_intdigest

from data_tools.format.overlaps.digests import canonical, digest_each
from data_tools.importers.recording import Recording
from data_tools.notices import Notices

_FEWEST_VALUES = 4  # that do not agree by chance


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
