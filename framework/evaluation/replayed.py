"""Predict the rollouts of evaluation through CUDA graphs, one for each shape of batch."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from framework.bases.tracing import without_reads
from framework.inference.predictor import Predict
from framework.models.model import Model, Rollout
from framework.models.problem import Problem
from framework.placement.device_mesh import DeviceMesh
from framework.replay.graphs import Graphs, has_graphs

_MOST_VALUES = 2**26  # of a rollout's frames, which a graph holds all at once


def replaying(model: Model, ranks: DeviceMesh) -> Predict:
    """The model; on a GPU, through graphs. They follow changes to its weights, and to nothing else in it."""
    if not has_graphs(ranks.device):
        return model
    return partial(_predict, model, Graphs(ranks.device, ranks.model.all_gather_object))


def _predict(model: Model, graphs: Graphs, problem: Problem, steps: int, *, each: Callable[[Tensor], None]) -> Rollout:
    if not _may_capture(model, problem, steps):
        return model(problem, steps, each=each)
    name = f"The rollout of {problem.view.description.family}"
    fields = vars(replace(problem, on_bound=None))
    with without_reads():
        frames, bounds = graphs.run(name, partial(_frames_and_bounds, model), fields, steps)
    for step, frame in enumerate(frames):
        for acted in bounds[step] if problem.on_bound else ():
            problem.on_bound(step, acted)  # type: ignore[misc]
        each(frame)
    return Rollout(frames[-1:], None)


def _may_capture(model: Model, problem: Problem, steps: int) -> bool:
    """Whether a rollout has no search, no members, no forcing that is read on the way, and room for its frames."""
    is_fixed = not (problem.disturb or problem.on_fusion or (model.takes_effort and problem.effort != 0))
    is_small = isinstance(problem.forcing, Tensor) and steps * problem.frames.shape[1:].numel() <= _MOST_VALUES
    return is_fixed and is_small and not (problem.view.description.has_own_meshes or torch.is_grad_enabled())


def _frames_and_bounds(model: Model, fields: dict[str, Any], steps: int) -> tuple[Tensor, list[list[Tensor]]]:
    """The frames, and for each step what the model told `on_bound`."""
    bounds: list[list[Tensor]] = [[] for _ in range(steps)]
    problem = replace(Problem(**fields), on_bound=lambda step, acted: bounds[step].append(acted))
    return model(problem, steps).frames, bounds
