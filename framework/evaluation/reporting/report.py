"""Gather a run's evaluations into metrics.json and one self-contained report.html."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from data_tools.files import write_json, write_text
from data_tools.viewing.pictures import limits
from framework.evaluation.reporting import figures
from framework.evaluation.reporting.curves import curves_of
from framework.evaluation.results import Case, Result
from framework.log_records import read_records
from framework.run_folder import RunFolder

FORMAT_VERSION = 1


def write_report(run: RunFolder, cases: Sequence[Case], title: str) -> str:
    """Write metrics.json and report.html, and return the table of the first case's checkpoint as text."""
    results: dict[str, dict[str, dict[str, Result]]] = {}
    checkpoints: dict[str, dict[str, Any]] = {}
    for case in cases:
        result = Result.read(run, case)
        results.setdefault(case.checkpoint, {}).setdefault(case.family, {})[case.split] = result
        entry = checkpoints.setdefault(case.checkpoint, {"step": result.details["step"], "families": {}})
        entry["families"].setdefault(case.family, {})[case.split] = result.scores
    main, *others = checkpoints
    metrics = {"format_version": FORMAT_VERSION, "checkpoint": main, "weights": result.details["weights"]}
    metrics |= {**checkpoints[main], "other_checkpoints": {name: checkpoints[name] for name in others}}
    write_json(run.metrics, metrics)
    curves = curves_of(read_records(run.log))
    details = {(f, split): one.details for f, splits in results[main].items() for split, one in splits.items()}
    warnings = [f"Warning: {f}, {split}: {d['warning']}" for (f, split), d in details.items() if d.get("warning")]
    page = _template().render(
        title=title,
        warnings=warnings,
        left_out=[family for (family, _), facts in details.items() if facts.get("is_left_out")],
        has_self_check="self_check" in result.scores,
        checkpoints=checkpoints,
        training=figures.training_curves(curves) if curves["family_loss"] else None,
        families={family: _section(splits) for family, splits in results[main].items()},
        gradients={palette: figures.gradient(palette) for palette in ("viridis", "RdBu_r")},
    )
    write_text(run.report, page)
    return "\n".join([_table(metrics["families"], "self_check" in result.scores), *warnings])


def _section(splits: Mapping[str, Result]) -> dict[str, Any]:
    first = next(iter(splits.values()))
    scores = {split: result.scores for split, result in splits.items()}
    return {
        "details": first.details,
        "curves": figures.family_curves(scores, first.details["wavenumber"]),
        "examples": {split: _example(result, first.details["fields"]) for split, result in splits.items()},
        "experts": [list(map(figures.centred_heat_map, outputs)) for outputs in first.pictures.get("experts", ())],
    }


def _example(result: Result, fields: Sequence[str]) -> dict[str, Any]:
    rows = {}
    for field, truth, prediction in zip(fields, result.pictures["truth"], result.pictures["prediction"], strict=True):
        missing = np.isnan(truth)
        rows[field] = {
            "truth": figures.heat_map(truth, *limits(truth), "viridis", missing),
            "prediction": figures.heat_map(prediction, *limits(truth), "viridis", missing),
            "error": figures.centred_heat_map(prediction.astype(float) - truth, missing),
        }
    return {"rows": rows, "details": result.details, "diverged": result.scores["diverged_trajectories"]}


def _table(families: Mapping[str, Mapping[str, Mapping[str, Any]]], has_self_check: bool) -> str:
    rows = [["family", "split", "VRMSE", "persistence", "ratio", "nMSE", "diverged", *["self-check"] * has_self_check]]
    for family, splits in families.items():
        for split, scores in splits.items():
            values = (scores["vrmse"], scores["persistence_vrmse"], _ratio(scores), scores["nmse"])
            rows.append([family, split, *map(_number, values), f"{scores['diverged']}/{scores['trajectories']}"])
            rows[-1] += [_self_check(scores)] if has_self_check else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _ratio(scores: Mapping[str, Any]) -> float | None:
    is_defined = scores["vrmse"] is not None and scores["persistence_vrmse"]
    return scores["vrmse"] / scores["persistence_vrmse"] if is_defined else None


def _self_check(scores: Mapping[str, Any]) -> str:
    return "none" if scores["self_check"] is None else _number(scores["self_check"])


def _number(value: float | None) -> str:
    return "∞" if value is None else f"{value:.3g}"


def _template() -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"number": _number, "ratio": _ratio, "self_check": _self_check}
    return environment.get_template("report.html")
