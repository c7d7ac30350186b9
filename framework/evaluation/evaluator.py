"""Evaluate a run's saved model, under any placement."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from data_tools.dataset import open_dataset
from framework.evaluation.results import Result
from framework.evaluation.rollouts import roll_out, score_trajectories
from framework.evaluation.settings import EvaluationSettings
from framework.evaluation.summary import summarise
from framework.placement.ranks import Ranks
from framework.saving.models import SavedModel


class Evaluator:
    """All ranks make one and call the same methods."""

    def __init__(self, model_folder: Path, settings: EvaluationSettings, ranks: Ranks) -> None:
        saved = SavedModel(model_folder, ranks.world)
        self._model, self._step, self._settings, self._ranks = saved.share(ranks), saved.step, settings, ranks

    @torch.no_grad()
    def evaluate(self, dataset_folder: Path, split: str) -> Result:
        model, dataset = self._model, open_dataset(dataset_folder, split)
        about, adapter = dataset.description, model.adapter(dataset.description.family)
        rows = score_trajectories(model, adapter, dataset, range(len(dataset)), self._settings, self._ranks.data)
        scores = summarise(rows, [entry.environment for entry in dataset.entries], about.fields)
        # The pictures show a rollout that diverged if there is one, and else the median.
        shown = (scores["diverged_trajectories"] or [int(np.argsort(rows["vrmse"])[len(dataset) // 2])])[0]
        rollout = roll_out(model, adapter, dataset, [shown], self._settings.max_steps)
        experts = model.expert_outputs(rollout.problem)[..., 0, :].movedim(-1, 1)
        pictures = {
            "truth": _picture(rollout.truth[0]),
            "prediction": _picture(rollout.prediction[0]),
            "experts": np.stack([_picture(output[None]) for output in experts]),
        }
        details = {
            "step": self._step,
            "description": about.to_json(),
            "fusion": adapter.spec.fusion,
            "derivatives": adapter.derivatives,
            "masks": adapter.masks().int().tolist(),
            "shown": shown,
            "params": dict(dataset.read(shown, 0, 1).params),
        }
        return Result(scores, details, pictures)


def _picture(frames: Tensor) -> np.ndarray:
    """(time, field, *space) as (field, rows, columns): all frames of a line, else the last, cut through the middle."""
    values = frames.transpose(0, 1) if frames.ndim == 3 else frames[-1]
    while values.ndim > 3:
        values = values[..., values.shape[-1] // 2]
    return values.cpu().numpy()
