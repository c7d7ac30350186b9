"""Fit the gate's weights to recorded forecasts."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from data_tools.seeding import random_for
from framework.models.zero_shot.cues import Cues
from framework.models.zero_shot.evidence import sizes_in
from framework.models.zero_shot.experts import EXPERTS, FALLBACKS, PERSISTENCE
from framework.models.zero_shot.gate import Gate, Verdict
from framework.training.gate.records import Record

_STEPS_FOR_A_DRAW = 4  # so that a few leave the rule nearly as it is
_MOST_STEPS = 20_000
_SERIES = 48  # in a batch, each of one field
_LEADS = 4  # of each series
_LEARNING_RATE = 5e-3
_WEIGHT_DECAY = 1.0
_CUE_NOISE = 0.1
_VARIANTS = 3  # of each record: as it is, and with some experts left out, as on domains where they do not apply
_LEFT_OUT = 0.25
_TOLERATED = 1.3  # the fused error over the best expert's, beyond which the loss grows faster
_QUANTILE = 0.85  # of the error over persistence's
_LARGEST_MISS = 8.0  # in the logarithm of an expert's error. One that has blown up teaches no more than that.


class _Examples:
    """The cues and true errors of all the records, as rows, from which batches of leads are drawn."""

    def __init__(self, records: Sequence[Record], random: np.random.Generator) -> None:
        cues, errors = [], []
        self._series: list[np.ndarray] = []  # the rows of each field's leads
        chances = []
        first = 0
        # The samples of one draw are alike, and large frames have few.
        weighted = [(sample, len(record.errors) ** -0.5) for record in records for sample in record.samples()]
        for record, weight in weighted:
            evidence = record.evidence
            has_truth = sizes_in(record.errors)[..., PERSISTENCE] > evidence.rounding
            is_useful = (has_truth & evidence.is_tested & (evidence.change > evidence.rounding)).numpy()
            for variant in range(_VARIANTS):
                is_kept = torch.from_numpy(random.random(len(EXPERTS)) >= (_LEFT_OUT if variant else 0))
                is_kept[list(FALLBACKS)] = True
                rows = first + np.arange(is_useful.size).reshape(is_useful.shape)
                first += is_useful.size
                cues.append(Cues.of(evidence._replace(is_live=evidence.is_live & is_kept)))
                errors.append(record.errors)
                series = [leads[useful] for leads, useful in zip(rows.T, is_useful.T, strict=True) if useful.any()]
                self._series += series
                chances += [weight * (1 if variant else 2 * _VARIANTS) / len(series) for _ in series]
        self._chances = np.array(chances) / max(sum(chances), 1)
        self._columns = [
            torch.cat([part.flatten(0, 1) for part in parts]) for parts in (*zip(*cues, strict=True), errors)
        ]

    def __len__(self) -> int:
        return len(self._series)

    def batch(self, random: np.random.Generator) -> tuple[Cues, Tensor]:
        """Cues and Gram matrices of errors, with the axes (series, lead). The leads are spread over each rollout."""
        places = (np.arange(_LEADS) + random.random((_SERIES, _LEADS))) / _LEADS
        chosen = (self._series[number] for number in random.choice(len(self), _SERIES, p=self._chances))
        rows = np.stack([leads[(len(leads) * at).astype(int)] for leads, at in zip(chosen, places, strict=True)])
        *columns, errors = (column[torch.from_numpy(rows)] for column in self._columns)
        cues = Cues(*columns)
        # The same for all the leads of a series, so that the gate cannot know a record by its cues.
        noise = torch.from_numpy(random.standard_normal((_SERIES, 1, *cues.own.shape[2:]), np.float32))
        return cues._replace(own=cues.own + _CUE_NOISE * noise), errors


@torch.enable_grad()
def fitted_gate(records: Sequence[Record], seed: int) -> Gate:
    """The gate that makes the logarithm of the fused error least, and estimates that error. It starts as the rule."""
    random = random_for(seed, "gate")
    examples = _Examples(records, random)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(random.integers(2**63)))
        gate = Gate()
    steps = min(_STEPS_FOR_A_DRAW * len(records), _MOST_STEPS) if len(examples) else 0
    optimiser = torch.optim.AdamW(gate.parameters(), weight_decay=_WEIGHT_DECAY)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * min((step + 1) / 50, 1 - step / steps)
        cues, errors = examples.batch(random)
        optimiser.zero_grad()
        _loss(gate(cues), cues, errors).backward()
        if torch.nn.utils.clip_grad_norm_(gate.parameters(), 1.0).isfinite():
            optimiser.step()
    return gate.requires_grad_(False)


def fused_error(shares: Tensor, errors: Tensor) -> Tensor:
    """(…): the error of the blend with these `shares`, from the Gram matrices of the experts' `errors`."""
    return (shares[..., None, :] @ errors @ shares[..., None])[..., 0, 0].clamp_min(1e-60).sqrt()


def _loss(verdict: Verdict, cues: Cues, errors: Tensor) -> Tensor:
    """The loss of a batch with the axes (series, lead)."""
    own = sizes_in(errors) + cues.rounding
    fused = fused_error(verdict.shares, errors) + cues.rounding[..., 0]
    best = own.where(cues.is_live, torch.inf).mean(1).amin(-1)
    regret = (fused.mean(1) / best).log()
    of_shares = fused.log().mean() + regret.mean() + (regret - math.log(_TOLERATED)).clamp(0, 2).square().mean()

    fused = fused.detach()
    misses = (verdict.errors / own).log().clamp(-_LARGEST_MISS, _LARGEST_MISS)[cues.is_live]
    of_experts = functional.smooth_l1_loss(misses, torch.zeros_like(misses), beta=0.3)
    of_blend = functional.smooth_l1_loss(verdict.error.log(), fused.log(), beta=0.3)
    excess = (fused / own[..., PERSISTENCE] / verdict.over_persistence).log()
    of_margin = torch.maximum(_QUANTILE * excess, (_QUANTILE - 1) * excess).mean()
    return of_shares + of_experts + of_blend + of_margin
