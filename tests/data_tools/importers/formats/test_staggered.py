"""Staggered and curvilinear grids import with no option, and each value goes to the place that it belongs to."""

import netCDF4
import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal

import opmix
from data_tools.format.manifest import Manifest
from framework.inference.forecaster import as_forecaster
from framework.layers.initialisation import initialise
from framework.models.mixture.model import Mixture
from framework.models.settings import FamilySpec
from launchers.cli import main
from tests.support import staggered as models
from tests.support.data import PUBLIC
from tests.support.importing import WHOLE, boundaries
from tests.support.models import model_settings, save
from tests.support.staggered import MODELS, NX, NY, NZ, TIMES, at_centres, centres, faces, sampled

INSIDE = np.s_[:, 1:-1, 1:-1]  # along z and y


def written(path, data):
    data.to_netcdf(path)
    return path


def values_of(dataset):
    """Each field by name, as (time, z, y, x)."""
    names = [{"latitude": "y", "longitude": "x"}.get(name, name) for name in dataset.description.domain.axis_names]
    order = [2 + names.index(axis) for axis in "zyx" if axis in names]
    return dict(zip(dataset.description.fields, dataset[0].fields.transpose(1, 0, *order), strict=True))


def assert_is_the_flow(dataset, names, inside=INSIDE):
    found = values_of(dataset)
    assert sorted(found) == sorted(names)
    for own, name in zip("uvwb", names, strict=True):
        assert_allclose(found[name][inside], at_centres(own)[inside], atol=2e-6, err_msg=name)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
@pytest.mark.parametrize("model", MODELS)
def test_a_models_output_is_centred_in_any_order_and_any_files(tmp_path, imported, model, seed):
    random = np.random.default_rng([seed, MODELS.index(model)])
    data = model()
    names = list(data.data_vars)[:4]
    time, *space = data[names[0]].dims[:1] + tuple(d for d in data.dims if d not in data[names[0]].dims[:1])
    if model in (mitgcm_like := (models.mitgcm, models.oceananigans, models.mom6, models.unnamed)):
        data = data.isel({name: slice(None, None, random.choice([1, -1])) for name in space})
    data = data.transpose(*random.permutation([time, *space]))
    spans = np.split(np.arange(len(TIMES)), sorted(random.choice(range(1, 6), random.integers(3), replace=False)))
    groups = [[name] for name in names] if model in mitgcm_like and (seed + MODELS.index(model)) % 3 else [list(data)]
    parts = [data[group].isel({time: span}) for span in spans for group in groups]
    files = [written(tmp_path / f"{number}.nc", parts[at]) for number, at in enumerate(random.permutation(len(parts)))]
    dataset = imported(*files, *WHOLE)
    assert_is_the_flow(dataset, names, np.s_[:, 1:-1, 1:-1, 1:-1] if model is models.roms else INSIDE)
    assert "staggered" in imported.notes and len(dataset) == 1


@pytest.mark.parametrize("model", [models.roms, pytest.param(models.old_oceananigans, marks=pytest.mark.slow)])
def test_axes_and_fields_may_be_given(tmp_path, imported, model):
    u, _, _, b = model().data_vars
    dataset = imported(written(tmp_path / "a.nc", model()), "--axes=time,z,y,x", f"--fields={b},{u}", *WHOLE)
    assert_allclose(values_of(dataset)[u][..., 1:-1], at_centres("u")[..., 1:-1], atol=2e-6)


def test_a_cell_with_one_face_takes_its_value_unless_the_axis_wraps(tmp_path, imported):
    path = written(tmp_path / "a.nc", models.xmitgcm())
    found = values_of(imported(path, *WHOLE))
    assert_allclose(found["VVEL"][:, :, -1], sampled("v", y=[NY - 1])[:, :, 0], atol=2e-6)
    found = values_of(imported(path, "--periodic=none", *WHOLE))
    assert_allclose(found["UVEL"][..., -1], sampled("u", x=[NX - 1])[..., 0], atol=2e-6)


def test_on_a_stretched_axis_values_are_interpolated_by_their_coordinates(tmp_path, imported):
    x_face = np.arange(9.0) ** 1.5
    x = 0.6 * x_face[:-1] + 0.4 * x_face[1:]
    variables = {"u": (("time", "x_face"), np.outer(1 + TIMES, x_face)), "p": (("time", "x"), np.outer(TIMES, x))}
    path = written(tmp_path / "a.nc", xarray.Dataset(variables, {"time": TIMES, "x": x, "x_face": x_face}))
    assert_allclose(values_of(imported(path, *WHOLE))["u"], np.outer(1 + TIMES, x), rtol=1e-6)


@pytest.mark.parametrize(("model", "side"), [(models.wrf, "lower"), (models.mom6, "upper"), (models.roms, "lower")])
def test_values_may_be_kept_on_their_faces(tmp_path, imported, model, side):
    dataset = imported(written(tmp_path / "a.nc", model()), "--staggered=keep", *WHOLE)
    u, v, _, _ = values_of(dataset).values()
    expected = sampled("v", y=faces("y", side))
    expected[:, :, 0] = np.nan if model is models.roms else expected[:, :, 0]  # the file lacks that face
    assert_allclose(v, expected, atol=2e-6)
    assert_allclose(u[..., 1:], sampled("u", x=faces("x", side))[..., 1:], atol=2e-6)
    assert f"on its {side} face" in imported.notes


def test_a_field_that_is_taken_alone_stays_at_its_points(tmp_path, imported):
    dataset = imported(written(tmp_path / "a.nc", models.oceananigans()), "--fields=v", *WHOLE)
    assert_allclose(dataset.description.domain.axes[1].points(), 0.1 * faces("y", "outer"), atol=1e-12)
    assert_allclose(values_of(dataset)["v"], sampled("v", y=faces("y", "outer")), atol=2e-6)
    assert "stays there" in imported.notes


@pytest.mark.parametrize("land", [1e37, np.nan])
def test_land_and_dry_cells_are_masked_and_nothing_flows_through_a_coast(tmp_path, imported, land):
    data = models.roms().drop_vars("w")
    water = np.ones((NY, NX))
    water[3:6, [4, 5, 7]] = 0  # with a channel of one cell
    masks = {"rho": water, "u": water[:, 1:] * water[:, :-1], "v": water[1:] * water[:-1]}
    for (point, mask), name in zip(masks.items(), ("temp", "u", "v"), strict=True):
        data[f"mask_{point}"] = (data[name].dims[2:], mask)
        data[name] = data[name].where(data[f"mask_{point}"] > 0, land)
    wet = np.ones((len(TIMES), NY, NX))
    wet[2, 8, 1] = 0
    data["wetdry_mask_rho"] = (("ocean_time", "eta_rho", "xi_rho"), wet)
    found = values_of(imported(written(tmp_path / "a.nc", data), *WHOLE))
    for values in found.values():
        assert_array_equal(np.isnan(values), np.broadcast_to((wet * water)[:, None] == 0, values.shape))
    assert_allclose(found["u"][:, :, 4, 3], sampled("u", x=[3])[:, :, 4, 0] / 2, atol=2e-6)
    assert not found["u"][:, :, 4, 6].any() and "wetdry_mask_rho" in imported.notes


def test_a_fill_value_is_never_averaged_into_the_flow(tmp_path, imported):
    data = models.mitgcm()
    data["U"][..., 4:6] = -999
    found = values_of(imported(written(tmp_path / "a.nc", data), "--fill-value=-999", *WHOLE))["U"]
    assert np.isnan(found[..., 4]).all() and np.nanmin(found) > -2


@pytest.mark.parametrize("is_apart", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_mitgcms_mask_hides_the_land_at_each_depth(tmp_path, imported, is_apart):
    data = models.mitgcm()
    data["Eta"] = data.Temp.isel(Z=0, drop=True)
    open_share = np.ones((NZ, NY, NX))
    open_share[2:, 5], open_share[:, :, 2] = 0, 0
    grid = xarray.Dataset(
        {"HFacC": (("Z", "Y", "X"), open_share), "rA": (("Y", "X"), np.ones((NY, NX)))}, data.drop_dims("T").coords
    )
    parts = [grid, data] if is_apart else [grid.merge(data)]
    files = [written(tmp_path / f"{number}.nc", part) for number, part in enumerate(parts)]
    assert_array_equal(np.isnan(values_of(imported(*files, *WHOLE))["U"][0]), open_share == 0)
    assert_array_equal(np.isnan(values_of(imported(*files, "--fields=Eta", *WHOLE))["Eta"][0]), open_share[0] == 0)


def test_wrfs_times_spacings_and_soil(tmp_path, imported):
    data = models.wrf()
    data["T2"] = data["T"].isel(bottom_top=0)
    data["TSLB"] = data["T"].isel(bottom_top=[1, 2]).rename(bottom_top="soil_layers_stag")
    path = written(tmp_path / "wrf_d01", data)
    description = imported(path, *WHOLE).description
    assert (description.dt, description.time_units) == (180, "minutes since 2005-08-28 00:00:00")
    assert [axis.spacing for axis in description.domain.axes[1:]] == pytest.approx([2000, 3000])
    assert all(name in imported.notes for name in ("T2", "--fields TSLB")) and "Times" not in imported.notes
    assert "other axes. Import it by itself, with --fields TSLB" in imported.refusal(path, "--fields=T,TSLB")
    assert imported(path, "--fields=TSLB,T2", *WHOLE).description.fields == ("TSLB_0", "TSLB_1", "T2")


def test_a_nest_that_moves_is_noted_and_its_positions_can_be_inputs(tmp_path, imported):
    data = models.wrf()
    t, y, x = np.meshgrid(TIMES, centres("y"), centres("x"), indexing="ij")
    data = data.assign_coords(XLAT=(data["T"][:, 0].dims, y + t), XLONG=(data["T"][:, 0].dims, x))
    imported(path := written(tmp_path / "a.nc", data), *WHOLE)
    assert "The grid moves" in imported.notes and "--inputs XLAT,XLONG" in imported.notes
    assert_allclose(imported(path, "--inputs=XLAT,XLONG", *WHOLE)[0].forcing[:, 0, 0], y + t)


def test_a_flat_axis_is_passed_over_and_velocities_alone_meet_at_the_centres(tmp_path, imported):
    path = written(tmp_path / "a.nc", models.old_oceananigans().isel(yC=[0], yF=[0]))
    assert_allclose(values_of(imported(path, *WHOLE))["u"], at_centres("u")[:, :, 0], atol=2e-6)
    found = values_of(imported(written(path, models.unnamed()[["u", "v"]]), *WHOLE))
    assert_allclose([found["u"], found["v"]], [at_centres("u"), at_centres("v")], atol=2e-6)


def test_faces_that_do_not_fit_the_cells_are_refused_as_such(tmp_path, imported):
    path = written(tmp_path / "a.nc", models.roms().isel(xi_u=slice(5)))
    refusal = imported.refusal(path, "--fields=temp,u")
    assert "staggered" in refusal and "is not in" not in refusal and "--fields u" in refusal
    assert imported(path, "--fields=u", *WHOLE).description.domain.shape == (NZ, NY, 5)
    assert "u" not in imported(path, *WHOLE).description.fields and "--fields u" in imported.notes


def test_nemos_files_are_joined_at_the_centres(tmp_path, imported):
    files = [written(tmp_path / f"ORCA_grid_{grid}.nc", data) for grid, data in models.nemo().items()]
    assert_is_the_flow(imported(*files, *WHOLE), ["vozocrtx", "vomecrty", "vovecrtz", "votemper"])
    assert "curvilinear" in imported.notes
    found = values_of(imported(*files[:2], *WHOLE))
    assert_allclose(found["vozocrtx"], at_centres("u"), atol=2e-6)


def test_a_curvilinear_grid_is_joined_only_with_one_in_the_same_place(tmp_path, imported):
    data = models.nemo()["T"].isel(deptht=0, drop=True).rename(x="i", y="j", time_counter="time")
    data = data.rename(votemper="lat_heat")  # which is no latitude
    first, later = (written(tmp_path / f"{at}.nc", data.isel(time=slice(at, at + 3))) for at in (0, 3))
    assert_allclose(values_of(imported(first, later, *WHOLE))["lat_heat"], sampled("b")[:, 0], atol=2e-6)
    assert "curvilinear, with positions in nav_lat and nav_lon" in imported.notes
    written(later, data.isel(time=slice(3, 6)).assign_coords(nav_lon=data.nav_lon + 0.5))
    assert "other latitudes and longitudes" in imported.refusal(first, later)


@pytest.mark.parametrize("source", ["metres", "degrees", "widths"])
def test_a_rectilinear_roms_grid_has_its_coordinates(tmp_path, imported, source):
    y, x = np.meshgrid(2 * centres("y"), 3 * centres("x"), indexing="ij")
    planes = {"metres": {"y_rho": y, "x_rho": x}, "degrees": {"lat_rho": y, "lon_rho": x}}
    planes["widths"] = {"pn": 0 * y + 1 / 2, "pm": 0 * x + 1 / 3}
    data = models.roms().assign({name: (("eta_rho", "xi_rho"), values) for name, values in planes[source].items()})
    domain = imported(written(tmp_path / "a.nc", data), *WHOLE).description.domain
    assert_allclose([points[0] for points in domain.points()[1:]], [y, x])


def with_halos(width):
    """Oceananigans' output, with nothing that tells its halos from its cells."""
    data = models.oceananigans()
    sizes = {name: size for name, size in data.sizes.items() if name != "time"}
    padded = data.pad(dict.fromkeys(sizes, width), constant_values=0)
    return padded.assign_coords(
        {name: data[name].values[0] + 0.1 * np.arange(-width, n + width) for name, n in sizes.items()}
    )


@pytest.mark.parametrize(
    "attrs",
    [
        {"size": [NX, NY, NZ], "halo": [3, 3, 3], "topology": "(Periodic, Bounded, Bounded)"},
        {"Nx": NX, "Ny": NY, "Nz": NZ, "Hx": 3, "Hy": 3, "Hz": 3, "TX": "Periodic", "TY": "Bounded", "TZ": "Bounded"},
    ],
)
def test_oceananigans_halos_are_left_out_on_all_axes(tmp_path, imported, attrs):
    with netCDF4.Dataset(written(tmp_path / "a.nc", with_halos(3)), "a") as file:
        file.createGroup("underlying_grid_reconstruction_kwargs").setncatts(attrs)
    dataset = imported(tmp_path / "a.nc", *WHOLE)
    assert_is_the_flow(dataset, "uvwb", np.s_[:])
    assert boundaries(dataset)[2] == "periodic" and "halo" in imported.notes


def test_a_halo_that_no_attribute_marks_is_found_on_a_staggered_axis(tmp_path, imported):
    data = models.old_oceananigans().pad(xC=2, xF=2, mode="wrap")
    data = data.assign_coords(xC=0.1 * (np.arange(-2, NX + 2) + 0.5), xF=0.1 * np.arange(-2, NX + 2))
    assert_is_the_flow(imported(written(tmp_path / "a.nc", data), *WHOLE), "uvwb", np.s_[:])


def test_ghost_points_that_a_coordinate_counts_are_left_out(tmp_path, imported):
    x = ("x", np.arange(-2, NX + 1) + 0.5, {"ghost_cells": [2, 1]})
    values = np.pad(sampled("b")[:, 0, 0], [(0, 0), (2, 1)])
    path = written(tmp_path / "a.nc", xarray.Dataset({"b": (("time", "x"), values)}, {"time": TIMES, "x": x}))
    assert_allclose(values_of(imported(path, *WHOLE))["b"], sampled("b")[:, 0, 0], atol=2e-6)
    assert "ghost points" in imported.notes
    written(path, xarray.Dataset({"b": (("time", "x"), values)}, {"time": TIMES, "x": x[1]}, {"nghost": 2}))
    assert imported(path, *WHOLE).description.domain.shape == (NX + 3,) and "--region" in imported.notes
    assert imported(path, f"--region=x=0:{NX}", *WHOLE).description.domain.shape == (NX,)


def test_mitgcms_raw_files_are_refused_with_a_way_on(tmp_path, imported):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/U.0000000010.meta").write_text(
        " nDims = [ 2 ];\n dimList = [ 4, 1, 4, 2, 1, 2 ];\n dataprec = [ 'float32' ];"
    )
    np.arange(8, dtype=">f4").tofile(tmp_path / "run/U.0000000010.data")
    assert "xmitgcm.open_mdsdataset" in imported.refusal(tmp_path / "run")
    opmix.import_dataset(models.xmitgcm(), tmp_path / "d", split="train=1")
    assert_is_the_flow(opmix.open_dataset(tmp_path / "d"), ["UVEL", "VVEL", "WVEL", "THETA"])


def test_appending_keeps_to_the_first_imports_choice(tmp_path):
    first, later = (written(tmp_path / f"{at}.nc", models.mom6().isel(time=slice(at, at + 4))) for at in (0, 2))
    opmix.import_dataset(first, tmp_path / "d", split="train=1", staggered="keep")
    with pytest.raises(opmix.OpmixError, match="keeps_faces"):
        opmix.import_dataset(later, tmp_path / "d", append=True, staggered="centre")
    opmix.import_dataset(later, tmp_path / "d", append=True)
    assert_allclose(values_of(opmix.open_dataset(tmp_path / "d"))["uo"], sampled("u", x=faces("x", "upper")), atol=2e-6)


@pytest.mark.filterwarnings("ignore::opmix.UnfamiliarInputWarning")
@pytest.mark.parametrize(
    ("model", "choice"),
    [
        (models.wrf, "keep"),
        (models.nemo, "centre"),
        pytest.param(models.oceananigans, "centre", marks=pytest.mark.slow),
    ],
)
def test_a_forecast_starts_from_what_the_model_was_trained_on_and_lies_on_the_cells(tmp_path, imported, model, choice):
    parts = model() if model is models.nemo else {"all": model()}
    files = [written(tmp_path / f"grid_{name}.nc", data) for name, data in parts.items()]
    dataset = imported(*files, f"--staggered={choice}", *WHOLE)
    trained = as_forecaster(Mixture(model_settings(layers=1), [FamilySpec.of(Manifest.read(imported.out))]))
    initialise(trained, 0)
    save(trained.requires_grad_(False), tmp_path / "model")
    assert not main(["predict", *map(str, [tmp_path / "model", *files, "--steps=2", "--out", tmp_path / "o.nc"])])
    expected = trained.rollout(dataset[0].fields[None], 2)[0]
    forecast = xarray.load_dataset(tmp_path / "o.nc")
    for place, name in enumerate(dataset.description.fields):
        assert_allclose(forecast[name], expected[:, place], atol=1e-5)
    assert len(forecast.dims) == 4
    if model is models.nemo:
        assert_allclose(forecast.nav_lon, parts["T"].nav_lon)
    elif choice == "keep":
        assert forecast.U.staggering == "west_east: lower face"
    else:
        assert_allclose(trained.rollout(parts["all"], 2)[0], expected, atol=1e-5)
        assert_allclose(forecast.u.x_caa, 0.1 * centres("x"))


@pytest.mark.slow
def test_a_real_roms_file(imported):
    if not (path := next(PUBLIC.parent.rglob("ocean_his_0001.nc"), None)):
        pytest.skip("ocean_his_0001.nc, of xroms, is not in ../shared")
    found, source = values_of(imported(path, *WHOLE)), xarray.load_dataset(path)
    assert_allclose(found["u"][..., 1:-1], source.u.rolling(xi_u=2).mean()[..., 1:], rtol=1e-6)
    assert_allclose(found["temp"], source.temp, rtol=1e-6)
    assert all(name in found or name in imported.notes for name in source.variables if name not in source.dims)
