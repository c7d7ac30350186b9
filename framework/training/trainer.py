"""The training loop."""

import logging
import math
import statistics
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from data_tools.errors import OpmixError
from data_tools.loading.prefetch import read_ahead
from data_tools.loading.sampler import Sampler
from data_tools.loading.source import Source
from framework.evaluation.evaluation_set import EvaluationSet
from framework.evaluation.rollouts import score_rollouts
from framework.evaluation.scores import Scores
from framework.evaluation.settings import EvaluationSettings
from framework.finetuning.settings import Pretrained
from framework.finetuning.transfer import Transfer
from framework.forecasting.forecaster import meta_model
from framework.forecasting.settings import FamilySpec, ModelSettings
from framework.objectives.losses import TERMS
from framework.objectives.settings import ObjectiveSettings
from framework.operators.initialisation import allocate, initialise
from framework.placement.device_mesh import DeviceMesh
from framework.placement.parallelise import parallelise, weight_shards
from framework.run_folder import RunFolder
from framework.saving.models import SavedModel, write_model
from framework.saving.tensor_files import shared_draft
from framework.training.checkpoints import Checkpoints, input_fingerprints
from framework.training.engine.engine import Engine
from framework.training.monitoring.clock import Clock
from framework.training.monitoring.log import TrainingLog
from framework.training.monitoring.skips import DivergenceError, SkippedSteps
from framework.training.settings import TrainSettings
from framework.training.step import LocalBatch, accumulate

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


class RankFlags(NamedTuple):
    """What holds for any one rank, and so matters to all."""

    must_stop: bool
    is_writing: bool  # its part of a checkpoint


class Trainer:
    """Builds this rank's shard of a model, and trains it in a run folder. All ranks call the same methods."""

    def __init__(self, config: TrainingConfig, run: RunFolder, ranks: DeviceMesh) -> None:
        self._config = config
        self._run = run
        self._ranks = ranks
        saved = SavedModel(config.pretrained.folder, ranks.world) if config.pretrained else None
        self.engine = self._build_engine(saved)
        model = self.engine.model
        histories = {family: model.view(family).window for family in model.families}
        self._sampler = Sampler(config.sources, histories, config.train.batch, config.seed, config.train.augment)
        pairs = zip(config.sources, model.views, strict=True)
        self._validation = [EvaluationSet(s.validation, view, config.evaluate) for s, view in pairs if s.validation]
        fingerprints = input_fingerprints({s.description.family: s.fingerprint for s in config.sources}, saved)
        self._checkpoints = Checkpoints(run, fingerprints, config.train.keep_checkpoints, ranks.world)

    def _build_engine(self, saved: SavedModel | None) -> Engine:
        config = self._config
        families = [FamilySpec(source.description, source.statistics, source.fusion) for source in config.sources]
        transfer = Transfer(saved, config.model, families, config.pretrained) if saved and config.pretrained else None
        model = meta_model(config.model, transfer.families if transfer else families)
        allocate(parallelise(model, self._ranks, bf16=config.train.precision == "bf16"))
        initialise(model, config.seed)
        if transfer:
            transfer.fill(weight_shards(model, self._ranks))
        return Engine(model, self._ranks, config.train, config.zero)

    def train(self, must_stop: Callable[[], bool] = lambda: False) -> bool:
        """Train from the newest checkpoint on. Returns False if any rank's `must_stop` ended it early, after saving."""
        try:
            is_finished = self._take_steps(self._resume(), must_stop)
        except DivergenceError:
            self._checkpoints.close()
            raise
        self._checkpoints.close()
        if is_finished:
            with shared_draft(self._run.model, self._ranks.world) as draft:
                steps = self._config.train.steps
                write_model(draft, self.engine.model, self.engine.weights(), steps, self._ranks.world)
        return is_finished

    def _take_steps(self, start: int, must_stop: Callable[[], bool]) -> bool:
        settings = self._config.train
        clock = Clock(settings, self._sampler.mean_rollout(settings.rollout))
        skips = SkippedSteps(settings.steps)
        opened = closing(TrainingLog(self._run, start, settings.wandb)) if self._ranks.is_main else nullcontext()
        with opened as log, closing(self._read_ahead(start)) as steps:
            for step, batches, waited in steps:
                record, losses, flags = self._take_step(step, batches, must_stop)
                done = step + 1
                if not flags.is_writing:
                    self._checkpoints.finish()
                skips.note(done, [local.group for local in batches], losses, record["skipped"])
                validating = done % settings.validate_every == 0 or done == settings.steps
                if validating:
                    record |= self._validate(done)
                if log:
                    log.record(record | clock.tick(done) | {"seconds_waiting": round(waited, 6)})
                stopping = flags.must_stop and done < settings.steps
                is_due = validating or (done % settings.checkpoint_every == 0 and not record["skipped"])
                if (is_due or stopping) and skips.count < done:  # with no finite step, there is nothing to save
                    if log:
                        log.flush()
                    self._checkpoints.begin(self.engine, done, record.get("val_vrmse", math.nan))
                if stopping:
                    self._checkpoints.finish()
                    logger.info("Stopped after step %d, which is saved.", done)
                    return False
        return True

    def read(self, step: int) -> list[LocalBatch]:
        """This rank's part of each group of a step."""
        groups = self._sampler.groups(step, self._config.train.rollout_at(step))
        return [LocalBatch.read(group, self._config.train.noise, self._ranks) for group in groups]

    def _resume(self) -> int:
        """Restore the newest checkpoint, if there is one, and return the steps that are done."""
        checkpoint = self._checkpoints.newest()
        if checkpoint is None:
            return 0
        step = checkpoint.model.step
        if step > self._config.train.steps:
            raise OpmixError(f"train.steps={self._config.train.steps}, but this run has already taken {step} steps.")
        self.engine.restore(checkpoint.model.weights, checkpoint.moments, step)
        logger.info("Resumed after step %d.", step)
        return step

    def _read_ahead(self, start: int) -> Generator[tuple[int, list[LocalBatch], float], None, None]:
        """Each step, its data, and the seconds that it waited for them."""
        steps = range(start, self._config.train.steps)
        with closing(read_ahead(self.read, steps, self._config.train.readers)) as results:
            for step in steps:
                asked = time.perf_counter()
                batches = next(results)
                yield step, batches, time.perf_counter() - asked

    def _take_step(
        self, step: int, batches: Sequence[LocalBatch], must_stop: Callable[[], bool]
    ) -> tuple[dict[str, Any], list[float], RankFlags]:
        """Take one optimiser step. Returns its line of the log, each group's loss, and what the ranks have to tell."""
        settings = self._config.train
        terms = accumulate(self.engine, batches, self._config.objective, step / settings.steps)
        norm = self.engine.update(settings.learning_rate_at(step)).to(terms).reshape(1)
        own = torch.tensor(RankFlags(must_stop(), self._checkpoints.is_writing), dtype=terms.dtype)
        told = self._ranks.world.all_reduce(own.to(terms, non_blocking=True), "signals")
        # The one point in a step at which the host waits for a GPU.
        stopping, writing, grad_norm, *values = torch.cat([told, norm, terms.mean(0), terms[:, 0]]).tolist()
        losses = values[len(TERMS) :]
        record = {
            "step": step + 1,
            "steps": settings.steps,
            **dict(zip(TERMS, values[: len(TERMS)], strict=True)),
            "grad_norm": grad_norm,
            "skipped": not math.isfinite(grad_norm),
            "learning_rate": settings.learning_rate_at(step),
            "invariance_weight": self._config.objective.invariance_at(step / settings.steps),
            "rollout": settings.rollout_at(step),
            "family_loss": {local.group.family: loss for local, loss in zip(batches, losses, strict=True)},
        }
        return record, losses, RankFlags(stopping > 0, writing > 0)

    def _validate(self, step: int) -> dict[str, Any]:
        """Score rollouts from all over each family's val split, and return the entries for the log."""
        scores = {}
        for split in self._validation:
            count = min(len(split.starts), self._config.train.validation_trajectories)
            starts = [split.starts[index * len(split.starts) // count] for index in range(count)]
            rows = score_rollouts(self.engine.forecast, split, starts, self._ranks.data, Scores)
            scores[split.dataset.description.family] = float(np.nanmean(rows["vrmse"]))
        if not scores:
            return {}
        logger.info("Step %d, VRMSE on val: %s", step, ", ".join(f"{name} {v:.3g}" for name, v in scores.items()))
        return {"val_vrmse": statistics.fmean(scores.values()), "family_val_vrmse": scores}
