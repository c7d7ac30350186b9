"""An ensemble's CRPS, spread, and ranks of the truth."""

import torch
from torch import Tensor

from data_tools.geometry.domain import Domain
from framework.evaluation.scoring.metrics import FrameIntegrals
from framework.evaluation.scoring.scores import FrameChunk

_BY_LEAD = ("crps", "mae", "ensemble_variance", "ensemble_mse")


class EnsembleScores:
    """Scores the members of a batch's rollouts, a chunk at a time. Where the truth is NaN nothing is scored."""

    def __init__(self, domain: Domain) -> None:
        self._shares = torch.from_numpy(domain.area_shares())
        self._integrals = FrameIntegrals(domain)
        self._ranks: Tensor | None = None  # (batch, rank): the area at which the truth had each, over frames and fields

    def add(self, chunk: FrameChunk) -> None:
        """Take the next frames."""
        missing = chunk.truth.isnan()
        errors = (chunk.members - chunk.truth).sort(dim=0).values.double()
        count = len(errors)
        # The mean distance between two different members follows from their order. That makes the CRPS unbiased.
        weights = (2 * torch.arange(count).to(errors) + 1 - count) / (count * (count - 1))
        pointwise = (
            errors.abs().mean(0) - torch.tensordot(weights, errors, 1),
            (chunk.prediction - chunk.truth).abs(),
            errors.var(0),
            errors.mean(0).square(),
        )
        self._integrals.add("known", ~missing)
        for name, values in zip(_BY_LEAD, pointwise, strict=True):
            self._integrals.add(name, values.masked_fill(missing, 0))
        areas = (~missing * self._shares.to(errors)).flatten(1)
        below = (errors < 0).sum(0).flatten(1)
        ties = (errors == 0).sum(0).flatten(1)
        # A tie is shared evenly among its ranks: by steps up and down, which are summed afterwards.
        steps = errors.new_zeros(len(areas), count + 2)
        steps.scatter_add_(1, below, areas / (ties + 1)).scatter_add_(1, below + ties + 1, -areas / (ties + 1))
        ranks = steps.cumsum(1)[:, :-1].clamp_min(0)
        self._ranks = ranks if self._ranks is None else self._ranks + ranks

    def rows(self) -> dict[str, Tensor]:
        """Each score, with a row for each rollout; none if no members were added."""
        if self._ranks is None:
            return {}
        known = self._integrals["known"]
        rows = {f"{name}_by_lead": self._integrals[name] / known for name in _BY_LEAD}
        is_lost = rows["crps_by_lead"].isinf().flatten(1).any(1, keepdim=True)  # such a member has no rank
        histogram = self._ranks / self._ranks.sum(1, keepdim=True)
        return rows | {"rank_histogram": histogram.masked_fill(is_lost, torch.inf)}
