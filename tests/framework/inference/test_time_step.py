"""Data of another time step give what the same data give when thinned to the model's step, or are refused."""

from dataclasses import replace

import numpy as np
import pytest
import xarray

from data_tools.trajectory import Description
from framework.evaluation.evaluator import Evaluator
from framework.evaluation.settings import EvaluationSettings
from framework.inference.time_step import TimeStep
from framework.placement.device_mesh import DeviceMesh
from launchers.cli import main
from opmix import Grid, OpmixError, open_dataset, write_dataset
from tests.support.data import DOMAINS, write_toy

ABOUT = {"domain": DOMAINS["box"], "fields": ["a", "b"], "static": ["s"], "forcing": ["f"], "given_frames": 3}


@pytest.fixture
def stored(tmp_path):
    """Write the same trajectories, of the pretrained model's box, with some of their frames and any time step."""
    source = open_dataset(write_toy(tmp_path / "source", "box", frames=20), "id")

    def write(name, step, frames=slice(None), times=None, **params):
        some = [
            replace(
                one, fields=one.fields[frames], forcing=one.forcing[frames], times=times, params=one.params | params
            )
            for one in source
        ]
        write_dataset(tmp_path / name, {"id": some}, family="box", dt=step, parameters=["rate", *params], **ABOUT)
        return tmp_path / name

    return write


def evaluated(toys, folder, **settings):
    return Evaluator(toys / "pretrained", EvaluationSettings(**settings), DeviceMesh()).evaluate(open_dataset(folder))


@pytest.mark.parametrize("settings", [{}, {"every": 1, "max_steps": 2}])
def test_finer_data_are_scored_on_every_third_frame(toys, stored, settings):
    fine = evaluated(toys, stored("fine", 1 / 3), **settings)
    thinned = evaluated(toys, stored("thinned", 1.0, slice(None, None, 3)), **settings)
    assert fine.scores == thinned.scores and fine.details["dt"] == pytest.approx(1)
    assert [(notice.kind, notice.severity) for notice in fine.notices if notice not in thinned.notices] == [
        ("time_step", "note")
    ]


def test_a_forecast_from_finer_data_reads_every_third_frame_up_to_the_last_given(toys, stored, tmp_path):
    forecasts = []
    for folder, start in ((stored("fine", 1 / 3), 8), (stored("thinned", 1.0, slice(1, None, 3)), 3)):
        out = tmp_path / f"{start}.nc"
        assert (
            main(["predict", str(toys / "pretrained"), str(folder), f"--start={start}", "--steps=4", f"--out={out}"])
            == 0
        )
        forecasts.append(xarray.load_dataset(out))
    np.testing.assert_array_equal(forecasts[0].a.values, forecasts[1].a.values)
    np.testing.assert_allclose(forecasts[0].time.values.ravel()[:4], 7 / 3 + np.arange(1, 5))


@pytest.mark.parametrize("dt", [2.0, 0.4, 1.01])
def test_a_step_that_does_not_divide_the_models_is_refused_before_any_work(toys, stored, tmp_path, capsys, dt):
    model, data, out = toys / "pretrained", stored("d", dt), tmp_path / "out.nc"
    for command in (
        ["launch", "recipe=evaluate", "cluster=local", f"checkpoint={model}", f"dataset={data}", f"run_dir={out}"],
        ["predict", str(model), str(data), "--start=3", "--steps=1", f"--out={out}"],
    ):
        assert main(command) == 1 and not out.exists()
        assert f"time step is {dt:g}, but the model steps by 1" in capsys.readouterr().err


def test_a_trajectory_with_a_step_of_its_own_is_refused(toys, stored):
    with pytest.raises(OpmixError, match=r"time step is 1\.1, but the model steps by 1"):
        evaluated(toys, stored("d", 1.0, times=1.1 * np.arange(20), dt=1.1))


def test_uneven_frames_are_warned_of(toys, stored):
    notices = evaluated(toys, stored("d", 1.0, times=np.arange(20) + 0.4 * (np.arange(20) % 2))).notices
    assert ("time_step", "warning") in [(notice.kind, notice.severity) for notice in notices]


@pytest.mark.parametrize(
    ("trained", "given", "stride"),
    [((6, "hours"), (3600, "seconds"), 6), ((91, "days"), (31, "days"), 3), ((30.44, "days"), (28, "days"), 1)],
)
def test_strides_go_by_units_and_by_the_calendar(toys, trained, given, stride):
    description = open_dataset(toys / "line").description
    model, data = (replace(description, dt=dt, time_units=f"{unit} since 2000-01-01") for dt, unit in (trained, given))
    assert TimeStep(model, data, takes_any_step=False).stride == stride
    assert TimeStep(model, data, takes_any_step=True).stride == 1


@pytest.mark.parametrize(("is_stated", "interval"), [(True, 4), (False, 1)])
def test_a_single_frame_has_a_step_only_if_that_is_stated(is_stated, interval):
    model, data = Description("a", Grid([]), ["u"], 0.25, 1), Description("a", Grid([]), ["u"], 1.0, 0)
    assert TimeStep(model, data, takes_any_step=True, is_stated=is_stated).usual_interval == interval
