"""Divide trajectories, or the frames of a few long ones, into splits and environments."""

import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from data_tools.errors import OpmixError, suggestion
from data_tools.format.manifest import SPLITS
from data_tools.importers.options import ImportOptions, OodRule
from data_tools.importers.recording import group_by
from data_tools.importers.splits.runs import ImportedRun
from data_tools.notices import Notices

_SHARES = {"train": 0.8, "val": 0.1, "id": 0.1}
_SHARES_OF_TIME = {"train": 0.7, "val": 0.15, "id": 0.15}
_GAP = 1  # frames left out between splits
_MOST_BANDS = 16
_FEWEST_IN_A_BAND = 8

Splits = dict[str, list[ImportedRun]]


class SplitRules:
    """--ood comes first, then the splits that files name or that a benchmark publishes, and then the shares."""

    def __init__(self, options: ImportOptions, runs: Sequence[ImportedRun], has_own_shares: bool = True) -> None:
        self._options = options
        self._pooled = {"train", *(options.split or ())}  # the names that do not decide a split
        inside = [one for one in runs if not self.is_ood(one)]
        if options.split and has_own_shares and all(one.named.keys() - self._pooled for one in inside):
            self._pooled = set(SPLITS)

    def is_ood(self, run: ImportedRun) -> bool:
        """Whether an --ood rule holds for a run."""
        return any(rule.holds(run.params[rule.parameter]) for rule in self._options.ood)

    def stated(self, run: ImportedRun) -> str | None:
        """The split that the files choose for a run, if they do."""
        if self.is_ood(run):
            return None
        is_published = run.is_published_test and not (run.named or self._options.split)
        return "id" if is_published else min(run.named.keys() - self._pooled, default=None)

    def stated_among(self, runs: Sequence[ImportedRun]) -> list[str]:
        """The splits that the names of the files choose."""
        found = {self.stated(one) for one in runs if one.named}
        return [split for split in SPLITS if split in found]

    def require_agreement(self, runs: Sequence[ImportedRun]) -> None:
        """Refuse files that share frames, and are named after different splits."""
        for group in _groups([one for one in runs if not self.is_ood(one)]):
            named = {split: path for one in group for split, path in one.named.items()}
            stated = sorted(named.keys() - self._pooled)
            if stated and (others := named.keys() & {"train", *stated[1:]}):
                first, second = (f"{named[split]} ({split})" for split in (min(others), stated[0]))
                remedy = "Remove the shared frames from one, or give --split train=0.8,val=0.1,id=0.1 to split anew."
                raise OpmixError(f"{first} and {second} hold frames of one run, but are named for two splits. {remedy}")

    def split(
        self,
        runs: Sequence[ImportedRun],
        fewest_frames: int,
        notes: Notices,
        before: Mapping[str, int] | None = None,
        usual: Mapping[str, float] = _SHARES,
    ) -> Splits:
        """The runs of each split that is not empty, with their environments.

        They are divided by trajectory, or in time if there are too few. With the numbers of trajectories that the
        splits had `before`, they are divided so that the totals keep their shares.
        """
        self.require_agreement(runs)
        given = self._options.split
        by_rule = group_by(runs, self.is_ood)
        splits = group_by(with_environments(by_rule.get(False, [])), self.stated)
        pool = splits.pop(None, [])
        if stated := self.stated_among(runs):
            notes.note(f"The {' and '.join(stated)} split comes from the names of the files or their groups (--split).")
        if any(one.is_published_test and not one.named for one in runs):
            effect = "come last in stored order" if given else "make the id split"
            notes.note(f"The trajectories that the benchmark tests on {effect} (--split).")
        shares = given or {split: share for split, share in usual.items() if split not in splits}
        if before is not None:
            added = _split_trajectories(pool, _sizes_to_keep(shares, before, len(pool)), notes)
        elif len(pool) >= len(shares):
            sizes = {split: len(span) for split, span in _consecutive_ranges(len(pool), shares).items()}
            added = _split_trajectories(pool, sizes, notes)
        else:
            shares = dict(given or {split: _SHARES_OF_TIME[split] for split in shares})
            added = _split_time(pool, shares, fewest_frames, bool(given), notes) if pool else {}
        added["ood"] = with_environments(by_rule.get(True, []))
        return {split: every for split in SPLITS if (every := splits.get(split, []) + added.get(split, []))}


def require_rules_apply(runs: Sequence[ImportedRun], rules: Sequence[OodRule], may_hold_for_none: bool = False) -> None:
    """Refuse an --ood rule about no parameter, or one that holds for no trajectory."""
    known = runs[0].params
    for rule in rules:
        if rule.parameter not in known:
            hint = suggestion(rule.parameter, known) if known else "There is none: see --param."
            raise OpmixError(f"--ood {rule.text}: {rule.parameter} is not a parameter. {hint}")
        values = [one.params[rule.parameter] for one in runs]
        if not (may_hold_for_none or any(map(rule.holds, values))):
            extent = f"{min(values):g} to {max(values):g}"
            raise OpmixError(f"--ood {rule.text} holds for no trajectory: the values are {extent}.")


def with_environments(
    runs: Sequence[ImportedRun], known: Mapping[int, Mapping[str, float]] | None = None
) -> list[ImportedRun]:
    """Give each run an environment: one for each set of parameters or, if few are equal, for each band of them.

    In a dataset that has the `known` environments, those with other parameters get new numbers.
    """
    distinct = sorted({tuple(one.params.values()) for one in runs})
    places = {values: place for place, values in enumerate(distinct)}
    bands = len(places)
    if len(runs) < 2 * len(places):
        bands = min(max(len(runs) // _FEWEST_IN_A_BAND, 1), _MOST_BANDS)
    numbers = {frozenset(params.items()): number for number, params in (known or {}).items()}
    first_new = max(known or (), default=-1) + 1
    own = [first_new + places[tuple(one.params.values())] * bands // len(places) for one in runs]
    pairs = zip(runs, own, strict=True)
    return [replace(one, environment=numbers.get(frozenset(one.params.items()), new)) for one, new in pairs]


def shares_behind(sizes: Mapping[str, int], stated: Collection[str]) -> Mapping[str, float]:
    """The shares that gave splits these numbers of trajectories: the usual ones, if they do. The `stated` get none."""
    usual = {split: share for split, share in _SHARES.items() if split not in stated}
    spans = _consecutive_ranges(sum(sizes.values()), usual)
    return usual if not sizes or sizes == {split: len(span) for split, span in spans.items()} else sizes


def _sizes_to_keep(shares: Mapping[str, float], before: Mapping[str, int], count: int) -> dict[str, int]:
    """How many of `count` further trajectories each split takes, for the totals to come nearest to the shares."""
    first, *rest = [split for split in SPLITS if split in shares] or ["train"]
    total = count + sum(before.get(split, 0) for split in shares)
    sizes = {
        split: max(round(total * shares[split] / sum(shares.values())) - before.get(split, 0), 0) for split in rest
    }
    while sum(sizes.values()) > count:
        sizes[max(sizes, key=sizes.__getitem__)] -= 1
    return {first: count - sum(sizes.values())} | sizes


def _split_trajectories(pool: list[ImportedRun], sizes: Mapping[str, int], notes: Notices) -> Splits:
    """Give whole trajectories to the splits, in stored order, with a like share of each environment."""
    counts = Counter(one.environment for one in pool)
    seen = Counter[int]()
    order = {}
    for one in sorted(pool, key=lambda one: one.is_published_test):
        order[one] = (one.is_published_test, (seen[one.environment] + 0.5) / counts[one.environment])
        seen[one.environment] += 1
    ranked = sorted(pool, key=order.__getitem__)
    groups = _groups(ranked)
    if (chosen := _whole_groups(groups, sizes)) is None:
        chosen = dict(zip(ranked, np.repeat(list(sizes), list(sizes.values())).tolist(), strict=True))
    elif len(groups) < len(pool):
        notes.note(f"{sum(len(some) for some in groups if some[1:])} trajectories that share frames stay together.")
    if len(set(chosen.values())) > 1:
        within = ", within each environment" if len(counts) > 1 else ""
        notes.note(f"Trajectories are split in stored order{within} (--split).")
    return group_by(pool, chosen.__getitem__)


def _groups(runs: Sequence[ImportedRun]) -> list[list[ImportedRun]]:
    """The runs that shared frames link, in the order in which the first of each comes."""
    return list(group_by(runs, lambda one: one if one.group is None else one.group).values())


def _whole_groups(groups: Sequence[list[ImportedRun]], sizes: Mapping[str, int]) -> dict[ImportedRun, str] | None:
    """The split of each run, if the last groups can fill the later splits nearly to their sizes; or else None."""
    first, *rest = sizes
    left = dict(reversed(list(enumerate(groups))))
    chosen: dict[ImportedRun, str] = {}
    for split in reversed([split for split in rest if sizes[split]]):
        taken = []
        room = sizes[split]
        for place, group in left.items():
            if len(group) <= room:
                taken.append(place)
                room -= len(group)
        taken = taken or [place for place, group in left.items() if len(group) <= 2 * room][:1]
        if not taken:
            return None
        chosen |= {one: split for place in taken for one in left.pop(place)}
    if sizes[first] and not left:
        return None
    return chosen | {one: first for group in left.values() for one in group}


def _split_time(pool: list[ImportedRun], shares: dict[str, float], fewest: int, fixed: bool, notes: Notices) -> Splits:
    """Cut each trajectory into pieces of `fewest` frames or more. Splits may be dropped, unless they are `fixed`."""
    shortest = min(len(run.frames) for run in pool)
    while not _consecutive_ranges(shortest, shares, fewest, _GAP) and len(shares) > 1:
        if fixed:
            problem = f"{len(pool)} trajectories of {shortest} frames are too few to split into {', '.join(shares)}."
            raise OpmixError(f"{problem} Name fewer splits, as in --split train=0.7,id=0.3 or --split train=1.")
        dropped = "val" if "val" in shares else "id"
        shares = {split: share for split, share in shares.items() if split != dropped}
        notes.note(f"There is too little for the {dropped} split.")
    splits: Splits = {}
    for run in pool:
        spans = _consecutive_ranges(len(run.frames), shares, fewest, _GAP) or {"train": run.frames}
        for split, span in spans.items():
            splits.setdefault(split, []).append(replace(run, frames=span))
    if len(spans) > 1:
        described = ", ".join(f"{split} {span.start}–{span.stop - 1}" for split, span in spans.items())
        notes.note(f"The split is in time, with a gap; frames: {described} (--split).")
    return splits


def _consecutive_ranges(count: int, shares: Mapping[str, float], least: int = 1, gap: int = 0) -> dict[str, range]:
    """Consecutive ranges of `least` entries or more, with `gap` between them; none if they do not fit.

    The first takes what is left.
    """
    first, *rest = [split for split in SPLITS if split in shares]
    usable = count - gap * len(rest)
    sizes = {split: max(round(usable * shares[split] / sum(shares.values())), least) for split in rest}
    while sum(sizes.values()) > usable - least and max(sizes.values(), default=least) > least:
        sizes[max(sizes, key=sizes.__getitem__)] -= 1
    sizes = {first: usable - sum(sizes.values())} | sizes
    starts = itertools.accumulate((size + gap for size in sizes.values()), initial=0)
    ranges = {split: range(start, start + sizes[split]) for split, start in zip(sizes, starts, strict=False)}
    return ranges if sizes[first] >= least else {}
