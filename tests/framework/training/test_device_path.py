"""Training and evaluation on a pretend device, which refuses mixed devices and counts kernels and reads."""

import json
import subprocess

import pytest

import opmix
from tests.support.data import CORPUS, ROOT
from tests.support.launching import OPMIX, finish, start
from tests.support.models import REFINED, SHARED, WHOLE_SHARED, toy_plan
from tests.support.reference import distance, train_plainly
from tests.support.warm import warm_python

PLANS = {
    "refined": {"steps": 4, "rollout": 2, "batch": [1, 3, 1], "families": ["box", "globe"], **REFINED},
    "shared": {
        "steps": 4,
        "rollout": 2,
        "families": list(CORPUS),
        "model": WHOLE_SHARED,
        "batch": [1, 3, 1],
        "micro_batch": 2,
    },
}
UNTRIED = {"kernels": False, "cuda_graphs": False}  # test_quick_path.py has the trials, which take long
PAPER = ["recipe=imooe_multi_pde", "size=paper"]
# At size=paper: the kernels of a step with the plain layer, recomputed, and a bound to lower and never to raise.
KERNELS = {
    "diffusion_reaction": (6755, 1700),
    "navier_stokes": (14109, 3700),
    "burgers": (6753, 1700),
    "shallow_water": (6701, 1650),
    "heat": (6793, 1700),
    "spherical_shallow_water": (7082, 1700),
}
MOST_LAUNCHES = 50


def on_the_device(toys, cases):
    command = [warm_python(), "-m", "tests.support.on_pretend_device", toys, json.dumps(list(cases.values()))]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr[-4000:]
    return dict(zip(cases, json.loads(ran.stdout.splitlines()[-1]), strict=True))


@pytest.fixture(scope="module")
def outcomes(toys, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretend")
    cases = {name: {"action": "train", "run": str(folder / name), **plan, **UNTRIED} for name, plan in PLANS.items()}
    return folder, on_the_device(toys, cases | {"mixed": {"action": "mix_devices"}})


def test_the_device_catches_a_mix_up(outcomes):
    assert "two devices" in outcomes[1]["mixed"]


@pytest.mark.parametrize("name", PLANS)
def test_a_run_that_stops_and_resumes_on_the_device_ends_like_plain_torch_on_the_cpu(outcomes, toys, name):
    expected = train_plainly(toy_plan(toys, **PLANS[name]))[2].state_dict()
    assert distance(opmix.load(outcomes[0] / name).state_dict(), expected) < 1e-5
    assert 0 < outcomes[1][name] < 10


@pytest.mark.slow
def test_the_shared_model_trains_in_graphs_like_plain_torch_on_the_cpu(toys, tmp_path):
    plan = PLANS["shared"] | {"model": SHARED, "steps": 6 * len(CORPUS), "rollout_start": 0.0}
    on_the_device(toys, {"shared": {"action": "train", "run": str(tmp_path), **plan}})
    chosen = json.loads((tmp_path / "quick_path.json").read_text())
    assert chosen["kernels"] and chosen["graphs"] and not chosen["reasons"]
    assert distance(opmix.load(tmp_path).state_dict(), train_plainly(toy_plan(toys, **plan))[2].state_dict()) < 1e-5


@pytest.mark.parametrize(
    "family", [pytest.param(name, marks=() if name == "burgers" else pytest.mark.slow) for name in KERNELS]
)
def test_a_step_at_the_papers_size_is_captured_whole_and_the_host_does_not_wait(toys, family, record_property):
    counted = on_the_device(toys, {"counts": {"action": "count", "overrides": [*PAPER, f"data.only=[{family}]"]}})
    kernels, waits, launches, refusals = counted["counts"][family]
    record_property("counts", {"kernels": kernels, "launches": launches})
    plain, most = KERNELS[family]
    assert not refusals and not waits and launches <= MOST_LAUNCHES < kernels <= most <= plain / 3


@pytest.mark.slow
def test_the_main_job_runs_on_the_quick_path_and_scores_as_on_the_cpu(toys, tmp_path):
    job = ["recipe=imooe_multi_pde", "size=smoke", "cluster=local", "train.steps=90", f"data_dir={tmp_path / 'data'}"]
    found = on_the_device(
        toys, {"replays": {"action": "main_job", "overrides": [*job, f"run_dir={tmp_path / 'device'}"]}}
    )
    chosen = json.loads((tmp_path / "device/quick_path.json").read_text())
    assert chosen["kernels"] and chosen["graphs"] and not chosen["reasons"]
    assert found["replays"] > 90  # most steps, and most updates
    finish(start([*OPMIX, "launch", *job, f"run_dir={tmp_path / 'cpu'}"], tmp_path))
    on_device, on_cpu = (json.loads((tmp_path / run / "metrics.json").read_text()) for run in ("device", "cpu"))
    for family, splits in on_cpu["families"].items():
        assert on_device["families"][family]["ood"]["vrmse"] == pytest.approx(splits["ood"]["vrmse"], rel=1e-2)
