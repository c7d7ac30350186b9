"""Evaluate a run's saved model, under any placement."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from data_tools.format.dataset import Dataset
from data_tools.geometry.probes import checked_points
from data_tools.loading.climatology import Climatology, cycles_of, misses_the_seasons
from data_tools.notices import Notice
from data_tools.outputs import Output
from data_tools.registry import users_callable
from framework.bases.precision import allow_tf32
from framework.evaluation.calibration import calibrate
from framework.evaluation.evaluation_set import EvaluationSet, RolloutStart
from framework.evaluation.progress import ScoredRows
from framework.evaluation.replayed import replaying
from framework.evaluation.reporting.examples import examples_of, facts_of
from framework.evaluation.results import Result
from framework.evaluation.rollouts import score_rollouts, start_of
from framework.evaluation.scoring.all_scores import AllScores
from framework.evaluation.scoring.scores import FrameChunk
from framework.evaluation.scoring.series_scores import SERIES_PREFIX, ScoredSeries, SeriesScores
from framework.evaluation.scoring.summary import attributions_among, summarise, trust_among
from framework.evaluation.settings import EvaluationSettings
from framework.inference.attribution import attribution_notices
from framework.inference.ensembles import UNCALIBRATED
from framework.inference.matching import view_for
from framework.inference.quantities import misfit_notices, readout_for
from framework.inference.self_check import self_check
from framework.models.calibration import Calibration
from framework.models.model import Model, meta_model
from framework.models.readout.fitting import readouts_of
from framework.models.readout.readout import Readout
from framework.placement.device_mesh import DeviceMesh
from framework.saving.models import SavedModel

_SCORES_VERSION = 4  # rollouts that were scored under another are scored again


class Evaluator:
    """Loads this rank's shard of a saved model, and scores it. All ranks call the same methods.

    With `cuda_graphs`, a GPU replays the rollouts that it can.
    """

    def __init__(
        self, model_folder: Path, settings: EvaluationSettings, ranks: DeviceMesh, cuda_graphs: bool = True
    ) -> None:
        allow_tf32(False)  # training in the same process may have allowed it
        saved = SavedModel(model_folder, ranks.world)
        self._model = saved.build(ranks)
        self._predict = replaying(self._model, ranks) if cuda_graphs else self._model
        self._settings = settings
        self._ranks = ranks
        self._fingerprint = saved.weights.fingerprint
        self._metrics = {
            name: users_callable(f"evaluate.metrics.{name}", spec) for name, spec in settings.metrics.items()
        }
        weights = sum(weight.numel() for weight in meta_model(saved.settings, saved.families).parameters())
        self._model_facts = {"step": saved.step, "weights": weights}
        self._climatologies: dict[str, Climatology] = {}  # the last one, by the fingerprint of its dataset
        self._readouts: dict[str, Readout] = {}  # likewise

    @torch.no_grad()
    def evaluate(
        self,
        dataset: Dataset,
        family: str | None = None,
        progress: Output | None = None,
        must_stop: Callable[[], bool] = lambda: False,
    ) -> Result | None:
        """Score one split as the model's `family`; by default, as the one that fits.

        It resumes from the file `progress`, and updates it. It returns None if any rank's `must_stop` ended it early.
        """
        split = EvaluationSet(dataset, view_for(self._model, dataset, family), self._settings)
        world = self._ranks.world
        scored_data = (dataset.manifest.fingerprint(), split.view.description.family)
        inputs = (_SCORES_VERSION, self._fingerprint, *scored_data, self._settings)
        scored = ScoredRows(progress, hashlib.sha256(repr(inputs).encode()).hexdigest(), world)
        climatology = self._climatology_of(dataset)
        series = ScoredSeries(split, self._readout_of(split), checked_points(self._settings.probes, "evaluate.probes"))
        scores_for = partial(_ModelScores, self._model, series, climatology=climatology, metrics=self._metrics)
        calibration = self._calibration(split) if split.members else None
        at_once = split.batch_size * self._ranks.data.size
        for first in range(scored.count, len(split.starts), at_once):
            if any(world.all_gather_object(must_stop())):
                scored.save()
                return None
            starts = split.starts[first : first + at_once]
            data, model = self._ranks.data, self._model
            scored.add(score_rollouts(self._predict, split, starts, data, scores_for, model, calibration))
        scored.save()
        return self._result(series, scored.rows(), climatology, calibration)

    def _readout_of(self, split: EvaluationSet) -> Readout | None:
        """The model's own readout. One that takes any family, and has none, gets that of the dataset's train split."""
        readout = readout_for(self._model, split.view.description)
        train = split.dataset.sibling("train")
        if readout or not (train and self._model.takes_any_family):
            return readout
        if (key := train.manifest.fingerprint()) not in self._readouts:
            self._readouts |= readouts_of({key: train})
        return self._readouts.get(key)

    def _climatology_of(self, dataset: Dataset) -> Climatology | None:
        """That of the dataset's train split, if it has one with the same points in every trajectory."""
        if dataset.description.has_own_meshes or not (train := dataset.sibling("train")):
            return None
        if (key := dataset.manifest.fingerprint()) not in self._climatologies:
            self._climatologies.clear()
            self._climatologies[key] = Climatology.of(train, cycles_of(train, for_scores=True))
        return self._climatologies[key]

    def _calibration(self, split: EvaluationSet) -> Calibration | None:
        """The ensemble's calibration: one made on `val`, or else the model's own. With none, it is estimated."""
        if self._model.takes_any_family:
            return None
        if val := split.dataset.sibling("val"):
            return calibrate(self._model, EvaluationSet(val, split.view, self._settings))
        return self._model.calibrations.get(split.view.description.family)

    def _result(
        self,
        series: ScoredSeries,
        rows: dict[str, np.ndarray],
        climatology: Climatology | None,
        calibration: Calibration | None,
    ) -> Result:
        split = series.split
        environments = [split.dataset.entries[start.trajectory].environment for start in split.starts]
        scores = summarise(rows, environments, split.view.description.fields) | series.summary(rows)
        shown, pictures = examples_of(self._model, split, rows)
        details: dict[str, Any] = self._model_facts | facts_of(self._model, split) | shown
        details["cycles"] = list(climatology.cycles) if climatology else []
        if series.names:
            details["series"] = series.names
            keys = ("prediction", "truth", "times")
            pictures |= {f"series_{key}": rows[SERIES_PREFIX + key][shown["shown"]] for key in keys}
        notices = [*split.notices, *_notices_of(split, rows, bool(calibration)), *series.notices(rows)]
        return Result(scores, details, pictures, notices + (misfit_notices(series.readout) if series.readout else []))


def _notices_of(split: EvaluationSet, rows: dict[str, np.ndarray], is_calibrated: bool) -> Iterator[Notice]:
    """How far these rollouts would be trusted without their truth, and the reasons not to trust their scores."""
    if trust := trust_among(rows):
        yield from (one for one in trust.notices(split.steps, split.view.takes_any_family) if one.kind != "diverged")
        if split.members and not (is_calibrated or trust.is_estimated.all()):
            yield Notice.warning("ensemble", UNCALIBRATED)
    yield from attribution_notices(attributions_among(rows), split.view.description)
    if diverged := int(rows["diverged"].sum()):
        yield Notice.warning("diverged", f"{diverged} of {len(split.starts)} rollout(s) diverged.")
    if empty := int(np.isnan(rows["vrmse"]).sum()):
        yield Notice.warning("missing_truth", f"{empty} of {len(split.starts)} rollout(s) have no truth to score.")
    if "acc_by_lead" in rows and (train := split.dataset.sibling("train")) and misses_the_seasons(train):
        text = "The train split spans under a year, so the climatology has no seasons, and they count in the ACC."
        yield Notice.warning("climatology", text)


class _ModelScores(AllScores):
    """All the scores, any quantities and probes, and the self-check if the model has one."""

    def __init__(
        self, model: Model, series: ScoredSeries, split: EvaluationSet, starts: Sequence[RolloutStart], **options: Any
    ) -> None:
        super().__init__(split, starts, **options)
        self._model = model
        self._series = SeriesScores(series, starts, start_of(split, starts).inputs) if series.names else None

    def add(self, chunk: FrameChunk) -> None:
        super().add(chunk)
        if self._series:
            self._series.add(chunk)

    def rows(self) -> dict[str, Tensor]:
        return super().rows() | (self._series.rows() if self._series else {})

    def at_end(self, chunk: FrameChunk) -> dict[str, Tensor]:
        network_alone = replace(chunk.problem, effort=0.0)  # a mixture would search a second time
        checked = {"self_check": self_check(self._model, network_alone)} if self._model.takes_any_family else {}
        return super().at_end(chunk) | checked
