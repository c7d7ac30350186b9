"""Each trajectory's errors, in physical units and float64. Every mean over space is weighted by area."""

import torch
from torch import Tensor

from data_tools.domain import Domain
from framework.evaluation.spectra import pdebench_power

BANDS = {"low": slice(0, 5), "mid": slice(5, 13), "high": slice(13, None)}
WINDOWS = {"0_10": slice(0, 11), "11_25": slice(11, 26), "26_50": slice(26, 51)}
DIVERGED = 10.0  # an error in one frame of this many standard deviations, of the truth or the training data if larger


def rollout_metrics(prediction: Tensor, truth: Tensor, domain: Domain, training_std: Tensor) -> dict[str, Tensor]:
    """From predicted frames (batch, time, field, *space), values with one row for each trajectory."""
    truth, training_std = truth.double(), training_std.double()
    error = prediction.double() - truth
    shares = torch.from_numpy(domain.area_shares()).to(truth).flatten()
    squared_error, squared_truth = (values.flatten(3).square() @ shares for values in (error, truth))
    squared_error = squared_error.nan_to_num(torch.inf, torch.inf)
    centred = truth.flatten(3) - (truth.flatten(3) @ shares).mean(1)[:, None, :, None]
    # The floor, for a truth that is constant, scales with the field: some are as small as 1e-6.
    variance = (centred.square() @ shares).mean(1).maximum((1e-6 * training_std) ** 2)
    by_field = (squared_error.mean(1) / variance).sqrt()

    def normalised(frames: slice) -> Tensor:
        return squared_error[:, frames].sum((1, 2)) / squared_truth[:, frames].sum((1, 2)).clamp_min(1e-300)

    metrics = {
        "vrmse": by_field.mean(1),
        "nmse": normalised(slice(None)),
        "nrmse": normalised(slice(None)).sqrt(),
        "mse": squared_error.mean((1, 2)),
        "vrmse_by_field": by_field,
        "vrmse_by_step": (squared_error / variance[:, None]).sqrt().mean(2),
        "diverged": (squared_error > DIVERGED**2 * variance.maximum(training_std**2)[:, None]).flatten(1).any(1),
    }
    by_wavenumber = pdebench_power(error, domain).sqrt().nan_to_num(torch.inf, torch.inf).mean((1, 2))
    metrics["frmse"] = by_wavenumber.mean(1)
    for name, band in BANDS.items():
        if band.start < by_wavenumber.shape[1]:
            metrics[f"frmse_{name}"] = by_wavenumber[:, band].mean(1)
    for name, window in WINDOWS.items():
        if window.start < truth.shape[1]:
            metrics[f"nrmse_{name}"] = normalised(window).sqrt()
    return metrics
