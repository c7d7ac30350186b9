"""The work of each stage. Libraries that take seconds to import are imported only by the stage that needs them."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import yaml

from data_tools.sources.downloads import Download
from data_tools.sources.mix import MixedDataset
from framework.evaluation.results import Case
from launchers.config.recipe import Recipe, learning_settings
from launchers.job.allocator import collecting_rarely, keep_freed_memory
from launchers.plan.plan import Plan

if TYPE_CHECKING:
    from framework.placement.device_mesh import DeviceMesh

logger = logging.getLogger(__name__)


class ArrayTask(NamedTuple):
    """Task `number` of the `total` among which a stage's work is divided."""

    number: int = 0
    total: int = 1


@dataclass(frozen=True)
class StageRunner:
    """Runs the stages of one run. A stage returns False if `must_stop` ended it early, with its work saved."""

    recipe: Recipe
    datasets: Sequence[MixedDataset] = ()
    cases: Sequence[Case] = ()

    @classmethod
    def of(cls, plan: Plan) -> "StageRunner":
        """The runner of a plan. Unlike the plan, a job can unpickle it without importing torch."""
        return cls(plan.recipe, plan.datasets, plan.cases)

    def generate(self, task: ArrayTask, device: str, must_stop: Callable[[], bool]) -> bool:
        """Make this task's shards of the datasets that are missing, by solving or by importing."""
        for builder in self.recipe.dataset_builders():
            was_missing = not builder.is_complete()
            if any(must_stop() for _ in builder.run(device, *task)):
                return False
            if was_missing and builder.is_complete():
                logger.info("%s %s.", "Imported" if isinstance(builder, Download) else "Generated", builder.store)
        return True

    def train(self, task: ArrayTask, ranks: "DeviceMesh", must_stop: Callable[[], bool]) -> bool:
        """Train from the newest checkpoint on."""
        with collecting_rarely():
            from framework.training.engine.deepspeed_setup import deepspeed_for
            from framework.training.trainer import Trainer, TrainingConfig

            deepspeed_for(ranks)  # the slowest import of all
        keep_freed_memory()
        recipe = self.recipe
        sources = [dataset.source(recipe.train.scored_only) for dataset in self.datasets if not dataset.is_left_out]
        config = TrainingConfig(
            sources,
            recipe.model,
            recipe.objective,
            recipe.train,
            recipe.evaluate,
            seed=recipe.seed,
            zero=recipe.zero,
            pretrained=recipe.pretrained,
        )
        return Trainer(config, recipe.run, ranks).train(must_stop)

    def evaluate(self, task: ArrayTask, ranks: "DeviceMesh", must_stop: Callable[[], bool]) -> bool:
        """Score this task's cases from where they were left, and store their results for the report."""
        from framework.evaluation.evaluator import Evaluator

        cases = self.cases[task.number :: task.total]
        family = None if self.recipe.rules.trains else self.recipe.family or None
        datasets = {dataset.family: dataset for dataset in self.datasets}
        for checkpoint in dict.fromkeys(case.checkpoint for case in cases):
            evaluator = Evaluator(self.recipe.scored_model(checkpoint), self.recipe.evaluate, ranks)
            for case in (case for case in cases if case.checkpoint == checkpoint):
                dataset = datasets[case.family].open(case.split)
                result = evaluator.evaluate(dataset, family, case.progress(self.recipe.run), must_stop)
                if result is None:
                    return False
                if ranks.is_main:
                    result.write(self.recipe.run, case)
        return True

    def report(self, with_table: bool = True) -> None:
        """Write metrics.json and report.html, and tell the user where they are."""
        from framework.evaluation.reporting.report import write_report

        recipe = self.recipe
        families = list(dict.fromkeys(case.family for case in self.cases))
        subject = " and ".join(families) if len(families) < 3 else f"{len(families)} families"
        title = f"Forecasts of {subject}: {recipe.recipe}, size {recipe.size}"
        content = recipe.to_json()  # without the cluster's, which may name accounts or hold tokens
        shown = learning_settings(content) | {key: content[key] for key in ("train", "evaluate")}
        settings = yaml.safe_dump(shown, sort_keys=False, allow_unicode=True)
        table = write_report(recipe.run, self.cases, title, recipe.command, settings)
        for case in self.cases:
            case.progress(self.recipe.run).unlink(missing_ok=True)
        logger.info("%sReport: %s", f"{table}\n" if with_table else "", self.recipe.run.report)
