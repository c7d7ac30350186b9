"""What the busiest rank holds, sends and computes in a training step."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch

from data_tools.format.dataset import CACHE_BYTES
from framework.bases.selection import forget_bases
from framework.evaluation.evaluation_set import batch_size_for
from framework.evaluation.settings import EvaluationSettings
from framework.models.experts import experts_of
from framework.models.model import Model, meta_model
from framework.models.settings import FamilySpec, ModelSettings
from framework.models.view import FamilyView
from framework.placement.device_mesh import DeviceMesh
from framework.placement.parallelise import parallelise, weight_shards
from framework.placement.process_group import CALLS, ProcessGroup
from framework.placement.settings import Placement
from framework.training.engine.engine import LARGEST_BUCKET, micro_batch_size
from framework.training.estimating.meta_steps import WORK, MetaSteps
from framework.training.settings import TrainSettings

_FLOAT = 4  # bytes
_LIBRARIES_ON_A_CPU = 750e6  # bytes: Python, torch and DeepSpeed
_LIBRARIES_ON_A_GPU = 1.5e9  # bytes, assumed: CUDA's context, and the workspaces of cuBLAS and NCCL
_HEAP_GAPS = 0.4  # for each byte of activations on a CPU: measured, with the allocator keeping freed memory
_USUAL_SCORED_STEPS = 11
_PURPOSES = {
    "spectral": "space axis, spectral layers",
    "state": "space axis, state",
    "weights": "space axis, gradients",
    "experts": "expert axis",
}


@dataclass(frozen=True)
class Workload:
    """All that decides what training costs a rank."""

    model: ModelSettings
    families: Sequence[FamilySpec]
    train: TrainSettings
    placement: Placement
    zero: int = 0
    on_gpus: bool = False
    evaluate: EvaluationSettings = field(default_factory=EvaluationSettings)
    frames: Mapping[str, int] = field(default_factory=dict)  # of a trajectory, by family, where that is known
    validated: Mapping[str, int] = field(default_factory=dict)  # the trajectories of `val`, by family
    stored_bytes: int = CACHE_BYTES  # of all the train splits

    def rollout(self, view: FamilyView) -> int:
        """The most frames that a family predicts in a row in training."""
        frames = self.frames.get(view.description.family, math.inf)
        return 1 if view.description.steady else int(max(min(self.train.rollout, frames - view.window), 1))


@dataclass(frozen=True)
class Footprint:
    """What one rank holds and sends in a step, by what it is for."""

    parameters: int
    total_parameters: int
    memory: dict[str, int]  # bytes on its device, at the moment when they are most
    traffic: dict[str, int]  # bytes sent
    collectives: int  # on the expert and space axes
    work: dict[str, Counter[str]]  # the `WORK` of one group with the full rollout, by family

    @property
    def peak(self) -> int:
        """The most bytes that the rank holds at once."""
        return sum(self.memory.values())


def estimate_footprint(load: Workload) -> Footprint:
    """The footprint of rank 0, which has the largest shard, for the full `train.rollout`."""
    train = load.train
    placement = load.placement
    sent: Counter[str] = Counter()
    sizes = (placement.data or 1, placement.expert, placement.space, placement.model_ranks, placement.ranks)
    ranks = DeviceMesh(*(ProcessGroup(size, traffic=sent) for size in sizes))  # type: ignore[arg-type]
    model = meta_model(load.model, load.families).to("meta")
    total = sum(parameter.numel() for parameter in model.parameters())
    for shard in weight_shards(parallelise(model, ranks, train.precision == "bf16"), ranks):
        shard.all_reduce_gradient(ranks.space)
        shard.parameter.grad = torch.empty_like(shard.parameter)  # counted with the weights
    for experts in experts_of(model).values():
        experts.may_batch &= load.on_gpus and load.zero < 3
    meta_steps = MetaSteps(model, sent, not load.on_gpus, train.precision == "bf16")
    samples = ranks.data.shard_sizes(train.batch.group_size)[0]
    batch = micro_batch_size(model, train, samples)
    forget_bases()  # so that they are counted
    tables = 0
    passing = {"activations": 0, "validation": 0}  # bytes that are held only for a while, and never both at once
    traffic: Counter[str] = Counter()
    work = {}
    for view in model.views:
        tables += meta_steps.tables(view)
        cost = meta_steps.training(view, batch, load.rollout(view), train.recompute)
        passing["activations"] = max(passing["activations"], cost["peak"])
        passing["validation"] = max(passing["validation"], _validation(load, meta_steps, view))
        repeats = math.ceil(samples / batch)  # each but the first is run once more, without gradients
        cost = Counter({what: repeats * cost[what] + (repeats - 1) * cost[f"forward {what}"] for what in cost})
        traffic |= Counter({what: cost[what] * train.batch.groups for what in (*_PURPOSES, CALLS)})
        work[view.description.family] = Counter({what: cost[what] for what in WORK})
    local = sum(parameter.numel() for parameter in model.parameters())
    # How often the weights or their gradients cross the data axis in a step, by ZeRO stage.
    passes = {0: 2, 1: 2, 2: 1 + train.batch.groups, 3: 3 * train.batch.groups}[load.zero]
    by_axis = {name: traffic[purpose] for purpose, name in _PURPOSES.items()}
    by_axis["data axis"] = passes * _FLOAT * local * (ranks.data.size - 1) // ranks.data.size
    memory = _memory(load, model, tables, passing, samples)
    return Footprint(local, total, memory, by_axis, traffic[CALLS], work)


def _validation(load: Workload, meta_steps: MetaSteps, view: FamilyView) -> int:
    """The peak of memory in validating one family."""
    description = view.description
    rollouts = min(load.validated.get(description.family, math.inf), load.train.validation_trajectories)
    if not rollouts:
        return 0
    frames = load.frames.get(description.family, description.given_frames + _USUAL_SCORED_STEPS)
    steps = 1 if description.steady else max(min(frames - description.given_frames, load.evaluate.max_steps), 1)
    for_each_rank = math.ceil(rollouts / (load.placement.data or 1))
    batch = min(batch_size_for(view, description.domain, steps, load.evaluate), for_each_rank)
    return meta_steps.validation(view, batch, steps)


def _memory(load: Workload, model: Model, tables: int, passing: dict[str, int], samples: int) -> dict[str, int]:
    """The parts of a rank's memory, in a step or at the start, whichever needs more."""
    zero = load.zero
    data = load.placement.data or 1
    whole = sum(parameter.nbytes for parameter in model.parameters())
    libraries = {"libraries": int(_LIBRARIES_ON_A_GPU if load.on_gpus else _LIBRARIES_ON_A_CPU)}
    # Under ZeRO, the optimiser has a master copy of its weights too.
    optimiser = (3 * whole // data if zero else 2 * whole) + whole * (load.train.average > 1)
    # Beside its bucket, ZeRO-3 holds the gradients that wait for it, and two copies in the collective.
    buckets = min(whole, _FLOAT * LARGEST_BUCKET) * (4 if zero == 3 else 1)
    most = max(passing, key=passing.__getitem__)
    step = libraries | {
        "weights": whole // (data if zero == 3 else 1),
        "gradients": whole // (data if zero >= 2 else 1),
        "optimiser": optimiser,
        "buffers of the data axis": (whole // data + buckets) if zero else whole * (data > 1),
        "tables of the bases": tables,
        most: passing[most],
    }
    if not load.on_gpus:  # or these are the host's
        step["gaps between freed tensors"] = int(_HEAP_GAPS * passing[most])
        step["checkpoint being written"] = 3 * whole // data
        window = max(_window_bytes(load, view) for view in model.views)
        step["data"] = min(load.stored_bytes, CACHE_BYTES) + (1 + load.train.readers) * samples * window
    start = libraries | {"weights, before ZeRO-3 shards them": whole + whole // data}
    parts = max(step, start, key=lambda parts: sum(parts.values()))
    return {what: size for what, size in parts.items() if size}


def _window_bytes(load: Workload, view: FamilyView) -> int:
    description = view.description
    channels = (view.window + load.rollout(view)) * len(description.fields + description.forcing)
    return _FLOAT * channels * math.prod(description.domain.shape) * load.train.batch.groups
