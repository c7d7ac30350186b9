"""Read a dataset: whole trajectories in stored order, or any frames of any trajectory by index."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from data_tools.errors import OpmixError, require_choice
from data_tools.manifest import SPLITS, Manifest, SampleRecord, ShardRecord
from data_tools.shards import check_shard, read_sample
from data_tools.trajectory import Trajectory


@dataclass(frozen=True)
class Entry:
    """Where one trajectory is stored."""

    chunks: tuple[tuple[ShardRecord, SampleRecord], ...]

    @property
    def environment(self) -> int:
        return self.chunks[0][1].environment

    @property
    def frames(self) -> int:
        last = self.chunks[-1][1]
        return last.first_frame + last.frames


class Dataset:
    """A sequence of trajectories."""

    def __init__(self, folder: Path, manifest: Manifest, split: str | None = None) -> None:
        self.folder, self.manifest, self.description = folder, manifest, manifest.description
        chunks: dict[tuple[str, int], list[tuple[ShardRecord, SampleRecord]]] = {}
        for shard in manifest.shards:
            if split in (None, shard.split):
                check_shard(folder, shard)
                for sample in shard.samples:
                    chunks.setdefault((shard.split, sample.trajectory), []).append((shard, sample))
        self.entries = [Entry(tuple(parts)) for parts in chunks.values()]

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Trajectory:
        return self.read(index, 0, self.entries[index].frames)

    def __iter__(self) -> Iterator[Trajectory]:
        return (self[index] for index in range(len(self)))

    def read(self, index: int, start: int, stop: int) -> Trajectory:
        """Frames start to stop − 1 of one trajectory; only the samples that hold them are read."""
        pieces, position = [], start
        for shard, sample in self.entries[index].chunks:
            end = min(sample.first_frame + sample.frames, stop)
            if position < end:
                span = slice(position - sample.first_frame, end - sample.first_frame)
                pieces.append((read_sample(self.folder, shard, sample), span))
                position = end
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(piece, name)[span] for piece, span in pieces])
            for name in ("fields", "times", "forcing")
            if getattr(pieces[0][0], name) is not None
        }
        return replace(pieces[0][0], **joined)


def open_dataset(path: str | os.PathLike[str], split: str | None = None) -> Dataset:
    """The trajectories of one split, or of all, whole and in stored order."""
    folder = Path(path)
    manifest = Manifest.read(folder)
    if split is not None:
        require_choice("split", split, SPLITS)
        if split not in manifest.splits:
            raise OpmixError(f"{folder} has no {split} split. It has: {', '.join(manifest.splits)}.")
    return Dataset(folder, manifest, split)
