"""The stored form of a trajectory: one WebDataset sample, or several when it is long."""

import io
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from data_tools.errors import OpmixError
from data_tools.format.statistics import FrameMoments, Moments, Statistics
from data_tools.format.storage import PLAIN, Storage
from data_tools.geometry.mesh import Mesh
from data_tools.geometry.solids import inside_solid
from data_tools.trajectory import Description, Trajectory

CHUNK_FRAMES = 64
CHUNK_BYTES = 32 * 2**20
INDEXED_BYTES = 256 * 2**10  # a smaller sample is read whole, and kept in memory


class Chunk(NamedTuple):
    """The frames of a trajectory that make one sample."""

    number: int
    read: slice  # the frames that are read to make it
    repeated: int  # how many of those, at the start, the chunk before has too
    is_indexed: bool  # frame by frame, so that repeated frames need not be stored

    @property
    def stored(self) -> slice:
        """The frames that the sample holds."""
        return slice(self.read.start + self.repeated * self.is_indexed, self.read.stop)

    def size(self, description: Description) -> int:
        """The bytes of the sample's arrays in float32."""
        channels = (self.stored.stop - self.stored.start) * len(description.fields + description.forcing)
        return 4 * (channels + len(description.static)) * math.prod(description.domain.shape)


class Ending(NamedTuple):
    """Where a stored trajectory ends, so that later samples can continue it."""

    trajectory: int  # its number within its split
    environment: int
    frames: int
    chunks: int
    time: float  # of its last frame
    conditions: int  # a digest of its parameters, static fields and mesh


def chunks_of(
    frames: int, description: Description, storage: Storage = PLAIN, after: Ending | None = None
) -> list[Chunk]:
    """Cut a trajectory of so many frames into chunks of bounded size. With `after`, the first frame is stored."""
    if after:
        chunks = chunks_of(frames, description, storage)
        return [one._replace(number=after.chunks + one.number, repeated=max(one.repeated, 1)) for one in chunks]
    frame_bytes = 4 * len(description.fields) * math.prod(description.domain.shape)
    length = min(max(CHUNK_BYTES // frame_bytes, 2), CHUNK_FRAMES)
    is_large = min(frames, length) * frame_bytes >= INDEXED_BYTES
    if is_large or description.has_own_meshes or storage.on(description.domain.shape) != PLAIN:
        # The statistics of the increments need the frame before.
        spans = [slice(max(first - 1, 0), min(first + length, frames)) for first in range(0, frames, length)]
        return [Chunk(number, span, 1 if number else 0, is_indexed=True) for number, span in enumerate(spans)]
    overlap = max(length // 4, 1)
    starts = range(0, max(frames - overlap, 1), length - overlap)
    spans = [slice(first, min(first + length, frames)) for first in starts]
    return [Chunk(number, span, overlap if number else 0, is_indexed=False) for number, span in enumerate(spans)]


@dataclass(frozen=True, eq=False)
class Sample:
    """Consecutive frames of one trajectory, ready to be written to a shard."""

    key: str
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]  # "fields", and where the family has them "static" and "forcing"
    chunk: Chunk  # whose `read` frames those are
    storage: Storage = PLAIN
    mesh: Mesh | None = None  # its trajectory's own, which the first sample stores

    def stored_arrays(self) -> dict[str, np.ndarray]:
        """The arrays, with only the frames that the sample holds."""
        skip = self.chunk.stored.start - self.chunk.read.start
        return {name: array if name == "static" else array[skip:] for name, array in self.arrays.items()}

    def members(self) -> dict[str, Any]:
        """A sample with no index, as WebDataset's TarWriter takes it: its key, and each file by extension."""
        members = {"__key__": self.key, "json": json.dumps(self.header).encode()}
        for name, array in self.arrays.items():
            buffer = io.BytesIO()
            np.save(buffer, array, allow_pickle=False)
            members[f"{name}.npy"] = buffer.getvalue()
        return members

    def statistics(self, area_shares: np.ndarray) -> Statistics:
        """The statistics of the frames that this sample adds to its trajectory, so that overlaps count once."""
        area_shares = self.mesh.area_shares() if self.mesh else area_shares
        skip = self.chunk.repeated
        groups = {name: array[skip:] for name, array in self.arrays.items() if name != "static"}
        by_frame = {name: FrameMoments.of(values, area_shares) for name, values in groups.items()}
        if len(frames := self.arrays["fields"][max(skip - 1, 0) :]) > 1:
            by_frame["increments"] = FrameMoments.of(frames[1:], area_shares, less=frames[:-1])
        if not skip and "static" in self.arrays:
            by_frame["static"] = FrameMoments.of(self.arrays["static"][None], area_shares)
        statistics = {name: moments.pooled() for name, moments in by_frame.items()}
        statistics["frame_means"] = Moments.of_numbers(by_frame["fields"].mean)
        statistics["frame_spreads"] = Moments.of_numbers(np.sqrt(by_frame["fields"].variance))
        if "quantities" in self.header:
            added = np.array(self.header["quantities"], float)[0 if self.chunk.is_indexed else skip :]
            statistics["quantities"] = Moments.of_numbers(added)
        if not skip and self.header["params"]:
            statistics["parameters"] = Moments.of_numbers(np.array([list(self.header["params"].values())]))
        return statistics


def samples_of(
    trajectory: Trajectory,
    description: Description,
    split: str,
    number: int,
    allow_missing: bool = False,
    storage: Storage = PLAIN,
    chunks: Sequence[Chunk] | None = None,
    after: Ending | None = None,
) -> Iterator[Sample]:
    """Check trajectory `number` of `split`, and cut it into samples: one for each of `chunks`, by default all.

    With `after`, the samples continue a stored trajectory, whose last frame is this one's first.
    """
    label = f"{description.family}: {split} trajectory {number}"
    (replace(description, given_frames=1) if after else description).check(trajectory, label)
    frames = len(trajectory.fields)
    times = np.arange(frames) * description.dt if trajectory.times is None else np.asarray(trajectory.times, float)
    if after:
        times = times + (after.time - times[0])
    may_be_missing = allow_missing or inside_solid(trajectory.static, description.static)
    for chunk in chunks or chunks_of(frames, description, storage, after):
        first = chunk.read.start
        arrays = {"fields": _as_stored(trajectory.fields[chunk.read], f"{label}: fields", first, may_be_missing)}
        if trajectory.forcing is not None:
            arrays["forcing"] = _as_stored(trajectory.forcing[chunk.read], f"{label}: forcing", first, allow_missing)
        if trajectory.static is not None:
            arrays["static"] = _as_stored(trajectory.static, f"{label}: static", 0, allow_missing)
        header = {
            "family": description.family,
            "environment": after.environment if after else int(trajectory.environment),
            "params": {name: float(trajectory.params[name]) for name in description.parameters},
            "trajectory": number,
            "first_frame": chunk.stored.start + (after.frames - 1 if after else 0),
            "times": times[chunk.stored].tolist(),
        }
        if trajectory.quantities is not None:
            stored = chunk.stored
            values = _as_stored(trajectory.quantities[stored], f"{label}: quantities", stored.start, allow_missing)
            header["quantities"] = np.where(np.isnan(values), np.array(None), values).tolist()  # JSON has no NaN
        # No dots: WebDataset ends a key at the first one.
        key = f"{split}_{number:07d}_{chunk.number:04d}"
        mesh = trajectory.mesh if description.has_own_meshes else None
        yield Sample(key, header, arrays, chunk, storage.on(description.domain.shape), mesh)


def _as_stored(values: Any, label: str, first_index: int, allow_missing: np.ndarray | bool) -> np.ndarray:
    """The values as contiguous float32. An error counts their first axis from `first_index`."""
    values = np.asarray(values)
    if values.dtype.kind not in "fiub":
        raise OpmixError(f"{label} holds {values.dtype} values, and only real numbers can be stored.")
    with np.errstate(over="ignore"):
        array = np.ascontiguousarray(values, dtype=np.float32)
    if array.size and np.isfinite([array.min(), array.max()]).all():  # far quicker than a test of each value
        return array
    refused = np.isinf(array) | (np.isnan(array) & np.logical_not(allow_missing))
    if refused.any():
        index = np.argwhere(refused)[0].tolist()
        hint = "If NaN marks missing values, pass allow_missing=True." if np.isnan(array[tuple(index)]) else ""
        index[0] += first_index
        raise OpmixError(f"{label}{index} is not finite in float32. {hint}".strip())
    return array
