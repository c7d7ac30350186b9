"""Small files in the layouts of published datasets."""

import json

import netCDF4
import numpy as np
from tfrecord import TFRecordWriter

from launchers.config.catalogue import RECIPES, choices
from opmix import Mesh
from tests.support.importing import hdf5, noise

DOWNLOADS = [name for name in choices("recipe") if "Needs files=" in (RECIPES / f"recipe/{name}.yaml").read_text()]
POINTS = np.random.default_rng(0).random((11, 2)).astype(np.float32)
MESH = Mesh(POINTS)


def well(path, dimensions, fields, times, root=None, more=None):
    """fields: by name, (rank, values, sample_varying, time_varying, dim_varying)."""
    path.parent.mkdir(exist_ok=True)
    arrays = {f"dimensions/{name}": values for name, values in (dimensions | {"time": times}).items()}
    attrs = {"/": root or {}, "dimensions": {"spatial_dims": list(dimensions)}}
    for rank in range(3):
        attrs[f"t{rank}_fields"] = {"field_names": [name for name, field in fields.items() if field[0] == rank]}
    for name, (rank, values, *flags) in fields.items():
        arrays[f"t{rank}_fields/{name}"] = values
        attrs[f"t{rank}_fields/{name}"] = dict(
            zip(("sample_varying", "time_varying", "dim_varying"), flags, strict=True)
        )
    more_arrays, more_attrs = more or ({}, {})
    return hdf5(path, arrays | more_arrays, attrs | more_attrs)


def records(path, values, moved=None):
    static = {
        "cells": MESH.cells.astype(np.int32),
        "mesh_pos": POINTS,
        "node_type": np.arange(11, dtype=np.int32)[:, None],
    }
    writer = TFRecordWriter(str(path))
    for number, frames in enumerate(values):
        arrays = {name: array[None] for name, array in static.items()} | {
            "velocity": frames[..., :2],
            "pressure": frames[..., 2:],
        }
        arrays["mesh_pos"] = arrays["mesh_pos"] + np.float32(number == moved)
        writer.write({name: (array.tobytes(), "byte") for name, array in arrays.items()})
    writer.close()
    features = {
        name: {
            "type": "static" if name in static else "dynamic",
            "shape": [len(a), -1, a.shape[2]],
            "dtype": str(a.dtype),
        }
        for name, a in arrays.items()
    }
    path.with_name("meta.json").write_text(json.dumps({"dt": 2e-4, "field_names": list(arrays), "features": features}))
    return path


def write_download(recipe, folder, learnable=False):
    """What a user of that recipe would have fetched. Returns its `files=`.

    The values are noise. If they are to be `learnable`, each frame that the recipe takes is minus the one before.
    """

    def frames(*shape, time, stride=1):
        if not learnable:
            return noise(*shape)
        signs = (-1) ** (np.arange(shape[time]) // stride)
        return noise(*shape).take([0], time) * signs.reshape(-1, *[1] * (len(shape) - time - 1)).astype(np.float32)

    folder.mkdir()
    if recipe == "pdebench":
        coordinates = {"x-coordinate": (np.arange(16) + 0.5) / 16, "t-coordinate": np.arange(7) / 100}
        return hdf5(
            folder / "1D_Burgers_Sols_Nu0.001.hdf5",
            {"tensor": frames(10, 6, 16, time=1), **coordinates},
            {"/": {"Nu": 1e-3}},
        )
    if recipe == "planetswe":
        dimensions = {"theta": np.arccos(np.polynomial.legendre.leggauss(8)[0]), "phi": np.arange(16) * np.pi / 8}
        for run, split in enumerate(("train", "train", "valid", "test")):
            values = frames(4, 1, 6, 8, 16, 3, time=2)[run]
            flags = (True, True, [True, True])
            fields = {"height": (0, values[..., 0], *flags), "velocity": (1, values[..., 1:], *flags)}
            path = folder / split / f"planetswe_IC{run:02d}_s1.hdf5"
            well(path, dimensions, fields, np.arange(6), {"grid_type": "equiangular"})
    elif recipe == "sst":
        for year in (0, 1):
            axes = {
                "time": 66474.0 + 120 * year + np.arange(120),
                "lat": np.arange(-88.0, 90, 4),
                "lon": np.arange(1.0, 360, 3),
            }
            values = frames(240, 45, 120, time=0)[120 * year :][:120]
            with _netcdf(folder / f"sst.day.mean.{1982 + year}.nc", "sst", axes, values) as file:
                file["time"].units = "days since 1800-01-01 00:00:00"
        return folder / "sst.day.mean.*.nc"
    elif recipe == "sse":
        values = frames(240, 9, 8, time=0)
        values[5, :2] = np.nan
        _netcdf(
            folder / "surfaces.nc", "Z", {"count": np.arange(240), "X": np.arange(9), "Y": np.arange(8)}, values
        ).close()
    elif recipe.startswith("ett"):
        hours = np.datetime64("2016-07-01T00:00:00") + np.arange(3100) * np.timedelta64(1, "h")
        pairs = zip(hours, frames(3100, 7, time=0), strict=True)
        rows = (f"{str(hour).replace('T', ' ')},{','.join(map(str, values))}" for hour, values in pairs)
        (folder / "ETTh1.csv").write_text("\n".join(["date,HUFL,HULL,MUFL,MULL,LUFL,LULL,OT", *rows]))
    else:
        for place, split in enumerate(("train", "valid", "test")):
            records(folder / f"{split}.tfrecord", frames(3, 2, 145, 11, 3, time=2, stride=24)[place])
    return folder


def _netcdf(path, name, axes, values):
    file = netCDF4.Dataset(path, "w")
    for axis, coordinates in axes.items():
        file.createDimension(axis, len(coordinates))
        file.createVariable(axis, "f8", (axis,))[:] = coordinates
    file.createVariable(name, "f4", tuple(axes))[:] = values
    return file
