"""Find the one time step of a recording, and which of its frames to take; or say where it breaks."""

from dataclasses import dataclass

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.assembly.repeats import first_of_each_time, unrepeated_frames
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Recording
from data_tools.notices import Notices
from data_tools.units import conversion, months_in, step_unit

_EVEN = 0.01  # of a step: times are often stored rounded
_JITTER = 0.05  # of a step: a solver may write each frame at the nearest of its own steps
_FEWEST_TO_JITTER = 4  # steps
_MOST_ADDED = 2  # frames for each that is stored


@dataclass(frozen=True)
class Timeline:
    """The frames that are taken from a recording, with their times."""

    frames: np.ndarray  # the recording's, in order; −1 for one that is missing
    times: np.ndarray  # (frame,) or (sample, frame)
    steps: np.ndarray  # one, or one for each sample

    @classmethod
    def even(cls, frames: np.ndarray, dt: float) -> "Timeline":
        """These frames, `dt` apart from time zero on."""
        return cls(frames, np.arange(len(frames)) * dt, np.array([dt]))


def find_timeline(recording: Recording, options: ImportOptions, notes: Notices) -> Timeline:
    """Apply --frames, --drop-repeats, --allow-missing and --dt to a recording. Uneven steps need --uneven."""
    goes_by_times = options.drop_repeats and recording.times is not None
    frames = (np.arange(recording.frames) if goes_by_times else unrepeated_frames(recording, notes))[options.frames]
    if len(frames) < min(2, recording.frames):
        raise OpmixError(f"--frames leaves {len(frames)} of the {recording.frames} frames of {recording.path}.")
    if recording.times is None or len(frames) == 1:
        if len(frames) > 1 and options.dt is None and recording.dt is None:
            notes.note("The file has no times, so a step of its own is taken as 1 (--dt).", "no_times")
        return Timeline.even(frames, options.dt or (recording.dt or 1.0) * (options.frames.step or 1))
    stored = recording.times.reshape(-1, recording.frames)
    if (np.diff(stored[0, frames]) <= 0).all() and np.ptp(stored[0, frames]) > 0:
        frames = frames[::-1]
        notes.note("The newest frame comes first, so the order is turned.")
    elif options.dt is None and _are_shuffled(stored[0, frames]):
        frames = frames[np.argsort(stored[0, frames])]
        notes.note("The frames are not stored in the order of their times, and are sorted.")
    if options.drop_repeats:
        kept = np.unique(first_of_each_time(stored[0, frames]))
        if dropped := np.delete(frames, kept).tolist():
            first = recording.place(dropped[0])
            notes.note(f"{recording.path.name}: {len(dropped)} repeated time(s) are left out, first at {first}.")
        if len(kept) == 1:
            found = f"All the frames of {recording.path} have one time, so --drop-repeats leaves one."
            raise OpmixError(f"{found} Leave that option out, and give the step with --dt.")
        frames = frames[kept]
    if options.dt is not None and not options.allow_missing:
        return Timeline.even(frames, options.dt)
    if options.uneven and options.dt is None and ((gaps := np.diff(stored[:, frames].astype(np.float64))) > 0).all():
        notes.note(
            "The times are kept as they are. Only recipe=continuous reads them; other models take them as even.",
            "uneven",
        )
        return Timeline(frames, stored[:, frames].astype(np.float64), np.array([float(f"{np.median(gaps):.3g}")]))
    return _evenly_spaced(recording, frames, stored, options, notes)


def _are_shuffled(times: np.ndarray) -> bool:
    """Whether some times come too late, although none comes twice and all lie whole steps apart."""
    gaps = np.diff(np.sort(times.astype(np.float64)))
    if not ((np.diff(times) < 0).any() and (gaps > 0).all()):
        return False
    counts = gaps / gaps.min()
    return bool((np.abs(counts - counts.round()) <= 0.12 * counts).all() and np.median(counts) < 1.5)  # or months


def _evenly_spaced(
    recording: Recording, frames: np.ndarray, stored: np.ndarray, options: ImportOptions, notes: Notices
) -> Timeline:
    """The timeline of frames whose `stored` times (sample, frame) lie whole steps apart, with any gaps filled in."""
    counts, *others = (_steps_between(recording, frames, row[frames], options, notes) for row in stored)
    if not all(np.array_equal(counts, other) for other in others):
        raise OpmixError(f"{recording.path}: the trajectories lack different frames. Take a whole part with --frames.")
    places = np.concatenate([[0], np.cumsum(counts)])
    filled = np.full(places[-1] + 1, -1)
    filled[places] = frames
    if options.dt is not None:
        return Timeline.even(filled, options.dt)
    # Stored times are rounded, so the step is given no more digits than they can have.
    digits = 6 if stored.dtype == np.float32 else 12
    times = stored[:, frames].astype(np.float64)
    steps = np.array([float(f"{np.ptp(row) / places[-1]:.{digits}g}") for row in times])
    times = np.stack([np.interp(np.arange(len(filled)), places, row) for row in times])
    if (rounding := _rounding(stored[:, frames])) > _EVEN * steps.min() and np.ptp(np.diff(times)) <= 2 * rounding:
        steps = np.array([_roundest(step, rounding / places[-1]) for step in steps])
        times = np.stack([_unrounded(row, step, rounding) for row, step in zip(times, steps, strict=True)])
        notes.note(f"The times are rounded to {rounding:g}, and are taken as {steps[0]:g} apart (--dt).")
    elif not months_in(steps[0], recording.time_units) and np.ptp(np.diff(times)) > 2 * _EVEN * steps.min():
        jitter = max(_jitter(row, np.arange(len(row))) for row in times)
        steps = np.array([_roundest(step, 2 * jitter * step / places[-1]) for step in steps])
        notes.note(f"The times jitter about even steps of {steps[0]:g}, and the frames are taken as even (--uneven).")
    return Timeline(filled, times, steps)


def _jitter(times: np.ndarray, places: np.ndarray) -> float:
    """The furthest that times lie from even ones, in steps. `places` counts the steps to each."""
    step = (times[-1] - times[0]) / places[-1]
    return float(np.ptp(times - step * places) / 2 / step)


def _rounding(times: np.ndarray) -> float:
    """The distance between the numbers that the times' type can hold, at their size."""
    return float(np.spacing(np.abs(times).max())) if times.dtype.kind == "f" else 0.0


def _roundest(value: float, tolerance: float) -> float:
    """The number of fewest digits within `tolerance` of a value."""
    candidates = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    return next(rounded for rounded in candidates if abs(rounded - value) <= tolerance)


def _unrounded(times: np.ndarray, step: float, rounding: float) -> np.ndarray:
    """Even times that round to these. They are multiples of the step, if such times do."""
    offsets = times - step * np.arange(len(times))
    start = (offsets.min() + offsets.max()) / 2
    whole = step * round(start / step)
    return (whole if np.abs(offsets - whole).max() <= rounding / 2 else start) + step * np.arange(len(times))


def _steps_between(
    recording: Recording, frames: np.ndarray, times: np.ndarray, options: ImportOptions, notes: Notices
) -> np.ndarray:
    """How many steps lie between each two frames. The origin of the times is not read: it is often no valid date."""
    gaps = np.diff(times.astype(np.float64))
    unit = step_unit(recording.time_units)
    typical = float(np.sort(gaps[gaps > 0])[(np.sum(gaps > 0) - 1) // 2]) if (gaps > 0).any() else 1.0
    rounding = _rounding(times)
    if rounding > _EVEN * typical:  # no one gap is the step
        typical = float(gaps[np.abs(gaps - typical) <= 1.5 * rounding].mean())
    slack = _EVEN * typical + 2 * rounding
    if np.ptp(gaps) > 0 and (months := months_in(typical, unit)) and (day := conversion("days", unit)):
        slack = 2.6 * day.scale
        typical = 30.44 * months * day.scale
        notes.note(f"Frames are {months} month(s) apart, and count as even steps.")
    if unit:
        notes.note(f"Time is counted in {unit}.")
    counts = np.round(np.nan_to_num(gaps) / typical)
    is_whole = (np.abs(gaps - counts * typical) <= slack) & (counts >= 1)
    if len(gaps) >= _FEWEST_TO_JITTER and (counts >= 1).all():
        is_whole |= _jitter(times.astype(np.float64), np.append(0, np.cumsum(counts))) <= _JITTER
    can_fill = is_whole.all() and counts.sum() <= (1 + _MOST_ADDED) * len(counts)
    if (is_whole & (counts == 1)).all() or (can_fill and options.allow_missing):
        return counts.astype(int)
    if options.dt is not None:
        return np.ones(len(gaps), int)
    at = int(np.argmin(is_whole & (counts == 1)))
    where = f"from {recording.place(frames[at])} to {recording.place(frames[at + 1])}"
    if gaps[at] <= 0 and len(np.unique(first_of_each_time(times))) < len(times):
        problem = "a repeated time" if gaps[at] == 0 else "times that go back and repeat, with other values"
        remedy = "--drop-repeats to keep the first of each"
    elif can_fill:
        problem = "missing frames"
        remedy = "--allow-missing to mask them"
    else:
        problem = "uneven time steps"
        remedy = "--uneven to keep them for recipe=continuous, " * bool((gaps > 0).all())
        remedy += "--frames START:STOP to take an even part"
    usual = f"{typical:g} ({unit})" if unit else f"{typical:g}"
    found = f"{recording.path} has {problem}: the step is {gaps[at]:g} {where}, where most are {usual}."
    raise OpmixError(f"{found} Give {remedy}, or --dt to take the frames as evenly spaced all the same.")
