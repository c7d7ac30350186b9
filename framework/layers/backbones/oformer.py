"""OFormer: Galerkin attention with rotary positions, a decoder that queries by position, and a latent step."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from framework.bases.basis import Kind, Transform
from framework.layers.backbone import Backbone, perceptron
from framework.layers.backbones.tokens import Phases, attend, head_width, sinusoids


class OFormer(Backbone):
    """A transformer whose tokens are the points, with `layers` blocks in its encoder and one in its decoder."""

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
