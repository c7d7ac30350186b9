"""Run many cases in one launch of several gloo ranks. As a program, it is one of those ranks."""

import json
import os
import subprocess
import sys
import tempfile
from datetime import timedelta
from functools import partial
from pathlib import Path
from unittest import mock

import torch

from framework.evaluation.evaluator import Evaluator
from framework.kernels.calling import without_kernels
from framework.placement.device_mesh import DeviceMesh
from framework.placement.settings import Placement
from framework.saving.run_folder import RunFolder
from framework.training.skips import DivergenceError
from framework.training.step import accumulate
from framework.training.trainer import Trainer
from launchers.job.rendezvous import join
from opmix import open_dataset
from tests.support.data import ROOT
from tests.support.models import toy_plan
from tests.support.pretend_graphs import graphs_on_the_cpu, replays
from tests.support.warm import warm_python

TIMEOUT = timedelta(seconds=120)


def run_on_ranks(count, cases, toys, folder):
    """cases: dicts of an `action` below, a `placement`, and that action's arguments. Returns rank 0's results."""
    (folder / "cases.json").write_text(json.dumps(cases))
    environment = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    with (folder / "log").open("w") as log:
        processes = [
            subprocess.Popen(
                [warm_python(), "-m", "tests.support.ranks", str(rank), str(count), str(toys), str(folder)],
                cwd=ROOT,
                env=environment,
                stdout=log,
                stderr=log,
            )
            for rank in range(count)
        ]
    try:
        statuses = [process.wait(timeout=900 + 60 * len(cases)) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert statuses == [0] * count, (folder / "log").read_text()[-6000:]
    return [torch.load(folder / f"{number}.pt") for number in range(len(cases))]


def whole(pieces, ranks):
    own = [(name, rows.start, tensor.detach().numpy().copy()) for name, rows, tensor in pieces]  # quicker to pickle
    parts = {}
    gathered = [piece for some in ranks.world.all_gather_object(own) for piece in some]
    for name, _, array in sorted(gathered, key=lambda piece: piece[:2]):
        parts.setdefault(name, []).append(torch.from_numpy(array))
    return {name: torch.cat(tensors) for name, tensors in parts.items()}


def steps(ranks, toys, as_on_gpu=False, replayed=False, **plan):
    if replayed:  # torch's operations, in graphs
        with graphs_on_the_cpu():
            return steps(ranks, toys, as_on_gpu=True, kernels=False, **plan)
    if as_on_gpu:  # the experts run as one batch, and no C kernel runs
        with mock.patch("framework.models.experts.gains_by_batching", return_value=True), without_kernels():
            return steps(ranks, toys, **plan)
    plan = toy_plan(toys, **plan)
    with tempfile.TemporaryDirectory() as run:
        trainer = Trainer(plan, RunFolder(Path(run)), ranks)
    engine = trainer.engine
    replays.clear()
    gradients = []
    norms = []
    for step in range(plan.train.steps):
        accumulate(engine, trainer.read(step), trainer.objective, step / plan.train.steps)
        gradients.append(whole(engine.gradients(), ranks))
        norms.append(float(engine.update(plan.train.learning_rate_at(step))))
    weights = whole(engine.weights(), ranks)
    return {"gradients": gradients, "norms": norms, "weights": weights, "replays": replays["graphs"]}


def train(ranks, toys, run, stop_after=None, spoilt=(), **plan):
    """Only the last rank is told to stop; and only the last data rank's input overflows, in the `spoilt` steps."""
    asked = iter(range(1, 10**6))
    trainer = Trainer(toy_plan(toys, **plan), RunFolder(Path(run)), ranks)
    if ranks.data.rank == ranks.data.size - 1:
        trainer.read = partial(spoiled, trainer.read, spoilt)
    try:
        finished = trainer.train(lambda: next(asked) == stop_after and ranks.world.rank == ranks.world.size - 1)
    except DivergenceError as error:
        return {"errors": ranks.world.all_gather_object(str(error))}
    return {"finished": finished, "moments": whole(trainer.engine.moments(), ranks)}


def spoiled(read, steps, step, *more):
    batches = read(step, *more)
    if step in steps:
        batches[0].batch.fields[0, -1] *= 1e30
    return batches


def evaluate(ranks, toys, run, family):
    return (
        Evaluator(Path(run) / "model", toy_plan(toys).evaluate, ranks)
        .evaluate(open_dataset(toys / family, "id"))
        .scores
    )


def traffic(ranks, toys, **plan):
    plan = toy_plan(toys, **plan)
    trainer = Trainer(plan, RunFolder(Path("unused")), ranks)
    most = {}
    for step in range(len(plan.sources)):
        ranks.world.traffic.clear()
        accumulate(trainer.engine, trainer.read(step), trainer.objective, 0.0)
        most = {what: max(ranks.world.traffic[what], most.get(what, 0)) for what in {*most, *ranks.world.traffic}}
        trainer.engine.update(0.0)
    return {"traffic": most, "parameters": sum(shard.parameter.numel() for shard in trainer.engine.shards)}


def main(rank, count, toys, folder):
    device = torch.device("cpu")
    join(rank, count, device, "127.0.0.1", folder / "rendezvous.json", TIMEOUT)
    arranged = {}
    for number, case in enumerate(json.loads((folder / "cases.json").read_text())):
        print("case", case, flush=True)
        action = globals()[case.pop("action")]
        placement = Placement(*case.pop("placement"))
        if placement not in arranged:
            arranged[placement] = DeviceMesh.create(placement, device, TIMEOUT)
        overlaps = case.pop("overlaps", False)  # as the collectives of a GPU do
        with mock.patch("framework.placement.parallel_experts.gains_by_overlapping", return_value=overlaps):
            result = action(arranged[placement], toys, **case)
        if rank == 0:
            torch.save(result, folder / f"{number}.pt")
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]), Path(sys.argv[4]))
