"""The process that submitit starts for each rank of each task."""

import atexit
import gc
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import submitit

from data_tools.files import write_text
from data_tools.notices import Notice
from data_tools.registry import USERS_MODULES
from launchers.job.journal import Journal
from launchers.job.messages import describe, listening, send_messages_to
from launchers.job.processes import find_process, this_process
from launchers.job.signals import StopRequest, end_on_sigterm
from launchers.job.stages import ArrayTask, StageRunner
from launchers.job.tuning import collecting_rarely, wait_without_spinning
from launchers.plan.plan import Job

if TYPE_CHECKING:
    import torch

    from framework.placement.device_mesh import DeviceMesh

STOPPED = 75  # the exit status for "try again later"


def _own_import_folders() -> list[str]:
    """The folders on `sys.path` that lie outside Python's installation, such as that of the user's script."""
    installed = [Path(sys.prefix), Path(sys.base_prefix)]
    return [entry for entry in sys.path if not any(map(Path(entry).is_relative_to, installed))]


@dataclass(frozen=True)
class Worker:
    """Runs one rank of one task of a job, and leaves marks of how it stands."""

    runner: StageRunner
    job: Job
    journal: Journal
    launcher: dict[str, Any] | None = None  # the process that waits for a local job
    environment: dict[str, str | None] = field(default_factory=dict)  # to set, or with None to remove
    import_folders: list[str] = field(default_factory=_own_import_folders)  # the launcher's

    def __call__(self, task: int) -> None:
        must_stop = StopRequest()
        place = submitit.JobEnvironment()
        log = str(place.paths.stdout)
        mark = partial(self.journal.mark, self.job.stage, task, place.global_rank, log=log, process=this_process())
        mark("running")
        try:
            self._set_up_process(place)
            finished = self._work(ArrayTask(task, self.job.tasks), place, must_stop, mark)
        except Exception as error:
            mark("failed", error=describe(error))
            raise
        if not finished:
            sys.exit(STOPPED)
        mark("done")

    def _set_up_process(self, place: submitit.JobEnvironment) -> None:
        for name, value in self.environment.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        os.environ["OMP_NUM_THREADS"] = str(self.job.cpus_per_rank)
        wait_without_spinning()
        atexit.register(gc.freeze)  # a last collection of all that torch has made would take half a second
        USERS_MODULES.folders += self.import_folders
        level = logging.INFO if place.global_rank == 0 else logging.ERROR
        send_messages_to(logging.StreamHandler(sys.stdout), level)
        send_messages_to(logging.FileHandler(self.journal.messages, encoding="utf-8"), level)
        if self.launcher is not None:
            threading.Thread(target=_end_with, args=[self.launcher], daemon=True).start()

    def _work(
        self, task: ArrayTask, place: submitit.JobEnvironment, must_stop: StopRequest, mark: Callable[[str], None]
    ) -> bool:
        """Run the stage. If it is told to stop, have Slurm requeue the job, and return False."""
        if self.job.stage == "report":
            end_on_sigterm()
            self.runner.within(self.job, []).report()
            return True
        with collecting_rarely():
            from torch import distributed

            from framework.placement.device_mesh import DeviceMesh
            from launchers.job.devices import device_of

        recipe = self.runner.recipe
        heard: list[Notice] = []
        with listening(heard.append, "device"):
            device = device_of(place.local_rank, self.job.on_gpus, may_use_cpu=not recipe.rules.needs_gpus)
        runner = self.runner.within(self.job, heard)
        ranks = DeviceMesh() if self.job.stage == "generate" else self._join(place, device)
        if self.job.stage == "generate":
            finished = runner.generate(task, str(device), must_stop)
        elif self.job.stage == "train":
            finished = runner.train(task, ranks, must_stop)
        else:
            finished = runner.evaluate(task, ranks, must_stop)
        if not finished:
            mark("stopped")
            if ranks.is_main and self.launcher is None:
                # Not SLURM_JOB_ID, which for one task of an array is also the name of the whole array.
                write_text(self.journal.requeue_request(self.job.stage, os.environ["SLURM_JOB_ID"]), place.job_id)
        ranks.world.barrier()  # a rank that left first would end the job before the requeue is requested
        if distributed.is_initialized():
            distributed.destroy_process_group()
        return finished

    def _join(self, place: submitit.JobEnvironment, device: "torch.device") -> "DeviceMesh":
        from framework.placement.device_mesh import DeviceMesh
        from launchers.job.rendezvous import address_in_job, join

        timeout = timedelta(seconds=self.runner.recipe.cluster.timeout_seconds)
        attempt = f"{place.job_id}-{os.environ.get('SLURM_RESTART_COUNT', 0)}"
        listens_to_others = self.job.nodes > 1 and place.global_rank == 0
        address = address_in_job(os.environ["SLURMD_NODENAME"], place.hostnames) if listens_to_others else "127.0.0.1"
        notice = self.journal.logs(self.job.stage) / f"{attempt}_rendezvous.json"
        join(place.global_rank, self.job.ranks, device, address, notice, timeout)
        return DeviceMesh.create(replace(self.runner.recipe.placement, data=None), device, timeout)


def _end_with(launcher: dict[str, Any]) -> None:
    """End this process when its launcher ends, or it would write into the run beside the next launch."""
    while find_process(launcher):
        time.sleep(0.25)
    os._exit(1)
