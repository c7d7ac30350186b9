"""Find the quantities that come with the fields, such as a drag, and tie them to the fields' frames.

Each part of a field carries the quantities of its own frames, so they follow it however the files are then joined.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from data_tools.errors import OpmixError, suggestion
from data_tools.importers.assembly.file_names import with_frame_times
from data_tools.importers.assembly.side_files import aligned, partners, series_values
from data_tools.importers.containers.archive import Stored, abridged
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import FIELD, SAMPLE, TIME, ImportOptions
from data_tools.importers.recording import Field, Part, Recording, group_by
from data_tools.notices import Notices
from data_tools.trajectory import Description
from data_tools.units import conversion

_CLOCK = re.compile(
    r"t|(?i:[ijkn]|it|d_?t|delta_?t|cfl|.*(time|date|clock|elapsed|courant).*"
    r"|(.*[\W_])?(n?steps?|iter(ation)?s?|cycle|frame|index|count(er)?|cpu|year|month|day|hour|seconds?)([\W_].*)?)"
)
# A number for each steady sample is as likely a parameter, unless it has the name of a usual result.
_RESULT = re.compile(
    r"(?i)(.*_)?(drag|lift|thrust|nusselt|pressure_drop|compliance)(_(coef\w*|force|number))?|c_?[dlm]"
)
_MOST_COMPONENTS = 6  # of an array that is taken unasked; more are a profile
_MOST_NAMED = 12


class _Column(NamedTuple):
    """One quantity of one recording."""

    values: np.ndarray  # (sample, time)
    units: str = ""


_Columns = dict[Recording, _Column]


def with_quantities(
    found: Sequence[Recording],
    options: ImportOptions,
    notes: Notices,
    like: Description | None,
    needed: Collection[str],
) -> tuple[list[Recording], dict[str, str]]:
    """The recordings of the fields, which now carry the quantities; and the units of each of those, by its name.

    Tables of time series beside the fields are no recordings any more, but for the columns that an option asks for.
    """
    search = _Search(found, options, notes, needed)
    asked = options.quantities
    if like and asked is None:
        asked = {name: name for name in like.quantities}
    elif unknown := [old for old in (asked or {}).values() if not search.channels(old)]:
        hint = suggestion(unknown[0], search.names) if search.names else "They hold none."
        raise OpmixError(
            f"--quantities {unknown[0]} is no time series or number of {found[0].path} and its like. {hint}"
        )
    if asked is None:
        columns = {name: search.columns(name) for name in search.likely()}
        chosen = {name: name for name, some in columns.items() if search.is_result(some)}
    else:
        chosen = {
            new + name.removeprefix(old): name for new, old in asked.items() for name in search.channels(old) or [old]
        }
        columns = {old: search.columns(old) for old in chosen.values()}
    units = {}
    for new, old in chosen.items():
        if not columns[old] and options.quantities:
            raise OpmixError(f"--quantities {old}: {search.unpaired(old)}")
        stated = next((column.units for column in columns[old].values() if column.units), "")
        units[new] = like.units.get(new, stated) if like else stated
    if chosen and options.quantities is None:
        notes.note(f"Quantities, which are forecast with the fields: {', '.join(chosen)} (--quantities, --inputs).")
    values = {new: _in_units(columns[old], units[new], new) for new, old in chosen.items()}
    return search.remaining(set(chosen.values()), values), units


def quantities_at(recording: Recording, sample: int, frames: np.ndarray, count: int) -> np.ndarray:
    """The `count` quantities of some frames of a joined recording, (time, quantity). Frame −1 is missing."""
    result = np.full((len(frames), count), np.nan)
    for field in recording.fields:
        if field.frames == recording.frames and np.isnan(result).any() and any(part.quantities for part in field.parts):
            blocks = [
                part.quantities.stored.whole()[min(sample, part.quantities.samples - 1)]
                if part.quantities
                else np.full((part.array.frames, count), np.nan)
                for part in field.parts
            ]
            stored = frames if field.retiming is None else np.where(frames < 0, -1, field.retiming.before[frames])
            is_wanted = np.isnan(result) & (stored >= 0)[:, None]
            result = np.where(is_wanted, np.concatenate(blocks)[stored], result)
    return result


def _in_units(columns: _Columns, units: str, name: str) -> dict[Recording, np.ndarray]:
    converted = {}
    for recording, (values, own) in columns.items():
        if (convert := conversion(own, units)) is None:
            raise OpmixError(f"{recording.path} has {name} in {own}, which does not convert to {units} (--quantities).")
        converted[recording] = convert(values)
    return converted


def _is_series(field: Field) -> bool:
    """Whether a field has one value in each frame."""
    array = field.parts[0].array
    return all(array.size(axis) == 1 for axis in array.space) and array.stored.dtype.kind != "c"


def _numbers(recording: Recording) -> dict[str, np.ndarray]:
    """The numbers of a recording with a single frame, each (sample,)."""
    return recording.attributes | recording.scalars | recording.params if recording.frames == 1 else {}


class _Search:
    """The time series of some files: those within the recordings of the fields, and those in tables beside them."""

    def __init__(self, found: Sequence[Recording], options: ImportOptions, notes: Notices, needed: Collection[str]):
        self._found = found
        self._options = options
        self._notes = notes
        self._needed = needed
        spatial = [one for one in found if not all(map(_is_series, one.fields))]
        picked = [f for one in found for f in one.fields if {f.name, f.array_name} & {*(options.fields or {}).values()}]
        self._has_space = bool(spatial) and not (picked and all(map(_is_series, picked)))
        self._mains = spatial if self._has_space else list(found)
        mains = set(self._mains)
        self._tables = [one for one in found if one not in mains]
        self._series = {one: {f.name: f for f in one.fields if _is_series(f)} for one in found}
        self._every = {name: field for some in self._series.values() for name, field in some.items()}
        self.names = list(dict.fromkeys([*self._every, *(name for one in found for name in _numbers(one))]))
        timed = with_frame_times(self._mains, options, Notices("import")) if self.names else self._mains
        self._timed = dict(zip(self._mains, timed, strict=True))
        self._runs = list(group_by(self._mains, lambda one: self._timed[one].run or one.path.parent).values())
        has_frames = options.join == "time" or any(one.frames > 1 for one in self._mains)
        clocks = [
            {one.times.tobytes() for one in map(self._timed.__getitem__, run) if one.times is not None}
            for run in self._runs
        ]
        self._is_steady = not has_frames and (options.join == "samples" or max(map(len, clocks)) < 2)
        self._partners: dict[tuple[Recording, ...], list[list[Recording]]] = {}

    def channels(self, name: str) -> list[str]:
        """The series that a name means: itself, or the components of the array of that name."""
        return [name] if name in self.names else [f.name for f in self._every.values() if f.array_name == name]

    def likely(self) -> list[str]:
        """The names that may be quantities, with no option to say so."""
        if not self._has_space:
            return []
        taken = {f.name for one in self._mains for f in one.fields if not _is_series(f) or f.role != "spare"}
        taken |= {name for one in self._mains if one.frames > 1 for name in one.params}
        taken |= {
            *self._needed,
            *self._options.param,
            *(old for old in self._options.param.values() if isinstance(old, str)),
        }
        names = [name for name in self.names if name not in taken and not self._is_asked(name)]
        series = [] if self._is_steady else [name for name in names if name in self._every]
        return [name for name in names if _RESULT.fullmatch(name) or (name in series and self._may_be_measured(name))]

    def _is_asked(self, name: str) -> bool:
        """Whether --fields, --inputs or a model takes a series."""
        array = self._every[name].array_name if name in self._every else name
        asked = {*(self._options.fields or {}).values(), *(self._options.inputs or {}).values(), *self._needed}
        return bool({name, array} & asked)

    def _may_be_measured(self, name: str) -> bool:
        field = self._every[name]
        array = field.parts[0].array
        is_number = array.stored.dtype.kind == "f" and " since " not in field.units
        return is_number and array.components <= _MOST_COMPONENTS and not _CLOCK.fullmatch(name)

    def is_result(self, columns: _Columns) -> bool:
        """Whether some values change in time, as no parameter does, and are not all whole, as a counter's are."""
        if self._is_steady or not columns:
            return bool(columns)
        rows = [row for one, column in columns.items() if one.frames > 1 for row in column.values]
        singles = [
            [columns[one].values[0, 0] for one in run if one in columns and one.frames == 1] for run in self._runs
        ]
        known = [row[np.isfinite(row)] for row in (*rows, *map(np.array, singles))]
        return any(row.size and np.ptp(row) for row in known) and any((row % 1).any() for row in known)

    def columns(self, name: str) -> _Columns:
        """The values of a series at the frames of each recording of fields that has any."""
        if self._is_asked(name) and name not in self._needed:
            raise OpmixError(f"{name} cannot be a quantity, as --fields or --inputs names it too.")
        columns = self._from_tables(name)
        for one in self._mains:
            if field := self._series[one].get(name):
                columns[one] = _Column(series_values(field), field.units)
            elif name in (numbers := _numbers(one)):
                columns[one] = _Column(numbers[name].astype(float)[:, None])
        fill = np.float32(np.nan if self._options.fill_value is None else self._options.fill_value)
        for one, (values, units) in list(columns.items()):
            with np.errstate(over="ignore"):
                narrow = values.astype(np.float32)
            columns[one] = _Column(np.where(np.isinf(narrow) | (narrow == fill), np.nan, values), units)
        return {one: column for one, column in columns.items() if np.isfinite(column.values).any()}

    def _from_tables(self, name: str) -> _Columns:
        tables = tuple(one for one in self._tables if name in self._series[one])
        if not tables:
            return {}
        units = self._series[tables[0]][name].units
        counts = [one.samples for one in self._mains]
        if self._is_steady and len(tables) == 1 and tables[0].frames * tables[0].samples == sum(counts):
            rows = series_values(self._series[tables[0]][name]).reshape(-1, 1)
            self._notes.note(f"The rows of {tables[0].path.name} are taken to be in the order of the samples.")
            pieces = np.split(rows, np.cumsum(counts[:-1], dtype=int))
            return {one: _Column(values, units) for one, values in zip(self._mains, pieces, strict=True)}
        if tables not in self._partners:
            self._partners[tables] = partners(tables, list(self._timed.values()))
        columns = {}
        for (one, timed), own in zip(self._timed.items(), self._partners[tables], strict=True):
            if own and (values := aligned(name, own, timed)) is not None:
                columns[one] = _Column(values, self._series[own[0]][name].units)
        return columns

    def unpaired(self, name: str) -> str:
        """Why a series that the files hold has no value at any frame."""
        path = next(one.path for one in self._found if name in self._series[one] or name in _numbers(one))
        remedy = "Give each run a table in its folder, or with its number in the name; with a column of the same times."
        return f"{path.name} has no value for any frame of the fields. {remedy}"

    def remaining(
        self, taken: Collection[str], values: Mapping[str, Mapping[Recording, np.ndarray]]
    ) -> list[Recording]:
        """The recordings without the series that were `taken`, and with the `values` of each quantity."""
        results = []
        left_out = []
        for one in (*self._mains, *self._tables):
            fields = [field for field in one.fields if not (field.name in taken and _is_series(field))]
            if one not in self._timed:
                left_out += [f"{field.name} of {one.path.name}" for field in fields if not self._is_asked(field.name)]
                fields = [field for field in fields if self._is_asked(field.name)]
            elif own := [some[one] for some in values.values() if one in some]:
                shape = (max(map(len, own)), one.frames)
                table = np.stack([np.broadcast_to(some.get(one, np.nan), shape) for some in values.values()], axis=2)
                fields = [_carrying(field, table) if field.frames == one.frames else field for field in fields]
            if fields and one not in self._timed:
                results.append(_on_points_of(self._mains[0], one.with_fields(fields)))
            elif fields:
                params, scalars, attributes = (
                    {name: some for name, some in numbers.items() if name not in taken}
                    for numbers in (one.params, one.scalars, one.attributes)
                )
                results.append(replace(one, fields=fields, params=params, scalars=scalars, attributes=attributes))
        if left_out:
            self._notes.note(f"Series that are left out: {abridged(left_out, _MOST_NAMED)} (--quantities, --inputs).")
        if not results:
            raise OpmixError("--quantities leaves no field to predict.")
        return results


def _on_points_of(main: Recording, table: Recording) -> Recording:
    """Time series as fields that are the same at all the points of a recording."""
    space = main.space
    spread = table.with_arrays(lambda old: Labelled(old.path, old.name, old.stored, old.axes, list(space)))
    coordinates = {axis: np.arange(size) for axis, size in space.items()} | main.coordinates
    return replace(spread, coordinates=coordinates, axis_units=main.axis_units, mesh=main.mesh)


def _carrying(field: Field, table: np.ndarray) -> Field:
    """The field, whose parts carry the quantities (sample, time, quantity) of their frames."""
    if field.retiming:
        return field
    pieces = np.split(table, np.cumsum([part.array.frames for part in field.parts[:-1]], dtype=int), axis=1)

    def carrying(part: Part, values: np.ndarray) -> Part:
        return part._replace(
            quantities=Labelled(part.array.path, "quantities", Stored.of(values), (SAMPLE, TIME, FIELD))
        )

    return replace(field, parts=tuple(map(carrying, field.parts, pieces)))
