"""What each rank holds and sends in real training steps of a 120M-parameter mixture, on gloo ranks of this machine."""

import argparse
import resource
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
from torch import multiprocessing

from data_tools.files import read_json, write_json
from data_tools.loading.source import BatchSettings
from data_tools.sources.mix import MixedDataset
from framework.evaluation.settings import EvaluationSettings
from framework.models.settings import ModelSettings
from framework.placement.device_mesh import DeviceMesh
from framework.placement.settings import Placement
from framework.saving.run_folder import RunFolder
from framework.training.settings import ObjectiveSettings, TrainSettings
from framework.training.step import accumulate
from framework.training.trainer import Trainer, TrainingConfig
from launchers.job.rendezvous import join
from opmix import Axis, Grid, Trajectory, write_dataset

BACKBONE = {"_target_": "spectral", "layers": 6, "order": 2, "norm": True}
MODEL = ModelSettings(experts=2, width=64, modes=48, window=4, backbone=BACKBONE)
TRAIN = TrainSettings(batch=BatchSettings(1, 2, 2), rollout=2, rollout_start=0.0)
# (data, expert, space), and the grid's side
CASES = [((1, 1, 1), 64), ((1, 2, 1), 64), ((1, 1, 2), 64), ((1, 1, 2), 128), ((1, 2, 2), 64)]
TIMEOUT = timedelta(minutes=10)


def write_noise(folder: Path, side: int) -> None:
    """Write a dataset of noise on a square grid."""
    frames = np.random.default_rng(0).standard_normal((4, 6, 2, side, side))
    splits = {"train": [Trajectory(fields, environment=index % 2) for index, fields in enumerate(frames)]}
    domain = Grid((Axis("x", side), Axis("y", side)))
    write_dataset(folder, splits, family="noise", domain=domain, fields=["u", "v"], given_frames=4)


@contextmanager
def saved_activations(model: torch.nn.Module) -> Iterator[dict[int, int]]:
    """Collect the bytes of each buffer, other than the weights, that the block keeps for its backward pass."""
    weights = {parameter.untyped_storage()._cdata for parameter in model.parameters()}
    sizes: dict[int, int] = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        storage = tensor.untyped_storage()
        if storage._cdata not in weights:
            sizes[storage._cdata] = storage.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        yield sizes


def measure(rank: int, placement: Placement, folder: Path) -> None:
    """Take two steps as one rank. Rank 0 writes the largest of each figure to figures.json."""
    torch.set_num_threads(1)
    device = torch.device("cpu")
    join(rank, placement.ranks, device, "127.0.0.1", folder / "rendezvous.json", TIMEOUT)
    ranks = DeviceMesh.create(placement, device, TIMEOUT)
    sources = [MixedDataset("noise", folder / "data").source()]
    config = TrainingConfig(sources, MODEL, ObjectiveSettings(), TRAIN, EvaluationSettings())
    trainer = Trainer(config, RunFolder(folder), ranks)
    engine = trainer.engine
    for step in range(2):
        ranks.world.traffic.clear()
        with saved_activations(engine.model) as saved:
            accumulate(engine, trainer.read(step), trainer.objective, 0.0)
        engine.update(1e-3)
    weights = list(engine.model.parameters())
    moments = [moment for weight in weights for _, moment in engine.optimiser.state_of(weight)]
    figures = {
        "weights + optimiser": sum(tensor.nbytes for tensor in [*weights, *moments]),
        "activations": sum(saved.values()),
        "peak process": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        **{f"sent: {what}": ranks.world.traffic[what] for what in ("spectral", "state", "weights", "experts")},
    }
    everyone = ranks.world.all_gather_object(figures)
    if ranks.is_main:
        write_json(folder / "figures.json", {name: max(own[name] for own in everyone) for name in figures})
    torch.distributed.destroy_process_group()


def main() -> None:
    """Print a row for each placement."""
    argparse.ArgumentParser(description=__doc__).parse_args()
    for number, (sizes, side) in enumerate(CASES):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            placement = Placement(*sizes)
            write_noise(folder / "data", side)
            multiprocessing.spawn(measure, (placement, folder), placement.ranks)
            figures = read_json(folder / "figures.json")
        if number == 0:
            print("MB, on the rank with the most\n| expert × space | grid |", " | ".join(figures), "|")
        cells = " | ".join(f"{size / 1e6:,.1f}" for size in figures.values())
        print(f"| {placement.expert} × {placement.space} | {side}² | {cells} |", flush=True)


if __name__ == "__main__":
    main()
