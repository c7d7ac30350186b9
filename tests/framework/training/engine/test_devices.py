"""What only matters on a GPU, as far as a CPU can show it."""

import json
import os
import subprocess

from tests.support.data import ROOT
from tests.support.warm import warm_python

PROGRAM = """
import dataclasses, json, pathlib, sys, torch
from framework.training.engine.engine import Engine
from framework.training.engine.preparing import prepare_model
from framework.training.settings import TrainSettings
from framework.training.step_path import StepPath
from launchers.job.rendezvous import join_alone
from tests.support.models import untrained

ranks = join_alone(torch.device("cpu"))
found = {"tf32": {}, "same settings": []}
for zero, precision in enumerate(["float32", "tf32", "bf16", "float32"]):
    model, settings = untrained(pathlib.Path(sys.argv[1])), TrainSettings(precision=precision)
    prepare_model(model, settings, ranks, zero)
    engine = Engine(model, ranks, settings, zero, StepPath())
    found["tf32"][precision] = [torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32]
    on_cpu = engine._config()
    engine.ranks = dataclasses.replace(ranks, device=torch.device("cuda"))
    found["same settings"].append(engine._config() == on_cpu)
print(json.dumps(found | {"device": engine._engine.local_rank}))
"""


def test_deepspeed_has_the_ranks_own_device_and_the_same_settings_on_any_and_float32_is_float32(toys):
    preset = os.environ | {"LOCAL_RANK": "3", "OMPI_COMM_WORLD_LOCAL_RANK": "3"}
    output = subprocess.check_output([warm_python(), "-c", PROGRAM, toys], cwd=ROOT, env=preset, text=True)
    assert json.loads(output.splitlines()[-1]) == {
        "tf32": {"float32": [False, False], "tf32": [True, True], "bf16": [False, False]},
        "same settings": [True] * 4,
        "device": 0,
    }
