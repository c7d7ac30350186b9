import json
import subprocess
import sys

import pytest
import torch

import opmix
from opmix import OpmixError
from tests.support.data import ROOT
from tests.support.models import FUSIONS, randomised, rollout_arguments, save


@pytest.fixture
def saved(toys, tmp_path):
    save(randomised(toys), tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("family", FUSIONS)
def test_a_loaded_model_predicts_the_same(toys, saved, family):
    arguments = rollout_arguments(toys, family)
    assert torch.equal(opmix.load(saved.parent).rollout(**arguments), randomised(toys).rollout(**arguments))


def test_loading_imports_no_training_library(saved):
    program = "import sys, opmix; opmix.load(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program, saved], cwd=ROOT, text=True).split()
    assert not {"deepspeed", "hydra", "submitit", "torch_harmonics", "torch._dynamo"} & set(modules)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model["settings"]["backbone"].update(_target_="this.Zen"), "pass trust=True"),
        (
            lambda model: model["settings"]["backbone"].update(_target_="framework.layers.spectral.nn"),
            "pass trust=True",
        ),
        (lambda model: model.update(format_version=2), "Upgrade opmix"),
        (lambda model: model["weights"]["tensors"].popitem(), "does not hold all of"),
        (lambda model: model["weights"]["tensors"].update(a=[["../b.safetensors", 0, 1]]), "not one of its own"),
        (lambda model: model["weights"]["files"]["weights.safetensors"].update(sha256="0"), "fails its checksum"),
    ],
)
def test_a_strange_model_is_refused(saved, change, message):
    content = json.loads((saved / "model.json").read_text())
    change(content)
    (saved / "model.json").write_text(json.dumps(content))
    with pytest.raises(OpmixError, match=message):
        opmix.load(saved)
    assert "this" not in sys.modules


def test_a_foreign_class_among_the_other_backbones_needs_trust(toys, tmp_path):
    save(randomised(toys), tmp_path / "model")
    content = json.loads((tmp_path / "model/model.json").read_text())
    content["settings"]["other_backbones"] = [{"_target_": "elsewhere.Backbone"}]
    (tmp_path / "model/model.json").write_text(json.dumps(content))
    with pytest.raises(OpmixError, match="would import elsewhere"):
        opmix.load(tmp_path / "model")
