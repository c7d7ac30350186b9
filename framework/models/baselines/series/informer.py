"""Informer (Zhou and others, 2021): a transformer of long series, with sparse attention, that decodes in one pass."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from data_tools.errors import OpmixError
from framework.layers.backbone import perceptron
from framework.layers.backbones.tokens import head_width
from framework.models.baselines.forecasters import DirectForecaster
from framework.models.settings import FamilySpec, ModelSettings

_SAMPLING = 5  # the queries that attend, and the keys by which they are chosen, for each e-fold of the length


def sparse_attention(queries: Tensor, keys: Tensor, values: Tensor, is_causal: bool) -> Tensor:
    """ProbSparse self-attention on (batch, head, time, channel).

    Only the queries whose scores are the least uniform attend. The others take the mean of what they may see.
    """
    length, channels = queries.shape[-2:]
    count = min(_SAMPLING * math.ceil(math.log(length + 1)), length)
    places = torch.arange(length, device=queries.device)
    # Evenly spaced keys stand in for random ones, so that a step repeats exactly.
    sampled = queries @ keys[..., places[:count] * length // count, :].mT
    active = (sampled.amax(-1) - sampled.mean(-1)).topk(count).indices[..., None]
    rows = active.expand(-1, -1, -1, channels)
    scores = queries.gather(2, rows) @ keys.mT / channels**0.5
    if is_causal:
        scores = scores.masked_fill(places > active, -torch.inf)
    lazy = values.cumsum(2) / (places[:, None] + 1) if is_causal else values.mean(2, keepdim=True).expand_as(values)
    return lazy.scatter(2, rows, scores.softmax(-1) @ values)


class Informer(DirectForecaster):
    """An encoder of `layers` that halves the series between each two, and a decoder of one.

    The decoder reads the newest half horizon of frames, and then zeros in the place of those to predict.
    """

    def __init__(
        self,
        settings: ModelSettings,
        families: Sequence[FamilySpec],
        horizon: int = 96,
        layers: int = 2,
        heads: int = 8,
    ) -> None:
        super().__init__(settings, families, horizon)
        if not (1 <= layers <= 16 and heads >= 1):
            raise OpmixError(f"Informer needs 1 to 16 layers and a head or more, and not {layers} and {heads}.")
        width = settings.width
        fields = len(families[0].description.fields)
        head_width(width, heads, in_pairs=True)  # refuses a width that the heads cannot share
        self.embeddings = nn.ModuleList(nn.Conv1d(fields, width, 3, padding=1) for _ in range(2))
        self.encoder = nn.ModuleList(_InformerLayer(width, heads, is_decoder=False) for _ in range(layers))
        self.distilling = nn.ModuleList(nn.Conv1d(width, width, 3, padding=1) for _ in range(layers - 1))
        self.decoder = _InformerLayer(width, heads, is_decoder=True)
        self.head = nn.Linear(width, fields)

    def ahead(self, history: Tensor) -> Tensor:
        """All the frames of the horizon, from one pass of the decoder."""
        memory = self.encoder[0](_with_positions(self.embeddings[0](history.mT).mT))
        for convolution, layer in zip(self.distilling, self.encoder[1:], strict=True):
            memory = layer(functional.max_pool1d(functional.elu(convolution(memory.mT)), 3, 2, 1).mT)
        start = functional.pad(history[:, -max(self.horizon // 2, 1) :].mT, (0, self.horizon))
        return self.head(self.decoder(_with_positions(self.embeddings[1](start).mT), memory)[:, -self.horizon :])


def _with_positions(tokens: Tensor) -> Tensor:
    length, width = tokens.shape[1:]
    rates = 1e-4 ** (torch.arange(0, width, 2, device=tokens.device) / width)
    phases = torch.arange(length, device=tokens.device)[:, None] * rates
    return tokens + torch.stack([phases.sin(), phases.cos()], dim=-1).flatten(1)


class _InformerAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self._heads = heads
        self.maps = nn.ModuleList(nn.Linear(width, width) for _ in range(4))
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, memory: Tensor | None, is_causal: bool = False) -> Tensor:
        """Sparse attention among the tokens; or, given a memory, full attention from them to it."""
        attended = tokens if memory is None else memory
        sources = (tokens, attended, attended)
        queries, keys, values = (
            self.maps[n](one).unflatten(-1, (self._heads, -1)).transpose(1, 2) for n, one in enumerate(sources)
        )
        if memory is None:
            mixed = sparse_attention(queries, keys, values, is_causal)
        else:
            mixed = functional.scaled_dot_product_attention(queries, keys, values)
        return self.norm(tokens + self.maps[3](mixed.transpose(1, 2).flatten(2)))


class _InformerLayer(nn.Module):
    def __init__(self, width: int, heads: int, is_decoder: bool) -> None:
        super().__init__()
        self.own = _InformerAttention(width, heads)
        self.cross = _InformerAttention(width, heads) if is_decoder else None
        self.network = perceptron(width, 4 * width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, memory: Tensor | None = None) -> Tensor:
        tokens = self.own(tokens, None, is_causal=self.cross is not None)
        tokens = self.cross(tokens, memory) if self.cross else tokens
        return self.norm(tokens + self.network(tokens))
