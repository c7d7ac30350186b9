"""The tasks of a study. One takes its runs through training, evaluation and the report, in a single process."""

import gc
import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

from data_tools.storage import write_text
from launchers import stages
from launchers.recipe import Recipe
from launchers.signals import StopRequest
from launchers.studies.definition import Study
from launchers.studies.planning import FAMILY, Programme, Run
from launchers.worker import Worker

if TYPE_CHECKING:
    from framework.placement.ranks import Ranks

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class StudyWorker(Worker):
    study: Study
    programme: Programme

    def _generate(self, part: stages.Part, device: str, must_stop: StopRequest) -> bool:
        return all(stages.generate(recipe, part, device, must_stop) for recipe in self.programme.with_own_data())

    def _compute(self, part: stages.Part, ranks: "Ranks", must_stop: StopRequest) -> bool:
        """A run that diverges is a result of the study, and not its end."""
        from framework.training.skips import DivergenceError

        for chain in self.programme.chains[part.index :: part.count]:
            for place, run in enumerate(chain):
                try:
                    if not _complete(run, ranks, must_stop):
                        return False
                except DivergenceError as error:
                    logger.warning("%s: %s", run.recipe.run_dir, error)
                    for lost in ([run] if place else chain) if ranks.leads else ():
                        write_text(lost.divergence, f"{error}\n")
                    if not place:
                        break
                finally:
                    gc.collect()  # an engine holds itself through its hooks
        return True

    def _report(self) -> None:
        from framework.comparison.summary import Entry
        from framework.comparison.writing import write_comparison

        entries = [
            Entry(
                {axis: label for axis, label in run.labels.items() if axis != FAMILY} or {"study": self.study.name},
                run.recipe.run.root,
                {label: test.run.root for label, test in run.tests.items()},
                [member.family for member in run.recipe.members()] if run.divergence.exists() else (),
            )
            for run in sorted(self.programme.runs, key=self._place_in_file)
        ]
        logger.info("\n%s", write_comparison(entries, self.study.metrics, self.study.figure, self.recipe.run.root))

    def _place_in_file(self, run: Run) -> list[int]:
        return [list(self.study.vary[axis]).index(label) for axis, label in run.labels.items()]


def _complete(run: Run, ranks: "Ranks", must_stop: StopRequest) -> bool:
    if ranks.leads:
        run.divergence.unlink(missing_ok=True)
    tests = (test for test in run.tests.values() if test.run_dir != run.recipe.run_dir)
    return all(_through_stages(recipe, ranks, must_stop) for recipe in (run.recipe, *tests))


def _through_stages(recipe: Recipe, ranks: "Ranks", must_stop: StopRequest) -> bool:
    from launchers.preflight import preflight

    work = preflight(recipe)
    ranks.world.wait()
    if ranks.leads:
        recipe.write()
    if work.training and not stages.train(recipe, ranks, must_stop):
        return False
    ranks.world.wait()
    stages.evaluate(recipe, work.cases, stages.Part(), ranks)
    if ranks.leads:
        stages.report(recipe, work.cases, aloud=False)
    ranks.world.wait()
    return True
