"""A launch: compose the recipe, make its plan, and have an executor run that."""

import os
import shlex
import shutil
from collections.abc import Sequence
from typing import TYPE_CHECKING

from data_tools.errors import OpmixError
from data_tools.stores.locations import store_at
from launchers.config.composition import compose, compose_sweep, values_of
from launchers.config.recipe import Inputs, Recipe
from launchers.config.stored_runs import explaining_moved_data
from launchers.job.tuning import collecting_rarely

if TYPE_CHECKING:
    from launchers.job.stages import StageRunner
    from launchers.plan.plan import Plan


def launch(overrides: Sequence[str], multirun: bool = False, under_torchrun: bool = False) -> list[Recipe]:
    """Launch one run, or with `multirun` each run of a sweep. All are checked before the first starts."""
    with explaining_moved_data(values_of(overrides).get("run_dir")):
        return _launch(overrides, multirun, under_torchrun)


def _launch(overrides: Sequence[str], multirun: bool, under_torchrun: bool) -> list[Recipe]:
    inputs = Inputs()
    overrides = ["cluster=local", *overrides] if under_torchrun else overrides
    with collecting_rarely():
        recipes = compose_sweep(overrides, inputs) if multirun else [compose(overrides, inputs)]
    is_main = not under_torchrun or os.environ.get("RANK", "0") == "0"
    if is_main:
        print(_announcement(recipes, under_torchrun), flush=True)
    with collecting_rarely():
        # These take seconds to import, which a misspelt key need not wait for.
        from launchers.executors.choice import executor_for

        plans, runners = zip(*(_planned(recipe, inputs) for recipe in recipes), strict=True)
    if is_main:
        for note in dict.fromkeys(note for plan in plans for note in plan.notes):
            print(note, flush=True)
    if len(plans) > 1:
        _check_sweep(recipes, under_torchrun)
        for plan in plans:
            executor_for(plan.recipe, under_torchrun).jobs(plan)  # refuses a plan that cannot run
    generating: dict[str, str] = {}
    for plan, runner in zip(plans, runners, strict=True):
        if plan.stages:
            executor_for(plan.recipe, under_torchrun, generating).run(plan, runner)
    return recipes


def _planned(recipe: Recipe, inputs: Inputs) -> tuple["Plan", "StageRunner | None"]:
    """The plan of a recipe, and what does its work if it has candidates."""
    from launchers.auto.candidates import plan_of_candidates
    from launchers.auto.stages import CandidateRunner
    from launchers.plan.preflight import make_plan

    if not recipe.rules.candidates:
        return make_plan(recipe, inputs), None
    plan, entrants = plan_of_candidates(recipe, inputs)
    return plan, CandidateRunner(recipe, plan.datasets, plan.cases, plan.notes, entrants=entrants)


def _announcement(recipes: Sequence[Recipe], under_torchrun: bool) -> str:
    first = recipes[0]
    if under_torchrun:
        where = "under torchrun"
    elif first.cluster.executor == "slurm":
        where = "on Slurm"
    else:
        where = "on this machine" + ("" if shutil.which("sbatch") else " (there is no sbatch on the PATH)")
    is_made = (first.data.chosen or first.data.download.family) and not first.rules.only_imports
    data = first.data_dir if is_made else ", ".join(str(store_at(location)) for location in first.given_datasets)
    heading = f"{'Dry run of' if first.dry_run else 'Running'} {first.recipe} {where}, at size={first.size}."
    return "\n".join([heading, f"Data: {data}", *(f"Run:  {recipe.run_dir}" for recipe in recipes)])


def _check_sweep(recipes: Sequence[Recipe], under_torchrun: bool) -> None:
    made: dict[tuple[str, str], object] = {}
    for recipe in recipes:
        for name, family in recipe.data.chosen.items():
            settings = (family.solver, recipe.data.generation)
            if made.setdefault((recipe.data_dir, name), settings) != settings:
                raise OpmixError(
                    f"The sweep would make {name} in {shlex.quote(recipe.data_dir)} with different settings. "
                    "Launch those points one by one, each with its own data_dir."
                )
    if under_torchrun and not all(recipe.dry_run for recipe in recipes):
        raise OpmixError("torchrun starts one run. Leave out --multirun, and start it once for each.")
