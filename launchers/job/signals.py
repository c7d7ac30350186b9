"""A signal only sets a flag: the work stops at a point where all ranks can save."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class StopRequest:
    """Call it to learn whether SIGTERM (preemption) or SIGUSR2 (the time limit is near) has come."""

    def __init__(self) -> None:
        self._received = False
        for number in (signal.SIGTERM, signal.SIGUSR2):
            signal.signal(number, self._receive)

    def __call__(self) -> bool:
        return self._received

    def _receive(self, number: int, frame: FrameType | None) -> None:
        self._received = True


def end_on_sigterm() -> None:
    """Let SIGTERM end this process, which submitit's handlers prevent. It is for work with nothing to save."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)


@contextmanager
def sigint_blocked() -> Iterator[None]:
    """Keep Ctrl-C from the processes that start within the block, which leaves it to their launcher to end them."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
