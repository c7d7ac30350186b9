"""Files at an address that fsspec serves. Frames are read by byte range, or from whole shards in a cache."""

import atexit
import functools
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import quote

import fsspec
from filelock import FileLock
from fsspec.callbacks import Callback

from data_tools.addresses import Address
from data_tools.errors import OpmixError
from data_tools.files import atomically, remove_drafts, sha256_of, writing_to
from data_tools.stores.folder import read_runs
from data_tools.stores.retrying import DamagedAnswerError, Result, with_retries
from data_tools.stores.store import MANIFEST, ByteRun, NoDatasetError, RequestError, ShardRecord, Store, verified

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hf"}
_SECONDS_TO_CONNECT = 10
_SECONDS_BETWEEN_BYTES = 60
_REFUSALS = (401, 403, 404)
_TRIES_OF_A_WHOLE_FILE = 4
_FAILS_CHECKSUM = "it is damaged, and fails its checksum"


class _TooLargeError(OpmixError):
    """A file is longer than it may be."""


class _SizeLimit(Callback):
    """Ends a download as soon as the bytes that have come pass a limit, or the size that an object store announces.

    The size that a web server announces may be that of its page for an error.
    """

    def __init__(self, most_bytes: int, file: str, is_web: bool) -> None:
        super().__init__()
        self._most_bytes = most_bytes
        self._file = file
        self._is_web = is_web

    def call(self, *arguments: Any, **keywords: Any) -> None:
        """Check the download's progress."""
        if max(0 if self._is_web else self.size or 0, self.value) > self._most_bytes:
            raise _TooLargeError(
                f"{self._file} is damaged: it has more than the {self._most_bytes:,} bytes it may have."
            )


class Remote(Store):
    """A store on a web server or in an object store. It tries again after a failure that may pass."""

    is_remote = True
    _for_ranges: ClassVar[Mapping[str, Any]] = {}  # the file system's options for reading a part of a file

    def __init__(self, address: Address, cache: Path | None = None) -> None:
        path = address.path.removesuffix(f"/{MANIFEST}").rstrip("/")
        # The query is left as it is, since it may be signed.
        self._address = replace(address, path=quote(path, safe="%/:@!$&'()*+,;=") if address.is_web else path)
        self._cache = cache
        _file_system(self._address, os.getpid())  # refuses a scheme that it cannot serve

    def __str__(self) -> str:
        return str(self._address)

    def manifest(self) -> bytes:
        """Download manifest.json."""

        def download(files: Any, path: str) -> bytes:
            content = files.cat_file(path)
            try:
                json.loads(content)
            except (ValueError, RecursionError):
                raise DamagedAnswerError("it is cut short, or is no JSON") from None
            return content

        try:
            return self._request(MANIFEST, download)
        except RequestError as error:
            raise (NoDatasetError(str(error), str(self)) if error.status in _REFUSALS else error) from None

    def read(self, shard: ShardRecord, offset: int, runs: Sequence[ByteRun]) -> bytes:
        """Fetch the runs by byte range, or read them from the cached shard, downloading that if need be."""

        def download(files: Any, path: str) -> bytes | None:
            stored = files.cat_file(path, start=offset, end=offset + sum(run.size for run in runs), **self._for_ranges)
            if len(stored) == shard.size:  # the server cannot send a part of a file
                return None
            if not verified(stored, runs):
                raise DamagedAnswerError(_FAILS_CHECKSUM)
            return stored

        if self._cache is None:
            if (stored := self._request(shard.file, download)) is not None:
                return stored
            self._cache = _temporary_cache()
        return read_runs(self._cached(shard, self._cache), offset, runs)

    def check(self, shard: ShardRecord, *, content: bool = False) -> None:
        """With `content`, download the shard and refuse it if it fails its checksum. Otherwise do nothing."""
        # Asking for every shard's size would slow each start; the frames' own checksums find the same faults.
        if content:
            with self.scratch(shard.file) as path:
                self._download(shard, path)

    def names(self) -> list[str]:
        """The names at the top of the address."""
        self._require_writable()
        paths = self._unless_absent("", lambda files, path: files.ls(path, detail=False))
        return [path.rstrip("/").rpartition("/")[2] for path in paths or ()]

    def size_of(self, name: str) -> int | None:
        """The size of a file, or None."""
        return self._unless_absent(name, lambda files, path: files.size(path) or 0)

    def read_file(self, name: str) -> bytes | None:
        """The bytes of a file, or None."""
        return self._unless_absent(name, lambda files, path: files.cat_file(path))

    def fetch(self, name: str, local: Path, most_bytes: int, sha256: str | None, tries: int | None = None) -> None:
        """Download a file. It is refused as soon as it passes `most_bytes`, or if it does not have this checksum."""

        def download(files: Any, path: str) -> None:
            files.invalidate_cache(path)
            with writing_to(local):
                files.get_file(
                    path, str(local), callback=_SizeLimit(most_bytes, f"{self}/{name}", self._address.is_web)
                )
            if not local.is_file():
                raise FileNotFoundError  # it is a folder
            if sha256 and sha256_of(local) != sha256:
                raise DamagedAnswerError("it is cut short or damaged, and fails its checksum")

        self._request(name, download, tries=tries or _TRIES_OF_A_WHOLE_FILE)

    def fetch_bytes(self, name: str, most_bytes: int, tries: int | None = None) -> bytes:
        """The content of a file whose checksum is not known."""
        with self.scratch(name) as path:
            self.fetch(name, path, most_bytes, None, tries)
            return path.read_bytes()

    def has_same(self, name: str, size: int, sha256: str) -> bool | None:
        """Whether a file has this size and checksum; or None if it is not there."""
        with self.scratch(name) as path:
            try:
                self.fetch(name, path, size, None)
            except _TooLargeError:
                return False
            except RequestError as error:
                if error.status != 404:
                    raise
                return None
            return sha256_of(path) == sha256

    @contextmanager
    def scratch(self, name: str) -> Iterator[Path]:
        """A path in a temporary folder."""
        with tempfile.TemporaryDirectory(prefix="opmix-") as folder, writing_to(Path(folder)):
            yield Path(folder, Path(name).name)

    def put(self, path: Path, name: str) -> None:
        """Upload a file."""
        self._require_writable()
        self._request(name, lambda files, remote: files.put_file(str(path), remote), "written")

    def remove(self, name: str) -> None:
        """Delete a file, or all that lies under a name."""

        def delete(files: Any, path: str) -> None:
            for file in files.find(path):  # not rm, which would take a name with brackets as a pattern
                files.rm_file(file)

        with suppress(RequestError):
            self._request(name, delete)

    def _require_writable(self) -> None:
        if self._address.is_web:
            raise OpmixError(f"{self} can only be read. Write to a folder, or to an address such as s3://BUCKET/NAME.")

    def _cached(self, shard: ShardRecord, cache: Path) -> Path:
        """The shard's file in the cache, which is downloaded if it is not there."""
        path = cache / f"{shard.sha256}.tar"
        if not path.exists():
            with FileLock(cache / f".{path.name}.lock"):  # the ranks of a node download it once
                remove_drafts(path)
                if not path.exists():
                    with atomically(path) as draft:
                        self._download(shard, draft)
        return path

    def _download(self, shard: ShardRecord, local: Path) -> None:
        def download(files: Any, path: str) -> None:
            with writing_to(local):
                files.get_file(path, str(local))
            if sha256_of(local) != shard.sha256:
                raise DamagedAnswerError(_FAILS_CHECKSUM)

        self._request(shard.file, download)

    def _unless_absent(self, name: str, request: Callable[[Any, str], Result]) -> Result | None:
        try:
            return self._request(name, request)
        except RequestError as error:
            if error.status != 404:
                raise
            return None

    def _request(
        self, name: str, request: Callable[[Any, str], Result], doing: str = "read", tries: int | None = None
    ) -> Result:
        """Call `request` with the file system and the path of a file."""
        files, root = _file_system(self._address, os.getpid())
        path = self._address.joined(name).whole() if self._address.is_web else f"{root}/{name}"
        may_quote = not self._address.has_secrets
        return with_retries(lambda: request(files, path), f"{self}/{name} cannot be {doing}", may_quote, tries)


@functools.lru_cache(maxsize=256)
def _file_system(address: Address, process: int) -> tuple[Any, str]:
    """fsspec's file system for an address, and the path on it. Its connections do not outlast a fork."""
    scheme = address.scheme
    url = address.whole()
    if address.is_web:
        from aiohttp import ClientTimeout

        timeout = ClientTimeout(sock_connect=_SECONDS_TO_CONNECT, sock_read=_SECONDS_BETWEEN_BYTES)
        options = {"client_kwargs": {"timeout": timeout, "trust_env": True}, "headers": {"Accept-Encoding": "identity"}}
        return fsspec.filesystem("http", encoded=True, **options), url
    if scheme not in fsspec.available_protocols() or "::" in url:
        raise OpmixError(
            f"A dataset or a model cannot lie at {scheme}://. Use a folder, or an https, s3, gs or hf address."
        )
    try:
        return fsspec.url_to_fs(url, use_listings_cache=False)
    except ImportError as error:
        remedy = f"In opmix's folder, run: pip install '.[{_EXTRAS[scheme]}]'" if scheme in _EXTRAS else str(error)
        raise OpmixError(f"{scheme}:// needs a package that is not installed. {remedy}") from None
    except Exception as error:  # some backends connect at once, and their messages may hold the whole address
        raise OpmixError(f"{address} cannot be opened ({type(error).__name__}).") from None


@functools.cache
def _temporary_cache() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="opmix-shards-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
