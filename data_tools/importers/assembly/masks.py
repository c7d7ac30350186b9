"""Find the array that marks a solid, carry it through the joining of files, and hide the fields' values under it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from data_tools.errors import OpmixError, suggestion
from data_tools.geometry.solids import LEAST_FRACTION
from data_tools.importers.containers.archive import Stored
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import TIME, ImportOptions
from data_tools.importers.recording import Field, Part, Recording

FROM_NAN, NO_SOLID = "nan", "none"  # what --solid takes besides a name
ROLE = "solid"  # of the mask, among a recording's fields
_NAME = r"(is|mask|in|inside)?_?({})_?(mask|flag|cells?|(vol(ume)?)?_?frac(tion)?)?"
_USUAL_NAMES = {
    "solid": re.compile(_NAME.format("solids?|obstacles?|obst|body"), re.IGNORECASE),
    "fluid": re.compile(_NAME.format("fluid|wet"), re.IGNORECASE),
    "distance": re.compile(r"sdf|(signed|solid)_?distance", re.IGNORECASE),
}
_PLAIN_NAME = "mask"  # which says neither that it is a solid's, nor which side is
_JUDGED = 4  # recordings, and samples of each


class Mask(NamedTuple):
    """The name of an array, and whether it is the fraction of "solid" or of "fluid", or a signed "distance"."""

    name: str
    meaning: str
    is_named: bool  # by an option

    def marks(self, values: np.ndarray) -> np.ndarray:
        """Which of the array's values lie inside the solid. NaN is not of the kind that the array names."""
        if self.meaning == "fluid":
            return ~(values > LEAST_FRACTION)
        return values >= LEAST_FRACTION if self.meaning == "solid" else values < 0

    def field_in(self, recording: Recording) -> Field | None:
        """The array among a recording's fields, if it is there."""
        return next((field for field in recording.fields if field.name == self.name), None)


def meaning_by_name(name: str) -> str | None:
    """What an array of a usual name holds, as `Mask.meaning`."""
    return next((meaning for meaning, names in _USUAL_NAMES.items() if names.fullmatch(name)), None)


def named_mask(recordings: Sequence[Recording], options: ImportOptions) -> Mask | None:
    """The mask that --solid or --fluid names, if either does."""
    option, name = ("--fluid", options.fluid) if options.fluid else ("--solid", options.solid)
    if name is None or name in (FROM_NAN, NO_SOLID):
        return None
    if not (held := _holders(recordings, name)):
        known = dict.fromkeys(field.name for recording in recordings for field in recording.fields)
        raise OpmixError(f"{option} {name} is not in {recordings[0].path}. {suggestion(name, known)}")
    if name in [*(options.fields or {}).values(), *(options.inputs or {}).values()]:
        raise OpmixError(
            f"{option} {name} is a mask, so it is no field or input. Leave it out of --fields and --inputs."
        )
    if options.fluid:
        return Mask(name, "fluid", True)
    is_signed = any((_first_frame(field, 0) < -0.01).any() for _, field in held[:_JUDGED])
    meaning = "distance" if is_signed else meaning_by_name(name) or _meaning_by_values(recordings, name)
    return Mask(name, meaning or "solid", True)


def usual_mask(
    recordings: Sequence[Recording], options: ImportOptions, inputs: Collection[str], takes_plain_name: bool
) -> Mask | None:
    """The first array with a usual name that no option and none of a model's `inputs` has claimed."""
    fields = {field.name: field for recording in recordings for field in recording.fields}
    free = [name for name, field in fields.items() if not (options.names(name) or name in inputs)]
    for meaning in _USUAL_NAMES:
        for name in (name for name in free if meaning_by_name(name) == meaning):
            held = _holders(recordings, name)[:_JUDGED]
            if all(_may_be(meaning, field) for _, field in held):
                return Mask(name, meaning, False)
    for name in (name for name in free if takes_plain_name and name.lower() == _PLAIN_NAME):
        is_fraction = all(_may_be("fluid", field) for _, field in _holders(recordings, name)[:_JUDGED])
        if is_fraction and (shown := _meaning_by_values(recordings, name)):
            return Mask(name, shown, False)
    return None


def _holders(recordings: Sequence[Recording], name: str) -> list[tuple[Recording, Field]]:
    return [(one, field) for one in recordings if one.space for field in one.fields if field.name == name]


def _first_frame(field: Field, sample: int) -> np.ndarray:
    return field.read(sample, range(1))[0]


def _may_be(meaning: str, field: Field) -> bool:
    """Whether an array stays as it is, and has the values of a mask of this meaning. Flags may be any whole number."""
    values = np.nan_to_num(_first_frame(field, 0).astype(float))
    is_fraction = values.min() > -0.01 and (values.max() < 1.01 or len(np.unique(values)) <= 2)
    is_flags = meaning == "solid" and values.min() == 0 and not (values % 1).any()
    return values.size > 1 and (meaning == "distance" or is_fraction or is_flags) and not moves(field, 0)


def moves(field: Field, sample: int) -> bool:
    """Whether an array differs between its first frame and a few later ones."""
    first = _first_frame(field, sample)
    later = {(field.frames - 1) * part // 3 for part in (1, 2, 3)} - {0}
    frames = (field.read(sample, range(at, at + 1))[0] for at in later)
    return any(not (np.array_equal(first, one, equal_nan=True) or np.isnan(one).all()) for one in frames)


def _meaning_by_values(recordings: Sequence[Recording], name: str) -> str | None:
    """The meaning of a mask, if some field is constant or NaN on one of its sides, and none is so on the other."""
    shown = set()
    for holder, mask in _holders(recordings, name)[:_JUDGED]:
        own = [one for one in (holder, *recordings) if one.space == holder.space]
        fields = next(filter(None, ([f for f in one.fields if f.role == "field" and f is not mask] for one in own)), [])
        for sample, field in ((at, field) for at in range(min(holder.samples, _JUDGED)) for field in fields):
            last = field.read(sample, range(field.frames - 1, field.frames))[0]
            values, is_marked = np.broadcast_arrays(last, _first_frame(mask, sample) >= LEAST_FRACTION)
            inside, outside = (len(np.unique(values[side])) for side in (is_marked, ~is_marked))
            if min(inside, outside) == 1 < max(inside, outside):
                shown.add("solid" if inside == 1 else "fluid")
    return shown.pop() if len(shown) == 1 else None


def with_mask_in_each_run(recordings: Sequence[Recording], mask: Mask) -> list[Recording]:
    """The recordings, with an empty mask in each that lacks one, though another with its fields and start has one.

    Joining would give such a run the solid of the other.
    """

    def kind(recording: Recording) -> tuple[frozenset[str], float | None]:
        names = frozenset(field.name for field in recording.fields if field.role == "field") - {mask.name}
        return names, None if recording.times is None else float(recording.times.flat[0])

    usual = {kind(one): field for one, field in _holders(recordings, mask.name)}

    def completed(recording: Recording) -> Recording:
        like = usual.get(kind(recording))
        if like is None or mask.field_in(recording) or (recording.times is None and recording.frames == 1):
            return recording
        sizes = {TIME: recording.frames if like.frames > 1 else 1, **recording.space}
        values = np.broadcast_to(np.float32(mask.meaning != "solid"), tuple(sizes.values()))
        array = Labelled(recording.path, mask.name, Stored.of(values), list(sizes))
        return replace(recording, fields=[*recording.fields, Field(mask.name, (Part(array),), like.role)])

    return list(map(completed, recordings))


@dataclass(frozen=True)
class _Outside(Field):
    """A field that is NaN inside a solid, whatever its file holds there."""

    solid: tuple[Mask, Field] | None = None

    def read(self, sample: int, frames: range, window: tuple[range, ...] = ()) -> np.ndarray:
        assert self.solid
        mask, field = self.solid
        is_solid = mask.marks(field.read(sample, range(1), window))
        return np.where(is_solid, np.nan, super().read(sample, frames, window))


def under_mask(recording: Recording, mask: Mask, inputs: Collection[str]) -> Recording:
    """The recording with NaN in its fields inside the solid, so that nothing is judged by what the file has there.

    Those that a model takes as `inputs` keep their values, as they did in training.
    """
    solid = next(field for field in recording.fields if field.role == ROLE)

    def hidden(field: Field) -> Field:
        own = {name: getattr(field, name) for name in Field.__dataclass_fields__}
        return _Outside(**own, solid=(mask, solid)) if field.role == "field" and field.name not in inputs else field

    return replace(recording, fields=list(map(hidden, recording.fields)))
