"""Binary masks that choose which derivatives each expert reads."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from framework.models.weight_roles import Channel, WeightAxes


class _StraightThrough(torch.autograd.Function):
    """A step function, with the straight-through estimate of its gradient."""

    generate_vmap_rule = True

    @staticmethod
    def forward(logits: Tensor, limit: float) -> Tensor:
        """1 where a logit is positive, and else 0."""
        return (logits > 0).to(logits.dtype)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, float], output: Tensor) -> None:
        """Keep the limit."""
        ctx.limit = inputs[1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        """Hand the gradient on, clipped, as if the step were the identity."""
        return gradient.clamp(-ctx.limit, ctx.limit), None


def similarity(masks: Tensor) -> Tensor:
    """How alike the experts' masks are: the mean of exp(−squared distance) over all pairs."""
    return torch.exp(-(masks[:, None] - masks).square().sum(-1)).mean()


class Masks(nn.Module):
    """A logit for each expert and derivative. Unless it `learns`, every mask is open.

    Each rank clips its own share of the gradient at `limit`, so placements agree only while the gradient is smaller.
    """

    def __init__(self, experts: int, derivatives: Sequence[Channel], learns: bool = True, limit: float = 1.0) -> None:
        super().__init__()
        self._limit = limit
        self.logits: Tensor
        # A mask that started closed would keep a new derivative from ever being learned.
        self.weight_axes = WeightAxes(columns=derivatives, new_column=0.1)
        if derivatives and learns:  # ZeRO cannot divide an empty weight
            self.logits = nn.Parameter(torch.empty(experts, len(derivatives)))
            self.reset_parameters()
        else:
            self.register_buffer("logits", torch.ones(experts, len(derivatives), device="cpu"), persistent=False)

    def reset_parameters(self) -> None:
        """Start mostly open, but not all alike: between equal masks the diversity loss has no gradient."""
        nn.init.uniform_(self.logits, -0.1, 0.5)

    def forward(self) -> Tensor:
        """The masks as zeros and ones, (expert, derivative)."""
        return _StraightThrough.apply(self.logits, self._limit)
