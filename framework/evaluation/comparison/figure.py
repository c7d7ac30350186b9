"""A summary's first metric as one picture: a row of panels for each family."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from data_tools.errors import OpmixError
from framework.evaluation.comparison.aggregation import PERSISTENCE, Column, Row, Summary
from framework.evaluation.reporting.legends import legend_below

_GREY = "#888888"
_FONT_SIZE = 9
_INCHES_FOR_A_LABEL = 0.19  # in a legend


@rc_context({"text.parse_math": False, "font.size": _FONT_SIZE})  # labels are users' text
def draw_summary(summary: Summary, kind: str) -> Figure:
    """Draw the summary's first metric as a figure of one of the kinds in `FIGURES`."""
    columns = [column for column in summary.columns if column.metric == summary.columns[0].metric]
    families = list(dict.fromkeys(row.family for row in summary.rows))
    panels = _panels(columns, kind)
    tallest = max(sum(row.family == family for row in summary.rows) for family in families)
    height = 1.1 + 0.24 * tallest if kind == "dots" else 3.2 + _INCHES_FOR_A_LABEL * tallest
    figure = Figure((2 + 3.6 * max(len(panels), 1), height * len(families)), layout="constrained")
    grid = figure.subplots(len(families), max(len(panels), 1), squeeze=False, sharey="row" if kind == "dots" else False)
    draw_panel = {"dots": _dots, "lines": _lines, "id_ood": _id_against_ood}[kind]
    for family, row_of_axes in zip(families, grid, strict=True):
        rows = [row for row in summary.rows if row.family == family]
        for panel, axes in zip(panels, row_of_axes, strict=False):
            draw_panel(axes, rows, panel, summary.names)
            axes.set_title(family)
            axes.grid(alpha=0.25)
    return figure


def _panels(columns: Sequence[Column], kind: str) -> list[list[Column]]:
    """The columns that each panel shows."""
    if kind == "dots":
        return [[column] for column in columns]
    if kind == "lines":
        return [[c for c in columns if c.split == split] for split in dict.fromkeys(c.split for c in columns)]
    pairs = [[c, c._replace(split="ood")] for c in columns if c.split == "id" and c._replace(split="ood") in columns]
    if columns and not pairs:
        raise OpmixError("The figure id_ood needs runs that were scored on both the id and the ood split.")
    return pairs


def _point(row: Row, column: Column) -> tuple[float, float]:
    """A score's mean and spread. The mean is NaN if there is none, or zero, which a logarithmic axis cannot show."""
    spread = row.spread(column)
    return (spread.mean, spread.std or 0) if spread and spread.mean > 0 else (math.nan, 0)


def _drawn(means: Sequence[float]) -> np.ndarray:
    """The means, with a gap for each that is infinite. Those get a mark at the panel's edge."""
    return np.where(np.isinf(means), np.nan, means)


def _logarithmic(axes: Axes, which: str, values: Sequence[float]) -> None:
    """Make the axis `which` logarithmic, if the values span more than a factor of four."""
    finite = [value for value in values if 0 < value < math.inf]
    if finite and max(finite) > 4 * min(finite):
        getattr(axes, f"set_{which}scale")("log")
        axis = getattr(axes, f"{which}axis")
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(finite) < 100 * min(finite) else (1,)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())


def _dots(axes: Axes, rows: Sequence[Row], panel: Sequence[Column], names: Sequence[str]) -> None:
    """Draw one score as a dot for each row."""
    points = [_point(row, panel[0]) for row in rows]
    for place, (row, (mean, std)) in enumerate(zip(rows, points, strict=True)):
        axes.errorbar(_drawn([mean]), place, xerr=std, fmt="o", color=_GREY if row.is_persistence else "C0", capsize=2)
        if math.isinf(mean):
            axes.text(0.99, place, "∞", transform=axes.get_yaxis_transform(), ha="right", va="center")
    axes.set_yticks(range(len(rows)), [", ".join(filter(None, row.labels)) for row in rows])
    axes.set(xlabel=str(panel[0]), ylim=(len(rows) - 0.5, -0.5))
    _logarithmic(axes, "x", [mean for mean, _ in points])


def _lines(axes: Axes, rows: Sequence[Row], panel: Sequence[Column], names: Sequence[str]) -> None:
    """Draw the score against the tests if there are several, and else against the last label."""
    series: dict[str, dict[str, tuple[float, float]]] = {}
    for row in rows:
        if len(panel) > 1:
            series[", ".join(filter(None, row.labels))] = {column.test: _point(row, column) for column in panel}
        elif not row.is_persistence:
            series.setdefault(", ".join(row.labels[:-1]), {})[row.labels[-1]] = _point(row, panel[0])
    ticks = list(dict.fromkeys(tick for points in series.values() for tick in points))
    lines = []
    for label, points in series.items():
        means, stds = zip(*points.values(), strict=True)
        color = _GREY if label == PERSISTENCE else None
        places = np.array(list(map(ticks.index, points)))
        lines.append(axes.errorbar(places, _drawn(means), stds, marker="o", capsize=2, color=color))
        for place in places[np.isinf(means)]:
            own = lines[-1].lines[0].get_color()
            axes.text(place, 0.99, "∞", transform=axes.get_xaxis_transform(), ha="center", va="top", color=own)
    axes.set_xticks(range(len(ticks)), ticks)
    axes.set(xlabel="test" if len(panel) > 1 else names[-1], ylabel=str(panel[0]._replace(test="")))
    _logarithmic(axes, "y", [mean for points in series.values() for mean, _ in points.values()])
    if any(series):
        legend_below(axes, lines, list(series), _FONT_SIZE)


def _id_against_ood(axes: Axes, rows: Sequence[Row], panel: Sequence[Column], names: Sequence[str]) -> None:
    """Draw the ood score against the id score, with a colour and a fitted line for each first label."""
    rows = [row for row in rows if not row.is_persistence]
    groups = list(dict.fromkeys(row.labels[0] for row in rows))
    marks = []
    labels = []
    for number, group in enumerate(groups):
        points = [[_point(row, column) for column in panel] for row in rows if row.labels[0] == group]
        (x, x_std), (y, y_std) = np.array(points).transpose(1, 2, 0)
        infinite = int((np.isinf(x) | np.isinf(y)).sum())
        labels.append(f"{group} ({infinite} at ∞)" if infinite else group)
        marks.append(axes.errorbar(_drawn(x), _drawn(y), y_std, x_std, fmt="o", color=f"C{number}", capsize=2))
        known = np.isfinite(x + y)
        if len(set(x[known])) > 1 and not infinite:
            ends = np.array([x[known].min(), x[known].max()])
            axes.plot(ends, np.polyval(np.polyfit(x[known], y[known], 1), ends), "--", color=f"C{number}")
    axes.set(xlabel=str(panel[0]), ylabel=str(panel[1]))
    if marks:
        legend_below(axes, marks, labels, _FONT_SIZE)
