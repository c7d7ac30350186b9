"""A line of train.jsonl for each step, and TensorBoard scalars for every tenth and for each checkpoint."""

import json
import math
from collections.abc import Mapping
from typing import Any

from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter

from data_tools.storage import write_text
from framework.run_folder import RunFolder
from framework.training.history import read_history

_BOARD_EVERY = 10  # steps; its writer checksums in Python, and holds up the training thread meanwhile
_NOT_PLOTTED = ("step", "steps", "seconds_left")


class TrainingLog:
    def __init__(self, run: RunFolder, steps_done: int) -> None:
        """Steps after `steps_done` were lost with the process that took them, and are dropped."""
        kept = (record for record in read_history(run.log) if record["step"] <= steps_done)
        write_text(run.log, "".join(json.dumps(record) + "\n" for record in kept))
        self._lines = run.log.open("a", buffering=1, encoding="utf-8")
        self._board = SummaryWriter(str(run.tensorboard), purge_step=steps_done + 1)
        self._newest: dict[str, float] = {}

    def record(self, record: Mapping[str, Any]) -> None:
        """Values are numbers, or mappings of numbers by family. One that is not finite is written as null."""
        self._lines.write(json.dumps(_finite(record)) + "\n")
        for name, value in record.items():
            self._newest |= (
                {f"{name}/{key}": v for key, v in value.items()} if isinstance(value, Mapping) else {name: value}
            )
        if record["step"] % _BOARD_EVERY == 0:
            self._post()

    def _post(self) -> None:
        scalars, self._newest = self._newest, {}
        if scalars and self._board.file_writer:
            # One event for all, which is several times quicker than add_scalar for each.
            values = [Summary.Value(tag=tag, simple_value=v) for tag, v in scalars.items() if tag not in _NOT_PLOTTED]
            self._board.file_writer.add_summary(Summary(value=values), scalars["step"])

    def flush(self) -> None:
        """Before a checkpoint: steps up to it are never taken again."""
        self._post()
        self._board.flush()

    def close(self) -> None:
        self._lines.close()
        self._board.close()


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    return value if math.isfinite(value) else None
