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
    ended = threading.Event()
    shown = (messages.stat().st_size if messages.exists() else 0, last_record(log))
    follower = threading.Thread(target=_follow, args=[messages, log, *shown, ended], daemon=True)
    follower.start()
    try:
        yield
    finally:
        ended.set()
        follower.join()


def _follow(messages: Path, log: Path, bytes_shown: int, record_shown: Any, ended: threading.Event) -> None:
    """Move the bar to the newest step and print each new whole line of the messages, a last time when `ended`."""
    bar = None
    is_last = False
    while not is_last:
        is_last = ended.wait(0.25)
        if (record := last_record(log)) and record != record_shown:
            record_shown = record
            if bar is None:
                counts = {"total": record["steps"], "initial": record["step"]}
                bar = tqdm(**counts, bar_format=_BAR, mininterval=0.2 if sys.stderr.isatty() else 30, miniters=0)
            bar.set_postfix_str(f"{tqdm.format_interval(record['seconds_left'])} left, {loss_of(record)}", False)
            bar.update(record["step"] - bar.n)
        if messages.exists():
            with messages.open("rb") as file:
                file.seek(bytes_shown)
                text, end, _ = file.read().rpartition(b"\n")
            if end:
                bytes_shown += len(text + end)
                tqdm.write(text.decode(errors="replace"))
    if bar is not None:
        bar.close()
