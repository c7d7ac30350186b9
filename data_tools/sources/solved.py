"""Training samples that are solved when they are needed, so that no two are alike."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from data_tools.format.dataset import Dataset
from data_tools.loading.source import BatchSettings, ShardSource, Window
from data_tools.seeding import random_for
from data_tools.trajectory import Trajectory

if TYPE_CHECKING:
    from data_tools.solvers.family import Family

_KEYS = 2**62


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
    """A new trajectory of `family` for each window. The stored `dataset` gives the statistics and the val split."""

    def __init__(
        self, family: "Family", dataset: Dataset, weight: float = 1.0, fusion: str = "sum", scored_only: bool = False
    ) -> None:
        super().__init__(dataset, weight, fusion, scored_only)
        self._family = family

    def windows(self, seed: int, turn: int, batch: BatchSettings, history: int, rollout: int) -> list[Window]:
        """Windows whose numbers of trajectory and environment are random keys, from which `read` solves them."""
        random = random_for(seed, self.description.family, "solved", turn)
        environments = random.integers(_KEYS, size=batch.environments).repeat(batch.samples).tolist()
        trajectories = random.integers(_KEYS, size=batch.group_size).tolist()
        length = history + rollout
        starts = random.integers(self._earliest_start(history), self._fewest_frames - length + 1, batch.group_size)
        drawn = zip(trajectories, environments, starts.tolist(), strict=True)
        return [Window(trajectory, environment, start, start + length) for trajectory, environment, start in drawn]

    def read(self, window: Window) -> Trajectory:
        """Solve a window's trajectory, with parameters drawn as those of the train split are."""
        from data_tools.solvers.family import Environment

        count = len(self._environments)
        environment = Environment(window.environment % count, count, ood=False)
        own = random_for("trajectory", window.trajectory)
        params = self._family.parameters(environment, random_for("environment", window.environment), own)
        (arrays,) = solve(self._family, [params], [self._family.draw(params, own)])
        mesh = arrays.pop("mesh", None)
        frames = slice(window.start, window.stop)
        cut: dict[str, Any] = {
            name: (values if name == "static" else values[frames]).astype(np.float32) for name, values in arrays.items()
        }
        return Trajectory(params=params, environment=window.environment, mesh=mesh, **cut)
