"""Train on APEBench's scenarios, and score by its metric.

    python -m benchmarks.apebench_scores FOLDER SCENARIO… [--with recipe=fit …]

FOLDER holds what benchmarks/apebench_data.py wrote. A model reads one frame. Its score is the geometric mean, over
100 steps, of the mean nRMSE of the test trajectories. Four of the 50 training trajectories are held out as `val`.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import torch

import opmix
from benchmarks.commands import launch, weights_of

BEST_PUBLISHED = {
    "burgers_1d": 0.0128,
    "kdv_1d": 0.0769,
    "ks_1d": 0.156,
    "burgers_2d": 0.053,
    "ks_2d": 0.20,
    "kolmogorov_2d": 0.689,
}
HELD_OUT = 4
SCORING = ("evaluate.splits=[val]", "evaluate.max_steps=20")


def main() -> None:
    """Print a row of a Markdown table for each scenario."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("scenarios", nargs="+", choices=BEST_PUBLISHED)
    parser.add_argument("--with", dest="overrides", nargs="+", default=["recipe=continuous"])
    parser.add_argument("--out", type=Path, default=Path("runs/apebench"))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    print("| scenario | score | over the best published | weights | minutes |\n|---|---|---|---|---|")
    for name in options.scenarios:
        if not (dataset := options.folder / name).exists():
            write_training_data(options.folder, name)
        start = time.perf_counter()
        run = options.out / name
        launch(run, options.threads, *options.overrides, f"dataset={dataset}", *SCORING)
        minutes = (time.perf_counter() - start) / 60
        model = opmix.load(run)
        error = score(model, np.load(options.folder / f"{name}-test.npy", mmap_mode="r"))
        cells = f"{error:.3g} | {error / BEST_PUBLISHED[name]:.2g} | {weights_of(model):,} | {minutes:.1f}"
        print(f"| `{name}` | {cells} |", flush=True)


def write_training_data(folder: Path, name: str) -> None:
    """Store a scenario's training trajectories as a dataset. It has no `id`: no run sees the test set."""
    trajectories = [opmix.Trajectory(fields) for fields in np.load(folder / f"{name}-train.npy", mmap_mode="r")]
    _, fields, *shape = trajectories[0].fields.shape
    axes = [opmix.Axis(axis, size) for axis, size in zip("xy", shape, strict=False)]
    splits = {"train": trajectories[HELD_OUT:], "val": trajectories[:HELD_OUT]}
    unforced_axes = axes[:1] if "kolmogorov" in name else axes  # Kolmogorov flow is forced along y
    shifts = [f"{axis.name}={axis.name}+s" for axis in unforced_axes]
    about = {"domain": opmix.Grid(tuple(axes)), "fields": list("uv"[:fields]), "given_frames": 1, "symmetries": shifts}
    opmix.write_dataset(folder / name, splits, family=name, **about)  # type: ignore[arg-type]


@torch.no_grad()
def score(model: opmix.Forecaster, test: np.ndarray) -> float:
    """APEBench's score on test trajectories (sample, time, field, *space). It adds up the fields' nRMSE."""
    errors = []
    for some in np.array_split(test, 1 if test.ndim == 4 else len(test) // 2):
        truth = torch.tensor(some)
        with warnings.catch_warnings(action="ignore", category=opmix.UnfamiliarInputWarning):
            error = model.rollout(truth[:, :1], truth.shape[1] - 1) - truth[:, 1:]
        errors.append((error.flatten(3).norm(dim=3) / truth[:, 1:].flatten(3).norm(dim=3)).sum(2))
    return float(torch.cat(errors).mean(0).log().mean().exp())


if __name__ == "__main__":
    main()
