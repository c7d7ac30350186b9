"""Divide trajectories, or the frames of a few long ones, into splits and environments."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from data_tools.errors import OpmixError, suggestion
from data_tools.format.manifest import SPLITS
from data_tools.importers.options import ImportOptions, OodRule
from data_tools.importers.recording import group_by

_SHARES = {"train": 0.8, "val": 0.1, "id": 0.1}
_SHARES_OF_TIME = {"train": 0.7, "val": 0.15, "id": 0.15}
_GAP = 1  # frames left out between splits
_MOST_BANDS = 16
_FEWEST_IN_A_BAND = 8


@dataclass(frozen=True)
class Segment:
    """One trajectory, or a stretch of one."""

    recording: int
    sample: int
    frames: range
    params: Mapping[str, float]
    split: str | None = None  # that its file or its group is named after
    environment: int = 0


_Splits = dict[str, list[Segment]]


def split_segments(segments: list[Segment], options: ImportOptions, fewest_frames: int, notes: list[str]) -> _Splits:
    """The segments of each split that is not empty, with their environments.

    --ood comes first, then the splits that files name. The rest is divided by trajectory, or in time if there are too
    few.
    """
    _require_rules_apply(segments, options.ood)
    by_rule = group_by(segments, lambda one: any(rule.holds(one.params[rule.parameter]) for rule in options.ood))
    inside = by_rule.get(False, [])
    splits: _Splits = {split: [] for split in SPLITS}
    splits["ood"] = _assign_environments(by_rule.get(True, []))
    pooled = {None, "train", *(options.split or ())}
    if options.split and not any(segment.split in pooled for segment in inside):
        pooled = set(SPLITS)
    pool: list[Segment] = []
    for segment in _assign_environments(inside):
        if segment.split is None or segment.split in pooled:
            pool.append(segment)
        else:
            splits[segment.split].append(segment)
    if stated := [split for split in ("val", "id") if splits[split]]:
        notes.append(f"The {' and '.join(stated)} split comes from the names of the files or their groups (--split).")
    unstated = [split for split in _SHARES if split not in stated]
    added: _Splits = {}
    if len(pool) >= len(options.split or unstated):
        added = _split_trajectories(pool, options.split or {split: _SHARES[split] for split in unstated}, notes)
    elif pool:
        shares = dict(options.split or {split: _SHARES_OF_TIME[split] for split in unstated})
        added = _split_time(pool, shares, fewest_frames, bool(options.split), notes)
    return {split: every for split, some in splits.items() if (every := some + added.get(split, []))}


def _require_rules_apply(segments: Sequence[Segment], rules: Sequence[OodRule]) -> None:
    known = segments[0].params
    for rule in rules:
        if rule.parameter not in known:
            hint = suggestion(rule.parameter, known) if known else "There is none: see --param."
            raise OpmixError(f"--ood {rule.text}: {rule.parameter} is not a parameter. {hint}")
        values = [segment.params[rule.parameter] for segment in segments]
        if not any(map(rule.holds, values)):
            extent = f"{min(values):g} to {max(values):g}"
            raise OpmixError(f"--ood {rule.text} holds for no trajectory: the values are {extent}.")


def _assign_environments(segments: Sequence[Segment]) -> list[Segment]:
    """Give each segment an environment: one for each set of parameters or, if few are equal, for each band of them."""
    distinct = sorted({tuple(segment.params.values()) for segment in segments})
    places = {values: place for place, values in enumerate(distinct)}
    bands = len(places)
    if len(segments) < 2 * len(places):
        bands = min(max(len(segments) // _FEWEST_IN_A_BAND, 1), _MOST_BANDS)
    return [replace(one, environment=places[tuple(one.params.values())] * bands // len(places)) for one in segments]


def with_environments_of(known: Mapping[int, Mapping[str, float]], segments: Sequence[Segment]) -> list[Segment]:
    """The segments, for a dataset that has the `known` environments. One with other parameters gets a new number."""
    numbers = {tuple(sorted(params.items())): number for number, params in known.items()}
    first_new = max(known, default=-1) + 1
    return [
        replace(one, environment=numbers.get(tuple(sorted(one.params.items())), first_new + one.environment))
        for one in segments
    ]


def _split_trajectories(pool: list[Segment], shares: Mapping[str, float], notes: list[str]) -> _Splits:
    """Give whole trajectories to the splits, in stored order, with a like share of each environment."""
    sizes = Counter(segment.environment for segment in pool)
    seen = Counter[int]()
    order = []
    for segment in pool:
        order.append((seen[segment.environment] + 0.5) / sizes[segment.environment])
        seen[segment.environment] += 1
    ranked = np.argsort(order, kind="stable")
    spans = _consecutive_ranges(len(pool), shares)
    if len(spans) > 1:
        within = ", within each environment" if len(sizes) > 1 else ""
        notes.append(f"Trajectories are split in stored order{within} (--split).")
    return {split: [pool[index] for index in sorted(ranked[span])] for split, span in spans.items()}


def _split_time(pool: list[Segment], shares: dict[str, float], fewest: int, fixed: bool, notes: list[str]) -> _Splits:
    """Cut each trajectory into stretches of `fewest` frames or more. Splits may be dropped, unless they are `fixed`."""
    shortest = min(len(segment.frames) for segment in pool)
    while not _consecutive_ranges(shortest, shares, fewest, _GAP) and len(shares) > 1:
        if fixed:
            problem = f"{len(pool)} trajectories of {shortest} frames are too few to split into {', '.join(shares)}."
            raise OpmixError(f"{problem} Name fewer splits, as in --split train=0.7,id=0.3 or --split train=1.")
        dropped = "val" if "val" in shares else "id"
        shares = {split: share for split, share in shares.items() if split != dropped}
        notes.append(f"There is too little for the {dropped} split.")
    splits: _Splits = {}
    for segment in pool:
        spans = _consecutive_ranges(len(segment.frames), shares, fewest, _GAP) or {"train": segment.frames}
        for split, span in spans.items():
            splits.setdefault(split, []).append(replace(segment, frames=span))
    if len(spans) > 1:
        described = ", ".join(f"{split} {span.start}–{span.stop - 1}" for split, span in spans.items())
        notes.append(f"The split is in time, with a gap; frames: {described} (--split).")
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
