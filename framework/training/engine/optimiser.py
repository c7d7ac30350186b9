"""The optimiser that DeepSpeed is given: AdamW, Muon or a torch optimiser, each for its group of weights."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from framework.models.model import Model
from framework.placement.device_mesh import DeviceMesh
from framework.training.engine.adam import Adam, Update
from framework.training.engine.muon import Muon, matrices_of
from framework.training.engine.partitions import ZeroPartition
from framework.training.engine.whole_weights import LowRank, WholeWeights
from framework.training.settings import TrainSettings


class Optimiser(torch.optim.Optimizer):
    """Updates each group of weights by its own rule: `Adam`, `Muon` or `WholeWeights`.

    Make it before DeepSpeed takes the weights apart, and `attach` it after. Set `update` before each step.
    """

    update: Update

    def __init__(
        self, model: Model, weights: Sequence[Tensor], settings: TrainSettings, low_ranks: Mapping[Tensor, LowRank]
    ) -> None:
        self._settings = settings
        self._low_ranks = low_ranks
        whole = dict.fromkeys(w for w in weights if w in low_ranks or isinstance(settings.optimiser, dict))
        matrices = matrices_of(model) if settings.optimiser == "muon" else {}
        self._families = {matrix: family for matrix, family in matrices.items() if matrix not in whole}
        rest = [w for w in weights if w not in self._families and w not in whole]
        members = {"adam": rest, "muon": list(self._families), "whole": list(whole)}
        self._members = {name: some for name, some in members.items() if some}
        self._shapes = {name: [weight.shape for weight in some] for name, some in self._members.items()}
        self._places = {w: (name, number) for name, some in self._members.items() for number, w in enumerate(some)}
        self._rules: dict[str, Adam | Muon | WholeWeights] = {}
        groups = [{"rule": name, "params": list(some)} for name, some in self._members.items()]
        super().__init__(groups, {"lr": settings.learning_rate})

    @property
    def can_be_captured(self) -> bool:
        """Whether a step keeps all that changes on the device. Torch's own optimisers count theirs in Python."""
        return "whole" not in self._members

    def attach(self, zero: int, ranks: DeviceMesh) -> None:
        """Make the moments of the elements that this ZeRO stage has left to this rank."""
        for group in self.param_groups:
            name = group["rule"]
            partition = ZeroPartition(self._shapes[name], ranks.data)
            if zero == 3:
                partition = ZeroPartition.of_sharded_weights(partition.shapes, ranks.data)
            elif zero:
                offsets = [int(weight.storage_offset()) for weight in self._members[name]]
                partition = ZeroPartition.of_flat_buffer(partition.shapes, offsets, len(group["params"][0]), ranks.data)
            if name == "muon":
                families = list(self._families.values())
                self._rules[name] = Muon(partition, families, self._settings.weight_decay, ranks.device)
            elif name == "whole":
                low_ranks = [self._low_ranks.get(weight) for weight in self._members[name]]
                self._rules[name] = WholeWeights(partition, low_ranks, self._settings, ranks.device)
            else:
                self._rules[name] = Adam(partition, self._settings, ranks.device)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update the groups that have weights. ZeRO calls this once for each group, with its flat partition."""
        for group in self.param_groups:
            if weights := group["params"]:
                self._rules[group["rule"]].step(weights, [weight.grad for weight in weights], self.update)

    def state_of(self, weight: Tensor) -> Iterator[tuple[str, Tensor]]:
        """All that is kept for a weight, whole and by key. All the data ranks read this together, to its end."""
        name, number = self._places[weight]
        return self._rules[name].state(number)

    def set_state(self, weight: Tensor, state: Mapping[str, Tensor]) -> None:
        """Take back what `state_of` gave."""
        name, number = self._places[weight]
        self._rules[name].set_state(number, state)
