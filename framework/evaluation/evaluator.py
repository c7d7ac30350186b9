"""Evaluate a run's saved model, under any placement."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from data_tools.format.dataset import Dataset
from data_tools.loading.climatology import Climatology, cycles_of, misses_the_seasons
from data_tools.notices import Notice
from data_tools.outputs import Output
from data_tools.registry import users_callable
from framework.bases.precision import allow_tf32
from framework.evaluation.calibration import calibrate
from framework.evaluation.evaluation_set import EvaluationSet, RolloutStart
from framework.evaluation.progress import ScoredRows
from framework.evaluation.reporting.examples import examples_of, facts_of
from framework.evaluation.results import Result
from framework.evaluation.rollouts import score_rollouts
from framework.evaluation.scoring.all_scores import AllScores
from framework.evaluation.scoring.scores import FrameChunk
from framework.evaluation.scoring.summary import summarise
from framework.evaluation.settings import EvaluationSettings
from framework.inference.ensembles import UNCALIBRATED
from framework.inference.forecaster import Forecaster, as_forecaster
from framework.inference.matching import view_for
from framework.inference.self_check import self_check_warning
from framework.models.calibration import Calibration
from framework.models.model import meta_model
from framework.placement.device_mesh import DeviceMesh
from framework.saving.models import SavedModel

_SCORES_VERSION = 2  # rollouts that were scored under another are scored again


class Evaluator:
    """Loads this rank's shard of a saved model, and scores it. All ranks call the same methods."""

    def __init__(self, model_folder: Path, settings: EvaluationSettings, ranks: DeviceMesh) -> None:
        allow_tf32(False)  # training in the same process may have allowed it
        saved = SavedModel(model_folder, ranks.world)
        self._model = as_forecaster(saved.build(ranks))
        self._settings = settings
        self._ranks = ranks
        self._fingerprint = saved.weights.fingerprint
        self._metrics = {
            name: users_callable(f"evaluate.metrics.{name}", spec) for name, spec in settings.metrics.items()
        }
        weights = sum(weight.numel() for weight in meta_model(saved.settings, saved.families).parameters())
        self._model_facts = {"step": saved.step, "weights": weights}
        self._climatologies: dict[str, Climatology] = {}  # the last one, by the fingerprint of its dataset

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
        data = (dataset.manifest.fingerprint(), split.view.description.family)
        inputs = (_SCORES_VERSION, self._fingerprint, *data, self._settings)
        scored = ScoredRows(progress, hashlib.sha256(repr(inputs).encode()).hexdigest(), world)
        climatology = self._climatology_of(dataset)
        scores_for = partial(_ModelScores, self._model, climatology=climatology, metrics=self._metrics)
        calibration, notices = self._calibration(split) if split.members else (None, [])
        at_once = split.batch_size * self._ranks.data.size
        for first in range(scored.count, len(split.starts), at_once):
            if any(world.all_gather_object(must_stop())):
                scored.save()
                return None
            starts = split.starts[first : first + at_once]
            scored.add(score_rollouts(self._model, split, starts, self._ranks.data, scores_for, calibration))
        scored.save()
        return self._result(split, scored.rows(), climatology, notices)

    def _climatology_of(self, dataset: Dataset) -> Climatology | None:
        """That of the dataset's train split, if it has one with the same points in every trajectory."""
        if dataset.description.has_own_meshes or not (train := dataset.sibling("train")):
            return None
        if (key := dataset.manifest.fingerprint()) not in self._climatologies:
            self._climatologies.clear()
            self._climatologies[key] = Climatology.of(train, cycles_of(train, for_scores=True))
        return self._climatologies[key]

    def _calibration(self, split: EvaluationSet) -> tuple[Calibration, list[Notice]]:
        """The ensemble's calibration: one made on `val`, or else the model's own, or else a guess with a warning."""
        if val := split.dataset.sibling("val"):
            return calibrate(self._model, EvaluationSet(val, split.view, self._settings)), []
        if stored := self._model.calibration_of(split.view):
            return stored, []
        return Calibration.guessed(len(split.view.description.fields)), [Notice.warning("ensemble", UNCALIBRATED)]

    def _result(
        self, split: EvaluationSet, rows: dict[str, np.ndarray], climatology: Climatology | None, notices: list[Notice]
    ) -> Result:
        environments = [split.dataset.entries[start.trajectory].environment for start in split.starts]
        scores = summarise(rows, environments, split.view.description.fields)
        shown, pictures = examples_of(self._model, split, rows)
        details: dict[str, Any] = self._model_facts | facts_of(self._model, split) | shown
        details["cycles"] = list(climatology.cycles) if climatology else []
        return Result(scores, details, pictures, [*split.notices, *notices, *_warnings_of(split, rows)])


def _warnings_of(split: EvaluationSet, rows: dict[str, np.ndarray]) -> Iterator[Notice]:
    """The reasons not to trust the scores of these rollouts."""
    if "self_check" in rows and (text := self_check_warning(rows["self_check"])):
        yield Notice.warning("self_check", text)
    if diverged := int(rows["diverged"].sum()):
        yield Notice.warning("diverged", f"{diverged} of {len(split.starts)} rollout(s) diverged.")
    if empty := int(np.isnan(rows["vrmse"]).sum()):
        yield Notice.warning("missing_truth", f"{empty} of {len(split.starts)} rollout(s) have no truth to score.")
    if "acc_by_lead" in rows and (train := split.dataset.sibling("train")) and misses_the_seasons(train):
        text = "The train split spans under a year, so the climatology has no seasons, and they count in the ACC."
        yield Notice.warning("climatology", text)


class _ModelScores(AllScores):
    """All the scores, and the self-check if the model has one."""

    def __init__(self, model: Forecaster, split: EvaluationSet, starts: Sequence[RolloutStart], **options: Any) -> None:
        super().__init__(split, starts, **options)
        self._model = model

    def at_end(self, chunk: FrameChunk) -> dict[str, Tensor]:
        checked = {"self_check": self._model.check_on(chunk.problem)} if self._model.takes_any_family else {}
        return super().at_end(chunk) | checked
