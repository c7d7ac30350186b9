"""Plan what files add to a dataset: only the frames that it lacks, each in the split of the run that it belongs to."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from data_tools.errors import OpmixError
from data_tools.format.manifest import SPLITS, Manifest
from data_tools.format.overlaps.digests import Digests
from data_tools.format.overlaps.owners import FrameOwners
from data_tools.format.overlaps.sharing import groups_of, number_shared_frames
from data_tools.format.overlaps.stored import StoredFrames
from data_tools.importers.assembly.imported import Imported
from data_tools.importers.recording import group_by
from data_tools.importers.splits.first_rules import ood_rules_behind, recorded_rules, stated_splits
from data_tools.importers.splits.planning import kept_apart
from data_tools.importers.splits.probing import rounding_of
from data_tools.importers.splits.runs import ImportedRun, whole_runs
from data_tools.importers.splits.splitting import (
    SplitRules,
    Splits,
    require_rules_apply,
    shares_behind,
    with_environments,
)
from data_tools.stores.store import Store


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
        """The new stretches of the runs that the dataset has frames of, and the runs that have nothing of it."""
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
        """Put the new stretches of a run beside the frames that the dataset has of it."""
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
        for stretch in owners.place(run.numbers, conditions, is_ood):
            new = run.digests.cut(stretch.frames[bool(stretch.after) :])
            if stretch.split == self._last_split or not self._rests_in_the_dataset(new):
                grown.setdefault(stretch.split, []).append(run.cut(stretch))
                self.known -= len(stretch.frames) - bool(stretch.after)

    def _rests_in_the_dataset(self, digests: Digests) -> bool:
        """Whether frames may be a stretch at rest of a record that is split in time, with none that tells where."""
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
