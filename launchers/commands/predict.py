"""`opmix predict`."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from data_tools.errors import OpmixError
from launchers.commands.import_files import add_reading_options
from launchers.commands.predict_sweep import run_sweep
from launchers.options import add_model_options, add_overwrite_option, location, path


def add_arguments(parser: ArgumentParser) -> None:
    """Take the model, its input, and what to predict."""
    add = parser.add_argument
    add(
        "model",
        type=location,
        metavar="MODEL",
        help="a run, a checkpoint, an export or its address, opmix-base or opmix-small",
    )
    inputs = add("sources", nargs="+", metavar="INPUT", help="a dataset, or files that `opmix import` reads")
    inputs.required = False  # a sweep needs none; and with nargs="*", none could come after an option
    add("--sweep", type=path, metavar="CASES", help="a table of new designs, each run until it settles; needs no INPUT")
    add("--tolerance", type=float, metavar="SHARE", help="within which a sweep's statistics settle; by default 0.1")
    add("--steps", type=int, metavar="N", help="frames to predict, or a sweep's most; a steady model needs none")
    add(
        "--out",
        type=path,
        required=True,
        metavar="FILE",
        help=".nc, .h5, .zarr, or .pvd for ParaView; a sweep's is .csv",
    )
    add("--params", choices=["typical"], help="let typical training values stand in for parameters that INPUT lacks")
    add("--members", type=int, metavar="M", help="predict an ensemble, along a further axis named member")
    add("--seed", type=int, default=0, help="of the ensemble's noise")
    add("--effort", type=float, metavar="E", help="of opmix-base's search: 0 is the network alone; by default 1")
    add("--same-equation", action="store_true", help="all the trajectories obey one equation: search them together")
    add("--start", type=int, metavar="FRAME", help="the first frame to predict; by default the one after the last")
    add("--trajectories", metavar="START:STOP", help="or one number; by default all")
    add("--split", dest="of_split", metavar="NAME", help="of a dataset; by default all")
    add("--probe", action="append", metavar="NAME=X,Y", help="also write each field at this point; may be repeated")
    add("--animation", type=path, metavar="FILE", help="a .gif of the first trajectory, or an .mp4 if ffmpeg is there")
    add_overwrite_option(parser)
    add_model_options(parser)
    add_reading_options(parser)


def run(options: Namespace) -> None:
    """Write a forecast file, or a sweep's table."""
    if options.sweep:
        run_sweep(options)
    elif not options.sources:
        raise OpmixError("Give INPUT, the frames to predict from; or --sweep CASES, to run designs that have none.")
    elif options.tolerance is not None:
        raise OpmixError("--tolerance is for --sweep. Leave it out.")
    else:
        _forecast(options)


def _forecast(options: Namespace) -> None:
    """Write a forecast file, and say what it holds."""
    from data_tools.forecasts.writing import forecast_outputs
    from data_tools.outputs import Output, Writer, require_all_replaceable

    writer = Writer("opmix predict", options.overwrite, inputs=list(map(Path, [options.model, *options.sources])))
    animated = Output(options.animation, writer) if options.animation else None
    require_all_replaceable(forecast_outputs(options.out, writer) + ([animated] if animated else []))
    import torch

    from data_tools.geometry.probes import parsed_probes
    from data_tools.importers.options import ImportOptions
    from framework.bases.precision import allow_tf32
    from framework.inference.describing import Matched, describe_paths
    from framework.inference.forecast_files import FileForecast
    from framework.saving.fetching import model_name
    from framework.saving.models import open_model

    allow_tf32(False)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = open_model(options.model, options.trust, "--trust").build().to(device)
    given = describe_paths(options.sources, options.of_split, ImportOptions.parsed(vars(options)), model)
    chosen = given.choose(options.trajectories)
    matched = Matched(model, given.on_mesh_of(chosen), options.family, "--family ")
    further = bool(options.params), options.effort, options.same_equation, parsed_probes(options.probe)
    forecast = FileForecast(model, matched, chosen, options.start, options.steps, *further)
    forecast.write(options.out, writer, model_name(options.model), animated, options.members, options.seed)
    for notice in forecast.notices:
        print(notice, file=sys.stderr if notice.is_warning else sys.stdout)
    names = [*matched.spec.description.fields, *forecast.series]
    what = f"{len(chosen)} × {forecast.steps} frame(s) of {', '.join(names)}"
    what += f" in {options.members} member(s)" if options.members else ""
    print(f"{options.out}: {what}, on a {matched.given.description.domain}")
    if options.animation:
        print(f"{options.animation}: trajectory {chosen[0]}")
