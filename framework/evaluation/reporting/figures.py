"""The report's pictures, as data URLs."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, image
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from framework.evaluation.reporting.curves import Curves

_SPLIT_COLOURS = {"id": "#1f6fb2", "ood": "#d95f02", "val": "#2a9d5c", "train": "#7a5aa6"}
_NOT_FINITE = "#ff00ff"
_MISSING = (204, 204, 204, 255)


def heat_map(
    values: np.ndarray, low: float, high: float, palette: str, missing: np.ndarray | None = None
) -> dict[str, Any]:
    """Draw (row, column) with one pixel for each value, for the page to enlarge, and say how to label it."""
    colours = colormaps[palette].with_extremes(bad=_NOT_FINITE)
    buffer = io.BytesIO()
    shares = (np.ma.masked_invalid(values.astype(np.float64)) - low) / ((high - low) or 1)
    pixels = np.array(colours(shares, bytes=True))
    if missing is not None:
        pixels[missing] = _MISSING
    image.imsave(buffer, pixels, format="png")
    is_wide = values.shape[1] >= 2 * len(values)
    return {"url": _url(buffer), "low": low, "high": high, "palette": palette, "wide": is_wide}


def centred_heat_map(values: np.ndarray, missing: np.ndarray | None = None) -> dict[str, Any]:
    """A heat map from blue to red, with zero in the middle."""
    limit = float(np.abs(values[np.isfinite(values)]).max(initial=0))
    return heat_map(values, -limit, limit, "RdBu_r", missing)


def gradient(palette: str) -> str:
    """The palette as CSS colour stops."""
    stops = colormaps[palette](np.linspace(0, 1, 9), bytes=True).tolist()
    return ", ".join(f"rgb({r} {g} {b})" for r, g, b, _ in stops)


def family_curves(splits: Mapping[str, Mapping[str, Any]], wavenumber: str) -> str:
    """Draw each split's error against time, and the spectra of its last frame."""
    figure, (growth, spectrum) = _two_panels()
    for split, scores in splits.items():
        colour = _SPLIT_COLOURS[split]
        for prefix, style, label in (("", ".-", split), ("persistence_", ":", f"{split}, persistence")):
            errors = _numbers(scores[f"{prefix}vrmse_by_step"])
            growth.plot(np.arange(1, len(errors) + 1), errors, style, color=colour, label=label)
        for name, style in (("truth", "-"), ("prediction", "--"), ("error", ":")):
            power = _numbers(scores[f"spectrum_{name}"])
            spectrum.plot(np.log10(np.maximum(power, 1e-12)), style, color=colour, label=f"{split}, {name}")
    growth.set(title="Error against time", xlabel="predicted frame", ylabel="VRMSE", ylim=(0, None))
    spectrum.set(title="Spectrum of the last frame", xlabel=wavenumber, ylabel="log₁₀ power")
    return _finish(figure)


def training_curves(curves: Curves) -> str:
    """Draw each family's training loss and validation error against the step."""
    figure, (training, validation) = _two_panels()
    for number, family in enumerate(curves["family_loss"]):
        for panel, key, style in ((training, "family_loss", "-"), (validation, "family_val_vrmse", ".-")):
            if family in curves[key]:
                steps, means = curves[key][family].points()
                panel.plot(steps, np.log10(np.maximum(means, 1e-12)), style, color=f"C{number}", label=family)
    training.set(title="Training loss", xlabel="step", ylabel="log₁₀ loss")
    validation.set(title="Rollout error on val", xlabel="step", ylabel="log₁₀ VRMSE")
    return _finish(figure)


def _two_panels() -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(10, 3.3), dpi=110)
    figure.subplots_adjust(left=0.07, right=0.99, bottom=0.15, top=0.9, wspace=0.2)
    return figure, list(figure.subplots(1, 2))


def _finish(figure: Figure) -> str:
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.locator_params(axis="x", integer=True)
        if lines := panel.get_lines():
            # Labels are given in full, since matplotlib drops those that start with "_" and typesets those with "$".
            legend = panel.legend(lines, [""] * len(lines), fontsize=8, ncols=2, framealpha=0.7, edgecolor="none")
            for text, line in zip(legend.get_texts(), lines, strict=True):
                text.set(text=line.get_label(), parse_math=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return _url(buffer)


def _numbers(values: Sequence[Any]) -> np.ndarray:
    """None, for a value that was not finite, becomes NaN and leaves a gap."""
    return np.array(values, dtype=np.float64)


def _url(png: io.BytesIO) -> str:
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
