"""Measure what pretraining buys on equations that a shared model has never seen.

Each dataset is forecast zero-shot. Then the model is fine-tuned on eight of its trajectories, beside `recipe=fit` on
the same, and on two, beside its own architecture from scratch. Runs that are finished are not repeated.
"""

import argparse
import statistics
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks.commands import launch, write_few_trajectories
from data_tools.files import read_json
from framework.saving.models import open_model


class Trial(NamedTuple):
    """One way to get a model for a dataset."""

    overrides: list[str]
    trajectories: int


_RATIOS = (("zero-shot", "persistence"), ("fine-tuned, 8", "fit, 8"), ("fine-tuned, 2", "scratch, 2"))


def main() -> None:
    """Print a Markdown table of the VRMSE on `id`, with the geometric means of the ratios."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a run, an export or opmix-base")
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, default=Path("runs/left_out"))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    trials = trials_of(options.checkpoint)
    print("| equation |", " | ".join(f"{ours} | {other} | ratio" for ours, other in _RATIOS), "|")
    print("|---" * (1 + 3 * len(_RATIOS)) + "|")
    ratios = []
    for dataset in options.datasets:
        scores = {name: run(trial, dataset, options.out / name, options.threads) for name, trial in trials.items()}
        errors = {name: score["vrmse"] for name, score in scores.items()}
        errors["persistence"] = scores["zero-shot"]["persistence_vrmse"]
        pairs = [(errors[ours], errors[other]) for ours, other in _RATIOS]
        ratios.append([ours / other for ours, other in pairs])
        cells = [f"{ours:.3g} | {other:.3g} | {ours / other:.2g}" for ours, other in pairs]
        print(f"| `{dataset.name}` |", " | ".join(cells), "|", flush=True)
    means = [f"| | {statistics.geometric_mean(column):.2g}" for column in zip(*ratios, strict=True)]
    print("| geometric mean |", " | ".join(means), "|")


def trials_of(checkpoint: Path) -> dict[str, Trial]:
    """The five trials, by name."""
    settings = open_model(checkpoint, False, "nothing").settings
    architecture = ["model=shared", "backbone=smooth", f"model.width={settings.width}"]
    architecture += [f"model.experts={settings.experts}", f"model.backbone.layers={settings.backbone['layers']}"]
    architecture += [f"model.forecaster.{name}={settings.forecaster[name]}" for name in ("passes", "terms")]
    tuned = ["recipe=finetune", f"checkpoint={checkpoint}"]
    return {
        "zero-shot": Trial(["recipe=evaluate", f"checkpoint={checkpoint}"], 2),
        "fine-tuned, 8": Trial([*tuned, "train.steps=300"], 8),
        "fit, 8": Trial(["recipe=fit", "train.steps=300"], 8),
        "fine-tuned, 2": Trial([*tuned, "train.steps=60"], 2),
        "scratch, 2": Trial(["recipe=fit", *architecture, "train.steps=60"], 2),
    }


def run(trial: Trial, dataset: Path, folder: Path, threads: int) -> dict[str, Any]:
    """The scores on `id` of one trial on one dataset, which is run in a folder of its own within `folder`."""
    folder = folder.with_name(folder.name.replace(", ", "-")) / dataset.name
    if (folder / "run/metrics.json").exists():
        (family,) = read_json(folder / "run/metrics.json")["families"].values()
        return family["id"]
    if not (folder / "data").exists():
        write_few_trajectories(dataset, folder / "data", trial.trajectories)
    return launch(folder / "run", threads, *trial.overrides, f"dataset={folder / 'data'}")


if __name__ == "__main__":
    main()
