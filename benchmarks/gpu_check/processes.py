"""Start a command, and end it with all the processes that it has started."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class Command:
    """Runs in a session of its own, in the checkout, and keeps its output in a new `folder`.

    Attributes:
        is_over: Whether `end` has been called.
        cut_short: Why it was ended, if it did not end by itself.
    """

    def __init__(self, words: Sequence[object], folder: Path, environment: Mapping[str, str]) -> None:
        folder.mkdir()
        self.folder = folder
        self.is_over = False
        self.cut_short = ""
        self._log = folder / "log.txt"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                list(map(str, words)),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
                cwd=ROOT,
                env=environment,
                start_new_session=True,
            )

    def status(self) -> int | None:
        """The exit status of its first process, or None while that runs."""
        return self._process.poll()

    def has_ended(self) -> bool:
        """Whether its first process has ended."""
        return self.status() is not None

    def tell(self, line: str) -> None:
        """Write a line to its input, if it is still there to read it."""
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(f"{line}\n".encode())

    def send(self, number: signal.Signals) -> None:
        """Signal all the processes of its session. Some have groups of their own, and some have lost their parent."""
        leader = self._process.pid
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, number)
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(ProcessLookupError, PermissionError):
                if os.getsid(int(process.name)) == leader:
                    os.kill(int(process.name), number)

    def interrupt(self, reason: str) -> None:
        """Ask it to end, if it still runs, as Ctrl-C does."""
        if not self.has_ended():
            self.cut_short = reason
            self._process.send_signal(signal.SIGINT)

    def end(self, reason: str) -> None:
        """Kill whatever is left of it. It does not wait, since a process may be stuck in the GPU's driver."""
        if not self.has_ended():
            self.cut_short = reason
        self.is_over = True
        self.send(signal.SIGSTOP)  # so that none starts another meanwhile
        self.send(signal.SIGKILL)

    def log(self) -> str:
        """All that it has printed."""
        return self._log.read_text(encoding="utf-8", errors="replace")

    def failure(self) -> str | None:
        """Why it did not end well, if it did not. Ask after `end`."""
        status = self.status() or 0
        if not (self.cut_short or status):
            return None
        cause = self.cut_short or (f"it died: {signal.strsignal(-status)}" if status < 0 else f"status {status}")
        last = self.log().strip().splitlines()[-1:]
        return f"{cause}. Its last line: {last[0]}" if last else cause


def wait_for(commands: Sequence[Command], deadline: float, mark: str | None = None) -> None:
    """Wait until each command has ended or has made the file `mark`, or until a deadline by `time.monotonic`."""
    while time.monotonic() < deadline:
        if all(one.has_ended() or (mark and (one.folder / mark).exists()) for one in commands):
            return
        time.sleep(0.1)
