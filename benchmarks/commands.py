"""Run opmix as a user does, in a process of its own."""

import subprocess
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import torch

from data_tools.files import read_json
from framework.inference.forecaster import Forecaster
from framework.training.windows import Windows
from opmix import open_dataset, write_dataset

TIMED = 8  # trajectories
PROGRAM = [sys.executable, "-c", "import sys; from launchers.cli import main; sys.exit(main())"]


def opmix(*arguments: object) -> None:
    """Run one command quietly, and raise if it fails."""
    subprocess.run([*PROGRAM, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def launch(run: Path, threads: int, *overrides: str) -> dict[str, Any]:
    """Launch a run with one dataset on this machine, and return its scores on `id`."""
    opmix("launch", *overrides, f"run_dir={run}", "cluster=local", f"cluster.cpus_per_rank={threads}")
    (family,) = read_json(run / "metrics.json")["families"].values()
    return family["id"]


def write_few_trajectories(dataset: Path, folder: Path, count: int, seed: int = 0) -> None:
    """Copy a dataset's `id` split and `count` of its training trajectories, spread over the environments."""
    train = open_dataset(dataset, "train")
    few = [train[(index * len(train) // count + seed) % len(train)] for index in range(count)]
    write_dataset(folder, {"train": few, "id": list(open_dataset(dataset, "id"))}, **vars(train.description))


@torch.no_grad()
def rollout_seconds(model: Forecaster, dataset: Path) -> float:
    """The seconds for each predicted frame of one trajectory, in a batch."""
    steps = open_dataset(dataset, "id").entries[0].frames - model.view().description.given_frames
    windows = Windows(dataset, "id", steps=steps)
    batch = torch.utils.data.default_collate([windows[index] for index in range(min(TIMED, len(windows)))])
    inputs = {name: batch[name] for name in ("params", "static", "forcing") if name in batch}
    times = []
    for _ in range(2):  # the first builds the tables
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            model.rollout(batch["history"], steps, **inputs)
        times.append(time.perf_counter() - start)
    return times[-1] / steps / len(batch["history"])


def weights_of(model: Forecaster) -> int:
    """Count the numbers that act on a forecast: an equation's coefficients, and the weights if those are used."""
    terms = sum(len(equation["terms"]) for equation in model.findings.values())
    weights = sum(weight.numel() for weight in model.parameters()) if model.needs_training else 0
    return terms + weights
