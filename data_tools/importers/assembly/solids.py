"""The solids of imported trajectories: from a mask or a fraction, or else from the points that are always NaN."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import cachetools
import numpy as np

from data_tools.errors import OpmixError
from data_tools.geometry.domain import Domain
from data_tools.geometry.solids import SOLID_DISTANCE, forms_bodies, solid_distance
from data_tools.importers.assembly import masks
from data_tools.importers.assembly.domains import Geometry
from data_tools.importers.assembly.masks import FROM_NAN, NO_SOLID, Mask
from data_tools.importers.assembly.values import UncheckedFrames
from data_tools.importers.formats import grib, odim, tiff
from data_tools.importers.formats.staggered import model_output
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Recording
from data_tools.notices import Notices
from data_tools.trajectory import Description

_OF_THE_EARTH = (grib.NAME, odim.NAME, tiff.NAME, model_output.NAME)  # their gaps are land, or an instrument's limits
_JUDGED_VALUES = 2**22
_MOST_JUDGED = 256  # trajectories
_FRAMES_FOR_GAPS = 8
_CACHED_BYTES = 2**26
_FATE = f"It is never forecast or scored, and models are given {SOLID_DISTANCE}"
Choose = Callable[[Sequence[Recording]], list[Recording]]


class Solids:
    """Whether and how the trajectories of one import get a solid.

    Attributes:
        mask: The array that marks it, if there is one.
        mask_stands_alone: Whether the files have no field but the mask, as for a steady model's forecast.
    """

    def __init__(
        self,
        found: Sequence[Recording],
        file_format: str,
        options: ImportOptions,
        like: Description | None,
        may_find: bool,
        inputs: Collection[str],
    ) -> None:
        """Take the mask that an option names; or, if it `may_find` one, any that is none of a model's `inputs`."""
        self._options = options
        self._inputs = inputs
        self._roles = {field.name: field.role for recording in found for field in recording.fields}
        self._is_of_earth = any(name in file_format for name in _OF_THE_EARTH) or any(map(_is_geographic, found))
        is_stored = like is not None and like.has_solid
        is_named = bool(options.solid or options.fluid)
        is_needed = SOLID_DISTANCE in inputs and SOLID_DISTANCE in self._roles
        has_own_distance = SOLID_DISTANCE in (options.inputs or ()) or is_needed
        if has_own_distance and is_named and options.solid != NO_SOLID:
            raise OpmixError(f"The input {SOLID_DISTANCE} says where the solid is. Leave out --solid and --fluid.")
        self._may_find = may_find and not (is_named or has_own_distance)
        self._may_find &= like is None or is_stored
        self.mask = masks.named_mask(found, options)
        if self._may_find:
            self.mask = masks.usual_mask(found, options, inputs, takes_plain_name=not self._is_of_earth)
        self._is_expected = options.solid == FROM_NAN or (is_stored and not has_own_distance)
        self.mask_stands_alone = False
        self._points: cachetools.LRUCache[object, np.ndarray] = cachetools.LRUCache(_CACHED_BYTES, np.size)

    @property
    def are_present(self) -> bool:
        """Whether the trajectories have the static input `solid_distance`."""
        return bool(self.mask) or self._is_expected

    def before_joining(self, found: Sequence[Recording]) -> list[Recording]:
        """The recordings, ready to be joined with their masks."""
        return masks.with_mask_in_each_run(found, self.mask) if self.mask else list(found)

    def with_chosen_fields(self, joined: Sequence[Recording], choose: Choose, notes: Notices) -> list[Recording]:
        """Let `choose` take the fields and inputs from all but the mask, which then stays beside them."""
        if (mask := self.mask) is None:
            return choose(joined)
        own = [field for recording in joined if (field := mask.field_in(recording))]
        if len(own) < len(joined):
            lacking = next(recording.path for recording in joined if not mask.field_in(recording))
            raise OpmixError(f"{lacking} has no {mask.name}, which marks the solid. Add it, or give --solid none.")
        # A front of freezing moves from file to file, and an optimised shape is all that there is to predict.
        is_the_answer = SOLID_DISTANCE not in self._inputs and all(
            field.name == mask.name for field in joined[0].fields if field.role == "field"
        )
        if not mask.is_named and (is_the_answer or masks.moves(own[0], 0)):
            self.mask = None
            is_field = self._roles[mask.name] == "field" and self._options.fields is None
            return choose(joined if is_field else [_without(mask, recording) for recording in joined])
        self.mask_stands_alone = len(joined[0].fields) == 1 and SOLID_DISTANCE in self._inputs
        if len(joined[0].fields) == 1 and not self.mask_stands_alone:
            raise OpmixError(f"{joined[0].path} holds only the mask {mask.name}. Give the files of the fields too.")
        chosen = choose(joined if self.mask_stands_alone else [_without(mask, recording) for recording in joined])
        side = {"solid": "is 0.5 or more", "fluid": "is 0.5 or less", "distance": "is negative"}[mask.meaning]
        notes.note(f"The solid is where {mask.name} {side}. {_FATE} (--solid, --fluid).", "solid")
        pairs = zip(chosen, own, strict=True)
        return [replace(one, fields=[*one.fields, replace(field, role=masks.ROLE)]) for one, field in pairs]

    def hidden(self, recordings: Sequence[Recording]) -> list[Recording]:
        """The recordings with NaN in their fields under the mask."""
        mask = None if self.mask_stands_alone else self.mask
        return [masks.under_mask(one, mask, self._inputs) if mask else one for one in recordings]

    def look_for_gaps(self, count: int, frames_of: Callable[[int], UncheckedFrames], notes: Notices) -> None:
        """Take NaN as a solid, if in some of `count` trajectories it forms bodies that all frames and fields share."""
        if self.are_present or not self._may_find or self._is_of_earth:
            return
        first = frames_of(0)
        if not first.geometry.domain.shape:
            return
        judged = min(max(_JUDGED_VALUES // int(np.prod(first.shape[1:])), 2), _MOST_JUDGED, count)
        for number in np.unique(np.linspace(0, count - 1, judged).round().astype(int)).tolist():
            frames = frames_of(number)
            gaps = _gaps(frames)
            if len(gaps) and (gaps == gaps[0]).all() and forms_bodies(gaps[0], frames.geometry.domain):
                self._is_expected = True
                notes.note(
                    f"The points that are always NaN are taken as a solid. {_FATE} (--solid {NO_SOLID}).", "solid"
                )
                return

    def distance(self, frames: UncheckedFrames, label: str) -> np.ndarray:
        """The signed distance of the trajectory that has all these frames. Where no mask marks a point, NaN does."""
        geometry = frames.geometry
        key = frames.number, frames.sample, geometry.points
        if (is_solid := self._points.get(key)) is None:
            is_solid = self._marked(frames.recording, frames.sample, geometry, label)
            if not is_solid.any() and len(gaps := _gaps(frames)):
                is_solid = np.asarray(gaps.all(0))
            if is_solid.size <= _CACHED_BYTES:
                self._points[key] = is_solid
        return _distance(is_solid, geometry.domain, self.mask, label)

    def _marked(self, recording: Recording, sample: int, geometry: Geometry, label: str) -> np.ndarray:
        if self.mask is None:
            return np.zeros(geometry.domain.shape, bool)
        field = next(field for field in recording.fields if field.role == masks.ROLE)
        if masks.moves(field, sample):
            found = f"{label}: {self.mask.name} changes in time, and a solid must stay where it is."
            raise OpmixError(f"{found} Give it with --inputs or --fields, and not as the solid.")
        is_solid = self.mask.marks(geometry.select(field.read(sample, range(1))[0]))
        return np.broadcast_to(is_solid, geometry.domain.shape)


def _is_geographic(recording: Recording) -> bool:
    """Whether a recording has latitudes or dates, as maps of the sea or of rain have, and an engineer's runs do not."""
    on_globe = "latitude" in recording.space or recording.sphere_grid or recording.positions is not None
    return bool(on_globe or " since " in recording.time_units)


def _without(mask: Mask, recording: Recording) -> Recording:
    return recording.with_fields([field for field in recording.fields if field.name != mask.name])


def _gaps(frames: UncheckedFrames) -> np.ndarray:
    """Where each field is NaN in a few frames, (field and frame, *space), but for those that are wholly missing.

    The frames are spread over the trajectory. No further one is read once some field has no gap.
    """
    found: list[np.ndarray] = []
    for at in np.unique(np.linspace(0, len(frames) - 1, _FRAMES_FOR_GAPS).round().astype(int)).tolist():
        found += [gaps for gaps in np.isnan(frames[at : at + 1][0]) if not gaps.all()]
        if not all(gaps.any() for gaps in found):
            break
    return np.array(found)


def _distance(is_solid: np.ndarray, domain: Domain, mask: Mask | None, label: str) -> np.ndarray:
    if mask and is_solid.all():
        option = "--solid" if mask.meaning == "fluid" else "--fluid"
        found = f"{label}: by {mask.name}, the solid fills the whole domain."
        raise OpmixError(f"{found} If it marks the other side, give {option} {mask.name}; or else --solid {NO_SOLID}.")
    return solid_distance(is_solid, domain)
