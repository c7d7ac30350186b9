"""Trace some steps with torch's profiler, and read from that how busy the GPU was, and with which kernels."""

import gzip
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch
from torch import profiler

from launchers.commands.bench.measuring import heading, row

_TOP = 40
_LONGEST_NAME = 140  # characters


class Interval(NamedTuple):
    """One run of a kernel, in seconds."""

    start: float
    seconds: float
    name: str


@contextmanager
def profiling(device: torch.device, skipped: int, steps: int, trace: Path) -> Iterator[Callable[[], bool]]:
    """Trace some `steps`, after those that are `skipped` and one more. Yields the `must_stop` that counts them.

    Unlike a callback, that does not make the host wait for the device.
    """
    schedule = profiler.schedule(wait=skipped, warmup=1, active=steps, repeat=1)
    with profiler.profile(
        schedule=schedule, on_trace_ready=lambda done: done.export_chrome_trace(str(trace))
    ) as profile:

        def note_step() -> bool:
            if profile.step_num == skipped and device.type == "cuda":
                torch.cuda.synchronize(device)  # or the trace would begin with the earlier steps that are still queued
            profile.step()
            return False

        yield note_step


def intervals_in(trace: Path, category: str) -> list[Interval]:
    """The events of a category, such as "kernel", in the order of their starts."""
    with gzip.open(trace, "rt", encoding="utf-8", errors="replace") as file:
        events = [event for event in json.load(file, strict=False)["traceEvents"] if event.get("cat") == category]
    return sorted(Interval(event["ts"] / 1e6, event["dur"] / 1e6, event["name"]) for event in events)


def busy_and_whole(intervals: Sequence[Interval]) -> tuple[float, float]:
    """The seconds in which at least one kernel ran, and those from the first one's start to the last end."""
    busy, reached = 0.0, intervals[0].start
    for start, seconds, _ in intervals:
        busy += max(start + seconds - max(start, reached), 0)
        reached = max(reached, start + seconds)
    return busy, reached - intervals[0].start


def top_kernels(intervals: Sequence[Interval], steps: int) -> str:
    """The table of the kernels that took longest in all."""
    calls = Counter(one.name for one in intervals)
    seconds = dict.fromkeys(calls, 0.0)
    for one in intervals:
        seconds[one.name] += one.seconds
    total = sum(seconds.values())
    lines = [heading("share", "ms a step", "calls a step", "µs a call", "kernel")]
    for name in sorted(seconds, key=seconds.__getitem__, reverse=True)[:_TOP]:
        own = seconds[name]
        figures = (f"{own / total:.1%}", f"{1e3 * own / steps:.2f}", f"{calls[name] / steps:.1f}")
        lines.append(row(*figures, f"{1e6 * own / calls[name]:.1f}", f"`{name[:_LONGEST_NAME]}`"))
    return "\n".join(lines) + "\n"
