"""The shared model's training step and forecast, and the solving of the random equations that it trains on."""

import itertools
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from data_tools.loading.batches import Batch
from data_tools.seeding import random_for
from data_tools.solvers.family import Environment, Family
from data_tools.sources.generation import solve
from data_tools.trajectory import Trajectory
from framework.inference.any_family import unscaled_spec
from framework.inference.loading import load
from framework.models.model import Model
from framework.models.problem import Problem
from framework.training.objectives.losses import losses_over_persistence
from launchers.commands.bench.measuring import Bench, Step, heading, milliseconds, row, training_step
from launchers.config.composition import compose

BATCH = 2
FRAMES = 4


def shared(bench: Bench, peak: float) -> Iterator[str]:
    """Yield a row for the first family of each dimension in the corpus, with opmix-base."""
    recipe = compose(["recipe=shared", "cluster=local", f"size={'smoke' if bench.is_quick else 'laptop'}"])
    endless = (one.family for one in recipe.data.generations(recipe.data_dir) if one.family.is_endless)
    families = {len(family.description().domain.shape): family for family in reversed(list(endless))}
    model = load("opmix-base").to(bench.device)
    yield heading(f"batch {BATCH}, {FRAMES} frames", "grid", "ms: solving the batch", "training step", "forecast")
    for _, family in sorted(families.items())[: 1 if bench.is_quick else None]:
        description = family.description()
        solving = partial(_solved_batch, family, itertools.count())
        problem = Problem.of_batch(model.view_of(unscaled_spec(description)), solving())
        steps: dict[str, Step] = {
            "solving": solving,
            "training": training_step(model, partial(_loss, model, problem)),
        }
        steps["forecast"] = torch.no_grad()(partial(model, problem, FRAMES))
        times = bench.in_turns(steps)
        yield row(description.family, "×".join(map(str, description.domain.shape)), *map(milliseconds, times.values()))


def _solved_batch(family: Family, numbers: Iterator[int]) -> Batch:
    trajectories = []
    for random in map(random_for, itertools.islice(numbers, BATCH)):
        params = family.parameters(Environment(0, 1, ood=False), random, random)
        arrays = solve(family, [params], [family.draw(params, random)])[0]
        trajectories.append(Trajectory(params=params, **arrays))
    return Batch.of(trajectories, family.description())


def _loss(model: Model, problem: Problem) -> Tensor:
    truth = problem.frames[problem.view.window :][:FRAMES]
    prediction = model(problem, len(truth)).frames
    return losses_over_persistence(prediction, truth, problem.persistence(), problem.domain).mean()
