"""Solve the trajectories of many turns at once, in the threads that read ahead of training.

A solver launches about as many kernels for hundreds of small trajectories as for one.
"""

import math
import threading
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from cachetools import LRUCache

from data_tools.trajectory import Description

_MOST_TRAJECTORIES = 512  # in a block
_MOST_VALUES = 2**20  # in one frame of each of them
_KEPT_BLOCKS = 3  # the readers are at most a few turns apart
_FEWEST_POINTS = 256  # a CPU solves a block of smaller grids in the time that launching its kernels takes
STEPS_AHEAD = 32  # that training can take while a block is solved
_thread = threading.local()
Result = TypeVar("Result")


def solving_device(description: Description, device: str) -> str:
    """Where a rank with this device solves a family. That depends on neither the batch nor the placement."""
    return device if math.prod(description.domain.shape) >= _FEWEST_POINTS else "cpu"


def draws_at_once(description: Description, slots: int, device: str) -> int:
    """How many draws of `slots` trajectories make a block. A CPU would gain little by more than one."""
    if device == "cpu":
        return 1
    values = math.prod(description.domain.shape) * len(description.fields)
    return max(min(_MOST_TRAJECTORIES, _MOST_VALUES // values) // slots, 1)


@dataclass
class _Block:
    lock: threading.Lock = field(default_factory=threading.Lock)
    result: Any = None


class KeptBlocks(Generic[Result]):
    """The newest few blocks. Threads that want the same one solve it only once, and those that want others go on."""

    def __init__(self) -> None:
        self._blocks: LRUCache[Hashable, _Block] = LRUCache(_KEPT_BLOCKS)
        self._lock = threading.Lock()

    def get(self, key: Hashable, solve: Callable[[], Result]) -> Result:
        """The block of this key, which `solve` gives if it is not kept."""
        with self._lock:
            block = self._blocks.setdefault(key, _Block())
        with block.lock:
            if block.result is None:
                block.result = solve()
            return block.result


def own_stream(device: str) -> AbstractContextManager[Any]:
    """A block in which this thread's work on a GPU neither waits for that of other threads, nor makes them wait."""
    if not device.startswith("cuda"):
        return nullcontext()
    import torch

    torch.cuda.set_device(device)  # or a new thread would also open the first GPU
    streams = vars(_thread).setdefault("streams", {})
    if device not in streams:
        # torch hands out the 32 streams of each priority in turn. At the usual one, a graph could be captured on ours.
        streams[device] = torch.cuda.Stream(priority=-1)
    return torch.cuda.stream(streams[device])
