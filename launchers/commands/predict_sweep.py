"""`opmix predict --sweep`."""

import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from data_tools.errors import OpmixError

if TYPE_CHECKING:
    from data_tools.importers.options import ImportOptions
    from framework.inference.designs.design import Surrogate
    from framework.models.model import Model

_OF_FORECASTS = ("members", "same_equation", "start", "animation")
_OF_GEOMETRIES = ("axes", "solid", "fluid", "geometry", "length", "stride", "region", "decimal")
_REMEDY = "Give a dataset or a simulation's files as INPUT, after the model."


def run_sweep(options: Namespace) -> None:
    """Run each case of a table until it settles, and write one table of their statistics."""
    from data_tools.outputs import Output, Writer

    if unused := [name for name in _OF_FORECASTS if getattr(options, name) not in (None, False)]:
        raise OpmixError(f"--{unused[0].replace('_', '-')} is for a forecast file. Leave it out of a sweep.")
    if options.out.suffix.lower() not in (".csv", ".tsv"):
        raise OpmixError(f"--out {options.out}: a sweep writes a table. End its name in .csv or .tsv.")
    inputs = [Path(options.model), options.sweep, *map(Path, options.sources or ())]
    output = Output(options.out, Writer("opmix predict", options.overwrite, inputs=inputs))
    output.require_replaceable()
    import torch

    from data_tools.geometry.probes import parsed_probes
    from data_tools.importers.options import NOT_SPACE, ImportOptions
    from framework.bases.precision import allow_tf32
    from framework.inference.designs.cases import read_cases
    from framework.inference.designs.settling import Settling
    from framework.inference.designs.sweep import row_of, sweep, table_text
    from framework.inference.effort import checked_effort, require_use_for
    from framework.saving.models import open_model

    limits = {name: value for name in ("steps", "tolerance") if (value := getattr(options, name)) is not None}
    effort = checked_effort(options.effort, "--effort ")
    settings = Settling(**limits, probes=parsed_probes(options.probe), effort=effort, spelling="--{} ")
    reading = ImportOptions.parsed(vars(options))
    allow_tf32(False)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = open_model(options.model, options.trust, "--trust").build().to(device)
    require_use_for(effort, model.takes_effort, "--effort ")
    surrogate = _surrogate(model, options, reading)
    family = surrogate.description
    cases, notices = read_cases(options.sweep, family.parameters, reading)
    for notice in notices:
        print(notice, file=sys.stderr)

    of_geometries = ImportOptions(**{name: getattr(reading, name) for name in _OF_GEOMETRIES})
    if options.sources and reading.axes:
        of_geometries = replace(of_geometries, axes=tuple(axis for axis in reading.axes if axis not in NOT_SPACE))
    rows = []
    for case, result in sweep(surrogate, cases, _shared(reading), bool(options.params), of_geometries, settings):
        rows.append(row_of(case, result, family.steady))
        outcome = f"{'settled' if result.settled else 'not settled'} after {len(result.times)} frame(s)"
        print(f"{case.place}: {outcome}.", *(one for one in result.notices if not one.is_warning), flush=True)
        for notice in (one for one in result.notices if one.is_warning):
            print(notice.about(case.place), file=sys.stderr)
    output.write_text(table_text(rows, options.out))
    settled, warned = sum(row["settled"] == "yes" for row in rows), sum(bool(row["warnings"]) for row in rows)
    print(f"{options.out}: {len(rows)} case(s), of which {settled} settled, and {warned} with warnings")


def _surrogate(model: "Model", options: Namespace, reading: "ImportOptions") -> "Surrogate":
    """The model with its own starting states, or with those at the ends of the input's trajectories."""
    from framework.inference.describing import Matched, describe_paths
    from framework.inference.designs.design import Surrogate
    from framework.inference.designs.sweep import starts_among

    if not options.sources:
        if options.of_split or options.trajectories:
            raise OpmixError("--split and --trajectories choose the starting states among INPUT. Give one.")
        return Surrogate.of(model, options.family, "--family ", _REMEDY)
    given = describe_paths(options.sources, options.of_split, reading, model)
    chosen = given.choose(options.trajectories)
    matched = Matched(model, given, options.family, "--family ")
    starts = starts_among(matched, chosen)
    for notice in matched.notices:
        print(notice, file=sys.stderr if notice.is_warning else sys.stdout)
    return Surrogate(model, starts)


def _shared(reading: "ImportOptions") -> dict[str, float]:
    """The parameters that --param gives one value."""
    return {name: one[0] for name, one in reading.param.items() if isinstance(one, tuple) and len(one) == 1}
