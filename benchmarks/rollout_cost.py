"""The time for one frame of one trajectory: of the solver that made a generated dataset, and of models of it."""

import argparse
import time
from pathlib import Path

import opmix
from benchmarks.commands import TIMED, rollout_seconds
from data_tools.seeding import random_for
from data_tools.solvers.family import Family
from data_tools.sources.generation import solve
from launchers.config.composition import compose_family


def main() -> None:
    """Print a line for the solver, and one for each run."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("runs", nargs="*")
    options = parser.parse_args()
    stored = opmix.open_dataset(options.dataset, "id")
    (generation,) = compose_family(stored.description.family).generations(options.dataset)
    solver = stored.manifest.source["solver"]
    settings = {key: value for key, value in solver.items() if key not in ("name", "revision")}
    family = type(generation.family)(**settings)  # as it was when it made the dataset
    print(f"the solver: {1e3 * solver_seconds(family, options.dataset):.2g} ms")
    for run in options.runs:
        print(f"{run}: {1e3 * rollout_seconds(opmix.load(run), options.dataset):.2g} ms")


def solver_seconds(family: Family, dataset: Path) -> float:
    """The seconds for each frame of the solver that made the data, counting those that it does not store."""
    params = [one.params for one in list(opmix.open_dataset(dataset, "id"))[:TIMED]]
    draws = [family.draw(one, random_for(number)) for number, one in enumerate(params)]
    start = time.perf_counter()
    frames = len(solve(family, params, draws)[0]["fields"]) + getattr(family, "unseen_frames", 0) - 1
    return (time.perf_counter() - start) / frames / len(params)


if __name__ == "__main__":
    main()
