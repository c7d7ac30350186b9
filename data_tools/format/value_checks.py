"""Find values that can be stored, but that would spoil a dataset's statistics."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_BLOWN_UP = 1e3  # a trajectory's largest value, over that of its start and over that of most trajectories
_BLOWN_UP_ALONE = 1e6  # over that of its first third, where there are too few trajectories to compare
_FEWEST_TO_COMPARE = 3  # trajectories
_FIRST_SIGN = 10  # a blow-up is reported at the first frame that is this many times the usual size
_FEWEST_LEVELS = 200  # of float32, between a field's lowest and highest value
_MOST_NAMED = 5


class _Peak(NamedTuple):
    """A frame at which a field was over twice as large as ever before in its trajectory."""

    frame: int
    size: float
    place: str  # in words for a message


class ValueChecks:
    """Watches values as they pass, for trajectories that blow up and for signals that float32 rounds away."""

    def __init__(self) -> None:
        self._peaks: dict[tuple[str, str, int], list[_Peak]] = {}  # by field, trajectory and its number of frames
        self._rounded: dict[str, tuple[float, float]] = {}  # the middle and the extent of a range that float32 loses
        self._resolved: set[str] = set()  # the fields whose variation float32 has kept at least once

    def watch_sizes(
        self, name: str, trajectory: str, frames: int, first: int, sizes: np.ndarray, place: Callable[[int], str]
    ) -> None:
        """Record how the field `name` grows in part of a trajectory that has `frames` frames.

        `sizes` holds its largest magnitude in each frame from `first` on. `place` says where a frame lies, in words
        for a message.
        """
        peaks = self._peaks.setdefault((name, trajectory, frames), [])
        while (larger := np.flatnonzero(sizes > _next_peak(peaks))).size:
            frame = first + int(larger[0])
            peaks.append(_Peak(frame, float(sizes[larger[0]]), place(frame)))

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
        growths = [[*key, peaks] for key, peaks in self._peaks.items()]
        return {"growths": growths, "rounded": self._rounded, "resolved": sorted(self._resolved)}

    def extend(self, later: dict[str, Any]) -> None:
        """Merge in the `to_json` of another watcher, which saw the values that follow."""
        for name, trajectory, frames, later_peaks in later["growths"]:
            peaks = self._peaks.setdefault((name, trajectory, frames), [])
            for peak in map(_Peak._make, later_peaks):
                if peak.size > _next_peak(peaks):
                    peaks.append(peak)
        self._rounded = later["rounded"] | self._rounded
        self._resolved.update(later["resolved"])

    def warnings(self) -> list[str]:
        """A message for each fault."""
        messages = [
            f"{name} varies by only {extent:.2g} about {middle:.7g}, and float32 loses much or all of that. "
            f"Save it with {middle:.7g} taken away."
            for name, (middle, extent) in self._rounded.items()
            if name not in self._resolved
        ]
        for name in dict.fromkeys(name for name, _, _ in self._peaks):
            own = [(frames, peaks) for (field, _, frames), peaks in self._peaks.items() if field == name and peaks]
            if places := _blow_ups(own):
                more = f"; and {len(places) - _MOST_NAMED} more" if len(places) > _MOST_NAMED else ""
                found = f"{name} blows up in {'; '.join(places[:_MOST_NAMED])}{more}."
                messages.append(f"{found} That swamps its statistics: leave out those trajectories, or those frames.")
        return messages


def _next_peak(peaks: list[_Peak]) -> float:
    """The size that a frame must exceed to be a peak."""
    return 2 * peaks[-1].size if peaks else 0


def _blow_ups(trajectories: list[tuple[int, list[_Peak]]]) -> list[str]:
    """Where each trajectory that blew up first shows it, from the number of its frames and its peaks."""
    typical = float(np.median([peaks[-1].size for _, peaks in trajectories] or 0))
    places = []
    for frames, peaks in trajectories:
        first, last = peaks[0], peaks[-1]
        usual = max(typical, first.size)
        if not (len(trajectories) >= _FEWEST_TO_COMPARE and last.size > _BLOWN_UP * usual):
            usual = max((peak.size for peak in peaks if peak.frame < frames / 3), default=first.size)
            # A wave may grow as much from a faint start, but then it levels off.
            has_levelled_off = last.frame < 0.9 * (frames - 1) and len(peaks) > 4
            if last.size <= _BLOWN_UP_ALONE * usual or has_levelled_off:
                continue
        place = next(peak.place for peak in peaks if peak.size > _FIRST_SIGN * usual)
        places.append(f"{place} (to {last.size:.2g}, where {usual:.2g} is usual)")
    return places
