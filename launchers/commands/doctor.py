"""`opmix doctor`."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    """Take the flag for the full check, and the settings of its job."""
    add = parser.add_argument
    add("--full", action="store_true", help="also run one small job: devices, collectives, files and a preemption")
    add("overrides", nargs="*", metavar="KEY=VALUE", help="for that job, such as cluster=my_site run_dir=/scratch/me")


def run(options: Namespace) -> int:
    """Check this machine, or with --full a job too. Returns 1 if something stands in the way of a launch."""
    from data_tools.errors import OpmixError

    if options.full:
        from launchers.diagnostics.full import run_full

        return 0 if run_full(options.overrides) else 1
    if options.overrides:
        raise OpmixError(
            f"{options.overrides[0].partition('=')[0]} is a setting of the job that only `opmix doctor --full` runs."
        )
    from launchers.diagnostics.checks import run_checks

    return 0 if run_checks() else 1
