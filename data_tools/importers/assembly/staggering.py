"""Put on the same points the fields of a staggered grid that lie in several files, such as NEMO's U, V and T."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.assembly.harmonising import APART
from data_tools.importers.containers.archive import Stored, abridged
from data_tools.importers.formats.staggered.centring import (
    Points,
    Seam,
    Stencil,
    at_centres,
    centring_note,
    coincide,
    lies_halfway,
    stencil_between,
)
from data_tools.importers.formats.staggered.hidden_points import masked
from data_tools.importers.formats.staggered.places import are_normal_to, is_mask, is_velocity
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import FIELD, TIME, ImportOptions
from data_tools.importers.recording import Labels, Recording, group_by
from data_tools.notices import Notices

_SAME_PLACE = 0.1  # of a cell
_MOST_NAMED = 12


def on_common_points(recordings: Sequence[Recording], options: ImportOptions, notes: Notices) -> list[Recording]:
    """The recordings, of which those on the faces of another's cells are moved to its centres."""
    _require_same_positions(recordings)
    kinds = [some[0] for some in group_by((one for one in recordings if one.labels), _names).values()]
    if not any(one.faces or _has_only_velocities(one) for one in kinds):
        return list(recordings)
    axes = {axis for one in kinds for axis in one.space}
    centres = {
        axis: min((one for one in kinds if axis in one.space), key=lambda one: _rank(one, axis)) for axis in axes
    }
    results = [_centred(one, centres, options, notes) if one.labels and len(kinds) > 1 else one for one in recordings]
    for one in (one for one in results if one.faces):
        found = f"The grid is staggered along {', '.join(one.faces)}"
        notes.note(f"{found}: all that is taken lies on the cells' faces, and stays there.")
    return results


def with_land_masked(recordings: Sequence[Recording], every: Sequence[Recording], notes: Notices) -> list[Recording]:
    """The recordings, with land masked as a file of the grid shows it. `every` has all the arrays."""
    grids = [one for one in every if one.labels and all(field.role == "spare" for field in one.fields)]
    results = list(recordings)
    for grid in grids:
        for mask in dict.fromkeys(field.parts[0].array for field in grid.fields if is_mask(field.array_name)):
            results = [_under(mask, grid, one, notes) if _lies_on(grid, one) else one for one in results]
    return results


def _lies_on(grid: Recording, recording: Recording) -> bool:
    shared = grid.space.keys() & recording.space.keys()
    is_other = recording.path != grid.path and not recording.faces
    return is_other and all(coincide(_points(grid, axis), _points(recording, axis)) for axis in shared)


def _under(mask: Labelled, grid: Recording, recording: Recording, notes: Notices) -> Recording:
    marks = replace(mask.stored, dimensions=mask.axes)

    def hidden(array: Labelled) -> Labelled:
        stored = masked(
            replace(array.stored, dimensions=array.axes), mask.name, marks, "z" if "z" in mask.axes else FIELD
        )
        if stored is None or TIME not in array.axes:
            return array
        notes.note(f"Land is masked, by {mask.name} of {grid.path.name}.")
        stored = replace(stored, dimensions=array.stored.dimensions)
        return Labelled(array.path, array.name, stored, array.axes, array.space)

    return recording.with_arrays(hidden)


def _names(recording: Recording) -> tuple[str, ...]:
    return tuple(dict.fromkeys(field.array_name for field in recording.fields))


def _has_only_velocities(recording: Recording) -> bool:
    return all(map(is_velocity, _names(recording)))


def _rank(recording: Recording, axis: str) -> tuple[bool, bool, bool, int]:
    """Sorts first the recording that most likely lies on the centres along an axis."""
    is_normal = are_normal_to(axis, _names(recording))
    return axis in recording.faces, _has_only_velocities(recording), is_normal, len(recording.faces)


def _points(recording: Recording, axis: str) -> Points:
    return Points(recording.space[axis], recording.coordinates.get(axis))


def _stencil(recording: Recording, centre: Recording, axis: str) -> Stencil | None:
    """From a recording's points to the other's, if the file says that they are faces, or a velocity's lie halfway."""
    if axis in centre.faces or set(_names(recording)) & set(_names(centre)):
        return None
    centres, faces = _points(centre, axis), _points(recording, axis)
    if axis in recording.faces:
        return stencil_between(centres, faces, recording.faces[axis])
    if centres.coordinates is None or faces.coordinates is None or not _has_only_velocities(recording):
        return None
    return stencil_between(centres, faces, 0) if lies_halfway(centres.coordinates, faces.coordinates) else None


def _centred(
    recording: Recording, centres: Mapping[str, Recording], options: ImportOptions, notes: Notices
) -> Recording:
    """A recording on the points that the `centres` have along each axis, and with their names for the dimensions."""
    stencils = {axis: one for axis in recording.space if (one := _stencil(recording, centres[axis], axis))}
    for axis in recording.faces.keys() - stencils.keys():
        if axis not in centres[axis].faces and not set(_names(recording)) & set(_names(centres[axis])):
            found = f"{recording.path} is staggered along {axis}, but its points are not the faces of the cells of"
            raise OpmixError(f"{found} {centres[axis].path}. {APART}")
    if not stencils:
        return recording
    assert recording.labels
    own = recording.labels.dimensions
    new = {axis: _labels(centres[axis]).dimensions[axis] for axis in recording.space}
    renamed = {own[axis]: name for axis, name in new.items()}
    seams = {axis: _seam(centres[axis], axis, options) for axis in stencils}
    is_normal = len(stencils) == 1 and "z" not in stencils

    def moved(array: Labelled) -> Labelled:
        stored = _with_dimensions(array.stored, renamed)
        for axis in (axis for axis in stencils if axis in array.axes):
            stored = at_centres(stored, array.axes.index(axis), new[axis], stencils[axis], seams[axis], is_normal)
        return Labelled(array.path, array.name, stored, array.axes, array.space)

    for axis, stencil in stencils.items():
        notes.note(centring_note(abridged(list(_names(recording)), _MOST_NAMED), axis, stencil, options))
    # What says where the faces lie goes, and the centres' own coordinates come in its place.
    faces = {own[axis] for axis in stencils}
    kept = {name: a for name, a in recording.labels.coordinates.items() if not faces & set(a.dimensions or ())}
    described = {renamed.get(name, name): _with_dimensions(array, renamed) for name, array in kept.items()}
    coordinates = {axis: values for axis, values in recording.coordinates.items() if axis not in stencils}
    for axis in stencils:
        centre = centres[axis]
        coordinates |= {axis: centre.coordinates[axis]} if axis in centre.coordinates else {}
        for name, array in _labels(centre).coordinates.items():
            is_central = array.ndim == 1 or not (centre.faces or _has_only_velocities(centre))
            if is_central and new[axis] in (array.dimensions or ()) and set(array.dimensions or ()) <= {*new.values()}:
                described[name] = array
    return replace(
        recording.with_arrays(moved),
        coordinates=coordinates,
        faces={axis: side for axis, side in recording.faces.items() if axis not in stencils},
        labels=replace(_labels(recording), dimensions={**own, **new}, coordinates=described),
    )


def _labels(recording: Recording) -> Labels:
    assert recording.labels
    return recording.labels


def _with_dimensions(array: Stored, renamed: Mapping[str, str]) -> Stored:
    return replace(array, dimensions=array.dimensions and tuple(renamed.get(name, name) for name in array.dimensions))


def _seam(centre: Recording, axis: str, options: ImportOptions) -> Seam:
    arrays = dict.fromkeys(field.parts[0].array for field in centre.fields)
    along = [(array.stored, array.axes.index(axis)) for array in arrays if axis in array.axes]
    return Seam(axis, _points(centre, axis), along, options, centre.boundaries.get(axis) == "periodic")


def _require_same_positions(recordings: Sequence[Recording]) -> None:
    """Refuse curvilinear grids that lie in different places. Faces may lie up to a cell from the centres."""
    placed = [(one, one.positions) for one in recordings if one.positions is not None]
    for other, theirs in placed[1:]:
        first, ours = placed[0]
        rows, columns = np.minimum(ours.shape, theirs.shape)[:2]
        distances = np.linalg.norm(ours[:rows, :columns] - theirs[:rows, :columns], axis=-1)
        # The positions are thinned, so neighbours among them are several cells apart.
        cell = max(np.nanmedian(np.linalg.norm(np.diff(ours, axis=axis), axis=-1)) for axis in (0, 1))
        allowed = cell * (1 if first.faces != other.faces else _SAME_PLACE)
        if np.mean(distances > allowed) > 0.1:  # models leave the positions of some land unwritten
            found = f"{other.path} has other latitudes and longitudes than {first.path}: their grids lie elsewhere."
            raise OpmixError(f"{found} {APART}")
