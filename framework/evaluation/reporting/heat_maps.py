"""Fields as small pictures, with one pixel for each value, for the page to enlarge."""

import base64
import io
from typing import Any

import numpy as np
from matplotlib import colormaps
from PIL import Image

_SHADES = 254
_NOT_FINITE = (255, 0, 255)  # magenta
_MISSING = (204, 204, 204)  # grey


def heat_map(
    values: np.ndarray, low: float, high: float, palette: str, missing: np.ndarray | None = None
) -> dict[str, Any]:
    """Draw (frame, row, column) as one strip, with each frame below the one before, and say how to label it."""
    with np.errstate(invalid="ignore", over="ignore"):
        shares = np.nan_to_num((values.astype(np.float64) - low) / ((high - low) or 1)).clip(0, 1)
    shades = np.where(np.isfinite(values), np.round(shares * (_SHADES - 1)), _SHADES).astype(np.uint8)
    if missing is not None:
        shades[missing] = _SHADES + 1
    image = Image.fromarray(np.concatenate(shades))
    colours = colormaps[palette](np.linspace(0, 1, _SHADES), bytes=True)[:, :3]
    image.putpalette([*colours.ravel().tolist(), *_NOT_FINITE, *_MISSING])
    buffer = io.BytesIO()
    image.save(buffer, format="png")
    frames, rows, columns = values.shape
    return {
        "url": data_url(buffer),
        "low": low,
        "high": high,
        "palette": palette,
        "frames": frames,
        "wide": columns >= 2 * rows,
    }


def centred_heat_map(values: np.ndarray, missing: np.ndarray | None = None) -> dict[str, Any]:
    """A heat map from blue to red, with zero in the middle."""
    limit = float(np.abs(values[np.isfinite(values)]).max(initial=0))
    return heat_map(values, -limit, limit, "RdBu_r", missing)


def gradient(palette: str) -> str:
    """The palette as CSS colour stops."""
    stops = colormaps[palette](np.linspace(0, 1, 9), bytes=True).tolist()
    return ", ".join(f"rgb({r} {g} {b})" for r, g, b, _ in stops)


def data_url(png: io.BytesIO) -> str:
    """Encode a PNG as a `data:` URL, so that the page needs no other file."""
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
