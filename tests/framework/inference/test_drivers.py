"""Static fields and forcing in an xarray go with the history by their samples, points and times."""

import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose

import opmix
from opmix import OpmixError
from tests.support.importing import noise
from tests.support.models import family_specs, model_settings, randomised

pytestmark = pytest.mark.filterwarnings("ignore::opmix.UnfamiliarInputWarning")
DIMS = ("sample", "time", "x", "y")
RATE = {"rate": 0.2}
BACKWARDS = slice(None, None, -1)


class Integrator(opmix.Forecaster):
    takes_any_step = True

    def next_frame(self, problem, frames, step, context):
        gap = problem.view.window - 1 + step
        return frames[-1] + problem.forcing[gap + 1] * problem.intervals[min(gap, len(problem.intervals) - 1), :, None]


@pytest.fixture
def box(toys):
    """A model; a Dataset of five frames that has all its channels; and the forecast of arrays from the first three."""
    model = randomised(toys, families=["box"]).requires_grad_(False)
    x, y = (axis.points() for axis in model.view().domain.axes)
    a, b, f, s = noise(4, 2, 5, 7, 5)
    variables = {"a": (DIMS, a + 3), "b": (DIMS, b + 3), "f": (DIMS, f), "s": (("sample", "x", "y"), s[:, 0])}
    data = xarray.Dataset(variables, {"sample": [7, 9], "time": np.arange(5.0), "x": x, "y": y})
    history = 3 + np.stack([a, b], 2)[:, :3]
    return model, data, model.rollout(history, 2, params=RATE, static=s[:, :1], forcing=f[:, :, None])


def history_of(data):
    return data[["a", "b"]].sel(time=slice(None, 2))


def in_halves(data):
    return data.reindex(time=np.arange(-0.5, 4.1, 0.5), fill_value=9.0)


def timed(data, units, scale):
    return data.assign_coords(time=("time", scale * data.time.values, {"units": units}))


STORINGS = {
    "one Dataset for both": lambda data: (history_of(data), data[["s", "f"]], data[["s", "f"]]),
    "samples in another order": lambda data: (history_of(data), data.s[BACKWARDS], data.f[BACKWARDS]),
    "the newest frame first": lambda data: (history_of(data), data.s, data.f.isel(time=BACKWARDS)),
    "other units of time": lambda data: (timed(history_of(data), "h", 1), data.s, timed(data.f, "minutes", 60)),
    "a finer history": lambda data: (history_of(in_halves(data)), data.s, data.f),
    "finer forcing": lambda data: (history_of(data), data.s, in_halves(data.f)),
    "both finer, and no times": lambda data: (history_of(in_halves(data)), data.s, in_halves(data.f).drop_vars("time")),
}


@pytest.mark.parametrize("storing", STORINGS)
def test_the_storing_of_the_inputs_does_not_matter(box, storing):
    model, data, expected = box
    history, static, forcing = STORINGS[storing](data)
    assert_allclose(model.rollout(history, 2, params=RATE, static=static, forcing=forcing), expected, atol=1e-5)


def test_inputs_with_no_coordinates_lie_where_the_history_does(box):
    model, data, expected = box
    data = data.isel(y=BACKWARDS)
    found = model.rollout(history_of(data), 2, params=RATE, static=data.s.drop_vars(["x", "y"]), forcing=data.f)
    assert_allclose(found, expected.flip(-1), atol=1e-5)


def test_forcing_is_uniform_along_the_axes_that_it_lacks(box):
    model, data, _ = box
    uniform = data.f.isel(x=0, y=0, sample=0, drop=True)
    found, expected = (
        model.rollout(history_of(data), 2, params=RATE, static=data.s, forcing=forcing)
        for forcing in (uniform, uniform.broadcast_like(data.f).values[:, :, None])
    )
    assert found.equal(expected)


def test_a_stated_domain_overrules_the_coordinates_of_the_inputs_too(box):
    model, data, expected = box
    data = data.assign_coords(x=np.arange(7))
    found = model.forecast(history_of(data), 2, params=RATE, static=data.s, forcing=data.f, domain=model.view().domain)
    assert_allclose(found.frames, expected, atol=1e-5)
    assert "domain" not in [notice.kind for notice in found.notices]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda forcing: forcing[:, :4], "has 4 frame"),
        (lambda forcing: forcing.assign_coords(time=forcing.time + 0.5), "no frame at the time 1"),
        (lambda forcing: forcing.assign_coords(time=[0, 1, 2, 3, 5]), "goes on in steps of 2"),
        (lambda forcing: forcing.assign_coords(sample=[7, 8]), "other labels on sample"),
    ],
)
def test_forcing_that_does_not_go_with_the_history_is_refused(box, change, message):
    model, data, _ = box
    with pytest.raises(OpmixError, match=message):
        model.rollout(history_of(data), 2, params=RATE, static=data.s, forcing=change(data.f))


def test_forcing_that_ends_with_the_history_is_warned_of(box):
    model, data, _ = box
    found = model.forecast(data.isel(time=slice(3)), 2, params=RATE)
    (notice,) = (notice for notice in found.notices if notice.kind == "missing_input")
    assert notice.is_warning and "ends with the history" in notice.text


def test_a_model_in_continuous_time_follows_the_times_of_its_forcing(toys, box):
    model, data = Integrator(model_settings(), family_specs(toys, ["box"])), box[1]
    data = data.assign_coords(time=[0, 0.3, 2, 2.2, 3])
    found = model.rollout(history_of(data), 2, params=RATE, static=data.s, forcing=data.f)
    statistics = model.view().spec.statistics
    rates = (data.f.values - statistics["forcing"].mean) / statistics["forcing"].std * statistics["fields"].std[0]
    assert_allclose(found[:, 1, 0], data.a[:, 2] + 0.2 * rates[:, 3] + 0.8 * rates[:, 4], atol=1e-5)
