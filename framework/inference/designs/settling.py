"""Run one design from its starting state until its statistics settle."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np

from data_tools.errors import OpmixError
from data_tools.notices import Notice
from framework.inference.designs.design import Design, Surrogate
from framework.inference.designs.nearest import start_for
from framework.inference.designs.record import Record
from framework.inference.designs.statistics import Statistics
from framework.inference.designs.stretches import stretch_after

MOST_STEPS = 1000
TOLERANCE = 0.1
_FIRST_CHECK = 64  # frames
_GROWTH = 1.5  # of a run, from one check to the next
_VALUES_AT_ONCE = 2**24
# These are about single frames, which soon lose their phase while the statistics still hold.
_OF_FRAMES = ("trust", "no_estimate", "diverged", "experts", "equation")


@dataclass(frozen=True)
class Settling:
    """How a design is run. `Forecaster.settle` describes each setting. `spelling` is how a user names one."""

    steps: int = MOST_STEPS
    tolerance: float = TOLERANCE
    probes: Mapping[str, Sequence[float]] = field(default_factory=dict)
    effort: float | None = None
    spelling: str = "{}="

    def __post_init__(self) -> None:
        if not isinstance(self.steps, Integral) or self.steps < 1:
            raise OpmixError(f"{self.spelling.format('steps')}{self.steps} is out of range. Use a count of 1 or more.")
        if not isinstance(self.tolerance, Real) or not 0 < self.tolerance < math.inf:
            raise OpmixError(f"{self.spelling.format('tolerance')}{self.tolerance} must be a number above 0.")


@dataclass(frozen=True, eq=False)
class DesignResult:
    """What a surrogate says of one design.

    Its series are the model's quantities, and each field at each probe, as `PROBE_FIELD`. With neither, they are each
    field's mean over space.

    Attributes:
        statistics: By the series' name: its `mean`, `amplitude` and `frequency` over the second half of the run.
            If it did not settle, they are those of the length at which it came nearest.
        series: By name, its values (step,) in all the frames that were run.
        times: Of those frames, (step,), from the start.
        frames: The last frames (time, field, *space) that the statistics cover. A steady family has one.
        settled: Whether the statistics had stopped changing.
        notices: Where it started, what was assumed, and any reasons for doubt.
    """

    statistics: Mapping[str, Statistics]
    series: Mapping[str, np.ndarray]
    times: np.ndarray
    frames: np.ndarray
    settled: bool
    notices: list[Notice]


class _Check(NamedTuple):
    """How far from settled a run was after some frames."""

    length: int
    series: str  # that changed most
    change: float


def settle(surrogate: Surrogate, design: Design, settings: Settling) -> DesignResult:
    """Forecast a design a stretch of frames at a time, until it has settled, has diverged, or is out of steps."""
    family = surrogate.description
    state, notices = start_for(design, surrogate.states, family)
    record = Record(surrogate, state.mesh or family.domain, settings.probes)
    at_once = max(_VALUES_AT_ONCE // state.fields[0].size, 1)
    best, of_frames = _Check(0, "", math.inf), None
    for length in [1] if family.steady else _lengths(settings.steps):
        while record.length < length and not record.diverged_at:
            stretch = stretch_after(surrogate, state, min(length - record.length, at_once), settings.effort)
            record.add(stretch.frames, stretch.quantities)
            state = stretch.end
        if record.diverged_at:
            break
        check = _Check(length, "", 0) if family.steady else _Check(length, *record.greatest_change(length))
        # A surrogate's errors add up, so a run that never settles is often at its best early on.
        if check.change <= best.change:
            best, of_frames = check, stretch
        if check.change <= settings.tolerance:
            break

    of_frames = of_frames or stretch
    settled = bool(best.change <= settings.tolerance)
    notices += [*design.notices, *_of_model(surrogate), *record.notices]
    notices += [notice for notice in of_frames.notices if notice.kind not in _OF_FRAMES]
    notices += [] if settled else [_of_unsettled(record, best, settings)]
    dt = family.dt if surrogate.model.takes_any_step else design.params.get("dt", family.dt)
    times = dt * np.arange(1, record.length + 1)
    return DesignResult(record.statistics(best.length, dt), record.reported, times, of_frames.frames, settled, notices)


def _lengths(most: int) -> Iterator[int]:
    """The numbers of frames after which a run is checked."""
    length = _FIRST_CHECK
    while length < most:
        yield length
        length = math.ceil(_GROWTH * length)
    yield most


def _of_unsettled(record: Record, best: _Check, settings: Settling) -> Notice:
    if record.diverged_at:
        kind, text = "diverged", f"The run diverged by frame {record.diverged_at}."
    else:
        more = settings.spelling.format("steps").rstrip()
        kind, text = "unsettled", f"It has not settled in {record.length} frames ({more})."
    if best.change < math.inf:
        text += (
            f" The statistics are of frames {best.length // 2 + 1} to {best.length}, where it came nearest to settling:"
        )
        text += f" {best.series} changed by {best.change:.0%} of its spread."
    return Notice.warning(kind, text)


def _of_model(surrogate: Surrogate) -> list[Notice]:
    """What a model cannot do for any design."""
    family, texts = surrogate.description, []
    if family.forcing:
        texts.append(f"The forcing, {', '.join(family.forcing)}, is held at its last value in the starting state.")
    if surrogate.model.takes_any_family and family.parameters:
        cause = f"This model reads no parameters, so {', '.join(family.parameters)} only chooses the starting state"
        texts.append(f"{cause}. A model of recipe=fit reads them.")
    return [Notice.warning("missing_input", text) for text in texts]
