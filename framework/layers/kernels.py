"""What a spectral layer does to coefficients: (mode, part, batch, channel) in and out."""

import math

import torch
from torch import Tensor, nn

from data_tools.errors import OpmixError
from framework.bases.basis import Kind, Transform
from framework.kernels.modes import by_mode

# The range of a smooth kernel's initial cutoffs, in half waves across the domain.
_WIDEST_CUTOFF = 48.0
_NARROWEST_CUTOFF = 3.0


class DenseKernel(nn.Module):
    """One matrix for each mode of a kind. A complex one is stored as its real part on top of its imaginary part."""

    def __init__(self, kind: Kind, width: int, is_sharded: bool = True) -> None:
        """Make the weights. With `is_sharded`, the ranks of the space axis split its modes, as they do a basis's."""
        super().__init__()
        if not kind.has_fixed_modes:
            raise OpmixError(
                "A dense kernel has a weight for each mode, and the modes of different meshes have nothing in common. "
                "Use backbone=smooth or backbone=geofno, with data.fusion=sum."
            )
        self.kind = kind
        self.is_sharded = is_sharded
        self.weight = nn.Parameter(torch.empty(kind.modes, 2 * width if kind.complex else width, width))
        self.first_mode = 0
        self.reset_parameters()

    def keep_modes(self, modes: range) -> None:
        """Shrink to a shard of the modes, which then needs initialising or loading."""
        self.weight = nn.Parameter(self.weight.new_empty(len(modes), *self.weight.shape[1:]))
        self.first_mode = modes.start

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw each mode's matrix from a normal distribution."""
        if self.weight.is_meta:
            return
        # Seeded mode by mode, so that a shard starts as it would within the whole.
        seed = int(torch.randint(2**31, ()))
        generator = torch.Generator(self.weight.device)
        for mode, matrix in enumerate(self.weight, self.first_mode):
            matrix.normal_(std=0.5 / math.sqrt(len(matrix)), generator=generator.manual_seed(seed + mode))

    def forward(self, coefficients: Tensor, basis: Transform) -> Tensor:
        """Multiply the channels of each mode that the basis has by that mode's matrix."""
        weight: Tensor = self.weight
        if len(coefficients) < len(weight):
            weight = weight.index_select(0, basis.mode_numbers - self.first_mode)
        return by_mode(coefficients, weight)


class SmoothKernel(nn.Module):
    """One matrix for all modes, after a gain of exp(−eigenvalue × rate) on each channel, as diffusion would apply.

    It depends on the eigenvalue alone, so one kernel serves every geometry.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.log_rate = nn.Parameter(torch.empty(width))
        self.mix = nn.Linear(width, width, bias=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw each channel's rate, so that the cutoffs spread evenly on a logarithmic scale."""
        nn.init.uniform_(self.log_rate, -2 * math.log(_WIDEST_CUTOFF), -2 * math.log(_NARROWEST_CUTOFF))

    def forward(self, coefficients: Tensor, basis: Transform, decay: Tensor | None) -> Tensor:
        """Damp each mode, and mix the channels.

        `decay` (batch, channel) holds positive factors on the rates, through which physical parameters act.
        """
        rate = self.log_rate.exp() if decay is None else self.log_rate.exp() * decay
        # The floor keeps gains from turning denormal, which is very slow on a CPU.
        gain = (-basis.eigenvalues.view(-1, 1, 1, 1) * rate).clamp_min(-20).exp()
        return self.mix(coefficients * gain)
