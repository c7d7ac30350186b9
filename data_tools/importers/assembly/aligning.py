"""Make one recording of a run's fields, which may have come at different times."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.assembly.chaining import concatenated
from data_tools.importers.assembly.harmonising import require_same_space
from data_tools.importers.assembly.pairing import Kind, Series
from data_tools.importers.assembly.repeats import first_of_each_time, same_time_slack, unrepeated_frames
from data_tools.importers.containers.archive import abridged
from data_tools.importers.options import FIELD, UNUSED, ImportOptions
from data_tools.importers.recording import Labels, Recording, Retiming
from data_tools.notices import Notices
from data_tools.units import step_unit

_MOST_NAMED = 8
_WIDEST_GAP = 1.5  # of an input's usual step: across a wider one it is missing, and is not interpolated


def merged(run: Sequence[Series], order: Sequence[str], options: ImportOptions, notes: Notices) -> Recording:
    """One recording with the fields of all the series, in the `order` of their names.

    Its times are all those that a predicted field has. Forcing is interpolated to them.
    """
    kinds = {concatenated(list(some.recordings), options, notes): some.kind for some in run}
    predicted = [one for one, kind in kinds.items() if kind is Kind.PREDICTED]
    first = max(predicted, key=lambda one: (one.samples, one.frames))
    for other, kind in kinds.items():
        require_same_space(first, other)
        if other.samples != first.samples and (other.samples > 1 or (kind is Kind.PREDICTED and other.frames > 1)):
            found = f"{other.path} has {other.samples} trajectories of {_names(other)}"
            raise OpmixError(
                f"{found}, and {first.path} has {first.samples}. Choose among them with --fields and --inputs."
            )
    moving = [one for one, kind in kinds.items() if kind is not Kind.STATIC]
    aligned = dict(zip(moving, _on_same_times(moving, predicted, options, notes), strict=True))
    fields = []
    for other in kinds:
        is_given = kinds[other] is Kind.STATIC and first.frames > 1
        fields += [replace(f, role="input") if is_given else f for f in aligned.get(other, other).fields]
    places = {name: place for place, name in enumerate(order)}
    result = replace(aligned[first], fields=sorted(fields, key=lambda field: places[field.name]))
    partners = [*(one for one in kinds if one is not first), first]
    result.params = {name: values for other in partners for name, values in other.params.items()}
    result.scalars = {name: values for other in partners for name, values in other.scalars.items()}
    result.labels = _labels_of(first, partners) if first.labels else None
    return result


def _names(recording: Recording) -> str:
    return abridged([field.name for field in recording.fields], _MOST_NAMED)


def _on_same_times(
    moving: Sequence[Recording], predicted: Sequence[Recording], options: ImportOptions, notes: Notices
) -> list[Recording]:
    """The recordings, each with a frame for every time that one of the `predicted` has."""
    first = max(predicted, key=lambda one: one.frames)
    if all(_have_same_times(first, other) for other in moving):
        return list(moving)
    for other in moving:
        if (other.times is None or other.times.ndim > 1) and not all(_have_same_times(other, one) for one in moving):
            sizes = "; ".join(f"{one.path.name} has {one.frames} of {_names(one)}" for one in moving)
            found = f"The frames cannot be matched by their times, as {other.path} has none that all its fields share"
            raise OpmixError(f"{found} ({sizes}). Choose among the fields with --fields and --inputs.")
    stored = {one: np.asarray(one.times) for one in moving}
    frames = {one: _frames_by_time(one, options, notes) for one in moving}
    own_times = {one: stored[one][frames[one]] for one in moving}
    slack = same_time_slack(*own_times.values())
    times = own_times[first]
    for other in predicted:
        times = np.sort(np.concatenate([times, own_times[other][_places(own_times[other], times, slack) < 0]]))
    retimings = {}
    for other in moving:
        retiming = _retiming(frames[other], own_times[other], times, slack, interpolates=other not in predicted)
        if retiming.share.any():
            notes.note(f"{_names(other)} has times of its own, and is interpolated linearly to those of the fields.")
        retimings[other] = retiming
    _require_present(retimings, predicted, times, options)
    return [_retimed(one, retimings[one], times) for one in moving]


def _have_same_times(one: Recording, other: Recording) -> bool:
    """Whether two recordings have as many frames, and no times that differ."""
    if one.frames != other.frames or one.times is None or other.times is None:
        return one.frames == other.frames
    return bool(
        (
            np.abs(one.times - other.times)
            <= same_time_slack(*np.atleast_2d(one.times)[:1], *np.atleast_2d(other.times)[:1])
        ).all()
    )


def _frames_by_time(recording: Recording, options: ImportOptions, notes: Notices) -> np.ndarray:
    """One frame for each time of a recording, in the order of the times."""
    times = np.asarray(recording.times)
    frames = np.arange(len(times)) if options.drop_repeats else unrepeated_frames(recording, notes)
    kept = frames[np.unique(first_of_each_time(times[frames]))]
    if len(kept) < len(frames):
        place = recording.place(int(np.setdiff1d(frames, kept)[0]))
        if not options.drop_repeats:
            found = f"{recording.path} has a repeated time with other values of {_names(recording)}, at {place}."
            raise OpmixError(f"{found} Give --drop-repeats to keep the first of each.")
        notes.note(f"{recording.path.name}: {len(frames) - len(kept)} repeated time(s) are left out, first at {place}.")
    return kept[np.argsort(times[kept])]


def _places(wanted: np.ndarray, times: np.ndarray, slack: float) -> np.ndarray:
    """Where each wanted time is among some rising times; −1 if it is not."""
    places = np.minimum(np.searchsorted(times, wanted.astype(float) - slack), len(times) - 1)
    return np.where(np.abs(times[places] - wanted) <= slack, places, -1)


def _retiming(frames: np.ndarray, own: np.ndarray, times: np.ndarray, slack: float, interpolates: bool) -> Retiming:
    """Where `times` lie among some frames, whose `own` times rise."""
    places = _places(times, own, slack)
    exact = np.where(places < 0, -1, frames[places])
    if not interpolates or len(own) == 1:
        return Retiming.at(exact)
    gaps = np.diff(own.astype(float))
    left = np.clip(np.searchsorted(own, times) - 1, 0, len(gaps) - 1)
    share = (times.astype(float) - own[left]) / gaps[left]
    usual = np.median(gaps)
    is_whole = np.abs(gaps / usual - np.round(gaps / usual)) < 0.1
    is_hole = (gaps > _WIDEST_GAP * usual) & is_whole.all()  # an input with no usual step has no holes
    is_between = (places < 0) & (share > 0) & (share < 1) & ~is_hole[left]
    before, after = (np.where(is_between, frames[left + side], exact) for side in (0, 1))
    return Retiming(before, after, share * is_between)


def _require_present(
    retimings: dict[Recording, Retiming], predicted: Sequence[Recording], times: np.ndarray, options: ImportOptions
) -> None:
    """Refuse fields that lack some of the frames which --frames keeps, unless those are to be masked."""
    is_whole = np.all([retiming.before >= 0 for retiming in retimings.values()], axis=0)
    kept = np.arange(len(times))[options.frames]
    if is_whole[kept].all() or (options.allow_missing and is_whole.any()):
        return
    lacking, retiming = next(pair for pair in retimings.items() if (pair[1].before[kept] < 0).any())
    missing = kept[retiming.before[kept] < 0]
    other = next(one for one in predicted if retimings[one].before[missing[0]] >= 0)
    unit = step_unit(other.time_units)
    found = f"{_described(lacking)} lacks {len(missing)} of the {len(kept)} times, and first"
    found += (
        f" {times[missing[0]]:.10g}{f' ({unit})' * bool(unit)}, which is frame {missing[0]} of {_described(other)}."
    )
    remedies = []
    if is_whole.any():
        remedies.append("--allow-missing to mask them")
    whole = np.flatnonzero(is_whole)
    if len(steps := np.unique(np.diff(whole))) == 1:
        stride = f":{steps[0]}" if steps[0] > 1 else ""
        remedies.append(f"--frames {whole[0]}:{whole[-1] + 1}{stride} to take the times that all have")
    remedies.append("--fields to choose others" if lacking in predicted else "--inputs to choose others, or none")
    raise OpmixError(f"{found} Give {', or '.join(remedies)}.")


def _described(recording: Recording) -> str:
    clock = f", along {recording.labels.clock}" if recording.labels and recording.labels.clock else ""
    return f"{_names(recording)} (in {recording.path.name}{clock})"


def _retimed(recording: Recording, retiming: Retiming, times: np.ndarray) -> Recording:
    """The recording at these times. Its static fields stay as they are."""
    if (
        recording.frames == len(times)
        and np.array_equal(retiming.before, np.arange(len(times)))
        and not retiming.share.any()
    ):
        return recording
    fields = [replace(f, retiming=retiming) if f.frames == recording.frames else f for f in recording.fields]
    return replace(recording, fields=fields, times=times, lines=None)


def _labels_of(first: Recording, partners: Sequence[Recording]) -> Labels:
    """The first's labels, with the partners' levels and components. Those on which they disagree are left out."""
    assert first.labels
    every = [one.labels for one in partners if one.labels]
    arrays = {field.parts[0].array for one in partners for field in one.fields if field.role == "field"}
    further = {
        array: {
            name
            for name, axis in zip(array.stored.dimensions or (), array.axes, strict=False)
            if axis in (FIELD, UNUSED)
        }
        for array in arrays
    }
    coordinates = {name: array for labels in every for name, array in labels.coordinates.items()}
    texts = {name: some for labels in every for name, some in labels.texts.items()}
    disputed = {name for labels in every for name, some in labels.texts.items() if some != texts[name]}
    inner = set().union(*further.values())
    for labels in every:
        for name, array in labels.coordinates.items():
            is_inner = array is not coordinates[name] and set(array.dimensions or ()) <= inner
            if is_inner and not np.array_equal(array.whole(), coordinates[name].whole(), equal_nan=True):
                disputed.add(name)
    uses = Counter(name for name, _ in {(array.name, array.stored) for array in arrays})
    apart = {array for array in arrays if uses[array.name] > 1 or further[array] & disputed}
    return replace(
        first.labels,
        coordinates={name: array for name, array in coordinates.items() if name not in disputed},
        texts={name: some for name, some in texts.items() if name not in disputed},
        apart=frozenset(field.name for one in partners for field in one.fields if field.parts[0].array in apart),
    )
