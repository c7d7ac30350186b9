"""Frames from several arrays as one array, of which nothing is read until it is sliced."""

import itertools
from bisect import bisect_right
from collections.abc import Sequence

import numpy as np


class Spliced:
    """Some consecutive frames of each of several arrays (time, field, *space), one after another."""

    def __init__(self, parts: Sequence[tuple[np.ndarray, range]]) -> None:
        self._parts = parts
        self._starts = list(itertools.accumulate((len(frames) for _, frames in parts), initial=0))
        self.shape = (self._starts[-1], *parts[0][0].shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, span: slice) -> np.ndarray:
        wanted = range(len(self))[span]
        pieces = []
        for at in range(bisect_right(self._starts, wanted.start) - 1, bisect_right(self._starts, wanted.stop - 1)):
            array, frames = self._parts[at]
            some = frames[max(wanted.start - self._starts[at], 0) : wanted.stop - self._starts[at]]
            pieces.append(np.asarray(array[some.start : some.stop]))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
