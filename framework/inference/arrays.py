"""Take arrays as people have them: NumPy's of any byte order, stride or mask, lists, and xarray's."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from data_tools.errors import OpmixError
from data_tools.geometry.domain import Sphere
from data_tools.importers.options import FIELD, MEANINGS, SAMPLE, TIME
from data_tools.trajectory import Description
from data_tools.units import NO_CONVERSION, conversion


def as_tensor(values: Any, name: str) -> Tensor:
    """The values as a tensor, with NaN where they are masked. A tensor stays as it is, with its graph."""
    if isinstance(values, Tensor):
        return values
    if isinstance(values, int | float):
        return torch.tensor(float(values), dtype=torch.float64)
    try:
        if isinstance(values, list | tuple) and values:
            return torch.stack([as_tensor(item, name) for item in values])
        array = np.ma.asarray(values.to_numpy() if hasattr(values, "to_numpy") else values)
        floats = array.astype(np.float32 if array.dtype.itemsize <= 4 else np.float64, casting="same_kind")
    except (TypeError, ValueError, RuntimeError) as error:
        raise OpmixError(f"{name} is no array of real numbers: {error}") from None
    return torch.from_numpy(np.ma.filled(floats, np.nan).copy(order="C"))


def is_labelled(values: Any) -> bool:
    """Whether this is a Dataset or a DataArray of xarray."""
    return not isinstance(values, Tensor) and type(values).__module__.startswith("xarray")


class Unlabelled(NamedTuple):
    """An xarray's values in a model's order of axes and fields."""

    values: Tensor  # (batch, time, field, *space)
    last_time: Any  # a date, or None
    is_flipped: bool  # its latitudes ran from south to north


def unlabelled(data: Any, group: str, description: Description | None) -> Unlabelled:
    """Order an xarray's axes by their names. `group` is "fields", "static" or "forcing"."""
    wanted: tuple[str, ...] = getattr(description, group) if description else ()
    if hasattr(data, "data_vars"):
        names = [name for name in data.data_vars if name in wanted] or list(data.data_vars)
        for name in names:
            _require_units(data[name], name, description)
        data = data[names].to_dataarray("field")
    else:
        _require_units(data, wanted[0] if len(wanted) == 1 else data.name, description)
    meanings = {name: MEANINGS.get(str(name).lower().removeprefix("valid_"), name) for name in data.dims}
    leading = [SAMPLE, FIELD] if group == "static" else [SAMPLE, TIME, FIELD]
    if not set(meanings.values()) & set(leading):  # then only their order can say what they are
        return Unlabelled(as_tensor(data, group), None, False)
    dims = {meaning: name for name, meaning in meanings.items()}
    space = [meaning for meaning in dims if meaning not in leading]
    axes = [MEANINGS.get(name.lower(), name) for name in description.domain.axis_names] if description else space
    space = axes if sorted(axes) == sorted(space) else space
    if FIELD in dims and dims[FIELD] in data.coords and set(wanted) & set(data[dims[FIELD]].values.tolist()):
        if missing := [name for name in wanted if name not in data[dims[FIELD]].values]:
            raise OpmixError(f"The xarray lacks {', '.join(missing)}, which the model needs among its {group}.")
        data = data.sel({dims[FIELD]: list(wanted)})
    is_flipped = False
    if description and isinstance(description.domain, Sphere) and dims.get("latitude") in data.coords:
        if is_flipped := bool(data[dims["latitude"]][0] < data[dims["latitude"]][-1]):
            data = data.isel({dims["latitude"]: slice(None, None, -1)})
        _require_longitudes(data.coords.get(dims.get("longitude")), description.domain)
    data = data.expand_dims([meaning for meaning in leading if meaning not in dims])
    data = data.transpose(*(dims.get(meaning, meaning) for meaning in (*leading, *space)))
    times = np.ravel(data.coords.get(dims.get(TIME, TIME), [0]))
    return Unlabelled(as_tensor(data, group), times[-1] if times.dtype.kind in "MO" else None, is_flipped)


def _require_units(array: Any, name: str, description: Description | None) -> None:
    given = str(array.attrs.get("units", ""))
    trained = description.units.get(name, "") if description else ""
    if conversion(given, trained) != NO_CONVERSION:
        raise OpmixError(f"{name} is in {given}, and the model takes {trained}. Convert it, or use `opmix predict`.")


def _require_longitudes(longitudes: Any, sphere: Sphere) -> None:
    if longitudes is None:
        return
    first = float(longitudes[0])
    offset = (first - sphere.first_longitude + 180) % 360 - 180
    if abs(offset) > 360 / sphere.nlon:
        found = f"The longitudes start at {first:g}°, and the model's at {sphere.first_longitude:g}°"
        raise OpmixError(f"{found}. Roll them, or use `opmix predict`.")
