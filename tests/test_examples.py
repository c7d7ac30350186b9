"""The programs in examples/ run as they are, and show what they say."""

import re
import sys

import nbclient
import nbformat
import numpy as np
import pytest

from tests.support.data import ROOT
from tests.support.launching import finish, start

EXAMPLES = ROOT / "examples"


def printed(name, folder, pattern):
    assert len((EXAMPLES / name).read_text().splitlines()) < 60
    return np.array(re.findall(pattern, finish(start([sys.executable, EXAMPLES / name], folder))), float)


@pytest.mark.slow
def test_an_own_loop_improves_a_model(tmp_path):
    before, after = printed("own_loop.py", tmp_path, r"VRMSE (?:before|after): (\S+)")
    assert after < 0.9 * before


@pytest.mark.slow
def test_a_physics_loss_lowers_the_residual_and_the_error(tmp_path):
    without, with_loss = printed("physics_loss.py", tmp_path, r"weight \d: VRMSE (\S+), residual (\S+)")
    assert (with_loss < 0.9 * without).all()


def test_a_model_of_neuraloperator_keeps_its_outputs(tmp_path):
    (difference,) = printed("bring_fno.py", tmp_path, r"difference: (\S+)")
    assert difference < 1e-5


@pytest.mark.slow
def test_the_viscosity_is_recovered(tmp_path):
    true, found = printed("recover_viscosity.py", tmp_path, r"true (\S+)  recovered (\S+)").T
    assert len(true) == 8 and found == pytest.approx(true, rel=0.05)


@pytest.mark.slow
def test_the_notebooks_model_beats_the_climatology(tmp_path):
    notebook = nbformat.read(EXAMPLES / "weather_ensemble.ipynb", as_version=4)
    assert sum(len(cell.source.splitlines()) for cell in notebook.cells) < 60
    nbclient.execute(notebook, cwd=tmp_path)
    text = "".join(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", ()))
    first = {name: float(value) for name, value in re.findall(r"^(\w*)rmse_by_lead \[(\S+)", text, re.M)}
    assert first[""] < 0.8 * min(first["climatology_"], first["persistence_"])
    assert "[32, 1, 6, 1, 12, 24]" in text
