"""Small, short waves that are added to the history before the regression.

A smooth history does not show what becomes of short waves, so a fit to it may let them grow, and a rollout then blows
up. With these added to each state and not to the one after it, the fit learns to damp them.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from data_tools.seeding import random_for
from framework.bases.basis import Basis
from framework.bases.on_device import constant_like, table_like
from framework.models.shared.scales import Scales

# At the start: the waves' size over the change in a frame; the eigenvalue, over the sample's own, from which they
# begin; and the power with which their size follows the bending of the history.
_STARTING_RULE = (math.log(0.002), math.log(2.0), 0.5)
_RULE_UNITS = (5, 5, 2)


class Jitter(nn.Module):
    """Learns the size and the shortness of the waves. Their pattern is fixed, so forecasts are not random."""

    def __init__(self) -> None:
        super().__init__()
        self.rule = nn.Parameter(torch.empty(len(_STARTING_RULE)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Start from a rule that works untrained: the parameter holds only the departure from it."""
        nn.init.zeros_(self.rule)

    def forward(self, tokens: Tensor, scales: Scales, basis: Basis) -> Tensor:
        """The waves to add to standardised tokens (*space, time, batch, token)."""
        rule = constant_like(tokens, _STARTING_RULE) + self.rule * constant_like(tokens, _RULE_UNITS)
        log_size, log_start, power = rule
        *space, times, _, count = tokens.shape
        # A token's pattern goes by its rank in speed, and not by its place, so that their order does not matter.
        white = table_like(tokens, _white_noise, *space, times, count)[..., scales.change.argsort(-1).argsort(-1)]
        x = basis.eigenvalues[:, None] / scales.eigenvalue / log_start.exp()
        long_waves = basis.analyse(white.movedim(-3, -2).flatten(-2)) / (1 + x * x)[:, None, :, None]
        short_waves = white - basis.synthesise(long_waves).unflatten(-1, (times, count)).movedim(-2, -3)
        bends = tokens.diff(2, dim=-3) if times > 2 else tokens.diff(dim=-3)
        bending = (bends.square().flatten(0, -3).mean(0) / scales.change.square() + 1e-6).sqrt()
        return short_waves * scales.change * log_size.exp() * bending**power


def _white_noise(*shape: int) -> np.ndarray:
    # NumPy's, as torch's numbers for a seed differ between processors.
    return random_for("jitter").standard_normal(shape, np.float32)
