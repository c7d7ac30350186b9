"""The index of a shard, and a store that holds a dataset's files."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from isal import isal_zlib  # its CRC-32 is six times as quick as zlib's

from data_tools.errors import OpmixError
from data_tools.files import write_json

MANIFEST = "manifest.json"
REMEDY = "Copy the dataset again, or delete its folder and make it anew."


class NoDatasetError(OpmixError):
    """There is no dataset at `location`, or none that may be read."""

    def __init__(self, message: str, location: str = "") -> None:
        super().__init__(message)
        self.location = location


class RequestError(OpmixError):
    """A request has failed for good. `status` is the server's last answer, if there was one."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class SampleRecord(NamedTuple):
    """Where a sample lies: `frames` frames of a trajectory, from `first_frame` on, in `size` bytes at `offset`.

    A large sample ends with an index of its frames, in `index_size` bytes. Its `crc32` is then that of the index.
    """

    trajectory: int
    environment: int
    first_frame: int
    frames: int
    offset: int
    size: int
    crc32: int
    index_size: int = 0


class ByteRun(NamedTuple):
    """A run of bytes in a shard, and their checksum."""

    size: int
    crc32: int


def verified(stored: bytes, runs: Sequence[ByteRun]) -> bool:
    """Whether the bytes match the sizes and the checksums of these runs, one after another."""
    rest = memoryview(stored)
    for size, crc32 in runs:
        if len(rest) < size or isal_zlib.crc32(rest[:size]) != crc32:
            return False
        rest = rest[size:]
    return not rest


@dataclass(frozen=True)
class ShardRecord:
    """The index of a shard: its size and checksum, and where each sample lies in it."""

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
        if not all(0 <= s.index_size < s.size and 0 <= s.offset <= self.size - s.size for s in self.samples):
            raise OpmixError(f"The manifest is damaged: it places a sample outside {self.file}.")

    def to_json(self) -> dict[str, Any]:
        """The shard's entry in the manifest."""
        samples = [sample if sample.index_size else sample[:-1] for sample in self.samples]
        return {**vars(self), "samples": samples, "count": len(samples)}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "ShardRecord":
        """Read what `to_json` gave."""
        samples = tuple(SampleRecord(*sample) for sample in content["samples"])
        return cls(content["file"], content["split"], content["size"], content["sha256"], samples)


class Store(ABC):
    """The place where a dataset's files lie. As text, it is its path or its address, with no secret."""

    is_remote: ClassVar[bool]

    @abstractmethod
    def __str__(self) -> str: ...

    @abstractmethod
    def manifest(self) -> bytes:
        """The bytes of the dataset's manifest.json. Raises `NoDatasetError` if there is none."""

    @abstractmethod
    def read(self, shard: ShardRecord, offset: int, runs: Sequence[ByteRun]) -> bytes:
        """The runs of bytes that follow each other from `offset` on in a shard. Damaged ones are refused."""

    @abstractmethod
    def check(self, shard: ShardRecord, *, content: bool = False) -> None:
        """Refuse a shard that is plainly missing or cut short; with `content`, one with any byte changed."""

    @abstractmethod
    def names(self) -> list[str]:
        """The names of the files and folders at the top; none if the place does not exist."""

    @abstractmethod
    def size_of(self, name: str) -> int | None:
        """The size of a file in bytes, or None if it is not there."""

    @abstractmethod
    def read_file(self, name: str) -> bytes | None:
        """The whole of a small file, or None if it is not there."""

    @abstractmethod
    def scratch(self, name: str) -> AbstractContextManager[Path]:
        """A block with a local path at which to write the file `name`, before it is `put`."""

    @abstractmethod
    def put(self, path: Path, name: str) -> None:
        """Store the file at a `scratch` path. It appears whole or not at all."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """Delete a file or a folder, if it is there."""

    def reporting_full_disk(self) -> AbstractContextManager[Any]:
        """A block in which a full disk is reported under this store's name, where the store is on a disk."""
        return nullcontext()

    def lock(self, name: str) -> AbstractContextManager[Any]:
        """Hold the lock of this name for a block, after waiting for it. By default a store has no locks."""
        return nullcontext()

    def batching(self, writers: int = 1) -> AbstractContextManager[Any]:
        """A block whose changes may reach other jobs late, but in order. So many `writers` may be at work at once.

        This process and its forks see them at once. By default everyone does.
        """
        return nullcontext()

    def sole_writer(self) -> AbstractContextManager[Any]:
        """Hold the store's write lock for a block, and refuse if another process has it. By default there is none."""
        return nullcontext()

    @property
    def has_manifest(self) -> bool:
        """Whether a finished dataset is there."""
        return self.size_of(MANIFEST) is not None

    def write_json(self, name: str, content: Any, indent: int | None = None) -> None:
        """Store a JSON file."""
        with self.scratch(name) as path:
            write_json(path, content, indent)
            self.put(path, name)
