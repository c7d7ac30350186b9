"""Test and measure opmix on this machine's GPU. It ends in one table, and exits with 1 on a failure or a miss."""

import argparse
import os
import signal
import sys
import time
from pathlib import Path

from benchmarks.gpu_check import gpu_tests
from benchmarks.gpu_check.schedule import Part, run_check
from benchmarks.gpu_check.table import as_markdown, has_passed
from benchmarks.gpu_check.turn import OUTPUTS, TABLE

# In seconds. They add up to 524, which leaves time to start and to end within nine minutes.
SIDE_BY_SIDE = 190
PARTS = [
    Part("machine", "benchmarks.gpu_check.parts.machine:describe", 2),
    Part("accuracy", "benchmarks.gpu_check.parts.accuracy:measure", 2),
    Part("size=paper", "benchmarks.gpu_check.parts.runs:paper", 95),
    Part("bench", "benchmarks.gpu_check.parts.speed:measure", 50),
    Part("main job", "benchmarks.gpu_check.parts.runs:main_job", 95),
    Part("shared model", "benchmarks.gpu_check.parts.runs:shared", 90),
]


def main() -> int:
    """Run the check, and print its table."""
    parser = argparse.ArgumentParser("scripts/gpu-check", description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu rehearses it at tiny sizes")
    fresh = f"runs/gpu-check-{time.strftime('%Y%m%d-%H%M%S')}"
    parser.add_argument("--out", type=Path, default=os.environ.get("OUT") or fresh, help="by default $OUT, or in runs/")
    options = parser.parse_args()
    out = options.out.absolute()
    if taken := [name for name in OUTPUTS if os.path.lexists(out / name)]:
        parser.error(f"{out} already holds {taken[0]}. Name another folder with --out.")
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"{out} cannot be made: {error.strerror}.")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    started = time.monotonic()
    rows = run_check(PARTS, gpu_tests.files_with_gpu_tests(), options.device, out, SIDE_BY_SIDE)
    table = f"{as_markdown(rows)}\n\nIt took {time.monotonic() - started:.0f} s.\n"
    (out / TABLE).write_text(table, encoding="utf-8")
    print(f"\n{table}This table, the logs and the profile are in {out}.")
    return 0 if has_passed(rows) else 1


if __name__ == "__main__":
    sys.exit(main())
