"""Gather a run's evaluations into metrics.json and one self-contained report.html."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from data_tools.notices import Notice, warnings_among
from data_tools.viewing.pictures import limits
from framework.evaluation.notices import gather_notices
from framework.evaluation.reporting import figures, heat_maps, verdict
from framework.evaluation.reporting.candidates import candidate_table
from framework.evaluation.reporting.curves import curves_of
from framework.evaluation.reporting.verdict import number, ratio
from framework.evaluation.reporting.zero_shot import zero_shot_entry, zero_shot_summary
from framework.evaluation.results import ZERO_SHOT, Case, Result
from framework.inference.attribution import shares_in_words
from framework.saving.log_records import read_records
from framework.saving.run_folder import RunFolder
from framework.saving.run_outputs import run_output

FORMAT_VERSION = 1
_PUBLISHED = {
    "the_well_vrmse": "The Well's VRMSE",
    "pdebench_nrmse": "PDEBench's nRMSE",
    "pdebench_frmse_low": "fRMSE, low",
    "pdebench_frmse_mid": "middle",
    "pdebench_frmse_high": "high",
}


def write_report(
    run: RunFolder,
    cases: Sequence[Case],
    title: str,
    command: str = "",
    settings: str = "",
    notices: Sequence[Notice] = (),
    candidates: Sequence[Mapping[str, Any]] = (),
) -> str:
    """Write metrics.json and report.html, and return the table of the first case's checkpoint as text.

    `notices` are those of the launch. The jobs have left theirs in the run's folder. `candidates` are those
    among which the model was chosen.
    """
    by_case = {case: Result.read(run, case) for case in cases if case.checkpoint != ZERO_SHOT}
    unseen = {case.family: Result.read(run, case) for case in cases if case.checkpoint == ZERO_SHOT}
    notices = gather_notices(run, by_case, notices)
    results: dict[str, dict[str, dict[str, Result]]] = {}
    checkpoints: dict[str, dict[str, Any]] = {}
    for case, result in by_case.items():
        results.setdefault(case.checkpoint, {}).setdefault(case.family, {})[case.split] = result
        entry = checkpoints.setdefault(case.checkpoint, {"step": result.details["step"], "families": {}})
        entry["families"].setdefault(case.family, {})[case.split] = result.scores
        if "misfit" in result.details:
            found = {"lines": result.details["equation"], "misfit": result.details["misfit"]}
            entry.setdefault("equations", {})[case.family] = found
    main, *others = checkpoints
    metrics = {"format_version": FORMAT_VERSION, "checkpoint": main, "weights": result.details["weights"]}
    metrics |= {**checkpoints[main], "other_checkpoints": {name: checkpoints[name] for name in others}}
    if unseen:
        metrics["zero_shot"] = zero_shot_entry(unseen)
    if candidates:
        metrics["candidates"] = list(candidates)
    of_unseen = [zero_shot_summary(metrics["zero_shot"])] if unseen else []
    run_output(run, run.metrics).write_json(metrics | {"notices": [notice._asdict() for notice in notices]})
    cases_of_main = {(family, split): one for family, splits in results[main].items() for split, one in splits.items()}
    warnings = list(map(str, warnings_among(notices)))
    wins = verdict.baseline_wins(cases_of_main)
    page = _template().render(
        title=title,
        command=command,
        settings=settings,
        weights=metrics["weights"],
        summary=verdict.summary(cases_of_main) + of_unseen,
        is_beaten=bool(wins),
        is_bounded=any(one.scores.get("bounded") for one in by_case.values()),
        warnings=warnings,
        notes=[notice for notice in notices if not notice.is_warning],
        meanings=_meanings(cases_of_main),
        left_out=[family for (family, _), one in cases_of_main.items() if one.details["is_left_out"]],
        present={key for one in cases_of_main.values() for key in one.scores},
        own_metrics=list(result.scores.get("metrics", ())),
        published=_PUBLISHED,
        candidates=candidate_table(candidates) if candidates else [],
        checkpoints=checkpoints,
        training=list(figures.training_charts(curves_of(read_records(run.log)))),
        families={family: _section(splits) for family, splits in results[main].items()},
        zero_shot=metrics.get("zero_shot"),
        unseen={family: {"details": one.details, "shown": _maps(one, "")} for family, one in unseen.items()},
        gradients={palette: heat_maps.gradient(palette) for palette in ("viridis", "RdBu_r")},
    )
    run_output(run, run.report).write_text(page)
    table = _table(metrics["families"])
    if unseen:
        of_unseen.append(_table({family: {"id": one.scores} for family, one in unseen.items()}))
    if candidates:
        table = f"{_aligned(candidate_table(candidates))}\n\n{table}"
    return "\n".join([table, *_series_lines(results[main]), *_equations(results[main]), *wins, *warnings, *of_unseen])


def _equations(results: Mapping[str, Mapping[str, Result]]) -> list[str]:
    """The lines of each family's equation and its misfit, if the model looks for one."""
    lines = []
    for family, splits in results.items():
        if "equation" in (details := next(iter(splits.values())).details):
            share = details["neural_share"]
            experts = (
                "with no neural experts"
                if share is None
                else f"beside neural experts that carry {share:.0%} of the rate"
            )
            lines.append(f"The equation of {family}, {experts}:")
            lines += [f"  {line}" for line in details["equation"]]
    return lines


def _meanings(results: verdict.Results) -> dict[str, str]:
    """What each split that was scored holds."""
    meanings = {}
    for split in dict.fromkeys(split for _, split in results):
        if split == "train":
            meanings[split] = "the data that were trained on"
        elif split == "ood":
            meanings[split] = "data from outside the training range"
        else:
            later = {one.details["is_later"] for (_, own), one in results.items() if own == split}
            kinds = ["later times of the record" if is_later else "new trajectories" for is_later in sorted(later)]
            caveat = ", on which settings may have been chosen" if split == "val" else ""
            meanings[split] = " or ".join(kinds) + caveat
    return meanings


def _section(splits: Mapping[str, Result]) -> dict[str, Any]:
    first = next(iter(splits.values()))
    return {
        "details": first.details,
        "charts": list(figures.family_charts(splits)),
        "series": _series_rows(splits),
        "series_charts": list(figures.series_charts(splits)),
        "splits": {
            split: {**vars(one), "shown": _maps(one, ""), "worst": _maps(one, "worst_")}
            for split, one in splits.items()
        },
        "experts": [
            [heat_maps.centred_heat_map(one[None]) for one in outputs] for outputs in first.pictures.get("experts", ())
        ],
    }


def _series_rows(splits: Mapping[str, Result]) -> list[dict[str, Any]]:
    """The scores of each quantity, and of each field at each probe, in each split."""
    rows = []
    for split, result in splits.items():
        named = dict(result.scores.get("quantities", {}))
        for probe, fields in result.scores.get("probes", {}).items():
            named |= {f"{field} at {probe}": scores for field, scores in fields.items()}
        rows += [scores | {"name": name, "split": split} for name, scores in named.items()]
    return rows


def _series_lines(results: Mapping[str, Mapping[str, Result]]) -> list[str]:
    """A line for each quantity and each field at a probe that has any truth."""
    lines = []
    for family, splits in results.items():
        for row in (row for row in _series_rows(splits) if row["true_mean"] is not None):
            line = f"{row['name']} ({family}, {row['split']}): RMSE {number(row['rmse'])}"
            line += f", mean {number(row['mean'])} (truth {number(row['true_mean'])})"
            if row["frequency"] and row["true_frequency"]:
                line += f", frequency {number(row['frequency'])} (truth {number(row['true_frequency'])})"
            lines.append(line)
    return lines


def _maps(result: Result, prefix: str) -> dict[str, Any]:
    """By field: the truth, the prediction and the error of one rollout."""
    rows = {}
    pictures = (result.pictures.get(prefix + name, ()) for name in ("truth", "prediction"))
    for field, truth, prediction in zip(result.details["fields"][: figures.MOST_FIELDS], *pictures, strict=False):
        missing = np.isnan(truth)
        rows[field] = {
            "truth": heat_maps.heat_map(truth, *limits(truth), "viridis", missing),
            "prediction": heat_maps.heat_map(prediction, *limits(truth), "viridis", missing),
            "error": heat_maps.centred_heat_map(prediction.astype(float) - truth, missing),
        }
    return rows


def _table(families: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> str:
    rows = [["family", "split", "VRMSE", "persistence", "ratio", "nMSE", "diverged", "good for"]]
    for family, splits in families.items():
        for split, scores in splits.items():
            values = (scores["vrmse"], scores["persistence_vrmse"], ratio(scores), scores["nmse"])
            rows.append([family, split, *map(number, values), f"{scores['diverged']}/{scores['trajectories']}"])
            rows[-1].append(_good_for(scores))
    return _aligned(rows)


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _good_for(scores: Mapping[str, Any]) -> str:
    return "unknown" if scores.get("good_for") is None else f"{scores['good_for']} frame(s)"


def _template() -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"number": number, "ratio": ratio, "good_for": _good_for, "shares": shares_in_words}
    return environment.get_template("report.html")
