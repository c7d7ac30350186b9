"""Write a dataset shard by shard. Work that is done is never repeated, and many jobs may share it."""

import contextlib
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from data_tools.errors import OpmixError, differences
from data_tools.format.destination import PROGRESS, Destination
from data_tools.format.samples import Sample
from data_tools.format.shards import write_shard
from data_tools.format.statistics import Statistics, statistics_from_json, statistics_to_json
from data_tools.geometry.domain import same_geometry
from data_tools.stores.store import ShardRecord
from data_tools.trajectory import Description

_SAME_STEP = 0.02  # time steps that differ by less than this share count as equal


class PlannedShard(NamedTuple):
    """A shard to write, with the numbers of its trajectories within the split."""

    file: str
    split: str
    trajectories: range


class Receipt(NamedTuple):
    """What is kept of a finished shard until the manifest is written."""

    shard: ShardRecord
    statistics: Statistics
    remarks: Any  # JSON, from `Build.remarks`


class Build(ABC):
    """The work of making the dataset at `place`. Its bytes do not depend on who did which part of it, or when.

    Each finished shard gets a receipt. A receipt counts only if it has this `tag`.
    """

    description: Description

    def __init__(self, place: Destination) -> None:
        self.place = place
        self.store = place.store

    @property
    def tag(self) -> str | None:
        """A label that tells this build's receipts from those of another that was begun in the same place."""
        return None

    @abstractmethod
    def plan(self) -> Sequence[PlannedShard]:
        """All the shards, whether they are written yet or not."""

    @abstractmethod
    def is_complete(self) -> bool:
        """Whether the work is done. A place that holds something else is refused."""

    @abstractmethod
    def samples(self, shard: PlannedShard, device: str) -> Iterable[Sample]:
        """The contents of one shard."""

    @abstractmethod
    def publish(self, receipts: Sequence[Receipt]) -> None:
        """Write the manifest, from the receipts of all the shards."""

    def begin(self) -> None:
        """Prepare the place. Each task calls this before its first shard."""
        self.place.begin()

    def remarks(self) -> Any:
        """JSON about the shard whose `samples` were drawn last, which its receipt carries to `publish`."""
        return None

    def run(self, device: str = "cpu", task: int = 0, tasks: int = 1) -> Iterator[PlannedShard]:
        """Make task `task`'s share of the missing shards, yielding each. The last task to end writes the manifest.

        The locks only save repeated work. The result is right without them, as on nodes that do not share their locks.
        """
        if not self.is_complete():
            with self.store.batching(tasks):
                with self._unless_finished(), self._lock("manifest"):
                    if not self.is_complete():
                        self.begin()
                for shard in self.plan()[task::tasks]:
                    self.make(shard, device)
                    yield shard
        with self.store.batching():  # another, since the last task to end must see the shards of all
            self.finish()

    def make(self, shard: PlannedShard, device: str = "cpu") -> None:
        """Write one shard and its receipt, unless that is done."""
        work = self.place.work
        with self._unless_finished(), self._lock(shard.file):
            if self._is_written(shard):
                return
            with work.scratch(shard.file) as path:
                record, statistics = write_shard(path, shard.split, self.samples(shard, device), self.description)
                if not self._is_written(shard):  # by another node, whose rounding may differ
                    work.remove(_receipt_name(shard))
                    work.put(path, shard.file)
                    receipt = {"shard": record.to_json(), "statistics": statistics_to_json(statistics)}
                    work.write_json(_receipt_name(shard), receipt | {"tag": self.tag, "remarks": self.remarks()})

    def finish(self) -> None:
        """If all the shards are written, publish the dataset, and remove all that only the work on it needed."""
        if not self.is_complete():
            with self._unless_finished(), self._lock("manifest"):
                receipts = []
                for shard in reversed(self.plan()):  # the last is the likeliest to be missing
                    if (receipt := self._receipt(shard)) is None:
                        break
                    receipts.append(receipt)
                else:
                    self.publish(receipts[::-1])
        if self.is_complete():
            self.place.tidy()

    @contextlib.contextmanager
    def _lock(self, name: str) -> Iterator[None]:
        """Lock a file for writing. A full disk is reported under the name of `store`, which users know."""
        with self.store.reporting_full_disk(), self.place.work.lock(name):
            yield

    @contextlib.contextmanager
    def _unless_finished(self) -> Iterator[None]:
        """End the block if another task has finished the dataset meanwhile, and removed the files that it works on."""
        try:
            yield
        except OSError:
            if not self.is_complete():
                raise

    def _is_written(self, shard: PlannedShard) -> bool:
        return self._receipt(shard) is not None or self.is_complete()  # a complete dataset has no receipts

    def _receipt(self, shard: PlannedShard) -> Receipt | None:
        """Read a shard's receipt. It is None unless it has this build's tag, and the shard has the size it states."""
        if (stored := self.place.work.read_file(_receipt_name(shard))) is None:
            return None
        with contextlib.suppress(ValueError):  # a damaged receipt is as good as none
            content = json.loads(stored)
            record = ShardRecord.from_json(content["shard"])
            if content.get("tag") == self.tag and self.place.work.size_of(shard.file) == record.size:
                return Receipt(record, statistics_from_json(content["statistics"]), content.get("remarks"))
        return None


def _receipt_name(shard: PlannedShard) -> str:
    return f"{PROGRESS}/{shard.file}.json"


def require_addable(new: Description, stored: Description, place: str) -> None:
    """Refuse trajectories that do not fit the dataset at `place`, to which they are to be added."""
    if changes := misfits(new, stored):
        raise OpmixError(f"These data cannot be added to {place}, which differs from them ({'; '.join(changes)}).")


def misfits(new: Description, stored: Description) -> list[str]:
    """The ways in which trajectories do not fit a dataset."""

    def facts(description: Description) -> dict[str, Any]:
        names = ("fields", "parameters", "static", "forcing", "steady", "time_units", "calendar", "keeps_faces")
        return {name: getattr(description, name) for name in (*names, "quantities")}

    changes = differences(facts(stored), facts(new))
    in_both = sorted(stored.units.keys() & new.units.keys())
    changes += differences({name: stored.units[name] for name in in_both}, {name: new.units[name] for name in in_both})
    meshes_may_differ = stored.has_own_meshes and new.has_own_meshes and same_geometry(new.domain, stored.domain)
    if new.domain != stored.domain and not meshes_may_differ:
        changes.append(f"domain: {stored.domain} -> {new.domain}")
    if "dt" not in stored.parameters and not math.isclose(new.dt, stored.dt, rel_tol=_SAME_STEP):
        changes.append(f"dt: {stored.dt:g} -> {new.dt:g}")
    return changes
