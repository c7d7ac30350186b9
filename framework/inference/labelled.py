"""Describe an xarray by the importer's rules, so that it gives the forecast that its file would."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from data_tools.errors import OpmixError
from data_tools.forecasts.like_source import points_of_source
from data_tools.geometry.domain import Domain, Grid
from data_tools.importers.assembly.imported import Imported, Needs
from data_tools.importers.formats.cf import meaning_of
from data_tools.importers.from_python import file_in_memory
from data_tools.importers.options import FIELD, MEANINGS, NOT_SPACE, POINT, SAMPLE, TIME, ImportOptions
from data_tools.loading.batches import Batch
from framework.inference.describing import Given, describe_imported
from framework.inference.matching import Matching
from framework.inference.points import PointOrder, axis_order

_NAME = "the xarray"
_LETTERS = set("ncfp")  # names of axes that an array in Python may have, and that say too little in a file
_UNEVEN = 0.01  # of a gap: times are often stored rounded


def is_labelled(values: Any) -> bool:
    """Whether this is an xarray that names its samples, times or fields, or all its axes. Others go by their order."""
    if isinstance(values, Tensor) or not type(values).__module__.startswith("xarray"):
        return False
    if hasattr(values, "data_vars"):
        return True
    meanings = _meanings(values, values.dims)
    names_fields = FIELD in (MEANINGS.get(str(dimension).lower()) for dimension in meanings)
    return names_fields or bool({SAMPLE, TIME} & set(meanings.values())) or not {"", FIELD} & set(meanings.values())


def describe_labelled(
    data: Any, needs: Needs, axes_of_space: int | None, domain: Domain | None = None, takes_all: bool = False
) -> Given:
    """Describe a Dataset or a DataArray. With `takes_all`, each of its variables is a field, whatever its axes.

    Unknown dimensions beyond the model's `axes_of_space` count channels. A `domain` overrules the coordinates.
    """
    dataset = _as_dataset(data)
    if not dataset.data_vars:
        raise OpmixError("The xarray.Dataset has no variables.")
    main = max(dataset.data_vars.values(), key=lambda array: (sum(size > 1 for size in array.shape), array.size))
    meanings = _meanings(dataset, main.dims)
    options = ImportOptions(allow_missing=True, uneven=_is_uneven(dataset, meanings))
    if takes_all:
        options = replace(options, fields={str(name): str(name) for name in dataset.data_vars})
    has_positions = {"x", "lat", "latitude"} & set(dataset.variables)
    is_unclear = not all(meanings.values()) or bool(_LETTERS & meanings.keys())
    if is_unclear or (POINT in meanings.values() and not has_positions):
        space = [meaning for meaning in meanings.values() if meaning not in NOT_SPACE]
        are_channels = "latitude" in space or len(space) > (axes_of_space or len(space))
        named = {d: f"{d} number" if m == POINT and not has_positions else m for d, m in meanings.items()}
        options = replace(options, axes=tuple(m or (FIELD if are_channels else d) for d, m in named.items()))
    given = describe_imported(Imported(file_in_memory(dataset), options, _NAME, needs=needs), is_checked=False)
    return given if domain is None else given.on(_in_order_of(given.description.domain, domain))


def read_labelled(given: Given, matching: Matching, first: int = 0) -> Batch:
    """All the samples in the model's terms, with their frames from `first` on, a step of the model apart."""
    count = len(range(first, given.lengths[0], matching.time.stride))
    samples = range(len(given.lengths))
    return matching.batch([matching.time.read(partial(given.read, sample), first, count) for sample in samples])


def order_of_labelled(given: Given, matching: Matching, keeps_axes: bool) -> PointOrder:
    """How the model's points lie in the xarray. The axes are in the model's order, unless it `keeps_axes`."""
    assert given.imported
    _, points = points_of_source(given.imported)
    as_imported = list(points.values())
    in_model = [
        as_imported[place] if places is None else np.array(places)[as_imported[place]]
        for place, places in zip(matching.order.axes, matching.order.in_model, strict=True)
    ]
    if not keeps_axes:
        return PointOrder.of(range(len(in_model)), in_model)
    stored = [axis for axis in given.imported.recordings[0].fields[0].parts[0].array.axes if axis not in NOT_SPACE]
    names = list(given.imported.recordings[0].space)
    return PointOrder.of([stored.index(names[place]) for place in matching.order.axes], in_model)


def from_start_of(history: Any, forcing: Any) -> Any:
    """The forcing from the first time of the history on, if both have times."""
    clocks = [_clock(some) if is_labelled(some) else None for some in (history, forcing)]
    if clocks[0] is None or clocks[1] is None:
        return forcing
    start, times = clocks[0].values.min(), clocks[1].values
    is_float = times.dtype.kind == "f" and len(times) > 1
    found = np.flatnonzero(abs(times - start) <= 0.02 * abs(times[1] - times[0]) if is_float else times == start)
    if not len(found):
        raise OpmixError(f"The forcing has no frame at {start}, where the history starts. Give it from that time on.")
    return forcing.isel({clocks[1].name: slice(found[0], None)})


def _as_dataset(data: Any) -> Any:
    """The data with a variable for each field that a coordinate of text names."""
    if hasattr(data, "data_vars"):
        return data
    for dimension, meaning in _meanings(data, data.dims).items():
        if meaning in (FIELD, "") and dimension in data.coords and data[dimension].dtype.kind in "UO":
            units = {"units": data.attrs["units"]} if "units" in data.attrs else {}
            return data.to_dataset(dimension).map(lambda array, units=units: array.assign_attrs(units))
    return data.to_dataset(name=data.name or "u")


def _meanings(data: Any, dimensions: Any) -> dict[str, str]:
    """What each dimension means, by its name and its coordinate. It is empty if nothing tells."""
    archive = file_in_memory(data.coords.to_dataset()).archive
    return {d: meaning_of(archive, str(d), data.sizes[d]) or MEANINGS.get(str(d).lower(), "") for d in dimensions}


def _clock(data: Any, meanings: dict[str, str] | None = None) -> Any:
    """The coordinate of the times, or None."""
    timed = [d for d, meaning in (meanings or _meanings(data, data.dims)).items() if meaning == TIME]
    return data[timed[0]] if timed and timed[0] in data.coords else None


def _is_uneven(data: Any, meanings: dict[str, str]) -> bool:
    if (clock := _clock(data, meanings)) is None or len(clock) < 3:
        return False
    gaps = np.diff(clock.values)
    return bool(gaps[0]) and bool(np.ptp((gaps / gaps[0]).astype(float)) > _UNEVEN)


def _in_order_of(found: Domain, stated: Domain) -> Domain:
    """The domain that the user has stated, with its axes in the order of the xarray's."""
    if isinstance(found, Grid) and isinstance(stated, Grid) and len(found.axes) == len(stated.axes):
        stated = Grid(tuple(stated.axes[place] for place in axis_order(found, stated)))
    if found.shape != stated.shape:
        raise OpmixError(f"The xarray has the shape {found.shape} in space, which does not lie on the given {stated}.")
    return stated
