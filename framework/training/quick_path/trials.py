"""Try ways to run a step on a run's own model and data. No weight changes, and all ranks call the same methods."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from framework.models.model import Model
from framework.placement.device_mesh import DeviceMesh
from framework.replay.graphs import USES_BEFORE_REPLAY, Graphs
from framework.training.counting import CostCounter
from framework.training.engine.passes import IntoSums
from framework.training.losses import Objective
from framework.training.quick_path.agreement import LOSS, Outcome, awakened, disagreement, rounded
from framework.training.recomputing import fits, room_for_activations
from framework.training.settings import TrainSettings
from framework.training.step import LocalBatch, differentiate, may_capture
from framework.training.step_path import StepPath

ReadGroup = Callable[[str, int, int], LocalBatch]  # this rank's part of a family's group, by its turn and its rollout
_TIMED_RUNS = 2


class Timing(NamedTuple):
    """How a path did on one family."""

    seconds: float  # of a group, on the slowest rank
    outcome: Outcome


class Trials:
    """Runs groups of a model that DeepSpeed has not yet taken. Each has the longest rollout of the run."""

    def __init__(
        self, model: Model, ranks: DeviceMesh, settings: TrainSettings, objective: Objective, read: ReadGroup
    ) -> None:
        self._model = model
        self._ranks = ranks
        self._settings = settings
        self._objective = objective
        self._read = read
        self._backend = torch.get_device_module(ranks.device)
        self._awake = awakened(model)
        self._peaks: dict[tuple[str, bool, int], int] = {}
        self._groups: dict[tuple[str, int], LocalBatch] = {}
        weights = sum(weight.nbytes for weight in model.parameters())
        free, _ = self._backend.mem_get_info()
        self._room = min(self._gather(room_for_activations(free + weights, weights)))

    def group(self, family: str, turn: int = 0) -> LocalBatch:
        """A group of a family. Those of the newest family are kept."""
        if (family, turn) not in self._groups:
            self._groups = {key: group for key, group in self._groups.items() if key[0] == family}
            self._groups[family, turn] = self._read(family, turn, self._settings.rollout)
        return self._groups[family, turn]

    def may_capture(self, family: str) -> bool:
        """Whether a family's groups may go through a graph."""
        return may_capture(self.group(family).group.source, self._model, self._ranks)

    def fitted(self, kernels: bool, graphs: bool, families: list[str]) -> StepPath:
        """The path for some families, which recomputes those that the settings or the memory ask for."""
        recomputed = self._settings.recompute
        if recomputed is not None:
            return StepPath(kernels, graphs, tuple(families) if recomputed else ())
        return StepPath(kernels, graphs, tuple(one for one in families if not self._fits(one, kernels, graphs)))

    def _fits(self, family: str, kernels: bool, graphs: bool) -> bool:
        """Whether all of a rollout's activations can be kept, as judged from its first frame or two."""
        frames = self.group(family).group.rollout
        if frames == 1:
            return True
        one = self._peak(family, kernels, 1)
        if fits(frames * one, self._room, graphs):
            return True
        if not fits(2 * one, self._room, graphs=False):
            return False
        return fits(one + (frames - 1) * (self._peak(family, kernels, 2) - one), self._room, graphs)

    def _peak(self, family: str, kernels: bool, frames: int) -> int:
        """The most bytes that a short rollout and its backward pass hold at once."""
        if (key := (family, kernels, frames)) not in self._peaks:
            passes, local = self._passes(StepPath(kernels), self._awake), self._read(family, 0, frames)
            with StepPath(kernels).taken(), CostCounter(self._ranks.device.type) as counter:
                differentiate(passes, local, self._objective, 1.0)
            self._peaks[key] = max(self._gather(counter.peak))
        return self._peaks[key]

    def outcome(self, path: StepPath, family: str, stand_ins: Mapping[str, Tensor] | None = None) -> Outcome:
        """The loss and the gradients of a family's first group, with no graph."""
        with path.taken():
            return self._run(self._passes(path, stand_ins or self._awake), self.group(family))

    def new_graphs(self) -> Graphs:
        """Graphs for one trial."""
        return Graphs(self._ranks.device, self._gather, is_quiet=True)

    def timing(self, path: StepPath, family: str, graphs: Graphs | None) -> Timing:
        """Time a family's first group. Any graph is captured on the second, so that it must follow new data."""
        passes = self._passes(path, self._awake, graphs)
        seconds = []
        with path.taken():
            for use in range(USES_BEFORE_REPLAY if graphs else 1):
                self._run(passes, self.group(family, turn=1 if graphs and use < 2 else 0))
            for _ in range(_TIMED_RUNS):
                start, end = (self._backend.Event(enable_timing=True) for _ in range(2))
                self._backend.synchronize()
                start.record()
                outcome = self._run(passes, self.group(family))
                end.record()
                end.synchronize()
                seconds.append(start.elapsed_time(end) / 1000)
        return Timing(max(self._gather(min(seconds))), outcome)

    def fault(self, found: Outcome, expected: Outcome, family: str) -> str | None:
        """How an outcome differs, on any rank, from the plain path's `expected` one by more than rounding."""
        if not self.first_of_any_rank(disagreement(found, expected)):
            return None
        moved = rounded(self._model, self._awake, self._settings.precision)
        after_rounding = self.outcome(self.fitted(False, False, [family]), family, moved)
        return self.first_of_any_rank(disagreement(found, expected, after_rounding))

    def first_of_any_rank(self, text: str | None) -> str | None:
        """The first rank's text, among those that have one."""
        return next(filter(None, self._gather(text)), None)

    def _gather(self, value: object) -> list:
        return self._ranks.world.all_gather_object(value)

    def _passes(self, path: StepPath, stand_ins: Mapping[str, Tensor], graphs: Graphs | None = None) -> IntoSums:
        return IntoSums(self._model, self._ranks, self._settings, path.recomputed, graphs, stand_ins)

    def _run(self, passes: IntoSums, local: LocalBatch) -> Outcome:
        passes.begin_step()
        return passes.sums | {LOSS: differentiate(passes, local, self._objective, 1.0)[0]}
