"""The ranks of a job, arranged as data × expert × space."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import timedelta

import numpy as np
import torch
from torch import distributed

from framework.placement.process_group import ProcessGroup
from framework.placement.settings import Placement


@dataclass(frozen=True)
class DeviceMesh:
    """This rank's process group along each axis, and its device. The default is one process on the CPU."""

    data: ProcessGroup = field(default_factory=ProcessGroup)
    expert: ProcessGroup = field(default_factory=ProcessGroup)
    space: ProcessGroup = field(default_factory=ProcessGroup)
    model: ProcessGroup = field(default_factory=ProcessGroup)  # expert × space: together they hold one model
    world: ProcessGroup = field(default_factory=ProcessGroup)
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    @classmethod
    def create(cls, placement: Placement, device: torch.device, timeout: timedelta) -> "DeviceMesh":
        """Divide the default process group. The space axis, which talks most, gets neighbouring ranks."""
        traffic: Counter[str] = Counter()
        world = ProcessGroup(distributed.get_world_size(), distributed.get_rank(), distributed.group.WORLD, traffic)
        layout = np.arange(placement.filling(world.size).ranks).reshape(-1, placement.expert, placement.space)

        def along(*axes: int) -> ProcessGroup:
            size = int(np.prod([layout.shape[axis] for axis in axes]))
            groups = np.moveaxis(layout, axes, range(-len(axes), 0)).reshape(-1, size).tolist()
            # A new group does not inherit the time-out.
            torch_group, _ = distributed.new_subgroups_by_enumeration(groups, timeout=timeout)
            rank = next(members.index(world.rank) for members in groups if world.rank in members)
            return ProcessGroup(size, rank, torch_group, traffic)

        return cls(along(0), along(1), along(2), along(1, 2), world, device)

    @property
    def reading_device(self) -> str:
        """Where the reader threads may solve the data. Only on CUDA can they have streams of their own."""
        return str(self.device) if self.device.type == "cuda" else "cpu"

    @property
    def is_main(self) -> bool:
        """Whether this is rank 0, which writes the logs and the files that all ranks share."""
        return self.world.rank == 0
