"""From GRIB files to recordings: choose the grid and the fields, and keep together the files that share frames."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from data_tools.errors import OpmixError
from data_tools.geometry.mesh import Mesh
from data_tools.importers.containers.archive import abridged
from data_tools.importers.formats.grib.arrays import Cube
from data_tools.importers.formats.grib.grids import REGULAR, SCATTERED, Grid, order_onto
from data_tools.importers.formats.grib.messages import Headers
from data_tools.importers.formats.grib.repeats import runs_of, within, without_repeats
from data_tools.importers.formats.grib.trajectories import Channel, Timetable, Trajectory, channels_of, require_no_gaps
from data_tools.importers.formats.grib.variables import Variable, variables_of
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Recording, group_by, split_called, split_named
from data_tools.importers.scattered import mesh_on_globe

_MOST_NAMED = 40


def recordings_of(paths: Sequence[Path], options: ImportOptions) -> list[Recording]:
    """The recordings of the messages in some files."""
    headers = Headers()
    notes: list[str] = []
    variables = variables_of([message for path in paths for message in headers.messages_in(path, notes)], notes)
    variables, grid = _on_one_grid(variables, options, notes)
    mesh = None
    if grid.dimensions == SCATTERED:
        if not grid.positions:
            grid = replace(grid, positions=_positions_among(variables, grid))
            variables = [variable for variable in variables if not variable.first.parameter.position] or variables
        mesh = mesh_on_globe(*grid.positions.values())
    recordings: list[Recording] = []
    for some in group_by(paths, _splits_named).values():
        runs = runs_of(within(variables, set(some)))
        if len(runs) > 1:
            notes.append(f"The files have different values for the same times, and are taken as {len(runs)} runs.")
        for run in filter(None, runs):
            recordings += _of_run(without_repeats(run, options, notes), grid, mesh, options, notes, len(runs) > 1)
    order = {path: at for at, path in enumerate(paths)}
    recordings.sort(key=lambda recording: order[recording.path])
    recordings[0].notes += dict.fromkeys(notes)
    return recordings


def _splits_named(path: Path) -> tuple[str | None, ...]:
    """The splits that a file and its folders are named after. Files that differ in them are kept apart."""
    return split_named(path.stem), *filter(None, map(split_called, path.parts[:-1]))


def _named(channels: Sequence[Channel], names: Mapping[str, str] | None) -> list[Channel]:
    """The channels that --fields or --inputs names, by their own name or else by their variable's."""
    asked = set((names or {}).values())
    of_variables = asked - {channel.name for channel in channels}
    return [one for one in channels if one.name in asked or one.variable.name in of_variables]


def _on_one_grid(variables: list[Variable], options: ImportOptions, notes: list[str]) -> tuple[list[Variable], Grid]:
    """The grid of most of the messages that are asked for, and the variables that lie on it."""
    asked = list(dict.fromkeys(channel.variable for channel in _named(channels_of(variables), options.fields)))
    candidates = [variable for variable in asked or variables if not variable.first.grid.is_spectral]
    counts: dict[Grid, int] = {}
    for variable in candidates:
        own = variable.first.grid
        grid = next((grid for grid in counts if order_onto(own, grid) is not None), own)
        counts[grid] = counts.get(grid, 0) + len(variable.messages)
    if not counts:
        first = (asked or variables)[0]
        problem = f"{first.name} is stored as spherical harmonics, and not on a grid."
        raise OpmixError(f"{first.first.path}: {problem} Retrieve it on a grid, or transform it to one.")
    grid = max(counts, key=counts.__getitem__)
    example = next(variable for variable in candidates if variable.first.grid is grid)
    needed = asked + [channel.variable for channel in _named(channels_of(variables), options.inputs)]
    kept: list[Variable] = []
    left: list[Variable] = []
    for variable in variables:
        elsewhere = [one for one in variable.messages if order_onto(one.grid, grid) is None]
        has_moved = 0 < len(elsewhere) < len(variable.messages)
        if elsewhere and (variable in needed or (has_moved and not asked)):
            here = next((one for one in variable.messages if order_onto(one.grid, grid) is not None), example.first)
            there = elsewhere[0]
            name = variable.name if has_moved else example.name
            problem = f"{name} at {here.place} is on one grid ({here.grid}),"
            problem += f" and {variable.name} at {there.place} on another ({there.grid})."
            split = f" ecCodes splits the file with: grib_copy {here.path} 'grid_[md5GridSection].grib'"
            raise OpmixError(f"{problem} Import them apart.{split if here.path == there.path else ''}")
        (left if elsewhere else kept).append(variable)
    for is_spectral, some in group_by(left, lambda variable: variable.first.grid.is_spectral).items():
        names = abridged([variable.name for variable in some], _MOST_NAMED)
        if is_spectral:
            notes.append(f"Stored as spherical harmonics, and left out: {names}.")
        else:
            notes.append(f"On another grid than {example.name}, and left out: {names} (--fields {some[0].name}).")
    return kept, grid


def _positions_among(variables: Sequence[Variable], grid: Grid) -> dict[str, np.ndarray]:
    """The positions of an unstructured grid's points, which are fields of their own."""
    found = {variable.first.parameter.position: variable.first for variable in variables}
    if not found.keys() >= set(REGULAR):
        problem = f"{variables[0].first.path} does not say where the points of its grid lie ({grid})."
        raise OpmixError(f"{problem} Also name the GRIB files of their latitudes and longitudes: ICON's CLAT and CLON.")
    return {name: found[name].values(grid).astype(float) for name in REGULAR}


def _of_run(
    variables: list[Variable], grid: Grid, mesh: Mesh | None, options: ImportOptions, notes: list[str], is_whole: bool
) -> Iterator[Recording]:
    """The recordings of variables with one message for each place. A series that `is_whole` is not cut by its files."""
    channels = channels_of(variables)
    inputs = _named(channels, options.inputs)
    asked = _named(channels, options.fields)
    predicted = asked or [channel for channel in channels if channel not in inputs] or channels
    timetable = Timetable(variables, predicted, options)
    if asked or not options.fields:
        require_no_gaps(timetable, predicted, options, notes)
    lacking = [one for one in channels if one not in predicted and timetable.gaps(one, options.frames)]
    channels = [channel for channel in channels if channel not in lacking]
    if left := [channel.name for channel in lacking if channel not in inputs]:
        notes.append(f"Not there at all the times, and left out: {abridged(left, _MOST_NAMED)} (--fields, --inputs).")
    if static := [channel.name for channel in channels if channel.variable in timetable.static]:
        notes.append(f"Not given for each time, and taken as static: {abridged(static, _MOST_NAMED)}.")
    if shared := [variable.name for variable in variables if variable in timetable.shared - timetable.static]:
        notes.append(f"Of no member, and taken for each: {abridged(shared, _MOST_NAMED)}.")
    moving = [channel for channel in predicted if channel.variable not in timetable.static]
    for path, trajectories in _by_files(timetable, moving, is_whole).items():
        for some in group_by(
            trajectories, lambda one: len(one.times) if timetable.are_forecasts else one.times
        ).values():
            yield Cube(timetable, some, moving[0], grid).recording(path, channels, mesh, options)
    # An input on times of its own is a recording of its own, which joining aligns with these.
    for variable, some_levels in group_by([one for one in lacking if one in inputs], lambda one: one.variable).items():
        alone = replace(options, fields={one.name: one.name for one in some_levels}, inputs=None, frames=slice(None))
        yield from _of_run([variable], grid, mesh, alone, notes, is_whole=True)


def _by_files(timetable: Timetable, channels: Sequence[Channel], is_whole: bool) -> dict[Path, list[Trajectory]]:
    """The trajectories, by the first of the files that share them.

    A series is cut where its files share no time, since they may as well be apart as follow each other.
    """
    is_cut = not (is_whole or timetable.are_forecasts)
    files = DisjointSet()
    owners: dict[Hashable, Path] = {}
    for trajectory in timetable.trajectories:
        for channel in channels:
            for time, message in zip(trajectory.times, timetable.messages(channel, trajectory), strict=True):
                if message and (channel.variable not in timetable.shared or is_cut):
                    files.add(message.path)
                    files.merge(owners.setdefault(time if is_cut else trajectory[:2], message.path), message.path)
    firsts: dict[Path, Path] = {}
    for path in files:
        firsts.setdefault(files[path], path)
    parts: dict[Path, list[Trajectory]] = {}
    for trajectory in timetable.trajectories:
        if is_cut:
            for path, times in group_by(trajectory.times, lambda time: firsts[files[owners[time]]]).items():
                parts.setdefault(path, []).append(trajectory._replace(times=tuple(times)))
        else:
            owner = owners.get(trajectory[:2])
            parts.setdefault(firsts[files[owner]] if owner else channels[0].variable.first.path, []).append(trajectory)
    return parts
