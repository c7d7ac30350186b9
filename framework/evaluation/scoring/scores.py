"""The scores of a batch of rollouts, gathered a chunk of frames at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from framework.evaluation.evaluation_set import EvaluationSet, RolloutStart
from framework.evaluation.scoring.metrics import RolloutErrors
from framework.models.problem import Problem


class FrameChunk(NamedTuple):
    """Some predicted frames of a batch beside the truth. Frames are physical, (batch, time, field, *space)."""

    problem: Problem
    last_given: Tensor
    before: Tensor  # the one frame before these
    leads: range  # their numbers among the predicted frames, from 0
    phases: np.ndarray  # as in a Batch
    truth: Tensor
    prediction: Tensor
    members: Tensor  # of an ensemble, along a further first axis, which may be empty
    error: Tensor  # (batch, time, field): as it was estimated without the truth, or NaN


class Scores:
    """The errors of each prediction, which are all that validation needs."""

    with_frmse = False

    def __init__(self, split: EvaluationSet, starts: Sequence[RolloutStart]) -> None:
        self.split = split
        self.domain = split.domain_of(starts)
        self._errors = self._new_errors(self.with_frmse)

    def add(self, chunk: FrameChunk) -> None:
        """Take the next frames."""
        self._errors.add(chunk.prediction, chunk.truth)

    def rows(self) -> dict[str, Tensor]:
        """Each score, with a row for each rollout."""
        return self._errors.metrics()

    def _new_errors(self, with_frmse: bool) -> RolloutErrors:
        view = self.split.view
        return RolloutErrors(self.domain, view.fields.std, view.is_constant, with_frmse)
