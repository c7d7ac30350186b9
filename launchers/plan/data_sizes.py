"""How large each dataset of a plan is, or will be."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from data_tools.format.dataset import Dataset
from data_tools.format.samples import CHUNK_BYTES, CHUNK_FRAMES, INDEXED_BYTES
from data_tools.sources.generation import Generation
from data_tools.sources.mix import DatasetBuilder
from data_tools.trajectory import Description
from launchers.config.assumptions import Assumptions


class DataSize(NamedTuple):
    """The number and the size of one dataset's trajectories."""

    frames: int  # of the shortest
    frame_bytes: int
    trajectories: dict[str, int]  # by split
    train_bytes: int
    all_bytes: int

    def bytes_read_for(self, window: int) -> int:
        """The bytes that are read for a window of so many frames. Small samples are read whole."""
        in_a_sample = min(self.frames, max(CHUNK_BYTES // self.frame_bytes, 2), CHUNK_FRAMES)
        if in_a_sample * self.frame_bytes >= INDEXED_BYTES:
            return self.frame_bytes * window
        return self.frame_bytes * min(in_a_sample * math.ceil(window / in_a_sample), self.frames)


@dataclass(frozen=True)
class AssumedDataset:
    """Stands in a dry run for a dataset whose files are not there."""

    name: str
    assumed: Assumptions
    splits: tuple[str, ...] = ("train", "val", "id")

    @property
    def description(self) -> Description:
        """The description that follows from `assume`."""
        return self.assumed.description(self.name)

    def is_complete(self) -> bool:
        """Always False, since its files are not there."""
        return False

    def plan(self) -> list[str]:
        """One piece of work: its import."""
        return [self.name]


MissingDataset = DatasetBuilder | AssumedDataset


def size_of_stored(dataset: Dataset) -> DataSize:
    """The size of a stored dataset, from its manifest."""
    manifest = dataset.manifest
    entries = {split: Dataset(dataset.store, manifest, split).entries for split in manifest.splits}
    frames = min(entry.frames for entry in entries.get("train") or dataset.entries)
    train_bytes = sum(shard.size for shard in manifest.shards if shard.split == "train")
    counts = {split: len(some) for split, some in entries.items()}
    all_bytes = sum(shard.size for shard in manifest.shards)
    return DataSize(frames, _frame_bytes(dataset.description), counts, train_bytes, all_bytes)


def size_of_missing(builder: MissingDataset, assumed: Assumptions) -> DataSize:
    """The size that a dataset will have: from its generation's settings, or for an import from what is assumed."""
    frames = assumed.frames
    counts = {split: math.ceil(assumed.trajectories / (1 if split == "train" else 8)) for split in builder.splits}
    if isinstance(builder, Generation):
        frames = getattr(builder.family, "frames", frames)
        sizes = {split: getattr(builder.settings, split) for split in builder.splits}
        counts = {split: size.environments * size.trajectories for split, size in sizes.items()}
    description = builder.description
    frames = 1 if description.steady else max(frames, description.given_frames + 1)
    frame_bytes = _frame_bytes(description)
    each = frames * frame_bytes
    return DataSize(frames, frame_bytes, counts, each * counts.get("train", 0), each * sum(counts.values()))


def _frame_bytes(description: Description) -> int:
    return 4 * math.prod(description.domain.shape) * len(description.fields + description.forcing)
