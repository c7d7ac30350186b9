"""Put all the arrays of a staggered grid on the centres of its cells, with land masked."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from data_tools.importers.containers.archive import Archive, Stored, abridged
from data_tools.importers.formats.cf import coordinate, meaning_of
from data_tools.importers.formats.staggered.centring import (
    Points,
    Seam,
    Stencil,
    at_centres,
    centring_note,
    coincide,
    stencil_between,
)
from data_tools.importers.formats.staggered.hidden_points import masked, stated_period
from data_tools.importers.formats.staggered.places import CENTRE, Place, dimensions_of, gridded, is_mask
from data_tools.importers.formats.staggered.positions import is_position
from data_tools.importers.options import TIME, ImportOptions

_MOST_NAMED = 12
_METRICS = {"pm", "rA", "dxt", "e1t"}  # the sizes of cells in ROMS, MITgcm, MOM and NEMO


class Cells:
    """The cells on which a file's arrays are read.

    Along an axis on which all the arrays that are taken lie on the same faces, those stand for the centres.

    Attributes:
        data: The arrays of two or more axes that do not just describe the grid.
        timed: Those of them that have times.
        is_only_a_grid: Whether the file holds the grid of a run, and none of its output.
        dimensions: For each axis, the dimension that all arrays are put on.
        seams: For each of those dimensions, whether it wraps round.
        notes: What is moved, masked and left out.
    """

    def __init__(self, archive: Archive, places: Mapping[str, Place], options: ImportOptions) -> None:
        self._archive = archive
        self._places = places
        self._options = options
        self._sizes = dimensions_of(archive.arrays)
        self._times = times = {name for name, size in self._sizes.items() if meaning_of(archive, name, size) == TIME}
        self.data = {name: array for name, array in gridded(archive).items() if not self._describes_grid(name, array)}
        self.timed = {name: array for name, array in self.data.items() if times & set(array.dimensions or ())}
        is_static = not self.timed or "e1t" in self.timed  # NEMO gives its mesh one time
        self.is_only_a_grid = is_static and bool(_METRICS & self.data.keys())
        asked = {name: array for name, array in gridded(archive).items() if options.names(name)}
        has_fields = any(name in self.data for name in (options.fields or {}).values())
        taken = asked if has_fields else self.data | asked
        self.dimensions = {
            axis: self._dimension_for(axis, taken) for axis in dict.fromkeys(a for a, _ in places.values())
        }
        self.seams = {dimension: self._seam(axis, dimension) for axis, dimension in self.dimensions.items()}
        self._stencils: dict[str, Stencil] = {}  # by the dimension of the faces
        self._renamed: dict[str, str] = {}  # the dimensions that are the centres under another name
        for name, (axis, side) in places.items():
            if name != (target := self.dimensions[axis]):
                centres, points = self._points(target), self._points(name)
                if not places[target].side and (stencil := stencil_between(centres, points, side)):
                    self._stencils[name] = stencil
                elif side == places[target].side and coincide(centres, points):
                    self._renamed[name] = target
        self._masks = {name: self._with_new_names(a) for name, a in gridded(archive).items() if is_mask(name)}
        self._used_masks: set[str] = set()
        self._moved: dict[str, list[str]] = {}  # the arrays, by the dimension of their faces
        self.notes: list[str] = []

    def _describes_grid(self, name: str, array: Stored) -> bool:
        return is_mask(name) or is_position(name, array) or name in self._sizes or name.endswith(("_bnds", "_bounds"))

    def _dimension_for(self, axis: str, taken: Mapping[str, Stored]) -> str:
        """The dimension that the `taken` arrays are put on: their only one along this axis, or else the centres'."""
        own = [name for name, place in self._places.items() if place.axis == axis]
        uses = {name: sum(name in (array.dimensions or ()) for array in taken.values()) for name in own}
        used = [name for name in own if uses[name]]
        if len(used) == 1 and (self._places[used[0]].side or len(own) == 1):
            return used[0]
        return max(own, key=lambda name: (self._places[name].side == CENTRE, name.endswith("_rho"), uses[name]))

    def _points(self, dimension: str) -> Points:
        values = coordinate(self._archive, dimension)
        return Points(self._sizes[dimension], values.numbers() if values else None)

    def _seam(self, axis: str, dimension: str) -> Seam:
        along = [
            (array, at)
            for array in self.data.values()
            for at, name in enumerate(array.dimensions or ())
            if name in self._places and self._places[name].axis == axis
        ]
        is_stated = stated_period(self._archive, axis, self._sizes[dimension])
        return Seam(axis, self._points(dimension), along, self._options, is_stated)

    def centred(self) -> Archive:
        """The archive with its arrays on the cells, and without those that only describe the faces."""
        asked = {*(self._options.fields or {}).values(), *(self._options.inputs or {}).values()}
        arrays, left_out = {}, []
        for name, stored in self._archive.arrays.items():
            array = self._with_new_names(stored)
            is_elsewhere = array.dimensions != stored.dimensions or self._faces_of(array)
            if name in self.data or name in asked or not is_elsewhere:
                arrays[name] = self._on_cells(name, array)
            else:
                left_out.append(name)
        for face, names in self._moved.items():
            self.notes.append(centring_note(abridged(names, _MOST_NAMED), face, self._stencils[face], self._options))
        if self._used_masks:
            self.notes.append(f"Land and dry cells are masked, by {', '.join(sorted(self._used_masks))}.")
        if left_out := [name for name in left_out if name not in self._used_masks]:
            self.notes.append(f"These describe the faces of the cells, and are left out: {', '.join(left_out)}.")
        moved = {name for names in self._moved.values() for name in names}
        in_time = {name for name, array in gridded(self._archive).items() if self._times & set(array.dimensions or ())}
        return replace(self._archive, arrays=_relinked(arrays, moved, unlinked=asked | in_time))

    def _on_cells(self, name: str, array: Stored) -> Stored:
        """An array at the centres. Land is masked in it, unless it is static beside fields that are not."""
        faces = self._faces_of(array)
        is_normal = len(faces) == 1 and self._places[faces[0]].axis != "z"
        is_masked = name in self.data and (name in self.timed or not self.timed) and not self.is_only_a_grid
        of_faces = {key: mask for key, mask in self._masks.items() if is_masked and self._faces_of(mask)}
        of_cells = {key: mask for key, mask in self._masks.items() if is_masked and key not in of_faces}
        array = self._masked(array, of_faces, 0.0 if is_normal and of_cells else np.nan)  # no flow through a coast
        for face in faces:
            target = self.dimensions[self._places[face].axis]
            axis = (array.dimensions or ()).index(face)
            array = at_centres(array, axis, target, self._stencils[face], self.seams[target], is_normal)
            self._moved.setdefault(face, []).append(name)
        return self._masked(array, of_cells, np.nan)

    def _faces_of(self, array: Stored) -> list[str]:
        return [name for name in array.dimensions or () if name in self._stencils]

    def _with_new_names(self, array: Stored) -> Stored:
        return replace(array, dimensions=array.dimensions and tuple(self._renamed.get(d, d) for d in array.dimensions))

    def _masked(self, array: Stored, masks: Mapping[str, Stored], value: float) -> Stored:
        """The array under each of the masks that fits it."""
        for name, mask in masks.items():
            if hidden := masked(array, name, mask, self.dimensions.get("z"), value):
                array = hidden
                self._used_masks.add(name)
        return array


def _relinked(arrays: Mapping[str, Stored], moved: Collection[str], unlinked: Collection[str]) -> dict[str, Stored]:
    """The arrays, of which the `moved` ones name the coordinates that the others on their dimensions name.

    None names the `unlinked` arrays, which can then be taken as inputs.
    """
    links = {frozenset(a.dimensions or ()): a.attrs["coordinates"] for a in arrays.values() if "coordinates" in a.attrs}
    results = dict(arrays)
    for name, array in arrays.items():
        link = links.get(frozenset(array.dimensions or ())) if name in moved else array.attrs.get("coordinates")
        if link:
            kept = " ".join(other for other in str(link).split() if other not in unlinked)
            results[name] = replace(array, attrs={**array.attrs, "coordinates": kept})
    return results
