"""How a run's latest launch stands, and ending it."""

import time
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from data_tools.errors import OpmixError
from framework.saving.log_records import last_record, loss_of
from framework.saving.run_folder import RunFolder
from launchers.job import scheduler
from launchers.job.journal import Journal
from launchers.job.processes import find_process, is_here

_SECONDS_BETWEEN_LOOKS = 5
_LOST_A_PEER = ("gloo", "NCCL", "DistNetworkError")  # such an error only echoes the end of another rank


@dataclass(frozen=True)
class StageStatus:
    """One line of `opmix status`."""

    stage: str
    state: str  # "done", "running", "waiting", "failed", "cancelled" or "not run"
    detail: str = ""


def run_status(run: RunFolder) -> list[StageStatus]:
    """How each stage of the run's latest launch stands, from its marks, its launcher and Slurm's queue."""
    journal = _journal(run)
    launch = journal.read()
    statuses: list[StageStatus] = []
    # Ask who is alive first: a job that ends after that has marked its end by the time its marks are read.
    queue = scheduler.queued(launch["name"], launch.get("user")) if launch["executor"] == "slurm" else {}
    is_launching = _is_launching(journal, launch["process"])
    for stage, job in launch["stages"].items():
        marks = journal.marks(stage)
        tasks = queue.get(job.get("id"), [])
        ranks_done = Counter(mark["task"] for mark in marks if mark["state"] == "done")
        tasks_done = sum(count == job["ranks"] for count in ranks_done.values())
        details = [f"job {job['id']}"] if job.get("id") else []
        if job["tasks"] > 1:
            details.append(f"{tasks_done}/{job['tasks']} tasks")
        follows_success = all(status.state == "done" for status in statuses)
        if tasks_done == job["tasks"]:
            state = "done"
        elif tasks:
            state = "waiting" if all(task_state == "PENDING" for task_state, _ in tasks) else "running"
            if state == "waiting":
                _, reason = tasks[0]
                details.append(reason)
        elif is_launching and not job.get("id"):
            state = "running" if follows_success and launch["executor"] == "local" else "waiting"
        elif journal.is_cancelled:
            state = "cancelled"
        else:
            state = "failed" if follows_success else "not run"
        if stage == "train" and state != "not run":
            details += _training_details(last_record(run.log), state == "running")
        if state == "failed" or (state == "running" and any(mark["state"] == "failed" for mark in marks)):
            details.append(failure_of(journal, stage))
        statuses.append(StageStatus(stage, state, ", ".join(details)))
    return statuses


def is_active(run: RunFolder) -> bool:
    """Whether a job of the run is waiting or running."""
    return bool(Journal.latest(run)) and any(status.state in ("running", "waiting") for status in run_status(run))


def wait_until_idle(run: RunFolder) -> None:
    """Wait until no job of the run is waiting or running."""
    while is_active(run):
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def active_study_of(run: RunFolder) -> Path | None:
    """The folder of a study that has this run among its own, and whose jobs are waiting or running."""
    for study in map(RunFolder, run.root.parents):
        journal = Journal.latest(study)
        if journal and str(run.root.relative_to(study.root)) in journal.read().get("runs", ()) and is_active(study):
            return study.root
    return None


def cancel_run(run: RunFolder) -> str:
    """End the run's jobs, and return what to tell the user."""
    journal = _journal(run)
    launch = journal.read()
    if launch["executor"] == "local" and not is_here(launch["process"]):
        raise OpmixError(f"{run.root} was launched on {launch['process']['host']}. Cancel it there.")
    if not is_active(run):
        return "No job of this run is waiting or running."
    journal.note_cancelled()
    if launch["executor"] == "slurm":
        scheduler.cancel(list(scheduler.queued(launch["name"], launch.get("user"))))
    elif launcher := find_process(launch["process"]):
        launcher.terminate()
    return "Cancelled. The command that launched the run will go on with it."


def failure_of(journal: Journal, stage: str) -> str:
    """Why a stage failed, and on a line of its own the log that tells more."""
    marks = journal.marks(stage)
    errors = [mark for mark in marks if mark["state"] == "failed"]
    causes = [mark for mark in errors if not any(sign in mark["error"] for sign in _LOST_A_PEER)]
    vanished = [mark for mark in marks if mark["state"] == "running"]
    if causes or (errors and not vanished):
        first = (causes or errors)[0]
        return f"{first['error']}\n  log: {first['log']}"
    if stopped := [mark for mark in marks if mark["state"] == "stopped"]:
        return f"it was told to stop, and saved its work. Launch it again to go on.\n  log: {stopped[0]['log']}"
    logs = [Path(mark["log"]) for mark in vanished] or sorted(journal.logs(stage).glob("*_log.out"))
    if not logs:
        return "it ended before it started: it was cancelled outside opmix, or its node failed."
    last_lines = logs[0].read_text(errors="replace").strip().splitlines()[-3:] if logs[0].exists() else []
    who = f"rank {', '.join(str(rank) for rank in sorted({mark['rank'] for mark in vanished}))}" if vanished else "it"
    quoted = "".join(f"\n  | {line}" for line in last_lines)
    cause = "ended with no error from opmix: killed, out of memory or time, or not set up"
    return f"{who} {cause}.{quoted}\n  log: {logs[0]}"


def _is_launching(journal: Journal, launcher: dict[str, Any]) -> bool:
    """Whether the launcher's process lives, and may still start jobs."""
    if journal.is_released:
        return False
    return find_process(launcher) is not None if is_here(launcher) else journal.is_held()


def _journal(run: RunFolder) -> Journal:
    if (journal := Journal.latest(run)) is None:
        raise OpmixError(f"{run.root} is not the folder of a launched run.")
    return journal


def _training_details(record: dict[str, Any] | None, is_running: bool) -> list[str]:
    if record is None:
        return []
    time_left = [f"{timedelta(seconds=record['seconds_left'])} left"] if is_running else []
    return [f"step {record['step']}/{record['steps']}", loss_of(record), *time_left]
