"""`opmix cancel`."""

from argparse import ArgumentParser, Namespace

from launchers.options import path


def add_arguments(parser: ArgumentParser) -> None:
    """Take the run's folder."""
    parser.add_argument("run", type=path)


def run(options: Namespace) -> None:
    """End the jobs of the run's latest launch."""
    from framework.saving.run_folder import RunFolder
    from launchers.executors.status import cancel_run

    print(cancel_run(RunFolder(options.run)))
