"""The time series of one design's run, and the frame from which it has run away."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from data_tools.geometry.domain import Domain
from data_tools.geometry.probes import Probes
from data_tools.notices import Notice
from data_tools.trajectory import Trajectory
from framework.inference.designs.design import Surrogate
from framework.inference.designs.statistics import Statistics, change_of, statistics_of

_RUNAWAY = 10  # times a field's range in training: how far beyond that range a run has diverged
_LEAST_SPREAD = 0.2  # of a quantity's mean


class Record:
    """The series that are reported, and each field's mean and spread over space.

    Attributes:
        length: The frames so far.
        diverged_at: The first frame, from 1, that is not finite or is far outside the training data; or 0.
        notices: Of probes that have no value.
    """

    def __init__(self, surrogate: Surrogate, domain: Domain, probes: Mapping[str, Sequence[float]]) -> None:
        model, family, states = surrogate.model, surrogate.description, surrogate.states
        self._fields = family.fields
        self._shares = domain.area_shares().ravel()
        self._probes = Probes(probes, domain)
        self._reported: list[str] = []
        self._quantities: set[str] = set()
        self._series: dict[str, np.ndarray] = {}
        self._is_known: np.ndarray | None = None  # (field, point)
        self._bounds = np.array([-np.inf, np.inf])
        if not (model.takes_any_family or family.steady):
            trained = model.families[family.family].statistics["fields"]
            ends = np.array([trained.min, trained.max])[..., None]
            reach = _RUNAWAY * np.ptp(ends, axis=0)
            self._bounds = ends + np.where(reach > 0, reach, np.inf) * [[[-1]], [[1]]]
        self._spreads = _spreads(states, "fields", family.fields) | _spreads(states, "quantities", family.quantities)
        self.length = 0
        self.diverged_at = 0
        self.notices: list[Notice] = []

    @property
    def reported(self) -> dict[str, np.ndarray]:
        """The series that a user is shown."""
        return {name: self._series[name] for name in self._reported}

    @np.errstate(all="ignore")
    def add(self, frames: np.ndarray, quantities: Mapping[str, np.ndarray]) -> None:
        """Take the next frames (time, field, *space), and their quantities."""
        rows = frames.reshape(len(frames), len(self._fields), -1).astype(float)
        if self._is_known is None:
            self._is_known = ~np.isnan(rows[0])
        is_sound = (((rows > self._bounds[0]) & (rows < self._bounds[1])) | ~self._is_known).all(
            (1, 2)
        ) & self._is_known.any()
        if not is_sound.all():
            self.diverged_at = self.length + int(is_sound.argmin()) + 1
        shares = self._is_known * self._shares / (self._is_known @ self._shares)[:, None]
        rows = np.where(self._is_known, rows, 0)
        means = (rows * shares).sum(2)
        deviations = np.sqrt(((rows - means[..., None]) ** 2 * shares).sum(2))
        new, self._quantities = dict(quantities), set(quantities)
        for probe, values in zip(self._probes.names, self._probes.at(frames).swapaxes(0, 1), strict=True):
            new |= {f"{probe}_{name}": own for name, own in zip(self._fields, values.T, strict=True)}
            self._spreads |= {f"{probe}_{name}": self._spreads.get(name, 0) for name in self._fields}
            if not self.length and np.isnan(values[0]).all() and not self.diverged_at:
                self.notices.append(Notice.warning("probe", f"The probe {probe} lies in the solid, or in a gap."))
        self._reported = list(new or self._fields)
        for name, mean, deviation in zip(self._fields, means.T, deviations.T, strict=True):
            new |= {name: mean, f"the spread of {name}": deviation}
            self._spreads[f"the spread of {name}"] = self._spreads.get(name, 0)
        self._series = {name: np.append(self._series.get(name, ()), values) for name, values in new.items()}
        self.length += len(frames)

    def greatest_change(self, length: int) -> tuple[str, float]:
        """The series that is furthest from settled after so many frames, and its `change_of`."""
        known = {name: values[:length] for name, values in self._series.items() if np.isfinite(values[:length]).all()}
        spreads = dict(self._spreads)
        for name in self._quantities & known.keys():  # a drag that hardly varies need not settle to its last digit
            spreads[name] = max(spreads.get(name, 0), _LEAST_SPREAD * abs(known[name].mean()))
        changes = {name: change_of(values, spreads.get(name, 0)) for name, values in known.items()}
        return max(changes.items(), key=lambda pair: pair[1])

    def statistics(self, length: int, dt: float) -> dict[str, Statistics]:
        """Those of the reported series after so many frames."""
        series = self.reported.items()
        return {name: statistics_of(values[:length], dt, self._spreads.get(name, 0)) for name, values in series}


def _spreads(states: Sequence[Trajectory], group: str, names: Sequence[str]) -> dict[str, float]:
    """The standard deviation of each field or quantity, over all the states that have any."""
    arrays = [array.swapaxes(0, 1) for state in states if (array := getattr(state, group)) is not None]
    if not arrays:
        return {}
    with warnings.catch_warnings(action="ignore"):  # of a channel that has only NaN
        spreads = np.nanstd(np.hstack([array.reshape(len(names), -1) for array in arrays]), axis=1, dtype=float)
    return dict(zip(names, np.nan_to_num(spreads).tolist(), strict=True))
