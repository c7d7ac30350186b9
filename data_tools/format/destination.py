"""The rule for writing, as it holds for datasets: a dataset is replaced only if the user says so.

Runs depend on a dataset's content, so even opmix's own is not replaced by default. Only what a write that was cut
short has left is.
"""

import functools
import re
import tarfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from data_tools.errors import OpmixError
from data_tools.files import UNFINISHED
from data_tools.format.manifest import SPLITS, Manifest
from data_tools.format.shards import TAR_OWNER
from data_tools.outputs import Output, Writer, require_folder
from data_tools.stores.folder import Folder
from data_tools.stores.store import MANIFEST, Store

PROGRESS = ".progress"  # the folder of what only an unfinished write needs
_SHARD = re.compile(rf"({'|'.join(SPLITS)})-(\d{{5,}})\.tar")
_PARTS = (MANIFEST, PROGRESS, "preview.png", *(f"{split}-{'[0-9]' * 5}*.tar" for split in SPLITS))


class Destination:
    """Where a dataset is written. One that is there stays whole and readable until the new manifest replaces its own.

    Shards go into `work`. For a new folder that is a hidden one beside it, unless it is written `in_place`. At an
    address nothing can be renamed, so there, as when they are added to a dataset, they take names that are not in use.
    """

    def __init__(self, store: Store, writer: Writer, append: bool = False, in_place: bool = False) -> None:
        self.store = store
        self.writer = writer
        self.is_published = False  # by this process
        self._append = append
        self._hidden = None
        if isinstance(store, Folder) and not (append or in_place):
            self._folder = store.path.resolve()
            self._hidden = Folder(self._folder.with_name(f".{self._folder.name}.importing"))
        self.work = self._hidden or store

    def require_free(self) -> None:
        """Refuse a place for a new dataset that holds anything, but for the shards of a write that was cut short."""
        if self._hidden:
            require_folder(self._folder)
        names = [] if self.writer.overwrite or self._append else self.store.names()
        if any(self._hidden or not (name.startswith(".") or self._is_left_over(name, names)) for name in names):
            held, outcome = ("a dataset", "replace it") if MANIFEST in names else ("other files", "write among them")
            remedy = f"Choose another place, or give {self.writer.option} to {outcome}."
            raise OpmixError(f"{self.store} is not empty: it holds {held}. {remedy}")

    def begin(self) -> None:
        """Claim a place that is written to directly, so that the shards are known as opmix's if the write is cut short.

        A file there that is named like a shard is refused, unless it is the dataset's or was left over by opmix.
        """
        if self._hidden:
            return
        names = [] if self.writer.overwrite else self.store.names()
        for name in sorted(filter(_SHARD.fullmatch, set(names) - self._in_use.keys())):
            if not self._is_left_over(name, names):
                remedy = f"Move it away, or give {self.writer.option} to replace it."
                raise OpmixError(f"{self.store}/{name} is named like a shard, but is no part of the dataset. {remedy}")
        self.store.write_json(f"{PROGRESS}/claim.json", {})

    def first_shard(self, split: str) -> int:
        """The number of the first shard to write for a split."""
        return max((int(name[2]) + 1 for name in self._in_use.values() if name[1] == split), default=0)

    @functools.cached_property
    def _in_use(self) -> dict[str, re.Match[str]]:
        """The shards that the dataset in `work` names, even if its manifest is damaged or of a newer format."""
        has_dataset = not self._hidden and (self._append or self.writer.overwrite)
        manifest = (has_dataset and self.store.read_file(MANIFEST)) or b""
        return {name[0]: name for name in _SHARD.finditer(manifest.decode(errors="replace"))}

    def publish(self, manifest: Manifest) -> None:
        """Write the manifest, and only then delete the shards of the dataset that it replaces."""
        replaces_another = self._in_use and not self._append
        manifest.write(self.work)
        if self._hidden or replaces_another:
            for name in set(filter(_SHARD.fullmatch, self.work.names())) - {shard.file for shard in manifest.shards}:
                self.work.remove(name)  # or it is of an earlier try with other options
        if self._hidden and self.writer.overwrite:
            Output(self._folder, self.writer, _PARTS).replace_by(self._hidden.path)
        elif self._hidden:
            self._hidden.path.replace(self._folder)  # which fails if a file has appeared there since
        self.is_published = True

    def discard(self, shards: Collection[str] = ()) -> None:
        """Remove the hidden folder; or else these `shards` of a write that has failed, unless a manifest names them."""
        if self._hidden:
            Folder(self._folder.parent).remove(self._hidden.path.name)
        elif shards:
            for name in set(shards) - Destination(self.store, self.writer, append=True)._in_use.keys():
                self.store.remove(name)
            self.tidy()

    def tidy(self) -> None:
        """Remove the receipts, the locks and the drafts of killed tasks, and a hidden folder that a late one made."""
        for name in self.store.names():
            if name == PROGRESS or re.fullmatch(rf"\.(.*\.tar|manifest.*)\.(lock|.*{UNFINISHED})", name):
                self.store.remove(name)
        self.discard()

    @contextmanager
    def writing_alone(self) -> Iterator[Store]:
        """Yield `work` to a writer that cannot go on after a failure, and that ends by calling `publish`."""
        self.require_free()
        with self.store.sole_writer(), self.store.batching(), self.store.reporting_full_disk():
            self.discard()  # or the receipts of an import that was cut short would vouch for this writer's shards
            self.begin()
            try:
                yield self.work
            finally:
                self.discard()
            self.tidy()

    def _is_left_over(self, name: str, names: Collection[str]) -> bool:
        """Whether a file is a shard of a write that has begun here. In a folder, its first header must agree."""
        if not (_SHARD.fullmatch(name) and PROGRESS in names):
            return False
        if not isinstance(self.store, Folder) or self.store.size_of(name) == 0:  # as a power cut may leave it
            return True
        with suppress(OSError, tarfile.TarError), tarfile.open(self.store.path / name, "r:") as tar:
            return (first := tar.next()) is not None and first.uname == TAR_OWNER
        return False
