"""A step that is not finite is skipped. When that goes on, training stops and says what it knows of the cause."""

import logging
import math
from collections import Counter
from collections.abc import Sequence

from data_tools.errors import OpmixError
from data_tools.loading.sampler import BatchGroup
from data_tools.notices import Notice
from framework.evaluation.notices import SKIPPED_STEP

logger = logging.getLogger(__name__)
_MOST_IN_A_ROW = 8  # steps, or turns of one family
_MOST_WARNINGS = 20
_LOOK_AT_DATA = "Look at those data with `opmix inspect`, or try a lower train.rollout or train.learning_rate."


class DivergenceError(OpmixError):
    """Training has diverged. It is raised on all ranks in the same step."""


class SkippedSteps:
    """Counts the steps that were not finite, in a run of `steps`, and ends it when too many come in a row."""

    def __init__(self, steps: int) -> None:
        self.count = 0
        self._steps_in_a_row = 0
        self._limit = min(_MOST_IN_A_ROW, max(steps // 2, 1))
        self._turns_in_a_row: Counter[str] = Counter()
        self._has_learned = False

    def note(self, step: int, groups: Sequence[BatchGroup], losses: Sequence[float], is_skipped: bool) -> None:
        """Note how a step went. If it was skipped, warn or raise, naming the groups at fault."""
        if not is_skipped:
            self._steps_in_a_row = 0
            self._has_learned = True
            for group in groups:
                self._turns_in_a_row[group.family] = 0
            return
        at_fault = [group for group, loss in zip(groups, losses, strict=True) if not math.isfinite(loss)]
        groups = at_fault or groups
        families = list(dict.fromkeys(group.family for group in groups))
        self.count += 1
        self._steps_in_a_row += 1
        self._turns_in_a_row.update(families)
        cause = f"the {'loss' if at_fault else 'gradient'} is not finite on " + " and ".join(map(_data_of, groups))
        diverged = f"Training diverged at step {step}"
        if self._steps_in_a_row >= self._limit:
            hint = "Try a lower train.learning_rate." if self._has_learned else _LOOK_AT_DATA
            raise DivergenceError(f"{diverged}, after {self._limit} skipped in a row: {cause}. {hint}")
        if stuck := [family for family in families if self._turns_in_a_row[family] >= self._limit]:
            where = f"on {', '.join(stuck)} alone, for {self._limit} turns in a row"
            raise DivergenceError(f"{diverged}, {where}: {cause}. {_LOOK_AT_DATA}")
        if self.count <= _MOST_WARNINGS:
            later = " Later ones are marked in train.jsonl only." if self.count == _MOST_WARNINGS else ""
            logger.warning(Notice.warning(SKIPPED_STEP, f"step {step} was skipped, since {cause}.{later}"))


def _data_of(group: BatchGroup) -> str:
    numbers = sorted({window.trajectory for window in group.windows})
    return f"{group.family}, training trajectories {', '.join(map(str, numbers))}"
