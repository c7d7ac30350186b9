"""An expert of the shared mixture: one backbone, through which every token passes, and the features that it reads."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from framework.bases.basis import Transform
from framework.layers import BACKBONES
from framework.models.mixture.fusion import ZeroLinear
from framework.models.settings import ModelSettings
from framework.models.shared.transitions import Transitions

DERIVATIVES = ("Laplacian", "Laplacian of the change", "squared gradient")  # among which the masks choose
_FEATURES = 8 + len(DERIVATIVES)
_LARGEST_FEATURE = 4
_LARGEST_GAIN = 8  # of the Laplacian, over that at the sample's own eigenvalue
_NATIVE_EIGENVALUE = 100  # at which a smooth kernel's starting rates are spread about the sample's own


class TokenExpert(nn.Module):
    """Reads a token's features and those of the others together, and gives a correction and `terms` candidate terms."""

    def __init__(self, settings: ModelSettings, terms: int) -> None:
        super().__init__()
        width = settings.width
        self.lift = nn.Linear(_FEATURES, width)
        self.lift_others = nn.Linear(_FEATURES, width, bias=False)
        self.backbone = BACKBONES.build("model.backbone", settings.backbone, width=width, kinds=[])
        self.hidden = nn.Linear(width, width)
        self.correction = ZeroLinear(width, 1)
        self.terms = nn.Linear(width, terms, bias=False)

    def forward(
        self, number: int, key: str, basis: Transform, features: Tensor, eigenvalue: Tensor, masks: Tensor
    ) -> Tensor:
        """From the two `expert_inputs` to (*space, batch, 1 + term)."""
        # The two lifts are one product of matrices, and so are the two outputs. Each then passes over the field once.
        gates = functional.pad(masks[number], (_FEATURES - len(DERIVATIVES), 0), value=1.0)
        lifts = torch.stack([self.lift.weight, self.lift_others.weight], 1) * gates
        v = functional.linear(features, lifts.flatten(1), self.lift.bias)
        v = self.backbone(v, basis, _NATIVE_EIGENVALUE / eigenvalue)
        v = v + functional.gelu(self.hidden(v))
        weight = torch.cat([self.correction.weight, self.terms.weight])
        return functional.linear(v, weight, functional.pad(self.correction.bias, (0, self.terms.out_features)))


def expert_inputs(steps: Transitions, estimate: Tensor, unexplained: Tensor) -> tuple[Tensor, Tensor]:
    """Each token's features and then those of the other tokens together; and its sample's eigenvalue.

    Each step of each token is a sample of its own: the shapes are (*space, time × batch × token, 2 × feature) and
    (time × batch × token, 1). `unexplained` (batch, field) says how far `estimate` can be trusted.
    """
    basis = steps.basis
    scales = steps.scales
    signals = steps.signals(estimate)
    state = signals.state
    leading = state.shape[-3:]
    coming, change, earlier = (
        values / scales.change for values in (signals.estimate, signals.change, signals.earlier_change)
    )
    is_field, doubt = (
        functional.pad(values, (0, leading[-1] - steps.fields)).expand_as(state)
        for values in (torch.ones_like(unexplained), unexplained**0.25)
    )
    pace = scales.change.clamp_max(1).sqrt().expand_as(state)
    values = [state, coming, coming - change, change - earlier, signals.walls, is_field, doubt, pace]

    eigenvalue = scales.eigenvalue[:, None].expand(leading).reshape(-1, 1)
    spectrum = basis.analyse(torch.stack([state, coming], -1).flatten(-4, -2))
    x = basis.eigenvalues.view(-1, 1, 1, 1) / eigenvalue
    softening = 1 + x / _LARGEST_GAIN
    laplacians = basis.synthesise(spectrum * x / softening)
    steepness = basis.gradient(spectrum[..., :1] * (eigenvalue * softening).rsqrt()).square().sum(-2)

    own = torch.cat([torch.stack(values, -1).flatten(-4, -2), laplacians, steepness], -1)
    own = _LARGEST_FEATURE * torch.tanh(own / _LARGEST_FEATURE).unflatten(-2, leading)
    others = (own.sum(-2, keepdim=True) - own) / math.sqrt(max(leading[-1] - 1, 1))
    return torch.cat([own, others], -1).flatten(-4, -2), eigenvalue
