"""From one row for each trajectory to the entry of a split in metrics.json."""

import statistics
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from framework.evaluation.scoring.all_scores import ATTRIBUTION, TRUST_PREFIX, USER_PREFIX
from framework.evaluation.scoring.published import is_summed, pdebench_frmse
from framework.evaluation.scoring.series_scores import SERIES_PREFIX
from framework.inference.attribution import Attribution, mean_shares
from framework.inference.trust import Trust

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
    if trust := trust_among(rows):
        good_for = trust.good_for[trust.is_estimated]
        summary["good_for"] = statistics.median_low(good_for.tolist()) if len(good_for) else None
        summary |= {"bounded": int((trust.bounded_from > 0).sum()), "unfamiliar": int(trust.is_unfamiliar.sum())}
    if attributions := attributions_among(rows):
        carrying = [one.equation for one in attributions if one.is_carried_by_equation]
        summary |= {"shares": mean_shares(attributions), "carried_by_equation": len(carrying)}
        summary["equation"] = carrying[0] if carrying else None
    if "self_check" in rows:  # which is None both if it is infinite and if it could not be made
        summary["self_checked"] = int((~np.isnan(rows["self_check"])).sum())
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        averaged = [name for name in rows if name not in ("diverged", "params") and not is_summed(name)]
        averaged = [name for name in averaged if not name.startswith((TRUST_PREFIX, SERIES_PREFIX))]
        averages = {name: np.nanmean(rows[name], 0) for name in averaged}
        for name, mean in (averages | _ensemble_totals(averages) | pdebench_frmse(rows)).items():
            for square, root in _ROOTS.items():
                if name.endswith(square):
                    name = name.replace(square, root)
                    mean = np.sqrt(mean)
            if name.startswith(USER_PREFIX):
                summary.setdefault("metrics", {})[name.removeprefix(USER_PREFIX)] = _plain(np.nanmean(mean))
                summary.setdefault("metrics_by_lead", {})[name.removeprefix(USER_PREFIX)] = _plain(mean)
            elif name.endswith(("_by_field", "_by_lead")):
                summary[name] = dict(zip(fields, _plain(mean.T), strict=True))
            else:
                summary[name] = _plain(mean)
        return summary | _by_environment(rows, environments)


def trust_among(rows: Mapping[str, np.ndarray]) -> Trust | None:
    """What was known of the rollouts without their truth, if their errors were estimated."""
    return Trust(*(rows[TRUST_PREFIX + name] for name in Trust._fields)) if TRUST_PREFIX + "good_for" in rows else None


def attributions_among(rows: Mapping[str, np.ndarray]) -> list[Attribution]:
    """The experts behind each rollout, if the model fused any."""
    return list(map(Attribution.from_text, rows.get(ATTRIBUTION, ())))


def _by_environment(rows: Mapping[str, np.ndarray], environments: Sequence[int]) -> dict[str, Any]:
    """The main scores' means in each environment, and the spread of those means."""
    rows_of: dict[int, list[int]] = {number: [] for number in sorted(set(environments))}
    for row, number in enumerate(environments):
        rows_of[number].append(row)
    means = {name: [np.nanmean(rows[name][own]) for own in rows_of.values()] for name in _WITH_SPREAD}
    spreads = {f"{name}_spread": _plain(np.nanstd(values)) for name, values in means.items()}
    entries = [dict(zip(means, row, strict=True)) for row in _plain(np.transpose(list(means.values())))]
    return spreads | {"environments": dict(zip(map(str, rows_of), entries, strict=True))}


def _ensemble_totals(means: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """An ensemble's scores over all leads. Ratios are averaged over the fields that have any error."""
    if "crps_by_lead" not in means:
        return {}
    crps, mae, variance, mse = (
        np.nanmean(means[f"{name}_by_lead"], 0) for name in ("crps", "mae", "ensemble_variance", "ensemble_mse")
    )
    members = len(means["rank_histogram"]) - 1
    ratios = np.sqrt((members + 1) / members * _ratio(variance, mse))  # one for a reliable ensemble of any size
    totals = {"crps_by_field": crps, "mae_by_field": mae, "spread_over_skill_by_field": ratios, "members": members}
    return totals | {"spread_over_skill": np.nanmean(ratios), "crps_over_mae": np.nanmean(_ratio(crps, mae))}


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """The ratio of two scores, which is infinite if either is."""
    return np.where(np.isinf(below), np.inf, above / below)


def _plain(values: Any) -> Any:
    """Numbers and lists for JSON, with None for a value that is not finite."""
    return np.ma.masked_invalid(values).tolist()
