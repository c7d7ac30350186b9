"""What a whole training run will take: time, disk and reading."""

import math
from collections import Counter
from typing import NamedTuple

from framework.training.estimating.footprint import Footprint, Workload
from launchers.plan.plan import Plan

_BF16_SPEED_UP = 4  # of products of matrices on tensor cores, and half that for tf32


class Budget(NamedTuple):
    """Estimates for a plan's training."""

    seconds: float  # of all its steps
    read_rate: float  # bytes a second, of all ranks together
    epochs: dict[str, float]  # how often each trajectory of a family is drawn
    disk: dict[str, int]  # bytes, by what they hold


def budget_of(plan: Plan, load: Workload, footprint: Footprint, cpus: int) -> Budget:
    """Estimate the budget, at the speeds in the recipe's `assume`. It counts no wait for data or for other ranks."""
    train = load.train
    weights = {dataset.family: dataset.weight for dataset in plan.datasets if dataset.family in footprint.work}
    groups = {family: train.steps * train.batch.groups * w / sum(weights.values()) for family, w in weights.items()}
    seconds = 0.0
    read = 0.0
    epochs = {}
    for spec in plan.families:
        family = spec.description.family
        size = plan.sizes[family]
        window = min(load.model.window, spec.description.given_frames)
        rollout = max(min(train.rollout, size.frames - window), 1)
        share_of_full_rollout = 1 - train.rollout_start + train.rollout_start / rollout
        seconds += groups[family] * share_of_full_rollout * _seconds(plan, load, footprint.work[family], cpus)
        windows = groups[family] * train.batch.group_size
        read += windows * size.bytes_read_for(window + rollout) * load.placement.model_ranks
        epochs[family] = windows / size.trajectories["train"]
    share = min(60 * train.minutes / seconds, 1) if train.minutes else 1  # of the steps, that the minutes allow
    epochs = {family: share * count for family, count in epochs.items()}
    checkpoint = max(stage.checkpoint_bytes for stage in plan.stages) or 12 * footprint.total_parameters
    saves = math.ceil(train.steps / min(train.checkpoint_every, train.validate_every))
    disk = {
        "data still to make": sum(plan.sizes[builder.name].all_bytes for builder in plan.missing),
        "checkpoints": checkpoint * min(train.keep_checkpoints + 2, saves),  # with the best, and one being written
        "model": 4 * footprint.total_parameters,
    }
    return Budget(share * seconds, read / seconds, epochs, disk)


def speeds_of(plan: Plan, load: Workload, cpus: int) -> dict[str, float]:
    """The assumed speeds of one rank."""
    if not load.on_gpus:
        return plan.recipe.assume.cpu | {"tflops": plan.recipe.assume.cpu["tflops"] * cpus}
    speed_up = {"float32": 1, "tf32": _BF16_SPEED_UP / 2, "bf16": _BF16_SPEED_UP}[load.train.precision]
    return plan.recipe.assume.gpu | {"tflops": plan.recipe.assume.gpu["tflops"] * speed_up}


def _seconds(plan: Plan, load: Workload, work: Counter[str], cpus: int) -> float:
    """The seconds for one group. A GPU works while its host launches the next kernels, and a CPU does both in turn."""
    speeds = speeds_of(plan, load, cpus)
    working = (work["flops"] / speeds["tflops"] + work["moved"] / speeds["tb_per_second"]) / 1e12
    launching = work["kernels"] * speeds["launch_us"] / 1e6
    return max(working, launching) if load.on_gpus else working + launching
