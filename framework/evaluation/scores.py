"""The scores of a batch of rollouts, gathered a stretch of frames at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from framework.evaluation.evaluation_set import EvaluationSet, RolloutStart
from framework.evaluation.metrics import RolloutErrors
from framework.evaluation.spectra import eigenbasis_power
from framework.forecasting.problem import Problem


class Stretch(NamedTuple):
    """Some predicted frames of a batch beside the truth. Frames are physical, (batch, time, field, *space)."""

    problem: Problem
    last_given: Tensor
    leads: range  # their numbers among the predicted frames, from 0
    truth: Tensor
    prediction: Tensor


class Scores:
    """The errors of each prediction, which are all that validation needs."""

    with_frmse = False

    def __init__(self, split: EvaluationSet, starts: Sequence[RolloutStart]) -> None:
        self.split = split
        self._errors = self._new_errors()

    def add(self, stretch: Stretch) -> None:
        """Take the next frames."""
        self._errors.add(stretch.prediction, stretch.truth)

    def rows(self) -> dict[str, Tensor]:
        """Each score, with a row for each rollout."""
        return self._errors.metrics()

    def _new_errors(self) -> RolloutErrors:
        view = self.split.view
        return RolloutErrors(self.split.channels.domain, view.fields.std, view.is_constant, self.with_frmse)


class AllScores(Scores):
    """The errors of each prediction and of persistence, and the spectra of the last frame."""

    with_frmse = True

    def __init__(self, split: EvaluationSet, starts: Sequence[RolloutStart]) -> None:
        super().__init__(split, starts)
        self._persistence = self._new_errors()
        self._at_end: dict[str, Tensor] = {}

    def add(self, stretch: Stretch) -> None:
        """Take the next frames."""
        super().add(stretch)
        self._persistence.add(stretch.last_given.expand_as(stretch.truth), stretch.truth)
        if stretch.leads.stop == self.split.steps:
            self._at_end = self.at_end(stretch)

    def rows(self) -> dict[str, Tensor]:
        """Each score, with a row for each rollout."""
        persistence = {f"persistence_{name}": rows for name, rows in self._persistence.metrics().items()}
        del persistence["persistence_diverged"]
        return super().rows() | persistence | self._at_end

    def at_end(self, stretch: Stretch) -> dict[str, Tensor]:
        """The scores that need only the last stretch."""
        problem = stretch.problem
        missing = stretch.truth[:, -1:].isnan()
        mean = problem.physical(torch.zeros_like(problem.persistence()[None]))
        truth, prediction = (mean.where(missing, some[:, -1:]).double() for some in (stretch.truth, stretch.prediction))
        rows = {}
        for name, frame in (("truth", truth), ("prediction", prediction), ("error", prediction - truth)):
            power = eigenbasis_power(frame, self.split.channels.domain)[:, 0].nan_to_num(torch.inf, torch.inf)
            rows[f"spectrum_{name}"] = (power / problem.view.fields.std[:, None].double() ** 2).mean(1)
        return rows
