"""The work of the stages of a recipe with candidates."""

import gc
import logging
import math
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from data_tools.errors import OpmixError
from data_tools.notices import Notice
from framework.evaluation.candidates import CandidateRecord, ranked
from framework.evaluation.notices import NoticeRecord
from framework.saving.log_records import last_record
from framework.saving.run_folder import MODEL_FILE, RunFolder
from framework.saving.run_outputs import run_output
from launchers.config.recipe import Recipe, is_continuous
from launchers.job.stages import ArrayTask, StageRunner
from launchers.job.tuning import collecting_rarely

if TYPE_CHECKING:
    from data_tools.format.dataset import Dataset
    from framework.placement.device_mesh import DeviceMesh
    from launchers.auto.candidates import Entrants

logger = logging.getLogger(__name__)
_USED_ITS_TIME = 0.8  # of what a round was allowed


@dataclass(frozen=True, kw_only=True)
class CandidateRunner(StageRunner):
    """Trains the candidates in rounds, and then scores the best as the run's own model."""

    entrants: "Entrants"

    def train(self, task: ArrayTask, ranks: "DeviceMesh", must_stop: Callable[[], bool]) -> bool:
        """Give this task's candidates their rounds, until its time is spent or none of them is worth more."""
        with collecting_rarely():
            import torch

            from framework.training.engine.deepspeed_setup import deepspeed_for
            from launchers.auto.halving import next_round

            # The slow imports come before any clock starts. The first optimiser makes more of them.
            deepspeed_for(ranks)
            torch.optim.AdamW([torch.zeros(1)])
        run = self.recipe.run
        own = list(self.entrants.candidates)[task.number :: task.total]
        budget = 60 * (self.recipe.train.minutes or 0)
        exponents = {name: candidate.exponent for name, candidate in self.entrants.candidates.items()}
        while True:
            ranks.world.barrier()
            records = ranks.world.all_gather_object(self.entrants.records(run))[0]
            if (turn := next_round(records, exponents, own, budget)) is None:
                return True
            name, current = turn
            records[name].rounds = [*(one for one in records[name].rounds if one.is_over), current]
            if any(ranks.world.all_gather_object(must_stop())) or not self._work(name, records[name], ranks, must_stop):
                return False

    def _work(self, name: str, record: CandidateRecord, ranks: "DeviceMesh", must_stop: Callable[[], bool]) -> bool:
        """Do a candidate's last round, and keep its record. If it diverges or is refused, the rest go on."""
        run = self.recipe.run
        current = record.rounds[-1]
        recipe = self.entrants.candidates[name].in_round(run, len(record.rounds) - 1, current.allowed)
        logger.info("%s: round %d, for %.0f s.", name, len(record.rounds), current.allowed)
        if ranks.is_main:
            record.write(run, name)
        started = time.perf_counter()
        try:
            current.is_over = not recipe.rules.trains or self._trained(recipe, ranks, must_stop)
            if current.is_over:
                self._score(recipe, record, ranks)
                logger.info("%s: VRMSE %.3g on %d rollout(s) of val.", name, current.error, len(current.errors))
        except OpmixError as error:
            current.is_over = True
            record.refusal = f"failed: {error}"
            logger.warning(Notice.warning("candidates", f"{name} {record.refusal}"))
        finally:
            gc.collect()  # an engine holds itself through its hooks
        current.seconds += time.perf_counter() - started
        if recipe.rules.trains and current.is_over:
            trained = (last_record(recipe.run.log) or {}).get("seconds_spent", 0.0)
            current.seconds = max(current.seconds, trained)  # a job that was killed has recorded nothing
            current.is_last |= trained < _USED_ITS_TIME * current.allowed
            current.overhead = current.seconds - trained
        if ranks.is_main:
            record.write(run, name)
        return current.is_over

    def _trained(self, recipe: Recipe, ranks: "DeviceMesh", must_stop: Callable[[], bool]) -> bool:
        from launchers.plan.preflight import make_plan

        plan = make_plan(recipe)
        ranks.world.barrier()
        if ranks.is_main:
            recipe.write()
        runner = replace(StageRunner.of(plan), job_notices=self.job_notices)
        return not plan.trains or runner.train(ArrayTask(), ranks, must_stop)

    def _score(self, recipe: Recipe, record: CandidateRecord, ranks: "DeviceMesh") -> None:
        """Score a round's model on val. A pretrained one spends its round on that, and goes on where it stopped."""
        from framework.evaluation.validation import ValidationRollouts

        ranks.world.barrier()
        *earlier, current = record.rounds
        trains = recipe.rules.trains
        # A search as it forecasts takes seconds a rollout, and is not changed by training.
        settings = replace(recipe.evaluate, members=0, effort=0.0 if trains else recipe.evaluate.effort)
        family = None if trains else recipe.family or None
        rollouts = ValidationRollouts(
            recipe.scored_model("last"), self.datasets[0].open("val"), settings, ranks, family
        )
        done = [] if trains or not earlier else earlier[-1].errors
        errors, current.seconds_for_a_frame = rollouts.errors(len(done), math.inf if trains else current.allowed)
        current.errors = [*done, *errors]
        current.persistence, current.weights = rollouts.persistence, rollouts.weights
        current.is_last |= not trains and len(current.errors) == len(rollouts.starts)
        # With no equation it is only another network, and each further round would search in vain again.
        current.is_last |= is_continuous(recipe) and not any(one["terms"] for one in rollouts.findings.values())

    def evaluate(self, task: ArrayTask, ranks: "DeviceMesh", must_stop: Callable[[], bool]) -> bool:
        """Make the best candidate's model the run's own, and score that."""
        run = self.recipe.run
        records = self.entrants.records(run)
        rows = ranked(records)
        if "val_vrmse" not in rows[0]:
            raise OpmixError(" ".join(["No candidate has a model.", *(f"{r['name']} {r['outcome']}" for r in rows)]))
        name = rows[0]["name"]
        chosen = self.entrants.candidates[name].in_round(run, records[name].best, 60)
        if ranks.is_main:
            _hand_over(chosen, run, self.datasets[0].open("train"))
        ranks.world.barrier()
        return super().evaluate(task, ranks, must_stop)

    def candidates(self) -> Sequence[dict[str, Any]]:
        """Each candidate's error and cost, the best first."""
        return ranked(self.entrants.records(self.recipe.run))


def _hand_over(chosen: Recipe, run: RunFolder, train: "Dataset") -> None:
    """Copy a round's model into the run, with its starting states, and the log and the notices of its training."""
    from framework.inference.quantities import add_readout
    from framework.saving.starts import add_starts

    folder = chosen.scored_model("last")
    with run_output(run, run.model).writing() as draft:
        draft.mkdir()
        for path in (folder / MODEL_FILE, *folder.glob("weights*.safetensors")):
            shutil.copyfile(path, draft / path.name)
        add_starts(draft, train)
        add_readout(draft, train)
    notices = NoticeRecord(run.notices / "train")
    notices.clear()
    run_output(run, run.log).remove()
    if chosen.rules.trains:
        notices.extend(NoticeRecord(chosen.run.notices / "train").read())
        shutil.copyfile(chosen.run.log, run.log)
