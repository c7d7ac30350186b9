"""The scores of the rollouts that are done, kept on disk so that a long evaluation can go on after a stop."""

import time

import numpy as np

from data_tools.outputs import Output
from framework.evaluation.scoring.published import is_summed
from framework.placement.process_group import ProcessGroup

_SECONDS_BETWEEN_SAVES = 60
_INPUTS = "inputs"  # among the arrays of the file


class ScoredRows:
    """Each score, with a row for each of the first `count` rollouts. All ranks of `world` make the same calls.

    It starts with what the file `output` holds, if that was scored from the same `inputs`, a fingerprint.
    """

    def __init__(self, output: Output | None, inputs: str, world: ProcessGroup) -> None:
        self._output = output if world.rank == 0 else None
        self._inputs = inputs
        self._parts: list[dict[str, np.ndarray]] = world.all_gather_object(self._read())[0]
        self._saved_at = time.monotonic()

    @property
    def count(self) -> int:
        """The number of rollouts scored so far."""
        return sum(len(part["vrmse"]) for part in self._parts)

    def rows(self) -> dict[str, np.ndarray]:
        """Each score's rows."""
        return {name: np.concatenate([part[name] for part in self._parts if name in part]) for name in self._parts[-1]}

    def add(self, rows: dict[str, np.ndarray]) -> None:
        """Take the scores of the next rollouts, and save now and then."""
        earlier = self._parts[-1] if self._parts else {}
        sums = {name: rows[name].sum(0, keepdims=True) + earlier.pop(name, 0) for name in rows if is_summed(name)}
        self._parts.append(rows | sums)
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        """Write the file."""
        if self._output and self._parts:
            with self._output.writing() as draft, draft.open("wb") as file:
                np.savez(file, allow_pickle=False, **self.rows(), **{_INPUTS: np.array(self._inputs)})
        self._saved_at = time.monotonic()

    def _read(self) -> list[dict[str, np.ndarray]]:
        if not (self._output and self._output.path.exists()) or any(self._output.foreign_files()):
            return []
        with np.load(self._output.path, allow_pickle=False) as file:
            rows = dict(file)
        return [rows] if rows.pop(_INPUTS) == self._inputs else []
