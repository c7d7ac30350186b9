"""Plan what files add to a dataset: only the frames that it lacks, read and split by the rules of its first import."""

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from data_tools.errors import OpmixError
from data_tools.format.building import require_addable
from data_tools.format.keeping_apart import Held, StoredFrames
from data_tools.format.manifest import SPLITS, Manifest
from data_tools.format.shared_frames import Digests, FrameOwners, groups_of, number_shared_frames
from data_tools.importers.assembly.file_names import Naming
from data_tools.importers.assembly.imported import Imported
from data_tools.importers.file import File
from data_tools.importers.options import ImportOptions, OodRule
from data_tools.importers.recording import group_by
from data_tools.importers.splits.planning import kept_apart, rounding_of
from data_tools.importers.splits.runs import ImportedRun, whole_runs
from data_tools.importers.splits.splitting import (
    SplitRules,
    Splits,
    require_rules_apply,
    shares_behind,
    with_environments,
)
from data_tools.stores.store import Store

_OF_THE_FILES = (
    "axes",
    "fields",
    "inputs",
    "solid",
    "fluid",
    "quantities",
    "join",
    "decimal",
)  # options that another kind of file may not take
_SAME_STEP = 0.02  # of a step
_READING = {option.name for option in dataclasses.fields(ImportOptions)}


class Addition:
    """What `imported` adds to the dataset in `store`, which is read whole to know its frames."""

    def __init__(self, imported: Imported, store: Store, manifest: Manifest, has_own_shares: bool) -> None:
        self.known = 0  # frames of the files that the dataset has already
        self._imported = imported
        self._store = store
        self._source = manifest.source
        self._fewest = manifest.description.given_frames + 1
        self._stored = StoredFrames(store, manifest, rounding_of(imported))
        self._held = held = self._stored.held
        options = imported.options
        if recorded_rules(self._source) is None and (ood := ood_rules_behind(held)):
            imported.notes.note(f"Like the stored ood split, these go there: {', '.join(rule.text for rule in ood)}.")
            options = replace(options, ood=(*options.ood, *ood))
        digests = [self._stored.digests_of(imported.trajectory(item, is_checked=False)) for item in imported.items]
        self._runs = whole_runs(imported, digests)
        require_rules_apply(self._runs, options.ood, may_hold_for_none=True)
        self._rules = SplitRules(options, self._runs, has_own_shares)
        self._stated = stated_splits(self._source)
        self._train_ends = max((one.ending.time for one in held if one.split == "train"), default=0)
        starts = [one.start_time for one in held if one.split in ("val", "id")]
        self._is_split_in_time = min(starts, default=self._train_ends) > self._train_ends
        self._last_split = "id" if "id" in manifest.splits else "val"
        self._sizes = None if has_own_shares else Counter(one.split for one in held if one.split != "ood")

    def splits(self) -> Splits:
        """The runs that each split gains."""
        grown, unrelated = self._grown_and_unrelated()
        by_time = group_by(unrelated, self._comes_after_training)
        rest, later = by_time.get(False, []), by_time.get(True, [])
        splits = self._rules.split(rest, self._fewest, self._imported.notes, self._sizes, self._shares())
        if later:
            last = self._last_split
            self._imported.notes.note(f"The dataset is split in time, so what is later than train joins {last}.")
            splits[last] = splits.get(last, []) + later
        splits = kept_apart(splits, self._rules, self._fewest, self._imported.notes)
        if self.known:
            self._imported.notes.note(f"{self.known} frame(s) are not new to the dataset, and are not added.")
        added = [(split, one) for split in SPLITS for one in (*grown.get(split, ()), *splits.get(split, ()))]
        results: Splits = {}
        for is_ood in (False, True):  # whose environments are numbered apart
            some = [pair for pair in added if (pair[0] == "ood") == is_ood]
            known = {one.ending.environment: one.params for one in self._held if (one.split == "ood") == is_ood}
            for (split, _), one in zip(some, with_environments([one for _, one in some], known), strict=True):
                results.setdefault(split, []).append(one)
        return results

    def _grown_and_unrelated(self) -> tuple[Splits, list[ImportedRun]]:
        """The new pieces of the runs that the dataset has frames of, and the runs that have nothing of it."""
        count = len(self._held)
        ours = [one.digests for one in self._runs if one.digests]
        numbers = number_shared_frames([*(one.digests for one in self._held), *ours])
        groups = groups_of(numbers)
        owners = FrameOwners(self._fewest)
        for held, own in zip(self._held, numbers, strict=False):
            owners.add(own, held.split, held.ending)
        marks = zip(self._runs, numbers[count:], groups[count:], strict=True)
        runs = [replace(one, numbers=own, group=group) for one, own, group in marks]
        self._rules.require_agreement(runs)
        waiting = [one for one, group in zip(runs, groups[count:], strict=True) if group < count]
        unrelated = [one for one, group in zip(runs, groups[count:], strict=True) if group >= count]
        grown: Splits = {}
        while ready := [one for one in waiting if one.numbers is not None and owners.splits_of(one.numbers)]:
            for one in ready:
                self._place(one, owners, grown)
            placed = set(ready)
            waiting = [one for one in waiting if one not in placed]
        if owners.lost:
            self._imported.notes.warn(f"{owners.lost} new frame(s) are too few for a trajectory.")
        return grown, [one for one in (*waiting, *unrelated) if not self._is_held(one)]

    def _place(self, run: ImportedRun, owners: FrameOwners, grown: Splits) -> None:
        """Put the new pieces of a run beside the frames that the dataset has of it."""
        assert run.numbers is not None and run.digests is not None
        present = owners.splits_of(run.numbers)
        stated = self._rules.stated(run) if run.named else None
        wrong = present - {stated, "ood"} if stated else present & self._stated if "train" in run.named else None
        if wrong:
            name, path = next(iter(run.named.items()))
            found = f"{path} is named for {name}, but {self._store} has its frames in the {min(wrong)} split."
            raise OpmixError(f"{found} Leave that file out, or import all the files into a new folder.")
        conditions = run.digests.conditions
        is_ood = self._rules.is_ood(run) or (present == {"ood"} and self._has_ood_under(conditions))
        self.known += len(run.frames)
        for piece in owners.place(run.numbers, conditions, is_ood):
            new = run.digests.cut(piece.frames[bool(piece.after) :])
            if piece.split == self._last_split or not self._rests_in_the_dataset(new):
                grown.setdefault(piece.split, []).append(run.cut(piece))
                self.known -= len(piece.frames) - bool(piece.after)

    def _rests_in_the_dataset(self, digests: Digests) -> bool:
        """Whether frames may be a piece at rest of a record that is split in time, with none that tells where."""
        return (
            self._is_split_in_time and not digests.is_telling.any() and bool(self._stored.holds(digests.frames).all())
        )

    def _has_ood_under(self, conditions: int) -> bool:
        return any(one.split == "ood" and one.digests.conditions == conditions for one in self._held)

    def _is_held(self, run: ImportedRun) -> bool:
        """Whether the dataset has a run although none of its frames is telling."""
        assert run.digests is not None
        is_held = self._stored.take_twin(run.digests)
        is_held = is_held or (self._rests_in_the_dataset(run.digests) and not self._comes_after_training(run))
        self.known += is_held * len(run.frames)
        return is_held

    def _comes_after_training(self, run: ImportedRun) -> bool:
        is_free = self._sizes is not None and not (run.named or self._rules.is_ood(run))
        return is_free and self._is_split_in_time and self._imported.times(run.parts[0])[0] > self._train_ends

    def _shares(self) -> Mapping[str, float]:
        """The shares of the first import, where --split did not give them."""
        sizes = {split: size for split, size in (self._sizes or {}).items() if split not in self._stated}
        is_unknown = "format" in self._source and recorded_rules(self._source) is None and not self._is_split_in_time
        return shares_behind(sizes if is_unknown else {}, self._stated)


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
        for name, level in source.get("levels", {}).items():
            if imported.levels.get(name, level) != level:
                found = f"These files have {name} at level {imported.levels[name]}, and {store} has it at {level}."
                raise OpmixError(f"{found} Import all the files into a new folder, where each level is a field.")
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
    names = {*rules_among(given), *(("solid", "fluid") if own.solid or own.fluid else ())}
    options = replace(first, **{name: getattr(own, name) for name in names})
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
