"""Describe what a forecast starts from, whether it lies in a dataset or in anything that the importer reads."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from data_tools.addresses import is_address, local_path
from data_tools.errors import OpmixError, require_choice
from data_tools.format.dataset import open_dataset
from data_tools.geometry.domain import Axis, Domain, Grid
from data_tools.importers.assembly.imported import Imported, Needs
from data_tools.importers.options import ImportOptions
from data_tools.notices import Notice
from data_tools.stores.store import MANIFEST
from data_tools.trajectory import Description, Trajectory
from framework.inference.any_family import square_cells, usual_family
from framework.inference.matching import Matching, spec_for
from framework.inference.points import axis_order
from framework.models.model import Model
from framework.models.settings import FamilySpec
from framework.models.view import FamilyView

_FRAMES_FOR_DATES = 4  # enough to tell steps of a month from steps of 30 days
_FRAMES_AT_ONCE = 16


@dataclass(frozen=True)
class Given:
    """Trajectories to predict from, each read only when its frames are asked for."""

    description: Description
    lengths: Sequence[int]  # frames of each trajectory
    read: Callable[[int, int, int], Trajectory]  # a trajectory's frames, from a start to a stop
    # For a trajectory, a frame and a count: the times from a little before it to so many after, and where they start.
    times_near: Callable[[int, int, int], tuple[np.ndarray, int]]
    # What the source does not say, and so is only a guess in the description:
    judged: frozenset[str] = frozenset()  # the boundaries of these axes
    unplaced: frozenset[str] = frozenset()  # the coordinates of these
    shortened: frozenset[str] = frozenset()  # that the last point of these repeats the first
    names_axes: bool = True
    is_timed: bool = True
    imported: Imported | None = None
    is_checked: bool = True  # whether the importer refuses or reports odd values

    @property
    def states_step(self) -> bool:
        """Whether the source says what its time step is. The time of a single frame does not."""
        is_given = self.imported and (self.imported.options.dt or self.imported.own_step)
        return self.is_timed and bool(is_given or not self.description.steady)

    def choose(self, text: str | None) -> range:
        """The trajectories that --trajectories names: N, START:STOP, or by default all."""
        everything = range(len(self.lengths))
        try:
            ends = [int(end) if end else None for end in (text or ":").split(":")]
            chosen = everything[slice(*ends)] if len(ends) > 1 else everything[ends[0] :][:1]
        except (ValueError, TypeError):
            raise OpmixError(f"--trajectories {text} is not of the form N or START:STOP.") from None
        if not chosen:
            raise OpmixError(f"--trajectories {text} takes none of the {len(everything)} that there are.")
        return chosen

    def on_mesh_of(self, chosen: range) -> "Given":
        """These data on the chosen trajectory's mesh, if each trajectory has a mesh of its own."""
        if not self.description.has_own_meshes:
            return self
        if len(chosen) > 1:
            raise OpmixError("Each trajectory has a mesh of its own, and a file has one. Choose with --trajectories N.")
        return self.on(self.read(chosen[0], 0, 1).mesh or self.description.domain)

    def on(self, domain: Domain) -> "Given":
        """The same data on a domain that is known, and is in the model's units."""
        description = replace(
            self.description, domain=domain, units=self._units_without(self.description.domain.axis_names)
        )
        return replace(self, description=description, judged=frozenset(), unplaced=frozenset(), shortened=frozenset())

    def with_last_points(self, axes: Collection[str]) -> "Given":
        """The same data with all their points on these `shortened` axes."""
        return (
            describe_imported(self.imported.with_last_points(axes), self.is_checked) if self.imported and axes else self
        )

    def settled(self, trained: Description, takes_step: bool = True) -> "Given":
        """The same data, with what their source does not say taken from a family of training."""
        given = self._with_true_ends(trained.domain)._placed(trained.domain)
        return given._with_step(trained.dt) if takes_step and not self.is_timed else given

    def notices(self, settled: Iterable[str]) -> list[Notice]:
        """What the importer has said so far, but for the `settled` kinds."""
        said = [*self.imported.notes, *self.imported.report.notes()] if self.imported else []
        return [notice for notice in said if notice.kind not in settled]

    def _units_without(self, names: Collection[str]) -> dict[str, str]:
        return {name: unit for name, unit in self.description.units.items() if name not in names}

    def _trained_axes(self, trained: Domain) -> dict[str, Axis]:
        """The axis of training for each of the data's, by its name, if both lie on grids of one dimension."""
        domain = self.description.domain
        if not (isinstance(domain, Grid) and isinstance(trained, Grid) and len(domain.axes) == len(trained.axes)):
            return {}
        order = axis_order(trained, domain) if self.names_axes else range(len(domain.axes))
        return {domain.axes[place].name: axis for place, axis in zip(order, trained.axes, strict=True)}

    def _with_true_ends(self, trained: Domain) -> "Given":
        """The data with the last points that only look like the first, as the domain of training shows."""
        domain = self.description.domain
        own = self._trained_axes(trained)
        shortened = [axis for axis in domain.axes if axis.name in self.shortened] if isinstance(domain, Grid) else []
        return self.with_last_points([a.name for a in shortened if a.name not in own or _lacks_a_point(a, own[a.name])])

    def _placed(self, trained: Domain) -> "Given":
        """The data with the coordinates of training on the axes that have none."""
        domain = self.description.domain
        if not (self.unplaced and isinstance(domain, Grid) and len(domain.shape) == len(trained.shape)):
            return self
        if not (own := self._trained_axes(trained)):
            return self.on(trained.resized(domain.shape)) if len(self.unplaced) == len(domain.axes) else self
        axes = [own[axis.name].resized(axis.size) if axis.name in self.unplaced else axis for axis in domain.axes]
        description = replace(self.description, domain=Grid(tuple(axes)), units=self._units_without(self.unplaced))
        return replace(self, description=description, judged=self.judged - self.unplaced, unplaced=frozenset())

    def _with_step(self, dt: float) -> "Given":
        scale = dt / self.description.dt

        def read(index: int, start: int, stop: int) -> Trajectory:
            frames = self.read(index, start, stop)
            return replace(frames, times=np.asarray(frames.times) * scale)

        def times_near(index: int, frame: int, ahead: int) -> tuple[np.ndarray, int]:
            times, first = self.times_near(index, frame, ahead)
            return times * scale, first

        return replace(self, description=replace(self.description, dt=dt), read=read, times_near=times_near)

    def with_fields_as_inputs(self, trained: Description) -> "Given":
        """Take the fields as a steady problem's static inputs: a file of those alone does not say that they are."""
        data = self.description

        def read(index: int, start: int, stop: int) -> Trajectory:
            last = self.read(index, self.lengths[index] - 1, self.lengths[index])
            blank = np.zeros((1, len(trained.fields), *data.domain.shape), np.float32)
            static = [last.fields[0], *([] if last.static is None else [last.static])]
            return replace(last, fields=blank, static=np.concatenate(static))

        units = {name: unit for name, unit in trained.units.items() if name in trained.fields} | dict(data.units)
        as_inputs = replace(data, fields=trained.fields, static=data.fields + data.static, units=units)
        return replace(self, description=as_inputs, read=read)


def _lacks_a_point(shortened: Axis, trained: Axis) -> bool:
    """Whether an axis needs its last point after all: between walls, or to make up the period of training."""
    fills_period = abs(shortened.length + shortened.spacing - trained.length) < shortened.spacing / 2
    return not trained.periodic or fills_period or (shortened.size + 1) % trained.size == 0


class Matched:
    """Some data beside the family as which a model takes them.

    Attributes:
        given: The data, with what their source does not say taken from that family.
        spec: The family.
        matching: Puts the data in its terms.
    """

    def __init__(self, model: Model, given: Given, family: str | None, option: str) -> None:
        """Match the data to the `family`, or else to the one that fits. `option` is how the user names one."""
        self._model = model
        self._settled = {"boundaries", "uneven"}
        if model.takes_any_family:
            usual = usual_family(model, family or given.description.family)
            # Its predictor sees for each sample whether the last point is the first again.
            given = given.with_last_points(given.shortened - given.unplaced if usual else given.shortened)
            self.given = given.settled(usual, takes_step=False) if usual else given
            data = _unjudged(self.given)
            self.spec = spec_for(model, data, family, option)
            self._settled |= {"no_coordinates", "no_times"}
        else:
            self.spec = spec_for(model, given.description, family, option)
            trained = self.spec.description
            self.given = given.settled(trained)
            if trained.steady and _has_inputs_as_fields(given, trained):
                self.given = self.given.with_fields_as_inputs(trained)
            data = self.given.description
            self._settled |= {"no_times"} | (set() if self.given.unplaced else {"no_coordinates"})
        reads_one_frame = self.view(2).full_window == 1 and not self.spec.description.forcing
        judged = () if model.takes_any_family else self.given.judged
        abilities = model.takes_any_step, reads_one_frame
        measures_solid = bool(given.imported and given.imported.solids.are_present)
        self.matching = Matching(self.spec, data, judged, *abilities, given.states_step, measures_solid)

    def view(self, frames: int) -> FamilyView:
        """The model's view of the data. A model with no fixed window suits it to so many given `frames`."""
        return view_of_history(self._model, self.spec, frames)

    @property
    def notices(self) -> list[Notice]:
        """What was assumed or converted in reading and matching the data, so far."""
        return self.given.notices(self._settled) + self.matching.notices


def _has_inputs_as_fields(given: Given, steady: Description) -> bool:
    """Whether a steady family's inputs must be sought among the data's fields. Its own outputs are never inputs."""
    data = given.description
    if given.imported and given.imported.solids.mask_stands_alone:
        return True
    if set(steady.static) <= set(data.static) or len(data.static) == len(steady.static):
        return False
    are_named = not (given.imported and any(field.is_anonymous for field in given.imported.recordings[0].fields))
    return not (are_named and set(data.fields) <= set(steady.fields))


def view_of_history(model: Model, spec: FamilySpec, frames: int) -> FamilyView:
    """A model's view of a family, for a history of so many frames."""
    frames = max(frames, 1)
    if model.takes_any_family:
        spec = replace(spec, description=replace(spec.description, given_frames=frames))
    view = model.view_of(spec)
    return view.with_window(frames) if model.takes_any_step and frames < view.window else view


def _unjudged(given: Given) -> Description:
    """The description for a model that judges each sample's boundaries itself. A single frame is a history too."""
    domain = given.description.domain
    if isinstance(domain, Grid):
        square = square_cells(dict(zip(domain.axis_names, domain.shape, strict=True)))
        pairs = zip(domain.axes, square.axes, strict=True)
        axes = [cells.with_boundary(axis.boundary) if axis.name in given.unplaced else axis for axis, cells in pairs]
        domain = Grid(tuple(axis.with_boundary("open") if axis.name in given.judged else axis for axis in axes))
    return replace(given.description, domain=domain, given_frames=max(given.description.given_frames, 1))


def needs_of(model: Model) -> Needs:
    """The inputs and the parameters that any of a model's families would take from a file by their names."""
    families = [] if model.takes_any_family else [spec.description for spec in model.families.values()]
    families += [readout.description for readout in model.readouts.values()]
    inputs = {name for family in families for name in family.static + family.forcing}
    keeps_faces = any(spec.description.keeps_faces for spec in model.families.values())
    takes_solid = model.takes_any_family or any(family.has_solid for family in families)
    return Needs(inputs, {name for family in families for name in family.parameters}, keeps_faces, takes_solid)


def describe_paths(paths: list[str], split: str | None, options: ImportOptions, model: Model) -> Given:
    """Describe a dataset, or files that `opmix import` reads."""
    needs = needs_of(model)
    for name in (name for name, value in options.param.items() if value is not None):
        if not needs.parameters:
            raise OpmixError(f"--param {name}: the model reads no parameters.")
        require_choice("--param", name, sorted(needs.parameters))
    if len(paths) == 1 and (is_address(paths[0]) or Path(paths[0], MANIFEST).is_file()):
        return _describe_dataset(paths[0], split, options)
    if split is not None:
        found = f"--split {split} is for a dataset, and {local_path(paths[0])} is none."
        raise OpmixError(f"{found} Choose with --trajectories.")
    return describe_imported(Imported(list(map(local_path, paths)), options, needs=needs))


def describe_imported(imported: Imported, is_checked: bool = True) -> Given:
    """Describe what the importer has found. Unless it `is_checked`, no value is refused or reported."""
    first = imported.recordings[0]
    options = imported.options
    is_placed = first.mesh or options.length or not isinstance(imported.description.domain, Grid)

    def read(index: int, start: int, stop: int) -> Trajectory:
        segment = replace(imported.items[index], frames=range(start, stop))
        whole = imported.trajectory(segment, is_checked=is_checked, keeps_float64=True)
        forcing = None if whole.forcing is None else whole.forcing[:]
        return replace(whole, fields=whole.fields[:], forcing=forcing, times=imported.stored_times(segment))

    return Given(
        imported.description,
        [len(item.frames) for item in imported.items],
        read,
        lambda index, *_: (imported.stored_times(imported.items[index]), 0),
        judged=imported.geometry.judged,
        unplaced=frozenset(() if is_placed else first.space.keys() - first.coordinates.keys()),
        shortened=imported.geometry.shortened,
        names_axes=bool(first.labels or options.axes),
        is_timed=not (first.times is None and first.dt is None and options.dt is None),
        imported=imported,
        is_checked=is_checked,
    )


def _describe_dataset(location: str, split: str | None, options: ImportOptions) -> Given:
    params = {name: some[0] for name, some in options.param.items() if isinstance(some, tuple) and len(some) == 1}
    if replace(options, param={}) != ImportOptions() or len(params) < len(options.param):
        raise OpmixError(
            f"{location} is a dataset, which says what it holds. Of those options it takes only --param NAME=VALUE."
        )
    dataset = open_dataset(location, split)
    lengths = [entry.frames for entry in dataset.entries]

    def read(index: int, start: int, stop: int) -> Trajectory:
        trajectory = dataset.read(index, start, stop)
        return replace(trajectory, params={**trajectory.params, **params})

    def times_near(index: int, frame: int, ahead: int) -> tuple[np.ndarray, int]:
        frames = range(max(frame - _FRAMES_FOR_DATES, 0), min(max(frame + ahead, 1), lengths[index]))
        pieces = [dataset.read(index, at, min(at + _FRAMES_AT_ONCE, frames.stop)) for at in frames[::_FRAMES_AT_ONCE]]
        return np.concatenate([np.asarray(piece.times) for piece in pieces]), frames.start

    parameters = tuple(dict.fromkeys([*dataset.description.parameters, *params]))
    return Given(replace(dataset.description, parameters=parameters), lengths, read, times_near)
