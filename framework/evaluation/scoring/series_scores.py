"""The quantities and the probes of rollouts, as time series beside their truth, and the scores of those."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from data_tools.geometry.probes import Probes, points_on
from data_tools.notices import Notice
from data_tools.series import dominant_frequency, mean_of
from data_tools.units import conversion
from framework.evaluation.evaluation_set import EvaluationSet, RolloutStart
from framework.evaluation.scoring.scores import FrameChunk
from framework.inference.inputs import Inputs
from framework.inference.quantities import QuantityReader
from framework.models.readout.readout import Readout

SERIES_PREFIX = "series/"  # before "prediction", "truth", "persistence" and "times", among the rows
_MOST_ANALYSED = 64  # rollouts whose means and frequencies are found


class SeriesName(NamedTuple):
    """A quantity, or one field at a probe."""

    name: str
    field: str  # empty for a quantity
    units: str


class ScoredSeries:
    """The time series by which a split is scored: the quantities that the model and the data share, and the probes."""

    def __init__(self, split: EvaluationSet, readout: Readout | None, probes: Mapping[str, Sequence[float]]) -> None:
        self.split = split
        data, seen = split.dataset.description, split.view.description
        units = readout.description.units if readout else {}
        shared = [name for name in (readout.description.quantities if readout else ()) if name in data.quantities]
        converting = {name: conversion(data.units.get(name, ""), units.get(name, "")) for name in shared}
        self.conversions = {name: convert for name, convert in converting.items() if convert}
        self.readout = readout if self.conversions else None
        self.points = points_on(probes, data.domain)
        of_fields = {
            name: seen.units.get(name) or data.units.get(own, "") for name, own in split.matching.fields.items()
        }
        self.names = [SeriesName(name, "", units.get(name, "")) for name in self.conversions]
        self.names += [SeriesName(name, *field) for name in self.points for field in of_fields.items()]

    def summary(self, rows: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """The entries "quantities" and "probes" of a split in metrics.json, if it has any."""
        summary: dict[str, Any] = {}
        for place, (name, field, units) in enumerate(self.names):
            own = [rows[SERIES_PREFIX + key][..., place] for key in ("prediction", "truth", "persistence")]
            scores = {"units": units} | _scores_of(own[0], own[1], own[2], rows[SERIES_PREFIX + "times"])
            if field:
                summary.setdefault("probes", {}).setdefault(name, {})[field] = scores
            else:
                summary.setdefault("quantities", {})[name] = scores
        return summary

    def notices(self, rows: Mapping[str, np.ndarray]) -> list[Notice]:
        """A warning for each probe that has no truth in some rollouts."""
        notices = []
        for probe in self.points:
            places = [place for place, one in enumerate(self.names) if one.field and one.name == probe]
            truth = rows[SERIES_PREFIX + "truth"][..., places]
            if blank := int(np.isnan(truth).all((1, 2)).sum()):
                text = (
                    f"The probe {probe} lies in a solid or a gap in {blank} of {len(truth)} rollout(s), which it skips."
                )
                notices.append(Notice.warning("probes", text))
        return notices


class SeriesScores:
    """Gathers the series of one batch of rollouts, which start from `inputs`."""

    def __init__(self, series: ScoredSeries, starts: Sequence[RolloutStart], inputs: Inputs) -> None:
        self._series = series
        self._starts = starts
        self._split = split = series.split
        self._reader = QuantityReader(series.readout, inputs) if series.readout else None
        domain = split.dataset.mesh(starts[0].trajectory) or split.dataset.description.domain
        self._probes = Probes(series.points, domain, may_lie_outside=split.dataset.description.has_own_meshes)
        self._parts: dict[str, list[np.ndarray]] = {"prediction": [], "truth": [], "persistence": [], "times": []}

    def add(self, chunk: FrameChunk) -> None:
        """Take the next frames."""
        times, truth = self._stored(chunk.leads)
        predicted = truth
        if self._reader:
            places = list(map(self._reader.names.index, self._series.conversions))
            predicted = self._reader.read(chunk.prediction, chunk.before, chunk.leads)[..., places].cpu().numpy()
        at_probes = self._probed(chunk.prediction.where(~chunk.truth.isnan(), torch.nan))
        self._parts["prediction"].append(np.concatenate([predicted, at_probes], 2))
        self._parts["truth"].append(np.concatenate([truth, self._probed(chunk.truth)], 2))
        self._parts["times"].append(times)
        if not self._parts["persistence"]:
            self._parts["persistence"].append(np.concatenate([self._last_given(), self._probed(chunk.last_given)], 2))

    def rows(self) -> dict[str, Tensor]:
        """The series (rollout, time, series), and their times (rollout, time)."""
        joined = {key: np.concatenate(parts, 1, dtype=float) for key, parts in self._parts.items()}
        return {SERIES_PREFIX + key: torch.from_numpy(values) for key, values in joined.items()}

    def _probed(self, frames: Tensor) -> np.ndarray:
        values = self._probes.at(self._split.matching.order.to_data(frames.cpu().numpy()))
        return values.reshape(*values.shape[:2], -1)

    def _stored(self, leads: range) -> tuple[np.ndarray, np.ndarray]:
        """The times (batch, time) and the true quantities (batch, time, quantity) of some predicted frames."""
        dataset, stride = self._split.dataset, self._split.stride
        frames = [
            dataset.read(index, first + lead * stride, first + lead * stride + 1, remember=True)
            for index, first in self._starts
            for lead in leads
        ]
        values = np.zeros((len(frames), len(self._series.conversions)))
        for column, (name, convert) in zip(values.T, self._series.conversions.items(), strict=True):
            place = dataset.description.quantities.index(name)
            column[:] = convert(np.array([np.asarray(frame.quantities)[0, place] for frame in frames]))
        shape = (len(self._starts), len(leads))
        return np.reshape([np.asarray(frame.times) for frame in frames], shape), values.reshape(*shape, values.shape[1])

    def _last_given(self) -> np.ndarray:
        """What persistence forecasts, (batch, 1, quantity): the last given values, or if steady the training means."""
        if not self._split.view.description.steady:
            return self._stored(range(-1, 0))[1]
        readout = self._series.readout
        means = dict(zip(readout.description.quantities, readout.means, strict=True)) if readout else {}
        return np.tile([means[name] for name in self._series.conversions], (len(self._starts), 1, 1))


def _scores_of(prediction: np.ndarray, truth: np.ndarray, last: np.ndarray, times: np.ndarray) -> dict[str, Any]:
    """The scores of one series, from (rollout, time). A forecast that is not finite has an infinite error."""
    is_scored = ~np.isnan(truth)
    prediction = np.where(is_scored, np.where(np.isfinite(prediction), prediction, np.inf), np.nan)
    scores: dict[str, Any] = {}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        for prefix, forecast in (("", prediction), ("persistence_", last)):
            squares = np.square(forecast - truth)
            scores[f"{prefix}rmse"] = np.sqrt(np.nanmean(squares))
            scores[f"{prefix}rmse_by_lead"] = np.sqrt(np.nanmean(squares, 0))
        scores["true_spread"] = np.nanstd(truth)
        analysed = slice(None, None, math.ceil(len(truth) / _MOST_ANALYSED) if truth.shape[1] > 1 else 1)
        is_lost = np.isinf(prediction[analysed]).any(1)
        for key, statistic in (("mean", mean_of), ("frequency", dominant_frequency)):
            found, true = (
                np.array(list(map(statistic, some[analysed], times[analysed]))) for some in (prediction, truth)
            )
            found[is_lost] = np.inf
            # A forecast that does not oscillate where the truth does is off by the whole frequency.
            errors = np.abs(np.where(np.isnan(found), 0, found) - true)
            scores |= {key: np.nanmean(found), f"true_{key}": np.nanmean(true), f"{key}_error": np.nanmean(errors)}
    return {key: np.ma.masked_invalid(values).tolist() for key, values in scores.items()}
