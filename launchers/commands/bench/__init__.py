"""`opmix bench`: opmix beside its peers, in one process and in turns."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    """Take the parts to run, and where and how long to run them."""
    add = parser.add_argument
    add(
        "parts",
        nargs="*",
        metavar="PART",
        help="fno, graphs, sfno, inference, mixture, shared, main-job, loader, transforms, growth; by default all",
    )
    add("--device", choices=("cpu", "cuda"), help="by default a GPU, if there is one")
    add("--threads", type=int)
    add("--rounds", type=int, default=9, help="turns that each model takes; fewer in the slow parts")
    add("--tf32", action="store_true", help="let all models use a GPU's TF32 tensor cores")
    add("--quick", action="store_true", help="tiny sizes, to check that it runs")


def run(options: Namespace) -> None:
    """Measure, and print a table for each part."""
    from launchers.commands.bench.parts import run_parts

    run_parts(options.parts, options.device, options.threads, options.rounds, options.quick, options.tf32)
