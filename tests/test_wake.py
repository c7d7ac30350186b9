"""The tutorial of the wake, with its own commands, at a small size."""

import runpy
import sys

import pandas as pd
import pytest
import xarray as xr

from launchers.cli import main
from tests.support.data import ROOT
from tests.support.docs import WAKE, blocks_of, commands_of
from tests.support.launching import OPMIX, finish, start

SMALL = {  # by a command's second word
    "examples/wake.py": ["--cases=3", "--designs=1", "--spin-up=0", "--frames=13"],
    "import": ["--stride=4"],
    "launch": ["size=smoke", "cluster=local", "train.minutes=0.1", "train.steps=5"],
    "predict": ["--stride=4", "--steps=8"],
}


def test_the_tutorial_goes_from_the_solver_to_a_table(toys, tmp_path, monkeypatch, capsys):
    pytest.importorskip("lettuce", reason="scripts/install adds the solver")
    monkeypatch.chdir(tmp_path)
    for program, first, *others in commands_of(WAKE.read_text()):
        arguments = [first, *others, *SMALL.get(first, [])]
        if program == "python":
            monkeypatch.setattr(sys, "argv", arguments)
            runpy.run_path(ROOT / first, run_name="__main__")
        elif first == "launch":  # a toy stands in for opmix-base, which takes seconds for each rollout
            finish(start([*OPMIX, *arguments, f"checkpoint={toys / 'pretrained'}"], tmp_path))
        else:
            assert main(arguments) == 0
    assert blocks_of(WAKE.read_text(), "text")[0].startswith((tmp_path / "wake/designs.csv").read_text())
    (row,) = pd.read_csv("table.csv").itertuples()
    truth = xr.load_dataset("wake/new/design_0.nc")
    assert row.drag_mean == pytest.approx(float(truth.drag[-4:].mean()), rel=0.3)
    assert row.behind_u_mean == pytest.approx(float(truth.u[-1].interp(x=8, y=4)), rel=0.3)
    assert (row.frames, row.settled) == (8, "no") and "over persistence" in capsys.readouterr().out
