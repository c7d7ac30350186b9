"""Parquet, long tables, TIFF stacks, and archives of other files."""

import shutil
import tarfile

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from tests.support.importing import WHOLE, noise, stacked
from tests.support.labelled import plane, saved

OPEN = (*WHOLE, "--periodic", "none")


@pytest.mark.parametrize("name", ["long.csv", "long.parquet"])
def test_a_long_table_in_any_order_becomes_grids(imported, tmp_path, name):
    source = plane(samples=3, u="", v="").assign_coords(nu=("sample", [0.1, 0.2, 0.3]))
    table = source.to_dataframe().reset_index().sample(frac=1, random_state=0).sort_values("sample")
    getattr(table, f"to_{name[5:]}")(tmp_path / name, index=False)
    dataset = imported(tmp_path / name, *OPEN)
    assert_array_equal(stacked(dataset), np.stack([source.u, source.v], 2))
    assert [trajectory.params["nu"] for trajectory in dataset] == [0.1, 0.2, 0.3] and dataset.description.dt == 0.5


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"imagej": True, "metadata": {"axes": "TYX"}}])
def test_a_tiff_stack_runs_in_time(imported, tmp_path, options):
    tifffile.imwrite(tmp_path / "stack.tif", values := noise(7, 6, 5), **options)
    dataset = imported(tmp_path / "stack.tif", *OPEN)
    assert dataset.description.domain.axis_names == ("y", "x")
    assert_array_equal(dataset[0].fields[:, 0], values)


def test_imagej_gives_channels_a_time_step_and_lengths(imported, tmp_path):
    metadata = {"axes": "TCYX", "finterval": 0.5, "unit": "um"}
    tifffile.imwrite(tmp_path / "a.tif", values := noise(7, 2, 6, 5), imagej=True, resolution=(4, 4), metadata=metadata)
    dataset = imported(tmp_path / "a.tif", *OPEN)
    assert_array_equal(dataset[0].fields, values)
    assert dataset.description.dt == 0.5 and [axis.length for axis in dataset.description.domain.axes] == [1.5, 1.25]


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_an_archive_gives_what_its_files_give(imported, tmp_path, kind, suffix):
    source = plane()
    for name, frames in (("b", slice(3)), ("a", slice(3, 6))):
        saved(source.isel(time=frames), tmp_path / f"in/{name}{suffix}")
    archive = shutil.make_archive(tmp_path / "download", kind, tmp_path, "in")
    assert_array_equal(imported(archive, *OPEN)[0].fields[:, 0], source.u)


def test_an_archive_cannot_write_outside_its_folder(imported, tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(saved(plane(), tmp_path / "a.nc"), "../../escaped.nc")
    assert "outside the destination" in imported.refusal(tmp_path / "a.tar")


@pytest.mark.parametrize("ending", ["\r", "\r\n"])
def test_a_comsol_table_may_end_its_lines_in_any_way(imported, tmp_path, ending):
    titles = " ".join(f"u (m) @ t={frame}" for frame in range(4))
    rows = [" ".join(map(str, [x, y, *noise(4) + x + y])) for x in range(3) for y in range(2)]
    lines = ["% Model: a.mph", "% Version: COMSOL 6.1", "% Dimension: 2", "% Nodes: 6", f"% X Y {titles}", *rows]
    (tmp_path / "lf.txt").write_bytes("\n".join(lines).encode())
    (tmp_path / "other.txt").write_bytes(ending.join(lines).encode())
    expected = imported(tmp_path / "lf.txt", *WHOLE)[0].fields
    assert expected.shape == (4, 1, 6)
    assert_array_equal(imported(tmp_path / "other.txt", *WHOLE)[0].fields, expected)


def test_an_unknown_format_is_refused_with_a_way_to_convert_it(imported, tmp_path):
    (tmp_path / "a.bin").write_bytes(bytes(range(256)))
    assert "opmix.import_dataset" in imported.refusal(tmp_path / "a.bin")
