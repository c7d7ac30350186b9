"""The variables of a forecast's file, and where in them each predicted value goes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from data_tools.geometry.domain import Domain, Grid, Sphere
from data_tools.trajectory import Description


class Contents(NamedTuple):
    """What a forecast holds, apart from its values."""

    description: Description  # of the data that it starts from
    fields: Mapping[str, str]  # the model's name for each predicted field, and the data's
    times: np.ndarray  # (sample, time)
    params: Mapping[str, np.ndarray]  # each (sample,)
    dtype: np.dtype = np.dtype(np.float32)  # of the fields
    series: Mapping[str, str] = {}  # the units of each quantity, and of each field at a probe, by its name


class Variable(NamedTuple):
    """One array of a file."""

    dimensions: tuple[str, ...]
    values: np.ndarray | None  # None for a field or an estimate, which is written later
    attrs: Mapping[str, Any] = {}


class Place(NamedTuple):
    """Where one predicted field is stored."""

    variable: str
    entries: Mapping[str, int] = {}  # on each of the variable's dimensions that is not sample, time or space


@dataclass
class Layout:
    """A file's dimensions and variables. A field's variable may lack the dimension of the sample or of the time."""

    sample: str
    time: str
    space: dict[str, np.ndarray]  # for each dimension of space, the index of the domain's point at each entry
    sizes: dict[str, int]
    variables: dict[str, Variable] = field(default_factory=dict)
    places: list[Place] = field(default_factory=list)  # for each field
    attrs: Mapping[str, Any] = field(default_factory=dict)
    member: str = ""  # the dimension of an ensemble
    errors: list[str] = field(default_factory=list)  # for each field, the variable of its estimated error
    series: list[str] = field(default_factory=list)  # the variable of each of the contents' series
    good_for: str = ""  # the variable that counts each sample's good frames
    dtype: np.dtype = field(default_factory=lambda: np.dtype(np.float32))  # of the variables that are written later

    def put(self, name: str, variable: Variable) -> None:
        """Store a coordinate under exactly this name."""
        self.variables[name] = variable
        if variable.values is not None:
            self.sizes |= dict(zip(variable.dimensions, variable.values.shape, strict=True))

    def add(self, name: str, variable: Variable) -> str:
        """Store a field or a parameter under a name that is legal and free, and return that name."""
        stored = self._free_name(legal(name))
        self.put(stored, variable)
        return stored

    def add_estimates(self, fields: Sequence[str]) -> None:
        """Add a variable (sample, time) for the estimated error of each of the `fields`, and one for good frames."""
        outer = tuple(dimension for dimension in (self.sample, self.time) if dimension in self.sizes)
        for name, (variable, entries) in zip(fields, self.places, strict=True):
            attrs = {"long_name": f"estimated root mean square error of {name}", "estimate_of": variable}
            attrs |= units_attrs(self.variables[variable].attrs.get("units"))
            self.errors.append(self.add(f"{name if entries else variable}_error", Variable(outer, None, attrs)))
        attrs = {"long_name": "leading frames that are expected to beat persistence", "estimate_of": "all fields"}
        self.good_for = self.add("good_for", Variable((self.sample,) * (self.sample in outer), None, attrs))

    def add_series(self, units: Mapping[str, str]) -> None:
        """Add a variable (sample, time) for each of some time series, which have these units."""
        outer = tuple(dimension for dimension in (self.sample, self.time) if dimension in self.sizes)
        self.series += [self.add(name, Variable(outer, None, units_attrs(own))) for name, own in units.items()]

    def add_members(self, count: int) -> None:
        """Give every field and every series a first dimension for the members of an ensemble."""
        self.member = self._free_name("member")  # the source may be an ensemble itself
        self.put(self.member, Variable((self.member,), np.arange(count), {"standard_name": "realization"}))
        for name in {*(place.variable for place in self.places), *self.series}:
            self.variables[name] = self.variables[name]._replace(
                dimensions=(self.member, *self.variables[name].dimensions)
            )

    def pieces(
        self, sample: int, frame: int, values: np.ndarray, member: int = 0
    ) -> Iterator[tuple[str, tuple[Any, ...], np.ndarray]]:
        """Cut values (sample, time, field, *space), from this sample and frame on, into (variable, index, part)."""
        for axis, points in enumerate(self.space.values(), 3):
            values = values.take(points, axis)
        spans = {self.sample: slice(sample, sample + len(values)), self.time: slice(frame, frame + values.shape[1])}
        spans |= dict.fromkeys(self.space, slice(None))
        for part, (name, entries) in zip(np.moveaxis(values, 2, 0), self.places, strict=True):
            dimensions = self.variables[name].dimensions
            present = [dimension for dimension in spans if dimension in dimensions]
            part = part[tuple(slice(None) if dimension in present else 0 for dimension in spans)]
            order = [present.index(dimension) for dimension in dimensions if dimension in present]
            indices: dict[str, Any] = {**spans, **entries, self.member: member}
            yield name, tuple(indices[dimension] for dimension in dimensions), part.transpose(order)

    def series_pieces(
        self, names: Sequence[str], sample: int, frame: int, values: np.ndarray, member: int
    ) -> Iterator[tuple[str, tuple[Any, ...], np.ndarray]]:
        """As `pieces`, for values (sample, time, variable) of some variables with no space, such as the `errors`."""
        spans = {self.sample: slice(sample, sample + len(values)), self.time: slice(frame, frame + values.shape[1])}
        for name, part in zip(names, np.moveaxis(values, 2, 0), strict=True):
            present = self.variables[name].dimensions
            index = tuple(spans.get(dimension, member) for dimension in present)
            yield name, index, part[tuple(slice(None) if dimension in present else 0 for dimension in spans)]

    def _free_name(self, name: str) -> str:
        """The name, with underscores appended until no variable or dimension has it."""
        while name in self.variables or name in self.sizes:
            name += "_"
        return name


def legal(name: str) -> str:
    """The name, with an underscore for each character that NetCDF forbids."""
    return re.sub(r"^\W|[/\x00-\x1f]|\s$", "_", name)


def plain_layout(contents: Contents) -> Layout:
    """A variable (sample, time, *space) for each field, with the coordinates of the domain."""
    description, fields, times, params, *_ = contents
    domain = description.domain
    space = dict(zip(map(legal, domain.axis_names), domain.shape, strict=True))
    layout = Layout("sample", "time", {name: np.arange(size) for name, size in space.items()}, dict(space))
    layout.put("sample", Variable(("sample",), np.arange(len(times))))
    layout.put("time", Variable(("time",), times[0], time_attrs(description)))
    for name, variable in _coordinates(domain, description.units).items():
        layout.put(name, variable)
    add_first_times(layout, contents)
    for name, in_data in fields.items():
        attrs = {"long_name": name, **units_attrs(description.units.get(in_data))}
        layout.places.append(Place(layout.add(name, Variable(("sample", "time", *space), None, attrs))))
    for name, values in params.items():
        layout.add(name, Variable(("sample",), values, {"long_name": name}))
    return layout


def add_first_times(layout: Layout, contents: Contents) -> None:
    """Add each sample's first time as a variable, if they differ. The time coordinate is only the first sample's."""
    if np.ptp(firsts := contents.times[:, 0]) > 0:
        layout.add("first_time", Variable((layout.sample,), firsts, time_attrs(contents.description)))


def time_attrs(description: Description) -> dict[str, str]:
    """The attributes by which CF's conventions give the units and the calendar of times."""
    calendar = {"calendar": description.calendar} if description.calendar else {}
    return units_attrs(description.time_units) | calendar


def units_attrs(units: str | None) -> dict[str, str]:
    """The attribute that states these units, if there are any."""
    return {"units": units} if units else {}


def _coordinates(domain: Domain, units: Mapping[str, str]) -> dict[str, Variable]:
    if isinstance(domain, Grid):
        attrs = [{"boundary": a.boundary} | units_attrs(units.get(a.name)) for a in domain.axes]
        axes = zip(map(legal, domain.axis_names), domain.axes, attrs, strict=True)
        return {name: Variable((name,), axis.points(), own) for name, axis, own in axes}
    if isinstance(domain, Sphere):
        # Rounded, or 30° would come back from radians as 29.999999999999996, and line up with no other file.
        latitudes = (90 - np.degrees(domain.colatitudes())).round(10)
        latitude = Variable(("latitude",), latitudes, {"units": "degrees_north"})
        longitude = Variable(("longitude",), np.degrees(domain.longitudes()).round(10), {"units": "degrees_east"})
        return {"latitude": latitude, "longitude": longitude}
    positions = {axis: Variable(("point",), values) for axis, values in zip("xyz", domain.positions.T, strict=False)}
    positions["point"] = Variable(("point",), np.arange(*domain.shape))
    return positions | {"cells": Variable(("cell", "corner"), domain.cells)}
