"""What several subcommands take."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path


def path(text: str) -> Path:
    """The type of an argument that is a file or a folder, and cannot be an address."""
    from data_tools.addresses import local_path
    from data_tools.errors import OpmixError

    try:
        return local_path(text)
    except OpmixError as error:  # or argparse would only call the value invalid
        raise ArgumentTypeError(str(error)) from None


def location(text: str) -> Path | str:
    """The type of an argument that is a folder or an address."""
    from data_tools.addresses import is_address

    return text if is_address(text) else path(text)


def add_overwrite_option(parser: ArgumentParser) -> None:
    """Take the option of every command that writes."""
    about = "replace a file that this command did not write, or that has changed since"
    parser.add_argument("--overwrite", action="store_true", help=about)


def add_model_options(parser: ArgumentParser) -> None:
    """Take the options of every command that opens a model."""
    parser.add_argument("--family", help="which of the model's families")
    parser.add_argument("--trust", action="store_true", help="let the model import a class that is not opmix's own")
