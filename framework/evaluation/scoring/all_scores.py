"""All that evaluation measures of a batch of rollouts."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from data_tools.loading.climatology import Climatology
from framework.evaluation.evaluation_set import EvaluationSet, RolloutStart
from framework.evaluation.scoring.ensemble_scores import EnsembleScores
from framework.evaluation.scoring.metrics import FrameIntegrals, Series, infinite_if_lost
from framework.evaluation.scoring.published import PublishedScores
from framework.evaluation.scoring.scores import FrameChunk, Scores
from framework.evaluation.scoring.spectra import eigenbasis_power, without_gaps
from framework.models.frames import Frames, by_sample, frames_of

USER_PREFIX = "metrics/"  # before the name of a user's metric, among the rows
TRUST_PREFIX = "trust/"  # before each part of a Trust
ATTRIBUTION = TRUST_PREFIX + "attribution"  # each rollout's as a text, since their experts may differ


class AllScores(Scores):
    """The errors of the model, of persistence and of the climatology; spectra; and any ensemble's and user's scores."""

    with_frmse = True

    def __init__(
        self,
        split: EvaluationSet,
        starts: Sequence[RolloutStart],
        climatology: Climatology | None = None,
        metrics: Mapping[str, Callable[[Frames], Any]] | None = None,
    ) -> None:
        super().__init__(split, starts)
        self._climatology = climatology
        self._baselines = {"persistence": self._new_errors(with_frmse=True)}
        if climatology:
            self._baselines["climatology"] = self._new_errors(with_frmse=False)
        self._published = {prefix: PublishedScores(self.domain) for prefix in ("", "persistence_")}
        self._anomalies = FrameIntegrals(self.domain)
        self._ensemble = EnsembleScores(self.domain)
        self._metrics = metrics or {}
        self._user_scores = {name: Series() for name in self._metrics}
        self._estimates = Series()
        self._at_end: dict[str, Tensor] = {}

    def add(self, chunk: FrameChunk) -> None:
        """Take the next frames."""
        super().add(chunk)
        self._estimates.extend(chunk.error.double().square())
        persistence = chunk.last_given.expand_as(chunk.truth)
        self._baselines["persistence"].add(persistence, chunk.truth)
        self._published[""].add(chunk.prediction, chunk.truth)
        self._published["persistence_"].add(persistence, chunk.truth)
        if self._climatology:
            self._add_climatology(chunk, self._climatology)
        if len(chunk.members):
            self._ensemble.add(chunk)
        for name, metric in self._metrics.items():
            for frames in _frame_by_frame(chunk):
                self._user_scores[name].extend(by_sample(metric, frames, f"evaluate.metrics.{name}")[:, None])
        if chunk.leads.stop == self.split.steps:
            self._at_end = self.at_end(chunk)

    def rows(self) -> dict[str, Tensor]:
        """Each score, with a row for each rollout."""
        rows = super().rows() | self._errors.by_lead() | {"estimated_mse_by_lead": self._estimates.values}
        for baseline, errors in self._baselines.items():
            scores = errors.metrics() | errors.by_lead()
            rows |= {f"{baseline}_{name}": values for name, values in scores.items() if name != "diverged"}
        for prefix, published in self._published.items():
            rows |= {prefix + name: values for name, values in published.rows().items()}
        if self._climatology and self.domain.shape:
            rows["acc_by_lead"] = self._anomaly_correlation().masked_fill(rows["mse_by_lead"].isinf(), -torch.inf)
        for name, series in self._user_scores.items():
            rows[USER_PREFIX + name] = _with_lost_frames(series.values.double(), rows["mse_by_lead"], rows["diverged"])
        return rows | self._ensemble.rows() | self._at_end

    def at_end(self, chunk: FrameChunk) -> dict[str, Tensor]:
        """The scores that need only the last chunk, and each rollout's parameters."""
        problem = chunk.problem
        truth, prediction = (some[:, -1:].double() for some in (chunk.truth, chunk.prediction))
        missing = truth.isnan()
        has_no_truth = missing.reshape(len(missing), missing.shape[2], -1).all(2, keepdim=True)
        variance = self.split.view.fields.std[:, None].double() ** 2
        rows = {"params": problem.params * problem.view.typical_params}
        for name, frame in (("truth", truth), ("prediction", prediction), ("error", prediction - truth)):
            power = infinite_if_lost(eigenbasis_power(without_gaps(frame, missing, self.domain), self.domain)[:, 0])
            rows[f"spectrum_{name}"] = (power / variance).masked_fill(has_no_truth, torch.nan).nanmean(1)
        return rows

    def _anomaly_correlation(self) -> Tensor:
        """The ACC, (batch, time, field). A forecast with no anomaly has no skill, and a truth with none has no ACC."""
        both, predicted, true = (self._anomalies[name] for name in ("both", "predicted", "true"))
        return (both / (predicted * true).sqrt()).masked_fill((predicted == 0) & (true > 0), 0)

    def _add_climatology(self, chunk: FrameChunk, climatology: Climatology) -> None:
        """Score the climatology as a forecast, and integrate the products of anomalies for their correlation."""
        phases = chunk.phases if chunk.phases.size else np.zeros((1, 1, 2))
        normals = torch.from_numpy(self.split.matching.converted(climatology.at(phases))).to(chunk.truth)
        overall = self.split.view.fields.mean.view(-1, *[1] * (normals.ndim - 3))
        has_no_anomaly = normals.isnan() | chunk.truth.isnan()
        normals = overall.where(normals.isnan(), normals).expand_as(chunk.truth)
        self._baselines["climatology"].add(normals, chunk.truth)
        predicted, true = (
            (some - normals).masked_fill_(has_no_anomaly, 0).double() for some in (chunk.prediction, chunk.truth)
        )
        self._anomalies.add("both", predicted * true)
        self._anomalies.add("predicted", predicted * predicted)
        self._anomalies.add("true", true * true)


def _with_lost_frames(values: Tensor, squared_errors: Tensor, diverged: Tensor) -> Tensor:
    """A user's metric (batch, time), infinite where the forecast is not finite, or has diverged and made it NaN.

    It is NaN where a frame has no truth. In both cases a mean that leaves out NaN would give it a good score.
    """
    is_lost = squared_errors.isinf().any(2) | values.isinf() | (values.isnan() & diverged[:, None])
    return values.masked_fill(is_lost, torch.inf).masked_fill(squared_errors.isnan().all(2), torch.nan)


def _frame_by_frame(chunk: FrameChunk) -> list[Frames]:
    """Split a chunk into single frames, so that a user's metric has a value for each lead."""
    previous = torch.cat([chunk.before, chunk.prediction[:, :-1]], dim=1)
    frames = [some.split(1, dim=1) for some in (previous, chunk.prediction, chunk.truth)]
    return [
        frames_of(chunk.problem, lead, before, prediction, truth)
        for lead, before, prediction, truth in zip(chunk.leads, *frames, strict=True)
    ]
