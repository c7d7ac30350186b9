"""Read in threads. Reading a file, checksums, decompression and copying all release the GIL."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_MOST_REQUESTS = 16
Result = TypeVar("Result")


def read_ahead(read: Callable[[int], Result], steps: Iterable[int], readers: int) -> Generator[Result, None, None]:
    """Yield what `read` gives for each step in turn, while `readers` threads work on the steps that follow."""
    pool = ThreadPoolExecutor(readers)
    submitted = (pool.submit(read, step) for step in steps)
    try:
        upcoming = deque(itertools.islice(submitted, readers))
        while upcoming:
            result = upcoming.popleft().result()
            upcoming.extend(itertools.islice(submitted, 1))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)


def read_concurrently(read: Callable[[int], Result], slots: Sequence[int]) -> list[Result]:
    """Call `read` on all the slots in threads, so that their waits for a server overlap. The results are in order."""
    with ThreadPoolExecutor(_MOST_REQUESTS) as pool:
        return list(pool.map(read, slots))
