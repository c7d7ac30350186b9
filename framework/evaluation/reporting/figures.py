"""The report's charts. Each is a picture of its own, so that they wrap on a narrow screen."""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox

from framework.evaluation.reporting.curves import Curves
from framework.evaluation.reporting.heat_maps import data_url
from framework.evaluation.reporting.legends import legend_below
from framework.evaluation.results import Result

MOST_FIELDS = 8  # that get charts of their own; metrics.json has all
_MOST_SERIES = 16  # likewise, of the quantities and the fields at probes
_SPLIT_COLOURS = {"id": "#1f6fb2", "ood": "#d95f02", "val": "#2a9d5c", "train": "#7a5aa6"}
_LINE_STYLES = (".-", ":", "--", "-.")  # of a split's curves, in order
_ENSEMBLE_CURVES = {
    "CRPS": "crps_by_lead",
    "single MAE": "mae_by_lead",
    "spread": "ensemble_spread_by_lead",
    "mean's RMSE": "ensemble_rmse_by_lead",
}
Results = Mapping[str, Result]  # by split


class Chart(NamedTuple):
    """A picture, and what it shows."""

    title: str
    url: str


def training_charts(curves: Curves) -> Iterator[Chart]:
    """Each family's training loss and validation error against the step."""
    for key, title, label, style in (
        ("family_loss", "Training loss", "loss", "-"),
        ("family_val_vrmse", "Rollout error on val", "VRMSE", ".-"),
    ):
        panel = _panel()
        for number, family in enumerate(curves["family_loss"]):
            if family in curves[key]:
                steps, means = curves[key][family].points()
                panel.plot(steps, np.log10(np.maximum(means, 1e-12)), style, color=f"C{number}", label=family)
        if panel.get_lines():
            yield _chart(panel, title, "step", f"log₁₀ {label}")


def family_charts(results: Results) -> Iterator[Chart]:
    """The error against the lead and against each parameter, the spectra, and any ensemble's and user's scores."""
    first = next(iter(results.values()))
    details, scores = first.details, first.scores
    if scores["steps"] > 1:
        yield _by_lead(results, "Error against lead", "VRMSE", _with_baselines("vrmse_by_step"))
        for field in details["fields"][:MOST_FIELDS]:
            yield from _field_charts(results, field)
        for name in scores.get("metrics", ()):
            yield _by_lead(results, name, "", {"": ["metrics_by_lead", name]})
    if "members" in scores:
        yield _rank_histogram(results)
    for place, name in enumerate(details["parameters"][:MOST_FIELDS]):
        yield _against_parameter(results, place, name)
    if len(scores["spectrum_truth"]) > 1:
        yield _spectra(results)


def series_charts(results: Results) -> Iterator[Chart]:
    """Each quantity, and each field at each probe, of the rollout that a split shows, beside its truth."""
    for split, result in results.items():
        times, truth, prediction = (
            result.pictures.get(f"series_{key}", np.zeros(0)) for key in ("times", "truth", "prediction")
        )
        for place, (name, field, units) in enumerate(result.details.get("series", ())[:_MOST_SERIES]):
            if len(times) > 1 and np.isfinite(truth[:, place]).any():
                panel = _panel()
                panel.plot(times, truth[:, place], color="#1d2330", linewidth=1.2, label="truth")
                panel.plot(times, prediction[:, place], ".--", color=_SPLIT_COLOURS[split], ms=4, label="forecast")
                unit = result.details["time_unit"]
                title = f"{field} at {name}" if field else name
                yield _chart(
                    panel,
                    f"{title}, in {split}",
                    f"time ({unit})" if unit else "time",
                    f"{field or name} ({units})" if units else field or name,
                )


def _field_charts(results: Results, field: str) -> Iterator[Chart]:
    """One field's scores against the lead: its RMSE, its bias, and any anomaly correlation and ensemble."""
    first = next(iter(results.values()))
    unit = f" ({first.details['units'][field]})" if first.details["units"][field] else ""
    paths = _with_baselines("rmse_by_lead", field) | {"estimate": ["estimated_rmse_by_lead", field]}
    yield _by_lead(results, f"RMSE of {field}", f"RMSE{unit}", paths)
    yield _by_lead(results, f"Bias of {field}", f"mean error{unit}", {"": ["bias_by_lead", field]})
    if first.details["cycles"] and "acc_by_lead" in first.scores:
        yield _by_lead(results, f"Anomaly correlation of {field}", "ACC", {"": ["acc_by_lead", field]})
    if "members" in first.scores:
        paths = {name: [key, field] for name, key in _ENSEMBLE_CURVES.items()}
        yield _by_lead(results, f"Ensemble of {field}", unit.strip(" ()"), paths)


def _with_baselines(key: str, *inner: str) -> dict[str, list[str]]:
    """The `paths` of one score for `_by_lead`: the model's, which has no name, and each baseline's."""
    return {"": [key, *inner]} | {name: [f"{name}_{key}", *inner] for name in ("persistence", "climatology")}


def _by_lead(results: Results, title: str, label: str, paths: Mapping[str, Sequence[str]]) -> Chart:
    """Draw scores against the lead. `paths` holds, by the name of each curve, its keys within a split's scores."""
    panel = _panel()
    for split, result in results.items():
        for (name, (key, *inner)), style in zip(paths.items(), _LINE_STYLES, strict=False):
            if key in result.scores:
                values = _numbers(result.scores[key][inner[0]] if inner else result.scores[key])
                leads = result.details["first_lead"] + np.arange(len(values))
                panel.plot(leads, values, style, color=_SPLIT_COLOURS[split], ms=4, label=f"{split}, {name or 'model'}")
    step = f"{result.details['dt']:.3g} {result.details['time_unit']}".strip()
    panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    panel.update_datalim([(result.details["first_lead"], 0)])
    return _chart(panel, title, f"lead, in frames of {step}", label)


def _rank_histogram(results: Results) -> Chart:
    panel = _panel()
    for split, result in results.items():
        shares = _numbers(result.scores["rank_histogram"])
        panel.plot(shares, drawstyle="steps-mid", color=_SPLIT_COLOURS[split], label=split)
    panel.axhline(1 / len(shares), color="grey", linestyle=":", label="reliable")
    panel.set_ylim(0)
    panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return _chart(panel, "Rank histogram", "members below the truth", "share")


def _against_parameter(results: Results, place: int, name: str) -> Chart:
    panel = _panel()
    for split, result in results.items():
        errors = np.log10(np.maximum(result.pictures["errors"], 1e-12))
        panel.plot(result.pictures["params"][:, place], errors, ".", color=_SPLIT_COLOURS[split], label=split)
        for value in result.pictures["params"][np.isinf(errors), place]:
            panel.update_datalim([(value, 0)], updatey=False)
            panel.text(value, 1, "∞", transform=panel.get_xaxis_transform(), ha="center", color=_SPLIT_COLOURS[split])
    if trained := result.details["trained_ranges"].get(name):
        panel.axvspan(*trained, facecolor="#e3e6ec", edgecolor="#c5cad4", zorder=0)
    low, high = panel.dataLim.intervalx
    if 0 < 30 * low < high:
        panel.set_xscale("log")
    label = f"{name}; the training range is shaded" if trained else name
    return _chart(panel, f"Error against {name}", label, "log₁₀ VRMSE")


def _spectra(results: Results) -> Chart:
    panel = _panel()
    for split, result in results.items():
        for name, style in (("truth", "-"), ("prediction", "--"), ("error", ":")):
            power = np.log10(np.maximum(_numbers(result.scores[f"spectrum_{name}"]), 1e-12))
            panel.plot(power, style, color=_SPLIT_COLOURS[split], label=f"{split}, {name}")
    return _chart(panel, "Spectrum of the last frame", result.details["wavenumber"], "log₁₀ power")


def _panel() -> Axes:
    figure = Figure(figsize=(3.6, 2.7), dpi=130)
    panel = figure.add_axes((0.19, 0.17, 0.78, 0.78))
    panel.spines[["top", "right"]].set_visible(False)
    panel.tick_params(labelsize=8)
    panel.locator_params(nbins=5)
    return panel


def _chart(panel: Axes, title: str, x_label: str, y_label: str) -> Chart:
    """Label a panel, give it a legend, and render it."""
    panel.set_xlabel(x_label, fontsize=8, parse_math=False)
    panel.set_ylabel(y_label, fontsize=8, parse_math=False)
    lines = panel.get_lines()
    legend_below(panel, lines, [str(line.get_label()) for line in lines], 7.5)
    figure = panel.figure
    assert isinstance(figure, Figure)
    # The picture grows downwards by its legend, so that all panels have one size.
    drawn = figure.get_tightbbox()
    box = Bbox.from_extents(
        min(drawn.x0, 0), drawn.y0 - 0.02, max(drawn.x1, figure.get_figwidth()), figure.get_figheight()
    )
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", bbox_inches=box)
    return Chart(title, data_url(buffer))


def _numbers(values: Sequence[Any]) -> np.ndarray:
    """Stored scores as an array. None, for a value that was not finite, becomes NaN and leaves a gap."""
    return np.array(values, dtype=np.float64)
