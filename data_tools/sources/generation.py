"""Solve a family's equation: into a dataset, or as training needs each sample."""

import dataclasses
import functools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from data_tools.errors import OpmixError, differences, require_at_least
from data_tools.files import as_json, parse_json
from data_tools.format.building import Build, PlannedShard, Receipt
from data_tools.format.dataset import Dataset
from data_tools.format.destination import PROGRESS, Destination
from data_tools.format.manifest import SPLITS, Manifest
from data_tools.format.samples import Sample, samples_of
from data_tools.format.shards import shard_name
from data_tools.loading.source import BatchSettings, ShardSource, Turn, Window
from data_tools.memory import require_memory
from data_tools.outputs import Writer
from data_tools.seeding import random_for
from data_tools.sources.solving_ahead import STEPS_AHEAD, KeptBlocks, draws_at_once, own_stream, solving_device
from data_tools.stores.locations import Location, store_at
from data_tools.symmetries import symmetries_of
from data_tools.trajectory import Trajectory

if TYPE_CHECKING:
    from data_tools.solvers.family import Family

_SOURCE = f"{PROGRESS}/source.json"
_WRITER = Writer("opmix generate", option="--overwrite to `opmix generate`")  # a launch shares its data with others
_POINTS_PER_CPU_BATCH = 2**15  # stays in cache
_DIVERGED = 1e8  # a field this large has blown up
_BYTES_FOR_A_VALUE = 24  # of a trajectory, with the copies for solving, storing and statistics
_KEYS = 2**62
_KEPT_SOLUTIONS = 128  # of a family whose trajectories serve several turns
Keys = tuple[int, int]  # of a trajectory and its environment
Solved = tuple[dict[str, float], dict[str, Any]]  # a trajectory's parameters and arrays


@dataclass(frozen=True)
class SplitSize:
    """How many trajectories to generate for one split."""

    environments: int = 16
    trajectories: int = 8  # in each environment
    ood: bool = False  # draw this split's parameters as the ood split's are


@dataclass(frozen=True)
class GenerationSettings:
    """The seed and the sizes of a generated dataset: `data.generation` in a recipe."""

    seed: int = 0
    train: SplitSize = field(default_factory=lambda: SplitSize(16, 64))
    val: SplitSize = field(default_factory=SplitSize)
    id: SplitSize = field(default_factory=SplitSize)
    ood: SplitSize = field(default_factory=SplitSize)
    trajectories_per_shard: int = 64

    def __post_init__(self) -> None:
        require_at_least(0, "data.generation.", self, "seed")
        require_at_least(1, "data.generation.", self, "trajectories_per_shard")
        for split in SPLITS:
            require_at_least(1, f"data.generation.{split}.", getattr(self, split), "environments", "trajectories")


def _batches(numbers: range, size: int) -> list[range]:
    return [numbers[first : first + size] for first in range(0, len(numbers), size)]


class Generation(Build):
    """The work of solving one family's equation into a dataset at `location`, with all its splits or `only` some."""

    def __init__(
        self, family: "Family", settings: GenerationSettings, location: Location, only: Sequence[str] = SPLITS
    ) -> None:
        super().__init__(Destination(store_at(location), _WRITER, in_place=True))
        self.family = family
        self.settings = settings
        self.description = family.description()
        self.name = self.description.family
        symmetries_of(self.description)  # refuses any that is malformed
        solver = {"name": type(family).__name__, "revision": family.revision, **dataclasses.asdict(family)}
        self._source: dict[str, Any] = as_json({"solver": solver, "generation": dataclasses.asdict(settings)})
        self.splits = tuple(split for split in only if split != "ood" or family.ranges)

    def plan(self) -> list[PlannedShard]:
        """All the dataset's shards, whether they are written yet or not."""
        shards = []
        for split in self.splits:
            size = getattr(self.settings, split)
            every = range(size.environments * size.trajectories)
            parts = _batches(
                every[: self.family.most_in_train] if split == "train" else every, self.settings.trajectories_per_shard
            )
            numbered = enumerate(parts, self.place.first_shard(split))
            shards += [PlannedShard(shard_name(split, index), split, numbers) for index, numbers in numbered]
        return shards

    def is_complete(self) -> bool:
        """Whether the dataset is finished. A folder of other files, or of a dataset with other settings, is refused."""
        if self.place.writer.overwrite:
            return self.place.is_published
        # In this order, the answer holds even while another job starts or finishes the dataset.
        has_other_files = any(not name.startswith(".") for name in self.store.names())
        if started := self.store.read_file(_SOURCE):
            self._require_same(parse_json(started, f"{self.store}/{_SOURCE}"))
            has_other_files = False
        if self.store.has_manifest:
            manifest = Manifest.read(self.store)
            self._require_same(manifest.source)
            for shard in manifest.shards:
                self.store.check(shard)
            return True
        if has_other_files:
            remedy = f"Choose another folder, or give {_WRITER.option} to write among them."
            raise OpmixError(f"{self.store} holds other files, and is no dataset. {remedy}")
        return False

    def begin(self) -> None:
        """Record the settings, so that a later job with other settings is refused."""
        super().begin()
        if not self.place.writer.overwrite:
            self.store.write_json(_SOURCE, self._source)

    def overwrite(self) -> None:
        """If the place holds anything else, write the dataset whole, and then let it replace any that is there."""
        try:
            if not self.is_complete():
                self.begin()
        except OpmixError:
            self.place = Destination(self.store, dataclasses.replace(_WRITER, overwrite=True))

    @property
    def tag(self) -> str | None:
        """The settings, where `begin` has not recorded them."""
        return json.dumps(self._source) if self.place.writer.overwrite else None

    def run(self, device: str = "cpu", task: int = 0, tasks: int = 1) -> Iterator[PlannedShard]:
        """Solve task `task`'s share of the missing shards. What cannot fit is refused before any folder is made."""
        if not self.is_complete():
            self.require_memory()
        yield from super().run(device, task, tasks)

    def require_memory(self) -> None:
        """Refuse a resolution at which even one trajectory cannot fit in this machine's memory."""
        domain = self.description.domain
        values = math.prod(domain.shape) * len(self.description.fields) * (self.description.given_frames + 1)
        require_memory(_BYTES_FOR_A_VALUE * values, f"Solving {self.name} on a {domain}", "Lower the resolution.")

    def _require_same(self, source: dict[str, Any]) -> None:
        if "solver" in source:  # a setting that is newer than the dataset had its default then
            settings = (one for one in dataclasses.fields(self.family) if one.default is not dataclasses.MISSING)
            source = source | {"solver": as_json({one.name: one.default for one in settings}) | source["solver"]}
        if changes := differences(source, self._source):
            remedy = f"Choose another data folder, delete this one, or give {_WRITER.option}."
            raise OpmixError(f"{self.store} holds a dataset made with other settings ({'; '.join(changes)}). {remedy}")

    def samples(self, shard: PlannedShard, device: str) -> Iterator[Sample]:
        """Solve the trajectories of one shard."""
        points = math.prod(self.description.domain.shape)
        size = max(_POINTS_PER_CPU_BATCH // points, 1) if device == "cpu" else len(shard.trajectories)
        for numbers in _batches(shard.trajectories, 1 if self.description.has_own_meshes else size):
            yield from self._solve(shard.split, numbers, device)

    def _solve(self, split: str, numbers: range, device: str) -> Iterator[Sample]:
        """Solve the trajectories with these numbers as one batch, and yield their samples."""
        from data_tools.solvers.family import Environment

        size = getattr(self.settings, split)
        params = []
        draws = []
        for number in numbers:
            index, member = divmod(number, size.trajectories)
            environment = Environment(index, size.environments, size.ood or split == "ood")
            shared = random_for(self.settings.seed, self.name, split, index)
            individual = random_for(self.settings.seed, self.name, split, index, member)
            params.append(self.family.parameters(environment, shared, individual))
            draws.append(self.family.draw(params[-1], individual))
        for row, (number, arrays) in enumerate(zip(numbers, solve(self.family, params, draws, device), strict=True)):
            largest = np.nanmax if self.family.has_gaps else np.max
            if not largest(np.abs(arrays["fields"])) < _DIVERGED:
                found = f"The {self.name} solver diverged on {split} trajectory {number}, with {params[row]}."
                raise OpmixError(f"{found} Its shard was not written. Raise the resolution.")
            told = {name: value for name, value in params[row].items() if name not in self.family.untold}
            trajectory = Trajectory(params=told, environment=number // size.trajectories, **arrays)
            yield from samples_of(trajectory, self.description, split, number, allow_missing=self.family.has_gaps)

    def publish(self, receipts: Sequence[Receipt]) -> None:
        """Write the manifest."""
        empty = Manifest(self.description, {}, (), self._source)
        self.place.publish(empty.extended([receipt[:2] for receipt in receipts]))


def solve(
    family: "Family", params: Sequence[Mapping[str, float]], draws: Sequence[np.ndarray], device: str = "cpu"
) -> list[dict[str, Any]]:
    """Solve some draws as one batch, and return the arrays of each trajectory by name."""
    import torch

    columns = {key: torch.tensor([p[key] for p in params], dtype=torch.float64, device=device) for key in params[0]}
    with torch.no_grad():
        solution = family.solve(torch.from_numpy(np.stack(draws)).to(device, torch.float64), columns)
    parts = {name: part for name, part in solution._asdict().items() if isinstance(part, torch.Tensor)}
    mesh = {"mesh": solution.mesh} if solution.mesh else {}
    return [{name: part[row].cpu().numpy() for name, part in parts.items()} | mesh for row in range(len(draws))]


class SolvedSource(ShardSource):
    """New trajectories of `family` without end. The stored `dataset` gives the statistics and the val split.

    Each trajectory gives a window to `uses` turns that follow each other.
    """

    def __init__(
        self,
        family: "Family",
        dataset: Dataset,
        weight: float = 1.0,
        fusion: str = "sum",
        scored_only: bool = False,
        uses: int = 1,
    ) -> None:
        super().__init__(dataset, weight, fusion, scored_only)
        self.family = family
        self._solved = functools.lru_cache(_KEPT_SOLUTIONS if uses > 1 else 0)(lambda keys: self._solve([keys])[0])
        self._blocks: KeptBlocks[dict[Keys, Solved]] = KeptBlocks()
        self._uses = uses

    def windows(self, seed: int, turn: int, batch: BatchSettings, history: int, rollout: int) -> list[Window]:
        """Windows whose numbers of trajectory and environment are random keys, from which `read` solves them."""
        draw, use = divmod(turn, self._uses)
        keys, random = self._draw(seed, draw, batch)
        length = history + rollout
        limits = self._earliest_start(history), self._fewest_frames - length + 1
        starts = random.integers(*limits, (use + 1, batch.group_size))[use]
        return [Window(*pair, start, start + length) for pair, start in zip(keys, starts.tolist(), strict=True)]

    def read(self, window: Window) -> Trajectory:
        """Cut a window from its trajectory, which is solved alone and on the CPU."""
        return _cut(window, *self._solved((window.trajectory, window.environment)))

    def read_slots(self, turn: Turn, windows: Sequence[Window], slots: Sequence[int], device: str) -> list[Trajectory]:
        """Solve these slots as one batch, if the family allows that; on a GPU, with those of the turns around them.

        The draws are cut into blocks from the run's start, so a resumed run solves the same batches.
        """
        if not self.family.trains_in_batches:
            return super().read_slots(turn, windows, slots, device)
        device = solving_device(self.description, device)
        count = draws_at_once(self.description, len(slots), device)
        first = turn.number // self._uses // count * count

        def solve_block() -> dict[Keys, Solved]:
            draws = (self._draw(turn.seed, draw, turn.batch)[0] for draw in range(first, first + count))
            keys = [drawn[slot] for drawn in draws for slot in slots]
            with own_stream(device):
                return dict(zip(keys, self._solve(keys, device), strict=True))

        block = self._blocks.get((turn.seed, first, turn.batch, tuple(slots), device), solve_block)
        return [_cut(windows[slot], *block[windows[slot].trajectory, windows[slot].environment]) for slot in slots]

    def steps_ahead(self, device: str) -> int:
        """Enough to train on while a GPU solves the next block."""
        is_in_blocks = self.family.trains_in_batches and solving_device(self.description, device) != "cpu"
        return STEPS_AHEAD if is_in_blocks else 0

    def _draw(self, seed: int, draw: int, batch: BatchSettings) -> tuple[list[Keys], np.random.Generator]:
        """The keys of each slot in one draw of trajectories, and the generator for their windows' starts."""
        random = random_for(seed, self.description.family, "solved", draw)
        environments = random.integers(_KEYS, size=batch.environments).repeat(batch.samples).tolist()
        trajectories = random.integers(_KEYS, size=batch.group_size).tolist()
        return list(zip(trajectories, environments, strict=True)), random

    def _solve(self, keys: Sequence[Keys], device: str = "cpu") -> list[Solved]:
        """Solve some trajectories as one batch. Their parameters are drawn as those of the train split are."""
        from data_tools.solvers.family import Environment

        count = len(self._environments)
        params = []
        draws = []
        for trajectory_key, environment_key in keys:
            environment = Environment(environment_key % count, count, ood=False)
            own = random_for("trajectory", trajectory_key)
            params.append(self.family.parameters(environment, random_for("environment", environment_key), own))
            draws.append(self.family.draw(params[-1], own))
        return list(zip(params, solve(self.family, params, draws, device), strict=True))


def _cut(window: Window, params: dict[str, float], arrays: dict[str, Any]) -> Trajectory:
    frames = slice(window.start, window.stop)
    cut: dict[str, Any] = {
        name: (values if name == "static" else values[frames]).astype(np.float32)
        for name, values in arrays.items()
        if name != "mesh"
    }
    return Trajectory(params=params, environment=window.environment, mesh=arrays.get("mesh"), **cut)
