"""AdamW on this rank's partition of some weights."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from framework.training.engine.partitions import ZeroPartition
from framework.training.settings import TrainSettings

MOMENTUM = 0.9
_EPSILON = 1e-8


class Update(NamedTuple):
    """What an optimiser must know of one step. Under ZeRO, DeepSpeed clips and skips, so the last two are None."""

    # In a CUDA graph, the first two are tensors on the device.
    earlier_steps: int | Tensor  # skipped ones count too, since a checkpoint does not tell them apart
    learning_rate: float | Tensor
    families: frozenset[str]  # that the step trained on
    divisor: Tensor | None = None  # of the gradient, which clips it
    is_skipped: Tensor | None = None  # 1 or 0, on the device, so that the host need not wait for the norm


class Adam:
    """PyTorch's fused AdamW, with moments that exist from the start, so that a checkpoint can be loaded into them."""

    def __init__(self, partition: ZeroPartition, settings: TrainSettings, device: torch.device) -> None:
        self._partition = partition
        self._settings = settings
        self._moments = {moment: partition.zeros(device) for moment in ("exp_avg", "exp_avg_sq")}
        self._counts = torch.zeros(len(self._moments["exp_avg"]), device=device)
        self._count_of_each = list(self._counts)

    def step(self, weights: Sequence[Tensor], gradients: Sequence[Tensor], update: Update) -> None:
        """Update the local weights in place."""
        self._counts.fill_(update.earlier_steps)
        adamw(
            list(weights),
            list(gradients),
            self._moments["exp_avg"],
            self._moments["exp_avg_sq"],
            [],
            self._count_of_each,
            fused=True,
            grad_scale=update.divisor,
            found_inf=update.is_skipped,
            amsgrad=False,
            beta1=MOMENTUM,
            beta2=self._settings.beta2,
            lr=update.learning_rate,
            weight_decay=self._settings.weight_decay,
            eps=_EPSILON,
            maximize=False,
        )

    def state(self, number: int) -> Iterator[tuple[str, Tensor]]:
        """The whole moments of one weight, by name. All the data ranks read this together."""
        return ((name, self._partition.gather(local, [number])[0]) for name, local in self._moments.items())

    def set_state(self, number: int, state: Mapping[str, Tensor]) -> None:
        """Take back what `state` gave."""
        for name, local in self._moments.items():
            self._partition.view(local, number).copy_(self._partition.own(state[name], number))
