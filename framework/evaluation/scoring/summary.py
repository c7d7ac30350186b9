"""From one row for each trajectory to the entry of a split in metrics.json."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from framework.evaluation.scoring.all_scores import USERS

_WITH_SPREAD = ("vrmse", "nmse", "frmse")
_ROOTS = {"mse_by_lead": "rmse_by_lead", "variance_by_lead": "spread_by_lead"}  # taken after the mean over rollouts


def summarise(rows: Mapping[str, np.ndarray], environments: Sequence[int], fields: Sequence[str]) -> dict[str, Any]:
    """Average each score over all trajectories, diverged ones too. A mean that they make infinite is None.

    NaN, for a score whose truth is all missing, is left out.
    """
    summary: dict[str, Any] = {
        "trajectories": len(environments),
        "steps": rows["vrmse_by_step"].shape[1],
        "diverged": int(rows["diverged"].sum()),
        "diverged_trajectories": np.flatnonzero(rows["diverged"]).tolist(),
        "median_vrmse": _plain(np.nanmedian(rows["vrmse"])),
    }
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        averages = {name: np.nanmean(values, 0) for name, values in rows.items() if name not in ("diverged", "params")}
        for name, mean in (averages | _ensemble_totals(averages)).items():
            for square, root in _ROOTS.items():
                name, mean = (name.replace(square, root), np.sqrt(mean)) if name.endswith(square) else (name, mean)
            if name.startswith(USERS):
                summary.setdefault("metrics", {})[name.removeprefix(USERS)] = _plain(np.nanmean(mean))
                summary.setdefault("metrics_by_lead", {})[name.removeprefix(USERS)] = _plain(mean)
            elif name.endswith(("_by_field", "_by_lead")):
                summary[name] = dict(zip(fields, _plain(mean.T), strict=True))
            else:
                summary[name] = _plain(mean)
        members: dict[int, list[int]] = {number: [] for number in sorted(set(environments))}
        for row, number in enumerate(environments):
            members[number].append(row)
        means = {name: [np.nanmean(rows[name][member]) for member in members.values()] for name in _WITH_SPREAD}
        summary |= {f"{name}_spread": _plain(np.std(values)) for name, values in means.items()}
    by_environment = [dict(zip(means, row, strict=True)) for row in _plain(np.transpose(list(means.values())))]
    return summary | {"environments": dict(zip(map(str, members), by_environment, strict=True))}


def _ensemble_totals(means: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """An ensemble's scores over all leads. Ratios are averaged over the fields that have any error."""
    if "crps_by_lead" not in means:
        return {}
    crps, mae, variance, mse = (
        np.nanmean(means[f"{name}_by_lead"], 0) for name in ("crps", "mae", "ensemble_variance", "ensemble_mse")
    )
    members = len(means["rank_histogram"]) - 1
    ratios = np.sqrt((members + 1) / members * variance / mse)  # one for a reliable ensemble of any size
    totals = {"crps_by_field": crps, "mae_by_field": mae, "spread_over_skill_by_field": ratios, "members": members}
    return totals | {"spread_over_skill": np.nanmean(ratios), "crps_over_mae": np.nanmean(crps / mae)}


def _plain(values: Any) -> Any:
    return np.ma.masked_invalid(values).tolist()
