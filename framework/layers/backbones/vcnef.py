"""VCNeF: a neural field over all points at once, modulated by a linear transformer's encoding of the state."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from framework.bases.basis import Kind, Transform
from framework.layers.backbone import Backbone, perceptron
from framework.layers.backbones.tokens import Phases, attend, head_width, sinusoids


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
