"""Training and evaluation on a pretend device, which refuses mixed devices and counts kernels and reads."""

import json
import subprocess

import pytest

import opmix
from tests.support.data import CORPUS, ROOT
from tests.support.models import REFINED, SHARED, toy_plan
from tests.support.reference import distance, train_plainly
from tests.support.warm import warm_python

PLANS = {
    "refined": {"steps": 4, "rollout": 2, "batch": [1, 3, 1], "families": ["box", "globe"], **REFINED},
    "shared": {
        "steps": 4,
        "rollout": 2,
        "families": list(CORPUS),
        "model": SHARED,
        "batch": [1, 3, 1],
        "micro_batch": 2,
    },
}
# At size=paper, with the experts as one batch. These are bounds to lower, and never to raise.
MOST_KERNELS = {"burgers": 7000, "navier_stokes": 14500}


@pytest.fixture(scope="module")
def outcomes(toys, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretend")
    paper = ["recipe=imooe_multi_pde", "size=paper", f"data.only=[{','.join(MOST_KERNELS)}]"]
    cases = {name: {"action": "train", "run": str(folder / name), **plan} for name, plan in PLANS.items()}
    cases |= {"mixed": {"action": "mix_devices"}, "counts": {"action": "count", "overrides": paper}}
    command = [warm_python(), "-m", "tests.support.on_pretend_device", toys, json.dumps(list(cases.values()))]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr[-4000:]
    return folder, dict(zip(cases, json.loads(ran.stdout.splitlines()[-1]), strict=True))


def test_the_device_catches_a_mix_up(outcomes):
    assert "two devices" in outcomes[1]["mixed"]


@pytest.mark.parametrize("name", PLANS)
def test_a_run_that_stops_and_resumes_on_the_device_ends_like_plain_torch_on_the_cpu(outcomes, toys, name):
    expected = train_plainly(toy_plan(toys, **PLANS[name]))[2].state_dict()
    assert distance(opmix.load(outcomes[0] / name).state_dict(), expected) < 1e-5
    assert 0 < outcomes[1][name] < 10


@pytest.mark.parametrize("family", MOST_KERNELS)
def test_a_step_reads_the_device_once_and_launches_no_more_kernels_than_it_did(outcomes, family):
    kernels, reads = outcomes[1]["counts"][family]
    assert reads == 1 and 0 < kernels <= MOST_KERNELS[family]
