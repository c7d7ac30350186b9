"""Run the check in two phases: the tests and all preparation side by side, and then each part alone."""

import os
import signal
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks.gpu_check import gpu_tests
from benchmarks.gpu_check.processes import ROOT, Command, wait_for
from benchmarks.gpu_check.table import FAILED, OK, Finding, Row, rows_of
from benchmarks.gpu_check.turn import LOG, OUTCOME, READY, findings_in

_LATE = "it ran past its time"
_SECONDS_TO_REPORT = 3


class Part(NamedTuple):
    """Some measurements that succeed or fail together."""

    name: str
    function: str  # as "module:function"; it takes a `Turn`
    seconds: float  # alone, beside those that earlier parts have left


def run_check(parts: Sequence[Part], tests: Sequence[Path], device: str, out: Path, side_by_side: float) -> list[Row]:
    """Run the GPU tests of some files, and the parts. Returns the rows of the table, also if it is interrupted."""
    on_gpu = device != "cpu"
    # A fault may spoil the GPU for its whole process. With no GPU the tests only skip.
    groups = {_name_of(file, tests): [file] for file in tests} if on_gpu else {f"{len(tests)} files": list(tests)}
    environment = _environment(on_gpu)
    testing: dict[str, Command] = {}
    measuring: dict[str, Command] = {}
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as scratch:
        deadline = time.monotonic() + side_by_side
        try:
            with suppress(KeyboardInterrupt):
                for name, files in groups.items():
                    folder = Path(scratch, f"tests-{len(testing)}")
                    testing[name] = Command(gpu_tests.pytest_command(files, folder, side_by_side), folder, environment)
                for part in parts:
                    folder = Path(scratch, f"part-{len(measuring)}")
                    words = [sys.executable, "-m", "benchmarks.gpu_check.turn", part.function, device, folder, out]
                    measuring[part.name] = Command(words, folder, environment)
                _take_turns(parts, measuring, testing, deadline, out / LOG)
        finally:
            for name, command in (testing | measuring).items():
                if not command.is_over:
                    _finish(name, command, "it was interrupted", out / LOG)
        tested = [found for name, command in testing.items() for found in gpu_tests.findings_of(name, command)]
        measured = [row for name, command in measuring.items() for row in rows_of(name, _findings(command), on_gpu)]
    return [*rows_of(gpu_tests.PART, tested, on_gpu), *measured]


def _name_of(file: Path, tests: Sequence[Path]) -> str:
    return file.stem if sum(other.stem == file.stem for other in tests) == 1 else str(file)


def _take_turns(
    parts: Sequence[Part], measuring: Mapping[str, Command], testing: Mapping[str, Command], deadline: float, log: Path
) -> None:
    print("Running the GPU tests, while the other parts make their data and compile their kernels.", flush=True)
    wait_for([*testing.values(), *measuring.values()], deadline - _SECONDS_TO_REPORT, READY)
    for command in testing.values():
        command.interrupt(_LATE)  # pytest then reports the tests that it has finished
    wait_for(list(testing.values()), deadline)
    for name, command in testing.items():
        _finish(name, command, _LATE, log)
    for command in measuring.values():
        command.send(signal.SIGSTOP)  # one that is not ready goes on in its own time
    for part in parts:
        print(f"Measuring: {part.name}", flush=True)
        command = measuring[part.name]
        deadline += part.seconds
        command.tell(str(deadline))
        command.send(signal.SIGCONT)
        wait_for([command], deadline)
        _finish(part.name, command, _LATE, log)


def _finish(name: str, command: Command, reason: str, log: Path) -> None:
    """End a command for a reason, if it still runs, and add its output to the log."""
    command.end(reason)
    with log.open("a", encoding="utf-8") as file:
        file.write(f"\n===== {name} =====\n{command.log()}\n")


def _findings(command: Command) -> list[Finding]:
    """How a part ended, and what it reported. Its own account of a failure comes later, and so replaces this one."""
    failure = command.failure()
    return [Finding(OUTCOME, failure or "", result=FAILED if failure else OK), *findings_in(command.folder)]


def _environment(on_gpu: bool) -> dict[str, str]:
    given = [str(Path(entry).absolute()) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    own = {"PYTHONPATH": os.pathsep.join([str(ROOT), *given]), "PYTHONUNBUFFERED": "1"}
    own["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # the tests need none, and a machine's own may be slow or broken
    hidden = {} if on_gpu else {"CUDA_VISIBLE_DEVICES": ""}
    return {"OMP_NUM_THREADS": "2", **os.environ, **own, **hidden}  # since so many run at once
