"""The `opmix` command. A subcommand imports what it needs only when it runs, so that help is instant."""

import argparse
import atexit
import gc
import importlib
import sys
from collections.abc import Sequence
from typing import NoReturn

# Each is a module of launchers.commands, with `add_arguments(parser)` and `run(options)`.
_COMMANDS = {
    "launch": "run a recipe on this machine or on Slurm",
    "status": "show each stage of a run; exits with 1 if one failed",
    "cancel": "end the jobs of a run",
    "recipes": "list the recipes, studies, models, backbones and families",
    "doctor": "check torch, devices, DeepSpeed, the file readers and Slurm; exits with 1 on a problem",
    "compare": "put runs in one table and one figure, with the spread over seeds",
    "generate": "solve one PDE family into a dataset",
    "import": "make a dataset of your own files, in any of the field's usual formats",
    "inspect": "describe a dataset, verify its checksums, and draw a preview",
    "predict": "roll a model out from a file or a dataset",
    "export": "write a model as safetensors and JSON, and one step of it as a graph",
    "gate": "learn the gate of a zero-shot mixture again, and keep its network",
    "bench": "measure opmix beside its peers, on this machine",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status. An error that the user can mend prints no traceback."""
    commands = parser()
    options, unknown = commands.parse_known_args(arguments)
    if "overrides" in options and not any(argument.startswith("-") for argument in unknown):
        options.overrides += unknown  # those after a flag
    elif unknown:
        commands.error(f"unrecognized arguments: {' '.join(unknown)}")
    from data_tools.errors import OpmixError
    from data_tools.libraries import missing_reader

    atexit.register(gc.freeze)  # a last collection of all that torch has made would take half a second
    try:
        return options.command(options) or 0
    except (OpmixError, OSError) as error:
        print(f"opmix: {error}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        if not (remedy := missing_reader(error)):
            raise
        print(f"opmix: {remedy}", file=sys.stderr)
        return 1
    except MemoryError as error:
        print(f"opmix: there is too little memory. {error}".strip(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("opmix: interrupted. The same command goes on from what was saved.", file=sys.stderr)
        return 130


class _DiscreetParser(argparse.ArgumentParser):
    """Its errors quote arguments without the secrets of their addresses."""

    def error(self, message: str) -> NoReturn:
        from data_tools.addresses import without_secrets

        super().error(without_secrets(message))


def parser() -> argparse.ArgumentParser:
    """The parser of the command and of all its subcommands."""
    top = _DiscreetParser("opmix", description="Pretrain neural operators on many PDE families at once.")
    subparsers = top.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        module = importlib.import_module(f"launchers.commands.{'import_files' if name == 'import' else name}")
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(command=module.run)
        if hasattr(module, "add_arguments"):
            module.add_arguments(subparser)
    return top
