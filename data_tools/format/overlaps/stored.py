"""The digests of all that a dataset holds. They are made from its shards, so any version's dataset has them."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from data_tools.format.dataset import Dataset
from data_tools.format.lazy import lazily_read
from data_tools.format.manifest import Manifest
from data_tools.format.overlaps.digests import Digests, Rounding, digests_of, in_float16
from data_tools.format.samples import Ending
from data_tools.format.storage import in_half_precision
from data_tools.stores.store import Store
from data_tools.trajectory import Trajectory

_FEWEST_LEVELS = 8  # of a frame, or it may hold round numbers by chance


class Held(NamedTuple):
    """One trajectory of a dataset."""

    split: str
    digests: Digests
    params: Mapping[str, float]
    start_time: float
    ending: Ending


class StoredFrames:
    """Reads a whole dataset once, to know its frames. They are compared with others after `rounding`."""

    def __init__(self, store: Store, manifest: Manifest, rounding: Rounding | None = None) -> None:
        self._is_half = manifest.storage.on(manifest.description.domain.shape).precision == "float16"
        datasets = [Dataset(store, manifest, split) for split in manifest.splits]
        places = [(dataset, index) for dataset in datasets for index in range(len(dataset))]
        self._rounding = rounding or (in_float16 if any(_was_float16(*place) for place in places) else None)
        self.held = [self._read(*place) for place in places]
        frames = np.concatenate([one.digests.frames for one in self.held])
        order = np.argsort(frames, kind="stable")
        self._sorted = frames[order]
        self._holders = np.repeat(np.arange(len(self.held)), [len(one.digests) for one in self.held])[order]

    def _read(self, dataset: Dataset, index: int) -> Held:
        entry = dataset.entries[index]
        first = lazily_read(dataset, index)
        last = dataset.read(index, entry.frames - 1, entry.frames, remember=True)
        assert first.times is not None and last.times is not None
        digests = digests_of(first, self._rounding)
        shard, sample = entry.chunks[-1]
        counts = (sample.trajectory, entry.environment, entry.frames, len(entry.chunks))
        ending = Ending(*counts, float(last.times[0]), digests.conditions)
        return Held(shard.split, digests, first.params, float(first.times[0]), ending)

    def digests_of(self, trajectory: Trajectory) -> Digests:
        """The digests that a trajectory would have in this dataset, whose storage may round it."""
        exact = digests_of(trajectory, self._rounding)
        if not self._is_half:
            return exact
        rounded = digests_of(trajectory, in_half_precision).frames
        return replace(exact, frames=np.where(self.holds(exact.frames), exact.frames, rounded))

    def holds(self, frames: np.ndarray) -> np.ndarray:
        """Whether the dataset has a frame with each of these digests."""
        return self._sorted[np.searchsorted(self._sorted, frames) % len(self._sorted)] == frames

    def relatives(self, digests: Digests) -> list[Held]:
        """The trajectories that may share frames with one: those that hold any frame to which it moves."""
        moved = np.flatnonzero(digests.moves & ~digests.is_blank)
        frames = digests.frames[moved[moved > 0] if len(digests) > 1 else moved]
        spans = map(slice, np.searchsorted(self._sorted, frames), np.searchsorted(self._sorted, frames, "right"))
        holders = {holder for span in spans for holder in self._holders[span].tolist()}
        return [self.held[at] for at in sorted(holders | {*self._ending_with.get(digests.frames[0], ())})]

    def take_twin(self, digests: Digests, split: str | None = None) -> bool:
        """Whether a stored trajectory is just like this one. Each answers only once, as many may be blank alike."""
        twins = self._twins.get((digests.conditions, digests.frames.tobytes()), [])
        twin = next((one for one in twins if split in (None, one)), None)
        if twin:
            twins.remove(twin)
        return bool(twin)

    @functools.cached_property
    def _twins(self) -> dict[tuple[int, bytes], list[str]]:
        twins: dict[tuple[int, bytes], list[str]] = {}
        for one in self.held:
            twins.setdefault((one.digests.conditions, one.digests.frames.tobytes()), []).append(one.split)
        return twins

    @functools.cached_property
    def _ending_with(self) -> dict[int, list[int]]:
        """The trajectories that end with each telling frame, from which a restart may begin."""
        holders: dict[int, list[int]] = {}
        for at, one in enumerate(self.held):
            if one.digests.is_telling[-1]:
                holders.setdefault(one.digests.frames[-1], []).append(at)
        return holders


def _was_float16(dataset: Dataset, index: int) -> bool:
    """Whether a trajectory's last frame has many values, and all are numbers of float16."""
    frames = dataset.entries[index].frames
    values = dataset.read(index, frames - 1, frames, remember=True).fields
    return np.array_equal(values, in_float16(values), equal_nan=True) and len(np.unique(values)) >= _FEWEST_LEVELS
