"""A line of train.jsonl for each step, and plotted scalars for every tenth and for each checkpoint."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from data_tools.files import atomically, writing_to
from framework.saving.log_records import read_records
from framework.saving.run_folder import RunFolder
from framework.saving.run_outputs import run_output
from framework.training.monitoring.boards import Board, TensorBoard, WeightsAndBiases

_BOARD_EVERY = 10  # steps; TensorBoard's writer checksums in Python, and holds up the training thread meanwhile
_NOT_PLOTTED = ("step", "steps", "seconds_left")


class TrainingLog:
    """The open log of a run. It drops the steps after `steps_done`, which were lost with their process."""

    def __init__(self, run: RunFolder, steps_done: int, wandb_project: str | None = None) -> None:
        kept = (record for record in read_records(run.log) if record["step"] <= steps_done)
        run_output(run, run.log).require_replaceable()
        # With no record of its checksum, since it grows.
        with atomically(run.log) as draft, draft.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(record) + "\n" for record in kept)
        self._run = run
        self._lines = run.log.open("a", buffering=1, encoding="utf-8")
        with writing_to(run.root):
            self._boards: list[Board] = [TensorBoard(run, steps_done)]
            self._boards += [WeightsAndBiases(run, wandb_project)] if wandb_project else []
        self._newest: dict[str, float] = {}

    def record(self, record: Mapping[str, Any]) -> None:
        """Log one step. Values are numbers, or numbers by family; one that is not finite is written as null."""
        with writing_to(self._run.log):
            self._lines.write(json.dumps(_finite(record)) + "\n")
        for name, value in record.items():
            if isinstance(value, Mapping):
                self._newest |= {f"{name}/{key}": number for key, number in value.items()}
            else:
                self._newest[name] = value
        if record["step"] % _BOARD_EVERY == 0:
            self._post()

    def flush(self) -> None:
        """Write out all that is plotted. Call it before a checkpoint, since steps up to that are never taken again."""
        self._post(flush=True)

    def close(self) -> None:
        """Close the files quietly: all that counts is flushed, and an error would hide the one that ended training."""
        for close in (self._lines.close, *(board.close for board in self._boards)):
            with suppress(OSError):
                close()

    def _post(self, flush: bool = False) -> None:
        scalars = {tag: float(value) for tag, value in self._newest.items() if tag not in _NOT_PLOTTED}
        with writing_to(self._run.root):
            for board in self._boards:
                if scalars:
                    board.post(int(self._newest["step"]), scalars)
                if flush:
                    board.flush()
        self._newest = {}


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    return value if math.isfinite(value) else None
