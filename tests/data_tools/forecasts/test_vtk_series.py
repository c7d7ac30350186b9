from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from launchers.cli import main
from opmix import Mesh, Sphere, open_dataset
from tests.support.awkward import KINDS
from tests.support.labelled import plane, saved
from tests.support.models import FUSIONS, randomised, save
from tests.support.vtk import read_by_vtk

pytestmark = pytest.mark.filterwarnings("ignore::opmix.UnfamiliarInputWarning")


@pytest.fixture
def predict(toys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(randomised(toys, families=[*FUSIONS, *KINDS]), tmp_path / "model")
    return lambda family, *options: main(["predict", "model", str(toys / family), "--steps", "3", *options])


@pytest.mark.parametrize("family", ["torus", "line", "globe", "mesh"])
def test_vtk_reads_each_value_at_its_place_and_time(toys, predict, tmp_path, family):
    assert [predict(family, "--trajectories", "1", "--out", out) for out in ("p.pvd", "p.pvd", "p.h5")] == [0, 0, 0]
    description = open_dataset(toys / family).description
    domain = description.domain
    if isinstance(domain, Sphere):
        latitudes = 90 - np.degrees(domain.colatitudes())
        longitudes = np.degrees(domain.longitudes())
        places = np.stack(np.meshgrid(longitudes, latitudes), -1).reshape(-1, 2)
    else:
        places = domain.positions if isinstance(domain, Mesh) else np.stack([a.ravel() for a in domain.points()], 1)
    entries = list(ElementTree.parse("p.pvd").iter("DataSet"))
    with h5py.File("p.h5") as file:
        assert [float(entry.get("timestep")) for entry in entries] == file["time"][:].tolist()
        for frame, entry in enumerate(entries):
            points, arrays = read_by_vtk(tmp_path / entry.get("file"))
            theirs, ours = np.lexsort(points.T), np.lexsort(places.T)
            assert_allclose(points[theirs, : places.shape[1]], places[ours])
            for name in description.fields:
                assert_array_equal(arrays[name][theirs], file[name][0, frame].ravel()[ours])


def test_components_are_one_vector_again(imported, tmp_path):
    source = saved(plane(u_x="", p="", u_y=""), tmp_path / "a.nc")
    imported(source, "--split", "train=1")
    save(randomised(tmp_path, families=["out"]), tmp_path / "model")
    assert main(["predict", *map(str, [tmp_path / "model", source, "--steps", 1, "--out", tmp_path / "p.pvd"])]) == 0
    _, arrays = read_by_vtk(tmp_path / "p_frames/000000.vtr")
    assert {name: values.shape for name, values in arrays.items()} == {"u": (20, 2), "p": (20,)}


def test_a_folder_of_the_users_is_kept_and_several_trajectories_are_refused(predict, tmp_path, capsys):
    assert predict("torus", "--out", "p.pvd") == 1 and "Give --trajectories 0" in capsys.readouterr().err
    (tmp_path / "q_frames").mkdir()
    (tmp_path / "q_frames/notes.txt").write_text("mine")
    assert predict("torus", "--trajectories", "0", "--out", "q.pvd") == 1
    assert "q_frames holds a file" in capsys.readouterr().err and not list(tmp_path.glob("*.pvd"))
