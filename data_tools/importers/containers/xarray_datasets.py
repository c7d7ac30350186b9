"""An xarray.Dataset, which may be lazy. xarray has decoded its values, and turns its dates back into numbers."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray

from data_tools.importers.containers.archive import Archive, Key, Stored, is_numeric, unpack

_CODERS = (xarray.coders.CFDatetimeCoder(), xarray.coders.CFTimedeltaCoder())


def open_xarray(dataset: Any, kind: str = "xarray") -> Archive:
    """Index the variables of a dataset."""
    archive = Archive(kind, {}, {"": dataset.attrs})
    for name, variable in dataset.variables.items():
        for coder in _CODERS:
            variable = coder.encode(variable, name)
        if not is_numeric(variable.dtype):
            shape = (variable.shape or (1,)) if variable.size else ()
            archive.add_other(str(name), shape, variable.to_numpy, "".join(map(str, variable.dims)))
        elif variable.size:
            # It may have been opened with its values still packed.
            archive.arrays[str(name)] = replace(unpack(_stored(variable)), marks_missing=True)
    for name, field in dataset.data_vars.items():
        further = [str(coordinate) for coordinate in field.coords if coordinate not in field.dims]
        if further and (array := archive.arrays.get(str(name))):
            archive.arrays[str(name)] = replace(array, attrs={**array.attrs, "coordinates": " ".join(further)})
    return archive


def _stored(variable: Any) -> Stored:
    def read(key: Key) -> np.ndarray:
        return np.asarray(variable[key].values)

    dimensions = tuple(map(str, variable.dims))
    # xarray takes no heed of a valid range, and keeps it through arithmetic. It holds only for values that are packed.
    stale = ("valid_range", "valid_min", "valid_max") if variable.dtype.kind == "f" else ()
    attrs = {name: value for name, value in variable.attrs.items() if name not in stale}
    return Stored(variable.shape, variable.dtype, read, attrs, dimensions, None)
