"""The process of one part: `python -m benchmarks.gpu_check.turn MODULE:FUNCTION DEVICE FOLDER OUT`."""

import faulthandler
import json
import os
import pkgutil
import select
import sys
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

from benchmarks.gpu_check.table import FAILED, Finding

OUTPUTS = TABLE, LOG, BENCH, PROFILE, TRACE = "table.md", "log.txt", "bench.md", "profile.md", "trace.json.gz"
READY, FINDINGS = "ready", "findings.jsonl"  # in a part's folder
OUTCOME = "runs to its end"  # the check that every part has


@dataclass(frozen=True)
class Turn:
    """A part's link to the check. The parts prepare side by side, and each then `wait`s to have the machine alone."""

    device: str
    folder: Path  # its own, which is removed at the end
    out: Path

    @property
    def is_rehearsal(self) -> bool:
        """Whether the sizes are to be tiny, since there is no GPU."""
        return self.device == "cpu"

    def has_come(self) -> bool:
        """Whether the time to prepare is over, and the part's own time is already running."""
        return bool(select.select([sys.stdin], [], [], 0)[0])

    def wait(self) -> None:
        """Wait until no other part runs."""
        (self.folder / READY).touch()
        deadline = float(sys.stdin.readline())  # which raises if the check has died
        seconds = deadline - time.monotonic()
        faulthandler.dump_traceback_later(max(seconds - 1, 0.1))  # so that the log shows where it hung

    def report(self, check: str, text: str, value: float | None = None, result: str = "") -> None:
        """Add a row to the table, or replace an earlier one of the same check. It stays if the part then dies."""
        with (self.folder / FINDINGS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(Finding(check, text, value, result)) + "\n")


def findings_in(folder: Path) -> list[Finding]:
    """All that a part has reported, but for a last line that it did not finish."""
    text = (folder / FINDINGS).read_text(encoding="utf-8") if (folder / FINDINGS).exists() else ""
    return [Finding(*json.loads(line)) for line in text.split("\n")[:-1]]


def _run(function: str, turn: Turn) -> int:
    faulthandler.enable()
    try:
        pkgutil.resolve_name(function)(turn)
    except Exception as error:
        traceback.print_exc()
        turn.report(OUTCOME, f"{type(error).__name__}: {error}", result=FAILED)
        return 1
    return 0


if __name__ == "__main__":
    # The output is unbuffered. Taking CUDA and NCCL apart takes seconds, and after an error it may hang.
    os._exit(_run(sys.argv[1], Turn(sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4]))))
