"""One training step's data, losses and gradients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from data_tools.geometry.mesh import Mesh
from data_tools.loading.batches import Batch
from data_tools.loading.sampler import BatchGroup
from framework.models.problem import Problem, Supervision
from framework.placement.collectives import all_gather_samples
from framework.placement.device_mesh import DeviceMesh
from framework.training.engine.engine import Engine
from framework.training.losses import Objective, group_losses


@dataclass(frozen=True, eq=False)
class LocalBatch:
    """This data rank's windows of one group, and the noise for their histories."""

    group: BatchGroup
    batch: Batch
    noise: np.ndarray
    environments: list[int]
    mesh: Mesh | None = None
    singles: tuple["LocalBatch", ...] = ()  # each sample alone, if each has a mesh of its own

    @classmethod
    def read(cls, group: BatchGroup, noise: float, ranks: DeviceMesh) -> "LocalBatch":
        """Read this rank's slots of `group`. `noise` is a standard deviation."""
        slots = ranks.data.shard_range(len(group.windows)) or [0]  # see `_losses_of`
        if not group.source.description.has_own_meshes:
            return cls._of_slots(group, slots, noise, ranks)
        singles = tuple(cls._of_slots(group, [slot], noise, ranks) for slot in slots)
        return replace(singles[0], singles=singles)

    @classmethod
    def _of_slots(cls, group: BatchGroup, slots: Sequence[int], noise: float, ranks: DeviceMesh) -> "LocalBatch":
        hold = _pinned if ranks.device.type == "cuda" else np.asarray
        batch = Batch(*map(hold, vars(group.read(slots)).values()))
        environments = [group.windows[slot].environment for slot in slots]
        return cls(group, batch, hold(group.noise(slots, noise)), environments, group.mesh(slots[0]))


def _pinned(values: np.ndarray) -> np.ndarray:
    """A page-locked copy, whose transfer to the GPU does not hold up the host. It must outlive the step."""
    return torch.from_numpy(values).pin_memory().numpy() if values.size else values


def accumulate(engine: Engine, batches: Sequence[LocalBatch], objective: Objective, progress: float) -> Tensor:
    """Add up the gradient of the step. Returns its losses, (group, term), the same on every rank."""
    return torch.stack([_accumulate_group(engine, local, objective, progress) for local in batches])


def _accumulate_group(engine: Engine, local: LocalBatch, objective: Objective, progress: float) -> Tensor:
    """Differentiate the whole group's loss through one micro-batch at a time, with the others' losses held fixed."""
    data = engine.ranks.data
    environments = [window.environment for window in local.group.windows]
    sizes = data.shard_sizes(len(environments))
    count = engine.micro_batches
    own = range(sizes[data.rank])
    parts = [own[number * engine.micro_batch :][: engine.micro_batch] for number in range(count)]
    # Only the invariance loss makes one sample's gradient depend on the others' losses.
    is_coupled = count > 1 and objective.settings.invariance_at(progress) > 0
    with torch.no_grad():
        known = [_losses_of(engine, local, part, objective, progress)[0] for part in parts[1:]] if is_coupled else None
    has_truth = None
    if local.group.source.has_gaps:
        flags = np.concatenate([one.batch.has_truth(local.group.history) for one in local.singles or [local]])
        on_device = torch.from_numpy(flags[: len(own)]).to(engine.ranks.device, torch.float32)
        has_truth = all_gather_samples(data, on_device, sizes)
    done: list[Tensor] = []
    for number, part in enumerate(parts):
        losses, penalty = _losses_of(engine, local, part, objective, progress)
        if count > 1:
            if known:
                later = known[number:]
            else:
                later = [losses.new_zeros(len(other), *losses.shape[1:]) for other in parts[number + 1 :]]
            done.append(losses.detach())
            losses = torch.cat([*done[:-1], losses, *later])
            penalty = torch.as_tensor(penalty)
            penalty = penalty.detach().lerp(penalty, 1 / count)  # each micro-batch has its share of that gradient
        all_losses = all_gather_samples(data, losses, sizes)
        terms = group_losses(all_losses, environments, penalty, objective.settings, progress, has_truth)
        # An infinite loss can have a finite gradient, and it is by the gradient that a step is skipped.
        engine.backward(terms[0] * torch.where(terms[0].isfinite(), count, torch.nan))
    return terms.detach()


def _losses_of(
    engine: Engine, local: LocalBatch, part: range, objective: Objective, progress: float
) -> tuple[Tensor, Tensor | float]:
    """The losses of some of this rank's samples, and the model's penalty."""
    # A rank with none of its own still has to use the same weights as the others: it runs one, and drops it.
    samples = slice(part.start, part.stop) if part else slice(1)
    if local.singles:  # a micro-batch is then one sample
        local = local.singles[samples][0]
        samples = slice(1)
    view = engine.model.view(local.group.family)
    problem = Problem.of_batch(view, Batch(*(values[samples] for values in vars(local.batch).values())), local.mesh)
    history, truth = problem.frames[: view.window], problem.frames[view.window :]
    noise = torch.from_numpy(local.noise[samples]).to(history, non_blocking=True).movedim((0, 2), (-2, -1))
    lesson = Supervision(truth, local.environments[samples], progress, engine.settings.through_steps)
    forecast = engine.forecast(replace(problem, frames=history + noise, lesson=lesson), len(truth))
    return objective.losses(problem, forecast.frames)[: len(part)], engine.model.penalty(forecast.context)
