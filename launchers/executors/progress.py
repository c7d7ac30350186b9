"""Show a running launch: its jobs' messages, and a bar for training."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

from framework.saving.log_records import last_record, loss_of

_BAR = "train {percentage:3.0f}%|{bar}| {n}/{total} [{elapsed}{postfix}]"


@contextmanager
def showing_progress(messages: Path, log: Path) -> Iterator[None]:
    """Show what is added to the two files while the block runs."""
    progress = _Progress(messages, log)
    ended = threading.Event()

    def follow() -> None:
        while not ended.wait(0.25):
            progress.refresh()

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield
    finally:
        ended.set()
        follower.join()
        progress.close()


class _Progress:
    def __init__(self, messages: Path, log: Path) -> None:
        self._messages = messages
        self._log = log
        self._bytes_shown = messages.stat().st_size if messages.exists() else 0
        self._stale = last_record(log)
        self._bar: Any = None

    def refresh(self) -> None:
        """Move the bar to the newest step, and print any new whole lines of the messages."""
        record = last_record(self._log)
        if record is not None and record != self._stale:
            self._advance(record)
        if self._messages.exists():
            with self._messages.open("rb") as file:
                file.seek(self._bytes_shown)
                text, end, _ = file.read().rpartition(b"\n")
            if end:
                self._bytes_shown += len(text + end)
                tqdm.write(text.decode(errors="replace"))

    def close(self) -> None:
        """Show what is left, and end the bar."""
        self.refresh()
        if self._bar is not None:
            self._bar.close()

    def _advance(self, record: dict[str, Any]) -> None:
        self._stale = record
        if self._bar is None:
            interval = 0.2 if sys.stderr.isatty() else 30
            counts = {"total": record["steps"], "initial": record["step"]}
            self._bar = tqdm(**counts, bar_format=_BAR, mininterval=interval, miniters=0)
        left = tqdm.format_interval(record["seconds_left"])
        self._bar.set_postfix_str(f"{left} left, {loss_of(record)}", refresh=False)
        self._bar.update(record["step"] - self._bar.n)
