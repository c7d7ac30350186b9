"""Write a WebDataset tar, and index it on the way."""

import hashlib
import itertools
import json
import os
import tarfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from isal import isal_zlib

from data_tools.files import atomically
from data_tools.format.samples import Sample
from data_tools.format.statistics import Statistics, merge_statistics
from data_tools.format.storage import PLAIN, Encoded, encode, encode_mesh
from data_tools.stores.store import SampleRecord, ShardRecord
from data_tools.trajectory import Description

SHARD_BYTES = 256 * 2**20  # of frames in float32, at which a shard is full
TAR_OWNER = "opmix"  # the user and the group of every member
_BYTES_AT_ONCE = 2**22  # in a batch that is handed to the writing thread
_MOST_WAITING = 3  # batches
_Item = TypeVar("_Item")


def shard_name(split: str, number: int) -> str:
    """The file name of a split's shard, such as train-00003.tar."""
    return f"{split}-{number:05d}.tar"


def group_into_shards(items: Iterable[_Item], size_of: Callable[[_Item], int]) -> Iterator[Iterator[_Item]]:
    """Group the items into runs that each fill a shard. Each run must be used up before the next is asked for."""

    def until_full(run: Iterator[_Item]) -> Iterator[_Item]:
        size = 0
        for item in run:
            yield item
            size += size_of(item)
            if size >= SHARD_BYTES:
                return

    rest = iter(items)
    return (until_full(itertools.chain([first], rest)) for first in rest)


class _HashedFile:
    """A file that a second thread writes and hashes, which takes as long as all the rest of an import."""

    def __init__(self, file: BinaryIO, thread: ThreadPoolExecutor) -> None:
        self.crc32: int | None = None  # of the bytes since it was set to 0
        self._file = file
        self._thread = thread
        self._digest = hashlib.sha256()
        self._pieces: list[bytes] = []
        self._waiting: deque[Future[None]] = deque()
        self._size = 0
        self._handed_over = 0  # bytes

    def tell(self) -> int:
        return self._size

    def write(self, content: bytes) -> None:
        if self.crc32 is not None:
            self.crc32 = isal_zlib.crc32(content, self.crc32)
        self._pieces.append(content)
        self._size += len(content)
        if self._size - self._handed_over >= _BYTES_AT_ONCE:
            self._hand_over(_MOST_WAITING)

    def finish(self) -> str:
        """Wait until all is written, and return the SHA-256."""
        self._hand_over(0)
        return self._digest.hexdigest()

    def _hand_over(self, most_waiting: int) -> None:
        self._waiting.append(self._thread.submit(self._store, self._pieces))
        self._pieces = []
        self._handed_over = self._size
        while len(self._waiting) > most_waiting:
            self._waiting.popleft().result()

    def _store(self, pieces: list[bytes]) -> None:
        for piece in pieces:
            self._digest.update(piece)
            self._file.write(piece)
        if hasattr(os, "posix_fadvise"):  # starts the disk on it now, and not all at the shard's end
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write_shard(
    path: Path, split: str, samples: Iterable[Sample], description: Description
) -> tuple[ShardRecord, Statistics]:
    """Write a shard atomically, and return its index and its statistics, which only the train split has."""
    area_shares = description.domain.area_shares()
    records = []
    statistics: Statistics = {}
    with atomically(path) as draft, draft.open("wb") as file, ThreadPoolExecutor(1) as thread:
        hashed = _HashedFile(file, thread)
        with _tar_writer(hashed) as tar:
            for sample in samples:
                records.append(_write_sample(tar, hashed, sample))
                if split == "train":
                    statistics = merge_statistics([statistics, sample.statistics(area_shares)])
        sha256 = hashed.finish()
    return ShardRecord(path.name, split, hashed.tell(), sha256, tuple(records)), statistics


def _tar_writer(file: _HashedFile) -> Any:
    from webdataset import TarWriter  # imports torch, which readers do not need

    class Unbuffered(TarWriter):
        @staticmethod
        def tarmode(*_: Any) -> str:
            return "w"  # its own mode copies each member in pieces of 10 kB

    tar = Unbuffered(file, TAR_OWNER, TAR_OWNER, encoder=False, mtime=0)
    tar.tarstream.copybufsize = 2**30
    return tar


def _write_sample(tar: Any, file: _HashedFile, sample: Sample) -> SampleRecord:
    """Write a sample, and return where it lies. An indexed one ends with its JSON file, which holds the index."""
    start = file.tell()
    header = sample.header
    index = {}
    file.crc32 = None

    def add(name: str, member: Encoded) -> None:
        tar.write({"__key__": sample.key, f"{name}.{member.extension}": member.content})
        padded = len(member.content) + -len(member.content) % tarfile.BLOCKSIZE
        content_start = file.tell() - padded - start  # within the sample
        index[name] = member.entry | {"offset": content_start + member.entry["offset"]}

    if sample.chunk.is_indexed:
        for name, values in sample.stored_arrays().items():
            add(name, encode(values, PLAIN if name == "static" else sample.storage))
    if sample.mesh and not sample.chunk.number:
        content = encode_mesh(sample.mesh)
        entry = {"offset": 0, "size": len(content), "crc32": isal_zlib.crc32(content)}
        add("mesh", Encoded("safetensors", content, entry))
    checked_from = file.tell()
    file.crc32 = 0
    if index:
        tar.write({"__key__": sample.key, "json": json.dumps(header | {"index": index}).encode()})
    else:
        tar.write(sample.members())
    return SampleRecord(
        trajectory=header["trajectory"],
        environment=header["environment"],
        first_frame=header["first_frame"],
        frames=len(header["times"]),
        offset=start,
        size=file.tell() - start,
        crc32=file.crc32,
        index_size=file.tell() - checked_from if index else 0,
    )
