"""The work of a study's stages. One task takes its runs through training, evaluation and the report, in one process."""

import gc
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from data_tools.notices import Notice
from framework.saving.run_outputs import run_output, run_writer
from launchers.config.recipe import Recipe
from launchers.job.stages import ArrayTask, StageRunner
from launchers.studies.definition import Study
from launchers.studies.planning import FAMILY, StudyRun, StudyRuns

if TYPE_CHECKING:
    from framework.placement.device_mesh import DeviceMesh

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class StudyRunner(StageRunner):
    """Runs the stages of a study. Its `recipe` has the study's own folder."""

    study: Study
    runs: StudyRuns

    def generate(self, task: ArrayTask, device: str, must_stop: Callable[[], bool]) -> bool:
        """Make this task's shards of every dataset of the study."""
        return all(StageRunner(recipe).generate(task, device, must_stop) for recipe in self.runs.with_distinct_data())

    def train(self, task: ArrayTask, ranks: "DeviceMesh", must_stop: Callable[[], bool]) -> bool:
        """Complete this task's runs. One that diverges is a result of the study, and not its end."""
        from framework.training.skips import DivergenceError

        for chain in self.runs.chains[task.number :: task.total]:
            for run in chain:
                if ranks.is_main:
                    run_output(run.recipe.run, run.recipe.run.divergence).remove()
                tests = (test for test in run.tests.values() if test.run_dir != run.recipe.run_dir)
                try:
                    if not all(_complete(one, ranks, must_stop, self.job_notices) for one in (run.recipe, *tests)):
                        return False
                except DivergenceError as error:
                    logger.warning("%s: %s", run.recipe.run_dir, error)
                    lost = chain if run is chain[0] else [run]  # the later runs of a chain start from its first
                    if ranks.is_main:
                        for one in lost:
                            one.recipe.write()  # by which `opmix compare` knows it
                            run_output(one.recipe.run, one.recipe.run.divergence).write_text(f"{error}\n")
                    if run is chain[0]:
                        break
                finally:
                    gc.collect()  # an engine holds itself through its hooks
        return True

    def report(self, with_table: bool = True) -> None:
        """Write the study's tables and figure."""
        from framework.evaluation.comparison.aggregation import ComparedRun
        from framework.evaluation.comparison.outputs import write_comparison

        runs = [
            ComparedRun(
                {axis: label for axis, label in run.labels.items() if axis != FAMILY} or {"study": self.study.name},
                run.recipe.run.root,
                {label: test.run.root for label, test in run.tests.items()},
                [dataset.family for dataset in run.recipe.datasets()] if run.recipe.run.divergence.exists() else (),
            )
            for run in sorted(self.runs.all, key=self._place_in_file)
        ]
        folder = self.recipe.run
        logger.info(
            "\n%s", write_comparison(runs, self.study.metrics, self.study.figure, folder.root, run_writer(folder))
        )

    def _place_in_file(self, run: StudyRun) -> list[int]:
        return [list(self.study.vary[axis]).index(label) for axis, label in run.labels.items()]


def _complete(
    recipe: Recipe, ranks: "DeviceMesh", must_stop: Callable[[], bool], job_notices: Sequence[Notice]
) -> bool:
    """Train, evaluate and report one recipe, whose data exist."""
    from launchers.plan.preflight import make_plan

    plan = make_plan(recipe)
    runner = replace(StageRunner.of(plan), job_notices=job_notices)
    ranks.world.barrier()
    if ranks.is_main:
        recipe.write()
    if plan.trains and not runner.train(ArrayTask(), ranks, must_stop):
        return False
    ranks.world.barrier()
    if not runner.evaluate(ArrayTask(), ranks, must_stop):
        return False
    if ranks.is_main:
        runner.report(with_table=False)
    ranks.world.barrier()
    return True
