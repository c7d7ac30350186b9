"""Without a file reader's library, only what needs it stops, and that says what to install."""

import itertools
import sys

import h5py
import numpy as np
import pytest
import xarray

import opmix
from data_tools.units import conversion
from launchers.cli import main

UNITS = ["ns", "us", "ms", "s", "sec", "Seconds", "min", "minutes", "h", "hr", "hours", "d", "DAYS", "weeks", "months"]
UNITS += ["yr", "years"]


def test_units_of_time_convert_without_cf_units_as_with_it(monkeypatch):
    pytest.importorskip("cf_units")
    pairs = [*itertools.permutations(UNITS, 2), *((other, "seconds") for other in ("m", "S", "H", "m s-1", "steps"))]
    expected = [conversion(*pair) for pair in pairs]
    monkeypatch.setitem(sys.modules, "cf_units", None)
    assert [conversion(*pair) for pair in pairs] == [one and pytest.approx(one, rel=1e-12, abs=0) for one in expected]
    with pytest.raises(opmix.OpmixError, match="Converting K to degC needs cf-units"):
        conversion("K", "degC")


def test_a_file_names_the_library_that_it_lacks_and_others_are_read(tmp_path, monkeypatch, capsys):
    values = np.random.default_rng(0).standard_normal((40, 16)).astype(np.float32)
    xarray.Dataset({"u": (("time", "x"), values)}).to_netcdf(tmp_path / "u.nc")
    with h5py.File(tmp_path / "u.h5", "w") as file:
        file["u"] = values
    monkeypatch.setitem(sys.modules, "netCDF4", None)
    monkeypatch.chdir(tmp_path)
    assert main(["import", "u.nc", "--out", "one"]) == 1
    assert "u.nc cannot be read. This needs netCDF4, which is not installed. Run: pip" in capsys.readouterr().err
    assert main(["import", "u.h5", "--out", "other", "--axes", "time,x", "--split", "train=1"]) == 0
    assert (opmix.open_dataset("other")[0].fields[:, 0] == values).all()


def test_a_forecast_names_the_library_that_its_file_lacks(toys, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "zarr", None)
    given = [str(toys / "pretrained"), str(toys / "torus")]
    assert main(["predict", *given, "--steps", "1", "--out", str(tmp_path / "u.zarr")]) == 1
    assert "opmix: This needs zarr, which is not installed" in capsys.readouterr().err
