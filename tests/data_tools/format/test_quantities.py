"""Quantities in the stored form of a dataset."""

import json

import numpy as np
import pytest

from data_tools.errors import OpmixError
from data_tools.format.dataset import open_dataset
from data_tools.format.writing import write_dataset
from data_tools.geometry.domain import Axis, Grid
from data_tools.trajectory import Trajectory

NAMES = {"family": "wave", "domain": Grid((Axis("x", 16),)), "fields": ["u"]}


def run(start, stop):
    times = np.arange(start, stop, dtype=float)
    fields = np.sin(np.arange(16) + 0.37 * times[:, None, None])
    return Trajectory(fields, times=times, quantities=np.stack([times / 2, -times], axis=1))


@pytest.mark.parametrize("compress", [False, True])
def test_a_long_run_that_grows_keeps_its_quantities_and_their_statistics(tmp_path, compress):
    write_dataset(tmp_path / "d", {"train": [run(0, 100)]}, quantities=["drag", "lift"], compress=compress, **NAMES)
    with pytest.warns(UserWarning, match="already"):
        write_dataset(tmp_path / "d", {"train": [run(90, 150)]}, quantities=["drag", "lift"], append=True, **NAMES)
    dataset = open_dataset(tmp_path / "d")
    np.testing.assert_array_equal(dataset[0].quantities, run(0, 150).quantities)
    np.testing.assert_array_equal(dataset.read(0, 60, 70).quantities, run(60, 70).quantities)
    assert dataset.manifest.statistics["quantities"].mean == pytest.approx((149 / 4, -149 / 2))


def test_only_a_dataset_with_quantities_needs_the_new_version(tmp_path):
    gappy = run(0, 5)
    gappy.quantities[2, 0] = np.nan
    write_dataset(tmp_path / "with", {"train": [gappy]}, quantities=["drag", "lift"], allow_missing=True, **NAMES)
    write_dataset(tmp_path / "without", {"train": [Trajectory(gappy.fields)]}, **NAMES)
    has, lacks = (json.loads((tmp_path / name / "manifest.json").read_text()) for name in ("with", "without"))
    assert (has["format_version"], lacks["format_version"], "quantities" in lacks) == (3, 2, False)
    np.testing.assert_array_equal(open_dataset(tmp_path / "with")[0].quantities, gappy.quantities)
    with pytest.raises(OpmixError, match="quantities"):
        write_dataset(tmp_path / "without", {"train": [run(7, 12)]}, quantities=["a", "b"], append=True, **NAMES)


@pytest.mark.parametrize(("names", "cause"), [(["drag"], r"quantities has shape \(5, 2\)"), (["u", "lift"], "Rename")])
def test_names_that_do_not_fit_are_refused(tmp_path, names, cause):
    with pytest.raises(OpmixError, match=cause):
        write_dataset(tmp_path / "d", {"train": [run(0, 5)]}, quantities=names, **NAMES)
