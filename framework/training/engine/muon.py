"""Muon: a matrix steps along its momentum with all singular values brought near one.

PyTorch's and DeepSpeed's own Muon iterate in 16 bits, which is slow on most CPUs and would make placements disagree.
"""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn

from framework.models.model import Model
from framework.training.engine.adam import MOMENTUM, Update
from framework.training.engine.partitions import ZeroPartition

_NARROWEST = 5  # a matrix with fewer rows or columns is left to Adam
_SIZE = 0.5  # of a step, as a root mean square over the learning rate
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315
_ITERATIONS = 5


def matrices_of(model: Model) -> dict[Tensor, str | None]:
    """The weights that Muon takes, each with the one family that it belongs to, or None."""
    roles = model.weight_roles()
    weights = (module.weight for module in model.modules() if isinstance(module, nn.Linear))
    return {w: roles[w].family for w in weights if w.requires_grad and min(w.shape) >= _NARROWEST}


class Muon:
    """Muon on this rank's partition of some matrices. They are small, so every rank keeps all of their momentum.

    A matrix moves only in steps that train its family: its fading momentum would still make a step of full size.
    """

    def __init__(
        self, partition: ZeroPartition, families: Sequence[str | None], weight_decay: float, device: torch.device
    ) -> None:
        self._partition = partition
        self._families = families
        self._weight_decay = weight_decay
        self._numbers: dict[torch.Size, list[int]] = {}  # matrices of one shape are worked on together
        for number, shape in enumerate(partition.shapes):
            self._numbers.setdefault(shape, []).append(number)
        self._momenta = {shape: torch.zeros(len(some), *shape, device=device) for shape, some in self._numbers.items()}

    def step(self, weights: Sequence[Tensor], gradients: Sequence[Tensor], update: Update) -> None:
        """Update the local weights in place."""
        partition = self._partition
        wholes = partition.gather(gradients, range(len(partition.shapes)))
        moving = []
        directions = []
        for shape, numbers in self._numbers.items():
            stacked = self._directions(self._momenta[shape], torch.stack([wholes[n] for n in numbers]), update)
            for number, direction in zip(numbers, stacked, strict=True):
                if self._families[number] is None or self._families[number] in update.families:
                    moving.append(partition.view(weights, number))
                    directions.append(partition.own(direction, number))
        if not moving:
            return
        if self._weight_decay:
            is_taken = 1.0 if update.is_skipped is None else 1 - update.is_skipped
            torch._foreach_mul_(moving, 1 - update.learning_rate * self._weight_decay * is_taken)
        torch._foreach_add_(moving, directions)

    @staticmethod
    def _directions(momenta: Tensor, gradients: Tensor, update: Update) -> Tensor:
        """Advance the momenta of (matrix, row, column), and return the step of each."""
        now = momenta.lerp(gradients if update.divisor is None else gradients / update.divisor, 1 - MOMENTUM)
        ahead = (1 + MOMENTUM) * now - MOMENTUM * momenta  # Nesterov's
        if update.is_skipped is not None:
            now = momenta.where(update.is_skipped.bool(), now)
            ahead = ahead.masked_fill(update.is_skipped.bool(), 0)
        momenta.copy_(now)
        return -_SIZE * max(momenta.shape[1:]) ** 0.5 * update.learning_rate * _orthogonalised(ahead)

    def state(self, number: int) -> Iterator[tuple[str, Tensor]]:
        """A matrix's moments, as a checkpoint has them: the first is the momentum, and the second is zero."""
        shape = self._partition.shapes[number]
        momentum = self._momenta[shape][self._numbers[shape].index(number)]
        yield from (("exp_avg", momentum), ("exp_avg_sq", torch.zeros_like(momentum)))

    def set_state(self, number: int, state: Mapping[str, Tensor]) -> None:
        """Take back what `state` gave."""
        dict(self.state(number))["exp_avg"].copy_(state["exp_avg"])


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Bring the singular values of (matrix, row, column) near one, by a Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC), x, beta=_LINEAR)
    return x
