"""The rollouts by which a split of a dataset is scored, in the terms of one of a model's families."""

import math
import statistics
from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from data_tools.errors import OpmixError
from data_tools.format.dataset import Dataset
from data_tools.geometry.domain import Domain
from data_tools.loading.batches import Batch
from data_tools.notices import Notice
from data_tools.trajectory import Description
from framework.evaluation.settings import EvaluationSettings
from framework.inference.matching import TYPICAL, Matching
from framework.inference.streaming import ReadForcing
from framework.models.view import FamilyView

_MOST_VALUES = 2**25  # in the frames of one batch
_FRAMES_FOR_SCORING = 12  # as many as the copies that are made of a frame to score it


class RolloutStart(NamedTuple):
    """Where in a split one rollout begins."""

    trajectory: int
    first_predicted: int  # among the stored frames


def batch_size_for(view: FamilyView, domain: Domain, steps: int, settings: EvaluationSettings) -> int:
    """How many rollouts of `steps` frames are made at once."""
    return max(min(settings.batch_size, _most_at_once(view, domain, steps)), 1)


def _most_at_once(view: FamilyView, domain: Domain, steps: int) -> int:
    values = math.prod(domain.shape) * len(view.description.fields) * (view.window + min(steps, _FRAMES_FOR_SCORING))
    return _MOST_VALUES // (values * view.memory_factor)


def match_for_scores(view: FamilyView, data: Description, settings: EvaluationSettings) -> Matching:
    """Match a dataset to a model's view of it, or refuse it."""
    matching = Matching(view.spec, data, is_continuous=view.takes_any_step)
    remedy = f"Import the data with --param NAME=VALUE, or give evaluate.params={TYPICAL} for typical training values."
    matching.require_inputs(settings.params == TYPICAL, remedy)
    return matching


class EvaluationSet:
    """The `starts` of a split's rollouts. Each predicts `steps` frames, of which the first `skipped` are not scored.

    Frames are a step of the model apart, which is `stride` stored frames.
    """

    def __init__(self, dataset: Dataset, view: FamilyView, settings: EvaluationSettings) -> None:
        self.dataset = dataset
        self.view = view
        data = dataset.description
        if data.steady != view.description.steady:
            steady, timed = (d.family for d in sorted((data, view.description), key=lambda d: d.given_frames))
            raise OpmixError(f"The data and the model do not fit: {steady} is steady, and {timed} is not.")
        self.matching = match_for_scores(view, data, settings)
        self.matching.time.require_in_each(dataset.read(index, 0, 2) for index in range(len(dataset)))
        self.stride = self.matching.time.stride
        lengths = [math.ceil(entry.frames / self.stride) for entry in dataset.entries]
        fewest = min(lengths)
        # A stride may leave fewer frames than the dataset says to give.
        self.given = max(min(data.given_frames, fewest - 1) if self.stride > 1 else data.given_frames, view.window)
        self.steps = min(fewest - self.given, settings.max_steps)
        if self.steps < 1:
            at_step = " at the model's time step" if self.stride > 1 else ""
            found = f"{data.family} has trajectories of only {fewest}{at_step}"
            raise OpmixError(f"The model reads {view.window} frames, and {found}.")
        self._usual_steps = min(statistics.median_low(lengths) - self.given, settings.max_steps)
        first_scored = math.floor(settings.skip_share * (self.given + self.steps - 1)) + 1
        self.skipped = min(max(first_scored - self.given, 0), self.steps - 1)
        self.members = settings.members
        self.effort = settings.effort
        without_members = batch_size_for(view, data.domain, self.steps, settings)
        self.batch_size = 1 if data.has_own_meshes else min(without_members, self.most_at_once(1 + self.members))
        self.starts = [
            RolloutStart(index, first * self.stride)
            for index, length in enumerate(lengths)
            for first in self._first_frames(length, settings)
        ]

    @cached_property
    def notices(self) -> list[Notice]:
        """How the data differ from those that the model knows, and whether a few trajectories cut rollouts short."""
        frames = min(self.view.window + self.steps, _FRAMES_FOR_SCORING)
        intervals = self.batch(self.starts[:1], 0, frames).intervals
        notices = self.matching.notices + self.matching.time.unevenness(intervals)
        if self.steps < self._usual_steps:
            found = f"rollouts end after {self.steps} frame(s), with the shortest trajectory"
            notices.append(Notice.warning("short_rollouts", f"{found}, though most have room for {self._usual_steps}."))
        return notices

    def domain_of(self, starts: Sequence[RolloutStart]) -> Domain:
        """The domain of a batch, as the model takes it. A rollout with a mesh of its own is alone in its batch."""
        return self.dataset.mesh(starts[0].trajectory) or self.matching.domain

    def batch(self, starts: Sequence[RolloutStart], start: int, stop: int) -> Batch:
        """Read some frames of each rollout. They are counted from the first of the model's window."""
        shift = (start - self.view.window) * self.stride
        windows = [
            self.matching.time.read(partial(self.dataset.read, index, remember=True), first + shift, stop - start)
            for index, first in starts
        ]
        return self.matching.batch(windows)

    def intervals(self, starts: Sequence[RolloutStart]) -> np.ndarray:
        """The intervals between each rollout's frames, (batch, interval). Only a model in continuous time gets any."""
        gaps = range(self.view.window + self.steps - 1) if self.view.takes_any_step else range(0)
        parts = [
            self.batch(starts, first, min(first + _FRAMES_FOR_SCORING, len(gaps)) + 1).intervals
            for first in gaps[::_FRAMES_FOR_SCORING]
        ]
        return np.concatenate([np.ones((len(starts), 0)), *parts], axis=1)

    def forcing_of(self, starts: Sequence[RolloutStart]) -> ReadForcing:
        """A function that reads the forcing of some rollouts, from one frame up to another."""
        return lambda start, stop: self.batch(starts, start, stop).forcing

    def most_at_once(self, copies: int) -> int:
        """How many rollouts memory allows at once, if each is made in so many `copies`; and one at the least."""
        return max(_most_at_once(self.view, self.dataset.description.domain, self.steps) // copies, 1)

    def _first_frames(self, frames: int, settings: EvaluationSettings) -> Sequence[int]:
        if settings.every is not None:
            return range(self.given, frames - self.steps + 1, settings.every)
        # A long trajectory can hold several rollouts that share no frame.
        count = min(frames // (self.given + self.steps), settings.rollouts_per_trajectory)
        return [self.given + turn * (frames // count) for turn in range(count)]
