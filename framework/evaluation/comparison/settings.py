"""What a comparison can show."""

from collections.abc import Sequence

from data_tools.errors import OpmixError, suggestion

FIGURES = ("dots", "lines", "id_ood")
_SCORES = ("vrmse", "nmse", "nrmse", "mse", "frmse", "the_well_vrmse", "pdebench_nrmse", "pdebench_frmse")


def with_bands(metrics: Sequence[str]) -> list[str]:
    """The metrics, with PDEBench's fRMSE as its three bands, since a column holds one number."""
    bands = {"pdebench_frmse": [f"pdebench_frmse_{band}" for band in ("low", "mid", "high")]}
    return list(dict.fromkeys(name for metric in metrics for name in bands.get(metric, [metric])))


def require_scores(metrics: Sequence[str]) -> None:
    """Refuse a metric that is not a single error score."""
    for metric in metrics:
        if not metric.removeprefix("median_").startswith(_SCORES) or "_by_" in metric:
            raise OpmixError(f"{metric} is not a score that can be compared. {suggestion(metric, _SCORES)}")
