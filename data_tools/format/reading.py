"""Read frames back from a sample: a small one whole, and from a large one only those that are asked for."""

import io
import json
import math
import tarfile
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import cachetools
import numpy as np
from isal import isal_zlib

from data_tools.errors import OpmixError
from data_tools.format.own_mesh import decode_mesh
from data_tools.format.storage import decode, frame_sizes
from data_tools.geometry.mesh import Mesh
from data_tools.stores.store import REMEDY, ByteRun, SampleRecord, ShardRecord, Store
from data_tools.trajectory import Description, Trajectory

CACHE_BYTES = 256 * 2**20  # of all datasets together
_BYTES_OF_AN_ENTRY = 2048  # of the cache, beside those of its value
_PARSED_BYTES = 4  # for each byte of JSON
_WITH_ITS_BASES = 6  # times a mesh's stored bytes: a model's tables live as long as the mesh does
_cache: cachetools.LRUCache[Hashable, tuple[Any, int]] = cachetools.LRUCache(CACHE_BYTES, lambda entry: entry[1])
_cache_lock = threading.Lock()
_npy_lock = threading.Lock()  # NumPy parses a header with `ast`, which two threads can crash in Python 3.11
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class StoredSample:
    """One sample in a store. With `remember`, what is slow to read again is kept in memory for a while."""

    store: Store
    shard: ShardRecord
    record: SampleRecord
    description: Description
    remember: bool = False
    mesh: Mesh | None = None  # its trajectory's own

    def read(self, frames: slice) -> Trajectory:
        """Read some frames, counted from the sample's first. Their arrays must not be changed."""
        with self._explaining_damage():
            header, arrays = self._by_index(frames) if self.record.index_size else self._cut_from_whole(frames)
            times = np.array(header["times"][frames])
            return Trajectory(
                arrays.pop("fields"),
                header["params"],
                header["family"],
                header["environment"],
                times,
                **arrays,
                mesh=self.mesh,
            )

    def read_mesh(self) -> Mesh:
        """The trajectory's own mesh, which its first sample holds."""
        with self._explaining_damage():
            entry = self._header()["index"]["mesh"]
            if min(entry["offset"], entry["size"]) <= 0 or entry["offset"] + entry["size"] > self.record.size:
                raise self._damaged("has an index that points outside it")
            offset = self.record.offset + entry["offset"]
            runs = [ByteRun(entry["size"], entry["crc32"])]
            size = _WITH_ITS_BASES * entry["size"]
            return self._remembered("mesh", size, lambda: decode_mesh(self.store.read(self.shard, offset, runs)))

    @contextmanager
    def _explaining_damage(self) -> Iterator[None]:
        try:
            yield
        except OpmixError:
            raise
        except (tarfile.TarError, isal_zlib.error, ValueError, LookupError, TypeError) as error:  # type: ignore[misc]
            raise self._damaged(f"cannot be read ({error})") from None

    def _cut_from_whole(self, frames: slice) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        header, arrays = self._remembered("whole", self.record.size, self._read_whole)
        return header, {name: values if name == "static" else values[frames] for name, values in arrays.items()}

    def _read_whole(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Read the header and the arrays of a sample that has no index. Nothing is unpickled."""
        stored = self.store.read(self.shard, self.record.offset, [ByteRun(self.record.size, self.record.crc32)])
        with tarfile.open(fileobj=io.BytesIO(stored), mode="r:") as tar:
            spans = {member.name: slice(member.offset_data, member.offset_data + member.size) for member in tar}
        content = {name.partition(".")[2]: stored[span] for name, span in spans.items()}
        names = [name for name in ("fields", "static", "forcing") if f"{name}.npy" in content]
        with _npy_lock:
            arrays = {name: _decode_array(content[f"{name}.npy"]) for name in names}
        expected = (self.record.frames, len(self.description.fields), *self.description.domain.shape)
        if arrays["fields"].shape != expected:
            found = f"trajectory {self.record.trajectory} has shape {arrays['fields'].shape}, and not {expected}"
            raise OpmixError(f"{self.store}/{self.shard.file} does not fit its manifest: {found}. {REMEDY}")
        return json.loads(content["json"]), arrays

    def _by_index(self, frames: slice) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Read the header of an indexed sample, and only these frames of its arrays."""
        header = self._header()
        space = (self.mesh or self.description.domain).shape
        arrays = {}
        for name in ("fields", "forcing"):
            if channels := len(getattr(self.description, name)):
                arrays[name] = self._read_frames(header["index"][name], frames, (channels, *space))
        if channels := len(self.description.static):  # whose index has an entry for each channel
            arrays["static"] = self._read_frames(header["index"]["static"], slice(0, channels), (1, *space))[:, 0]
        return header, arrays

    def _header(self) -> dict[str, Any]:
        return self._remembered("header", _PARSED_BYTES * self.record.index_size, self._read_header)

    def _read_header(self) -> dict[str, Any]:
        record = self.record
        offset = record.offset + record.size - record.index_size
        member = self.store.read(self.shard, offset, [ByteRun(record.index_size, record.crc32)])
        return json.loads(member[tarfile.BLOCKSIZE :].rstrip(b"\0"))

    def _read_frames(self, entry: dict[str, Any], frames: slice, shape: tuple[int, ...]) -> np.ndarray:
        sizes = frame_sizes(entry, shape)
        start = entry["offset"] + sum(sizes[: frames.start])
        runs = list(map(ByteRun, sizes[frames], entry["crc32"][frames]))
        size = sum(sizes[frames])
        if min(start, *sizes[frames]) <= 0 or start + size > self.record.size:
            raise self._damaged("has an index that points outside it")
        if not (self.remember and self.store.is_remote):  # a folder's files are in the system's own cache
            return decode(self.store.read(self.shard, self.record.offset + start, runs), entry, frames, shape)
        keys = [self._key((entry["offset"], frame)) for frame in range(frames.start, frames.stop)]
        with _cache_lock:
            known = [_cache[key][0] for key in keys if key in _cache]
        if len(known) == len(keys):
            return np.stack(known)
        values = decode(self.store.read(self.shard, self.record.offset + start, runs), entry, frames, shape)
        for key, frame in zip(keys, values, strict=True):
            _keep(key, frame.copy(), frame.nbytes)
        return values

    def _remembered(self, what: str, size: int, read: Callable[[], _Value]) -> _Value:
        """The result of `read`. With `remember`, it is cached under the name `what`, and counts as `size` bytes."""
        if not self.remember:
            return read()
        with _cache_lock:
            known = _cache.get(self._key(what))
        if known:
            return known[0]
        value = read()
        _keep(self._key(what), value, size)
        return value

    def _key(self, what: Hashable) -> Hashable:
        return self.store, self.shard.sha256, self.record.offset, what

    def _damaged(self, how: str) -> OpmixError:
        return OpmixError(
            f"{self.store}/{self.shard.file} is damaged: trajectory {self.record.trajectory} {how}. {REMEDY}"
        )


def _keep(key: Hashable, value: Any, size: int) -> None:
    if size + _BYTES_OF_AN_ENTRY <= CACHE_BYTES:
        with _cache_lock:
            _cache[key] = value, size + _BYTES_OF_AN_ENTRY


def _decode_array(stored: bytes) -> np.ndarray:
    """Load a .npy file, after checking its header: NumPy would first allocate whatever that claims."""
    file = io.BytesIO(stored)
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype != np.float32 or 4 * math.prod(shape) != len(stored) - file.tell():
        raise ValueError(f"an array claims to be {shape} of {dtype}, in {len(stored)} bytes")
    return np.load(io.BytesIO(stored), allow_pickle=False)
