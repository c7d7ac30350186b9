"""What a TIFF file says of its pixels: where they lie, which are missing, and what they are worth."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.importing import WHOLE, noise

OPEN = (*WHOLE, "--periodic", "none")
BANDS = """<GDALMetadata><Item name="SCALE" sample="1" role="scale">0.5</Item>
<Item name="OFFSET" sample="1" role="offset">270</Item><Item name="UNITTYPE" sample="1" role="unittype">K</Item>
</GDALMetadata>"""


@pytest.mark.parametrize("planes", ["contig", "separate"])
def test_geotiff_goes_by_its_map_and_is_unpacked_and_masked(imported, tmp_path, planes):
    stored = np.arange(3 * 2 * 4 * 5, dtype=np.int16).reshape(3, 2, 4, 5)
    stored[:, :, 0, 1] = -9999
    tags = [
        (33550, "d", 3, (2, 1, 0)),
        (33922, "d", 6, (0, 0, 0, 10, 50, 0)),
        (34735, "H", 8, (1, 1, 0, 1, 1024, 0, 1, 2)),
        (42112, "s", 0, BANDS),
        (42113, "s", 0, "-9999"),
    ]
    (folder := tmp_path / "in").mkdir()
    for day, bands in enumerate(stored, 1):
        image = bands if planes == "separate" else np.moveaxis(bands, 0, -1)
        options = {"photometric": "minisblack", "planarconfig": planes, "extratags": tags, "metadata": None}
        tifffile.imwrite(folder / f"sst_2020-01-0{day}.tif", image, **options)
    dataset = imported(folder, *WHOLE)
    expected = np.where(stored == -9999, np.nan, stored * [[[1]], [[0.5]]] + [[[0]], [[270]]])
    assert_array_equal(dataset[0].fields, expected[:, :, ::-1])
    assert_allclose(dataset.description.domain.points(), np.mgrid[46.5:50, 11:20:2])
    assert dataset.description.units == {"u_1": "K"}


def test_a_mask_hides_pixels_and_a_preview_is_left_out(imported, tmp_path):
    values, is_shown = noise(4, 8, 8), np.tri(8, dtype=bool)
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(values, photometric="minisblack")
        tiff.write(is_shown, photometric="mask", subfiletype=4)
        tiff.write(values[0, :3, :5])
    assert_array_equal(imported(tmp_path / "a.tif", *OPEN)[0].fields[:, 0], np.where(is_shown, values, np.nan))
    assert "left out: 1 like (3, 5)" in imported.notes


def test_imagejs_calibration_and_omes_steps(imported, tmp_path):
    stored = np.arange(5 * 6 * 7, dtype=np.uint16).reshape(5, 6, 7)
    tifffile.imwrite(tmp_path / "a.tif", stored, imagej=True, metadata={"axes": "TYX", "cf": 0, "c0": -100, "c1": 2})
    assert_array_equal(imported(tmp_path / "a.tif", *OPEN)[0].fields[:, 0], 2.0 * stored - 100)
    steps = {"axes": "TYX", "TimeIncrement": 0.25, "PhysicalSizeX": 2, "PhysicalSizeY": 3}
    tifffile.imwrite(tmp_path / "a.ome.tif", stored, metadata=steps)
    description = imported(tmp_path / "a.ome.tif", *OPEN).description
    assert description.dt == 0.25 and [axis.length for axis in description.domain.axes] == [18, 14]


@pytest.mark.parametrize("options", [{"compression": "zlib", "metadata": None}, {"imagej": True}])
def test_a_stack_that_lacks_pages_is_refused(imported, tmp_path, options):
    tifffile.imwrite(path := tmp_path / "a.tif", noise(9, 16, 16), **options)
    with tifffile.TiffFile(path) as tiff:
        end = tiff.pages[5].dataoffsets[0] + tiff.pages[5].databytecounts[0]
    path.write_bytes(path.read_bytes()[:end])
    assert "is cut short" in imported.refusal(path)


def test_alpha_masks_a_map_but_is_a_field_of_any_other_image(imported, tmp_path):
    stored = np.arange(1, 481, dtype=np.uint16).reshape(4, 5, 6, 4)
    stored[:, 1, 2, 3] = 0
    options = {"photometric": "rgb", "extrasamples": ["unassalpha"]}
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    assert_array_equal(imported(tmp_path / "a.tif", *OPEN)[0].fields, np.moveaxis(stored, 3, 1))
    tifffile.imwrite(tmp_path / "a.tif", stored, extratags=[(34735, "H", 8, (1, 1, 0, 1, 1024, 0, 1, 1))], **options)
    expected = np.where(stored[..., 3:] == 0, np.nan, stored[..., :3])
    assert_array_equal(imported(tmp_path / "a.tif", *OPEN)[0].fields, np.moveaxis(expected, 3, 1))
