"""What is left to do of a recipe: its stages, and the job that each becomes on a machine or a cluster."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from data_tools.errors import OpmixError
from data_tools.notices import Notice
from data_tools.sources.mix import MixedDataset
from framework.evaluation.results import Case
from framework.models.settings import FamilySpec
from framework.placement.settings import Placement, largest_divisor
from launchers.config.recipe import Recipe
from launchers.config.site import Site
from launchers.plan.data_sizes import DataSize, MissingDataset

_CPUS_FOR_A_GPU = 4
_MOST_LOCAL_TASKS = 4

RESOURCES = "resources"  # the kind of a job's notes


class Stage(NamedTuple):
    """One of "generate", "train", "evaluate" and "report"."""

    name: str
    tasks: int = 1  # the most that can work side by side, each on its own
    ranks: int = 1  # of each task; they work together
    checkpoint_bytes: int = 0  # that it writes when it is told to stop


@dataclass(frozen=True)
class Plan:
    """A checked recipe, its stages in order, and plain descriptions of what they work on."""

    recipe: Recipe
    stages: Sequence[Stage]
    missing: Sequence[MissingDataset] = ()  # of the datasets that are not there yet
    datasets: Sequence[MixedDataset] = ()
    families: Sequence[FamilySpec] = ()  # with stand-in statistics for missing datasets
    cases: Sequence[Case] = ()
    notes: Sequence[Notice] = ()  # what was chosen or assumed, for the user
    sizes: Mapping[str, DataSize] = field(default_factory=dict)  # by family
    zero_shot_model: str = ""  # that forecasts the left-out equations among the cases, unless the run's own does
    inner_runs: Sequence[str] = ()  # the folders of a study's runs, or of candidates' rounds
    logs: Sequence[Path] = ()  # of training, to be followed in turn; by default the run's own

    @property
    def trains(self) -> bool:
        """Whether any training is left."""
        return any(stage.name == "train" for stage in self.stages)


def generate_stage(missing: Sequence[MissingDataset]) -> list[Stage]:
    """The stage that makes the `missing` datasets, if there are any."""
    return [Stage("generate", max(len(builder.plan()) for builder in missing))] if missing else []


@dataclass(frozen=True)
class Hardware:
    """The nodes that a job may ask for, and what one node has."""

    nodes: int | None  # unknown in a dry run away from the cluster
    gpus: int
    ranks: int
    cpus: int | None = None
    gpu_memory: int | None = None  # in bytes


@dataclass(frozen=True)
class Job:
    """A stage with its resources."""

    stage: str
    tasks: int = 1  # of an array: independent of each other
    ranks: int = 1  # of each task: they work together
    nodes: int = 1
    on_gpus: bool = False
    cpus_per_rank: int = 1
    gpu_memory: int | None = None  # in bytes, if it is known
    site: Site | None = None  # on Slurm: with the partition and the limits that were chosen for this job
    notes: tuple[Notice, ...] = ()  # for the user, on how they were chosen

    def __str__(self) -> str:
        each = f"{'a GPU and ' if self.on_gpus else ''}{self.cpus_per_rank} CPU(s) a rank"
        where = f", in the partition {self.site.partition}" if self.site and self.site.partition else ""
        return f"{self.stage}: {self.tasks} task(s) of {self.ranks} rank(s) on {self.nodes} node(s), with {each}{where}"


def job_on(hardware: Hardware, stage: Stage, site: Site, placement: Placement) -> Job:
    """The job of one stage. A placement that needs more nodes than there are is refused."""
    tasks = min(stage.tasks, _most_tasks(hardware, site, stage))
    per_node = largest_divisor(stage.ranks, hardware.ranks)  # all nodes take the same number
    nodes = stage.ranks // per_node
    if hardware.nodes is not None and nodes > hardware.nodes:  # Slurm would leave such a job pending for ever
        raise OpmixError(_too_few_nodes(placement, hardware.nodes, hardware.ranks))
    if site.executor == "local":
        cpus = (hardware.cpus or 1) // (tasks * stage.ranks)
    else:
        cpus = min(_CPUS_FOR_A_GPU, (hardware.cpus or 2**16) // hardware.ranks) if hardware.gpus else 1
    gpu_memory = site.gpu_memory_gb * 10**9 if site.gpu_memory_gb else hardware.gpu_memory
    return Job(stage.name, tasks, stage.ranks, nodes, hardware.gpus > 0, site.cpus_per_rank or max(cpus, 1), gpu_memory)


def _most_tasks(hardware: Hardware, site: Site, stage: Stage) -> int:
    """The most tasks of a job. On one machine they run side by side, and each costs the memory of importing torch."""
    if site.executor != "local":
        return site.array_size
    if hardware.gpus or stage.name == "evaluate":
        return 1
    fitting = (hardware.cpus or 1) // (stage.ranks * (site.cpus_per_rank or 1))
    return min(max(fitting, 1), _MOST_LOCAL_TASKS, site.array_size)


def _too_few_nodes(placement: Placement, nodes: int, most_per_node: int) -> str:
    per_node = largest_divisor(placement.ranks, most_per_node)
    sizes = [range(1, size + 1) for size in (placement.data or 1, placement.expert, placement.space)]
    smaller = itertools.starmap(Placement, itertools.product(*sizes))
    fitting = [other for other in smaller if other.ranks <= nodes * largest_divisor(other.ranks, most_per_node)]
    return (
        f"{placement} needs {placement.ranks // per_node} nodes of {per_node} rank(s), and there are {nodes}, for up "
        f"to {most_per_node} rank(s) each. Use {max(fitting, key=lambda other: (other.model_ranks, other.ranks))}."
    )
