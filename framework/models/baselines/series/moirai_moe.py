"""Moirai-MoE (Liu and others, 2025): a causal transformer of patches, whose tokens are routed to sparse experts."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from data_tools.errors import OpmixError
from data_tools.format.dataset import Dataset
from framework.bases.basis import Transform
from framework.bases.selection import basis_for, kind_of
from framework.bases.tracing import may_read
from framework.layers.backbones.tokens import head_width
from framework.models.baselines.forecasters import DirectForecaster, require_size
from framework.models.baselines.series.moirai_weights import HEADS, published_weights
from framework.models.experts import Experts
from framework.models.settings import FamilySpec, ModelSettings

_CHOSEN = 2  # of a layer's feed-forward networks, for each token


class MoiraiMoe(DirectForecaster):
    """The mean of `model.experts` causal transformers. Each pass predicts one patch.

    Args:
        settings: `model.width` is that of a token.
        families: One time series.
        layers: Of each transformer.
        heads: Of its attention.
        patch: The frames of a token, or the window if that is shorter.
        hidden: The width within a feed-forward network.
        routes: The feed-forward networks of a layer.
        weights: The published model.safetensors, from which every expert then starts.
    """

    def __init__(
        self,
        settings: ModelSettings,
        families: Sequence[FamilySpec],
        layers: int = 6,
        heads: int = 6,
        patch: int = 16,
        hidden: int = 512,
        routes: int = 32,
        weights: str = "",
    ) -> None:
        require_size("layers", layers, 256)
        require_size("heads", heads, 256)
        require_size("patch", patch, 1024)
        require_size("hidden", hidden, 65536)
        require_size("routes", routes, 256, least=_CHOSEN)
        super().__init__(settings, families, patch)
        self.horizon = patch = min(patch, self.views[0].window)
        if patch < 2 or head_width(settings.width, heads) % 4:
            raise OpmixError(
                "MoiraiMoe needs a patch and a window of 2 frames or more, and heads of a multiple of 4 channels."
            )
        self._weights = weights
        sizes = settings.width, layers, heads, patch, hidden, routes
        networks = {str(number): Transformer(*sizes) for number in range(settings.experts)}
        self.experts = Experts(networks, [kind_of(self.views[0].domain, 1)])

    def discover(self, datasets: Mapping[str, Dataset], earlier: Mapping[str, Any]) -> dict[str, Any]:
        """Load the published weights, unless a model that has them is being fine-tuned."""
        if self._weights and not earlier:
            for network in self.experts.values():
                network.load_state_dict(published_weights(self._weights, network.state_dict(), self.horizon))
        return dict.fromkeys(self.families if self._weights else (), "published weights")

    def ahead(self, history: Tensor) -> Tensor:
        """Predict one patch of each series, scaled by its own mean and spread. Leftover old frames are dropped."""
        series = history[:, history.shape[1] % self.horizon :].mT
        variance, mean = torch.var_mean(series, -1, keepdim=True)
        spread = (variance + 1e-5).sqrt()
        patches = ((series - mean) / spread).unflatten(-1, (-1, self.horizon))
        outputs = self.experts("", basis_for(self.views[0].domain, 1, history), [patches], [])
        return (mean + spread * outputs.mean(0)).mT


class Transformer(nn.Module):
    """From patches (batch, series, time, patch) to the mean of each series' next one, (batch, series, patch)."""

    def __init__(self, width: int, layers: int, heads: int, patch: int, hidden: int, routes: int) -> None:
        super().__init__()
        self.embedding = nn.Sequential(nn.Linear(patch, width), nn.SiLU(), nn.Linear(width, width))
        self.shortcut = nn.Linear(patch, width)
        self.layers = nn.ModuleList(_DecoderLayer(width, heads, hidden, routes) for _ in range(layers))
        self.norm = nn.RMSNorm(width, 1e-5)
        self.outputs = nn.ModuleDict({name: nn.Linear(width, patch * count) for name, (_, count) in HEADS.items()})

    def forward(self, number: int, key: str, basis: Transform | None, patches: Tensor) -> Tensor:
        """Predict the next patch. `Experts` passes the first three arguments, which are not used."""
        series, times = patches.shape[1:3]
        places = torch.arange(series * times, device=patches.device)
        tokens = (self.embedding(patches) + self.shortcut(patches)).flatten(1, 2)
        for layer in self.layers:
            tokens = layer(tokens, places // times, places % times)
        newest = self.norm(tokens.unflatten(1, (series, times))[:, :, -1])
        out = {name: output(newest) for name, output in self.outputs.items()}
        # The means of a Student's t, a normal, a negative binomial and a log-normal distribution.
        logarithm = out["log_mean"] + functional.softplus(out["log_spread"]).square() / 2
        counts = functional.softplus(out["count"]) * out["odds"].clamp_max(20.0).exp()
        means = torch.stack([out["student"], out["normal"], counts, logarithm.clamp_max(20.0).exp()], dim=-2)
        return (out["shares"].unflatten(-1, (4, -1)).softmax(-2) * means).sum(-2)


class _DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int, routes: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(width, 1e-5) for _ in range(2))
        self.maps = nn.ModuleDict({name: nn.Linear(width, width, bias=False) for name in ("q", "k", "v", "out")})
        self.head_norms = nn.ModuleDict({name: nn.RMSNorm(width // heads, 1e-5) for name in "qk"})
        self.bias = nn.Embedding(2, heads)  # between tokens of other series, and of the same
        self.networks = RoutedNetworks(width, hidden, routes)

    def forward(self, tokens: Tensor, series: Tensor, times: Tensor) -> Tensor:
        normed = self.norms[0](tokens)
        heads = self.bias.embedding_dim
        queries, keys, values = (self.maps[name](normed).unflatten(-1, (heads, -1)).transpose(1, 2) for name in "qkv")
        queries, keys = (_rotated(self.head_norms[name](one), times) for name, one in (("q", queries), ("k", keys)))
        bias = self.bias((series[:, None] == series).long()).permute(2, 0, 1)
        mixed = functional.scaled_dot_product_attention(
            queries, keys, values, bias.masked_fill(times > times[:, None], -torch.inf)
        )
        tokens = tokens + self.maps["out"](mixed.transpose(1, 2).flatten(2))
        return tokens + self.networks(self.norms[1](tokens))


def _rotated(values: Tensor, times: Tensor) -> Tensor:
    """Turn each pair of the first half of the channels by an angle that grows with the time."""
    turned, kept = values.chunk(2, dim=-1)
    width = turned.shape[-1]
    angles = times[:, None] * 1e-4 ** (torch.arange(0, width, 2, device=times.device) / width)
    x, y = turned.unflatten(-1, (-1, 2)).unbind(-1)
    pairs = torch.stack([x * angles.cos() - y * angles.sin(), y * angles.cos() + x * angles.sin()], dim=-1)
    return torch.cat([pairs.flatten(-2), kept], dim=-1)


class RoutedNetworks(nn.Module):
    """Gated feed-forward networks. A token's distances to their centroids are the logits by which two are chosen."""

    def __init__(self, width: int, hidden: int, routes: int) -> None:
        super().__init__()
        self.centroids = nn.Parameter(torch.empty(routes, width))
        self.gate = nn.Parameter(torch.empty(routes, hidden, width))
        self.up = nn.Parameter(torch.empty(routes, hidden, width))
        self.down = nn.Parameter(torch.empty(routes, width, hidden))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw each weight by its number of inputs."""
        for weight in self.parameters():
            nn.init.normal_(weight, std=0.5 * weight.shape[-1] ** -0.5)

    def forward(self, tokens: Tensor) -> Tensor:
        """Run each network on the tokens that chose it; or on all, where a graph cannot depend on values."""
        rows = tokens.flatten(0, -2)
        squares = rows.square().sum(1, keepdim=True) - 2 * rows @ self.centroids.T + self.centroids.square().sum(1)
        logits, chosen = squares.clamp_min(1e-12).sqrt().topk(_CHOSEN)
        shares = torch.zeros_like(squares).scatter(1, chosen, logits.softmax(1).to(squares))
        is_sparse = may_read(rows)
        total = torch.zeros_like(rows)
        networks = zip(self.gate.unbind(), self.up.unbind(), self.down.unbind(), strict=True)
        for route, (gate, up, down) in enumerate(networks):
            own = shares[:, route].nonzero()[:, 0] if is_sparse else torch.arange(rows.shape[0], device=rows.device)
            output = (functional.silu(rows[own] @ gate.T) * (rows[own] @ up.T)) @ down.T
            total = total.index_add(0, own, (output * shares[own, route, None]).to(total))
        return total.view_as(tokens)
