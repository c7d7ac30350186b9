"""Where training is plotted while it runs."""

import os
import uuid
from collections.abc import Mapping

import yaml
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter

from data_tools.errors import OpmixError
from data_tools.files import write_text
from framework.saving.run_folder import RunFolder

# Not the paths, among which a URL may hold a password.
_SHARED_SETTINGS = ("recipe", "size", "seed", "zero", "placement", "model", "objective", "train", "versions")


class TensorBoard:
    """Writes event files in the run's tensorboard/. Events after `steps_done` are dropped."""

    def __init__(self, run: RunFolder, steps_done: int) -> None:
        self._writer = SummaryWriter(str(run.tensorboard), purge_step=steps_done + 1)

    def post(self, step: int, scalars: Mapping[str, float]) -> None:
        """Plot the scalars of one step."""
        if self._writer.file_writer:
            # One event for all, which is several times quicker than add_scalar for each.
            values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
            self._writer.file_writer.add_summary(Summary(value=values), step)

    def flush(self) -> None:
        """Write what is waiting to the disk."""
        self._writer.flush()

    def close(self) -> None:
        """Flush, and close the event file."""
        self._writer.close()


class WeightsAndBiases:
    """A run of Weights & Biases, which all of a run's launches share. Offline, unless WANDB_MODE says otherwise."""

    def __init__(self, run: RunFolder, project: str) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.setdefault("WANDB_MODE", "offline")
        import wandb

        name = run.root / "wandb" / "id.txt"
        if not name.exists():
            write_text(name, uuid.uuid4().hex[:12])
        settings = yaml.safe_load(run.config.read_bytes()) if run.config.exists() else {}
        try:
            self._run = wandb.init(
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
        self._run.define_metric("*", step_metric="step")

    def post(self, step: int, scalars: Mapping[str, float]) -> None:
        """Plot the scalars of one step."""
        self._run.log({"step": step, **scalars})

    def flush(self) -> None:
        """Do nothing: it writes as it goes."""

    def close(self) -> None:
        """Finish this launch's part of the run."""
        self._run.finish()


Board = TensorBoard | WeightsAndBiases
