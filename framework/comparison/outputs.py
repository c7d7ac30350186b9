"""The files of a comparison."""

from collections.abc import Sequence
from pathlib import Path

from data_tools.files import atomically, write_text
from framework.comparison.aggregation import ComparedRun, summarise_runs
from framework.comparison.figure import draw_summary
from framework.comparison.settings import with_bands
from framework.comparison.tables import as_csv, as_latex, as_markdown


def write_comparison(entries: Sequence[ComparedRun], metrics: Sequence[str], kind: str, folder: Path) -> str:
    """Write the runs' table in three formats, and a figure. Return the table and a note of the files."""
    metrics = with_bands(metrics)
    summary = summarise_runs(entries, metrics)
    figure = draw_summary(summary, kind)
    table = as_markdown(summary)
    for name, text in (("table.csv", as_csv(summary)), ("table.md", table), ("table.tex", as_latex(summary))):
        write_text(folder / name, text)
    with atomically(folder / "figure.png") as draft:
        figure.savefig(draft, format="png", dpi=150)
    absent = [metric for metric in metrics if all(column.metric != metric for column in summary.columns)]
    remark = f"No run has the score {', '.join(absent)}.\n" if absent else ""
    return f"{table}\n{remark}In {folder}: table.csv, table.md, table.tex and figure.png."
