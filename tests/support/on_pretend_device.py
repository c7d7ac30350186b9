"""Train and evaluate on the pretend device. As a program, it reads cases as JSON and prints their outcomes."""

import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

import torch

from framework.evaluation.evaluator import Evaluator
from framework.replay.graphs import USES_BEFORE_REPLAY
from framework.saving.run_folder import RunFolder
from framework.training.step_path import StepPath
from framework.training.throughput import Throughput
from framework.training.trainer import Trainer, TrainingConfig
from launchers.config.composition import compose
from launchers.job.stages import ArrayTask, StageRunner
from launchers.plan.preflight import make_plan
from opmix import open_dataset
from tests.support import pretend_device
from tests.support.devices import alone_on
from tests.support.models import toy_plan
from tests.support.pretend_graphs import kernels, reads, replays


def train(ranks, toys, run, **plan):
    """Some steps, and after a stop the rest. Returns the scores on the first family."""
    plan = toy_plan(toys, **plan)
    asked = iter(range(10**6))
    assert not Trainer(plan, RunFolder(Path(run)), ranks).train(lambda: next(asked) == 0)
    assert Trainer(plan, RunFolder(Path(run)), ranks).train()
    dataset = open_dataset(toys / plan.sources[0].description.family, "id")
    return Evaluator(Path(run) / "model", plan.evaluate, ranks).evaluate(dataset).scores["vrmse"]


def count(ranks, toys, overrides):
    """For each family of a recipe, on a small grid and width, one step on the quick path once it is steady.

    Returns its kernels, the host's waits for the device, the host's launches, and why any graph was refused.
    """
    few = [f"data.generation.{split}.environments=1" for split in ("train", "val", "id", "ood")]
    few += [f"data.generation.{split}.trajectories=1" for split in ("train", "val", "id", "ood")]
    small = ["data.resolution=16", "data.latitudes=12", "model.width=8", "model.modes=8", "train.batch.samples=1"]
    recipe = compose([*few, *small, *overrides, "cluster=local", f"data_dir={toys / 'counted'}"])
    StageRunner(recipe).generate(ArrayTask(), "cpu", lambda: False)
    sources = [dataset.source() for dataset in recipe.datasets()]
    config = TrainingConfig(sources, recipe.model, recipe.objective, recipe.train, recipe.evaluate)
    quick = mock.patch("framework.training.trainer.path_for", return_value=StepPath(kernels=True, graphs=True))
    counts = {}
    with tempfile.TemporaryDirectory() as run, quick, mock.patch("framework.replay.graphs._BETWEEN_COMPARISONS", 99):
        trainer = Trainer(config, RunFolder(Path(run)), ranks)
        throughput = Throughput(trainer.engine.passes)
        for step in range((USES_BEFORE_REPLAY + 1) * len(sources)):
            batches = trainer.read(step)
            for counter in (kernels, reads, replays):
                counter.clear()
            trainer._queue_step(step, batches, 0.0, throughput, lambda: False)
            launches = kernels.total() - replays["kernels"] + replays["graphs"]
            refusals = trainer.engine.passes.graphs.refusals
            counts[batches[0].group.family] = [kernels.total(), reads.total(), launches, refusals]
    return counts


def main_job(ranks, toys, overrides):
    """Every stage of a recipe. Returns the graphs that training replayed."""
    runner = StageRunner.of(make_plan(compose(overrides)))
    assert runner.generate(ArrayTask(), "cpu", lambda: False)
    replays.clear()
    assert runner.train(ArrayTask(), ranks, lambda: False)
    replayed = replays["graphs"]
    assert runner.evaluate(ArrayTask(), ranks, lambda: False)
    runner.report()
    return replayed


def mix_devices(ranks, toys):
    try:
        torch.ones(3, device=ranks.device) + torch.ones(3)
    except RuntimeError as error:
        return str(error)
    return None


def main(toys, cases):
    with alone_on(pretend_device.DEVICE) as ranks, pretend_device.pretending():
        outcomes = [globals()[case.pop("action")](ranks, toys, **case) for case in cases]
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
