"""What cannot be matched exactly is refused or warned of by its true cause, and inputs are taken by name."""

import numpy as np
import pytest
import torch
import xarray
from numpy.testing import assert_allclose

import opmix
from data_tools.trajectory import Description
from framework.evaluation.evaluation_set import EvaluationSet
from framework.evaluation.settings import EvaluationSettings
from framework.inference.channels import ChannelMatch
from framework.inference.points import match_points
from launchers.cli import main
from opmix import Axis, Grid, Mesh, OpmixError, Sphere
from tests.support.importing import noise
from tests.support.labelled import opened, saved
from tests.support.models import randomised, rollout_arguments, save

pytestmark = pytest.mark.filterwarnings("ignore::opmix.UnfamiliarInputWarning")
CHEBYSHEV = tuple((1 - np.cos(np.pi * np.arange(24) / 23)) / 2)
WALLED = Axis("x", 24, boundary="open")


def warned(notices):
    return " ".join(notice.text for notice in notices if notice.is_warning)


@pytest.mark.parametrize(
    ("trained", "given", "cause"),
    [
        (WALLED, Axis("x", 48, boundary="open"), ""),
        (WALLED, Axis("x", 24, boundary="open", origin=3), "another region"),
        (WALLED, Axis("x", 48, 2, "open"), "has length 2"),
        (WALLED, Axis("x", 24), "is periodic"),
        (Axis("x", 24, boundary="open", nodes=CHEBYSHEV), WALLED, "spaced evenly"),
        (WALLED, Axis("x", 24, boundary="open", nodes=CHEBYSHEV), "spaced unevenly"),
        (Axis("lon", 24, 20, "open", 340), Axis("longitude", 24, 20, "open", -20), ""),
        (Axis("x", 24), Axis("x", 24, origin=7.25), ""),
    ],
)
def test_an_axis_that_differs_is_warned_of_by_its_cause(trained, given, cause):
    found = warned(match_points(Grid([trained]), Grid([given])).notices)
    assert cause in found and bool(found) == bool(cause)


def test_longitudes_between_those_of_training_are_warned_of():
    assert "15° east" in warned(match_points(Sphere(6, 12), Sphere(6, 12, first_longitude=-165)).notices)


def test_a_point_that_repeats_the_first_is_left_out_and_put_back():
    domain, order, notices = match_points(Grid([Axis("x", 4)]), Grid([Axis("x", 5, 1.25, origin=-0.5)]))
    positions = np.array([0.5, 0.75, 0, 0.25, 0.5])
    assert order.to_model(positions).tolist() == domain.axes[0].points().tolist() and not warned(notices)
    assert order.to_data(order.to_model(positions)).tolist() == positions.tolist()


def test_a_mesh_goes_by_the_positions_of_its_points(toys):
    model = randomised(toys, families=["mesh"]).requires_grad_(False)
    dataset = opmix.open_dataset(toys / "mesh", "id")
    mesh, history = dataset.description.domain, dataset[0].fields[None]
    order = np.random.default_rng(0).permutation(*mesh.shape)
    shuffled = Mesh(mesh.positions[order], np.argsort(order)[mesh.cells])
    expected = model.rollout(history, 2, params="typical")[..., order]
    assert model.rollout(history[..., order], 2, params="typical", domain=shuffled).equal(expected)


def channels(wanted, present):
    return ChannelMatch(*(Description("a", Grid([]), names.split(), 1.0, 1) for names in (wanted, present)))


@pytest.mark.parametrize(
    ("wanted", "present", "places", "is_warned"),
    [
        ("u v", "V U", [1, 0], False),
        ("t_500 t_850", "t_85000 t_70000 t_50000", [2, 0], False),
        ("u v", "w_0 w_1", [0, 1], False),
        ("u v", "north east", [0, 1], True),
    ],
)
def test_fields_go_by_name_and_only_a_guess_is_warned_of(wanted, present, places, is_warned):
    match = channels(wanted, present)
    assert [source.place for source in match.sources["fields"]] == places and bool(warned(match.notices)) == is_warned


def test_other_levels_are_refused():
    with pytest.raises(OpmixError, match="lacks t_500, t_850"):
        channels("t_500 t_850", "t_700 t_925")


@pytest.fixture
def box(toys, tmp_path):
    """A model with a parameter, a static field and forcing; a file that has all three; and the forecast of arrays."""
    save(model := randomised(toys, families=["box"]).requires_grad_(False), tmp_path / "model")
    arguments = rollout_arguments(toys, "box", steps=2)
    x, y = (axis.points() for axis in model.view().domain.axes)
    frames = torch.cat([arguments["history"], arguments["history"][:, :2]], 1)
    timed = {"a": frames[:, :, 0], "b": frames[:, :, 1], "f": arguments["forcing"][:, :, 0]}
    variables = {name: (("sample", "time", "x", "y"), values) for name, values in timed.items()}
    variables |= {"s": (("sample", "x", "y"), arguments["static"][:, 0]), "rate": ("sample", arguments["params"][:, 0])}
    data = xarray.Dataset(variables, {"time": np.arange(5.0), "x": x, "y": y}).isel(y=slice(None, None, -1))
    return model, data, model.rollout(**arguments).flip(-1)


def predicted(data, folder, *options):
    data.to_netcdf(folder / "in.nc")
    words = [folder / "model", folder / "in.nc", "--start=3", "--steps=2", "--out", folder / "out.nc", *options]
    return None if main(["predict", *map(str, words)]) else xarray.load_dataset(folder / "out.nc")


def test_inputs_and_parameters_are_taken_by_name(box, tmp_path):
    model, data, expected = box
    assert_allclose(predicted(data, tmp_path).b, expected[:, :, 1], atol=1e-5)
    early = xarray.concat([data.f.assign_coords(time=data.time - 5) + 9, data.f], "time").sortby("y")
    found = model.forecast(data.isel(time=slice(3)), 2, forcing=early)
    assert_allclose(found.frames, expected, atol=1e-5)
    assert not warned(found.notices)


def test_forcing_with_no_times_holds_for_all_frames(box, tmp_path):
    model, data, _ = box
    constant = data.assign(f=data.f.isel(time=0, drop=True)).isel(time=slice(3))
    expected = model.rollout(constant, 2, forcing=constant.f.broadcast_like(data.f))
    assert model.rollout(constant, 2).equal(expected)
    assert_allclose(predicted(constant, tmp_path).a, expected[:, :, 0], atol=1e-5)


def test_a_missing_parameter_is_refused_unless_typical_values_are_asked_for(box, tmp_path, capsys):
    model, data, _ = box
    data = data.drop_vars("rate")
    assert predicted(data, tmp_path) is None and "needs the parameter(s) rate" in capsys.readouterr().err
    with pytest.raises(OpmixError, match='params="typical"'):
        model.rollout(data.isel(time=slice(3)), 2, forcing=data.f)
    opmix.import_dataset(data, tmp_path / "data", split="id=1", inputs="s,f", given_frames=3)
    dataset = opmix.open_dataset(tmp_path / "data")
    with pytest.raises(OpmixError, match=r"evaluate\.params=typical"):
        EvaluationSet(dataset, model.view(), EvaluationSettings())
    split = EvaluationSet(dataset, model.view(), EvaluationSettings(params="typical"))
    typical = float(model.view().typical_params)
    assert split.batch(split.starts, 0, 1).params == pytest.approx(typical)
    expected = model.rollout(data.isel(time=slice(3)), 2, forcing=data.f, params={"rate": typical})
    assert_allclose(model.rollout(data.isel(time=slice(3)), 2, forcing=data.f, params="typical"), expected, atol=1e-6)
    assert_allclose(predicted(data, tmp_path, "--params", "typical").a, expected[:, :, 0], atol=1e-5)


def test_an_xarray_is_taken_at_the_models_time_step_or_refused(toys):
    model = randomised(toys, families=["line"]).requires_grad_(False)
    values = 3 + noise(1, 6, 2, *model.view().domain.shape)
    history = xarray.DataArray(values, dims=["sample", "time", "field", "x"])
    found = model.rollout(history.assign_coords(time=np.arange(6) / 2), 2, params="typical")
    assert_allclose(found, model.rollout(values[:, 1::2], 2, params="typical"), atol=1e-6)
    with pytest.raises(OpmixError, match="time step is 2, but the model steps by 1"):
        model.rollout(history.assign_coords(time=2 * np.arange(6)), 2, params="typical")


@pytest.mark.parametrize("family", ["box", "torus"])
@pytest.mark.parametrize("has_coordinates", [True, False])
def test_the_ends_of_a_symmetric_field_are_not_taken_for_a_repeated_point(toys, tmp_path, family, has_coordinates):
    save(model := randomised(toys, families=[family]).requires_grad_(False), tmp_path / "model")
    x, y = (axis.points() for axis in model.view().domain.axes)
    bump = 3 + np.cos(2 * np.pi * (np.arange(len(x)) + 0.5) / len(x))[:, None] * (1 + y) * noise(1, 3, 2, 1, 1)
    fields = {name: (("sample", "time", "x", "y"), bump[:, :, place]) for place, name in enumerate("ab")}
    data = xarray.Dataset(fields | {"rate": 0.2}, {"x": x, "y": y} if has_coordinates else {})
    expected = model.rollout(bump, 2, params={"rate": 0.2})
    assert_allclose(model.rollout(data, 2), expected, atol=1e-5)
    assert_allclose(predicted(data, tmp_path).a, expected[:, :, 0], atol=1e-5)


def test_a_coordinate_of_text_names_the_fields_of_a_datasets_variable(toys):
    model, values = randomised(toys, families=["line"]).requires_grad_(False), 3 + noise(2, 3, 2, 4)
    data = xarray.Dataset({"state": (("sample", "time", "field", "x"), values[:, :, ::-1])}, {"field": ["b", "a"]})
    assert model.rollout(data, 2, params="typical").equal(model.rollout(values, 2, params="typical"))


def test_a_steady_family_never_takes_its_outputs_for_its_inputs(toys):
    with pytest.raises(OpmixError, match=r"needs static=\['a'\]"):
        randomised(toys, families=["steady"]).rollout(xarray.Dataset({"u": (("x", "y"), noise(6, 5))}), 1)


def test_a_step_that_is_a_parameter_is_converted_and_never_guessed(tmp_path):
    values = noise(2, 3, 8)

    def with_steps(units, scale):
        times = ("sample", "frame"), scale * np.outer([0.1, 0.4], np.arange(3)), {"units": units}
        return xarray.Dataset({"u": (("sample", "frame", "x"), values)}, {"time": times, "x": np.arange(8)})

    opmix.import_dataset(with_steps("s", 1), tmp_path / "steps", split="train=1", given_frames=2, periodic="x")
    model = randomised(tmp_path, families=["steps"]).requires_grad_(False)
    expected = model.rollout(values[:, :, None], 2, params={"dt": [0.1, 0.4]})
    assert_allclose(model.rollout(with_steps("ms", 1000), 2), expected, atol=1e-5)
    save(model, tmp_path / "model")
    assert_allclose(predicted(with_steps("ms", 1000), tmp_path)["dt"], [100, 400], rtol=1e-6)
    with pytest.raises(OpmixError, match=r"needs the parameter\(s\) dt"):
        model.rollout(with_steps("s", 1).drop_vars("time"), 2)


@pytest.mark.parametrize("labels", [["x", "y"], ["u10", "v10"]])
@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".h5"])
def test_components_go_by_their_labels(tmp_path, labels, suffix):
    wind = xarray.DataArray(noise(5, 2, 8), {"component": labels}, ["time", "component", "x"]).to_dataset(name="wind")
    opmix.import_dataset(wind, tmp_path / "data", split="train=1", given_frames=2)
    save(model := randomised(tmp_path, families=["data"]).requires_grad_(False), tmp_path / "model")
    expected = model.rollout(wind.wind.values[None], 2)[0]
    swapped = wind.isel(component=[1, 0])
    assert model.rollout(swapped, 2)[0].equal(expected)
    source, out = saved(swapped, tmp_path / f"in{suffix}"), tmp_path / f"out{suffix}"
    assert main(["predict", str(tmp_path / "model"), str(source), "--steps=2", f"--out={out}"]) == 0
    assert_allclose(opened(out).wind.sel(component=labels), expected, atol=1e-6)
