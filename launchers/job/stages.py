"""The work of each stage. Libraries that take seconds to import are imported only by the stage that needs them."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import yaml

from data_tools.notices import Notice, warnings_among
from data_tools.sources.downloads import Download
from data_tools.sources.mix import MixedDataset
from framework.evaluation.notices import NoticeRecord, import_notices
from framework.evaluation.results import ZERO_SHOT, Case
from framework.saving.run_folder import shipped_model
from framework.saving.run_outputs import run_output
from launchers.config.recipe import Recipe
from launchers.config.stored_runs import learning_settings
from launchers.job.messages import listening
from launchers.job.tuning import collecting_rarely, keep_freed_memory
from launchers.plan.plan import RESOURCES, Job, Plan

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
    plan_notices: Sequence[Notice] = ()
    job_notices: Sequence[Notice] = ()  # of the job in which it runs
    zero_shot_model: str = ""  # as in the plan

    @classmethod
    def of(cls, plan: Plan) -> "StageRunner":
        """The runner of a plan. Unlike the plan, a job can unpickle it without importing torch."""
        return cls(plan.recipe, plan.datasets, plan.cases, plan.notes, zero_shot_model=plan.zero_shot_model)

    def within(self, job: Job, heard: Sequence[Notice]) -> Self:
        """This runner within a job, with the job's warnings and those that were `heard` as it started.

        The job's other notes describe the cluster, which a report does not.
        """
        return replace(self, job_notices=[*warnings_among(job.notes), *heard])

    def generate(self, task: ArrayTask, device: str, must_stop: Callable[[], bool]) -> bool:
        """Make this task's shards of the datasets that are missing, by solving or by importing."""
        record = NoticeRecord(self.recipe.run.notices / "generate")
        for builder in self.recipe.dataset_builders():
            was_missing = not builder.is_complete()
            with listening(record.add, "generate"):
                if any(must_stop() for _ in builder.run(device, *task)):
                    return False
            if was_missing and builder.is_complete():
                logger.info("%s %s.", "Imported" if isinstance(builder, Download) else "Generated", builder.store)
        return True

    def train(self, task: ArrayTask, ranks: "DeviceMesh", must_stop: Callable[[], bool]) -> bool:
        """Train from the newest checkpoint on."""
        with collecting_rarely():
            from framework.training.engine.deepspeed_setup import deepspeed_for
            from framework.training.skips import DivergenceError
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
        imports = [notice for one in sources if one.dataset for notice in import_notices(one.dataset.manifest)]
        record = self._record(ranks, recipe.run.notices / "train", bool(recipe.run.checkpoints()), imports)
        if ranks.is_main:
            run_output(recipe.run, recipe.run.divergence).remove()
        try:
            with listening(record.add, "train"):
                return Trainer(config, recipe.run, ranks).train(must_stop)
        except DivergenceError as error:
            if ranks.is_main:  # so that a comparison counts this run
                run_output(recipe.run, recipe.run.divergence).write_text(f"{error}\n")
            raise

    def evaluate(self, task: ArrayTask, ranks: "DeviceMesh", must_stop: Callable[[], bool]) -> bool:
        """Score this task's cases from where they were left, and store their results for the report."""
        from framework.evaluation.evaluator import Evaluator
        from framework.training.step_path import StepPath

        train = self.recipe.train
        cases = self.cases[task.number :: task.total]
        family = None if self.recipe.rules.trains else self.recipe.family or None
        datasets = {dataset.family: dataset for dataset in self.datasets}
        for checkpoint in dict.fromkeys(case.checkpoint for case in cases if case.checkpoint != ZERO_SHOT):
            evaluator = Evaluator(self.recipe.scored_model(checkpoint), self.recipe.evaluate, ranks, train.cuda_graphs)
            for case in (case for case in cases if case.checkpoint == checkpoint):
                dataset = datasets[case.family].open(case.split)
                record = self._evaluation_record(ranks, case, import_notices(dataset.manifest))
                with listening(record.add, "evaluate"), StepPath(train.kernels).taken():
                    result = evaluator.evaluate(dataset, family, case.progress(self.recipe.run), must_stop)
                if result is None:
                    return False
                if ranks.is_main:
                    result.write(self.recipe.run, case)
        return self._evaluate_zero_shot([case for case in cases if case.checkpoint == ZERO_SHOT], ranks, must_stop)

    def _evaluate_zero_shot(self, cases: Sequence[Case], ranks: "DeviceMesh", must_stop: Callable[[], bool]) -> bool:
        """Score some left-out equations. The main rank does it alone, since a search cannot be divided."""
        from framework.evaluation.zero_shot import ZeroShotEvaluator

        recipe = self.recipe
        evaluator = None
        if cases and ranks.is_main:
            name = self.zero_shot_model
            folder = shipped_model(name) if name else recipe.scored_model(recipe.evaluate.checkpoints[0])
            evaluator = ZeroShotEvaluator(folder, name or "this run's model", recipe.zero_shot.trajectories)
        for case in cases:
            if any(ranks.world.all_gather_object(must_stop())):
                return False
            if evaluator:
                evaluator.evaluate(recipe.run, case)
        ranks.world.barrier()
        return True

    def _evaluation_record(self, ranks: "DeviceMesh", case: Case, of_inputs: Sequence[Notice]) -> NoticeRecord:
        """Open the record of what happens in scoring a case, which starts anew unless that was left halfway."""
        recipe = self.recipe
        if case.checkpoint == "best" and not recipe.scored_run.best_checkpoint():
            text = "No checkpoint has a finite error on val, so the last weights are scored in place of the best."
            of_inputs = [*of_inputs, Notice.warning("checkpoint", text)]
        return self._record(ranks, case.notices(recipe.run), case.progress(recipe.run).path.exists(), of_inputs)

    def _record(self, ranks: "DeviceMesh", folder: Path, goes_on: bool, of_inputs: Sequence[Notice]) -> NoticeRecord:
        """Open the record of some work. If the work `goes_on`, what happened in its earlier jobs is kept.

        What is said of its inputs and its resources is kept apart, and holds only until the next job.
        """
        record = NoticeRecord(folder)
        if ranks.is_main:
            current = NoticeRecord(folder / "current")
            (current if goes_on else record).clear()
            current.extend([*of_inputs, *(notice for notice in self.job_notices if notice.kind == RESOURCES)])
        ranks.world.barrier()
        record.extend(notice for notice in self.job_notices if notice.kind != RESOURCES)
        return record

    def candidates(self) -> Sequence[dict[str, Any]]:
        """The rows of the table of candidates, if the run has any."""
        return ()

    def report(self, with_table: bool = True) -> None:
        """Write metrics.json and report.html, and tell the user where they are."""
        from framework.evaluation.reporting.report import write_report

        recipe = self.recipe
        families = list(dict.fromkeys(case.family for case in self.cases if case.checkpoint != ZERO_SHOT))
        subject = " and ".join(families) if len(families) < 3 else f"{len(families)} families"
        title = f"Forecasts of {subject}: {recipe.recipe}, size {recipe.size}"
        content = recipe.to_json()  # without the cluster's, which may name accounts or hold tokens
        shown = learning_settings(content) | {key: content[key] for key in ("train", "evaluate", "zero_shot")}
        settings = yaml.safe_dump(shown, sort_keys=False, allow_unicode=True)
        notices = [*self.plan_notices, *self.job_notices]
        table = write_report(recipe.run, self.cases, title, recipe.command, settings, notices, self.candidates())
        for case in self.cases:
            case.progress(self.recipe.run).remove()
        logger.info("%sReport: %s", f"{table}\n" if with_table else "", self.recipe.run.report)
