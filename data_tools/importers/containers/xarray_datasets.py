"""An xarray.Dataset, which may be lazy. xarray has decoded its values, and turns its dates back into numbers."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray

from data_tools.importers.containers.archive import WRF_TIMES, Archive, Key, Stored, is_numeric

_CODERS = (xarray.coders.CFDatetimeCoder(), xarray.coders.CFTimedeltaCoder())


def open_xarray(dataset: Any, kind: str = "xarray") -> Archive:
    """Index the variables of a dataset."""
    archive = Archive(kind, {}, {"": dataset.attrs})
    for name, variable in dataset.variables.items():
        for coder in _CODERS:
            variable = coder.encode(variable, name)
        if not is_numeric(variable.dtype):
            is_axis = (variable.dims == (name,) or name == WRF_TIMES) and variable.size
            archive.add_other(str(name), variable.shape if is_axis else (), variable.to_numpy)
        elif variable.size:
            archive.arrays[str(name)] = _stored(variable)
    for name, field in dataset.data_vars.items():
        further = [str(coordinate) for coordinate in field.coords if coordinate not in field.dims]
        if further and (array := archive.arrays.get(str(name))):
            archive.arrays[str(name)] = replace(array, attrs={**array.attrs, "coordinates": " ".join(further)})
    return archive


def _stored(variable: Any) -> Stored:
    def read(key: Key) -> np.ndarray:
        return np.asarray(variable[key].values)

    dimensions = tuple(map(str, variable.dims))
    return Stored(variable.shape, variable.dtype, read, variable.attrs, dimensions, None, marks_missing=True)
