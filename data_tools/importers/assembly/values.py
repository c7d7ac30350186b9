"""Read a trajectory's frames as they are sliced, and report what is odd in them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from data_tools.errors import OpmixError
from data_tools.format.value_checks import ValueChecks
from data_tools.importers.assembly.domains import Geometry
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Field, Recording
from data_tools.notices import Notice

_VALUES_AT_ONCE = 2**22
_USUAL_FILL_VALUES = np.array([-999, -9999, -32767, -32768, 1e20, -1e20, 1e36, 9.96921e36], np.float32)
_MOST_NAMED = 5
_IF_DIVERGED = "Did the solver diverge? Leave those frames out with --frames"


class ValueReport(ValueChecks):
    """What is unusual in the values that were read: how often each kind of thing occurs, and its first places."""

    def __init__(self) -> None:
        super().__init__()
        self._places: dict[str, list[str]] = {}
        self._counts = Counter[str]()
        self._once: set[str] = set()
        self._warnings: set[str] = set()

    def add(self, kind: str, place: str, once: bool = False, is_warning: bool = False) -> None:
        """Count something at a place. With `once`, only the first of its kind counts."""
        if is_warning:
            self._warnings.add(kind)
        if once:
            self._once.add(kind)
        if not (once and kind in self._places) and place not in self._places.get(kind, ()):  # frames may be read again
            self._counts[kind] += 1
            self._places[kind] = [*self._places.get(kind, ()), place][:_MOST_NAMED]

    def to_json(self) -> dict[str, Any]:
        """The report, as a shard's receipt stores it and `extend` takes it."""
        kinds = [[kind, places, self._counts[kind], kind in self._once] for kind, places in self._places.items()]
        return {"kinds": kinds, "warnings": sorted(self._warnings), "oddities": super().to_json()}

    def extend(self, later: dict[str, Any]) -> None:
        """Merge in the `to_json` of the report on the values that follow."""
        for kind, places, count, once in later["kinds"]:
            for place in places:
                self.add(kind, place, once)
            self._counts[kind] += count - len(places)
        self._warnings.update(later.get("warnings", ()))
        super().extend(later["oddities"])

    def notes(self) -> list[Notice]:
        """A sentence for each kind."""
        more = {kind: f"; and {n - _MOST_NAMED} more" for kind, n in self._counts.items() if n > _MOST_NAMED}
        texts = {kind: f"{kind}: {'; '.join(places)}{more.get(kind, '')}." for kind, places in self._places.items()}
        found = [Notice("values", "warning" if kind in self._warnings else "note", texts[kind]) for kind in texts]
        return found + [Notice.warning("values", message) for message in self.warnings()]


@dataclass(eq=False)
class LazyFrames:
    """Fields of one trajectory, (time, field, *space) in float32, that are read and checked when they are sliced."""

    recording: Recording
    number: int  # of the recording
    sample: int
    geometry: Geometry
    options: ImportOptions
    report: ValueReport
    fields: Sequence[Field]
    frames: np.ndarray  # the recording's, with −1 for a missing one
    reported: int = 0  # the frames that are in the report, since slices overlap
    keeps_float64: bool = False
    is_solid: np.ndarray | bool = False  # the points that have no values, and lack none

    def __post_init__(self) -> None:
        self.shape = (len(self.frames), len(self.fields), *self.geometry.domain.shape)
        stored = [part.array.stored.dtype for field in self.fields for part in field.parts]
        self._dtype = np.float64 if self.keeps_float64 and np.dtype(np.float64) in stored else np.float32
        self._first = int(self.frames[np.argmax(self.frames >= 0)])
        self._gaps: dict[str, np.ndarray] = {}  # of each field, in the first frame that was read

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, span: slice) -> np.ndarray:
        frames = self.frames[span]
        values = self._values(frames)
        start = range(len(self))[span].start
        self._report(values, frames, start, first_new=max(self.reported - start, 0))
        self.reported = max(self.reported, start + len(frames))
        return values

    def _values(self, frames: np.ndarray) -> np.ndarray:
        values = np.empty((len(frames), *self.shape[1:]), self._dtype)
        values[frames < 0] = np.nan
        count = max(_VALUES_AT_ONCE // math.prod(self.recording.space.values()), 1)
        present = np.flatnonzero(frames >= 0)
        for at in range(0, len(present), count):
            some = present[at : at + count]
            for channel, field in enumerate(self.fields):
                values[some, channel] = self._read(field, frames[some])
        return values

    def _read(self, field: Field, frames: np.ndarray) -> np.ndarray:
        """Read some frames of a field, through the shortest strided range that holds them all."""
        stride = int(np.gcd.reduce(np.diff(frames))) or 1
        span = range(frames.min(), frames.max() + 1, stride)
        stored = self.geometry.select(field.read(self.sample, span))
        if not np.array_equal(frames, np.arange(span.start, span.stop, span.step)):
            stored = stored[(frames - span.start) // span.step]
        if not self.keeps_float64:
            self.report.watch_precision(field.name, stored)
        with np.errstate(over="ignore"):
            values = stored.astype(self._dtype, copy=False)
        fill = self.options.fill_value
        return (
            values
            if fill is None
            else np.where(values.astype(np.float32, copy=False) == np.float32(fill), np.nan, values)
        )

    def _report(self, values: np.ndarray, frames: np.ndarray, start: int, first_new: int) -> None:
        """Note missing and repeated frames, gaps and likely fill values, from the slice's frame `first_new` on."""
        rows = values[..., ~np.asarray(self.is_solid)] if np.any(self.is_solid) else values
        rows = rows.reshape(*values.shape[:2], -1)
        low, high = rows.min(2), rows.max(2)  # NaN where any value is
        first = self.fields[0]
        for index in range(first_new, len(frames)):
            if frames[index] < 0:
                if (before := self.frames[: start + index].max(initial=-1)) >= 0:
                    self.report.add("Frames are missing, and are masked, after", self._place(first, before))
                else:  # a split starts with it
                    self.report.add("Frames are missing, and are masked, before", self._place(first, self._first))
            elif index and (low[index] == low[index - 1]).all() | np.isnan(low[index]).any():
                is_same = np.array_equal(rows[index], rows[index - 1], equal_nan=True)
                if is_same and first.role == "field" and not np.isnan(rows[index]).all():
                    self.report.add("Frames repeat the one before, and are kept", self._place(first, frames[index]))
        for channel, field in enumerate(self.fields):
            ends = np.stack([low[first_new:, channel], high[first_new:, channel]])
            if not np.isfinite(ends).all() or self._gaps.setdefault(field.name, np.isnan(values[0, channel])).any():
                for index in (first_new + np.flatnonzero(frames[first_new:] >= 0)).tolist():
                    self._check(field, frames[index], values[index, channel])
            self._watch_sizes(field, rows[:, channel], np.fmax(high[:, channel], -low[:, channel]), start)
            if rows.shape[2] > 1 or np.isin(-9999, ends):
                self._report_fill_values(field, frames[first_new:], ends)

    def _report_fill_values(self, field: Field, frames: np.ndarray, ends: np.ndarray) -> None:
        """Warn of usual fill values among `ends` (2, frame), which are each frame's lowest and highest value."""
        for fill in np.intersect1d(ends, _USUAL_FILL_VALUES):
            kind = f"{field.name} holds {fill:g}. If that marks missing values, give --fill-value={fill:g}"
            frame = frames[np.argmax((ends == fill).any(0))]
            self.report.add(kind, self._place(field, frame), once=True, is_warning=True)

    def _watch_sizes(self, field: Field, rows: np.ndarray, sizes: np.ndarray, start: int) -> None:
        """Watch for a blow-up in `sizes`, the largest magnitudes of the frames from `start` on."""

        def place(index: int) -> str:
            return self._place(field, self.frames[index])

        if np.isnan(sizes).any():
            sizes = np.fmax.reduce(np.abs(rows), axis=1)
        if field.role == "field":
            trajectory = f"{self.number} {self.sample} {self._first}"
            self.report.watch_sizes(field.name, trajectory, len(self), start, sizes, place)

    def _check(self, field: Field, frame: int, values: np.ndarray) -> None:
        """Refuse infinities in a frame, and NaNs that are neither declared nor the same in every frame."""
        place = self._place(field, frame)
        if np.isinf(values).any():
            problem = f"{place}: {field.name} is infinite in float32{_first(np.isinf(values))}."
            raise OpmixError(f"{problem} {_IF_DIVERGED}, or give --fill-value if it marks missing values.")
        is_declared = field.parts[0].array.stored.marks_missing or self.options.fill_value is not None
        gaps = np.isnan(values)
        usual = self._gaps.setdefault(field.name, gaps)
        if not (is_declared or self.options.allow_missing) and (gaps.all() or not np.array_equal(gaps, usual)):
            new = gaps & ~usual
            lacking, when = (new, place) if new.any() else (usual, self._place(field, self._first))
            problem = f"{when}: {field.name} is NaN{_first(lacking)}, which is no mask that is the same in every frame."
            raise OpmixError(f"{problem} {_IF_DIVERGED}, or mask them with --allow-missing.")
        if gaps.all():
            self.report.add(f"{field.name} is wholly missing, and is masked, in", place)
        elif (gaps := gaps & np.logical_not(self.is_solid)).any():
            kind = f"{field.name} has missing values, which are masked in losses and metrics. The first"
            self.report.add(kind, f"{gaps.mean():.1%} of {place}{_first(gaps)}", once=True)

    def _place(self, field: Field, frame: int) -> str:
        """Where a frame of a field lies in the files, in words for a message."""
        array, index = field.locate(frame)
        group = [array.name.rpartition("/")[0]] if "/" in array.name else []
        trajectory = [f"trajectory {self.sample}"] if array.samples > 1 else []
        where = f"frame {index}" if self.recording.lines is None else f"line {self.recording.lines[frame]}"
        return ", ".join([array.path.name, *group, *trajectory, where])


class UncheckedFrames(LazyFrames):
    """The same values, of which none is refused or reported."""

    def __getitem__(self, span: slice) -> np.ndarray:
        return self._values(self.frames[span])


def _first(found: np.ndarray) -> str:
    """The index of the first true value, in words for a message."""
    return f", at {np.argwhere(found)[0].tolist()}" if found.ndim else ""
