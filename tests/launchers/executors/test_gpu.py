import json
import os

import pytest
import torch

import opmix
from framework.saving.log_records import read_records
from tests.support.launching import finish, start, toy_job
from tests.support.reference import distance

pytestmark = pytest.mark.gpu
PLAIN = "train.kernels=false train.cuda_graphs=false"
# By their overrides, the GPUs that launches take.
IN_FLOAT32 = {
    PLAIN: 1,
    "zero=0": 1,
    "zero=1 train.micro_batch=2": 1,
    "zero=3 train.recompute=true": 1,
    "placement.data=2 zero=2": 2,
    "placement.expert=2": 2,
    "placement.space=2": 2,
}
ON_TENSOR_CORES = {"train.precision=tf32": 1, "train.precision=bf16": 1}
COMPILED = "train.compile=true"


@pytest.fixture(scope="module")
def run_of(toys, tmp_path_factory):
    """Gives a launch's finished run. All start at once, since each spends most of its time starting."""
    present = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(torch.cuda.device_count())))
    launches = {}
    for overrides, gpus in {"": 0, **IN_FLOAT32, **ON_TENSOR_CORES, COMPILED: 1}.items():
        if gpus <= torch.cuda.device_count():
            run = tmp_path_factory.mktemp("run")
            visible = {"CUDA_VISIBLE_DEVICES": ",".join(present.split(",")[:gpus])}
            launches[overrides] = run, start(toy_job(toys, run, "cluster=local", *overrides.split()), run, env=visible)
    outputs = {}

    def run_of(overrides):
        if overrides not in launches:
            pytest.skip("it needs two GPUs")
        run, process = launches[overrides]
        if overrides not in outputs:
            outputs[overrides] = finish(process)
        assert ("a GPU" in outputs[overrides]) == bool(overrides)
        return run

    yield run_of
    for _, process in launches.values():
        process.kill()


def choice_of(run):
    """The path that a run took, of which no trial may have found a fault."""
    choice = json.loads((run / "quick_path.json").read_text())
    assert [reason for reason in choice["reasons"] if reason.startswith("Warning")] == []
    return choice


@pytest.mark.parametrize("precision", ON_TENSOR_CORES)
def test_tensor_cores_follow_float32(run_of, precision):
    low, full = ([record["loss"] for record in read_records(run_of(one) / "train.jsonl")] for one in (precision, ""))
    assert low == pytest.approx(full, rel=2e-2)
    choice_of(run_of(precision))


def test_a_run_tries_each_path_unless_its_settings_forbid_it(run_of):
    assert len(choice_of(run_of("zero=0"))["seconds"]) == 4
    plain = choice_of(run_of(PLAIN))
    assert not (plain["kernels"] or plain["graphs"] or plain["seconds"])


@pytest.mark.parametrize("overrides", [*IN_FLOAT32, COMPILED])  # the slowest last
def test_gpus_train_what_the_cpu_trains(run_of, overrides):
    assert distance(*(opmix.load(run_of(one)).state_dict() for one in (overrides, ""))) < 1e-3
    choice_of(run_of(overrides))
