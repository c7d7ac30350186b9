"""Roll a model out from each trajectory's given frames, and score it beside persistence."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from data_tools.batches import Batch
from data_tools.dataset import Dataset
from framework.evaluation.metrics import rollout_metrics
from framework.evaluation.settings import EvaluationSettings
from framework.evaluation.spectra import eigenbasis_power
from framework.mixture.adapter import Adapter
from framework.mixture.model import Forecast
from framework.mixture.problem import Problem
from framework.placement.team import Team

Forecaster = Callable[[Problem, int], Forecast]


class Rollout(NamedTuple):
    """Frames are physical, (batch, time, field, *space)."""

    problem: Problem
    last_given: Tensor
    truth: Tensor
    prediction: Tensor


@torch.no_grad()
def roll_out(
    forecaster: Forecaster, adapter: Adapter, dataset: Dataset, indices: Sequence[int], max_steps: int
) -> Rollout:
    given, window = dataset.description.given_frames, adapter.window
    steps = min(min(entry.frames for entry in dataset.entries) - given, max_steps)
    batch = Batch.of([dataset.read(index, given - window, given + steps) for index in indices], dataset.description)
    problem = Problem.of_batch(adapter, batch)
    prediction = problem.physical(forecaster(problem, steps).frames)
    frames = torch.from_numpy(batch.fields).to(prediction.device)
    return Rollout(problem, frames[:, window - 1 : window], frames[:, window:], prediction)


def score_trajectories(
    forecaster: Forecaster,
    adapter: Adapter,
    dataset: Dataset,
    indices: Sequence[int],
    settings: EvaluationSettings,
    data: Team,
) -> dict[str, np.ndarray]:
    """One row for each of `indices`, on every rank. The data ranks share the work."""
    own, size = [indices[place] for place in data.share(len(indices))], settings.batch_size
    batches = []
    for turn in range(math.ceil(max(data.share_sizes(len(indices))) / size)):
        chosen = own[turn * size : (turn + 1) * size]
        # Under ZeRO-3 every rank must call the model equally often, so one with nothing left repeats a trajectory.
        rollout = roll_out(forecaster, adapter, dataset, chosen or indices[:1], settings.max_steps)
        if chosen:
            batches.append(_score(rollout, dataset))
    everyone = [batch for batches_of_rank in data.exchange(batches) for batch in batches_of_rank]
    return {name: np.concatenate([batch[name] for batch in everyone]) for name in everyone[0]}


def _score(rollout: Rollout, dataset: Dataset) -> dict[str, np.ndarray]:
    domain, std = dataset.description.domain, rollout.problem.adapter.scales.fields.std
    rows = rollout_metrics(rollout.prediction, rollout.truth, domain, std)
    persistence = rollout_metrics(rollout.last_given.expand_as(rollout.truth), rollout.truth, domain, std)
    rows |= {f"persistence_{name}": values for name, values in persistence.items() if name != "diverged"}
    truth, prediction = rollout.truth[:, -1:].double(), rollout.prediction[:, -1:].double()
    for name, frame in (("truth", truth), ("prediction", prediction), ("error", prediction - truth)):
        rows[f"spectrum_{name}"] = (eigenbasis_power(frame, domain)[:, 0] / std[:, None].double() ** 2).mean(1)
    return {name: values.cpu().numpy() for name, values in rows.items()}
