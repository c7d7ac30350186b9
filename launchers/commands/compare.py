"""`opmix compare`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from launchers.options import add_overwrite_option, path


def add_arguments(parser: ArgumentParser) -> None:
    """Take the runs, and what to show of them."""
    add = parser.add_argument
    add("runs", nargs="+", type=path, metavar="RUN", help="runs, or folders of them")
    add("--out", type=path, default=Path("comparison"), metavar="DIR", help="by default ./comparison")
    add("--metrics", default="vrmse,nmse", metavar="A,B", help="of metrics.json; the figure shows the first")
    add("--figure", choices=("dots", "lines", "id_ood"), default="dots")
    add_overwrite_option(parser)


def run(options: Namespace) -> None:
    """Write the tables and the figure of some finished runs, and print the table."""
    from data_tools.outputs import Writer
    from framework.evaluation.comparison.outputs import write_comparison
    from launchers.studies.compare import label_runs

    writer = Writer("opmix compare", options.overwrite)
    print(write_comparison(label_runs(options.runs), options.metrics.split(","), options.figure, options.out, writer))
