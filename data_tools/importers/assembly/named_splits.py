"""The splits that files, their groups or the folders above them are named after."""

import os
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path

from data_tools.importers.recording import Recording, split_called, split_named, split_of_folder


class Naming(Enum):
    """Which names choose a split."""

    BESIDE_TRAIN = auto()  # those that tell the files apart, if one is train; or a lone test.npy would all be tested on
    OF_SOURCES = auto()  # any within the paths that were given: for files that are added to a dataset
    OF_ANY_FOLDER = auto()  # also those above: for files that are added to one whose splits came from names


def with_named_splits(
    recordings: Sequence[Recording], sources: Sequence[Path], naming: Naming
) -> tuple[list[Recording], bool]:
    """Give each recording the split that is named nearest to it. Also returns whether names were passed over."""
    paths = [_absolute(one.path) for one in recordings]
    around = [] if naming is Naming.BESIDE_TRAIN else [_absolute(source).parent for source in sources]
    top = Path(os.path.commonpath([*(path.parent for path in paths), *around]))
    named = []
    for recording, path in zip(recordings, paths, strict=True):
        folders = (path if naming is Naming.OF_ANY_FOLDER else path.relative_to(top)).parts[:-1]
        above = next(filter(None, map(split_called, reversed(folders))), None)
        named.append(recording.split or split_named(path.stem) or above or split_of_folder(path))
    if naming is Naming.BESIDE_TRAIN and "train" not in named:
        return list(recordings), any(named)
    return [replace(recording, split=split) for recording, split in zip(recordings, named, strict=True)], False


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))  # not resolved: a link counts by where it lies
