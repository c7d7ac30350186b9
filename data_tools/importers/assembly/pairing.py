"""Find which recordings of different fields belong to one run."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from operator import attrgetter
from typing import NoReturn

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.assembly.file_names import telling_words
from data_tools.importers.assembly.repeats import are_equal
from data_tools.importers.assembly.run_marks import MEMBER, START, marks_of
from data_tools.importers.containers.archive import abridged
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Recording, group_by

_MOST_NAMED = 8


class Kind(Enum):
    """What some fields are to a run. Several runs may share forcing and static fields."""

    PREDICTED = auto()
    FORCING = auto()
    STATIC = auto()


@dataclass(frozen=True)
class Series:
    """Recordings that all have the same fields."""

    kind: Kind
    recordings: Sequence[Recording]

    @classmethod
    def of_each(cls, groups: Sequence[Sequence[Recording]]) -> list["Series"]:
        """A series for each group. Fields of a single frame are static if others have more."""
        moves = [any(recording.frames > 1 for recording in some) for some in groups]
        predicts = [any(field.role == "field" for field in some[0].fields) for some in groups]
        is_steady = not any(itertools.compress(moves, predicts if any(predicts) else moves))
        series = []
        for some, has_frames, is_predicted in zip(groups, moves, predicts, strict=True):
            if (is_predicted or not any(predicts)) and (has_frames or is_steady):
                series.append(cls(Kind.PREDICTED, some))
            else:
                series.append(cls(Kind.FORCING if has_frames else Kind.STATIC, some))
        return series

    @property
    def names(self) -> list[str]:
        """The names of the fields."""
        return [field.name for field in self.recordings[0].fields]


_Key = Callable[[Series], list[Hashable]]  # a value for each recording


def paired(series: Sequence[Series], options: ImportOptions) -> list[list[Series]]:
    """The runs. Each has, for every series, one recording, or several that follow each other with gaps.

    Partners agree in their marks. Where that leaves a choice, it goes by split, file, time, folder, name and order.
    """
    marks = {one: marks_of(one, options, has_attributes=False) for some in series for one in some.recordings}
    groups = [list(series)]
    for name in dict.fromkeys(name for some in marks.values() for name in some):
        values = {recording: own.get(name) for recording, own in marks.items()}
        groups = [part for group in groups for part in _by_mark(group, name, values)]
    numbers = {one: marks_of(one, options) for one in marks}  # with attributes, which may rightly differ by field
    keys = [_each(attrgetter("split")), _each(attrgetter("path"))]
    for name in sorted(set.intersection(*map(set, numbers.values()))):
        keys.append(_each({recording: own[name] for recording, own in numbers.items()}.get))
    for key in keys:
        groups = [part for group in groups for part in _by_key(group, key)]
    groups = [part for group in groups for part in _by_key(group, _period_among(group))]
    for key in (_each(attrgetter("path.parent")), _words):
        groups = [part for group in groups for part in _by_key(group, key)]
    lead = next(at for at, some in enumerate(series) if some.kind is Kind.PREDICTED)
    places = {recording: place for place, recording in enumerate(series[lead].recordings)}
    return sorted(
        (run for group in groups for run in _in_order(group)), key=lambda run: places[run[lead].recordings[0]]
    )


def _each(value_of: Callable[[Recording], Hashable]) -> _Key:
    return lambda series: list(map(value_of, series.recordings))


def _predicted(group: Sequence[Series]) -> list[Series]:
    return [some for some in group if some.kind is Kind.PREDICTED]


def _by_mark(group: list[Series], name: str, values: Mapping[Recording, Hashable]) -> list[list[Series]]:
    """Divide a group by a mark that all its predicted fields have. A run that then lacks a field is refused."""
    parts = [group_by(some.recordings, values.__getitem__) for some in group]
    of_predicted = [own for some, own in zip(group, parts, strict=True) if some.kind is Kind.PREDICTED]
    if any(own.keys() == {None} for own in of_predicted):
        return [group]
    results = []
    for value in dict.fromkeys(value for own in of_predicted for value in own):
        result = []
        for some, own in zip(group, parts, strict=True):
            # An input such as the orography has the member and the start of whichever run it was written with.
            is_for_all = some.kind is not Kind.PREDICTED and len(own) == 1 and name in (MEMBER, START)
            for_all = some.recordings if is_for_all else own.get(None) if some.kind is not Kind.PREDICTED else None
            if not (partners := own.get(value) or for_all):
                _refuse_lack(some, next(theirs[value][0] for theirs in of_predicted if value in theirs), name)
            result.append(replace(some, recordings=partners))
        results.append(result)
    return results


def _refuse_lack(lacking: Series, partner: Recording, mark: str) -> NoReturn:
    found = f"No file has {abridged(lacking.names, _MOST_NAMED)} to go with {partner.path}"
    found += f": those that have it, such as {lacking.recordings[0].path.name}, differ in {mark}."
    drop = "" if mark in (MEMBER, START) else f", or give --param {mark}=none if that does not matter"
    option = "--fields" if lacking.kind is Kind.PREDICTED else "--fields and --inputs"
    raise OpmixError(f"{found} Choose among the fields with {option}{drop}.")


def _by_key(group: list[Series], key: _Key) -> list[list[Series]]:
    """Divide a group by a hint, if that leaves each part with all the fields."""
    if all(len(some.recordings) == 1 for some in _predicted(group)):
        return [group]
    parts = [_divided(some.recordings, key(some)) for some in group]
    of_predicted = [own for some, own in zip(group, parts, strict=True) if some.kind is Kind.PREDICTED]
    common = dict.fromkeys(value for value in of_predicted[0] if all(value in own for own in of_predicted))
    rests = [[one for value, some in own.items() if value not in common for one in some] for own in parts]
    results = [[own.get(value, rest) for own, rest in zip(parts, rests, strict=True)] for value in common]
    if any(rest for some, rest in zip(group, rests, strict=True) if some.kind is Kind.PREDICTED):
        results.append(rests)
    if not all(map(all, results)):
        return [group]
    return [[replace(some, recordings=own) for some, own in zip(group, result, strict=True)] for result in results]


def _divided(recordings: Sequence[Recording], values: Sequence[Hashable]) -> dict[Hashable, list[Recording]]:
    return group_by(recordings, dict(zip(recordings, values, strict=True)).__getitem__)


def _words(series: Series) -> list[Hashable]:
    return list(telling_words([one.path for one in series.recordings], within_folders=True))


def _span(recording: Recording) -> tuple[float, float]:
    times = np.array([-np.inf, np.inf]) if recording.times is None else np.atleast_2d(recording.times)[0]
    return float(times.min()), float(times.max())


def _period_among(group: Sequence[Series]) -> _Key:
    """A key that numbers the stretches of time which the predicted fields cover. It is None across several."""
    periods: list[list[float]] = []
    for start, end in sorted(_span(one) for some in _predicted(group) for one in some.recordings):
        if periods and start <= periods[-1][1]:
            periods[-1][1] = max(periods[-1][1], end)
        else:
            periods.append([start, end])
    starts, ends = np.array(periods).T

    def period(recording: Recording) -> int | None:
        start, end = _span(recording)
        first, last = np.searchsorted(ends, start), np.searchsorted(starts, end, side="right") - 1
        return int(first) if first == last else None

    return lambda some: [
        None if some.kind is Kind.STATIC and len(some.recordings) == 1 else period(one) for one in some.recordings
    ]


def _in_order(group: list[Series]) -> Iterator[list[Series]]:
    """The runs of a group that no hint divides: one for each recording in turn, or one of all if none overlap."""
    counts = {len(some.recordings) for some in _predicted(group)}
    is_one_run = all(map(_are_successive, _predicted(group))) and (len(counts) > 1 or _have_one_period(group))
    count = 1 if is_one_run else max(counts)
    group = [_without_copies(some) if len(some.recordings) not in (1, count) else some for some in group]
    for some in group:
        is_shared = some.kind is not Kind.PREDICTED or is_one_run
        if len(some.recordings) != count and not (is_shared and _are_successive(some)):
            held = [f"{len(s.recordings)} like {s.recordings[0].path.name} with {', '.join(s.names)}" for s in group]
            problem = f"The files hold different fields that do not pair up: {'; '.join(held)}."
            raise OpmixError(f"{problem} Choose among them with --fields and --inputs.")
    for at in range(count):
        own = [some.recordings[at : at + 1] if len(some.recordings) == count else some.recordings for some in group]
        yield [replace(some, recordings=sorted(ones, key=_span)) for some, ones in zip(group, own, strict=True)]


def _without_copies(series: Series) -> Series:
    """Static fields count once if all their files agree on them."""
    each = ([f for one in series.recordings for f in one.fields if f.name == name] for name in series.names)
    is_one = series.kind is Kind.STATIC and all(map(are_equal, each))
    return replace(series, recordings=series.recordings[:1]) if is_one else series


def _are_successive(series: Series) -> bool:
    """Whether no two of the recordings overlap in time."""
    return all(earlier[1] < later[0] for earlier, later in itertools.pairwise(sorted(map(_span, series.recordings))))


def _have_one_period(group: Sequence[Series]) -> bool:
    period = _period_among(group)
    return len({value for some in _predicted(group) for value in period(some)}) == 1
