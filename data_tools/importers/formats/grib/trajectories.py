"""Lay GRIB messages out as trajectories: one for each member, and for each start where they are forecasts."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import abridged
from data_tools.importers.formats.grib.messages import INSTANT, Message, date_of
from data_tools.importers.formats.grib.variables import Level, Variable
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import group_by

_MOST_NAMED = 12


class Trajectory(NamedTuple):
    """A member's forecast from one start; or, with no start, its series of analyses."""

    member: int | None
    start: int | None
    times: tuple[int, ...]


class Channel(NamedTuple):
    """One level of a variable."""

    variable: Variable
    level: Level

    @property
    def name(self) -> str:
        """The name of its field."""
        return self.variable.fields[self.level]


def channels_of(variables: Sequence[Variable]) -> list[Channel]:
    """All the levels of the variables."""
    return [Channel(variable, level) for variable in variables for level in variable.fields]


class Timetable:
    """The trajectories of the `predicted` channels, and the message of any variable for each of their frames."""

    def __init__(self, variables: Sequence[Variable], predicted: Sequence[Channel], options: ImportOptions) -> None:
        self._has_members = len({one.member for variable in variables for one in variable.messages} - {None}) > 1
        wanted = {(variable, level) for variable, level in predicted}
        own = {
            variable: [one for one in variable.messages if (variable, one.level) in wanted] for variable in variables
        }
        most = max(len({one.time for one in messages}) for messages in own.values())
        begin = min(one.time for messages in own.values() for one in messages)
        self._constant = {variable for variable in variables if _is_constant(variable, most, begin)}
        moving = {variable: some for variable, some in own.items() if some and variable not in self._constant}
        self.are_forecasts = _are_forecasts(list(moving.values()), options)
        self.static = self._constant | {variable for variable in variables if self._is_initial(variable, most)}
        moving = {variable: some for variable, some in moving.items() if variable not in self.static} or moving
        self.static -= moving.keys()
        _require_shared_times(moving)
        # Those that belong to no member serve for all.
        self.shared = {one for one in variables if self._has_members and all(m.member is None for m in one.messages)}
        self.trajectories = self._trajectories(moving)
        self._messages = {
            (variable, one.level, *self._owner(one), None if variable in self.static else one.time): one
            for variable in variables
            for one in reversed(variable.messages)
        }
        self._firsts = {(variable, one.level): one for variable in self._constant for one in variable.messages[::-1]}

    def _is_initial(self, variable: Variable, most: int) -> bool:
        """Whether forecasts have a variable only at their start."""
        is_at_start = all(one.lead == 0 and one.step_type == INSTANT for one in variable.messages)
        return self.are_forecasts and most > 1 and is_at_start

    def _owner(self, message: Message) -> tuple[int | None, int | None]:
        """The member and the start of a message's trajectory."""
        return message.member if self._has_members else None, message.start if self.are_forecasts else None

    def _trajectories(self, moving: dict[Variable, list[Message]]) -> list[Trajectory]:
        """Each has the times that any member has from its start, so that a missing message shows as a gap."""
        messages = [one for some in moving.values() for one in some]
        of_members = [one for variable, some in moving.items() if variable not in self.shared for one in some]
        by_start = group_by(messages, lambda one: self._owner(one)[1])
        leads = {start: {one.time - (start or 0) for one in some} for start, some in by_start.items()}
        longest = max(leads.values(), key=len)
        times = {}
        for start, own in leads.items():
            first, last = min(own), max(own)
            whole = [lead for lead in longest if first <= lead <= last] if own <= longest else own
            times[start] = tuple((start or 0) + lead for lead in sorted(whole))
        owners = set(map(self._owner, of_members))
        owners |= {(None, start) for start in times.keys() - {start for _, start in owners}}
        ordered = sorted(owners, key=lambda owner: (owner[0] is not None, owner[0] or 0, owner[1] or 0))
        return [Trajectory(member, start, times[start]) for member, start in ordered]

    def messages(self, channel: Channel, trajectory: Trajectory) -> list[Message | None]:
        """A channel's message for each frame, or just one if it is static. None stands for one that is missing."""
        variable, level = channel
        owner = (variable, level, None if variable in self.shared else trajectory.member, trajectory.start)
        if variable in self.static:
            return [self._messages.get((*owner, None)) or self._firsts.get((variable, level))]
        return [self._messages.get((*owner, time)) for time in trajectory.times]

    def gaps(self, channel: Channel, frames: slice) -> list[tuple[Trajectory, int]]:
        """The trajectory and the number of each of these frames for which a channel has no message."""
        span = slice(None) if channel.variable in self.static else frames
        return [
            (trajectory, frame)
            for trajectory in self.trajectories
            for frame, message in list(enumerate(self.messages(channel, trajectory)))[span]
            if message is None
        ]


def _is_constant(variable: Variable, most: int, begin: int) -> bool:
    """Whether a variable comes once beside series of `most` times, or now and then with the same values.

    One that a forecast has only after the time at which the series `begin` is not: GRIB 1 may call rain an instant.
    """
    times = {one.time for one in variable.messages}
    comes_late = min(times) > begin and any(one.lead for one in variable.messages)
    if variable.first.step_type != INSTANT or len(times) > most / 2 or comes_late:
        return False
    alike = group_by(variable.messages, lambda one: (one.level, one.member)).values()
    return all(first.equals(other) for first, *others in alike for other in others)


def _are_forecasts(variables: Sequence[Sequence[Message]], options: ImportOptions) -> bool:
    """Whether each start begins trajectories of its own. If not, the messages make series by their valid times."""
    for messages in variables:
        if len({(one.level, one.member, one.time) for one in messages}) < len(messages):
            return True
    leads = [
        {start: {one.lead for one in some} for start, some in group_by(messages, _start).items()}
        for messages in variables
    ]
    stepping = [own for own in leads if max(map(len, own.values())) > 1]
    if not stepping or options.join == "time":
        return False
    # A reanalysis has its accumulations from short forecasts, which begin less often than its analyses do.
    starts = set().union(*stepping)
    if any(len(own) > 1 and not own.keys() <= starts for own in leads):
        return False
    # Without the analyses, such forecasts follow each other evenly, and the request has cut the first or the last.
    times = sorted({one.time for messages in variables for one in messages})
    is_cut = all(len(set(map(frozenset, own.values()))) > 1 for own in stepping)
    return not (is_cut and np.ptp(np.diff(times)) == 0)


def _start(message: Message) -> int:
    return message.start


def _require_shared_times(moving: dict[Variable, list[Message]]) -> None:
    times = {variable.name: {one.time for one in some} for variable, some in moving.items()}
    most = max(times, key=lambda name: len(times[name]))
    if apart := [name for name in times if times[name].isdisjoint(times[most])]:
        firsts = " and ".join(date_of(min(times[name])) for name in (most, apart[0]))
        problem = f"{most} and {apart[0]} have no time in common: they begin at {firsts}."
        together = [name for name in times if times[name] == times[most]][:_MOST_NAMED]
        path = next(iter(moving)).first.path
        raise OpmixError(f"{path}: {problem} Import them apart, as with --fields {','.join(together)}.")


def require_no_gaps(
    timetable: Timetable, channels: Sequence[Channel], options: ImportOptions, notes: list[str]
) -> None:
    """Refuse channels that lack a message for some frame, or with --allow-missing name them."""
    gaps = {channel: timetable.gaps(channel, options.frames) for channel in channels}
    lacking = {channel: some for channel, some in gaps.items() if some}
    lengths = Counter(len(trajectory.times) for trajectory in timetable.trajectories)
    if len(lengths) > 1:
        notes.append(f"The forecasts have from {min(lengths)} to {max(lengths)} steps, and each is kept as it is.")
    if not lacking:
        return
    channel, ((trajectory, frame), *_) = next(iter(lacking.items()))
    where = f"{channel.name} at {date_of(trajectory.times[frame])}"
    where += "" if trajectory.member is None else f" of member {trajectory.member}"
    where += "" if trajectory.start is None else f", from the start at {date_of(trajectory.start)}"
    names = abridged([one.name for one in lacking], _MOST_NAMED)
    problem = f"{sum(map(len, lacking.values()))} message(s) of {names} are missing, first {where}."
    if options.allow_missing:
        notes.append(f"{problem} They are masked.")
        return
    if any(one.variable.period for one in channels):
        problem += " A parameter that comes over several kinds of period has a field for each."
    remedies = ["--allow-missing to mask them"]
    whole = sorted(set(range(min(lengths))) - {frame for some in lacking.values() for _, frame in some})
    is_static = any(one.variable in timetable.static for one in lacking)
    if options.frames == slice(None) and len(steps := set(np.diff(whole))) == 1 and not is_static:
        stop = "" if whole[-1] + 1 == max(lengths) else whole[-1] + 1
        stride = "" if steps == {1} else f":{steps.pop()}"
        remedies.append(f"--frames {whole[0]}:{stop}{stride} to take the times that all have")
    if others := [one.name for one in channels if one not in lacking and one.variable not in timetable.static]:
        remedies.append(f"--fields {','.join(others[:_MOST_NAMED])} to take fields that lack none")
    elif any(one.variable.period for one in channels):
        remedies.append(f"--fields {channel.name} to take one kind of period")
    raise OpmixError(f"{channel.variable.first.path}: {problem} Give {', or '.join(remedies)}.")
