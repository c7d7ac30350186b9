"""A dataset on a file system."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from data_tools.errors import OpmixError
from data_tools.files import draft_of, remove, remove_drafts, sha256_of, sole_writer_of, writing_to
from data_tools.stores.store import MANIFEST, REMEDY, ByteRun, NoDatasetError, ShardRecord, Store, verified

_ABSENT = (FileNotFoundError, NotADirectoryError)


class Folder(Store):
    """A store in a local or mounted folder."""

    is_remote = False

    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    def manifest(self) -> bytes:
        """Read manifest.json, or say why the folder is no dataset."""
        if not (self.path / MANIFEST).is_file():
            if self.path.is_dir():
                cause = f"it has no {MANIFEST}"
            else:
                cause = "it is a file" if self.path.exists() else "there is no such folder"
            message = f"{self} is not a dataset: {cause}. Make one with `opmix import` or `opmix generate`."
            raise NoDatasetError(message, str(self))
        return (self.path / MANIFEST).read_bytes()

    def read(self, shard: ShardRecord, offset: int, runs: Sequence[ByteRun]) -> bytes:
        """Read the runs from the shard's file."""
        return read_runs(self.path / shard.file, offset, runs)

    def check(self, shard: ShardRecord, *, content: bool = False) -> None:
        """Refuse a shard that is missing or of the wrong size; with `content`, one that fails its checksum."""
        path = self.path / shard.file
        if (size := self.size_of(shard.file)) is None:
            raise OpmixError(f"{path} is missing, though the manifest lists it. {REMEDY}")
        if size != shard.size:
            raise OpmixError(f"{path} is damaged: it has {size} bytes, not {shard.size}. {REMEDY}")
        if content and sha256_of(path) != shard.sha256:
            raise OpmixError(f"{path} is damaged: it fails its checksum. {REMEDY}")

    def names(self) -> list[str]:
        """The names in the folder. A file in its place counts as its one name."""
        return [self.path.name] if self.path.is_file() else [path.name for path in self.path.glob("*")]

    def size_of(self, name: str) -> int | None:
        """The size of a file, or None."""
        with suppress(*_ABSENT):
            return (self.path / name).stat().st_size
        return None

    def read_file(self, name: str) -> bytes | None:
        """The bytes of a file, or None."""
        with suppress(*_ABSENT):
            return (self.path / name).read_bytes()
        return None

    @contextmanager
    def scratch(self, name: str) -> Iterator[Path]:
        """A path in a hidden folder beside the file, so that `put` only renames it."""
        with draft_of(self.path / name) as draft:
            yield draft / Path(name).name

    def put(self, path: Path, name: str) -> None:
        """Rename the file into its place."""
        path.replace(self.path / name)

    def remove(self, name: str) -> None:
        """Delete a file or a folder, and what killed writers left of it."""
        with suppress(OSError):  # another task may be removing it too
            remove(self.path / name)
            remove_drafts(self.path / name)

    def reporting_full_disk(self) -> AbstractContextManager[None]:
        """Turn a full disk into a `DiskFullError` that names the folder."""
        return writing_to(self.path)

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Hold a hidden lock file."""
        with self.reporting_full_disk(), FileLock(self.path / f".{name}.lock"):
            yield

    def sole_writer(self) -> AbstractContextManager[None]:
        """Hold a lock file beside the folder."""
        return sole_writer_of(self.path.resolve())


def read_runs(path: Path, offset: int, runs: Sequence[ByteRun]) -> bytes:
    """Read runs of bytes from a file, and refuse them if they fail their checksums."""
    with path.open("rb", buffering=512) as file:
        file.seek(offset)
        stored = file.read(sum(run.size for run in runs))
    if not verified(stored, runs):
        raise OpmixError(f"{path} is damaged: a sample near byte {offset:,} fails its checksum. {REMEDY}")
    return stored
