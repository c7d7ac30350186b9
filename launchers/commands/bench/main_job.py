"""What the main job, with AdamW, spends beyond its bare steps: on waiting for data, DeepSpeed and bookkeeping."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from torch import distributed

from framework.layers.initialisation import initialise
from framework.models.mixture.model import Mixture
from framework.models.problem import Problem
from framework.saving.log_records import read_records
from framework.saving.run_folder import RunFolder
from framework.training.losses import group_losses, sample_losses
from framework.training.step import LocalBatch
from framework.training.trainer import Trainer, TrainingConfig
from launchers.commands.bench.measuring import Bench, heading, row
from launchers.config.composition import compose
from launchers.job.rendezvous import join_alone
from launchers.job.stages import ArrayTask, StageRunner

_WARM_UP = 6  # steps: one for each family, in which its tables are built


class _BareTrainer:
    """The same steps in plain PyTorch, on batches that were read beforehand."""

    def __init__(self, config: TrainingConfig, trainer: Trainer, device: torch.device) -> None:
        self._objective = config.objective
        self._model = Mixture(config.model, list(trainer.engine.model.families.values()))
        initialise(self._model, config.seed)
        self._optimiser = torch.optim.AdamW(self._model.to(device).parameters(), 1e-4, fused=True)

    def step(self, local: LocalBatch) -> None:
        """Take one step on one group."""
        view = self._model.view(local.group.family)
        problem = Problem.of_batch(view, local.batch)
        truth = problem.frames[view.window :]
        frames, context = self._model(problem, len(truth))
        losses = sample_losses(frames, truth, problem.domain, view.fields.std, relative=True)
        environments = [window.environment for window in local.group.windows]
        group_losses(losses, environments, self._model.penalty(context), self._objective, 1.0)[0].backward()
        torch.nn.utils.clip_grad_norm_(self._model.parameters(), 1.0, foreach=True)
        self._optimiser.step()
        self._optimiser.zero_grad()


def main_job(bench: Bench) -> Iterator[str]:
    """Time the trainer's steps beside bare ones, and its wait for data."""
    size = "smoke" if bench.is_quick else "laptop"
    steps = 12 if bench.is_quick else 24 * bench.rounds
    with tempfile.TemporaryDirectory() as scratch:
        few = [f"data.generation.{split}.environments=1" for split in ("val", "id", "ood")]
        few += ["data.generation.train.environments=4", "data.generation.train.trajectories=4"]
        few += ["data.only=[heat]"] if bench.is_quick else []
        recipe = compose(["recipe=imooe", "cluster=local", f"size={size}", f"data_dir={scratch}", *few])
        StageRunner(recipe).generate(ArrayTask(), str(bench.device), lambda: False)
        train = replace(recipe.train, steps=steps + 1, validate_every=10**9, checkpoint_every=10**9)
        sources = [dataset.source() for dataset in recipe.datasets()]
        config = TrainingConfig(sources, recipe.model, recipe.objective, train, recipe.evaluate)
        ranks = join_alone(bench.device)
        alone = RunFolder(Path(scratch, "alone"))
        try:
            Trainer(config, alone, ranks).train()
            whole, bare = _in_turns(bench, config, Trainer(config, RunFolder(Path(scratch, "in turns")), ranks))
        finally:
            distributed.destroy_process_group()
        records = list(read_records(alone.log))[_WARM_UP:steps]
    waited = sum(record["seconds_waiting"] for record in records) / sum(record["seconds"] for record in records)
    yield heading(f"`size={size}`, {steps} steps", "ms a step", "bare", "on top of the bare step", "waiting for data")
    milliseconds = (f"{1e3 * total / (steps - _WARM_UP):.1f}" for total in (whole, bare))
    yield row("", *milliseconds, f"{whole / bare - 1:.1%}", f"{waited:.1%}")


def _in_turns(bench: Bench, config: TrainingConfig, trainer: Trainer) -> tuple[float, float]:
    """The seconds of the trainer's steps and of the bare ones. The trainer asks after each step whether to stop."""
    bare = _BareTrainer(config, trainer, bench.device)
    whole_times: list[float] = []
    bare_times: list[float] = []
    since = time.perf_counter()

    def take_bare_step() -> bool:
        nonlocal since
        bench.wait()
        whole_times.append(time.perf_counter() - since)
        (local,) = trainer.read(len(bare_times))
        bare_times.append(bench.seconds(lambda: bare.step(local)))
        since = time.perf_counter()
        return False

    trainer.train(take_bare_step)
    return sum(whole_times[_WARM_UP:-1]), sum(bare_times[_WARM_UP:-1])  # the last step validates
