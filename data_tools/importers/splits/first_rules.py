"""The rules of a dataset's first import, which also hold for the files that are added to it."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from data_tools.errors import OpmixError
from data_tools.format.building import require_addable
from data_tools.format.manifest import Manifest
from data_tools.format.overlaps.stored import Held
from data_tools.importers.assembly.imported import Imported
from data_tools.importers.assembly.named_splits import Naming
from data_tools.importers.file import File
from data_tools.importers.options import ImportOptions, OodRule
from data_tools.stores.store import Store

_OF_THE_FILES = ("axes", "fields", "inputs", "join", "decimal")  # options that another kind of file may not take
_SAME_STEP = 0.02  # of a step
_READING = {option.name for option in dataclasses.fields(ImportOptions)}


def rules_among(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the options of `opmix import` that say how files are read and split, as JSON."""
    given = {name: value for name, value in options.items() if value is not None and value is not False}
    if "fill_value" in given:  # which may be infinite, as no number of JSON is
        given["fill_value"] = str(given["fill_value"])
    return {name: np.asarray(value).tolist() for name, value in given.items() if name in _READING}


def recorded_rules(source: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The options that a manifest's source says the first import had; None if it does not say."""
    return source.get("rules", source.get("request", {}).get("options")) if "format" in source else None


def stated_splits(source: Mapping[str, Any]) -> set[str]:
    """The splits that a dataset's first import took from names. Before they were recorded, a note named them."""
    if "format" not in source:
        return set()
    notes = [note.partition(" split comes from the names") for note in source.get("notes", ())]
    return set(source.get("stated", [word for start, found, _ in notes if found for word in start.split()[1::2]]))


def read_like(
    sources: Sequence[Path] | File, given: Mapping[str, Any], store: Store, before: Manifest
) -> tuple[Imported, list[str]]:
    """Read files as a dataset's first import did. Also returns the parameters that took its values."""
    source = before.source
    recorded = rules_among(recorded_rules(source) or {})
    first = ImportOptions.parsed(recorded)
    naming = Naming.BESIDE_TRAIN if source.get("ignores_names") else Naming.OF_SOURCES
    naming = Naming.OF_ANY_FOLDER if stated_splits(source) else naming
    errors = []
    for options, assumed in _inherited(first, source, given):
        try:
            imported = Imported(sources, options, None, before.description, naming)
            require_addable(imported.description, before.description, str(store))
        except OpmixError as error:
            errors.append(error)
            continue
        if first.dt and "dt" not in given:
            _require_same_step(imported, first.dt, source.get("own_step", imported.own_step))
        kept = [name for name in recorded if name not in given and getattr(options, name) == getattr(first, name)]
        if kept:
            imported.notes.note(f"As in the first import: --{', --'.join(kept).replace('_', '-')}.")
        return imported, assumed
    raise errors[0]


def _require_same_step(imported: Imported, dt: float, earlier: float | None) -> None:
    """Refuse to take the first import's --dt for files whose own times are neither so nor as its files' were."""
    own = imported.own_step
    steps = (dt / (imported.options.frames.step or 1), earlier)
    if own and not any(step and math.isclose(own, step, rel_tol=_SAME_STEP) for step in steps):
        found = f"These files have a time step of {own:g}, and the first import gave its own --dt {dt:g}."
        raise OpmixError(f"{found} Give --dt {dt:g} if that holds for these too, or import them apart.")


def _inherited(
    first: ImportOptions, source: Mapping[str, Any], given: Mapping[str, Any]
) -> Iterator[tuple[ImportOptions, list[str]]]:
    """The options to try in turn for files that are added, each with the parameters that take an earlier value.

    Those that are `given` come before those of the first import, except that all --ood rules hold.
    """
    own = ImportOptions.parsed(given)
    later = [rule for part in source.get("added", ()) for rule in ImportOptions.parsed(part.get("rules", {})).ood]
    options = replace(first, **{name: getattr(own, name) for name in rules_among(given)})
    options = replace(options, ood=(*first.ood, *later, *own.ood))
    renamed = {name: old for name, old in first.param.items() if not isinstance(old, tuple)}
    values = {name: some for name, some in first.param.items() if isinstance(some, tuple) and len(some) == 1}
    yield replace(options, param={**renamed, **own.param}), []
    yield replace(options, param=own.param, **{name: getattr(own, name) for name in _OF_THE_FILES}), []
    if assumed := [name for name in values if name not in own.param]:
        yield replace(options, param={**renamed, **values, **own.param}), assumed


def ood_rules_behind(held: Sequence[Held]) -> tuple[OodRule, ...]:
    """Rules that explain a dataset's ood split: ranges of a parameter in which no other split has a trajectory."""
    unexplained = [one.params for one in held if one.split == "ood"]
    candidates = []
    for name in unexplained[0] if unexplained else ():
        ends = [-math.inf, *sorted({one.params[name] for one in held if one.split != "ood"}), math.inf]
        gaps = sorted(itertools.pairwise(ends), key=lambda gap: math.isfinite(gap[0] + gap[1]))
        candidates += [_between(name, *gap) for gap in gaps]
    rules = []
    while candidates:
        best = max(candidates, key=lambda rule: sum(rule.holds(params[rule.parameter]) for params in unexplained))
        rest = [params for params in unexplained if not best.holds(params[best.parameter])]
        if len(rest) == len(unexplained):
            break
        rules.append(best)
        unexplained = rest
    return tuple(rules)


def _between(name: str, low: float, high: float) -> OodRule:
    return OodRule(f"{low:g}<{name}<{high:g}", name, lambda value: low < value < high)
