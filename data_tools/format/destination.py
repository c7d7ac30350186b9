"""The rule for writing, as it holds for datasets: a dataset is replaced only if the user says so.

Runs depend on a dataset's content, so even opmix's own is not replaced by default. Only what a write that was cut
short has left is.
"""

import re
import tarfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from data_tools.errors import OpmixError
from data_tools.files import draft_of, remove_drafts
from data_tools.format.manifest import SPLITS, Manifest
from data_tools.format.shards import TAR_OWNER
from data_tools.outputs import Writer, replace_parts, require_folder
from data_tools.stores.folder import Folder
from data_tools.stores.store import MANIFEST, Store

PROGRESS = ".progress"  # the folder of what only an unfinished write needs
_CLAIM = f"{PROGRESS}/claim.json"
_SHARD = re.compile(rf"({'|'.join(SPLITS)})-\d{{5,}}\.tar")
_PARTS = (MANIFEST, PROGRESS, "preview.png", *(f"{split}-{'[0-9]' * 5}*.tar" for split in SPLITS))


def require_free_place(store: Store, writer: Writer) -> None:
    """Refuse a place for a new dataset that holds anything, but for the shards of a write that was cut short."""
    if isinstance(store, Folder):
        require_folder(store.path.resolve())
    if writer.overwrite:
        return
    names = store.names()
    if isinstance(store, Folder):
        is_taken = bool(names)  # a new one is written beside it
    else:
        is_taken = any(not (name.startswith(".") or _is_left_over(store, name, names)) for name in names)
    if is_taken:
        held, outcome = ("a dataset", "replace it") if MANIFEST in names else ("other files", "write among them")
        remedy = f"Choose another place, or give {writer.option} to {outcome}."
        raise OpmixError(f"{store} is not empty: it holds {held}. {remedy}")


def require_free_shard_names(store: Store, listed: Collection[str], writer: Writer) -> None:
    """Refuse a file that is named like a shard, and is neither among the `listed` ones nor left over by opmix."""
    names = store.names()
    for name in () if writer.overwrite else sorted(set(names) - set(listed)):
        if _SHARD.fullmatch(name) and not _is_left_over(store, name, names):
            remedy = f"Move it away, or give {writer.option} to replace it."
            raise OpmixError(f"{store}/{name} is named like a shard, but is no part of the dataset. {remedy}")


def claim(store: Store) -> None:
    """Note that a write has begun, so that its shards are known as opmix's if it is cut short."""
    store.write_json(_CLAIM, {})


def remove_dataset(store: Store) -> None:
    """Delete the manifest and the shards at a place where the user lets opmix overwrite. Other files stay."""
    names = store.names()
    for name in (MANIFEST, *filter(_SHARD.fullmatch, names), PROGRESS):
        if name in names:
            store.remove(name)


def make_way(store: Store, writer: Writer) -> None:
    """Begin a new dataset at an address, where nothing can be renamed. What an earlier try has finished stays."""
    if writer.overwrite and store.has_manifest:
        remove_dataset(store)
    claim(store)


def publish_folder(draft: Path, store: Folder, writer: Writer) -> None:
    """Put a finished dataset in the place of a folder."""
    if writer.overwrite:
        replace_parts(store.path.resolve(), draft, _PARTS)
    else:
        draft.replace(store.path.resolve())  # which fails if a file has appeared there since


@contextmanager
def destination(store: Store, writer: Writer, append: bool) -> Iterator[Store]:
    """Yield where shards go. A new folder is hidden until it is whole. Elsewhere, only a manifest makes them count."""
    if not append:
        require_free_place(store, writer)
    with store.sole_writer():
        if isinstance(store, Folder) and not append:
            remove_drafts(store.path.resolve())
            with draft_of(store.path.resolve()) as draft:
                yield Folder(draft)
                publish_folder(draft, store, writer)
            return
        if append:
            require_free_shard_names(store, [shard.file for shard in Manifest.read(store).shards], writer)
            claim(store)
        else:
            make_way(store, writer)
        yield store
        store.remove(PROGRESS)


def _is_left_over(store: Store, name: str, names: Collection[str]) -> bool:
    """Whether a file is a shard of a write that has begun in this place. In a folder, its first header must agree."""
    if not (_SHARD.fullmatch(name) and PROGRESS in names):
        return False
    if not isinstance(store, Folder) or store.size_of(name) == 0:  # as a power cut may leave it
        return True
    with suppress(OSError, tarfile.TarError), tarfile.open(store.path / name, "r:") as tar:
        return (first := tar.next()) is not None and first.uname == TAR_OWNER
    return False
