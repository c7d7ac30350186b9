"""The check's one table, and the targets that it sets beside what was measured."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

OK, FAILED, MISSED, NOT_MEASURED = "ok", "FAILED", "MISSED", "not measured"
_LONGEST_CELL = 400  # characters; the log has the rest


class Target(NamedTuple):
    """The bounds of a figure that only a GPU can measure."""

    part: str
    text: str
    least: float = float("-inf")
    most: float = float("inf")


PLANTED = "a planted fault"
BF16 = "the layer's error in bf16"
BUSY = "the GPU's busy share of a step"
PATH = "path"
OVER_EAGER = "order {}: opmix's graph over neuraloperator"
OVER_GRAPH = "order {}: opmix's graph over neuraloperator's graph"
TARGETS = {
    PLANTED: Target("GPU tests", "caught, and the run goes on", least=1),
    BF16: Target("accuracy", "at most 1e-2", most=1e-2),
    BUSY: Target("size=paper", "90%", least=0.9),
    OVER_EAGER.format(1): Target("bench", "4×; the goal is 10×", least=4),
    OVER_EAGER.format(2): Target("bench", "3×; the goal is 10×", least=3),
    OVER_GRAPH.format(1): Target("bench", "4×", least=4),
    OVER_GRAPH.format(2): Target("bench", "3×", least=3),
    PATH: Target("main job", "a quick one", least=1),
}


class Finding(NamedTuple):
    """What a part reports of one check."""

    check: str
    text: str
    value: float | None = None  # for a target to judge
    result: str = ""  # if the part has judged it


class Row(NamedTuple):
    """One line of the table."""

    part: str
    check: str
    measured: str
    target: str
    result: str


def rows_of(part: str, findings: Iterable[Finding], on_gpu: bool) -> list[Row]:
    """A row for the last finding of each check, and for each of the part's targets that has none."""
    targets = {check: target for check, target in TARGETS.items() if target.part == part}
    latest = {finding.check: finding for finding in findings}
    latest |= {check: Finding(check, "") for check in targets if check not in latest}
    rows = []
    for check, text, value, result in latest.values():
        if (target := targets.get(check)) and not result:
            result = NOT_MEASURED
            if value is not None and on_gpu:
                result = OK if target.least <= value <= target.most else MISSED
            elif value is not None:
                text = f"on the CPU: {text}"
        rows.append(Row(part, check, text, target.text if target else "", result))
    return rows


def has_passed(rows: Iterable[Row]) -> bool:
    """Whether nothing failed, and no target was missed."""
    return not any(row.result in (FAILED, MISSED) for row in rows)


def as_markdown(rows: Sequence[Row]) -> str:
    """The table as text."""
    heading, *lines = (f"| {' | '.join(map(_cell, cells))} |" for cells in (Row._fields, *rows))
    return "\n".join([heading, "|" + "---|" * len(Row._fields), *lines])


def _cell(text: str) -> str:
    line = " ".join(text.split()).replace("|", "/")
    return line if len(line) <= _LONGEST_CELL else f"{line[:_LONGEST_CELL]}…"
