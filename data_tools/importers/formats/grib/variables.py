"""Sort GRIB messages into variables, and name those and their levels."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from data_tools.importers.containers.archive import abridged
from data_tools.importers.formats.grib.messages import INSTANT, PRESSURE, Message, duration_of
from data_tools.importers.recording import group_by

Level = tuple[float, float]
_MOST_NAMED = 12


@dataclass(frozen=True, eq=False)
class Variable:
    """The messages of one parameter on one type of level, over one kind of period."""

    messages: list[Message]
    period: str = ""  # such as "6h", where the parameter also comes over other periods
    name: str = ""
    fields: dict[Level, str] = field(default_factory=dict)  # the name of each level's field

    @property
    def first(self) -> Message:
        """A message that stands for all."""
        return self.messages[0]


class _Kind(NamedTuple):
    """What tells variables of one name apart, in words for a longer name."""

    code: str
    level_type: str
    step_type: str
    period: str
    details: str


_USUAL = _Kind("", "", "", "since the start", "plain")  # what an empty word stands for


def variables_of(messages: Sequence[Message], notes: list[str]) -> list[Variable]:
    """The named variables, by their first file, their type of level and their parameter's number."""
    variables: list[Variable] = []
    for some in group_by(messages, lambda one: (one.parameter, one.details)).values():
        for on_level in group_by(_of_one_edition(some), lambda one: one.level_type).values():
            for alike in group_by(_with_first_step(on_level), lambda one: one.step_type).values():
                variables += _by_period(alike)
    families = group_by(variables, lambda one: one.first.parameter.name).values()
    variables = [variable for family in families for variable in _named(family, notes)]
    for variable in variables:
        _note_changing_period(variable, notes)
    files = {path: at for at, path in enumerate(dict.fromkeys(one.path for one in messages))}
    variables.sort(key=lambda one: (files[one.first.path], one.first.level_type, one.first.parameter.number))
    # Those on the same levels stay together.
    groups = group_by(variables, lambda one: (one.first.path, one.first.level_type, *one.fields))
    return [variable for group in groups.values() for variable in group]


def _of_one_edition(messages: list[Message]) -> list[Message]:
    """One parameter's messages in the terms of GRIB 2, where those of GRIB 1 put it at the surface, as with 2t."""
    kinds = sorted({(one.edition, one.level_type, one.level, one.step_type) for one in messages})
    if [kind[0] for kind in kinds] != [1, 2] or kinds[0][1] != "surface" or kinds[1][1] == PRESSURE:
        return messages
    _, level_type, level, step_type = kinds[1]
    return [one._replace(level_type=level_type, level=level, step_type=step_type) for one in messages]


def _with_first_step(messages: list[Message]) -> list[Message]:
    """Some centres call the first step of an accumulation an instant, since its period is empty."""
    later = {one.step_type for one in messages if one.lead}
    if len(later) != 1 or any(one.step_type in later and not one.lead for one in messages):
        return messages
    (step_type,) = later
    return [one._replace(step_type=step_type) if one.step_type == INSTANT else one for one in messages]


def _overlap(messages: Sequence[Message]) -> bool:
    """Whether the periods of a forecast are of several kinds: one begins before another, and does not end before it."""
    for some in group_by(messages, lambda one: (one.level, one.member, one.start)).values():
        periods = sorted({(one.lead - one.period, one.lead) for one in some})
        if any(later[1] <= earlier[1] for earlier, later in itertools.pairwise(periods)):
            return True
    return False


def _by_period(messages: list[Message]) -> Iterator[Variable]:
    """One variable; or, where periods overlap, one for the totals since the start and one for each other kind."""
    if not _overlap(messages):
        yield Variable(messages)
        return
    totals = [one for one in messages if one.period == one.lead]
    recent = [one for one in messages if one.period != one.lead]
    shared: set[Message] = set()
    for some in group_by(recent, lambda one: one.period).values() if _overlap(recent) else [recent]:
        periods = {one.period for one in some}
        # Early in a forecast, the recent period reaches back to the start, and one message serves for both.
        taken = {(one.start, one.lead) for one in some}
        early = [one for one in totals if one.period in (0, *periods) and (one.start, one.lead) not in taken]
        shared.update(early)
        yield Variable(early + some, duration_of(*periods) if len(periods) == 1 else "bucket")
    if not shared.issuperset(totals):
        yield Variable(totals)


def _note_changing_period(variable: Variable, notes: list[str]) -> None:
    periods = sorted({one.period for one in variable.messages} - {0})
    are_months = periods and periods[0] >= 28 * 86400 and periods[-1] <= 31 * 86400
    if len(periods) > 1 and not are_months:
        if all(one.period == one.lead for one in variable.messages):
            span = "the time since the forecast's start"
        else:
            span = f"periods of different lengths, {abridged(list(map(duration_of, periods)), _MOST_NAMED)}"
        notes.append(f"{variable.name} ({variable.first.step_type}) covers {span}, and is kept as it is.")


def _named(family: list[Variable], notes: list[str]) -> list[Variable]:
    """Name the variables that ecCodes gives one name. Their fields keep that name, unless two would be called alike."""
    name = family[0].first.parameter.name
    kinds = [
        _Kind(
            one.first.parameter.code, one.first.level_type, one.first.step_type, one.period, "_".join(one.first.details)
        )
        for one in family
    ]
    differing = [at for at, words in enumerate(zip(*kinds, strict=True)) if len(set(words)) > 1]
    # A parameter's number says least, so it is used only where nothing else tells them apart.
    if len({kind[1:] for kind in kinds}) == len(kinds) and name != "unknown":
        differing = [at for at in differing if at]
    endings = [[kind[at] for at in differing if kind[at] not in ("", INSTANT, PRESSURE)] for kind in kinds]
    names = ["_".join([name, *words]) for words in endings]
    plain = [own for one in family for own in _fields(name, one).values()]
    are_plain = len(set(plain)) == len(plain)
    family = [
        replace(one, name=own, fields=_fields(name if are_plain else own, one))
        for one, own in zip(family, names, strict=True)
    ]
    if len(family) > 1:
        told = [
            f"{abridged(list(one.fields.values()), 2)} ({', '.join(kind[at] or _USUAL[at] for at in differing)})"
            for one, kind in zip(family, kinds, strict=True)
        ]
        notes.append(f"{len(family)} variables are called {name}, and become {abridged(told, _MOST_NAMED)}.")
    return family


def _fields(name: str, variable: Variable) -> dict[Level, str]:
    """The name of the field on each of a variable's levels, from the highest pressure or the lowest number on."""
    is_pressure = variable.first.level_type in (PRESSURE, "isobaricInPa", "isobaricLayer")
    levels = sorted({one.level for one in variable.messages}, reverse=is_pressure)
    if len(levels) == 1:
        return {levels[0]: name}
    for form in ("{0:g}", "{0:g}_{1:g}", "{0!r}_{1!r}"):
        if len(labels := {form.format(*level): level for level in levels}) == len(levels):
            break
    return {level: f"{name}_{label}" for label, level in labels.items()}
