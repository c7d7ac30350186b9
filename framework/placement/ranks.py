"""This rank's place in data × expert × space."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import timedelta

import numpy as np
import torch
from torch import distributed

from framework.placement.settings import Placement
from framework.placement.team import Team


@dataclass(frozen=True)
class Ranks:
    """The default is one process on the CPU."""

    data: Team = field(default_factory=Team)
    expert: Team = field(default_factory=Team)
    space: Team = field(default_factory=Team)
    model: Team = field(default_factory=Team)  # expert × space: together they hold one copy of the model
    world: Team = field(default_factory=Team)
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    @classmethod
    def arrange(cls, placement: Placement, device: torch.device, timeout: timedelta) -> "Ranks":
        """Divide the default process group. Space, which talks most, gets neighbouring ranks."""
        rank, count = distributed.get_rank(), distributed.get_world_size()
        placement = placement.filling(count)
        layout = np.arange(count).reshape(-1, placement.expert, placement.space)
        traffic: Counter[str] = Counter()

        def team(*axes: int) -> Team:
            size = int(np.prod([layout.shape[axis] for axis in axes]))
            teams = np.moveaxis(layout, axes, range(-len(axes), 0)).reshape(-1, size).tolist()
            # A new group does not inherit the time-out.
            group, _ = distributed.new_subgroups_by_enumeration(teams, timeout=timeout)
            return Team(size, next(members for members in teams if rank in members).index(rank), group, traffic)

        return cls(team(0), team(1), team(2), team(1, 2), Team(count, rank, distributed.group.WORLD, traffic), device)

    @property
    def leads(self) -> bool:
        return self.world.index == 0
