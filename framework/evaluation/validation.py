"""Score saved models on the same few rollouts of a val split, so that they can be compared."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from data_tools.format.dataset import Dataset
from framework.bases.precision import allow_tf32
from framework.evaluation.evaluation_set import EvaluationSet, RolloutStart
from framework.evaluation.rollouts import score_rollouts
from framework.evaluation.scoring.scores import FrameChunk, Scores
from framework.evaluation.settings import EvaluationSettings
from framework.inference.matching import view_for
from framework.models.model import meta_model
from framework.placement.device_mesh import DeviceMesh
from framework.saving.models import SavedModel

_MOST_ROLLOUTS = 32
_GOLDEN_SECTION = (math.sqrt(5) - 1) / 2


class _Errors(Scores):
    """The errors of the model and of persistence."""

    def __init__(self, split: EvaluationSet, starts: Sequence[RolloutStart]) -> None:
        super().__init__(split, starts)
        self._of_persistence = self._new_errors(with_frmse=False)

    def add(self, chunk: FrameChunk) -> None:
        super().add(chunk)
        self._of_persistence.add(chunk.last_given.expand_as(chunk.truth), chunk.truth)

    def rows(self) -> dict[str, Tensor]:
        return super().rows() | {"persistence_vrmse": self._of_persistence.metrics()["vrmse"]}


class ValidationRollouts:
    """A model, and rollouts in an order in which the first few already lie all over the split.

    All ranks call the same methods.
    """

    def __init__(
        self, folder: Path, val: Dataset, settings: EvaluationSettings, ranks: DeviceMesh, family: str | None
    ) -> None:
        allow_tf32(False)  # training in the same process may have allowed it
        saved = SavedModel(folder, ranks.world)
        self._model = saved.build(ranks)
        self._split = EvaluationSet(val, view_for(self._model, val, family), settings)
        self._ranks = ranks
        order = np.argsort((0.5 + np.arange(len(self._split.starts))) * _GOLDEN_SECTION % 1)
        self.starts = [self._split.starts[at] for at in np.argsort(order)[:_MOST_ROLLOUTS]]
        self.weights = sum(weight.numel() for weight in meta_model(saved.settings, saved.families).parameters())
        self.findings = saved.findings
        self.persistence: float | None = None  # its mean VRMSE, once all the rollouts are scored

    @torch.no_grad()
    def errors(self, first: int, seconds: float) -> tuple[list[float | None], float]:
        """The VRMSE of the rollouts from `first` on, as many as fit in `seconds`, and the seconds for one frame.

        At least one is scored. Rollouts with no truth count as zero, for every model alike.
        """
        searches = self._model.takes_effort and self._split.effort != 0
        at_once = self._ranks.data.size if searches else len(self.starts)
        errors: list[float] = []
        persistence: list[float] = []
        started = time.perf_counter()
        for at in range(first, len(self.starts), at_once):
            rows = score_rollouts(self._model, self._split, self.starts[at : at + at_once], self._ranks.data, _Errors)
            errors += np.where(np.isnan(rows["persistence_vrmse"]), 0, rows["vrmse"]).tolist()
            persistence += np.nan_to_num(rows["persistence_vrmse"]).tolist()
            spent = self._ranks.world.all_gather_object(time.perf_counter() - started)[0]
            if spent * (1 + at_once / len(errors)) > seconds:
                break
        self.persistence = float(np.mean(persistence)) if len(errors) == len(self.starts) else None
        return [error if math.isfinite(error) else None for error in errors], spent / len(errors) / self._split.steps
