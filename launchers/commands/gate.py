"""`opmix gate`."""

from argparse import ArgumentParser, Namespace

from launchers.options import add_overwrite_option, path


def add_arguments(parser: ArgumentParser) -> None:
    """Take the model, the folder, and changes to recipe=shared."""
    add = parser.add_argument
    add("run", type=path, metavar="RUN", help="a run, a checkpoint or an export of recipe=shared, or opmix-base")
    add("overrides", nargs="*", metavar="KEY=VALUE", help="of recipe=shared: train.gate_draws, seed, size and data")
    add("--out", type=path, required=True, metavar="DIR")
    add("--trust", action="store_true", help="let the model import a class that is not opmix's own")
    add_overwrite_option(parser)


def run(options: Namespace) -> None:
    """Write a copy of a model with a new gate, learned as recipe=shared learns it after the last step."""
    import logging

    from data_tools.outputs import Output, Writer
    from framework.saving.models import open_model
    from framework.saving.run_outputs import MODEL_PARTS
    from framework.training.gate.draws import WeightedFamily
    from framework.training.gate.stored import write_with_new_gate
    from launchers.config.composition import compose

    output = Output(options.out.resolve(), Writer("opmix gate", options.overwrite, inputs=[options.run]), MODEL_PARTS)
    output.require_replaceable()
    saved = open_model(options.run, options.trust, "--trust")
    recipe = compose(["recipe=shared", "cluster=local", *options.overrides])
    weights = {dataset.family: dataset.weight for dataset in recipe.datasets()}
    families = {one.name: one.family for one in recipe.data.generations(recipe.data_dir)}
    corpus = [WeightedFamily(one, weights[name]) for name, one in families.items() if one.is_endless and weights[name]]
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    write_with_new_gate(saved, corpus, recipe.train.gate_draws, recipe.seed, output)
    print(f"{options.out}: the weights of {options.run}, with a gate from {recipe.train.gate_draws} draws")
