"""Say what a launch would do, and what it would cost."""

import shutil
from pathlib import Path

from data_tools.errors import OpmixError
from data_tools.memory import size_text
from framework.training.estimating.footprint import Footprint, Workload, estimate_footprint
from launchers.executors.executor import Executor, print_notes
from launchers.executors.slurm.script import Script
from launchers.job.journal import Journal
from launchers.job.stages import StageRunner
from launchers.plan.budget import budget_of, speeds_of
from launchers.plan.capacity import Capacity, capacity_of, idle_ranks_problem, memory_problem, workload_of
from launchers.plan.jobs import Job
from launchers.plan.plan import Plan


class DryRunExecutor(Executor):
    """Prints the jobs that the `real` executor would start, and writes nothing."""

    def __init__(self, real: Executor) -> None:
        self._real = real

    def jobs(self, plan: Plan) -> list[Job]:
        """The real executor's jobs."""
        return self._real.jobs(plan)

    def run(self, plan: Plan, runner: StageRunner | None = None) -> None:
        """Print the jobs, their sbatch scripts and the cost of training. Then refuse it, if it cannot fit."""
        recipe = plan.recipe
        jobs = self.jobs(plan)
        print_notes(jobs)
        lines = ["", f"Jobs of {recipe.run_dir}, in order:", *(f"  {job}" for job in jobs)]
        if recipe.cluster.executor == "slurm":
            journal = Journal.after_latest(recipe.run)
            dependency: str | None = None
            for job in jobs:
                lines += ["", f"--- sbatch script of {job.stage} ---", Script(recipe, job, journal, dependency).text()]
                dependency = f"afterok:{job.stage.upper()}"  # in place of the id that the job would get
        else:
            lines.append("On this machine there are no sbatch scripts; cluster=slurm shows them.")
        print(*lines, sep="\n", flush=True)
        for job in jobs:
            if job.stage == "train" and plan.families:
                _review_training(plan, job)
        print("Nothing was submitted.")


def _review_training(plan: Plan, job: Job) -> None:
    capacity = capacity_of(plan, job)
    load = workload_of(plan, capacity.on_gpus)
    if problem := idle_ranks_problem(load):
        raise OpmixError(problem)
    footprint = estimate_footprint(load)
    print(*_cost_of_a_rank(load, footprint, capacity), *_cost_of_the_run(plan, job, load, footprint), sep="\n")
    if problem := memory_problem(load, footprint, capacity):
        raise OpmixError(problem)


def _cost_of_a_rank(load: Workload, footprint: Footprint, capacity: Capacity) -> list[str]:
    available = f", of {size_text(capacity.size)} ({capacity.source})" if capacity.size else ""
    rows = [
        ("parameters", f"{footprint.parameters:,} of {footprint.total_parameters:,}"),
        *((f"memory: {what}", size_text(size)) for what, size in footprint.memory.items()),
        ("memory: total", size_text(footprint.peak) + available),
        *((f"traffic a step: {what}", size_text(size)) for what, size in footprint.traffic.items()),
        ("collectives a step: expert and space axes", f"{footprint.collectives:,}"),
    ]
    device = "a GPU" if load.on_gpus else "the CPU"
    heading = f"The busiest rank, on {device} and its costliest family, with {load.placement} zero={load.zero}:"
    return _table(heading, rows)


def _cost_of_the_run(plan: Plan, job: Job, load: Workload, footprint: Footprint) -> list[str]:
    budget = budget_of(plan, load, footprint, job.cpus_per_rank)
    hours = budget.seconds / 3600
    fewest, most = (f"{end(budget.epochs.values()):,.3g}" for end in (min, max))
    folder = Path(plan.recipe.run_dir)
    free = shutil.disk_usage(next(parent for parent in (folder, *folder.parents) if parent.exists())).free
    rows = [
        *((f"disk: {what}", size_text(size)) for what, size in budget.disk.items()),
        ("disk: total", f"{size_text(sum(budget.disk.values()))}, of {size_text(free)} free at run_dir"),
        ("epochs", f"{float(most):,g}" if fewest == most else f"{float(fewest):,g} to {float(most):,g}, by family"),
        ("read rate, of all ranks, with no cache", f"{size_text(budget.read_rate)} a second"),
        ("hours", f"{hours:,.2f}"),
        ("GPU-hours", f"{hours * job.ranks * load.on_gpus:,.2f}"),
    ]
    speeds = speeds_of(plan, load, job.cpus_per_rank)
    assumed = (
        f"The times assume {speeds['tflops']:g} TFLOP/s, {speeds['tb_per_second']:g} TB/s of memory and "
        f"{speeds['launch_us']:g} µs a kernel (assume.{'gpu' if load.on_gpus else 'cpu'}), and no waiting. "
        "An epoch draws one window of each trajectory."
    )
    return [*_table(f"All {load.train.steps:,} steps:", rows), assumed]


def _table(heading: str, rows: list[tuple[str, str]]) -> list[str]:
    return ["", heading, *(f"  {name:<46}{value}" for name, value in rows)]
