"""Describe an xarray by the importer's rules, so that it gives the forecast that its file would."""

import itertools
from collections.abc import Collection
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
_NO_OPTIONS = "(`forecast` takes no options of `opmix import`: change the xarray itself.)"
_POSITIONS = ("x", "y", "z", "lat", "lon", "latitude", "longitude")  # of a mesh's points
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
    options = ImportOptions(allow_missing=True, axes=_axes_of(dataset, axes_of_space), uneven=_is_uneven(dataset))
    if takes_all:
        options = replace(options, fields={str(name): str(name) for name in dataset.data_vars})
    try:
        given = describe_imported(Imported(file_in_memory(dataset), options, _NAME, needs=needs), is_checked=False)
    except OpmixError as error:
        raise OpmixError(f"{error} {_NO_OPTIONS}") from None
    if domain is None:
        return given
    if sorted(given.description.domain.shape) != sorted(domain.shape):
        given = given.with_last_points(given.shortened)
    return given.on(_in_order_of(given.description.domain, domain))


def read_labelled(given: Given, matching: Matching, frames: range) -> Batch:
    """Some `frames` of all the samples, in the model's terms. They are a step of the model apart."""
    readers = [partial(given.read, sample) for sample in range(len(given.lengths))]
    return matching.batch([matching.time.read(read, frames.start, len(frames)) for read in readers])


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


def variables_for(group: str, data: Any) -> Any:
    """Of a Dataset that has both kinds, the variables with times as "forcing", or those without as "static"."""
    if not hasattr(data, "data_vars"):
        return data
    times = set(_dimensions(data, TIME))
    names = [name for name, array in data.data_vars.items() if bool(times & set(array.dims)) == (group == "forcing")]
    return data[names] if any(data[name].ndim for name in names) else data


def beside(history: Any, described: Given, data: Any) -> tuple[Any, bool]:
    """Static fields or forcing with the history's order of samples, and with its coordinates where they have none.

    The flag says whether their points are then those of the history, one for one.
    """
    for sample in set(_dimensions(data, SAMPLE)) & set(data.indexes) & set(history.indexes):
        if data.sizes[sample] > 1 and not data[sample].equals(history[sample]):
            if not (data.indexes[sample].is_unique and history[sample].isin(data[sample].values).all()):
                raise OpmixError(f"The history and its inputs have other labels on {sample}. Give the same to both.")
            data = data.sel({sample: history[sample].values})
    recording = described.imported and described.imported.recordings[0]
    assert recording and recording.labels
    space = [recording.labels.dimensions[axis] for axis in recording.space]
    if set(_of_space(data)) <= set(space):  # along any others, they are uniform
        data = data.expand_dims({name: history.sizes[name] for name in space if name not in data.dims})
        data = data.transpose(..., *space)
    shared = [name for name in _of_space(data) if history.sizes.get(name) == data.sizes[name]]
    own, theirs = (_positions(some, shared) for some in (data, history))
    placed = {position.dims for position in own.values()}
    data = data.assign_coords({name: position for name, position in theirs.items() if position.dims not in placed})
    return data, all(name in theirs and position.equals(theirs[name]) for name, position in own.items())


def without_positions(data: Any) -> Any:
    """The data with no coordinates in space."""
    return data.drop_vars(list(_positions(data, _of_space(data))))


def _of_space(data: Any) -> list[str]:
    return [name for name, meaning in _meanings(data, data.dims).items() if meaning not in NOT_SPACE]


def _positions(data: Any, dimensions: Collection[str]) -> dict[str, Any]:
    """The variables that say where the points of some dimensions lie."""
    variables = {name: data[name].variable for name in (*data.coords, *_POSITIONS) if name in _names_in(data)}
    return {name: one for name, one in variables.items() if one.ndim == 1 and one.dims[0] in dimensions}


def _names_in(data: Any) -> set[str]:
    return {*data.coords, *getattr(data, "data_vars", ())}


def _as_dataset(data: Any) -> Any:
    """The data as a Dataset, with a variable for each field that a coordinate of text names."""
    dataset = data if hasattr(data, "data_vars") else data.to_dataset(name=data.name or "values")
    for dimension in _dimensions(dataset, FIELD, ""):
        if dimension in dataset.coords and dataset[dimension].dtype.kind in "UO":
            labels = [str(label) for label in dataset[dimension].values]
            arrays = {name: array for name, array in dataset.data_vars.items() if dimension in array.dims}
            dataset = dataset.drop_dims(dimension)
            for (name, array), (place, label) in itertools.product(arrays.items(), enumerate(labels)):
                is_component = len(arrays) > 1 or set(labels) <= set("xyz")
                dataset[f"{name}_{label}" if is_component else label] = array.isel({dimension: place}, drop=True)
    return dataset


def _axes_of(dataset: Any, axes_of_space: int | None) -> tuple[str, ...] | None:
    """The meanings of the main variable's long dimensions, as for --axes; None if the importer can tell them all.

    Of those that say nothing, the smallest count channels, until only the model's `axes_of_space` are left.
    """
    main = max(dataset.data_vars.values(), key=lambda array: (sum(size > 1 for size in array.shape), array.size))
    meanings = _meanings(dataset, [dimension for dimension, size in main.sizes.items() if size > 1])
    if list(meanings.values()).count(SAMPLE) > 1:
        raise OpmixError(f"The xarray has several dimensions of samples, among {main.dims}. Choose with its `isel`.")
    if POINT in meanings.values() and not set(_POSITIONS) & _names_in(dataset):  # they lie as on the model's mesh
        meanings |= {dimension: f"{dimension} number" for dimension, meaning in meanings.items() if meaning == POINT}
    elif all(meanings.values()) and not _LETTERS & meanings.keys():
        return None
    unknown = sorted((dimension for dimension, meaning in meanings.items() if not meaning), key=main.sizes.get)
    space = [meaning for meaning in meanings.values() if meaning not in NOT_SPACE]
    allowed = 2 if "latitude" in space else len(space) if axes_of_space is None else axes_of_space
    channels = unknown[: max(len(space) - allowed, 0)]
    return tuple(meaning or (FIELD if dimension in channels else dimension) for dimension, meaning in meanings.items())


def _dimensions(data: Any, *meanings: str) -> list[str]:
    """The dimensions that have any of these meanings."""
    return [dimension for dimension, meaning in _meanings(data, data.dims).items() if meaning in meanings]


def _meanings(data: Any, dimensions: Any) -> dict[str, str]:
    """What each dimension means, by its name and its coordinate. It is empty if nothing tells."""
    archive = file_in_memory(data.coords.to_dataset()).archive
    return {d: meaning_of(archive, str(d), data.sizes[d]) or MEANINGS.get(str(d).lower(), "") for d in dimensions}


def _is_uneven(data: Any) -> bool:
    """Whether the times are to be kept as they are, as with --uneven. Months count as even."""
    clocks = [data[name].values for name in _dimensions(data, TIME) if name in data.coords and data.sizes[name] > 2]
    if not clocks or clocks[0].dtype.kind in "SU" or not (gaps := np.diff(clocks[0]))[0]:
        return False
    return bool(np.ptp((gaps / gaps[0]).astype(float)) > _UNEVEN)


def _in_order_of(found: Domain, stated: Domain) -> Domain:
    """The domain that the user has stated, with its axes in the order of the xarray's."""
    if isinstance(found, Grid) and isinstance(stated, Grid) and len(found.axes) == len(stated.axes):
        stated = Grid(tuple(stated.axes[place] for place in axis_order(found, stated)))
    if found.shape != stated.shape:
        raise OpmixError(f"The xarray has the shape {found.shape} in space, which does not lie on the given {stated}.")
    return stated
