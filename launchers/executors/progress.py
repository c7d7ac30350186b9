"""Show a running launch: its jobs' messages, and a bar for training."""

import math
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

from framework.saving.log_records import last_record, loss_of

_BAR = "train {percentage:3.0f}%|{bar}| {n}/{total}{unit} [{elapsed}{postfix}]"


@contextmanager
def showing_progress(messages: Path, logs: Sequence[Path]) -> Iterator[None]:
    """Show what is added to the messages while the block runs, and a bar for each log that grows."""
    ended = threading.Event()
    shown = (messages.stat().st_size if messages.exists() else 0, {log: last_record(log) for log in logs})
    follower = threading.Thread(target=_follow, args=[messages, *shown, ended], daemon=True)
    follower.start()
    try:
        yield
    finally:
        ended.set()
        follower.join()


def _done_and_total(record: dict[str, Any]) -> tuple[int, int]:
    """In steps; or under a budget in seconds, since nobody knows how many steps that will allow."""
    if "seconds_spent" not in record:
        return record["step"], record["steps"]
    spent = math.ceil(record["seconds_spent"])
    return spent, spent + record["seconds_left"]


def _follow(messages: Path, bytes_shown: int, records_shown: dict[Path, Any], ended: threading.Event) -> None:
    """Move the bar to the newest step and print each new whole line of the messages, a last time when `ended`."""
    bar = None
    followed = None
    is_last = False
    while not is_last:
        is_last = ended.wait(0.25)
        for log, shown in records_shown.items():
            if not (record := last_record(log)) or record == shown:
                continue
            records_shown[log] = record
            done, total = _done_and_total(record)
            if bar is None or log != followed:
                if bar is not None:
                    bar.close()
                pause = 0.2 if sys.stderr.isatty() else 30
                unit = " s" * ("seconds_spent" in record)
                bar = tqdm(total=total, initial=done, unit=unit, bar_format=_BAR, mininterval=pause, miniters=0)
                followed = log
            bar.total = total
            bar.set_postfix_str(f"{tqdm.format_interval(record['seconds_left'])} left, {loss_of(record)}", False)
            bar.update(done - bar.n)
        if messages.exists():
            with messages.open("rb") as file:
                file.seek(bytes_shown)
                text, end, _ = file.read().rpartition(b"\n")
            if end:
                bytes_shown += len(text + end)
                tqdm.write(text.decode(errors="replace"))
    if bar is not None:
        bar.close()
