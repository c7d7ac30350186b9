"""The recording of some GRIB trajectories, whose arrays and coordinates are named as xarray's users know them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from data_tools.geometry.mesh import Mesh
from data_tools.importers.containers.archive import Archive, Key, Stored
from data_tools.importers.formats.grib.grids import PROJECTED, REGULAR, Grid
from data_tools.importers.formats.grib.messages import Message
from data_tools.importers.formats.grib.trajectories import Channel, Timetable, Trajectory
from data_tools.importers.formats.grib.variables import Variable
from data_tools.importers.formats.named_axes import recording_of
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import FIELD, POINT, SAMPLE, TIME, ImportOptions
from data_tools.importers.recording import Field, Labels, Part, Recording, fields_of, group_by

_DATES = {"units": "seconds since 1970-01-01", "calendar": "proleptic_gregorian"}
_ATTRS: dict[str, dict[str, str]] = {
    "latitude": {"standard_name": "latitude", "units": "degrees_north"},
    "longitude": {"standard_name": "longitude", "units": "degrees_east"},
    "number": {"standard_name": "realization", "units": "1"},
    "time": {"standard_name": "forecast_reference_time", **_DATES},
    "step": {"standard_name": "forecast_period", "units": "hours"},
    "valid_time": {"standard_name": "time", **_DATES},
    "isobaricInhPa": {"standard_name": "air_pressure", "units": "hPa", "positive": "down"},
    "isobaricInPa": {"standard_name": "air_pressure", "units": "Pa", "positive": "down"},
    "heightAboveGround": {"standard_name": "height", "units": "m", "positive": "up"},
    "depthBelowSea": {"standard_name": "depth", "units": "m", "positive": "down"},
}
_CLOCK = "valid_time"


class Cube:
    """Trajectories of equal length on one grid, and the coordinates that label them."""

    def __init__(self, timetable: Timetable, trajectories: Sequence[Trajectory], like: Channel, grid: Grid) -> None:
        """`like` is a channel that varies in time, whose messages say how a series is labelled."""
        self._timetable = timetable
        self._trajectories = trajectories
        self._grid = grid
        self._times = np.array([trajectory.times for trajectory in trajectories], float)
        self._coordinates: dict[str, Stored] = {}
        self._sizes = {SAMPLE: len(trajectories), TIME: self._times.shape[1]}
        # Rows stay in the file's order, so that a forecast has them as its source has.
        self._is_turned = bool(grid.dimensions == REGULAR and grid.scanning and not grid.scanning.northwards)
        space = [POINT] if len(grid.shape) == 1 else grid.dimensions
        self._space = [axis for axis, size in zip(space, grid.shape, strict=True) if size > 1]
        self._dimensions = dict(zip(space, grid.dimensions, strict=True))
        self._sizes |= dict(zip(space, grid.shape, strict=True))
        self._label_times(like)
        for name, values in grid.positions.items():
            axes = [name] if grid.dimensions == REGULAR else space
            self._label(name, values[::-1] if self._is_turned and name == "latitude" else values, axes)

    def _label(self, name: str, values: Any, axes: Sequence[str]) -> None:
        """Add a coordinate. An axis of length one is left out."""
        axes = [axis for axis in axes if self._sizes[axis] > 1]
        stored = Stored.of(np.reshape(values, [self._sizes[axis] for axis in axes]))
        dimensions = tuple(self._dimensions[axis] for axis in axes)
        self._coordinates[name] = replace(stored, attrs=_ATTRS[name], dimensions=dimensions)

    def _label_times(self, like: Channel) -> None:
        members, starts, _ = zip(*self._trajectories, strict=True)
        has_members, has_starts = len(set(members)) > 1, len(set(starts)) > 1
        self._dimensions[SAMPLE] = "number" if not has_starts else "sample" if has_members else "time"
        if self._timetable.are_forecasts:
            self._dimensions[TIME] = "step"
            self._label("time", starts if has_starts else starts[0], [SAMPLE] * has_starts)
            if len(leads := np.unique(self._times - np.array(starts)[:, None], axis=0)) == 1:
                self._label("step", leads / 3600, [TIME])
        else:
            own = {one and one.lead for one in self._timetable.messages(like, self._trajectories[0])}
            lead = own.pop() if len(own) == 1 else None
            self._dimensions[TIME] = _CLOCK if lead is None else "time"
            if lead is not None:
                self._label("time", self._times[0].astype(np.int64) - lead, [TIME])
                self._label("step", lead / 3600, [])
        self._label(_CLOCK, self._times if has_starts else self._times[0], [SAMPLE] * has_starts + [TIME])
        if None not in members:
            self._label("number", members if has_members else members[0], [SAMPLE] * has_members)

    def _label_levels(self, variable: Variable) -> str:
        """Add the coordinate of a variable's levels, and return its name. Other levels of that type get a number."""
        kind = name = variable.first.level_type
        levels = np.array([top for top, _ in variable.fields]).squeeze()
        count = 1
        while name in self._coordinates and not np.array_equal(self._coordinates[name].whole(), levels):
            count += 1
            name = f"{kind}_{count}"
        attrs = _ATTRS.get(kind, {"long_name": kind})
        self._coordinates[name] = replace(Stored.of(levels), attrs=attrs, dimensions=(name,) * levels.ndim)
        return name

    def _array(self, path: Path, variable: Variable) -> Labelled:
        """A variable as (sample, time, level, *space), without the axes of length one."""
        rows = [
            [self._timetable.messages(Channel(variable, level), trajectory) for level in variable.fields]
            for trajectory in self._trajectories
        ]
        sizes = self._sizes | {TIME: len(rows[0][0]), FIELD: len(variable.fields)}
        outer = [axis for axis in (SAMPLE, TIME, FIELD) if sizes[axis] > 1]
        messages = [one for row in rows for frame in zip(*row, strict=True) for one in frame]
        numbers = np.arange(len(messages)).reshape([sizes[axis] for axis in outer])
        shape = tuple(sizes[axis] for axis in self._space)

        def read(key: Key) -> np.ndarray:
            chosen, window = np.asarray(numbers[key[: len(outer)]]), key[len(outer) :]
            values = np.empty(chosen.shape + np.broadcast_to(0, shape)[window].shape, np.float32)
            for index, number in np.ndenumerate(chosen):
                values[index] = self._values(messages[number], shape)[window]
            return values

        level = self._label_levels(variable)
        names = self._dimensions | {FIELD: level}
        linked = [
            name for name in ("number", "time", "step", _CLOCK, *self._grid.positions) if name in self._coordinates
        ]
        first = variable.first
        attrs = {**first.parameter.attrs, "GRIB_typeOfLevel": first.level_type, "GRIB_stepType": first.step_type}
        axes = [*outer, *self._space]
        dimensions = tuple(names[axis] for axis in axes)
        attrs["coordinates"] = " ".join(name for name in (*linked, level) if name not in dimensions)
        stored = Stored(numbers.shape + shape, np.dtype(np.float32), read, attrs, dimensions, None, marks_missing=True)
        return Labelled(path, variable.name, stored, axes, self._space)

    def _values(self, message: Message | None, shape: tuple[int, ...]) -> np.ndarray:
        if message is None:
            return np.broadcast_to(np.float32(np.nan), shape)
        return message.values(self._grid)[:: -1 if self._is_turned else 1].reshape(shape)

    def recording(
        self, path: Path, channels: Sequence[Channel], mesh: Mesh | None, options: ImportOptions
    ) -> Recording:
        """The recording of some channels. With --axes, it is what a NetCDF file of these arrays would give."""
        fields = []
        for variable, some in group_by(channels, lambda channel: channel.variable).items():
            array = self._array(path, variable)
            role = "input" if variable in self._timetable.static else "field"
            for channel in some:
                part = Part(array, list(variable.fields).index(channel.level))
                level = f"{channel.level[0]:g}" if channel.name == variable.name else ""
                fields.append(Field(channel.name, (part,), role, units=array.stored.units, level=level))
        attrs = {"Conventions": "CF-1.7"}
        if options.axes:
            arrays = {one.array_name: one.parts[0].array.stored for one in fields}
            return recording_of(path, Archive("GRIB", self._coordinates | arrays, {"": attrs}), options)
        if self._grid.dimensions == PROJECTED and len(self._space) == 2:
            for name in self._grid.positions:
                fields += fields_of(Labelled(path, name, self._coordinates[name], self._space), "spare")
        members, starts, _ = zip(*self._trajectories, strict=True)
        has_starts = len(set(starts)) > 1
        are_apart = self._timetable.are_forecasts and options.join != "time"
        dimensions = {axis: name for axis, name in self._dimensions.items() if self._sizes[axis] > 1}
        return Recording(
            path,
            fields,
            {name: self._coordinates[name].numbers() for name in REGULAR if name in self._space},
            mesh=mesh,
            times=self._times if has_starts else self._times[0],
            time_units=_DATES["units"],
            calendar=_DATES["calendar"],
            members=() if set(members) == {None} else tuple("deterministic" if m is None else str(m) for m in members),
            starts=np.array(starts if has_starts else starts[:1], float) if are_apart else None,
            labels=Labels(dimensions, self._coordinates, _CLOCK, attrs, {}),
        )
