"""GRIB messages that claim the same place in a variable: copies, other runs, or a contradiction."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import abridged
from data_tools.importers.formats.grib.messages import Message, date_of
from data_tools.importers.formats.grib.variables import Variable
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import group_by

_MOST_NAMED = 12


def _slot(message: Message) -> Hashable:
    return message.level, message.member, message.start, message.lead


def _repeats(variable: Variable) -> Iterator[tuple[Message, Message]]:
    """Each message that has the place of an earlier one, with the first of those."""
    for first, *others in group_by(variable.messages, _slot).values():
        yield from ((first, other) for other in others)


def within(variables: Sequence[Variable], paths: set[Path]) -> list[Variable]:
    """The variables that some of the files hold, with only the messages of those."""
    some = [replace(one, messages=[m for m in one.messages if m.path in paths]) for one in variables]
    return [one for one in some if one.messages]


def runs_of(variables: Sequence[Variable]) -> list[list[Variable]]:
    """The variables of each run. Files that give other values for the same place are other runs of a model."""
    pairs = (pair for variable in variables for pair in _repeats(variable))
    if all(first.path == other.path or first.equals(other) for first, other in pairs):
        return [list(variables)]
    claims = [(one.path, (variable.name, _slot(one))) for variable in variables for one in variable.messages]
    slots = {path: {slot for _, slot in some} for path, some in group_by(claims, lambda claim: claim[0]).items()}
    runs: list[tuple[set[Path], set[Hashable]]] = []
    for folder in group_by(slots, lambda path: path.parent).values():
        together = set().union(*map(slots.__getitem__, folder))
        is_one_run = len(together) == sum(len(slots[path]) for path in folder)
        for paths, own in [(folder, together)] if is_one_run else [([path], slots[path]) for path in folder]:
            if (run := next((run for run in runs if run[1].isdisjoint(own)), None)) is None:
                runs.append(run := (set(), set()))
            run[0].update(paths)
            run[1].update(own)
    return [within(variables, paths) for paths, _ in runs]


def without_repeats(variables: Sequence[Variable], options: ImportOptions, notes: list[str]) -> list[Variable]:
    """The variables with the first message for each place. Others that differ from it need --drop-repeats."""
    dropped: dict[str, list[str]] = {"the same": [], "other": []}
    for variable in variables:
        for first, other in _repeats(variable):
            name = variable.fields[first.level]
            is_same = first.equals(other)
            is_used = not options.fields or options.names(name) or options.names(variable.name)
            if not is_same and is_used and not options.drop_repeats:
                raise OpmixError(_contradiction(name, first, other))
            dropped["the same" if is_same else "other"].append(name)
    for values, names in dropped.items():
        if names:
            found = f"{len(names)} message(s) of {abridged(list(dict.fromkeys(names)), _MOST_NAMED)}"
            notes.append(f"{found} repeat earlier ones with {values} values, and are left out.")
    return [replace(one, messages=[some[0] for some in group_by(one.messages, _slot).values()]) for one in variables]


def _contradiction(name: str, first: Message, other: Message) -> str:
    ours, theirs = first.keys(), other.keys()
    differing = [f"{key} ({ours[key]} and {theirs[key]})" for key in ours if ours[key] != theirs[key]]
    problem = (
        f"{name} comes twice for {date_of(first.time)}, with different values: at {first.place} and {other.place}."
    )
    cause = f" The two messages differ in {', '.join(differing)}." if differing else ""
    return f"{problem}{cause} Give --drop-repeats to keep the first of each."
