"""The `opmix` command. Each subcommand imports what it needs, so that help is instant."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, unknown = parser.parse_known_args(arguments)
    if options.command is _launch and not any(argument.startswith("-") for argument in unknown):
        options.overrides += unknown  # those after a flag
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    from data_tools.errors import OpmixError

    try:
        return options.command(options) or 0
    except (OpmixError, OSError) as error:
        print(f"opmix: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("opmix: interrupted. The same command goes on from what was saved.", file=sys.stderr)
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("opmix", description="Pretrain neural operators on many PDE families at once.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[[argparse.Namespace], int | None], about: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=about, description=about)
        subparser.set_defaults(command=run)
        return subparser

    add = command("launch", _launch, "run a recipe on this machine or on Slurm").add_argument
    add("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides, such as recipe=imooe_multi_pde size=smoke")
    add("-m", "--multirun", action="store_true", help="one run for each value in overrides such as seed=0,1,2")
    command("status", _status, "show each stage of a run; exits with 1 if one failed").add_argument("run", type=Path)
    command("cancel", _cancel, "end the jobs of a run").add_argument("run", type=Path)

    add = command("generate", _generate, "solve one PDE family into a dataset").add_argument
    add("family")
    add("--out", type=Path, required=True, metavar="DIR")
    add("--size", default="laptop", help="smoke, laptop (default), paper or large")
    add("--resolution", type=int, help="points along a side, or latitudes, in place of the size's")
    add("--seed", type=int, default=0)

    add = command("import", _import, "make a dataset of neuraloperator .pt files or a global NetCDF file").add_argument
    add("files", nargs="+", type=Path, metavar="FILE")
    add("--out", type=Path, required=True, metavar="DIR")
    add("--family", help="its name in a mix; by default the first file's")
    add("--fields", metavar="A,B", help="NetCDF variables to take; by default all that vary in time and space")
    add("--dt", type=float, help="the time step, in place of the file's")
    add("--periodic", metavar="x,y|none", help="the periodic axes of a .pt file; by default judged from the values")
    add("--split", metavar="train=0.7,val=0.15,id=0.15", help="shares of the trajectories, or of the time")
    add("--given-frames", type=int, metavar="N", help="frames that evaluation shows a model before it predicts")

    add = command("inspect", _inspect, "describe a dataset, and verify its checksums").add_argument
    add("path", type=Path)
    add("--json", action="store_true")
    return parser


def _launch(options: argparse.Namespace) -> None:
    from launchers.launch import launch

    launch(options.overrides, options.multirun)


def _status(options: argparse.Namespace) -> int:
    from framework.run_folder import RunFolder
    from launchers.status import run_status

    run = RunFolder(options.run)
    statuses = run_status(run)
    for status in statuses:
        print(f"{status.stage:<10}{status.state:<11}{status.detail}".rstrip())
    if statuses[-1].state == "done":
        print(f"Report: {run.report}")
    return int(any(status.state == "failed" for status in statuses))


def _cancel(options: argparse.Namespace) -> None:
    from framework.run_folder import RunFolder
    from launchers.status import cancel_run

    print(cancel_run(RunFolder(options.run)))


def _generate(options: argparse.Namespace) -> None:
    from launchers.generate import generate_family

    generate_family(options.family, options.out, options.size, options.resolution, options.seed)
    _show(options.out)


def _import(options: argparse.Namespace) -> None:
    from data_tools.importers.importing import import_files
    from data_tools.importers.options import ImportOptions

    given = ImportOptions.parse(
        options.family, options.fields, options.dt, options.periodic, options.split, options.given_frames
    )
    import_files(options.files, options.out, given)
    _show(options.out)


def _inspect(options: argparse.Namespace) -> None:
    _show(options.path, options.json)


def _show(folder: Path, as_json: bool = False) -> None:
    from data_tools.inspection import as_text, inspect_dataset

    facts = inspect_dataset(folder)
    print(json.dumps(facts, indent=2) if as_json else as_text(facts))
