"""manifest.json: what a dataset holds, and where each sample lies in its shard."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from data_tools.errors import OpmixError
from data_tools.files import parse_json, require_version
from data_tools.format.statistics import Statistics, merge_statistics, statistics_from_json, statistics_to_json
from data_tools.format.storage import PLAIN, Storage
from data_tools.stores.locations import Location, store_at
from data_tools.stores.store import MANIFEST, ShardRecord, Store
from data_tools.trajectory import OPTIONAL_KEYS, UNIT_KEYS, Description

FORMAT_VERSION = 3
_WITHOUT_QUANTITIES = 2  # the version of a dataset that has none, which earlier releases can read
WARNINGS = "opmix_warnings"  # the key in `source` of those that `write_dataset` gave
SPLITS: tuple[str, ...] = ("train", "val", "id", "ood")


@dataclass(frozen=True)
class Manifest:
    """The index of a dataset: its description, its statistics and its shards."""

    description: Description
    statistics: Statistics  # of the train split alone
    shards: tuple[ShardRecord, ...]
    source: dict[str, Any]  # how the data were generated or imported
    storage: Storage = PLAIN

    @property
    def splits(self) -> tuple[str, ...]:
        """The splits that have shards, in the order of `SPLITS`."""
        return tuple(split for split in SPLITS if any(shard.split == split for shard in self.shards))

    @property
    def notes(self) -> list[str]:
        """What was said when the dataset was written or added to. `source` may be any JSON of a user."""
        added = self.source.get("added")
        parts = [self.source, *(added if isinstance(added, list) else ())]
        notes = [part.get("notes") for part in parts if isinstance(part, dict)]
        lines = [line for some in notes for line in (some if isinstance(some, list) else [some])]
        return list(dict.fromkeys(line for line in (*lines, *self.source.get(WARNINGS, ())) if isinstance(line, str)))

    def fingerprint(self) -> str:
        """A short hash that is equal for datasets of equal content, wherever they lie."""
        described = {key: value for key, value in self.description.to_json().items() if key not in UNIT_KEYS}
        content = [described, [shard.sha256 for shard in self.shards]]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]

    def next_trajectory(self, split: str) -> int:
        """The number that a further trajectory of a split takes."""
        numbers = (sample.trajectory for shard in self.shards if shard.split == split for sample in shard.samples)
        return max(numbers, default=-1) + 1

    def extended(self, written: Sequence[tuple[ShardRecord, Statistics]]) -> "Manifest":
        """The manifest with further shards, each after those of its split, and with their statistics."""
        shards = sorted([*self.shards, *(shard for shard, _ in written)], key=lambda shard: SPLITS.index(shard.split))
        statistics = merge_statistics([self.statistics, *(statistics for _, statistics in written)])
        return replace(self, statistics=statistics, shards=tuple(shards))

    def write(self, location: Location | Store) -> None:
        """Write manifest.json, atomically."""
        content = {
            "format_version": FORMAT_VERSION if self.description.quantities else _WITHOUT_QUANTITIES,
            **self.description.to_json(),
            "statistics": statistics_to_json(self.statistics),
            "source": self.source,
            "storage": vars(self.storage),
            "shards": [shard.to_json() for shard in self.shards],
        }
        store_at(location).write_json(MANIFEST, content)

    @classmethod
    def read(cls, location: Location | Store) -> "Manifest":
        """Read the manifest of a dataset, and refuse one that is damaged or of a newer format."""
        store = store_at(location)
        path = f"{store}/{MANIFEST}"
        content = require_version(parse_json(store.manifest(), path), path, FORMAT_VERSION)
        try:
            absent = {"symmetries", *OPTIONAL_KEYS} - content.keys()
            keys = [key for key in Description.__dataclass_fields__ if key not in absent]
            description = Description.from_json({key: content[key] for key in keys})
            shards = tuple(ShardRecord.from_json(shard) for shard in content["shards"])
            storage = Storage(**content.get("storage", {}))
            return cls(description, statistics_from_json(content["statistics"]), shards, content["source"], storage)
        except (KeyError, TypeError, AttributeError) as error:
            raise OpmixError(f"{path} is damaged: an entry is missing or malformed ({error}).") from None
