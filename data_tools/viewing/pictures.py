"""Fields of any domain as rectangles of pixels, and a preview of a dataset made of them."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from data_tools.format.dataset import Dataset
from data_tools.geometry.domain import Domain, Grid
from data_tools.geometry.mesh import Mesh
from data_tools.outputs import Output

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MESH_PIXELS = 160
_MOST_ROWS = 8
_COLUMNS = 4
_SERIES_FRAMES = 1000


def is_flat(domain: Domain) -> bool:
    """Whether one frame makes a picture; if not, it makes a curve."""
    return len(domain.shape) > 1 or (isinstance(domain, Mesh) and domain.positions.shape[1] > 1)


def as_pixels(values: np.ndarray, domain: Domain) -> np.ndarray:
    """Arrange values (…, *space) as (…, row, column), or as (…, point) on a line. A volume is cut through its middle.

    A grid's first axis runs to the right and its second upwards, unless they are y and x, or latitude and longitude.
    """
    if isinstance(domain, Mesh):
        return values[..., _nearest_points(domain)]
    if not domain.shape:
        return values[..., None]
    for size in reversed(domain.shape[2:]):
        values = values[..., size // 2]
    if isinstance(domain, Grid) and len(domain.shape) > 1:
        first, second = (name.lower() for name in domain.axis_names[:2])
        upright = values if first.startswith("lat") or (first, second) == ("y", "x") else values.swapaxes(-1, -2)
        return upright[..., ::-1, :]
    return values


@functools.lru_cache(maxsize=4)
def _nearest_points(mesh: Mesh) -> np.ndarray:
    """The index of the mesh's point that is nearest to each pixel."""
    from scipy.spatial import KDTree

    low = mesh.positions.min(0)
    high = mesh.positions.max(0)
    lines = [np.linspace(*ends, _MESH_PIXELS) for ends in zip(low[:2], high[:2], strict=True)]
    pixels = np.stack(np.meshgrid(*lines, *((low + high) / 2)[2:]), axis=-1)
    nearest = KDTree(mesh.positions).query(pixels)[1]
    return nearest.reshape(nearest.shape[:2])[::-1] if len(lines) > 1 else nearest


def limits(values: np.ndarray) -> tuple[float, float]:
    """The lowest and highest finite values, for a colour scale. They are moved apart if they are equal."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    return (low, high) if low < high else (low - 0.5 - abs(low) / 2, high + 0.5 + abs(high) / 2)


def draw(panel: "Axes", pixels: np.ndarray, low: float, high: float) -> Any:
    """Draw one frame of one field as an image or a curve, and return the artist. Missing values are grey, or gaps."""
    if pixels.ndim == 1:
        panel.set_ylim(low - (high - low) / 20, high + (high - low) / 20)
        return panel.plot(pixels, marker="o" if len(pixels) == 1 else None)[0]
    panel.set(xticks=[], yticks=[], facecolor="0.8")
    return panel.imshow(pixels, vmin=low, vmax=high, aspect="auto", interpolation="nearest")


def write_preview(dataset: Dataset, output: Output) -> None:
    """Draw the first trajectory as a PNG: a row for each field, at a few times; or a time series as curves."""
    from matplotlib.figure import Figure

    domain = dataset.mesh(0) or dataset.description.domain
    shown = _preview_rows(dataset, domain)[:_MOST_ROWS]
    width = 3 * len(shown[0]) + 1 if domain.shape else 10
    figure = Figure(figsize=(width, (2.6 if domain.shape else 1.4) * len(shown)), layout="constrained")
    for row, panels in zip(shown, figure.subplots(len(shown), len(shown[0]), squeeze=False), strict=True):
        scale = limits(np.stack(list(row.values())))
        for panel, (title, pixels) in zip(panels, row.items(), strict=False):
            drawn = draw(panel, pixels, *scale)
            panel.set_title(title, fontsize=10, parse_math=False)
        if is_flat(domain):
            figure.colorbar(drawn, ax=panels[len(row) - 1])
        for unused in panels[len(row) :]:
            unused.remove()
    with output.writing() as draft:
        figure.savefig(draft, format="png", dpi=80)


def _preview_rows(dataset: Dataset, domain: Domain) -> list[dict[str, np.ndarray]]:
    """For each field and static field of the first trajectory, the pixels of its panels by their titles."""
    description = dataset.description
    frames = dataset.entries[0].frames
    if not domain.shape:
        series = dataset.read(0, 0, min(frames, _SERIES_FRAMES)).fields.T
        return [{f"{name}, by frame": values} for name, values in zip(description.fields, series, strict=True)]
    rows: dict[str, dict[str, np.ndarray]] = {}
    for frame in dict.fromkeys(np.linspace(0, frames - 1, _COLUMNS).round().astype(int).tolist()):
        trajectory = dataset.read(0, frame, frame + 1)
        for name, pixels in zip(description.fields, as_pixels(trajectory.fields[0], domain), strict=True):
            title = name if description.steady else f"{name}, frame {frame}"
            rows.setdefault(name, {})[title] = pixels.copy()
    if trajectory.static is not None:
        for name, pixels in zip(description.static, as_pixels(trajectory.static, domain), strict=True):
            rows[f"static {name}"] = {f"{name} (input)": pixels}
    return list(rows.values())
