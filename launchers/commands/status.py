"""`opmix status`."""

from argparse import ArgumentParser, Namespace

from launchers.options import path


def add_arguments(parser: ArgumentParser) -> None:
    """Take the run's folder."""
    parser.add_argument("run", type=path)


def run(options: Namespace) -> int:
    """Print how each stage of the run's latest launch stands. Returns 1 if one has failed."""
    from framework.saving.run_folder import RunFolder
    from launchers.executors.status import run_status

    folder = RunFolder(options.run)
    statuses = run_status(folder)
    for status in statuses:
        print(f"{status.stage:<10}{status.state:<11}{status.detail}".rstrip())
    if statuses[-1].state == "done":
        print(f"Report: {folder.report}" if folder.report.exists() else f"Table and figure: {folder.root}")
    return int(any(status.state == "failed" for status in statuses))
