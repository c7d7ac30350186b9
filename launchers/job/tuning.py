"""Tune how a process frees memory, and how its threads wait."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD = -1  # this number and the next are from malloc.h
_MMAP_MAX = -4
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_SPINS = 2000  # about 20 µs, in which the next of a step's small operations usually comes


def keep_freed_memory() -> bool:
    """Tell glibc to keep freed memory, unless the user has set up an allocator. Returns whether it did.

    By default glibc hands large blocks back, and each step faults them in again.
    """
    is_set_up = any(name.startswith(("LD_PRELOAD", "MALLOC_MMAP", "MALLOC_TRIM")) for name in os.environ)
    if is_set_up or platform.libc_ver()[0] != "glibc":
        return False
    libc = ctypes.CDLL(None)
    return bool(libc.mallopt(_MMAP_MAX, 0) and libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1))


def release_freed_memory() -> None:
    """Hand back what `keep_freed_memory` has kept, before work that would only add to it."""
    ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Run Python's garbage collector less often within the block.

    It is for imports and planning. They make very many small objects, and searching those takes a sixth of the time.
    """
    before = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def wait_without_spinning() -> None:
    """Make OpenMP's idle threads sleep soon, unless the user has said otherwise. Call it before torch is imported.

    By default they spin for milliseconds. If another process wants a core, the thread that they wait for then has none.
    """
    if not any(name in os.environ for name in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")):
        os.environ |= {"GOMP_SPINCOUNT": str(_SPINS), "KMP_BLOCKTIME": "0"}
