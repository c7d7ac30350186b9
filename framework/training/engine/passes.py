"""The forward and backward passes of a step: through DeepSpeed, or outside it, where a CUDA graph can hold them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from framework.bases.tracing import without_reads
from framework.models.model import Model, Rollout
from framework.models.precision import allow_tf32_for
from framework.models.problem import Problem
from framework.placement.device_mesh import DeviceMesh
from framework.replay.graphs import Graphs
from framework.training.settings import TrainSettings

_ALIGNMENT = 4  # elements; a GPU's quickest kernels need it


class Passes(ABC):
    """Runs a model forwards, and adds up the gradients of a step's micro-batches. They are all averaged.

    The backward pass runs each frame of the `recomputed` families again.
    """

    graphs: Graphs | None = None

    def __init__(self, model: Model, ranks: DeviceMesh, settings: TrainSettings, recomputed: Collection[str]) -> None:
        self.model = model
        self.ranks = ranks
        self.settings = settings
        self._recomputed = recomputed
        most_samples = ranks.data.shard_sizes(settings.batch.group_size)[0]
        self.micro_batch = micro_batch_size(model, settings, most_samples)
        self.micro_batches = math.ceil(most_samples / self.micro_batch)  # of a group, on every rank
        self.count = settings.batch.groups * self.micro_batches  # of backward passes in a step

    def forecast(self, problem: Problem, steps: int, *, each: Callable[[Tensor], None] | None = None) -> Rollout:
        """Call the model."""
        recompute = torch.is_grad_enabled() and problem.view.description.family in self._recomputed
        return self._call(problem, steps, recompute, each)

    def _call(self, *arguments: Any) -> Rollout:
        return self.model(*arguments)

    @abstractmethod
    def begin_step(self) -> None:
        """Start from no gradient."""

    @abstractmethod
    def backward(self, loss: Tensor) -> None:
        """Add the gradient of one micro-batch."""

    def run(self, family: str, work: Callable[[Any], Tensor], group: Any, may_capture: bool) -> Tensor:
        """`work(group)`, which makes the passes of one group."""
        return work(group)


class ThroughDeepSpeed(Passes):
    """Passes within DeepSpeed's `engine`, which exchanges the gradients as its ZeRO stage says."""

    engine: Any

    def _call(self, *arguments: Any) -> Rollout:
        return self.engine(*arguments)

    def begin_step(self) -> None:
        """Do nothing, since DeepSpeed's step has dropped the gradients."""

    def backward(self, loss: Tensor) -> None:
        """Add the gradient of one micro-batch. After the last, DeepSpeed's step is left to the caller."""
        is_last = self.engine.is_gradient_accumulation_boundary()
        self.engine.backward(loss)
        if not is_last:
            self.engine.step()


class IntoSums(Passes):
    """Passes outside DeepSpeed, whose hooks no graph can hold. They add into `sums`, whose memory never moves.

    The model runs with any `stand_ins`, by name, in place of its weights.
    """

    def __init__(
        self,
        model: Model,
        ranks: DeviceMesh,
        settings: TrainSettings,
        recomputed: Collection[str],
        graphs: Graphs | None = None,
        stand_ins: Mapping[str, Tensor] | None = None,
    ) -> None:
        super().__init__(model, ranks, settings, recomputed)
        self.graphs = graphs
        self._stand_ins = stand_ins or {}
        self._weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self._room = [_ALIGNMENT * math.ceil(weight.numel() / _ALIGNMENT) for weight in self._weights.values()]
        self._flat = torch.zeros(sum(self._room), device=ranks.device)
        self.sums = self._by_weight(self._flat)
        self._leaves: dict[str, Tensor] = {}

    def _by_weight(self, flat: Tensor) -> dict[str, Tensor]:
        pairs = zip(self._weights.items(), flat.split(self._room), strict=True)
        return {name: room[: weight.numel()].view(weight.shape) for (name, weight), room in pairs}

    def begin_step(self) -> None:
        """Set the sums to zero."""
        self._flat.zero_()

    def backward(self, loss: Tensor) -> None:
        """Add the gradient of one micro-batch to the sums."""
        found = torch.autograd.grad(loss / self.count, list(self._leaves.values()), allow_unused=True)
        used = {name: gradient for name, gradient in zip(self._leaves, found, strict=True) if gradient is not None}
        if used:
            torch._foreach_add_([self.sums[name] for name in used], [one.contiguous() for one in used.values()])

    def run(self, family: str, work: Callable[[Any], Tensor], group: Any, may_capture: bool) -> Tensor:
        """`work(group)`, by a graph if there are graphs and it `may_capture`."""

        def on_fresh_leaves(group: Any) -> Tensor:
            # ZeRO ties the weights' own autograd nodes to the default stream, which a capture may not touch.
            values = {name: self._stand_ins.get(name, weight) for name, weight in self._weights.items()}
            self._leaves = {name: nn.Parameter(one.detach()) for name, one in values.items()}
            leaves = {f"model.{name}": leaf for name, leaf in self._leaves.items()}
            try:
                return torch.func.functional_call(_Working(self.model), leaves, (work, group))
            except Exception:  # a trial or a capture may fail while TF32 is on for the experts, and the run goes on
                allow_tf32_for(self.model, self.settings.precision == "tf32")
                raise

        if self.graphs and may_capture:
            with without_reads():
                return self.graphs.run(f"The step of {family}", on_fresh_leaves, group)
        return on_fresh_leaves(group)

    def as_loss(self) -> Tensor:
        """A number whose gradient is a copy of the sums, by which DeepSpeed can take them as it would any others."""
        return _WithGradients.apply(self._by_weight(self._flat.clone()), *self._weights.values())


class _Working(nn.Module):
    """Keeps the weights from `functional_call` in a model through the backward pass, which may recompute."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, work: Callable[[Any], Tensor], group: Any) -> Tensor:
        return work(group)


class _WithGradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradients: dict[str, Tensor], *weights: Tensor) -> Tensor:
        ctx.gradients = gradients
        return weights[0].new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        # With no other reference to a gradient, autograd keeps it and makes no copy.
        return None, *(ctx.gradients.pop(name) for name in list(ctx.gradients))


def micro_batch_size(model: Model, settings: TrainSettings, samples: int) -> int:
    """How many of its `samples` of a group a rank runs at once. Samples on meshes of their own go one by one."""
    if any(spec.description.has_own_meshes for spec in model.families.values()):
        return 1
    return min(settings.micro_batch or samples, samples)
