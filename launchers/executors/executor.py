"""What every executor offers, and how one claims a run folder."""

import os
import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from data_tools.errors import OpmixError
from framework.saving.run_folder import RunFolder
from launchers.executors.snapshot import take_snapshot
from launchers.executors.status import active_study_of, is_active
from launchers.job.journal import Journal
from launchers.job.processes import this_process
from launchers.job.stages import StageRunner
from launchers.job.worker import Worker
from launchers.plan.plan import Job, Plan


class Executor(ABC):
    """One way to start the stages of a plan."""

    @abstractmethod
    def jobs(self, plan: Plan) -> list[Job]:
        """The jobs that `run` would start. It refuses a plan that cannot run here and now, and changes nothing."""

    @abstractmethod
    def run(self, plan: Plan, runner: StageRunner | None = None) -> None:
        """Start the plan's jobs. `runner` does their work, which by default is that of a single run."""


def print_notes(jobs: Sequence[Job]) -> None:
    """Tell the user how the jobs' resources were chosen."""
    for note in dict.fromkeys(note for job in jobs for note in job.notes):
        print(note, flush=True)


def require_usable_folder(plan: Plan) -> None:
    """Refuse a run folder whose path jobs cannot take, or in which jobs are at work."""
    recipe = plan.recipe
    # submitit fills in patterns such as %j in a log's path, PYTHONPATH is cut at each separator, and Slurm drops a
    # backslash.
    forbidden = f"%[jtAa]|{os.pathsep}" + (r"|[\\\n]" if recipe.cluster.executor == "slurm" else "")
    if found := re.search(forbidden, recipe.run_dir):
        cause = f"holds {found[0]!r}, which a job cannot take in a path"
        raise OpmixError(f"run_dir={recipe.run_dir} {cause}. Choose another.")
    if not recipe.dry_run:
        _require_idle(plan)


def start_journal(plan: Plan, jobs: Sequence[Job], executor: str) -> Journal:
    """Claim the run folder for this launch, and write the record of its jobs there."""
    recipe = plan.recipe
    # In this order, a launch that starts meanwhile is either seen at work, or wants the same journal.
    journal = Journal.after_latest(recipe.run)
    _require_idle(plan)
    launch = {
        "executor": executor,
        "name": f"opmix-{uuid.uuid4().hex}",  # job ids come round again, so jobs are found by this
        "process": this_process(),
        "user": os.getuid(),
        "stages": {job.stage: {"tasks": job.tasks, "ranks": job.ranks} for job in jobs},
        "runs": [os.path.relpath(folder, recipe.run_dir) for folder in plan.inner_runs],
    }
    if not journal.claim(launch):
        raise _busy(recipe.run_dir)
    _require_others_idle(plan)  # again, since a study and one of its runs claim different folders
    return journal


def prepare_workers(plan: Plan, jobs: Sequence[Job], runner: StageRunner | None) -> list[Worker]:
    """Start the journal, copy opmix into it, and return what submitit is to call for each job."""
    journal = start_journal(plan, jobs, plan.recipe.cluster.executor)
    take_snapshot(journal.code)
    return [Worker(runner or StageRunner.of(plan), job, journal) for job in jobs]


def _require_idle(plan: Plan) -> None:
    if is_active(plan.recipe.run):
        raise _busy(plan.recipe.run_dir)
    _require_others_idle(plan)


def _require_others_idle(plan: Plan) -> None:
    """Refuse a run that a study is at work on, and a study of which a run has a launch of its own."""
    if study := active_study_of(plan.recipe.run):
        raise _busy(f"{plan.recipe.run_dir} is a run of the study {study}, which")
    for folder in plan.inner_runs:
        if is_active(RunFolder(Path(folder))):
            raise _busy(folder)


def _busy(subject: str) -> OpmixError:
    return OpmixError(f"{subject} has jobs waiting or running. See `opmix status`, or end them with `opmix cancel`.")
