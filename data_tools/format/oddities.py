"""Find values that can be stored, but that would spoil a dataset's statistics."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_BLOWN_UP = 1e3  # a trajectory's largest value, over that of its start and over that of most trajectories
_BLOWN_UP_ALONE = 1e6  # over that of its first third, where there are too few trajectories to compare
_FEWEST_TO_COMPARE = 3  # trajectories
_FIRST_SIGN = 10  # a blow-up is reported at the first frame that is this many times the usual size
_FEWEST_LEVELS = 200  # of float32, between a field's lowest and highest value
_MOST_NAMED = 5


@dataclass
class _Growth:
    """The frames at which one field of one trajectory was over twice as large as ever before, and its size there."""

    frames: int
    records: list[tuple[int, float]] = field(default_factory=list)
    places: dict[int, str] = field(default_factory=dict)  # of those frames, in words for a message

    @property
    def next_record(self) -> float:
        """The size that a frame must exceed to be recorded."""
        return 2 * self.peak if self.records else 0

    def add(self, frame: int, size: float, place: str) -> None:
        self.records.append((frame, size))
        self.places[frame] = place

    @property
    def peak(self) -> float:
        return self.records[-1][1]

    def largest_before(self, frame: float) -> float:
        """The largest size recorded before `frame`, or the first one if all are later."""
        return max(size for at, size in self.records if at < frame or at == self.records[0][0])


class Oddities:
    """Watches values as they pass, for trajectories that blow up and for signals that float32 rounds away."""

    def __init__(self) -> None:
        self._growths: dict[str, dict[str, _Growth]] = {}  # by field and by trajectory
        self._rounded: dict[str, tuple[float, float]] = {}  # the middle and the extent of a range that float32 loses
        self._resolved: set[str] = set()  # the fields whose variation float32 has kept at least once

    def watch_sizes(
        self, name: str, trajectory: str, frames: int, first: int, sizes: np.ndarray, place: Callable[[int], str]
    ) -> None:
        """Record how the field `name` grows in part of a trajectory that has `frames` frames.

        `sizes` holds its largest magnitude in each frame from `first` on. `place` says where a frame lies, in words
        for a message.
        """
        growth = self._growths.setdefault(name, {}).setdefault(trajectory, _Growth(frames))
        while (larger := np.flatnonzero(sizes > growth.next_record)).size:
            frame = first + int(larger[0])
            growth.add(frame, float(sizes[larger[0]]), place(frame))

    def watch_precision(self, name: str, values: np.ndarray) -> None:
        """Record whether rounding to float32 would lose the variation of these values of the field `name`."""
        if values.dtype.itemsize < 4 or values.dtype == np.float32 or name in self._resolved:
            return
        low, high = (float(end.reduce(values, axis=None)) for end in (np.fmin, np.fmax))
        if not 0 < high - low < np.inf:
            return
        with np.errstate(over="ignore", invalid="ignore"):
            is_lost = high - low < _FEWEST_LEVELS * np.spacing(np.float32(max(-low, high)))
            is_lost = is_lost and not np.array_equal(values, values.astype(np.float32), equal_nan=True)
        if is_lost:
            self._rounded.setdefault(name, ((low + high) / 2, high - low))
        else:
            self._resolved.add(name)

    def to_json(self) -> dict[str, Any]:
        """What has been seen, in the form that `extend` takes."""
        growths = [
            [name, trajectory, growth.frames, [[*record, growth.places[record[0]]] for record in growth.records]]
            for name, some in self._growths.items()
            for trajectory, growth in some.items()
        ]
        return {"growths": growths, "rounded": self._rounded, "resolved": sorted(self._resolved)}

    def extend(self, later: dict[str, Any]) -> None:
        """Merge in the `to_json` of another watcher, which saw the values that follow."""
        for name, trajectory, frames, records in later["growths"]:
            growth = self._growths.setdefault(name, {}).setdefault(trajectory, _Growth(frames))
            for frame, size, place in records:
                if size > growth.next_record:
                    growth.add(frame, size, place)
        self._rounded = later["rounded"] | self._rounded
        self._resolved.update(later["resolved"])

    def warnings(self) -> list[str]:
        """A message for each oddity."""
        messages = [
            f"{name} varies by only {extent:.2g} about {middle:.7g}, and float32 loses much or all of that. "
            f"Save it with {middle:.7g} taken away."
            for name, (middle, extent) in self._rounded.items()
            if name not in self._resolved
        ]
        for name, growths in self._growths.items():
            if places := _blow_ups([growth for growth in growths.values() if growth.records]):
                more = f"; and {len(places) - _MOST_NAMED} more" if len(places) > _MOST_NAMED else ""
                found = f"{name} blows up in {'; '.join(places[:_MOST_NAMED])}{more}."
                messages.append(f"{found} That swamps its statistics: leave out those trajectories, or those frames.")
        return messages


def _blow_ups(growths: list[_Growth]) -> list[str]:
    """Where each trajectory that blew up first shows it."""
    typical_peak = float(np.median([growth.peak for growth in growths] or 0))
    places = []
    for growth in growths:
        early = growth.largest_before(growth.frames / 3)
        usual = max(typical_peak, growth.records[0][1])
        if not (len(growths) >= _FEWEST_TO_COMPARE and growth.peak > _BLOWN_UP * usual):
            # A wave may grow as much from a faint start, but then it levels off.
            has_levelled_off = growth.records[-1][0] < 0.9 * (growth.frames - 1) and len(growth.records) > 4
            if growth.peak <= _BLOWN_UP_ALONE * early or has_levelled_off:
                continue
            usual = early
        frame = next(at for at, size in growth.records if size > _FIRST_SIGN * usual)
        places.append(f"{growth.places[frame]} (to {growth.peak:.2g}, where {usual:.2g} is usual)")
    return places
