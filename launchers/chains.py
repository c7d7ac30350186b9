"""Start the checked runs of one command, on this machine or on Slurm."""

import os
import re
import shlex
from collections.abc import Sequence

from data_tools.errors import OpmixError
from launchers.dry_run import describe_run
from launchers.local import local_hardware, run_chain
from launchers.pipeline import Job, plan_jobs
from launchers.preflight import Work
from launchers.recipe import Recipe
from launchers.runs import require_idle, start_launch
from launchers.snapshot import take_snapshot
from launchers.submission import cluster_hardware, submit_chain


def start(recipes: Sequence[Recipe], works: Sequence[Work]) -> None:
    plans = [_plan(recipe, work) for recipe, work in zip(recipes, works, strict=True)]
    generating: dict[str, str] = {}
    for recipe, work, jobs in zip(recipes, works, plans, strict=True):
        if recipe.dry_run:
            print(describe_run(recipe, work, jobs))
            continue
        is_local = recipe.cluster.executor == "local"
        if is_local and all(generation.is_complete() for generation in work.generations):
            jobs = [job for job in jobs if job.stage != "generate"]  # an earlier run of the sweep has done it
        journal = start_launch(recipe, jobs, is_local)
        take_snapshot(journal.code)
        if is_local:
            run_chain(recipe, jobs, work.cases, journal)
            continue
        # Later runs wait for the first one's data. Their own generation then ends at once, unless that one failed.
        ids = submit_chain(recipe, jobs, work.cases, journal, after=generating.get(recipe.data_dir))
        if "generate" in ids:
            generating.setdefault(recipe.data_dir, ids["generate"])
        print(*(f"Job {ids[job.stage]}, {job}" for job in jobs), sep="\n")
        print(f"Follow it with: opmix status {shlex.quote(recipe.run_dir)}")


def _plan(recipe: Recipe, work: Work) -> list[Job]:
    site, is_local = recipe.cluster, recipe.cluster.executor == "local"
    # submitit and Slurm fill in patterns such as %j in a log's path, and PYTHONPATH is cut at each separator.
    if found := re.search(("%[jtAa]" if is_local else r"[%\\\n]") + f"|{os.pathsep}", recipe.run_dir):
        raise OpmixError(
            f"run_dir={recipe.run_dir} holds {found[0]!r}, which a job cannot take in a path. Choose another."
        )
    if not recipe.dry_run:
        require_idle(recipe)
    return plan_jobs(recipe, work, local_hardware(site) if is_local else cluster_hardware(site, recipe.dry_run))
