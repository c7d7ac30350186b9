"""`opmix export`."""

from argparse import ArgumentParser, Namespace

from launchers.options import add_model_options, add_overwrite_option, path


def add_arguments(parser: ArgumentParser) -> None:
    """Take the model, the folder, and the graphs to write."""
    add = parser.add_argument
    add("run", type=path, metavar="RUN", help="a run, a checkpoint, an export, opmix-base or opmix-small")
    add("--out", type=path, required=True, metavar="DIR")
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
    lines = export(options.run, options.out, graphs, *choices, keeps_starts=not options.no_starts)
    print(*lines, sep="\n")
