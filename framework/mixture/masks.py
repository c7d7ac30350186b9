"""Binary masks that choose which derivatives each expert reads."""

from typing import Any

import torch
from torch import Tensor, nn


class _StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logits: Tensor) -> Tensor:
        return (logits > 0).to(logits.dtype)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return gradient.clamp(-1, 1)


class Masks(nn.Module):
    def __init__(self, experts: int, derivatives: int, learns: bool = True) -> None:
        super().__init__()
        self.logits: Tensor
        if derivatives and learns:  # ZeRO cannot divide an empty weight
            self.logits = nn.Parameter(torch.empty(experts, derivatives))
            self.reset_parameters()
        else:
            self.register_buffer("logits", torch.ones(experts, derivatives, device="cpu"), persistent=False)

    def reset_parameters(self) -> None:
        # Mostly open, but not all alike: between equal masks the diversity loss has no gradient.
        nn.init.uniform_(self.logits, -0.1, 0.5)

    def forward(self) -> Tensor:
        """(expert, derivative)"""
        return _StraightThrough.apply(self.logits)
