"""A dataset's windows of frames, for the user's own training loop."""

import itertools
import operator
from bisect import bisect_right

import torch
from torch import Tensor

from data_tools.errors import OpmixError
from data_tools.format.dataset import open_dataset
from data_tools.loading.batches import Batch
from data_tools.stores.locations import Location


class Windows(torch.utils.data.Dataset[dict[str, Tensor]]):
    """Every window of a split, as a map-style torch Dataset. It works with DataLoader's workers and any sampler.

    An item is a dict of tensors in physical units, which a DataLoader stacks into the arguments of `rollout`:

    - "history", (given, field, *space), and "target", (steps, field, *space);
    - "params", (parameter,), in the order of `description.parameters`;
    - "static", (field, *space), and "forcing", (given + steps, field, *space), if the family has them;
    - "time", that of the last given frame, in float64; and "trajectory" and "environment", two integers.

    Args:
        path: The dataset's folder or address.
        split: One of "train", "val", "id" and "ood".
        given: The frames of a history. By default, the dataset's `given_frames`.
        steps: The frames of a target.
        stride: The frames from the start of one window to that of the next.
        cache: A folder in which to keep the shards of a remote dataset.

    Attributes:
        description: The family's name, domain, channel names and time step.
    """

    def __init__(
        self,
        path: Location,
        split: str = "train",
        given: int | None = None,
        steps: int = 1,
        *,
        stride: int = 1,
        cache: Location | None = None,
    ) -> None:
        self._dataset = open_dataset(path, split, cache=cache)
        self.description = self._dataset.description
        self._given = self.description.given_frames if given is None else given
        if self._given < 0 or steps < 1 or stride < 1:
            raise OpmixError(f"given={self._given} must be 0 or more, and steps={steps} and stride={stride} 1 or more.")
        self._length = self._given + steps
        self._stride = stride
        frames = [entry.frames for entry in self._dataset.entries]
        counts = (len(range(0, count - self._length + 1, stride)) for count in frames)
        self._firsts = list(itertools.accumulate(counts, initial=0))  # the number of each trajectory's first window
        if not len(self):
            needed = f"given={self._given} and steps={steps} need {self._length} frames"
            raise OpmixError(f"{needed}, and the longest trajectory of {split} has {max(frames)}.")

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        number = range(len(self))[operator.index(index)]
        trajectory = bisect_right(self._firsts, number) - 1
        start = (number - self._firsts[trajectory]) * self._stride
        window = self._dataset.read(trajectory, start, start + self._length, remember=True)
        batch = Batch.of([window], self.description)
        arrays = {
            "history": batch.fields[0, : self._given],
            "target": batch.fields[0, self._given :],
            "params": batch.params[0],
        }
        arrays |= {name: getattr(batch, name)[0] for name in ("static", "forcing") if getattr(self.description, name)}
        time = 0.0 if window.times is None else float(window.times[max(self._given - 1, 0)])
        item = {name: torch.from_numpy(values) for name, values in arrays.items()}
        item |= {"time": torch.tensor(time, dtype=torch.float64), "trajectory": torch.tensor(trajectory)}
        return item | {"environment": torch.tensor(window.environment)}
