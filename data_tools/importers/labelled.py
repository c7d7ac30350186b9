"""An array of a file whose axes have meanings, read in blocks of bounded size."""

import functools
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cachetools
import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import BLOCK_BYTES, Stored
from data_tools.importers.file import reading
from data_tools.importers.options import FIELD, NOT_SPACE, SAMPLE, TIME, UNUSED
from data_tools.memory import require_memory

_MOST_SAMPLES = 10**7
_MOST_FRAMES = 10**8
_SAMPLES_AT_ONCE = 8 * 2**20  # bytes
Window = tuple[range, ...]  # the points to read on each axis of space
_blocks: cachetools.LRUCache[Any, np.ndarray] = cachetools.LRUCache(2 * BLOCK_BYTES, lambda block: block.nbytes + 1024)


class Labelled:
    """An array, and each axis's meaning: sample, time, field, or the name of an axis of space."""

    def __init__(self, path: Path, name: str, stored: Stored, axes: Sequence[str], space: Sequence[str] | None = None):
        """Label the axes of `stored`, and refuse an array that is too large.

        `space` gives the order in which to read the axes of space. The array is constant along one that it lacks.
        """
        if len(axes) != stored.ndim:
            raise OpmixError(f"{path}: {name} has shape {stored.shape}, which does not fit ({', '.join(axes)}).")
        if len(places := [place for place, axis in enumerate(axes) if axis == SAMPLE]) > 1:
            stored = stored.stacked(places)
            axes = [axis for place, axis in enumerate(axes) if place not in places[1:]]
        self.path = path
        self.name = name
        self.stored = stored
        self.axes = tuple(axes)
        self.space = tuple([axis for axis in axes if axis not in NOT_SPACE] if space is None else space)
        self.samples, self.frames, self.components = map(self.size, (SAMPLE, TIME, FIELD))
        claim = f"{path}: {name}, of shape {stored.shape},"
        if self.samples > _MOST_SAMPLES or self.frames > _MOST_FRAMES:
            raise OpmixError(f"{claim} is past the limit of {_MOST_SAMPLES:,} samples of {_MOST_FRAMES:,} frames.")
        frame_bytes = stored.size // max(self.samples * self.frames, 1) * stored.dtype.itemsize
        require_memory(frame_bytes, f"{claim} has frames of which each", "Check --axes, or save a coarser grid.")

    def size(self, axis: str) -> int:
        """The length of the axis with this meaning; 1 if there is none, and the product if there are several."""
        return math.prod(size for name, size in zip(self.axes, self.stored.shape, strict=True) if name == axis)

    def read(self, sample: int, frames: range, window: Window = ()) -> np.ndarray:
        """Some frames of one sample: (time, component, *space). Small samples are read many at once.

        A `window` gives the points to read on each axis of space.
        """
        sample = sample if self.samples > 1 else 0
        together = _SAMPLES_AT_ONCE * self.samples // (self.stored.size * self.stored.dtype.itemsize)
        if not together:
            return self._block(range(sample, sample + 1), frames, window)[0]
        first = sample - sample % together
        block = self._block(range(first, first + together), range(self.frames), window)
        return block[sample - first, as_slice(frames)]

    def read_component(self, component: int, sample: int, frames: range, window: Window = ()) -> np.ndarray:
        """One component of what `read` gives. It is read alone if the others are too large to keep for their turn."""
        points = math.prod(map(len, window) if window else map(self.size, self.space))
        block_bytes = len(frames) * self.components * points * self.stored.dtype.itemsize
        if self.axes.count(FIELD) != 1 or block_bytes < _blocks.maxsize:
            return self.read(sample, frames, window)[:, component]
        sample = sample if self.samples > 1 else 0
        return self._block(range(sample, sample + 1), frames, window, range(component, component + 1))[0, :, 0]

    @cachetools.cached(_blocks)
    def _block(self, samples: range, frames: range, window: Window, components: range | None = None) -> np.ndarray:
        """Read some frames of some samples, as (sample, time, component, *space)."""
        spans = {SAMPLE: as_slice(samples), TIME: as_slice(frames)}
        spans |= {FIELD: as_slice(components)} if components else {}
        spans |= {axis: as_slice(span) for axis, span in zip(self.space, window, strict=False) if self.size(axis) > 1}
        with reading(self.path):
            values = self._fast_access.read(tuple(spans.get(axis, slice(None)) for axis in self.axes))
        wanted = (SAMPLE, TIME, FIELD, *self.space)
        places = [[place for place, axis in enumerate(self.axes) if axis == name] for name in (*wanted, UNUSED)]
        shape = [math.prod(values.shape[place] for place in some) for some in places[:-1]]
        return values.transpose(list(itertools.chain(*places))).reshape(shape)

    @functools.cached_property
    def _fast_access(self) -> Stored:
        outer = SAMPLE if self.samples > 1 else TIME
        return self.stored.by_entries_of(self.axes.index(outer)) if outer in self.axes else self.stored

    def __str__(self) -> str:
        sizes = zip(self.axes, self.stored.shape, strict=True)
        return ", ".join(f"{axis} {size}" for axis, size in sizes if axis != UNUSED)


def as_slice(span: range) -> slice:
    """The slice that takes these indices."""
    return slice(span.start, span.stop, span.step)
