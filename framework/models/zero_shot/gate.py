"""The gate: a small network that corrects each expert's estimated error, and gives the experts their shares."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from framework.models.zero_shot.cues import BLEND_CUES, OWN_CUES, Cues
from framework.models.zero_shot.experts import EXPERTS, PERSISTENCE

_WIDTH = 32
_ROUNDS = 2
_SHARPNESS = 4  # an expert's share falls as this power of its estimated error
_MOST_CORRECTION = 1.0  # of a logarithm. A gate that may overrule any evidence errs on data unlike its draws.
_MARGIN = 1.3  # on the error over persistence's, before it is learned
_DIGITS = 5  # of a stored weight


class Verdict(NamedTuple):
    """What the gate makes of some cues, whose leading axes each tensor has."""

    shares: Tensor  # (…, expert)
    errors: Tensor  # (…, expert): the estimated error of each expert's frame
    error: Tensor  # (…): that of the fused frame
    over_persistence: Tensor  # (…): its error over persistence's, which the true ratio seldom exceeds


class Gate(nn.Module):
    """Weights the experts for one lead and field. Until it is trained, it goes by the rule of the second start alone.

    All the experts pass through the same layers, and differ only in an embedding. In each round they are seen beside
    the blend of the round before, so that the gate can tell which of them err in different ways.
    """

    def __init__(self) -> None:
        super().__init__()
        self.embeddings = nn.ParameterDict({name: torch.zeros(_WIDTH) for name in EXPERTS})
        self.lift = nn.Linear(OWN_CUES + BLEND_CUES, _WIDTH)
        self.own = nn.Linear(_WIDTH, _WIDTH)
        self.blend = nn.Linear(_WIDTH, _WIDTH, bias=False)
        self.of_expert = nn.Linear(_WIDTH, 2)
        self.of_blend = nn.Linear(_WIDTH, 2)
        for weight in (*self.of_expert.parameters(), *self.of_blend.parameters()):
            nn.init.zeros_(weight)

    def forward(self, cues: Cues) -> Verdict:
        """Judge the experts, and then their blend."""
        shares = _shares(cues, -_SHARPNESS * cues.error.log())
        for _ in range(_ROUNDS):
            outputs = self.of_expert(self._hidden(cues, shares.detach())).double()
            correction, preference = (_MOST_CORRECTION * (outputs / _MOST_CORRECTION).tanh()).unbind(-1)
            errors = cues.error * correction.exp()
            shares = _shares(cues, preference - _SHARPNESS * errors.log())
        fixed = shares.detach()
        pooled = (self._hidden(cues, fixed) * fixed[..., None].float()).sum(-2)
        correction, margin = self.of_blend(pooled).double().exp().unbind(-1)
        error = (fixed * errors.detach().log()).sum(-1).exp() * correction
        persistence = errors[..., PERSISTENCE]
        return Verdict(shares, errors, error, _MARGIN * margin * (error / persistence).detach())

    def _hidden(self, cues: Cues, shares: Tensor) -> Tensor:
        """(…, expert, width): each expert beside the blend with these shares."""
        embeddings = torch.stack([self.embeddings[name] for name in EXPERTS])
        lifted = functional.gelu(self.lift(torch.cat([cues.own, cues.of_blend(shares)], dim=-1)) + embeddings)
        blend = (lifted * shares[..., None].float()).sum(-2, keepdim=True)
        return lifted + functional.gelu(self.own(lifted) + self.blend(blend))

    def to_json(self) -> dict[str, Any]:
        """The weights, by name."""
        return {name: _rounded(weight.tolist()) for name, weight in self.state_dict().items()}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Gate":
        """Read what `to_json` wrote, onto the CPU. A weight that is absent is zero."""
        with torch.device("meta"):
            gate = cls()
        weights = {}
        for name, blank in gate.state_dict().items():
            stored = content[name] if name in content else torch.zeros(blank.shape, device="cpu").tolist()
            weights[name] = torch.tensor(stored, dtype=torch.float32, device="cpu")
            if weights[name].shape != blank.shape or not weights[name].isfinite().all():
                raise ValueError(f"the gate's {name} is not {' by '.join(map(str, blank.shape))} finite numbers")
        gate.load_state_dict(weights, assign=True)
        return gate.requires_grad_(False)


def _shares(cues: Cues, logits: Tensor) -> Tensor:
    return logits.where(cues.is_live, -torch.inf).softmax(-1)


def _rounded(values: Any) -> Any:
    return [_rounded(one) for one in values] if isinstance(values, list) else float(f"{values:.{_DIGITS}g}")
