"""What a format makes of a file: fields whose axes have meanings, and all that the file says about them."""

import functools
import itertools
import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from data_tools.errors import OpmixError
from data_tools.geometry.mesh import Mesh
from data_tools.importers.containers.archive import BLOCK_BYTES, Archive, Stored, abridged
from data_tools.importers.labelled import Labelled, Window, as_slice
from data_tools.importers.options import SAMPLE, ImportOptions, is_among
from data_tools.units import NO_CONVERSION, Conversion

_SPLIT_WORDS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "test": "id"}
_PROBED_POINTS = 256  # of each frame
_PROBED_AT = 0.382  # of each axis: off the middle, where a symmetric field may vanish
_Member = TypeVar("_Member")
_Key = TypeVar("_Key")


class Part(NamedTuple):
    """One component of an array, which gives a field some or all of its frames."""

    array: Labelled
    component: int = 0
    convert: Conversion = NO_CONVERSION  # to the field's units
    quantities: Labelled | None = None  # of its frames: (sample, time, quantity)


@dataclass(frozen=True, eq=False)
class Retiming:
    """Where the frames of a field lie among those of its parts: each at one, or between two."""

    before: np.ndarray  # −1 for a frame that is missing
    after: np.ndarray
    share: np.ndarray  # of the way from one to the other

    @classmethod
    def at(cls, frames: np.ndarray) -> "Retiming":
        """Just these frames."""
        return cls(frames, frames, np.zeros(len(frames)))


@dataclass(frozen=True)
class Field:
    """One scalar channel of a recording, and the arrays that hold its values."""

    name: str
    parts: tuple[Part, ...]  # one after another in time
    role: str = "field"  # or "input"; or "spare", which is left out unless it is asked for; "forcing" while joining
    is_anonymous: bool = False  # the file gives it no name
    imaginary: bool = False  # which part of complex values
    units: str = ""
    level: str = ""  # such as "500", if its array has just one; joining adds it to the name where files differ in it
    retiming: Retiming | None = None

    @functools.cached_property
    def _firsts(self) -> list[int]:
        """The number of each part's first frame, and then that of all the frames."""
        return list(itertools.accumulate((part.array.frames for part in self.parts), initial=0))

    @property
    def frames(self) -> int:
        """The number of its frames."""
        return len(self.retiming.share) if self.retiming else self._firsts[-1]

    @property
    def array_name(self) -> str:
        """The name of the array that holds it, which stands for all the array's channels in an option."""
        return self.parts[0].array.name

    def read(self, sample: int, frames: range, window: Window = ()) -> np.ndarray:
        """Some frames of one sample, as real values: (time, *space)."""
        if self.retiming is None:
            return self._read_parts(sample, frames, window)
        span = as_slice(frames)
        before, after, share = self.retiming.before[span], self.retiming.after[span], self.retiming.share[span]
        needed, places = np.unique(np.maximum([before, after], 0), return_inverse=True)
        rows = np.split(needed, np.flatnonzero(np.diff(needed) > 1) + 1)
        stored = np.concatenate([self._read_parts(sample, range(row[0], row[-1] + 1), window) for row in rows])
        values = stored[places[0]].astype(np.result_type(stored, np.float32), copy=False)
        for at in np.flatnonzero(share):
            values[at] += share[at] * (stored[places[1, at]] - values[at])
        values[before < 0] = np.nan
        return values

    def _read_parts(self, sample: int, frames: range, window: Window) -> np.ndarray:
        pieces = []
        for number in range(self._part_of(frames[0]), self._part_of(frames[-1]) + 1):
            array, component, convert, _ = self.parts[number]
            first = self._firsts[number]
            if inside := frames[bisect_left(frames, first) : bisect_left(frames, first + array.frames)]:
                span = range(inside[0] - first, inside[-1] - first + 1, inside.step)
                values = array.read_component(component, sample, span, window)
                values = values.imag if self.imaginary else values.real
                pieces.append(values if convert == NO_CONVERSION else convert(values))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def _part_of(self, frame: int) -> int:
        return min(bisect_right(self._firsts, frame), len(self.parts)) - 1

    def probe(self, sample: int, frames: range, points: Sequence[range]) -> np.ndarray:
        """A short line of values through each frame, (time, value), from among the `points` of each axis."""
        rising = [span if span.step > 0 else span[::-1] for span in points]
        lengths = [*[1] * len(points), _PROBED_POINTS][1:]
        starts = [int(_PROBED_AT * max(len(span) - length, 0)) for span, length in zip(rising, lengths, strict=True)]
        window = tuple(span[at : at + length] for span, at, length in zip(rising, starts, lengths, strict=True))
        count = max(BLOCK_BYTES // 8 // math.prod(span[-1] + 1 for span in rising), 1)  # a reader may take whole frames
        blocks = [self.read(sample, frames[at : at + count], window) for at in range(0, len(frames), count)]
        shape = (len(frames), *map(len, window))
        return np.broadcast_to(np.concatenate(blocks), shape).reshape(len(frames), -1)

    def locate(self, frame: int) -> tuple[Labelled, int]:
        """The array that holds a frame, and its index there."""
        frame = max(int(self.retiming.before[frame]), 0) if self.retiming else frame
        number = self._part_of(frame)
        return self.parts[number].array, frame - self._firsts[number]


def fields_of(array: Labelled, role: str = "field", suffixes: Sequence[str] = (), name: str = "") -> list[Field]:
    """A field for each component of an array, named after the array and `suffixes`, or else numbered.

    `name` replaces the array's name where the file has no meaningful one.
    """
    is_anonymous = bool(name) or (not suffixes and array.components > 1)
    endings = [""] if array.components == 1 else [f"_{end}" for end in suffixes or range(array.components)]
    if len(endings) != array.components:
        raise OpmixError(f"{array.path}: {array.name} has {array.components} components, not {len(endings)}.")
    return [
        Field((name or array.name) + ending, (Part(array, at),), role, is_anonymous, units=array.stored.units)
        for at, ending in enumerate(endings)
    ]


def vector_fields_of(array: Labelled, role: str) -> list[Field]:
    """As `fields_of`, with up to three components named x, y and z. More are numbered."""
    return fields_of(array, role, "xyz"[: array.components] if array.components <= 3 else ())


@dataclass(frozen=True)
class Labels:
    """How a file with named axes labels its values, so that a forecast can be labelled in the same way."""

    dimensions: Mapping[str, str]  # the file's name for the sample, the time and each axis of space
    coordinates: Mapping[str, Stored]
    clock: str  # the name of the coordinate that gave the times, if any did
    attrs: Mapping[str, Any]
    texts: Mapping[str, Sequence[str]]  # the labels of any dimension that has text for a coordinate
    apart: frozenset[str] = frozenset()  # the fields whose files label them in ways that no one file can hold


@dataclass(eq=False)
class Recording:
    """Some trajectories with equal fields, frames and geometry."""

    path: Path
    fields: list[Field]
    coordinates: dict[str, np.ndarray] = field(default_factory=dict)  # latitude and longitude are in degrees
    boundaries: dict[str, str] = field(default_factory=dict)
    sphere_grid: str | None = None  # where the coordinates are not to be trusted
    mesh: Mesh | None = None
    times: np.ndarray | None = None  # (time,) or (sample, time)
    time_units: str = ""  # as in CF, such as "days since 1900-01-01"
    calendar: str = "standard"
    dt: float | None = None  # where there are no times
    given_frames: int | None = None  # where the format has a task of its own
    params: dict[str, np.ndarray] = field(default_factory=dict)  # one value, or one for each sample
    stated: frozenset[str] = frozenset()  # those of the parameters that --param has given this file
    split: str | None = None
    published_test: range = range(0)  # the samples that the format's benchmark tests on
    run: str | None = None  # recordings of one run follow each other in time
    members: tuple[str, ...] = ()  # each sample's label, such as its number in an ensemble, where the file has those
    starts: np.ndarray | None = None  # of a forecast, in `time_units`: one for all, or one for each sample
    lead: float | None = None  # in the same units, if each frame is a forecast from a start of its own
    lines: np.ndarray | None = None  # of each frame, in a text file
    notes: list[str] = field(default_factory=list)
    axis_units: dict[str, str] = field(default_factory=dict)
    # Numbers that become parameters if they differ between trajectories, or if --param names them.
    scalars: dict[str, np.ndarray] = field(default_factory=dict)
    attributes: dict[str, np.ndarray] = field(default_factory=dict)  # the same, but not named if they are left out
    is_frame: bool = False  # its format is usually written as a file for each time
    labels: Labels | None = None
    file_points: dict[str, np.ndarray] = field(default_factory=dict)  # the file's number of each point, if reordered
    # The axes along which all its fields lie on the cells' faces. Face i is before centre i (−1), or after it (1).
    faces: dict[str, int] = field(default_factory=dict)
    positions: np.ndarray | None = None  # of some points of a curvilinear grid, as unit vectors (row, column, 3)

    @property
    def samples(self) -> int:
        """The number of trajectories."""
        return max(part.array.samples for one in self.fields for part in one.parts)

    @property
    def frames(self) -> int:
        """The number of frames in each trajectory. A static field has only one."""
        return max(one.frames for one in self.fields)

    @property
    def space(self) -> dict[str, int]:
        """The number of points on each axis of space, in the order in which they are read."""
        arrays = [one.parts[0].array for one in self.fields]
        names = max((array.space for array in arrays), key=len)
        sizes = {name: max(array.size(name) for array in arrays) for name in names}
        return {name: size if size > 1 else len(self.coordinates.get(name, [0])) for name, size in sizes.items()}

    def with_fields(self, fields: Sequence[Field]) -> "Recording":
        """The recording with just these fields. It loses its times if they are all static."""
        narrowed = replace(self, fields=list(fields))
        return replace(narrowed, times=None, lines=None) if narrowed.frames < self.frames else narrowed

    def with_arrays(self, change: Callable[[Labelled], Labelled]) -> "Recording":
        """The recording with `change` applied once to each array, however many fields share it."""
        changed = {array: change(array) for array in {part.array for one in self.fields for part in one.parts}}
        parts = [tuple(part._replace(array=changed[part.array]) for part in one.parts) for one in self.fields]
        return replace(self, fields=[replace(one, parts=own) for one, own in zip(self.fields, parts, strict=True)])

    def transposed(self, space: Sequence[str]) -> "Recording":
        """The recording with its axes of space read in this order."""
        return self.with_arrays(lambda array: Labelled(array.path, array.name, array.stored, array.axes, space))

    def place(self, frame: int) -> str:
        """Where a frame lies in the files, in words for a message."""
        if self.lines is not None:
            return f"line {self.lines[frame]}"
        array, index = max(self.fields, key=lambda one: one.frames).locate(frame)
        return f"frame {index}" + ("" if array.path == self.path else f" of {array.path}")

    def check(self) -> None:
        """Refuse fields whose shapes do not fit each other, the coordinates, the times or the parameters.

        Even a known layout needs this, since published files differ from what their writers' code makes.
        """
        space = self.space
        sizes = {**space, SAMPLE: self.samples}
        for name, values in self.coordinates.items():
            if name in space and len(values) != space[name]:
                raise OpmixError(f"{self.path} has {len(values)} values of {name}, but its fields have {space[name]}.")
        for array in (part.array for one in self.fields for part in one.parts):
            if array.space != tuple(space) or any(array.size(axis) not in (1, size) for axis, size in sizes.items()):
                expected = ", ".join(f"{axis} {size}" for axis, size in sizes.items())
                raise OpmixError(f"{array.path}: {array.name} has ({array}), where the rest has ({expected}).")
        if self.times is not None and self.times.shape[-1] != self.frames:
            raise OpmixError(f"{self.path} has {self.times.shape[-1]} times, but its fields have {self.frames} frames.")
        for name, values in self.params.items():
            if len(values) not in (1, self.samples):
                raise OpmixError(f"{self.path} has {len(values)} values of {name}, but {self.samples} trajectories.")


def main_array_name(path: Path, archive: Archive, candidates: Mapping[str, Stored], options: ImportOptions) -> str:
    """The name of the candidate with the most axes, and then with the most values.

    It is one that --fields names if there is any, or else one that --inputs does not name.
    """
    if not candidates:
        raise OpmixError(f"{path} holds no field: only {archive.listing()}.")
    named = [name for name in candidates if is_among(name, options.fields)]
    named = named or [name for name in candidates if not is_among(name, options.inputs)] or list(candidates)
    return max(named, key=lambda name: (len(candidates[name].long_axes), candidates[name].size))


def notes_on_unused(archive: Archive, used: Iterable[str]) -> list[str]:
    """A note that names the arrays of which a known layout makes no use, if there are any."""
    unused = sorted(archive.arrays.keys() - set(used))
    return [f"No part of the layout, and left out: {abridged(unused, 12)}."] if unused else []


def numbers_among(attributes: Mapping[str, Any], names: Iterable[str] | None = None) -> dict[str, np.ndarray]:
    """The attributes that are one finite number, each as an array of shape (1,).

    Text that spells a number counts, because YAML reads 1E-3 as text.
    """
    numbers = {}
    for name in attributes if names is None else names:
        try:
            (value,) = np.ravel(attributes[name])
            if not isinstance(value, np.bool_) and math.isfinite(float(str(value))):
                numbers[name] = np.array([float(str(value))])
        except (KeyError, ValueError):
            continue
    return numbers


def group_by(members: Iterable[_Member], key: Callable[[_Member], _Key]) -> dict[_Key, list[_Member]]:
    """The members that share each key, in the order in which they come."""
    groups: dict[_Key, list[_Member]] = {}
    for member in members:
        groups.setdefault(key(member), []).append(member)
    return groups


def split_named(text: str) -> str | None:
    """The split that a name such as darcy_test_32 contains; None if it contains none, or several."""
    found = {_SPLIT_WORDS[word] for word in re.findall(r"[a-z]+", text.lower()) if word in _SPLIT_WORDS}
    return found.pop() if len(found) == 1 else None


def split_called(name: str) -> str | None:
    """The split that has just this name, if any."""
    return _SPLIT_WORDS.get(name.lower())


def split_of_folder(path: Path) -> str | None:
    """The split that a file's folder is named after, if any."""
    return split_called(path.resolve().parent.name)
