"""Trajectories whose frames are read only when they are sliced."""

import itertools
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from data_tools.format.dataset import Dataset
from data_tools.trajectory import Trajectory

_ALONG_TIME = ("fields", "forcing", "quantities")


@dataclass(frozen=True)
class _LazyArray:
    shape: tuple[int, ...]  # (time, field, *space)
    read: Callable[[range], np.ndarray]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, span: slice) -> np.ndarray:
        return self.read(range(len(self))[span])


def lazily(like: Trajectory, frames: int, read: Callable[[str, range], np.ndarray]) -> Trajectory:
    """A trajectory of so many frames. `read` gives a span of those of its arrays along time that `like` has."""
    shapes = {name: array.shape for name in _ALONG_TIME if (array := getattr(like, name)) is not None}
    arrays: Any = {name: _LazyArray((frames, *shape[1:]), partial(read, name)) for name, shape in shapes.items()}
    return replace(like, **arrays)


def lazily_read(dataset: Dataset, index: int) -> Trajectory:
    """A stored trajectory, which has only its first time."""
    read = partial(dataset.read, index, remember=True)
    frames = dataset.entries[index].frames
    return lazily(read(0, 1), frames, lambda name, span: getattr(read(span.start, span.stop), name))


def spliced(parts: Sequence[tuple[Trajectory, range]]) -> Trajectory:
    """Some consecutive frames of each of several trajectories, one after another, with the first's other attributes."""
    starts = list(itertools.accumulate((len(frames) for _, frames in parts), initial=0))

    def read(name: str, wanted: range) -> np.ndarray:
        pieces = []
        for at in range(bisect_right(starts, wanted.start) - 1, bisect_right(starts, wanted.stop - 1)):
            trajectory, frames = parts[at]
            some = frames[max(wanted.start - starts[at], 0) : wanted.stop - starts[at]]
            pieces.append(np.asarray(getattr(trajectory, name)[some.start : some.stop]))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    return lazily(parts[0][0], starts[-1], read)
