"""How long a checkpoint holds up training, beside how long it takes to write, for a 120M-parameter mixture."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.placement_cost import MODEL, TRAIN, write_noise
from data_tools.sources.mix import MixedDataset
from framework.evaluation.settings import EvaluationSettings
from framework.saving.run_folder import RunFolder
from framework.training.checkpoints import Checkpoints, checkpoint_bytes
from framework.training.settings import ObjectiveSettings
from framework.training.step import accumulate
from framework.training.trainer import Trainer, TrainingConfig
from launchers.job.rendezvous import join_alone
from launchers.job.tuning import keep_freed_memory

_PAUSE = 0.001  # seconds
_ROUNDS = 5


def stall_and_total(checkpoints: Checkpoints, trainer: Trainer, step: int) -> tuple[float, float]:
    """The seconds for which this thread cannot run Python, and all the seconds of one checkpoint."""
    start = time.perf_counter()
    checkpoints.begin(trainer.engine, step)
    free = 0.0
    while checkpoints.is_writing:
        before = time.perf_counter()
        time.sleep(_PAUSE)
        free += min(time.perf_counter() - before, 2 * _PAUSE)  # a longer wait was for the writer's hold on Python
    checkpoints.finish()
    total = time.perf_counter() - start
    return total - free, total


def main() -> None:
    """Print the medians of five checkpoints."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="where to write; by default, the temporary folder")
    keep_freed_memory()  # as a training job does
    with tempfile.TemporaryDirectory(dir=parser.parse_args().folder) as scratch:
        run = RunFolder(Path(scratch))
        write_noise(run.root / "data", 64)
        ranks = join_alone(torch.device("cpu"))
        sources = [MixedDataset("noise", run.root / "data").source()]
        config = TrainingConfig(sources, MODEL, ObjectiveSettings(), TRAIN, EvaluationSettings())
        trainer = Trainer(config, run, ranks)
        accumulate(trainer.engine, trainer.read(0), trainer.objective, 0.0)
        trainer.engine.update(1e-3)
        checkpoints = Checkpoints(run, {}, 1, ranks.world)
        rounds = [stall_and_total(checkpoints, trainer, step + 1) for step in range(_ROUNDS)]
        checkpoints.close()
    stall, total = map(statistics.median, zip(*rounds, strict=True))
    size = checkpoint_bytes(trainer.engine.model, TRAIN) / 1e9
    print(f"{size:.2f} GB take {total:.2f} s to write, and stall training for {stall:.2f} s: {stall / total:.0%}.")


if __name__ == "__main__":
    main()
