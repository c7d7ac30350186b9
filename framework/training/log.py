"""A line of train.jsonl for each step, and plots of every tenth step and of each checkpoint."""

import json
import math
import os
import uuid
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from data_tools.errors import OpmixError
from data_tools.files import atomically, write_text, writing_to
from framework.saving.log_records import read_records
from framework.saving.run_folder import RunFolder
from framework.saving.run_outputs import read_yaml, run_output

_PLOT_EVERY = 10  # steps; TensorBoard's writer checksums in Python, and holds up the training thread meanwhile
_NOT_PLOTTED = ("step", "steps", "seconds_left")
# Not the paths, among which a URL may hold a password.
_SHARED_SETTINGS = ("recipe", "size", "seed", "zero", "placement", "model", "objective", "train", "versions")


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
            self._tensorboard = _Board(run, steps_done) if find_spec("tensorboard") else None
            self._wandb = _wandb_run(run, wandb_project) if wandb_project else None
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
        if record["step"] % _PLOT_EVERY == 0:
            self._post()

    def flush(self) -> None:
        """Write out all that is plotted. Call it before a checkpoint, since steps up to that are never taken again."""
        self._post()
        if self._tensorboard:
            with writing_to(self._run.root):
                self._tensorboard.writer.flush()

    def close(self) -> None:
        """Close the files quietly: all that counts is flushed, and an error would hide the one that ended training."""
        closers = [self._lines.close]
        closers += [self._tensorboard.writer.close] if self._tensorboard else []
        closers += [self._wandb.finish] if self._wandb else []
        for close in closers:
            with suppress(OSError):
                close()

    def _post(self) -> None:
        scalars = {tag: float(value) for tag, value in self._newest.items() if tag not in _NOT_PLOTTED}
        if scalars:
            step = int(self._newest["step"])
            with writing_to(self._run.root):
                if self._tensorboard:
                    self._tensorboard.post(step, scalars)
                if self._wandb:
                    self._wandb.log({"step": step, **scalars})
        self._newest = {}


class _Board:
    """A run's curves for TensorBoard. Where that is not installed, a run has none."""

    def __init__(self, run: RunFolder, steps_done: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self.writer = SummaryWriter(str(run.tensorboard), purge_step=steps_done + 1)

    def post(self, step: int, scalars: Mapping[str, float]) -> None:
        from tensorboard.compat.proto.summary_pb2 import Summary

        # One event for all, which is several times quicker than add_scalar for each.
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        if self.writer.file_writer:
            self.writer.file_writer.add_summary(Summary(value=values), step)


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    return value if math.isfinite(value) else None


def _wandb_run(run: RunFolder, project: str) -> Any:
    """Open the Weights & Biases run that all of a run's launches share. Offline, unless WANDB_MODE says otherwise."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_MODE", "offline")
    import wandb

    name = run.root / "wandb" / "id.txt"
    if not name.exists():
        write_text(name, uuid.uuid4().hex[:12])
    settings = read_yaml(run.config) if run.config.exists() else {}
    try:
        opened = wandb.init(
            project=project,
            dir=run.root,
            id=name.read_text(),
            name=run.root.name,
            config={key: settings[key] for key in _SHARED_SETTINGS if key in settings},
            resume="allow",
            # Its metadata hold the command line, which under torchrun has the secrets of addresses.
            settings=wandb.Settings(console="off", silent=True, x_disable_meta=True),
        )
    except wandb.Error as error:
        raise OpmixError(f"Weights & Biases refused train.wandb={project}: {error}") from None
    # Its own step may only rise, and a resumed run takes some steps again.
    opened.define_metric("*", step_metric="step")
    return opened
