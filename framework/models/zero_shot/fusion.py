"""Fuse the experts' forecasts by the gate's shares, frame by frame."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from framework.models.problem import Fusion, Problem
from framework.models.second_start import error_ratio
from framework.models.zero_shot.cues import Cues
from framework.models.zero_shot.evidence import Evidence
from framework.models.zero_shot.experts import EQUATION, EXPERTS, PERSISTENCE
from framework.models.zero_shot.gate import Gate, Verdict
from framework.models.zero_shot.panel import Panel, Start

_MATERIAL = 0.2  # the share of a field from which an expert's bounds count as the forecast's


class FusedRollout:
    """One rollout of the mixture. Ask it for each step once, in order."""

    def __init__(self, problem: Problem, start: Start, gate: Gate) -> None:
        self._problem = problem
        self._panel = Panel(_first_copy(problem), start)
        self._gate = gate

    def next_frame(self, step: int, before: Tensor) -> Tensor:
        """The fused frame after `before`. An ensemble's members keep their differences from the first copy."""
        problem = self._problem
        frames, is_bounded, evidence = next(self._panel)
        evidence = Evidence(*(some.cpu() for some in evidence))  # the gate is too small to gain from a GPU
        verdict = self._gate(Cues.of(evidence))
        shares = verdict.shares.to(frames)
        # As a sum of differences from the leading expert, so that whatever all agree on is kept exactly.
        leading = shares.argmax(-1).expand(1, *frames.shape[1:])
        base = frames.gather(0, leading)[0]
        fused = base + ((frames - base).movedim(0, -1) * shares).sum(-1)
        if problem.on_bound:
            problem.on_bound(step, (is_bounded & (shares > _MATERIAL).any(1)).any(1).repeat(problem.copies))
        if problem.on_fusion:
            problem.on_fusion(step, self._fusion(verdict, evidence, shares))
        if problem.copies == 1:
            return fused
        copies = before.unflatten(-2, (problem.copies, -1))
        return (fused.unsqueeze(-3) + (copies - copies[..., :1, :, :])).flatten(-3, -2)

    def _fusion(self, verdict: Verdict, evidence: Evidence, shares: Tensor) -> Fusion:
        rollouts = self._panel.rollouts
        # A constant field has no say in whether the forecast beats persistence.
        is_judged = evidence.is_tested & (evidence.change > evidence.rounding)
        persistence = (verdict.errors[..., PERSISTENCE] / evidence.spread).where(is_judged, torch.nan)
        over_persistence = error_ratio(verdict.over_persistence * persistence, persistence)
        error = verdict.error.where(evidence.is_tested, torch.nan)
        lines = rollouts[EQUATION].lines if EQUATION in rollouts else None
        by_name = {EXPERTS[place]: shares[..., place] for place in rollouts}
        return Fusion(by_name, error.to(shares), over_persistence.to(shares), lines or [[]] * len(shares))


def _first_copy(problem: Problem) -> Problem:
    """An ensemble's problem without its members."""
    if problem.copies == 1:
        return problem
    batch = len(problem.params) // problem.copies
    own: dict[str, Any] = {"forcing": _FirstSamples(problem.forcing, batch)}
    for name in ("frames", "params", "static", "forcing", "known", "phases", "measured"):
        if isinstance(values := getattr(problem, name), Tensor):
            own[name] = values[..., :batch, :].contiguous()
    intervals = None if problem.intervals is None else problem.intervals[:, :batch]
    return replace(problem, copies=1, intervals=intervals, **own)


class _FirstSamples:
    """Stands for the first samples of forcing that is streamed."""

    def __init__(self, forcing: Tensor, batch: int) -> None:
        self.shape = torch.Size([*forcing.shape[:-2], batch, forcing.shape[-1]])
        self._forcing = forcing

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, frames: int | slice) -> Tensor:
        return self._forcing[frames][..., : self.shape[-2], :]
