"""Print the network's VRMSE over persistence's after some runs of `recipe=shared`, with no search."""

import argparse
from pathlib import Path

import numpy as np

from framework.evaluation.evaluation_set import EvaluationSet
from framework.evaluation.rollouts import score_rollouts
from framework.evaluation.settings import EvaluationSettings
from framework.inference.matching import view_for
from framework.models.model import Model
from framework.placement.process_group import ProcessGroup
from opmix import load, open_dataset


def main() -> None:
    """Print a Markdown table with a row for each dataset, and a column for each model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="runs, exports or opmix-base")
    parser.add_argument("--datasets", type=Path, nargs="+", required=True)
    parser.add_argument("--split", default="id")
    parser.add_argument("--rollouts", type=int, default=32, help="the most from each dataset")
    options = parser.parse_args()
    models = [load(name) for name in options.models]
    headings = [
        f"{Path(name).name}, {model.trained_steps} steps" for name, model in zip(options.models, models, strict=True)
    ]
    print("| dataset |", " | ".join(headings), "|\n|---|" + "---|" * len(models))
    ratios, of_rollouts = [], []
    for folder in options.datasets:
        errors = np.stack([errors_of(model, folder, options.split, options.rollouts) for model in models], axis=-1)
        own, persistence = errors
        ratios.append(own.mean(0) / persistence.mean(0))
        of_rollouts += list(own / persistence)
        print_row(f"`{folder.name}`", ratios[-1])
    print_row("geometric mean", np.exp(np.log(ratios).mean(0)))
    print_row("the same, over single rollouts", np.exp(np.log(of_rollouts).mean(0)))
    print_row("share that lose to persistence", np.greater(of_rollouts, 1).mean(0))


def print_row(name: str, values: np.ndarray) -> None:
    """Print one row of the table."""
    print("|", " | ".join([name, *(f"{value:.3g}" for value in values)]), "|", flush=True)


def errors_of(model: Model, folder: Path, split_name: str, most: int) -> np.ndarray:
    """The VRMSE of the network alone and of persistence, (2, rollout), in up to `most` from all over a split."""
    dataset = open_dataset(folder, split_name)
    split = EvaluationSet(dataset, view_for(model, dataset, None), EvaluationSettings(effort=0))
    count = min(len(split.starts), most)
    starts = [split.starts[index * len(split.starts) // count] for index in range(count)]
    scores = score_rollouts(model, split, starts, ProcessGroup())
    return np.stack([scores[name].reshape(count, -1).mean(1) for name in ("vrmse", "persistence_vrmse")])


if __name__ == "__main__":
    main()
