"""Train and evaluate on the pretend device. As a program, it reads cases as JSON and prints their outcomes."""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch

from framework.evaluation.evaluator import Evaluator
from framework.saving.run_folder import RunFolder
from framework.training.engine.deepspeed_setup import deepspeed_for
from framework.training.trainer import Trainer, TrainingConfig
from launchers.config.composition import compose
from launchers.job.rendezvous import join_alone
from launchers.job.stages import ArrayTask, StageRunner
from opmix import open_dataset
from tests.support import pretend_device
from tests.support.models import toy_plan


def train(ranks, toys, run, **plan):
    """Half of the steps, and after a stop the rest. Returns the scores on the first family."""
    plan = toy_plan(toys, **plan)
    asked = iter(range(10**6))
    assert not Trainer(plan, RunFolder(Path(run)), ranks).train(lambda: next(asked) == 1)
    assert Trainer(plan, RunFolder(Path(run)), ranks).train()
    dataset = open_dataset(toys / plan.sources[0].description.family, "id")
    return Evaluator(Path(run) / "model", plan.evaluate, ranks).evaluate(dataset).scores["vrmse"]


def count(ranks, toys, overrides):
    """The kernels and the reads by the host in one step of each family of a recipe, on a small grid and width."""
    few = [f"data.generation.{split}.environments=1" for split in ("train", "val", "id", "ood")]
    few += [f"data.generation.{split}.trajectories=1" for split in ("train", "val", "id", "ood")]
    small = ["data.resolution=16", "data.latitudes=12", "model.width=8", "model.modes=8", "train.batch.samples=1"]
    recipe = compose([*few, *small, *overrides, "cluster=local", f"data_dir={toys / 'counted'}"])
    StageRunner(recipe).generate(ArrayTask(), "cpu", lambda: False)
    sources = [dataset.source() for dataset in recipe.datasets()]
    config = TrainingConfig(sources, recipe.model, recipe.objective, recipe.train, recipe.evaluate)
    counts = {}
    with tempfile.TemporaryDirectory() as run:
        trainer = Trainer(config, RunFolder(Path(run)), ranks)
        for step in range(2 * len(sources)):  # the first of each family builds its tables
            pretend_device.kernels.clear()
            pretend_device.reads.clear()
            batches = trainer.read(step)
            trainer._take_step(step, batches, lambda: False)
            counts[batches[0].group.family] = [pretend_device.kernels.total(), pretend_device.reads.total()]
    return counts


def mix_devices(ranks, toys):
    try:
        torch.ones(3, device=ranks.device) + torch.ones(3)
    except RuntimeError as error:
        return str(error)
    return None


def main(toys, cases):
    ranks = replace(join_alone(torch.device("cpu")), device=pretend_device.DEVICE)
    engine = deepspeed_for(ranks).DeepSpeedEngine
    configure = engine._configure_distributed_model

    def leave_in_place(self, model):  # DeepSpeed takes the device for a CPU
        self.dont_change_device = True
        with mock.patch.object(engine, "_broadcast_model"):
            configure(self, model)

    with mock.patch.object(engine, "_configure_distributed_model", leave_in_place), pretend_device.pretending():
        outcomes = [globals()[case.pop("action")](ranks, toys, **case) for case in cases]
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
