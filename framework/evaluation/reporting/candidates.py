"""The table of a run's candidates, for the terminal and for the report."""

from collections.abc import Mapping, Sequence
from typing import Any

from framework.evaluation.reporting.verdict import number

_HEADINGS = ["candidate", "VRMSE on val", "over persistence", "rollouts", "seconds", "weights", "ms a frame", "outcome"]


def candidate_table(candidates: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """The headings, and then the cells of each of the rows in metrics.json."""
    table = [_HEADINGS]
    for row in candidates:
        scores, costs = ["", "", ""], ["", ""]
        if "val_vrmse" in row:
            error, persistence = row["val_vrmse"], row["val_persistence_vrmse"]
            ratio = error / persistence if error is not None and persistence else None
            scores = [number(error), number(ratio), str(row["val_rollouts"])]
            costs = [f"{row['weights']:,}", number(1000 * row["seconds_for_a_frame"])]
        table.append([row["name"], *scores, f"{row['seconds']:.0f}", *costs, row["outcome"]])
    return table
