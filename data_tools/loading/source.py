"""Where the training samples of one family come from."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from data_tools.errors import require_at_least
from data_tools.format.dataset import Dataset
from data_tools.format.statistics import Statistics, lacks_values
from data_tools.seeding import random_for
from data_tools.trajectory import Description, Trajectory

_TURNS_PER_CYCLE = 1000
_MOST_REQUESTS = 16
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class BatchSettings:
    """A step has `groups` groups. A group is one family: `environments` × `samples` windows, over all data ranks."""

    groups: int = 1
    environments: int = 4
    samples: int = 2
    points: int | None = None  # a group of large frames has only the environments that so many points × fields hold

    def __post_init__(self) -> None:
        require_at_least(1, "train.batch.", self, "groups", "environments", "samples")
        if self.points is not None:
            require_at_least(1, "train.batch.", self, "points")

    @property
    def group_size(self) -> int:
        """The windows in one group."""
        return self.environments * self.samples

    def of_family(self, description: Description) -> "BatchSettings":
        """The settings for one family's groups, with as many environments as `points` allows, and at least one."""
        if self.points is None or description.has_own_meshes:
            return self
        points = math.prod(description.domain.shape) * len(description.fields) * self.samples
        return replace(self, environments=min(max(self.points // points, 1), self.environments))


class Window(NamedTuple):
    """The frames `start` to `stop` − 1 of one trajectory: a history, and then the frames to predict."""

    trajectory: int
    environment: int
    start: int
    stop: int


class Turn(NamedTuple):
    """Which of a source's groups some windows are: the first arguments of `Source.windows`."""

    seed: int
    number: int
    batch: BatchSettings


class Source(ABC):
    """One family's description, and its group of samples for each seed and turn.

    What its methods return must depend on their arguments alone. That is why a run resumes exactly, and why every
    placement takes the same step.
    """

    description: Description
    statistics: Statistics  # of the training data
    fingerprint: str  # changes when the samples do, so that a run refuses to go on with other data
    dataset: Dataset | None = None  # the train split, if it is stored
    validation: Dataset | None = None
    weight: float = 1.0  # how often it is drawn, beside the other sources
    fusion: str = "sum"  # the setting of that name for this family
    has_gaps: bool = False  # some values of its fields are missing
    is_remote: bool = False  # reading waits for a network, so a step's windows are asked for all at once

    @abstractmethod
    def longest_rollout(self, history: int) -> int:
        """The most frames that can follow `history` frames in a window."""

    @abstractmethod
    def windows(self, seed: int, turn: int, batch: BatchSettings, history: int, rollout: int) -> list[Window]:
        """The windows of this source's group number `turn`, each of `history` + `rollout` frames."""

    @abstractmethod
    def read(self, window: Window) -> Trajectory:
        """The frames of a window. Each data rank reads only its own."""

    def read_slots(self, turn: Turn, windows: Sequence[Window], slots: Sequence[int], device: str) -> list[Trajectory]:
        """What `read` gives for some of a turn's `windows`. A source that computes them may do so on `device`."""
        chosen = [windows[slot] for slot in slots]
        return read_concurrently(self.read, chosen) if self.is_remote else list(map(self.read, chosen))

    def steps_ahead(self, device: str) -> int:
        """How many steps the readers should keep ready, if `read_slots` takes much longer for some than for others."""
        return 0


def read_concurrently(read: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Call `read` on all the items in threads, so that their waits for a server overlap. The results are in order."""
    with ThreadPoolExecutor(_MOST_REQUESTS) as pool:
        return list(pool.map(read, items))


class ShardSource(Source):
    """The train split of a stored dataset. With `scored_only`, no target is among the frames that evaluation gives."""

    dataset: Dataset

    def __init__(self, dataset: Dataset, weight: float = 1.0, fusion: str = "sum", scored_only: bool = False) -> None:
        self.dataset = dataset
        self.description = dataset.description
        self.statistics = dataset.manifest.statistics
        self.fingerprint = dataset.manifest.fingerprint()
        self.validation = dataset.sibling("val")
        self.weight = weight
        self.fusion = fusion
        self.is_remote = dataset.store.is_remote
        self.has_gaps = lacks_values(self.statistics, sum(entry.frames for entry in dataset.entries))
        self._scored_only = scored_only
        self._fewest_frames = min(entry.frames for entry in dataset.entries)
        members: dict[int, list[int]] = {}
        for index, entry in enumerate(dataset.entries):
            members.setdefault(entry.environment, []).append(index)
        self._environments = sorted(members.items())

    def longest_rollout(self, history: int) -> int:
        """As many frames as the shortest trajectory has after the earliest history."""
        return self._fewest_frames - history - self._earliest_start(history)

    def windows(self, seed: int, turn: int, batch: BatchSettings, history: int, rollout: int) -> list[Window]:
        """Environments take turns, and so do the trajectories within each. A window starts at a random frame."""
        family = self.description.family
        length = history + rollout
        starts = random_for(seed, family, "starts", turn)
        windows = []
        for visit in range(turn * batch.environments, (turn + 1) * batch.environments):
            chosen, earlier_visits = shuffled_item(visit, len(self._environments), seed, family)
            environment, members = self._environments[chosen]
            for position in range(earlier_visits * batch.samples, (earlier_visits + 1) * batch.samples):
                trajectory = members[shuffled_item(position, len(members), seed, family, chosen)[0]]
                latest_start = self.dataset.entries[trajectory].frames - length
                start = int(starts.integers(self._earliest_start(history), latest_start + 1))
                windows.append(Window(trajectory, environment, start, start + length))
        return windows

    def read(self, window: Window) -> Trajectory:
        """The frames of a window, from the shards or from the samples that are still in memory."""
        return self.dataset.read(window.trajectory, window.start, window.stop, remember=True)

    def _earliest_start(self, history: int) -> int:
        return self.description.given_frames - history if self._scored_only else 0


def shuffled_item(position: int, count: int, *keys: int | str) -> tuple[int, int]:
    """(item, epoch) at `position` of an endless sequence in which each epoch is a new shuffle of range(count)."""
    epoch, place = divmod(position, count)
    return int(_permutation(count, *keys, epoch)[place]), epoch


@functools.lru_cache(maxsize=1024)
def _permutation(count: int, *keys: int | str) -> np.ndarray:
    return random_for(*keys).permutation(count)


class WeightedRoundRobin:
    """Turns shared out in proportion to weights, and spread evenly, so that short runs get the right mix too."""

    def __init__(self, weights: Sequence[float]) -> None:
        self._quotas = [max(1, round(_TURNS_PER_CYCLE * weight / sum(weights))) for weight in weights]
        due = [((turn + 0.5) / quota, taker, turn) for taker, quota in enumerate(self._quotas) for turn in range(quota)]
        self._cycle = [(taker, turn) for _, taker, turn in sorted(due)]

    def __getitem__(self, position: int) -> tuple[int, int]:
        """Whose turn it is at `position`, and how many turns they have had before."""
        cycles, place = divmod(position, len(self._cycle))
        taker, turn = self._cycle[place]
        return taker, cycles * self._quotas[taker] + turn
