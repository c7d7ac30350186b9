"""Transformers whose tokens are the points: OFormer and VCNeF."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from framework.bases.basis import Kind, Transform
from framework.layers.backbone import Backbone, perceptron
from framework.layers.backbones.tokens import Phases, attend, head_width, sinusoids


class OFormer(Backbone):
    """Galerkin attention with rotary positions: `layers` blocks encode, one decodes, and a latent step follows."""

    def __init__(self, width: int, kinds: Sequence[Kind], layers: int = 4, heads: int = 2) -> None:
        super().__init__()
        self.require_positive(layers=layers, heads=heads)
        self.require_space(kinds)
        self.rotation = Phases(kinds, head_width(width, heads, in_pairs=True) // 2, spread=3.0)
        self.encoder = nn.ModuleList(_GalerkinBlock(width, heads) for _ in range(layers))
        self.phases = Phases(kinds, width, spread=3.0)
        self.query = perceptron(2 * width, width, width)
        self.decoder = _GalerkinBlock(width, heads)
        self.propagator = perceptron(width, width, width, width)

    def forward(self, v: Tensor, basis: Transform, decay: Tensor | None = None) -> Tensor:
        """Encode v (*space, batch, width), decode it at the same points, and take one latent step."""
        tokens = v.flatten(0, -3)
        angles = self.rotation(basis)[:, None, None]
        rotary = angles.cos(), angles.sin()
        for block in self.encoder:
            tokens = block(tokens, tokens, rotary, basis)
        # The queries lie at the input's own points, so each also starts from its point's encoding.
        latent = self.decoder(tokens + self.query(sinusoids(self.phases(basis)))[:, None], tokens, rotary, basis)
        return (latent + self.propagator(latent)).reshape(v.shape)


class _GalerkinBlock(nn.Module):
    """Attention of the targets to the sources, with normalised keys and values, and then a perceptron."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self._heads = heads
        self.queries, self.keys, self.values, self.output = (nn.Linear(width, width) for _ in range(4))
        self.feed_forward = perceptron(width, 2 * width, width)

    def forward(self, targets: Tensor, sources: Tensor, rotary: tuple[Tensor, Tensor], basis: Transform) -> Tensor:
        queries = self.queries(targets).unflatten(-1, (self._heads, -1))
        keys, values = (linear(sources).unflatten(-1, (self._heads, -1)) for linear in (self.keys, self.values))
        keys, values = (functional.layer_norm(each, each.shape[-1:]) for each in (keys, values))
        queries, keys = (_rotate(each, *rotary) for each in (queries, keys))
        tokens = targets + self.output(attend(queries, keys, values, basis).flatten(-2))
        return tokens + self.feed_forward(tokens)


def _rotate(values: Tensor, cosine: Tensor, sine: Tensor) -> Tensor:
    first, second = values.chunk(2, dim=-1)
    return torch.cat([first * cosine - second * sine, first * sine + second * cosine], dim=-1)


class VCNeF(Backbone):
    """A conditional neural field: `layers` blocks encode the state, and as many modulate the field by it."""

    def __init__(self, width: int, kinds: Sequence[Kind], layers: int = 4, heads: int = 2) -> None:
        super().__init__()
        self.require_positive(layers=layers, heads=heads)
        self.require_space(kinds)
        self.phases = Phases(kinds, width, spread=3.0)
        self.position = nn.Linear(2 * width, width)
        self.query = nn.Linear(2 * width, width)
        self.encoder = nn.ModuleList(_TransformerBlock(width, heads) for _ in range(layers))
        self.modulations = nn.ModuleList(_TransformerBlock(width, heads) for _ in range(layers))

    def forward(self, v: Tensor, basis: Transform, decay: Tensor | None = None) -> Tensor:
        """Encode v (*space, batch, width), and give the modulated field at the same points."""
        positions = sinusoids(self.phases(basis))[:, None]
        state = v.flatten(0, -3) + self.position(positions)
        for block in self.encoder:
            state = block(state, basis)
        field = self.query(positions).expand_as(state)
        for block in self.modulations:
            field = block(field, basis, state)
        return field.reshape(v.shape)


class _Attention(nn.Module):
    """Residual self-attention with the kernel (elu(q) + 1) · (elu(k) + 1), normalised."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self._shape = (3, heads, head_width(width, heads))
        self.norm = nn.LayerNorm(width)
        self.inputs = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)

    def forward(self, tokens: Tensor, basis: Transform) -> Tensor:
        queries, keys, values = self.inputs(self.norm(tokens)).unflatten(-1, self._shape).unbind(-3)
        sums = attend(_positive(queries), _positive(keys), functional.pad(values, (0, 1), value=1.0), basis)
        return tokens + self.output((sums[..., :-1] / (sums[..., -1:] + 1e-6)).flatten(-2))


def _positive(values: Tensor) -> Tensor:
    return functional.elu(values) + 1


class _TransformerBlock(nn.Module):
    """Attention and a perceptron. It encodes the tokens, or given a `state`, modulates them by it."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention = _Attention(width, heads)
        self.feed_forward = perceptron(width, 2 * width, width)

    def forward(self, tokens: Tensor, basis: Transform, state: Tensor | None = None) -> Tensor:
        attended = self.attention(tokens, basis)
        if state is None:
            return attended + self.feed_forward(attended)
        return tokens + self.feed_forward(_positive(attended) * state)
