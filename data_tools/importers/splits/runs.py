"""Make whole runs of the imported trajectories: drop the copies, and join those that overlap."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from data_tools.format.lazy import spliced
from data_tools.format.samples import Ending
from data_tools.format.shared_frames import UNSHARED, Digests, Piece, concatenated, number_shared_frames
from data_tools.importers.assembly.imported import Imported, Segment
from data_tools.importers.containers.archive import abridged
from data_tools.importers.recording import group_by
from data_tools.trajectory import Trajectory

_MOST_NAMED = 5


@dataclass(frozen=True, eq=False)
class ImportedRun:
    """The frames of one run, or a piece of them, which become one trajectory of the dataset."""

    parts: tuple[Segment, ...]  # one after another. Each but the first starts just after a frame that they share
    frames: range  # of all the parts together
    named: Mapping[str, Path]  # the splits that its files or groups are named after, each with such a file
    is_published_test: bool = False
    digests: Digests | None = None  # of all its parts; None if it is known to share no frame
    numbers: np.ndarray | None = None  # of the frames that it shares with other runs
    group: int | None = None  # the same for runs that shared frames link
    environment: int = 0
    after: Ending | None = None  # the stored trajectory that it continues

    @property
    def params(self) -> Mapping[str, float]:
        """The run's parameters."""
        return self.parts[0].params

    def cut(self, piece: Piece) -> "ImportedRun":
        """A piece of its own frames."""
        return replace(self, frames=self.frames[piece.frames.start : piece.frames.stop], after=piece.after)

    def trajectory(self, imported: Imported, reported: int = 0) -> Trajectory:
        """The trajectory, whose frames are read when they are sliced. Its first `reported` have been read before."""
        pieces = []
        times: list[np.ndarray] = []
        start = 0
        shift = 0.0  # from a part's own times to the first part's
        clock = imported.times(self.parts[0])
        for place, part in enumerate(self.parts):
            if place:
                before, *own = imported.times(replace(part, frames=range(part.frames.start - 1, part.frames.stop)))
                shift += clock[-1] - before
                clock = np.array(own)
            inside = slice(max(self.frames.start - start, 0), max(self.frames.stop - start, 0))
            if frames := part.frames[inside]:
                seen = max(reported - sum(map(len, times)), 0)
                pieces.append(imported.trajectory(replace(part, frames=frames), seen))
                times.append(clock[inside] + shift if place else clock[inside])
            start += len(part.frames)
        whole = spliced([(piece, range(len(piece.fields))) for piece in pieces])
        return replace(whole, params=self.params, environment=self.environment, times=np.concatenate(times))


def whole_runs(imported: Imported, digests: Sequence[Digests | None]) -> list[ImportedRun]:
    """The runs, in the order of the files. `digests` are those of the imported trajectories."""
    items = imported.items
    known = {at: one for at, one in enumerate(digests) if one is not None}
    overlaps = sorted(_overlaps(known, items), key=lambda overlap: -overlap[2])
    within: dict[int, int] = {}  # each copy, and a trajectory that holds all its frames
    worth = {at: (len(one), not imported.is_in_half_precision(items[at].recording), -at) for at, one in known.items()}
    for first, second, _, goes_on in overlaps:
        if not goes_on and worth[first] > worth[second]:
            within.setdefault(second, first)
    following = _successors([one for one in overlaps if not within.keys() & one[:2] and one[3]])
    copies = group_by(sorted(within), lambda copy: _last(copy, within))
    later = {second for second, _ in following.values()}
    found = {}
    for head in (at for at in range(len(items)) if at not in within and at not in later):
        chain = [(head, 0)]
        while chain[-1][0] in following:
            chain.append(following[chain[-1][0]])
        members = [member for at, _ in chain for member in (at, *copies.get(at, ()))]
        parts = tuple(replace(items[at], frames=items[at].frames[count:]) for at, count in chain)
        spans = zip(chain, parts, strict=True)
        found[min(members)] = ImportedRun(
            parts,
            range(sum(len(part.frames) for part in parts)),
            {split: imported.path_of(items[at]) for at in members if (split := items[at].split)},
            any(items[at].is_published_test for at in members),
            concatenated([known[at].cut(part.frames) for (at, _), part in spans]) if head in known else None,
        )
    if within:
        names = _listing(imported, sorted(within))
        imported.notes.note(f"{len(within)} trajectories only repeat frames of others, and are left out: {names}.")
    if following:
        joined = sorted(later | following.keys())
        result = f"are joined into {len(joined) - len(later)}: {_listing(imported, joined)}"
        imported.notes.note(f"{len(joined)} trajectories overlap, and {result}.")
    return [found[at] for at in sorted(found)]


def _overlaps(known: Mapping[int, Digests], items: Sequence[Segment]) -> Iterator[tuple[int, int, int, bool]]:
    """Each two trajectories of which the second starts within the first, and agrees with it until either ends.

    They come with the number of frames that both have, and with whether the second goes on.
    """
    numbers = dict(zip(known, number_shared_frames(list(known.values())), strict=True))
    seeds = {at: int(np.argmax(own != UNSHARED)) for at, own in numbers.items() if (own != UNSHARED).any()}
    starting = group_by(seeds, lambda at: (known[at].conditions, int(numbers[at][seeds[at]])))
    for first in seeds:
        ours = known[first]
        for frame, number in enumerate(numbers[first].tolist()):
            for second in starting.get((ours.conditions, number), ()):
                theirs = known[second]
                start = frame - seeds[second]
                count = min(len(ours) - start, len(theirs))
                if first == second or start < 0 or (ours.frames[start : start + count] != theirs.frames[:count]).any():
                    continue
                steps = [items[at].params.get("dt", 1) for at in (first, second)]
                is_one_frame = count == 1 and ours.is_telling[start] and math.isclose(*steps, rel_tol=0.02)
                if is_one_frame or theirs.moves[1:count].any():
                    yield first, second, count, count < len(theirs)


def _successors(overlaps: Sequence[tuple[int, int, int, bool]]) -> dict[int, tuple[int, int]]:
    """For each trajectory, the one that continues it and the frames that both have. Earlier overlaps are preferred."""
    following: dict[int, tuple[int, int]] = {}
    later = set()
    other_end: dict[int, int] = {}  # of each chain, from both its ends
    for first, second, count, _ in overlaps:
        head, tail = other_end.get(first, first), other_end.get(second, second)
        if first not in following and second not in later and head != second:  # or a periodic run would close a ring
            following[first] = second, count
            later.add(second)
            other_end |= {head: tail, tail: head}
    return following


def _last(copy: int, within: Mapping[int, int]) -> int:
    while copy in within:
        copy = within[copy]
    return copy


def _listing(imported: Imported, places: Sequence[int]) -> str:
    return abridged([imported.label(imported.items[at]) for at in places[: _MOST_NAMED + 1]], _MOST_NAMED)
