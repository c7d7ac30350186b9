"""Tell runs apart by the settings in which they differ, other than the seed."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from data_tools.errors import OpmixError
from framework.evaluation.comparison.aggregation import ComparedRun, families_of
from framework.saving.run_folder import RunFolder
from launchers.config.recipe import dotted_items
from launchers.config.stored_runs import identity, read_config

_MOST_LABELS = 4  # with more differences, a run goes by its folder's name


def label_runs(paths: Sequence[Path]) -> list[ComparedRun]:
    """Find the finished runs in `paths`, and label each by the settings in which it differs from the others."""
    settings = {run: _settings(run) for path in paths for run in _runs_in(path.resolve())}
    if not any(RunFolder(run).metrics.is_file() for run in settings):
        raise OpmixError(f"There is no finished run to compare: training diverged in {', '.join(map(str, settings))}.")
    keys = dict.fromkeys(key for some in settings.values() for key in some)
    differing = [key for key in keys if len({some.get(key) for some in settings.values()}) > 1]
    parent = os.path.commonpath([run.parent for run in settings])
    names: dict[tuple[str, ...], str] = {}
    runs = []
    for run, values in settings.items():
        labels = {key: values.get(key, "") for key in differing}
        if not 0 < len(differing) <= _MOST_LABELS:
            labels = {"run": names.setdefault(tuple(labels.values()), str(run.relative_to(parent)))}
        runs.append(ComparedRun(labels, run, {"": run}))
    return [run._replace(diverged_on=families_of(run, runs)) if _has_diverged(run.run) else run for run in runs]


def _has_diverged(run: Path) -> bool:
    return RunFolder(run).divergence.is_file() and RunFolder(run).config.is_file()


def _runs_in(path: Path) -> list[Path]:
    """The runs in or below `path` that have finished or diverged. A run's own folder is not searched further."""
    if RunFolder(path).metrics.is_file() or _has_diverged(path):
        return [path]
    diverged = (file.parent for file in path.rglob(RunFolder(path).divergence.name) if _has_diverged(file.parent))
    found = sorted({*diverged, *(file.parent for file in path.rglob(RunFolder(path).metrics.name))})
    if not found:
        cause = "it holds no finished run" if path.is_dir() else "there is no such folder"
        raise OpmixError(f"{path} cannot be compared: {cause}.")
    return [run for run in found if not any(parent in found for parent in run.parents)]


def _settings(run: Path) -> dict[str, str]:
    config = read_config(RunFolder(run))
    content = identity(config) | {"evaluate": config["evaluate"]}
    del content["seed"]
    leaves = {key: value for key, value in dotted_items(content) if not isinstance(value, dict)}
    return {key: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for key, v in leaves.items()}
