"""The left-out equations' part of metrics.json, and of what a launch prints."""

import statistics
from collections.abc import Mapping
from typing import Any

from framework.evaluation.reporting.verdict import number, ratio
from framework.evaluation.results import Result


def zero_shot_entry(results: Mapping[str, Result]) -> dict[str, Any]:
    """The scores of each equation, with the model that made them, and the geometric mean of their ratios."""
    ratios = [ratio(result.scores) for result in results.values()]
    finite = [value for value in ratios if value is not None]
    first = next(iter(results.values()))
    return {
        "model": first.details["model"],
        "trajectories": first.scores["trajectories"],
        "ratio": statistics.geometric_mean(finite) if len(finite) == len(ratios) else None,
        "families": {family: result.scores for family, result in results.items()},
    }


def zero_shot_summary(entry: Mapping[str, Any]) -> str:
    """The `zero_shot_entry` in one sentence."""
    count = len(entry["families"])
    which = f"{count} equations" if count > 1 else "an equation"
    mean = ", in the geometric mean" if count > 1 else ""
    return (
        f"Zero-shot, on {which} that it has never seen, {entry['model']} has {number(entry['ratio'])} of "
        f"persistence's error{mean}. That is from {entry['trajectories']} rollout(s) of each."
    )
