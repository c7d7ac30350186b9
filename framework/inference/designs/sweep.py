"""Run each case of a table, and make one table of their statistics."""

import csv
import functools
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.options import ImportOptions
from data_tools.notices import warnings_among
from data_tools.spreadsheets import as_plain_text
from data_tools.trajectory import Trajectory
from framework.inference.describing import Matched
from framework.inference.designs.cases import Case
from framework.inference.designs.design import Design, Geometry, Surrogate
from framework.inference.designs.geometries import read_geometry
from framework.inference.designs.settling import DesignResult, Settling, settle
from framework.inference.matching import TYPICAL
from framework.models.starts import Starts, spread_states

DELIMITERS = {".csv": ",", ".tsv": "\t"}  # by the suffix of the output
_GEOMETRIES_KEPT = 32
_REMEDY = f"Give each a column with a number in every row, or --param NAME=VALUE, or --params {TYPICAL}."
Cells = dict[str, str | float]


def starts_among(matched: Matched, chosen: Sequence[int]) -> Starts:
    """Starting states from the ends of some `chosen` trajectories of a user's data, in the model's terms."""
    given, matching = matched.given, matched.matching
    view = matched.view(min(given.lengths[index] for index in chosen))
    matching.require_inputs(True, _REMEDY)
    family = replace(matched.spec.description, domain=view.seen_as(matching.domain))
    family = matched.spec.description if given.description.has_own_meshes else family

    def last(number: int, count: int) -> Trajectory:
        index = chosen[number]
        if (first := given.lengths[index] - 1 - (count - 1) * matching.time.stride) < 0:
            raise OpmixError(f"A trajectory has {given.lengths[index]} frame(s), too few to start from. Give {count}.")
        window = matching.time.read(partial(given.read, index), first, count)
        if window.mesh:  # no other trajectory's points say how to order these
            return window
        batch = matching.batch([window])
        static, forcing = (one[0] if one.size else None for one in (batch.static, batch.forcing))
        params = dict(zip(family.parameters, batch.params[0].tolist(), strict=True))
        times = family.dt * np.append(0, batch.intervals[0].cumsum())
        return Trajectory(batch.fields[0], params, times=times, static=static, forcing=forcing)

    frames = max(view.window, 1)
    return Starts(family, spread_states(family, len(chosen), last, frames) or [last(0, frames)])


def sweep(
    surrogate: Surrogate,
    cases: Sequence[Case],
    shared: Mapping[str, float],
    takes_typical: bool,
    options: ImportOptions,
    settings: Settling,
) -> Iterator[tuple[Case, DesignResult]]:
    """Check all the cases, and then run each. They have the `shared` parameters where they give none of their own."""
    read = functools.lru_cache(_GEOMETRIES_KEPT)(partial(read_geometry, options=options, surrogate=surrogate))

    def design_of(case: Case) -> Design:
        geometry = read(case.geometry) if case.geometry else Geometry()
        return surrogate.design({**shared, **case.params}, geometry, takes_typical, _REMEDY)

    for case in cases:
        with _naming(case):
            design_of(case)
    for case in cases:
        with _naming(case):
            result = settle(surrogate, design_of(case), settings)
        yield case, result


@contextmanager
def _naming(case: Case) -> Iterator[None]:
    try:
        yield
    except OpmixError as error:
        raise OpmixError(f"{case.place}: {error}") from None


def row_of(case: Case, result: DesignResult, is_steady: bool) -> Cells:
    """A case's own cells, and then its results. A steady one has a single value of each series."""
    found: Cells = {}
    for name, statistics in result.statistics.items():
        parts = {name: statistics.mean} if is_steady else {f"{name}_{k}": v for k, v in statistics._asdict().items()}
        found |= {title: float(f"{value:.7g}") for title, value in parts.items()}
    found |= {"frames": len(result.times), "settled": "yes" if result.settled else "no"}
    found["warnings"] = " ".join(notice.text for notice in warnings_among(result.notices))
    return {f"given_{title}" if title in found else title: cell for title, cell in case.cells.items()} | found


def table_text(rows: Sequence[Cells], path: Path) -> str:
    """The rows as the text of a .csv or .tsv file. NaN is an empty cell."""

    def shown(cell: str | float) -> str:
        return (
            as_plain_text(cell) if isinstance(cell, str) else "" if math.isnan(cell) else repr(cell).removesuffix(".0")
        )

    text = io.StringIO()
    writer = csv.writer(text, delimiter=DELIMITERS[path.suffix.lower()], lineterminator="\n")
    writer.writerows([map(as_plain_text, rows[0]), *(map(shown, row.values()) for row in rows)])
    return text.getvalue()
