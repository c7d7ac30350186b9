"""Every array of a file is used, or is named with the option that takes it."""

import json

import h5py
import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal

import opmix
from tests.support.importing import WHOLE, boundaries, hdf5, noise, stacked
from tests.support.labelled import plane, saved

NU = [0.1, 0.2, 0.3, 0.4]


def xdmf(folder, functions):
    """A collection for each function, as DOLFINx writes. `functions`: each one's centre and values."""
    arrays = {"points": [[0.0, 0], [1, 0], [0, 1], [1, 1], [2, 0]], "cells": [[0, 1, 2], [1, 2, 3], [1, 3, 4]]}

    def item(name):
        shape = " ".join(map(str, np.shape(arrays[name])))
        return f'<DataItem Dimensions="{shape}" Format="HDF">flow.h5:/{name}</DataItem>'

    text = f'<Grid Name="mesh" GridType="Uniform"><Topology TopologyType="Triangle">{item("cells")}</Topology>'
    text += f'<Geometry GeometryType="XY">{item("points")}</Geometry></Grid>'
    for name, (centre, frames) in functions.items():
        text += f'<Grid Name="{name}" GridType="Collection" CollectionType="Temporal">'
        for number, values in enumerate(frames):
            arrays[f"{name}{number}"] = values
            attribute = f'<Attribute Name="{name}" Center="{centre}">{item(f"{name}{number}")}</Attribute>'
            text += f'<Grid Name="{name}" GridType="Uniform"><Time Value="{number / 4}"/>{attribute}</Grid>'
        text += "</Grid>"
    hdf5(folder / "flow.h5", arrays)
    (folder / "flow.xdmf").write_text(f'<?xml version="1.0"?>\n<Xdmf Version="3.0"><Domain>{text}</Domain></Xdmf>')
    return folder


def test_each_function_of_an_xdmf_file_is_a_field(imported, tmp_path):
    u, p, q = noise(4, 5, 2), noise(4, 5, 1), noise(4, 3, 1)
    (tmp_path / "in").mkdir()
    folder = xdmf(tmp_path / "in", {"u": ("Node", u), "q": ("Cell", q), "p": ("Node", p)})
    dataset = imported(folder, *WHOLE)
    assert (dataset.description.fields, dataset.description.dt) == (("u_x", "u_y", "p"), 0.25)
    assert_array_equal(dataset[0].fields, np.concatenate([u, p], 2).swapaxes(1, 2))
    assert "left out (--fields q)" in imported.notes
    assert_array_equal(imported(folder, *WHOLE, "--fields", "q")[0].fields, q.swapaxes(1, 2))


@pytest.mark.parametrize("components", [(2,), (2, 2)])
def test_vectors_and_tensors_with_unnamed_components_become_fields(imported, tmp_path, components):
    b, u = noise(5, 6, 4), noise(5, *components, 6, 4)
    scales = {
        "scales/sim_time": np.arange(5) / 10,
        "scales/x_hash_1": np.arange(6.0),
        "scales/z_hash_2": np.arange(4.0),
    }
    path = hdf5(tmp_path / "snapshots.h5", {"tasks/b": b, "tasks/u": u, **scales})
    with h5py.File(path, "r+") as file:
        for task in file["tasks"].values():
            for place, label, scale in zip((0, task.ndim - 2, task.ndim - 1), "txz", scales, strict=True):
                task.dims[place].label = label
                task.dims[place].attach_scale(file[scale])
    expected = np.concatenate([b[:, None], u.reshape(5, -1, 6, 4)], 1)
    assert_array_equal(imported(path, *WHOLE, "--periodic", "none")[0].fields, expected)
    assert_array_equal(imported(path, *WHOLE, "--periodic", "none", "--fields", "tasks/u")[0].fields, expected[:, 1:])


@pytest.mark.parametrize("where", ["coordinate", "dimension", "scalars", "attributes"])
def test_a_number_that_differs_between_trajectories_is_a_parameter(imported, tmp_path, where):
    runs = plane(samples=4).assign_coords(nu=("sample", NU))
    arguments = [tmp_path / "in"]
    if where == "coordinate":
        saved(runs, tmp_path / "in/a.nc")
    elif where == "dimension":
        saved(runs.swap_dims(sample="nu"), tmp_path / "in/a.nc")
        arguments += ["--axes", "sample,time,x,y"]
    for number, nu in enumerate(NU if where in ("scalars", "attributes") else ()):
        run = runs.isel(sample=number)
        saved(run if where == "scalars" else run.drop_vars("nu").assign_attrs(nu=nu), tmp_path / f"in/run{number}.nc")
    dataset = imported(*arguments, *WHOLE)
    assert [trajectory.params for trajectory in dataset] == [{"nu": nu} for nu in NU]
    assert_array_equal(stacked(dataset)[:, :, 0], runs.u)


def test_what_is_left_out_is_named_and_its_option_takes_it(imported, tmp_path):
    source = plane().assign(depth=(("x", "y"), noise(5, 4)), probe=(("time", "station"), noise(6, 3)), g=9.81)
    path = saved(source.assign(name=("station", list("abc"))), tmp_path / "a.nc")
    assert imported(path, *WHOLE).description.fields == ("u",)
    for mention in ("Left out: depth (--fields, --inputs)", "(--fields probe)", "(--param g=g)", "left out: name"):
        assert mention in imported.notes
    taken = imported(path, *WHOLE, "--inputs", "depth", "--param", "g=g")[0]
    assert taken.params == {"g": 9.81} and np.array_equal(taken.static[0], source.depth)
    assert_array_equal(imported(path, *WHOLE, "--fields", "probe", "--axes", "time,field")[0].fields, source.probe)


def test_axes_make_one_field_of_a_matrix_in_a_text_file(imported, tmp_path):
    np.savetxt(tmp_path / "matrix.txt", values := noise(12, 8))
    assert_array_equal(imported(tmp_path / "matrix.txt", *WHOLE, "--axes", "time,x")[0].fields, values[:, None])


def test_py_pdes_grid_is_read_from_its_attributes(imported, tmp_path):
    grid = {"class": "CartesianGrid", "bounds": [[0, 6], [0, 2]], "shape": [6, 4], "periodic": [True, False]}
    described = {name: json.dumps(value) for name, value in {"class": "ScalarField", "grid": grid}.items()}
    attrs = {"field_attributes": json.dumps(described), "data_length": 5}
    path = hdf5(tmp_path / "a.h5", {"data": noise(5, 6, 4), "times": np.arange(5) / 2}, {"/": attrs})
    dataset = imported(path, *WHOLE)
    assert_allclose([axis.length for axis in dataset.description.domain.axes], [6, 2])
    assert boundaries(dataset) == ["periodic", "open"] and not dataset.description.parameters


def test_an_xarray_dataset_gives_what_its_file_gives(imported, tmp_path):
    source = xarray.decode_cf(plane(samples=4, u="m/s").assign_coords(nu=("sample", NU)))
    from_file = imported(saved(source, tmp_path / "a.nc"), "--family", "memory", "--ood", "nu>0.35")
    notes = opmix.import_dataset(source, tmp_path / "memory", ood="nu>0.35")
    from_memory = opmix.open_dataset(tmp_path / "memory")
    assert from_memory.description == from_file.description and "\n".join(notes) == imported.notes
    assert_array_equal(stacked(from_memory), stacked(from_file))
    with pytest.raises(opmix.OpmixError, match="Did you mean axes"):
        opmix.import_dataset(source, tmp_path / "other", axis="time,x")
