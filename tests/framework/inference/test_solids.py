"""However a solid is given, every way to a forecast gives the same one, with nothing inside the solid."""

import json

import numpy as np
import pytest
import torch
import xarray
from numpy.testing import assert_allclose, assert_array_equal

import opmix
from data_tools.format.manifest import Manifest
from framework.evaluation.evaluation_set import EvaluationSet
from framework.evaluation.rollouts import beside_truth
from framework.evaluation.settings import EvaluationSettings
from framework.inference.forecaster import as_forecaster
from framework.inference.matching import view_for
from framework.inference.solid_distances import distances_to
from framework.layers.initialisation import allocate, initialise
from framework.models.model import meta_model
from framework.models.settings import FamilySpec
from launchers.cli import main
from opmix import Axis, Grid, OpmixError, Trajectory
from tests.support.models import SHARED, model_settings, save
from tests.support.solids import CHANNEL, FORMS, SIDES, channel, frames_of, stored_as

GIVEN = 4
TRUTH = channel()
MASKS = TRUTH.sdf.values < 0
GAPS, JUNK = (frames_of(stored_as(form, TRUTH))[:, :GIVEN] for form in ("nan", "junk"))
KINDS = {
    "mixture": {},
    "fourier": {"basis": "fourier"},
    "continuous": {"forecaster": {"_target_": "continuous"}},
    "shared": SHARED | {"window": GIVEN, "modes": 8},
}
EACH_KIND = [kind if kind == "mixture" else pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS]
pytestmark = pytest.mark.filterwarnings("ignore::opmix.UnfamiliarInputWarning")


def model_of(dataset, kind="mixture"):
    settings = model_settings(**{"experts": 1, "layers": 1} | KINDS[kind])
    families = [FamilySpec.of(Manifest.read(dataset), "sum")]
    model = as_forecaster(meta_model(settings, families))
    allocate(model)
    initialise(model, 0)
    for weight in model.requires_grad_(False).parameters():
        weight += 0.1 * torch.randn(weight.shape)
    return model


def imported(data, path, **options):
    opmix.import_dataset(data, path, family="wake", split="train=1", boundary=SIDES, given_frames=GIVEN, **options)
    return path


@pytest.fixture(scope="module")
def wake(tmp_path_factory):
    return imported(stored_as("zeros", TRUTH), tmp_path_factory.mktemp("solids") / "wake")


@pytest.mark.parametrize("kind", EACH_KIND)
def test_every_form_gives_one_forecast(wake, tmp_path, kind):
    model = model_of(wake, kind)
    expected = model.rollout(GAPS, 2).numpy()
    assert_array_equal(np.isnan(expected), np.broadcast_to(MASKS[:, None, None], expected.shape))
    assert_allclose(model.rollout(JUNK, 2, solid=0.2 + 0.6 * MASKS), expected, atol=1e-5)
    assert_allclose(model.rollout(JUNK[:1], 2, solid=MASKS[0]), expected[:1], atol=1e-5)
    assert_allclose(
        model.rollout(JUNK, 2, static=[one.static for one in opmix.open_dataset(wake)]), expected, atol=1e-5
    )
    given = TRUTH.isel(time=slice(GIVEN))
    for form in FORMS if kind == "mixture" else ("nan", "fluid"):
        assert_allclose(model.rollout(stored_as(form, given), 2), expected, atol=1e-5)
    fluid = stored_as("fluid", given)
    assert_allclose(model.rollout(fluid[["u", "v"]], 2, solid=fluid.is_fluid.T), expected, atol=1e-5)

    save(model, tmp_path / "model")
    for form in ("nan", "junk"):
        stored_as(form, given).transpose(..., "y", "x").to_netcdf(tmp_path / "in.nc")
        paths = [str(tmp_path / "model"), str(tmp_path / "in.nc"), "--out", str(tmp_path / f"{form}.nc")]
        assert main(["predict", *paths, "--steps", "2"]) == 0
        written = xarray.load_dataset(tmp_path / f"{form}.nc")[["u", "v"]].transpose(..., "x", "y")
        assert_allclose(frames_of(written), expected, atol=1e-5)
    for path in (wake, imported(stored_as("nan", TRUTH), tmp_path / "older", solid="none")):
        dataset = opmix.open_dataset(path)
        split = EvaluationSet(dataset, view_for(model, dataset, None), EvaluationSettings())
        chunks = []
        beside_truth(model, split, split.starts, chunks.append)
        (chunk,) = chunks
        assert_allclose(chunk.prediction.where(~chunk.truth.isnan(), torch.nan), expected, atol=1e-5)


def test_the_model_reads_the_distance_in_its_own_units(wake):
    model = model_of(wake)
    data = stored_as("zeros", TRUTH.isel(time=slice(GIVEN)))
    expected = model.rollout(data, 1)
    assert_allclose(model.rollout(data.drop_vars(["x", "y"]), 1), expected, atol=1e-5)
    further = np.stack([2 * one.static for one in opmix.open_dataset(wake)])
    assert (model.rollout(GAPS, 1, static=further) - expected).nan_to_num().abs().max() > 1e-3


def test_other_inputs_keep_their_values_inside_the_solid(tmp_path):
    data = stored_as("junk", TRUTH).assign(heat=TRUTH.u**2, bed=TRUTH.v.isel(time=0, drop=True))
    model = model_of(imported(data, tmp_path / "heated", inputs="heat,bed"))
    drivers = {"static": data.bed.values[:, None], "forcing": data.heat.values[:, : GIVEN + 1, None]}
    save(model, tmp_path / "model")
    data.to_netcdf(tmp_path / "in.nc")
    paths = [str(tmp_path / "model"), str(tmp_path / "in.nc"), "--out", str(tmp_path / "out.nc")]
    assert main(["predict", *paths, "--steps", "1", "--start", str(GIVEN)]) == 0
    expected = model.rollout(JUNK, 1, solid=MASKS, **drivers)
    assert_allclose(frames_of(xarray.load_dataset(tmp_path / "out.nc")), expected, atol=1e-5)


def test_a_model_that_had_no_solid_keeps_its_forecasts(tmp_path):
    zeros = stored_as("zeros", TRUTH)
    model = model_of(imported(zeros, tmp_path / "older", solid="none"))
    assert_allclose(model.rollout(zeros, 1), model.rollout(frames_of(zeros), 1), atol=1e-6)
    assert_array_equal(model.rollout(JUNK, 1, solid=MASKS), model.rollout(GAPS, 1))


def test_a_solid_that_is_forgotten_and_sides_that_are_swapped_are_warned_of(tmp_path):
    model = model_of(imported(stored_as("zeros", channel((1.2, 2.0))), tmp_path / "wake"))
    swapped = Grid([CHANNEL.axes[0].with_boundary("outflow:inflow"), CHANNEL.axes[1].with_boundary("zero_flux")])
    texts = [notice.text for notice in model.forecast(np.nan_to_num(GAPS), 1, domain=swapped).notices]
    assert "x is outflow:inflow in the data, but the model takes it as inflow:outflow." in texts
    assert any("input has none" in text for text in texts) and not any(text.startswith("y is") for text in texts)
    for solid, said in ((MASKS[0].T, "samples and points"), (np.ones((16, 12)), "whole domain"), ("solid", "itself")):
        with pytest.raises(OpmixError, match=said):
            model.rollout(GAPS, 1, solid=solid)


def test_a_steady_model_needs_only_the_solid(tmp_path):
    runs = [Trajectory(fields[:1], solid=mask) for fields, mask in zip(JUNK, MASKS, strict=True)]
    opmix.write_dataset(tmp_path / "a", {"train": runs}, family="a", domain=CHANNEL, fields=["u", "v"], given_frames=0)
    model = model_of(tmp_path / "a")
    expected = model.rollout(None, 1, solid=MASKS).numpy()
    assert_array_equal(np.isnan(expected), np.isnan(GAPS[:, :1]))
    assert_allclose(model.rollout(None, 1, static=stored_as("zeros", TRUTH)[["solid"]]), expected, atol=1e-6)
    save(model, tmp_path / "model")
    stored_as("fluid", TRUTH)[["is_fluid"]].to_netcdf(tmp_path / "in.nc")
    assert main(["predict", str(tmp_path / "model"), str(tmp_path / "in.nc"), "--out", str(tmp_path / "out.nc")]) == 0
    assert_allclose(xarray.load_dataset(tmp_path / "out.nc").v.squeeze(), expected[:, 0, 1], atol=1e-6)
    with pytest.raises(OpmixError, match="needs solid="):
        model.rollout(None, 1)


def test_a_traced_distance_is_the_same():
    grid = Grid([Axis("x", 6, 3.0), Axis("y", 4, 2.0, "wall", nodes=(0, 0.1, 0.5, 1.7)), Axis("z", 5, 0.3, "open")])
    masks = torch.rand(3, *grid.shape) < torch.tensor([0, 0.03, 0.7]).view(3, 1, 1, 1)
    traced = torch.vmap(lambda mask: distances_to(mask[None], grid)[0])(masks)
    assert_allclose(traced, [opmix.solid_distance(mask, grid) for mask in masks.numpy()], rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["mixture", "continuous"])
def test_a_graph_takes_what_rollout_takes(wake, tmp_path, kind):
    import onnxruntime

    model = model_of(wake, kind)
    save(model, tmp_path / "model")
    graphs = ["--torch-export", *(["--onnx"] if kind == "mixture" else [])]
    assert main(["export", str(tmp_path / "model"), "--out", str(tmp_path / "out"), *graphs]) == 0
    assert list(json.loads((tmp_path / "out/graphs.json").read_text())["families"]["wake"]["inputs"]) == [
        "history",
        "solid",
    ]
    expected = model.rollout(GAPS, 1)[:, 0]
    program = torch.export.load(tmp_path / "out/wake.pt2").module()
    for history, solid in ((JUNK, MASKS), (np.nan_to_num(GAPS), 0.7 * MASKS), (GAPS, 0 * MASKS)):
        inputs = {"history": history[:, -model.view().window :], "solid": solid.astype(np.float32)}
        assert_allclose(program(*map(torch.from_numpy, inputs.values())), expected, atol=1e-4)
        if "--onnx" in graphs:
            session = onnxruntime.InferenceSession(tmp_path / "out/wake.onnx")
            assert_allclose(session.run(None, inputs)[0], expected, atol=1e-4)
