"""Plan the splits of a new dataset, so that no frame lies in two."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from data_tools.format.manifest import SPLITS
from data_tools.format.shared_frames import (
    Digests,
    FrameOwners,
    Rounding,
    canonical,
    digest_each,
    digests_of,
    groups_of,
    in_float16,
    number_shared_frames,
    spans_of,
)
from data_tools.importers.assembly.imported import Imported, Segment
from data_tools.importers.splits.runs import ImportedRun, whole_runs
from data_tools.importers.splits.splitting import SplitRules, Splits, require_rules_apply
from data_tools.notices import Notices
from data_tools.trajectory import Description

_MOST_GIVEN_FRAMES = 10
_MOST_GIVEN_OF_A_SERIES = 96


def planned(imported: Imported) -> tuple[Description, Splits, list[str]]:
    """The description that the dataset will have, the runs of each split, and the splits that the files state."""
    description = imported.description
    options = imported.options
    given = 0 if description.steady else options.given_frames or imported.recordings[0].given_frames
    runs = linked(whole_runs(imported, digests_of_suspects(imported)))
    require_rules_apply(runs, options.ood)
    rules = SplitRules(options, runs)
    splits = rules.split(runs, (given or 1) + 1, imported.notes)
    if given is None:
        third = min(len(one.frames) for some in splits.values() for one in some) // 3
        given = min(max(third, 1), _MOST_GIVEN_FRAMES if description.domain.shape else _MOST_GIVEN_OF_A_SERIES)
    if description.steady:  # whose one frame is stored at time zero
        description = replace(description, time_units="", calendar="")
    description = replace(description, given_frames=given, symmetries=tuple(options.symmetry))
    return description, kept_apart(splits, rules, given + 1, imported.notes), rules.stated_among(runs)


def linked(runs: Sequence[ImportedRun]) -> list[ImportedRun]:
    """The runs, with the numbers of the frames that they still share, and the groups that those make."""
    suspects = {at: one.digests for at, one in enumerate(runs) if one.digests is not None}
    numbers = number_shared_frames(list(suspects.values()))
    results = list(runs)
    for at, own, group in zip(suspects, numbers, groups_of(numbers), strict=True):
        results[at] = replace(runs[at], numbers=own, group=group)
    return results


def kept_apart(splits: Splits, rules: SplitRules, fewest: int, notes: Notices) -> Splits:
    """Cut out of each split the frames that another has. Train keeps them, unless that leaves a split empty."""
    placed = [(split, one) for split, some in splits.items() for one in some]
    for direction in (1, -1):
        owners = FrameOwners(fewest, repeats=True)
        cut_runs: dict[tuple[str, ImportedRun], list[tuple[str, ImportedRun]]] = {}
        for split, one in sorted(
            placed, key=lambda pair: (not rules.stated(pair[1]), direction * SPLITS.index(pair[0]))
        ):
            if one.digests is None or one.numbers is None:
                continue
            numbers = one.numbers[one.frames]
            if owners.splits_of(numbers) <= {split}:
                owners.add(numbers, split)
                continue
            pieces = owners.place(numbers, one.digests.conditions, split == "ood", split)
            cut_runs[split, one] = [(piece.split, one.cut(piece)) for piece in pieces]
        results: Splits = {}
        for split, one in (piece for pair in placed for piece in cut_runs.get(pair, [pair])):
            results.setdefault(split, []).append(one)
        if results.keys() >= splits.keys():
            break
    if cut_runs:
        notes.note(
            f"{len(cut_runs)} trajectories share frames with another split, and are cut so that only it has them."
        )
    if owners.lost:
        notes.warn(f"{owners.lost} frame(s) between those are too few for a trajectory, and are left out.")
    for split in splits:
        if split not in results:
            notes.warn(f"no frame is left for the {split} split.")
    return {split: results[split] for split in SPLITS if split in results}


def rounding_of(imported: Imported) -> Rounding | None:
    """How frames are rounded to be compared: to float16, if any file holds its copy in that."""
    is_half = any(map(imported.is_in_half_precision, range(len(imported.recordings))))
    return in_float16 if is_half else None


def digests_of_suspects(imported: Imported) -> list[Digests | None]:
    """The digests of each trajectory; or None, where its probes show that no other has any of its frames."""
    items = imported.items
    if len(items) == 1:
        return [None]
    rounding = rounding_of(imported)
    if not imported.description.domain.shape:  # a time series has no more values than a probe
        return [digests_of(imported.trajectory(item, is_checked=False), rounding) for item in items]
    probes = [digest_each(canonical((rounding or np.asarray)(imported.probe(item)))) for item in items]
    keys, counts = np.unique(np.concatenate(list(map(np.unique, probes))), return_counts=True)
    is_suspect = np.isin(np.concatenate(probes), keys[counts > 1])
    masks = np.split(is_suspect, np.cumsum(list(map(len, probes)))[:-1])
    return [
        _completed(imported, item, own, mask, rounding) if mask.any() else None
        for item, own, mask in zip(items, probes, masks, strict=True)
    ]


def _completed(
    imported: Imported, item: Segment, probes: np.ndarray, is_suspect: np.ndarray, rounding: Rounding | None
) -> Digests:
    """The digests of the suspect frames, with those beside them that show whether they rest. The others keep probes."""
    trajectory = imported.trajectory(item, is_checked=False)
    frames = probes.copy()
    moves = np.ones(len(frames), bool)
    is_blank = ~moves
    for span in spans_of(np.convolve(is_suspect, [True] * 3)[1:-1]):
        exact = digests_of(trajectory, rounding, span)
        frames[span], moves[span], is_blank[span] = exact.frames, exact.moves, exact.is_blank
    return replace(exact, frames=frames, moves=moves, is_blank=is_blank)
