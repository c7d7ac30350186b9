"""Submit a run's chain of jobs to Slurm, with regard to the user's SBATCH_* variables, and return."""

import os
import shlex
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, environment_variables

from data_tools.errors import OpmixError
from data_tools.files import remove, write_text
from data_tools.notices import Notice
from launchers.config.recipe import Recipe
from launchers.config.site import Site, minutes_in
from launchers.executors.executor import Executor, prepare_workers, print_notes, require_usable_folder
from launchers.executors.slurm.allocation import ASSUMED_GPUS, Cluster, with_limits
from launchers.executors.slurm.script import Script
from launchers.job import scheduler
from launchers.job.journal import Journal
from launchers.job.stages import StageRunner
from launchers.job.worker import Worker
from launchers.plan.capacity import check_fit
from launchers.plan.plan import RESOURCES, Job, Plan, Stage, job_on

_SETTINGS = {
    "SBATCH_PARTITION": "partition",
    "SBATCH_ACCOUNT": "account",
    "SBATCH_QOS": "qos",
    "SBATCH_CONSTRAINT": "constraint",
    "SBATCH_TIMELIMIT": "time",
}
# These would give every stage the same GPUs, or break the chain.
_NOT_HONOURED = (
    *("SBATCH_GRES", "SBATCH_GPUS", "SBATCH_GPUS_PER_NODE", "SBATCH_GPUS_PER_TASK", "SBATCH_ARRAY_INX"),
    *("SBATCH_OUTPUT", "SBATCH_ERROR", "SBATCH_OPEN_MODE", "SBATCH_SIGNAL", "SBATCH_NO_REQUEUE", "SBATCH_WAIT"),
)
_OPTIONS = {"SBATCH_MEM_PER_NODE": "mem", "SBATCH_MEM_PER_CPU": "mem", "SBATCH_MEM_PER_GPU": "mem"}
_LOCATORS = ("SLURM_CONF", "SLURM_CONF_SERVER")


class SlurmExecutor(Executor):
    """Submits the jobs as a chain, in which each waits for the one before, and returns.

    `generating` holds the id of the job that makes the data of each `data_dir`. Later runs of a sweep wait for that
    job. Their own generation then ends at once, unless that one failed.
    """

    def __init__(self, generating: dict[str, str] | None = None) -> None:
        self._generating = {} if generating is None else generating

    def jobs(self, plan: Plan) -> list[Job]:
        """Give each stage the best partition that will take it. A dry run needs no Slurm to answer."""
        recipe = plan.recipe
        require_usable_folder(plan)
        try:
            partitions = scheduler.partitions()
        except scheduler.SlurmError as error:
            if not recipe.dry_run:
                raise OpmixError(f"{error} To run on this machine, give cluster=local.") from None
            partitions = None
        site = _with_environment(recipe.cluster)
        cluster = Cluster(site, partitions, recipe.rules.needs_gpus)
        jobs = [_first_accepted(recipe, list(_possible_jobs(recipe, cluster, stage))) for stage in plan.stages]
        notes = _notes_on_environment()
        if partitions is None:
            has_assumed_gpus = any(job.on_gpus for job in jobs) and not site.gpus_per_node
            assumed = f"{ASSUMED_GPUS} GPUs a node, and " if has_assumed_gpus else ""
            notes += (f"Slurm does not answer here, so this assumes {assumed}partitions with no limits.",)
        elif site.gpus_per_node != 0 and not any(job.on_gpus for job in jobs):
            others = ", ".join(partition.name for partition in cluster.gpu_partitions)
            found = f"The partition {site.partition} has no GPUs, but these do: {others}."
            notes += (found if others and site.partition else "No partition with GPUs was found.",)
        notices = tuple(Notice.note(RESOURCES, note) for note in notes)
        return check_fit(plan, [replace(job, notes=notices + job.notes) for job in jobs])

    def run(self, plan: Plan, runner: StageRunner | None = None) -> None:
        """Submit the jobs, and print their ids."""
        recipe = plan.recipe
        jobs = self.jobs(plan)
        print_notes(jobs)
        ids = _submit_chain(recipe, prepare_workers(plan, jobs, runner), self._generating.get(recipe.data_dir))
        if "generate" in ids:
            self._generating.setdefault(recipe.data_dir, ids["generate"])
        print(*(f"Job {ids[job.stage]}, {job}" for job in jobs), sep="\n")
        print(f"Follow it with: opmix status {shlex.quote(recipe.run_dir)}")


def _possible_jobs(recipe: Recipe, cluster: Cluster, stage: Stage) -> Iterator[Job]:
    """A job for each allocation that is large enough. If none is, the best one's refusal is raised."""
    refusals = []
    allocations = cluster.allocations(stage.name)
    for site, hardware, most_minutes in allocations:
        try:
            limited, notes = with_limits(site, stage, most_minutes)
            yield replace(job_on(hardware, stage, site, recipe.placement), site=limited, notes=tuple(notes))
        except OpmixError as refusal:
            refusals.append(refusal)
    if len(refusals) == len(allocations):
        raise refusals[0]


def _first_accepted(recipe: Recipe, jobs: Sequence[Job]) -> Job:
    """The first job that Slurm would take; or else the first, so that submitting it tells the user why not."""
    distinct = [job for place, job in enumerate(jobs) if job not in jobs[:place]]
    if len(distinct) == 1:
        return jobs[0]
    for job in distinct:
        script = Script(recipe, job, Journal.after_latest(recipe.run))
        with submitting(script.options):
            if scheduler.would_accept(script.text()):
                return job
    return jobs[0]


@contextmanager
def _with_secrets(script: Script) -> Iterator[Script]:
    """Yield the whole script, to submit within the block. Slurm keeps its own copy, and the run's loses the secrets.

    submitit writes it among the job's logs, so nobody else may enter that folder meanwhile.
    """
    folder = script.journal.logs(script.job.stage)
    folder.mkdir(mode=0o700)
    try:
        yield replace(script, is_private=True)
    finally:
        for path in folder.glob("*.sh"):
            if not path.is_symlink():
                write_text(path, script.text())
        shutil.copymode(folder.parent, folder)


def _submit_chain(recipe: Recipe, workers: Sequence[Worker], after: str | None) -> dict[str, str]:
    """Submit each worker, and return each stage's job id. The chain starts once the job `after` has ended."""
    journal = workers[0].journal
    launch = journal.read()
    ids: dict[str, str] = {}
    dependency = f"afterany:{after}" if after else None
    try:
        for worker in workers:
            job = worker.job
            script = Script(recipe, job, journal, dependency, launch["name"])
            with _with_secrets(script) as private, submitting(script.options):
                executor = submitit.SlurmExecutor(journal.logs(job.stage), python=private.python)
                executor.update_parameters(**private.parameters())
                ids[job.stage] = executor.map_array(worker, range(job.tasks))[0].job_id.partition("_")[0]
            launch["stages"][job.stage]["id"] = ids[job.stage]
            journal.write(launch)
            dependency = f"afterok:{ids[job.stage]}"
        recipe.write()  # last, so that a launch which Slurm refuses leaves the run's settings as they were
    except BaseException as error:
        scheduler.cancel(list(ids.values()))
        if isinstance(error, FailedJobError):
            remove(journal.folder)
            raise OpmixError(f"Slurm refused the {job.stage} job, so none is queued: {str(error).strip()}") from None
        raise
    return ids


def _with_environment(site: Site) -> Site:
    """The site, with the user's variables for the settings that it leaves open."""
    if os.environ.get("SBATCH_TIMELIMIT") and not site.time:
        minutes_in(os.environ["SBATCH_TIMELIMIT"], "SBATCH_TIMELIMIT")
    values: dict[str, Any] = {
        key: getattr(site, key) or os.environ.get(name) or None for name, key in _SETTINGS.items()
    }
    return replace(site, **values)


def _notes_on_environment() -> tuple[str, ...]:
    """A note on each of the user's variables that is left out."""
    return tuple(
        f"{name} is ignored, since opmix sets that for each job." for name in _NOT_HONOURED if name in os.environ
    )


@contextmanager
def submitting(options: Collection[str]) -> Iterator[None]:
    """The environment in which sbatch takes a script that has these options.

    A variable would overrule the script, so only those for other options stay. A launch from within a job does not
    hand on that job's variables either.
    """
    kept = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("SBATCH_")
        and name not in (*_SETTINGS, *_NOT_HONOURED)
        and _OPTIONS.get(name, name.removeprefix("SBATCH_").lower().replace("_", "-")) not in options
    }
    kept |= {name: os.environ[name] for name in _LOCATORS if name in os.environ}
    with submitit.helpers.clean_env(), environment_variables(**kept):
        yield
