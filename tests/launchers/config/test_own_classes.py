"""A user's own family and backbone, named by _target_ as the docs show."""

import json
import sys

import pytest
import torch

import opmix
from launchers.cli import main
from opmix import OpmixError
from tests.support.launching import MAIN_JOB, finish, start

MODULE = """
import torch
from opmix import Axis
from opmix import Grid
from data_tools.solvers.family import Family, Range, Solution
from data_tools.trajectory import Description
from framework.layers.backbone import Backbone


class Decay(Family):
    ranges = {"rate": Range([(0.1, 0.2)], [(0.2, 0.3)])}

    def description(self):
        return Description("decay", Grid([Axis("x", self.resolution)]), ["u"], 1.0, 2, ["rate"])

    def draw(self, params, random):
        return random.standard_normal((1, self.resolution))

    def solve(self, drawn, params):
        return Solution(drawn[:, None] * torch.exp(-params["rate"][:, None] * torch.arange(6))[..., None, None])


class Pointwise(Backbone):
    def __init__(self, width, kinds, depth: int):
        super().__init__()
        self.layers = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(depth)))

    def forward(self, v, basis, decay=None):
        return self.layers(v)
"""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("self.register_buffer('b', torch.ones(1))", "has buffers"),
        ("self.w = torch.nn.Parameter(torch.ones(1))", "reset_parameters"),
    ],
)
def test_a_backbone_that_cannot_be_built_in_shares_is_refused(line, message, tmp_path, monkeypatch, capsys):
    name = "odd_" + message[:3]
    (tmp_path / f"{name}.py").write_text(MODULE.replace("super().__init__()", f"super().__init__(); {line}"))
    monkeypatch.chdir(tmp_path)
    backbone = [f"model.backbone._target_={name}.Pointwise", "+model.backbone.depth=1"]
    monkeypatch.syspath_prepend(tmp_path)
    assert main(["launch", "recipe=imooe_multi_pde", "cluster=local", *backbone]) == 1
    assert message in capsys.readouterr().err


def test_they_are_generated_trained_and_loaded_on_trust(tmp_path, monkeypatch):
    (tmp_path / "my_module.py").write_text(MODULE)
    family = ["+data.families.decay.solver._target_=my_module.Decay", "data.only=[decay]"]
    backbone = ["model.backbone._target_=my_module.Pointwise", "+model.backbone.depth=3"]
    finish(
        start(
            [*MAIN_JOB, "size=smoke", "cluster=local", "run_dir=run", "train.steps=150", *family, *backbone], tmp_path
        )
    )
    scores = json.loads((tmp_path / "run/metrics.json").read_text())["families"]["decay"]["id"]
    assert scores["vrmse"] < 0.3 * scores["persistence_vrmse"]

    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(OpmixError, match="trust=True"):
        opmix.load(tmp_path / "run")
    assert "my_module" not in sys.modules
    model = opmix.load(tmp_path / "run", trust=True)
    assert model.rollout(torch.ones(1, 2, 1, 64), 3, params="typical").shape == (1, 3, 1, 64)
