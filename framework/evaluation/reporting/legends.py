"""Legends that lie outside their panel, so that none covers a curve."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

_MOST_COLUMNS = 3
_SPACING = 4  # characters that a mark and its gaps take


def legend_below(panel: Axes, marks: Sequence[Any], labels: Sequence[str], font_size: float) -> None:
    """Put a legend under a panel's axis label, in as many columns as fit. The figure must make room for it."""
    characters = panel.bbox.width * 72 / panel.figure.dpi / (0.55 * font_size)
    columns = min(max(int(characters // (max(map(len, labels)) + _SPACING)), 1), _MOST_COLUMNS)
    legend = panel.legend(
        marks,
        [""] * len(marks),
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=34 / font_size,  # points, which clear the ticks and the label
        ncols=columns,
        fontsize=font_size,
        columnspacing=1,
        frameon=False,
    )
    # Texts are set afterwards and as they are, since matplotlib drops a label that starts with "_" and typesets "$".
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)
