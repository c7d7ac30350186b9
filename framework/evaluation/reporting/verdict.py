"""The scores in words: a summary of three lines, and where a baseline wins."""

import math
from collections.abc import Mapping
from typing import Any

from framework.evaluation.results import Result

BASELINES = {"persistence": "persistence", "climatology": "the climatology"}
Results = Mapping[tuple[str, str], Result]  # by family and split
_MOST_NAMED = 4


def number(value: float | None) -> str:
    """Format a score with three digits. None stands for a value that is not finite."""
    return "∞" if value is None else f"{value:.3g}"


def ratio(scores: Mapping[str, Any], baseline: str = "persistence") -> float | None:
    """The model's VRMSE over a baseline's."""
    is_defined = scores["vrmse"] is not None and scores.get(f"{baseline}_vrmse")
    return scores["vrmse"] / scores[f"{baseline}_vrmse"] if is_defined else None


def summary(results: Results) -> list[str]:
    """How large the error is, how it compares with the baselines, and what is worst."""
    errors = []
    for split in dict.fromkeys(split for _, split in results):
        values = [_or_infinite(result.scores["vrmse"]) for (_, own), result in results.items() if own == split]
        ends = dict.fromkeys(number(end if math.isfinite(end) else None) for end in (min(values), max(values)))
        errors.append(f"{' to '.join(ends)} on {split}")
    first = f"The model's VRMSE is {', and '.join(errors)}"
    (_, split), result = next(iter(results.items()))
    field = result.details["fields"][0]
    unit = result.details["units"][field]
    if unit and len({family for family, _ in results}) == 1:
        rmse = number(result.scores["rmse_by_lead"][field][0])
        first += f"; at the first lead on {split}, the RMSE of {field} is {rmse} {unit}"
    return [f"{first}.", " ".join(baseline_wins(results)) or _margin(results), _worst(results)]


def baseline_wins(results: Results) -> list[str]:
    """A sentence for each baseline that has a smaller error than the model somewhere."""
    sentences = []
    for baseline, name in BASELINES.items():
        places = [
            f"{family}, {split}{when}"
            for (family, split), result in results.items()
            if (when := _when_beaten(result, baseline)) is not None
        ]
        if len(places) > _MOST_NAMED:
            places = [*places[:_MOST_NAMED], f"{len(places) - _MOST_NAMED} more"]
        if places:
            sentences.append(f"{name.capitalize()} beats the model on {'; '.join(places)}.")
    return sentences


def _when_beaten(result: Result, baseline: str) -> str | None:
    """A phrase that says whether the baseline wins overall or at some leads; None if it never wins."""
    scores = result.scores
    if scores.get(f"{baseline}_vrmse") is None:
        return None
    if scores[f"{baseline}_vrmse"] < _or_infinite(scores["vrmse"]):
        return f" (VRMSE {number(scores[f'{baseline}_vrmse'])} against {number(scores['vrmse'])})"
    pairs = zip(scores[f"{baseline}_vrmse_by_step"], scores["vrmse_by_step"], strict=True)
    leads = [
        lead
        for lead, (theirs, own) in enumerate(pairs, result.details["first_lead"])
        if theirs is not None and theirs < _or_infinite(own)
    ]
    return f" at {len(leads)} of {scores['steps']} leads, the first being {leads[0]}" if leads else None


def _margin(results: Results) -> str:
    ratios = [value for result in results.values() for name in BASELINES if (value := ratio(result.scores, name))]
    if not ratios:
        return "No baseline beats it at any lead."
    return f"No baseline beats it at any lead: it has at most {number(max(ratios))} of the best one's error."


def _worst(results: Results) -> str:
    diverged, count = (sum(result.scores[key] for result in results.values()) for key in ("diverged", "trajectories"))
    (family, split), result = max(results.items(), key=lambda item: _or_infinite(item[1].details["worst"][0]["vrmse"]))
    worst = f"The worst has a VRMSE of {number(result.details['worst'][0]['vrmse'])}, on {family}, {split}."
    return f"{diverged or 'None'} of {count:,} rollout(s) diverged. {worst}"


def _or_infinite(value: float | None) -> float:
    return math.inf if value is None else value
