"""Know frames by their content, find those that trajectories have from each other, and leave each in one split.

Unrelated runs may start from one state, end in one, rest in one, or be blank. With other parameters they may pass
through one. But they do not take the same step from one frame to the next.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from xxhash import xxh3_64_intdigest

from data_tools.format.samples import Ending
from data_tools.trajectory import Trajectory

Rounding = Callable[[np.ndarray], np.ndarray]  # of float32 frames, to the precision at which they are compared
_VALUES_AT_ONCE = 2**21
_AT_REST = 4 * np.finfo(np.float32).eps  # of a field's size: a smaller change is rounding
_FIRST_LOOK = 64  # points, which nearly always show that a frame has moved
UNSHARED = -1
_FEWEST_VALUES = 4  # that do not agree by chance
_FEWEST_COARSE_VALUES = 32  # the same, for readings with so few digits that they often recur
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that a product loses no bit
_NONE = ""


@dataclass(frozen=True, eq=False)
class Digests:
    """What tells one trajectory's frames from those of others. Each array has an entry for each frame."""

    conditions: int  # a digest of the parameters, the static fields and the mesh
    frame_size: int  # values
    frames: np.ndarray  # uint64, of the fields and the forcing
    moves: np.ndarray  # whether the fields differ from those of the frame before by more than rounding
    is_blank: np.ndarray  # whether each field is the same everywhere, or missing

    def __len__(self) -> int:
        return len(self.frames)

    def cut(self, span: range) -> "Digests":
        """The digests of some consecutive frames."""
        some = slice(span.start, span.stop)
        return replace(self, frames=self.frames[some], moves=self.moves[some], is_blank=self.is_blank[some])

    @property
    def is_telling(self) -> np.ndarray:
        """Which frames an unrelated run could not hold as well: those that are neither blank nor at rest."""
        return self.moves & np.append(self.moves[1:], True) & ~self.is_blank


def concatenated(parts: Sequence[Digests]) -> Digests:
    """The digests of frames that follow each other."""
    return replace(
        parts[0],
        frames=np.concatenate([part.frames for part in parts]),
        moves=np.concatenate([part.moves for part in parts]),
        is_blank=np.concatenate([part.is_blank for part in parts]),
    )


def digests_of(trajectory: Trajectory, rounding: Rounding | None = None, span: range | None = None) -> Digests:
    """Digest a trajectory's frames, or a `span` of them, reading a few at a time."""
    span = span or range(len(trajectory.fields))
    frame_size = math.prod(trajectory.fields.shape[1:])
    conditions = _conditions_of(trajectory)
    count = max(_VALUES_AT_ONCE // frame_size, 1)
    parts = []
    before = None
    for start in span[::count]:
        some = slice(start, min(start + count, span.stop))
        fields = _as_rows(trajectory.fields[some], rounding)
        frames = digest_each(fields)
        if trajectory.forcing is not None:
            frames = digest_each(np.stack([frames, digest_each(_as_rows(trajectory.forcing[some], rounding))], 1))
        low, high = np.fmin.reduce(fields, 2), np.fmax.reduce(fields, 2)
        is_blank = ~(high > low).any(1) if fields.shape[2] > 1 else np.isnan(low).all(1)
        parts.append(Digests(conditions, frame_size, frames, _moves(fields, before, np.fmax(high, -low)), is_blank))
        before = fields[-1]
    return concatenated(parts)


def digest_each(arrays: np.ndarray) -> np.ndarray:
    """A digest of the bytes of each entry along the first axis."""
    return np.fromiter(map(xxh3_64_intdigest, np.ascontiguousarray(arrays)), np.uint64, len(arrays))


def canonical(values: np.ndarray) -> np.ndarray:
    """The values in float32, with one zero and one NaN, so that equal values have equal bytes."""
    with np.errstate(over="ignore", invalid="ignore"):
        result = np.add(values, np.float32(0), dtype=np.float32, order="C")
    result[np.isnan(result)] = np.nan
    return result


def in_float16(frames: np.ndarray) -> np.ndarray:
    """The rounding for frames of which some copy was saved in float16."""
    with np.errstate(over="ignore"):
        return frames.astype(np.float16)


def spans_of(mask: np.ndarray) -> list[range]:
    """The spans in which a mask is true."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return list(itertools.starmap(range, edges.reshape(-1, 2).tolist()))


def _as_rows(frames: np.ndarray, rounding: Rounding | None) -> np.ndarray:
    """Frames (time, field, *space) as they are compared: (time, field, point)."""
    values = canonical(np.asarray(frames))
    if rounding:
        with np.errstate(over="ignore", invalid="ignore"):
            values = canonical(rounding(values))
    return values.reshape(*values.shape[:2], -1)


def _conditions_of(trajectory: Trajectory) -> int:
    """The time step is left out, since a copy may have lost its times."""
    params = sorted((name, f"{value:.7g}") for name, value in trajectory.params.items() if name != "dt")
    static = None if trajectory.static is None else digest_each(canonical(trajectory.static)[None]).tolist()
    return xxh3_64_intdigest(repr((params, static, trajectory.mesh and trajectory.mesh.digest)).encode())


def _moves(fields: np.ndarray, before: np.ndarray | None, sizes: np.ndarray) -> np.ndarray:
    """Whether each frame (time, field, point) differs from the one before. `sizes` are its largest magnitudes."""
    slack = _AT_REST * sizes[..., None]
    moves = np.ones(len(fields), bool)
    some = fields[..., :: max(fields.shape[2] // _FIRST_LOOK, 1)]
    with np.errstate(over="ignore", invalid="ignore"):
        moves[1:] = (np.abs(np.diff(some, axis=0)) > slack[1:]).any((1, 2))
        for frame in np.flatnonzero(~moves):
            moves[frame] = (np.abs(fields[frame] - fields[frame - 1]) > slack[frame]).any()
        if before is not None:
            moves[0] = (np.abs(fields[0] - before) > slack[0]).any()
    return moves


def number_shared_frames(trajectories: Sequence[Digests]) -> list[np.ndarray]:
    """For each trajectory, a number for each frame, which is the same wherever that frame occurs; or `UNSHARED`."""
    if len(trajectories) < 2:
        return [np.full(len(one), UNSHARED) for one in trajectories]
    lengths = np.array(list(map(len, trajectories)))
    holders = np.repeat(np.arange(len(lengths)), lengths)
    every = concatenated(trajectories)
    is_steady = lengths.max() == 1
    width = 1 if is_steady else _telling_width(every, holders)
    pairs = [_equal_windows(every, holders, max(width, 2))]
    if width == 1:
        pairs.append(_equal_frames(trajectories, every, holders, is_steady))
    matches = _extended(np.concatenate(pairs, 1), every.frames, holders)
    numbers = np.full(len(holders), UNSHARED)
    if matches.size:
        numbers[matches] = _components(matches, len(holders))[matches]
    return np.split(numbers, np.cumsum(lengths)[:-1])


def groups_of(numbers: Sequence[np.ndarray]) -> list[int]:
    """For each trajectory, the first of those that it is linked to by shared frames, directly or through others."""
    holders = np.repeat(np.arange(len(numbers)), list(map(len, numbers)))
    every = np.concatenate([np.zeros(0, int), *numbers])
    if not (links := holders[_matches(every, np.flatnonzero(every != UNSHARED), holders)]).size:
        return list(range(len(numbers)))
    components = _components(links, len(numbers))
    return np.unique(components, return_index=True)[1][components].tolist()


def _telling_width(every: Digests, holders: np.ndarray) -> int:
    """How many frames in a row must agree to rule out chance. It is more than one only for a time series."""
    if every.frame_size >= _FEWEST_VALUES:
        return 1
    moving = (every.frames + holders.astype(np.uint64))[every.moves & np.append(True, np.diff(every.frames) != 0)]
    is_coarse = len(np.unique(moving)) < 0.99 * len(moving)
    return (_FEWEST_COARSE_VALUES if is_coarse else _FEWEST_VALUES) // every.frame_size


def _equal_windows(every: Digests, holders: np.ndarray, width: int) -> np.ndarray:
    """The pairs of frames, (2, pair), in windows of `width` frames that move and that several trajectories hold."""
    if len(holders) < width:
        return np.zeros((2, 0), int)
    keys = np.zeros(len(holders) - width + 1, np.uint64)
    for frames in sliding_window_view(every.frames, width).T:
        keys = keys * _MIXER + frames
    counts = holders[: len(keys)] == holders[width - 1 :]
    counts &= sliding_window_view(every.moves[1:], width - 1).sum(1) >= width // 2
    counts &= ~sliding_window_view(every.is_blank, width).all(1)
    starts = _matches(keys, np.flatnonzero(counts), holders)
    if width > 2:  # a series of few levels, such as a switch's, repeats by chance for much longer
        levels = np.diff(np.sort(sliding_window_view(every.frames, width)[starts[0]])).astype(bool).sum(1) + 1
        starts = starts[:, levels >= min(width, 8)]
    is_last = ~np.isin((starts[0] + 1) * len(holders) + starts[1] + 1, starts[0] * len(holders) + starts[1])
    return np.concatenate([starts, *(starts[:, is_last] + offset for offset in range(1, width))], 1)


def _equal_frames(trajectories: Sequence[Digests], every: Digests, holders: np.ndarray, is_steady: bool) -> np.ndarray:
    """The pairs of telling frames that are equal under equal conditions, unless all start or all end their runs."""
    conditions = np.array([one.conditions for one in trajectories], np.uint64)
    keys = every.frames * _MIXER + conditions[holders]
    counts = ~np.isin(keys, keys[~np.concatenate([one.is_telling for one in trajectories])])
    if not is_steady:
        for is_at_an_end in (np.diff(holders, prepend=-1) != 0, np.diff(holders, append=-1) != 0):
            counts &= np.isin(keys, keys[~is_at_an_end])
    return _matches(keys, np.flatnonzero(counts), holders)


def _matches(keys: np.ndarray, places: np.ndarray, holders: np.ndarray) -> np.ndarray:
    """Pair each of `places` with the first that has its key, if more than one trajectory holds that key."""
    _, first, kinds = np.unique(keys[places], return_index=True, return_inverse=True)
    firsts = places[first][kinds]
    is_paired = np.isin(kinds, kinds[holders[firsts] != holders[places]]) & (firsts != places)
    return np.stack([firsts, places])[:, is_paired]


def _extended(matches: np.ndarray, frames: np.ndarray, holders: np.ndarray) -> np.ndarray:
    """Follow each match in both directions while the frames agree, which takes in the blank and the resting ones."""
    found = [matches]
    for step in (-1, 1):
        has_neighbour = np.diff(holders, **{"prepend" if step < 0 else "append": -1}) == 0
        is_reached = np.zeros(len(frames), bool)
        is_reached[matches[1]] = True
        ends = matches
        while ends.size:
            ends = ends[:, has_neighbour[ends].all(0)] + step
            ends = ends[:, (frames[ends[0]] == frames[ends[1]]) & ~is_reached[ends[1]]]
            is_reached[ends[1]] = True
            found.append(ends)
    return np.concatenate(found, 1)


def _components(links: np.ndarray, count: int) -> np.ndarray:
    """The connected component of each of `count` nodes."""
    from scipy.sparse import coo_array, csgraph  # slow to import, and seldom needed

    graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), (count, count))
    return csgraph.connected_components(graph, directed=False)[1]


class Piece(NamedTuple):
    """Frames of a trajectory that go into a split. With `after`, the first is the last of a stored trajectory."""

    split: str
    frames: range
    after: Ending | None = None


class FrameOwners:
    """Which split has each shared frame. Frames go by the numbers that `number_shared_frames` gives them.

    A trajectory needs `fewest` frames. With `repeats`, a split may hold a frame twice, and so cuts fewer trajectories.
    """

    def __init__(self, fewest: int, repeats: bool = False) -> None:
        self.lost = 0  # frames that no split has, since they are too few for a trajectory
        self._fewest = fewest
        self._repeats = repeats
        self._splits: dict[int, str] = {}
        self._endings: dict[int, Ending] = {}  # of the stored trajectories that can go on, by their last frames

    def add(self, numbers: np.ndarray, split: str, ending: Ending | None = None) -> None:
        """Record that a split has these frames."""
        for number in numbers[numbers != UNSHARED].tolist():
            self._splits.setdefault(number, split)
        if ending and numbers[-1] != UNSHARED and self._splits[numbers[-1]] == split:
            self._endings.setdefault(numbers[-1], ending)

    def splits_of(self, numbers: np.ndarray) -> set[str]:
        """The splits that have any of these frames."""
        return {self._splits[number] for number in numbers.tolist() if number in self._splits}

    def place(self, numbers: np.ndarray, conditions: int, is_ood: bool, wanted: str | None = None) -> list[Piece]:
        """Choose and record the pieces that hold the frames which no split has yet.

        They go to the `wanted` split if they are long enough. Otherwise they join the frames beside them, and repeat
        as many of those as a trajectory needs.
        """
        owners = np.array([self._splits.get(number, _NONE) for number in numbers.tolist()], "U5")
        pieces = []
        if wanted:
            for span in spans_of(np.isin(owners, [_NONE, wanted] if self._repeats else [_NONE])):
                if len(span) >= min(self._fewest, len(numbers)):
                    pieces.append(Piece(wanted, span))
                    owners[span] = wanted
        joining: dict[str, np.ndarray] = {}
        for span in spans_of(owners == _NONE):
            beside = [str(owners[frame]) for frame in (span.start - 1, span.stop) if 0 <= frame < len(owners)]
            if (owners[span] != _NONE).all() or (len(span) == 1 and len(set(beside)) > 1):  # the gap between splits
                continue
            beside = [split for split in beside if (split == "ood") == is_ood]
            ending = self._endings.get(numbers[span.start - 1]) if span.start else None
            if ending and ending.conditions == conditions and owners[span.start - 1] in beside:
                del self._endings[numbers[span.start - 1]]
                pieces.append(Piece(beside[0], range(span.start - 1, span.stop), ending))
                owners[span] = beside[0]
                continue
            for split in beside or (["ood"] if is_ood else ["train"]):
                if padded := self._padded(span, np.isin(owners, [_NONE, split])):
                    joining.setdefault(split, np.zeros(len(owners), bool))[padded] = True
                    owners[padded] = split
                    break
            else:
                self.lost += len(span)
        pieces += [Piece(split, span) for split, mask in joining.items() for span in spans_of(mask)]
        for piece in pieces:
            self.add(numbers[piece.frames], piece.split)
        return pieces

    def _padded(self, span: range, is_free: np.ndarray) -> range | None:
        """A span with enough free frames around it to make a trajectory; None if there are too few."""
        room = next(room for room in spans_of(is_free) if span.start in room)
        start = max(min(span.start, span.stop - self._fewest), room.start)
        stop = max(min(span.stop, room.stop), start + self._fewest)
        return range(start, stop) if stop <= room.stop else None
