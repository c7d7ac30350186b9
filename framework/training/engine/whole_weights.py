"""Any torch optimiser, and low-rank updates. Both need whole weights, so every data rank takes the whole step."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from data_tools.errors import OpmixError
from data_tools.registry import users_callable
from data_tools.seeding import random_for
from framework.training.engine.adam import MOMENTUM, Update
from framework.training.engine.partitions import ZeroPartition
from framework.training.settings import TrainSettings

_SETTING = "train.optimiser"


class LowRank(NamedTuple):
    """A weight (…, rows, columns) changes by a product of (…, rows, rank) and (…, rank, columns)."""

    name: str  # of the weight, from which the second factor is drawn
    rank: int


def torch_optimiser(weights: Sequence[Tensor], settings: TrainSettings) -> torch.optim.Optimizer:
    """The user's optimiser on some weights, or else AdamW."""
    if not isinstance(settings.optimiser, dict):
        betas = (MOMENTUM, settings.beta2)
        return torch.optim.AdamW(weights, settings.learning_rate, betas, weight_decay=settings.weight_decay)
    if "lr" in settings.optimiser:
        raise OpmixError(f"{_SETTING}.lr would be overridden by the schedule. Give train.learning_rate.")
    decay = {"weight_decay": settings.weight_decay} if settings.weight_decay else {}
    optimiser = users_callable(_SETTING, {"lr": settings.learning_rate} | decay | settings.optimiser, weights)
    optimiser = optimiser(weights) if callable(optimiser) else optimiser  # a function that makes one
    if not isinstance(optimiser, torch.optim.Optimizer):
        raise OpmixError(f"{_SETTING}._target_={settings.optimiser['_target_']} makes no torch.optim.Optimizer.")
    return optimiser


def require_working_optimiser(settings: TrainSettings) -> None:
    """Try one step of the optimiser, and refuse one that needs a closure or whose state cannot be stored."""
    weights = [torch.ones(shape, requires_grad=True) for shape in ((2,), (2, 2), (2, 2, 2))]
    for weight in weights:
        weight.grad = torch.ones_like(weight)
    optimiser = torch_optimiser(weights, settings)
    try:
        optimiser.step()
    except (TypeError, RuntimeError) as error:
        raise OpmixError(f"{_SETTING} cannot step from the gradients alone: {error}.") from None
    for key, value in optimiser.state[weights[0]].items():
        if not isinstance(value, Tensor | int | float):
            raise OpmixError(f"{_SETTING} keeps {key} as a {type(value).__name__}. Only tensors and numbers are saved.")


class WholeWeights:
    """A torch optimiser on whole copies of some weights, or on the factors of those that change by a `LowRank`."""

    def __init__(
        self,
        partition: ZeroPartition,
        low_ranks: Sequence[LowRank | None],
        settings: TrainSettings,
        device: torch.device,
    ) -> None:
        self._partition = partition
        pairs = zip(partition.shapes, low_ranks, strict=True)
        self._learning = [[part.to(device).requires_grad_() for part in _parts(*pair)] for pair in pairs]
        self._optimiser = torch_optimiser([part for parts in self._learning for part in parts], settings)

    def step(self, weights: Sequence[Tensor], gradients: Sequence[Tensor], update: Update) -> None:
        """Update the local weights in place."""
        if update.is_skipped is not None and update.is_skipped:
            return
        partition = self._partition
        numbers = range(len(partition.shapes))
        wholes = partition.gather(weights, numbers)
        whole_gradients = partition.gather(gradients, numbers)
        bases: list[Tensor | None] = []  # of each weight that has factors: the rest of it, which stays as it is
        for parts, whole, gradient in zip(self._learning, wholes, whole_gradients, strict=True):
            gradient = gradient.clone() if update.divisor is None else gradient / update.divisor
            if len(parts) == 1:
                parts[0].copy_(whole)
                parts[0].grad = gradient
                bases.append(None)
            else:
                left, right = parts
                left.grad = gradient @ right.mT
                right.grad = left.mT @ gradient
                bases.append(whole - left @ right)
        for group in self._optimiser.param_groups:
            group["lr"] = update.learning_rate
        self._optimiser.step()
        self._optimiser.zero_grad()
        for number, (parts, base) in enumerate(zip(self._learning, bases, strict=True)):
            whole = parts[0] if base is None else base + parts[0] @ parts[1]
            partition.view(weights, number).copy_(partition.own(whole, number))

    def state(self, number: int) -> Iterator[tuple[str, Tensor]]:
        """All that is kept for one weight. A key starts with "rows/" if its tensor has the weight's rows."""
        parts = self._learning[number]
        shape = self._partition.shapes[number]
        for place, part in enumerate(parts):
            group = self._group_of(part)
            defaults = self._optimiser.defaults
            changed = {k: v for k, v in group.items() if k != "lr" and type(v) in (int, float) and v != defaults.get(k)}
            factor = {"": part} if len(parts) > 1 else {}
            for owner, values in (("factor", factor), ("state", self._optimiser.state[part]), ("group", changed)):
                for key, value in values.items():
                    if not isinstance(value, Tensor):
                        kind = "number"
                        value = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
                    else:
                        kind = "rows" if value.ndim == len(shape) and value.shape[:1] == shape[:1] else "whole"
                    yield f"{kind}/{place}/{owner}/{key}", value

    def set_state(self, number: int, state: Mapping[str, Tensor]) -> None:
        """Take back what `state` gave."""
        for path, stored in state.items():
            kind, place, owner, key = path.split("/", 3)
            part = self._learning[number][int(place)]
            device = "cpu" if key == "step" else part.device  # where torch's optimisers keep their count
            value = stored.item() if kind == "number" else stored.to(device, copy=True)
            if owner == "factor":
                part.copy_(stored)
            elif owner == "state":
                self._optimiser.state[part][key] = value
            else:
                self._group_of(part)[key] = value

    def _group_of(self, part: Tensor) -> dict:
        return next(group for group in self._optimiser.param_groups if any(part is one for one in group["params"]))


def _parts(shape: torch.Size, low_rank: LowRank | None) -> list[Tensor]:
    """The tensors that learn in a weight's place: a copy of it, or the two factors of its change."""
    if low_rank is None:
        return [torch.zeros(shape)]
    # The same for all the matrices of a stack, so that any shard of them starts as it would within the whole.
    drawn = random_for("low rank", low_rank.name).standard_normal((low_rank.rank, shape[-1])) / math.sqrt(low_rank.rank)
    return [torch.zeros(*shape[:-1], low_rank.rank), torch.from_numpy(drawn).float().repeat(*shape[:-2], 1, 1)]
