"""One training step's data, losses and gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from data_tools.geometry.mesh import Mesh
from data_tools.loading.batches import Batch
from data_tools.loading.sampler import BatchGroup
from data_tools.loading.source import Source
from framework.models.model import Model
from framework.models.problem import Problem, Supervision
from framework.placement.collectives import all_gather_samples
from framework.placement.device_mesh import DeviceMesh
from framework.replay.hazards import note_hazard
from framework.training.counting import CostCounter
from framework.training.engine.engine import Engine
from framework.training.engine.passes import Passes
from framework.training.losses import Objective, Weighting, weighted_losses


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
    def read(cls, group: BatchGroup, noise: float, ranks: DeviceMesh, smooth_noise: float = 0.0) -> "LocalBatch":
        """Read this rank's slots of `group`. The two kinds of noise are as in `TrainSettings`."""
        slots = ranks.data.shard_range(len(group.windows)) or [0]  # see `_samples`
        if not group.source.description.has_own_meshes:
            return cls._of_slots(group, slots, noise, smooth_noise, ranks)
        singles = tuple(cls._of_slots(group, [slot], noise, smooth_noise, ranks) for slot in slots)
        return replace(singles[0], singles=singles)

    @classmethod
    def _of_slots(
        cls, group: BatchGroup, slots: Sequence[int], noise: float, smooth_noise: float, ranks: DeviceMesh
    ) -> "LocalBatch":
        hold = _pinned if ranks.device.type == "cuda" else np.asarray
        batch = Batch(*map(hold, vars(group.read(slots, ranks.reading_device)).values()))
        environments = [group.windows[slot].environment for slot in slots]
        added = group.noise(slots, noise)
        if smooth_noise and group.history:  # none in a solid, where it would stand alone and give itself away
            added += group.smooth_noise(slots, smooth_noise) * ~np.isnan(batch.fields[:, : group.history])
        return cls(group, batch, hold(added), environments, group.mesh(slots[0]))


def _pinned(values: np.ndarray) -> np.ndarray:
    """A page-locked copy, whose transfer to the GPU does not hold up the host. It must outlive the step."""
    return torch.from_numpy(values).pin_memory().numpy() if values.size else values


class _MicroBatch(NamedTuple):
    """Some samples of a group, on the device."""

    problem: dict[str, Any]  # the fields of a Problem, among which a graph can find the tensors
    noise: Tensor
    own_samples: int


class _PosedGroup(NamedTuple):
    """All that changes between the groups of one family, as tensors, and all that decides what is done with them."""

    micro_batches: list[_MicroBatch]
    weighting: Weighting
    is_coupled: bool  # one micro-batch's gradient depends on the others' losses


class _WatchedSupervision(Supervision):
    """Tells when a model reads what changes in Python from step to step, which a graph would freeze."""

    def __getattribute__(self, name: str) -> Any:
        if name in ("environments", "progress"):
            note_hazard(f"the model reads lesson.{name}")
        return super().__getattribute__(name)


def accumulate(engine: Engine, batches: Sequence[LocalBatch], objective: Objective, progress: float) -> Tensor:
    """Add up the gradient of the step. Returns its losses, (group, term), the same on every rank."""
    with engine.accumulating({local.group.family for local in batches}) as passes:
        return torch.stack([differentiate(passes, local, objective, progress) for local in batches])


def may_capture(source: Source, model: Model, ranks: DeviceMesh) -> bool:
    """Whether a family's groups may go through a graph. All ranks must then bring the same kinds of tensor."""
    may_differ_by_rank = source.has_gaps or model.takes_any_step
    return not (source.description.has_own_meshes or (may_differ_by_rank and ranks.data.size > 1))


def differentiate(passes: Passes, local: LocalBatch, objective: Objective, progress: float) -> Tensor:
    """Add the gradient of one group, and return its losses (term,)."""
    group = local.group
    sizes = passes.ranks.data.shard_sizes(len(group.windows))
    parts = _parts(passes, sizes[passes.ranks.data.rank])
    is_captured = passes.graphs is not None and may_capture(group.source, passes.model, passes.ranks)
    micro_batches = [_micro_batch(passes.model, local, part) for part in parts]
    if is_captured and passes.ranks.data.size > 1:
        for micro_batch in micro_batches:  # with no gap in the fields these say nothing, and only some ranks have them
            micro_batch.problem.update(known=None, measured=None, has_gaps_in_targets=False, intervals=None)
    invariance = objective.settings.invariance_at(progress)
    environments = [window.environment for window in group.windows]
    weighting = Weighting.of(environments, invariance, _has_truth(local, passes.ranks), micro_batches[0].noise)
    supervision = _WatchedSupervision if is_captured else Supervision

    def losses_of(posed: _PosedGroup, number: int) -> tuple[Tensor, Tensor | float]:
        """The losses of one micro-batch, and the model's penalty."""
        fields, noise, own_samples = posed.micro_batches[number]
        problem = Problem(**fields)
        history, truth = problem.frames[: problem.view.window], problem.frames[problem.view.window :]
        lesson = supervision(truth, _environments(local, parts[number]), progress, passes.settings.through_steps)
        forecast = passes.forecast(replace(problem, frames=history + noise, lesson=lesson), len(truth))
        return objective.losses(problem, forecast.frames)[:own_samples], passes.model.penalty(forecast.context)

    posed = _PosedGroup(micro_batches, weighting, is_coupled=len(parts) > 1 and invariance > 0)
    return passes.run(group.family, partial(_passes_of, passes, losses_of, objective, sizes), posed, is_captured)


def _passes_of(
    passes: Passes,
    losses_of: Callable[[_PosedGroup, int], tuple[Tensor, Tensor | float]],
    objective: Objective,
    sizes: Sequence[int],
    posed: _PosedGroup,
) -> Tensor:
    """Differentiate the whole group's loss through one micro-batch at a time, with the others' losses held fixed."""
    count = len(posed.micro_batches)
    with torch.no_grad():
        known = [losses_of(posed, number)[0] for number in range(1, count)] if posed.is_coupled else None
    done: list[Tensor] = []
    for number in range(count):
        losses, penalty = losses_of(posed, number)
        if count > 1:
            to_come = [one.own_samples for one in posed.micro_batches[number + 1 :]]
            later = known[number:] if known else [losses.new_zeros(size, *losses.shape[1:]) for size in to_come]
            done.append(losses.detach())
            losses = torch.cat([*done[:-1], losses, *later])
            if isinstance(penalty, Tensor):
                penalty = penalty.detach().lerp(penalty, 1 / count)  # each micro-batch has its share of that gradient
        all_losses = all_gather_samples(passes.ranks.data, losses, sizes)
        terms = weighted_losses(all_losses, posed.weighting, penalty, objective.settings)
        # An infinite loss can have a finite gradient, and it is by the gradient that a step is skipped.
        passes.backward(terms[0] * torch.full_like(terms[0], count).masked_fill(~terms[0].isfinite(), torch.nan))
    return terms.detach()


def forward_flops(passes: Passes, local: LocalBatch) -> float:
    """The arithmetic of the products of matrices in this rank's forecasts of one group."""
    samples = passes.ranks.data.shard_sizes(len(local.group.windows))[passes.ranks.data.rank]
    part = _parts(passes, samples)[0]
    problem = Problem(**_micro_batch(passes.model, local, part).problem)
    history, truth = problem.frames[: problem.view.window], problem.frames[problem.view.window :]
    lesson = Supervision(truth, _environments(local, part), 1.0)
    with torch.no_grad(), CostCounter(passes.ranks.device.type) as counter:
        passes.forecast(replace(problem, frames=history, lesson=lesson), len(truth))
    return counter.flops * samples / max(len(part), 1)


def _parts(passes: Passes, samples: int) -> list[range]:
    """Which of this rank's samples each micro-batch has."""
    own = range(samples)
    return [own[number * passes.micro_batch :][: passes.micro_batch] for number in range(passes.micro_batches)]


def _samples(local: LocalBatch, part: range) -> tuple[LocalBatch, slice]:
    """Where the samples of a micro-batch are."""
    # A rank with none of its own still has to use the same weights as the others: it runs one, and drops it.
    samples = slice(part.start, part.stop) if part else slice(1)
    return (local.singles[samples][0], slice(1)) if local.singles else (local, samples)


def _environments(local: LocalBatch, part: range) -> list[int]:
    local, samples = _samples(local, part)
    return local.environments[samples]


def _micro_batch(model: Model, local: LocalBatch, part: range) -> _MicroBatch:
    """Move some samples to the device, standardise them and fill their gaps."""
    local, samples = _samples(local, part)
    batch = Batch(*(values[samples] for values in vars(local.batch).values()))
    problem = Problem.of_batch(model.view(local.group.family), batch, local.mesh)
    noise = torch.from_numpy(local.noise[samples]).to(problem.frames, non_blocking=True).movedim((0, 2), (-2, -1))
    return _MicroBatch(dict(vars(problem)), noise, len(part))


def _has_truth(local: LocalBatch, ranks: DeviceMesh) -> Tensor | None:
    """Whether each sample and step of the whole group has any truth, if its family has gaps."""
    if not local.group.source.has_gaps:
        return None
    sizes = ranks.data.shard_sizes(len(local.group.windows))
    flags = np.concatenate([one.batch.has_truth(local.group.history) for one in local.singles or [local]])
    on_device = torch.from_numpy(flags[: sizes[ranks.data.rank]]).to(ranks.device, torch.float32)
    return all_gather_samples(ranks.data, on_device, sizes)
