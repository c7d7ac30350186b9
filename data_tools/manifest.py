"""manifest.json: what a dataset holds, and where each sample lies in its shard."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from data_tools.errors import OpmixError
from data_tools.statistics import Statistics, statistics_from_json, statistics_to_json
from data_tools.storage import parse_json, require_version, write_json
from data_tools.stores.choice import Location, store_at
from data_tools.stores.store import MANIFEST, Store
from data_tools.trajectory import Description

FORMAT_VERSION = 1
SPLITS: tuple[str, ...] = ("train", "val", "id", "ood")


class SampleRecord(NamedTuple):
    """`frames` frames of a trajectory, from `first_frame` on, stored in `size` bytes at `offset`."""

    trajectory: int
    environment: int
    first_frame: int
    frames: int
    offset: int
    size: int
    crc32: int


@dataclass(frozen=True)
class ShardRecord:
    file: str
    split: str
    size: int
    sha256: str
    samples: tuple[SampleRecord, ...]

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.-]*\.tar", self.file):
            raise OpmixError(f"The shard name {self.file!r} is refused: it must be a .tar in the dataset's own folder.")
        if not re.fullmatch(r"[0-9a-f]{64}", self.sha256):  # it names the shard in a cache
            raise OpmixError(f"The checksum {self.sha256!r} of {self.file} is refused: it is no SHA-256.")
        if not all(0 <= sample.offset < sample.offset + sample.size <= self.size for sample in self.samples):
            raise OpmixError(f"The manifest is damaged: it places a sample outside {self.file}.")

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "count": len(self.samples)}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "ShardRecord":
        samples = tuple(SampleRecord(*sample) for sample in content["samples"])
        return cls(content["file"], content["split"], content["size"], content["sha256"], samples)


@dataclass(frozen=True)
class Manifest:
    description: Description
    statistics: Statistics  # of the train split alone
    shards: tuple[ShardRecord, ...]
    source: dict[str, Any]  # how the data were generated or imported

    @property
    def splits(self) -> tuple[str, ...]:
        return tuple(split for split in SPLITS if any(shard.split == split for shard in self.shards))

    def fingerprint(self) -> str:
        """Equal for datasets of equal content, wherever they lie."""
        content = [self.description.to_json(), [shard.sha256 for shard in self.shards]]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]

    def write(self, folder: Path) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            **self.description.to_json(),
            "statistics": statistics_to_json(self.statistics),
            "source": self.source,
            "shards": [shard.to_json() for shard in self.shards],
        }
        write_json(folder / MANIFEST, content, indent=None)

    @classmethod
    def read(cls, location: Location | Store) -> "Manifest":
        store = store_at(location)
        path = f"{store}/{MANIFEST}"
        content = require_version(parse_json(store.manifest(), path), path, FORMAT_VERSION)
        try:
            about = {"symmetries": (), **content}
            description = Description.from_json({key: about[key] for key in Description.__dataclass_fields__})
            shards = tuple(ShardRecord.from_json(shard) for shard in content["shards"])
            return cls(description, statistics_from_json(content["statistics"]), shards, content["source"])
        except (KeyError, TypeError, AttributeError) as error:
            raise OpmixError(f"{path} is damaged: an entry is missing or malformed ({error}).") from None
