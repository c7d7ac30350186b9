"""Set recipe=auto beside each single recipe that is given the whole time, on six datasets.

    python -m benchmarks.auto PUBLIC_FOLDER [CASE…]

PUBLIC_FOLDER holds neuraloperator's Darcy files and the PINN paper's KS.mat. Finished runs are not repeated.
"""

import argparse
import subprocess
import time
from pathlib import Path

import torch

from benchmarks.commands import launch, opmix
from benchmarks.continuous import prepared
from data_tools.files import read_json
from opmix import open_dataset, write_dataset

GENERATED = ("allen_cahn", "hidden_field", "closure", "lobed_plates")
PUBLIC = {
    "darcy": ("neuralop/darcy_train_16.pt", "neuralop/darcy_test_16.pt"),
    "kuramoto_sivashinsky": ("pinns/KS.mat",),
}
RECIPES = {
    "auto": ["recipe=auto"],
    "fit": ["recipe=fit"],
    "continuous": ["recipe=continuous"],
    "finetune": ["recipe=finetune", "checkpoint=opmix-base"],
    "zero-shot": ["recipe=evaluate", "checkpoint=opmix-base"],
}


def main() -> None:
    """Print a row of a Markdown table for each case, with the VRMSE on `id`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("public", type=Path)
    parser.add_argument("cases", nargs="*", default=[*GENERATED, *PUBLIC])
    parser.add_argument("--recipes", nargs="+", default=list(RECIPES))
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--out", type=Path, default=Path("runs/auto"))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    print("| case |", " | ".join(options.recipes), "| chosen | auto over the best |")
    print("|---" * (len(options.recipes) + 3) + "|")
    for case in options.cases:
        folder = options.out / case
        dataset = dataset_of(case, options.public, folder)
        errors = {name: error_of(folder / name, dataset, options.minutes, options.threads) for name in options.recipes}
        cells = ["does not apply" if error is None else f"{error:.2g}" for error in errors.values()]
        others = [error for name, error in errors.items() if name != "auto" and error is not None]
        if (own := errors.get("auto")) is not None and others:
            cells += [read_json(folder / "auto/metrics.json")["candidates"][0]["name"], f"{own / min(others):.2f}"]
        print(f"| `{case}` |", " | ".join(cells), "|", flush=True)


def dataset_of(case: str, public: Path, folder: Path) -> Path:
    """The dataset of a case, which is made if it is missing."""
    if case not in PUBLIC:
        return _with_few_tests(prepared(case, folder)[1], folder / "data")
    opmix("import", *(public / name for name in PUBLIC[case]), "--out", folder / "data")
    return folder / "data"


def _with_few_tests(dataset: Path, folder: Path) -> Path:
    """A copy with four trajectories in `id`, since opmix-base takes seconds for each."""
    if not folder.exists():
        splits = {split: list(open_dataset(dataset, split)) for split in ("train", "val", "id")}
        splits["id"] = splits["id"][:: len(splits["id"]) // 4][:4]
        write_dataset(folder, splits, **vars(open_dataset(dataset).description))
    return folder


def error_of(run: Path, dataset: Path, minutes: float, threads: int) -> float | None:
    """The VRMSE on `id` of the recipe that a run is named after; None if it refuses the data."""
    if not (run / "metrics.json").exists():
        started = time.perf_counter()
        scoring = ["evaluate.splits=[id]", "evaluate.max_steps=12", "evaluate.rollouts_per_trajectory=2"]
        try:
            launch(run, threads, *RECIPES[run.name], f"dataset={dataset}", f"train.minutes={minutes}", *scoring)
        except subprocess.CalledProcessError:
            if run.exists():
                raise
            return None
        (run.parent / f"{run.name}.seconds").write_text(f"{time.perf_counter() - started:.0f}\n")
    (scores,) = read_json(run / "metrics.json")["families"].values()
    return scores["id"]["vrmse"]


if __name__ == "__main__":
    main()
