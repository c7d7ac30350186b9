"""Keep new trajectories apart from those that a dataset holds, and from those that other splits are given."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from data_tools.errors import OpmixError
from data_tools.format.dataset import Dataset
from data_tools.format.lazy import lazily_read, spliced
from data_tools.format.manifest import Manifest
from data_tools.format.samples import Ending
from data_tools.format.shared_frames import Digests, FrameOwners, Rounding, digests_of, in_float16, number_shared_frames
from data_tools.format.storage import in_half_precision
from data_tools.stores.store import Store
from data_tools.trajectory import Description, Trajectory

_FEWEST_LEVELS = 8  # of a frame, or it may hold round numbers by chance
_FIRST_TO_KEEP = ("ood", "id", "val", "train")  # the frames that two splits were given


class Held(NamedTuple):
    """One trajectory of a dataset."""

    split: str
    digests: Digests
    params: Mapping[str, float]
    start_time: float
    ending: Ending


class StoredFrames:
    """Reads a whole dataset once, to know its frames. They are compared with others after `rounding`.

    The digests are made from the shards, so any version's dataset has them.
    """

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


class _Given(NamedTuple):
    """What is kept of a trajectory once it is written."""

    split: str
    label: str
    digests: Digests
    times: np.ndarray | None


class SplitKeeper:
    """Leaves out the frames that a dataset has already, and finds those that two splits were given."""

    def __init__(self, description: Description, stored: StoredFrames | None = None) -> None:
        self.known = 0  # frames that were left out
        self.warnings: list[str] = []
        self._description = description
        self._stored = stored
        self._given: list[_Given] = []
        self._continued: set[tuple[str, Ending]] = set()

    def new_parts(self, trajectory: Trajectory, split: str, label: str) -> Iterator[tuple[Trajectory, Ending | None]]:
        """The parts of a trajectory that are to be written, each with the stored trajectory that it continues."""
        self._description.check(trajectory, f"{self._description.family}: {label}")
        arrays = (trajectory.fields, trajectory.forcing, trajectory.static)
        if any(array is not None and np.asarray(array[0:1]).dtype.kind not in "fiub" for array in arrays):
            yield trajectory, None  # which writing refuses
            return
        compared = trajectory if self._description.has_own_meshes else replace(trajectory, mesh=None)
        digests = self._stored.digests_of(compared) if self._stored else digests_of(compared)
        times = None if trajectory.times is None else np.array(trajectory.times)
        self._given.append(_Given(split, label, digests, times))
        if self._stored is None:
            yield trajectory, None
            return
        relatives = self._stored.relatives(digests)
        *theirs, numbers = number_shared_frames([*(one.digests for one in relatives), digests])
        owners = FrameOwners(self._description.given_frames + 1)
        for one, own in sorted(zip(relatives, theirs, strict=True), key=lambda pair: pair[0].split != split):
            owners.add(own, one.split, None if (one.split, one.ending) in self._continued else one.ending)
        if others := owners.splits_of(numbers) - {split}:
            raise _conflict(label, f"the dataset's {min(others)} split")
        if not owners.splits_of(numbers) and not self._stored.take_twin(digests, split):
            yield trajectory, None
            return
        pieces = owners.place(numbers, digests.conditions, split == "ood") if owners.splits_of(numbers) else []
        self.known += len(digests) - sum(len(frames) - bool(after) for _, frames, after in pieces)
        for _, frames, after in pieces:
            self._continued |= {(split, after)} if after else set()
            yield _cut(trajectory, frames, self._description.dt), after

    def cuts(self) -> dict[str, list[list[range]]]:
        """For each split that must give up frames to a held-out one, the pieces that each trajectory keeps.

        It is refused when adding to a dataset, and if nothing would be left to train on.
        """
        owners = FrameOwners(self._description.given_frames + 1, repeats=True)
        numbered = zip(self._given, number_shared_frames([one.digests for one in self._given]), strict=True)
        kept: dict[str, list[list[range]]] = {}
        conflicts: dict[str, list[tuple[str, str]]] = {}
        for one, numbers in sorted(numbered, key=lambda pair: _FIRST_TO_KEEP.index(pair[0].split)):
            if others := owners.splits_of(numbers) - {one.split}:
                conflicts.setdefault(one.split, []).append((one.label, f"the {min(others)} split"))
                pieces = owners.place(numbers, one.digests.conditions, one.split == "ood", one.split)
                spans = [piece.frames for piece in pieces if piece.split == one.split]
            else:
                owners.add(numbers, one.split)
                spans = [range(len(numbers))]
            kept.setdefault(one.split, []).append(spans)
        for split, ((label, other), *more) in conflicts.items():
            if self._stored or (split == "train" and not any(kept[split])):
                raise _conflict(label, other)
            found = f"{label} shares frames with {other}" + (f", as do {len(more)} more" if more else "")
            self.warnings.append(f"{found}. No frame may lie in two splits, so {split} is written without them.")
        if self.known:
            self.warnings.append(f"{self.known} frame(s) are in the dataset already, and are not added again.")
        return {split: kept[split] for split in conflicts}

    def cut_anew(self, written: Dataset, split: str, kept: list[list[range]]) -> Iterator[Trajectory]:
        """The pieces that `cuts` gave for a split, from the trajectories as they were first written."""
        given = [one for one in self._given if one.split == split]
        for index, (one, spans) in enumerate(zip(given, kept, strict=True)):
            for span in spans:
                yield _cut(replace(lazily_read(written, index), times=one.times), span, self._description.dt)


def _conflict(label: str, other: str) -> OpmixError:
    found = f"{label} shares frames with {other}, so a model would be scored on frames that it has seen."
    return OpmixError(f"{found} Give each run to one split, or cut it into parts that do not overlap.")


def _cut(trajectory: Trajectory, frames: range, dt: float) -> Trajectory:
    """Some frames of a trajectory, with nothing read yet."""
    times = np.array(frames) * dt if trajectory.times is None else np.asarray(trajectory.times)[frames]
    return replace(spliced([(trajectory, frames)]), times=times)
