"""Turn the evidence into the gate's inputs. They are ratios, so no unit, offset or time step reaches a weight."""

from typing import NamedTuple

import torch
from torch import Tensor

from framework.models.zero_shot.evidence import Evidence, sizes_in
from framework.models.zero_shot.experts import FALLBACKS, MEAN, PERSISTENCE

OWN_CUES = 38
BLEND_CUES = 10
_SMALLEST_RATIO = 1e-5  # a smaller one would tell only of rounding, and so of the offset and the type of the values


class Cues(NamedTuple):
    """The evidence as the gate reads it. Each tensor starts with the same axes, which may be any."""

    own: Tensor  # (…, expert, cue)
    is_live: Tensor  # (…, expert)
    error: Tensor  # (…, expert): by the rule of the second start
    grams: Tensor  # (…, 4, expert, expert): of the moves, the first and last held-back errors, and the revisions
    reach: Tensor  # (…, 1)
    furthest: Tensor  # (…, 1)
    rounding: Tensor  # (…, 1)

    @classmethod
    def of(cls, evidence: Evidence) -> "Cues":
        """Read evidence whose last leading axis is that of the fields."""
        grams = torch.stack([evidence.moves, evidence.first_errors, evidence.last_errors, evidence.revisions], dim=-3)
        reach, furthest, rounding = (some[..., None] for some in (evidence.reach, evidence.furthest, evidence.rounding))
        cues = torch.broadcast_tensors(*_of_experts(evidence), *_of_history(evidence))
        own = torch.stack(cues, dim=-1).nan_to_num(0, 0, 0).where(evidence.is_live[..., None], 0).float()
        return cls(
            own, evidence.is_live, _starting_error(evidence), grams, reach + rounding, furthest + rounding, rounding
        )

    def of_blend(self, shares: Tensor) -> Tensor:
        """(…, expert, cue): how each expert stands to the blend with these `shares`, (…, expert)."""
        products = (self.grams @ shares[..., None, :, None])[..., 0] + self.rounding[..., None] ** 2
        squares = (products * shares[..., None, :]).sum(-1, keepdim=True).clamp_min(self.rounding[..., None] ** 2)
        moved, _, tested, revision = squares.sqrt().unbind(-2)
        own_move = sizes_in(self.grams[..., 0, :, :]) + self.rounding
        apart = (own_move**2 - 2 * products[..., 0, :] + moved**2).clamp_min(0).sqrt() + self.rounding
        error = self.typical_error(shares)
        # Below 1, more of the expert would have made the blend's error, or its revision, smaller.
        slopes = (products / squares)[..., 1:, :].sub(1).clamp(-1e30, 1e30).float().asinh().asinh().unbind(-2)
        ratios = [apart / error, apart / self.error, moved / self.reach, tested / error, revision / error]
        cosine = (products[..., 0, :] / (own_move * moved)).clamp(-1, 1)
        cues = torch.broadcast_tensors(*map(_squashed, ratios), *slopes, cosine.float(), shares.float())
        return torch.stack(cues, dim=-1).nan_to_num(0, 0, 0).where(self.is_live[..., None], 0)

    def typical_error(self, shares: Tensor) -> Tensor:
        """(…, 1): the geometric mean of the experts' errors by the rule, weighted by their `shares`."""
        return (shares * self.error.log()).sum(-1, keepdim=True).exp()


def _starting_error(evidence: Evidence) -> Tensor:
    """(…, field, expert): the estimate that the gate corrects."""
    # An error levels off at the distance from an unrelated truth, unless the revisions show more.
    unrelated = sizes_in(evidence.moves).hypot(evidence.reach.maximum(evidence.furthest)[..., None])
    biased = evidence.error.minimum(unrelated).maximum(evidence.revised)
    return (biased * evidence.revised).sqrt()  # halfway, since some experts have such a bias and others have none


def _of_experts(evidence: Evidence) -> list[Tensor]:
    """The cues that differ between experts, each (…, field, expert)."""
    rounding = evidence.rounding[..., None]
    first, last, moved, revision = (
        sizes_in(gram) + rounding
        for gram in (evidence.first_errors, evidence.last_errors, evidence.moves, evidence.revisions)
    )
    reach, change, amplitude, roughness, pace = (
        some + rounding
        for some in (
            evidence.reach[..., None],
            evidence.change[..., None],
            evidence.amplitude,
            evidence.roughness,
            evidence.pace,
        )
    )
    error = _starting_error(evidence)
    apart = _distances(evidence.moves) + rounding[..., None]
    is_rival = evidence.is_live[..., None, :] & ~torch.eye(error.shape[-1], dtype=torch.bool)
    is_rival[..., FALLBACKS] = False
    nearest = apart.where(is_rival, torch.inf).amin(-1).minimum(reach)

    def over_best(values: Tensor) -> Tensor:
        return values / values.where(evidence.is_live, torch.inf).amin(-1, keepdim=True)

    def over_persistence(values: Tensor) -> Tensor:
        return values / values[..., PERSISTENCE, None]

    shared_by_fields = [_squashed(ratio) for ratio in (over_best(error), over_persistence(last), revision / reach)]
    ratios = [
        error / reach,
        evidence.error / evidence.revised,
        over_best(evidence.revised),
        over_best(first),
        over_best(last),
        over_best(revision),
        over_persistence(first),
        last / first,
        revision / last,
        revision / error,
        moved / reach,
        moved / error,
        pace / change,
        apart[..., MEAN] / apart[..., PERSISTENCE, MEAN, None],
        nearest / error,
        nearest / reach,
        over_persistence(amplitude),
        over_persistence(roughness),
        evidence.misfit,
    ]
    is_moving = (evidence.change > evidence.rounding)[..., None]  # a constant field says nothing of the others
    means = [(cue * is_moving).sum(-2, keepdim=True) / is_moving.sum(-2, keepdim=True) for cue in shared_by_fields]
    worst = [cue.where(is_moving, -torch.inf).amax(-2, keepdim=True) for cue in shared_by_fields[::2]]
    return [*map(_squashed, ratios), *shared_by_fields, *means, *worst]


def _of_history(evidence: Evidence) -> list[Tensor]:
    """The cues that all the experts share, each (…, field, 1)."""
    change, reach, furthest, bend, change_roughness, from_mean, last_change = (
        some + evidence.rounding
        for some in (
            evidence.change,
            evidence.reach,
            evidence.furthest,
            evidence.bend,
            evidence.change_roughness,
            sizes_in(evidence.moves)[..., MEAN],
            sizes_in(evidence.first_errors)[..., PERSISTENCE],
        )
    )
    ratios = [
        evidence.lead / 5,
        evidence.frames / 10,
        change / evidence.spread.clamp_min(evidence.rounding),
        furthest / change,
        reach / furthest,
        from_mean / change,
        last_change / change,
        bend / change,
        (change_roughness / change).where(evidence.change_roughness > 0, 1),
    ]
    cues = [*map(_squashed, ratios), evidence.lead.reciprocal(), evidence.points.rsqrt()]
    return [cue[..., None] for cue in cues]


def _distances(gram: Tensor) -> Tensor:
    """(…, expert, expert): between each two of the differences in a Gram matrix."""
    squares = gram.diagonal(dim1=-2, dim2=-1)
    return (squares[..., None] + squares[..., None, :] - 2 * gram).clamp_min(0).sqrt()


def _squashed(ratio: Tensor) -> Tensor:
    """About the logarithm of a ratio near 1, and never far from 0."""
    return ratio.clamp(_SMALLEST_RATIO, 1 / _SMALLEST_RATIO).log().float().asinh()
