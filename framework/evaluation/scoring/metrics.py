"""Each trajectory's errors, in physical units and float64. Every mean over space is weighted by area.

In all scores, NaN means no truth, and is left out of means. A forecast that is not finite scores infinity.
"""

from collections import defaultdict

import torch
from torch import Tensor

from data_tools.geometry.domain import Domain
from framework.evaluation.scoring.spectra import error_power

BANDS = {"low": slice(0, 5), "mid": slice(5, 13), "high": slice(13, None)}
WINDOWS = {"0_10": slice(0, 11), "11_25": slice(11, 26), "26_50": slice(26, 51)}
DIVERGED = 10.0  # an error in one frame of this many standard deviations, of the truth or the training data if larger
_FLAT = 1e-6  # of the training data's standard deviation, since some fields are as small as that themselves
_KEPT = 1e-4  # a VRMSE that only the rounding of standardised values causes


def infinite_if_lost(values: Tensor) -> Tensor:
    """Make infinite each value that is not finite, so that no mean leaves it out or cancels it."""
    return values.nan_to_num(torch.inf, torch.inf, torch.inf)


class Series:
    """Values (batch, time, …) that come a stretch at a time.

    They share one buffer: many small tensors would pin the gaps between freed frames, and memory would grow.
    """

    def __init__(self) -> None:
        self._buffer: Tensor | None = None
        self._length = 0

    def extend(self, values: Tensor) -> None:
        """Add the values of the next frames."""
        start, self._length = self._length, self._length + values.shape[1]
        if self._buffer is None or self._length > self._buffer.shape[1]:
            larger = values.new_empty(len(values), 2 * self._length, *values.shape[2:])
            if self._buffer is not None:
                larger[:, :start] = self._buffer[:, :start]
            self._buffer = larger
        self._buffer[:, start : self._length] = values

    @property
    def values(self) -> Tensor:
        """All that was added."""
        assert self._buffer is not None
        return self._buffer[:, : self._length].clone()


class FrameIntegrals:
    """Integrals over space of a rollout's frames, gathered a stretch at a time. Each is (batch, time, field)."""

    def __init__(self, domain: Domain) -> None:
        self._shares = torch.from_numpy(domain.area_shares()).flatten()
        self._series: dict[str, Series] = defaultdict(Series)

    def add(self, name: str, values: Tensor) -> Tensor:
        """Integrate the next frames (batch, time, field, *space) of a quantity, and return those integrals.

        The quantity must be zero where the truth is missing. An integral that is not finite becomes infinite.
        """
        self._shares = self._shares.to(values.device)
        integrals = infinite_if_lost(values.reshape(*values.shape[:3], -1).double() @ self._shares)
        self._series[name].extend(integrals)
        return integrals

    def __getitem__(self, name: str) -> Tensor:
        return self._series[name].values


class RolloutErrors:
    """Scores predicted frames, which are added a stretch at a time. Each metric has one row for each trajectory.

    Where the truth is NaN nothing is scored. A score with nothing to it is NaN; one that diverged is infinite.
    A field that `is_constant` in training, and stays so, is left out of the VRMSE of the others.
    """

    def __init__(
        self, domain: Domain, training_std: Tensor, is_constant: Tensor | None = None, with_frmse: bool = True
    ) -> None:
        self._domain = domain
        self._training_std = training_std.double()
        self._is_constant = is_constant
        self._with_frmse = with_frmse
        self._integrals = FrameIntegrals(domain)
        self._spectrum: Tensor | float = 0.0  # of the error's size, summed over the frames and fields that have a truth

    def add(self, prediction: Tensor, truth: Tensor) -> None:
        """Take the next frames, (batch, time, field, *space)."""
        add = self._integrals.add
        missing = truth.isnan()
        error = (prediction.double() - truth).masked_fill_(missing, 0)
        truth = truth.double().masked_fill(missing, 0)
        known = add("known", ~missing)
        mean = (add("truth", truth) / known).view(*known.shape, *[1] * len(self._domain.shape))
        add("deviation", (truth - mean).masked_fill_(missing, 0).square_())
        add("error", error)
        add("squared error", error.square())
        if self._with_frmse:
            power = infinite_if_lost(error_power(error, self._domain))
            self._spectrum = self._spectrum + (power / known[..., None]).sqrt().nansum((1, 2))

    def metrics(self) -> dict[str, Tensor]:
        """The scores of all the frames so far."""
        known = self._integrals["known"]
        deviation = self._integrals["deviation"]
        squared_error = self._integrals["squared error"]
        means = (self._integrals["truth"] / known).nan_to_num()
        squared_truth = deviation + known * means.square()
        variance = self._variance(known, means, deviation)
        by_field = (squared_error.sum(1) / known.sum(1) / variance).sqrt()
        is_left_out = (by_field < _KEPT) & (False if self._is_constant is None else self._is_constant)
        is_left_out &= ~is_left_out.all(1, keepdim=True)
        by_frame = squared_error / known

        def normalised(frames: slice) -> Tensor:
            ratio = squared_error[:, frames].sum((1, 2)) / squared_truth[:, frames].sum((1, 2)).clamp_min(1e-300)
            return ratio.masked_fill(known[:, frames].sum((1, 2)) == 0, torch.nan)

        by_step = (by_frame / variance[:, None]).sqrt().masked_fill(is_left_out[:, None], torch.nan)
        metrics = {
            "vrmse": by_field.masked_fill(is_left_out, torch.nan).nanmean(1),
            "nmse": normalised(slice(None)),
            "nrmse": normalised(slice(None)).sqrt(),
            "mse": squared_error.sum((1, 2)) / known.sum((1, 2)),
            "vrmse_by_field": by_field,
            "vrmse_by_step": by_step.nanmean(2),
            "diverged": (by_frame > DIVERGED**2 * variance.maximum(self._training_std**2)[:, None]).flatten(1).any(1),
        }
        if isinstance(self._spectrum, Tensor):
            by_wavenumber = self._spectrum / (known > 0).sum((1, 2))[:, None]
            metrics["frmse"] = by_wavenumber.mean(1)
            for name, band in BANDS.items():
                if band.start < by_wavenumber.shape[1]:
                    metrics[f"frmse_{name}"] = by_wavenumber[:, band].mean(1)
        for name, window in WINDOWS.items():
            if window.start < known.shape[1]:
                metrics[f"nrmse_{name}"] = normalised(window).sqrt()
        return metrics

    def by_lead(self) -> dict[str, Tensor]:
        """Each frame's mean squared error and mean error, (batch, time, field)."""
        known = self._integrals["known"]
        squared_error = self._integrals["squared error"]
        return {"mse_by_lead": squared_error / known, "bias_by_lead": self._integrals["error"] / known}

    def _variance(self, known: Tensor, means: Tensor, deviation: Tensor) -> Tensor:
        """The truth's variance over all its frames, (batch, field); or the training data's, where the truth is flat."""
        training = self._training_std**2
        mean = (known * means).sum(1, keepdim=True) / known.sum(1, keepdim=True)
        variance = (deviation + known * (means - mean).square()).sum(1) / known.sum(1)
        if self._domain.shape:  # a day with no rain is the same everywhere
            return variance.where(variance > _FLAT**2 * training, training)
        if known.shape[1] == 1:  # one number has no spread of its own
            variance = variance + training
        return variance.maximum(0.1**2 * training)  # a sensor that rests for a while would outweigh all the rest


def rollout_metrics(
    prediction: Tensor, truth: Tensor, domain: Domain, training_std: Tensor, is_constant: Tensor | None = None
) -> dict[str, Tensor]:
    """The `RolloutErrors` of frames (batch, time, field, *space) that are all at hand."""
    errors = RolloutErrors(domain, training_std, is_constant)
    errors.add(prediction, truth)
    return errors.metrics()
