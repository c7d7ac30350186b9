"""Data that differ from a model's in the order of their axes or in their units give the same forecast."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from framework.evaluation.evaluation_set import EvaluationSet
from framework.evaluation.rollouts import score_rollouts
from framework.evaluation.settings import EvaluationSettings
from framework.inference.forecaster import as_forecaster
from framework.placement.process_group import ProcessGroup
from framework.saving.models import open_model
from launchers.cli import main
from opmix import open_dataset
from tests.support.importing import WHOLE
from tests.support.labelled import opened, plane, saved
from tests.support.models import randomised, save

pytestmark = pytest.mark.filterwarnings("ignore::opmix.UnfamiliarInputWarning")


@pytest.fixture
def usual(imported, tmp_path):
    """The data that the model was made for: in kelvins, metres and steps of 0.05 hours."""
    dataset = plane(samples=2, step=0.05, t="K")
    dataset["t"] += 280
    dataset.x.attrs["units"] = "m"
    imported(saved(dataset, tmp_path / "usual.nc"), *WHOLE, "--periodic", "x")
    save(randomised(tmp_path, families=["out"]), tmp_path / "model")
    return dataset


@pytest.fixture
def predict(tmp_path, capsys):
    def run(dataset, *options):
        arguments = [tmp_path / "model", saved(dataset, tmp_path / "in.nc"), "--out", tmp_path / "p.nc", *options]
        capsys.readouterr()
        code = main(["predict", *map(str, arguments), "--steps", "2", "--periodic", "x"])
        return None if code else opened(tmp_path / "p.nc"), capsys.readouterr().err

    return run


def scores(model, dataset):
    split = EvaluationSet(dataset, model.view(), EvaluationSettings())
    return score_rollouts(model, split, split.starts, ProcessGroup())


def in_other_terms(dataset):
    other = dataset.transpose("sample", "time", "y", "x").assign_coords(
        x=("x", dataset.x.values * 100, {"units": "cm"})
    )
    other["t"] = (other.t - 273.15).assign_attrs(units="degC")
    return other.assign_coords(time=("time", 180.0 * np.arange(6), {"units": "seconds since 2020-01-01"}))


def test_a_model_keeps_its_units(usual, tmp_path):
    description = open_model(tmp_path / "model", False, "").families[0].description
    assert (description.units, description.time_units) == ({"t": "K", "x": "m"}, "hours since 2020-01-01")


def test_a_forecast_is_the_same_and_in_the_files_own_terms(usual, predict):
    expected, warned = predict(usual)
    found, warnings = predict(in_other_terms(usual))
    assert warnings == warned == ""
    assert (found.t.dims, found.t.units, found.x.units) == (("sample", "time", "y", "x"), "degC", "cm")
    assert_allclose(found.t.transpose(*expected.t.dims) + 273.15, expected.t, atol=2e-4)
    assert_array_equal(found.time, np.array(["2020-01-01T00:18", "2020-01-01T00:21"], "M8[ns]"))


def test_the_scores_are_the_same(usual, imported, tmp_path):
    model = as_forecaster(open_model(tmp_path / "model", False, "").build())
    expected = scores(model, open_dataset(tmp_path / "out"))
    found = scores(model, imported(saved(in_other_terms(usual), tmp_path / "b.nc"), *WHOLE, "--periodic", "x"))
    assert_allclose(found["vrmse"], expected["vrmse"], rtol=1e-4)


def test_the_same_number_in_another_unit_is_another_step(usual, predict):
    found, warnings = predict(usual.assign_coords(time=usual.time.assign_attrs(units="days since 2020-01-01")))
    assert found is None and "time step is 0.05 days, but the model steps by 0.05 hours" in warnings


def test_units_that_do_not_convert_are_refused(usual, predict):
    assert "t in Pa, and the model has t in K" in predict(usual.assign(t=usual.t.assign_attrs(units="Pa")))[1]
    in_turns = usual.assign_coords(time=usual.time.assign_attrs(units="eddy turnovers"))
    assert "with --dt" in predict(in_turns)[1]
    assert predict(in_turns, "--dt", 0.05)[0].sizes["time"] == 2


@pytest.mark.parametrize("still", [0.0, 5.3, np.arange(4.0)])
def test_a_field_that_never_changed_stays_so_and_is_left_out_of_the_score(imported, tmp_path, still):
    dataset = plane(samples=2, u="", rain="")
    dataset["rain"][...] = still
    data = imported(saved(dataset, tmp_path / "a.nc"), *WHOLE)
    model = randomised(tmp_path, families=["out"]).requires_grad_(False)
    assert_allclose(model.rollout(torch.from_numpy(data[0].fields[None]), 3)[0, :, 1], dataset.rain[0, :3], atol=1e-6)
    found = scores(model, data)
    assert_array_equal(found["vrmse"], found["vrmse_by_field"][:, 0])
