"""`opmix export`."""

from argparse import ArgumentParser, Namespace

from launchers.options import add_model_options, add_overwrite_option, location


def add_arguments(parser: ArgumentParser) -> None:
    """Take the model, the folder, and the graphs to write."""
    add = parser.add_argument
    add(
        "run",
        type=location,
        metavar="RUN",
        help="a run, a checkpoint, an export or its address, opmix-base or opmix-small",
    )
    add("--out", type=location, required=True, metavar="DIR", help="a folder, or an hf://, s3:// or https:// address")
    add("--licence", "--license", metavar="NAME", help="for the model card, such as mit or cc-by-4.0; by default none")
    add("--onnx", action="store_true", help="also write each family's step as ONNX")
    add("--torch-export", action="store_true", help="also write each family's step with torch.export")
    add("--shape", type=int, nargs="+", metavar="N", help="the grid of those graphs; by default that of training")
    add("--no-starts", action="store_true", help="leave out the frames of training data that new designs start from")
    add_overwrite_option(parser)
    add_model_options(parser)


def run(options: Namespace) -> None:
    """Export a model, and list what was written."""
    from framework.inference.exporting.export import export

    graphs = [kind for kind, is_wanted in (("onnx", options.onnx), ("torch", options.torch_export)) if is_wanted]
    choices = options.family, options.shape, options.trust, options.overwrite
    lines = export(
        options.run, options.out, graphs, *choices, keeps_starts=not options.no_starts, licence=options.licence
    )
    print(*lines, sep="\n")
