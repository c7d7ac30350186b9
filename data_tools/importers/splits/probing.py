"""Find the trajectories that may share frames, from a few values of each frame, and digest only those frames whole."""

from dataclasses import replace

import numpy as np

from data_tools.format.overlaps.digests import (
    Digests,
    Rounding,
    canonical,
    digest_each,
    digests_of,
    in_float16,
    spans_of,
)
from data_tools.importers.assembly.imported import Imported, Segment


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
