"""Roll a model out from each trajectory's given frames, a chunk at a time, so that memory does not grow."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from framework.evaluation.evaluation_set import EvaluationSet, RolloutStart
from framework.evaluation.scoring.all_scores import AllScores
from framework.evaluation.scoring.scores import FrameChunk, Scores
from framework.inference.ensembles import Disturbance, with_members
from framework.inference.streaming import frames_at_once, with_forcing_from
from framework.models.calibration import Calibration
from framework.models.model import Rollout
from framework.models.problem import Problem
from framework.placement.process_group import ProcessGroup


class Predict(Protocol):
    """A Model, or the engine that runs one."""

    def __call__(self, problem: Problem, steps: int, *, each: Callable[[Tensor], None]) -> Rollout:
        """Hand `each` the frames as they are predicted."""


class Start(NamedTuple):
    """A batch of rollouts before their first step."""

    problem: Problem
    last_given: Tensor  # physical, (batch, 1, field, *space)


def start_of(split: EvaluationSet, starts: Sequence[RolloutStart]) -> Start:
    """Read the given frames of some rollouts, and pose them as one problem."""
    window = split.view.window
    batch = split.batch(starts, 0, window + 1)
    problem = Problem.of_batch(split.view, batch, split.domain_of(starts))
    problem = with_forcing_from(problem, window + split.steps, split.forcing_of(starts))
    problem = problem.with_intervals(split.intervals(starts))
    last_given = problem.physical(problem.persistence()[None])
    if window:  # as stored, since standardising and restoring rounds
        stored = torch.from_numpy(batch.fields[:, window - 1 : window]).to(last_given.device)
        last_given = last_given.where(stored.isnan(), stored)
    return Start(problem, last_given)


@torch.no_grad()
def roll_out(
    predict: Predict,
    split: EvaluationSet,
    starts: Sequence[RolloutStart],
    each: Callable[[FrameChunk], None],
    calibration: Calibration | None = None,
) -> None:
    """Predict from each of `starts`, as one batch, and hand `each` the chunks of frames that are scored.

    With a `calibration`, the split's members are predicted too.
    """
    problem, last_given = start_of(split, starts)
    before = last_given
    waiting: list[Tensor] = []
    done = 0

    def take(frame: Tensor) -> None:
        """Collect one predicted frame, and hand on a chunk when it is full or the rollout has ended."""
        nonlocal done, before
        done += 1
        if done > split.skipped:
            waiting.append(frame)
        if done == split.skipped:
            before = problem.predicted(frame[None])[: len(starts)]
        if len(waiting) == frames_at_once(frame.numel()) or done == split.steps:
            stop = split.view.window + done
            stored = split.batch(starts, stop - len(waiting), stop)
            truth = torch.from_numpy(stored.fields).to(frame.device)
            copies = problem.predicted(torch.stack(waiting)).unflatten(0, (-1, len(starts)))
            leads = range(done - len(waiting), done)
            waiting.clear()
            each(FrameChunk(problem, last_given, before, leads, stored.phases, truth, copies[0], copies[1:]))
            before = copies[0, :, -1:]

    posed = problem
    if calibration:
        posed = with_members(problem, Disturbance(problem, calibration, range(split.members), starts))
    predict(posed, split.steps, each=take)


def score_rollouts(
    predict: Predict,
    split: EvaluationSet,
    starts: Sequence[RolloutStart],
    data: ProcessGroup,
    scores_for: Callable[[EvaluationSet, Sequence[RolloutStart]], Scores] = AllScores,
    calibration: Calibration | None = None,
) -> dict[str, np.ndarray]:
    """Each score, with one row for each of `starts`, on every rank. The data ranks share the work.

    A score that `is_summed` has a row for each batch.
    """
    local = [starts[place] for place in data.shard_range(len(starts))]
    scored = []
    for first in range(0, math.ceil(len(starts) / data.size), split.batch_size):
        batch = local[first : first + split.batch_size]
        # Under ZeRO-3 every rank must call the model equally often, so one with nothing left repeats a trajectory.
        scores = scores_for(split, batch or starts[:1])
        roll_out(predict, split, batch or starts[:1], scores.add, calibration)
        if batch:
            scored.append({name: rows.cpu().numpy() for name, rows in scores.rows().items()})
    batches = [batch for batches_of_rank in data.all_gather_object(scored) for batch in batches_of_rank]
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
