"""The part of a model that can be spread over the expert and space axes."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from framework.bases.basis import Basis, Kind, Transform

_MOST_JOINED = 2**16  # entries of a weight: for more, copying its gradient costs more than a launch
_ALIGNED = 4  # entries: kernels read a weight quickest if it starts at a multiple of 16 bytes


class Stacked(NamedTuple):
    """Each weight of an expert, with all the experts along a new first axis.

    Every frame of a rollout adds to each weight's gradient. The small weights lie in one tensor, so that two kernels
    do that for them all.
    """

    apart: dict[str, Tensor]
    joined: Tensor | None
    shapes: dict[str, tuple[int, ...]]  # of the weights in `joined`

    @classmethod
    def of(cls, weights: Mapping[str, Sequence[Tensor]]) -> "Stacked":
        """Stack each name's weights, of which there is one for each expert."""
        small = {name: some for name, some in weights.items() if _is_joined(some[0])}
        apart = {name: torch.stack(list(some)) for name, some in weights.items() if name not in small}
        joined = torch.cat([one.flatten() for some in small.values() for one in some]) if small else None
        return cls(apart, joined, {name: (len(some), *some[0].shape) for name, some in small.items()})

    def by_name(self) -> dict[str, Tensor]:
        """The weights, for one call of the experts."""
        if self.joined is None:
            return self.apart
        pieces = self.joined.split([math.prod(shape) for shape in self.shapes.values()])
        return self.apart | {name: pieces[n].view(shape) for n, (name, shape) in enumerate(self.shapes.items())}


def _is_joined(weight: Tensor) -> bool:
    """Whether a weight is a small vector or matrix that learns. A dense kernel's, which has a third axis, never is."""
    is_small = weight.ndim <= 2 and weight.numel() <= _MOST_JOINED
    return is_small and weight.requires_grad and weight.numel() % _ALIGNED == 0


class Experts(nn.ModuleDict):
    """Modules, keyed by their numbers, that all read the same inputs. Placement swaps this for a parallel version.

    Each is called as `expert(number, key, basis, *fields, *constants)`, and must mix points through `basis` alone.
    `kinds` are those of the bases that they will be given.

    Experts that `are_alike` differ only in their weights, and `torch.vmap` and `torch.compile` take them whole. On an
    accelerator they run as one batch, which takes fewer kernels. Their `number` is then a tensor of one element.
    """

    def __init__(self, experts: Mapping[str, nn.Module], kinds: Sequence[Kind], are_alike: bool = False) -> None:
        super().__init__(experts)
        self.kinds = kinds
        self.are_alike = are_alike
        self.may_batch = are_alike and len(experts) > 1
        self._compiled: Callable[..., Tensor] | None = None

    def stacked(self, is_used: Callable[[str], bool]) -> Stacked | None:
        """Stack the experts' weights whose names pass `is_used`, once for a rollout. None if they are not batched."""
        if not (self.may_batch and gains_by_batching(next(self.parameters()).device)):
            return None
        weights = [dict(expert.named_parameters()) for expert in self.values()]
        return Stacked.of({name: [own[name] for own in weights] for name in weights[0] if is_used(name)})

    def forward(
        self,
        key: str,
        basis: Basis,
        fields: Sequence[Tensor],
        constants: Sequence[Tensor],
        stacked: Stacked | None = None,
    ) -> Tensor:
        """Every expert's output, (expert, *space, batch, channel).

        `key` is the family's, `fields` are each (*space, batch, channel), and `constants` do not vary over space.
        """
        return self.run_local(key, basis, [*fields, *constants], stacked)

    def run_local(self, key: str, basis: Transform, inputs: Sequence[Tensor], stacked: Stacked | None) -> Tensor:
        """The stacked outputs of the experts that this rank holds."""
        return (self._compiled or _outputs)(self, key, basis, inputs, stacked)

    def compile_local(self, **options: Any) -> None:
        """Compile the work of this rank's experts, with the options of `torch.compile`."""
        self._compiled = torch.compile(_outputs, **options)


def gains_by_batching(device: torch.device) -> bool:
    """Whether experts run quicker as one batch on this device. On a CPU, the fused layer gains more."""
    return device.type != "cpu"


def experts_of(model: nn.Module) -> dict[str, Experts]:
    """All the `Experts` within a model, by their names in it."""
    return {name: module for name, module in model.named_modules() if isinstance(module, Experts)}


def _outputs(experts: Experts, key: str, basis: Transform, inputs: Sequence[Tensor], stacked: Stacked | None) -> Tensor:
    if stacked is None:
        return torch.stack([expert(int(number), key, basis, *inputs) for number, expert in experts.items()])
    first, expert = next(iter(experts.items()))
    numbers = torch.arange(int(first), int(first) + len(experts), device=inputs[0].device)[:, None]

    def output(weights: dict[str, Tensor], number: Tensor) -> Tensor:
        return torch.func.functional_call(expert, weights, (number, key, basis, *inputs), tie_weights=False)

    return torch.vmap(output)(stacked.by_name(), numbers)
