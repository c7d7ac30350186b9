"""Evaluate a run's saved model, under any placement."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from data_tools.format.dataset import Dataset
from data_tools.geometry.domain import Sphere
from data_tools.viewing.pictures import is_flat
from framework.evaluation.evaluation_set import EvaluationSet, RolloutStart
from framework.evaluation.progress import ScoredRows
from framework.evaluation.reporting.film import Film, picture_of
from framework.evaluation.results import Result
from framework.evaluation.rollouts import roll_out, score_rollouts, start_of
from framework.evaluation.scores import AllScores, Stretch
from framework.evaluation.settings import EvaluationSettings
from framework.evaluation.summary import summarise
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

        It goes on from the file `progress`, and keeps it up. It returns None if any rank's `must_stop` ended it early.
        """
        split = EvaluationSet(dataset, view_for(self._model, dataset, family), self._settings)
        world = self._ranks.world
        inputs = (self._fingerprint, dataset.manifest.fingerprint(), split.view.description.family, self._settings)
        scored = ScoredRows(progress, hashlib.sha256(repr(inputs).encode()).hexdigest(), world)
        scores_for = partial(_ModelScores, self._model)
        at_once = split.batch_size * self._ranks.data.size
        for first in range(scored.count, len(split.starts), at_once):
            if any(world.all_gather_object(must_stop())):
                scored.save()
                return None
            starts = split.starts[first : first + at_once]
            scored.add(score_rollouts(self._model, split, starts, self._ranks.data, scores_for))
        scored.save()
        return self._result(split, scored.rows())

    def _result(self, split: EvaluationSet, rows: dict[str, np.ndarray]) -> Result:
        model = self._model
        dataset = split.dataset
        view = split.view
        domain = split.channels.domain
        warning = self_check_warning(rows["self_check"]) if "self_check" in rows else None
        environments = [dataset.entries[start.trajectory].environment for start in split.starts]
        scores = summarise(rows, environments, view.description.fields)
        # The pictures show a rollout that diverged if there is one, and else the median.
        shown = (scores["diverged_trajectories"] or [int(np.argsort(rows["vrmse"])[len(split.starts) // 2])])[0]
        film = Film(domain, range(split.skipped, split.steps))
        roll_out(model, split, [split.starts[shown]], film.add)
        facts, insides = model.explain(start_of(split, [split.starts[shown]]).problem)
        pictures = film.pictures()
        for name, fields in insides.items():
            pictures[name] = np.stack([picture_of(field[None], domain) for field in fields[..., 0, :].movedim(-1, 1)])
        details = {
            **self._model_facts,
            "domain": str(domain),
            "is_flat": is_flat(domain),
            "wavenumber": "degree" if isinstance(domain, Sphere) else "waves across the domain",
            "fields": view.description.fields,
            "dt": dataset.description.dt,
            "given_frames": split.given,
            "notes": split.channels.notes,
            "warning": warning,
            "is_left_out": model.takes_any_family and view.description.family not in model.families,
            **facts,
            "shown": shown,
            "params": dict(dataset.read(split.starts[shown].trajectory, 0, 1).params),
        }
        return Result(scores, details, pictures)


class _ModelScores(AllScores):
    """With the self-check, if the model has one."""

    def __init__(self, model: Forecaster, split: EvaluationSet, starts: Sequence[RolloutStart]) -> None:
        super().__init__(split, starts)
        self._model = model

    def at_end(self, stretch: Stretch) -> dict[str, Tensor]:
        checked = {"self_check": self._model.check_on(stretch.problem)} if self._model.takes_any_family else {}
        return super().at_end(stretch) | checked
