"""Measure recipe=continuous beside recipe=fit, where its library holds the equation and where it cannot.

    python -m benchmarks.continuous CASE…

A case is a left-out equation, which is learned from eight trajectories; `closure`, which is Kolmogorov flow with only
its long waves; or `hidden_field`, which is diffusion-reaction without its inhibitor. Finished runs are not repeated.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import opmix
from benchmarks.commands import launch, rollout_seconds, weights_of
from benchmarks.rollout_cost import solver_seconds
from data_tools.files import read_json
from data_tools.solvers.family import Family
from data_tools.sources.generation import Generation
from launchers.config.composition import compose_family

COARSE = 16  # points along a side of the filtered flow, which is solved on 64


def main() -> None:
    """Print a row of a Markdown table for each case."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--recipes", nargs="+", default=["continuous", "fit"])
    parser.add_argument("--split", default="id")
    parser.add_argument("--out", type=Path, default=Path("runs/continuous"))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    print("| case | recipe | VRMSE | weights | ms a frame | the solver's |\n" + "|---" * 6 + "|")
    for case in options.cases:
        family, dataset = prepared(case, options.out / case)
        solver = solver_seconds(family, dataset)
        for recipe in options.recipes:
            run = options.out / case / recipe
            if not (run / "metrics.json").exists():
                launch(run, options.threads, f"recipe={recipe}", f"dataset={dataset}", "evaluate.splits=[val,id]")
            (scores,) = read_json(run / "metrics.json")["families"].values()
            model = opmix.load(run)
            costs = f"{1e3 * rollout_seconds(model, dataset):.2g} | {1e3 * solver:.2g}"
            error = scores[options.split]["vrmse"]
            print(f"| `{case}` | {recipe} | {error:.2g} | {weights_of(model):,} | {costs} |", flush=True)


def prepared(case: str, folder: Path) -> tuple[Family, Path]:
    """The family behind a case, and its dataset, which is made if it is missing."""
    name = {"closure": "kolmogorov", "hidden_field": "diffusion_reaction"}.get(case, case)
    sizes = ["data.generation.train.environments=8", f"data.generation.train.trajectories={1 if name == case else 4}"]
    data = compose_family(name, ["size=laptop", *sizes])
    family = data.generations(folder)[0].family
    if not (generation := Generation(family, data.generation, folder / "solved")).is_complete():
        list(generation.run())
    if name == case:
        return family, folder / "solved"
    description = family.description()
    if not (folder / case).exists():
        change: Callable[[np.ndarray], np.ndarray] = long_waves if case == "closure" else lambda fields: fields[:, :1]
        splits = {
            split: [replace(one, fields=change(one.fields)) for one in opmix.open_dataset(folder / "solved", split)]
            for split in ("train", "val", "id")
        }
        domain = description.domain.resized(splits["id"][0].fields.shape[2:])
        description = replace(description, domain=domain, fields=description.fields[:1])
        opmix.write_dataset(folder / case, splits, **vars(description))
    return family, folder / case


def long_waves(fields: np.ndarray) -> np.ndarray:
    """Fields (time, field, x, y) on a coarse grid, with only the waves that it resolves."""
    size = fields.shape[-1]
    is_kept = np.abs(np.fft.fftfreq(size, 1 / size)) < COARSE / 2
    filtered = np.fft.ifft2(np.fft.fft2(fields) * np.outer(is_kept, is_kept)).real
    return filtered[..., :: size // COARSE, :: size // COARSE]


if __name__ == "__main__":
    main()
