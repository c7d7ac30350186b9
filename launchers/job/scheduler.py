"""Slurm's commands, apart from submission. None of them needs accounting."""

import os
import re
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from data_tools.errors import OpmixError
from launchers.config.site import minutes_in


class SlurmError(OpmixError):
    """A command of Slurm's is missing, silent or failed."""


@dataclass(frozen=True)
class NodeGroup:
    """Nodes of one partition that are alike."""

    count: int
    cpus: int
    gpus: Mapping[str, int]  # by type, which is "" if the site names none
    features: str = ""


@dataclass(frozen=True)
class Partition:
    """A partition, and its limits for one job."""

    name: str
    groups: Sequence[NodeGroup]
    is_default: bool = False
    is_up: bool = True
    minutes: int | None = None
    most_nodes: int | None = None

    @property
    def gpus(self) -> int:
        """The GPUs of all its nodes."""
        return sum(group.count * sum(group.gpus.values()) for group in self.groups)


def _ask(*command: str, script: str | None = None) -> str:
    try:
        return subprocess.run(command, input=script, capture_output=True, text=True, check=True, timeout=120).stdout
    except FileNotFoundError:
        raise SlurmError(f"Slurm's {command[0]} is not on the PATH.") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"Slurm did not answer {command[0]} within two minutes.") from None
    except subprocess.CalledProcessError as error:
        cause = error.stderr.strip().rpartition("\n")[2]
        raise SlurmError(f"Slurm's {command[0]} failed ({cause}).") from None


def partitions() -> list[Partition]:
    """All the cluster's partitions, hidden ones too."""
    found: dict[str, Partition] = {}
    lines = _ask("sinfo", "--noheader", "--all", "--exact", "--format=%P|%a|%l|%s|%D|%c|%G|%f").splitlines()
    for title, state, limit, sizes, count, cpus, resources, features in (line.split("|", 7) for line in lines):
        name = title.removesuffix("*")
        group = NodeGroup(int(count), int(cpus.rstrip("+")), gpus_by_type(resources), features)
        minutes = minutes_in(limit, f"the time limit of {name}") if limit[:1].isdigit() else None
        largest_size = sizes.rpartition("-")[2]
        most_nodes = int(largest_size) if largest_size.isdigit() else None
        groups = (*(found[name].groups if name in found else ()), group)
        found[name] = Partition(
            name, groups, is_default=title != name, is_up=state == "up", minutes=minutes, most_nodes=most_nodes
        )
    return list(found.values())


def gpus_by_type(resources: str) -> dict[str, int]:
    """The GPUs in sinfo's column of resources, such as gpu:a100:4(S:0-1),shard:8."""
    counts: Counter[str] = Counter()
    without_sockets = re.sub(r"\(.*?\)", "", resources)
    for entry in re.findall(r"[^,]+:\d+", without_sockets):
        name, *kind, count = entry.split(":")
        if name == "gpu":
            counts[":".join(kind)] += int(count)
    return dict(counts)


def would_accept(script: str) -> bool:
    """Whether sbatch would take this script, by the site's rules and the user's rights. Nothing is queued."""
    try:
        _ask("sbatch", "--test-only", script=script)
    except SlurmError:
        return False
    return True


def queued(name: str, user: int | None = None) -> dict[str, list[tuple[str, str]]]:
    """The unfinished tasks of a user's jobs that have the comment `name`: (state, reason), by job or array id."""
    tasks: dict[str, list[tuple[str, str]]] = {}
    only_theirs = f"--user={os.getuid() if user is None else user}"
    for line in _ask("squeue", "--noheader", "--all", "--array", only_theirs, "--format=%F|%T|%r|%k").splitlines():
        job, state, reason, comment = line.split("|", 3)
        if comment == name:
            tasks.setdefault(job, []).append((state, reason))
    return tasks


def cancel(jobs: Sequence[str]) -> None:
    """End jobs by their ids."""
    if jobs:
        _ask("scancel", *jobs)


def node_address(node: str) -> str:
    """The address or the host name by which Slurm reaches a node. In a container, that is taken to be its name."""
    try:
        match = re.search(r"NodeAddr=(\S+)", _ask("scontrol", "show", "node", node))
    except SlurmError:
        return node
    return match[1] if match else node
