"""Roll a model out from each trajectory's given frames, a chunk at a time, so that memory does not grow."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from framework.evaluation.evaluation_set import EvaluationSet, RolloutStart
from framework.evaluation.scoring.all_scores import ATTRIBUTION, TRUST_PREFIX, AllScores
from framework.evaluation.scoring.scores import FrameChunk, Scores
from framework.inference.inputs import Inputs, pose
from framework.inference.predictor import Chunk, Ensemble, Predict, roll_out
from framework.inference.trust import TrustMonitor
from framework.models.calibration import Calibration
from framework.models.model import Model
from framework.models.problem import Problem
from framework.placement.process_group import ProcessGroup


class Start(NamedTuple):
    """A batch of rollouts before their first step."""

    problem: Problem
    inputs: Inputs


def start_of(split: EvaluationSet, starts: Sequence[RolloutStart]) -> Start:
    """Read the given frames of some rollouts, and pose them as one problem."""
    batch = split.batch(starts, 0, split.view.window + 1)
    inputs = Inputs.of_batch(split.view, split.view.seen_as(split.domain_of(starts)), batch, split.forcing_of(starts))
    inputs = replace(inputs, intervals=split.intervals(starts), effort=split.effort)
    return Start(pose(inputs, split.steps), inputs)


@torch.no_grad()
def beside_truth(
    predict: Predict,
    split: EvaluationSet,
    starts: Sequence[RolloutStart],
    each: Callable[[FrameChunk], None],
    model: Model | None = None,
    calibration: Calibration | None = None,
) -> dict[str, np.ndarray]:
    """Predict from each of `starts`, as one batch, and hand `each` the chunks of frames that are scored.

    With the `model`, the split's members are predicted too, and each rollout's `Trust` and any `Attribution` are
    returned, as rows of scores.
    """
    problem, inputs = start_of(split, starts)
    last_given = problem.physical(problem.persistence()[None]).to(problem.frames)
    if split.view.window:  # as stored, since standardising and restoring rounds
        stored = inputs.history[:, -1:].to(last_given)
        last_given = last_given.where(stored.isnan(), stored)
    before = last_given

    def take(chunk: Chunk) -> None:
        nonlocal before
        skipped = min(max(split.skipped - chunk.leads.start, 0), len(chunk.leads))
        before = chunk.frames[0, :, skipped - 1 : skipped] if skipped else before
        if leads := chunk.leads[skipped:]:
            stored = split.batch(starts, split.view.window + leads.start, split.view.window + leads.stop)
            truth = torch.from_numpy(stored.fields).to(last_given)
            frames, error = chunk.frames[:, :, skipped:], chunk.error[:, skipped:]
            each(FrameChunk(problem, last_given, before, leads, stored.phases, truth, frames[0], frames[1:], error))
            before = frames[0, :, -1:]

    monitor = None if model is None else TrustMonitor(model, inputs, problem, split.steps)
    ensemble = Ensemble(range(split.members), starts, calibration) if monitor and split.members else None
    roll_out(predict, problem, split.steps, take, monitor, ensemble)
    if not monitor:
        return {}
    rows = {TRUST_PREFIX + name: values for name, values in monitor.trust()._asdict().items()}
    attributions = [one.to_text() for one in monitor.attributions()]
    return rows | {ATTRIBUTION: np.array(attributions)} if attributions else rows


def score_rollouts(
    predict: Predict,
    split: EvaluationSet,
    starts: Sequence[RolloutStart],
    data: ProcessGroup,
    scores_for: Callable[[EvaluationSet, Sequence[RolloutStart]], Scores] = AllScores,
    model: Model | None = None,
    calibration: Calibration | None = None,
) -> dict[str, np.ndarray]:
    """Each score, with one row for each of `starts`, on every rank. The data ranks share the work.

    A score that `is_summed` has a row for each batch. With the `model`, errors are estimated and ensembles scored.
    """
    local = [starts[place] for place in data.shard_range(len(starts))]
    scored = []
    for first in range(0, math.ceil(len(starts) / data.size), split.batch_size):
        batch = local[first : first + split.batch_size]
        # Under ZeRO-3 every rank must call the model equally often, so one with nothing left repeats a trajectory.
        scores = scores_for(split, batch or starts[:1])
        trust = beside_truth(predict, split, batch or starts[:1], scores.add, model, calibration)
        if batch:
            scored.append({name: rows.cpu().numpy() for name, rows in scores.rows().items()} | trust)
    batches = [batch for batches_of_rank in data.all_gather_object(scored) for batch in batches_of_rank]
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
