"""Find the frames that trajectories have from each other, and pass over those that are rightly equal.

Unrelated runs may start from one state, end in one, rest in one, or be blank. With other parameters they may pass
through one. But they do not take the same step from one frame to the next.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from data_tools.format.overlaps.digests import Digests, concatenated

UNSHARED = -1
_FEWEST_VALUES = 4  # that do not agree by chance
_FEWEST_COARSE_VALUES = 32  # the same, for readings with so few digits that they often recur
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that a product loses no bit


def number_shared_frames(trajectories: Sequence[Digests]) -> list[np.ndarray]:
    """For each trajectory, a number for each frame, which is the same wherever that frame occurs; or `UNSHARED`."""
    if len(trajectories) < 2:
        return [np.full(len(one), UNSHARED) for one in trajectories]
    lengths = np.array(list(map(len, trajectories)))
    holders = np.repeat(np.arange(len(lengths)), lengths)
    every = concatenated(trajectories)
    is_steady = lengths.max() == 1
    width = 1 if is_steady else _telling_width(every, holders)
    pairs = [_equal_stretches(every, holders, max(width, 2))]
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


def _equal_stretches(every: Digests, holders: np.ndarray, width: int) -> np.ndarray:
    """The pairs of frames, (2, pair), in stretches of `width` frames that move and that several trajectories hold."""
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
