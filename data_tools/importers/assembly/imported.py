"""Assemble what some files hold into trajectories."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from data_tools.errors import OpmixError
from data_tools.geometry.domain import Axis, Grid, same_geometry
from data_tools.geometry.mesh import Meshes
from data_tools.geometry.solids import SOLID_DISTANCE, inside_solid
from data_tools.importers.assembly.choosing import choose_fields, choose_parameters, with_wanted_fields
from data_tools.importers.assembly.domains import LAST_POINT, Geometry, find_geometry
from data_tools.importers.assembly.file_names import Naming, with_frame_times, with_named_splits
from data_tools.importers.assembly.harmonising import harmonised, require_same_space
from data_tools.importers.assembly.joining import join_recordings, named_by_level
from data_tools.importers.assembly.like_dataset import fields_like, placed_like, same_domain
from data_tools.importers.assembly.quantities import quantities_at, with_quantities
from data_tools.importers.assembly.solids import Solids
from data_tools.importers.assembly.staggering import on_common_points, with_land_masked
from data_tools.importers.assembly.time_steps import find_timeline
from data_tools.importers.assembly.values import LazyFrames, UncheckedFrames, ValueReport
from data_tools.importers.containers.archive import abridged
from data_tools.importers.file import File, files_in
from data_tools.importers.options import ImportOptions
from data_tools.importers.readers import read_files
from data_tools.importers.recording import Field, Recording, group_by
from data_tools.notices import Notices
from data_tools.trajectory import Description, Trajectory

_MOST_AXES_SHOWN = 8


@dataclass(frozen=True)
class Segment:
    """One trajectory of the files, or a part of one."""

    recording: int
    sample: int
    frames: range
    params: Mapping[str, float]
    split: str | None = None  # that its file or its group is named after
    is_published_test: bool = False


class Needs(NamedTuple):
    """The names under which a model would take inputs and parameters from a file, with no option given."""

    inputs: Collection[str] = ()
    parameters: Collection[str] = ()
    keeps_faces: bool = False  # it was trained on data that were imported with --staggered keep
    takes_solid: bool = False  # masks of the usual names; other models keep the values that they were trained on


class Imported:
    """The trajectories that some files hold, and their description. Values are read when the fields are sliced.

    If they are to be added to a dataset, `like` is its description. A model that is to read them has `needs`.
    """

    def __init__(
        self,
        sources: Sequence[Path] | File,
        options: ImportOptions,
        family: str | None = None,
        like: Description | None = None,
        naming: Naming = Naming.BESIDE_TRAIN,
        needs: Needs | None = None,
    ) -> None:
        if like and not like.steady:
            options = replace(options, given_frames=like.given_frames)
        if needs and needs.keeps_faces:
            options = replace(options, staggered=options.staggered or "keep")
        self.options = options
        self.notes = Notices("import")
        self.report = ValueReport()
        first_path = sources.path if isinstance(sources, File) else sources[0]
        # Kept, because a temporary folder of unpacked files lasts only as long as they do.
        self._files = [sources] if isinstance(sources, File) else files_in(sources)
        self.format, found = read_files(self._files, first_path, options, self.notes)
        found, self.ignores_names = with_named_splits(found, [] if isinstance(sources, File) else sources, naming)
        self.files = list(dict.fromkeys(recording.path.name for recording in found))
        inputs = needs.inputs if needs else ()
        found, quantities = with_quantities(found, options, self.notes, like, inputs)
        self.solids = Solids(found, self.format, options, like, needs is None or needs.takes_solid, inputs)
        recordings = self._joined(found, like, inputs)
        self._has_own_meshes = has_own_meshes = _have_own_meshes(recordings, like)
        for recording in recordings:
            recording.check()
            if not has_own_meshes:
                require_same_space(recordings[0], recording)
        self.geometry = find_geometry(recordings[0], options, self.notes, like.domain if like else None)
        if like and same_domain(self.geometry.domain, like.domain):
            self.geometry = replace(self.geometry, domain=like.domain)
        if has_own_meshes:
            self.notes.note("The meshes differ, so each trajectory keeps its own.")
        self._timelines = [find_timeline(recording, options, self.notes) for recording in recordings]
        steps = np.concatenate([timeline.steps for timeline in self._timelines])
        if np.ptp(steps) > 0.02 * steps.mean() or (like and "dt" in like.parameters and "dt" not in options.param):
            extent = f"{steps.min():g} to {steps.max():g}"
            self.notes.note(f"Each trajectory has a time step of its own, {extent}: the parameter dt.")
            for recording, timeline in zip(recordings, self._timelines, strict=True):
                recording.params = recording.params | {"dt": timeline.steps}
        needed = needs.parameters if needs else like.parameters if like else None
        self.recordings = choose_parameters(recordings, options, self.notes, needed)
        self.items = self._whole_trajectories()
        if needs is None:  # a model takes the NaN of its history as the solid, if it was trained with any
            self.solids.look_for_gaps(len(self.items), lambda number: self._all_frames(self.items[number]), self.notes)
        first = self.recordings[0]
        names: dict[str, Any] = {group: tuple(one.name for one in some) for group, some in _groups(first).items()}
        names["static"] += (SOLID_DISTANCE,) * self.solids.are_present
        self.description = Description(
            family or first_path.resolve().stem,
            Meshes.like(first.mesh) if has_own_meshes and first.mesh else self.geometry.domain,
            dt=float(steps[0] if np.ptp(steps) == 0 else steps.mean()),
            given_frames=int(first.frames > 1),
            parameters=tuple(first.params),
            keeps_faces=options.staggered == "keep",
            quantities=tuple(quantities),
            units={name: unit for name, unit in quantities.items() if unit},
            **names,
        )
        if like and set(like.parameters) == set(first.params):
            self.description = replace(self.description, parameters=like.parameters)
        self.description = _with_units(self.description, first, options)
        self._warn_of_missing_quantities()

    def _joined(self, found: list[Recording], like: Description | None, needed: Collection[str]) -> list[Recording]:
        """The trajectories that the files' recordings make, with the chosen fields, in the terms of `like` if given."""
        options, notes = self.options, self.notes
        found = self.solids.before_joining(named_by_level(with_frame_times(found, options, notes), options, notes))
        masks = [self.solids.mask.name] if self.solids.mask else []
        wanted = on_common_points(with_wanted_fields(found, options, notes, [*needed, *masks]), options, notes)
        found = harmonised(with_land_masked(wanted, found, notes), options, notes)
        choose = partial(choose_fields, options=options, notes=notes, needed=needed)
        recordings = self.solids.with_chosen_fields(join_recordings(found, options, notes), choose, notes)
        if like:
            recordings = [fields_like(placed_like(one, like, options, notes), like, notes) for one in recordings]
        return self.solids.hidden(recordings)

    @property
    def levels(self) -> dict[str, str]:
        """The level of each field that has one, and is not named after it."""
        return {field.name: field.level for field in self.recordings[0].fields if field.level}

    def with_last_points(self, axes: Collection[str]) -> "Imported":
        """The same data, in which these `shortened` axes are whole. The ends of a symmetric field agree too."""
        whole = copy.copy(self)
        notes, whole.notes = Notices("import"), Notices("import")
        unwrapped = Grid(tuple(Axis(name, 2, boundary="open") for name in axes))
        geometry = find_geometry(self.recordings[0], self.options, notes, unwrapped)
        whole.geometry = replace(geometry, judged=geometry.judged | set(axes))
        whole.description = replace(self.description, domain=geometry.domain)
        whole.notes += [note for note in self.notes if note.kind != LAST_POINT]
        whole.notes += [note for note in notes if note.kind == LAST_POINT]
        return whole

    def _whole_trajectories(self) -> list[Segment]:
        """A segment for each trajectory, with all its frames. A mix of steady and unsteady ones is refused."""
        segments = []
        for number, (recording, timeline) in enumerate(zip(self.recordings, self._timelines, strict=True)):
            for sample in range(recording.samples):
                params = {name: float(values[sample]) for name, values in sorted(recording.params.items())}
                is_test = sample in recording.published_test
                segments.append(Segment(number, sample, range(len(timeline.frames)), params, recording.split, is_test))
        if len({len(segment.frames) > 1 for segment in segments}) > 1:
            short = min(self.recordings, key=lambda recording: recording.frames).path
            raise OpmixError(f"{short} has one frame, and other files have more. Leave it out, or give --join time.")
        return segments

    def stored_times(self, segment: Segment) -> np.ndarray:
        """The times of a segment's frames. A single frame has the time that its file gives, and not zero."""
        recording = self.recordings[segment.recording]
        times = self._timelines[segment.recording].times
        if times.shape[-1] == 1 and recording.times is not None and self.options.dt is None:
            times = recording.times[..., self.options.frames].astype(float)
        rows = np.atleast_2d(times)
        return rows[segment.sample % len(rows), segment.frames.start : segment.frames.stop]

    def times(self, segment: Segment) -> np.ndarray:
        """The times that a dataset stores for a segment's frames."""
        rows = np.atleast_2d(self._timelines[segment.recording].times)
        return rows[segment.sample % len(rows), segment.frames.start : segment.frames.stop]

    @property
    def own_step(self) -> float | None:
        """The time step that the first file gives, whatever --dt says; None if it gives none."""
        first = self.recordings[0]
        if first.times is None or first.frames == 1:
            return first.dt
        return float(np.median(np.nan_to_num(np.diff(first.times.astype(float)))))

    def is_in_half_precision(self, recording: int) -> bool:
        """Whether a recording's files hold any of its values in float16."""
        fields = self.recordings[recording].fields
        return any(part.array.stored.dtype == np.float16 for field in fields for part in field.parts)

    def path_of(self, segment: Segment) -> Path:
        """The file in which a segment's trajectory starts."""
        return self.recordings[segment.recording].path

    def label(self, segment: Segment) -> str:
        """A segment's trajectory, in words for a message."""
        recording = self.recordings[segment.recording]
        return recording.path.name + (f" (trajectory {segment.sample})" if recording.samples > 1 else "")

    def probe(self, segment: Segment) -> np.ndarray:
        """A few values of each frame of a whole trajectory, (time, value), from the same points in every file."""
        recording = self.recordings[segment.recording]
        frames = self._timelines[segment.recording].frames
        span = range(frames[frames >= 0].min(), frames.max() + 1, int(np.gcd.reduce(np.diff(frames[frames >= 0]))) or 1)
        values = recording.fields[0].probe(segment.sample, span, self._geometry_of(recording).points)
        return values[(np.maximum(frames, span.start) - span.start) // span.step]

    def _geometry_of(self, recording: Recording) -> Geometry:
        return find_geometry(recording, self.options, Notices("import")) if self._has_own_meshes else self.geometry

    def _all_frames(self, segment: Segment) -> UncheckedFrames:
        """The fields of the whole trajectory that a segment belongs to."""
        recording = self.recordings[segment.recording]
        place = recording, segment.recording, segment.sample, self._geometry_of(recording)
        frames = self._timelines[segment.recording].frames
        return UncheckedFrames(*place, self.options, ValueReport(), _groups(recording)["fields"], frames)

    def trajectory(
        self, segment: Segment, reported: int = 0, is_checked: bool = True, keeps_float64: bool = False
    ) -> Trajectory:
        """A segment as a trajectory whose fields and forcing are read when they are sliced.

        What is odd in its first `reported` frames has been noted before. Unless it `is_checked`, nothing is.
        The values are in float32, unless it `keeps_float64` where the files have that.
        """
        recording = self.recordings[segment.recording]
        timeline = self._timelines[segment.recording]
        span = slice(segment.frames.start, segment.frames.stop)
        groups = _groups(recording)
        mesh = recording.mesh if self.description.has_own_meshes else None
        kind, report = (LazyFrames, self.report) if is_checked else (UncheckedFrames, ValueReport())
        geometry = self._geometry_of(recording)
        lazy: Any = partial(
            kind,
            recording,
            segment.recording,
            segment.sample,
            geometry,
            self.options,
            report,
            keeps_float64=keeps_float64,
        )
        static = list(lazy(groups["static"], np.zeros(1, int))[:][0]) if groups["static"] else []
        if self.solids.are_present:
            static.append(self.solids.distance(self._all_frames(segment), self.label(segment)))
        is_solid = inside_solid(static, self.description.static)
        return Trajectory(
            lazy(groups["fields"], timeline.frames[span], reported, is_solid=is_solid),
            segment.params,
            times=self.times(segment),
            static=np.stack(static) if static else None,
            forcing=lazy(groups["forcing"], timeline.frames[span], reported) if groups["forcing"] else None,
            mesh=mesh,
            quantities=self._quantities(segment) if self.description.quantities else None,
        )

    def _quantities(self, segment: Segment) -> np.ndarray:
        frames = self._timelines[segment.recording].frames[segment.frames.start : segment.frames.stop]
        count = len(self.description.quantities)
        return quantities_at(self.recordings[segment.recording], segment.sample, frames, count)

    def _warn_of_missing_quantities(self) -> None:
        names = self.description.quantities
        gaps = [np.isnan(self._quantities(segment)).sum(0) for segment in self.items] if names else []
        for name, counts in zip(names, np.transpose(gaps), strict=True):
            if counts.any():
                first = self.label(self.items[int(np.argmax(counts > 0))])
                self.notes.warn(f"{name} has no value at {counts.sum()} frame(s), first in {first}. Those are masked.")


def _have_own_meshes(recordings: Sequence[Recording], like: Description | None) -> bool:
    """Whether the recordings lie on meshes of one dimension that differ, or are added to a dataset of such."""
    meshes = [recording.mesh for recording in recordings if recording.mesh]
    if len(meshes) < len(recordings) or not all(same_geometry(meshes[0], mesh) for mesh in meshes):
        return False
    return like.has_own_meshes if like else len(set(meshes)) > 1


def _with_units(description: Description, recording: Recording, options: ImportOptions) -> Description:
    """The description with the units that the files state, and that no option has replaced."""
    units = {field.name: field.units for field in recording.fields if field.units} | dict(description.units)
    if options.length is None:
        units |= {axis: unit for axis, unit in recording.axis_units.items() if axis in description.domain.axis_names}
    if options.dt is not None or (recording.times is None and recording.dt is None):
        return replace(description, units=units)
    calendar = recording.calendar if " since " in recording.time_units else ""
    return replace(description, units=units, time_units=recording.time_units, calendar=calendar)


def _groups(recording: Recording) -> dict[str, list[Field]]:
    """The recording's fields, under the names of a Description's groups."""
    inputs = [field for field in recording.fields if field.role == "input"]
    return {
        "fields": [field for field in recording.fields if field.role == "field"],
        "static": [field for field in inputs if field.frames == 1],
        "forcing": [field for field in inputs if field.frames > 1],
    }


def describe_axes(recording: Recording) -> dict[str, str]:
    """How the arrays' axes were read, as in {"u, v": "time 20, x 64"}."""
    arrays = {part.array.name: str(part.array) for field in recording.fields for part in field.parts[:2]}
    alike = group_by(arrays, arrays.__getitem__)
    return {abridged(names, _MOST_AXES_SHOWN): axes for axes, names in alike.items()}
