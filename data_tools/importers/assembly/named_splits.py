"""The splits that files, their groups or the folders above them are named after."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from data_tools.importers.recording import Recording, split_called, split_named, split_of_folder


def with_named_splits(
    recordings: Sequence[Recording], sources: Sequence[Path], is_added: bool, is_named: bool
) -> list[Recording]:
    """Give each recording the split that is named nearest to it.

    A folder that holds all the files says nothing of them, unless they are added to a dataset: then each of `sources`
    counts, and every folder does if the dataset's splits came from names.
    """
    paths = [Path(os.path.abspath(one.path)) for one in recordings]  # noqa: PTH100 - a link counts by where it lies
    around = [Path(os.path.abspath(source)).parent for source in sources] if is_added else []  # noqa: PTH100
    top = Path(os.path.commonpath([*(path.parent for path in paths), *around]))
    named = []
    for recording, path in zip(recordings, paths, strict=True):
        folders = (path if is_named else path.relative_to(top)).parts[:-1]
        above = next(filter(None, map(split_called, reversed(folders))), None)
        named.append(recording.split or split_named(path.stem) or above or split_of_folder(path))
    if not (is_added or "train" in named):  # or a lone test.npy would be all for testing
        return list(recordings)
    return [replace(recording, split=split) for recording, split in zip(recordings, named, strict=True)]
