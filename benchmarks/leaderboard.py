"""Every system on the five planar families, for an equal time, each with the same search over learning rates.

    python -m benchmarks.leaderboard [--seconds S] [--size SIZE]

Each rate gets a sixth of the time, and the best on `val` then gets all of it, less what the system spends outside its
steps, such as a search for the equation. Everything runs in this process, on its threads. Results that are in the
folder are not repeated, so several copies of this command share the work.
"""

import argparse
import contextlib
import logging
import math
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from filelock import FileLock, Timeout

from benchmarks.commands import rollout_seconds
from data_tools.files import read_json, write_json
from framework.evaluation.evaluator import Evaluator
from framework.inference.loading import load
from framework.placement.device_mesh import DeviceMesh
from framework.saving.log_records import read_records
from framework.saving.run_folder import RunFolder
from framework.training.settings import STEPS_UNDER_A_BUDGET
from framework.training.skips import DivergenceError
from launchers.config.composition import compose
from launchers.config.recipe import Recipe
from launchers.job.rendezvous import join_alone
from launchers.job.stages import ArrayTask, StageRunner

FAMILIES = ("diffusion_reaction", "navier_stokes", "burgers", "shallow_water", "heat")
RATES = (1e-3, 3e-3, 1e-2)
SYSTEMS = {
    "opmix, continuous": "model=continuous model.experts=1 train.optimiser=muon",
    "opmix, compact": "recipe=compact train.augment=false",
    "iMOOE": "backbone=fno",
    "CoDA": "model=coda",
    "CAPE": "model=cape",
    "CNO": "model=single backbone=cno model.width=8",
    "DPOT": "model=dpot",
    "VCNeF": "model=single backbone=vcnef",
    "GEPS": "model=geps",
    "DyAd": "model=dyad",
    "DSFNO": "model=single backbone=dsfno",
    "FNO": "model=single backbone=fno",
    "HO-FNO": "model=single backbone=ho_fno",
    "U-Net": "model=single backbone=unet model.width=12",
    "UNO": "model=single backbone=uno",
    "DeepONet": "model=single backbone=deeponet",
    "OFormer": "model=single backbone=oformer",
    "Geo-FNO": "model=single backbone=geofno",
}
PAPER = {  # its Table 1: nMSE in and out of distribution, family by family
    "iMOOE": "5.15e-3 4.23e-2 6.49e-2 0.312 1.20e-3 1.08e-2 3.34e-7 3.02e-5 3.92e-2 1.22",
    "CoDA": "0.340 0.605 0.431 0.914 0.872 0.922 – – 1.16 2.37",
    "CAPE": "8.90e-3 7.16e-2 9.09e-2 0.356 5.00e-3 3.04e-2 2.71e-6 6.18e-5 5.70e-2 3.65",
    "CNO": "3.36 2.56 0.603 0.690 3.30e-3 1.87e-2 2.10e-5 3.82e-5 0.101 2.45",
    "DPOT": "2.62e-2 5.67e-2 0.344 0.508 2.18e-2 8.41e-2 6.69e-5 4.85e-4 3.68e-2 2.12",
    "VCNeF": "8.70e-3 7.84e-2 0.140 0.381 1.03e-2 4.68e-2 4.59e-5 6.12e-4 1.37 1.42",
    "GEPS": "8.71e-3 7.94e-2 0.207 0.413 2.24e-2 7.56e-2 1.22e-4 2.76e-4 0.943 1.35",
}


class Trial(NamedTuple):
    """What one training came to."""

    error: float  # the VRMSE on `val`, or infinity if it diverged
    seconds: float  # all that it took, with its set-up


def main() -> None:
    """Run what is missing, and print the table in Markdown."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="of set-up and training, for each system and family")
    parser.add_argument("--size", default="laptop")
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--out", type=Path, default=Path("runs/leaderboard"))
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    ranks = join_alone(torch.device("cpu"))
    options.out.mkdir(parents=True, exist_ok=True)
    paths = {
        system: [options.out / f"{system} {family} {options.seconds:g} s.json" for family in FAMILIES]
        for system in options.systems
    }
    for system, own in paths.items():
        for family, path in zip(FAMILIES, own, strict=True):
            with contextlib.suppress(Timeout), FileLock(f"{path}.lock", timeout=0):
                if not path.exists():
                    recipe = recipe_of(system, family, options.size, options.out)
                    write_json(path, measure(recipe, options.seconds, ranks))
    show({system: list(map(read_json, own)) for system, own in paths.items() if all(path.exists() for path in own)})


def recipe_of(system: str, family: str, size: str, folder: Path) -> Recipe:
    """Compose one system's recipe for one family. The system's own overrides win."""
    words = ["recipe=imooe", "cluster=local", f"size={size}", f"data.only=[{family}]", f"data_dir={folder}/data"]
    values = dict(word.split("=") for word in [*words, *SYSTEMS[system].split()])
    return compose([f"{key}={value}" for key, value in values.items()])


def measure(recipe: Recipe, seconds: float, ranks: DeviceMesh) -> dict[str, Any]:
    """Search for the rate, train with it, and score."""
    StageRunner(recipe).generate(ArrayTask(), "cpu", lambda: False)
    (dataset,) = recipe.datasets()
    with tempfile.TemporaryDirectory() as scratch:
        short = seconds / 6
        trials = {rate: train(recipe, Path(scratch, str(rate)), rate, short, ranks) for rate in RATES}
        set_up = min((trial.seconds - short for trial in trials.values() if math.isfinite(trial.error)), default=0)
        for rate in sorted(RATES, key=lambda rate: trials[rate].error):
            run = Path(scratch, f"final {rate}")
            final = train(recipe, run, rate, max(seconds - set_up, short), ranks)
            if math.isfinite(final.error):
                break
        result: dict[str, Any] = {"rate": rate, "seconds": final.seconds}
        for split in ("id", "ood"):
            scored = Evaluator(RunFolder(run).model, recipe.evaluate, ranks).evaluate(dataset.open(split))
            assert scored is not None
            result[split] = {name: scored.scores[name] for name in ("nmse", "persistence_nmse")}
            result["weights"] = scored.details["weights"]
        return result | {"frame": rollout_seconds(load(run), Path(dataset.location))}


def train(recipe: Recipe, run: Path, rate: float, seconds: float, ranks: DeviceMesh) -> Trial:
    """Take training steps for some seconds, and validate."""
    start = time.perf_counter()
    once = dict.fromkeys(("steps", "validate_every", "checkpoint_every"), STEPS_UNDER_A_BUDGET)
    settings = replace(recipe.train, learning_rate=rate, minutes=seconds / 60, validation_trajectories=8, **once)  # type: ignore[arg-type]
    recipe = replace(recipe, run_dir=str(run), train=settings)
    run.mkdir()
    try:
        StageRunner(recipe, recipe.datasets()).train(ArrayTask(), ranks, lambda: False)
    except DivergenceError:
        return Trial(math.inf, time.perf_counter() - start)
    *_, last = read_records(recipe.run.log)
    return Trial(last.get("val_vrmse") or math.inf, time.perf_counter() - start)


def show(results: dict[str, list[dict[str, Any]]]) -> None:
    """Print a row of nMSE for each system, with the paper's under it. A † marks an error above persistence's."""

    def pair(result: dict[str, Any], score: str = "nmse") -> str:
        values = [(result[split][score] or math.inf, result[split]["persistence_nmse"]) for split in ("id", "ood")]
        return " / ".join(f"{value:.2g}" + "†" * (value > persistence) for value, persistence in values)

    print("| system |", " | ".join(f"`{family}`" for family in FAMILIES), "| weights | ms a frame | seconds |")
    print("|---" * (len(FAMILIES) + 4) + "|")
    for system, own in results.items():
        weights, frame, seconds = (sum(one[key] for one in own) / len(own) for key in ("weights", "frame", "seconds"))
        print(f"| {system} |", " | ".join(map(pair, own)), f"| {weights:,.0f} | {1e3 * frame:.2g} | {seconds:.0f} |")
        if figures := PAPER.get(system, "").split():
            cells = [f"*{a} / {b}*" for a, b in zip(figures[::2], figures[1::2], strict=True)]
            print("| *in the paper* |", " | ".join(cells), "| | | |")
    if results:
        print("| persistence |", " | ".join(pair(one, "persistence_nmse") for one in own), "| | | |")


if __name__ == "__main__":
    main()
