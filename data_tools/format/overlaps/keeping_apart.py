"""Keep apart the splits that a user gives, as their trajectories are written one after another."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from data_tools.errors import OpmixError
from data_tools.format.dataset import Dataset
from data_tools.format.lazy import lazily_read, spliced
from data_tools.format.overlaps.digests import Digests, digests_of
from data_tools.format.overlaps.sharing import FrameOwners, number_shared_frames
from data_tools.format.overlaps.stored import StoredFrames
from data_tools.format.samples import Ending
from data_tools.trajectory import Description, Trajectory

_FIRST_TO_KEEP = ("ood", "id", "val", "train")  # the frames that two splits were given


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
