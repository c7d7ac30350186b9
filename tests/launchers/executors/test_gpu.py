import pytest
import torch

import opmix
from framework.saving.log_records import read_records
from tests.support.launching import finish, start, toy_job
from tests.support.reference import distance

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def on_cpu(toys, tmp_path_factory):
    run = tmp_path_factory.mktemp("cpu")
    finish(start(toy_job(toys, run, "cluster=local"), run))
    return run


@pytest.mark.parametrize(
    ("gpus", "overrides"),
    [
        (1, "zero=0"),
        (1, "zero=3 train.recompute=true"),
        (1, "train.compile=true"),
        (2, "placement.data=2 zero=2"),
        (2, "placement.expert=2"),
        (2, "placement.space=2"),
    ],
)
def test_gpus_train_what_the_cpu_trains(toys, on_cpu, tmp_path, gpus, overrides):
    if torch.cuda.device_count() < gpus:
        pytest.skip(f"it needs {gpus} GPUs")
    visible = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(gpus)))}
    assert "a GPU" in finish(start(toy_job(toys, tmp_path, "cluster=local", *overrides.split()), tmp_path, env=visible))
    assert distance(*(opmix.load(run).state_dict() for run in (tmp_path, on_cpu))) < 1e-3


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_tensor_cores_follow_float32(toys, on_cpu, tmp_path, precision):
    command = toy_job(toys, tmp_path, "cluster=local", f"train.precision={precision}")
    finish(start(command, tmp_path, env={"CUDA_VISIBLE_DEVICES": "0"}))
    low, full = ([record["loss"] for record in read_records(run / "train.jsonl")] for run in (tmp_path, on_cpu))
    assert low == pytest.approx(full, rel=2e-2)
