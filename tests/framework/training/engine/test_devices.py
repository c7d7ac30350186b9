"""What only matters on a GPU, as far as a CPU can show it."""

import json
import os
import subprocess
import sys

import torch

from framework.placement.device_mesh import DeviceMesh
from framework.training.engine.engine import prepare_experts
from framework.training.settings import TrainSettings
from tests.support.data import ROOT
from tests.support.models import untrained

PROGRAM = """
import dataclasses, json, pathlib, sys, torch
from framework.training.engine.engine import Engine
from framework.training.settings import TrainSettings
from launchers.job.rendezvous import join_alone
from tests.support.models import untrained

ranks = join_alone(torch.device("cpu"))
found = {"tf32": {}, "same settings": []}
for zero, precision in enumerate(["float32", "tf32", "bf16", "float32"]):
    engine = Engine(untrained(pathlib.Path(sys.argv[1])), ranks, TrainSettings(precision=precision), zero)
    found["tf32"][precision] = [torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32]
    on_cpu = engine._config()
    engine.ranks = dataclasses.replace(ranks, device=torch.device("cuda"))
    found["same settings"].append(engine._config() == on_cpu)
print(json.dumps(found | {"device": engine._engine.local_rank}))
"""


def test_deepspeed_has_the_ranks_own_device_and_the_same_settings_on_any_and_float32_is_float32(toys):
    preset = os.environ | {"LOCAL_RANK": "3", "OMPI_COMM_WORLD_LOCAL_RANK": "3"}
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, toys], cwd=ROOT, env=preset, text=True)
    assert json.loads(output.splitlines()[-1]) == {
        "tf32": {"float32": [False, False], "tf32": [True, True], "bf16": [False, False]},
        "same settings": [True] * 4,
        "device": 0,
    }


def test_gradients_add_up_though_a_graph_uses_its_memory_again(toys):
    model = untrained(toys)
    weight = next(model.experts.parameters())
    memory = torch.empty_like(weight)

    class Replayed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, weight):
            return weight.sum()

        @staticmethod
        def backward(ctx, scale):
            return memory.fill_(scale).detach()

    prepare_experts(model, TrainSettings(cuda_graphs=True), DeviceMesh(), zero=0)
    for scale in (1, 10):
        (scale * Replayed.apply(weight)).backward()
    assert weight.grad.unique().tolist() == [11]
