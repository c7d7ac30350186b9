"""Windows of trajectories of one family, stacked."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from data_tools.dates import is_dated, phases_of
from data_tools.trajectory import Description, Trajectory

_EVEN = 0.01  # times are often stored rounded


@dataclass(frozen=True, eq=False)
class Batch:
    """Samples of one family, stacked. If it has no parameters, inputs or dates, those arrays have no channels."""

    fields: np.ndarray  # (sample, time, field, *space)
    params: np.ndarray  # (sample, parameter)
    static: np.ndarray  # (sample, field, *space)
    forcing: np.ndarray  # (sample, time, field, *space)
    phases: np.ndarray  # (sample, time, 2): the shares of the year and of the day, if the frames have dates
    intervals: np.ndarray  # (sample, time − 1): from each frame to the next, over `dt`

    @classmethod
    def of(cls, windows: Sequence[Trajectory], description: Description) -> "Batch":
        """Stack windows of equal length, with their parameters in the order of `description`."""
        fields = np.stack([window.fields for window in windows])
        params = np.array([[window.params[name] for name in description.parameters] for window in windows], np.float32)
        static = [window.static for window in windows if window.static is not None]
        forcing = [window.forcing for window in windows if window.forcing is not None]
        empty = fields[:, :, :0]
        phases = np.empty((*fields.shape[:2], 0), np.float32)
        if is_dated(description.time_units) and windows[0].times is not None:
            times = [window.times for window in windows]
            phases = phases_of(times, description.time_units, description.calendar).astype(np.float32)
        return cls(
            fields=fields,
            params=params,
            static=np.stack(static) if static else empty[:, 0],
            forcing=np.stack(forcing) if forcing else empty,
            phases=phases,
            intervals=intervals_of(windows, description.dt),
        )

    def has_truth(self, given: int) -> np.ndarray:
        """(sample, time − given): whether each later frame has a value at some point where a given frame has one."""
        measured = ~np.isnan(self.fields).reshape(*self.fields.shape[:2], -1)
        is_forecast = measured[:, :given].any(1, keepdims=True) | (not given)
        return (measured[:, given:] & is_forecast).any(2)


def intervals_of(windows: Sequence[Trajectory], dt: float) -> np.ndarray:
    """The times from each frame to the next over `dt`, (sample, time − 1). Those that are nearly 1 are 1."""
    if windows[0].times is None:
        return np.ones((len(windows), max(len(windows[0].fields) - 1, 0)), np.float32)
    intervals = np.diff(np.array([window.times for window in windows])) / dt
    return np.where((np.abs(intervals - 1) < _EVEN) | ~(intervals > 0), 1, intervals).astype(np.float32)
