"""The time and the peak memory of whole jobs at the sizes that clusters see. `--scale` multiplies each size."""

import argparse
import json
import math
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.commands import PROGRAM, opmix
from data_tools.files import sha256_of
from data_tools.geometry.domain import Domain
from data_tools.loading.sampler import Sampler
from data_tools.loading.source import BatchSettings, ShardSource
from framework.saving.log_records import read_records
from opmix import Axis, Grid, Mesh, Sphere, Trajectory, open_dataset, write_dataset

_SHORT_FIT = ("recipe=fit", "cluster=local", "evaluate.splits=[id]", "train.rollout=2", "evaluate.max_steps=2")


def measured(*arguments: object) -> tuple[float, float]:
    """Run a command of opmix. Returns its seconds, and the most gigabytes that any one of its processes held."""
    start = time.perf_counter()
    process = psutil.Popen([*PROGRAM, *map(str, arguments)], stdout=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        try:
            peak = max(peak, *(one.memory_info().rss for one in (process, *process.children(recursive=True))))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.1)
    if process.returncode:
        raise SystemExit("The command failed.")
    return time.perf_counter() - start, peak / 1e9


def in_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    """What `work` returns, in a process whose peak of memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def peak_gigabytes() -> float:
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def write_waves(folder: Path, domain: Domain, frames: int, trajectories: int = 2) -> Path:
    """Write a dataset of one travelling wave, and return its folder."""
    if isinstance(domain, Mesh):
        phase = 6 * domain.positions.sum(1)
    else:
        phase = sum(np.meshgrid(*(2 * np.pi * np.arange(size) / size for size in domain.shape), indexing="ij"))
    wave = np.sin(np.add.outer(np.arange(frames, dtype="f4") / 5, phase.astype("f4")))[:, None]
    splits = {"train": [Trajectory(wave)] * trajectories, "val": [Trajectory(0.9 * wave)], "id": [Trajectory(-wave)]}
    write_dataset(folder, splits, family="waves", domain=domain, fields=["u"], given_frames=3)
    return folder


def _loss_and_metrics(latitudes: int, grid: str) -> tuple[float, float]:
    """The seconds and the further gigabytes that the loss and the metrics take on a sphere."""
    import torch

    from framework.evaluation.scoring.metrics import rollout_metrics
    from framework.training.losses import sample_losses

    def work(sphere: Sphere) -> None:
        prediction, truth = torch.randn(2, 1, *sphere.shape, 1, 1)
        sample_losses(prediction.requires_grad_(), truth, sphere, torch.ones(1), relative=True).sum().backward()
        frames = [some.detach().movedim((-2, -1), (0, 2)) for some in (prediction, truth)]
        rollout_metrics(frames[0], frames[1], sphere, torch.ones(1))

    work(Sphere(9, 16, grid))
    before = peak_gigabytes()
    sphere = Sphere(latitudes, 2 * latitudes - 2, grid)
    work(sphere)  # which builds its tables
    start = time.perf_counter()
    work(sphere)
    return time.perf_counter() - start, peak_gigabytes() - before


def sphere_loss(scratch: Path, scale: float) -> Iterator[str]:
    """The loss, its gradient and the metrics of one frame on a fine sphere."""
    latitudes = round(720 * scale**0.5) + 1
    for grid in ("equiangular", "legendre-gauss"):
        seconds, gigabytes = in_new_process(_loss_and_metrics, latitudes, grid)
        yield f"{latitudes} latitudes, {grid}: {seconds:.2f} s, {gigabytes:.2f} GB more"


def _fit(scratch: Path, name: str, dataset: Path, steps: int) -> str:
    """Run recipe=fit for a few steps, and describe its cost."""
    seconds, gigabytes = measured(
        "launch", *_SHORT_FIT, f"dataset={dataset}", f"train.steps={steps}", f"run_dir={scratch / name}"
    )
    each = [record["seconds"] for record in read_records(scratch / name / "train.jsonl")]
    step = statistics.median(each[1:-1])  # the first builds the bases, and the last validates
    steps_taken = f"{each[0]:.1f} s for the first step, then {step:.2f} s a step"
    return f"{name}: {steps_taken}; {seconds:.0f} s in all, {gigabytes:.1f} GB"


def mesh(scratch: Path, scale: float) -> Iterator[str]:
    """recipe=fit on a mesh of triangles, with an empty cache and then again."""
    points = round(100_000 * scale)
    dataset = write_waves(scratch / "mesh", Mesh(np.random.default_rng(0).random((points, 2))), 8)
    os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")
    for name in ("first run", "second run"):
        yield f"{points:,} points, {_fit(scratch, name, dataset, 6)}"


def grids(scratch: Path, scale: float) -> Iterator[str]:
    """recipe=fit on a weather grid, and on a cube."""
    latitudes = round(720 * scale**0.5) + 1
    cube = Grid(tuple(Axis(name, round(128 * scale ** (1 / 3))) for name in "xyz"))
    for domain in (Sphere(latitudes, 2 * latitudes - 2, "equiangular"), cube):
        name = "x".join(map(str, domain.shape))
        yield _fit(scratch, name, write_waves(scratch / f"data {name}", domain, 5), 3)


def rollout(scratch: Path, scale: float) -> Iterator[str]:
    """Evaluation and `opmix predict` for 10 steps, and for many."""
    most = round(1000 * scale)
    dataset = write_waves(scratch / "waves", Grid((Axis("x", 128), Axis("y", 128))), most + 3, 1)
    small = ("model.width=8", "model.backbone.layers=1", "train.steps=2", "train.learning_rate=0")
    opmix("launch", *_SHORT_FIT, f"dataset={dataset}", *small, f"run_dir={scratch}/model")
    for steps in (10, most):
        scoring = (f"evaluate.max_steps={steps}", "evaluate.rollouts_per_trajectory=1", f"run_dir={scratch}/{steps}")
        evaluating = measured("launch", "recipe=evaluate", "cluster=local", f"checkpoint={scratch}/model", *scoring)
        predicting = measured(
            "predict", scratch / "model", dataset, "--split=id", "--steps", steps, "--out", scratch / "out.h5"
        )
        yield "{:,} steps at 128²: evaluation {:.0f} s and {:.2f} GB; predict {:.0f} s and {:.2f} GB".format(
            steps, *evaluating, *predicting
        )


def neighbour(scratch: Path, scale: float) -> Iterator[str]:
    """Training at the default threads, alone and beside one busy process."""
    side = round(64 * scale**0.5)
    large = write_waves(scratch / "waves", Grid((Axis("x", side), Axis("y", side))), 12)
    few = [f"data.generation.{split}.environments=1" for split in ("train", "val", "id", "ood")]
    few.append("zero_shot.trajectories=0")
    jobs = {
        f"recipe=fit at {side}²": [*_SHORT_FIT, f"dataset={large}"],
        "the main job": ["recipe=imooe_multi_pde", "cluster=local", "data.only=[burgers]", f"data_dir={scratch}", *few],
    }
    for number, (name, job) in enumerate(jobs.items()):
        steps: list[float] = []
        for code in ("pass", "while True: pass"):
            run = scratch / f"{number} {len(steps)}"
            with subprocess.Popen([sys.executable, "-c", code]) as other:
                try:
                    opmix("launch", *job, "train.steps=60", f"run_dir={run}")
                finally:
                    other.kill()
            steps.append(statistics.fmean([record["seconds"] for record in read_records(run / "train.jsonl")][5:-1]))
        alone, beside = steps
        yield f"{name}: {1e3 * alone:.0f} ms a step alone, {1e3 * beside:.0f} ms beside it: {beside / alone:.2f} times"


def _reading(folder: Path) -> tuple[float, float]:
    """Read training steps, and return the megabytes for a CPU-second and the peak gigabytes."""
    dataset = open_dataset(folder, "train")
    for shard in folder.glob("*.tar"):
        sha256_of(shard)  # which brings it into the system's cache
    batch = BatchSettings(environments=1, samples=8)
    sampler = Sampler([ShardSource(dataset)], {dataset.description.family: 4}, batch, seed=0, augment=False)
    start = time.process_time()
    used = sum(sampler.groups(step, 1)[0].read(range(batch.group_size)).fields.nbytes for step in range(300))
    return used / (time.process_time() - start) / 1e6, peak_gigabytes()


def loader(scratch: Path, scale: float) -> Iterator[str]:
    """Importing a file in The Well's layout, with the program's start, and reading steps from the result."""
    from launchers.commands.bench.loader import write_like_the_well

    source = scratch / "waves.hdf5"
    write_like_the_well(source, (128, 128), 101, round(48 * scale))
    size = source.stat().st_size
    seconds, gigabytes = measured("import", source, "--split", "train=1", "--out", scratch / "data")
    yield f"{size / 1e9:.1f} GB: imported in {seconds:.0f} s, at {size / seconds / 1e6:.0f} MB/s, in {gigabytes:.2f} GB"
    source.unlink()
    yield "read at {:,.0f} MB for a CPU-second, in {:.2f} GB".format(*in_new_process(_reading, scratch / "data"))


def _report(folder: Path, environments: int) -> tuple[float, float, float]:
    """The seconds and the peak gigabytes of writing a run's report, and the seconds of summarising environments."""
    from framework.evaluation.reporting.report import write_report
    from framework.evaluation.results import Case
    from framework.evaluation.scoring.summary import summarise
    from framework.saving.run_folder import RunFolder

    start = time.perf_counter()
    write_report(RunFolder(folder), [Case("last", "waves", "id")], "a long run")
    reporting = time.perf_counter() - start, peak_gigabytes()
    values = np.random.default_rng(0).random(environments)
    rows = dict.fromkeys(("vrmse", "nmse", "frmse"), values) | {
        "vrmse_by_step": values[:, None],
        "diverged": values > 1,
    }
    start = time.perf_counter()
    summarise(rows, range(environments), ["u"])
    return *reporting, time.perf_counter() - start


def report(scratch: Path, scale: float) -> Iterator[str]:
    """The report of a long run, and the summary of many environments."""
    dataset = write_waves(scratch / "waves", Grid((Axis("x", 32),)), 8)
    opmix("launch", *_SHORT_FIT, "size=smoke", f"dataset={dataset}", f"run_dir={scratch}/run")
    log = scratch / "run/train.jsonl"
    record = next(read_records(log))
    for steps in (math.ceil(100_000 * scale), math.ceil(1_000_000 * scale)):
        with log.open("w") as lines:
            lines.writelines(json.dumps(record | {"step": step + 1}) + "\n" for step in range(steps))
        reporting, gigabytes, summing = in_new_process(_report, scratch / "run", steps // 20)
        yield f"{steps:,} steps: {reporting:.1f} s, {gigabytes:.2f} GB. {steps // 20:,} environments: {summing:.1f} s"


PARTS = {
    part.__name__.replace("_", "-"): part for part in (loader, sphere_loss, mesh, grids, rollout, neighbour, report)
}


def main() -> None:
    """Print the lines of each part that is asked for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--scale", type=float, default=1)
    options = parser.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            for line in PARTS[part](Path(scratch), options.scale):
                print(f"{part}: {line}", flush=True)


if __name__ == "__main__":
    main()
