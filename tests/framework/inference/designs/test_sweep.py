"""`opmix predict --sweep`, from tables and geometries as people save them."""

import csv
import math
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import opmix
from data_tools.geometry.solids import SOLID_DISTANCE
from data_tools.importers.options import ImportOptions
from framework.inference.designs.cases import read_cases
from framework.inference.designs.design import Surrogate
from framework.inference.designs.geometries import read_geometry
from framework.layers.initialisation import initialise
from framework.models.mixture.model import Mixture
from framework.models.settings import FamilySpec
from framework.saving.starts import add_starts
from launchers.cli import main
from tests.support.models import model_settings, save
from tests.support.oscillator import GRID, block

SOLID = block(2, 5)
Y, X = (axis.points() for axis in GRID.axes)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def swept(model, text, *options):
    Path("cases.csv").write_text(text)
    status = main(["predict", str(model), "--sweep", "cases.csv", "--out", "table.csv", "--trust", *map(str, options)])
    return None if status else list(csv.DictReader(Path("table.csv").read_text().splitlines()))


def labelled(values, name="solid", y=Y, x=X):
    return xr.Dataset({name: (("y", "x"), values)}, {"y": y, "x": x})


def test_a_sweep_writes_a_row_of_statistics_for_each_case(rings):
    labelled(SOLID * 1.0).to_netcdf("body.nc")
    text = "name;Radius [m];speed;geometry\n=A1;1,7;0,9;body.nc\nfast;1,2;3;body.nc\n"
    usual, fast = swept(rings / "model", text, "--probe", "far=3.5,1")
    assert (usual["name"], usual["Radius [m]"], usual["settled"], usual["warnings"]) == ("'=A1", "1.7", "yes", "")
    found = [float(usual[name]) for name in ("lift_mean", "lift_amplitude", "lift_frequency", "far_a_amplitude")]
    assert found == pytest.approx([3, 3.4, 0.9 / (2 * math.pi), 1.7], rel=0.01)
    assert "speed is 3" in fast["warnings"]


def test_an_export_has_the_states_unless_they_are_left_out(rings, tmp_path, capsys):
    export = ["export", str(rings / "model"), "--trust", "--out"]
    assert main([*export, "with"]) == main([*export, "without", "--no-starts"]) == 0
    assert capsys.readouterr().out.count("6 state(s) of the training data") == 1
    assert not (tmp_path / "without/starts.safetensors").exists()
    text = "radius,speed\n1.7,0.9\n"
    assert swept("without", text) is None and "as INPUT" in capsys.readouterr().err
    own, from_data = swept("with", text, "--steps=40"), swept("without", text, "--steps=40", rings / "data")
    assert float(own[0]["lift_mean"]) == pytest.approx(float(from_data[0]["lift_mean"]), rel=1e-5)
    with (tmp_path / "with/starts.safetensors").open("ab") as file:
        file.write(b"0")
    assert swept("with", text) is None and "fails its checksum" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "options", "named"),
    [
        ("radius,speed\n1,1\n1,fast\n", [], "speed on line 3 is 'fast'"),
        ("radius,speed\n1,1\n1,\n", [], "line 3: rings needs the parameter(s) speed"),
        ("radius,speed,geometry\n1,1,lost.nc\n", [], "line 2: there is no file"),
        ("radius,speed\n", [], "no case below"),
        ("1,1\n", [], "no header"),
        ("radius,speed\n1,1,1\n", [], "3 values, not 2"),
        ("radius,speed\n1,1\n", ["--members=3"], "--members"),
        ("radius,speed\n1,1\n", ["--out=cases.csv"], "is an input"),
        ("radius,speed\n1,1\n", ["--out=table.nc"], ".csv or .tsv"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_case_runs(rings, capsys, text, options, named):
    assert swept(rings / "model", text, *options) is None
    output = capsys.readouterr()
    assert named in output.err and not output.out


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfRe\r\n80.5\r\n1e2\r\n",
        b"Re\n80,5\n100\n",
        b"# Re U\n8.05e+01 1\n1.0e+02 1\n",
        b'sep=;\nA study of Re in May;\n"Re";"note"\n80,5;"a; b"\n;\n100\n',
        "\tre (-)\n0\t80.5\n# later\n1\t100\n".encode("utf-16"),
    ],
)
def test_a_table_is_read_as_people_save_it(tmp_path, content):
    (tmp_path / "cases.csv").write_bytes(content)
    cases, _ = read_cases(tmp_path / "cases.csv", ["Re"], ImportOptions())
    assert [case.params for case in cases] == [{"Re": 80.5}, {"Re": 100}]


FINE = np.kron(SOLID, np.ones((3, 3)))
GEOMETRIES = {
    "bare.npy": lambda path: np.save(path, SOLID),
    "finer.npy": lambda path: np.save(path, 255 * FINE.astype(np.uint8)),
    "matrix.csv": lambda path: np.savetxt(path, SOLID, "%d", ","),
    "points.csv": lambda path: labelled(SOLID * 1).to_dataframe().to_csv(path),
    "turned.nc": lambda path: labelled(SOLID * 0.9).transpose().isel(y=slice(None, None, -1)).to_netcdf(path),
    "fluid.nc": lambda path: labelled(~SOLID * 1.0, "fluid").to_netcdf(path),
    "inverse.nc": lambda path: labelled(~SOLID * 1.0, "mask").to_netcdf(path),
    "distance.nc": lambda path: labelled(0.5 - SOLID, "sdf").to_netcdf(path),
    "gaps.nc": lambda path: labelled(np.where(SOLID, np.nan, X), "a").expand_dims(time=[0, 1.0]).to_netcdf(path),
    "finer.nc": lambda path: labelled(FINE, "body", *(a.points() for a in GRID.resized(FINE.shape).axes)).to_netcdf(
        path
    ),
}


@pytest.mark.parametrize("name", GEOMETRIES)
def test_a_geometry_is_read_in_any_form(oscillator, tmp_path, name):
    GEOMETRIES[name](tmp_path / name)
    surrogate = Surrogate(oscillator, oscillator.starts["rings"])
    assert ((read_geometry(tmp_path / name, ImportOptions(), surrogate).static[SOLID_DISTANCE] < 0) == SOLID).all()


def test_a_geometry_of_another_region_is_refused(oscillator):
    with pytest.raises(opmix.OpmixError, match="x runs from 125 to 3875"):
        oscillator.settle("typical", solid=labelled(SOLID * 1.0, x=1000 * X))


def network_for(folder, trajectories, **described):
    opmix.write_dataset(folder / "data", {"train": trajectories}, family="plate", fields=["T"], **described)
    train = opmix.open_dataset(folder / "data", "train")
    model = Mixture(model_settings(layers=1, kernel="smooth"), [FamilySpec.of(train.manifest, "sum")])
    initialise(model, 0)
    for weight in model.parameters():
        weight.data += 0.1
    save(model, folder / "model")
    add_starts(folder / "model", train)
    return opmix.load(folder / "model")


def test_a_steady_model_gives_each_geometry_its_one_frame(tmp_path):
    arrays = np.random.default_rng(0).random((4, 2, 1, *GRID.shape))
    train = [opmix.Trajectory(fields[None], static=static) for fields, static in arrays[1:]]
    model = network_for(tmp_path, train, domain=GRID, static=["k"], given_frames=0)
    np.save("new plate.npy", arrays[0, 1, 0])
    (row,) = swept("model", "geometry\nnew plate.npy\n")
    expected = model.forecast(None, 1, static=arrays[:1, 1]).frames.mean().item()
    assert (float(row["T"]), row["frames"], row["settled"]) == (pytest.approx(expected, rel=1e-5), "1", "yes")


def test_a_design_brings_its_own_mesh(tmp_path):
    import meshio

    meshes = [opmix.Mesh(np.random.default_rng(seed).random((20 + seed, 2))) for seed in range(3)]
    train = [opmix.Trajectory(np.arange(1, 5)[:, None, None] * one.positions[:, 0], mesh=one) for one in meshes[1:]]
    network_for(tmp_path, train, domain=None, given_frames=2)
    points = np.column_stack([meshes[0].positions, np.zeros(20)])
    meshio.Mesh(points, [("triangle", meshes[0].cells)]).write("new.vtu")
    result = opmix.load("model").settle(static="new.vtu", steps=2)
    assert result.frames.shape == (2, 1, 20) and np.isfinite(result.frames).all()
