"""Mix sources into training steps. What a step holds depends only on the seed and the step."""

import itertools
import statistics
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from data_tools.geometry.mesh import Mesh
from data_tools.loading.batches import Batch
from data_tools.loading.smooth_noise import smooth_noise
from data_tools.loading.source import BatchSettings, Source, Turn, WeightedRoundRobin, Window
from data_tools.seeding import random_for
from data_tools.symmetries import Symmetry, symmetries_of
from data_tools.trajectory import Trajectory

Result = TypeVar("Result")


@dataclass(frozen=True)
class BatchGroup:
    """The windows of one family in one step. A *slot* is a place among them; each data rank reads some slots."""

    source: Source
    windows: Sequence[Window]
    history: int  # the frames at the start of each window that the model is given
    symmetries: Sequence[Symmetry]
    turn: Turn
    number: int  # among all the groups of the run

    @property
    def family(self) -> str:
        """The name of the source's family."""
        return self.source.description.family

    @property
    def rollout(self) -> int:
        """The frames of each window that are to be predicted."""
        return self.windows[0].stop - self.windows[0].start - self.history

    def read(self, slots: Sequence[int], device: str = "cpu") -> Batch:
        """The windows in `slots`, each moved at random by the symmetries. The source may compute on `device`."""
        windows = self.source.read_slots(self.turn, self.windows, slots, device)
        return Batch.of(list(map(self._moved, windows, slots)), self.source.description)

    def _moved(self, frames: Trajectory, slot: int) -> Trajectory:
        if self.symmetries:
            random = random_for(self.turn.seed, "symmetries", self.number, slot)
            for symmetry in self.symmetries:
                frames = symmetry.apply(frames, symmetry.random_steps(random))
        return frames

    def mesh(self, slot: int) -> Mesh | None:
        """The mesh of one window, if the family has one for each trajectory."""
        return self.source.read(self.windows[slot]).mesh if self.source.description.has_own_meshes else None

    def noise(self, slots: Sequence[int], std: float = 1.0) -> np.ndarray:
        """Normal noise for each window's history, (slot, time, field, *space): the same whichever rank reads it."""
        description = self.source.description
        shape = (self.history, len(description.fields), *(self.mesh(slots[0]) or description.domain).shape)
        if not std:
            return np.zeros((len(slots), *shape), np.float32)
        generators = (random_for(self.turn.seed, "noise", self.number, slot) for slot in slots)
        return std * np.stack([generator.standard_normal(shape, np.float32) for generator in generators])

    def smooth_noise(self, slots: Sequence[int], share: float) -> np.ndarray:
        """Smooth noise in the form of `noise`, of about a `share` of each field's typical change in a frame."""
        description, moments = self.source.description, self.source.statistics
        domain = self.mesh(slots[0]) or description.domain
        spreads = np.array(moments["fields"].std)
        changes = abs(moments["increments"].typical()) / np.where(spreads > 0, spreads, 1)
        generators = (random_for(self.turn.seed, "smooth noise", self.number, slot) for slot in slots)
        drawn = np.stack([smooth_noise(random, self.history, len(spreads), domain) for random in generators])
        return drawn * (share * changes).astype(np.float32).reshape(-1, *[1] * len(domain.shape))


class Sampler:
    """Gives each step's groups to the sources in turn, in proportion to their weights.

    `histories` holds the frames that the model reads, by family. With `augment`, the families' symmetries apply.
    """

    def __init__(
        self, sources: Sequence[Source], histories: Mapping[str, int], batch: BatchSettings, seed: int, augment: bool
    ) -> None:
        self._sources = sources
        self._histories = [histories[source.description.family] for source in sources]
        self._symmetries = [symmetries_of(source.description) if augment else [] for source in sources]
        self._turns = WeightedRoundRobin([source.weight for source in sources])
        self._batch = batch
        self._seed = seed

    def groups(self, step: int, rollout: int) -> list[BatchGroup]:
        """The groups of a step (counted from 0), with up to `rollout` target frames in each window."""
        numbers = range(step * self._batch.groups, (step + 1) * self._batch.groups)
        return [self._group(*self._turns[number], rollout, number) for number in numbers]

    def group_of(self, family: str, turn: int, rollout: int) -> BatchGroup:
        """A group with the windows of one of a family's turns."""
        chosen = [source.description.family for source in self._sources].index(family)
        return self._group(chosen, turn, rollout, number=turn)

    def _group(self, chosen: int, turn: int, rollout: int, number: int) -> BatchGroup:
        source = self._sources[chosen]
        history = self._histories[chosen]
        targets = min(rollout, source.longest_rollout(history))
        own = Turn(self._seed, turn, self._batch.of_family(source.description))
        return BatchGroup(
            source, source.windows(*own, history, targets), history, self._symmetries[chosen], own, number
        )

    def mean_rollout(self, rollout: int) -> float:
        """The target frames in a window, on average over the sources, when up to `rollout` are asked for."""
        pairs = zip(self._sources, self._histories, strict=True)
        frames = [min(rollout, source.longest_rollout(history)) for source, history in pairs]
        return statistics.fmean(frames, [source.weight for source in self._sources])


def read_ahead(
    read: Callable[[int], Result], steps: Iterable[int], readers: int, depth: int = 0
) -> Generator[Result, None, None]:
    """Yield what `read` gives for each step in turn, while `readers` threads work on the steps that follow.

    They keep up to `depth` steps ready, and at least one each.
    Reading a file, checksums, decompression and copying all release the GIL.
    """
    pool = ThreadPoolExecutor(readers)
    submitted = (pool.submit(read, step) for step in steps)
    try:
        upcoming = deque(itertools.islice(submitted, max(depth, readers)))
        while upcoming:
            result = upcoming.popleft().result()
            upcoming.extend(itertools.islice(submitted, 1))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)
