"""The files of a comparison."""

from collections.abc import Sequence
from pathlib import Path

from data_tools.outputs import Output, Writer, require_all_replaceable
from framework.evaluation.comparison.aggregation import ComparedRun, summarise_runs
from framework.evaluation.comparison.figure import draw_summary
from framework.evaluation.comparison.settings import with_bands
from framework.evaluation.comparison.tables import as_csv, as_latex, as_markdown

_FILES = ("table.csv", "table.md", "table.tex", "figure.png")


def comparison_outputs(folder: Path, writer: Writer) -> list[Output]:
    """The three tables and the figure. They are refused if any cannot be replaced."""
    outputs = [Output(folder / name, writer) for name in _FILES]
    require_all_replaceable(outputs)
    return outputs


def write_comparison(
    entries: Sequence[ComparedRun], metrics: Sequence[str], kind: str, folder: Path, writer: Writer
) -> str:
    """Write the runs' table in three formats, and a figure. Return the table and a note of the files."""
    *tables, picture = comparison_outputs(folder, writer)
    metrics = with_bands(metrics)
    summary = summarise_runs(entries, metrics)
    figure = draw_summary(summary, kind)
    table = as_markdown(summary)
    for output, text in zip(tables, (as_csv(summary), table, as_latex(summary)), strict=True):
        output.write_text(text)
    with picture.writing() as draft:
        figure.savefig(draft, format="png", dpi=150)
    absent = [metric for metric in metrics if all(column.metric != metric for column in summary.columns)]
    remark = f"No run has the score {', '.join(absent)}.\n" if absent else ""
    return f"{table}\n{remark}In {folder}: table.csv, table.md, table.tex and figure.png."
