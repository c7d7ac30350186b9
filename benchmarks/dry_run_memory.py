"""The dry run's memory beside the measured peak of a rank, in short training runs on this machine's CPU."""

import argparse
import re
import tempfile
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import multiprocessing

from data_tools.files import read_json, write_json
from data_tools.geometry.domain import Domain
from framework.placement.device_mesh import DeviceMesh
from framework.training.footprint import estimate_footprint
from launchers.config.composition import compose
from launchers.job.rendezvous import join
from launchers.job.stages import ArrayTask, StageRunner
from launchers.plan.capacity import Capacity, workload_of
from launchers.plan.preflight import make_plan
from opmix import Axis, Grid, Sphere, Trajectory, write_dataset

TIMEOUT = timedelta(minutes=10)
SHORT = "cluster=local data.only=[] train.steps=3 train.checkpoint_every=1 train.rollout=2 train.rollout_start=0"
WIDE = "model.width=64 model.modes=32 model.backbone.layers=6"
SHARED = "recipe=shared data.left_out=[] model.width=32 train.steps=1 train.batch.environments=1 train.gate_draws=0"


class Case(NamedTuple):
    """A run on noise."""

    domain: Domain
    settings: str = ""
    fields: int = 2
    given_frames: int = 3


def grid(*shape: int) -> Grid:
    """A periodic grid."""
    return Grid(tuple(Axis(name, size) for name, size in zip("xyz", shape, strict=False)))


CASES = {
    "the main job's model, 64²": Case(grid(64, 64)),
    "a line of 65,536 points": Case(grid(2**16)),
    "256²": Case(grid(256, 256)),
    "256², recomputed, one sample at a time": Case(grid(256, 256), "train.recompute=true train.micro_batch=1"),
    "48³": Case(grid(48, 48, 48), "model.modes=8"),
    "a sphere of 361 latitudes": Case(Sphere(361, 720, "equiangular"), "train.batch.samples=1 model.width=16"),
    "a wide model": Case(grid(32, 32), WIDE),
    "a wide model, ZeRO-3 on two ranks": Case(grid(32, 32), f"{WIDE} placement.data=2 zero=3"),
    "a wide model on two expert ranks": Case(grid(32, 32), f"{WIDE} placement.expert=2"),
    "256² on two space ranks": Case(grid(256, 256), "placement.space=2"),
    "a wide model, ZeRO-1 on two ranks": Case(grid(48, 24), f"{WIDE} placement.data=2 zero=1"),
    "an FNO on 192 × 96": Case(grid(192, 96), "backbone=fno model.width=48"),
    "a sphere of 128 latitudes": Case(Sphere(128, 256, "legendre-gauss"), "model.modes=48"),
    "the shared model, 64²": Case(grid(64, 64), SHARED, fields=5, given_frames=10),
    "the shared model, 256², recomputed": Case(grid(256, 256), f"{SHARED} train.recompute=true", 5, given_frames=7),
}


def train(rank: int, overrides: list[str]) -> None:
    """Train as one rank. Rank 0 writes the largest peak of any rank to peak.json."""
    torch.set_num_threads(1)
    recipe = compose(overrides)
    folder = Path(recipe.run_dir).parent
    device = torch.device("cpu")
    join(rank, recipe.placement.ranks, device, "127.0.0.1", folder / "rendezvous.json", TIMEOUT)
    ranks = DeviceMesh.create(recipe.placement, device, TIMEOUT)
    StageRunner.of(make_plan(recipe)).train(ArrayTask(), ranks, lambda: False)
    # Unlike getrusage, this does not count the parent's memory.
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    peaks = ranks.world.all_gather_object(1024 * int(kilobytes))
    if ranks.is_main:
        write_json(folder / "peak.json", max(peaks))
    torch.distributed.destroy_process_group()


def estimated_and_measured(case: Case, folder: Path) -> tuple[int, int]:
    """Train one case, and return the peak bytes of its busiest rank: as the dry run estimates them, and as measured."""
    shape = (6, case.given_frames + 3, case.fields, *case.domain.shape)
    frames = np.random.default_rng(0).standard_normal(shape, np.float32)
    trajectories = [Trajectory(fields, environment=index % 2) for index, fields in enumerate(frames)]
    splits = {"train": trajectories[:4], "val": trajectories[4:5], "id": trajectories[5:]}
    names = list("uvwpq"[: case.fields])
    write_dataset(
        folder / "data", splits, family="noise", domain=case.domain, fields=names, given_frames=case.given_frames
    )
    words = f"recipe=imooe_multi_pde evaluate.splits=[id] {SHORT} {case.settings}".split()
    words = list({word.split("=")[0]: word for word in words}.values())  # a case's own settings win
    overrides = [*words, f"data.extra=[{folder / 'data'}]", f"run_dir={folder / 'run'}"]
    plan = make_plan(compose(overrides))
    multiprocessing.spawn(train, (overrides,), plan.recipe.placement.ranks)
    load = workload_of(plan, Capacity(None, on_gpus=False, source="this machine"))
    return estimate_footprint(load).peak, read_json(folder / "peak.json")


def main() -> None:
    """Print a row for each case."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose names hold these words")
    only = parser.parse_args().only
    print("| case | dry run, GB | measured, GB | difference |")
    for name, case in CASES.items():
        if only not in name:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            estimate, peak = estimated_and_measured(case, Path(scratch))
        print(f"| {name} | {estimate / 1e9:.2f} | {peak / 1e9:.2f} | {estimate / peak - 1:+.0%} |", flush=True)


if __name__ == "__main__":
    main()
