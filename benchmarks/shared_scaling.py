"""Draw the zero-shot error of some runs of `recipe=shared` against the time that they trained for."""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

from framework.evaluation.evaluation_set import EvaluationSet
from framework.evaluation.rollouts import score_rollouts
from framework.evaluation.settings import EvaluationSettings
from framework.inference.matching import view_for
from framework.models.model import Model
from framework.placement.process_group import ProcessGroup
from framework.saving.models import open_model
from framework.saving.run_folder import RunFolder
from opmix import open_dataset


def main() -> None:
    """Print each run's figures, and draw one line for each size of model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--datasets", type=Path, nargs="+", required=True, help="of equations that no run trained on")
    parser.add_argument("--out", type=Path, default=Path("scaling.png"))
    options = parser.parse_args()
    points_by_size = defaultdict(list)
    for run in options.runs:
        model = open_model(run, False, "nothing").build()
        weights = sum(weight.numel() for weight in model.parameters())
        minutes = training_minutes(run)
        ratios = [ratio_to_persistence(model, dataset) for dataset in options.datasets]
        mean = statistics.geometric_mean(ratios)
        each = " ".join(f"{ratio:.2g}" for ratio in ratios)
        print(f"{run}: {weights:,} weights, {minutes:.1f} minutes, ratio {mean:.3g} ({each})", flush=True)
        points_by_size[weights].append((minutes, mean))
    draw(points_by_size, options.out)


def training_minutes(run: Path) -> float:
    """The time that a run's steps took."""
    return sum(json.loads(line)["seconds"] for line in RunFolder(run).log.read_text().splitlines()) / 60


def ratio_to_persistence(model: Model, folder: Path) -> float:
    """The model's VRMSE on a dataset's `id` split, over that of persistence."""
    dataset = open_dataset(folder, "id")
    split = EvaluationSet(dataset, view_for(model, dataset, None), EvaluationSettings())
    scores = score_rollouts(model, split, split.starts, ProcessGroup())
    return float(scores["vrmse"].mean() / scores["persistence_vrmse"].mean())


def draw(points_by_size: dict[int, list[tuple[float, float]]], path: Path) -> None:
    """Plot (minutes, ratio) pairs on logarithmic axes."""
    figure = Figure(figsize=(5.5, 3.6), layout="constrained")
    panel = figure.subplots()
    for weights, points in sorted(points_by_size.items()):
        panel.loglog(*zip(*sorted(points), strict=True), marker="o", label=f"{weights:,} weights")
    panel.set(xlabel="minutes of pretraining", ylabel="zero-shot VRMSE over persistence's")
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_formatter("{x:g}")
    panel.yaxis.set_minor_formatter("{x:g}")
    panel.legend()
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main()
