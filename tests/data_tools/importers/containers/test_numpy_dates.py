"""Dates that are stored as NumPy's datetime64."""

import numpy as np
import pytest
import xarray
import zarr
from numpy.testing import assert_array_equal

from tests.support.importing import WHOLE, noise, npz


@pytest.mark.parametrize(("container", "unit"), [(2, "s"), (3, "ns"), ("npz", "h"), ("npz", "ms"), ("npz", "M")])
def test_dates_become_the_times(tmp_path, imported, container, unit):
    dates = np.datetime64("2021-03", unit) + 6 * np.arange(5)
    arrays = {"u": noise(5, 8), "time": dates, "x": np.arange(8.0)}
    if container == "npz":
        path = npz(tmp_path / "u.npz", **arrays)
    else:
        group = zarr.open_group(path := tmp_path / "u.zarr", mode="w", zarr_format=container)
        for name, values in arrays.items():
            group.create_array(name, data=values)
    dataset = imported(path, *WHOLE)
    stored = xarray.Dataset({"dates": ("frame", dataset[0].times, {"units": dataset.description.time_units})})
    assert_array_equal(xarray.decode_cf(stored).dates, dates.astype("datetime64[ns]"))
