"""Tell whether files are still those that a dataset, or an unfinished import, was made from."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path

import numpy as np
from xxhash import xxh3_128, xxh3_128_hexdigest

from data_tools.errors import OpmixError
from data_tools.format.building import misfits
from data_tools.format.keeping_apart import StoredFrames
from data_tools.format.manifest import Manifest
from data_tools.format.shared_frames import spans_of
from data_tools.importers.assembly.imported import Imported
from data_tools.importers.file import files_below
from data_tools.stores.store import Store

_READERS = 4  # threads


def checksum_of(sources: Sequence[Path]) -> str:
    """A hash of every byte of the files, and of their names within the folders among `sources`."""
    files = [(source, file) for source in sources for file in files_below([source])]
    names = [str(file.relative_to(source)) if source.is_dir() else "" for source, file in files]
    with ThreadPool(_READERS) as threads:  # which, unlike an executor's, Ctrl-C does not wait for
        return digest_of([names, threads.map(_checksum, [file for _, file in files])])


def _checksum(path: Path) -> str:
    with path.open("rb", buffering=0) as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()


def stamps_of(sources: Sequence[Path]) -> dict[Path, tuple[int, int, int]]:
    """What any write to each file changes, with nothing read. A program can set back its mtime, but not its ctime."""
    found = {file: file.stat() for file in files_below(sources)}
    return {file: (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in found.items()}


def require_unchanged(imported: Imported, stamps: Mapping[Path, tuple[int, int, int]]) -> None:
    """Refuse an import if a file that it took values from no longer has its stamp."""
    read = {part.array.path for one in imported.recordings for field in one.fields for part in field.parts}
    for file, stamp in stamps_of(sorted(read)).items():
        if stamps.get(file, stamp) != stamp:
            raise OpmixError(f"{file} has changed while it was being imported. Import it once it is finished.")


def digest_of(facts: object) -> str:
    """A short hash of some JSON."""
    return xxh3_128_hexdigest(json.dumps(facts).encode())


def is_made_of(imported: Imported, store: Store) -> bool:
    """Whether a dataset that has no checksum of its files was imported from these, judged by the frames."""
    manifest = Manifest.read(store)
    if misfits(imported.description, manifest.description):
        return False
    stored = StoredFrames(store, manifest)
    digests = [stored.digests_of(imported.trajectory(item, is_checked=False)) for item in imported.items]
    ours = [one.frames + np.uint64(one.conditions) for one in digests]
    theirs = np.concatenate([one.digests.frames + np.uint64(one.digests.conditions) for one in stored.held])
    is_new = np.split(~np.isin(np.concatenate(ours), theirs), np.cumsum(list(map(len, ours)))[:-1])
    new = [(span, len(mask)) for mask in is_new for span in spans_of(mask)]
    # A split in time leaves out one frame before each held-out piece.
    are_gaps = all(len(span) == 1 and 0 < span.start < frames - 1 for span, frames in new)
    are_gaps &= len(new) <= sum(one.split in ("val", "id") and one.start_time != 0 for one in stored.held)
    return are_gaps and ("added" in manifest.source or bool(np.isin(theirs, np.concatenate(ours)).all()))
