"""The trajectories that a prediction starts from, whether they lie in a dataset or in other tools' files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from data_tools.addresses import is_address, local_path
from data_tools.errors import OpmixError, require_choice
from data_tools.forecasts.layout import Contents, Layout, plain_layout
from data_tools.forecasts.like_source import layout_like
from data_tools.format.dataset import open_dataset
from data_tools.importers.assembly.imported import Imported
from data_tools.importers.options import ImportOptions
from data_tools.stores.store import MANIFEST
from data_tools.trajectory import Description, Trajectory
from framework.inference.any_family import unscaled_spec
from framework.inference.matching import family_for
from framework.models.model import Model
from framework.models.settings import FamilySpec

_FRAMES_FOR_DATES = 4  # enough to tell steps of a month from steps of 30 days


@dataclass(frozen=True)
class InitialStates:
    """Trajectories to predict from, each read only when its frames are asked for."""

    spec: FamilySpec  # the model's family that they are of
    description: Description
    lengths: Sequence[int]  # frames of each trajectory
    read: Callable[[int, int, int], Trajectory]  # a trajectory's frames, from a start to a stop
    # For a trajectory and a frame: the times of some frames round it, and the number of the first of those.
    times_near: Callable[[int, int], tuple[np.ndarray, int]]
    notes: Callable[[], list[str]] = list
    layout: Callable[[Sequence[int], Contents], Layout] = lambda _, contents: plain_layout(contents)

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

    def on_mesh_of(self, chosen: range) -> "InitialStates":
        """These states on the chosen trajectory's mesh, if each trajectory has a mesh of its own."""
        if not self.description.has_own_meshes:
            return self
        if len(chosen) > 1:
            raise OpmixError("Each trajectory has a mesh of its own, and a file has one. Choose with --trajectories N.")
        description = replace(self.description, domain=self.read(chosen[0], 0, 1).mesh or self.description.domain)
        return replace(self, description=description, layout=lambda _, contents: plain_layout(contents))


def open_initial_states(
    inputs: list[str], split: str | None, options: ImportOptions, model: Model, family: str | None
) -> InitialStates:
    """Open a dataset, or files that `opmix import` reads, as one of a model's families, or as they are."""
    if len(inputs) == 1 and (is_address(inputs[0]) or Path(inputs[0], MANIFEST).is_file()):
        states = _of_dataset(inputs[0], split, options, model, family)
    elif split is not None:
        raise OpmixError(
            f"--split {split} is for a dataset, and {local_path(inputs[0])} is none. Choose with --trajectories."
        )
    else:
        states = _of_files(list(map(local_path, inputs)), options, model, family)
    trained = states.spec.description
    if trained.steady and trained.static and not states.description.static:
        return _with_fields_as_inputs(states)
    return states


def _with_fields_as_inputs(states: InitialStates) -> InitialStates:
    """Take the fields as a steady problem's static inputs: a file of those alone does not say that they are inputs."""
    trained = states.spec.description
    data = states.description

    def as_input(index: int, start: int, stop: int) -> Trajectory:
        given = states.read(index, states.lengths[index] - 1, states.lengths[index])
        blank = np.zeros((1, len(trained.fields), *data.domain.shape), np.float32)
        return replace(given, fields=blank, static=given.fields[0])

    units = {name: unit for name, unit in trained.units.items() if name in trained.fields} | dict(data.units)
    as_inputs = replace(data, fields=trained.fields, static=data.fields, units=units)
    return replace(states, description=as_inputs, read=as_input)


def _spec_for(model: Model, data: Description, family: str | None) -> FamilySpec:
    if model.takes_any_family:  # a single frame is a history too
        return unscaled_spec(replace(data, given_frames=max(data.given_frames, 1)))
    return family_for(model.families, data, family, "--family ")


def _of_dataset(
    location: str, split: str | None, options: ImportOptions, model: Model, family: str | None
) -> InitialStates:
    given = {name: some[0] for name, some in options.param.items() if isinstance(some, tuple) and len(some) == 1}
    if replace(options, param={}) != ImportOptions() or len(given) < len(options.param):
        raise OpmixError(
            f"{location} is a dataset, which says what it holds. Of those options it takes only --param NAME=VALUE."
        )
    dataset = open_dataset(location, split)
    parameters = tuple(dict.fromkeys([*dataset.description.parameters, *given]))
    description = replace(dataset.description, parameters=parameters)

    def read(index: int, start: int, stop: int) -> Trajectory:
        trajectory = dataset.read(index, start, stop)
        return replace(trajectory, params={**trajectory.params, **given})

    def times_near(index: int, frame: int) -> tuple[np.ndarray, int]:
        start = max(frame - _FRAMES_FOR_DATES, 0)
        return np.asarray(dataset.read(index, start, max(frame, 1)).times), start

    spec = _spec_for(model, description, family)
    _require_known(given, spec)
    return InitialStates(spec, description, [entry.frames for entry in dataset.entries], read, times_near)


def _of_files(paths: list[Path], options: ImportOptions, model: Model, family: str | None) -> InitialStates:
    imported = Imported(paths, options)
    description = imported.description
    first = imported.recordings[0]
    spec = _spec_for(model, description, family)
    _require_known({name: None for name, given in options.param.items() if given is not None}, spec)
    trained = spec.description
    # What the file does not say is taken from the model.
    is_bare = not (first.coordinates or first.mesh or options.length or options.geometry)
    if is_bare and len(description.domain.shape) == len(trained.domain.shape):
        description = replace(description, domain=trained.domain.resized(description.domain.shape))
    is_untimed = first.times is None and first.dt is None and options.dt is None
    scale = trained.dt / description.dt if is_untimed else 1.0
    description = replace(description, dt=description.dt * scale)
    # The importer's notes on what the model has settled are dropped.
    settled = ("boundaries", *["no_coordinates"] * is_bare, *["no_times"] * is_untimed)
    is_assumed = model.takes_any_family  # it has no domain or time step of its own

    def read(index: int, start: int, stop: int) -> Trajectory:
        segment = replace(imported.items[index], frames=range(start, stop))
        whole = imported.trajectory(segment)
        forcing = None if whole.forcing is None else whole.forcing[:]
        return replace(whole, fields=whole.fields[:], forcing=forcing, times=imported.stored_times(segment) * scale)

    def times_near(index: int, _: int) -> tuple[np.ndarray, int]:
        return imported.stored_times(imported.items[index]) * scale, 0

    def notes() -> list[str]:
        return [
            str(note) for note in imported.notes + imported.findings.notes() if is_assumed or note.kind not in settled
        ]

    lengths = [len(item.frames) for item in imported.items]
    return InitialStates(spec, description, lengths, read, times_near, notes, partial(layout_like, imported))


def _require_known(params: Mapping[str, object], spec: FamilySpec) -> None:
    for name in params:
        if not spec.description.parameters:
            raise OpmixError(f"--param {name}: the model's {spec.description.family} has no parameters.")
        require_choice("--param", name, spec.description.parameters)
