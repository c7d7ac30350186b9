"""An expert: a backbone that all families share, between a lift and a head for each family."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from framework.bases.basis import Kind, Transform
from framework.kernels.calling import on_cpu
from framework.layers import BACKBONES
from framework.models.mixture.adapter import Adapter
from framework.models.mixture.fusion import SumFusion, ZeroLinear
from framework.models.settings import ModelSettings
from framework.models.weight_roles import Channel, WeightAxes, labelled


class MaskedLift(nn.Linear):
    """A linear map from the features to the backbone's width, which reads only the derivatives that a mask allows."""

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        """Lift features (*space, batch, feature), whose last channels the mask (derivative,) opens or closes."""
        # Masking the weight's columns is masking the features, without a copy of them.
        gates = functional.pad(mask, (self.in_features - len(mask), 0), value=1.0)
        if on_cpu(features):
            return functional.linear(features, self.weight * gates, self.bias)
        # For a batch of experts, `linear` would copy the lifted field, and pass over it twice more for the bias.
        weight = torch.cat([self.weight * gates, self.bias[:, None]], dim=1)
        rows = functional.pad(features, (0, 1), value=1.0).flatten(0, -2)
        return torch.bmm(rows[None], weight.T[None]).view(*features.shape[:-1], self.out_features)


class Decay(nn.Module):
    """Factors a·|p| + b on the decay rates, with a and b positive. Linear in p, like diffusion, they extrapolate."""

    def __init__(self, params: Sequence[Channel], width: int) -> None:
        super().__init__()
        self.log_weight = nn.Parameter(torch.empty(len(params) + 1, width))
        self.weight_axes = WeightAxes(rows=[*params, Channel("offset")])
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw weights with which the factors are near one for typical parameters."""
        even_share = -math.log(len(self.log_weight))
        nn.init.uniform_(self.log_weight, even_share - 1.5, even_share + 1)

    def forward(self, params: Tensor) -> Tensor:
        """From (batch, parameter) to (batch, width)."""
        return functional.pad(params.abs(), (0, 1), value=1.0) @ self.log_weight.exp()


class Head(nn.Module):
    """The pointwise network that joins a backbone's output with the physical parameters and the forcing."""

    def __init__(self, adapter: Adapter, width: int, conditioning: str) -> None:
        super().__init__()

        def reading(channels: Sequence[Channel], kind: type[nn.Linear] = nn.Linear, bias: bool = True) -> nn.Linear:
            return labelled(kind(len(channels), width, bias), WeightAxes(columns=channels))

        self.from_backbone = nn.Linear(width, width, bias=False)
        self.from_params = reading(adapter.params)
        self.from_drivers = reading(adapter.drivers, bias=False) if adapter.drivers else None
        self.scale = reading(adapter.params, ZeroLinear) if conditioning == "scale" else None
        output = ZeroLinear if isinstance(adapter.fusion, SumFusion) else nn.Linear  # a fusion network has its own zero
        self.output = labelled(output(width, len(adapter.fields)), WeightAxes(rows=adapter.fields))

    def forward(self, v: Tensor, drivers: Tensor, params: Tensor) -> Tensor:
        """From v (*space, batch, width) to (*space, batch, field). A typical parameter is 1."""
        hidden = self.from_backbone(v) + self.from_params(params - 1)
        if self.from_drivers is not None:
            hidden = hidden + self.from_drivers(drivers)
        hidden = functional.gelu(hidden)
        if self.scale is not None:
            hidden = hidden * (1 + self.scale(params - 1))
        return self.output(hidden)


class Expert(nn.Module):
    """Expert `number` of a mixture. Its `lifts`, `decays` and `heads` have the keys of `adapters`."""

    def __init__(
        self, settings: ModelSettings, adapters: Mapping[str, Adapter], kinds: list[Kind], number: int
    ) -> None:
        super().__init__()
        width = settings.width
        turn = number % len(settings.backbones)
        setting = f"model.other_backbones.{turn - 1}" if turn else "model.backbone"
        self.backbone = BACKBONES.build(setting, settings.backbones[turn], width=width, kinds=kinds)
        self.lifts = nn.ModuleDict()
        self.decays = nn.ModuleDict()
        self.heads = nn.ModuleDict()
        for key, adapter in adapters.items():
            self.lifts[key] = labelled(MaskedLift(len(adapter.features), width), WeightAxes(columns=adapter.features))
            self.heads[key] = Head(adapter, width, settings.conditioning)
            if self.backbone.uses_decay:
                self.decays[key] = Decay(adapter.params, width)

    def forward(
        self,
        number: int | Tensor,
        key: str,
        basis: Transform,
        features: Tensor,
        drivers: Tensor,
        params: Tensor,
        masks: Tensor,
    ) -> Tensor:
        """Lift the features, run the backbone, and apply the head, to give (*space, batch, field)."""
        # On a GPU, the gradient of indexing by a tensor would sort the indices.
        mask = masks[number] if isinstance(number, int) else masks.index_select(0, number).flatten()
        v = self.lifts[key](features, mask)
        v = self.backbone(v, basis, self.decays[key](params) if self.backbone.uses_decay else None)
        return self.heads[key](v, drivers, params)
