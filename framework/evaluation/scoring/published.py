"""The scores of The Well and of PDEBench, as those benchmarks define them. Every point counts the same."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from data_tools.geometry.domain import Domain, Grid
from framework.evaluation.scoring.metrics import Series, infinite_if_lost
from framework.evaluation.scoring.spectra import quadrant_power

_BANDS = {"low": slice(0, 4), "mid": slice(4, 12), "high": slice(12, None)}
_POWER = "pdebench_power"  # (1, time, field, bin)
_WELL_EPSILON = 1e-7  # that The Well adds to a variance


class PublishedScores:
    """Scores predicted frames, which are added a stretch at a time. Where the truth is NaN nothing is scored.

    A time series has none of these scores, and only a grid has PDEBench's fRMSE.
    """

    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._series: dict[str, Series] = defaultdict(Series)

    def add(self, prediction: Tensor, truth: Tensor) -> None:
        """Take the next frames, (batch, time, field, *space)."""
        if not self._domain.shape:
            return
        missing = truth.isnan()
        error = (prediction.double() - truth).masked_fill_(missing, 0)
        missing = missing.flatten(3)
        known = (~missing).sum(3)
        truth = truth.flatten(3).double().masked_fill(missing, 0)
        squared_error = error.flatten(3).square().sum(3)
        deviations = (truth - (truth.sum(3) / known)[..., None]).masked_fill_(missing, 0)
        variance = deviations.square_().sum(3) / (known - 1).clamp_min(1)
        for name, squares in (
            ("the_well_vrmse", squared_error / known / (variance + _WELL_EPSILON)),
            ("pdebench_nrmse", squared_error / truth.square().sum(3)),
        ):
            self._series[name].extend(infinite_if_lost(squares).sqrt().masked_fill(known == 0, torch.nan))
        if isinstance(self._domain, Grid):
            known_share = known.double() / missing.shape[3]
            power = infinite_if_lost(_pdebench_power(error)) / known_share[..., None]
            self._series[_POWER].extend(power.nansum(0, keepdim=True))

    def rows(self) -> dict[str, Tensor]:
        """Each score, with a row for each rollout; and one row for all, from which `pdebench_frmse` follows."""
        if not self._series:
            return {}
        rows = {name: series.values for name, series in self._series.items()}
        rows["the_well_vrmse_by_step"] = rows["the_well_vrmse"].nanmean(2)
        return rows | {name: rows[name].nanmean((1, 2)) for name in ("the_well_vrmse", "pdebench_nrmse")}


def is_summed(name: str) -> bool:
    """Whether a score has a row for each batch, which is a sum over its rollouts: a row for each would fill memory."""
    return name in (_POWER, f"persistence_{_POWER}")


def pdebench_frmse(rows: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The fRMSE in its three bands, of the model and of each baseline, with all the rollouts as one batch."""
    scores = {}
    for prefix in (name.removesuffix(_POWER) for name in rows if is_summed(name)):
        rollouts = (~np.isnan(rows[f"{prefix}mse_by_lead"])).sum(0)  # (time, field): those that have a truth
        sizes = np.sqrt(rows[prefix + _POWER].sum(0)[rollouts > 0] / rollouts[rollouts > 0, None])
        bands = {name: sizes[:, band] for name, band in _BANDS.items()}
        scores[f"{prefix}pdebench_frmse"] = np.array([some.mean() if some.size else np.nan for some in bands.values()])
        scores |= {f"{prefix}pdebench_frmse_{name}": some.mean() for name, some in bands.items() if some.size}
    return scores


def _pdebench_power(error: Tensor) -> Tensor:
    """The power in PDEBench's bins. On a line, and only there, they include the highest wavenumber."""
    return torch.fft.rfft(error, norm="forward").abs().square() if error.ndim == 4 else quadrant_power(error)
