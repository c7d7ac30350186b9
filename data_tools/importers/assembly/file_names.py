"""What the names of files and folders say: the times of files that hold one frame each, and the splits."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path

import numpy as np

from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Recording, group_by, split_called, split_named, split_of_folder
from data_tools.notices import Notices
from data_tools.units import times_of_digits

_TIME = re.compile(r"t|time|(sim|simulation|physical|current)_?time|time_?value", re.IGNORECASE)
_COUNTER = re.compile(r"i|n|it|iter(ation)?|(time_?)?step|cycle|frame|index|count", re.IGNORECASE)
_DATE = re.compile(r"(.*?)(?<!\d)(\d{4}(?:[-_]?\d\d){2}(?:[-_T]?\d\d(?:[-_:]?\d\d){0,2})?|\d{4}-\d\d)Z?()")
_DECIMAL = re.compile(r"(|.*[^\w.]|.*_|(?:|.*[\W_])t(?:ime)?)(\d+(?:\.\d+)?(?:e[-+]?\d+)?)(s?)", re.IGNORECASE)
_SAYS_TIME = re.compile(r"(.*[\W_])?t(ime)?[\W_]?", re.IGNORECASE)


def with_frame_times(recordings: Sequence[Recording], options: ImportOptions, notes: Notices) -> list[Recording]:
    """Give each recording of a single frame its time and its run, where those can be found."""
    results = list(recordings)
    if options.join == "samples":
        return results
    untimed = [at for at, one in enumerate(results) if one.times is None and one.frames == 1]
    for places in group_by(untimed, lambda at: _series_of(results[at])).values():
        frames = [results[at] for at in places]
        if len(frames) == 1:
            continue
        timed = _from_numbers(frames, notes) or _from_names(frames, options, notes) or frames
        for at, recording in zip(places, timed, strict=True):
            results[at] = recording
    return [replace(one, run=_numbered_run(one)) if one.is_frame and not one.run else one for one in results]


def _series_of(recording: Recording) -> tuple[str, str]:
    """The folder of a file, and what precedes the date or the number that ends its name."""
    stem = recording.path.stem
    found = _DATE.fullmatch(stem) or _DECIMAL.fullmatch(stem)
    return str(recording.path.parent), found[1] if found else stem.rstrip("0123456789")


def _numbered_run(recording: Recording) -> str | None:
    """The run of a file whose name ends in a number. As in ParaView, files that differ only in it are one run."""
    stem = recording.path.stem
    return str(recording.path.parent / stem.rstrip("0123456789")) if stem[-1:].isdigit() else None


def _from_numbers(frames: list[Recording], notes: Notices) -> list[Recording] | None:
    """The frames, at the times that an array or an attribute such as t gives."""
    held = [frame.attributes | frame.scalars | frame.params for frame in frames]
    for name in filter(_TIME.fullmatch, held[0]):
        if all(len(numbers.get(name, ())) == 1 for numbers in held) and len({n[name][0] for n in held}) > 1:
            break
    else:
        return None
    times = [numbers[name] for numbers in held]
    is_one_run = len({time[0] for time in times}) == len(times)
    changing = {key for frame in frames for key in frame.params if _differs(key, frames)} - {name}
    dropped = changing if is_one_run else set(filter(_COUNTER.fullmatch, changing))
    notes.note(f"Each frame's time is its {name} (--join samples keeps it as a parameter).")
    if dropped:
        notes.note(f"Left out, as they change from frame to frame: {', '.join(sorted(dropped))}.")
    results = []
    for frame, time in zip(frames, times, strict=True):
        params = {key: values for key, values in frame.params.items() if key != name and key not in dropped}
        run = repr((_series_of(frame), {key: values.tolist() for key, values in params.items()}))
        results.append(replace(frame, times=time, params=params, run=run))
    return results


def _differs(name: str, frames: list[Recording]) -> bool:
    return not all(np.array_equal(frame.params.get(name, ()), frames[0].params.get(name, ())) for frame in frames)


def _from_names(frames: list[Recording], options: ImportOptions, notes: Notices) -> list[Recording] | None:
    """The frames, at the dates or the decimal numbers that end their names. Whole numbers only put them in order."""
    stems = [frame.path.stem for frame in frames]
    dates = [re.sub(r"\D", "", found[2]) for stem in stems if (found := _DATE.fullmatch(stem))]
    numbers = [found[2] for stem in stems if (found := _DECIMAL.fullmatch(stem))]
    series = _series_of(frames[0])
    # The number in u_0.25.npy may as well be a viscosity.
    are_frames = frames[0].is_frame or options.join == "time" or _SAYS_TIME.fullmatch(series[1])
    if len(dates) == len(frames) and (found_dates := times_of_digits(np.array(dates, np.int64))):
        times, units = found_dates
    elif len(numbers) == len(frames) and are_frames and not all(map(str.isdigit, numbers)):
        times = np.array(numbers, float)
        units = ""
    else:
        return None
    if len(set(times)) < len(frames):
        return None
    notes.note("Each frame's time is taken from its file's name (--dt, --join).")
    return [replace(f, times=times[at : at + 1], time_units=units, run=repr(series)) for at, f in enumerate(frames)]


def telling_words(paths: Sequence[Path], within_folders: bool = False) -> list[tuple[str, ...]]:
    """Each path's words and numbers, less those that all have in the same place. `within_folders`, only its name's."""
    texts = [path.stem if within_folders else str(path.with_suffix("")) for path in paths]
    words = [re.findall(r"[^\W\d_]+|\d+", text) for text in texts]
    common = {place for place, column in enumerate(zip(*words, strict=False)) if len(set(column)) == 1}
    return [tuple(word for place, word in enumerate(some) if place not in common) for some in words]


class Naming(Enum):
    """Which names choose a split."""

    BESIDE_TRAIN = auto()  # those that tell the files apart, if one is train; or a lone test.npy would all be tested on
    OF_SOURCES = auto()  # any within the paths that were given: for files that are added to a dataset
    OF_ANY_FOLDER = auto()  # also those above: for files that are added to one whose splits came from names


def with_named_splits(
    recordings: Sequence[Recording], sources: Sequence[Path], naming: Naming
) -> tuple[list[Recording], bool]:
    """Give each recording the split that is named nearest to it. Also returns whether names were passed over."""
    paths = [_absolute(one.path) for one in recordings]
    around = [] if naming is Naming.BESIDE_TRAIN else [_absolute(source).parent for source in sources]
    top = Path(os.path.commonpath([*(path.parent for path in paths), *around]))
    named = []
    for recording, path in zip(recordings, paths, strict=True):
        folders = (path if naming is Naming.OF_ANY_FOLDER else path.relative_to(top)).parts[:-1]
        above = next(filter(None, map(split_called, reversed(folders))), None)
        named.append(recording.split or split_named(path.stem) or above or split_of_folder(path))
    if naming is Naming.BESIDE_TRAIN and "train" not in named:
        return list(recordings), any(named)
    return [replace(recording, split=split) for recording, split in zip(recordings, named, strict=True)], False


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))  # not resolved: a link counts by where it lies
