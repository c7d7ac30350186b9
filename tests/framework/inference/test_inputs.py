"""`rollout` takes arrays as people have them."""

import numpy as np
import pytest
import torch
import xarray

from opmix import OpmixError, open_dataset
from tests.support.models import randomised, rollout_arguments


@pytest.fixture
def usual(toys):
    model = randomised(toys, families=["torus"])
    arguments = rollout_arguments(toys, "torus", steps=2)
    return model, arguments["history"], arguments["params"], model.rollout(**arguments)


FORMS = {
    "flipped": lambda values: np.flip(np.flip(values).copy()),
    "big-endian": lambda values: values.astype(">f8"),
    "lists": lambda values: values.tolist(),
    "nothing masked": np.ma.masked_invalid,
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_an_array_does_not_matter(usual, form):
    model, history, params, expected = usual
    history, params = (FORMS[form](values.numpy()) for values in (history, params))
    assert model.rollout(history, 2, params=params).equal(expected)


def test_parameters_may_be_lists(usual):
    model, history, params, expected = usual
    for given in (params[:, 0].tolist(), {"rate": params[:, 0].tolist()}, {"rate": list(params[:, 0])}):
        assert model.rollout(history, 2, params=given).equal(expected)
    with pytest.raises(OpmixError, match="rate is nan in sample 1"):
        model.rollout(history, 2, params={"rate": [0.1, np.nan, 0.1, 0.1, 0.1]})


def test_a_mask_marks_missing_values(usual):
    model, history, params, _ = usual
    history[..., 2, 3] = 1e20
    masked = np.ma.masked_greater(history.numpy(), 1e10)
    found = model.rollout(masked, 2, params=params)
    torch.testing.assert_close(found, model.rollout(masked.filled(np.nan), 2, params=params), equal_nan=True)
    assert found.isnan().equal(history[:, :2] > 1e10)


def test_an_xarray_goes_by_its_names(usual):
    model, history, params, expected = usual
    labelled = xarray.DataArray(history, dims=["sample", "time", "field", "x", "y"], coords={"field": ["a", "b"]})
    shuffled = labelled.isel(field=[1, 0]).transpose("y", "field", "time", "x", "sample")
    for given in (shuffled, shuffled.to_dataset("field")):
        assert model.rollout(given, 2, params=params).equal(expected)
    with pytest.raises(OpmixError, match="lacks a,"):
        model.rollout(labelled.assign_coords(field=["c", "b"]), 2, params=params)


@pytest.mark.parametrize("dims", [None, ["batch", "t", "c", "x", "y"], ["n", "time", "channel", "i", "j"]])
def test_an_xarray_with_no_coordinates_is_taken_as_its_array(usual, dims):
    model, history, params, expected = usual
    assert model.rollout(xarray.DataArray(history, dims=dims), 2, params=params).equal(expected)


def test_vmap_and_jacrev_agree_with_plain_calls(usual):
    model, history, params, expected = usual

    def forecast(frames, rate):
        return model.rollout(frames[None], 2, params={"rate": rate})[0]

    torch.testing.assert_close(torch.vmap(forecast)(history, params), expected)
    jacobian = torch.func.jacrev(forecast, argnums=1)(history[1], params[1])[..., 0]
    difference = (forecast(history[1], params[1] + 0.01) - forecast(history[1], params[1] - 0.01)) / 0.02
    assert (jacobian - difference).norm() < 0.01 * difference.norm()


def test_a_time_step_is_refused_for_a_steady_family(toys):
    static = open_dataset(toys / "steady", "id")[0].static[None]
    with pytest.raises(OpmixError, match="dt= is for a model in continuous time"):
        randomised(toys, families=["steady"]).rollout(None, 1, static=static, dt=0.5)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"steps": 2.0}, "must be an int"),
        ({"domain": (9, 6)}, "not a tuple"),
        ({"members": 2, "seed": -1}, "seed=-1 is negative"),
        ({"history": np.full((5, 3, 2, 9, 6), np.inf)}, "infinite values"),
    ],
)
def test_a_mistaken_argument_is_named(usual, mistake, message):
    model, history, params, _ = usual
    with pytest.raises(OpmixError, match=message):
        model.rollout(**{"history": history, "steps": 2, "params": params} | mistake)
