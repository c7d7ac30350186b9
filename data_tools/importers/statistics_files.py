"""The means and deviations that published sets keep beside their data, such as PDEArena's normstats.pt."""

import re
from collections.abc import Sequence

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import Archive
from data_tools.importers.file import File, reading
from data_tools.importers.formats.clocks import is_timelike
from data_tools.importers.options import ImportOptions

_MEAN = re.compile(r"means?|avg|mu|mins?")
_SPREAD = re.compile(r"stds?|std?devs?|var(iance)?s?|sigma|rms|maxs?")
_STATISTIC = re.compile(
    r"(norm)?stat(istic)?s|normali[sz](e|er|ation)|scalers?|climatology|means?|stds?|std?devs?|minmax"
)
_QUALIFIER = re.compile(r"global|time|by|per|and|level|channel|diffs?|delta|train(ing)?|data(set)?|norm|min|max")


def statistics_among(files: Sequence[File], options: ImportOptions) -> list[File]:
    """The files that hold only statistics of the others. One of which an option names an array is data."""
    suspects = [file for file in files if len(files) > 1 and _is_suspect(file, options)]
    if not suspects:
        return []
    sizes = [_largest(archive) for file in files if file not in suspects and (archive := _archive_of(file)).arrays]
    # A run's name may have such a word too, as in grid_std.npy. It is then as large as the other runs.
    return [file for file in suspects if _is_plainly_named(file) or _largest(_archive_of(file)) < min(sizes, default=0)]


def _is_suspect(file: File, options: ImportOptions) -> bool:
    """Whether a file has no times, and its name or the names of all its arrays speak of statistics."""
    archive = _archive_of(file)
    if any(is_timelike(name, array) or options.names(name) for name, array in archive.arrays.items()):
        return False
    if any(map(_STATISTIC.fullmatch, _words(file.path.stem))):
        return bool(archive.kind) or _is_plainly_named(file)
    names = [_words(name) for name, array in archive.arrays.items() if array.dimensions != (name,)]
    kinds = [{kind for kind in (_MEAN, _SPREAD) if any(map(kind.fullmatch, words))} for words in names]
    return all(kinds) and len(set().union(*kinds)) == 2


def _is_plainly_named(file: File) -> bool:
    """Whether a file's name says that it holds statistics, and nothing else, as global_means.npy does."""
    words = _words(file.path.stem)
    is_known = all(_STATISTIC.fullmatch(word) or _QUALIFIER.fullmatch(word) for word in words)
    return is_known and any(map(_STATISTIC.fullmatch, words))


def _archive_of(file: File) -> Archive:
    """A file's arrays. Statistics are often pickled, and need not be readable to be left out."""
    try:
        with reading(file.path):
            return file.archive
    except OpmixError:
        if _is_plainly_named(file):
            return Archive("", {})
        raise


def _largest(archive: Archive) -> int:
    return max((array.size for array in archive.arrays.values()), default=0)


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", name.lower())
