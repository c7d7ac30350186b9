"""A dataset on the Hugging Face Hub, whose file system reads ahead, keeps its listings, and commits each file."""

import logging
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from data_tools.errors import OpmixError
from data_tools.files import writing_to
from data_tools.stores.folder import read_runs
from data_tools.stores.pending import Pending
from data_tools.stores.remote import Remote
from data_tools.stores.store import MANIFEST, ByteRun, RequestError, ShardRecord

logger = logging.getLogger(__name__)
SECONDS_BETWEEN_COMMITS = 60.0  # the Hub allows 128 an hour
_PAUSES_AT_THE_LIMIT = (300.0,) * 14  # seconds, until that hour has surely passed
_Listing = dict[str, dict[str, Any]]


class HubFiles(Remote):
    """A store on the Hub that reads just the bytes that are asked for, and sees what others have written."""

    _for_ranges: ClassVar[Mapping[str, Any]] = {"cache_type": "none"}

    def manifest(self) -> bytes:
        """Download manifest.json. The shards that it names may be newer than the last listing."""
        self._request("", lambda files, path: files.invalidate_cache(f"{path}{MANIFEST}"))
        return super().manifest()

    def names(self) -> list[str]:
        """The names at the top of the address."""
        return list(self._listing(""))

    def size_of(self, name: str) -> int | None:
        """The size of a file, or None."""
        folder, _, file = name.rpartition("/")
        return self._listing(folder).get(file, {}).get("size")

    def read_file(self, name: str) -> bytes | None:
        """The bytes of a file, or None."""
        return None if self.size_of(name) is None else super().read_file(name)

    def _listing(self, folder: str) -> _Listing:
        """What the Hub now says of each name in a folder."""

        def listed(files: Any, path: str) -> _Listing:
            files.invalidate_cache(path)
            return {entry["name"].rpartition("/")[2]: entry for entry in files.ls(path.rstrip("/"))}

        return self._unless_absent(folder, listed) or {}


class HubRepository(HubFiles):
    """A store in a repository of the Hub. Within `batching`, many changes make one commit, which is atomic.

    A commit has all the changes before it, so no receipt or manifest appears without its shards.
    """

    _pending: Pending | None = None

    @contextmanager
    def batching(self, writers: int = 1) -> Iterator[None]:
        """Gather the changes of a block. What is left at its end is committed, unless the Hub or the user ended it."""
        if self._pending:
            yield
            return
        with tempfile.TemporaryDirectory(prefix="opmix-") as folder:
            self._listings: dict[str, tuple[float, _Listing]] = {}
            self._pending = pending = Pending(Path(folder), SECONDS_BETWEEN_COMMITS * writers)
            try:
                self._first_manifest = self._stored_manifest()
                try:
                    yield
                except (RequestError, KeyboardInterrupt):
                    raise
                except BaseException:  # as when a task is told to stop: its shards count
                    self._commit(pending)
                    raise
                self._commit(pending)
            finally:
                self._pending = None

    def put(self, path: Path, name: str) -> None:
        """Add a file to the next commit."""
        with self.batching(), self._locked() as pending:
            assert pending
            with writing_to(Path(tempfile.gettempdir())):
                pending.add(path, name)
            # The manifest waits for the block's end, and so goes with the removal of what it replaces.
            if name != MANIFEST and pending.wait_until_due():
                self._commit(pending)

    def remove(self, name: str) -> None:
        """Delete a file or a folder in the next commit."""
        with self.batching(), self._locked() as pending:
            assert pending
            pending.remove(name)

    def manifest(self) -> bytes:
        """The bytes of manifest.json, even if it waits for its commit."""
        with self._locked() as pending:
            if pending and (path := pending.path_of(MANIFEST)).exists():
                return path.read_bytes()
        return super().manifest()

    def read(self, shard: ShardRecord, offset: int, runs: Sequence[ByteRun]) -> bytes:
        """Read the runs of a shard, even if it waits for its commit."""
        with self._locked() as pending:
            if pending and (path := pending.path_of(shard.file)).exists():
                return read_runs(path, offset, runs)
        return super().read(shard, offset, runs)

    def names(self) -> list[str]:
        """The names at the top of the address, as they will be after the next commit."""
        with self._locked() as pending:
            if not pending:
                return super().names()
            kept = set(super().names()) - set(pending.removed)
            return sorted(kept | set(pending.names))

    def size_of(self, name: str) -> int | None:
        """The size that a file will have after the next commit, or None."""
        with self._locked() as pending:
            if pending and (path := pending.path_of(name)).exists():
                return path.stat().st_size
            return None if pending and pending.hides(name) else super().size_of(name)

    def read_file(self, name: str) -> bytes | None:
        """The bytes that a file will have after the next commit, or None."""
        with self._locked() as pending:
            if pending and (path := pending.path_of(name)).exists():
                return path.read_bytes()
        return super().read_file(name)

    @contextmanager
    def _locked(self) -> Iterator[Pending | None]:
        """The changes that wait, if any may. No other worker commits them during the block."""
        if self._pending is None:
            yield None
        else:
            with self._pending.lock():
                yield self._pending

    def _listing(self, folder: str) -> _Listing:
        """Within `batching`, a folder is listed once after each commit: the Hub limits those requests too."""
        if self._pending is None:
            return super()._listing(folder)
        if self._listings.get(folder, (None,))[0] != (sent_at := self._pending.sent_at):
            self._listings[folder] = sent_at, super()._listing(folder)
        return self._listings[folder][1]

    def _stored_manifest(self) -> str | None:
        """The identity of the manifest that the Hub has, if it has one."""
        return self._listing("").get(MANIFEST, {}).get("blob_id")

    def _commit(self, pending: Pending) -> None:
        """Commit the changes that wait. If the hour's commits are used up, wait for the next hour's."""
        pauses = list(_PAUSES_AT_THE_LIMIT)
        while pending.added or pending.removed:
            sent_at = time.time()
            try:
                self._request("", lambda files, path: self._send(files, path, pending), "written")
                pending.clear(sent_at)
            except RequestError as error:
                if error.status != 429 or not pauses:
                    raise
                logger.warning("%s has reached the Hub's limit of commits. Trying again in %.0f s.", self, pauses[-1])
                time.sleep(pauses.pop())

    def _send(self, files: Any, path: str, pending: Pending) -> None:
        """Try to make one commit."""
        from huggingface_hub import CommitOperationAdd, CommitOperationDelete

        try:
            place = files.resolve_path(path.rstrip("/"))
        except FileNotFoundError:
            found = f"{self} lies in no repository that your token can see."
            raise RequestError(
                f"{found} Create it on the Hub, or set HF_TOKEN to a token that may write.", 404
            ) from None
        self._listings.clear()
        if self._is_overtaken(pending):
            return
        prefix = f"{place.path_in_repo}/".lstrip("/")
        changes: list[Any] = []
        for name in pending.removed:  # the Hub refuses to delete what is not there
            folder, _, file = name.rpartition("/")
            if (entry := self._listing(folder).get(file)) and not (folder and pending.hides(folder)):
                changes.append(CommitOperationDelete(prefix + name, is_folder=entry["type"] == "directory"))
        changes += [CommitOperationAdd(prefix + name, local) for name, local in pending.added.items()]
        if not changes:
            return
        try:
            message = "Publish a dataset" if MANIFEST in pending.added else "Write with opmix"
            where = {"repo_type": place.repo_type, "revision": place.revision}
            files._api.create_commit(place.repo_id, operations=changes, commit_message=message, **where)
        except Exception:
            self._listings.clear()
            if not self._is_overtaken(pending):  # by a task that ended at the same moment
                raise
        finally:
            files.invalidate_cache(path)

    def _is_overtaken(self, pending: Pending) -> bool:
        """Whether another job has published the dataset meanwhile, so that these changes could only damage it."""
        if self._stored_manifest() == self._first_manifest:
            return False
        if MANIFEST in pending.added and pending.path_of(MANIFEST).read_bytes() != super().manifest():
            raise OpmixError(f"Another job has changed the dataset at {self} meanwhile. Run this one again.")
        return True
