"""Steps of the mixture beside plain experts, and how their cost grows; and steps of the shared model."""

import itertools
import statistics
import tempfile
import tracemalloc
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from data_tools.format.dataset import open_dataset
from data_tools.format.manifest import Manifest
from data_tools.format.samples import samples_of
from data_tools.format.shards import shard_name, write_shard
from data_tools.format.statistics import Moments
from data_tools.geometry.domain import Axis, Grid
from data_tools.loading.batches import Batch
from data_tools.loading.sampler import Sampler
from data_tools.loading.source import BatchSettings, ShardSource
from data_tools.seeding import random_for
from data_tools.solvers.family import Environment, Family
from data_tools.sources.generation import solve
from data_tools.trajectory import Description, Trajectory
from framework.inference.loading import load
from framework.models.mixture.model import Mixture
from framework.models.model import Model
from framework.models.problem import Problem
from framework.models.settings import FamilySpec, ModelSettings
from framework.models.view import unscaled_spec
from framework.training.losses import losses_over_persistence, sample_losses
from launchers.commands.bench import measuring
from launchers.commands.bench.measuring import Bench, Step, heading, milliseconds, ratios, row, with_spread
from launchers.config.composition import compose

FRAMES = 11
SHARED_BATCH = 2
SHARED_FRAMES = 4


def _settings(size: str) -> ModelSettings:
    return compose(["recipe=imooe_multi_pde", "cluster=local", f"size={size}"]).model


def _rollout(
    bench: Bench, settings: ModelSettings, side: int, batch: int, frames: int, recompute: bool
) -> tuple[Mixture, Step]:
    """Build a mixture, and its training step through a rollout of `frames` frames of noise."""
    description = Description("noise", Grid((Axis("x", side), Axis("y", side))), ("u", "v"), 1.0, 10)
    unit = Moments((1, 1), (0, 0), (1, 1), (-9, -9), (9, 9))
    model = Mixture(settings, [FamilySpec(description, {"fields": unit, "increments": unit})]).to(bench.device)
    view = model.view()
    fields = torch.randn(batch, view.window + frames, 2, side, side, device=bench.device)
    nothing = (fields[:, 0, :0, 0, 0], fields[:, 0, :0], fields[:, :, :0])  # no parameters, static fields or forcing
    problem = Problem.of_tensors(view, (fields, *nothing), view.domain, has_gaps=False)

    def loss() -> Tensor:
        prediction = model(problem, frames, recompute).frames
        return sample_losses(prediction, problem.frames[view.window :], problem.domain, view.fields.std, True).mean()

    return model, measuring.training_step(model, loss)


def plain_twin(settings: ModelSettings) -> ModelSettings:
    """The same mixture, with plain PyTorch experts in place of opmix's."""
    sizes = {"modes": settings.modes} | {name: settings.backbone[name] for name in ("layers", "order")}
    return replace(settings, backbone={"_target_": "launchers.commands.bench.plain.Plain", **sizes})


def mixture(bench: Bench) -> Iterator[str]:
    """Time a training step through a rollout, and count its memory, beside plain experts."""
    settings = replace(_settings("paper"), width=4, modes=4) if bench.is_quick else _settings("paper")
    side = 8 if bench.is_quick else 64
    batch = 1 if bench.is_quick else 8
    contestants = {
        "plain": _rollout(bench, plain_twin(settings), side, batch, FRAMES, recompute=False),
        "opmix": _rollout(bench, settings, side, batch, FRAMES, recompute=False),
        "opmix, `train.recompute`": _rollout(bench, settings, side, batch, FRAMES, recompute=True),
    }
    steps = {name: step for name, (_, step) in contestants.items()}
    times = bench.in_turns(steps, max(bench.rounds // 3, 1), warm_up=1)
    costs = {name: measuring.cost_of(*contestant) for name, contestant in contestants.items()}
    yield heading(f"{FRAMES} frames at {side}², batch {batch}", "ms", "×", "MB", "of the plain one's", "of GEMM peak")
    for name, (memory, operations) in costs.items():
        share = "" if name == "plain" else f"{operations / statistics.median(times[name]) / bench.gemm_peak:.0%}"
        gain = with_spread(ratios(times["plain"], times[name]))
        memories = (measuring.megabytes(memory), f"{memory / costs['plain'][0]:.2f}")
        yield row(name, milliseconds(times[name]), gain, *memories, share)


def growth(bench: Bench) -> Iterator[str]:
    """Measure how time and memory grow with ten times the points, the frames and the shards."""
    settings = _settings("smoke" if bench.is_quick else "laptop")
    side = 8 if bench.is_quick else 64
    larger = round(side * 10**0.5)
    cases = {
        f"grid points, {side}² to {larger}²": [(side, 1, False), (larger, 1, False)],
        "rollout, 2 to 20 frames": [(side, 2, False), (side, 20, False)],
        "the same, `train.recompute`": [(side, 2, True), (side, 20, True)],
    }
    yield heading("ten times the", "ms", "time, ×", "MB", "memory, ×")
    for name, sizes in cases.items():
        pair = [_rollout(bench, settings, points, 2, frames, recompute) for points, frames, recompute in sizes]
        times = bench.in_turns({str(number): step for number, (_, step) in enumerate(pair)}, max(bench.rounds // 2, 1))
        yield _growth_row(name, list(times.values()), [measuring.cost_of(*one)[0] for one in pair])
    yield from _more_shards(bench, 4 if bench.is_quick else 100)


def _growth_row(name: str, times: list[list[float]], memories: list[int]) -> str:
    """The row that compares the time and the memory of a small case with those of a large one."""
    time = (" to ".join(map(milliseconds, times)), with_spread(ratios(times[1], times[0])))
    return row(name, *time, " to ".join(f"{size / 1e6:.3g}" for size in memories), f"{memories[1] / memories[0]:.2f}")


def _write_one_to_a_shard(folder: Path, trajectories: list[Trajectory]) -> None:
    description = Description("noise", Grid((Axis("x", 32), Axis("y", 32))), ("u",), 1.0, 1)
    shards = []
    for number, trajectory in enumerate(trajectories):
        samples = samples_of(trajectory, description, "train", number)
        shard, moments = write_shard(folder / shard_name("train", number), "train", samples, description)
        shards.append(shard)
    Manifest(description, moments, tuple(shards), {}).write(folder)


def _read_step(source: ShardSource, sampler: Sampler, steps: Iterator[int]) -> None:
    (group,) = sampler.groups(next(steps), 1)
    for window in group.windows:  # from the files, and not from the samples that training remembers
        source.dataset.read(window.trajectory, window.start, window.stop)


def _more_shards(bench: Bench, count: int) -> Iterator[str]:
    """Yield the rows that compare a dataset of `count` shards with one of ten times as many."""
    frames = np.random.default_rng(0).standard_normal((8, 1, 32, 32))
    memories = []
    reads = []
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(shards)) for shards in (count, 10 * count)]
        for folder in folders:
            _write_one_to_a_shard(folder, [Trajectory(frames)] * int(folder.name))
            tracemalloc.start()
            source = ShardSource(open_dataset(folder))
            sampler = Sampler([source], {"noise": 3}, BatchSettings(), seed=0, augment=False)
            memories.append(tracemalloc.get_traced_memory()[0])
            tracemalloc.stop()
            reads.append(partial(_read_step, source, sampler, itertools.count()))
        opens = [partial(open_dataset, folder) for folder in folders]
        for name, work in (("opening the dataset", opens), ("reading a step", reads)):
            times = bench.in_turns(dict(zip("ab", work, strict=True)))
            yield _growth_row(f"shards, {count:,} to {10 * count:,}: {name}", list(times.values()), memories)


def shared(bench: Bench) -> Iterator[str]:
    """Yield a row for the first family of each dimension in the corpus, with the network of opmix-base."""
    recipe = compose(["recipe=shared", "cluster=local", f"size={'smoke' if bench.is_quick else 'laptop'}"])
    endless = (one.family for one in recipe.data.generations(recipe.data_dir) if one.family.is_endless)
    families = {len(family.description().domain.shape): family for family in reversed(list(endless))}
    model = load("opmix-base").to(bench.device)
    yield heading(
        f"batch {SHARED_BATCH}, {SHARED_FRAMES} frames", "grid", "ms: solving the batch", "training step", "forecast"
    )
    for _, family in sorted(families.items())[: 1 if bench.is_quick else None]:
        description = family.description()
        solving = partial(_solved_batch, family, itertools.count())
        problem = replace(Problem.of_batch(model.view_of(unscaled_spec(description)), solving()), effort=0.0)
        steps: dict[str, Step] = {
            "solving": solving,
            "training": measuring.training_step(model, partial(_loss, model, problem)),
        }
        steps["forecast"] = torch.no_grad()(partial(model, problem, SHARED_FRAMES))
        times = bench.in_turns(steps)
        yield row(description.family, "×".join(map(str, description.domain.shape)), *map(milliseconds, times.values()))


def _solved_batch(family: Family, numbers: Iterator[int]) -> Batch:
    trajectories = []
    for random in map(random_for, itertools.islice(numbers, SHARED_BATCH)):
        params = family.parameters(Environment(0, 1, ood=False), random, random)
        arrays = solve(family, [params], [family.draw(params, random)])[0]
        trajectories.append(Trajectory(params=params, **arrays))
    return Batch.of(trajectories, family.description())


def _loss(model: Model, problem: Problem) -> Tensor:
    truth = problem.frames[problem.view.window :][:SHARED_FRAMES]
    prediction = model(problem, len(truth)).frames
    return losses_over_persistence(prediction, truth, problem.persistence(), problem.domain).mean()
