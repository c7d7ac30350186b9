import json
import re

import numpy as np
import torch

from data_tools.format.manifest import Manifest
from framework.evaluation.evaluator import Evaluator
from framework.evaluation.reporting.report import write_report
from framework.evaluation.results import Case
from framework.evaluation.settings import EvaluationSettings
from framework.models.mixture.model import Mixture
from framework.models.settings import FamilySpec
from framework.placement.device_mesh import DeviceMesh
from framework.saving.run_folder import RunFolder
from opmix import Axis, Grid, Trajectory, open_dataset, write_dataset
from tests.support.models import model_settings, save

NAME = "_<script>alert(1)</script> $\\é/$"


def test_the_report_shows_divergence_and_keeps_names_as_text(tmp_path):
    splits = {
        split: [Trajectory(np.random.default_rng(n).random((4, 1, 8)))] for n, split in enumerate(("train", "id"))
    }
    write_dataset(tmp_path / "d", splits, family=NAME, domain=Grid((Axis("x", 8),)), fields=["<b>u"])
    model = Mixture(model_settings(), [FamilySpec.of(Manifest.read(tmp_path / "d"))])
    run = RunFolder(tmp_path)
    with torch.no_grad():
        model.experts["0"].heads[model.view(NAME).key].output.bias.fill_(3e38)
    save(model, run.model)
    run.log.write_text(json.dumps({"step": 1, "family_loss": {NAME: 1.0}, "family_val_vrmse": {NAME: None}}))
    case = Case("last", NAME, "id")
    Evaluator(run.model, EvaluationSettings(), DeviceMesh()).evaluate(open_dataset(tmp_path / "d", "id")).write(
        run, case
    )

    assert "∞" in write_report(run, [case], "title")
    scores = json.loads(run.metrics.read_text())["families"][NAME]["id"]
    page = run.report.read_text()
    assert (scores["diverged"], scores["vrmse"]) == (1, None)
    assert "Diverged: trajectories 0" in page and "1 of 1" in page
    assert "&lt;script&gt;" in page and "<script>" not in page and "<b>u" not in page
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
