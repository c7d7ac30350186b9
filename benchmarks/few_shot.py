"""Fine-tune a run on a few trajectories of a dataset, beside the same model trained from scratch for equal steps."""

import argparse
import statistics
import tempfile
from pathlib import Path

import torch

from benchmarks.commands import launch, write_few_trajectories
from framework.saving.models import open_model
from opmix import open_dataset


def main() -> None:
    """Print both errors, and their ratio, for each number of trajectories."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--trajectories", type=int, nargs="+", default=[8, 32])
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    settings = vars(open_model(options.checkpoint, False, "nothing").settings).copy()
    backbone = settings.pop("backbone")
    same_model = [f"model.{name}={value}" for name, value in settings.items()]
    same_model += [f"model.backbone.{name}={value}" for name, value in backbone.items()]
    kept = [f"model.{name}={settings[name]}" for name in ("window", "modes")]
    recipes = {
        "scratch": ["recipe=fit", *same_model],
        "fine-tuned": ["recipe=finetune", f"checkpoint={options.checkpoint}", *kept],
    }
    train = open_dataset(options.dataset, "train")
    for count in options.trajectories:
        errors: dict[str, list[float]] = {name: [] for name in recipes}
        for seed in range(options.seeds):
            with tempfile.TemporaryDirectory() as scratch:
                write_few_trajectories(options.dataset, Path(scratch, "data"), count, seed)
                common = [f"dataset={scratch}/data", f"seed={seed}", f"train.steps={options.steps}"]
                common.append("train.augment=false")  # or a few trajectories would be many
                for name, overrides in recipes.items():
                    errors[name].append(launch(Path(scratch, name), options.threads, *overrides, *common)["vrmse"])
        cells = [f"{name} {statistics.mean(some):.3g} ± {statistics.pstdev(some):.2g}" for name, some in errors.items()]
        ratio = statistics.mean(errors["fine-tuned"]) / statistics.mean(errors["scratch"])
        print(
            f"{train.description.family}, {count} trajectories, VRMSE on id: {', '.join(cells)}; ratio {ratio:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
