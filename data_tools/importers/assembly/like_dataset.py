"""Put a recording in the terms of the dataset that it is added to. What does not convert is left to be refused."""

import contextlib
from dataclasses import replace

import numpy as np

from data_tools.geometry.domain import Domain, Grid, Sphere
from data_tools.geometry.mesh import Mesh
from data_tools.importers.assembly.harmonising import on_points_of, reordered
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Recording
from data_tools.notices import Notices
from data_tools.trajectory import Description
from data_tools.units import NO_CONVERSION, conversion, converted_times, same_calendar

_SAME = 0.02  # of a step between points


def placed_like(recording: Recording, like: Description, options: ImportOptions, notes: Notices) -> Recording:
    """The recording with the dataset's units and origin of time, its order and units of axes, and its longitudes."""
    if recording.times is not None and options.dt is None and same_calendar(recording.calendar, like.calendar):
        recording = replace(recording, calendar=like.calendar or recording.calendar)
        if recording.time_units != like.time_units:
            recording = _in_time_units(recording, like.time_units, notes)
    if isinstance(like.domain, Mesh) and not like.has_own_meshes:
        recording = on_points_of(like.domain, recording, notes)
    space = list(like.domain.axis_names)
    if isinstance(like.domain, Grid) and list(recording.space) != space and sorted(recording.space) == sorted(space):
        recording = recording.transposed(space)
    for axis, units in recording.axis_units.items():
        if axis in like.units and axis in recording.coordinates and (convert := conversion(units, like.units[axis])):
            coordinates = recording.coordinates | {axis: convert(recording.coordinates[axis])}
            axis_units = recording.axis_units | {axis: like.units[axis]}
            recording = replace(recording, coordinates=coordinates, axis_units=axis_units)
    if "longitude" in recording.coordinates and not options.region:
        recording = _with_longitudes_of(like.domain, recording)
    return recording


def _in_time_units(recording: Recording, units: str, notes: Notices) -> Recording:
    assert recording.times is not None
    with contextlib.suppress(ValueError):
        times = converted_times(recording.times, recording.time_units, units, recording.calendar)
        notes.note(f"Times are converted from {recording.time_units} to {units}.")
        return replace(recording, times=times, time_units=units)
    return recording


def _with_longitudes_of(domain: Domain, recording: Recording) -> Recording:
    """The recording with longitudes that rise from the domain's first, if it has that one in any convention."""
    if isinstance(domain, Sphere):
        west = domain.first_longitude
    elif isinstance(domain, Grid) and "longitude" in domain.axis_names:
        west = float(domain.axes[domain.axis_names.index("longitude")].points()[0])
    else:
        return recording
    stored = recording.coordinates["longitude"].astype(float)
    slack = _SAME * np.abs(np.diff(np.unwrap(stored, period=360))).min()
    row, order = np.unique(west - slack + (stored - west + slack) % 360, return_index=True)
    if abs(stored.min() - west) <= slack or abs(row[0] - west) > slack:
        return recording
    return reordered(recording, "longitude", order, row)


def fields_like(recording: Recording, like: Description, notes: Notices) -> Recording:
    """The recording with its fields in the dataset's order and units."""
    places = {name: place for place, name in enumerate((*like.fields, *like.static, *like.forcing))}
    fields = []
    for field in sorted(recording.fields, key=lambda one: places.get(one.name, len(places))):
        units = like.units.get(field.name, field.units)
        if field.units != units and (further := conversion(field.units, units)):
            if further != NO_CONVERSION:
                notes.note(f"{field.name} is converted from {field.units} to {units}.")
            elif not field.units:
                notes.warn(f"the files give no units for {field.name}, which is taken to be in {units}.")
            parts = tuple(part._replace(convert=part.convert.then(further)) for part in field.parts)
            field = replace(field, units=units, parts=parts)
        fields.append(field)
    return replace(recording, fields=fields)


def same_domain(domain: Domain, like: Domain) -> bool:
    """Whether two grids or spheres differ only as rounded coordinates do."""
    if isinstance(domain, Sphere) and isinstance(like, Sphere):
        is_alike = replace(domain, first_longitude=like.first_longitude) == like
        return is_alike and abs(domain.first_longitude - like.first_longitude) <= _SAME * 360 / like.nlon
    if not (isinstance(domain, Grid) and isinstance(like, Grid) and domain.shape == like.shape):
        return False
    return all(
        (ours.name, ours.boundary) == (theirs.name, theirs.boundary)
        and np.abs(ours.points() - theirs.points()).max() <= _SAME * np.diff(theirs.points()).min()
        for ours, theirs in zip(domain.axes, like.axes, strict=True)
    )
