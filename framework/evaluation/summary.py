"""From one row for each trajectory to the entry of a split in metrics.json."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_WITH_SPREAD = ("vrmse", "nmse", "frmse")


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
        for name, values in rows.items():
            if name != "diverged":
                mean = _plain(np.nanmean(values, 0))
                summary[name] = dict(zip(fields, mean, strict=True)) if name.endswith("_by_field") else mean
        members: dict[int, list[int]] = {number: [] for number in sorted(set(environments))}
        for row, number in enumerate(environments):
            members[number].append(row)
        means = {name: [np.nanmean(rows[name][member]) for member in members.values()] for name in _WITH_SPREAD}
        summary |= {f"{name}_spread": _plain(np.std(values)) for name, values in means.items()}
    by_environment = [dict(zip(means, row, strict=True)) for row in _plain(np.transpose(list(means.values())))]
    return summary | {"environments": dict(zip(map(str, members), by_environment, strict=True))}


def _plain(values: Any) -> Any:
    return np.ma.masked_invalid(values).tolist()
