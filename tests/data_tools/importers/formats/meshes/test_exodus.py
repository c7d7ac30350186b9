"""Exodus II files, with values that are a known function of place and time."""

import netCDF4
import numpy as np
import pytest
from numpy.testing import assert_allclose
from vtkmodules import vtkCommonDataModel
from vtkmodules.vtkFiltersGeneral import vtkTimeSourceExample
from vtkmodules.vtkIOExodus import vtkExodusIIReader, vtkExodusIIWriter

from tests.support.importing import WHOLE
from tests.support.meshes import PLATE_AREA, area, assert_truth, plate, truth

TIMES = np.arange(6) / 4


def exodus(path, points, quads, times=TIMES, is_old=False, part=slice(None), form="NETCDF3_64BIT_OFFSET"):
    """A `part` of the plate. Its left is a block of quads, and its right one of triangles, which alone has `rho`."""
    is_left = points[quads].mean(1)[:, 0] < 3
    blocks = [quads[is_left], quads[~is_left][:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)]
    numbers = [np.arange(len(blocks[0]))[part], len(blocks[0]) + np.arange(len(blocks[1]))[part]]
    blocks = [block[part] for block in blocks]
    nodes = np.unique(np.concatenate([block.ravel() for block in blocks]))[::-1]
    with netCDF4.Dataset(path, "w", format=form) as file:

        def put(name, dimensions, values, **attrs):
            values = np.asarray(values)
            for dimension, size in zip(dimensions.split(), values.shape, strict=True):
                if dimension not in file.dimensions:
                    file.createDimension(dimension, None if dimension == "time_step" else size)
            kind = "i4" if values.dtype.kind == "i" else values.dtype
            file.createVariable(name, kind, dimensions.split()).setncatts(attrs)
            file[name][:] = values

        for place, names in {"nod": ["u", "v"], "elem": ["p", "rho"], "glo": ["power"], "sset": ["flux"]}.items():
            put(f"name_{place}_var", f"num_{place}_var len_name", np.array(names, "S33")[:, None].view("S1"))
        put("time_whole", "time_step", times)
        put("vals_glo_var", "time_step num_glo_var", times[:, None] ** 2)
        put("node_num_map", "num_nodes", nodes + 1)
        put("elem_num_map", "num_elem", np.concatenate(numbers) + 1)
        put("elem_var_tab", "num_el_blk num_elem_var", [[1, 0], [1, 1]])
        u = truth(points[nodes], times[:, None])
        if is_old:
            put("coord", "num_dim num_nodes", points[nodes].T)
            put("vals_nod_var", "time_step num_nod_var num_nodes", np.stack([u, -u], 1))
        else:
            for number, axis in enumerate("xy"):
                put(f"coord{axis}", "num_nodes", points[nodes, number])
                put(f"vals_nod_var{number + 1}", "time_step num_nodes", u * (1, -1)[number])
        for number, (block, kind) in enumerate(zip(blocks, ("QUAD4", "tri3"), strict=True), 1):
            own = len(nodes) - np.searchsorted(nodes[::-1], block)
            put(f"connect{number}", f"num_el_in_blk{number} num_nod_per_el{number}", own, elem_type=kind)
            for variable in range(1, number + 1):
                values = variable * truth(points[block].mean(1), times[:, None])
                put(f"vals_elem_var{variable}eb{number}", f"time_step num_el_in_blk{number}", values)
    return path


@pytest.mark.parametrize("seed", [0, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 3))])
def test_any_layout_and_split_gives_every_time(tmp_path, imported, seed):
    (folder := tmp_path / "in").mkdir()
    mesh = plate(np.random.default_rng(seed))
    pieces = (1, 3)[seed // 2]
    for name, times in {"out.e": TIMES[: seed + 1], "out.e-s002": TIMES[seed + 1 :]}.items():
        for piece in range(pieces):
            path = folder / (name if pieces == 1 else f"{name}.{pieces}.{piece}")
            form = ("NETCDF4", "NETCDF3_CLASSIC")[seed % 2]
            exodus(path, *mesh, times, seed in (1, 2), slice(piece, None, pieces), form)
    dataset = imported(folder, *WHOLE)
    assert (dataset.description.fields, dataset.description.dt) == (("u", "v"), 0.25)
    assert area(dataset) == pytest.approx(PLATE_AREA)
    assert_truth(dataset, TIMES)
    assert_truth(dataset, TIMES, field=1, factor=-1)
    assert all(name in imported.notes for name in ("p, rho (--fields p)", "power", "side sets, and left out: flux"))
    dataset = imported(folder, "--fields", "p,rho", *WHOLE)
    assert_truth(dataset, TIMES)
    is_left = dataset.description.domain.positions[:, 0] < 3
    p, rho = np.moveaxis(dataset[0].fields[:], 1, 0)
    assert_allclose(rho, np.where(is_left, np.nan, 2 * p), atol=1e-5)


def test_a_global_variable_is_forcing_if_asked_for(tmp_path, imported):
    path = exodus(tmp_path / "a.exo", *plate())
    assert_allclose(imported(path, "--inputs", "power", *WHOLE)[0].forcing[:, 0, 3], TIMES**2)
    assert "u is on the points, and p on the cells" in imported.refusal(path, "--fields", "u,p")


def test_pieces_that_make_no_whole_are_refused_by_name(tmp_path, imported):
    first = exodus(tmp_path / "a.e.2.0", *plate(), part=slice(0, None, 2))
    assert "a.e.2.1 is not beside it" in imported.refusal(first)
    second = exodus(tmp_path / "a.e.2.1", *plate(), TIMES[:-1], part=slice(1, None, 2))
    assert "a.e.2.1 has 5 times" in imported.refusal(first)
    exodus(second, *plate(), part=slice(1, None, 2))
    assert "Name the first, a.e.2.0" in imported.refusal(second)
    assert_truth(imported(first, *WHOLE), TIMES)


def test_a_file_of_exodus_own_library_is_read_as_that_reads_it(tmp_path, imported):
    path = str(tmp_path / "a.exo")
    source = vtkTimeSourceExample()
    vtkExodusIIWriter(input_connection=source.output_port, file_name=path, write_all_time_steps=True).Write()
    reader = vtkExodusIIReader(file_name=path)
    reader.UpdateInformation()
    reader.SetAllArrayStatus(reader.NODAL, 1)
    times = reader.GetOutputInformation(0).Get(reader.GetExecutive().TIME_STEPS())
    dataset = imported(path, "--fields", "u=Point Value", *WHOLE)
    assert len(times) > 2
    assert_allclose(dataset[0].times - dataset[0].times[0], np.subtract(times, times[0]), atol=1e-6)
    for time, found in zip(times, dataset[0].fields[:, 0], strict=True):
        reader.UpdateTimeStep(time)
        block = vtkCommonDataModel.vtkUnstructuredGrid.SafeDownCast(reader.GetOutput().GetBlock(0).GetBlock(0))
        assert_allclose(np.sort(found), np.sort(block.point_data["Point Value"]), atol=1e-6)
