"""Create a layout's variables in HDF5, NetCDF or Zarr. Each library then takes `file[name][index] = values`."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from data_tools.forecasts.layout import Layout

_CHUNK_VALUES = 2**20
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."  # by which NetCDF readers know one


@contextmanager
def hdf5_file(path: Path, layout: Layout) -> Iterator[Any]:
    """Create an HDF5 file with dimension scales, and yield it open."""
    import h5py

    fields = [layout.variables[place.variable] for place in layout.places]
    field_dimensions = {dimension for field in fields for dimension in field.dimensions}
    with _first_error(), h5py.File(path, "w", track_order=True) as file:
        file.attrs.update(_flat(layout.attrs))
        for name, (dimensions, values, attrs) in layout.variables.items():
            dtype = layout.dtype if values is None else values.dtype
            if dtype.kind == "U":
                dtype, values = h5py.string_dtype(), np.asarray(values, object)
            shape = [layout.sizes[dimension] for dimension in dimensions]
            dataset = file.create_dataset(name, shape, dtype, values, fillvalue=np.nan if values is None else None)
            dataset.attrs.update(_flat(attrs) | ({"_FillValue": layout.dtype.type("nan")} if values is None else {}))
            if dimensions == (name,):
                dataset.make_scale(name)
        for name in sorted(field_dimensions - layout.variables.keys()):
            file.create_dataset(name, data=np.arange(layout.sizes[name])).make_scale(_BARE_DIMENSION)
        for name, (dimensions, _, _) in layout.variables.items():
            if dimensions != (name,) and all(one in file and file[one].is_scale for one in dimensions):
                for axis, dimension in zip(file[name].dims, dimensions, strict=True):
                    axis.attach_scale(file[dimension])
        yield file


@contextmanager
def netcdf_file(path: Path, layout: Layout) -> Iterator[Any]:
    """Create a NetCDF-4 file, and yield it open."""
    import netCDF4

    with netCDF4.Dataset(path, "w") as file:
        file.setncatts(_flat(layout.attrs))
        for name, size in layout.sizes.items():
            file.createDimension(name, size)
        for name, (dimensions, values, attrs) in layout.variables.items():
            if values is None:
                file.createVariable(name, layout.dtype, dimensions, fill_value=np.nan)
            else:
                file.createVariable(name, values.dtype, dimensions)[...] = values
            file[name].setncatts(_flat(attrs))
        yield file


@contextmanager
def zarr_store(path: Path, layout: Layout) -> Iterator[Any]:
    """Create a Zarr folder, and yield its group. It is of version 2, which every version of xarray reads."""
    import zarr

    group = zarr.open_group(path, mode="w", zarr_format=2, attributes=_as_json(layout.attrs))
    frames = max(_CHUNK_VALUES // math.prod(layout.sizes[dimension] for dimension in layout.space), 1)
    for name, (dimensions, values, attrs) in layout.variables.items():
        shape = tuple(layout.sizes[dimension] for dimension in dimensions)
        attributes = _as_json(attrs) | {"_ARRAY_DIMENSIONS": list(dimensions)}
        if values is None:
            longest = {**{dimension: layout.sizes[dimension] for dimension in layout.space}, layout.time: frames}
            chunks = tuple(min(longest.get(dimension, 1), layout.sizes[dimension]) for dimension in dimensions)
            group.create_array(
                name, shape=shape, dtype=layout.dtype, chunks=chunks, fill_value=np.nan, attributes=attributes
            )
        else:
            array = group.create_array(name, shape=shape, dtype=values.dtype, fill_value=None, attributes=attributes)
            array[...] = values
    yield group
    zarr.consolidate_metadata(path, zarr_format=2)


@contextmanager
def _first_error() -> Iterator[None]:
    """Raise the error of a write that failed, as on a full disk, and not that of closing the file after it."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error.__context__, OSError):
            raise error.__context__ from None
        raise


def _flat(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes as text or numbers, which is all that NetCDF holds. Anything else becomes JSON."""

    def flat(value: Any) -> Any:
        members = value if isinstance(value, list | tuple) and value else [value]
        are_numbers = all(isinstance(one, int | float | np.number | np.ndarray) for one in members)
        is_plain = isinstance(value, str) or (are_numbers and np.asarray(value).dtype.kind in "iuf")
        return value if is_plain else json.dumps(value, default=_listed)

    return {name: flat(value) for name, value in attrs.items()}


def _as_json(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(dict(attrs), default=_listed))


def _listed(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
