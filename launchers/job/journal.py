"""What one launch submitted and how each part of it ended, kept in files, since Slurm's job accounting may be off."""

import atexit
import contextlib
import errno
import json
import os
import threading
import time
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from data_tools.files import DiskFullError, atomically, read_json, write_json
from framework.saving.run_folder import RunFolder

_SECONDS_BETWEEN_BEATS = 1
_BEATS_TO_WAIT = 8
_LONG_SILENT = 3600  # seconds, which is more than any two clocks differ by


class Journal:
    """The folder of one launch of a run."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.code = folder / "code"  # the copy of opmix that its jobs run
        self.messages = folder / "messages.txt"  # what they say to the user, apart from their libraries' noise
        self._heartbeat = folder / "heartbeat"
        self._lock = folder / "launcher.lock"

    @classmethod
    def latest(cls, run: RunFolder) -> "Journal | None":
        """The journal of the run's newest launch, if it has had one."""
        launches = sorted(run.root.glob("jobs/launch-*/launch.json"))
        return cls(launches[-1].parent) if launches else None

    @classmethod
    def after_latest(cls, run: RunFolder) -> "Journal":
        """The journal that the run's next launch will have."""
        numbers = [int(folder.name[-4:]) for folder in run.root.glob("jobs/launch-" + "[0-9]" * 4)]
        return cls(run.root / "jobs" / f"launch-{max(numbers, default=0) + 1:04d}")

    def logs(self, stage: str) -> Path:
        """The folder of a stage's logs and marks."""
        return self.folder / stage

    def read(self) -> dict[str, Any]:
        """The launch's executor, name and process, and its stages, each with its tasks, ranks and Slurm id."""
        return read_json(self.folder / "launch.json")

    def write(self, content: dict[str, Any]) -> None:
        """Replace what `read` returns."""
        write_json(self.folder / "launch.json", content)

    def claim(self, launch: dict[str, Any]) -> bool:
        """Create the journal with this content, and hold it while this process lives. False if another was first.

        This rests on no lock, which may hold only within a node: no folder can be renamed onto one that has files.
        """
        try:
            with atomically(self.folder) as draft:
                Journal(draft).write(launch)
                Journal(draft)._heartbeat.touch()
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            return False
        threading.Thread(target=self._beat, args=[FileLock(self._lock)], daemon=True).start()
        atexit.register(self._heartbeat.unlink, missing_ok=True)
        return True

    def release(self) -> None:
        """End the claim, though this process may live on and launch again."""
        with contextlib.suppress(OSError):  # a full disk must not hide the launch's own error
            (self.folder / "released").touch()

    @property
    def is_released(self) -> bool:
        """Whether the launcher has said that it starts no more jobs."""
        return (self.folder / "released").exists()

    def _beat(self, lock: FileLock) -> None:
        with contextlib.suppress(OSError, NotImplementedError):  # some file systems have no locks
            lock.acquire()
        with contextlib.suppress(FileNotFoundError):
            while True:
                os.utime(self._heartbeat)
                time.sleep(_SECONDS_BETWEEN_BEATS)

    def is_held(self) -> bool:
        """Whether the launcher lives, as another machine can tell: by its lock, or failing that by its heartbeat."""
        try:
            with FileLock(self._lock, timeout=0.5):  # another `opmix status` may have it
                pass
        except Timeout:
            return True
        except (OSError, NotImplementedError):  # someone else's run, or no locks
            pass
        first = self._last_beat()
        if time.time() - first >= _LONG_SILENT:
            return False
        for _ in range(_BEATS_TO_WAIT):
            time.sleep(_SECONDS_BETWEEN_BEATS)
            if (latest := self._last_beat()) != first:
                return latest > 0
        return False

    def _last_beat(self) -> float:
        try:
            with self._heartbeat.open("rb") as file:  # opening makes a network file system look again
                return os.fstat(file.fileno()).st_mtime
        except FileNotFoundError:
            return 0.0

    def requeue_request(self, stage: str, slurm_id: str) -> Path:
        """The file by which a job asks its script to requeue it. It holds the job's name for scontrol."""
        return self.logs(stage) / f"requeue-{slurm_id}"

    def mark(self, stage: str, task: int, rank: int, state: str, **details: Any) -> None:
        """Note how one rank stands.

        state: "running", "stopped" with its work saved, "done", "failed", or "ended" because another rank died.
        """
        mark = {"task": task, "rank": rank, "state": state, "time": time.time(), **details}
        path = self.logs(stage) / "marks" / f"{task}-{rank}.json"
        try:
            write_json(path, mark)
        except DiskFullError:
            if not path.exists():
                raise
            with path.open("r+b", buffering=0) as file:  # the block that the file has needs no more disk
                file.write(json.dumps(mark).encode().ljust(path.stat().st_size))

    def marks(self, stage: str) -> list[dict[str, Any]]:
        """Each rank's mark, earliest first: of several failures, the first is the cause."""
        return sorted(map(read_json, self.logs(stage).glob("marks/[0-9]*.json")), key=lambda mark: mark["time"])

    @property
    def is_cancelled(self) -> bool:
        """Whether the user has ended this launch."""
        return (self.folder / "cancelled").exists()

    def note_cancelled(self) -> None:
        """Note that the user has ended this launch, so that it does not count as failed."""
        (self.folder / "cancelled").touch()
