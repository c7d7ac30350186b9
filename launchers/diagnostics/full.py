"""`opmix doctor --full`: run one small job where a launch would run, and put all that was found in one report."""

import contextlib
import io
import platform
import time
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from data_tools.errors import OpmixError
from data_tools.files import write_text
from launchers.config.composition import compose
from launchers.diagnostics.checks import CHECKS, Outcome
from launchers.diagnostics.trial import PREEMPTION, TrialRunner, outcomes_in
from launchers.executors.choice import executor_for
from launchers.executors.status import cancel_run, failure_of, wait_until_idle
from launchers.job.journal import Journal
from launchers.plan.plan import Job, Plan, Stage

_TRIAL = ("recipe=imooe_multi_pde", "size=smoke", "data.only=[burgers,spherical_shallow_water]", "train.steps=4")
# The trial takes the first of these that can run: two nodes, two ranks, or one.
_SPREADS = (("placement.data=2", "cluster.ranks_per_node=1"), ("placement.data=2",), ())


def run_full(overrides: Sequence[str]) -> bool:
    """Print the report, and keep it in the trial's run folder. Returns True if nothing was found wrong."""
    plan, job = _trial(overrides)
    recipe = plan.recipe
    print(f"Checking with one small job, in {recipe.run_dir}. On Slurm it waits in the queue twice.", flush=True)
    outcomes = [check.run() for check in CHECKS]
    try:
        _run(plan, job)
        failure = None
    except OpmixError as error:
        failure = str(error)
    outcomes += outcomes_in(recipe.run_dir)
    if outcomes[-1].name != PREEMPTION:
        journal = Journal.latest(recipe.run)
        failure = failure or (failure_of(journal, job.stage) if journal else "")
        outcomes.append(Outcome("job", f"It did not finish: {failure}", "Mend that, and run this again."))
    heading = f"opmix {metadata.version('opmix')}, Python {platform.python_version()}, {platform.platform()}"
    lines = [heading, f"The job, {recipe.cluster.executor}, {job}", *map(str, job.notes), *map(str, outcomes)]
    report = Path(recipe.run_dir, "doctor.txt")
    write_text(report, "\n".join(lines) + "\n")
    print("", *lines, "", f"This report is in {report}.", sep="\n")
    return not any(outcome.remedy for outcome in outcomes)


def _trial(overrides: Sequence[str]) -> tuple[Plan, Job]:
    """The plan of the widest trial that can run."""
    given = compose([*_TRIAL, *overrides])
    has_folder = any(override.startswith("run_dir=") for override in overrides)
    folder = Path(given.run_dir if has_folder else "runs", f"doctor-{time.strftime('%Y%m%d-%H%M%S')}")
    for spread in _SPREADS:
        recipe = compose(
            [*_TRIAL, "cluster.time=20", *spread, *overrides, f"run_dir={folder}", f"data_dir={folder}/data"]
        )
        plan = Plan(recipe, [Stage("train", ranks=recipe.placement.ranks)])
        try:
            return plan, executor_for(recipe).jobs(plan)[0]
        except OpmixError as error:
            refusal = error
    raise refusal


def _run(plan: Plan, job: Job) -> None:
    """Start the job, and wait until it has ended for good."""
    recipe = plan.recipe
    executor = executor_for(recipe)
    runner = TrialRunner(recipe, was_given_gpus=job.on_gpus)
    if recipe.cluster.executor == "local":  # where nothing requeues it
        with contextlib.redirect_stdout(io.StringIO()):
            with contextlib.suppress(OpmixError):
                executor.run(plan, runner)
            journal = Journal.latest(recipe.run)
            if journal and any(mark["state"] == "stopped" for mark in journal.marks(job.stage)):
                executor.run(plan, runner)
        return
    executor.run(plan, runner)
    try:
        wait_until_idle(recipe.run)
    except KeyboardInterrupt:
        cancel_run(recipe.run)
        raise
