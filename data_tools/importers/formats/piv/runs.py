"""Which files are the frames of one run. The programs put a frame's number anywhere in its file's name."""

import functools
import re
from collections import defaultdict
from pathlib import Path

_INSIGHT_PARTS = re.compile(r"(\.[TDPH]\d+)+(\.\w+)?$")  # the traverse's position, the camera and so on


def run_of(path: Path) -> str | None:
    """A file's name without the number that counts the frames: the last that differs among the files beside it."""
    stem = _INSIGHT_PARTS.sub("", path.stem)
    parts = re.split(r"(\d+)", stem)
    numbers = _numbers_in_names(path.parent, path.parent.stat().st_mtime_ns)[(*parts[::2], path.suffix)]
    counts = [at for at in range(1, len(parts), 2) if len(numbers[at]) > 1]
    if not counts:
        return None
    parts[counts[-1]] = "*"
    return str(path.with_name("".join(parts) + path.name.removeprefix(stem)))


@functools.lru_cache(maxsize=2)
def _numbers_in_names(folder: Path, modified: int) -> dict[tuple[str, ...], dict[int, set[str]]]:
    """The numbers at each place in the names of a folder's files, by the rest of each. `modified` keys the cache."""
    found: dict[tuple[str, ...], dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for path in folder.iterdir():
        parts = re.split(r"(\d+)", _INSIGHT_PARTS.sub("", path.stem))
        for at in range(1, len(parts), 2):
            found[(*parts[::2], path.suffix)][at].add(parts[at])
    return found
