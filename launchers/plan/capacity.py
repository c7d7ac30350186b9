"""Check that a plan's training fits the hardware of its job, and find settings that do if it does not."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from data_tools.errors import OpmixError
from data_tools.memory import machine_memory, require_memory, size_text
from data_tools.notices import Notice
from data_tools.sources.generation import Generation
from framework.models.model import meta_model
from framework.placement.parallelise import check_placement
from framework.placement.settings import Placement
from framework.training.footprint import Footprint, Workload, estimate_footprint
from launchers.plan.plan import RESOURCES, Job, Plan

ASSUMED_GPU_MEMORY = 80 * 10**9
# Bounds on the fields of model.width channels that an expert keeps for each frame's backward pass.
_FEWEST_FIELDS = 2
_MOST_FIELDS = 200
_MOST_BYTES_FOR_A_WEIGHT = 48
_LIBRARIES = 2 * 10**9  # bytes, at the most
_MOST_TRIES = 12
_SMALLER = "Lower the resolution, the model or train.batch."


class Capacity(NamedTuple):
    """The memory that one rank of a job may use."""

    size: int | None  # in bytes; None if Slurm chooses it
    on_gpus: bool
    source: str  # where the figure is from
    is_assumed: bool = False


def check_fit(plan: Plan, jobs: Sequence[Job]) -> list[Job]:
    """Check that the jobs fit their hardware, and return them with any warnings among their notes.

    What cannot fit is refused, except in a dry run, which first prints its estimate.
    """
    recipe = plan.recipe
    warnings = []
    training = next((job for job in jobs if job.stage == "train"), None)
    if training and recipe.rules.needs_gpus and not training.on_gpus:
        remedy = "Give size=laptop" + (", or name a cluster.partition that has GPUs." if training.site else ".")
        warnings.append(f"size={recipe.size} is meant for GPUs, and will train very slowly on CPUs. {remedy}")
    if not recipe.dry_run:
        for builder in plan.missing if recipe.cluster.executor == "local" else ():
            if isinstance(builder, Generation):
                builder.require_memory()
        if training and plan.families:
            warnings += _training_warnings(plan, training)
    notices = [Notice.warning(RESOURCES, text) for text in warnings]
    return [replace(job, notes=(*job.notes, *notices)) for job in jobs]


def capacity_of(plan: Plan, job: Job) -> Capacity:
    """The memory of each rank of the training job. A dry run of a size for GPUs takes it to have them."""
    recipe = plan.recipe
    if job.gpu_memory and (job.on_gpus or recipe.dry_run):
        source = "cluster.gpu_memory_gb" if recipe.cluster.gpu_memory_gb else "the GPU"
        return Capacity(job.gpu_memory, True, source)
    if job.on_gpus or (recipe.dry_run and recipe.rules.needs_gpus and recipe.cluster.gpus_per_node != 0):
        return Capacity(ASSUMED_GPU_MEMORY, True, "an assumed GPU; set cluster.gpu_memory_gb", is_assumed=True)
    if job.site is None:
        return Capacity(machine_memory() // job.ranks, False, "this machine")
    size = job.site.memory_gb and job.site.memory_gb * 2**30 * job.nodes // job.ranks
    return Capacity(size, False, "cluster.memory_gb")


def workload_of(plan: Plan, capacity: Capacity) -> Workload:
    """What decides the cost of a plan's training."""
    recipe = plan.recipe
    sizes = {spec.description.family: plan.sizes[spec.description.family] for spec in plan.families}
    return Workload(
        model=recipe.model,
        families=plan.families,
        train=recipe.train,
        placement=recipe.placement,
        zero=recipe.zero,
        on_gpus=capacity.on_gpus,
        memory=capacity.size,
        evaluate=recipe.evaluate,
        frames={family: size.frames for family, size in sizes.items()},
        validated={family: size.trajectories.get("val", 0) for family, size in sizes.items()},
        stored_bytes=sum(size.train_bytes for size in sizes.values()),
    )


def idle_ranks_problem(load: Workload) -> str | None:
    """Why some data ranks would have no sample, and a placement in which all have; or None."""
    placement = load.placement
    samples = load.train.batch.group_size
    if (placement.data or 1) <= samples:
        return None
    found = f"placement.data={placement.data} is more than the {samples} sample(s) of a group"
    remedy = f"Use {replace(placement, data=samples)}, or raise train.batch.samples."
    return f"{found}, so {placement.ranks - samples * placement.model_ranks:,} rank(s) would be idle. {remedy}"


def memory_problem(load: Workload, footprint: Footprint, capacity: Capacity) -> str | None:
    """Why training cannot fit, and settings with which it does; or None."""
    if capacity.size is None or footprint.peak <= capacity.size:
        return None
    amounts = f"{size_text(footprint.peak)} of memory a rank, and there are {size_text(capacity.size)}"
    fitting = _fitting_workload(load, footprint, capacity.size)
    return f"Training needs at least {amounts} ({capacity.source}). {_remedy(load, *fitting) if fitting else _SMALLER}"


def _training_warnings(plan: Plan, job: Job) -> Iterator[str]:
    """Yield warnings of idle ranks and of memory that may be too small. Refuse a plan that surely does not fit."""
    capacity = capacity_of(plan, job)
    load = workload_of(plan, capacity)
    if problem := idle_ranks_problem(load):
        yield problem
    if capacity.size is None:
        return
    largest = max((spec.description.domain for spec in plan.families), key=lambda domain: math.prod(domain.shape))
    field = 4 * math.prod(largest.shape) * load.model.width
    if not capacity.is_assumed:  # before any table of an absurd grid is built
        fewest = _FEWEST_FIELDS * field // load.placement.space
        require_memory(fewest, f"Training on a {largest}", _SMALLER, capacity.size)
    model = meta_model(load.model, plan.families)
    descriptions = (spec.description for spec in plan.families)
    points = max(load.train.batch.of_family(one).group_size * math.prod(one.domain.shape) for one in descriptions)
    fields = _MOST_FIELDS * model.memory_factor * load.model.experts * load.train.rollout
    weights = _MOST_BYTES_FOR_A_WEIGHT * sum(parameter.numel() for parameter in model.parameters())
    if _LIBRARIES + weights + fields * 4 * points * load.model.width > capacity.size:  # the real estimate takes seconds
        problem = memory_problem(load, estimate_footprint(load), capacity)
        if problem and not capacity.is_assumed:
            raise OpmixError(problem)
        if problem:
            yield problem


def _fitting_workload(load: Workload, footprint: Footprint, size: int) -> tuple[Workload, Footprint] | None:
    """The same training, spread or divided so that a rank needs no more than `size`; or None."""
    for _ in range(_MOST_TRIES):
        if not (lighter := next(_lighter_workloads(load, footprint, size), None)):
            return None
        load = lighter
        footprint = estimate_footprint(load)
        if footprint.peak <= size:
            return load, footprint
    return None


def _lighter_workloads(load: Workload, footprint: Footprint, size: int) -> Iterator[Workload]:
    """Changes that lower the memory of a rank and leave the result as it is, the cheapest first."""
    train = load.train
    placement = load.placement
    data = placement.data or 1
    activations = sum(footprint.memory.get(what, 0) for what in ("activations", "gaps between freed tensors"))
    free_for_activations = size - (footprint.peak - activations)
    if free_for_activations > size / 8:
        samples = min(train.micro_batch or math.inf, math.ceil(train.batch.group_size / data))
        if train.recompute is False and train.rollout > 1:
            yield replace(load, train=replace(train, recompute=True))
        if samples > 1:
            micro_batch = max(int(samples * free_for_activations / activations), 1)
            yield replace(load, train=replace(train, micro_batch=micro_batch))
    model = meta_model(load.model, load.families)
    fewer = max(data // 2, 1)
    for wider in (
        Placement(fewer, 2 * placement.expert, placement.space),
        Placement(fewer, placement.expert, 2 * placement.space),
    ):
        try:
            check_placement(model, wider)
        except OpmixError:
            continue
        yield replace(load, placement=wider)
    if data > 1 and load.zero < 3:
        yield replace(load, zero=load.zero + 1)


def _remedy(given: Workload, fitting: Workload, footprint: Footprint) -> str:
    settings = [str(fitting.placement), f"zero={fitting.zero}"]
    for name in ("recompute", "micro_batch"):
        if (value := getattr(fitting.train, name)) != getattr(given.train, name):
            settings.append(f"train.{name}={str(value).lower()}")
    return f"It takes the same steps in {size_text(footprint.peak)} with: {' '.join(settings)}"
