"""Pair the tables of time series that lie beside some fields with those fields' files, and align them in time."""

import contextlib
import itertools
import re
from collections.abc import Sequence

import numpy as np

from data_tools.importers.recording import Field, Recording, group_by
from data_tools.units import converted_times

_SAME_TIME = 0.01  # of the table's usual step
_Affinity = tuple[int, ...]


def series_values(field: Field) -> np.ndarray:
    """All the values (sample, time) of a field that has no extent in space."""
    samples = range(max(part.array.samples for part in field.parts))
    return np.array([field.read(sample, range(field.frames)).reshape(field.frames) for sample in samples], float)


def partners(tables: Sequence[Recording], recordings: Sequence[Recording]) -> list[list[Recording]]:
    """For each recording of fields, the tables that belong to it: by file, folder, labels and the words of names.

    A table that could as well belong to two runs goes to neither, unless their numbers agree and they go in order.
    """
    words = {one: _words(one) for one in (*tables, *recordings)}
    places = {one: one.path.resolve().parts for one in words}

    def affinity(table: Recording, recording: Recording) -> _Affinity:
        shared = itertools.takewhile(
            lambda pair: pair[0] == pair[1], zip(places[table], places[recording], strict=False)
        )
        return len(list(shared)), len(words[table] & words[recording])

    if len(tables) == 1 and _are_one_run(recordings):
        return [list(tables)] * len(recordings)
    claims: dict[tuple[Recording, ...], list[Recording]] = {}  # the tables that suit just these recordings best
    for table in tables:
        affinities = [affinity(table, recording) for recording in recordings]
        best = max(affinities)
        claims.setdefault(tuple(itertools.compress(recordings, [one == best for one in affinities])), []).append(table)
    found: dict[Recording, list[Recording]] = {recording: [] for recording in recordings}
    for tied, some in claims.items():
        if _are_one_run(tied):
            for recording in tied:
                found[recording] += some
        elif len(some) == len(tied) and all(table.members or table.path == tied[0].path for table in some):
            for table, recording in zip(some, tied, strict=True):
                found[recording].append(table)
    for recording, some in found.items():
        if recording.samples == 1 and not _are_one_run(some):
            best = max(affinity(table, recording) for table in some)
            some = [table for table in some if affinity(table, recording) == best]
            found[recording] = some if len({_label(table) for table in some}) == 1 else []
    return list(found.values())


def aligned(name: str, tables: Sequence[Recording], recording: Recording) -> np.ndarray | None:
    """A column of some tables at a recording's frames, (sample, time). It is NaN at times that they do not cover.

    It is None if the tables fit neither the recording's trajectories nor, without times, its frames.
    """
    columns = [(table, series_values(next(f for f in table.fields if f.name == name))) for table in tables]
    rows = [
        [(_times_like(table, recording, sample), values[sample])]
        for table, values in _in_order_of(recording, columns)
        for sample in range(len(values))
    ]
    if recording.samples == 1 and len(rows) == len(tables):  # the parts of one run
        rows = [[piece for row in rows for piece in row]]
    if len(rows) != recording.samples:
        return None
    results = []
    for sample, pieces in enumerate(rows):
        values = np.concatenate([some for _, some in pieces])
        known = [times for times, _ in pieces if times is not None]
        if recording.times is not None and len(known) == len(pieces):
            results.append(_interpolated(np.concatenate(known), values, _row(recording.times, sample)))
        elif len(values) == recording.frames:
            results.append(values)
        else:
            return None
    return np.array(results)


def _label(table: Recording) -> tuple[object, ...]:
    return table.members, *(tuple(values) for values in table.params.values())


def _words(recording: Recording) -> set[str]:
    """The words and numbers of a file's name and its label, each number also with its word; and its parameters."""
    text = " ".join([recording.path.stem, *(recording.members if recording.samples == 1 else ())]).lower()
    parts = [part if part.isalpha() else f"{float(part):g}" for part in re.findall(r"[a-z]+|\d+(?:\.\d+)?", text)]
    numbers = (recording.attributes | recording.scalars | recording.params).items()
    stated = [f"{name.lower()} {values[0]:g}" for name, values in numbers if len(values) == 1]
    return {*parts, *map(" ".join, itertools.pairwise(parts)), *stated}


def _are_one_run(recordings: Sequence[Recording]) -> bool:
    """Whether no two recordings of the same fields overlap in time, by more than a frame that a restart repeats."""
    for some in group_by(recordings, lambda one: tuple(field.name for field in one.fields)).values():
        spans = sorted((-np.inf, np.inf) if one.times is None else (one.times.min(), one.times.max()) for one in some)
        if any(later[0] < earlier[1] or later == earlier for earlier, later in itertools.pairwise(spans)):
            return False
    return True


def _in_order_of(
    recording: Recording, columns: Sequence[tuple[Recording, np.ndarray]]
) -> Sequence[tuple[Recording, np.ndarray]]:
    """Tables of one trajectory each, in the order of the recording's labels or numbers if they have the same."""
    by_label = {table.members[0]: (table, values) for table, values in columns if len(table.members) == 1}
    count = recording.samples
    for labels in (recording.members, *([str(first + at) for at in range(count)] for first in (0, 1))):
        if labels and len(by_label) == len(columns) and by_label.keys() >= set(labels) and len(labels) == count > 1:
            return [by_label[label] for label in labels]
    return columns


def _row(times: np.ndarray, sample: int) -> np.ndarray:
    rows = np.atleast_2d(times)
    return rows[sample % len(rows)].astype(float)


def _times_like(table: Recording, recording: Recording, sample: int) -> np.ndarray | None:
    """A table's times in the recording's units. If either has none, they are taken to be the same."""
    if table.times is None:
        return None
    times = table.times
    if table.time_units and recording.time_units and table.time_units != recording.time_units:
        with contextlib.suppress(ValueError):
            times = converted_times(times, table.time_units, recording.time_units, recording.calendar)
    return _row(times, sample)


def _interpolated(times: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The values at the `wanted` times. Of a time that repeats, as after a restart, the last value counts."""
    times, lasts = np.unique(times[::-1], return_index=True)
    values = values[::-1][lasts]
    slack = _SAME_TIME * np.median(np.diff(times)) if len(times) > 1 else 0
    nearest = np.searchsorted(times, wanted - slack).clip(max=len(times) - 1)
    between = np.interp(wanted, times, values, left=np.nan, right=np.nan)
    return np.where(np.abs(times[nearest] - wanted) <= slack, values[nearest], between)
