"""Share work among copies of this process."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

_work: list[Callable[[Any], None]] = []  # in a worker, what it inherited


def in_processes(work: Callable[[Any], None], items: Sequence[Any], workers: int) -> Iterator[None]:
    """Call `work` on each item, and yield as each is done, in order. The error of the first that fails is raised.

    The workers are forked, so that `work` keeps what it has opened. Where that is unsafe, this process does it all.
    """
    if min(workers, len(items)) <= 1 or sys.platform != "linux":
        yield from map(work, items)
        return
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(min(workers, len(items)), context, _start_worker, (work, os.getpid()))
    try:
        yield from pool.map(_call, items)
    except BrokenProcessPool:
        raise MemoryError("A worker was killed. The same command goes on, and may need fewer workers.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(work: Callable[[Any], None], parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _work.append(work)
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()


def _call(item: Any) -> None:
    _work[0](item)


def _end_with(parent: int) -> None:
    """End this worker as soon as its parent has died."""
    while os.getppid() == parent:
        time.sleep(0.05)
    os._exit(1)
