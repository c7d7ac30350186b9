"""Run a chain of jobs on this machine, one after another, and wait for them."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import psutil
import submitit
import torch
from submitit.core.utils import environment_variables

from data_tools.errors import OpmixError
from launchers.executors.executor import Executor, prepare_workers, print_notes, require_usable_folder
from launchers.executors.progress import showing_progress
from launchers.executors.snapshot import snapshot_environment
from launchers.executors.status import failure_of
from launchers.job.journal import Journal
from launchers.job.processes import find_process, this_process
from launchers.job.signals import sigint_blocked
from launchers.job.stages import StageRunner
from launchers.job.worker import Worker
from launchers.plan.capacity import check_fit
from launchers.plan.plan import Hardware, Job, Plan, job_on

_A_YEAR = 365 * 24 * 60  # minutes; submitit's default is two
_SECONDS_TO_SAVE = 120
_MOST_RANKS = 1024  # on CPUs


class LocalExecutor(Executor):
    """Runs each job as processes of this machine, and waits for it."""

    def jobs(self, plan: Plan) -> list[Job]:
        """Share this machine's CPUs and GPUs among the jobs, and refuse what its memory cannot hold."""
        require_usable_folder(plan)
        present = torch.cuda.device_count()
        gpus = present if plan.recipe.cluster.gpus_per_node is None else plan.recipe.cluster.gpus_per_node
        if gpus > present:
            raise OpmixError(f"cluster.gpus_per_node={gpus}, but this machine has {present}.")
        on_cpus = Hardware(1, 0, _MOST_RANKS, torch.get_num_threads())
        hardware = on_cpus
        if gpus:
            hardware = Hardware(1, gpus, gpus, on_cpus.cpus, torch.cuda.get_device_properties(0).total_memory)
        site = plan.recipe.cluster
        jobs = []
        for stage in plan.stages:
            takes_gpus = stage.name != "report" and getattr(site.stages, stage.name).gpus is not False
            own_site = site.of_stage(stage.name)
            jobs.append(job_on(hardware if takes_gpus else on_cpus, stage, own_site, plan.recipe.placement))
        return check_fit(plan, jobs)

    def run(self, plan: Plan, runner: StageRunner | None = None) -> None:
        """Run the jobs one after another, and show their progress. Raises if one fails."""
        jobs = self.jobs(plan)
        print_notes(jobs)
        if all(builder.is_complete() for builder in plan.missing):  # an earlier run of a sweep made them
            jobs = [job for job in jobs if job.stage != "generate"]
        workers = prepare_workers(plan, jobs, runner)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.default_int_handler)
        # submitit overwrites this, even where the user has chosen the GPUs.
        gpus = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")}
        journal = workers[0].journal
        try:
            plan.recipe.write()
            for job, worker in zip(jobs, workers, strict=True):
                print(job, flush=True)
                with showing_progress(journal.messages, plan.logs or [plan.recipe.run.log]):
                    _run_job(replace(worker, launcher=this_process(), environment=gpus))
                if not _is_done(journal, job):
                    raise OpmixError(f"The {job.stage} job failed: {failure_of(journal, job.stage)}")
        finally:
            journal.release()


def _run_job(worker: Worker) -> None:
    job = worker.job
    journal = worker.journal
    running = []
    executor = submitit.LocalExecutor(journal.logs(job.stage))
    executor.update_parameters(timeout_min=_A_YEAR, tasks_per_node=job.ranks, stderr_to_stdout=True)
    try:
        with environment_variables(**snapshot_environment(journal.code)), sigint_blocked():
            for task in range(job.tasks):
                running.append(executor.submit(worker, task))
        # The marks tell of the end sooner than the processes do: one with torch in it takes seconds to exit.
        while not (_is_done(journal, job) or _has_dead_rank(journal, job.stage) or all(t.done() for t in running)):
            time.sleep(0.25)
    except KeyboardInterrupt:
        journal.note_cancelled()
        if job.stage == "train":
            _ask_to_stop(running)
        raise
    finally:
        if not _is_done(journal, job):
            survivors = _survivors(journal, job.stage) if _has_dead_rank(journal, job.stage) else []
            _kill(running)
            for mark in survivors:  # or they would be blamed beside the rank that died
                journal.mark(job.stage, mark["task"], mark["rank"], "ended", log=mark["log"], process=mark["process"])


def _is_done(journal: Journal, job: Job) -> bool:
    return sum(mark["state"] == "done" for mark in journal.marks(job.stage)) == job.tasks * job.ranks


def _survivors(journal: Journal, stage: str) -> list[dict[str, Any]]:
    return [mark for mark in journal.marks(stage) if mark["state"] == "running" and find_process(mark["process"])]


def _has_dead_rank(journal: Journal, stage: str) -> bool:
    """Whether a rank has died, for which the others would wait until their time-out."""
    gone = [mark["process"] for mark in journal.marks(stage) if not find_process(mark["process"])]
    # Read again: a process may have marked its end since the first reading.
    return any(mark["state"] in ("running", "failed") and mark["process"] in gone for mark in journal.marks(stage))


def _ask_to_stop(running: Sequence[submitit.Job[Any]]) -> None:
    """Send SIGTERM until training has saved and ended: a process that is still starting ignores it."""
    print("\nSaving this step. Interrupt again to stop at once.", file=sys.stderr, flush=True)
    deadline = time.monotonic() + _SECONDS_TO_SAVE
    while (busy := [task for task in running if not task.done()]) and time.monotonic() < deadline:
        for task in busy:
            os.kill(int(task.job_id), signal.SIGTERM)  # submitit's controller, which hands it on to the ranks
        time.sleep(0.5)


def _kill(running: Sequence[submitit.Job[Any]]) -> None:
    """Kill each unfinished task: its ranks, and then submitit's controller of them."""
    for task in running:
        if task.done():
            continue
        with contextlib.suppress(psutil.NoSuchProcess):
            controller = psutil.Process(int(task.job_id))
            for process in [*controller.children(recursive=True), controller]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
