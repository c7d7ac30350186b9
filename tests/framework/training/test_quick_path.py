"""The choice of a step's path, and runs on it against plain torch on the CPU. On the pretend device, and on a GPU."""

import json
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import opmix
from framework.evaluation.evaluator import Evaluator
from framework.models.mixture.model import Mixture
from framework.placement.device_mesh import DeviceMesh
from framework.saving.log_records import read_records
from framework.saving.run_folder import RunFolder
from framework.training.quick_path.agreement import LOSS, disagreement
from framework.training.quick_path.trials import Trials
from framework.training.trainer import Trainer
from launchers.job.messages import listening
from tests.support.devices import DEVICES, alone_on, outcomes_on
from tests.support.models import toy_plan
from tests.support.reference import distance, train_plainly

ONE_LAYER = {"backbone": {"_target_": "spectral", "layers": 1, "order": 2, "norm": True}}
SMALL = {"model": ONE_LAYER, "families": ["box"], "rollout": 1, "rollout_start": 0.0, "batch": [1, 2, 1], "steps": 6}
EAGER = SMALL | {"kernels": False, "cuda_graphs": False, "steps": 1}
PLANS = {
    "whole": SMALL
    | {"optimiser": "muon", "average": 3, "rollout": 2, "steps": 12, "validate_every": 3, "checkpoint_every": 5},
    "accumulated": SMALL | {"batch": [2, 3, 1], "micro_batch": 2, "recompute": True, "kernels": False},
    "kernel fault": SMALL | {"cuda_graphs": False, "steps": 4},
    "kernel error": SMALL | {"cuda_graphs": False, "steps": 2},
    "graph fault": SMALL | {"kernels": False, "steps": 4},
    "curriculum": SMALL | {"kernels": False, "steps": 1},
    "slower": SMALL | {"cuda_graphs": False, "steps": 1},
    "no room": EAGER | {"recompute": None, "rollout": 2},
    "room": EAGER | {"recompute": None, "rollout": 2},
}


class FaultyKernels(TorchDispatchMode):
    """Spoils what opmix's own operators return in the backward pass, and so leaves the loss right."""

    def __init__(self, spoil):
        super().__init__()
        self.spoil = spoil

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        is_spoilt = operation.namespace == "opmix" and "backward" in operation.__name__
        return tree_map_only(torch.Tensor, self.spoil, result) if is_spoilt else result


def out_of_resources(_):
    raise RuntimeError("out of shared memory")


def circumstances(name, device):
    backend = torch.get_device_module(device)
    prepare = Mixture.prepare

    def reading_progress(self, problem):
        assert problem.lesson is None or problem.lesson.progress <= 1
        return prepare(self, problem)

    return {
        "kernel fault": FaultyKernels(lambda gradient: 1.01 * gradient),
        "kernel error": FaultyKernels(out_of_resources),
        "graph fault": mock.patch.object(backend.CUDAGraph, "replay"),
        "curriculum": mock.patch.object(Mixture, "prepare", reading_progress),
        "no room": mock.patch.object(backend, "mem_get_info", return_value=(10**4, 10**11)),
    }.get(name, nullcontext())


def clocked(name):
    """A block in which each remedy halves the time, or doubles it. A GPU that is shared could not be relied on."""
    timing, factor = Trials.timing, 2 if name == "slower" else 0.5

    def by_path(self, path, *others):
        found = timing(self, path, *others)
        assert found.seconds > 0
        return found._replace(seconds=factor ** (path.kernels + path.graphs))

    return mock.patch.object(Trials, "timing", by_path)


def train(device, name, toys, folder):
    """Train with a stop on the way. Once it has been resumed, no trial may run."""
    plan, run = toy_plan(Path(toys), **PLANS[name]), RunFolder(Path(folder, name))
    asked, warnings = iter(range(10**6)), []
    with alone_on(device) as ranks, circumstances(name, device), clocked(name), listening(warnings.append, "train"):
        if not Trainer(plan, run, ranks).train(lambda: next(asked) == 1):
            with mock.patch.object(Trials, "__init__", side_effect=AssertionError):
                assert Trainer(plan, run, ranks).train()
    return json.loads(run.quick_path.read_text()) | {"warnings": list(map(str, warnings))}


def move(device, toys, folder):
    """Go on under other conditions, with a model that needs its findings. Returns the times of its new trials."""
    run, prepare = RunFolder(Path(folder, "moved")), Mixture.prepare

    def needing_findings(self, problem):
        assert self.findings == {"box": 1}
        return prepare(self, problem)

    plans = [toy_plan(Path(toys), **EAGER | changes) for changes in ({}, {"steps": 2, "kernels": True})]
    finding = mock.patch.multiple(Mixture, prepare=needing_findings, discover=lambda *_: {"box": 1})
    with alone_on(device) as ranks, finding:
        assert all(Trainer(plan, run, ranks).train() for plan in plans)
    return json.loads(run.quick_path.read_text())["seconds"]


def evaluate(device, toys, folder):
    """The errors of a split's rollouts, one by one, the last time that it is scored; and how many graphs that ran."""
    graph = torch.get_device_module(device).CUDAGraph
    settings = replace(toy_plan(Path(toys)).evaluate, batch_size=1)
    with alone_on(device) as ranks:
        evaluator = Evaluator(Path(folder, "whole/model"), settings, ranks)
        with mock.patch.object(graph, "replay", autospec=True, side_effect=graph.replay) as replay:
            results = [evaluator.evaluate(opmix.open_dataset(Path(toys, "box"), "id")) for _ in range(2)]
    return [results[-1].scores["vrmse"], replay.call_count]


@pytest.fixture(scope="module", params=DEVICES)
def runs(request, toys, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    places = {"toys": toys, "folder": folder}
    cases = {name: ["train", places | {"name": name}] for name in PLANS}
    cases |= {"scores": ["evaluate", places], "moved": ["move", places]}
    return folder, outcomes_on(request.param, __file__, cases)


def assert_trained_as_on_the_cpu(runs, toys, name):
    _, norms, model = train_plainly(toy_plan(toys, **PLANS[name]))
    assert distance(opmix.load(runs[0] / name).state_dict(), model.state_dict()) < 1e-5
    records = list(read_records(runs[0] / name / "train.jsonl"))
    assert [record["step"] for record in records] == list(range(1, len(norms) + 1))
    assert [record["grad_norm"] for record in records] == pytest.approx(norms, rel=1e-4)


@pytest.mark.parametrize("name", ["whole", "accumulated"])
def test_a_run_takes_graphs_and_ends_like_plain_torch_on_the_cpu(runs, toys, name):
    found = runs[1][name]
    assert found["graphs"] and found["kernels"] == (name == "whole") and not found["reasons"] + found["warnings"]
    assert_trained_as_on_the_cpu(runs, toys, name)


def test_checkpoints_and_validations_come_at_their_steps_though_results_are_read_late(runs):
    run = RunFolder(runs[0] / "whole")
    assert [record["step"] for record in read_records(run.log) if "val_vrmse" in record] == [3, 6, 9, 12]
    assert run.checkpoints()[-3:] == list(map(run.checkpoint, (9, 10, 12)))


def test_the_log_has_the_speed_and_the_wait_for_data(runs):
    for record in read_records(runs[0] / "whole/train.jsonl"):
        assert record["samples_per_second"] > 0 and record["seconds_waiting"] >= 0
        assert 0 < record.get("share_of_peak", 0.5) < 1


@pytest.mark.parametrize(
    ("name", "cause"),
    [("kernel fault", "the gradient of"), ("kernel error", "out of shared memory"), ("graph fault", "its replay")],
)
def test_a_planted_fault_is_caught_at_the_start_and_the_run_goes_on_without_it(runs, toys, name, cause):
    found = runs[1][name]
    assert not found["graphs" if name == "graph fault" else "kernels"]
    assert any(cause in warning for warning in found["warnings"])
    assert_trained_as_on_the_cpu(runs, toys, name)


def test_a_model_that_reads_the_progress_of_training_is_not_captured(runs):
    found = runs[1]["curriculum"]
    assert not found["graphs"] and not found["warnings"] and "lesson.progress" in found["reasons"][0]


def test_a_path_that_agrees_and_is_slower_is_not_taken(runs):
    found = runs[1]["slower"]
    assert not found["kernels"] and not found["warnings"] and "no quicker" in found["reasons"][0]


def test_a_run_that_goes_on_under_other_conditions_chooses_again(runs):
    assert list(runs[1]["moved"]) == ["torch's operations", "opmix's kernels"]


def test_frames_are_recomputed_only_where_memory_demands_it(runs):
    assert [runs[1][name]["recomputed"] for name in ("room", "no room")] == [[], ["box"]]


def test_evaluation_replays_its_rollouts_and_scores_as_the_cpu_does(runs, toys):
    vrmse, replays = runs[1]["scores"]
    evaluator = Evaluator(runs[0] / "whole/model", toy_plan(toys).evaluate, DeviceMesh())
    expected = evaluator.evaluate(opmix.open_dataset(toys / "box", "id")).scores["vrmse"]
    assert replays > 1 and vrmse == pytest.approx(expected, rel=1e-4)


def test_a_difference_is_a_fault_unless_rounding_the_weights_does_as_much():
    def outcome(large=1.0, small=1.0):
        return {LOSS: torch.tensor(3.0), "large": torch.full((9,), large), "small": torch.full((2,), 0.1 * small)}

    assert disagreement(outcome(1 + 1e-6), outcome()) is None
    assert "small" in disagreement(outcome(small=1.01), outcome(), outcome(1 + 1e-6))
    assert disagreement(outcome(small=1.01), outcome(), outcome(1.005)) is None
    assert "large" in disagreement(outcome(2.0), outcome(), outcome(3.0))  # no model is so sensitive
    assert "large" in disagreement(outcome(torch.nan), outcome(), outcome(1.005))
    assert "not finite" in disagreement(outcome(), outcome(torch.inf))
