"""Keep apart the splits that a user gives, as their trajectories are written one after another."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from data_tools.errors import OpmixError
from data_tools.format.overlaps.digests import Digests, digests_of
from data_tools.format.overlaps.owners import FrameOwners
from data_tools.format.overlaps.sharing import number_shared_frames
from data_tools.format.overlaps.spliced import Spliced
from data_tools.format.overlaps.stored import StoredFrames
from data_tools.format.samples import Ending
from data_tools.trajectory import Description, Trajectory


class SplitKeeper:
    """Leaves out the frames that a dataset has already, and refuses any that would lie in two splits."""

    def __init__(self, description: Description, stored: StoredFrames | None = None) -> None:
        self.known = 0  # frames that were left out
        self._description = description
        self._stored = stored
        self._given: list[tuple[str, str, Digests]] = []  # each trajectory's split and label
        self._continued: set[tuple[str, Ending]] = set()

    def new_parts(self, trajectory: Trajectory, split: str, label: str) -> Iterator[tuple[Trajectory, Ending | None]]:
        """The parts of a trajectory that are to be written, each with the stored trajectory that it continues."""
        self._description.check(trajectory, f"{self._description.family}: {label}")
        if any(array is not None and np.asarray(array[0:1]).dtype.kind not in "fiub" for array in _arrays(trajectory)):
            yield trajectory, None  # which writing refuses
            return
        compared = trajectory if self._description.has_own_meshes else replace(trajectory, mesh=None)
        digests = self._stored.digests_of(compared) if self._stored else digests_of(compared)
        self._given.append((split, label, digests))
        if self._stored is None:
            yield trajectory, None
            return
        relatives = self._stored.relatives(digests)
        *theirs, numbers = number_shared_frames([*(one.digests for one in relatives), digests])
        owners = FrameOwners(self._description.given_frames + 1)
        for one, frames in sorted(zip(relatives, theirs, strict=True), key=lambda pair: pair[0].split != split):
            owners.add(frames, one.split, None if (one.split, one.ending) in self._continued else one.ending)
        if others := owners.splits_of(numbers) - {split}:
            raise _conflict(label, f"the dataset's {min(others)} split")
        if not owners.splits_of(numbers) and not self._stored.take_twin(digests, split):
            yield trajectory, None
            return
        stretches = owners.place(numbers, digests.conditions, split == "ood") if owners.splits_of(numbers) else []
        self.known += len(digests) - sum(len(frames) - bool(after) for _, frames, after in stretches)
        for _, frames, after in stretches:
            self._continued |= {(split, after)} if after else set()
            yield _cut(trajectory, frames, self._description.dt), after

    def finish(self) -> None:
        """Refuse the trajectories if two of different splits share frames, and warn of frames that were left out."""
        owners = FrameOwners(1)
        numbered = number_shared_frames([digests for *_, digests in self._given])
        for at, ((split, label, _), numbers) in enumerate(zip(self._given, numbered, strict=True)):
            if owners.splits_of(numbers) - {split}:
                earlier = zip(self._given[:at], numbered, strict=False)
                shared = numbers[numbers >= 0]
                raise _conflict(label, next(o[1] for o, n in earlier if o[0] != split and np.isin(shared, n).any()))
            owners.add(numbers, split)
        if self.known:
            warnings.warn(f"{self.known} frame(s) are in the dataset already, and are not added again.", stacklevel=3)


def _arrays(trajectory: Trajectory) -> tuple[np.ndarray | None, ...]:
    return trajectory.fields, trajectory.forcing, trajectory.static


def _conflict(label: str, other: str) -> OpmixError:
    found = f"{label} shares frames with {other}, so a model would be scored on frames that it has seen."
    return OpmixError(f"{found} Give each run to one split, or cut it into parts that do not overlap.")


def _cut(trajectory: Trajectory, frames: range, dt: float) -> Trajectory:
    """Some frames of a trajectory, with nothing read yet."""
    times = np.array(frames) * dt if trajectory.times is None else np.asarray(trajectory.times)[frames]
    names = [name for name in ("fields", "forcing") if getattr(trajectory, name) is not None]
    lazy: Any = {name: Spliced([(getattr(trajectory, name), frames)]) for name in names}
    return replace(trajectory, times=times, **lazy)
