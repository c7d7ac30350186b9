"""Read a dataset: whole trajectories in stored order, or any frames of any trajectory by index."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from data_tools.errors import OpmixError, require_choice
from data_tools.format.manifest import SPLITS, Manifest
from data_tools.format.reading import StoredSample
from data_tools.geometry.mesh import Mesh
from data_tools.stores.locations import Location, store_at
from data_tools.stores.store import SampleRecord, ShardRecord, Store
from data_tools.trajectory import Trajectory


@dataclass
class StoredTrajectory:
    """What the manifest says of one trajectory. `chunks` are the samples that hold it, in order, with their shards."""

    environment: int
    frames: int = 0
    chunks: list[tuple[ShardRecord, SampleRecord]] = field(default_factory=list)


class Dataset:
    """A sequence of stored trajectories, as `open_dataset` returns it.

    It has a length, and can be indexed and iterated. Each item is a whole `Trajectory`, read when it is asked for.

    Attributes:
        description: The family's name, domain, channel names and time step.
        entries: For each trajectory, its `environment` and its number of `frames`, known without reading it.
        manifest: The index of the whole dataset, with the statistics of its train split.
        store: The folder or the address that holds the files.
    """

    def __init__(self, store: Store, manifest: Manifest, split: str | None = None) -> None:
        self.store = store
        self.manifest = manifest
        self.description = manifest.description
        entries: dict[tuple[str, int], StoredTrajectory] = {}
        for shard in manifest.shards:
            if split in (None, shard.split):
                store.check(shard)
                for sample in shard.samples:
                    entry = entries.setdefault((shard.split, sample.trajectory), StoredTrajectory(sample.environment))
                    entry.frames = sample.first_frame + sample.frames
                    entry.chunks.append((shard, sample))
        self.entries = list(entries.values())

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Trajectory:
        return self.read(index, 0, self.entries[index].frames)

    def __iter__(self) -> Iterator[Trajectory]:
        return (self[index] for index in range(len(self)))

    def sibling(self, split: str) -> "Dataset | None":
        """Another split of the same dataset.

        Args:
            split: Its name.

        Returns:
            That split, or None if the dataset lacks it.
        """
        return Dataset(self.store, self.manifest, split) if split in self.manifest.splits else None

    def mesh(self, index: int) -> Mesh | None:
        """The mesh of one trajectory, in a dataset that has one for each.

        Args:
            index: The trajectory's place in this dataset.

        Returns:
            The mesh; or None, if all the trajectories lie on the dataset's domain.
        """
        if not self.description.has_own_meshes:
            return None
        return StoredSample(self.store, *self.entries[index].chunks[0], self.description, remember=True).read_mesh()

    def read(self, index: int, start: int, stop: int, *, remember: bool = False) -> Trajectory:
        """Read some frames of one trajectory. Of a large one, only those frames are read and checked.

        Args:
            index: The trajectory's place in this dataset.
            start: The first frame.
            stop: One past the last frame.
            remember: Keep in memory for a while what is slow to read again. The result must then not be changed.

        Returns:
            The trajectory, with its fields, times and forcing cut to those frames.

        Raises:
            IndexError: `start` is negative, or the trajectory has no frame from `start` to `stop`.
            OpmixError: A sample is damaged, or does not fit the manifest.
        """
        frames = self.entries[index].frames
        if not 0 <= start < min(stop, frames):
            raise IndexError(f"Frames {start}:{stop} cannot be read: trajectory {index} has frames 0:{frames}.")
        pieces = []
        mesh = self.mesh(index)
        chunks = self.entries[index].chunks
        first_chunk = bisect_right(chunks, start, key=lambda chunk: chunk[1].first_frame) - 1
        for place in range(first_chunk, len(chunks)):
            shard, record = chunks[place]
            end = min(record.first_frame + record.frames, stop)
            if start >= end:
                break
            sample = StoredSample(self.store, shard, record, self.description, remember, mesh)
            pieces.append(sample.read(slice(start - record.first_frame, end - record.first_frame)))
            start = end
        first = pieces[0]
        if remember and len(pieces) == 1:
            return first
        names = [name for name in ("fields", "times", "forcing") if getattr(first, name) is not None]
        joined = {name: np.concatenate([getattr(piece, name) for piece in pieces]) for name in names}
        static = None if first.static is None else first.static.copy()
        return replace(first, static=static, **joined)  # type: ignore[arg-type]


def open_dataset(path: Location, split: str | None = None, *, cache: Location | None = None) -> Dataset:
    """Open a dataset for reading. Only its manifest is loaded now.

    Args:
        path: The dataset's folder, or its address: `https://`, `s3://`, `gs://`, `hf://` or another of fsspec.
        split: One of "train", "val", "id" and "ood". By default, all that the dataset has.
        cache: A folder in which to keep the shards of a remote dataset. Without it, frames are read by byte range.

    Returns:
        The trajectories, in stored order.

    Raises:
        OpmixError: There is no dataset at `path`, it is damaged, or it lacks the split.
    """
    store = store_at(path, cache)
    manifest = Manifest.read(store)
    if split is not None:
        require_choice("split", split, SPLITS)
        if split not in manifest.splits:
            raise OpmixError(f"{store} has no {split} split. It has: {', '.join(manifest.splits)}.")
    return Dataset(store, manifest, split)
