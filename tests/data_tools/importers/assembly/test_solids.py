"""However a program marks a solid, it imports to one dataset."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from opmix import OpmixError, import_dataset, open_dataset
from tests.support.importing import WHOLE, boundaries, npy, npz, stacked
from tests.support.solids import CHANNEL, FORMS, SIDES, channel, frames_of, stored_as

TRUTH = channel((None, 1.2, 2.0))
GAPS = stored_as("nan", TRUTH)


def made_of(source, folder, **options):
    import_dataset(source, folder / "out", **{"split": "train=1", "overwrite": not options.get("append")} | options)
    return open_dataset(folder / "out")


def assert_is_the_truth(dataset, samples=slice(None)):
    assert (dataset.description.fields, dataset.description.static) == (("u", "v"), ("solid_distance",))
    assert_array_equal(stacked(dataset), frames_of(GAPS)[samples])
    exact = np.minimum(TRUTH.sdf.values, np.hypot(4, 1.5))[samples]
    assert_allclose(stacked(dataset, "static")[:, 0], exact, atol=CHANNEL.axes[0].spacing / 2)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_found_with_no_option(tmp_path, form):
    dataset = made_of(stored_as(form, TRUTH), tmp_path)
    assert_is_the_truth(dataset)
    assert boundaries(dataset) == ["open", "open"]
    assert [note for note in dataset.manifest.notes if "solid" in note or "missing" in note or "WARN" in note] == [
        note for note in dataset.manifest.notes if "never forecast" in note
    ]


def test_options_name_a_mask_and_the_sides(tmp_path, imported):
    fields = {name: values.values for name, values in stored_as("junk", TRUTH).items() if name in "uv"}
    arrays = fields | {axis.name: axis.points() for axis in CHANNEL.axes} | {"t": TRUTH.time.values}
    path = npz(tmp_path / "a.npz", **arrays, chi=TRUTH.sdf.values < 0, gamma=TRUTH.sdf.values >= 0)
    given = (path, *WHOLE, "--axes", "sample,time,x,y")
    assert_is_the_truth(imported(*given, "--fluid", "gamma"))
    dataset = imported(*given, "--solid", "chi", "--boundary", SIDES)
    assert_is_the_truth(dataset)
    assert dataset.description.domain == CHANNEL
    assert boundaries(imported(*given, "--solid", "chi", "--boundary", "wall,x=periodic")) == ["periodic", "wall"]
    for options, said in {
        ("--solid", "chii"): "chi",
        ("--fluid", "chi"): "fills the whole domain",
        ("--solid", "chi", "--inputs", "chi"): "is a mask",
        ("--solid", "chi", "--boundary", "z=wall"): "--boundary",
        ("--boundary", "x=inflow:periodic"): "on one side",
        ("--boundary", "x=wall", "--periodic", "x"): "Leave one out",
    }.items():
        assert said in imported.refusal(*given, *options)


def test_a_mask_may_lie_in_a_file_of_its_own(tmp_path, imported):
    values = npy(tmp_path / "flow.npy", frames_of(stored_as("zeros", TRUTH)))
    mask = npy(tmp_path / "solid.npy", TRUTH.sdf.values < 0)
    options = ("--axes", "sample,time,field,x,y", "--solid", "solid", "--length", "4,1.5", "--fields", "u,v")
    assert_is_the_truth(imported(values, mask, *WHOLE, *options))


def test_a_run_whose_file_has_no_mask_is_not_given_that_of_another(tmp_path):
    paths = [tmp_path / f"run{number}.nc" for number in range(3)]
    for number, form in enumerate(("nan", "fluid", "nan")):
        stored_as(form, TRUTH).isel(sample=number).to_netcdf(paths[number])
    assert_is_the_truth(made_of(paths, tmp_path))


def test_gaps_that_are_no_solid_stay_missing_values(tmp_path):
    fields = TRUTH[["u", "v"]]
    dead = fields.where((np.arange(16)[:, None] % 5 + np.arange(12) % 4 > 0) + 0 * fields.u)
    dated = GAPS.assign_coords(time=np.datetime64("2020-01-01", "ns") + np.arange(6) * np.timedelta64(5, "m"))
    for data in (dead, dated, GAPS.rename(x="lon", y="lat"), GAPS.assign(v=TRUTH.v)):
        assert not made_of(data, tmp_path).description.static
    assert not made_of(GAPS, tmp_path, solid="none").description.static
    assert_is_the_truth(made_of(dated, tmp_path, solid="nan"))


def test_a_solid_that_moves_is_a_field(tmp_path):
    front = TRUTH[["u"]].assign(solid_fraction=(TRUTH.x < TRUTH.time) + 0 * TRUTH.u).isel(sample=0)
    for frame in range(6):
        front.isel(time=[frame]).to_netcdf(tmp_path / f"frame{frame}.nc")
    for source in (front, sorted(tmp_path.glob("*.nc"))):
        assert made_of(source, tmp_path).description.fields == ("u", "solid_fraction")
    with pytest.raises(OpmixError, match="changes in time"):
        made_of(front, tmp_path, solid="solid_fraction")


def test_a_shape_that_is_to_be_predicted_is_a_field(tmp_path):
    data = stored_as("zeros", TRUTH)[["solid"]].assign(load=TRUTH.sdf)
    description = made_of(data, tmp_path, inputs="load").description
    assert (description.fields, description.static) == (("solid",), ("load",))


def test_what_is_added_follows_the_dataset(tmp_path):
    made_of(stored_as("zeros", TRUTH).isel(sample=[0]), tmp_path, solid="solid", boundary=SIDES)
    made_of(GAPS.isel(sample=[1]), tmp_path, append=True)
    assert_is_the_truth(made_of(stored_as("fluid", TRUTH).isel(sample=[2]), tmp_path, append=True))
    made_of(GAPS.isel(sample=[0]), tmp_path)
    assert not made_of(GAPS.isel(sample=[1]), tmp_path, append=True).description.static
