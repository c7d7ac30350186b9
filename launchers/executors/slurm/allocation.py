"""The ways in which a stage could run on a cluster, best first: each a partition, its GPUs and its time limit."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from data_tools.errors import OpmixError, require_choice
from data_tools.memory import size_text
from data_tools.notices import Notice
from launchers.config.site import USUAL_WARNING, Site
from launchers.job.scheduler import NodeGroup, Partition
from launchers.plan.plan import RESOURCES, Hardware, Stage

_GPU_STAGES = ("train", "evaluate")
_SPECIAL = re.compile(r"debug|devel|dev$|test|interactive|preempt|scaveng|low|login|vi[sz]|mem|xfer|transfer|data|mig")
_MOST_TRIED = 4  # partitions
ASSUMED_GPUS = 4  # of a node, where Slurm cannot be asked
_REPORT_MINUTES = 60
_LONGEST_WARNING = 65535  # seconds, which is Slurm's limit
WRITE_RATE = 200e6  # bytes a second, of all ranks together: a slow shared file system
# In GB. Of a model that is sold in several sizes it is the largest, so that no plan that may fit is refused.
_GPU_MEMORY = {
    "p100": 16,
    "t4": 16,
    "v100": 32,
    "l4": 24,
    "a10": 24,
    "a30": 24,
    "a40": 48,
    "l40": 48,
    "a6000": 48,
    "a100": 80,
    "h100": 94,
    "h200": 141,
    "gh200": 144,
    "b200": 192,
    "gb200": 192,
}


class Allocation(NamedTuple):
    """Where a job would run."""

    site: Site  # with the partition
    hardware: Hardware
    minutes: int | None = None  # the partition's limit


class Cluster:
    """A site and its partitions. If Slurm could not be asked for those, `assumes_gpus` says what to expect."""

    def __init__(self, site: Site, partitions: Sequence[Partition] | None, assumes_gpus: bool) -> None:
        self._site = site
        self._partitions = partitions
        self._assumes_gpus = assumes_gpus

    @property
    def gpu_partitions(self) -> list[Partition]:
        """The partitions that have GPUs of the site's type, best first."""
        having = [one for one in self._open() if any(map(self._gpus_of, one.groups))]
        return sorted(having, key=lambda one: (*self._rank(one), -one.gpus))[:_MOST_TRIED]

    def allocations(self, stage: str) -> list[Allocation]:
        """Where a stage may run, best first."""
        site = self._site.of_stage(stage)
        own = getattr(site.stages, stage)
        wants_gpus = stage in _GPU_STAGES if own.gpus is None else own.gpus
        if wants_gpus:
            return self._with_gpus(site) or [self._on_cpus(site)]
        if not self._with_gpus(self._site):
            return [self._on_cpus(site)]
        # The site's own partition and constraint describe its GPUs, and its QOS may. A centre may also have no CPU
        # partition, and refuse a job that takes no GPU.
        plainest_first = [
            replace(site, constraint=own.constraint, qos=own.qos),
            replace(site, constraint=own.constraint),
            site,
        ]
        if own.partition:
            return [self._on_cpus(one) for one in plainest_first]
        if self._partitions is None:
            return [self._on_cpus(replace(plainest_first[0], partition=None))]
        cpu_partitions = [one for one in self._open() if not one.gpus or (one.is_default and _has_cpu_nodes(one))]
        cpu_partitions.sort(key=lambda one: (*self._rank(one), -sum(group.count for group in one.groups)))
        names: list[str | None] = [one.name for one in cpu_partitions]
        if site.partition is None and self._site_chooses(site):
            names.insert(0, None)
        sites = [replace(one, partition=name) for name in names[:_MOST_TRIED] for one in plainest_first]
        # The last resort is the best GPU partition: first without a GPU, and then with one.
        last_resort = self._with_gpus(site)[:1]
        sites += [one.site for one in last_resort]
        return [*map(self._on_cpus, sites), *last_resort]

    def _open(self) -> list[Partition]:
        return [partition for partition in self._partitions or () if partition.is_up]

    def _rank(self, partition: Partition) -> tuple[bool, ...]:
        """A sort key that puts the default partition first, and those for special uses or short jobs last."""
        is_short = (partition.minutes or self._site.minutes) < self._site.minutes
        return not partition.is_default, bool(_SPECIAL.search(partition.name.lower())), is_short

    def _site_chooses(self, site: Site) -> bool:
        """Whether the centre's own rules may be what picks a job's partition."""
        return bool(site.constraint) or not any(partition.is_default for partition in self._partitions or ())

    def _gpus_of(self, group: NodeGroup) -> int:
        return sum(count for kind, count in group.gpus.items() if self._site.gpu_type in (None, kind))

    def _named(self, names: str | None, otherwise: Sequence[Partition]) -> Partition:
        """Merge the partitions of a list such as "a,b" into one; with no list, merge those in `otherwise`."""
        known = {partition.name: partition for partition in self._partitions or ()}
        for name in names.split(",") if names else ():
            require_choice("cluster.partition", name, known)
        chosen = [known[name] for name in names.split(",")] if names else otherwise
        groups = [group for one in chosen for group in one.groups]
        if len(chosen) == 1:
            return Partition(names or "", groups, minutes=chosen[0].minutes, most_nodes=chosen[0].most_nodes)
        minutes = min((one.minutes for one in chosen if one.minutes), default=None) if names else None
        return Partition(names or "", groups, minutes=minutes)

    def _on_cpus(self, site: Site) -> Allocation:
        if self._partitions is None:
            return Allocation(site, Hardware(None, 0, site.ranks_per_node or 1))
        default = [one for one in self._partitions if one.is_default and not self._site_chooses(site)]
        partition = self._named(site.partition, default or self._partitions)
        nodes = _most_nodes(partition, partition.groups)
        return Allocation(site, Hardware(nodes, 0, site.ranks_per_node or 1), partition.minutes)

    def _with_gpus(self, site: Site) -> list[Allocation]:
        """The allocations that have GPUs, best first."""
        if site.gpus_per_node == 0:
            return []
        if self._partitions is None:
            if not (site.gpus_per_node or self._assumes_gpus or site.gpu_type or site.gpu_memory_gb):
                return []
            gpus = site.gpus_per_node or ASSUMED_GPUS
            return [Allocation(site, _hardware(site, None, gpus, gpu_memory_of([site.gpu_type or ""])))]
        found = self.gpu_partitions
        names: list[str | None] = [site.partition] if site.partition else [one.name for one in found]
        if not site.partition and (self._site_chooses(site) or not found):
            names.insert(0, None)
        sites = (replace(site, partition=name) for name in names)
        allocations = [one for each in sites for one in self._on_gpus(each, found or self._partitions)]
        if site.gpu_type and not allocations:
            self._refuse_type(site)
        return allocations

    def _on_gpus(self, site: Site, otherwise: Sequence[Partition]) -> Iterator[Allocation]:
        """One allocation for each size of node, from the largest."""
        partition = self._named(site.partition, otherwise)
        sizes = {site.gpus_per_node} if site.gpus_per_node else set(map(self._gpus_of, partition.groups)) - {0}
        for gpus in sorted(sizes, reverse=True):
            # Where sinfo shows no such nodes, the user knows better, or Slurm will say.
            groups = [group for group in partition.groups if self._gpus_of(group) >= gpus] or partition.groups
            kinds = [f"{site.gpu_type or ' '.join(group.gpus)} {group.features}" for group in groups]
            hardware = _hardware(site, _most_nodes(partition, groups), gpus, gpu_memory_of(kinds))
            yield Allocation(site, replace(hardware, cpus=min(group.cpus for group in groups)), partition.minutes)

    def _refuse_type(self, site: Site) -> None:
        groups = self._named(site.partition, self._partitions or ()).groups
        kinds = sorted(filter(None, set(itertools.chain.from_iterable(group.gpus for group in groups))))
        where = f"The partition {site.partition}" if site.partition else "This cluster"
        remedy = f"It has: {', '.join(kinds)}." if kinds else "It names no types, so use cluster.constraint."
        raise OpmixError(f"{where} has no GPU of cluster.gpu_type={site.gpu_type}. {remedy}")


def _has_cpu_nodes(partition: Partition) -> bool:
    return any(not group.gpus for group in partition.groups)


def _most_nodes(partition: Partition, groups: Sequence[NodeGroup]) -> int:
    nodes = sum(group.count for group in groups)
    return min(nodes, partition.most_nodes or nodes)


def _hardware(site: Site, nodes: int | None, gpus: int, gpu_memory: int | None) -> Hardware:
    return Hardware(nodes, gpus, min(site.ranks_per_node or gpus, gpus), gpu_memory=gpu_memory)


def with_limits(site: Site, stage: Stage, most_minutes: int | None) -> tuple[Site, list[Notice]]:
    """The site with a `time` that the partition allows, and with `warning_seconds`; and notes on both."""
    notes = []
    minutes = site.minutes if site.time or stage.name != "report" else _REPORT_MINUTES
    if most_minutes and minutes > most_minutes:
        if site.time:
            found = f"{site.partition or 'The default partition'} allows {most_minutes} minutes, not {site.time}"
            text = f"{found}, so jobs there ask for that. One that needs longer requeues itself."
            notes.append(Notice.note(RESOURCES, text))
        minutes = most_minutes
    # When the warning comes, one checkpoint may still be on its way to the disk.
    needed = max(USUAL_WARNING, 60 + round(2 * stage.checkpoint_bytes / WRITE_RATE))
    warning = site.warning_seconds or max(min(needed, 30 * (minutes - 1), _LONGEST_WARNING), 1)
    if warning < needed and needed > USUAL_WARNING:
        found = f"a checkpoint has {size_text(stage.checkpoint_bytes)}, and a job is told to stop {warning} s early"
        remedy = "Raise cluster.warning_seconds and cluster.time, or each job may lose its last steps."
        notes.append(Notice.warning(RESOURCES, f"{found}, where {needed} s may be needed. {remedy}"))
    return replace(site, time=str(max(minutes, 2)), warning_seconds=warning), notes


def gpu_memory_of(descriptions: Iterable[str]) -> int | None:
    """The bytes of the smallest GPU that a job may get, or None if one is not known.

    Each description holds the GPU type and the features of some nodes, such as "a100 nvlink,a100-40g".
    """
    sizes = [_gigabytes(description.lower()) for description in descriptions]
    return min(sizes) * 10**9 if sizes and all(sizes) else None


def _gigabytes(description: str) -> int:
    models = "|".join(sorted(_GPU_MEMORY, key=len, reverse=True))
    found = re.findall(rf"(?<![a-z0-9])({models})s?(?!\d)(?:[^\s,]*?(?<!\d)(\d\d+)gb?(?![a-z0-9]))?", description)
    stated = [int(size) for _, size in found if size]
    return min(stated or [_GPU_MEMORY[model] for model, _ in found], default=0)
