"""Launch a run from a script or a notebook."""

import os
import signal
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data_tools.addresses import without_secrets
from data_tools.errors import OpmixError
from data_tools.files import read_json
from framework.saving.run_folder import RunFolder


@dataclass(frozen=True)
class Run:
    """A run that `launch` started. It stands for its folder wherever a path is taken, as in `opmix.load(run)`.

    Attributes:
        folder: Where its settings, checkpoints, model, metrics.json and report.html lie.
    """

    folder: Path

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json, such as `metrics["families"][NAME]["id"]["vrmse"]`."""
        if not (path := RunFolder(self.folder).metrics).exists():
            raise OpmixError(f"{self.folder} has no scores yet. See `opmix status`, or call wait().")
        return read_json(path)

    def wait(self) -> "Run":
        """Wait until no job of the run is queued or running.

        Returns:
            The run.

        Raises:
            OpmixError: A stage did not finish.
        """
        from launchers.executors.status import run_status, wait_until_idle
        from launchers.job.journal import Journal

        run = RunFolder(self.folder)
        wait_until_idle(run)
        for stage in run_status(run) if Journal.latest(run) else ():
            if stage.state != "done":
                raise OpmixError(f"{self.folder} did not finish. {stage.stage}: {stage.state}. {stage.detail}".strip())
        return self


def launch(*overrides: str, wait: bool = True) -> Run:
    """Do what `opmix launch` does with the same overrides. A run that is there already goes on.

    Args:
        *overrides: Such as "recipe=fit" and "dataset=DIR".
        wait: On Slurm, wait until the jobs have ended. On this machine it always waits.

    Returns:
        The run.

    Raises:
        OpmixError: A setting is refused, or a job fails.
    """
    from launchers import launching

    if strange := [one for one in overrides if not isinstance(one, str) or one.startswith("study=")]:
        found = without_secrets(repr(strange[0]))
        raise OpmixError(f'launch starts one run, from texts such as "recipe=fit". It cannot take {found}.')
    on_termination = signal.getsignal(signal.SIGTERM)
    local_rank = os.environ.get("LOCAL_RANK")  # training sets it for DeepSpeed, and the user's script may read it
    try:
        (recipe,) = launching.launch(overrides, under_torchrun="TORCHELASTIC_RUN_ID" in os.environ)
    finally:
        if local_rank is not None:
            os.environ["LOCAL_RANK"] = local_rank
        if on_termination is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_termination)
    run = Run(Path(recipe.run_dir))
    if wait and recipe.cluster.executor == "slurm" and not recipe.dry_run:
        run.wait()
    return run
