"""A step that the device has been given, and its line of the log."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from framework.training.late_reading import LateValues
from framework.training.losses import TERMS
from framework.training.step import LocalBatch
from framework.training.throughput import Work


class Signals(NamedTuple):
    """What the ranks tell each other in every step. Each is summed over the ranks."""

    must_stop: float
    is_writing: float  # its part of a checkpoint
    seconds: float  # of a budget, that the main rank has spent


class StepResult(NamedTuple):
    """What the host learns of a step."""

    record: dict[str, Any]
    losses: list[float]  # of each group
    signals: Signals


@dataclass(frozen=True)
class QueuedStep:
    """A step whose results have not been read yet. It keeps its batches, which the device may still be copying."""

    done: int  # steps, with this one
    is_last: bool
    batches: Sequence[LocalBatch]
    work: Work
    users_terms: Sequence[str]
    values: LateValues  # the signals, the gradient's norm, each term's mean over the groups, and each group's loss
    planned: dict[str, Any]  # the entries of the log that were known beforehand

    def result(self) -> StepResult:
        """Wait for the step, and read its results."""
        must_stop, is_writing, seconds, grad_norm, *values = self.values.read()
        means, losses = values[: -len(self.batches)], values[-len(self.batches) :]
        users_terms = dict(zip(self.users_terms, means[len(TERMS) :], strict=True))
        record = {
            "step": self.done,
            **dict(zip(TERMS, means, strict=False)),
            **({"terms": users_terms} if users_terms else {}),
            "grad_norm": grad_norm,
            "skipped": not math.isfinite(grad_norm),
            **self.planned,
            "family_loss": {local.group.family: loss for local, loss in zip(self.batches, losses, strict=True)},
        }
        return StepResult(record, losses, Signals(must_stop, is_writing, seconds))
