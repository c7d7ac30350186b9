"""`opmix launch`: compose each recipe of a command, make its plan, and run the plans."""

import os
from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    """Take Hydra's overrides, and its flag for sweeps."""
    add = parser.add_argument
    add("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides, such as recipe=imooe_multi_pde size=smoke")
    add("-m", "--multirun", action="store_true", help="one run for each value in overrides such as seed=0,1,2")


def run(options: Namespace) -> None:
    """Launch one run, a sweep or a study."""
    from data_tools.errors import OpmixError

    under_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
    if not any(override.startswith("study=") for override in options.overrides):
        from launchers.launching import launch

        launch(options.overrides, options.multirun, under_torchrun)
        return
    if options.multirun or under_torchrun:
        raise OpmixError("A study starts its own runs. Leave out --multirun and torchrun, and give seeds=0,1,2.")
    from launchers.studies.launching import launch_study

    launch_study(options.overrides)
