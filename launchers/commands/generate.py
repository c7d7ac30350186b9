"""`opmix generate`."""

from argparse import ArgumentParser, Namespace

from launchers.commands.inspect import show_dataset
from launchers.options import add_overwrite_option


def add_arguments(parser: ArgumentParser) -> None:
    """Take the family, its folder, and its size."""
    add = parser.add_argument
    add("family")
    add("--out", required=True, metavar="DIR", help="a folder, or an address such as s3://BUCKET/NAME")
    add("--size", default="laptop", help="smoke, laptop (default), paper or large")
    add("--resolution", type=int, help="points along a side, or latitudes, in place of the size's")
    add("--seed", type=int, default=0)
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="a setting of the solver")
    add_overwrite_option(parser)


def run(options: Namespace) -> None:
    """Solve one family into a folder of the user's choice, as the main job would, and describe the dataset."""
    from tqdm import tqdm

    from data_tools.sources.generation import Generation
    from launchers.config.composition import compose_family

    overrides = [f"size={options.size}", f"data.generation.seed={options.seed}"]
    if options.resolution is not None:
        overrides += [f"data.resolution={options.resolution}", f"data.latitudes={options.resolution}"]
    overrides += [f"++data.families.{options.family}.solver.{setting}" for setting in options.set]
    data = compose_family(options.family, overrides)
    solver = data.families[options.family].solver
    if options.resolution is not None and "resolution" in solver:  # some families have a number of their own
        solver["resolution"] = options.resolution
    import torch

    generation = Generation(data.generations(options.out)[0].family, data.generation, options.out)
    if options.overwrite:
        generation.overwrite()
    shards = generation.run("cuda" if torch.cuda.is_available() else "cpu")
    list(tqdm(shards, desc=options.family, total=len(generation.plan()), unit="shard", leave=False, disable=None))
    show_dataset(options.out)
