"""The training loop."""

import logging
import math
import statistics
import time
from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from data_tools.files import remove
from data_tools.loading.sampler import BatchGroup, Sampler, read_ahead
from data_tools.loading.source import Source
from framework.evaluation.calibration import calibrate
from framework.evaluation.evaluation_set import EvaluationSet
from framework.evaluation.replayed import replaying
from framework.evaluation.rollouts import score_rollouts
from framework.evaluation.scoring.scores import Scores
from framework.evaluation.settings import EvaluationSettings
from framework.inference.forecaster import as_forecaster
from framework.inference.predictor import Predict
from framework.layers.initialisation import allocate, initialise
from framework.models.model import Model, meta_model
from framework.models.readout.fitting import readouts_of
from framework.models.settings import FamilySpec, ModelSettings
from framework.models.starts import starts_of
from framework.placement.device_mesh import DeviceMesh
from framework.placement.parallelise import parallelise, weight_shards
from framework.saving.models import SavedModel, write_model
from framework.saving.run_folder import RunFolder
from framework.saving.run_outputs import run_output
from framework.saving.tensor_files import shared_draft
from framework.training.callbacks import Callbacks
from framework.training.checkpoints import Checkpoint, Checkpoints, input_fingerprints, require_steps_left
from framework.training.engine.engine import Engine
from framework.training.engine.preparing import prepare_model
from framework.training.gate.stored import give_gate
from framework.training.late_reading import LateValues, steps_ahead
from framework.training.log import TrainingLog
from framework.training.losses import Objective
from framework.training.progress import Clock, TrainingProgress
from framework.training.queued_step import QueuedStep, Signals
from framework.training.quick_path.choice import path_for
from framework.training.schedule import Schedule
from framework.training.settings import ObjectiveSettings, Pretrained, TrainSettings
from framework.training.skips import DivergenceError, SkippedSteps
from framework.training.step import LocalBatch, accumulate
from framework.training.throughput import Throughput
from framework.training.transfer import Transfer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingConfig:
    """All that decides a training run's result, and the ZeRO stage, which does not."""

    sources: Sequence[Source]
    model: ModelSettings
    objective: ObjectiveSettings
    train: TrainSettings
    evaluate: EvaluationSettings
    seed: int = 0
    zero: int = 0
    pretrained: Pretrained | None = None


class Trainer:
    """Builds this rank's shard of a model as the run's newest checkpoint has it, and trains it in the run's folder.

    All ranks call the same methods.
    """

    def __init__(self, config: TrainingConfig, run: RunFolder, ranks: DeviceMesh) -> None:
        self._config = config
        self._run = run
        self._ranks = ranks
        self.objective = Objective(config.objective)
        self._schedule = Schedule(config.train)
        self._progress = TrainingProgress()
        self._started = time.perf_counter()  # as if the run had never been stopped
        saved = SavedModel(config.pretrained.folder, ranks.world) if config.pretrained else None
        fingerprints = input_fingerprints({s.description.family: s.fingerprint for s in config.sources}, saved)
        self._checkpoints = Checkpoints(run, fingerprints, config.train.keep_checkpoints, ranks.world)
        checkpoint = self._checkpoints.newest()
        model, low_ranks = self._build_model(saved, checkpoint)
        histories = {family: model.view(family).window for family in model.families}
        self._sampler = Sampler(config.sources, histories, config.train.batch, config.seed, config.train.augment)
        path = path_for(model, ranks, config.train, config.zero, self.objective, self._read_group, run)
        self.engine = Engine(model, ranks, config.train, config.zero, path, low_ranks)
        self._predict = replaying(model, ranks) if path.graphs else self.engine.passes.forecast
        pairs = zip(config.sources, model.views, strict=True)
        scoring = replace(config.evaluate, effort=0.0)  # training changes only the network
        self._validation = [EvaluationSet(s.validation, view, scoring) for s, view in pairs if s.validation]
        self._done = self._resume(checkpoint) if checkpoint else 0

    def _build_model(
        self, saved: SavedModel | None, checkpoint: Checkpoint | None
    ) -> tuple[Model, Mapping[str, int] | None]:
        """This rank's shard of the model on its device, from `saved` if it is being fine-tuned; and any low ranks."""
        config = self._config
        families = [FamilySpec(source.description, source.statistics, source.fusion) for source in config.sources]
        if earlier := checkpoint.model if checkpoint else saved:
            families = [spec.with_transforms_of(earlier.families) for spec in families]
        transfer = Transfer(saved, config.model, families, config.pretrained) if saved and config.pretrained else None
        model = as_forecaster(meta_model(config.model, transfer.families if transfer else families))  # for callbacks
        allocate(parallelise(model, self._ranks, bf16=config.train.precision == "bf16"))
        initialise(model, config.seed)
        if transfer:
            transfer.fill(weight_shards(model, self._ranks))
        datasets = {source.description.family: source.dataset for source in config.sources if source.dataset}
        model.start_from(datasets)
        if checkpoint:
            model.adopt(checkpoint.model.findings)
            model.readouts = checkpoint.model.readouts
        else:
            # Every rank searches, so that none waits past its timeout. They then agree on the first one's result.
            findings = model.discover(datasets, transfer.findings() if transfer else {})
            model.adopt(self._ranks.world.all_gather_object(findings)[0])
            model.readouts = self._ranks.world.all_gather_object(readouts_of(datasets))[0]
        prepare_model(model.to(self._ranks.device), config.train, self._ranks, config.zero)
        return model, transfer.low_ranks if transfer else None

    def train(self, must_stop: Callable[[], bool] = lambda: False) -> bool:
        """Train to the end, once. Returns False if any rank's `must_stop` ended it early, after saving."""
        with self.engine.path.taken():
            try:
                done_at_end = self._done if self._progress.is_over else self._take_steps(self._done, must_stop)
            except DivergenceError:
                self._checkpoints.close()
                raise
            self._checkpoints.close()
            return done_at_end is not None and self._save_model(done_at_end, must_stop)

    def _take_steps(self, start: int, must_stop: Callable[[], bool]) -> int | None:
        """Run the loop from step `start`. Returns the steps done at the end, or None if it was told to stop before.

        On a GPU the host reads a step's results a few steps late, and catches up wherever it needs the weights.
        """
        settings = self._config.train
        progress = self._progress
        clock = Clock(settings, self._sampler.mean_rollout(settings.rollout))
        throughput = Throughput(self.engine.passes)
        skips = SkippedSteps(settings.steps)
        callbacks = Callbacks(settings.callbacks if self._ranks.is_main else {}, progress.callbacks)
        self._started = time.perf_counter() - progress.seconds
        queued: deque[QueuedStep] = deque()
        is_told_to_stop = False
        opened = closing(TrainingLog(self._run, start, settings.wandb)) if self._ranks.is_main else nullcontext()
        with opened as log, closing(self._read_ahead(start)) as steps:
            for step, batches, waited in steps:
                queued.append(self._queue_step(step, batches, waited, throughput, must_stop))
                ahead = 0 if self._needs_weights_after(queued[-1]) else steps_ahead(self._ranks.device)
                while len(queued) > (0 if is_told_to_stop else ahead):
                    oldest = queued.popleft()
                    record, losses, signals = oldest.result()
                    done, is_last, progress.seconds = oldest.done, oldest.is_last, signals.seconds
                    is_told_to_stop |= signals.must_stop > 0
                    if not signals.is_writing:
                        self._checkpoints.finish()
                    skips.note(done, [local.group for local in oldest.batches], losses, record["skipped"])
                    record |= throughput.entries(oldest.work, clock.seconds_since_tick())
                    validating = done % settings.validate_every == 0 or is_last
                    if validating:
                        record |= self._validate(done)
                    record |= clock.tick(done, progress.seconds)
                    is_last |= self._ends_early(record, callbacks)
                    if is_last and settings.minutes:
                        record["seconds_left"] = 0
                    progress.is_over = is_last and done < settings.steps
                    if log:
                        log.record(record)
                if queued:
                    continue
                stopping = is_told_to_stop and not is_last
                is_due = validating or is_last or (done % settings.checkpoint_every == 0 and not record["skipped"])
                if (is_due or stopping) and skips.count < done:  # with no finite step, there is nothing to save
                    if log:
                        log.flush()
                    progress.callbacks = callbacks.states()
                    self._checkpoints.begin(self.engine, done, record.get("val_vrmse", math.nan), progress)
                if stopping:
                    self._checkpoints.finish()
                    logger.info("Stopped after step %d, which is saved.", done)
                    return None
                if is_last:
                    return done
        return start

    def _needs_weights_after(self, step: QueuedStep) -> bool:
        """Whether a validation, a checkpoint or a callback must see the weights before the next step changes them."""
        settings = self._config.train
        is_due = step.done % settings.validate_every == 0 or step.done % settings.checkpoint_every == 0
        return is_due or step.is_last or bool(settings.callbacks)

    def _ends_early(self, record: dict[str, Any], callbacks: Callbacks) -> bool:
        """Whether a callback, or the want of any gain on `val`, ends training after the step of this record."""
        settings = self._config.train
        if settings.callbacks and any(self._ranks.world.all_gather_object(callbacks(record, self.engine.model))):
            logger.info("A callback ended training after step %d.", record["step"])
            return True
        if "val_vrmse" in record and self._progress.has_lost_patience(settings):
            logger.info("Training ended after step %d: no gain in %d validations.", record["step"], settings.patience)
            return True
        return False

    def _save_model(self, done: int, must_stop: Callable[[], bool]) -> bool:
        """Write the run's model: the last weights, or with `train.patience` the best, and how to make ensembles.

        Returns False if it was told to stop while a gate was learned.
        """
        world = self._ranks.world
        model = self.engine.model
        if self._config.train.patience and (best := world.all_gather_object(self._run.best_checkpoint())[0]):
            checkpoint = Checkpoint.read(best, world)
            done = checkpoint.model.step
            self.engine.restore(checkpoint.model.weights, checkpoint.moments, done)
            logger.info("The model has the weights of step %d, the best on val.", done)
        self.engine.take_averages()  # a run that ended early has not yet done so
        config, records = self._config, self._run.records / "gate"
        if not give_gate(self.engine, config.sources, config.train.gate_draws, config.seed, records, must_stop):
            return False
        forecast = self.engine.passes.forecast  # with no graph, which would not follow a review's changes
        for split in self._validation:
            model.review(split.view.description.family, partial(self._validation_error, forecast, split))
        splits = [] if model.takes_any_family else self._validation  # such a model estimates each forecast's own error
        model.calibrations = {split.view.description.family: calibrate(forecast, split) for split in splits}
        # A model that is pretrained for any equation is no surrogate of the many that it has seen.
        if world.rank == 0 and not (model.takes_any_family and len(config.sources) > 1):
            datasets = {source.description.family: source.dataset for source in config.sources if source.dataset}
            model.starts = starts_of(datasets, config.model.window)
        with shared_draft(run_output(self._run, self._run.model), world) as draft:
            write_model(draft, model, self.engine.weights(), done, world, planned_steps=self._config.train.steps)
        if world.rank == 0:
            remove(records)
        return True

    def read(self, step: int, rollout: int | None = None) -> list[LocalBatch]:
        """This rank's part of each group of a step, with the given rollout or else the scheduled one."""
        groups = self._sampler.groups(step, rollout or self._config.train.rollout_at(step))
        return list(map(self._read, groups))

    def _read_group(self, family: str, turn: int, rollout: int) -> LocalBatch:
        return self._read(self._sampler.group_of(family, turn, rollout))

    def _read(self, group: BatchGroup) -> LocalBatch:
        return LocalBatch.read(group, self._config.train.noise, self._ranks, self._config.train.smooth_noise)

    def _resume(self, checkpoint: Checkpoint) -> int:
        """Restore a checkpoint, and return the steps that are done."""
        step = checkpoint.model.step
        require_steps_left(checkpoint, self._config.train)
        self.engine.restore(checkpoint.model.weights, checkpoint.moments, step)
        self._progress = checkpoint.progress
        logger.info("Resumed after step %d.", step)
        return step

    def _read_ahead(self, start: int) -> Generator[tuple[int, list[LocalBatch], float], None, None]:
        """Each step, its data, and the seconds that it waited for them."""
        settings = self._config.train

        def with_rollout(step: int) -> tuple[int, list[LocalBatch]]:
            rollout = settings.rollout_at(self._progress.schedule_step(step, settings))
            return rollout, self.read(step, rollout)

        steps = range(start, settings.steps)
        depth = max(source.steps_ahead(self._ranks.reading_device) for source in self._config.sources)
        with closing(read_ahead(with_rollout, steps, settings.readers, depth)) as results:
            for step in steps:
                asked = time.perf_counter()
                rollout, batches = next(results)
                scheduled = self._progress.schedule_step(step, settings)
                if rollout != settings.rollout_at(scheduled):  # the clock has moved on
                    _, batches = with_rollout(step)
                yield step, batches, time.perf_counter() - asked

    def _queue_step(
        self,
        step: int,
        batches: Sequence[LocalBatch],
        waited: float,
        throughput: Throughput,
        must_stop: Callable[[], bool],
    ) -> QueuedStep:
        """Give the device one optimiser step, without waiting for it."""
        settings = self._config.train
        scheduled = self._progress.schedule_step(step, settings)
        ends_schedule = scheduled == settings.steps - 1
        rate = self._schedule.rate_at(scheduled, self._progress)
        work = throughput.work_of(batches)
        terms = accumulate(self.engine, batches, self.objective, scheduled / settings.steps)
        norm = self.engine.update(rate, ends_schedule).to(terms).reshape(1)
        spent = time.perf_counter() - self._started if settings.minutes and self._ranks.is_main else 0.0
        own = torch.tensor(Signals(must_stop(), self._checkpoints.is_writing, spent), dtype=terms.dtype)
        signals = self._ranks.world.all_reduce(own.to(terms, non_blocking=True), "signals")
        planned = {
            "steps": round(settings.steps * (step + 1) / (scheduled + 1)),  # an estimate, under a budget
            "learning_rate": rate,
            "invariance_weight": self._config.objective.invariance_at(scheduled / settings.steps),
            "rollout": settings.rollout_at(scheduled),
            "seconds_waiting": round(waited, 6),
        }
        values = LateValues(torch.cat([signals, norm, terms.mean(0), terms[:, 0]]))
        is_last = ends_schedule or not self.engine.model.needs_training
        return QueuedStep(step + 1, is_last, batches, work, list(self._config.objective.terms), values, planned)

    def _validate(self, step: int) -> dict[str, Any]:
        """Score each family's val split, and return the entries for the log."""
        error_of = partial(self._validation_error, self._predict)
        scores = {split.dataset.description.family: error_of(split) for split in self._validation}
        if not scores:
            return {}
        logger.info("Step %d, VRMSE on val: %s", step, ", ".join(f"{name} {v:.3g}" for name, v in scores.items()))
        mean = statistics.fmean(scores.values())
        self._progress.note_validation(step, mean)
        return {"val_vrmse": mean, "family_val_vrmse": scores}

    def _validation_error(self, predict: Predict, split: EvaluationSet) -> float:
        """The mean VRMSE of rollouts from all over a split."""
        count = min(len(split.starts), self._config.train.validation_trajectories)
        starts = [split.starts[index * len(split.starts) // count] for index in range(count)]
        return float(np.nanmean(score_rollouts(predict, split, starts, self._ranks.data, Scores)["vrmse"]))
