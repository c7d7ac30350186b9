"""AdamW on this rank's partition of some weights."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from framework.training.engine.partitions import ZeroPartition
from framework.training.settings import TrainSettings

MOMENTS = ("exp_avg", "exp_avg_sq")
MOMENTUM = 0.9
_EPSILON = 1e-8


class Update(NamedTuple):
    """What an optimiser must know of one step. Under ZeRO, DeepSpeed clips and skips, so the last two are None."""

    earlier_steps: int  # skipped ones count too, since a checkpoint does not tell them apart
    learning_rate: float
    families: frozenset[str]  # that the step trained on
    divisor: Tensor | None = None  # of the gradient, which clips it
    is_skipped: Tensor | None = None  # 1 or 0, on the device, so that the host need not wait for the norm


class Adam:
    """PyTorch's fused AdamW, with moments that exist from the start, so that a checkpoint can be loaded into them."""

    def __init__(self, partition: ZeroPartition, settings: TrainSettings, device: torch.device) -> None:
        self._partition = partition
        self._settings = settings
        self._moments = {moment: partition.zeros(device) for moment in MOMENTS}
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

    def moment(self, number: int, moment: str) -> Tensor:
        """The whole of one moment of one weight. All the data ranks make this call together."""
        return self._partition.gather(self._moments[moment], [number])[0]

    def set_moment(self, number: int, moment: str, whole: Tensor) -> None:
        """Overwrite one moment of one weight."""
        self._partition.view(self._moments[moment], number).copy_(self._partition.own(whole, number))
