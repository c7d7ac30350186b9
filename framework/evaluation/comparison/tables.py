"""A summary as CSV, Markdown and LaTeX. Labels are users' text, and stay text in each."""

import csv
import io
import math
import re
import statistics
from collections.abc import Callable

from data_tools.spreadsheets import as_plain_text
from framework.evaluation.comparison.aggregation import Row, Spread, Summary

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "∞": r"$\infty$",
}


def as_csv(summary: Summary) -> str:
    """The summary as CSV, with a line for each score, at full precision."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    numbers = ("mean", "std", "seeds", "diverged_seeds", "weights", "training_seconds")
    writer.writerow([*map(as_plain_text, summary.names), "family", "test", "split", "metric", *numbers])
    for row in summary.rows:
        for column in [column for column in summary.columns if row.spread(column)] or [None]:  # type: ignore[list-item]
            spread = row.spread(column) or (None, None, 0)
            words = (*row.labels, row.family, *(column or ("",) * 3))
            writer.writerow([*map(as_plain_text, words), *spread, row.diverged, row.weights, _seconds(row)])
    return text.getvalue()


def as_markdown(summary: Summary) -> str:
    """The summary as a Markdown table whose columns line up."""
    heading, *body = _cells(summary, lambda text: re.sub(r"([\\`*|<>\[\]&$~]|(?<!\w)_|_(?!\w))", r"\\\1", text))
    widths = [max(map(len, column)) for column in zip(heading, *body, strict=True)]
    lines = [heading, ["-" * width for width in widths], *body]
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


def as_latex(summary: Summary) -> str:
    """The summary as a LaTeX table, which needs the booktabs package."""
    heading, *body = _cells(summary, lambda text: "".join(_LATEX.get(character, character) for character in text))
    words = len(summary.names) + 1
    first, *rest = (" & ".join(line) + r" \\" for line in (heading, *body))
    opening = rf"\begin{{tabular}}{{{'l' * words}{'r' * (len(heading) - words)}}}"
    return "\n".join([opening, r"\toprule", first, r"\midrule", *rest, r"\bottomrule", r"\end{tabular}", ""])


def _cells(summary: Summary, escape: Callable[[str], str]) -> list[list[str]]:
    """The table's text, line by line, with the heading first."""
    lines = [["family", *summary.names, *map(str, summary.columns), "weights", "seconds", "seeds"]]
    for row in summary.rows:
        seeds = f"{row.seeds} ({row.diverged} diverged)" if row.diverged else str(row.seeds or "")
        costs = (f"{cost:,.0f}" if cost is not None else "" for cost in (row.weights, _seconds(row)))
        scores = (_format_spread(row.spread(column), row.seeds) for column in summary.columns)
        lines.append([row.family, *row.labels, *scores, *costs, seeds])
    return [[escape(" ".join(cell.split())) for cell in line] for line in lines]


def _format_spread(spread: Spread | None, seeds: int) -> str:
    """A cell, which says so if only some of its row's `seeds` have the score."""
    if spread is None:
        return ""
    if not math.isfinite(spread.mean):
        return "∞"
    of_some = f" ({spread.seeds} of {seeds})" if spread.seeds < seeds else ""
    return f"{spread.mean:.3g}" + ("" if spread.std is None else f" ± {spread.std:.2g}") + of_some


def _seconds(row: Row) -> float | None:
    return round(statistics.fmean(row.seconds), 1) if row.seconds else None
