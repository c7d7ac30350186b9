"""Evaluate a run's saved model, under any placement."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from data_tools.format.dataset import Dataset
from data_tools.loading.climatology import Climatology, cycles_of
from data_tools.registry import users_callable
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
from framework.forecasting.ensembles import UNCALIBRATED, Calibration
from framework.forecasting.forecaster import Forecaster, meta_model
from framework.forecasting.matching import view_for
from framework.forecasting.self_check import self_check_warning
from framework.placement.device_mesh import DeviceMesh
from framework.saving.models import SavedModel


class Evaluator:
    """Loads this rank's shard of a saved model, and scores it. All ranks call the same methods."""

    def __init__(self, model_folder: Path, settings: EvaluationSettings, ranks: DeviceMesh) -> None:
        saved = SavedModel(model_folder, ranks.world)
        self._model = saved.build(ranks)
        self._settings = settings
        self._ranks = ranks
        self._fingerprint = saved.weights.fingerprint
        self._metrics = {
            name: users_callable(f"evaluate.metrics.{name}", spec) for name, spec in settings.metrics.items()
        }
        weights = sum(weight.numel() for weight in meta_model(saved.settings, saved.families).parameters())
        self._model_facts = {"step": saved.step, "weights": weights}

    @torch.no_grad()
    def evaluate(
        self,
        dataset: Dataset,
        family: str | None = None,
        progress: Path | None = None,
        must_stop: Callable[[], bool] = lambda: False,
    ) -> Result | None:
        """Score one split as the model's `family`; by default, as the one that fits.

        It resumes from the file `progress`, and updates it. It returns None if any rank's `must_stop` ended it early.
        """
        split = EvaluationSet(dataset, view_for(self._model, dataset, family), self._settings)
        world = self._ranks.world
        inputs = (self._fingerprint, dataset.manifest.fingerprint(), split.view.description.family, self._settings)
        scored = ScoredRows(progress, hashlib.sha256(repr(inputs).encode()).hexdigest(), world)
        # A climatology needs the same points in every trajectory.
        train = None if dataset.description.has_own_meshes else dataset.sibling("train")
        cycles = cycles_of(train) if train else []
        climatology = Climatology.of(train, cycles) if train else None
        scores_for = partial(_ModelScores, self._model, climatology=climatology, metrics=self._metrics)
        calibration, warning = self._calibration(split) if split.members else (None, None)
        at_once = split.batch_size * self._ranks.data.size
        for first in range(scored.count, len(split.starts), at_once):
            if any(world.all_gather_object(must_stop())):
                scored.save()
                return None
            starts = split.starts[first : first + at_once]
            scored.add(score_rollouts(self._model, split, starts, self._ranks.data, scores_for, calibration))
        scored.save()
        return self._result(split, scored.rows(), cycles, warning)

    def _calibration(self, split: EvaluationSet) -> tuple[Calibration, str | None]:
        """The ensemble's calibration: one made on `val`, or else the model's own, or else a guess with a warning."""
        if val := split.dataset.sibling("val"):
            return calibrate(self._model, EvaluationSet(val, split.view, self._settings)), None
        if stored := self._model.calibration_of(split.view):
            return stored, None
        return Calibration.guessed(len(split.view.description.fields)), UNCALIBRATED

    def _result(
        self, split: EvaluationSet, rows: dict[str, np.ndarray], cycles: list[str], warning: str | None
    ) -> Result:
        warnings = [self_check_warning(rows["self_check"]) if "self_check" in rows else None, warning]
        environments = [split.dataset.entries[start.trajectory].environment for start in split.starts]
        scores = summarise(rows, environments, split.view.description.fields)
        shown, pictures = examples_of(self._model, split, rows)
        details: dict[str, Any] = self._model_facts | facts_of(self._model, split) | shown
        details |= {"cycles": cycles, "warning": " ".join(filter(None, warnings)) or None}
        return Result(scores, details, pictures)


class _ModelScores(AllScores):
    """All the scores, and the self-check if the model has one."""

    def __init__(self, model: Forecaster, split: EvaluationSet, starts: Sequence[RolloutStart], **options: Any) -> None:
        super().__init__(split, starts, **options)
        self._model = model

    def at_end(self, chunk: FrameChunk) -> dict[str, Tensor]:
        checked = {"self_check": self._model.check_on(chunk.problem)} if self._model.takes_any_family else {}
        return super().at_end(chunk) | checked
