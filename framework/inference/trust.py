"""How far to trust each forecast of a batch, in figures and in words."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from data_tools.notices import Notice
from framework.bases.selection import area_shares_of
from framework.inference.attribution import Attribution
from framework.inference.error_estimates import FromFusion, estimator_for, good_for
from framework.inference.familiarity import unfamiliar
from framework.inference.inputs import Inputs
from framework.models.calibration import Calibration
from framework.models.model import Model
from framework.models.problem import Problem


class Trust(NamedTuple):
    """What is known of some forecasts without their truth. Each is (batch,). A lead counts from 1, and 0 is none."""

    good_for: np.ndarray  # the leading frames that are expected to beat persistence
    is_estimated: np.ndarray  # whether the error could be estimated
    is_unfamiliar: np.ndarray  # whether the input lies outside the training data
    bounded_from: np.ndarray  # the first lead at which a bound of the model acted
    diverged_from: np.ndarray  # the first lead that is not finite

    @classmethod
    def joined(cls, parts: Sequence["Trust"]) -> "Trust":
        """That of several batches together."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def notices(self, steps: int, is_zero_shot: bool) -> list[Notice]:
        """Say how long forecasts of `steps` frames are good for, and why any should not be trusted."""
        notices = self._of_estimate(steps) + self._of_no_estimate(is_zero_shot)
        if self.is_unfamiliar.any():
            text = "unlike the training data, so the errors on val do not hold, and no frame counts as good."
            notices.append(
                Notice.note("trust", f"{self._some(self.is_unfamiliar, 'The input is', 'inputs are')} {text}")
            )
        if (leads := self.bounded_from[self.bounded_from > 0]).size:
            which = self._some(self.bounded_from > 0, "the forecast", "forecasts")
            text = f"a bound of the model held back {which}, from frame {leads.min()} on. True growth may be cut there."
            notices.append(Notice.warning("bound", text))
        if (leads := self.diverged_from[self.diverged_from > 0]).size:
            which = self._some(self.diverged_from > 0, "the rollout", "rollouts")
            notices.append(Notice.warning("diverged", f"{which} diverged, by frame {leads.min()}."))
        return notices

    def _of_estimate(self, steps: int) -> list[Notice]:
        is_judged = self.is_estimated & ~self.is_unfamiliar
        is_short = is_judged & (self.good_for < steps)
        if is_short.any():
            span = " to ".join(map(str, dict.fromkeys([self.good_for[is_short].min(), self.good_for[is_short].max()])))
            unit = "frame" if span == "1" else "frames"
            which = self._some(is_short, "the forecast is", "forecasts are")
            return [Notice.warning("trust", f"{which} good for {span} {unit}; then no better than persistence.")]
        which = self._some(is_judged, "The forecast is", "forecasts are")
        return [Notice.note("trust", f"{which} good for all {steps} frame(s).")] if is_judged.any() else []

    def _of_no_estimate(self, is_zero_shot: bool) -> list[Notice]:
        if self.is_estimated.all():
            return []
        if not is_zero_shot:
            text = "The error is not estimated: the model has no errors from a val split, which training stores."
            return [Notice.note("no_estimate", text)]
        text = (
            f"for {self._some(~self.is_estimated, 'this history', 'histories')}, the model cannot check itself: the "
            "last frame is missing or repeats the one before, or it has fewer than 3 frames of history, too few to "
            "read the equation. Give it more, ending on one that was measured; ten are good."
        )
        return [Notice.warning("no_estimate", text)]

    def _some(self, chosen: np.ndarray, only: str, several: str) -> str:
        return only if len(chosen) == 1 else f"{chosen.sum()} of {len(chosen)} {several}"


class TrustMonitor:
    """Follows the rollout of one batch: estimates the error of each frame, and notes its bounds and its experts.

    Attributes:
        estimator: Of the error, which also spreads an ensemble that has no calibration.
        calibration: What `val` showed of the family, if the model was trained on it.
        input_notices: A warning for each channel that lies outside the training data.
        shares: By expert, (batch, field): its share of the newest frame. It is empty unless the model fuses forecasts.
    """

    def __init__(self, model: Model, inputs: Inputs, problem: Problem, steps: int) -> None:
        view = problem.view
        batch = len(problem.params)
        self._problem = problem
        self.calibration: Calibration | None = None
        self._is_unfamiliar = np.zeros(batch, bool)
        self.input_notices: list[Notice] = []
        if not view.takes_any_family:
            self.calibration = model.calibrations.get(view.description.family)
            self._is_unfamiliar, self.input_notices = unfamiliar(view.spec, inputs.by_group(), inputs.domain)
        self._of_mixture = FromFusion(model, problem) if model.takes_effort else None
        self.estimator = self._of_mixture or estimator_for(model, problem, self.calibration)
        self.shares: dict[str, Tensor] = {}
        self._mean_shares: dict[str, Tensor] = {}
        self._over_persistence = problem.params.new_empty(batch, steps)
        self._bounded_from, self._diverged_from = problem.params.new_zeros(2, batch, dtype=torch.long)

    def watching(self, problem: Problem) -> Problem:
        """The problem whose rollout tells this monitor of its bounds and its fusion."""
        on_fusion = self._of_mixture.hear if self._of_mixture else None
        return replace(problem, on_bound=self._on_bound, on_fusion=on_fusion)

    def _on_bound(self, step: int, acted: Tensor) -> None:
        """Note the samples on which a bound acted in a step. An ensemble's members, which follow them, are left out."""
        self._bounded_from = _first(self._bounded_from, acted[: len(self._bounded_from)], step)

    @torch.no_grad()
    def error_of(self, step: int, frame: Tensor) -> Tensor:
        """The estimated error (batch, field), in physical units, of each standardised frame in turn."""
        error, over_persistence = self.estimator(step, frame)
        self._note_shares()
        if self._is_unfamiliar.any():  # nothing shows that the model is better than persistence there
            is_unfamiliar = torch.from_numpy(self._is_unfamiliar).to(frame.device)
            shares = area_shares_of(self._problem.domain, frame)
            moved = torch.tensordot(shares, (frame - self._problem.persistence()).square(), shares.ndim).sqrt()
            error = error.maximum(moved).where(is_unfamiliar[:, None], error)
            over_persistence = over_persistence.clamp_min(1).where(is_unfamiliar, over_persistence)
        std = self._problem.view.fields.std.to(frame)
        is_finite = (frame * std).isfinite().reshape(-1, *frame.shape[-2:]).all(0)
        self._diverged_from = _first(self._diverged_from, ~is_finite.all(1), step)
        self._over_persistence[:, step] = over_persistence.where(is_finite.all(1), torch.inf)
        return (error * std).where(is_finite, torch.inf)

    def _note_shares(self) -> None:
        if self._of_mixture and (fusion := self._of_mixture.fusion):
            self.shares = dict(fusion.shares)
            steps = self._over_persistence.shape[1]
            for name, share in self.shares.items():
                self._mean_shares[name] = self._mean_shares.get(name, 0) + share.double().mean(1) / steps

    def attributions(self) -> list[Attribution]:
        """The experts behind each sample's forecast, once it has ended. There are none unless the model fused any."""
        if not (self._of_mixture and (fusion := self._of_mixture.fusion)):
            return []
        shares = {name: means.tolist() for name, means in self._mean_shares.items()}
        return [
            Attribution({name: means[sample] for name, means in shares.items()}, "\n".join(lines) or None)
            for sample, lines in enumerate(fusion.equations)
        ]

    def trust(self) -> Trust:
        """What the rollout has shown, once it has ended."""
        over_persistence = self._over_persistence
        frames, is_estimated, bounded_from, diverged_from = (
            values.cpu().numpy()
            for values in (
                good_for(over_persistence),
                ~over_persistence[:, 0].isnan(),
                self._bounded_from,
                self._diverged_from,
            )
        )
        return Trust(frames, is_estimated, self._is_unfamiliar, bounded_from, diverged_from)


def _first(leads: Tensor, happens: Tensor, step: int) -> Tensor:
    return leads.masked_fill(happens & (leads == 0), step + 1)
