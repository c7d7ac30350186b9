"""Made-up radar files, whose counts are a known function of azimuth and range, or of x and y."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.importing import WHOLE, boundaries, hdf5, stacked

RAYS, BINS = 12, 5
COUNTS = (10 + 10 * np.arange(RAYS)[:, None] + np.arange(BINS)).astype("u1")
PACKING = {"gain": 0.5, "offset": -32.0, "nodata": 255.0, "undetect": 0.0}


def odim(path, arrays, attrs, kind="SCAN", minute=0, version="V2_2"):
    what = {"object": kind, "date": "20230420", "time": f"06{minute:02d}00"}
    attrs = {"/": {"Conventions": f"ODIM_H5/{version}"}, "what": what} | attrs
    fixed = {g: {k: np.bytes_(v) if isinstance(v, str) else v for k, v in own.items()} for g, own in attrs.items()}
    path.parent.mkdir(exist_ok=True)
    return hdf5(path, {f"{group}/data": values for group, values in arrays.items()}, fixed)


def sweep(number=1, quantity="DBZH", how=(), **where):
    return {
        f"dataset{number}/where": {"elangle": 0.5, "rstart": 1.0, "rscale": 500.0, "a1gate": 7} | where,
        f"dataset{number}/what": {"product": "SCAN"},
        f"dataset{number}/how": dict(how),
        f"dataset{number}/data1/what": {"quantity": quantity} | PACKING,
    }


def coordinates(dataset):
    return [
        axis.origin + (np.arange(axis.size) + 0.5 * (not axis.periodic)) * axis.length / axis.size
        for axis in dataset.description.domain.axes
    ]


@pytest.mark.parametrize("seed", range(4))
def test_scans_with_any_first_ray_direction_and_packing(imported, tmp_path, seed):
    random = np.random.default_rng(seed)
    for name, frame in zip("abc", random.permutation(3), strict=True):
        direction = random.choice([1, -1])
        rays = np.roll(np.arange(RAYS), random.integers(RAYS))[::direction]
        middles = 30 * rays + 15 + random.uniform(-2, 2, RAYS)
        how = {"startazA": (middles - 15 * direction) % 360, "stopazA": (middles + 15 * direction) % 360}
        if random.random() < 0.5:
            how = {"azangles": ",".join(f"{a:.2f}:{b:.2f}" for a, b in zip(*how.values(), strict=True))}
        attrs = sweep(how=how)
        attrs["dataset1/data1/what"]["gain"] = 0.5 / (finer := random.integers(1, 5))
        attrs["dataset1/data1/what"]["nodata"] = 65535.0
        counts = (COUNTS[rays] + frame).astype("u2") * finer
        odim(tmp_path / "in" / name, {"dataset1/data1": counts}, attrs, minute=5 * frame)
    dataset = imported(tmp_path / "in", *WHOLE)
    assert_allclose(dataset[0].fields[:, 0], (COUNTS + np.arange(3)[:, None, None]) / 2 - 32, atol=1e-5)
    assert (dataset.description.dt, dataset.description.units["DBZH"]) == (300, "dBZ")
    assert boundaries(dataset) == ["periodic", "open"]
    assert_allclose(coordinates(dataset)[0], 15 + 30 * np.arange(RAYS))


@pytest.mark.parametrize(("quantity", "without_echo"), [("DBZH", -32), ("RATE", 0), ("VRADH", np.nan)])
def test_nodata_is_masked_and_undetect_goes_by_the_quantity(imported, tmp_path, quantity, without_echo):
    counts = COUNTS.copy()
    counts[0, :2] = 255, 0
    path = odim(tmp_path / "scan.h5", {"dataset1/data1": counts}, sweep(quantity=quantity))
    assert_array_equal(imported(path, *WHOLE, "--axes", "y,x")[0].fields[0, 0, 0, :3], [np.nan, without_echo, -26])
    assert "undetect" in imported.notes


@pytest.mark.parametrize(("version", "start"), [("V2_3", 1.0), ("V2_4", 1000.0)])
def test_a_sector_across_north_and_the_unit_of_rstart(imported, tmp_path, version, start):
    attrs = sweep(rstart=start, startaz=350.0, stopaz=14.0)
    dataset = imported(odim(tmp_path / "scan.h5", {"dataset1/data1": COUNTS}, attrs, version=version), *WHOLE)
    assert_array_equal(dataset[0].fields[0, 0], COUNTS / 2 - 32)
    assert_allclose(np.concatenate(coordinates(dataset)), [*range(351, 374, 2), *range(1250, 3500, 500)])


def test_a_scan_in_elevation_from_the_top_down(imported, tmp_path):
    edges = np.arange(RAYS, -1.0, -1)
    attrs = sweep(az_angle=90.0, how={"startelA": edges[:-1], "stopelA": edges[1:]})
    dataset = imported(odim(tmp_path / "rhi.h5", {"dataset1/data1": COUNTS}, attrs, "ELEV"), *WHOLE)
    assert_array_equal(dataset[0].fields[0, 0], COUNTS[::-1] / 2 - 32)
    assert_allclose(coordinates(dataset)[0], np.arange(RAYS) + 0.5)


def test_a_volume_has_a_field_for_each_elevation(imported, tmp_path):
    arrays = {"dataset1/data1": COUNTS[:, :3] + 2, "dataset2/data1": COUNTS, "dataset3/data1": COUNTS + 4}
    arrays["dataset2/data1/quality1"] = COUNTS
    attrs = sweep(1, elangle=10.0) | sweep(2) | sweep(3, elangle=20.0, rscale=100.0)
    attrs["dataset2/data1/quality1/how"] = {"task": "clutter"}
    path = odim(tmp_path / "volume.h5", arrays, attrs, "PVOL")
    dataset = imported(path, *WHOLE)
    assert dataset.description.fields == ("DBZH_0.5", "DBZH_10")
    assert_array_equal(dataset[0].fields[0], [COUNTS / 2 - 32, np.where(np.arange(BINS) < 3, COUNTS / 2 - 31, np.nan)])
    assert "Left out: DBZH_clutter_0.5" in imported.notes and "(--fields DBZH_20)" in imported.notes
    assert_array_equal(imported(path, *WHOLE, "--fields", "DBZH_20")[0].fields[0, 0], COUNTS / 2 - 30)
    assert_array_equal(imported(path, *WHOLE, "--inputs", "DBZH_clutter_0.5")[0].static[0], COUNTS)


@pytest.mark.parametrize("is_geographic", [False, True])
def test_a_composite_inherits_its_packing_and_has_its_first_row_in_the_north(imported, tmp_path, is_geographic):
    values = COUNTS.astype("f4")
    values[0, :2] = -9999.9, -8888.8
    where = {"xscale": 2000.0, "yscale": np.array([1000.0]), "UL_x": 100.0, "UL_y": 50000.0, "projdef": "+proj=laea"}
    if is_geographic:
        where |= {"projdef": "+proj=longlat", "LL_lat": 40.0, "UR_lat": 52.0, "LL_lon": -5.0, "UR_lon": 5.0}
    attrs = {"where": where}
    for number, minute in ((1, 15), (2, 0)):
        packing = {"gain": 2.0 * number, "offset": 1.0, "nodata": -9999.9, "undetect": -8888.8}
        attrs[f"dataset{number}/what"] = packing | {
            "quantity": "RATE",
            "enddate": "20230420",
            "endtime": f"07{minute:02d}00",
        }
    path = odim(tmp_path / "composite.h5", {"dataset1/data1": values, "dataset2/data1": values}, attrs, "COMP")
    dataset = imported(path, *WHOLE)
    truth = np.multiply.outer([4.0, 2.0], COUNTS) + 1
    truth[:, 0, :2] = np.nan, 0
    assert_array_equal(dataset[0].fields[:, 0], truth[:, ::-1])
    assert dataset.description.dt == 900
    assert_allclose([along[0] for along in coordinates(dataset)], [40.5, -4] if is_geographic else [38500, 1100])


def test_the_files_of_two_radars_are_two_runs(imported, tmp_path):
    for site, minute in itertools.product(range(2), range(3)):
        attrs = sweep() | {"where": {"lat": 50.0 + site, "lon": 4.0}}
        counts = COUNTS + 20 * site + 2 * minute
        odim(tmp_path / f"in/{minute}{'ab'[site]}.h5", {"dataset1/data1": counts}, attrs, minute=5 * minute)
    found = [trajectory.fields[:, 0, 0, 0].tolist() for trajectory in imported(tmp_path / "in", *WHOLE)]
    assert found == [[-27, -26, -25], [-17, -16, -15]]


@pytest.mark.parametrize("delay", [0, 1])
def test_a_file_for_each_elevation(imported, tmp_path, delay):
    for number, frame in itertools.product(range(2), range(3)):
        counts, minute = COUNTS + 20 * number + 2 * frame, 5 * frame + delay * number
        odim(
            tmp_path / f"in/{frame}{number}.h5", {"dataset1/data1": counts}, sweep(elangle=1.0 + number), minute=minute
        )
    dataset = imported(tmp_path / "in", *WHOLE)
    assert dataset.description.fields == (("DBZH",) if delay else ("DBZH_1", "DBZH_2"))
    assert [one.params for one in dataset] == ([{"elevation": 1}, {"elevation": 2}] if delay else [{}])
    assert_array_equal(stacked(dataset)[..., 0, 0].swapaxes(1, 2).reshape(2, 3), [[-27, -26, -25], [-17, -16, -15]])


def test_a_vertical_profile(imported, tmp_path):
    attrs = {"where": {"interval": 200.0, "minheight": 0.0}, "dataset1/data1/what": {"quantity": "ff", "nodata": 10.0}}
    dataset = imported(odim(tmp_path / "profile.h5", {"dataset1/data1": COUNTS[:, :1]}, attrs, "VP"), *WHOLE)
    assert_array_equal(dataset[0].fields[0, 0], [np.nan, *COUNTS[1:, 0]])
    assert_allclose(coordinates(dataset)[0], 100 + 200 * np.arange(RAYS))
