"""`opmix inspect`."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from launchers.options import add_overwrite_option, path


def add_arguments(parser: ArgumentParser) -> None:
    """Take the dataset, and where its description and preview go."""
    parser.add_argument("path", metavar="PATH|URL")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--preview", type=path, metavar="FILE", help="by default preview.png, in the dataset's folder")
    add_overwrite_option(parser)


def run(options: Namespace) -> None:
    """Verify a dataset, and describe it."""
    show_dataset(options.path, options.json, options.preview, overwrite=options.overwrite)


def show_dataset(
    location: Path | str,
    as_json: bool = False,
    preview: Path | None = None,
    verify: bool = True,
    overwrite: bool = False,
) -> None:
    """Print what a dataset holds, and draw its preview."""
    from data_tools.outputs import Output, Writer
    from data_tools.viewing.inspection import as_text, draw_preview, inspect_dataset

    writer = Writer("opmix inspect", overwrite)
    if preview:
        Output(preview, writer).require_replaceable()
    facts = inspect_dataset(location, verify)
    drawn = draw_preview(location, writer, preview)
    facts["preview"] = drawn and str(drawn)
    print(json.dumps(facts, indent=2) if as_json else as_text(facts))
