"""Changes to a remote store that wait in a local folder, to be sent together. Forked workers share the folder."""

import os
import shutil
import time
from pathlib import Path
from urllib.parse import quote, unquote

from filelock import FileLock

from data_tools.files import remove

_MOST_FILES = 1000
_MOST_BYTES = 8 * 2**30


class Pending:
    """The files to add and the names to remove, which are sent at most every `seconds`. Removals come first."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self._folder = folder
        self._added = folder / "added"
        self._removed = folder / "removed"
        self._sizes = folder / "sizes"  # a line for each file that was added
        self._seconds = seconds
        self.clear(time.time())

    def lock(self) -> FileLock:
        """The lock that a process holds while it looks at the changes, makes one, or sends them."""
        return FileLock(self._folder / "lock")

    def clear(self, sent_at: float) -> None:
        """Forget the changes, which were sent at this time."""
        for folder in (self._added, self._removed):
            remove(folder)
            folder.mkdir()
        self._sizes.write_text("")
        (self._folder / "sent_at").write_text(repr(sent_at))

    @property
    def sent_at(self) -> float:
        """When changes were last sent, by any process."""
        return float((self._folder / "sent_at").read_text())

    def add(self, path: Path, name: str) -> None:
        """Move a file here, to be stored under `name`."""
        self.path_of(name).parent.mkdir(exist_ok=True)
        with self._sizes.open("a") as sizes:
            print(path.stat().st_size, file=sizes)
        shutil.move(path, self.path_of(name))

    def remove(self, name: str) -> None:
        """Note that a file or a folder is to be deleted."""
        remove(self.path_of(name))
        (self._removed / quote(name, safe="")).touch()

    def path_of(self, name: str) -> Path:
        """Where the file to be stored under `name` waits, if there is one."""
        return self._added / name

    @property
    def names(self) -> list[str]:
        """The files and folders that wait to be added at the top."""
        return os.listdir(self._added)  # noqa: PTH208

    @property
    def added(self) -> dict[str, Path]:
        """The files that wait, by their names in the store."""
        return {path.relative_to(self._added).as_posix(): path for path in self._added.rglob("*") if path.is_file()}

    @property
    def removed(self) -> list[str]:
        """The names to delete."""
        return sorted(map(unquote, os.listdir(self._removed)))  # noqa: PTH208

    def hides(self, name: str) -> bool:
        """Whether a stored file is to be deleted, alone or with its folder."""
        return any((self._removed / quote(part, safe="")).exists() for part in {name, name.partition("/")[0]})

    def wait_until_due(self) -> bool:
        """Whether to send the changes now. If they take too much of the disk to go on, wait for their time."""
        left = self.sent_at + self._seconds - time.time()
        sizes = list(map(int, self._sizes.read_text().split()))
        if left > 0 and sum(sizes) >= _MOST_BYTES:
            time.sleep(left)
            return True
        return left <= 0 or len(sizes) >= _MOST_FILES
