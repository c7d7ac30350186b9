"""Refuse work that cannot fit, before the kernel ends it with no word of why."""

import contextlib
import functools
from pathlib import Path

import psutil

from data_tools.errors import OpmixError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@functools.cache
def machine_memory() -> int:
    """This machine's memory and swap in bytes, or its container's limit if that is lower."""
    limits = [psutil.virtual_memory().total + psutil.swap_memory().total]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def size_text(size: float) -> str:
    """A number of bytes as text for the user, in GB or in MB."""
    return f"{size / 1e9:,.2f} GB" if size >= 1e9 else f"{size / 1e6:.2f} MB"


def require_memory(needed: int, work: str, remedy: str, present: int | None = None) -> None:
    """Refuse `work` that needs more bytes than are `present`: by default, all that this machine has."""
    present = present or machine_memory()
    if needed > present:
        amounts = f"{size_text(needed)} of memory, and there are {size_text(present)}"
        raise OpmixError(f"{work} needs at least {amounts}. {remedy}")
