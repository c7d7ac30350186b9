"""DPOT (Hao and others, 2024): a transformer of patches with Fourier attention, which denoises as it predicts."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from data_tools.errors import OpmixError
from data_tools.geometry.domain import Axis, Grid
from data_tools.geometry.mesh import Mesh
from framework.bases.selection import basis_for
from framework.layers.backbone import perceptron
from framework.layers.backbones.tokens import head_width
from framework.models.baselines.forecasters import require_size
from framework.models.mixture.fusion import ZeroLinear
from framework.models.model import Model
from framework.models.problem import Problem
from framework.models.settings import FamilySpec, ModelSettings
from framework.models.view import FamilyView

_POSITIONS = 16  # along a side of the learned encoding, which is stretched over any grid of patches
_PIXEL_WIDTH = 32


class Dpot(Model):
    """A transformer of patches for any family on a line, a plane or a sphere.

    The fields and inputs are padded to `channels`, and a line is taken as a thin image. The denoising comes from
    `train.noise`, which is added to the given frames.
    """

    takes_any_family = True

    def __init__(
        self,
        settings: ModelSettings,
        families: Sequence[FamilySpec],
        layers: int = 4,
        heads: int = 4,
        patch: int = 8,
        channels: int = 4,
    ) -> None:
        require_size("layers", layers, 256)
        require_size("heads", heads, 256)
        require_size("patch", patch, 64)
        require_size("channels", channels, 256)
        self._patch = patch
        self._channels = channels
        super().__init__(settings, families)
        width = settings.width
        hidden = channels * patch + 3
        self.embed = nn.Sequential(nn.Conv2d(channels, hidden, patch, patch), nn.GELU(), nn.Conv2d(hidden, width, 1))
        self.aggregate = TimeAggregation(settings.window, width)
        self.blocks = nn.ModuleList(_Block(width, heads, settings.modes) for _ in range(layers))
        self.unembed = nn.ConvTranspose2d(width, _PIXEL_WIDTH, patch, patch)
        self.head = nn.Sequential(
            nn.GELU(), nn.Linear(_PIXEL_WIDTH, _PIXEL_WIDTH), nn.GELU(), ZeroLinear(_PIXEL_WIDTH, channels)
        )

    def _new_view(self, spec: FamilySpec) -> FamilyView:
        description = spec.description
        if isinstance(description.domain, Mesh) or len(description.domain.shape) not in (1, 2):
            raise OpmixError(
                f"Dpot needs a line, a plane or a sphere, and {description.family} lies on a {description.domain}."
            )
        if (count := len(description.fields + description.static + description.forcing)) > self._channels:
            raise OpmixError(
                f"{description.family} has {count} fields and inputs. Raise model.forecaster.channels={self._channels}."
            )
        return super()._new_view(spec)

    def next_frame(self, problem: Problem, frames: Sequence[Tensor], step: int, context: None) -> Tensor:
        """Predict one frame, with each channel of each history scaled by its own mean and spread."""
        fields = frames[-1].shape[-1]
        video = torch.stack(list(frames))
        inputs = [problem.static.expand(len(frames), *problem.static.shape)]
        if problem.view.description.forcing:  # at the end of the step that follows each frame
            inputs.append(problem.forcing[step + 1 : step + 1 + len(frames)])
        video = torch.cat([video, *inputs], dim=-1)
        video = (video if video.ndim == 5 else video[:, :, None]).permute(3, 0, 4, 1, 2)  # (batch, time, channel, x, y)
        variance, mean = torch.var_mean(video, (1, 3, 4), correction=0, keepdim=True)
        spread = (variance + 1e-12).sqrt()
        change = self._network((video - mean) / spread)[..., :fields] * spread[:, 0, :fields, 0, 0]
        return frames[-1] + change.reshape(frames[-1].shape)

    def _network(self, video: Tensor) -> Tensor:
        """From (batch, time, channel, x, y) to (x, y, batch, channel)."""
        _, time, channels, rows, columns = video.shape
        images = functional.pad(video.flatten(0, 1), (0, -columns % self._patch, 0, -rows % self._patch), "replicate")
        images = functional.pad(images, (0, 0, 0, 0, 0, self._channels - channels), value=1.0)
        tokens = self.aggregate(self.embed(images).unflatten(0, (-1, time)))
        for block in self.blocks:
            tokens = block(tokens)
        return self.head(self.unembed(tokens.permute(2, 3, 0, 1))[..., :rows, :columns].permute(2, 3, 0, 1))


class TimeAggregation(nn.Module):
    """Σₜ Wₜ (zₜ + position) cos(γ t): a matrix for each frame of the window, and a frequency for each channel."""

    def __init__(self, window: int, width: int) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.empty(1, width, _POSITIONS, _POSITIONS))
        self.frequencies = nn.Parameter(torch.empty(width))
        self.weight = nn.Parameter(torch.empty(window, width, width))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Spread the frequencies on a logarithmic scale."""
        nn.init.normal_(self.positions, std=0.02)
        nn.init.normal_(self.weight, std=self.weight[..., 0].numel() ** -0.5)
        self.frequencies.detach().copy_(torch.logspace(-10, 10, len(self.frequencies), base=2))

    def forward(self, patches: Tensor) -> Tensor:
        """From (batch, time, width, x, y) to (x, y, batch, width). A short history takes the newest matrices."""
        time = patches.shape[1]
        patches = patches + functional.interpolate(self.positions, patches.shape[-2:], mode="bilinear")
        waves = (torch.linspace(0, 1, len(self.weight), device=patches.device)[-time:, None] * self.frequencies).cos()
        return torch.einsum("btixy,tio->xybo", patches, self.weight[-time:] * waves[..., None])


class FourierAttention(nn.Module):
    """One complex network of two layers for each head, which all the modes share."""

    def __init__(self, width: int, heads: int, modes: int) -> None:
        super().__init__()
        size = head_width(width, heads)
        self._modes = modes
        self.weight = nn.Parameter(torch.empty(2, 2, heads, size, size))  # layer, part, …
        self.bias = nn.Parameter(torch.empty(2, 2, 1, heads, size))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Start small."""
        nn.init.normal_(self.weight, std=0.5 * self.weight.shape[-1] ** -0.5)
        nn.init.zeros_(self.bias)

    def forward(self, tokens: Tensor) -> Tensor:
        """Mix tokens (x, y, batch, width), as if both axes were periodic."""
        if not (sizes := [int(size) for size in tokens.shape[:2] if size > 1]):  # one patch is a constant on any grid
            return self.forward(tokens.expand(2, -1, -1, -1))[:1]
        basis = basis_for(Grid(tuple(Axis(str(n), size) for n, size in enumerate(sizes))), self._modes, tokens)
        field = tokens.reshape(*sizes, *tokens.shape[2:])
        scale = math.prod(sizes) ** 0.5  # to a unitary transform
        values = (basis.analyse(field) * scale).unflatten(-1, self.bias.shape[-2:])
        for layer in range(2):
            real, imaginary = (torch.einsum("mpbhi,hio->mpbho", values, part) for part in self.weight[layer].unbind())
            values = real + torch.stack([-imaginary[:, 1], imaginary[:, 0]], dim=1) + self.bias[layer]
            values = values if layer else functional.gelu(values)
        return basis.synthesise(values.flatten(-2) / scale).reshape(tokens.shape)


class _Block(nn.Module):
    def __init__(self, width: int, heads: int, modes: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.attention = FourierAttention(width, heads, modes)
        self.network = perceptron(width, width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.attention(self.norms[0](tokens))
        return tokens + self.network(self.norms[1](tokens))
